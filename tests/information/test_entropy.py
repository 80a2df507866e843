import re

import copent
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsid

N = 3000


def gaussian(columns, correlation, seed=0):
    """Equally correlated columns, and their copula entropy."""
    matrix = correlation + (1 - correlation) * np.eye(columns)
    sample = np.random.default_rng(seed).multivariate_normal(np.zeros(columns), matrix, N)
    return sample, np.linalg.slogdet(matrix)[1] / 2


@pytest.mark.parametrize(("columns", "k"), [(1, 3), (1, 4), (2, 3), (3, 12)])
def test_uncorrected_is_minus_copent(x64, columns, k):
    x = gaussian(columns, 0.7)[0][:400]
    ours = jaxsid.copula_entropy(x, k, corrected=False)
    assert ours.dtype == jnp.float64
    assert float(ours) == pytest.approx(-copent.copent(x, k), abs=1e-9)


@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("correlation", [0, 0.5, 0.9, 0.99])
def test_bias_against_the_gaussian_closed_form(columns, correlation):
    cases = [gaussian(columns, correlation, seed) for seed in range(150)]
    assert abs(np.mean([jaxsid.copula_entropy(x) - exact for x, exact in cases])) < 0.06


def test_ties_neither_invent_nor_hide_dependence():
    independent, (dependent, exact) = gaussian(2, 0)[0], gaussian(2, 0.8)
    constant = np.c_[np.arange(N), np.ones(N)]
    for x in (
        independent.round(),
        np.sign(independent),
        constant,
        np.ones((N, 2)),
        np.ones((N, 4)),
    ):
        assert abs(jaxsid.copula_entropy(x)) < 0.06
    assert jaxsid.copula_entropy(dependent.round(1)) == pytest.approx(exact, abs=0.06)
    coin = independent[:, 0] > 0
    assert jaxsid.copula_entropy(np.c_[coin, coin]) == pytest.approx(-np.log(2), abs=0.06)


def test_only_the_order_of_float64_values_matters():
    x = gaussian(2, 0.8)[0]
    assert jaxsid.copula_entropy(1e6 + 1e-2 * x) == jaxsid.copula_entropy(np.exp(x))


def test_table_holds_minus_the_entropy_of_each_pair():
    x = gaussian(5, 0.6)[0] ** [1, 2, 1, 1, 2]
    expected = [[-jaxsid.copula_entropy(x[:, [i, j]]) for j in (2, 3, 4)] for i in (0, 1)]
    np.testing.assert_allclose(jaxsid.dependence(x[:, :2], x[:, 2:]), expected, atol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nonfinite_column_of_a_batch_fails_alone(bad):
    batch = np.stack([gaussian(5, 0.6, seed)[0] for seed in range(3)])
    expected = np.stack([jaxsid.dependence(x[:, :2], x[:, 2:]) for x in batch])
    batch[1, 7, 3], expected[1, :, 1] = bad, np.nan
    np.testing.assert_allclose(batched_table(batch[..., :2], batch[..., 2:]), expected, atol=1e-3)
    assert np.isnan(jaxsid.copula_entropy(batch[1, :, 2:4]))


batched_table = jax.vmap(jaxsid.dependence)


def test_gradient_is_zero_as_ranks_are_piecewise_constant():
    x = jnp.asarray(gaussian(2, 0.5)[0])
    value, gradient = jax.value_and_grad(jaxsid.copula_entropy)(x)
    assert value < -0.05
    assert not gradient.any()


@pytest.mark.parametrize("samples", [100, 50_000])
def test_lowers_for_accelerators_without_callbacks(samples):
    x = jax.ShapeDtypeStruct((2, samples, 2), jnp.float32)
    exported = jax.export.export(jax.jit(batched_table), platforms=["cuda", "tpu"])(x, x)
    assert set(re.findall(r"custom_call @([\w.]+)", exported.mlir_module())) <= {"mhlo.topk"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxsid.copula_entropy(np.ones((3, 2))), "at least 4 samples"),
        (lambda: jaxsid.copula_entropy(np.ones((9, 2)), k=0), "k must be"),
        (lambda: jaxsid.copula_entropy(np.ones((9, 2, 2))), "vmap"),
        (lambda: jaxsid.copula_entropy(np.ones((9, 0))), "no columns"),
        (lambda: jaxsid.copula_entropy(np.ones((9, 2), complex)), "complex"),
        (lambda: jaxsid.dependence(np.ones(9), np.ones(8)), "equally many"),
        (lambda: jaxsid.transfer_entropy(np.ones(9), np.ones(9), lag=0), "lag must be"),
        (lambda: jaxsid.scan_lags(np.ones(9), np.ones(9), 8), "at least 12 samples"),
    ],
)
def test_bad_shapes_and_settings_are_named(call, message):
    with pytest.raises(jaxsid.DataError, match=message):
        call()
