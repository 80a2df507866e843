"""The facts of a fit, in the user's names: what is printed, drawn, simulated and saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import sympy
from jaxtyping import Float

from ..data.experiment import Experiment
from ..formulas.expand import Summand, total
from ..io.arguments import Source
from ..io.tables.dates import Calendar
from ..models.equations import Equations
from ..search.finding import Explanation, Finding
from .expansion import Expansion


class Outlier(NamedTuple):
    """A measurement that the fit set aside."""

    run: int
    time: float
    state: str
    value: float


class System(NamedTuple):
    """A model with all else that a simulation needs."""

    model: Equations
    time: str
    # The inputs that are the time itself.
    clocks: tuple[str, ...]
    hold: bool
    calendar: Calendar | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A finding with the data that it explains. SymPy works only on what is asked for."""

    # These are for this package's own modules.
    _finding: Finding
    _experiment: Experiment
    _source: Source

    @property
    def model(self) -> Equations:
        """The fitted equinox Module: `model(x)`, or `model(x, u)`, is the derivative."""
        return self._chosen.model

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states, in the order of every array."""
        return self.model.states

    @property
    def size(self) -> int:
        """The number of fitted parameters."""
        return self._chosen.size

    @property
    def score(self) -> float:
        """−2 log of the model's posterior probability, up to a constant that its rivals share."""
        return float(self._chosen.score)

    @property
    def covariance(self) -> Float[np.ndarray, "parameters parameters"]:
        """That of `model.parameters`, in the order of `model.names`."""
        return np.array(self._chosen.covariance)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was read as what, and what is not plain about the noise or the sensors."""
        return (*self._source.notes, *self._chosen.notes)

    @property
    def constants(self) -> dict[str, float]:
        """The value of each named constant."""
        return {name: self.model.constants[name] for name in self._chosen.named}

    @property
    def standard_errors(self) -> dict[str, dict[str, float] | float]:
        """{state: {term: error}}, and the error of each named constant under its name."""
        errors = self._by_term(self._expansion.error)
        return errors | {name: self._expansion.parameter_errors[name] for name in self.constants}

    @property
    def confidence(self) -> dict[str, dict[str, float]]:
        """{state: {term: the probability that it belongs}}."""
        return self._by_term(self._expansion.belief)

    @property
    def invariants(self) -> list[sympy.Expr]:
        """The quantities, given or found, that the model conserves exactly."""
        return list(map(self._expansion.expander.substitute, self.model.invariants))

    @property
    def decreasing(self) -> sympy.Expr | None:
        """The quantity that never rises, if one was given."""
        quantity = self.model.decreasing
        return None if quantity is None else self._expansion.expander.substitute(quantity)

    @property
    def warnings(self) -> dict[str, str]:
        """{kind: a sentence that says what to do next}."""
        return dict(self._chosen.warnings)

    @property
    def skill(self) -> float:
        """R² of forecasts that reach `horizon` ahead."""
        return float(self._chosen.skill)

    @property
    def horizon(self) -> float:
        """How far ahead `skill` was measured, in the data's unit of time."""
        return float(self._chosen.horizon)

    @property
    def noise(self) -> dict[str, float]:
        """The standard deviation of each measured state's noise, apart from `relative_noise`."""
        return self._by_state(self._chosen.noise)

    @property
    def relative_noise(self) -> dict[str, float]:
        """The part of the noise that grows with the signal, as a share of it."""
        return self._by_state(self._chosen.relative_noise)

    @property
    def process_noise(self) -> dict[str, float]:
        """The model's own error in each state: σ in dx = f dt + σ dW."""
        return self._by_state(self._chosen.process_noise)

    @property
    def estimates(self) -> tuple[Float[np.ndarray, "samples states"], ...]:
        """For each run, every state at its times: denoised, and filled in where not measured."""
        return tuple(np.array(states) for states in self._chosen.states)

    @property
    def start(self) -> Float[np.ndarray, " states"]:
        """The estimated first state of the first run."""
        return np.array(self._chosen.states[0][0])

    @property
    def outliers(self) -> list[Outlier]:
        """The measurements that were set aside."""
        runs = self._experiment.runs
        return [
            Outlier(run, runs[run].ts.item(row), self.states[state], runs[run].xs.item(row, state))
            for run, row, state in self._chosen.outliers
        ]

    @property
    def rivals(self) -> tuple[Self, ...]:
        """A report on each of the nearest other models, by rising size."""
        others = [rival for rival in self._finding.rivals if rival is not self._chosen]
        models = sorted([self._chosen, *others], key=lambda one: one.size)
        findings = (Finding(one, tuple(m for m in models if m is not one)) for one in models)
        return tuple(replace(self, _finding=f) for f in findings if f.chosen is not self._chosen)

    def to_sympy(self, *, clip_roots: bool = False) -> dict[str, sympy.Expr]:
        """Each state's first derivative, with numbers in place of the constants.

        `clip_roots` writes sqrt(x) as sqrt(Max(x, 0)), which is what the model computes.
        """
        if clip_roots:
            return self.model.to_sympy(clip_roots=True)
        return {state: total(terms) for state, terms in self._expansion.terms.items()}

    @property
    def _chosen(self) -> Explanation:
        return self._finding.chosen

    @cached_property
    def _expansion(self) -> Expansion:
        """The model as terms, from which the equations and their errors are read."""
        return Expansion(self._chosen, self._experiment)

    def _by_term(self, measure: Callable[[Summand], float]) -> dict[str, dict[str, float]]:
        system = self._expansion.terms
        return {state: {str(t.factor): measure(t) for t in system[state]} for state in system}

    def _by_state(self, values: Float[np.ndarray, " states"]) -> dict[str, float]:
        pairs = zip(self.states, np.asarray(values).tolist(), strict=True)
        return {state: value for state, value in pairs if not np.isnan(value)}


def system_of(summary: Summary) -> System:
    """The chosen model, with its inputs read as the fit read them."""
    source, hold = summary._source, summary._experiment.trajectory.hold
    return System(summary.model, source.time, source.clocks, hold, source.calendar)
