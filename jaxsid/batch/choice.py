"""The set of terms of least score for one record or for several, found in a traced loop.

With each record's own coefficients, and the prior of search/prior.py,

    score = Σ records (χ² + log det G + 2 Σ log w) + Σ terms + Σ orphans

A descent adds and drops single terms. One starts from the present terms and one from all. Then
each term of the best set in turn is barred, and a descent finds the best set without it, which
may replace it by several others. The margin of that set gives the confidence in the term.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ..numerics.any_array import AnyArray
from ..numerics.subset import Table, toggle
from ..search.prior import coefficient_widths

Terms = Bool[Array, " terms"]
# A row of this size under each unit column, so that a column may repeat others in some records.
_RIDGE = 1e-11


class Prices(NamedTuple):
    """The fields of `TermPrices` for a whole dictionary. Terms that are not offered cost +inf."""

    own: Float[AnyArray, " terms"]
    orphan: Float[AnyArray, " terms"]
    divides: Bool[AnyArray, "terms terms"]
    one_sided: Bool[AnyArray, " terms"]

    def around(self, keep: Terms) -> tuple[Float[Array, ""], Float[Array, " terms"]]:
        """The price of a set, and what each term adds to the price of the others."""
        divisors = (self.divides & keep).sum(1)
        alone = self.own + self.orphan * (divisors == 0)
        adopted = self.divides & keep[:, None] & (divisors[:, None] == keep)
        return jnp.where(keep, alone, 0).sum(), alone - (adopted * self.orphan[:, None]).sum(0)


class Choice(NamedTuple):
    """The best set that was found, with what was seen on the way."""

    keep: Terms
    score: Float[Array, ""]
    # For each term, the least score of a set that lacks it.
    without: Float[Array, " terms"]


@jax.jit
def choose(
    triangles: Float[Array, "records terms+1 terms+1"],
    paces: Float[Array, "records terms 2"],
    prices: Prices,
    present: Terms,
    thorough: Bool[ArrayLike, ""] = True,
) -> tuple[Terms, Float[Array, " terms"]]:
    """The best terms for regressions with unit errors, and the confidence in each `present` one.

    Unless `thorough`, there is one descent, from all terms if none is present, and no confidence.
    """
    size, offered = len(present), jnp.isfinite(prices.own)
    columns = jnp.arange(size)
    empty, lengths = jax.vmap(Table.empty)(triangles)
    ridge = jnp.broadcast_to(_RIDGE * jnp.eye(size + 1, size), (len(triangles), size + 1, size))
    empty = empty._replace(vectors=jnp.concatenate([empty.vectors, ridge], 2))

    def flipped(state: tuple[Table, Array], column: Array) -> tuple[Table, Array]:
        """The tables, and their log det G."""
        tables, volume = state
        pivots = (tables.vectors[:, column] ** 2).sum(1)
        unit = jnp.where(tables.inside[0, column], -2, 2) * jnp.log(lengths[:, column])
        return jax.vmap(toggle, (0, None))(tables, column), volume + (jnp.log(pivots) + unit).sum()

    def weigh(state: tuple[Table, Array]) -> tuple[Terms, Array, Array]:
        """The set, its score, and that with each term flipped but the others' widths unchanged."""
        (vectors, slopes, inside), volume = state
        keep, squares = inside[0, :-1], (vectors**2).sum(2)
        misfit, squares = squares[:, -1].sum(), squares[:, :-1]
        pulls = jnp.einsum("nkr,nr->nk", vectors[:, :-1], vectors[:, -1], precision="highest")
        values = jnp.where(keep, slopes[:, -1, :-1], pulls / squares) / lengths
        variances = jnp.where(keep, squares, 1 / squares) / lengths**2
        gains = values**2 / variances
        # A coefficient that may not be negative stays at zero, and gains nothing.
        own = coefficient_widths(jnp.sqrt(values**2 + variances), paces)
        own += gains * (prices.one_sided & (values < 0))
        price, each = prices.around(keep)
        score = misfit + volume + jnp.where(keep, own, 0).sum() + price
        change = (own - gains - jnp.log(variances)).sum(0) + each
        return keep, score, jnp.nan_to_num(score + jnp.where(keep, -change, change), nan=jnp.inf)

    def descend(start: Terms, barred: Terms, best: Choice) -> tuple[Choice, Array]:
        """The best set so far, and the score of `start`."""

        def step(carry: tuple) -> tuple:
            state, best, first, last, _ = carry
            keep, score, flips = weigh(state)
            column = (allowed := jnp.where(barred, jnp.inf, flips)).argmin()
            without = jnp.minimum(best.without, jnp.where(keep, jnp.inf, score))
            better = score < best.score - 1e-3
            pair = jnp.where(better, keep, best.keep), jnp.where(better, score, best.score)
            going = (allowed[column] < score) & (score < last)
            state = lax.cond(going, flipped, lambda state, _: state, state, column)
            first = jnp.where(last == jnp.inf, score, first)
            return state, Choice(*pair, without), first, score, going

        order = jnp.flatnonzero(start, size=size)
        state = lax.fori_loop(0, start.sum(), lambda i, s: flipped(s, order[i]), (empty, 0.0))
        carry: tuple = state, best, jnp.inf, jnp.inf, jnp.array(True)
        return lax.while_loop(lambda carry: carry[-1], step, carry)[1:3]

    def attempt(carry: tuple) -> tuple:
        count, best, waiting, reference = carry
        barred = (columns == waiting.argmax()) & (count > 1)
        start = jnp.select([count == 0, count == 1], [present, offered], best.keep & ~barred)
        found, score = descend(start & offered, barred, best)
        waiting = jnp.where((found.keep == best.keep).all(), waiting & ~barred, found.keep)
        return count + 1, found, waiting, jnp.where(count == 0, score, reference)

    def is_due(carry: tuple) -> Array:
        count, _, waiting, _ = carry
        return (count < jnp.where(thorough, 2 * size, first + 1)) & ((count < 2) | waiting.any())

    none, first = jnp.zeros(size, bool), jnp.where(thorough | present.any(), 0, 1)
    nothing = Choice(none, jnp.array(jnp.inf), jnp.full(size, jnp.inf))
    _, best, _, reference = lax.while_loop(is_due, attempt, (first, nothing, none, jnp.inf))
    return best.keep, jax.nn.sigmoid((best.without - reference) / 2)
