"""The search: surveys propose sets of terms, full fits judge them, and the dictionary grows."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..models.formula import derivative, evaluate
from . import families
from .families import Priced, Shape, monomials, times
from .fitting import DEBUG, Fit, refit
from .pricing import entry_price, CONSTANT_PRICE
from .revision import revise
from .survey import Choice, Survey
from .terms import Direction, Term, make_term

# Columns in one survey.
_BLOCK = 159
# A proposal is fitted in full if it promises to be at most this much worse than the best.
_MARGIN = 3.0
_ROUNDS = 12


class Search:
    """Holds the best fit so far, and every other fit on the same record."""

    def __init__(self, fit: Fit) -> None:
        self.best = fit
        self.fits: dict[frozenset[Term], Fit] = {}

    def offer(self, fit: Fit) -> bool:
        """Remember a fit, and take it if it is better."""
        key = frozenset(fit.terms)
        if key not in self.fits or not self.fits[key].deviance < fit.deviance:
            self.fits[key] = fit
        if better := fit.excess(self.best) < -1e-6:
            self.best = fit
            if DEBUG: print("   ^ best")
        return better

    def attempt(self, parent: Fit, choice: Choice) -> Fit:
        """Fit a choice in full, unless that was done before."""
        terms = list(choice.coefficients)
        if (known := self.fits.get(frozenset(terms))) is not None:
            return known
        if not self.fits:
            self.best = refit(parent, terms, choice.coefficients)
            self.fits[frozenset(terms)] = self.best
            return self.best
        best = self.best
        hopeless = best.deviance + best.redundancy * (best.price + 20)
        fit = refit(parent, terms, choice.coefficients, hopeless=hopeless)
        self.offer(fit)
        return fit

    def revise(self) -> bool:
        """Revise the record by the best fit. Older fits then no longer compare."""
        before = self.best
        for _ in range(3):
            fit = revise(self.best)
            if fit is self.best or not np.isfinite(fit.deviance):
                break
            self.best, self.fits = fit, {frozenset(fit.terms): fit}
        return self.best is not before

    def proposals(self, survey: Survey, thorough: bool) -> list[Choice]:
        fit, everything = survey.fit, list(survey.column)
        unexplained = survey.least_misfit / fit.record.rows
        level = max(1.0, unexplained)
        choices = [survey.choose(fit.terms, level), survey.choose((), level)]
        if thorough:
            choices.append(survey.choose(everything, level))
        if unexplained < 0.5 * min(1, survey.misfit / fit.record.rows):
            choices.append(survey.choose(everything if thorough else fit.terms, max(unexplained, 1e-6)))
        choices.append(survey.choose(fit.terms, level * 0.5))
        choices.append(survey.choose(fit.terms, level * 3 * fit.redundancy))
        return choices

    def restarts(self, survey: Survey) -> list[Choice]:
        fit, level = survey.fit, 0.7 * survey.fit.redundancy
        choices = [survey.choose(fit.terms, level, [term]) for term in fit.terms]
        choices.append(survey.choose(survey.subset(fit.terms, 0.15 * level), level))
        for direction in {term.direction: None for term in survey.column}:
            rest = [term for term in fit.terms if term.direction != direction]
            choices.append(survey.choose(rest, level))
            for most in (3, 4.5):
                simple = [t for t in survey.column if t.direction == direction and t.price <= most]
                choices.append(survey.choose([*rest, *simple], level))
        return choices

    def judge(self, survey: Survey, choices: list[Choice], most: int = 3) -> None:
        """Fit the most promising of the choices in full."""
        parent, leading = survey.fit, sorted(choices, key=lambda choice: choice.promise)
        leading = [c for c in leading if c.promise < max(leading[0].promise, 0) + 30]
        distinct = {frozenset(c.coefficients): c for c in leading}.values()
        distinct = {frozenset(c.coefficients): c for c in [*map(survey.pruned, list(distinct)[:6]), *distinct]}
        fresh = [choice for key, choice in distinct.items() if key not in self.fits]
        for choice in sorted(fresh, key=lambda choice: choice.promise)[:most]:
            if DEBUG: print(f"   promise {choice.promise:.1f}")
            if self.fits and choice.promise > _MARGIN + self.best.excess(parent):
                break
            self.attempt(parent, choice)

    def descend(self, blocks: Callable[[Fit], Iterable[Sequence[Term]]], thorough: bool = True) -> bool:
        """Survey and refit until no block of candidates improves the best fit."""
        first = self.best
        for _ in range(_ROUNDS):
            before = self.best
            for block in blocks(self.best):
                survey = Survey(self.best, block)
                if DEBUG: print("survey", len(block), survey.usable, f"{survey.misfit:.0f} {survey.least_misfit:.0f}")
                if survey.usable:
                    self.judge(survey, self.proposals(survey, thorough))
                    if self.best is survey.fit:
                        self.judge(survey, self.restarts(survey), 2)
            if not self.fits:
                self.attempt(self.best, Choice({}))
            if not self.revise() and self.best is before:
                break
        return set(self.best.terms) != set(first.terms)


def visited(fit: Fit) -> dict[Any, np.ndarray]:
    """The values that each variable takes along the fit."""
    columns = np.hstack([fit.xs, fit.record.mesh.us[:, 2]]).T
    return dict(zip(fit.structure.variables, columns, strict=True))


def terms_of(functions: Iterable[Priced], directions: Iterable[Direction]) -> list[Term]:
    functions = list(functions)
    return [make_term(f, price, direction) for direction in directions for f, price in functions]


def in_blocks(fit: Fit, base: Sequence[Priced], more: Sequence[Priced] = ()) -> Iterator[list[Term]]:
    """The candidates in one block if they fit, or else by direction, each block with `base`."""
    directions, room = fit.structure.directions, _BLOCK - fit.size - 4
    if (len(base) + len(more)) * len(directions) <= room:
        yield terms_of([*base, *more], directions)
        return
    for direction in directions:
        share = max(room - len(base), 40)
        for start in range(0, max(len(more), 1), share):
            yield terms_of([*base, *more[start : start + share]], [direction])


def own_shapes(fit: Fit, shapes: Sequence[Shape]) -> list[Priced]:
    """The functions whose constants the fit has tuned, times each variable."""
    tuned = [f for shape in shapes if set(shape.constants) <= set(fit.constants) for f in shape.functions]
    return times(tuned, monomials(fit.structure.variables, 1))


def grow(search: Search, degree: int | None, progress: Callable[[str], None]) -> None:
    structure = search.best.structure
    variables = structure.variables
    if degree is not None:
        search.descend(lambda fit: in_blocks(fit, monomials(variables, degree)))
        return
    linear, square, cubic = (monomials(variables, d) for d in (1, 2, 3))
    base = square if structure.constrained else cubic
    search.descend(lambda fit: in_blocks(fit, base))
    shapes: list[Shape] = []

    def plain(fit: Fit) -> Iterator[list[Term]]:
        values = visited(fit)
        functions = families.plain_functions(values)
        waves = families.waves(values)
        more = times(functions, linear) + [(f, p - 1) for f, p in times(waves, waves)]
        more += monomials(variables, 5)[len(base) :]
        more = sorted(dict(sorted(more, key=lambda pair: -pair[1])).items(), key=lambda pair: pair[1])
        known = {f for f, _ in base}
        return in_blocks(fit, [*base, *own_shapes(fit, shapes)], [pair for pair in more if pair[0] not in known])

    search.descend(plain, thorough=False)
    shapes += families.shapes(visited(search.best))
    for shape in shapes:
        structure.constants.update(shape.constants)
    for _ in range(3):
        before = search.best
        for direction in structure.directions:
            try_shapes(search, direction, shapes, base)
        if set(search.best.terms) == set(before.terms):
            break
        search.descend(plain, thorough=False)


def try_shapes(search: Search, direction: Direction, shapes: Sequence[Shape], base: Sequence[Priced]) -> None:
    fit = search.best
    structure = fit.structure
    linear = monomials(structure.variables, 1)
    if len(structure.variables) > 2:
        base = monomials(structure.variables, 2)
    polynomial = terms_of(base, [direction])
    groups = [(shape, terms_of(times(shape.functions, linear), [direction])) for shape in shapes if not set(shape.constants) & set(fit.constants)]
    spent = sum(entry_price(structure) + np.log(fit.record.rows) + term.price for term in fit.terms if term.direction == direction)
    cheapest = entry_price(structure) + np.log(fit.record.rows) + CONSTANT_PRICE + 6
    ranked, leads = [], {}
    room = _BLOCK - fit.size - len(polynomial)
    while groups:
        block, used = [], 0
        while groups and (not block or used + len(groups[0][1]) * (1 + len(groups[0][0].constants)) <= room):
            block.append(groups.pop(0))
            used += len(block[-1][1]) * (1 + len(block[-1][0].constants))
        slopes = [[tuple((i, derivative(e, k)) for i, e in term.vector) for term in terms for k in shape.constants] for shape, terms in block]
        survey = Survey(fit, [*polynomial, *(t for _, terms in block for t in terms)], [v for each in slopes for v in each])
        if not survey.usable:
            continue
        rest = [term for term in fit.terms if term.direction != direction]
        search.judge(survey, [survey.choose(start, fit.redundancy) for start in (fit.terms, rest)], 1)
        fixed = sorted({*range(fit.size), *(survey.column[t] for t in polynomial)})
        left = residual(survey.triangle, fixed)
        place = survey.first_other
        for (shape, terms), each in zip(block, slopes, strict=True):
            columns = [survey.column[t] for t in terms] + list(range(place, place + len(each)))
            place += len(each)
            misfit = (residual(left[:, [*columns, -1]], range(len(columns)))[:, -1] ** 2).sum()
            if misfit < leads.get(shape.family, (np.inf,))[0]:
                leads[shape.family] = (misfit, shape, terms, survey.misfit)
    for misfit, shape, terms, before in sorted(leads.values(), key=lambda lead: lead[0])[:8]:
        gain = fit.record.rows * np.log(before / max(misfit, 1e-9)) - len(polynomial) - 2 * len(terms)
        if DEBUG: print("lead", shape.family, f"{misfit:.3g} {before:.3g} gain {gain:.0f} spent {spent:.0f}")
        if max(gain, 0) / fit.redundancy + spent - 2 * cheapest < -search.best.excess(fit):
            break
        tune(search, fit, direction, polynomial, terms)


def residual(matrix: np.ndarray, columns: Any) -> np.ndarray:
    basis = matrix[:, list(columns)]
    lengths = np.linalg.norm(basis, axis=0)
    u, s, _ = np.linalg.svd(basis / np.where(lengths > 0, lengths, 1), full_matrices=False)
    u = u[:, s > 1e-9]
    return matrix - u @ (u.T @ matrix)


def tune(search: Search, fit: Fit, direction: Direction, polynomial: list[Term], terms: list[Term]) -> None:
    """Fit a generous model around one shape, so that its constants settle, then prune it."""
    parent = fit
    for round in range(4):
        rest = [term for term in parent.terms if term.direction != direction]
        survey = Survey(parent, [*polynomial, *terms])
        if not survey.usable:
            return
        level = max(survey.least_misfit / fit.record.rows, 1e-6)
        starts = [[*rest, terms[0]], [*rest, *terms], list(survey.column)] + ([parent.terms] if round else [])
        choices = [survey.choose(start, level * dearness) for start in starts for dearness in (1, 10, 100)]
        choices = [c for c in choices if not set(c.coefficients).isdisjoint(terms) and frozenset(c.coefficients) not in search.fits]
        if not choices:
            return
        choice = min(choices, key=lambda c: c.promise if round else len(c.coefficients) + 3*np.log(c.misfit+1e-9))
        if round and choice.promise > _MARGIN:
            return
        child = refit(parent, list(choice.coefficients), choice.coefficients)
        search.offer(child)
        if not np.isfinite(child.deviance) or (round and child.excess(parent) > 0):
            return
        parent = child
