"""Which terms each stage of the search offers, in blocks that one survey can take."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..models.formula import evaluate
from . import families
from .families import REQUESTED_PRICE, Priced, Values, monomials, times
from .fit import Fit
from .residuals import dependent_variables
from .shortlist import shortlist
from .structure import Structure, never_negative
from .terms import Direction, Term, make_term

# The columns of one survey.
BLOCK = 159
# With more variables than this, an equation gets unusual terms only in those that it involves.
FEW_VARIABLES = 4
_FEW_LEVELS = 3


def terms_of(structure: Structure, functions: Iterable[Priced], direction: Direction) -> list[Term]:
    """Each function times the direction. Damping takes only those that are never negative."""
    return [
        make_term(function, price, direction)
        for function, price in functions
        if not direction.damping or never_negative(function, structure.positive)
    ]


def in_blocks(
    fit: Fit, base: Sequence[Priced], more: dict[Direction, list[Priced]]
) -> Iterator[list[Term]]:
    """All candidates at once if they fit, or else by direction, each block with all of `base`."""
    structure, room = fit.structure, max(BLOCK - fit.size - 4, 60)
    offered = [
        (terms_of(structure, base, d), terms_of(structure, more.get(d, []), d))
        for d in structure.directions
    ]
    everything = [term for own, extra in offered for term in (*own, *extra)]
    if len(everything) <= room or (len(everything) <= 2 * BLOCK and not more):
        yield everything
    elif (
        len(offered) > FEW_VARIABLES + 2
        or len(base) > room
        or (more and len(structure.variables) > FEW_VARIABLES)
    ):
        yield shortlist(fit, [[*own, *extra] for own, extra in offered])
    else:
        for own, extra in offered:
            share = max(room - len(own), 40)
            share = math.ceil(len(extra) / math.ceil(len(extra) / share)) if extra else 1
            for start in range(0, max(len(extra), 1), share):
                yield [*own, *extra[start : start + share]]


def involved(fit: Fit, screen: bool = True) -> dict[Direction, Values]:
    """For each direction, the values of the variables that its unusual terms may use."""
    structure, values = fit.structure, fit.visited
    if len(values) <= FEW_VARIABLES or not screen:
        return dict.fromkeys(structure.directions, values)
    dependent, chosen = dependent_variables(fit, level=1e-3), {}
    for direction in structure.directions:
        used = [
            z for state, _ in direction.vector for z in (structure.states[state], *dependent[state])
        ]
        used += [
            z for t in fit.terms if t.direction == direction for z in values if t.function.has(z)
        ]
        kept = list(dict.fromkeys(used))[: FEW_VARIABLES + 2]
        chosen[direction] = {z: data for z, data in values.items() if z in kept}
    return chosen


def unusual_functions(fit: Fit, values: Values, base: Sequence[Priced]) -> list[Priced]:
    """Higher powers, and functions without constants, times a variable or a wave."""
    variables = tuple(values)
    linear, waves, plain = (
        monomials(variables, 1),
        families.waves(values),
        families.plain_functions(values),
    )
    offered = [
        *waves,
        *plain,
        *times([*waves, *plain], linear[1:], rebate=-2),
        *times(waves, waves, rebate=1),
    ]
    offered += monomials(variables, 5 if len(variables) <= FEW_VARIABLES else 3)
    # Terms that are already there grow by one more factor, with their constants as tuned.
    inside = {term.function: term.price for term in fit.terms if not term.function.is_polynomial()}
    factors = [*linear[1:], *((wave, price - 2) for wave, price in waves)]
    offered += times(list(inside.items()), factors, rebate=-2)
    if len(variables) <= 2 or fit.loose_states:
        reciprocals = [(f, price) for f, price in plain if (1 / f).is_Symbol]
        offered += times(reciprocals, monomials(variables, 2)[len(linear) :], rebate=-1)
        offered += times(plain, waves, rebate=1)
    cheapest = dict(sorted(offered, key=lambda pair: -pair[1]))
    for function, _ in base:
        cheapest.pop(function, None)
    known = {**values, **{s: fit.values[s] for s in fit.constants}}
    ready = [pair for pair in cheapest.items() if pair[0].free_symbols <= known.keys()]
    return sorted(ready, key=lambda pair: pair[1])


def _highest_powers(fit: Fit) -> dict[Any, int]:
    """A state that never moves is no factor. Of an input with k levels, k − 1 powers say it all."""
    record, structure = fit.record, fit.structure
    still = zip(structure.states, ~record.varying & (record.sizes.counts > 1), strict=True)
    stepped = zip(structure.inputs, record.samples.levels, strict=True)
    highest = {u: levels - 1 for u, levels in stepped if levels <= _FEW_LEVELS}
    return highest | {x: 0 for x, flag in still if flag}


def continuous(fit: Fit, values: Values) -> Values:
    """Those of the variables that take enough values to show the shape of a function."""
    coarse = _highest_powers(fit)
    return {z: data for z, data in values.items() if z not in coarse}


def usable(functions: Sequence[Priced], fit: Fit) -> list[Priced]:
    """Those that are finite along the fit's states, and on its record differ from simpler ones."""
    highest = _highest_powers(fit)
    results = evaluate((function for function, _ in functions), fit.everywhere, np)

    def distinct(function: Any, price: float) -> bool:
        # Besides the bare variables, only the user's own terms are this cheap. A bare input stays
        # too, so that the report can say when a steady one cannot be told from a constant.
        requested = price <= REQUESTED_PRICE and function not in fit.structure.states
        return requested or all(_degree(function, z) <= most for z, most in highest.items())

    pairs = zip(functions, results, strict=True)
    return [pair for pair, result in pairs if np.isfinite(result).all() and distinct(*pair)]


def _degree(function: Any, variable: Any) -> float:
    """The power of the variable in a product; infinite if it enters in any other way."""
    base, power = function.as_independent(variable, as_Add=False)[1].as_base_exp()
    if base == 1:
        return 0
    return int(power) if base == variable and power.is_Integer and power > 0 else np.inf
