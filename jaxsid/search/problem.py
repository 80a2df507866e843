"""A space of models on a grid of measurements, with the scales that give every tolerance units."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import sympy
from jaxtyping import Bool, Float, Int

from ..data.experiment import Experiment
from ..data.first_look import FirstLook, long_pauses, look_at
from ..data.grid import Grid, to_grid
from ..likelihood.estimation import Point
from ..likelihood.noise import Noise, Signal
from ..likelihood.observation import Observation
from ..likelihood.tails import SIZES
from ..models.space import ModelSpace
from ..models.terms import Constant

# Nodes to a piece. Records of any length are padded to whole pieces and share their compilations.
PIECE = 256
PerState = Float[np.ndarray, " dim"]


@dataclass(frozen=True)
class Sensor:
    """Sensors with dynamics of their own: one more state for each measured one."""

    kind: str
    # What each column of the data reads, and the derivative of each new state.
    readings: tuple[sympy.Expr, ...]
    rates: dict[sympy.Symbol, sympy.Expr]
    # By the measured state that each describes.
    constants: dict[int, Constant]


@dataclass(frozen=True, eq=False)
class Problem:
    """What every fit of one record shares. Arrays by state include those of the sensor."""

    space: ModelSpace
    experiment: Experiment
    # Without padding.
    grid: Grid
    columns: tuple[FirstLook, ...]
    scale: PerState
    # The typical angular frequency of each state, and its root mean square.
    rates: PerState
    magnitude: PerState
    # States that are neither measured nor a measured one's velocity, and those of known start.
    hidden: Bool[np.ndarray, " dim"]
    known: Bool[np.ndarray, " dim"]
    sensor: Sensor | None = None
    # Errors below this share of a state's spread do not count. No sensor resolves a millionth.
    resolution: float = 1e-6

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """The number of measurements of each state."""
        return self.grid.observed.sum(0)

    @functools.cached_property
    def rows(self) -> int:
        """The number of measurements."""
        return int(self.counts.sum())

    @functools.cached_property
    def rate(self) -> float:
        """The typical angular frequency of the measured states."""
        return float(np.exp(np.log(self.rates[: len(self.counts)][self.counts > 0]).mean()))

    @functools.cached_property
    def step(self) -> float:
        """The usual time between two samples."""
        steps = np.diff(np.cumsum(self.grid.steps)[self.grid.sampled])
        return float(np.median(steps[steps > 0]))

    @functools.cached_property
    def clock(self) -> Float[np.ndarray, " nodes"]:
        """The time since the start of the run, pauses included."""
        grid, record = self.grid, self.experiment.trajectory
        began = record.ts[np.searchsorted(record.run, record.run)]
        elapsed, sample = np.cumsum(grid.steps), np.cumsum(grid.sampled) - grid.sampled
        return (record.ts - began - elapsed[grid.sampled])[sample] + elapsed

    @functools.cached_property
    def padded(self) -> Grid:
        """The grid in whole pieces."""
        return Grid(*(pad(each, edge=each is self.grid.us) for each in self.grid))

    @functools.cached_property
    def run(self) -> Int[np.ndarray, " nodes"]:
        """The index of each node's run."""
        return np.cumsum(self.grid.first) - 1

    @functools.cached_property
    def observation(self) -> Observation:
        """The sensors' habits on the padded grid, and the prior of each first state."""
        grid = self.padded
        repeats, steady = np.ones(grid.ys.shape), np.zeros(grid.ys.shape)
        for state, column in enumerate(self.columns):
            slight = 1e-2 * column.variance + 1e-12 * column.scale**2
            steady[grid.sampled, state] = column.steady * slight
            if column.variance < 3 * column.rounding:
                # A streak of equal readings is worth three: its two ends and its level.
                seen = grid.observed[:, state]
                streak = np.cumsum(np.diff(grid.ys[seen, state], prepend=np.nan) != 0)
                repeats[seen, state] = np.maximum(np.bincount(streak)[streak] / 3, 1)
        low, high = np.transpose([column.limits for column in self.columns])
        clipped = ((grid.ys == high).astype(int) - (grid.ys == low)) * grid.observed
        spread = 10 * self.scale**2
        habits = (each if each.any() else None for each in (clipped, steady))
        return Observation(spread * ~self.known, spread, repeats, *habits)

    @functools.cached_property
    def ordinary(self) -> Bool[np.ndarray, "nodes outputs"]:
        """The measurements on the padded grid whose innovations should be plain noise."""
        return self.observation.counted(self.padded) & ~self.padded.fresh[:, None]

    @functools.cached_property
    def limits(self) -> dict[str, tuple]:
        """The least noise. And the most: left to wander, a hidden state would explain anything."""
        rounding = np.sqrt([column.rounding for column in self.columns])
        most = np.where(self.hidden, self.scale * np.sqrt(1e-3 * self.rate), np.inf)
        least = np.maximum(self.resolution * self.scale[: len(rounding)], rounding)
        return {"measurement": (least, np.inf), "process": (0, most)}

    def rises(self, values: Float[np.ndarray, " nodes"]) -> bool:
        """Whether the values rise with every step, as time does."""
        return bool((np.diff(values)[self.grid.steps[1:] > 0] > 0).all())

    def with_hold(self, hold: bool) -> "Problem":
        """The same problem with its inputs held between samples, or not."""
        record = self.experiment.trajectory.replace(hold=hold)
        parts = np.diff(np.flatnonzero(self.grid.sampled), prepend=-1)
        grid = self.grid._replace(us=to_grid(record).divided(parts)[0].us)
        return replace(self, experiment=replace(self.experiment, trajectory=record), grid=grid)


def pad(array: np.ndarray, edge: bool = True, length: int = PIECE) -> np.ndarray:
    """One row for each node, extended to whole pieces by its last row or else by zeros."""
    rest = np.repeat(array[-1:], -len(array) % length, axis=0)
    return np.concatenate([array, rest if edge else np.zeros_like(rest)])


def first_problem(
    space: ModelSpace, experiment: Experiment, start: dict[str, float]
) -> tuple[Problem, Point]:
    """The problem, and the states and noise that the measurements alone suggest."""
    grid, place = to_grid(experiment.trajectory), experiment.states.index
    columns = tuple(look_at(grid, state) for state in range(len(space.states)))
    looks = map(np.transpose, zip(*columns, strict=True))
    xs, suspect, scale, variance, relative, _, speed, _, _ = looks
    seen = grid.observed.any(0)
    rates = np.where(seen, speed / scale, (speed / scale)[seen].max())
    rates = np.maximum(rates, 1 / np.bincount(np.cumsum(grid.first), grid.steps).max())
    hidden, moves = ~seen, np.where(grid.first[:, None], 0, np.diff(xs, axis=0, prepend=xs[:1]))
    positions = {place(x): place(v) for x, v in experiment.velocities.items()}
    for position, velocity in positions.items():
        if not seen[velocity]:
            rise, span = (each + np.roll(each, -1) for each in (moves[:, position], grid.steps))
            xs[:, velocity] = rise / np.where(span > 0, span, np.inf)
            hidden[velocity] = hidden[position]
            scale[velocity], rates[velocity] = rates[position] * scale[position], rates[position]
    for name, value in start.items():
        xs[grid.first | hidden[place(name)], place(name)] = value
    known = np.isin(experiment.states, [*start])
    grid = grid.restarted(long_pauses(grid, xs[:, seen] / scale[seen]))
    magnitude = np.hypot(xs.mean(0), scale)
    problem = Problem(space, experiment, grid, columns, scale, rates, magnitude, hidden, known)

    least = problem.limits["measurement"][0]
    variance = np.clip(np.where(variance > 0, variance, 1e-4 * scale**2), least**2, scale**2)
    # The model's error starts as large as the noise, or as a hundredth of the signal's own steps.
    strides = (np.diff(xs, axis=0)[~grid.first[1:]] ** 2).mean(0)
    process = np.maximum(variance, 1e-2 * strides) / problem.step
    process[[*positions]] = 0
    outlying = np.log1p(np.where(suspect, (grid.ys - xs) ** 2 / (variance + relative * xs**2), 1))
    tails = np.append(1, np.full(len(SIZES) - 1, suspect.mean() / 4)) if suspect.any() else None
    relative = seen * np.sqrt(np.maximum(relative, 0.01 * variance / magnitude**2))
    noise = Noise(np.sqrt(variance), np.sqrt(process), relative, tails=tails)
    xs = pad(xs)
    return problem, Point(xs, np.zeros(0), noise, 0 * xs, Signal(xs, 0 * xs, 0 * xs, pad(outlying)))
