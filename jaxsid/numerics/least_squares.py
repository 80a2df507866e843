"""Least squares on a QR triangle, with masks and bounds.

The factorisations carry no gradients: those through a rank-deficient QR are silently wrong.
Callers differentiate the conditions that the answer satisfies.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from .status import Result


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` in full precision, which is not the default on GPUs and TPUs."""
    return jnp.matmul(left, right, precision="highest")


def rank_tolerance(dtype: jnp.dtype) -> float:
    """The singular value below which columns of unit length count as dependent."""
    return float(jnp.finfo(dtype).eps) ** 0.75


def column_norms(matrix: Float[Array, "rows columns"]) -> Float[Array, " columns"]:
    """The length of each column, safe from overflow, and 1 for a column of zeros."""
    largest = jnp.max(jnp.abs(matrix), axis=0)
    largest = jnp.where(largest > 0, largest, 1)
    return largest * jnp.sqrt(jnp.maximum(jnp.sum((matrix / largest) ** 2, axis=0), 1))


def compress(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns columns"]:
    """The upper triangle R with RᵀR = matrixᵀ matrix. It is not finite if `matrix` is not."""
    rows, columns = matrix.shape
    padded = jnp.pad(lax.stop_gradient(matrix), ((0, max(columns - rows, 0)), (0, 0)))
    return jnp.linalg.qr(padded, mode="r")


def solve_triangle(
    triangle: Float[Array, "parameters+1 parameters+1"],
    keep: Bool[Array, " parameters"],
    lower: Float[Array, " parameters"],
    upper: Float[Array, " parameters"],
) -> tuple[Float[Array, " parameters"], Float[Array, "parameters parameters"], Int[Array, ""]]:
    """Minimise ‖design θ − target‖ within the bounds, with θ = 0 outside `keep`.

    `triangle` is R of [design | target]. Returns θ, its covariance for rows of unit variance, and a
    `Result`. Dependent columns get the solution of least norm after each is scaled to unit length.
    A parameter that ends on a bound has no variance. Non-finite input gives NaN.
    """
    triangle, lower, upper = lax.stop_gradient((triangle, lower, upper))
    triangle = jnp.where(jnp.append(keep, True), triangle, 0)
    finite = jnp.all(jnp.isfinite(triangle))
    triangle = jnp.where(finite, triangle, 0)
    keep = keep & finite
    norms = column_norms(triangle)
    scaled = triangle / norms
    units = norms[-1] / norms[:-1]
    lower = jnp.where(keep, lower, 0).astype(triangle.dtype)
    upper = jnp.where(keep, upper, 0).astype(triangle.dtype)
    low, high = lower / units, upper / units

    # Independent columns and idle bounds need only one QR. The loop then makes no pass, also under
    # vmap, where a conditional would pay for both branches.
    size = keep.size
    pins = jnp.eye(size, size + 1, dtype=triangle.dtype) * ~keep[:, None]
    factor = compress(jnp.concatenate([scaled, pins]))
    inverse = solve_triangular(factor[:-1, :-1], jnp.eye(size, dtype=triangle.dtype))
    inverse = jnp.where(keep[:, None] & keep, inverse, 0)
    direct = matmul(inverse, factor[:-1, -1])
    done = jnp.sum(inverse**2) < rank_tolerance(triangle.dtype) ** -2
    done &= jnp.all((low <= direct) & (direct <= high))
    start = jnp.where(done, direct, jnp.clip(0, low, high))
    state = lax.while_loop(
        lambda state: ~state.done & (state.steps < 4 * size + 10),
        lambda state: _active_set_step(scaled[:, :-1], scaled[:, -1], low, high, state),
        _ActiveSet(start, low < high, inverse, jnp.array(False), done, jnp.array(0)),
    )

    values = jnp.where(state.values >= high, upper, state.values * units)
    values = jnp.where(state.values <= low, lower, values)
    root = state.root / norms[:-1, None]
    result = jnp.where(state.deficient, Result.rank_deficient, Result.successful)
    result = jnp.where(state.done, result, Result.max_steps_reached)
    result = jnp.where(finite, result, Result.nonfinite)
    return jnp.where(finite, values, jnp.nan), matmul(root, root.T), result.astype(jnp.int32)


class _ActiveSet(NamedTuple):
    values: Float[Array, " parameters"]
    # Those that are not held on a bound.
    free: Bool[Array, " parameters"]
    # A square root of the covariance.
    root: Float[Array, "parameters parameters"]
    deficient: Bool[Array, ""]
    done: Bool[Array, ""]
    steps: Int[Array, ""]


def _active_set_step(
    design: Array, target: Array, low: Array, high: Array, state: _ActiveSet
) -> _ActiveSet:
    """Move toward the optimum of the free parameters until a bound stops one, or else free one."""
    values, free = state.values, state.free
    tolerance = rank_tolerance(design.dtype)
    left, singular, right = jnp.linalg.svd(design * free, full_matrices=False)
    significant = singular > tolerance
    root = right.T * free[:, None] * significant / jnp.where(significant, singular, 1)
    held = jnp.where(free, 0, values)
    goal = held + matmul(root, matmul(target - matmul(design, held), left))

    wall = jnp.clip(goal, low, high)
    blocked = wall != goal
    reach = jnp.where(blocked, (wall - values) / jnp.where(blocked, goal - values, 1), 1)
    fraction = jnp.min(reach, initial=1)
    stopped = blocked & (reach <= fraction)
    values = jnp.where(stopped, wall, jnp.clip(values + fraction * (goal - values), low, high))

    descent = matmul(target - matmul(design, values), design)
    inward = jnp.where(descent > 0, values < high, values > low) & ~free & ~jnp.any(blocked)
    pull = jnp.where(inward, jnp.abs(descent), 0)
    # Anything smaller is the round-off in `descent`.
    floor = 8 * jnp.finfo(design.dtype).eps * (1 + jnp.sum(jnp.abs(values)))
    released = (pull == jnp.max(pull, initial=0)) & (pull > floor)
    released &= jnp.cumsum(released) == 1
    return _ActiveSet(
        values,
        (free & ~stopped) | released,
        root,
        jnp.sum(significant) < jnp.sum(free),
        ~jnp.any(blocked | released),
        state.steps + 1,
    )
