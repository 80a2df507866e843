"""Fits of the form Σ φ_m(x) A_m ∇η(x), and section 3 of De Vuyst and Villon (2019): one A."""

import functools
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..models.conservative import Conservative, gradients, skew_matrix
from ..numerics.errors import DataError
from ..numerics.least_squares import matmul, side_by_side
from ..numerics.lyapunov import skew_least_squares
from .base import AbstractSolver, Solution
from .samples import Samples, as_samples


class AbstractSkewSolver(AbstractSolver):
    """A solver that fits whole skew matrices, for a `Conservative` model with one invariant."""

    takes_mask: ClassVar[bool] = False
    takes_samples: ClassVar[bool] = True

    def samples(self, model: Any, data: Any) -> Samples:
        """The data as samples. Raises unless this solver can fit `model`."""
        if not isinstance(model, Conservative) or len(model.invariants) != 1:
            raise DataError(
                f"{type(self).__name__} fits a Conservative model with one invariant; "
                "LeastSquares, Thresholded and BestSubset fit any model"
            )
        return as_samples(data)


class Products(NamedTuple):
    """The products φ_m ∇η at each sample, beside its target."""

    features: Float[Array, "samples terms dim"]
    targets: Float[Array, "samples dim"]

    def field(self, weights: Float[Array, " terms"], upper: Float[Array, " pairs"]) -> Array:
        """(a·φ) A ∇η at each sample, where A has `upper` above its diagonal."""
        return matmul(self.weighted(weights), skew_matrix(upper, self.targets.shape[1]).T)

    def weighted(self, weights: Float[Array, " terms"]) -> Float[Array, "samples dim"]:
        """(a·φ) ∇η at each sample."""
        return jnp.sum(self.features * weights[:, None], axis=1)

    def columns(self, upper: Float[Array, " pairs"]) -> Float[Array, "samples*dim terms"]:
        """The design matrix of a, with A fixed."""
        matrix = skew_matrix(upper, self.targets.shape[1])
        return matmul(matrix, self.features.mT).reshape(self.targets.size, -1)


def products(model: Any, samples: Samples) -> Products:
    """The products at every sample."""

    def at(x: Array, u: Any) -> Array:
        return model.dictionary(x, u)[:, None] * gradients(model.invariants, x)

    return Products(samples.average(at), samples.targets)


def compressed_products(model: Any, samples: Samples) -> Products:
    """A few rows that give every fit the same misfit as all the samples. They carry no gradient."""
    terms, dim = model.dictionary.size, model.dictionary.dim

    def rows(part: Samples) -> Array:
        features, targets = products(model, part)
        return side_by_side(features.reshape(-1, terms * dim), targets)

    if dim == 2 and samples.weights.shape[1] == 1:
        triangle = samples.triangle(functools.partial(_turned_rows, model))
        return Products(jnp.pad(triangle[:, :-2, None], ((0, 0), (0, 0), (0, 1))), triangle[:, -2:])
    triangle = samples.triangle(rows)
    return Products(triangle[:, :-dim].reshape(-1, terms, dim), triangle[:, -dim:])


def _turned_rows(model: Any, samples: Samples) -> Float[Array, "samples terms+2"]:
    """[φ ‖∇η‖ | target] of derivatives in the plane, each turned so that ∇η lies along x.

    A turn commutes with every skew matrix there. It leaves half the columns, which is a third of
    the QR's time.
    """
    x, y = jnp.hsplit(samples.average(lambda x, _: gradients(model.invariants, x)[0]), 2)
    u, v = jnp.hsplit(samples.targets, 2)
    length = jnp.sqrt(x**2 + y**2)
    cosine, sine = jnp.where(length == 0, 1, x / length), jnp.where(length == 0, 0, y / length)
    features = samples.average(model.dictionary) * length
    return side_by_side(features, cosine * u + sine * v, cosine * v - sine * u)


def above_diagonal(matrix: Float[Array, "dim dim"]) -> Float[Array, " pairs"]:
    """The inverse of `skew_matrix`."""
    return matrix[np.triu_indices(len(matrix), 1)]


class Lyapunov(AbstractSkewSolver):
    """Fit f = φ A ∇η by one Lyapunov equation, where φ is the dictionary's first term.

    That term is 1 in every polynomial dictionary. The other terms get zero. `.stats` holds `A`.
    """

    def solve(self, model: Any, data: Any, mask: Array) -> Solution:
        samples = self.samples(model, data)
        features, targets = products(model, samples)
        matrix, result = skew_least_squares(features[:, 0], targets)
        upper = above_diagonal(matrix)
        coefficients = jnp.pad(upper[None], ((0, model.dictionary.size - 1), (0, 0)))
        coefficients, result = samples.outcome(coefficients, result)
        return Solution(model.with_parameters(coefficients), result, {"A": matrix})
