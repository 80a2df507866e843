"""Data as equations Σ_k w_k f(x_k, u_k) = target, and their compression to a triangle."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..data.records import Derivatives, Record, Trajectory
from ..numerics.batches import AnyMesh, divide, divided
from ..numerics.least_squares import compress
from ..numerics.status import Result

# Samples to a QR. It bounds the memory of a long record, and keeps each block in the cache.
_QR_SAMPLES = 1024

# The rows that some samples give to a matrix.
MatrixOf = Callable[["Samples"], Float[Array, "rows columns"]]


class Samples(eqx.Module):
    """A measured derivative has one node; the mean slope of an interval has four.

    A sample that is left out has zero weights and target, at the nodes of one that is not.
    """

    xs: Float[Array, "samples nodes dim"]
    us: Float[Array, "samples nodes inputs"] | None
    weights: Float[Array, "samples nodes"]
    targets: Float[Array, "samples dim"]
    # The devices over which the samples are divided.
    mesh: AnyMesh | None = eqx.field(static=True, default=None)

    @property
    def count(self) -> Int[Array, ""]:
        """The number of samples in use."""
        return jnp.sum(jnp.any(self.weights != 0, axis=1))

    def share(self, misfit: Array) -> Array:
        """A sum of squares as a share of the targets'."""
        total = jnp.sum(self.targets**2)
        return misfit / jnp.where(total > 0, total, 1)

    def outcome(self, values: Array, result: Int[Array, ""]) -> tuple[Array, Int[Array, ""]]:
        """A fit to no samples has failed, and the values of one that has failed are NaN."""
        result = jnp.where(self.count > 0, result, Result.nonfinite)
        return jnp.where(result == Result.nonfinite, jnp.nan, values), result

    def average(self, function: Callable[[Array, Any], Array]) -> Float[Array, "samples ..."]:
        """Σ_k w_k function(x_k, u_k) for each sample."""

        def weighted(x: Array, u: Any, weight: Array) -> Array:
            return weight * function(x, u)

        return jax.vmap(jax.vmap(weighted))(self.xs, self.us, self.weights).sum(axis=1)

    def divided(self, mesh: AnyMesh) -> "Samples":
        """The same samples, spread evenly over `mesh`."""
        xs, us, weights, targets = divide((self.xs, self.us, self.weights, self.targets), mesh)
        real = (jnp.arange(len(xs)) < len(self.xs))[:, None]
        return Samples(xs, us, weights * real, targets * real, mesh)

    def triangle(self, rows: MatrixOf) -> Float[Array, "columns columns"]:
        """R of the matrix whose rows are `rows(part)` for every part of the samples."""
        if self.mesh is None:
            return self._local_triangle(rows)
        spec = divided(self.mesh)
        on_each = jax.shard_map(mesh=self.mesh, in_specs=spec, out_specs=spec, check_vma=False)
        return compress(on_each(lambda part: part._local_triangle(rows))(self))

    def _local_triangle(self, rows: MatrixOf) -> Array:
        length = len(self.xs)
        if length <= _QR_SAMPLES:
            return compress(rows(self))

        def block(first: Any) -> Array:
            # A gather, since a slice has the compiler transpose a copy of the whole record.
            places = first + jnp.arange(_QR_SAMPLES)
            part = jax.tree.map(lambda leaf: jnp.take(leaf, places, 0, mode="clip"), self)
            new = (places < length)[:, None]
            return rows(Samples(part.xs, part.us, part.weights * new, part.targets * new))

        def absorb(triangle: Array, first: Array) -> tuple[Array, None]:
            return compress(jnp.concatenate([triangle, block(first)])), None

        form = jax.eval_shape(block, 0)
        empty = jnp.zeros((form.shape[1], form.shape[1]), form.dtype)
        return lax.scan(absorb, empty, jnp.arange(0, length, _QR_SAMPLES))[0]


def as_samples(data: Record | Samples) -> Samples:
    """Derivatives as they are, and a trajectory as the integral of f over each interval."""
    if isinstance(data, Samples):
        return data
    if isinstance(data, Derivatives):
        xs, us = jax.tree.map(lambda leaf: leaf[:, None], (data.xs, data.us))
        samples, used = Samples(xs, us, jnp.ones(xs.shape[:2], xs.dtype), data.dxs), data.mask
    else:
        samples, used = _intervals(data)
    if used is None:
        return samples
    # Unused values may be anything, and NaN would survive a weight of zero.
    source = jnp.where(used, jnp.arange(used.size), jnp.argmax(used))
    xs, us = jax.tree.map(lambda leaf: leaf[source], (samples.xs, samples.us))
    weights, targets = (jnp.where(used[:, None], x, 0) for x in (samples.weights, samples.targets))
    return Samples(xs, us, weights, targets)


def _intervals(data: Trajectory) -> tuple[Samples, Array]:
    """(x[n+1] − x[n]) / h = the mean over the interval of the cubic through f[n−1], …, f[n+2].

    Beside a gap or the end of a run the cubic becomes a parabola, or a line.
    """
    here = jnp.arange(data.ts.size)
    following = jnp.minimum(here + 1, here.size - 1)
    steps = data.ts[following] - data.ts
    used = (steps != 0) & (following > here)
    if data.mask is not None:
        used &= jnp.all(data.mask & data.mask[following], axis=1)
    if data.run is not None:
        used &= data.run == data.run[following]
    steps = jnp.where(used, steps, 1)

    # In units of the step, the nodes lie at −a, 0, 1 and 1 + b.
    a, b = jnp.roll(steps, 1) / steps, jnp.roll(steps, -1) / steps
    before, after = jnp.roll(used, 1) & (a > 0), jnp.roll(used, -1) & (b > 0)
    a, b = jnp.where(before, a, 1), jnp.where(after, b, 1)
    share = jnp.where(before & after, (0.5 + a) / (1 + a + b), after)
    left, right = before * (1 - share), share
    # The mean is the trapezoid's, less a sixth of the second divided difference at the midpoint.
    curvature = [
        left / (a * (1 + a)),
        right / (1 + b) - left / a,
        left / (1 + a) - right / b,
        right / (b * (1 + b)),
    ]
    weights = jnp.array([0, 0.5, 0.5, 0], steps.dtype) - jnp.stack(curvature, axis=1) / 6
    nodes = jnp.stack([here - before, here, following, following + after], axis=1)
    xs, us = jax.tree.map(lambda leaf: leaf[nodes], (data.xs, data.us))
    changes = jnp.where(used[:, None], data.xs[following] - data.xs, 0)
    return Samples(xs, us, weights, changes / steps[:, None]), used
