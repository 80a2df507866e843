"""A diffrax solver that returns to the level set of the invariants after every step."""

# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

import functools
from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .scales import State


def least_change(
    gradients: Float[Array, "invariants dim"], changes: Float[Array, " invariants"], scale: State
) -> State:
    """The δ of least ‖δ / scale‖ with `gradients` δ = `changes`.

    Gram-Schmidt, unrolled. A gradient that vanishes or depends on the earlier ones, as at an
    equilibrium, asks for nothing.
    """
    basis, step = [], jnp.zeros_like(scale)
    for gradient, change in zip(gradients * scale, changes, strict=True):
        size = jax.lax.stop_gradient(jnp.abs(gradient).max())
        size = jnp.where(size > 0, size, 1)
        normal = row = gradient / size
        for earlier in basis:
            normal = normal - jnp.sum(normal * earlier) * earlier
        square = jnp.sum(normal**2)
        usable = square > 100 * jnp.finfo(scale.dtype).eps
        inverse = jnp.where(usable, jax.lax.rsqrt(jnp.where(usable, square, 1)), 0)
        basis.append(normal * inverse)
        step = step + (change / size - jnp.sum(row * step)) * inverse * basis[-1]
    return step * scale


class _Interpolation(diffrax.AbstractLocalInterpolation):
    t0: Any
    t1: Any
    inner: Any
    project: Callable[[State], State]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> State:
        if t1 is not None:
            return self.evaluate(t1, left=left) - self.evaluate(t0, left=left)
        return self.project(self.inner.evaluate(t0, left=left))


class Projecting(diffrax.AbstractWrappedSolver, diffrax.AbstractAdaptiveSolver):
    """Any diffrax solver, with each step and each saved state projected onto the invariants.

    `diffeqsolve(term, Projecting(diffrax.Tsit5(), model.conserved), ...)`

    The state is a vector, and `invariant` maps it to one number or several, which keep their first
    values. Projection keeps the order of `solver`. Each of the `iterations` of Newton's method
    squares the drift.
    """

    solver: diffrax.AbstractSolver
    invariant: Callable[[State], Any]
    iterations: int = eqx.field(static=True, default=3)

    @property
    def interpolation_cls(self) -> Any:
        def build(*, t0: Any, t1: Any, level: Array, scale: State, **info: Any) -> _Interpolation:
            inner = self.solver.interpolation_cls(t0=t0, t1=t1, **info)
            return _Interpolation(t0, t1, inner, functools.partial(self._project, level, scale))

        return build

    @property
    def term_structure(self) -> Any:
        return self.solver.term_structure

    @property
    def term_compatible_contr_kwargs(self) -> Any:
        return self.solver.term_compatible_contr_kwargs

    # diffrax takes a wrapper for the solver inside it, and adjusts these two.
    @property
    def scan_kind(self) -> Any:
        return self.solver.scan_kind  # pyright: ignore[reportAttributeAccessIssue]

    @property
    def root_finder(self) -> Any:
        return self.solver.root_finder  # pyright: ignore[reportAttributeAccessIssue]

    def order(self, terms: Any) -> int | None:
        return self.solver.order(terms)

    def error_order(self, terms: Any) -> Any:
        return self.solver.error_order(terms)

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return self.solver.func(terms, t0, y0, args)

    def _level(self, x: State) -> Float[Array, " invariants"]:
        return jnp.atleast_1d(jnp.asarray(self.invariant(x), x.dtype))

    def _project(self, level: Array, scale: State, x: State) -> State:
        """Newton's steps from `x` towards invariant(x) = level.

        With optimistix's Newton in their place, a simulation took a quarter longer to compile, and
        its derivative a third.
        """

        def newton(_: Any, x: State) -> State:
            gradients, value = jax.jacfwd(lambda x: (self._level(x),) * 2, has_aux=True)(x)
            # Round-off, over the small gradient near an equilibrium, would move the state far.
            settled = jnp.abs(level - value) <= 2 * jnp.finfo(x.dtype).eps * jnp.abs(level)
            step = least_change(gradients, jnp.where(settled, 0, level - value), scale)
            return jnp.where(jnp.isfinite(step).all(), x + step, x)

        return jax.lax.fori_loop(0, self.iterations, newton, x)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> Any:
        return self.solver.init(terms, t0, t1, y0, args), self._level(y0), jnp.zeros_like(y0)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> Any:
        inner, level, travelled = solver_state
        y1, error, info, inner, result = self.solver.step(terms, t0, t1, y0, args, inner, made_jump)
        # A state moves in proportion to its size, or to how far it has come if that is less. So
        # units and offsets do not matter, and a small population does not turn negative.
        start, end = jax.lax.stop_gradient((y0, y1))
        travelled = travelled + jnp.abs(end - start)
        scale = jnp.minimum(jnp.maximum(jnp.abs(start), jnp.abs(end)), travelled)
        info = {**info, "level": level, "scale": scale}
        return self._project(level, scale, y1), error, info, (inner, level, travelled), result
