"""Least squares and thresholding against NumPy and SciPy."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize

import jaxsid
from jaxsid import Derivatives, LeastSquares, Polynomial, Result, Thresholded, Unstructured, fit

pytestmark = pytest.mark.usefixtures("x64")


def lorenz(state):
    x, y, z = np.moveaxis(state, -1, 0)
    return np.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], axis=-1)


def record(samples=80, noise=0.5):
    generator = np.random.default_rng(0)
    xs = generator.normal(0, 8, (samples, 3))
    return xs, lorenz(xs) + noise * generator.normal(size=xs.shape)


def monomials(xs):
    return np.prod(xs[:, None] ** Polynomial(3, 2).exponents, axis=2)


@pytest.mark.parametrize("samples", [80, 2500])
def test_coefficients_and_errors_are_those_of_ordinary_least_squares(samples):
    xs, dxs = record(samples)
    solution = fit(Unstructured(Polynomial(3, 2)), Derivatives(xs, dxs), LeastSquares())
    design = monomials(xs)
    expected, misfits, *_ = np.linalg.lstsq(design, dxs)
    variances = np.outer(np.diag(np.linalg.inv(design.T @ design)), misfits / (samples - 10))
    np.testing.assert_allclose(solution.model.coefficients, expected, atol=1e-11)
    np.testing.assert_allclose(solution.stats["standard_errors"], np.sqrt(variances).ravel())
    np.testing.assert_allclose(solution.stats["residual"], misfits.sum() / np.sum(dxs**2))


def assert_thresholds_like_the_plain_loop(xs, dxs, threshold, atol):
    design, expected = monomials(xs), np.zeros((10, 3))
    for i in range(3):
        keep = np.ones(10, bool)
        for _ in range(11):
            expected[:, i] = 0
            expected[keep, i] = np.linalg.lstsq(design[:, keep], dxs[:, i])[0]
            keep = np.abs(expected[:, i]) >= threshold
    solution = fit(Unstructured(Polynomial(3, 2)), Derivatives(xs, dxs), Thresholded(threshold))
    np.testing.assert_allclose(solution.model.coefficients, expected, atol=atol)
    np.testing.assert_array_equal(solution.stats["mask"], expected.ravel() != 0)


@pytest.mark.parametrize("threshold", [0.002, 0.2, 5.0, 1e3])
def test_thresholding_matches_the_plain_loop(threshold):
    assert_thresholds_like_the_plain_loop(*record(), threshold, atol=1e-11)


@pytest.mark.parametrize("seed", range(20))
def test_terms_that_fall_only_once_others_have_gone_are_dropped(seed):
    # Far from the origin the columns nearly repeat, so each drop moves the rest.
    rng = np.random.default_rng(seed)
    xs, dxs = rng.normal(2, 0.5, (80, 3)), rng.normal(size=(80, 3))
    assert_thresholds_like_the_plain_loop(xs, dxs, rng.uniform(0.2, 1), atol=1e-9)


def test_masked_rows_and_parameters_are_left_out():
    xs, dxs = record()
    rows, mask = np.arange(80) % 3 > 0, np.random.default_rng(1).random((10, 3)) < 0.6
    data = Derivatives(
        np.where(rows[:, None], xs, np.nan), np.where(rows[:, None], dxs, np.inf), mask=rows
    )
    model = Unstructured(Polynomial(3, 2))
    coefficients = fit(model, data, LeastSquares(), mask=mask).model.coefficients
    for i in range(3):
        expected = np.linalg.lstsq((monomials(xs) * mask[:, i])[rows], dxs[rows, i])[0]
        np.testing.assert_allclose(coefficients[:, i], expected, atol=1e-10)
    nothing = Derivatives(xs, dxs, mask=np.zeros(80))
    assert not fit(model, nothing, LeastSquares(), mask=mask).ok


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("side", [0, 1])
def test_a_value_that_is_not_finite_fails_the_fit(value, side):
    arrays = record()
    arrays[side][7, 2] = value
    solution = fit(Unstructured(Polynomial(3, 2)), Derivatives(*arrays), Thresholded(0.1))
    assert solution.result == Result.nonfinite and np.isnan(solution.model.coefficients).all()


def test_clean_trajectories_are_fitted_to_fourth_order_at_uneven_times():
    def error(step):
        times = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 300)) * step
        runs = [(times, [-8, 7, 27]), (times[:170], [1, -12, 9]), (times[:1], [3, 3, 3])]
        xs = [
            scipy.integrate.odeint(lambda x, _: lorenz(x), x0, ts, rtol=1e-12, atol=1e-12)
            for ts, x0 in runs
        ]
        data = jaxsid.Trajectory([ts for ts, _ in runs], xs)
        model = fit(Unstructured(Polynomial(3, 2)), data, Thresholded(0.3)).model
        assert np.count_nonzero(model.coefficients) == 7
        return abs(model.coefficients[1, 1] - 28)

    assert error(0.005) < min(error(0.02) / 50, 1e-3)


@pytest.mark.parametrize("upper", [None, 1.0])
def test_constants_inside_terms_match_scipy(upper):
    generator = np.random.default_rng(0)
    x = generator.uniform(0.1, 6, 50)
    dx = 2 * x / (1.5 + x) - 0.3 * x + 0.01 * generator.normal(size=50)
    model = jaxsid.Equations(
        {"x": "a*x/(K + x) - d*x"}, {"a": 0.0, "K": 0.5, "d": 0.0}, bounds={"K": (0, upper)}
    )
    solution = fit(model, Derivatives(x, dx), LeastSquares())
    expected, covariance = scipy.optimize.curve_fit(
        lambda x, a, K, d: a * x / (K + x) - d * x,
        *(x, dx, [1, 0.5, 0]),
        bounds=([-np.inf, 0, -np.inf], [np.inf, upper or np.inf, np.inf]),
        **dict.fromkeys(["ftol", "xtol", "gtol"], 1e-14),
    )
    assert solution.result == Result.successful
    np.testing.assert_allclose(solution.model.parameters, expected, rtol=1e-6)
    if upper is None:
        errors = np.sqrt(np.diag(covariance))
        np.testing.assert_allclose(solution.stats["standard_errors"], errors, rtol=1e-4)


def test_inputs_enter_the_dictionary():
    x, u = np.random.default_rng(0).normal(size=(2, 30))
    model = Unstructured(Polynomial(1, 2, inputs=1))
    fitted = fit(model, Derivatives(x, 2 * u - x * u, us=u), Thresholded(0.1)).model
    np.testing.assert_allclose(fitted.parameters, [0, 0, 2, 0, -1, 0], atol=1e-12)


def test_damping_is_recovered_and_cannot_reverse():
    xs = np.random.default_rng(0).normal(size=(40, 2))
    model = jaxsid.Dissipative("(4*x^2 + y^2)/2", Polynomial(2, 1))

    def fitted(damping):
        dxs = xs @ np.array([[0, -4], [1, -damping]])
        return fit(model, Derivatives(xs, dxs), jaxsid.BestSubset()).model

    expected = np.zeros((3, 5))
    expected[0, [0, 2]] = 1, 0.3
    np.testing.assert_allclose(fitted(0.3).coefficients, expected, atol=1e-12)
    assert fitted(-0.3).coefficients[:, 1:].min() >= 0


def test_an_oscillator_that_heats_a_bath_is_two_terms():
    xs = np.random.default_rng(0).normal(size=(60, 3))
    q, p, _ = xs.T
    data = Derivatives(xs, np.stack([p, -q - 0.2 * p, 0.2 * p**2], axis=1))
    model = jaxsid.Metriplectic("(q^2 + p^2)/2 + s", "s", Polynomial(3, 1, names="qps"))
    fitted = fit(model, data, jaxsid.BestSubset()).model
    assert np.count_nonzero(fitted.coefficients) == 2
    np.testing.assert_allclose(fitted.irreversible([1, 2, 3]), [0, -0.4, 0.8], atol=1e-12)
    np.testing.assert_allclose(fitted.reversible([1, 2, 3]), [2, -1, 0], atol=1e-12)


def test_two_invariants_leave_the_rigid_body_one_coefficient():
    xs, inertia = np.random.default_rng(0).normal(size=(40, 3)), np.array([1.0, 2.0, 3.0])
    invariants = ["(x^2 + y^2 + z^2)/2", lambda x: jnp.sum(x**2 / inertia) / 2]
    model = jaxsid.Conservative(invariants, Polynomial(3, 1))
    fitted = fit(model, Derivatives(xs, np.cross(xs, xs / inertia)), LeastSquares()).model
    np.testing.assert_allclose(fitted.parameters, [1, 0, 0, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": (np.ones((5, 3)), np.ones((5, 3)))}, "expected Derivatives"),
        ({"data": Derivatives(np.ones((5, 2)), np.ones((5, 2)))}, "one value for each of"),
        ({"data": Derivatives(np.ones((2, 5, 3)), np.ones((2, 5, 3)))}, "fit_many"),
        ({"model": Polynomial(3, 2)}, "expected a model"),
        ({"solver": LeastSquares}, "expected a solver"),
        ({"mask": np.ones(4)}, "mask has shape"),
        ({"terms": np.ones((3, 10))}, "terms has shape"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    arguments = {"model": Unstructured(Polynomial(3, 2)), "data": Derivatives(*record())}
    with pytest.raises(jaxsid.DataError, match=message):
        fit(**{**arguments, "solver": LeastSquares(), **change})
