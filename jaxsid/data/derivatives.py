"""States with their measured derivatives."""

import equinox as eqx
from jaxtyping import Array, Bool, Float


class Derivatives(eqx.Module):
    """States `xs` and derivatives `dxs`, with inputs `us`. Rows outside `mask` are ignored."""

    xs: Float[Array, "*batch samples dim"]
    dxs: Float[Array, "*batch samples dim"]
    us: Float[Array, "*batch samples inputs"] | None = None
    mask: Bool[Array, "*batch samples"] | None = None
