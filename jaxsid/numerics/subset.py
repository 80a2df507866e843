"""Local search for the columns that minimise misfit plus price.

The search keeps one vector for each column. For a column outside the subset it is the part that
the subset does not explain; for one inside, it is the dual vector, whose product with the target
is the coefficient. Adding or dropping a column is then one rank-one update (a sweep, without the
squared condition number of a Gram matrix), and every add, drop and swap is priced at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .compilation import stage

Triangle = Float[Array, "rows columns+1"]
ByColumn = Float[Array, " columns"]
Kept = Bool[Array, " columns"]


class Descent(NamedTuple):
    """The kept columns, their least-squares coefficients, and misfit plus price."""

    keep: Kept
    coefficients: ByColumn
    cost: Float[Array, ""]


class Table(NamedTuple):
    """A regression on the columns that are `inside`."""

    # The target is the last column, and is never inside.
    vectors: Float[Array, "columns+1 rows"]
    # For a pair with one column inside: its coefficient in the regression of the other.
    slopes: Float[Array, "columns+1 columns+1"]
    inside: Bool[Array, " columns+1"]

    @classmethod
    def empty(cls, triangle: Triangle) -> tuple["Table", ByColumn]:
        """With no column inside and each at unit length; and the lengths that they had."""
        lengths, sides = jnp.linalg.norm(triangle, axis=0), triangle.shape[1]
        lengths = jnp.where(lengths > 0, lengths, 1).at[-1].set(1)
        slopes = jnp.zeros((sides, sides), triangle.dtype)
        return cls((triangle / lengths).T, slopes, jnp.zeros(sides, bool)), lengths[:-1]


def toggle(table: Table, column: Int[Array, ""]) -> Table:
    """Add the column if it is outside, and drop it if it is inside."""
    vectors, slopes, inside = table
    vector, here = vectors[column], jnp.arange(len(inside)) == column
    overlap = jnp.matmul(vectors, vector, precision="highest")
    inverse, sign = 1 / overlap[column], jnp.where(inside[column], -1, 1)
    alike = inside == inside[column]
    row = jnp.where(alike, overlap, slopes[column])
    removed = jnp.where(alike, row, sign * row) * inverse
    own = sign * overlap * inverse
    slopes = slopes - row[:, None] * (row * inverse)
    return Table(
        jnp.where(here[:, None], vector * inverse, vectors - removed[:, None] * vector),
        jnp.where(here[:, None], own, jnp.where(here, own[:, None], slopes)),
        inside ^ here,
    )


@stage
def best_subset(triangle: Triangle, price: ByColumn, sign: ByColumn, start: Kept) -> Descent:
    """Descend from `start` by drops, adds and swaps, on the triangle of [design | target].

    A price of +inf bars a column and one of −inf forces it in at no cost. Where `sign` is ±1, the
    coefficient must have that sign. Of columns that repeat each other, the cheapest is taken.
    """
    size, eps = len(price), jnp.finfo(triangle.dtype).eps
    empty, lengths = Table.empty(triangle)
    # Below this, what is left of a unit column is round-off.
    dependent = eps**1.4
    forced, price = price == -jnp.inf, jnp.maximum(price, 0)
    sign = jnp.where(forced, 0, sign)

    def choose(table: Table, waiting: Array, barred: Array) -> tuple[Array, ...]:
        """The next column to toggle, one to add after it, and whether it breaks its bound."""
        vectors, inside = table.vectors[:-1], table.inside[:-1]
        squares = (vectors**2).sum(1)
        pull, value = (vectors * table.vectors[-1]).sum(1), table.slopes[-1, :-1]
        addable = ~inside & ~barred & (squares > dependent)
        droppable = inside & ~forced
        waiting = waiting & addable
        loss = jnp.where(droppable, value**2 / squares - price, jnp.inf)
        gain = jnp.where(addable & (sign * pull >= 0), price - pull**2 / squares, jnp.inf)
        wrong = droppable & (sign * value < 0)
        least = -1e-3 - 1e3 * eps * (table.vectors[-1] ** 2).sum()

        def move() -> tuple[Array, Array]:
            slopes = table.slopes[:-1, :-1]
            freed = slopes / squares[:, None]
            new_pull, new_squares = pull + freed * value[:, None], squares + freed * slopes
            swap = loss[:, None] + price - new_pull**2 / new_squares
            usable = ~inside & ~barred & (new_squares > dependent) & (sign * new_pull >= 0)
            swap = jnp.where(usable & droppable[:, None], swap, jnp.inf)
            rows = swap.min(1)
            out = rows.argmin()
            swaps = rows[out] < gain.min()
            first = jnp.where(swaps, out, gain.argmin())
            better = jnp.minimum(rows[out], gain.min()) < least
            return jnp.where(better, first, -1), jnp.where(swaps, swap[out].argmin(), -1)

        cheapest = jnp.where(waiting, jnp.where(forced, -1, price), jnp.inf).argmin()
        worst = jnp.where(wrong, -loss - price, jnp.inf).argmin()
        needs = [waiting.any(), wrong.any(), loss.min() < 0]
        urgent = jnp.select(needs, [cheapest, worst, loss.argmin()], -1)
        first, second = lax.cond(urgent >= 0, lambda: (urgent, -jnp.ones_like(urgent)), move)
        return first, second, wrong[first] & ~waiting.any()

    def step(carry: tuple) -> tuple:
        table, waiting, offences, count, _ = carry
        # A column that keeps breaking its bound would make the search cycle.
        first, second, offends = choose(table, waiting, (price == jnp.inf) | (offences > 2))
        going, columns = first >= 0, jnp.arange(size)
        table = lax.cond(going, toggle, lambda table, _: table, table, first)
        filling = waiting[first] & table.inside[first]
        waiting = (waiting & filling & (columns != first)) | (columns == second)
        return table, waiting, offences + (offends & (columns == first)), count + 1, going

    first = empty, start | forced, jnp.zeros(size, int), 0, jnp.array(True)
    table, *_ = lax.while_loop(lambda carry: carry[-1] & (carry[-2] < 10 * size), step, first)
    keep = table.inside[:-1]
    cost = (table.vectors[-1] ** 2).sum() + jnp.where(keep, price, 0).sum()
    return Descent(keep, jnp.where(keep, table.slopes[-1, :-1] / lengths, 0), cost)


def best_of_three(triangle: Triangle, price: ByColumn, sign: ByColumn, previous: Kept) -> Descent:
    """The best of the descents from the `previous` columns, from all, and from none."""
    starts = jnp.stack([previous, price < jnp.inf, jnp.zeros_like(previous)])
    found = lax.map(lambda start: best_subset(triangle, price, sign, start), starts)
    return jax.tree.map(lambda part: part[jnp.nanargmin(found.cost)], found)
