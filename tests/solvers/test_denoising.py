"""`Denoising` on data from SciPy. Every record has one shape, so each model compiles once."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import minimize

import jaxsid

pytestmark = pytest.mark.usefixtures("x64")
SAMPLES = 400
TS = np.linspace(0, 20, SAMPLES)
NOISE = np.array([0.02, 0.08])
EVERYTHING = np.ones((SAMPLES, 2), bool)
DICTIONARY = jaxsid.Polynomial(dim=2, degree=2)
# x' = x - xy and y' = xy - y, on the terms 1, x, y, x², xy, y².
TRUTH = np.array([[0, 1, 0, 0, -1, 0], [0, 0, -1, 0, 1, 0]]).T


def flow(ts, start=(3, 1)):
    def predation(_, state):
        return state * (state[::-1] - 1) * [-1, 1]

    return solve_ivp(predation, ts[[0, -1]], start, "DOP853", ts, rtol=1e-11, atol=1e-12).y.T


def noisy(xs, seed=0):
    return xs + NOISE * np.random.default_rng(seed).normal(size=xs.shape)


def denoise(xs, ts=TS, mask=EVERYTHING, split=SAMPLES, model=None):
    data = jaxsid.Trajectory(ts, xs, mask=mask, run=np.arange(SAMPLES) >= split)
    return jaxsid.fit(model or jaxsid.Unstructured(DICTIONARY), data, jaxsid.Denoising())


def assert_finds(solution, expected, rtol):
    assert solution.ok
    np.testing.assert_allclose(solution.model.coefficients, expected, rtol=rtol)


def test_the_terms_the_noise_and_the_states_are_recovered():
    solution = denoise(noisy(flow(TS)))
    assert_finds(solution, TRUTH, rtol=0.02)
    np.testing.assert_allclose(solution.stats["noise"], NOISE, rtol=0.1)
    assert (np.std(solution.stats["states"] - flow(TS), axis=0) < 0.25 * NOISE).all()
    assert (solution.stats["process_noise"] < 0.02).all()


def test_clean_data_give_six_digits():
    assert_finds(denoise(flow(TS)), TRUTH, rtol=1e-6)


def test_units_change_no_term():
    a, b, tick = 1e4, 1e-3, 60.0
    sizes = np.outer([1, a, b, a * a, a * b, b * b], [1 / a, 1 / b]) * tick
    plain, converted = denoise(noisy(flow(TS))), denoise(noisy(flow(TS)) * [a, b], TS * tick)
    assert_finds(converted, plain.model.coefficients / sizes, rtol=1e-4)


def test_standard_errors_are_the_size_of_the_errors():
    xs, true, scores = flow(TS), TRUTH != 0, []
    for seed in range(20):
        solution = denoise(noisy(xs, seed))
        errors = np.reshape(solution.stats["standard_errors"], TRUTH.shape)[true]
        scores.append((np.asarray(solution.model.coefficients) - TRUTH)[true] / errors)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_uneven_runs_of_different_lengths_with_missing_entries():
    rng = np.random.default_rng(1)
    first, second = np.sort(rng.uniform(0, 15, 290)), np.sort(rng.uniform(0, 8, 110))
    truth, mask = np.vstack([flow(first), flow(second, (0.5, 0.5))]), rng.random((400, 2)) < 0.8
    solution = denoise(np.where(mask, noisy(truth), np.nan), np.append(first, second), mask, 290)
    assert_finds(solution, TRUTH, rtol=0.02)
    assert (np.abs(solution.stats["states"] - truth) < 2 * NOISE).all()


def deviance(levels, matrix, ys):
    """−2 log likelihood of a linear system, at the noise and process noise in `levels`."""
    noise, process = (np.diag(part**2) for part in np.split(levels, 2))
    half = expm(TS[1] / 2 * matrix)
    mean, covariance, total = ys[0], noise, 0
    for y in ys[1:]:
        mean = half @ half @ mean
        covariance = half @ (half @ covariance @ half.T + TS[1] * process) @ half.T
        precision = np.linalg.inv(covariance + noise)
        total += (y - mean) @ precision @ (y - mean) - np.log(np.linalg.det(precision))
        gain = covariance @ precision
        mean, covariance = mean + gain @ (y - mean), covariance - gain @ covariance
    return total


def test_the_noise_and_the_process_noise_maximise_the_likelihood():
    rng, matrix, strength = np.random.default_rng(0), np.array([[0, 2], [-2, 0]]), [0.1, 0.4]
    step, xs = TS[1] / 10, [np.array([6.0, 0])]
    turn = expm(step * matrix)
    for kick in rng.normal(size=(10 * SAMPLES - 1, 2)):
        xs.append(turn @ xs[-1] + np.sqrt(step) * kick * strength)
    ys, truth = noisy(np.array(xs[::10])), np.append(NOISE, strength)
    solution = denoise(ys)
    assert_finds(solution, np.vstack([[0, 0], matrix.T, np.zeros((3, 2))]), rtol=0.05)
    best = minimize(lambda ratios: deviance(ratios * truth, matrix, ys), np.ones(4), tol=1e-2)
    found = np.append(solution.stats["noise"], solution.stats["process_noise"])
    np.testing.assert_allclose(found, best.x * truth, rtol=0.03)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_measurement_that_is_not_finite_fails_the_fit(value):
    xs = noisy(flow(TS))
    xs[17, 1] = value
    assert not denoise(xs).ok


def test_a_conservative_model_comes_back_as_its_one_term():
    model = jaxsid.Conservative(lambda state: jnp.sum(jnp.log(state) - state), DICTIONARY)
    solution = denoise(noisy(flow(TS, (2, 1))), model=model)
    assert_finds(solution, np.eye(6)[:, [4]], rtol=0.005)
