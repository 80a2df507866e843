"""One choice of terms, fitted until it settles, and the comparison of two such fits."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import sympy
from jaxtyping import Float

from ..numerics.least_squares import solve_triangle
from ..solvers.iteration import SETTLED, Estimate, Proposal, begin, improve, trust_box
from ..solvers.whitening import Corrected, Point
from .pricing import coefficient_scales, price_of
from .record import Record
from .structure import Structure
from .terms import ProgramField, Term, Vector, assemble

_ITERATIONS = 40
# The spread of the prior that anchors each step of a constant, in units of its size.
_LOOSEST = 10.0
# A fit that is still unsettled this far above its lowest deviance is erratic.
_RUNAWAY = 20.0
# In standard deviations of the noise.
_NEAR_ZERO = 4.0
# The share of its highest value by which a hidden level may dip below zero.
_SUNK = 0.02
# Noise with this share of both a state's square and its variance is heavy.
_HEAVY = 0.02

_solve = jax.jit(solve_triangle)


@dataclass(frozen=True, eq=False)
class Fit:
    """A model with its states and noise levels. Its parameters are coefficients, then constants."""

    structure: Structure
    record: Record
    terms: tuple[Term, ...]
    constants: tuple[sympy.Symbol, ...]
    field: ProgramField
    estimate: Estimate
    covariance: Float[np.ndarray, "width width"]
    # Of the whitened columns and the misfit.
    triangle: Float[np.ndarray, "width+1 width+1"]
    corrected: Corrected
    # The filter's covariance and mean at the last node.
    end: tuple[np.ndarray, np.ndarray]
    # The steps ignore how the parameters shape the filter, and so may run off uphill. The states
    # then bend to fit any field, and the deviance means nothing.
    erratic: bool = False
    # What the deviance owes to a last step that was taken back, if the fit did not settle.
    unearned: float = 0.0
    # The fit by shooting whose parameters and states replaced the likelihood's here, if any.
    shot: "Fit | None" = None

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.terms) + len(self.constants)

    @property
    def stalled(self) -> bool:
        """Whether the steps ended far from any optimum, where standard errors mean nothing."""
        return self.unearned > _RUNAWAY

    @property
    def polynomial(self) -> bool:
        """Whether the function of every term is a monomial."""
        return all(term.function.is_polynomial() for term in self.terms)

    @functools.cached_property
    def values(self) -> dict[Any, float]:
        """The coefficient of each term and the value of each constant."""
        return dict(
            zip((*self.terms, *self.constants), self.estimate.parameters.tolist(), strict=False)
        )

    @property
    def xs(self) -> Float[np.ndarray, "nodes dim"]:
        """The estimated states, without padding."""
        return np.asarray(self.estimate.xs[: len(self.record)])

    @functools.cached_property
    def visited(self) -> dict[sympy.Symbol, np.ndarray]:
        """The values that each variable takes, but zero where only noise takes a state below."""
        noise, xs = _NEAR_ZERO * np.sqrt(self.estimate.noise[0]), self.xs
        level = (xs.min(0) > -noise) & (xs.max(0) > 2 * noise)
        columns = np.hstack([np.where(level, np.maximum(xs, 0), xs), self.record.mesh.us[:, 2]]).T
        return dict(zip(self.structure.variables, np.ascontiguousarray(columns), strict=True))

    @property
    def everywhere(self) -> dict[Any, Any]:
        """`visited` and the constants: all that a formula of this fit can need."""
        return self.visited | {symbol: self.values[symbol] for symbol in self.constants}

    @functools.cached_property
    def loose_states(self) -> set[int]:
        """States whose process noise does the work of two parameters or more."""
        return set(np.flatnonzero(self._freedom > 2).tolist())

    @property
    def _freedom(self) -> np.ndarray:
        """In each run, chance gives process noise some work, and it adds up as chance does."""
        work = np.asarray(self.estimate.noise[2] * self.corrected.pulls[1, 2])
        return work / np.sqrt(self.record.sizes.starts)

    @property
    def heavy(self) -> bool:
        """Whether noise that grows with the signal is large enough to excuse a real misfit."""
        record, (fixed, growing, _) = self.record, np.asarray(self.estimate.noise)
        least = np.maximum(fixed, _HEAVY * record.scale**2)
        return bool(((growing > _HEAVY) & (growing * record.sizes.magnitude > least)).any())

    @property
    def deviance(self) -> float:
        """−2 log of the marginal likelihood."""
        return float(self.estimate.deviance)

    @functools.cached_property
    def price(self) -> float:
        """What the model costs for its complexity."""
        return self.price_of(
            self.terms, self.estimate.parameters, self.triangle[:, : self.size], self.constants
        )

    def price_of(
        self,
        terms: Sequence[Term],
        coefficients: Any,
        design: np.ndarray,
        constants: Sequence[sympy.Symbol],
    ) -> float:
        """The price of a model near this one. `design` has columns for `terms` and `constants`."""
        structure, values = self.structure, self.values
        inside = {
            s: values.get(s, structure.constants[s].guess) for s in constants_of(structure, terms)
        }
        scales = coefficient_scales(structure, self.record, self.xs, terms, inside)
        ranges = [max(abs(inside[s]), min(structure.constants[s].reach, 1)) for s in constants]
        return price_of(
            structure,
            self.record.rows,
            terms,
            coefficients[: len(terms)],
            np.append(scales, ranges),
            design,
        )

    @functools.cached_property
    def _correlations(self) -> Float[np.ndarray, " dim"]:
        innovations = np.asarray(self.corrected.innovations)[self.record.at_samples]
        pairs = zip(innovations.T, self.record.used.T, strict=True)
        return np.array([_correlation_time(series[used]) for series, used in pairs])

    @property
    def correlation(self) -> float:
        """How many innovations carry the information of one: 1 unless they are correlated."""
        return float(self._correlations.max())

    @functools.cached_property
    def settled_misfit(self) -> float:
        """The misfit of the equations that already leave only noise, which no term will lower."""
        loose = np.isin(np.arange(len(self.record.scale)), [*self.loose_states])
        if not self.record.sizes.counts[loose].all():
            return 0.0
        right = ~loose & (self._correlations == 1)
        return float((np.asarray(self.corrected.innovations)[:, right] ** 2).sum())

    def evidence(self, terms: Iterable[Term]) -> tuple[float, int]:
        """What the evidence on these terms is divided by, and how many measurements give it.

        A mistaken equation leaves correlated innovations, which overstate the evidence for any
        patch. The full discount would also hide the first steps towards the right equation.
        """
        counts = np.asarray(self.record.sizes.counts)
        states = sorted({state for term in terms for state, _ in term.vector})
        if not states or not counts[states].all():
            return self.correlation**0.5, self.record.rows
        return float(self._correlations[states].max()) ** 0.5, int(counts[states].sum())

    @functools.cached_property
    def imperfect(self) -> bool:
        """Whether the data clearly show an error of the model's own."""
        return self.correlation > 1 or bool((self._freedom > 6).any())

    @property
    def _cost(self) -> float:
        """The price, plus Occam's factor for process noise, which an exact model does without."""
        return self.price + 2 * float(np.log1p(self._freedom).sum())

    def excess(self, other: "Fit") -> float:
        """How much worse this fit scores than `other`, by the closer one's `evidence`."""
        if not np.isfinite(self.deviance + other.deviance) or not np.isfinite(
            self.price + other.price
        ):
            return -np.inf if np.isfinite(self.deviance) and np.isfinite(self.price) else np.inf
        closer = min(self, other, key=lambda fit: fit.deviance)
        discount, _ = closer.evidence({*self.terms} ^ {*other.terms})
        return (self.deviance - other.deviance) / discount + self._cost - other._cost


def _correlation_time(series: np.ndarray) -> float:
    """1 + 2 Σ autocorrelations, up to the first that is not significantly positive."""
    # Innovations far below their unit variance are round-off, and their pattern is of no account.
    count, total = len(series), max(series @ series, len(series))
    if count < 8 or not series[1:] @ series[:-1] > 3.3 * total / np.sqrt(count):
        return 1.0
    spectrum = np.abs(np.fft.rfft(series, 2 * count)) ** 2
    correlations = np.fft.irfft(spectrum)[1:count] / total
    return 1 + 2 * correlations[: np.argmax(correlations < 1 / np.sqrt(count))].sum()


def constants_of(structure: Structure, terms: Sequence[Term]) -> tuple[sympy.Symbol, ...]:
    """The constants that a model with these terms has to fit."""
    symbols: set[Any] = set().union(
        *(term.symbols for term in terms), *(entry.free_symbols for _, entry in structure.offset)
    )
    return tuple(sorted(symbols.difference(structure.variables), key=lambda symbol: symbol.name))


def under_roots(structure: Structure, terms: Sequence[Term]) -> np.ndarray:
    """For each state, whether a model with these terms takes a root of it."""
    bases = set().union(*map(_root_bases, [structure.offset, *(term.vector for term in terms)]))
    return np.array([state in bases for state in structure.states])


@functools.lru_cache(maxsize=1 << 14)
def _root_bases(vector: Vector) -> set[Any]:
    powers = (power for _, entry in vector for power in entry.atoms(sympy.Pow))
    return {power.base for power in powers if not power.exp.is_Integer}


def settle(
    structure: Structure,
    record: Record,
    values: Mapping[Any, float],
    xs: Float[np.ndarray, "nodes dim"],
    noise: Float[np.ndarray, "3 dim"],
    *,
    hindsight: np.ndarray | None = None,
    iterations: int = _ITERATIONS,
    hopeless: float = np.inf,
) -> Fit:
    """Fit the terms among the keys of `values`. Give up if the deviance stays above `hopeless`."""
    terms = tuple(key for key in values if isinstance(key, Term))
    constants = constants_of(structure, terms)
    field = assemble(
        structure.states, structure.inputs, structure.offset, terms, constants, tight=record.large
    )
    known = [structure.constants[symbol] for symbol in constants]
    width = field.columns.shape[1]

    def padded(for_terms: list[float], for_constants: list[float]) -> np.ndarray:
        return np.array(for_terms + for_constants + [0.0] * (width - len(terms) - len(known)))

    lower = padded([0 if t.direction.damping else -np.inf for t in terms], [c.lower for c in known])
    upper = padded([np.inf] * len(terms), [constant.upper for constant in known])
    reach = padded([np.inf] * len(terms), [constant.reach for constant in known])
    parameters = padded(
        [values[term] for term in terms],
        [values.get(symbol, c.guess) for symbol, c in zip(constants, known, strict=True)],
    )
    keep = np.arange(width) < len(terms) + len(known)

    def solve(triangle: Any, parameters: Any, free: np.ndarray, box: tuple[Any, Any]) -> Proposal:
        # Constants that the data cannot separate would otherwise run off together.
        anchors = np.where(keep, 1 / (_LOOSEST * (np.abs(parameters) + reach) + 1e-300), 0)
        anchored = np.vstack([triangle, np.eye(width, width + 1) * anchors[:, None]])
        change, covariance, result = _solve(anchored, free, *box)
        return Proposal(change, covariance, free, result)  # type: ignore[arg-type]

    def propose(triangle: Any, parameters: Any) -> Proposal:
        return solve(triangle, parameters, keep, trust_box(parameters, lower, upper, reach))

    on_device, xs = jax.device_put(field), record.pad(xs)
    point: Any = (
        xs,
        np.clip(parameters, lower, upper),
        noise,
        0 * xs if hindsight is None else hindsight,
    )
    estimate, count = begin(Point(*point)), 0
    # Each state brings noise levels that creep towards their best.
    settled = SETTLED * max(len(record.scale) / 4, 1)
    last: Any = None
    lowest = np.inf
    for count in range(1, iterations + 1):
        estimate, *_ = step = improve(on_device, record.pieces, record.sizes, estimate, propose)
        if count == 1 or math.isfinite(estimate.deviance):
            last = step
        if count > 2:
            lowest = min(lowest, last[0].deviance)
        stuck = not estimate.shift.any() and not math.isfinite(estimate.deviance)
        lost = count > 2 and estimate.deviance - hopeless > 8 * estimate.unrest
        if stuck or lost or estimate.unrest < settled:
            break
    unchecked = not math.isfinite(estimate.deviance) or estimate.unrest > 5 * settled
    estimate, proposal, whitened, corrected = last
    unearned = 0.0
    if unchecked and count > 1:
        target, design = whitened.triangle[:, -1], whitened.triangle[:, :-1]
        unearned = float(target @ target - ((target - design @ proposal.change) ** 2).sum())
        # The last step was never checked, and may have left the field's domain.
        estimate = estimate._replace(
            xs=estimate.xs - estimate.shift,
            parameters=estimate.parameters - estimate.change,
            shift=0 * estimate.shift,
        )
    room = np.minimum(estimate.parameters - lower, upper - estimate.parameters)
    inside = keep & (room > 1e-9 * np.abs(estimate.parameters))
    if not proposal.covariance.diagonal()[inside].all():
        # A parameter that only the length of the last step held back is not known exactly.
        endless = np.full(width, np.inf)
        proposal = solve(whitened.triangle, estimate.parameters, inside, (-endless, endless))
    # Below zero a root is flat, and nothing measured would pull a hidden state back.
    levels = np.asarray(estimate.xs)[:, record.hidden & under_roots(structure, terms)]
    sunk = bool((levels.min(0) < -_SUNK * levels.max(0)).any())
    end = np.asarray(whitened.covariance), np.asarray(whitened.mean)
    return Fit(
        structure,
        record,
        terms,
        constants,
        field,
        estimate,
        np.asarray(proposal.covariance),
        np.asarray(whitened.triangle),
        corrected,
        end,
        erratic=bool(unchecked and estimate.deviance > lowest + _RUNAWAY) or sunk,
        unearned=unearned,
    )


def refit(
    fit: Fit, coefficients: Mapping[Term, float], noise: np.ndarray | None = None, **options: Any
) -> Fit:
    """Other terms on the same record, starting from the states and constants of `fit`."""
    values = {**coefficients, **{symbol: fit.values[symbol] for symbol in fit.constants}}
    if noise is None:
        noise, options["hindsight"] = np.asarray(fit.estimate.noise), fit.estimate.hindsight
    return settle(fit.structure, fit.record, values, fit.xs, noise, **options)
