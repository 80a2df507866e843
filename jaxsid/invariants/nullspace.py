"""Sparse weights w for which every row of a sparse matrix nearly cancels.

A row is judged against its own entries, |Σ M w| ≤ tolerance · Σ |M w|, so no scaling of the rows or
the columns changes the answer. That makes it independent of the units of the states and of time.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

# Past this many columns that survive pruning, the search gives up.
_MAX_COLUMNS = 150


class Entries(NamedTuple):
    """A sparse matrix. Each entry is a sum of parts, whose absolute values add up to `sizes`."""

    rows: Int[np.ndarray, " entries"]
    columns: Int[np.ndarray, " entries"]
    values: Float[np.ndarray, " entries"]
    sizes: Float[np.ndarray, " entries"]


def gather(rows: np.ndarray, columns: np.ndarray, parts: np.ndarray) -> Entries:
    """Add up the parts that fall on one entry."""
    width = columns.max(initial=0) + 1
    places, entry = np.unique(rows * width + columns, return_inverse=True)
    values, sizes = np.bincount(entry, parts), np.bincount(entry, abs(parts))
    return Entries(places // width, places % width, values, sizes)


def prune(matrix: Entries, live: Bool[np.ndarray, " columns"], tolerance: float) -> np.ndarray:
    """Drop each column that stands alone in a row, where nothing can cancel it, until none does."""
    live, loud = live.copy(), np.abs(matrix.values) > tolerance * matrix.sizes
    while True:
        present = live[matrix.columns]
        alone = present & loud & (np.bincount(matrix.rows, present)[matrix.rows] == 1)
        if not alone.any():
            return live
        live[matrix.columns[alone]] = False


def sparse_null_vector(
    matrix: Entries, live: Bool[np.ndarray, " columns"], tolerance: float
) -> Float[np.ndarray, " columns"] | None:
    """Weights on `live` from which no column can be dropped. Earlier columns are preferred."""
    live = prune(matrix, live, tolerance)
    weights = _null_vector(matrix, live, tolerance)
    if weights is None:
        return None
    columns = np.flatnonzero(live)
    answers = [
        _pared(matrix, live, weights, order, tolerance) for order in (columns[::-1], columns)
    ]
    return min(answers, key=lambda answer: int(np.count_nonzero(answer)))


def _pared(
    matrix: Entries, live: np.ndarray, weights: np.ndarray, order: np.ndarray, tolerance: float
) -> np.ndarray:
    for column in order:
        fewer = live & (np.arange(live.size) != column)
        # A column outside the present answer goes without a trial.
        other = _null_vector(matrix, fewer, tolerance) if weights[column] else weights
        if other is not None:
            live, weights = fewer, other
    return weights


def _null_vector(matrix: Entries, live: np.ndarray, tolerance: float) -> np.ndarray | None:
    """The least singular vector, rid of the small weights that only spoil other rows."""
    while (live := prune(matrix, live, tolerance)).any():
        columns = np.flatnonzero(live)
        if columns.size > _MAX_COLUMNS:
            return None
        values, sizes, units = _balanced(matrix, live)
        padded = np.vstack([values, np.zeros((1, columns.size))])
        _, singular, right = np.linalg.svd(padded, full_matrices=len(padded) < columns.size)
        vector = right[-1]
        if len(singular) == columns.size and singular[-1] > 2 * tolerance:
            return None
        vector[np.abs(vector) < 1e-9] = 0
        failing = np.abs(values @ vector) > tolerance * (sizes @ np.abs(vector))
        if not failing.any():
            weights = np.zeros(live.size)
            weights[columns] = vector * units
            return weights
        suspects = np.flatnonzero(sizes[failing].any(axis=0) & (vector != 0))
        live[columns[suspects[np.abs(vector[suspects]).argmin()]]] = False
    return None


def _balanced(matrix: Entries, live: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The live columns' values and sizes, scaled as Curtis and Reid do, and the columns' scales."""
    present = live[matrix.columns]
    names, rows = np.unique(matrix.rows[present], return_inverse=True)
    columns = (np.cumsum(live) - 1)[matrix.columns[present]]
    values, sizes = np.zeros((2, names.size, live.sum()))
    values[rows, columns], sizes[rows, columns] = matrix.values[present], matrix.sizes[present]
    # Least squares for log size ≈ row + column, with the rows eliminated.
    filled = (sizes > 0).astype(float)
    logs = np.log(np.where(sizes > 0, sizes, 1))
    mean = filled / filled.sum(axis=1, keepdims=True)
    normal = np.diag(filled.sum(axis=0)) - filled.T @ mean
    shifts = np.linalg.lstsq(normal, logs.sum(axis=0) - mean.T @ logs.sum(axis=1), rcond=1e-10)[0]
    units = np.exp(-shifts)
    rows = np.linalg.norm(sizes * units, axis=1, keepdims=True)
    return values * units / rows, sizes * units / rows, units
