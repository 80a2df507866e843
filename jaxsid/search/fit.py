"""A fitted choice of terms: what it shows of its record, and how two fits compare."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from jaxtyping import Float

from ..solvers.iteration import Estimate
from ..solvers.whitening import Corrected
from .pricing import coefficient_scales, price_of
from .record import Record
from .structure import Structure
from .terms import ProgramField, Term

# A fit whose next step still promises this much deviance has stalled.
_STALLED = 20.0
# A state this many standard deviations of the noise below zero may truly be zero.
_NEAR_ZERO = 4.0
# Noise with this share of both a state's square and its variance is heavy.
_HEAVY = 0.02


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
        return self.unearned > _STALLED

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
    def usual_variances(self) -> Float[np.ndarray, " dim"]:
        """The variance of a measurement of each state, at that state's usual size."""
        fixed, growing, _ = np.asarray(self.estimate.noise)
        return fixed + growing * np.asarray(self.record.sizes.magnitude)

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
