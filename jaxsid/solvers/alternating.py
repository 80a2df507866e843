"""Sections 4 and 5 of De Vuyst and Villon (2019): a term φ(x) A ∇η(x), and a sum of such terms."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..data.arrays import as_floats
from ..models.conservative import skew_matrix
from ..numerics.derivatives import derived_as, differentiable_minimum
from ..numerics.errors import DataError
from ..numerics.least_squares import column_norms, matmul, rank_tolerance, solve_triangle
from ..numerics.lyapunov import skew_least_squares
from ..numerics.status import Result
from .base import Solution
from .skew import AbstractSkewSolver, Products, above_diagonal, compressed_products, products


class _Factors(NamedTuple):
    """The field (a·φ) A ∇η, and how the search for it ended."""

    weights: Float[Array, " terms"]
    # Above the diagonal of A. The largest in size is 1.
    upper: Float[Array, " pairs"]
    result: Int[Array, ""]
    steps: Int[Array, ""]


class Alternating(AbstractSkewSolver):
    """Fit f = (a·φ) A ∇η, solving in turn a Lyapunov equation for A and least squares for a.

    The first a is `start`, or is drawn from `key`, or is a fixed draw. The loop ends when the
    field stops changing. A is scaled so that its largest entry above the diagonal is +1. `.stats`
    holds `a`, `A`, the `steps` taken and the relative squared `residual`.
    """

    start: Float[Array, " terms"] | None = None
    key: PRNGKeyArray | None = None
    max_steps: int = eqx.field(static=True, default=1000)

    def solve(self, model: Any, data: Any, mask: Array) -> Solution:
        samples = self.samples(model, data)
        small = compressed_products(model, samples)
        start = drawn = _random_start(small, self.key)
        if self.start is not None:
            start = lax.stop_gradient(as_floats("start", self.start).astype(drawn.dtype))
        if start.shape != drawn.shape:
            raise DataError(f"start has shape {start.shape}; the dictionary needs {drawn.shape}")
        factors = _alternate(small, start, self.max_steps, jnp.array(True))
        full = products(model, samples)
        weights, upper, result, steps = _with_derivatives(factors, full)
        misfit = _squared_misfit(small, full, weights[None], upper[None])
        weights, result = samples.outcome(weights, result)
        matrix = skew_matrix(upper, model.dictionary.dim)
        stats = {"a": weights, "A": matrix, "steps": steps, "residual": samples.share(misfit)}
        return Solution(model.with_parameters(jnp.outer(weights, upper)), result, stats)


def _random_start(small: Products, key: PRNGKeyArray | None) -> Float[Array, " terms"]:
    """Weights under which every term counts about equally, whatever its units."""
    terms, dtype = small.features.shape[1], small.features.dtype
    if key is None:
        draw = jnp.asarray(np.random.default_rng(0).standard_normal(terms), dtype)
    else:
        draw = jax.random.normal(key, (terms,), dtype)
    return draw / column_norms(small.features.mT.reshape(-1, terms))


def _alternate(small: Products, start: Array, max_steps: int, live: Bool[Array, ""]) -> _Factors:
    """The loop of section 4.1. Unless `live`, it takes no step and gives a = 0."""
    dim, dtype = small.targets.shape[1], small.targets.dtype
    floor = rank_tolerance(dtype) ** 2 * jnp.sum(small.targets**2)

    def step(state: tuple[_Factors, Array, Array]) -> tuple[_Factors, Array, Array]:
        last, field, _ = state
        first = last.steps == 0
        weighted = small.weighted(jnp.where(first, start, last.weights))
        matrix, matrix_result = skew_least_squares(weighted, small.targets)
        upper = above_diagonal(matrix)
        largest = upper[jnp.argmax(jnp.abs(upper))]
        upper = jnp.where(largest == 0, last.upper, upper / largest)
        # The step of least norm is the proximal step as its weight goes to zero: whatever the data
        # leave free stays where it was, which at first is at zero and not at the random start.
        columns, here = small.columns(upper), last.weights * largest
        problem = jnp.column_stack([columns, small.targets.ravel() - matmul(columns, here)])
        move, _, result = solve_triangle(problem, jnp.ones(start.shape, bool))
        result = jnp.maximum(result, jnp.where(largest == 0, 0, matrix_result))
        moved = matmul(columns, here + move)
        going = (jnp.sum((moved - field) ** 2) > floor) | (first & (result != Result.nonfinite))
        return _Factors(here + move, upper, result, last.steps + 1), moved, going

    upper = jnp.eye(1, dim * (dim - 1) // 2, dtype=dtype)[0]
    empty = _Factors(jnp.zeros_like(start), upper, jnp.int32(0), jnp.int32(0))
    first = empty, jnp.zeros(small.targets.size, dtype), live
    factors, _, going = lax.while_loop(lambda at: at[2] & (at[0].steps < max_steps), step, first)
    return factors._replace(result=jnp.where(going, Result.max_steps_reached, factors.result))


def _with_derivatives(factors: _Factors, full: Products) -> _Factors:
    """`factors`, with the derivatives that they have as a minimum of the misfit to `full`."""
    terms = factors.weights.size
    pinned = jnp.arange(factors.upper.size) == jnp.argmax(jnp.abs(factors.upper))
    both = differentiable_minimum(
        lambda both: (full.targets - full.field(both[:terms], both[terms:])).ravel(),
        jnp.concatenate([factors.weights, factors.upper]),
        jnp.concatenate([jnp.ones(terms, bool), ~pinned]) & (factors.steps > 0),
    )
    return factors._replace(weights=both[:terms], upper=both[terms:])


class _Sum(NamedTuple):
    weights: Float[Array, "rounds terms"]
    uppers: Float[Array, "rounds pairs"]
    residual: Float[Array, ""]
    live: Bool[Array, ""]
    result: Int[Array, ""]


class Greedy(AbstractSkewSolver):
    """Fit each new term to what the others leave, by `Alternating`.

    The loop ends once the relative squared residual, or what a term takes off it, is at most
    `tolerance`. If `max_terms` comes first, the result is `max_steps_reached`. With `refit`, the
    functions φ_k are solved again together after each term, which reaches the joint least-squares
    fit in at most dim (dim − 1) / 2 terms.

    `.stats` holds the number of `terms`, the final `residual`, and the `residuals` after each term,
    of which the last repeats once the loop has ended.
    """

    tolerance: Float[Array, ""] = eqx.field(default=1e-10, converter=jnp.asarray)
    max_terms: int = eqx.field(static=True, default=50)
    refit: bool = eqx.field(static=True, default=False)
    key: PRNGKeyArray | None = None
    max_steps: int = eqx.field(static=True, default=1000)

    def __check_init__(self) -> None:
        if self.max_terms < 1:
            raise DataError(f"max_terms must be at least 1, not {self.max_terms}")

    def solve(self, model: Any, data: Any, mask: Array) -> Solution:
        samples = self.samples(model, data)
        small, full = compressed_products(model, samples), products(model, samples)
        terms, pairs = model.coefficients.shape
        rounds = min(self.max_terms, pairs) if self.refit else self.max_terms
        start = _random_start(small, self.key)

        def add_term(state: _Sum, index: Array) -> tuple[_Sum, tuple[Array, Array]]:
            left = lax.stop_gradient(_remainder(small, state.weights, state.uppers))
            factors = _alternate(left, start, self.max_steps, state.live)
            factors = _with_derivatives(factors, _remainder(full, state.weights, state.uppers))
            weights = state.weights.at[index].set(factors.weights)
            uppers = state.uppers.at[index].set(factors.upper * state.live)
            # A term that has not quite converged still helps, and the next makes up for it.
            result = jnp.where(factors.result == Result.max_steps_reached, 0, factors.result)
            if self.refit:
                weights, result = _refit(small, full, uppers)
            residual = samples.share(_squared_misfit(small, full, weights, uppers))
            live = state.live & (jnp.minimum(residual, state.residual - residual) > self.tolerance)
            state_after = _Sum(weights, uppers, residual, live, jnp.maximum(state.result, result))
            return state_after, (residual, state.live)

        weights, uppers = (jnp.zeros((rounds, size), start.dtype) for size in (terms, pairs))
        unfitted = jnp.array(jnp.inf, start.dtype)
        empty = _Sum(weights, uppers, unfitted, jnp.array(True), jnp.int32(0))
        last, (residuals, added) = lax.scan(add_term, empty, jnp.arange(rounds))
        complete = ~last.live | (self.refit and rounds == pairs)
        result = jnp.where(complete, last.result, Result.max_steps_reached)
        coefficients = jnp.sum(last.weights[:, :, None] * last.uppers[:, None], axis=0)
        coefficients, result = samples.outcome(coefficients, result)
        stats = {"terms": jnp.sum(added), "residual": last.residual, "residuals": residuals}
        return Solution(model.with_parameters(coefficients), result, stats)


def _remainder(rows: Products, weights: Array, uppers: Array) -> Products:
    return rows._replace(targets=rows.targets - jax.vmap(rows.field)(weights, uppers).sum(axis=0))


def _squared_misfit(small: Products, full: Products, weights: Array, uppers: Array) -> Array:
    """That of a sum of terms: its value from the few rows, and its derivative from them all."""
    value = jnp.sum(_remainder(small, weights, uppers).targets ** 2)
    return derived_as(value, lambda: jnp.sum(_remainder(full, weights, uppers).targets ** 2))


def _refit(small: Products, full: Products, uppers: Array) -> tuple[Array, Array]:
    """The best functions for all the matrices so far."""
    shape = (len(uppers), small.features.shape[1])
    columns = jax.vmap(small.columns, out_axes=1)(uppers).reshape(small.targets.size, -1)
    keep = jnp.repeat(jnp.any(uppers != 0, axis=1), shape[1])
    problem = jnp.column_stack([columns, small.targets.ravel()])
    weights, _, result = solve_triangle(problem, keep)
    weights = differentiable_minimum(
        lambda flat: _remainder(full, flat.reshape(shape), uppers).targets.ravel(), weights, keep
    )
    return weights.reshape(shape), result
