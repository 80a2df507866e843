"""Tests of independence by circular shifts, which keep each series' serial correlation."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .entropy import check_count, check_neighbours, dependence_of_ranks
from .mutual import information_about, rank_triple
from .ranks import Ranked, RankTable, as_blocks, rank_columns
from .trends import split_trends


class Significance(NamedTuple):
    """Mutual information in nats, and the chance of as much under independence."""

    statistic: Float[Array, "*table"]
    p_value: Float[Array, "*table"]


def independence_test(
    x: ArrayLike,
    y: ArrayLike,
    given: ArrayLike | None = None,
    *,
    key: PRNGKeyArray,
    shifts: int = 199,
    k: int = 3,
) -> Significance:
    """Test whether x and y are independent, given the columns of `given`. Rows are in time order.

    The statistic is `mutual_information`. It is compared with its values after random circular
    shifts of x, so the least p-value is 1 / min(shifts + 1, samples).

    With `given`, x and y are each split into a trend in `given` and a residual. Three tests are
    made, and the largest p-value is returned: x against y, the same with only the residual of x
    shifted, and one residual against the other. That level is approximate.
    """
    ranked, starts = rank_triple(x, y, given, k)
    return _test(ranked, _offsets(key, shifts, ranked.rank.shape[1]), starts, k)


def dependence_significance(
    targets: ArrayLike,
    candidates: ArrayLike,
    *,
    key: PRNGKeyArray,
    shifts: int = 199,
    k: int = 3,
    corrected: bool = True,
) -> Significance:
    """The table of `dependence`, with `independence_test`'s p-value for each entry."""
    targets, candidates = as_blocks(targets, candidates)
    check_neighbours(k, len(targets))
    offsets = _offsets(key, shifts, len(targets))
    return _test_table(rank_columns(targets, candidates), offsets, targets.shape[1], k, corrected)


def normal_scores(rank: Int[Array, "*shape"], count: Array | int) -> Float[Array, "*shape"]:
    """The standard normal quantile of each rank below `count`, and 0 for the others."""
    return ndtri(jnp.where(rank < count, (rank + 0.5) / count, 0.5))


def _offsets(key: PRNGKeyArray, shifts: int, samples: int) -> Int[Array, " shifts+1"]:
    """No shift, then distinct random ones. Repeats would make a short series look significant."""
    check_count("shifts", shifts)
    drawn = jax.random.choice(key, samples - 1, (min(shifts, samples - 1),), replace=False)
    return jnp.pad(drawn + 1, (1, 0))


def _against_shifts(values: Float[Array, "shifts+1 *table"]) -> Significance:
    p_value = (values >= values[0]).mean(0, dtype=values.dtype)
    return Significance(values[0], jnp.where(jnp.isnan(values[0]), jnp.nan, p_value))


@partial(jax.jit, static_argnums=(2, 3))
def _test(ranked: Ranked, offsets: Array, starts: tuple[int, int], k: int) -> Significance:
    x, y, given = jnp.split(ranked.rank, starts)
    if len(given):
        result = _test_given(x, y, given, offsets, k)
    else:
        information = information_about(y, given, k)
        result = _against_shifts(lax.map(lambda by: information(jnp.roll(x, by, 1)), offsets))
    return jax.tree.map(lambda value: jnp.where(ranked.finite.all(), value, jnp.nan), result)


def _test_given(
    x: RankTable, y: RankTable, given: RankTable, offsets: Int[Array, " shifts+1"], k: int
) -> Significance:
    samples = x.shape[1]
    rows = jnp.arange(samples)

    def test(form: tuple[Array, Array, Array, Array]) -> Significance:
        fixed, moved, cycle, partner = form
        information = information_about(partner, given, k)
        squeeze = (samples - cycle) / (samples - 1)

        def shifted(by: Array) -> Array:
            # The offsets shrink with the cycle, so that none of them is a whole turn.
            around = (rows + by - jnp.round(by * squeeze).astype(int)) % cycle
            series = fixed + moved[:, jnp.where(by == 0, rows, around)]
            return information(rank_columns(series.T).rank)

        return _against_shifts(lax.map(shifted, offsets))

    trends, residuals = split_trends(jnp.vstack([x, y]), given)
    trend, (x_residual, y_residual) = trends[: len(x)], jnp.split(residuals, [len(x)])
    none, whole = jnp.zeros_like(trend), jnp.array(samples)
    # The estimate's bias depends on how closely x follows `given`, which misleads the first form.
    # An error in the trends misleads the other two, each in its own way.
    forms = [
        (none, x.astype(float), whole, y),
        (trend, x_residual, _cycle(x_residual), y),
        (none, x_residual, whole, rank_columns(y_residual.T).rank),
    ]
    tests = lax.map(test, jax.tree.map(lambda *parts: jnp.stack(parts), *forms))
    return Significance(tests.statistic[0], tests.p_value.max())


def _cycle(series: Float[Array, "columns samples"]) -> Int[Array, ""]:
    """The row, in the last quarter, from which `series` best repeats its beginning.

    Shifts that wrap around there keep the phase of an oscillation. With a jump at the seam, the
    one copy that has none, the unshifted, would look the most dependent.
    """
    samples = series.shape[1]
    width = min(math.isqrt(samples), samples // 8 + 1)
    starts = jnp.arange(3 * samples // 4, samples - width + 1)

    def mismatch(start: Array) -> Array:
        return ((lax.dynamic_slice_in_dim(series, start, width, 1) - series[:, :width]) ** 2).sum()

    return starts[lax.map(mismatch, starts).argmin()]


@partial(jax.jit, static_argnums=(2, 3, 4))
def _test_table(
    ranked: Ranked, offsets: Array, targets: int, k: int, corrected: bool
) -> Significance:
    def shifted(offset: Array) -> Array:
        moved = ranked._replace(rank=jnp.roll(ranked.rank, offset, 1))
        # The table reads only the targets' orders and the candidates' ranks.
        return dependence_of_ranks(moved, targets, k, corrected)

    return _against_shifts(lax.map(shifted, offsets))
