import numpy as np
import optax
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

from jaxsid import (
    Conservative,
    DataError,
    Equations,
    Polynomial,
    Result,
    Trajectory,
    refine,
    systems,
)

TS = np.linspace(0, 30, 120)
TRUTH = np.array([1.1, 0.4, 0.8, 0.2])
GUESS = systems.lotka_volterra(*TRUTH * [1.5, 0.6, 0.7, 1.4])


def orbit(model, x0, ts):
    return solve_ivp(lambda _, x: model(x), ts[[0, -1]], x0, "DOP853", ts, rtol=1e-9, atol=1e-9).y.T


def noisy(xs, share=0.05):
    return xs + share * xs.std(axis=0) * np.random.default_rng(0).normal(size=xs.shape)


XS = noisy(orbit(systems.lotka_volterra(*TRUTH), [3, 1], TS))


@pytest.fixture(scope="module")
def single_shooting():
    """SciPy's fit of one long simulation, which must start from the truth."""

    def residuals(values):
        return (
            (orbit(systems.lotka_volterra(*values[:4]), values[4:], TS) - XS) / XS.std(0)
        ).ravel()

    fit = least_squares(residuals, [*TRUTH, 3, 1], diff_step=1e-6)
    covariance = np.linalg.inv(fit.jac.T @ fit.jac) * 2 * fit.cost / (XS.size - 6)
    return fit.x[:4], np.sqrt(np.diag(covariance))[:4]


def test_a_far_guess_reaches_the_trajectory_fit(x64, single_shooting):
    values, errors = single_shooting
    solution = refine(GUESS, Trajectory(TS, XS))
    assert solution.ok and solution.stats["steps"] < 60
    assert np.all(np.abs(solution.model.parameters - values) < 0.05 * errors)
    np.testing.assert_allclose(np.sqrt(np.diag(solution.stats["covariance"])), errors, 0.02)


def test_a_guess_that_is_far_too_small_does_not_stay(x64, single_shooting):
    guess = GUESS.with_parameters(GUESS.parameters * np.array([1, 1, 1e-9, 1]))
    solution = refine(guess, Trajectory(TS, XS))
    np.testing.assert_allclose(solution.model.parameters, single_shooting[0], 1e-3)


def test_units_do_not_matter_and_a_failure_is_a_result(x64, single_shooting):
    units = np.array([1, 1e5, 1, 1e-6]) / 1e3
    guess = GUESS.with_parameters(GUESS.parameters * units)
    solution = refine(guess, Trajectory(1e3 * TS, XS * [1e6, 1e-5]))
    np.testing.assert_allclose(solution.model.parameters / units, single_shooting[0], 1e-3)
    broken = refine(GUESS, Trajectory(TS, np.where(TS[:, None] > 29, np.inf, XS)))
    assert broken.result == Result.nonfinite
    np.testing.assert_array_equal(broken.model.parameters, GUESS.parameters)


def test_an_optax_optimiser_reaches_it_too(x64, single_shooting):
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 300))
    solution = refine(GUESS, Trajectory(TS, XS), adam)
    assert np.all(np.abs(solution.model.parameters - single_shooting[0]) < single_shooting[1])


def test_structure_and_zeros_are_kept_in_float32():
    coefficients = np.eye(6)[:, [4]]
    model = Conservative("log(x*y) - x - y", Polynomial(2, 2), 0.6 * coefficients)
    xs = noisy(orbit(systems.lotka_volterra(), [2, 0.7], TS), 0.02)
    solution = refine(model, Trajectory(TS, xs))
    assert solution.ok
    np.testing.assert_allclose(solution.model.coefficients, coefficients, rtol=2e-3)


def test_runs_inputs_gaps_a_hidden_state_and_a_bound(x64):
    def record(ts, x0, pace):
        def field(t, x):
            return [x[1], -4 * x[0] - 0.3 * x[1] + 2 * np.sin(pace * t)]

        return solve_ivp(field, ts[[0, -1]], x0, t_eval=ts, rtol=1e-10, atol=1e-10).y.T

    ts = [np.linspace(0, 8, 90), np.linspace(0, 5, 60)]
    xs = [record(ts[0], [1, 0], 1), record(ts[1], [-2, 1], 1.5)]
    masks = [(np.arange(len(t)) % 7 != 3)[:, None] & [True, False] for t in ts]
    xs = [np.where(mask, x, np.nan) for mask, x in zip(masks, xs, strict=True)]
    data = Trajectory(ts, xs, [np.sin(ts[0]), np.sin(1.5 * ts[1])], masks)
    # The cubic spring is absent from the data, and its bound keeps it from going.
    model = Equations(
        {"x": "v", "v": "-k*x - c*v + g*u - b*x**3"},
        {"k": 2, "c": 0, "g": 1, "b": 0.3},
        inputs=["u"],
        bounds={"b": (1e-4, None)},
    )
    solution = refine(model, data)
    assert solution.ok and solution.model.constants["b"] == pytest.approx(1e-4)
    np.testing.assert_allclose(solution.model.parameters[:3], [4, 0.3, 2], 1e-3)
    np.testing.assert_allclose(solution.stats["states"][90], [-2, 1], 2e-3)


def test_misuse_is_refused():
    with pytest.raises(DataError, match="Trajectory"):
        refine(GUESS, XS)
