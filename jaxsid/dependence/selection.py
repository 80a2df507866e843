"""Which terms belong in each equation, judged by the information that each adds to the others."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..data.records import Trajectory
from ..models.dictionary import AbstractDictionary
from ..numerics.errors import DataError
from ..numerics.least_squares import column_norms, compress, matmul, solve_triangle
from ..numerics.subset import Descent, best_of_three
from .increments import Increments, to_increments, whiten
from .ranks import rank_columns
from .significance import normal_scores

_SHIFTS = 200
# The weights depend on the coefficients, so no term is judged until they have had time to settle.
_WEIGHTING_TURNS = 2
# A term must explain more than this many times the estimated error of the quadrature.
_QUADRATURE_MARGIN = 4


class _Revision(NamedTuple):
    turn: Int[Array, ""]
    subset: Descent
    # The terms that have failed the test.
    barred: Bool[Array, " terms"]
    done: Bool[Array, ""]


@eqx.filter_jit
def select_terms(
    dictionary: AbstractDictionary, trajectory: Trajectory, *, key: PRNGKeyArray
) -> Bool[Array, "terms dim"]:
    """The terms of each equation, as a mask that `fit` accepts. There is no threshold to set.

    A search by adds, drops and swaps proposes the terms that best explain each state's increments.
    Each must then share information with the increments once the other terms are regressed out of
    both, so that one which only repeats another gets no credit. It must show 2 log(rows · terms)
    times the information that circular shifts of the residual show by chance. The weakest failure
    is barred and the search goes on, until all pass. Non-finite data select nothing.
    """
    if not isinstance(trajectory, Trajectory) or trajectory.xs.ndim != 2:
        raise DataError("select_terms takes one Trajectory(ts, xs); use jax.vmap for a batch")
    samples, dim = trajectory.xs.shape
    if samples <= dictionary.size + 1:
        raise DataError(
            f"{samples} samples cannot choose among {dictionary.size} terms; "
            "use a smaller dictionary or a longer record"
        )
    increments = lax.stop_gradient(to_increments(dictionary, trajectory))
    # A term that is undefined somewhere, such as log(x) at x < 0, is no candidate.
    defined = jnp.isfinite(increments.integrals + increments.errors).all(0)
    integrals, errors = jnp.where(defined, jnp.stack([increments.integrals, increments.errors]), 0)
    increments = increments._replace(integrals=integrals, errors=errors)
    keep = lax.map(lambda state: _terms_of(increments, state, key), jnp.arange(dim)).T
    return keep & jnp.isfinite(increments.changes).all()


def _terms_of(increments: Increments, state: Array, key: PRNGKeyArray) -> Bool[Array, " terms"]:
    """The terms of one equation."""
    terms, count = increments.integrals.shape[1], increments.usable.sum()
    rows = jnp.column_stack([increments.integrals, increments.changes[:, state]])
    dtype, units = rows.dtype, column_norms(rows)
    rows, errors = rows / units, increments.errors / units[:-1]
    slopes = increments.slopes / units[:-1]
    # Chance exceeds this for any term about once in `count` records.
    bar = 2 * jnp.log(count.astype(dtype) * terms)

    def revise(progress: _Revision) -> _Revision:
        turn, subset, barred, _ = progress
        own_variance = _own_variance(rows, slopes, subset.coefficients, increments, state)
        extended = jnp.column_stack([rows, matmul(errors, subset.coefficients)])
        white, _ = whiten(extended, own_variance, increments, state)
        white, quadrature = white[:, :-1], white[:, -1]
        triangle = compress(white)
        noise = (triangle[-1, -1] ** 2 + jnp.finfo(dtype).eps ** 2) / jnp.maximum(count - terms, 1)
        # Where the noise is slight, the quadrature's error is real dependence, but not a term.
        triangle /= jnp.sqrt(noise + _QUADRATURE_MARGIN**2 * (quadrature**2).sum() / bar)
        prices = jnp.where(barred, jnp.inf, bar)
        subset = best_of_three(triangle, prices, jnp.zeros_like(prices), subset.keep)
        evidence = _evidence(white, triangle, subset, increments.usable, key)
        settled, passed = turn >= _WEIGHTING_TURNS, ~(evidence < bar).any()
        weakest = jnp.arange(terms) == evidence.argmin()
        return _Revision(turn + 1, subset, barred | (weakest & settled & ~passed), settled & passed)

    none = jnp.zeros(terms, bool)
    empty = Descent(none, jnp.zeros(terms, dtype), jnp.zeros((), dtype))
    start = _Revision(jnp.array(0), empty, none, jnp.array(False))
    return lax.while_loop(lambda progress: ~progress.done, revise, start).subset.keep


def _own_variance(
    rows: Float[Array, "samples terms+1"],
    slopes: Float[Array, "samples dim terms"],
    coefficients: Float[Array, " terms"],
    increments: Increments,
    state: Array,
) -> Float[Array, " samples"]:
    """The error that reaches each row through the terms, at its likeliest overall level."""
    exposure = (matmul(slopes, coefficients) ** 2).sum(1)
    # The constant stands for the model's own error.
    pattern = increments.doubt * (0.03 + jnp.nan_to_num(exposure / exposure.mean()))
    residual = matmul(rows, jnp.append(-coefficients, 1))[:, None]

    def misfit(level: Array) -> Array:
        white, log_determinant = whiten(residual, level * pattern, increments, state)
        return increments.usable.sum() * jnp.log((white**2).sum()) + log_determinant

    levels = jnp.logspace(-6, 2, 13, dtype=rows.dtype)
    # With no term yet, the residual is all signal and says nothing about the errors.
    return pattern * jnp.where(coefficients.any(), levels[jax.vmap(misfit)(levels).argmin()], 1)


def _evidence(
    white: Float[Array, "samples terms+1"],
    triangle: Float[Array, "terms+1 terms+1"],
    subset: Descent,
    usable: Bool[Array, " samples"],
    key: PRNGKeyArray,
) -> Float[Array, " terms"]:
    """Each kept term's information given the others, as a multiple of what chance gives.

    The information is minus the entropy of the Gaussian copula, −½ log(1 − ρ²) with ρ the
    correlation of normal scores. What remains after the regression is linear, and there this
    resolves about 1/rows nats, where nearest neighbours resolve 1/√rows.
    """
    (samples,), terms, count = usable.shape, len(subset.keep), usable.sum()
    unbounded = jnp.full(terms, jnp.inf)
    _, covariance, _ = solve_triangle(triangle, subset.keep, -unbounded, unbounded)
    # The part of each term that the other kept terms do not explain.
    novel = matmul(white[:, :-1], covariance / jnp.where(subset.keep, jnp.diag(covariance), 1))
    residual = matmul(white, jnp.append(-subset.coefficients, 1))[:, None]
    columns = jnp.hstack([novel, residual + novel * subset.coefficients, residual])
    columns = jnp.where(usable[:, None], columns, jnp.nan)[jnp.argsort(~usable)]
    scores = normal_scores(rank_columns(columns).rank, count)
    scores /= jnp.linalg.norm(scores, axis=1, keepdims=True)
    novel, unexplained = scores[:terms], scores[terms:-1]
    # Shifting the residual, and not the increments, keeps the test's power on periodic orbits.
    cycle = scores[-1][jnp.arange(2 * samples) % jnp.maximum(count, 1)]
    shifted = lax.map(
        lambda offset: matmul(novel, lax.dynamic_slice_in_dim(cycle, offset, samples)),
        jax.random.randint(key, (_SHIFTS,), 1, count),
    )

    def information(correlation: Array) -> Array:
        return -jnp.log1p(-jnp.minimum(correlation**2, 1)) / 2

    chance = jnp.maximum(information(shifted).mean(0), 0.5 / count)
    ratio = information((novel * unexplained).sum(1)) / chance
    return jnp.where(subset.keep, jnp.nan_to_num(ratio), jnp.inf)
