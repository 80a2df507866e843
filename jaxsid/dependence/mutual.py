"""Mutual information, conditional or not, and transfer entropy."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, ArrayLike, Float, Int, Shaped
from scipy.special import digamma

from ..numerics.errors import DataError
from .entropy import check_count, check_neighbours, entropy_of_ranks
from .neighbours import count_within, neighbour_radii
from .ranks import Ranked, RankTable, as_blocks, positions, rank_columns, take


class LagScan(NamedTuple):
    """The transfer entropy at each lag, and the lag at which it peaks (0 if it is NaN)."""

    lags: Int[Array, " lags"]
    transfer_entropy: Float[Array, " lags"]
    delay: Int[Array, ""]


def mutual_information(
    x: ArrayLike, y: ArrayLike, given: ArrayLike | None = None, k: int = 3
) -> Float[Array, ""]:
    """I(x; y | given) in nats: 0 under conditional independence, positive otherwise.

    Each argument is one column or several. With H the corrected copula entropy, I(x; y) is
    H(x) + H(y) − H(x, y). With `given`, it is the estimate of Frenzel and Pompe (2007) on ranks,
    mean[ψ(n(x, y, given)) + ψ(n(given)) − ψ(n(x, given)) − ψ(n(y, given))]. There n counts the
    points, itself included, that are closer to a point in those columns than its k-th neighbour is
    in all of them. The first count is k unless distances tie. Non-finite input gives NaN.
    """
    ranked, starts = rank_triple(x, y, given, k)
    return _informations(ranked, starts, 1, k)[0]


def transfer_entropy(
    source: ArrayLike, target: ArrayLike, lag: int = 1, history: int = 1, k: int = 3
) -> Float[Array, ""]:
    """I(target[t]; source[t − lag] | target[t − 1], …, target[t − history]), in nats.

    The history is the target's latest whatever the lag, so that the value peaks at the true delay.
    """
    check_count("lag", lag)
    return _transfer_entropies(source, target, range(lag, lag + 1), history, k)[0]


def scan_lags(
    source: ArrayLike, target: ArrayLike, max_lag: int, history: int = 1, k: int = 3
) -> LagScan:
    """`transfer_entropy` at the lags 1 to `max_lag`, all on the same stretch of the target."""
    check_count("max_lag", max_lag)
    values = _transfer_entropies(source, target, range(1, max_lag + 1), history, k)
    delay = jnp.where(jnp.isnan(values).any(), 0, values.argmax() + 1)
    return LagScan(jnp.arange(1, max_lag + 1), values, delay)


def rank_triple(
    x: ArrayLike, y: ArrayLike, given: ArrayLike | None, k: int
) -> tuple[Ranked, tuple[int, int]]:
    """The ranks of the columns of x, y and `given`, and the rows at which y and `given` begin."""
    blocks = as_blocks(x, y) if given is None else as_blocks(x, y, given)
    check_neighbours(k, len(blocks[0]))
    x_width, y_width = blocks[0].shape[1], blocks[1].shape[1]
    if not x_width or not y_width:
        raise DataError("each of the two variables needs at least one column")
    return rank_columns(*blocks), (x_width, x_width + y_width)


def information_about(y: RankTable, given: RankTable, k: int) -> Callable[[RankTable], Array]:
    """The map from the ranks of x to I(x; y | given), with the part that lacks x computed once."""

    def entropy(ranks: Array) -> Array:
        return entropy_of_ranks(positions(ranks[0]), ranks[1:], k, corrected=True)

    if len(given) == 0:
        without_x = entropy(y)
        return lambda x: without_x + entropy(x) - entropy(jnp.concatenate([x, y]))
    order = positions(given[0])

    # Batched, every member would run the longest search, with gathers in place of slices.
    @sequential_vmap
    def estimate(order: Array, *blocks: Array) -> Array:
        x, y, rest = ([take(rank, order) for rank in block] for block in blocks)
        radii = neighbour_radii(x + y + rest, k)
        psi = jnp.asarray(digamma(np.arange(order.size) + 1), float)
        joint, alone, with_x, with_y = (
            take(psi, count_within(columns + rest, radii)) for columns in (x + y, [], x, y)
        )
        return (joint + alone - with_x - with_y).mean()

    return lambda x: estimate(order, x, y, given[1:])


def _transfer_entropies(
    source: ArrayLike, target: ArrayLike, lags: range, history: int, k: int
) -> Float[Array, " lags"]:
    check_count("history", history, least=0)
    check_count("k", k)
    source, target = as_blocks(source, target)
    first = max(lags[-1], history)
    if len(target) <= first + k:
        raise DataError(
            f"looking {first} samples back with k={k} neighbours needs at least "
            f"{first + k + 1} samples, but there are {len(target)}"
        )
    if not source.shape[1] or not target.shape[1]:
        raise DataError("the source and the target need at least one column each")
    with jax.enable_x64(True):
        targets = _delayed(target, range(history + 1), first)
        ranked = rank_columns(_delayed(source, lags, first), targets)
    sources = len(lags) * source.shape[1]
    return _informations(ranked, (sources, sources + target.shape[1]), len(lags), k)


@partial(jax.jit, static_argnums=(1, 2))
def _delayed(
    series: Shaped[Array, "samples columns"], lags: range, first: int
) -> Shaped[Array, "samples-first lags*columns"]:
    """series[t − lag] for t from `first` on, with the lags side by side."""
    rows = jnp.arange(first, len(series))[:, None] - jnp.arange(lags.start, lags.stop)
    return series[rows].reshape(len(rows), -1)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _informations(
    ranked: Ranked, starts: tuple[int, int], count: int, k: int
) -> Float[Array, " count"]:
    """I(x; y | given) for `count` variables x, whose ranks come before the `starts` of the rest."""
    xs, y, given = jnp.split(ranked.rank, starts)
    values = lax.map(information_about(y, given, k), xs.reshape(count, -1, xs.shape[1]))
    return jnp.where(ranked.finite.all(), values, jnp.nan)
