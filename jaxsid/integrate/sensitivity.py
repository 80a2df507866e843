"""Both modes of differentiation through a solve, at no cost to a solve that needs neither."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

# Up to this many differentiated numbers, forward sensitivities run about as fast as a reverse
# pass, and compile in a third of the time.
_FEW = 32

Solving = Callable[[Any, diffrax.AbstractAdjoint], Any]


@eqx.filter_custom_jvp
def differentiable(arguments: Any, *, solve: Solving, sloped: Solving | None = None) -> Any:
    """`solve(arguments, adjoint)`, which may close over no traced value.

    While it is differentiated, `sloped` takes its place if that is given.
    """
    return solve(arguments, diffrax.ForwardMode())


@differentiable.def_jvp
def _(primals: Any, tangents: Any, *, solve: Solving, sloped: Solving | None = None) -> Any:
    (arguments,), (directions,) = primals, tangents
    moves = jax.tree.map(lambda _, d: d is not None, arguments, directions, is_leaf=_is_none)
    moving, fixed = eqx.partition(arguments, moves, is_leaf=_is_none)
    point, unravel = ravel_pytree(moving)
    direction = ravel_pytree(directions)[0]

    def run(flat: Any, fixed: Any, adjoint: diffrax.AbstractAdjoint) -> Any:
        return (sloped or solve)(eqx.combine(unravel(flat), fixed), adjoint)

    if point.size > _FEW:
        return eqx.filter_jvp(
            lambda flat: run(flat, fixed, diffrax.DirectAdjoint()), (point,), (direction,)
        )

    def with_jacobians(arguments: Any, adjoint: diffrax.AbstractAdjoint) -> Any:
        def both(flat: Any) -> Any:
            output = run(flat, arguments[1], adjoint)
            return eqx.filter(output, eqx.is_inexact_array), output

        return jax.jacfwd(both, has_aux=True)(arguments[0])

    # A product with the Jacobian can be transposed, where a loop of unknown length cannot. The
    # Jacobian's own derivatives come by this same rule.
    jacobians, output = differentiable((point, fixed), solve=with_jacobians)
    return output, jax.tree.map(lambda jacobian: jnp.sum(jacobian * direction, -1), jacobians)


def _is_none(leaf: Any) -> bool:
    return leaf is None
