"""States with their measured derivatives."""

from typing import Any

import equinox as eqx
from jaxtyping import Array, Bool, Float

from ..numerics.errors import DataError
from .arrays import as_columns, as_floats, as_mask


class Derivatives(eqx.Module):
    """States `xs` and derivatives `dxs`, with inputs `us`. Rows outside `mask` are ignored."""

    xs: Float[Array, "*batch samples dim"]
    dxs: Float[Array, "*batch samples dim"]
    us: Float[Array, "*batch samples inputs"] | None
    mask: Bool[Array, "*batch samples"] | None

    def __init__(self, xs: Any, dxs: Any, us: Any = None, mask: Any = None) -> None:
        xs, dxs = as_floats("xs", xs), as_floats("dxs", dxs)
        if xs.shape != dxs.shape or xs.ndim == 0 or xs.size == 0:
            raise DataError(
                f"xs has shape {xs.shape} and dxs {dxs.shape}; both must be (samples, dim), "
                "with at least one sample"
            )
        rows = xs.shape[:-1] or xs.shape
        self.xs, self.dxs = as_columns("xs", xs, rows), as_columns("dxs", dxs, rows)
        self.us = None if us is None else as_columns("us", us, rows)
        self.mask = None if mask is None else as_mask(mask, rows)
