"""Candidate terms whitened by a fit's filter, which turns their choice into a linear regression."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array, Float

from ...formulas.evaluate import evaluate
from ...likelihood.estimation import Point
from ...likelihood.transition import integrals
from ...models.terms import Direction
from ...numerics import kalman
from ...numerics.compilation import stage
from ..score import Fit

# The candidates that go through the filter at a time.
_WIDTH = 48
Points = Mapping[sympy.Symbol, np.ndarray | float]


class Candidate(NamedTuple):
    """A formula times a direction, at a guess for any constants that the fit does not have."""

    formula: sympy.Expr
    direction: Direction
    guess: tuple[tuple[sympy.Symbol, float], ...] = ()


class Whitened(NamedTuple):
    """The Gram matrix of the fit's own columns, then some candidates', then the innovations."""

    gram: Float[np.ndarray, "columns columns"]
    # The part of the deviance that is not the sum of the squared innovations.
    offset: float


def values_of(columns: Sequence[Candidate], points: Points) -> Float[np.ndarray, "columns points"]:
    """Each column's formula at some points. All guesses of the same constants go together."""
    groups: dict[tuple, tuple[dict, dict, list]] = {}
    for index, (formula, _, guess) in enumerate(columns):
        formulas, guesses, places = groups.setdefault(tuple(s for s, _ in guess), ({}, {}, []))
        row = formulas.setdefault(formula, len(formulas))
        places.append((index, row, guesses.setdefault(guess, len(guesses))))
    table = np.empty((len(columns), max(map(np.size, points.values()))))
    for symbols, (formulas, guesses, places) in groups.items():
        grid = np.array([[value for _, value in guess] for guess in guesses]).T[..., None]
        guessed = dict(zip(symbols, grid, strict=True))
        values = np.array(evaluate(formulas, {**points, **guessed}, np))
        index, formula, guess = np.transpose(places)
        table[index] = values.reshape(len(formulas), len(guesses), -1)[formula, guess]
    return table


def direction_at(direction: Direction, points: Points, dim: int) -> Float[np.ndarray, "points dim"]:
    """The direction at some points."""
    rows, entries = zip(*direction.vector, strict=True)
    values = np.transpose(evaluate(entries, points, np))
    table = np.zeros((len(values), dim))
    table[:, rows] = values
    return table


def screen(
    fit: Fit, point: Point, columns: Sequence[Candidate], blocks: Iterable[Sequence[int]]
) -> list[Whitened]:
    """A regression for each block of `columns`, by one pass of the filter at `point`."""
    passes, around = fit.system.filter(point)
    grid, dim, size = passes.grid, point.xs.shape[1], fit.size
    chosen = [np.r_[:size, size + np.asarray(block, int), -1] for block in blocks]
    grams = [np.zeros((len(each), len(each))) for each in chosen]
    by_direction: dict[Direction, list[int]] = {}
    for index, column in enumerate(columns):
        by_direction.setdefault(column.direction, []).append(index)
    groups = by_direction.items()
    lots = [(d, own[i : i + _WIDTH]) for d, own in groups for i in range(0, len(own), _WIDTH)]
    means: list[np.ndarray | Array] = [np.zeros((dim, _WIDTH))] * len(lots)
    sums, space = None, fit.problem.space
    # A candidate need be defined only where the states went.
    low, high = np.transpose([(fit.visited[x].min(), fit.visited[x].max()) for x in space.states])
    earlier = np.where(grid.fresh[:, None], point.xs, np.roll(point.xs, 1, 0))

    for piece, sums, _ in passes.pieces():  # noqa: B007
        rows, steps = piece.rows, piece.steps
        xs = np.concatenate([earlier[rows], steps.middle, point.xs[rows]])[:, : len(low)]
        table = np.hstack([xs.clip(low, high), grid.us[rows].swapaxes(0, 1).reshape(len(xs), -1)])
        points = dict(zip(space.variables, table.T.copy(), strict=False)) | fit.numbers
        values = np.nan_to_num(values_of(columns, points), copy=False, posinf=0, neginf=0)
        directions = {d: direction_at(d, points, dim) for d in by_direction}
        own = np.asarray(_innovations(piece.gains, piece.predicted, piece.measured))
        own = own.reshape(-1, own.shape[-1]).T
        white = np.empty((size + len(columns) + 1, own.shape[1]))
        white[:size], white[-1] = own[:size], own[-1]
        shared = piece.gains, (grid.steps * ~grid.fresh)[rows], steps.response, steps.bend
        for index, (direction, lot) in enumerate(lots):
            padded = np.zeros((_WIDTH, len(xs)))
            padded[: len(lot)] = values[lot]
            means[index], found = _filter_lot(means[index], *shared, directions[direction], padded)
            white[size + np.array(lot)] = np.asarray(found)[: len(lot)]
        for gram, each in zip(grams, chosen, strict=True):
            gram += (part := white[each]) @ part.T
    assert sums is not None
    return [Whitened(gram, float(sums.log_determinant + around.correction)) for gram in grams]


def own_rows(fit: Fit) -> Float[np.ndarray, "nodes outputs parameters+1"]:
    """The whitened columns of the fit's parameters, and its innovations."""
    pieces = (piece for piece, _, _ in fit.system.filter(fit.point)[0].pieces())
    sides = [*range(fit.size), -1]
    each = (_innovations(piece.gains, piece.predicted, piece.measured) for piece in pieces)
    return np.concatenate([np.asarray(rows)[..., sides] for rows in each])


_innovations = stage(kalman.innovations)


@stage
def _filter_lot(
    mean: Float[Array, "dim lot"],
    gains: kalman.Gains,
    steps: Float[Array, " nodes"],
    response: Float[Array, "nodes dim dim"],
    bend: Float[Array, "nodes dim dim"],
    direction: Float[Array, "3*nodes dim"],
    values: Float[Array, "lot 3*nodes"],
) -> tuple[Array, Float[Array, "lot rows"]]:
    """The filter's next mean, and the whitened columns of some functions times one direction."""
    # The integrals are linear in each point's value, so the direction goes through them once.
    alone = jnp.eye(3, dtype=mean.dtype)[:, None, None, :] * direction.reshape(3, len(steps), -1, 1)
    weights = integrals(steps, response, bend, tuple(alone))
    parts = values.T.reshape(3, len(steps), 1, -1)
    forcing = -jnp.asarray(sum(weights[..., index, None] * parts[index] for index in range(3)))
    nothing = jnp.zeros((*gains.whitener.shape[:2], 1), mean.dtype)
    mean, predicted = kalman.mean_pass(mean, gains, forcing, nothing)
    return mean, kalman.innovations(gains, predicted, nothing).reshape(-1, len(values)).T
