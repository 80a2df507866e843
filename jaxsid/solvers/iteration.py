"""One damped Gauss-Newton step on the states, the parameters and the noise levels together.

The step takes its array library from the estimate. `Denoising` traces it into one loop; the
search calls it with NumPy arrays, so that only the stages of the filter are compiled.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, Int

from ..data.mesh import Mesh
from ..numerics.small import largest
from ..numerics.variances import rebalance
from .whitening import AbstractField, Corrected, Point, Whitened, correct, whiten

# The most that a noise variance changes in one step.
_VARIANCE_STEP = 30.0
# A change in the deviance that no decision hangs on.
SETTLED = 0.2


class Sizes(NamedTuple):
    """The sizes of a record, which give every tolerance its units."""

    scale: Float[Array, " dim"]
    # The least measurement variance, and the most process noise.
    least_noise: Float[Array, " dim"]
    most_process_noise: Float[Array, " dim"]
    # The mean of the pattern that grows with the signal.
    magnitude: Float[Array, " dim"]
    # The measurements of each state, and the length of all runs together.
    counts: Int[Array, " dim"]
    duration: Float[Array, ""]
    # How often the filter starts afresh.
    starts: Int[Array, ""]


class Estimate(NamedTuple):
    """Where the iteration stands."""

    # These four are the fields of a `Point`.
    xs: Float[Array, "nodes dim"]
    parameters: Float[Array, " parameters"]
    noise: Float[Array, "3 dim"]
    hindsight: Float[Array, "nodes dim"]
    pace: Float[Array, "3 dim"]
    # The last step, and the share of a full step to take next.
    shift: Float[Array, "nodes dim"]
    change: Float[Array, " parameters"]
    stride: Float[Array, ""]
    # −2 log of the marginal likelihood before the last step, and how far it had still been moving.
    deviance: Float[Array, ""]
    unrest: Float[Array, ""]

    @property
    def point(self) -> Point:
        """Where the next step linearises."""
        return Point(*self[:4])


class Proposal(NamedTuple):
    """The parameters that solve one linearised problem."""

    change: Float[Array, " parameters"]
    covariance: Float[Array, "parameters parameters"]
    keep: Bool[Array, " parameters"]
    result: Int[Array, ""]


def begin(point: Point) -> Estimate:
    """An estimate with no history."""
    xs, parameters, noise, _ = point
    xp: Any = xs.__array_namespace__()
    one, never = xp.ones((), xs.dtype), xp.full((), xp.inf, xs.dtype)
    return Estimate(*point, 0 * noise, 0 * xs, 0 * parameters, one, never, never)


def noise_floor(noise: Float[Array, "3 dim"], sizes: Sizes) -> Float[Array, "3 dim"]:
    """Levels too small to matter beside the fixed noise, from which each can still grow back."""
    xp = noise.__array_namespace__()
    relative = -largest(-xp.where(sizes.counts > 0, noise[0] / sizes.scale**2, xp.inf))
    drift = 1e-2 * relative * sizes.scale**2 / (sizes.counts.max() * sizes.duration)
    floor = xp.stack([sizes.least_noise, 1e-3 * noise[0] / sizes.magnitude, drift])
    return xp.where(noise > 0, floor, 0).astype(noise.dtype)


def trust_box(parameters: Any, lower: Any, upper: Any, reach: Any) -> tuple[Any, Any]:
    """Changes within the bounds that at most halve or double a parameter, or move it `reach`."""
    xp = parameters.__array_namespace__()
    down = xp.maximum(reach, xp.maximum(parameters / 2, -parameters))
    up = xp.maximum(reach, xp.maximum(parameters, -parameters / 2))
    return xp.maximum(lower - parameters, -down), xp.minimum(upper - parameters, up)


def improve(
    field: AbstractField,
    pieces: Sequence[Mesh],
    sizes: Sizes,
    estimate: Estimate,
    propose: Callable[[Array, Array], Proposal],
    damping: Float[Array, " parameters+1"] | None = None,
) -> tuple[Estimate, Proposal, Whitened, Corrected]:
    """Take one step. `propose` gets the whitened triangle and the parameters."""
    xs, parameters, noise, _ = estimate.point
    xp: Any = xs.__array_namespace__()
    whitened = whiten(field, pieces, estimate.point, sizes.scale, damping)
    proposal = Proposal(*map(xp.asarray, propose(whitened.triangle, parameters)))
    corrected = correct(whitened, pieces, proposal.change)
    deviance = (corrected.innovations**2).sum() + whitened.log_determinant

    # The parameters have absorbed part of the noise that would otherwise be seen.
    rows = sizes.counts.sum()
    seen, expected = corrected.pulls
    seen = seen * (rows / xp.maximum(rows - proposal.keep.sum(), 1)).astype(xs.dtype)
    levels, pace = rebalance(noise, estimate.pace, seen, expected, _VARIANCE_STEP)
    ceiling = xp.where(xp.arange(3)[:, None] == 2, sizes.most_process_noise, xp.inf)
    levels = xp.clip(levels, noise_floor(levels, sizes), ceiling)
    # A level that is still negligible hardly moves the deviance, however much it has to grow.
    # Measurement noise that process noise has stood in for pulls only weakly, but in every row.
    pull = xp.where(xp.arange(3)[:, None] == 0, 1.15, 1.5)
    growing = ((seen > pull * expected) & (levels > noise)).any()

    step, last = corrected.shift / sizes.scale, estimate.shift / sizes.scale
    overshot = (step * last).sum() < -0.5 * (last**2).sum()
    stride = xp.clip(estimate.stride * xp.where(overshot, 0.5, 1.5), 0.1, 1).astype(xs.dtype)
    share = stride / xp.maximum(largest(xp.abs(step).ravel())[0], 1)
    shift, change = share * corrected.shift, share * proposal.change
    unrest = xp.abs(deviance - estimate.deviance) + growing + (share < stride)
    # Hindsight also tells of each run's first state, which is no error of the model's.
    freedom = (noise[2] * expected[2]).sum() / (2 * sizes.starts * len(sizes.scale))
    before, after = (corrected.shift - past for past in (corrected.filtered, corrected.predicted))
    hindsight = (
        (xp.roll(before, 1, 0) + after) / 2 * (freedom**2 / (1 + freedom**2)).astype(xs.dtype)
    )
    point = Point(xs + shift, parameters + change, levels, share * hindsight)
    forward = Estimate(*point, pace, shift, change, stride, deviance, unrest)
    # A step that left the field's domain is taken back by half.
    shift, change = estimate.shift / 2, estimate.change / 2
    back = begin(Point(xs - shift, parameters - change, noise, 0 * xs))._replace(
        shift=shift, change=change, stride=estimate.stride / 2
    )
    finite = xp.isfinite(deviance + step.sum() + levels.sum())
    estimate = Estimate(*(xp.where(finite, *pair) for pair in zip(forward, back, strict=True)))
    # The pieces are the bulk of the memory, and the smoother is done with them.
    return estimate, proposal, whitened._replace(pieces=[]), corrected
