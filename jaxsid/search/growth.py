"""The dictionary, grown in stages for as long as the evidence supports it."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..numerics.errors import DataError
from . import families
from .candidates import FEW_VARIABLES, continuous, in_blocks, involved, unusual_functions, usable
from .descent import Search
from .experiment import Knowledge
from .families import Priced, Shape, Values, monomials, times
from .fit import Fit
from .guessing import requested_shapes
from .structure import Structure
from .terms import Term
from .tuning import try_shapes

# The most candidate functions that one equation may be given.
MAX_FUNCTIONS = 2000
_USUAL_FUNCTIONS = 300
_SHAPE_ROUNDS = 3


def first_functions(structure: Structure, knowledge: Knowledge) -> list[Priced]:
    """The monomials that the search starts from, and the user's terms that hold no constant."""
    variables, degree = structure.variables, knowledge.degree

    def count(degree: int) -> int:
        return math.comb(len(variables) + min(degree, MAX_FUNCTIONS), len(variables))

    if degree is None:
        cubic = not structure.constrained and count(3) <= _USUAL_FUNCTIONS
        degree = 3 if cubic else 2 if count(2) <= MAX_FUNCTIONS else 1
    if count(degree) + len(knowledge.terms) > MAX_FUNCTIONS:
        raise DataError(
            f"degree {degree} in {len(variables)} variables gives each equation more than "
            f"{MAX_FUNCTIONS} candidate terms, which is the limit; "
            "lower the degree or use fewer columns"
        )
    functions = dict(monomials(variables, degree))
    for term in knowledge.terms:
        if term.free_symbols and term.free_symbols <= {*variables}:
            functions.setdefault(term.as_coeff_Mul()[1], families.REQUESTED_PRICE)
    return list(functions.items())


def _cycles(fit: Fit, values: Values) -> dict[Any, list[float]]:
    """For each variable that only rises, such as time, the periods that a force in it may have."""
    series = fit.xs / fit.record.scale, np.asarray(fit.corrected.innovations)[: len(fit.record)]
    return {
        z: [period for each in series for period in families.periods(data, each)]
        for z, data in values.items()
        if (fit.loose_states or z in fit.structure.inputs) and fit.record.rises(data)
    }


def grow(
    search: Search,
    base: list[Priced],
    knowledge: Knowledge,
    progress: Callable[[str], None],
    screen: bool = True,
) -> None:
    """Search polynomials, then other functions, then functions with constants inside.

    `screen` lets a test on copula entropy choose among many variables for the later stages.
    """
    structure = search.best.structure
    open_ended, few = knowledge.degree is None, len(structure.variables) <= FEW_VARIABLES
    shapes: list[Shape] = []

    def tuned(fit: Fit) -> list[Priced]:
        """Functions whose constants the fit has found, which any equation may now share."""
        found = (shape for shape in shapes if shape.constants.keys() <= {*fit.constants})
        own = [function for shape in found for function in shape.functions]
        return times(own, monomials(structure.variables, int(open_ended and few)))

    def plain_blocks(fit: Fit) -> Iterator[list[Term]]:
        return in_blocks(fit, usable([*base, *tuned(fit)], fit), {})

    def wide_blocks(fit: Fit) -> Iterator[list[Term]]:
        known, offers = usable([*base, *tuned(fit)], fit), {}
        more = {}
        for direction, values in involved(fit, screen).items():
            if (key := tuple(values)) not in offers:
                offers[key] = usable(unusual_functions(fit, values, known), fit)
            more[direction] = offers[key]
        return in_blocks(fit, known, more)

    def offer_shapes(fit: Fit, requested: bool) -> None:
        for direction, values in involved(fit, screen).items():
            if requested:
                own, factors, near = requested_shapes(fit, knowledge), monomials((), 0), base
            else:
                own = families.shapes(continuous(fit, values), _cycles(fit, values))
                factors = usable(monomials(tuple(values), 1), fit)
                near = usable(monomials(tuple(values), 3 if len(values) <= 2 else 2), fit)
            for shape in own:
                if structure.constants.keys().isdisjoint(shape.constants):
                    structure.constants.update(shape.constants)
                    shapes.append(shape)
            try_shapes(search, direction, own, near, factors)

    def tune(requested: bool) -> None:
        for _ in range(_SHAPE_ROUNDS):
            before = search.best
            offer_shapes(before, requested)
            if {*search.best.terms} == {*before.terms}:
                break
            search.descend(plain_blocks if requested else wide_blocks, thorough=requested)

    progress("searching polynomials")
    search.descend(plain_blocks)
    if any(term.free_symbols - {*structure.variables} for term in knowledge.terms):
        progress("fitting the constants of the given terms")
        tune(requested=True)
    if open_ended:
        progress("searching other functions")
        search.descend(wide_blocks, thorough=False)
        if few or search.best.loose_states:
            progress("searching terms with constants inside")
            tune(requested=False)
