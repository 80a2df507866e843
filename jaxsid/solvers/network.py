"""Gauss-Newton steps for a network, most of whose weights the data leave free."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..likelihood.estimation import Change, Estimate, Point, Solve, StateSpace
from ..likelihood.field import Parameters
from ..likelihood.filter import Filtered
from ..numerics.factorisations import invert_triangle
from ..numerics.least_squares import compress, matmul


@dataclass(frozen=True, kw_only=True)
class Regularised(StateSpace):
    """Minimise N log(misfit) + ν log(1 + d² / (ν w²)), for N measurements of unknown noise.

    d is the distance from `centre`, with each weight in units of its size there, or of 1. That is
    Student's prior: weight decay that weakens as the data ask for larger weights. Without it the
    weights follow the noise, and then run off.

    Attributes:
        width: w.
        freedom: ν.
        damping: Marquardt's, as a multiple of the decay.
    """

    centre: Parameters
    width: Float[Array, ""]
    freedom: float = 100.0
    damping: float = 10.0

    def linearise(self, point: Point, solve: Solve | None = None) -> Estimate:
        assert self.bounds is not None
        (free, lower, upper, _), here = self.bounds, point.parameters
        widths = self.width * jnp.maximum(jnp.abs(self.centre), 1)
        count, away = self.grid.observed.sum().astype(here.dtype), (here - self.centre) / widths
        spread = 1 + jnp.sum(away**2) / self.freedom

        def step(filtered: Filtered, _: Parameters) -> Change:
            decay = filtered.misfit / count / spread + jnp.finfo(here.dtype).eps ** 2
            pull = filtered.products[:-1] - decay * away / widths
            moving = free & jnp.where(pull < 0, here > lower, here < upper)
            ridge = jnp.diag(jnp.sqrt(decay * (1 + self.damping)) / widths)
            design = jnp.vstack([filtered.triangle[:, :-1] * moving, ridge])
            root = invert_triangle(compress(design))
            change = matmul(root, matmul(pull * moving, root))
            return Change(jnp.clip(change, lower - here, upper - here), here[:0], jnp.int32(0))

        estimate = super().linearise(point, step)
        return estimate._replace(objective=estimate.objective * spread ** (self.freedom / count))
