"""Measurements that look wrong before any model is known. The fitted model reviews them later.

Left in, a gross error draws the search to terms that bend to reach it.
"""

import itertools

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

# A suspect lies this many times the noise, or the roughness around it, from its neighbours.
_FAR = 5.0
_WINDOW, _LONGEST_BURST = 9, 3


def suspects(
    ys: Float[np.ndarray, " samples"], run: Int[np.ndarray, " samples"], noise: float
) -> Bool[np.ndarray, " samples"]:
    """Spikes and short bursts in one state, whose noise has this standard deviation."""
    if len(ys) < _WINDOW:
        return np.zeros(len(ys), bool)
    return _spikes(ys, run, noise) | _bursts(ys, run, noise)


def _spikes(ys: np.ndarray, run: np.ndarray, noise: float) -> np.ndarray:
    """Single values far outside the range of their neighbours, of which one may be wrong too."""
    values, runs = (sliding_window_view(np.pad(array, 3, "reflect"), 7) for array in (ys, run))
    around = np.sort(np.delete(values, 3, axis=1), axis=1)
    low, high = around[:, 1], around[:, -2]
    beyond = np.maximum(ys - high, low - ys)
    # At the edge of a run, a fast transient looks the same, unless the value is absurd.
    inner = (runs == run[:, None]).all(1) & (len(ys) >= 20)
    inner[:3] = inner[-3:] = False
    absurd = beyond > 20 * np.ptp(np.quantile(ys, [0.03, 0.97]))
    alone = np.abs(ys - values[:, [2, 4]].mean(1)) > 0.9 * beyond
    return (beyond > np.maximum(_FAR * noise, high - low)) & (inner | (absurd & alone))


def _bursts(ys: np.ndarray, run: np.ndarray, noise: float) -> np.ndarray:
    """A few values in a row, all far from a parabola that the rest of their window follows."""
    found, values = np.zeros(len(ys), bool), sliding_window_view(ys, _WINDOW)
    whole = run[: len(values)] == run[_WINDOW - 1 :]
    opens, closes = whole & ~np.append(False, whole[:-1]), whole & ~np.append(whole[1:], False)
    basis = np.vander(np.arange(_WINDOW), 3)
    for length, place in itertools.product(range(1, _LONGEST_BURST + 1), range(_WINDOW)):
        middle, burst = (_WINDOW - length) // 2, np.arange(place, place + length)
        # Several values that open a run are more likely its transient.
        if burst[-1] >= _WINDOW or (place == 0 and length > 1):
            continue
        windows = np.flatnonzero(whole if place == middle else opens if place < middle else closes)
        rest = np.delete(np.arange(_WINDOW), burst)
        weights = basis @ np.linalg.pinv(basis[rest])
        misses = values[windows] - values[windows][:, rest] @ weights.T
        roughness = np.sqrt((misses[:, rest] ** 2).sum(1) / (len(rest) - 3))
        distance = np.abs(misses[:, burst]) / np.sqrt(1 + (weights[burst] ** 2).sum(1))
        far = distance.min(1) > _FAR * np.maximum(2 * roughness, noise)
        found[windows[far, None] + burst] = True
    return found
