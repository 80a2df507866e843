"""What a record shows before any model is fitted: sizes, speeds, and the habits of its sensors.

All of it is a starting point that the likelihood revises, or a scale. It runs on the host.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .grid import Grid, centre_and_scale

Series = Float[np.ndarray, " samples"]
Marked = Bool[np.ndarray, " samples"]
# A step this many times as long as three quarters of all steps is a pause.
_PAUSE = 8


class FirstLook(NamedTuple):
    """One state's measurements at first sight."""

    # The measurements, with gaps and suspects interpolated.
    filled: Series
    # Values that break a smooth course.
    suspect: Marked
    scale: float
    # The variance of the noise is the first, plus the second times the square of the value.
    variance: float
    relative: float
    # The variance that rounding leaves even where values repeat.
    rounding: float
    # The typical size of the derivative.
    speed: float
    # The readings at which the sensor saturates, infinite where it does not.
    limits: tuple[float, float]
    # The runs in which it is exactly zero throughout, although it moves in others.
    steady: Marked


def look_at(grid: Grid, state: int) -> FirstLook:
    """A state that was never measured is taken to be 1, and to have no noise."""
    seen, run, clock = grid.observed[:, state], np.cumsum(grid.first), np.cumsum(grid.steps)
    ys, suspect = grid.ys[:, state], np.zeros_like(seen)
    steady = seen & (np.bincount(run, ys != 0) == 0)[run] & ys.any()
    seen = seen & ~steady
    variance, lowest, relative = _noise_levels(clock[seen], ys[seen], run[seen])
    for rows in np.split(np.flatnonzero(seen), np.flatnonzero(np.diff(run[seen])) + 1):
        suspect[rows] = _suspects(ys[rows], np.sqrt(variance))
    known = seen & ~suspect
    filled = np.where(known | steady, ys, ys[known].mean() if known.any() else 1.0)
    for rows in [] if known.all() else np.split(np.arange(len(ys)), np.flatnonzero(grid.first)[1:]):
        if (have := rows[known[rows]]).size:
            filled[rows] = np.interp(clock[rows], clock[have], ys[have])
    scale = float(centre_and_scale(ys[:, None], (known | steady)[:, None])[1][0])
    rounding, limits = _habits(ys[known], variance, scale)
    speed = _speed(clock, filled, run, variance)
    if 0 < 3 * lowest < relative * np.quantile(filled**2, 0.85) < np.inf:
        variance = lowest
    else:
        relative = float(0.1 * variance / np.mean(filled**2 + scale**2))
    return FirstLook(filled, suspect, scale, variance, relative, rounding, speed, limits, steady)


def _noise_levels(ts: Series, ys: Series, run: np.ndarray) -> tuple[float, float, float]:
    """The noise's variance overall and among the smallest values, and as a share of the largest.

    Each is the least that divided differences of any low order give, since the signal only adds.
    """
    again = (np.diff(ts, prepend=np.nan) == 0) & (np.diff(run, prepend=-1) == 0)
    replicates = np.diff(ys, prepend=0)[again] ** 2 / 2
    estimates = [[replicates.mean(), np.inf, np.inf]] if np.count_nonzero(replicates) > 2 else []
    ts, ys, run = (array[~again][:20_000] for array in (ts, ys, run))

    def typical(squares: np.ndarray) -> float:
        # Clipping at a high quantile keeps outliers and sharp transients from counting.
        count = len(squares)
        return 1.7 * np.minimum(squares, np.sort(squares)[3 * count // 4]).sum() / count

    for windows, weights in _differences(np.array([ts, run], float).tobytes()):
        parts, count = weights * ys[windows], windows.shape[1]
        squares, sizes = parts.sum(0) ** 2, (parts**2).sum(0) + 1e-300
        order = np.argsort(sizes)
        small, large = order[: -(-count // 3)], order[count - count // 3 :]
        relative = squares[large] / sizes[large]
        estimates.append([typical(squares), typical(squares[small]), typical(relative)])
    return tuple(np.min(estimates, axis=0).tolist()) if estimates else (0.0, 0.0, 0.0)


@functools.lru_cache(maxsize=1)
def _differences(samples: bytes) -> list[tuple[np.ndarray, np.ndarray]]:
    """The samples and unit weights of each order's differences, which states and records share."""
    (ts, run), found = np.frombuffer(samples).reshape(2, -1), []
    for size in range(3, min(len(ts), 7) + 1):
        windows = np.flatnonzero(run[size - 1 :] == run[: 1 - size]) + np.arange(size)[:, None]
        if windows.shape[1] < size:
            break
        times = (ts[windows] - ts[windows[0]]) / (ts[windows[-1]] - ts[windows[0]])
        weights = 1 / (times - times[:, None] + np.eye(size)[..., None]).prod(0)
        found.append((windows, weights / np.sqrt((weights**2).sum(0))))
    return found


def _suspects(ys: Series, noise: float) -> Marked:
    """Up to three values in nine that stand far from their trend, with nothing in between.

    A fast transient also goes far, but by way of intermediate values.
    """
    if len(ys) < 9:
        return np.zeros(len(ys), bool)
    # Each window is tilted about its own sample, by the median of its slopes.
    rows = np.arange(len(ys))[:, None]
    places = np.clip(rows - 4, 0, len(ys) - 9) + np.arange(9)
    slopes = np.sort(np.diff(ys)[places[:, :-1]], axis=1)
    windows = ys[places] - (places - rows) * (slopes[:, 3:4] + slopes[:, 4:5]) / 2
    middle = np.sort(windows, axis=1)[:, 4]
    far = np.maximum(np.sort(np.abs(windows - middle[:, None]), axis=1)[:, 5:], 1.5 * noise)
    beyond = (far[:, 1:] > 5 * far[:, :-1]) & (np.abs(ys - middle)[:, None] >= far[:, 1:])
    # A run may begin with a decay so fast that only its shrinking steps tell it from a burst.
    first, second, third = np.diff(ys[:4]) * np.sign(ys[1] - ys[0])
    if max(5 * noise, first / 50, 1.5 * abs(third)) < second < first / 1.5:
        beyond[:3] = False
    return beyond.sum(1) > 0


def _speed(ts: Series, xs: Series, run: np.ndarray, noise: float) -> float:
    """The typical size of the derivative, over the shortest lag at which it stands out of noise."""
    speed, lag, reach = 0.0, 1, min(len(ts), 64)
    while (within := (run[lag:] == run[:-lag]) & (ts[lag:] > ts[:-lag])).any() or lag < reach:
        if within.any():
            spans, moves = (ts[lag:] - ts[:-lag])[within], (xs[lag:] - xs[:-lag])[within]
            # What happened during a pause is unknown.
            brief = spans <= _PAUSE * np.quantile(spans, 0.75)
            moved = np.mean(moves[brief] ** 2) - 2 * noise
            speed = np.sqrt(max(moved, 0) / np.mean(spans[brief] ** 2))
            if moved > 2 * noise:
                break
        lag *= 2
    return float(speed)


def _habits(ys: Series, variance: float, scale: float) -> tuple[float, tuple[float, float]]:
    """The variance of rounding, and the limits at which readings pile up."""
    values, counts = np.unique(ys, return_counts=True)
    if len(values) < 4 or counts.max() < 3:
        return 0.0, (-np.inf, np.inf)
    gaps = np.diff(values)
    if np.abs(gaps / gaps.min() - np.round(gaps / gaps.min())).mean() < 0.02:
        rounding = gaps.min() ** 2 / 12
    else:
        rounding = min(np.sort(np.abs(values - values[counts.argmax()]))[1] ** 2 / 12, variance)
    # Without noise to scatter them, equal readings are a state at rest. So are zeros.
    noisy = variance > max(gaps.min() ** 2 / 4, 1e-8 * scale**2)
    low, high = (
        values[end] if noisy and values[end] and counts[end] > 2 + 2 * counts[inner].max() else far
        for end, inner, far in [(0, slice(1, 4), -np.inf), (-1, slice(-4, -1), np.inf)]
    )
    return float(rounding), (float(low), float(high))


def long_pauses(grid: Grid, xs: Float[np.ndarray, "samples measured"]) -> Marked:
    """Samples after a pause in which the states, here in their own scale, may go anywhere."""
    steps = grid.steps
    usual = (steps > 0) & (steps <= np.quantile(steps[steps > 0], 0.75))
    moves = np.diff(xs, axis=0, prepend=xs[:1])[usual]
    speed = np.sqrt((moves**2).mean(0).max(initial=0)) / steps[usual].mean()
    return (steps > _PAUSE * steps[usual].max()) & (steps * speed > 2)


def periods(times: Series, series: Float[np.ndarray, "samples columns"]) -> list[float]:
    """The periods of the three highest peaks in the spectrum of some columns."""
    order, grid = np.argsort(times), np.linspace(times.min(), times.max(), len(times))
    even = np.array([np.interp(grid, times[order], column[order]) for column in series.T])
    even = (even - even.mean(1, keepdims=True)) * np.hanning(len(grid))
    power = (np.abs(np.fft.rfft(even, 8 * len(grid))) ** 2).sum(0)
    peaks = np.flatnonzero((power[1:-1] > power[2:]) & (power[1:-1] > power[:-2])) + 1
    return list(8 * np.ptp(times) / peaks[np.argsort(-power[peaks])[:3]])
