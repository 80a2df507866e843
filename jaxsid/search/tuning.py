"""Terms with a constant inside: screen a grid of guesses, then tune the promising ones."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..models.formula import derivative
from .candidates import BLOCK, terms_of
from .descent import MARGIN, Search
from .families import DEGREE_PRICE, Priced, Shape, times
from .fit import Fit
from .fitting import refit
from .pricing import CONSTANT_PRICE, entry_price
from .survey import Choice, Survey, tightened
from .terms import Direction, Term

_LEADS, _FRESH, _ROUNDS = 8, 3, 4
# What tuning may gain over the linearisation at the nearest guess.
_TUNING_GAIN = 12.0
# A shape that may make its equation exact leaves at most this share of the misfit.
_NEARLY_ALL = 0.1


class _Group(NamedTuple):
    """A shape in a survey: its terms, with the columns of each one's slopes in the constants."""

    shape: Shape
    survey: Survey
    slopes: dict[Term, list[int]]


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
    guess of each family is also judged in a generous model, with its slopes, and tuned.
    """
    fit, structure = search.best, search.best.structure
    plain = terms_of(structure, base, direction)
    rest = [term for term in fit.terms if term.direction != direction]
    noise = tightened(fit, fit.loose_states & {state for state, _ in direction.vector})
    # Roughly what the direction's terms cost now, and the least that a model with a shape would.
    each = entry_price(structure, fit.record.rows) + np.log(fit.record.rows)
    spent = sum(each + term.price for term in fit.terms if term.direction == direction)
    least = 3 * each + CONSTANT_PRICE + 6
    fresh: list[tuple[float, _Group, Choice]] = []
    leads: list[tuple[float, _Group]] = []
    for groups in _surveyed(fit, direction, shapes, factors, plain, noise):
        survey = groups[0].survey
        level = 0.7 * fit.correlation * max(1.0, survey.least_misfit / fit.record.rows)
        search.judge(survey, [survey.choose(start, level) for start in (fit.terms, rest)], 1)
        left = _residual(
            survey.triangle, sorted({*range(fit.size), *(survey.column[t] for t in plain)})
        )
        nearly_exact = _NEARLY_ALL * survey.misfit + fit.settled_misfit
        for group in groups:
            change, misfit = _generous(group, left)
            if not (search.content and fit.imperfect and misfit > nearly_exact):
                leads.append((change + len(plain), group))
            if (spent > least - each or noise is not None) and (
                choice := _anew(group, rest, plain, level)
            ):
                fresh.append((choice.promise, group, choice))

    for promise, group, choice in _best_of_families(fresh)[:_FRESH]:
        # A long patchwork is worth any attempt to replace it.
        if promise < _TUNING_GAIN + search.best.excess(fit) or spent > 2 * least:
            _tune(
                search,
                search.attempt(group.survey, choice),
                None,
                plain,
                [*group.slopes],
                tuned=True,
            )
    for change, group in _best_of_families(leads)[:_LEADS]:
        saved = max(-change, 0) + spent - least + search.best.excess(fit)
        if saved > 0 or (group.shape.requested and change < 0):
            _tune(search, fit, noise, plain, [*group.slopes], tuned=False)


def _surveyed(
    fit: Fit,
    direction: Direction,
    shapes: Sequence[Shape],
    factors: Sequence[Priced],
    plain: list[Term],
    noise: np.ndarray | None,
) -> Iterator[list[_Group]]:
    """The shapes that the fit does not hold, as many to a survey as there is room for."""
    blocks: list[list[tuple[Shape, list[Term]]]] = []
    used, room = np.inf, max(BLOCK - fit.size - len(plain), 40)
    for shape in shapes:
        terms = terms_of(fit.structure, times(shape.functions, factors), direction)
        if terms and shape.constants.keys().isdisjoint(fit.constants):
            if (used := used + len(terms) * (1 + len(shape.constants))) > room:
                blocks.append([])
                used = len(terms) * (1 + len(shape.constants))
            blocks[-1].append((shape, terms))
    for block in blocks:
        pairs = [
            (term, symbol) for shape, terms in block for term in terms for symbol in shape.constants
        ]
        slopes = [
            tuple((i, derivative(entry, symbol)) for i, entry in term.vector)
            for term, symbol in pairs
        ]
        survey = Survey(fit, [*plain, *(term for term, _ in pairs)], slopes, noise)
        column = {pair: index for index, pair in enumerate(pairs, survey.first_other)}
        if survey.usable:
            yield [
                _Group(
                    shape,
                    survey,
                    {t: [column[t, symbol] for symbol in shape.constants] for t in terms},
                )
                for shape, terms in block
            ]


def _anew(group: _Group, rest: list[Term], plain: list[Term], level: float) -> Choice | None:
    """The direction's terms chosen anew from this shape and polynomials, if the shape stays."""
    survey, own = group.survey, [*group.slopes]
    simple = [*rest, *(term for term in plain if term.price <= DEGREE_PRICE)]
    barred = survey.column.keys() - {*rest, *plain, *own}
    own = [term for term in survey.subset([*simple, *own], level, barred) if term in group.slopes]
    if not own:
        return None
    # Again, with the constants free to move to first order.
    bare = [term for term in group.slopes if (term.function, term.price) in group.shape.functions]
    own = [*dict.fromkeys([*sorted(own, key=lambda term: term.price)[:2], *bare[:2]])]
    free = [column for term in own for column in group.slopes[term]]
    terms = survey.subset([*simple, *own], level, barred, free)
    if not (kept := [term for term in terms if term in group.slopes]):
        return None
    return survey.weigh(terms, [column for term in kept for column in group.slopes[term]])


def _generous(group: _Group, left: np.ndarray) -> tuple[float, float]:
    """The change in deviance from all of a group's columns, beyond chance, and the misfit left."""
    survey = group.survey
    columns = [c for term, slopes in group.slopes.items() for c in (survey.column[term], *slopes)]
    misfit = (_residual(left[:, [*columns, -1]], list(range(len(columns))))[:, -1] ** 2).sum()
    return survey.change(misfit, group.slopes) + len(columns), misfit


def _best_of_families(scored: list) -> list:
    """The lowest of each family among (score, group, ...), by rising score."""
    firsts = {}
    for entry in sorted(scored, key=lambda entry: entry[0]):
        firsts.setdefault(entry[1].shape.family, entry)
    return list(firsts.values())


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
    search: Search,
    parent: Fit,
    noise: np.ndarray | None,
    plain: list[Term],
    terms: list[Term],
    tuned: bool,
) -> None:
    """Follow the best models that hold one of `terms`, whether or not they lead at first."""
    for _ in range(_ROUNDS):
        survey = Survey(parent, [*plain, *terms], noise=noise)
        if not (survey.usable and np.isfinite(parent.deviance)):
            return
        level = max(survey.least_misfit / parent.record.rows, 1e-6)
        rest = [term for term in parent.terms if term.direction != terms[0].direction]
        starts = [[*rest, terms[0]], [*rest, *terms], list(survey.column), parent.terms]
        tried = [
            survey.choose(start, level * dearness)
            for start in starts
            for dearness in (0.7, 10, 100)
        ]
        choices = [
            choice
            for choice in tried
            if not choice.coefficients.keys().isdisjoint(terms)
            and frozenset(choice.coefficients) not in search.fits
        ]
        choice = min(
            choices, key=(lambda each: each.promise) if tuned else _untuned_cost, default=None
        )
        if choice is None or (tuned and choice.promise > MARGIN):
            return
        child = refit(parent, choice.coefficients, noise=noise)
        search.offer(child)
        if tuned and not child.excess(parent) < 0:
            return
        parent, noise, tuned = child, None, True
