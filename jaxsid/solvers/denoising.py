"""The errors-in-variables solver."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..data.mesh import Mesh, centre_and_scale, to_mesh
from ..data.smoothing import smooth
from ..data.trajectory import Trajectory
from ..models.base import AbstractModel
from ..numerics.errors import DataError
from ..numerics.implicit import closing_in, differentiable_rest, newton_step, without_gradient
from ..numerics.least_squares import matmul, solve_triangle
from ..numerics.status import Result
from ..numerics.variances import least_variance
from .base import AbstractRegression, AbstractSolver, Model, Regression, Solution
from .best_subset import BestSubset
from .iteration import SETTLED, Estimate, Proposal, Sizes, begin, improve, trust_box
from .quadrature import COHERENCE, step_errors
from .whitening import AbstractField, Point

# After this many steps the terms stay as they are.
_SELECTIONS = 20


class _ModelField(AbstractField):
    """Any model, linearised by autodiff. Columns outside `keep` are zero."""

    model: AbstractModel
    keep: Bool[Array, " parameters"]

    def linearise(self, parameters: Array, xs: Array, us: Array) -> tuple[Array, Array, Array]:
        model = self.model.with_parameters(parameters)

        def at(x: Array, u: Any) -> tuple[Array, Array, Array]:
            u = u if u.size else None
            jacobian, value = jax.jacfwd(lambda x: (model(x, u),) * 2, has_aux=True)(x)
            return value, jacobian, jnp.where(self.keep, model.columns(x, u), 0)

        return jax.vmap(at)(xs, us)


class Denoising(AbstractSolver):
    """Fit a noisy `Trajectory`, estimating the true states together with the parameters.

    The states obey dx = f dt + σ dW and are measured with Gaussian noise. Each step linearises
    that model, whitens it with a Kalman filter, lets `inner` choose the terms, smooths the states,
    and moves both noise levels towards the maximum of the marginal likelihood. No derivative of
    the data is taken, and times may be uneven.

    `.stats` has the `standard_errors`, `covariance` and `mask` of the parameters, the `states`,
    each state's `noise` and `process_noise` σ, and the number of `steps`.
    """

    inner: AbstractRegression = BestSubset()
    max_steps: int = eqx.field(default=100, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.inner, AbstractRegression):
            raise DataError(
                "Denoising takes a regression such as BestSubset(), Thresholded(0.1) or "
                f"LeastSquares(), not {type(self.inner).__name__}"
            )

    def solve(self, model: Model, data: Any, mask: Bool[Array, " parameters"]) -> Solution[Model]:
        if not isinstance(data, Trajectory):
            raise DataError("Denoising fits a Trajectory(ts, xs); Derivatives need no denoising")
        mesh = to_mesh(data)
        frozen, frozen_data, frozen_mesh = without_gradient((model, data, mesh))
        sizes = _sizes(frozen_mesh)
        first = _first_estimate(frozen, frozen_data, frozen_mesh, sizes, mask)
        estimate, proposal, _, steps, _ = lax.stop_gradient(
            self._iterate(frozen, frozen_mesh, sizes, first, mask)
        )
        parameters = _differentiable(model, mesh, estimate, proposal)
        converged = estimate.unrest < SETTLED + _round_off(estimate, sizes)
        result = jnp.where(converged, proposal.result, Result.max_steps_reached)
        usable = jnp.isfinite(estimate.deviance) & (mesh.steps >= 0).all()
        result = jnp.where(usable, result, Result.nonfinite).astype(jnp.int32)
        stats = {
            "mask": proposal.keep,
            "standard_errors": jnp.sqrt(jnp.diag(proposal.covariance)),
            "covariance": proposal.covariance,
            "states": estimate.xs,
            "noise": jnp.sqrt(estimate.noise[0]),
            "process_noise": jnp.sqrt(estimate.noise[2]),
            "steps": steps,
        }
        parameters = jnp.where(usable, jnp.where(proposal.keep, parameters, 0), jnp.nan)
        return Solution(model.with_parameters(parameters), result, stats)

    def _iterate(
        self, model: AbstractModel, mesh: Mesh, sizes: Sizes, first: Estimate, mask: Array
    ) -> tuple[Estimate, Proposal, Mesh, Array, Array]:
        field, prior, rows = _ModelField(model, mask), model.prior(), sizes.counts.sum()
        dtype = first.xs.dtype

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            before, last, mesh, count, _ = carry

            def propose(triangle: Array, parameters: Array) -> Proposal:
                finite = jnp.isfinite(triangle).all()
                whole = jnp.where(finite, triangle, 0)
                whole = whole.at[:, -1].add(matmul(whole[:, :-1], parameters))
                # Where even the full dictionary misfits, the noise is still underestimated.
                variance = jnp.maximum(whole[-1, -1] ** 2 / jnp.maximum(rows - mask.sum(), 1), 1)
                problem = Regression(whole, rows, prior, mask & finite, parameters, variance)
                keep = lax.cond(
                    count < _SELECTIONS, lambda: self.inner.select(problem), lambda: last.keep
                )
                dropped = jnp.where(keep, 0, parameters)
                reach = jnp.where(
                    model.linear | (parameters == 0), jnp.inf, jnp.abs(parameters) * 2
                )
                box = trust_box(parameters, prior.lower, prior.upper, reach)
                triangle = triangle.at[:, -1].add(matmul(triangle[:, :-1], dropped))
                change, covariance, result = solve_triangle(triangle, keep, *box)
                return Proposal(change - dropped, covariance, keep, result)

            estimate, proposal, *_ = improve(field, [mesh], sizes, before, propose)
            adapting = (count < _SELECTIONS) | (estimate.unrest < SETTLED)
            adapted = _corrected(field, mesh, estimate.point, sizes)
            mesh = jax.tree.map(
                lambda new, old: jnp.where(adapting & jnp.isfinite(estimate.deviance), new, old),
                adapted,
                mesh,
            )
            strides = (jnp.abs(each.shift / sizes.scale).max() for each in (estimate, before))
            settled = (estimate.unrest < _round_off(estimate, sizes)) & ~closing_in(*strides)
            stuck = ~jnp.isfinite(estimate.deviance) & ~estimate.shift.any()
            return estimate, proposal, mesh, count + 1, settled | stuck

        size = len(first.parameters)
        nothing = Proposal(first.change, jnp.zeros((size, size), dtype), mask, jnp.int32(0))
        return lax.while_loop(
            lambda carry: (carry[3] < self.max_steps) & ~carry[4],
            step,
            (first, nothing, mesh, jnp.array(0), jnp.array(False)),
        )


def _corrected(field: AbstractField, mesh: Mesh, point: Point, sizes: Sizes) -> Mesh:
    """The mesh with the quadrature's error at `point`."""
    linearise = functools.partial(field.linearise, point.parameters)
    _, bias, left, _ = step_errors(linearise, mesh, point.xs, sizes.scale)
    return mesh._replace(bias=bias, slack=(COHERENCE * left) ** 2)


def _round_off(estimate: Estimate, sizes: Sizes) -> Float[Array, ""]:
    """A change in the deviance that the precision cannot resolve, at these noise levels."""
    signal = (sizes.counts * sizes.scale**2 / estimate.noise[0]).sum()
    return (
        30 * jnp.finfo(estimate.xs.dtype).eps * (jnp.sqrt(signal) + 30 * sizes.counts.sum()) + 1e-7
    )


def _sizes(mesh: Mesh) -> Sizes:
    _, scale = centre_and_scale(mesh.ys, mesh.observed)
    counts, duration = mesh.observed.sum(0), mesh.steps.sum()
    return Sizes(
        scale,
        least_variance(scale),
        jnp.full_like(scale, jnp.inf),
        scale**2,
        counts,
        duration,
        mesh.fresh.sum(),
    )


def _first_estimate(
    model: AbstractModel, data: Trajectory, mesh: Mesh, sizes: Sizes, mask: Array
) -> Estimate:
    """A spline through the data, and a model's error as large as the noise."""
    curve, step = smooth(data), sizes.duration / (mesh.steps > 0).sum()
    noise = jnp.clip(curve.noise**2, sizes.least_noise, sizes.scale**2)
    process = jnp.maximum(noise / step, 1e-2 * step * (curve.dxs**2).mean(0))
    parameters = jnp.where(mask & (not model.linear), model.parameters, 0).astype(noise.dtype)
    levels = jnp.stack([noise, 0 * noise, process]).astype(noise.dtype)
    return begin(Point(curve.xs, parameters, levels, 0 * curve.xs))


def _differentiable(
    model: AbstractModel, mesh: Mesh, estimate: Estimate, last: Proposal
) -> Float[Array, " parameters"]:
    """The parameters, differentiable through the fixed point of states, parameters and noise."""
    sizes, errors = _sizes(mesh), jnp.sqrt(jnp.diag(last.covariance))
    free = errors > 0
    units = jnp.where(free, errors, 1)
    # Damping leaves the fixed point where it is, and keeps the QR differentiable.
    damping = jnp.append(jnp.where(free, 1e-2 / units, 1), 1)

    spread = jnp.sqrt(estimate.noise[0]) + 1e-2 * lax.stop_gradient(sizes.scale)
    fitted = estimate.noise > 0

    def propose(triangle: Array, parameters: Array) -> Proposal:
        products = matmul(triangle.T, triangle) - jnp.diag(damping**2)
        moved = parameters - estimate.parameters
        return last._replace(change=newton_step(products, last.covariance, last.result, moved))

    def unmoved(offsets: Point) -> Point:
        start = Point(
            estimate.xs + spread * offsets.xs,
            estimate.parameters + units * offsets.parameters,
            estimate.noise * jnp.exp(offsets.noise),
            estimate.hindsight + spread * offsets.hindsight,
        )
        field = _ModelField(model, free)
        end, *_ = improve(
            field, [_corrected(field, mesh, start, sizes)], sizes, begin(start), propose, damping
        )
        growth = (end.noise - start.noise) / jnp.where(fitted, estimate.noise, 1)
        return Point(
            end.shift / spread,
            jnp.where(free, end.change / units, offsets.parameters),
            jnp.where(fitted, growth, offsets.noise),
            (end.hindsight - start.hindsight) / spread,
        )

    return estimate.parameters + units * differentiable_rest(unmoved, estimate.point).parameters
