"""Sparse formulas that a vector field nearly conserves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from jaxtyping import Bool, Float

from ..data.records import Record
from ..formulas.evaluate import derivative, evaluate
from ..numerics.errors import DataError
from .algebra import (
    Monomial,
    as_product,
    basis,
    degree,
    expand,
    gradient,
    is_polynomial,
    monomial_product,
)
from .nullspace import Entries, gather, prune, sparse_null_vector

# A term may be spurious within this many standard errors of zero or, where those are unknown,
# below this share of the largest term in its equation.
_WEAK_SCORE, _WEAK_SHARE = 6.0, 0.05
# Gradients at a smaller angle than this belong to one invariant, seen twice through the noise.
_PARALLEL = 0.05


@dataclass(frozen=True)
class Invariant:
    """η = Σ weights · terms.

    `defect` says how well it holds: the root mean square of ∇η·f over the data's bounding box,
    against that of Σ |∂η/∂x_i f_i|. It is 0 for an exact invariant, and near 1 for any formula.
    """

    terms: tuple[sympy.Expr, ...]
    weights: tuple[float, ...]
    defect: float

    @property
    def expression(self) -> sympy.Expr:
        """η as one formula."""
        pairs = zip(self.weights, self.terms, strict=True)
        return sympy.Add(*(term if weight == 1 else weight * term for weight, term in pairs))


def discover_invariants(model: Any, data: Any, *, tolerance: float = 0.1) -> tuple[Invariant, ...]:
    """Functionally independent formulas that a fitted model nearly conserves, simplest first.

    `data` are states that the system visited: an array, a `Trajectory` or `Derivatives`. The
    model's coefficients may be wrong by about `tolerance`, and it may hold small spurious terms.
    """
    equations = model.to_sympy()
    states, inputs = tuple(equations), {}
    if isinstance(data, Record):
        xs = np.asarray(data.xs, float)
        if data.mask is not None:
            xs = np.where(np.reshape(data.mask, (*xs.shape[:-1], -1)), xs, np.nan)
        if data.us is not None:
            names = getattr(model, "dictionary", model).inputs
            inputs = dict(zip(names, np.moveaxis(np.asarray(data.us, float), -1, 0), strict=False))
    else:
        xs = np.asarray(data, float)
    if xs.ndim < 2 or xs.shape[-1] != len(states) or np.isnan(xs).all(axis=-2).any():
        raise DataError(f"the data need a column of values for each of {', '.join(states)}")
    samples = xs.reshape(-1, len(states))
    rates = tuple(equations.values())
    return candidate_invariants(rates, states, samples, inputs=inputs, tolerance=tolerance)


def candidate_invariants(
    expressions: Sequence[sympy.Expr],
    states: Sequence[str],
    samples: Float[np.ndarray, "samples states"],
    *,
    inputs: Mapping[str, np.ndarray] | None = None,
    constants: Mapping[str, float] | None = None,
    covariance: Float[np.ndarray, "constants constants"] | None = None,
    tolerance: float = 0.1,
) -> tuple[Invariant, ...]:
    """The near invariants of x' = `expressions`. Any symbol but a state or a constant is an input.

    Terms are matched monomial by monomial, so a candidate holds everywhere, and not only along the
    data. The search is repeated without the model's weakest terms.
    """
    field = _ExpandedField(expressions, states, samples, inputs or {}, constants or {})
    logs = [
        sympy.log(sign * state)
        for state, column in zip(field.states, samples.T, strict=True)
        for sign in (1, -1)
        if np.nanmin(sign * column) > 0
    ]
    stages = basis(field.sums, field.states, field.inputs, logs)
    # A term that jumps changes where its gradient shows nothing, as at each reversal of friction.
    smooth = [term for term in stages if not as_product(term).has(sympy.sign, sympy.Heaviside)]
    terms = sorted(smooth, key=lambda term: (stages[term], degree(term)))
    rows, columns, sources, parts = field.identity(terms)
    stage = np.array([stages[term] for term in terms])
    found: list[Invariant] = []
    for kept in field.trimmings(covariance):
        use = kept[sources]
        matrix = gather(rows[use], columns[use], parts[use])
        for weights in _null_vectors(matrix, terms, stage, tolerance):
            # The first term has weight 1, and is a monomial where there is one.
            support = sorted(np.flatnonzero(weights), key=lambda i: not is_polynomial(terms[i]))
            formulas = tuple(as_product(terms[column]) for column in support)
            weights = weights[support] / weights[support[0]]
            if (defect := field.judge(formulas, weights)) is not None:
                found.append(Invariant(formulas, tuple(weights.tolist()), defect))
            if len(found) >= len(states) - bool(field.terms):
                return tuple(found)
    return tuple(found)


def _null_vectors(
    matrix: Entries, terms: list[Monomial], stage: np.ndarray, tolerance: float
) -> Iterator[np.ndarray]:
    live = prune(matrix, np.ones(len(terms), bool), tolerance)
    products: set[Monomial] = set()
    for limit in np.unique(stage[live]):
        offered = stage <= limit
        while (weights := sparse_null_vector(matrix, live & offered, tolerance)) is not None:
            yield weights
            support = [terms[column] for column in np.flatnonzero(weights)]
            leading = max(support, key=_graded)
            spent = {leading}
            if all(map(is_polynomial, support)):
                # Without their leading terms, its powers and products do not come up again.
                for _ in range(3):
                    products |= {monomial_product(leading, m) for m in products if degree(m) < 4}
                    products.add(leading)
                spent = products
            live &= [term not in spent for term in terms]


def _graded(term: Monomial) -> tuple[float, list[tuple[str, float]]]:
    return degree(term), sorted(((str(atom), power) for atom, power in term), reverse=True)


class _ExpandedField:
    """The model's terms, and its values at points scattered over the data's bounding box."""

    def __init__(
        self,
        expressions: Sequence[sympy.Expr],
        states: Sequence[str],
        samples: np.ndarray,
        inputs: Mapping[str, np.ndarray],
        constants: Mapping[str, float],
    ) -> None:
        self.expressions, self.states = expressions, tuple(map(sympy.Symbol, states))
        self.constants = {sympy.Symbol(name): value for name, value in constants.items()}
        symbols: set[Any] = set().union(*(expression.free_symbols for expression in expressions))
        self.inputs = frozenset(symbols - {*self.states, *self.constants})
        self.variables = self.inputs | set(self.states)
        self.sums = [expand(expression, self.variables) for expression in expressions]
        self.terms = [(i, *item) for i, row in enumerate(self.sums) for item in row.items()]
        self.values = self._numbers([coefficient for _, _, coefficient in self.terms])
        seen = dict(zip(self.states, samples.T, strict=True))
        seen |= {u: inputs.get(str(u), np.array([-1.0, 1.0])) for u in sorted(self.inputs, key=str)}
        generator = np.random.default_rng(0)
        self.points: dict[Any, Any] = {
            symbol: generator.uniform(np.nanmin(column), np.nanmax(column), 128)
            for symbol, column in seen.items()
        }
        # Orthonormal gradients of the invariants so far, at each point.
        self.normals: list[np.ndarray] = []

    def _numbers(self, coefficients: Sequence[Any]) -> Float[np.ndarray, " coefficients"]:
        return np.array(evaluate(coefficients, self.constants, np), float)

    def _at_points(self, expressions: Sequence[Any]) -> Float[np.ndarray, "expressions points"]:
        with np.errstate(all="ignore"):
            values = np.array(evaluate(expressions, self.points | self.constants, np))
        return np.where(np.isfinite(values), values, 0)

    def identity(self, terms: list[Monomial]) -> tuple[np.ndarray, ...]:
        """The parts of ∇ψ·f: each one's monomial, its ψ, its term of the model, and its value."""
        by_state: list[list[tuple[int, Monomial]]] = [[] for _ in self.states]
        for source, (index, monomial, _) in enumerate(self.terms):
            by_state[index].append((source, monomial))
        monomials: dict[Monomial, int] = {}
        places, slopes = [], []
        for column, term in enumerate(terms):
            for index, inner, slope in gradient(term, self.states, self.variables):
                slope = self._numbers([slope])[0] if isinstance(slope, sympy.Basic) else slope
                for source, monomial in by_state[index]:
                    row = monomials.setdefault(monomial_product(inner, monomial), len(monomials))
                    places.append((row, column, source))
                    slopes.append(slope)
        rows, columns, sources = np.array(places, int).reshape(-1, 3).T
        parts = self.values[sources] * slopes
        return tuple(array[parts != 0] for array in (rows, columns, sources, parts))

    def trimmings(self, covariance: np.ndarray | None) -> Iterator[Bool[np.ndarray, " terms"]]:
        """Which terms to keep: all, then all but one of the weakest, then ever fewer."""
        yield np.ones(len(self.terms), bool)
        if not self.terms:
            return
        if covariance is None:
            shapes = self._at_points([as_product(monomial) for _, monomial, _ in self.terms])
            sizes = np.abs(self.values) * np.linalg.norm(shapes, axis=1)
            equations = np.array([index for index, _, _ in self.terms])
            doubts = _WEAK_SHARE * np.array([sizes[equations == i].max() for i in equations])
        else:
            slopes = np.zeros((len(self.terms), len(self.constants)))
            for slope, (_, _, coefficient) in zip(slopes, self.terms, strict=True):
                for symbol in coefficient.free_symbols:
                    index = list(self.constants).index(symbol)
                    slope[index] = self._numbers([derivative(coefficient, symbol)])[0]
            sizes = np.abs(self.values)
            doubts = _WEAK_SCORE * np.sqrt(np.abs(np.sum(slopes @ covariance * slopes, axis=1)))
        weak = np.flatnonzero(sizes < doubts)
        weak = weak[np.argsort(sizes[weak] / doubts[weak])]
        counts = np.unique(np.linspace(2, max(weak.size, 2), 5).astype(int))
        for dropped in [*weak[:4], *(weak[:count] for count in counts if count <= weak.size)]:
            yield ~np.isin(np.arange(len(self.terms)), dropped)

    def judge(self, terms: tuple[sympy.Expr, ...], weights: np.ndarray) -> float | None:
        """The defect of the invariant, or None if it depends on those already judged."""
        gradients = [self._at_points([derivative(term, x) for term in terms]) for x in self.states]
        slopes = weights @ np.array(gradients)
        spans = np.array([[np.ptp(self.points[x]) or 1.0] for x in self.states])
        normal = _unit(slopes * spans)
        for earlier in self.normals:
            normal = normal - earlier * np.sum(earlier * normal, axis=0)
        if np.median(np.linalg.norm(normal, axis=0)) < _PARALLEL:
            return None
        self.normals.append(_unit(normal))
        flows = slopes * self._at_points(self.expressions)
        defect = np.linalg.norm(flows.sum(axis=0)) / (np.linalg.norm(abs(flows).sum(axis=0)) or 1)
        return float(defect)


def _unit(vectors: Float[np.ndarray, "states points"]) -> Float[np.ndarray, "states points"]:
    lengths = np.linalg.norm(vectors, axis=0)
    return vectors / np.where(lengths > 0, lengths, 1)
