"""GMRES (Saad and Schultz, 1986) for an operator that is costly to compile.

JAX's own holds three copies of the operator, and calls LAPACK on its whole batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from .least_squares import column_norms, matmul, rank_tolerance, solve_triangle

_MAX_STEPS = 100


class _Arnoldi(NamedTuple):
    basis: Float[Array, "steps+1 size"]
    # The operator on the basis.
    hessenberg: Float[Array, "steps+1 steps"]
    # Its left null vector with first entry 1, whose length is one over the relative residual.
    null: Float[Array, " steps+1"]
    steps: Int[Array, ""]


def gmres(operator: Callable[[Any], Any], right: Any) -> Any:
    """The tree x with operator(x) = `right`, or the closest after 100 products."""
    flat, unravel = ravel_pytree(right)
    limit, length = min(flat.size, _MAX_STEPS), column_norms(flat[:, None])[0]
    first = jnp.eye(1, limit + 1, dtype=flat.dtype)[0]

    def step(state: _Arnoldi) -> _Arnoldi:
        basis, hessenberg, null, k = state
        vector, column = ravel_pytree(operator(unravel(basis[k])))[0], 0 * first
        # The second pass removes what round-off left in the first.
        for _ in range(2):
            along = matmul(basis, vector)
            vector, column = vector - matmul(along, basis), column + along
        new = jnp.linalg.norm(vector)
        return _Arnoldi(
            basis.at[k + 1].set(vector / new),
            hessenberg.at[:, k].set(column.at[k + 1].set(new)),
            null.at[k + 1].set(-matmul(null, column) / new),
            k + 1,
        )

    def unfinished(state: _Arnoldi) -> Array:
        return (state.steps < limit) & (
            jnp.linalg.norm(state.null) * rank_tolerance(flat.dtype) < 1
        )

    empty = jnp.zeros((limit + 1, limit), flat.dtype)
    start = _Arnoldi(jnp.outer(first, flat / length), empty, first, jnp.int32(0))
    basis, hessenberg, _, steps = lax.while_loop(unfinished, step, start)
    used = jnp.arange(limit) < steps
    weights = solve_triangle(jnp.column_stack([hessenberg, first]), used)[0]
    return unravel(length * matmul(weights, jnp.where(used[:, None], basis[:-1], 0)))
