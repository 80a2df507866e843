"""The Koopman view of a field (De Vuyst and Villon, 2019, sections 7.2 and 7.3)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import sympy
from jax.lax import stop_gradient
from jaxtyping import Array, Complex, Float, Inexact

from ..data.arrays import as_floats
from ..formulas.evaluate import evaluate
from ..numerics.derivatives import derived_as, differentiable_eigenpairs, length
from ..numerics.errors import DataError
from ..numerics.factorisations import eig, svd
from ..numerics.least_squares import column_norms, matmul
from ..numerics.small import exponential
from .conservative import Conservative, gradients, skew_matrix
from .dictionary import AbstractDictionary, Dictionary
from .equations import Equations
from .structure import AbstractStructure
from .unstructured import Unstructured


class ObservableForm(NamedTuple):
    """f(x, u) = matrix @ observables(x, u), the T and Ψ of section 7.2."""

    matrix: Float[Array, "dim observables"]
    observables: Callable[..., Float[Array, " observables"]]


def observable_form(model: AbstractStructure | Equations) -> ObservableForm:
    """The model as a constant matrix times a vector of observables.

    With one invariant these are the products φ_m ∂η/∂x_l, and the matrix is [A_1 … A_M].
    """
    if isinstance(model, Equations):
        return _formula_form(model)
    if isinstance(model, Unstructured):
        return ObservableForm(model.coefficients.T, model.dictionary)
    dim = model.dictionary.dim
    if isinstance(model, Conservative) and len(model.invariants) == 1:
        matrices = jax.vmap(lambda upper: skew_matrix(upper, dim))(model.coefficients)

        def products(x: Any, u: Any = None) -> Array:
            slopes = gradients(model.invariants, as_floats("x", x))
            return jnp.outer(model.dictionary(x, u), slopes).ravel()

        return ObservableForm(matrices.transpose(1, 0, 2).reshape(dim, -1), products)
    strengths = jnp.maximum(model.parameters, model.prior().lower)
    matrix = jnp.kron(jnp.eye(dim, dtype=strengths.dtype), strengths)
    return ObservableForm(matrix, lambda x, u=None: model.columns(x, u).ravel())


def _formula_form(model: Equations) -> ObservableForm:
    variables = [sympy.Symbol(name) for name in (*model.states, *model.inputs)]
    rows: list[dict[Any, Any]] = [{} for _ in model.states]
    for row, expression in zip(rows, model.expressions, strict=True):
        for term in sympy.Add.make_args(sympy.expand_mul(expression, deep=False)):
            factor, shape = term.as_independent(*variables, as_Add=False)
            row[shape] = row.get(shape, 0) + factor
    shapes = list(dict.fromkeys(shape for row in rows for shape in row))
    constants = dict(zip(model.names, model.values, strict=True))
    entries = [row.get(shape, 0) for row in rows for shape in shapes]
    matrix = jnp.stack(evaluate(entries, {sympy.Symbol(k): v for k, v in constants.items()}))
    observables = Dictionary(shapes, names=model.states, inputs=model.inputs, constants=constants)
    return ObservableForm(matrix.reshape(len(rows), -1), observables)


class Spectrum(NamedTuple):
    """Eigenvalues λ by rising size, and their eigenfunctions g = weights @ Ψ, with g' ≈ λ g."""

    eigenvalues: Complex[Array, " terms"]
    weights: Complex[Array, "terms terms"]
    # ‖g' − λ g‖ / ‖g‖ on the data: a rate. An eigenvalue is uncertain by about this much.
    residuals: Float[Array, " terms"]


class Koopman(eqx.Module):
    """The generator on a dictionary Ψ: dΨ/dt ≈ generator @ Ψ."""

    dictionary: AbstractDictionary
    generator: Float[Array, "terms terms"]
    # R of the data's [Ψ | dΨ/dt], which keeps the norm of any combination of them.
    triangle: Float[Array, "2*terms 2*terms"]
    # RᵀR. It has half the digits of R but, unlike R, a derivative where columns are dependent.
    gram: Float[Array, "2*terms 2*terms"] | None = None

    def predict(self, x0: Any, ts: Any) -> Float[Array, "samples terms"]:
        """The observables at `ts`, from the state `x0` at `ts[0]`."""
        ts, start = as_floats("ts", ts), self.dictionary(x0)
        flows = jax.vmap(exponential)((ts - ts[0])[:, None, None] * self.generator)
        return matmul(flows, start)

    def spectrum(self) -> Spectrum:
        """The generator's eigenvalues and eigenfunctions, each of unit norm on the data."""
        finite = jnp.isfinite(self.generator).all()
        matrix = jnp.where(finite, self.generator.T, 0)
        eigenvalues, vectors = differentiable_eigenpairs(matrix, tuple(eig(stop_gradient(matrix))))
        order = jnp.argsort(jnp.abs(eigenvalues))
        eigenvalues = jnp.where(finite, eigenvalues[order], jnp.nan)
        vectors = _largest_one(vectors.T[order]).T
        norms = self._norms(jnp.vstack([vectors, 0 * vectors]))
        residuals = self._norms(jnp.vstack([-eigenvalues * vectors, vectors])) / norms
        return Spectrum(eigenvalues, (vectors / norms).T, residuals)

    def invariants(
        self, count: int = 1
    ) -> tuple[Float[Array, "count terms"], Float[Array, " count"]]:
        """The eigenfunctions of eigenvalue 0 that are not constant, and their residuals.

        The constant shares that eigenvalue, so `spectrum` may return any mixture. These are the
        combinations g with the least ‖g'‖ against the size of their terms.
        Each has 1 as its largest weight.
        """
        if not 0 < count <= self.dictionary.size:
            raise DataError(f"count must be from 1 to {self.dictionary.size}, not {count}")
        finite = jnp.isfinite(self.triangle).all()
        size, dtype = self.dictionary.size, self.triangle.dtype
        values, rates = jnp.split(jnp.where(finite, stop_gradient(self.triangle), 0), 2, axis=1)
        each_term = jnp.eye(2 * size, size, dtype=dtype)
        scales = derived_as(column_norms(values), lambda: self._norms(each_term))
        squares = self._gram()[size:, size:] / scales / scales[:, None]
        rates = rates / stop_gradient(scales)
        speed = derived_as(jnp.linalg.norm(rates), lambda: length(jnp.trace(squares)))
        pins = jnp.diag(jnp.where(self._constant(dtype), 2 * speed + 1, 0))
        _, singular, right = svd(stop_gradient(jnp.concatenate([rates, pins])))
        least, vectors = differentiable_eigenpairs(squares + pins**2, (singular**2, right.T))
        residuals = derived_as(singular, lambda: length(least))
        weights = _largest_one(vectors.T[::-1][:count] / scales)
        return jnp.where(finite, weights, jnp.nan), residuals[::-1][:count]

    def _gram(self) -> Float[Array, "2*terms 2*terms"]:
        return matmul(self.triangle.T, self.triangle) if self.gram is None else self.gram

    def _norms(self, mixtures: Inexact[Array, "2*terms count"]) -> Float[Array, " count"]:
        """The norm on the data of each combination of [Ψ | dΨ/dt]."""
        change = derived_as(jnp.zeros_like(self.triangle), self._gram)
        mixed = matmul(stop_gradient(self.triangle), mixtures)
        squares = mixed.conj() * mixed + mixtures.conj() * matmul(change, mixtures)
        return length(squares.real.sum(axis=0))

    def _constant(self, dtype: Any) -> Array:
        """Which terms have no gradient, at a few arbitrary points."""
        points = jnp.asarray(np.random.default_rng(0).normal(size=(4, self.dictionary.dim)), dtype)
        return jnp.all(jax.vmap(jax.jacfwd(self.dictionary))(points) == 0, axis=(0, 2))


def _largest_one(rows: Inexact[Array, "count terms"]) -> Inexact[Array, "count terms"]:
    """Each row over its entry of largest size."""
    return rows / jnp.take_along_axis(rows, jnp.abs(rows).argmax(axis=1)[:, None], axis=1)
