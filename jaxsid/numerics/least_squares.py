"""Least squares on a QR triangle, with masks and bounds.

The factorisations carry no gradients: those through a rank-deficient QR are silently wrong.
Callers differentiate the conditions that the answer satisfies.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .factorisations import invert_triangle, qr_triangle, svd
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


def side_by_side(*blocks: Float[Array, "rows _"]) -> Float[Array, "rows columns"]:
    """`hstack`, written column by column. That is how LAPACK reads it, and it vectorises."""
    return jnp.concatenate([block.T for block in blocks]).T


def compress(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns columns"]:
    """The upper triangle R with RᵀR = matrixᵀ matrix. It is not finite if `matrix` is not."""
    rows, columns = matrix.shape
    padded = jnp.pad(lax.stop_gradient(matrix), ((0, max(columns - rows, 0)), (0, 0)))
    return qr_triangle(padded)


def explained(
    design: Float[Array, "rows columns"], values: Float[Array, "rows sides"]
) -> Float[Array, "rows sides"]:
    """The projection of `values` on the columns of `design`, which may be dependent."""
    basis, singular, _ = svd(design / column_norms(design))
    span = basis * (singular > rank_tolerance(design.dtype))
    return matmul(span, matmul(span.T, values))


def solve_triangle(
    triangle: Float[Array, "rows parameters+1"],
    keep: Bool[Array, " parameters"],
    lower: Any = -np.inf,
    upper: Any = np.inf,
) -> tuple[Float[Array, " parameters"], Float[Array, "parameters parameters"], Int[Array, ""]]:
    """Minimise ‖design θ − target‖ within the bounds, with θ = 0 outside `keep`.

    `triangle` is [design | target], or its R. Returns θ, its covariance for rows of unit variance,
    and a `Result`. Dependent columns get the solution of least norm after each is scaled to unit
    length. A parameter that ends on a bound has no variance. Non-finite input gives NaN. Bounds
    that are infinite and not JAX arrays cost nothing to compile.
    """
    usable = jnp.all(jnp.isfinite(triangle), axis=0)
    finite = usable[-1] & jnp.all(usable[:-1] | ~keep)
    triangle, keep = jnp.where(usable, lax.stop_gradient(triangle), 0), keep & finite
    norms = column_norms(triangle)
    scaled, units = triangle / norms, norms[-1] / norms[:-1]
    if all(not isinstance(bound, Array) and np.isinf(bound).all() for bound in (lower, upper)):
        solved, done = _solve_free(scaled, keep), True
        values = solved.values * units
    else:
        lower = lax.stop_gradient(jnp.where(keep, lower, 0)).astype(units.dtype)
        upper = lax.stop_gradient(jnp.where(keep, upper, 0)).astype(units.dtype)
        low, high = lower / units, upper / units
        solved, done = _solve_bounded(scaled, low, high)
        values = jnp.where(solved.values >= high, upper, solved.values * units)
        values = jnp.where(solved.values <= low, lower, values)
    root = solved.root / norms[:-1, None]
    result = jnp.where(solved.deficient, Result.rank_deficient, Result.successful)
    result = jnp.where(done, result, Result.max_steps_reached)
    result = jnp.where(finite, result, Result.nonfinite)
    return jnp.where(finite, values, jnp.nan), matmul(root, root.T), result.astype(jnp.int32)


class _Solved(NamedTuple):
    values: Float[Array, " parameters"]
    # A square root of the covariance.
    root: Float[Array, "parameters parameters"]
    deficient: Bool[Array, ""]


def _solve_free(scaled: Float[Array, "rows parameters+1"], free: Array) -> _Solved:
    """Least squares in the `free` columns, which have unit length."""
    tolerance, identity = rank_tolerance(scaled.dtype), jnp.eye(free.size, dtype=scaled.dtype)
    pins = jnp.pad(identity * ~free, ((0, 0), (0, 1)))
    factor = compress(jnp.concatenate([scaled * jnp.append(free, True), pins]))
    square, target = factor[:-1, :-1], factor[:-1, -1]
    root = jnp.where(free[:, None] & free, invert_triangle(square), 0)

    def by_singular_values(state: tuple[_Solved, Array]) -> tuple[_Solved, Array]:
        # Reading the state keeps the compiler from hoisting the SVD out of the loop.
        left, singular, right = svd(jnp.where(state[1], identity, square))
        significant = singular > tolerance
        root = right.T * free[:, None] * significant / jnp.where(significant, singular, 1)
        return _Solved(matmul(root, matmul(target, left)), root, ~significant[-1]), jnp.array(True)

    # The loop makes no pass if the columns are independent. Under vmap, a conditional would pay
    # for the SVD every time.
    direct = _Solved(matmul(root, target), root, jnp.array(False))
    independent = jnp.sum(root**2) < tolerance**-2
    return lax.while_loop(lambda state: ~state[1], by_singular_values, (direct, independent))[0]


def _solve_bounded(scaled: Array, low: Array, high: Array) -> tuple[_Solved, Array]:
    """An active-set search, and whether it ended. Each step moves toward the optimum of the free
    parameters until a bound stops one; having arrived, it frees the one that pulls inward most."""
    design, target = scaled[:, :-1], scaled[:, -1]

    def step(state: tuple[_Solved, Array, Array, Array]) -> tuple[_Solved, Array, Array, Array]:
        (values, _, _), free, _, steps = state
        held = jnp.where(free, 0, values)
        solved = _solve_free(jnp.column_stack([design, target - matmul(design, held)]), free)
        goal = held + solved.values
        wall = jnp.clip(goal, low, high)
        blocked = wall != goal
        reach = jnp.where(blocked, (wall - values) / jnp.where(blocked, goal - values, 1), 1)
        fraction = jnp.min(reach)
        stopped = blocked & (reach <= fraction)
        values = jnp.where(stopped, wall, jnp.clip(values + fraction * (goal - values), low, high))

        descent = matmul(target - matmul(design, values), design)
        inward = jnp.where(descent > 0, values < high, values > low) & ~free & ~jnp.any(blocked)
        pull = jnp.where(inward, jnp.abs(descent), 0)
        # Anything smaller is the round-off in `descent`.
        floor = 8 * jnp.finfo(design.dtype).eps * (1 + jnp.sum(jnp.abs(values)))
        released = (jnp.arange(pull.size) == jnp.argmax(pull)) & (pull > floor)
        done = ~jnp.any(blocked | released)
        return solved._replace(values=values), (free & ~stopped) | released, done, steps + 1

    start = _Solved(jnp.clip(0, low, high), jnp.zeros(low.shape * 2, low.dtype), jnp.array(False))
    first, most = (start, low < high, jnp.array(False), jnp.array(0)), 4 * low.size + 10
    solved, _, done, _ = lax.while_loop(lambda state: ~state[2] & (state[3] < most), step, first)
    return solved, done
