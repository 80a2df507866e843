"""Likely sizes for the unknowns in some formulas, by dimensional analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

Sizes = dict[sympy.Symbol, float]


def root_mean_squares(values: Mapping[sympy.Symbol, np.ndarray]) -> Sizes:
    """The size of each variable."""
    return {symbol: float(np.sqrt(np.mean(data**2))) for symbol, data in values.items()}


def balanced_sizes(
    equalities: Sequence[tuple[sympy.Expr, sympy.Expr | None]], sizes: Sizes, unknown: Sizes
) -> Sizes:
    """The sizes of the `unknown` symbols at which everything that is added or equated is alike.

    That is dimensional analysis: least squares in the logarithms, in which a function's argument
    is near 1. The values in `unknown` only settle what the formulas leave open.
    """
    basis = np.eye(len(unknown) + 1)
    place = dict(zip(unknown, basis, strict=False))
    rows = [1e-3 * (place[symbol] - np.log(size) * basis[-1]) for symbol, size in unknown.items()]

    def size_of(node: Any) -> np.ndarray:
        if node in place:
            return place[node]
        if node.is_Atom:
            return np.log(abs(sizes[node] if node.is_Symbol else float(node)) or 1) * basis[-1]
        parts = [size_of(part) for part in node.args]
        if node.is_Mul:
            return np.sum(parts, axis=0)
        if node.is_Pow and node.exp.is_Number:
            return float(node.exp) * parts[0]
        if node.is_Add or node.func in (sympy.Min, sympy.Max, sympy.Abs):
            alike = [size for size, part in zip(parts, node.args, strict=True) if part != 0]
            mean = np.mean(alike, axis=0)
            rows.extend(size - mean for size in alike)
            return mean
        if node.is_Pow:
            rows.append(parts[1])
            return parts[0]
        if node.func not in (sympy.sign, sympy.Heaviside):
            rows.extend(parts)
        return 0 * basis[-1]

    for left, right in equalities:
        difference = size_of(left) - (0 if right is None else size_of(right))
        rows.append(difference * (right is not None))
    system = np.reshape(rows, (-1, len(basis)))
    logs = np.linalg.lstsq(system[:, :-1], -system[:, -1])[0]
    return dict(zip(unknown, np.exp(logs).tolist(), strict=True))
