"""The estimated error of the Hermite-Simpson rule against its error on the exact flow."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicHermiteSpline

from jaxsid.data.mesh import Mesh
from jaxsid.solvers.quadrature import hermite, step_errors


def drive(ts):
    return 0.3 + 0.2 * ts - 0.05 * ts**2


def linearise(xs, us):
    """A driven pendulum with friction, and its Jacobian."""
    angle, speed = xs.T
    jacobian = np.tile([[0, 1], [0, -0.2]], (len(xs), 1, 1))
    jacobian[:, 1, 0] = -2 * np.cos(angle)
    return np.column_stack([speed, us[:, 0] - 2 * np.sin(angle) - 0.2 * speed]), jacobian


def field(ts, xs):
    return linearise(np.atleast_2d(xs), drive(np.reshape(ts, (-1, 1))))[0]


def estimated_and_true(step):
    ts = np.arange(0, 6.01, step)
    exact = dict(t_eval=ts, method="DOP853", rtol=1e-13, atol=1e-13)
    xs = solve_ivp(lambda t, x: field(t, x)[0], (0, ts[-1]), [2, 0], **exact).y.T
    slopes, middles = field(ts, xs), ts[1:] - step / 2
    between = field(middles, CubicHermiteSpline(ts, xs, slopes)(middles))
    missed = np.diff(xs, axis=0) - step / 6 * (slopes[:-1] + 4 * between + slopes[1:])
    steps = np.diff(ts, prepend=0)
    us = drive(ts[:, None] - steps[:, None] * [1, 0.5, 0])[..., None]
    mesh = Mesh(*[None] * len(Mesh._fields))._replace(steps=steps, us=us)
    return step_errors(linearise, mesh, xs, xs.std(0)), missed


@pytest.mark.parametrize("step", [0.05, 0.1, 0.2, 0.4])
def test_the_estimate_is_two_orders_better_than_the_rule(step):
    found, missed = estimated_and_true(step)
    assert np.abs(found.errors[1:] - missed).max() < step**2 * np.abs(missed).max()


@pytest.mark.parametrize("step", [0.1, 0.4, 1.0])
def test_what_the_correction_leaves_is_no_larger_than_announced(step):
    found, missed = estimated_and_true(step)
    assert np.linalg.norm(missed - found.bias[1:]) < np.linalg.norm(found.left)


def test_a_step_of_length_zero_has_no_error():
    found, _ = estimated_and_true(0.4)
    assert not np.any([found.errors[0], found.bias[0], found.left[0]])


def test_the_cubic_is_scipys():
    shares, ends, slopes = np.linspace(0, 1, 7), (1.0, -2.0), (0.5, 3.0)
    expected = CubicHermiteSpline([0, 0.7], ends, slopes)(0.7 * shares)
    np.testing.assert_allclose(hermite(shares, 0.7, ends, slopes), expected)
