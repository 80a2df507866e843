"""How many digits a formula needs beyond the usual, so that what is printed is the model.

Where terms nearly cancel, as in kelvin or pascal, the data fix their sum far better than any one
coefficient. Digits are added until, at every point of the data, rounding moves the sum by less than
a tenth of its standard error.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy
from jaxtyping import Float

from ...formulas.evaluate import derivative
from ...formulas.expand import Summand
from ...formulas.substitution import substitute
from ..expansion import Expansion
from .notation import ALL_DIGITS, INNER_DIGITS, rounded, with_error

# Rounding may move a formula by this share of its standard error,
ERROR_SHARE = 0.1
# but by no less and no more than these shares of its size.
SIZE_SHARES = (1e-6, 5e-3)

Tolerances = Float[np.ndarray, "formulas points"]


class RoundedTerm(NamedTuple):
    """A term as text and LaTeX print it. `error` is empty if the structure fixes the number."""

    negative: bool
    number: str
    error: str
    factor: sympy.Expr
    # The extra digits of the numbers inside the factor.
    inner: int


def rounded_terms(expansion: Expansion, state: str, terms: list[Summand]) -> list[RoundedTerm]:
    """`terms` are the equation of `state`, or a part of it."""
    tolerances = _tolerances(expansion, [expansion.forms[state]])

    def printed(extra: int, inner: int) -> list[sympy.Expr]:
        numbers = (with_error(t.coefficient, expansion.error(t), extra)[0] for t in terms)
        factors = (_with_short_numbers(term.factor, inner) for term in terms)
        return [sympy.Add(*(float(c) * f for c, f in zip(numbers, factors, strict=True)))]

    inner = _fewest(expansion, lambda extra: printed(ALL_DIGITS, extra), tolerances / 2)
    extra = _fewest(expansion, lambda extra: printed(extra, inner), tolerances)

    def rounded_term(term: Summand) -> RoundedTerm:
        number, spread = with_error(abs(term.coefficient), error := expansion.error(term), extra)
        return RoundedTerm(term.coefficient < 0, number, spread * (error != 0), term.factor, inner)

    return list(map(rounded_term, terms))


def quantity_digits(expansion: Expansion, form: sympy.Expr) -> int:
    """For an invariant, or a quantity that never rises. Its level is arbitrary, its slopes not."""
    states = [sympy.Symbol(name) for name in expansion.forms]
    quantity = expansion.expander.substitute(form)

    def slopes(expression: sympy.Expr) -> list[sympy.Expr]:
        return [derivative(expression, state) for state in states]

    tolerances = _tolerances(expansion, slopes(form))
    return _fewest(expansion, lambda n: slopes(_with_short_numbers(quantity, n)), tolerances)


def constant_digits(expansion: Expansion, names: Sequence[str]) -> int:
    """For the parameters `names`, as they stand in the model's own formulas."""
    values, errors = expansion.expander.parameters, expansion.parameter_errors
    forms = list(expansion.forms.values())

    def printed(extra: int) -> list[sympy.Expr]:
        texts = {name: with_error(values[name], errors[name], extra)[0] for name in names}
        numbers = {sympy.Symbol(name): sympy.Float(float(text)) for name, text in texts.items()}
        return [substitute(form, numbers) for form in forms]

    return _fewest(expansion, printed, _tolerances(expansion, forms)) if names else 0


def _with_short_numbers(expression: sympy.Expr, extra: int) -> sympy.Expr:
    texts = {n: rounded(float(n), INNER_DIGITS + extra) for n in expression.atoms(sympy.Float)}
    return substitute(expression, {n: sympy.Float(float(text)) for n, text in texts.items()})


def _fewest(
    expansion: Expansion, printed: Callable[[int], list[sympy.Expr]], tolerances: Tolerances
) -> int:
    exact = expansion.on_data(printed(ALL_DIGITS))
    for extra in range(ALL_DIGITS):
        with np.errstate(invalid="ignore"):
            if not np.any(np.abs(expansion.on_data(printed(extra)) - exact) > tolerances):
                return extra
    return ALL_DIGITS


def _tolerances(expansion: Expansion, forms: Sequence[sympy.Expr]) -> Tolerances:
    rows, index = [], expansion.expander.index
    for form in forms:
        used = [symbol for symbol in index if symbol in form.free_symbols]
        places = [index[symbol] for symbol in used]
        covariance = expansion.explanation.covariance[np.ix_(places, places)]
        table = expansion.on_data([form, *(derivative(form, symbol) for symbol in used)])
        slopes, size = table[1:], expansion.size(table[0])
        with np.errstate(all="ignore"):
            variance = np.sum(slopes * (covariance @ slopes), axis=0)
            # The terms of the variance cancel too, and its round-off is no uncertainty.
            bound = np.sum(np.abs(slopes) * (np.abs(covariance) @ np.abs(slopes)), axis=0)
            error = np.sqrt(np.maximum(variance - 16 * np.finfo(float).eps * bound, 0))
        least, most = (share * size for share in SIZE_SHARES)
        rows.append(np.maximum(np.fmin(ERROR_SHARE * error, most), least))
    return np.array(rows)
