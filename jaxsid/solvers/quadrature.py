"""How far the Hermite-Simpson rule is from the true flow, step by step."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from ..data.mesh import Mesh
from ..numerics.small import largest

# An error that repeats from step to step adds up, so as process noise it counts this many times.
COHERENCE = 30.0


class StepErrors(NamedTuple):
    """What the rule misses on each step."""

    errors: Float[Array, "nodes dim"]
    # The part that can be corrected, and the likely size of what then remains.
    bias: Float[Array, "nodes dim"]
    left: Float[Array, "nodes dim"]
    # The field at the start and the end of the step.
    slopes: tuple[Float[Array, "nodes dim"], Float[Array, "nodes dim"]]


def hermite(share: Any, step: Any, ends: tuple[Any, Any], slopes: tuple[Any, Any]) -> Any:
    """The cubic with these values and slopes at the ends of a step, at a share of the step."""
    rest, rise = 1 - share, ends[1] - ends[0]
    bend = rest * (step * slopes[0] - rise) - share * (step * slopes[1] - rise)
    return ends[0] + share * (rise + rest * bend)


def inputs_at(us: Float[Array, "*steps 3 inputs"], share: Any) -> Float[Array, "*steps inputs"]:
    """The parabola through the inputs at the start, middle and end of each step."""
    start, middle, end = us[..., 0, :], us[..., 1, :], us[..., 2, :]
    return start + share * (end - start) + (4 * middle - 2 * start - 2 * end) * share * (1 - share)


def step_errors(
    linearise: Callable[[Any, Any], tuple[Any, ...]],
    mesh: Mesh,
    xs: Float[Array, "nodes dim"],
    scale: Float[Array, " dim"],
) -> StepErrors:
    """The leading error term, from `linearise(xs, us) → (f, ∂f/∂x, ...)` at five points a step.

    It is Boole's rule less Simpson's, plus h⁵ J f‴ / 720 for the error of the cubic itself.
    """
    xp: Any = xs.__array_namespace__()
    h, ends = mesh.steps[:, None], (xp.roll(xs, 1, 0), xs)
    slopes = linearise(ends[0], mesh.us[:, 0])[0], linearise(ends[1], mesh.us[:, 2])[0]
    early, middle, late = (
        linearise(hermite(share, h, ends, slopes), inputs_at(mesh.us, share))
        for share in (0.25, 0.5, 0.75)
    )
    f0, f1, f2, f3, f4 = slopes[0], early[0], middle[0], late[0], slopes[1]
    bend = (middle[1] * (f4 - 2 * f3 + 2 * f1 - f0)[:, None, :]).sum(-1)
    errors = h * 2 / 45 * (h * bend - 2 * (f0 - 4 * f1 + 6 * f2 - 4 * f3 + f4))
    errors = xp.clip(xp.nan_to_num(errors, nan=xp.inf), -scale, scale)
    # The error goes as h⁵ and the step as h, while the next term of the error goes as h⁷.
    size, move = (largest(xp.abs(values) / scale) for values in (errors, h * (f0 + f4) / 2))
    moving = (size > 0) & (move > 0)
    doubt = xp.fmin(4 * xp.sqrt(xp.where(moving, size, 1) / xp.where(moving, move, 1)), 1)
    left = doubt * xp.maximum(xp.abs(errors), 0.1 * size * scale)
    return StepErrors(errors, errors * (doubt < 1), left, slopes)
