"""Derivatives of what was computed without them: from the conditions that it satisfies, or none."""

import functools
from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Bool, Float, Inexact, Int, PyTree

from .factorisations import inverse, svd
from .least_squares import column_norms, matmul, rank_tolerance
from .status import Result

Tree = TypeVar("Tree")
Numbers = Inexact[Array, "*shape"]
Pair = tuple[Array, Array]
Flat = Float[Array, " parameters"]
# Eigenvalues, and eigenvectors as columns.
Eigenpairs = tuple[Inexact[Array, " dim"], Inexact[Array, "dim dim"]]


def derived_as(value: Numbers, formula: Callable[[], Numbers]) -> Numbers:
    """`value`, with the derivatives of `formula()`, which is run only for them."""
    value = jax.lax.stop_gradient(value)
    return jax.lax.custom_root(lambda y: y - formula(), value, lambda _, y: y, lambda _, y: y)


def length(square: Numbers) -> Numbers:
    """The square root of a sum of squares, with the derivative 0 where that is 0."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def not_differentiable(value: Numbers, name: str, sources: PyTree) -> Numbers:
    """`value`, which depends on `sources` in a way that has no derivative here.

    Reverse mode raises if `value` is part of what is differentiated, and passes it by otherwise.
    Forward mode computes the tangents of all outputs, wanted or not, so there its tangent is NaN.
    """
    leaves = filter(eqx.is_inexact_array, jax.tree.leaves(sources))
    return _refusing(name, jax.lax.stop_gradient(value), sum(map(jnp.sum, leaves), 0.0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refusing(name: str, value: Numbers, source: Inexact[Array, ""]) -> Numbers:
    return value


@_refusing.defjvp
def _(name: str, primals: Pair, tangents: Pair) -> Pair:
    unknown = jnp.full_like(primals[0], jnp.nan) * tangents[1].astype(primals[0].dtype)
    return _refusing(name, *primals), _no_cotangent.bind(unknown, name=name)


def _refuse_cotangent(*_: object, name: str) -> None:
    raise RuntimeError(f"{name} has no derivative; use jax.lax.stop_gradient to hold it fixed")


# The identity, whose transpose raises. Equinox's own fails on JAX 0.12 even where it is not used.
_no_cotangent = Primitive("no_cotangent")
_no_cotangent.def_impl(lambda x, name: x)
_no_cotangent.def_abstract_eval(lambda x, name: x)
ad.deflinear2(_no_cotangent, _refuse_cotangent)
batching.defvectorized(_no_cotangent)
mlir.register_lowering(_no_cotangent, lambda _, x, name: [x])


def without_gradient(tree: Tree) -> Tree:
    """`stop_gradient` for a tree that may also hold what is no array."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if eqx.is_array(leaf) else leaf, tree)


def differentiable_minimum(
    residuals: Callable[[Flat], Float[Array, " rows"]],
    minimum: Flat,
    free: Bool[Array, " parameters"],
) -> Flat:
    """`minimum` of ‖residuals‖², made differentiable in all that `residuals` closes over.

    Flat that are not `free` stay where they are. With J the Jacobian, scaled to unit columns,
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
        unmet = (stationary + shortest) / lax.stop_gradient(norms)
        return jnp.where(free, unmet, parameters - minimum)

    return lax.custom_root(conditions, minimum, lambda _, start: start, solve_dense)


def solve_dense(linear: Callable[[Array], Array], right: Float[Array, " size"]) -> Array:
    """The x with linear(x) = `right`, through the matrix of `linear`."""
    return matmul(inverse(jax.jacfwd(linear)(jnp.zeros_like(right))), right)


def differentiable_rest(step: Callable[[Tree], Tree], like: Tree) -> Tree:
    """Zeros shaped `like` the offsets at which `step` vanishes, with that root's derivatives.

    `step` is one move of an iteration that has come to rest, from given offsets. Its Jacobian is
    then near −I, and GMRES needs few products. None is computed unless a derivative is asked for.
    """

    # As one vector: JAX cannot transpose a solve of which only some leaves have a tangent.
    zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, like))

    def solve(linear: Callable[[Array], Array], right: Array) -> Array:
        return lax.custom_linear_solve(linear, right, _gmres, _gmres)

    def flat_step(offsets: Array) -> Array:
        return ravel_pytree(step(unravel(offsets)))[0]

    return unravel(lax.custom_root(flat_step, zeros, lambda _, start: start, solve))


def _gmres(operator: Callable[[Array], Array], right: Float[Array, " size"]) -> Array:
    import lineax  # Slow to import, and most programs never come here.

    # The tolerance bounds the last cycle's correction, so what is left after it is far less.
    size, tolerance = column_norms(right[:, None]), float(jnp.finfo(right.dtype).eps) ** 0.5
    linear = lineax.FunctionLinearOperator(operator, jax.eval_shape(lambda: right))
    solver = lineax.GMRES(tolerance, tolerance, max_steps=10)
    return size * lineax.linear_solve(linear, right / size, solver, throw=False).value


def newton_step(
    products: Float[Array, "parameters+1 parameters+1"],
    covariance: Float[Array, "parameters parameters"],
    result: Int[Array, ""],
    moved: Float[Array, " parameters"],
) -> Float[Array, " parameters"]:
    """The Gauss-Newton step from the Gram matrix of [design | residual] and a `solve_triangle`.

    In the directions that the data leave free it takes back what has been `moved`, so that the
    iteration has one point of rest.
    """
    seen = matmul(covariance, matmul(lax.stop_gradient(products[:-1, :-1]), moved))
    unseen = jnp.where(result == Result.rank_deficient, moved - seen, 0)
    return matmul(covariance, products[:-1, -1]) - unseen


@jax.custom_jvp
def pseudo_inverse(matrix: Float[Array, "rows columns"]) -> tuple[Array, Array]:
    """The pseudo-inverse, and the projector onto the null space. Derivatives keep the rank."""
    # An SVD can hang on infinities.
    matrix = jnp.where(jnp.isfinite(matrix), matrix, 0)
    left, singular, right = svd(matrix)
    significant = singular > rank_tolerance(matrix.dtype)
    span = right.T * significant
    undo = matmul(span / jnp.where(significant, singular, 1), left.T)
    return undo, jnp.eye(len(span), dtype=matrix.dtype) - matmul(span, span.T)


@pseudo_inverse.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    (matrix,), (change,) = primals, tangents
    undo, null = pseudo_inverse(matrix)
    unexplained = change.T - matmul(matmul(change.T, matrix), undo)
    turned = matmul(matmul(null, change.T), undo.T)
    moved = matmul(turned - matmul(undo, change), undo) + matmul(matmul(undo, undo.T), unexplained)
    return (undo, null), (moved, -turned - turned.T)


@jax.custom_jvp
def differentiable_eigenpairs(matrix: Inexact[Array, "dim dim"], pairs: Eigenpairs) -> Eigenpairs:
    """The eigenvalues and eigenvectors of `matrix`, with their derivatives by perturbation theory.

    No vector moves along itself, so the caller must fix each one's scale.
    """
    return pairs


@differentiable_eigenpairs.defjvp
def _(primals: tuple[Array, Pair], tangents: tuple[Array, Pair]) -> tuple[Pair, Pair]:
    values, vectors = differentiable_eigenpairs(*primals)
    change = matmul(inverse(vectors), matmul(tangents[0].astype(vectors.dtype), vectors))
    gaps = values - values[:, None]
    # Once compiled, a value less itself may be round-off and not zero.
    apart = (gaps != 0) & ~jnp.eye(len(gaps), dtype=bool)
    mixing = change * jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0)
    return (values, vectors), (jnp.diag(change), matmul(vectors, mixing))
