"""The direction fields of the structures.

Only indexing and arithmetic are used, so the arguments may be JAX arrays or NumPy object arrays of
SymPy expressions.
"""

import functools
import itertools
import operator
from typing import Any

import numpy as np


def skew_directions(gradients: Any) -> Any:
    """(k, dim) gradients → (dim, C(dim, k + 1)) fields that are orthogonal to them all.

    Each is the generalised cross product of the gradients within k + 1 of the coordinates, taken in
    lexicographic order. For k = 0 they are the unit vectors, and for k = 1 the E_ij ∇η with i < j.
    Wherever the gradients are independent, the fields span all that is orthogonal to them.
    """
    count, dim = gradients.shape
    if count == 0:
        # An empty product, which gives ones of the argument's own kind.
        return np.eye(dim, dtype=int) * gradients.prod(axis=0)
    # The determinants of the first `row` gradients, on every set of as many coordinates.
    minors = gradients[0]
    for row in range(1, count):
        sets, rests = _expansion(dim, row + 1)
        terms = gradients[row][sets] * minors[rests]
        signed = (terms[:, place] * (-1) ** (row + place) for place in range(row + 1))
        minors = functools.reduce(operator.add, signed)
    sets, rests = _expansion(dim, count + 1)
    signs, index = np.zeros((2, dim, len(sets)), int)
    columns = np.arange(len(sets))[:, None]
    signs[sets, columns] = (-1) ** np.arange(count + 1)
    index[sets, columns] = rests
    return minors[index] * signs


def damping_directions(decreasing_gradient: Any, invariant_gradients: Any) -> Any:
    """(dim,) ∇V and (k, dim) gradients → (dim, n²) fields −v (v·∇V), which never raise V.

    The v are the n `skew_directions` of the invariants, then the sums of their pairs, then the
    differences. With no invariant these are e_i, e_i + e_j and e_i − e_j.
    """
    basis = skew_directions(invariant_gradients)
    size = basis.shape[1]
    left, right = np.triu_indices(size, 1)
    first = np.concatenate([np.arange(size), left, left])
    second = np.concatenate([np.arange(size), right, right])
    signs = np.repeat([0, 1, -1], [size, left.size, left.size])
    vectors = basis[:, first] + basis[:, second] * signs
    return -vectors * (vectors * decreasing_gradient[:, None]).sum(axis=0)


def _expansion(dim: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Every set of `size` coordinates, and its place among the smaller sets without each member."""
    places = {rest: i for i, rest in enumerate(itertools.combinations(range(dim), size - 1))}
    sets = list(itertools.combinations(range(dim), size))
    rests = [[places[each[:i] + each[i + 1 :]] for i in range(size)] for each in sets]
    return np.array(sets, int).reshape(-1, size), np.array(rests, int).reshape(-1, size)
