"""One choice of terms, fitted: its parameters, states and noise, and its score."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import sympy
from jaxtyping import Bool, Float

from ..formulas.evaluate import evaluate
from ..likelihood.estimation import Bounds, Estimate, Point, StateSpace
from ..likelihood.noise import MEASUREMENT, PROCESS
from ..likelihood.program_field import assemble
from ..models.terms import Constant, Term, Vector
from ..numerics.compilation import stage
from ..numerics.gauss_newton import GaussNewton
from ..numerics.status import Result
from ..solvers.rounds import CHANCE_WORK
from .prior import TermPrices, log_widths
from .problem import PIECE, Problem, pad

# The coefficient of each term, and the value of each constant's symbol.
Values = dict[Term | sympy.Symbol, float]
# A change in the deviance that no decision hangs on.
SETTLED = 0.2
_PROBES = 256
# About one sensor in twenty has dynamics of a given kind that matter.
_SENSOR_PRICE = 6.0
_rates = stage(lambda field, *point: field.rates(*point))


@dataclass(frozen=True, eq=False)
class Fit:
    """A model with its states and noise. The parameters are coefficients, then constants.

    Attributes:
        chance_work: The degrees of freedom that process noise takes up in a run by chance.
        plain_work: With this many, it plainly stands in for something.
        plain_correlation: So does a correlation time of the innovations of this many samples.
        usual_terms: Most laws have no more terms in one equation.
    """

    chance_work: ClassVar[float] = CHANCE_WORK
    plain_work: ClassVar[float] = 15
    plain_correlation: ClassVar[float] = 1.5
    usual_terms: ClassVar[int] = 5

    problem: Problem
    terms: tuple[Term, ...]
    constants: tuple[Constant, ...]
    system: StateSpace
    estimate: Estimate
    result: Result

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.terms) + len(self.constants)

    @property
    def point(self) -> Point:
        """The states, parameters and noise, with their padding."""
        return self.estimate.point

    @functools.cached_property
    def values(self) -> Values:
        """Each parameter by its term or symbol."""
        keys = (*self.terms, *(constant.symbol for constant in self.constants))
        return dict(zip(keys, self.point.parameters.tolist(), strict=False))

    @property
    def xs(self) -> Float[np.ndarray, "nodes dim"]:
        """The estimated states, the sensor's among them."""
        return self.point.xs[: len(self.problem.grid.steps)]

    @functools.cached_property
    def visited(self) -> dict[sympy.Symbol, np.ndarray]:
        """The values that each variable takes, but zero where only noise takes a state below."""
        space, noise = self.problem.space, 4 * self.point.noise.measurement
        xs = self.xs[:, : len(space.states)]
        level = (xs.min(0) > -noise) & (xs.max(0) > 2 * noise)
        columns = np.hstack([np.where(level, np.maximum(xs, 0), xs), self.problem.grid.us[:, 2]]).T
        return dict(zip(space.variables, np.ascontiguousarray(columns), strict=True))

    @functools.cached_property
    def numbers(self) -> dict[sympy.Symbol, float]:
        """The value of every constant that a formula of this fit, or of its space, may hold."""
        guesses = {s: constant.guess for s, constant in self.problem.space.constants.items()}
        return guesses | {c.symbol: self.values[c.symbol] for c in self.constants}

    @functools.cached_property
    def probes(self) -> dict[sympy.Symbol, np.ndarray]:
        """`visited`, at a few samples spread over the record."""
        nodes = np.flatnonzero(self.problem.grid.sampled)
        return {z: data[nodes[:: 1 + len(nodes) // _PROBES]] for z, data in self.visited.items()}

    def paces(self, squares: Float[np.ndarray, "terms states"]) -> Float[np.ndarray, "terms 2"]:
        """How fast terms with these mean squares move the states, as the prior measures it."""
        problem, dim = self.problem, squares.shape[1]
        speeds = problem.rates * np.stack([problem.scale, problem.magnitude])
        return np.sqrt(squares @ speeds.T[:dim] ** -2 + 1e-150)

    def mean_squares(self, vectors: Sequence[Vector]) -> Float[np.ndarray, "vectors states"]:
        """Of each entry, along the fit's states."""
        squares = np.zeros((len(vectors), len(self.problem.space.states)))
        places = [(index, row) for index, vector in enumerate(vectors) for row, _ in vector]
        entries = (entry for vector in vectors for _, entry in vector)
        table = evaluate(entries, self.probes | self.numbers, np)
        for place, values in zip(places, table, strict=True):
            squares[place] = values @ values / len(values)
        return squares

    @functools.cached_property
    def freedom(self) -> dict[str, np.ndarray]:
        """For each noise level, the number of degrees of freedom that it takes up."""
        return {name: self.estimate.freedom(name) for name in self.point.noise.levels}

    @functools.cached_property
    def loose(self) -> Bool[np.ndarray, " dim"]:
        """The states whose process noise does more work than chance gives it."""
        return self._work > self.chance_work

    @functools.cached_property
    def _work(self) -> Float[np.ndarray, " dim"]:
        # In each run chance gives process noise some work, which adds up as chance does.
        problem, work = self.problem, sum(self.freedom.get(name, 0) for name in PROCESS)
        own = np.arange(len(problem.scale)) < len(problem.space.states)
        return work * own / np.sqrt(problem.grid.fresh.sum())

    @functools.cached_property
    def outlying(self) -> Bool[np.ndarray, "nodes outputs"]:
        """The measurements off by five times the usual noise, which the fit all but ignores."""
        signal, observed = self.point.signal, self.problem.padded.observed
        if self.point.noise.tails is None or signal is None:
            return np.zeros_like(observed)
        return observed & (signal.outlying > np.log1p(25))

    @functools.cached_property
    def correlation(self) -> float:
        """How many innovations carry the information of one: 1 unless they are correlated."""
        sensors = zip(self.estimate.smoothed.innovations.T, self.problem.ordinary.T, strict=True)
        return max(correlation_time(series[rows]) for series, rows in sensors)

    @property
    def correlated(self) -> bool:
        """Whether the innovations plainly follow each other."""
        return self.correlation > self.plain_correlation

    @property
    def imperfect(self) -> bool:
        """Whether the data plainly show an error of the model's own."""
        return self.correlated or bool((self._work > self.plain_work).any())

    @property
    def long(self) -> bool:
        """Whether some direction has more terms than most laws do."""
        counts = Counter(term.direction for term in self.terms)
        return max(counts.values(), default=0) > self.usual_terms

    @property
    def deviance(self) -> float:
        """−2 log likelihood, with the noise levels at their restricted maximum."""
        deviance = float(self.estimate.objective) - self.size
        return deviance if np.isfinite(deviance) else np.inf

    def score(self, temperature: float = 1.0) -> float:
        """deviance / temperature + price: −2 log of the posterior probability, up to a constant."""
        if temperature not in self._scores:
            usable = np.isfinite(self.deviance + self.estimate.filtered.triangle).all()
            score = self.deviance / temperature + self.price(temperature) if usable else np.inf
            self._scores[temperature] = score if np.isfinite(score) else np.inf
        return self._scores[temperature]

    def price(self, temperature: float = 1.0) -> float:
        """What the terms, the parameters and the noise cost."""
        return self.occam(temperature) + self._structure_price + self._rest_price

    def occam(self, temperature: float, as_constants: bool = False) -> float:
        """−2 log of Occam's factor, if need be with the coefficients priced as constants are."""
        design = self.estimate.filtered.triangle[:, : self.size]
        lengths = np.linalg.norm(design, axis=0) + 1e-150
        gram = (design / lengths).T @ (design / lengths) + 1e-13 * np.eye(self.size)
        variances = np.abs(inverse_or_nan(gram).diagonal()) * temperature / lengths**2
        log_determinant = np.linalg.slogdet(gram)[1] + np.log(lengths**2 / temperature).sum()
        return float(log_determinant + self._widths(variances, as_constants).sum())

    def price_of(self, some: Bool[np.ndarray, " parameters"]) -> float:
        """What the prior charges for some of the parameters, with the terms among them."""
        others = TermPrices(self.terms)(np.flatnonzero(~some[: len(self.terms)])[None])[0]
        widths = self._widths(self.estimate.covariance.diagonal()[: self.size], False)
        return float(self.term_price - others + widths[some].sum())

    def _widths(self, variances: np.ndarray, as_constants: bool) -> np.ndarray:
        paces = np.vstack([self._paces, np.ones((len(self.constants), 2))])
        of_terms = [2 * abs(self.values[term]) * as_constants for term in self.terms]
        of_constants = [prior_width(c, self.values[c.symbol]) for c in self.constants]
        values = self.point.parameters[: self.size]
        return log_widths(values, variances, paces, np.array(of_terms + of_constants))

    @functools.cached_property
    def _scores(self) -> dict[float, float]:
        return {}

    @functools.cached_property
    def _paces(self) -> Float[np.ndarray, "terms 2"]:
        return self.paces(self.mean_squares([term.vector for term in self.terms]))

    @functools.cached_property
    def term_price(self) -> float:
        """What the choice of terms costs, whatever their coefficients."""
        return float(TermPrices(self.terms)(np.arange(len(self.terms))[None])[0])

    @functools.cached_property
    def _structure_price(self) -> float:
        """The terms, and Occam's factor for each part of the noise beyond a plain one."""
        price, starts = self.term_price, self.problem.grid.fresh.sum()
        parts = [self.freedom[name] for name in MEASUREMENT if name in self.freedom]
        price += (np.log1p(parts).sum(0) - np.log1p(np.max(parts, axis=0))).sum()
        for work in (self.freedom[name] for name in PROCESS if name in self.freedom):
            # A random walk would explain any slow change, so having one is priced as a term is.
            price += (2 * np.log1p(work) + 6 * work**2 / (9 * starts + work**2)).sum()
        if (tails := self.point.noise.tails) is not None:
            price += np.log1p(self.problem.rows * tails[1:]).sum()
        return price + self.problem.space.price + _SENSOR_PRICE * bool(self.problem.sensor)

    @functools.cached_property
    def _rest_price(self) -> float:
        """What the prior of the first states gains: a third of driven experiments begin at rest."""
        problem, smoothed = self.problem, self.estimate.smoothed
        first = np.flatnonzero(problem.grid.first)
        speeds = np.abs(smoothed.rate[first]) / (problem.rates * problem.scale)
        if not problem.space.inputs or problem.sensor or not speeds.max() < 0.3:
            return 0.0
        starts = pad(self.xs[first]), pad(problem.grid.us[first, 2])
        jets = map(np.asarray, _rates(self.system.field, self.point.parameters, *starts))
        evidence = np.log(1 / 3)
        for rate, jacobian, columns, variance in zip(*jets, smoothed.variance[first], strict=False):
            # The field at the start is zero, within what the parameters and the start leave open.
            spread = columns @ self.estimate.covariance @ columns.T + 1e-300 * np.eye(len(rate))
            spread += jacobian * variance @ jacobian.T
            flat = np.log(10 * problem.scale**2).sum() + 2 * np.linalg.slogdet(jacobian)[1]
            at_rest = np.linalg.slogdet(spread)[1] + rate @ inverse_or_nan(spread) @ rate
            evidence += (flat - at_rest) / 2
        return -2 * float(np.logaddexp(np.log(2 / 3), np.nan_to_num(evidence, nan=-np.inf)))

    def refit(
        self, values: Values, point: Point | None = None, problem: Problem | None = None, **how: Any
    ) -> "Fit":
        """Other terms, starting from this fit's states, noise and constants unless given."""
        return fit_terms(problem or self.problem, self.numbers | values, point or self.point, **how)


def inverse_or_nan(matrices: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch n n"]:
    """NaN for a singular matrix, which gives its model no score and leaves the others theirs."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(matrices).sign == 0
        return np.linalg.inv(np.where(singular[..., None, None], np.nan, matrices))


def prior_width(constant: Constant, value: float) -> float:
    """The w of a constant's prior, which is about uniform over two decades."""
    return 2 * max(abs(value), constant.reach)


def constants_of(problem: Problem, terms: Iterable[Term]) -> tuple[Constant, ...]:
    """The constants that a model with these terms has to fit."""
    space, found = problem.space, {c.symbol: c for term in terms for c in term.function.constants}
    if space.constants:
        vectors = [space.offset, *(term.vector for term in terms)]
        used = set().union(*(entry.free_symbols for vector in vectors for _, entry in vector))
        found |= {s: constant for s, constant in space.constants.items() if s in used}
    own = sorted(found.values(), key=lambda constant: constant.symbol.name)
    return (*own, *(problem.sensor.constants.values() if problem.sensor else ()))


def fit_terms(
    problem: Problem,
    values: Mapping[Term | sympy.Symbol, float],
    point: Point,
    *,
    tolerance: float = SETTLED,
    steps: int = 40,
    hopeless: float = np.inf,
    held: Iterable[Term | sympy.Symbol] = (),
) -> Fit:
    """Fit the terms among the keys of `values`, from there and the states and noise of `point`.

    The parameters in `held` keep their values. It gives up if the deviance stays above `hopeless`.
    """
    space, sensor = problem.space, problem.sensor
    terms = tuple(key for key in values if isinstance(key, Term))
    constants = constants_of(problem, terms)
    symbols, states, offset = [c.symbol for c in constants], space.states, space.offset
    if sensor:
        offset = (*offset, *enumerate(sensor.rates.values(), len(states)))
        states = (*states, *sensor.rates)
    vectors, readings = [term.vector for term in terms], sensor and sensor.readings
    field = jax.device_put(assemble(states, space.inputs, offset, vectors, symbols, readings))

    table = [(values[t], 0 if t.direction.one_sided else -np.inf, np.inf, np.inf) for t in terms]
    table += [(values.get(c.symbol, c.guess), c.lower, c.upper, c.reach) for c in constants]
    padding = field.field[2].shape[1] - len(table)
    parameters, lower, upper, reach = np.array(table + [(0.0, 0, 0, 0)] * padding).T.copy()
    free = np.array([key not in held for key in (*terms, *symbols)] + [False] * padding)
    record = problem.padded, problem.observation, problem.scale
    bounds = Bounds(free, lower, upper, reach)
    system = StateSpace(field, *record, bounds, problem.limits, length=PIECE)
    # Noise levels creep towards their best, and many states or rows make that show for long.
    tolerance *= max(len(states) / 4, problem.rows / 30_000, 1)
    driver = GaussNewton(tolerance, steps, near=5 * max(tolerance, SETTLED), hopeless=hopeless)
    best, result, _ = system.fit(point._replace(parameters=parameters.clip(lower, upper)), driver)
    return Fit(problem, terms, constants, system, best, Result(int(result)))


def correlation_time(series: np.ndarray) -> float:
    """1 + 2 Σ autocorrelations, or 1 if no sum of the first few is significant."""
    # Innovations far below their unit variance are round-off, and their pattern is of no account.
    count, total = len(series), max(series @ series, len(series))
    if count < 8 or not np.isfinite(total):
        return 1.0
    spectrum = np.abs(np.fft.rfft(series, 2 * count)) ** 2
    sums = np.cumsum(np.fft.irfft(spectrum)[1 : max(count // 10, 2)] / total)
    # The filter can whiten the first lag alone, so every number of lags is tested.
    lags, bar = np.arange(1, len(sums) + 1), 3.5
    # By chance alone a long sum is skewed upwards: Cornish and Fisher's correction.
    skew = 3 * (lags - 1) / np.sqrt(lags * count)
    evidence = sums * np.sqrt(count / lags)
    if not (evidence > bar + skew * (bar**2 - 1) / 6).any():
        return 1.0
    # A decaying correlation goes on for about as long again as it is most significant.
    return float(1 + 2 * sums[: 2 * evidence.argmax() + 2].max())
