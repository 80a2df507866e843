"""Solving polynomial equations near an estimate, one linear unknown at a time."""

from typing import Any, NamedTuple

import numpy as np
import sympy
from jaxtyping import Float
from sympy.polys.fields import sfield

from ..formulas.evaluate import evaluate

# Limits that bound the time, and that no sparse model comes near.
_MAX_TERMS, _MAX_UNKNOWNS = 200, 150
# An equation whose terms cancel to within this share already holds, but for the noise.
_NEARLY = 0.3

Covariance = Float[np.ndarray, "parameters parameters"]


class Estimates(NamedTuple):
    """The unknowns: a model's parameters, and the weights of its candidate invariants."""

    parameters: dict[sympy.Symbol, float]
    covariance: Covariance
    weights: dict[sympy.Symbol, float]
    # The names of the parameters to eliminate last.
    precious: set[str]


def eliminate(equations: list[sympy.Expr], estimates: Estimates) -> dict[Any, Any] | None:
    """Every weight and some parameters, as functions of the others that make `equations` vanish."""
    decimals = {x: sympy.Rational(str(x)) for x in sympy.Tuple(*equations).atoms(sympy.Float)}
    exact = [rational for equation in equations if (rational := equation.xreplace(decimals)) != 0]
    if any(equation.is_number for equation in exact):
        return None
    solved: dict[Any, Any] = {}
    if exact:
        field, fractions = sfield(exact, domain=sympy.QQ)
        if len(field.gens) > _MAX_UNKNOWNS:
            return None
        system = _System(field.ring, estimates)
        polynomials = [fraction.numer for fraction in fractions]
        while polynomials := [system.branch(p) for p in polynomials if p]:
            if any(p is None for p in polynomials) or (pivot := system.pivot(polynomials)) is None:
                return None
            unknown, top, bottom = pivot
            polynomials = [_substitute(p, unknown, top, bottom) for p in polynomials]
            top, bottom = top.cancel(bottom)
            step = {unknown.as_expr(): top.as_expr() / bottom.as_expr()}
            solved = {symbol: value.xreplace(step) for symbol, value in solved.items()} | step
    # A weight that no equation fixes keeps its estimate.
    loose = {w: sympy.Float(value) for w, value in estimates.weights.items() if w not in solved}
    solved = {symbol: value.xreplace(loose) for symbol, value in solved.items()} | loose
    return None if any(v.has(sympy.zoo, sympy.nan) for v in solved.values()) else solved


def _substitute(polynomial: Any, unknown: Any, top: Any, bottom: Any) -> Any:
    """The numerator of `polynomial` at unknown = top / bottom."""
    order = polynomial.degree(unknown)
    total = polynomial.coeff_wrt(unknown, order)
    for power in reversed(range(order)):
        total = total * top + polynomial.coeff_wrt(unknown, power) * bottom ** (order - power)
    return total


class _System:
    """Judges polynomials by their values at the estimates."""

    def __init__(self, ring: Any, estimates: Estimates) -> None:
        self.ring, self.estimates = ring, estimates
        symbols = ring.symbols
        self.values = np.array(evaluate(symbols, estimates.parameters | estimates.weights, np))
        self.is_weight = np.array([symbol in estimates.weights for symbol in symbols])
        # Which parameter each generator is, if it is one and no function of one.
        picks = np.array([[s == p for p in estimates.parameters] for s in symbols], float)
        self.covariance = picks @ estimates.covariance @ picks.T
        self.tangled = set().union(*(s.free_symbols for s in symbols if not s.is_Symbol))
        self.branches: dict[Any, Any] = {}

    def _terms(self, polynomial: Any) -> tuple[np.ndarray, np.ndarray]:
        powers = np.array(list(polynomial.keys()))
        return powers, np.prod(self.values**powers, axis=1) * list(map(float, polynomial.values()))

    def _imbalance(self, polynomial: Any) -> float:
        terms = self._terms(polynomial)[1]
        return abs(terms.sum()) / (np.abs(terms).sum() or 1)

    def _slopes(self, polynomial: Any) -> np.ndarray:
        powers, terms = self._terms(polynomial)
        return terms @ powers / np.where(self.values == 0, 1, self.values)

    def _distance(self, factor: Any) -> float:
        """How many standard errors the factor is from zero."""
        powers, terms = self._terms(factor)
        if powers[:, self.is_weight].any() and self._imbalance(factor) < _NEARLY:
            return 0
        slopes = self._slopes(factor)
        return abs(terms.sum()) / (np.sqrt(abs(slopes @ self.covariance @ slopes)) or 1e-300)

    def branch(self, polynomial: Any) -> Any:
        """The factor that most plausibly vanishes. None if none can, or the work is too great."""
        if polynomial not in self.branches:
            if len(polynomial) > _MAX_TERMS:
                return None
            shared = np.array(list(polynomial.keys())).min(axis=0)
            factors = [self.ring.gens[i] for i in np.flatnonzero((shared > 0) & ~self.is_weight)]
            rest = polynomial.quo_term((tuple(shared.tolist()), self.ring.domain.one))
            # A product of two different sums has four terms, barring cancellation.
            factors += [rest] * (len(rest) > 1) if len(rest) < 4 else self._factors(rest)
            self.branches[polynomial] = min(factors, key=self._distance, default=None)
        return self.branches[polynomial]

    def _factors(self, polynomial: Any) -> list[Any]:
        # SymPy factors densely, so the ring is cut down to the unknowns that are present.
        factors = sympy.factor_list(polynomial.as_expr())[1]
        return [self.ring(factor) for factor, _ in factors]

    def pivot(self, polynomials: list[Any]) -> tuple[Any, Any, Any] | None:
        """An unknown that enters some equation linearly, with its value as top and bottom."""
        best, choice = None, None
        errors = np.sqrt(np.abs(np.diag(self.covariance)))
        for polynomial in polynomials:
            nearly = self._imbalance(polynomial) < _NEARLY
            doubts = np.abs(self._slopes(polynomial)) * errors
            for i in np.flatnonzero(np.array(polynomial.degrees()) == 1):
                unknown, symbol = self.ring.gens[i], self.ring.symbols[i]
                if not symbol.is_Symbol or symbol in self.tangled:
                    continue
                bottom = polynomial.coeff_wrt(unknown, 1)
                if self._imbalance(bottom) < _NEARLY or (self.is_weight[i] and not nearly):
                    continue
                # Spurious terms go first, then the weights, then the least certain parameters.
                rank = (
                    len(polynomial) > 1,
                    not self.is_weight[i],
                    symbol.name in self.estimates.precious,
                    len(polynomial),
                    -doubts[i] / (doubts.max() or 1),
                )
                if best is None or rank < best:
                    best, choice = rank, (unknown, -polynomial.coeff_wrt(unknown, 0), bottom)
        return choice
