"""Implicit diffrax solvers: one for stiff models, and a geometric one."""

from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix

from ..numerics.derivatives import solve_dense
from ..numerics.factorisations import inverse
from ..numerics.least_squares import matmul

# For each stage of RODAS: its time, the weight of ∂f/∂t, and those of the earlier stages in the
# state and in the right-hand side.
_TIMES = (0.0, 0.386, 0.21, 0.63, 1.0, 1.0)
_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)
_IN_STATE = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1.0),
)
_IN_RIGHT = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (
        8.083246795921522,
        -7.981132988064893,
        -31.52159432874371,
        16.31930543123136,
        -6.058818238834054,
    ),
)


class _AbstractOneStep(diffrax.AbstractSolver):
    """A solver of one ODE term that keeps no state, and is linear between its steps."""

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)


class Rosenbrock(_AbstractOneStep, diffrax.AbstractAdaptiveSolver):
    """Hairer and Wanner's RODAS: order 4, L-stable, with one matrix to invert a step.

    It has no Newton iteration, so it compiles and differentiates as cheaply as an explicit method.
    """

    def order(self, terms: Any) -> int:
        return 4

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> Any:
        control = terms.contr(t0, t1)

        def increment(fraction: Any, y: Any) -> Any:
            return terms.vf_prod(t0 + fraction * (t1 - t0), y, args, control)

        drift, jacobian = jax.jacfwd(increment, (0, 1))(jnp.zeros((), y0.dtype), y0)
        undo = inverse(4 * jnp.eye(y0.size, dtype=y0.dtype) - jacobian)
        stages = zip(_IN_STATE, _IN_RIGHT, strict=True)
        weights = [[row + (0.0,) * (6 - len(row)) for row in both] for both in stages]

        def stage(ks: Any, row: Any) -> tuple[Any, Any]:
            index, fraction, weight, mixing = row
            moved, carried = jnp.sum(mixing[:, :, None] * ks, axis=1)
            right = increment(fraction, y0 + moved) + carried + weight * drift
            return ks.at[index].set(matmul(undo, right)), moved

        rows = jnp.arange(6), *(jnp.array(table, y0.dtype) for table in (_TIMES, _DRIFTS, weights))
        ks, moved = jax.lax.scan(stage, jnp.zeros((6, y0.size), y0.dtype), rows)
        y1 = y0 + moved[-1] + ks[-1]
        return y1, ks[-1], {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


class ImplicitMidpoint(_AbstractOneStep):
    """y₁ = y₀ + h f((y₀ + y₁)/2), for fixed steps.

    It is of order 2, symmetric and symplectic, and keeps every quadratic invariant to round-off.
    """

    max_iterations: int = eqx.field(static=True, default=20)

    def order(self, terms: Any) -> int:
        return 2

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> Any:
        def increment(change: Any) -> Any:
            return terms.vf_prod((t0 + t1) / 2, y0 + change / 2, args, terms.contr(t0, t1))

        size = jax.lax.stop_gradient(jnp.abs(y0) + jnp.abs(increment(jnp.zeros_like(y0))))
        # Newton's last step squares an error of this size, to below round-off. A state at rest at
        # zero has no size, and converges with those that move it.
        tolerance = float(jnp.finfo(y0.dtype).eps) ** 0.6
        atol: Any = jnp.where(size > 0, tolerance * size, jnp.inf)
        finder = optimistix.Newton(tolerance, atol)

        def newton(defect: Any, start: Any) -> Any:
            solution = optimistix.root_find(
                lambda x, _: defect(x), finder, start, max_steps=self.max_iterations, throw=False
            )
            # custom_root can carry only floats beside the root.
            return solution.value, (solution.result == optimistix.RESULTS.successful) * 1.0

        # optimistix's own derivative raises if one member of a batch is not finite.
        change, converged = jax.lax.custom_root(
            lambda x: x - increment(x), jnp.zeros_like(y0), newton, solve_dense, has_aux=True
        )
        y1 = y0 + change
        results: Any = diffrax.RESULTS
        result = results.where(converged > 0, results.successful, results.nonlinear_divergence)
        return y1, None, {"y0": y0, "y1": y1}, None, result
