"""Copula entropy, by ranks and nearest neighbours (Ma and Sun, 2011)."""

import numbers
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.special import digamma

from ..numerics.batches import Devices, default_chunk, map_members
from ..numerics.errors import DataError
from .neighbours import neighbour_radii
from .ranks import Ranked, Ranks, RankTable, as_blocks, rank_columns, take


def copula_entropy(x: ArrayLike, k: int = 3, corrected: bool = True) -> Float[Array, ""]:
    """The copula entropy of the columns of `x`, in nats: 0 if independent, negative otherwise.

    With r the Chebyshev distance to the k-th neighbour among the ranks divided by N, the estimate
    is ψ(N) − ψ(k) + d·mean(log 2r). `corrected` counts only the part of each neighbourhood that
    lies inside the unit cube, which removes most of the bias. Non-finite input gives NaN.
    """
    (x,) = as_blocks(x)
    check_neighbours(k, len(x))
    if x.shape[1] == 0:
        raise DataError("x has no columns")
    return _copula_entropy(rank_columns(x), k, corrected)


def dependence(
    targets: ArrayLike, candidates: ArrayLike, k: int = 3, corrected: bool = True
) -> Float[Array, "targets candidates"]:
    """Minus the copula entropy of each target with each candidate: their mutual information.

    Larger is more dependent. Each column is ranked once. A non-finite column gives NaN in its own
    row or column of the table.
    """
    targets, candidates = as_blocks(targets, candidates)
    check_neighbours(k, len(targets))
    return dependence_of_ranks(rank_columns(targets, candidates), targets.shape[1], k, corrected)


def check_count(name: str, value: int, least: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or value < least:
        raise DataError(
            f"{name} must be a whole number of at least {least}, fixed outside jit, not {value!r}"
        )


def check_neighbours(k: int, samples: int) -> None:
    """Refuse a `k` for which the samples hold no k-th neighbour."""
    check_count("k", k)
    if samples <= k:
        raise DataError(f"k={k} neighbours need at least {k + 1} samples, but there are {samples}")


def entropy_of_ranks(
    order: Ranks, ranks: RankTable, k: int, corrected: bool, count: Int[Array, ""] | None = None
) -> Float[Array, ""]:
    """The copula entropy of a column that `order` sorts, together with columns of `ranks`.

    With a `count`, the rows of higher rank are padding, and must be the same in every column.
    """

    # Batched, every member would run the longest search, with gathers in place of slices.
    @sequential_vmap
    def estimate(order: Array, ranks: Array, count: Array | None) -> Array:
        others, position = [take(rank, order) for rank in ranks], jnp.arange(order.size)
        if count is None:
            samples, real, offset = order.size, None, float(digamma(order.size) - digamma(k))
        else:
            samples, real = count, position < count
            offset = lax.digamma(count.astype(float)) - float(digamma(k))
        radii = neighbour_radii(others, k, real) if others else _radii_on_a_line(order.size, k)
        radii = radii.astype(float)
        if not corrected:
            return offset + (len(others) + 1) * jnp.log(2 * radii / samples).mean(where=real)
        # The neighbour's own cell counts half.
        reach, last = radii - 0.5, samples - 1
        sides = [
            (jnp.minimum(rank, reach) + jnp.minimum(last - rank, reach)) / last
            for rank in [position, *others]
        ]
        return offset + jnp.mean(sum(jnp.log(side) for side in sides), where=real)

    if corrected and len(ranks) == 0:
        # One column is uniform by construction.
        return jnp.zeros((), float)
    return estimate(order, ranks, count)


def _radii_on_a_line(samples: int, k: int) -> Float[Array, " samples"]:
    position = jnp.arange(samples, dtype=float)
    return jnp.maximum((k + 1) // 2, k - jnp.minimum(position, position[::-1]))


@partial(jax.jit, static_argnums=(1, 2))
def _copula_entropy(ranked: Ranked, k: int, corrected: bool) -> Float[Array, ""]:
    entropy = entropy_of_ranks(ranked.order[0], ranked.rank[1:], k, corrected)
    return jnp.where(ranked.finite.all(), entropy, jnp.nan)


@partial(jax.jit, static_argnums=(1, 2, 3))
def dependence_of_ranks(
    ranked: Ranked, targets: int, k: int, corrected: bool, count: Int[Array, ""] | None = None
) -> Float[Array, "targets _"]:
    """`dependence` of the first `targets` columns on the others, in the ranks below `count`."""

    def row(order: Array) -> Array:
        others = ranked.rank[targets:, None]
        return -lax.map(lambda rank: entropy_of_ranks(order, rank, k, corrected, count), others)

    finite = ranked.finite[:targets, None] & ranked.finite[targets:]
    return jnp.where(finite, lax.map(row, ranked.order[:targets]), jnp.nan)


def dependence_many(
    targets: ArrayLike,
    candidates: ArrayLike,
    k: int = 3,
    corrected: bool = True,
    *,
    mask: ArrayLike | None = None,
    chunk: int | None = None,
    devices: Devices = None,
) -> Float[Array, "records targets candidates"]:
    """`dependence` for each record along the first axis, `chunk` at a time on each of `devices`.

    `mask` has a flag for each (record, sample). The rows that it leaves out may hold anything, so
    records may differ in length. A record left with `k` rows or fewer gives NaN.
    """
    dtype = jnp.result_type(float)
    # Rounding float64 to the ambient float32 would make ties of distinct values.
    with jax.enable_x64(True):
        blocks = [jax.lax.stop_gradient(jnp.asarray(block)) for block in (targets, candidates)]
        mask = None if mask is None else jnp.asarray(mask, bool)
        rows = {block.shape[:2] if block.ndim in (2, 3) else () for block in blocks}
        if len(rows) > 1 or () in rows or (mask is not None and mask.shape not in rows):
            shapes = ", ".join(str(each.shape) for each in (*blocks, mask) if each is not None)
            raise DataError(
                "expected arrays of shape (records, samples, columns), and a mask of shape "
                f"(records, samples), but got {shapes}"
            )
        check_neighbours(k, blocks[0].shape[1])
        if chunk is None:
            chunk = default_chunk(sum(block.size // max(len(block), 1) for block in blocks))
        tables = map_members(_record_table, (blocks, mask), (k, corrected), chunk, devices)
        return tables.astype(dtype)


def _record_table(member: Any, shared: tuple[int, bool]) -> Float[Array, "targets candidates"]:
    blocks, mask = as_blocks(*member[0]), member[1]
    (k, corrected), targets = shared, blocks[0].shape[1]
    if mask is None:
        return dependence_of_ranks(rank_columns(*blocks), targets, k, corrected)
    # NaN ranks last.
    blocks = [jnp.where(mask[:, None], block, jnp.nan) for block in blocks]
    finite = jnp.concatenate([jnp.isfinite(block).sum(0) == mask.sum() for block in blocks])
    ranked = rank_columns(*blocks)._replace(finite=finite & (mask.sum() > k))
    return dependence_of_ranks(ranked, targets, k, corrected, mask.sum())
