"""The figures of De Vuyst and Villon (2019), and their solvers against general least squares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsid
from jaxsid import Conservative, Derivatives, Polynomial, Result, fit

pytestmark = pytest.mark.usefixtures("x64")


def eta(x):
    return jnp.sum(jnp.log(x) - x)


def two_species(seed=0):
    xs = np.random.default_rng(seed).uniform(0.3, 3, (20, 2))
    x, y = xs.T
    return Derivatives(xs, np.stack([(1 - y) * x, (x - 1) * y], axis=1))


def three_species(noise=0.0):
    generator = np.random.default_rng(0)
    xs = generator.uniform(0.3, 3, (60, 3))
    x, y, z = xs.T
    dxs = np.stack([(2 - y - z) * x, y * (x - z), z * (x + y - 2)], axis=1)
    return Derivatives(xs, dxs + noise * generator.normal(size=xs.shape))


def three_terms():
    expected = np.zeros((10, 3))
    labels = Polynomial(3, 2).labels
    expected[[labels.index(term) for term in ("x*y", "x*z", "y*z")], range(3)] = 1
    return expected


@pytest.mark.parametrize("seed", range(8))
def test_section_6_from_any_random_start(seed):
    model = Conservative(eta, Polynomial(2, 2))
    solution = fit(model, two_species(seed), jaxsid.Alternating(key=jax.random.key(seed)))
    assert solution.result == Result.successful
    assert solution.stats["steps"] == 2
    np.testing.assert_allclose(solution.stats["a"], [0, 0, 0, 0, 1, 0], rtol=0, atol=1e-12)
    np.testing.assert_allclose(solution.stats["A"], [[0, 1], [-1, 0]], rtol=0, atol=1e-12)


@pytest.mark.parametrize("solver", [jaxsid.Thresholded(0.05), jaxsid.BestSubset()], ids=type)
def test_section_7_1_is_exactly_three_terms(solver):
    fitted = fit(Conservative(eta, Polynomial(3, 2)), three_species(), solver).model
    np.testing.assert_array_equal(fitted.coefficients != 0, three_terms() != 0)
    np.testing.assert_allclose(fitted.coefficients, three_terms(), rtol=0, atol=1e-10)
    far = jnp.array([300.0, 0.002, 45.0])
    products = jax.grad(eta)(far) * fitted(far)
    assert abs(products.sum()) <= 1e-15 * abs(products).sum()


def test_greedy_falls_slowly_and_says_so():
    data = three_species()
    solution = fit(Conservative(eta, Polynomial(3, 2)), data, jaxsid.Greedy(max_terms=6))
    history = solution.stats["residuals"]
    assert solution.result == Result.max_steps_reached
    assert np.all(np.diff(history) < 0) and history[2] > 1e-5
    misfit = np.sum((jax.vmap(solution.model)(data.xs) - data.dxs) ** 2) / np.sum(data.dxs**2)
    np.testing.assert_allclose(history[-1], misfit, rtol=1e-9)


def test_greedy_stops_at_its_tolerance():
    solution = fit(Conservative(eta, Polynomial(2, 2)), two_species(), jaxsid.Greedy())
    assert solution.ok and solution.stats["terms"] == 1
    np.testing.assert_allclose(solution.model.coefficients[:, 0], np.eye(6)[4], atol=1e-12)


def test_greedy_with_refit_reaches_the_joint_solve():
    model, data = Conservative(eta, Polynomial(3, 2)), three_species(noise=0.1)
    solution = fit(model, data, jaxsid.Greedy(refit=True))
    design = np.asarray(jax.vmap(model.columns)(data.xs)).reshape(-1, 30)
    joint = design @ np.linalg.lstsq(design, data.dxs.ravel())[0]
    assert solution.ok and solution.stats["terms"] == 3
    np.testing.assert_allclose(jax.vmap(solution.model)(data.xs).ravel(), joint, atol=1e-9)


def test_lyapunov_is_least_squares_over_skew_matrices():
    model, data = Conservative(eta, Polynomial(3, 2)), three_species()
    solution = fit(model, data, jaxsid.Lyapunov())
    design = np.asarray(jax.vmap(model.columns)(data.xs)).reshape(-1, 30)[:, :3]
    expected = np.linalg.lstsq(design, data.dxs.ravel())[0]
    np.testing.assert_allclose(solution.model.parameters, np.pad(expected, (0, 27)), atol=1e-12)


def test_lyapunov_says_when_the_data_leave_the_matrix_free():
    data = Derivatives(np.tile([2.0, 0.5, 3.0], (60, 1)), three_species().dxs)
    solution = fit(Conservative(eta, Polynomial(3, 2)), data, jaxsid.Lyapunov())
    assert solution.result == Result.rank_deficient and solution.ok


def test_alternating_on_dependent_terms_forgets_its_start():
    xs = two_species().xs.at[:, 1].set(2.0)
    data = Derivatives(xs, jnp.stack([-xs[:, 0], 2 * xs[:, 0] - 2], axis=1))
    model = Conservative(eta, Polynomial(2, 2))
    first, second = (fit(model, data, jaxsid.Alternating(key=jax.random.key(k))) for k in (0, 1))
    assert first.result == Result.rank_deficient and first.stats["residual"] < 1e-24
    np.testing.assert_allclose(first.stats["a"], second.stats["a"], atol=1e-12)


def test_a_state_at_rest_gives_the_zero_field():
    data = Derivatives(two_species().xs, np.zeros((20, 2)))
    model = Conservative(eta, Polynomial(2, 2))
    solution = fit(model, data, jaxsid.Alternating(key=jax.random.key(0)))
    assert solution.ok and not solution.model.coefficients.any()


def test_other_models_and_masks_are_refused():
    with pytest.raises(jaxsid.DataError, match="Conservative model with one invariant"):
        fit(jaxsid.Unstructured(Polynomial(2, 1)), two_species(), jaxsid.Greedy())
    with pytest.raises(jaxsid.DataError, match="takes no mask"):
        fit(Conservative(eta, Polynomial(2, 0)), two_species(), jaxsid.Lyapunov(), mask=[True])


def test_a_table_of_terms_keeps_the_columns_that_cancel():
    model, labels = Conservative(eta, Polynomial(3, 2)), Polynomial(3, 2).labels
    equations = [{"x", "x*y", "x*z"}, {"x*y", "y*z"}, {"z", "x*z", "y*z"}]
    table = np.array([[label in terms for terms in equations] for label in labels])
    with pytest.raises(jaxsid.DataError, match="ambiguous"):
        fit(model, three_species(), jaxsid.LeastSquares(), mask=table)
    solution = fit(model, three_species(), jaxsid.LeastSquares(), terms=table)
    # y' has no term in y, although two of the three true columns do.
    kept = solution.stats["mask"].reshape(10, 3)
    np.testing.assert_array_equal(kept, three_terms() != 0)
    data = three_species()
    np.testing.assert_allclose(jax.vmap(solution.model)(data.xs), data.dxs, atol=1e-10)
