import numpy as np
import pytest

from jaxsid import Trajectory
from jaxsid.data.smoothing import smooth

pytestmark = pytest.mark.usefixtures("x64")
SAMPLES = 400
TS = np.linspace(0, 12, SAMPLES)
NOISE = np.array([0.05, 0.2])
ERRORS = NOISE * np.random.default_rng(0).normal(size=(SAMPLES, 2))
EVERYTHING = np.ones((SAMPLES, 2), bool)


def curve(ts):
    return np.column_stack([np.sin(2 * ts), 3 * np.cos(ts) + ts])


def slope(ts):
    return np.column_stack([2 * np.cos(2 * ts), 1 - 3 * np.sin(ts)])


def smoothed(ts, xs, mask=EVERYTHING, split=SAMPLES):
    return smooth(Trajectory(ts, xs, mask=mask, run=np.arange(SAMPLES) >= split))


def rms(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


@pytest.mark.parametrize("ts", [TS, np.sort(np.random.default_rng(1).uniform(0, 12, SAMPLES))])
def test_the_curve_its_slope_and_the_noise_are_recovered(ts):
    found = smoothed(ts, curve(ts) + ERRORS)
    np.testing.assert_allclose(found.noise, rms(ERRORS), rtol=0.05)
    assert (rms(found.xs - curve(ts)) < 0.35 * NOISE).all()
    assert (rms(found.dxs - slope(ts)) < 0.1 * rms(slope(ts))).all()


def test_clean_data_are_passed_through():
    found = smoothed(TS, curve(TS))
    np.testing.assert_allclose(found.xs, curve(TS), atol=1e-5)
    np.testing.assert_allclose(found.dxs, slope(TS), atol=5e-3)


def test_units_and_origins_change_nothing():
    units, xs = np.array([1e-6, 1e5]), curve(TS) + ERRORS
    plain, converted = smoothed(TS, xs), smoothed(3600 * TS + 1e6, (xs + 50) * units)
    np.testing.assert_allclose(converted.xs / units - 50, plain.xs, atol=1e-6)
    np.testing.assert_allclose(converted.dxs / units * 3600, plain.dxs, atol=1e-5)
    np.testing.assert_allclose(converted.noise / units, plain.noise, rtol=1e-5)


def test_masked_entries_are_ignored_and_filled_in():
    mask = np.random.default_rng(2).random((SAMPLES, 2)) < 0.6
    found = smoothed(TS, np.where(mask, curve(TS) + ERRORS, np.nan), mask)
    assert (rms(found.xs - curve(TS)) < 0.5 * NOISE).all()


def test_runs_are_not_joined():
    ts = np.concatenate([TS[:250], TS[:150]])
    truth = curve(ts) + 8 * (np.arange(SAMPLES) >= 250)[:, None]
    assert (np.abs(smoothed(ts, truth + ERRORS, split=250).xs - truth) < 2 * NOISE).all()


def test_a_constant_has_no_slope():
    found = smoothed(TS, np.tile([0.0, 7.3], (SAMPLES, 1)))
    np.testing.assert_allclose(found.xs, np.tile([0.0, 7.3], (SAMPLES, 1)), atol=1e-12)
    np.testing.assert_allclose(found.dxs, 0, atol=1e-12)
