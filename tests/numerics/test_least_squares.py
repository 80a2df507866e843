import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads

from jaxsid import DataError, Result, solve_lyapunov
from jaxsid.numerics.least_squares import compress, solve_triangle

pytestmark = pytest.mark.usefixtures("x64")
ALL, FREE = np.ones(6, bool), np.full(6, np.inf)
lyapunov = jax.jit(solve_lyapunov)


@jax.jit
def solve(matrix, keep=ALL, lower=-FREE, upper=FREE):
    return solve_triangle(compress(matrix), keep, lower, upper)


@settings(max_examples=200)
@given(st.integers(0, 2**31), st.booleans())
def test_bounded_solutions_are_as_good_as_scipys(seed, dependent):
    generator = np.random.default_rng(seed)
    matrix = generator.normal(size=(12, 7))
    if dependent:
        matrix[:, 0] = matrix[:, 1] - matrix[:, 2]
    keep = (generator.random(6) < 0.8) | (np.arange(6) == 0)
    lower = generator.choice([-np.inf, -0.1, 0, 0.1], 6)
    upper = generator.choice([np.inf, np.inf, 0.2], 6)
    values, _, result = map(np.asarray, solve(matrix, keep, lower, upper))
    design, target = matrix[:, :6][:, keep], matrix[:, 6]
    best = scipy.optimize.lsq_linear(design, target, (lower[keep], upper[keep]), tol=1e-13).x
    assert result <= Result.rank_deficient and not values[~keep].any()
    assert np.all((lower <= values) & (values <= upper) | ~keep)
    misfit, theirs = (np.sum((design @ each - target) ** 2) for each in (values[keep], best))
    assert misfit <= theirs + 1e-10


def test_the_scale_of_a_column_changes_nothing():
    matrix = np.random.default_rng(0).normal(size=(12, 7))
    matrix[:, 0] = matrix[:, 1] + matrix[:, 2]
    norms, scales = np.linalg.norm(matrix[:, :6], axis=0), 10.0 ** np.array([-90, 0, 40, 7, -3, 99])
    shortest = np.linalg.pinv(matrix[:, :6] / norms) / norms[:, None]
    values, covariance, result = solve(matrix * np.append(scales, 1), ALL, -FREE, FREE)
    assert result == Result.rank_deficient
    np.testing.assert_allclose(values * scales, shortest @ matrix[:, 6])
    np.testing.assert_allclose(covariance * np.outer(scales, scales), shortest @ shortest.T)


def test_fewer_rows_than_columns_are_interpolated():
    matrix = np.random.default_rng(0).normal(size=(3, 7))
    values, _, result = jax.jit(lambda matrix: solve_triangle(compress(matrix), ALL))(matrix)
    assert result == Result.rank_deficient
    np.testing.assert_allclose(matrix[:, :6] @ values, matrix[:, 6])


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_non_finite_input_gives_nan(value):
    matrix = np.random.default_rng(0).normal(size=(12, 7))
    matrix[3, 2] = value
    values, _, result = solve(matrix, ALL, -FREE, FREE)
    assert result == Result.nonfinite and np.isnan(values).all()
    assert np.isnan(lyapunov(matrix[1:4, :3], np.eye(3))).all()


@given(st.integers(0, 2**31))
def test_lyapunov_matches_scipy(seed):
    root, Q = np.random.default_rng(seed).normal(size=(2, 3, 3))
    S = root @ root.T + 0.1 * np.eye(3)
    np.testing.assert_allclose(lyapunov(S, Q), scipy.linalg.solve_sylvester(S, S, Q), atol=1e-11)


def test_lyapunov_of_a_singular_matrix_has_the_least_norm():
    generator = np.random.default_rng(0)
    vector, Q = generator.normal(size=3), generator.normal(size=(3, 3))
    S = np.outer(vector, vector)
    expected = np.linalg.pinv(np.kron(S, np.eye(3)) + np.kron(np.eye(3), S), 1e-12) @ Q.ravel()
    np.testing.assert_allclose(lyapunov(S, Q).ravel(), expected, atol=1e-12)


def test_lyapunov_has_gradients_at_repeated_eigenvalues():
    Q = np.random.default_rng(0).normal(size=(3, 3))
    check_grads(lyapunov, (np.eye(3), Q), order=1)
    with pytest.raises(DataError, match="square"):
        solve_lyapunov(np.eye(3), Q[:2])
