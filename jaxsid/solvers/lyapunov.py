"""Section 3 of De Vuyst and Villon (2019): one constant skew-symmetric matrix."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ..numerics.lyapunov import skew_least_squares
from ..numerics.status import Result
from .base import Solution
from .samples import as_samples
from .skew import AbstractSkewSolver, above_diagonal, products


class Lyapunov(AbstractSkewSolver):
    """Fit f = φ A ∇η by one Lyapunov equation, where φ is the dictionary's first term.

    That term is 1 in every polynomial dictionary. The other terms get zero. `.stats` holds `A`.
    """

    def solve(self, model: Any, data: Any, mask: Array) -> Solution:
        self.check(model)
        samples = as_samples(data)
        features, targets = products(model, samples)
        matrix, result = skew_least_squares(features[:, 0], targets)
        result = jnp.where(samples.count > 0, result, Result.nonfinite)
        upper = above_diagonal(matrix)
        coefficients = jnp.pad(upper[None], ((0, model.dictionary.size - 1), (0, 0)))
        coefficients = jnp.where(result == Result.nonfinite, jnp.nan, coefficients)
        return Solution(model.with_parameters(coefficients), result, {"A": matrix})
