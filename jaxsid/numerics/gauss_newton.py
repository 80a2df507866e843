"""The damped Gauss-Newton iteration behind every nonlinear fit.

A problem says how to linearise at a point, and how to move a share of the way to the minimum of
that linearisation. With JAX arrays the iteration is one `while_loop`. With NumPy arrays it runs in
Python, so that only the problem's own stages are compiled.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Float, Int

from .any_array import AnyArray
from .status import Result, first_result


class Linearisation(Protocol):
    """What the iteration reads of a linearised problem."""

    @property
    def objective(self) -> Float[AnyArray, ""]:
        """The value to minimise, in units of χ²."""
        ...

    @property
    def remaining(self) -> Float[AnyArray, ""]:
        """The squared length of the full step, in standard errors."""
        ...


Iterate = TypeVar("Iterate")
Tree = TypeVar("Tree")
Local = TypeVar("Local", bound=Linearisation)


class Minimum(NamedTuple, Generic[Local]):
    """The linearisation at the best point, and why the iteration ended there."""

    best: Local
    result: Int[AnyArray, ""]
    steps: Int[AnyArray, ""]


class _Iteration(NamedTuple, Generic[Iterate, Local]):
    trial: Iterate
    best: Local | None
    # The share of a full step to take.
    stride: Float[AnyArray, ""]
    # The steps taken on trial since `best`.
    ventured: Int[AnyArray, ""]
    steps: Int[AnyArray, ""]
    result: Int[AnyArray, ""]


class GaussNewton(eqx.Module):
    """Gauss-Newton with backtracking: a step that does not lower the objective is cut back.

    Along a curved valley a good step may land on its side. So before cutting back, it looks
    whether a few more steps come out lower: the watchdog technique (Chamberlain et al., 1982).

    Attributes:
        tolerance: The iteration ends when the next step is shorter than this, in χ².
        max_steps: The most linearisations.
        near: Within this of the solution a step may also count because it shortens the next one,
            which reaches the digits that the objective cannot resolve. An iteration that stops
            this near has succeeded.
        patience: How many more steps it looks ahead.
        shortest: The share of a step below which the iteration has stalled.
        hopeless: It gives up where eight more steps like the next could not bring it below this.
    """

    tolerance: ArrayLike
    max_steps: ArrayLike
    near: ArrayLike = 1.0
    patience: int = 2
    shortest: float = 3e-2
    hopeless: float = np.inf

    def minimise(
        self,
        linearise: Callable[[Iterate], Local],
        move: Callable[[Local, ArrayLike], Iterate],
        start: Iterate,
        settle: Callable[[Local, Iterate], Iterate] = lambda _, point: point,
    ) -> Minimum[Local]:
        """Iterate from `start`. `move(linearisation, share)` takes a share of the full step.

        `settle` may hold back a part of the first step that looks ahead, so that the rest of the
        point can catch up with it.
        """
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(start))
        xp, running = jnp if traced else np, -1

        def either(condition: ArrayLike, first: Tree, second: Tree) -> Tree:
            if not traced:
                return first if condition else second
            return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)

        def step(progress: _Iteration) -> _Iteration:
            trial, best, stride, ventured, steps, _ = progress
            new = linearise(trial)
            best = new if best is None else best
            finite = xp.isfinite(new.objective + new.remaining)
            closing = (new.remaining < best.remaining) & (best.remaining < self.near)
            closing &= new.objective < best.objective + self.near
            taken = (steps == 0) | (finite & ((new.objective < best.objective) | closing))
            best = either(taken, new, best)
            near = best.remaining < self.near
            worthwhile = (best.remaining > 5 * self.tolerance) & (ventured < self.patience)
            onwards = ~taken & finite & worthwhile & (stride > 0.3)
            stride = xp.where(taken, xp.minimum(2 * stride, 1), stride / xp.where(onwards, 1, 3))
            spent = steps + 1 >= self.max_steps
            doomed = (steps > 1) & taken & (best.objective - 8 * best.remaining > self.hopeless)
            result = first_result(
                (~finite & (steps == 0), Result.nonfinite),
                ((best.remaining < self.tolerance) | (near & (stride < 0.3)), Result.successful),
                (stride < self.shortest, Result.stalled),
                (spent & near, Result.successful),
                (spent, Result.max_steps_reached),
                (doomed, Result.stalled),
                (True, running),
                xp=xp,
            )
            trial = move(either(onwards, new, best), stride)
            trial = either(onwards & (ventured == 0), settle(new, trial), trial)
            ventured = xp.where(onwards, ventured + 1, 0)
            return _Iteration(trial, best, stride, ventured, steps + 1, result)

        none = xp.int32(0)
        progress = _Iteration(start, None, np.float64(1), none, none, xp.int32(running))
        if traced:
            # The first step replaces these zeros, so that `linearise` is compiled only once.
            empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(linearise, start))
            progress = progress._replace(best=empty, stride=jnp.ones_like(empty.objective))
            progress = lax.while_loop(lambda each: each.result == running, step, progress)
        else:
            while progress.result == running:
                progress = step(progress)
        assert progress.best is not None
        return Minimum(progress.best, progress.result, progress.steps)


def continuation(
    stage: Callable[[Iterate, Int[AnyArray, ""]], tuple[Iterate, Minimum[Local], AnyArray]],
    start: Iterate,
) -> Minimum[Local]:
    """Solve a chain of problems under `jit`, each from the end of the last, and count all steps.

    `stage(point, index)` gives the next start, its minimum, and whether the chain goes on.
    """

    def step(carry: tuple[Iterate, Minimum[Local], AnyArray, AnyArray]) -> tuple:
        point, minimum, going = stage(carry[0], carry[3])
        return point, minimum._replace(steps=carry[1].steps + minimum.steps), going, carry[3] + 1

    empty = jax.tree.map(jnp.zeros_like, jax.eval_shape(stage, start, jnp.int32(0))[1])
    first = start, empty, jnp.array(True), jnp.int32(0)
    return lax.while_loop(lambda carry: carry[2], step, first)[1]
