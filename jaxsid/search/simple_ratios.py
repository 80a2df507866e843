"""Invariants whose weights are small whole numbers, where that is unlikely to be chance.

Totals, mass balances and laws in natural units have such weights. Taking them as exact removes
parameters, and so sharpens all the others.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ..models.equations import Equations
from ..models.formula import derivative, evaluate
from .invariants import Invariant

_RATIOS: list[Any] = sorted(
    {sympy.Rational(p, q) for p in range(1, 7) for q in range(1, 7) if p * q <= 6}
)
_LOGS = np.log(np.array(_RATIOS, float))
# The simpler a ratio, the likelier. Arbitrary weights would spread over two decades.
_SHARES = np.array([1 / (ratio.p * ratio.q) for ratio in _RATIOS])
_SHARES, _SPREAD = _SHARES / _SHARES.sum(), math.log(100)
# The Bayes factor that simple weights need. Arbitrary ones reach it at most once in this many.
_EVIDENCE = 30.0


def rounded_invariants(
    model: Equations, covariance: np.ndarray, invariants: Sequence[Any]
) -> list[Invariant] | None:
    """The invariants with simple numbers in place of the model's parameters, or None."""
    values: dict[Any, float] = {
        sympy.Symbol(name): value for name, value in model.constants.items()
    }
    states, evidence, rounded = [sympy.Symbol(name) for name in model.states], 1.0, []
    for invariant in invariants:
        weights: dict[Any, Any] = {}
        for part in sympy.Add.make_args(invariant):
            weight, term = part.as_independent(*states, as_Add=False)
            weights[term] = weights.get(term, 0) + weight
        if any(term.has(*values) for term in weights):
            return None
        first, formula = next(iter(weights.values())), sympy.S.Zero
        for term, weight in weights.items():
            ratio = weight / first
            if not ratio.is_number:
                value, *slopes = map(
                    float, evaluate([ratio, *(derivative(ratio, s) for s in values)], values, np)
                )
                error = max(np.sqrt(slopes @ covariance @ slopes) / abs(value), 1e-12)
                misses = (_LOGS - np.log(abs(value))) / error
                likely = _SHARES * np.exp(-(misses**2) / 2) / (error * math.sqrt(2 * math.pi))
                if not np.abs(misses).min() < 3:
                    return None
                evidence *= likely.max() * _SPREAD
                ratio = _RATIOS[likely.argmax()] * int(np.sign(value))
            formula += ratio * term
        rounded.append(Invariant((formula,), (1.0,), 0.0))
    return rounded if evidence > _EVIDENCE else None
