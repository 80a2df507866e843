import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from jaxsid.dependence.neighbours import (
    COUNTED_TOGETHER,
    STRIPS_FROM,
    count_within,
    neighbour_radii,
    strip_radii,
)
from jaxsid.dependence.ranks import as_blocks, computed_bits, rank_columns

radii_of = jax.jit(neighbour_radii, static_argnums=1)
strips_of = jax.jit(strip_radii, static_argnums=(2, 3))
clouds = dict(
    seed=st.integers(0, 2**32), spread=st.sampled_from([0, 0.01, 0.3, 100]), share=st.floats(0, 1)
)


def cloud(samples, columns, seed, spread, share):
    """Ranks of points on a wavy ridge, a `share` of them scattered. The first column is sorted."""
    rng = np.random.default_rng(seed)
    first = np.linspace(0, 1, samples)[:, None]
    others = np.sin(first * rng.uniform(1, 20, columns - 1))
    others += spread * rng.normal(size=others.shape)
    others = np.where(rng.random((samples, 1)) < share, rng.uniform(-1, 1, others.shape), others)
    return np.hstack([first, others]).argsort(0).argsort(0).astype(np.int32)


def brute_force(ranks, k):
    return np.sort(cdist(ranks, ranks, "chebyshev"))[:, k]


@pytest.mark.parametrize(
    ("samples", "columns", "k"), [(4, 2, 3), (700, 2, 3), (300, 4, 1), (300, 3, 7), (200, 2, 150)]
)
@settings(max_examples=40)
@given(**clouds)
def test_radii_equal_brute_force(samples, columns, k, seed, spread, share):
    ranks = cloud(samples, columns, seed, spread, share)
    np.testing.assert_array_equal(radii_of(list(ranks.T[1:]), k), brute_force(ranks, k))


@pytest.mark.parametrize(("columns", "halo"), [(2, 20), (3, 70)])
@settings(max_examples=40)
@given(**clouds)
def test_every_radius_that_a_strip_settles_is_exact(columns, halo, seed, spread, share):
    ranks = cloud(700, columns, seed, spread, share)
    found = np.asarray(strips_of(list(ranks.T[1:]), jnp.zeros(700, jnp.int32), 3, halo, None))
    assert (found > 0).mean() > 0.5
    np.testing.assert_array_equal(found[found > 0], brute_force(ranks, 3)[found > 0])


@pytest.mark.parametrize("samples", [16_383, STRIPS_FROM + 1])
@pytest.mark.parametrize(("spread", "share"), [(0, 0), (100, 0), (0, 0.05), (0, 0.0001)])
def test_radii_of_long_records_equal_a_tree_search(samples, spread, share):
    ranks = cloud(samples, 2, 0, spread, share)
    expected = cKDTree(ranks).query(ranks, [4], p=np.inf)[0][:, 0]
    np.testing.assert_array_equal(radii_of([ranks[:, 1]], 3), expected)


@pytest.mark.parametrize(("samples", "columns"), [(9, 1), (COUNTED_TOGETHER + 5, 3), (16_383, 2)])
def test_counts_within_a_radius_equal_a_tree_search(samples, columns):
    ranks = cloud(samples, columns, 0, 0.3, 0.1)
    radii = np.random.default_rng(0).integers(1, min(samples, 200), samples, np.int32)
    radii[[0, samples // 2, -1]] = samples - 1
    expected = cKDTree(ranks).query_ball_point(ranks, radii - 0.5, p=np.inf, return_length=True)
    np.testing.assert_array_equal(jax.jit(count_within)(list(ranks.T[1:]), radii), expected - 1)


@pytest.mark.parametrize(
    "elements",
    [
        st.floats(width=32, allow_nan=False).map(np.float32),
        st.floats(allow_nan=False).map(np.float64),
        st.integers(0, 60).map(lambda steps: 1 + steps * np.finfo(float).eps),
        st.integers(-(2**63), 2**63 - 1).map(np.int64),
        st.integers(0, 2**32 - 1).map(np.uint32),
        st.booleans(),
    ],
)
@given(data=st.data())
def test_ranks_sort_values_at_their_own_precision(elements, data):
    values = np.array(data.draw(st.lists(elements, min_size=20, max_size=20)))
    (order,), (rank,), _ = map(np.asarray, rank_columns(*as_blocks(values)))
    np.testing.assert_array_equal(values[order], np.sort(values))
    np.testing.assert_array_equal(rank[order], np.arange(20))


def test_keys_for_accelerators_are_the_bits_without_a_wide_bitcast(x64):
    rng, limits = np.random.default_rng(0), np.finfo(float)
    values = rng.normal(size=500) * 10 ** rng.uniform(-300, 300, 500)
    values = np.r_[values, 0, 1, -2, 0.5, 1 - limits.epsneg, limits.tiny, limits.max, -np.inf]
    expected = np.abs(values).view(np.int64) * np.where(values < 0, -1, 1)
    np.testing.assert_array_equal(jax.jit(computed_bits)(values), expected)
    program = jax.export.export(jax.jit(rank_columns), platforms=["tpu"])(values[:, None])
    assert "stablehlo.bitcast" not in program.mlir_module()


def test_ties_fall_alike_inside_and_outside_jit():
    values = np.random.default_rng(0).integers(0, 5, (20, 1)).astype(np.float32)
    np.testing.assert_array_equal(rank_columns(values).rank, jax.jit(rank_columns)(values).rank)
