"""The nearest model that conserves some candidate invariants exactly, at any of its parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from jaxtyping import Float

from ..formulas.evaluate import derivative, evaluate
from ..models.equations import Equations
from .algebra import Monomial, expand, monomial_product
from .discover import Invariant, candidate_invariants
from .elimination import Covariance, Estimates, eliminate

# Far past any level of significance, so that too small a covariance hides no invariant.
_MAX_CHI_SQUARED = 200.0
_PRICE = 10.0


@dataclass(frozen=True)
class Constrained:
    """A model whose `invariants` hold identically, and what that cost."""

    # Its parameters are some of the free model's, under the same names.
    model: Equations
    covariance: Covariance
    # The squared distance from the free model's parameters, in their covariance.
    chi_squared: float
    # Each of the other parameters, as a rational function of those that remain. May be zero.
    eliminated: dict[str, sympy.Expr]
    # The new invariants, as they stand at the end of `model.invariants`.
    discovered: tuple[sympy.Expr, ...]

    @property
    def removed(self) -> int:
        """The degrees of freedom of `chi_squared`."""
        return len(self.eliminated)


def nearest_conserving(
    model: Equations,
    covariance: Covariance,
    samples: Float[np.ndarray, "samples states"],
    *,
    inputs: Mapping[str, np.ndarray] | None = None,
    keep: Iterable[str] = (),
) -> Constrained | None:
    """Find the candidates, and impose those whose χ² is within a price for each lost parameter."""
    rates, states, constants = model.expressions, model.states, model.constants
    candidates = candidate_invariants(
        rates, states, samples, inputs=inputs, constants=constants, covariance=covariance
    )
    keep = tuple(keep)

    def impose(chosen: Sequence[Invariant]) -> Constrained | None:
        trial = constrain(model, covariance, chosen, keep=keep)
        return trial if trial and trial.chi_squared <= _PRICE * (trial.removed + 1) else None

    best = impose(candidates) if candidates else None
    if best is None and len(candidates) > 1:
        accepted: list[Invariant] = []
        for candidate in candidates:
            if trial := impose([*accepted, candidate]):
                best = trial
                accepted.append(candidate)
    return best


def constrain(
    model: Equations,
    covariance: Covariance,
    candidates: Sequence[Invariant],
    *,
    keep: Iterable[str] = (),
) -> Constrained | None:
    """Impose ∇η·f ≡ 0 for every candidate at once. None if no exact solution lies near.

    The identity is a set of polynomial equations in the parameters and the candidates' weights.
    Parameters in `keep`, and bounded ones, are eliminated only where no other will do.
    """
    weights, formulas, equations = {}, [], []
    for candidate in candidates:
        symbols = [sympy.S.One, *(sympy.Dummy() for _ in candidate.weights[1:])]
        ratios = np.divide(candidate.weights[1:], candidate.weights[0])
        weights |= dict(zip(symbols[1:], ratios, strict=True))
        formulas.append(sympy.Add(*(w * t for w, t in zip(symbols, candidate.terms, strict=True))))
        equations += _identity(model, formulas[-1])
    parameters = [sympy.Symbol(name) for name in model.names]
    bounds = dict(zip(model.names, model.bounds, strict=True))
    precious = {*keep, *(name for name, pair in bounds.items() if np.isfinite(pair).any())}
    fitted = dict(zip(parameters, np.asarray(model.values), strict=True))
    estimates = Estimates(fitted, np.asarray(covariance, float), weights, precious)
    solved = eliminate(equations, estimates)
    if solved is None:
        return None
    free = [symbol for symbol in parameters if symbol not in solved]
    nearest = _nearest([solved.get(symbol, symbol) for symbol in parameters], free, estimates)
    if nearest is None:
        return None
    values, spread, chi_squared = nearest
    lower, upper = np.reshape(model.bounds, (-1, 2)).T
    if chi_squared > _MAX_CHI_SQUARED or np.any((values < lower) | (values > upper)):
        return None

    def reduced(formula: Any) -> Any:
        return None if formula is None else formula.xreplace(solved)

    discovered = tuple(map(reduced, formulas))
    conserving = Equations(
        dict(zip(model.states, map(reduced, model.expressions), strict=True)),
        {symbol.name: float(values[parameters.index(symbol)]) for symbol in free},
        inputs=model.inputs,
        bounds={symbol.name: bounds[symbol.name] for symbol in free},
        invariants=[*map(reduced, model.invariants), *discovered],
        decreasing=reduced(model.decreasing),
    )
    eliminated = {symbol.name: solved[symbol] for symbol in parameters if symbol in solved}
    return Constrained(conserving, spread, chi_squared, eliminated, discovered)


def _identity(model: Equations, invariant: sympy.Expr) -> list[sympy.Expr]:
    """The coefficient of each monomial in ∇η·f."""
    variables = frozenset(map(sympy.Symbol, (*model.states, *model.inputs)))
    rows: dict[Monomial, list[Any]] = {}
    for state, rate in zip(model.states, model.expressions, strict=True):
        for inner, slope in expand(derivative(invariant, sympy.Symbol(state)), variables).items():
            for monomial, coefficient in expand(rate, variables).items():
                rows.setdefault(monomial_product(inner, monomial), []).append(slope * coefficient)
    return [sympy.Add(*parts) for parts in rows.values()]


def _nearest(
    formulas: list[Any], free: list[sympy.Symbol], estimates: Estimates
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Gauss-Newton on the free parameters: all the values, the free ones' covariance, and χ²."""
    target = np.array(list(estimates.parameters.values()))
    # A parameter on a bound has no variance, and is held there by a tiny one.
    errors = np.sqrt(np.abs(np.diag(estimates.covariance)))
    errors = np.maximum(errors, 1e-14 * np.where(target == 0, 1, np.abs(target)))
    correlation = estimates.covariance / np.outer(errors, errors)
    if not np.isfinite(correlation).all():
        return None
    np.fill_diagonal(correlation, 1)
    spectrum, axes = np.linalg.eigh(correlation)
    whiten = (axes / np.sqrt(np.maximum(spectrum, 1e-14))).T / errors
    slopes = [derivative(formula, symbol) for formula in formulas for symbol in free]
    point = np.array([estimates.parameters[symbol] for symbol in free])
    for _ in range(30):
        with np.errstate(all="ignore"):
            flat = np.array(evaluate([*formulas, *slopes], dict(zip(free, point, strict=True)), np))
        if not np.isfinite(flat).all():
            return None
        values = flat[: target.size]
        design = whiten @ flat[target.size :].reshape(target.size, len(free))
        units = np.linalg.norm(design, axis=0)
        root = np.linalg.pinv(design / units) / units[:, None]
        residual = whiten @ (target - values)
        step = root @ residual
        if np.linalg.norm(design @ step) < 1e-3 or np.all(np.abs(step) <= 1e-14 * np.abs(point)):
            return values, root @ root.T, float(residual @ residual)
        point = point + step
    return None
