"""The user's formulas and constants, checked and turned into `Knowledge`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import sympy

from ..formulas.parse import parse, to_text
from ..formulas.tracing import to_expression
from ..models.space import MISSING, Knowledge
from ..models.structure import AbstractStructure
from ..numerics.errors import DataError
from .arrays import as_mapping

FormulaLike = str | sympy.Expr | Callable
GuessOrBounds = float | tuple[float | None, float | None]


def read_knowledge(
    states: Sequence[str],
    inputs: Sequence[str],
    equations: Mapping[str, Any],
    constants: Mapping[str, GuessOrBounds],
    terms: FormulaLike | Sequence[FormulaLike],
    degree: int | None,
    invariant: FormulaLike | Sequence[FormulaLike] | None = None,
    decreasing: FormulaLike | None = None,
    start: Mapping[str, float] | None = None,
    structure: AbstractStructure | None = None,
) -> Knowledge:
    """Parse every formula. `equations` is keyed by the state whose first derivative it gives."""
    variables = [*states, *inputs]
    guesses, bounds = _read_constants(constants, variables)
    # A constant's name may be no identifier, and may be one that a formula otherwise reserves.
    names = [*variables, *constants]
    known = {
        state: _parse(form, f"the equation of {state!r}", names, constants=True, missing=MISSING)
        for state, form in equations.items()
    }
    declared = [*names, *sorted(symbol_names(known.values()) - {*names, MISSING.name})]
    if isinstance(decreasing, list | tuple):
        raise DataError("decreasing takes one formula, not a list; add the quantities together")
    invariants = [_quantity(f, "invariant", states, inputs, declared) for f in _listed(invariant)]
    falling = [_quantity(f, "decreasing", states, inputs, declared) for f in _listed(decreasing)]
    candidates = tuple(_term(term, states, variables, names) for term in _listed(terms))

    used = symbol_names([*known.values(), *invariants, *falling, *candidates])
    if unused := [name for name in constants if name not in used]:
        raise DataError(f"constants names {unused[0]!r}, which no formula uses; check its spelling")
    if rates := sorted(used.intersection(f"{state}_t" for state in states) - set(names)):
        raise DataError(
            f"{rates[0]!r} is no state; for a velocity give order=2 (--order 2) and the second "
            "derivative's equation, and for a constant name it in constants="
        )
    return Knowledge(
        structure=structure,
        invariants=tuple(invariants),
        decreasing=falling[0] if falling else None,
        equations=known,
        guesses=guesses,
        bounds=bounds,
        start=_read_start(start, states),
        degree=None if degree is None else whole_number(degree, "degree"),
        terms=candidates,
    )


def symbol_names(expressions: Iterable[sympy.Expr]) -> set[str]:
    """The names of all the symbols in `expressions`."""
    return {str(symbol) for expression in expressions for symbol in expression.free_symbols}


def whole_number(value: Any, what: str) -> int:
    """`value` as an integer that is not negative."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 0:
        raise DataError(f"{what} must be a whole number, 0 or more, not {value!r}")
    return int(value)


def _listed(formulas: Any) -> list[Any]:
    if formulas is None:
        return []
    return list(formulas) if isinstance(formulas, list | tuple) else [formulas]


def _parse(formula: Any, what: str, names: Sequence[str], **options: Any) -> sympy.Expr:
    if isinstance(formula, sympy.Expr):
        formula = to_text(formula)
    elif formula is ...:
        formula = "..."
    elif isinstance(formula, Real):
        formula = str(formula)
    if not isinstance(formula, str):
        raise DataError(f"{what} must be a formula as text, not {type(formula).__name__}")
    try:
        return parse(formula, names, **options)
    except DataError as error:
        raise DataError(f"in {what}: {error}") from None


def _is_function(formula: Any) -> bool:
    return callable(formula) and not isinstance(formula, sympy.Expr)


def _quantity(
    formula: Any, what: str, states: Sequence[str], inputs: Sequence[str], known: Sequence[str]
) -> sympy.Expr:
    """A function of the states. Here an unknown name is more likely a slip than a constant."""
    form = to_expression(formula, states) if _is_function(formula) else _parse(formula, what, known)
    used, subject = symbol_names([form]), f"{what} {to_text(form)}"
    if driven := sorted(used.intersection(inputs)):
        raise DataError(f"{subject} depends on {driven[0]!r}; it may depend on states only")
    if used.isdisjoint(states):
        raise DataError(f"{subject} depends on none of the states, {', '.join(states)}")
    return form


def _term(
    term: Any, states: Sequence[str], variables: Sequence[str], names: Sequence[str]
) -> sympy.Expr:
    if _is_function(term):
        return to_expression(term, states)
    expression = _parse(term, "terms", names, constants=True)
    if expression.free_symbols and symbol_names([expression]).isdisjoint(variables):
        raise DataError(f"the term {to_text(expression)} depends on none of {', '.join(variables)}")
    return expression


def _finite(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise DataError(f"{what} must be a finite number, not {value!r}")
    return number


def _read_constants(
    constants: Mapping[str, Any], variables: Sequence[str]
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    guesses, bounds = {}, {}
    for name, value in constants.items():
        if name in variables:
            raise DataError(f"{name!r} is a variable, not a constant; a first value goes in start")
        if not isinstance(value, list | tuple):
            guesses[name] = _finite(value, f"the guess for {name!r}")
            continue
        if len(value) != 2:
            raise DataError(f"the bounds of {name!r} must be (lower, upper), not {value!r}")
        lower, upper = (
            free if bound in (None, free) else _finite(bound, f"a bound of {name!r}")
            for bound, free in zip(value, (-math.inf, math.inf), strict=True)
        )
        if lower >= upper:
            raise DataError(
                f"the lower bound of {name!r}, {lower:g}, is not below its upper bound, {upper:g}; "
                "write a known value into the formula as a number"
            )
        bounds[name] = (lower, upper)
    return guesses, bounds


def _read_start(given: Any, states: Sequence[str]) -> dict[str, float]:
    start = as_mapping(given, "start", '{"x": 1.0}')
    if unknown := [name for name in start if name not in states]:
        raise DataError(f"start names {unknown[0]!r}, but the states are {', '.join(states)}")
    return {name: _finite(value, f"the start of {name!r}") for name, value in start.items()}
