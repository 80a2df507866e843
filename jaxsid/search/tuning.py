"""Terms with a constant inside: screen a grid of guesses, then tune the promising ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..models.formula import derivative
from .candidates import BLOCK, terms_of
from .descent import MARGIN, Search
from .families import DEGREE_PRICE, Priced, Shape, times
from .fitting import Fit, refit
from .pricing import CONSTANT_PRICE, entry_price
from .survey import Choice, Survey, tightened
from .terms import Direction, Term, Vector

_LEADS = 8
_ROUNDS = 4
# What tuning a constant may gain over the nearest guess.
_TUNING_GAIN = 15.0


class _Group(NamedTuple):
    """A shape's terms in one direction, and their derivatives in its constants."""

    shape: Shape
    terms: list[Term]
    slopes: list[Vector]


def try_shapes(
    search: Search,
    direction: Direction,
    shapes: Sequence[Shape],
    base: Sequence[Priced],
    factors: Sequence[Priced],
) -> None:
    """Offer each shape, times each of `factors`, beside the functions of `base`.

    Under heavy noise a guess from the grid is good enough for the subset search to see its worth.
    Under little noise it is not: a shape shows only once its constants are right. So the best
    guess of each family is also judged in a generous model, with its derivatives, and tuned.
    """
    fit, structure = search.best, search.best.structure
    plain = terms_of(structure, base, direction)
    rest = [term for term in fit.terms if term.direction != direction]
    noise = tightened(fit, fit.loose_states & {state for state, _ in direction.vector})
    simple = [term for term in plain if term.price <= DEGREE_PRICE]
    # Roughly what the direction's terms cost now, and the least that a model with a shape would.
    each = entry_price(structure, fit.record.rows) + np.log(fit.record.rows)
    spent = sum(each + term.price for term in fit.terms if term.direction == direction)
    least = 3 * each + CONSTANT_PRICE + 6
    fresh: list[tuple[float, str, Survey, Choice]] = []
    leads: dict[str, tuple[float, _Group]] = {}
    for block in _blocks(fit, direction, shapes, factors, BLOCK - fit.size - len(plain)):
        terms, slopes = [t for g in block for t in g.terms], [v for g in block for v in g.slopes]
        survey = Survey(fit, [*plain, *terms], slopes, noise)
        if not survey.usable:
            continue
        level = fit.correlation * max(1.0, survey.least_misfit / fit.record.rows)
        search.judge(survey, [survey.choose(start, 0.7 * level) for start in (fit.terms, rest)], 1)
        if spent > least - each or noise is not None:
            for group in block:
                # The equation anew, from this shape and polynomials alone.
                barred = {*terms, *fit.terms}.difference(rest, plain, group.terms)
                choice = survey.choose([*rest, *simple, *group.terms], 0.7 * level, barred)
                if not choice.coefficients.keys().isdisjoint(group.terms):
                    fresh.append((choice.promise, group.shape.family, survey, choice))
        left = _residual(
            survey.triangle, sorted({*range(fit.size), *map(survey.column.__getitem__, plain)})
        )
        place = survey.first_other
        for group in block:
            columns = [
                *map(survey.column.__getitem__, group.terms),
                *range(place, place + len(group.slopes)),
            ]
            place += len(group.slopes)
            misfit = (
                _residual(left[:, [*columns, -1]], list(range(len(columns))))[:, -1] ** 2
            ).sum()
            gain = -survey.change(misfit, group.terms) - len(plain) - len(columns)
            if gain > leads.get(group.shape.family, (-np.inf,))[0]:
                leads[group.shape.family] = gain, group

    firsts = {lead[1]: lead for lead in sorted(fresh, key=lambda lead: -lead[0])}
    for promise, _, survey, choice in sorted(firsts.values(), key=lambda lead: lead[0])[:3]:
        if promise < _TUNING_GAIN + search.best.excess(fit):
            search.attempt(survey, survey.pruned(choice))
    for gain, group in sorted(leads.values(), key=lambda lead: -lead[0])[:_LEADS]:
        saved = max(gain, 0) + spent - least + search.best.excess(fit)
        if saved > 0 or (group.shape.requested and gain > 0):
            _tune(search, fit, noise, plain, group.terms)


def _blocks(
    fit: Fit, direction: Direction, shapes: Sequence[Shape], factors: Sequence[Priced], room: int
) -> Iterator[list[_Group]]:
    block, used = [], 0
    for shape in shapes:
        terms = terms_of(fit.structure, times(shape.functions, factors), direction)
        if not terms or not shape.constants.keys().isdisjoint(fit.constants):
            continue
        slopes = [
            tuple((state, derivative(entry, symbol)) for state, entry in term.vector)
            for term in terms
            for symbol in shape.constants
        ]
        if block and used + len(terms) + len(slopes) > max(room, 40):
            yield block
            block, used = [], 0
        block.append(_Group(shape, terms, slopes))
        used += len(terms) + len(slopes)
    if block:
        yield block


def _residual(matrix: np.ndarray, columns: list[int]) -> np.ndarray:
    """What is left of every column after regression on `columns`."""
    basis = matrix[:, columns]
    vectors, singular, _ = np.linalg.svd(basis / (np.linalg.norm(basis, axis=0) + 1e-300), False)
    vectors = vectors[:, singular > 1e-9]
    return matrix - vectors @ (vectors.T @ matrix)


def _untuned_cost(choice: Choice) -> float:
    """While the constants are still wrong, only a large gain in misfit is worth a term."""
    return len(choice.coefficients) + 3 * np.log(choice.misfit + 1e-9)


def _tune(
    search: Search, fit: Fit, noise: np.ndarray | None, plain: list[Term], terms: list[Term]
) -> None:
    """Follow the best models that hold one of `terms`, whether or not they lead at first."""
    direction, parent = terms[0].direction, fit
    for _ in range(_ROUNDS):
        survey = Survey(parent, [*plain, *terms], noise=noise)
        if not survey.usable:
            return
        level = max(survey.least_misfit / fit.record.rows, 1e-6)
        rest = [term for term in parent.terms if term.direction != direction]
        starts = [[*rest, terms[0]], [*rest, *terms], list(survey.column), parent.terms]
        tried = [
            survey.choose(start, level * dearness) for start in starts for dearness in (1, 10, 100)
        ]
        choices = [
            choice
            for choice in tried
            if not choice.coefficients.keys().isdisjoint(terms)
            and frozenset(choice.coefficients) not in search.fits
        ]
        if not choices:
            return
        choice = min(choices, key=_untuned_cost if parent is fit else lambda each: each.promise)
        if parent is not fit and choice.promise > MARGIN:
            return
        child = refit(parent, choice.coefficients, noise=survey.noise)
        search.offer(child)
        if not np.isfinite(child.deviance) or (parent is not fit and child.excess(parent) > 0):
            return
        parent, noise = child, None
