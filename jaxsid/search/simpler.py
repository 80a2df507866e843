"""Simpler neighbours of a fit: with fewer terms, or with plainer ones."""

from collections.abc import Iterable, Iterator

import numpy as np
from sympy import cos, sin

from ..models.formula import evaluate
from .candidates import BLOCK, terms_of, usable
from .families import DEGREE_PRICE, WAVE_PRICE, monomials
from .fit import Fit
from .fitting import refit
from .pricing import flat_price
from .survey import Choice, Survey
from .terms import Term

# The share of a dropped term's effect that the other terms are taken not to make up for.
_UNEXPLAINED = 0.1
_SURCHARGE = 2.0


def complexity(fit: Fit, terms: Iterable[Term] | None = None) -> float:
    """What the fit's terms cost as an approximation, or other `terms` on its record.

    Among hundreds of unusual functions, some always shorten an approximation a little.
    """
    terms = [*(fit.terms if terms is None else terms)]
    unusual = [
        t for t in terms if not (t.function.is_polynomial() or t.function.func in (sin, cos))
    ]
    surcharge = sum(_SURCHARGE * max(term.price - WAVE_PRICE, 0) for term in unusual)
    return flat_price(fit.structure, fit.record.rows, terms) + surcharge


def by_size(best: Fit, others: Iterable[Fit]) -> dict[int, Fit]:
    """`best`, and the fit with the best score of each other size."""
    found = {best.size: best}
    for fit in others:
        rival = found.get(fit.size)
        if rival is not best and np.isfinite(fit.deviance) and (not rival or fit.excess(rival) < 0):
            found[fit.size] = fit
    return found


def smaller(fit: Fit, drops: int = 1, iterations: int = 12) -> Fit | None:
    """The fit without the terms that it would miss least."""
    survey = Survey(fit, ())
    if not (fit.terms and survey.usable):
        return None
    choice = survey.weigh(fit.terms)
    for _ in range(drops):
        choice = min(survey.smaller(choice), key=lambda each: each.misfit)
    noise = _loosened(fit, choice) if choice.misfit > survey.misfit + fit.record.rows else None
    child = refit(fit, choice.coefficients, noise, iterations=iterations)
    return child if np.isfinite(child.deviance) else None


def _loosened(fit: Fit, choice: Choice) -> np.ndarray:
    """The fit's noise levels, with process noise enough to stand in for the terms that go."""
    record, noise = fit.record, np.array(fit.estimate.noise)
    memory = np.sqrt(np.median(record.mesh.steps) / record.rate)
    for term in {*fit.terms}.difference(choice.coefficients):
        for state, entry in term.vector:
            force = fit.values[term] * evaluate([entry], fit.everywhere, np)[0]
            noise[2, state] += _UNEXPLAINED * memory * np.mean(force**2) * (noise[2, state] > 0)
    return noise


def plainer(fit: Fit) -> Iterator[Fit]:
    """Fits with one nonlinear term given up for monomials that cost less, the closest first."""
    structure = fit.structure
    dear = [term for term in fit.terms if term.price > DEGREE_PRICE]
    plain = usable(monomials(structure.variables, 2), fit) if dear else []
    offers = {term.direction: terms_of(structure, plain, term.direction) for term in dear}
    offered = [term for terms in offers.values() for term in terms]
    if not (0 < len(offered) <= BLOCK and (survey := Survey(fit, offered)).usable):
        return
    closest: list[Choice] = []
    for old in dear:
        inside = old.function.free_symbols.difference(structure.variables)
        # A constant is saved only if all the terms that share it go.
        rest = [t for t in fit.terms if t is not old and inside.isdisjoint(t.function.free_symbols)]
        new = [term for term in offers[old.direction] if term not in fit.terms]
        barred = survey.column.keys() - {*rest, *new}
        sets = [survey.subset(rest, fit.correlation, barred), *([*rest, term] for term in new)]
        cheaper = {frozenset(s): s for s in sets if complexity(fit, s) < complexity(fit)}
        swaps = map(survey.weigh, cheaper.values())
        closest += sorted(swaps, key=lambda swap: swap.misfit)[:2]
    for swap in sorted(closest, key=lambda swap: swap.misfit):
        if np.isfinite((child := refit(fit, swap.coefficients)).deviance):
            yield child
