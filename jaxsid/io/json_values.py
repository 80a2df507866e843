"""Values on their way into strict JSON, and checked on their way back."""

import math
from typing import Any, TypeVar

import numpy as np
import sympy

from ..formulas.parse import to_text

Decoded = TypeVar("Decoded")


def plain(value: Any) -> Any:
    """Lists, objects, text and finite numbers. NaN becomes null, and an infinity "inf"."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, sympy.Basic):
        return to_text(value)
    if hasattr(value, "tolist"):
        return value.tolist() if np.isfinite(np.asarray(value)).all() else plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def typed(value: Any, kind: type[Decoded]) -> Decoded:
    """`value`, which must be of this kind."""
    if not isinstance(value, kind):
        raise ValueError(f"{kind.__name__} was expected, and {type(value).__name__} found")
    return value


def texts(value: Any) -> tuple[str, ...]:
    """A list of strings."""
    return tuple(typed(item, str) for item in typed(value, list))


def array(value: Any, *shape: int, finite: bool = False) -> np.ndarray:
    """Numbers in float64, which must have this shape."""
    numbers = np.array(value, dtype=float)
    if numbers.shape != shape and (numbers.size or math.prod(shape)):
        raise ValueError(f"an array has shape {numbers.shape} in place of {shape}")
    if finite and not np.isfinite(numbers).all():
        raise ValueError("a number that must be finite is not")
    return numbers.reshape(shape)
