"""Derivatives of a converged least-squares fit, from the conditions that it satisfies."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .factorisations import inverse, svd
from .least_squares import column_norms, matmul, rank_tolerance


def differentiable_minimum(
    residuals: Callable[[Array], Float[Array, " rows"]],
    minimum: Float[Array, " parameters"],
    free: Bool[Array, " parameters"],
) -> Float[Array, " parameters"]:
    """`minimum` of ‖residuals‖², made differentiable in all that `residuals` closes over.

    Parameters that are not `free` stay where they are. With J the Jacobian, scaled to unit columns,
    the conditions are Jᵀr = 0 and, where J is singular, that the solution lies in the range of Jᵀ.
    None of this is computed unless a derivative is asked for.
    """
    minimum = lax.stop_gradient(minimum)

    def jacobian() -> tuple[Array, Array]:
        matrix = jnp.where(free, jax.jacfwd(residuals)(minimum), 0)
        norms = column_norms(matrix)
        return matrix / norms, norms

    def conditions(parameters: Array) -> Array:
        scaled, norms = jacobian()
        undo, null = pseudo_inverse(lax.stop_gradient(scaled))
        values, pullback = jax.vjp(residuals, parameters)
        slope = pullback(values)[0] / lax.stop_gradient(norms)
        stationary = matmul(undo, matmul(jnp.where(free, slope, 0), undo))
        position = jnp.where(free, parameters * norms, 0)
        multipliers = lax.stop_gradient(matmul(position, undo))
        shortest = matmul(null, position - matmul(multipliers, scaled))
        return jnp.where(
            free, (stationary + shortest) / lax.stop_gradient(norms), parameters - minimum
        )

    def tangent_solve(linearised: Callable[[Array], Array], right: Array) -> Array:
        return matmul(inverse(jax.jacfwd(linearised)(jnp.zeros_like(minimum))), right)

    return lax.custom_root(conditions, minimum, lambda _, start: start, tangent_solve)


def pseudo_inverse(matrix: Float[Array, "rows columns"]) -> tuple[Array, Array]:
    """The pseudo-inverse, and the projector onto the null space."""
    # An SVD can hang on infinities.
    matrix = jnp.where(jnp.isfinite(matrix), matrix, 0)
    left, singular, right = svd(matrix)
    significant = singular > rank_tolerance(matrix.dtype)
    span = right.T * significant
    undo = matmul(span / jnp.where(significant, singular, 1), left.T)
    return undo, jnp.eye(len(span), dtype=matrix.dtype) - matmul(span, span.T)
