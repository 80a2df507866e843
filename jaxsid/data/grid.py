"""A record as the filter reads it: nodes, each with the step that leads to it.

Everything here takes its array library from its arguments. On the host a new length compiles
nothing.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ..numerics.any_array import AnyArray
from .interpolation import cubic, parabola
from .records import Trajectory


class Grid(NamedTuple):
    """Nodes in order. Padding is an unobserved node at the end of a step of length zero."""

    steps: Float[AnyArray, " nodes"]
    # True where nothing is carried over from the node before, and where a run begins.
    fresh: Bool[AnyArray, " nodes"]
    first: Bool[AnyArray, " nodes"]
    # False at padding, and at nodes that were added between the samples.
    sampled: Bool[AnyArray, " nodes"]
    # The measurements, zero where there are none.
    ys: Float[AnyArray, "nodes outputs"]
    observed: Bool[AnyArray, "nodes outputs"]
    # The inputs at the start, middle and end of the step.
    us: Float[AnyArray, "nodes 3 inputs"]

    def restarted(self, nodes: Bool[AnyArray, " nodes"]) -> "Grid":
        """The grid with the state estimated afresh at these nodes."""
        return self._replace(steps=self.steps * ~nodes, fresh=self.fresh | nodes)

    def divided(self, parts: Int[np.ndarray, " nodes"]) -> tuple["Grid", np.ndarray, np.ndarray]:
        """Each step in equal parts. Also each new node's old step, and its share of that step.

        A node with no parts is left out.
        """
        xp, dtype = self.ys.__array_namespace__(), self.ys.dtype
        step = np.repeat(np.arange(len(parts)), parts)
        place, count = np.arange(len(step)) + 1 - (np.cumsum(parts) - parts)[step], parts[step]
        shares = ((place[:, None] - [1, 0.5, 0]) / count[:, None]).astype(dtype)
        old, last = Grid(*(xp.asarray(field)[step] for field in self)), place == count
        grid = old._replace(
            steps=old.steps / count.astype(dtype),
            fresh=old.fresh & (last | (old.steps == 0)),
            sampled=old.sampled & last,
            observed=old.observed & last[:, None],
            us=parabola(old.us[:, None], shares[..., None]),
        )
        return grid, step, shares[:, -1]


def to_grid(trajectory: Trajectory) -> Grid:
    """One node for each sample."""
    ts, xs = trajectory.ts, trajectory.xs
    xp = xs.__array_namespace__()
    rows = xp.arange(len(ts))
    run = xp.zeros_like(rows) if trajectory.run is None else trajectory.run
    first = (rows == 0) | (run != xp.roll(run, 1))
    observed = xp.ones(xs.shape, bool) if trajectory.mask is None else trajectory.mask
    steps = xp.where(first, 0, ts - xp.roll(ts, 1)).astype(xs.dtype)
    us = xp.zeros((len(ts), 0)) if trajectory.us is None else trajectory.us
    before = xp.where(first[:, None], us, xp.roll(us, 1, 0))
    if trajectory.hold or not us.size:
        inputs = [before, before, before]
    else:
        # No cubic reaches across the start of a run, or across a jump.
        stretch = xp.cumsum(first | ((steps == 0) & (us != before).any(1)))
        lowest, beyond = (xp.searchsorted(stretch, stretch, side) for side in ("left", "right"))
        inputs = [before, cubic(ts, us, ts - steps / 2, rows - 1, lowest, beyond - 1), us]
    us = xp.stack(inputs, 1).astype(xs.dtype)
    return Grid(steps, first, first, rows >= 0, xp.where(observed, xs, 0), observed, us)


def centre_and_scale(
    ys: Float[AnyArray, "nodes dim"], observed: Bool[AnyArray, "nodes dim"]
) -> tuple[Float[AnyArray, " dim"], Float[AnyArray, " dim"]]:
    """Each state's mean and spread. One that never varies takes its size, or 1, as its spread."""
    xp = ys.__array_namespace__()
    weights = (observed / xp.maximum(observed.sum(0), 1)).astype(ys.dtype)
    centre = (weights * ys).sum(0)
    centre += (weights * (ys - centre)).sum(0)
    variance = (weights * (ys - centre) ** 2).sum(0)
    varies = variance > (100 * xp.finfo(variance.dtype).eps * centre) ** 2
    return centre, xp.sqrt(xp.where(varies, variance, xp.where(centre == 0, 1, centre**2)))
