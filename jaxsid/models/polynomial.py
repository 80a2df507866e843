"""Polynomial dictionaries: monomials, and two orthonormal families."""

import abc
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..data.arrays import as_floats
from ..numerics.errors import DataError
from .dictionary import PRICE_PER_DEGREE, AbstractDictionary, StateNames, variable_names

MAX_TERMS = 100_000


class AbstractPolynomial(AbstractDictionary):
    """One term for each multi-index up to a total degree, ordered as 1, x, y, x², xy, y²."""

    degree: int = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    inputs: tuple[str, ...] = eqx.field(static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.degree, int | np.integer) or self.degree < 0:
            raise DataError(f"degree must be a whole number from 0, not {self.degree!r}")
        if math.comb(self.dim + len(self.inputs) + self.degree, self.degree) > MAX_TERMS:
            raise DataError(f"degree {self.degree} gives more than {MAX_TERMS} terms; lower it")

    @property
    def exponents(self) -> Int[np.ndarray, "terms dim+inputs"]:
        """The degree of each term in each variable."""
        count = self.dim + len(self.inputs)
        picks = functools.partial(itertools.combinations_with_replacement, range(count))
        terms = (factors for degree in range(self.degree + 1) for factors in picks(degree))
        return np.array([np.bincount(np.array(factors, int), minlength=count) for factors in terms])

    @property
    def prices(self) -> Float[np.ndarray, " terms"]:
        return PRICE_PER_DEGREE * self.exponents.sum(axis=1)


class Polynomial(AbstractPolynomial):
    """The monomials of `dim` states, and of any `inputs`, up to a total degree."""

    def __init__(
        self, dim: int, degree: int, *, names: StateNames = None, inputs: int | Sequence[str] = ()
    ) -> None:
        self.degree = degree
        self.names, self.inputs = variable_names(dim, names, inputs)

    def terms(self, variables: Float[Array, " dim+inputs"]) -> Float[Array, " terms"]:
        count = variables.size
        levels = [jnp.ones(1, variables.dtype), variables]
        for degree in range(1, self.degree):
            # The monomials in the variables from the i-th on are the tail of their level.
            tails = [levels[-1][-math.comb(count - i + degree - 1, degree) :] for i in range(count)]
            levels.append(jnp.concatenate([variables[i] * tails[i] for i in range(count)]))
        return jnp.concatenate(levels[: self.degree + 1])


class AbstractOrthonormal(AbstractPolynomial):
    """Products of polynomials p_n((x − centre) / scale), orthonormal under a symmetric weight."""

    centre: Float[Array, " dim"]
    scale: Float[Array, " dim"]

    def __check_init__(self) -> None:
        if not self.centre.shape == self.scale.shape == (self.dim,):
            raise DataError("give one number for each state in both of the first two arguments")

    @abc.abstractmethod
    def recurrence(self, n: int) -> float:
        """b_n in z p_(n−1) = b_n p_n + b_(n−1) p_(n−2)."""

    def terms(self, variables: Float[Array, " dim"]) -> Float[Array, " terms"]:
        z = (variables - self.centre) / self.scale
        levels = [jnp.ones_like(z), z / self.recurrence(1)]
        for n in range(2, self.degree + 1):
            raised = z * levels[-1] - self.recurrence(n - 1) * levels[-2]
            levels.append(raised / self.recurrence(n))
        return jnp.stack(levels)[self.exponents, np.arange(self.dim)].prod(axis=1)


class Legendre(AbstractOrthonormal):
    """Polynomials that are orthonormal under the uniform distribution on a box."""

    def __init__(self, lower: Any, upper: Any, degree: int, *, names: StateNames = None) -> None:
        lower, upper = as_floats("lower", lower), as_floats("upper", upper)
        self.centre, self.scale, self.degree = (upper + lower) / 2, (upper - lower) / 2, degree
        self.names, self.inputs = variable_names(lower.size, names, ())

    def recurrence(self, n: int) -> float:
        return n / math.sqrt(4 * n**2 - 1)


class Hermite(AbstractOrthonormal):
    """Polynomials that are orthonormal under independent normal distributions."""

    def __init__(self, mean: Any, deviation: Any, degree: int, *, names: StateNames = None) -> None:
        self.centre, self.scale = as_floats("mean", mean), as_floats("deviation", deviation)
        self.degree = degree
        self.names, self.inputs = variable_names(self.centre.size, names, ())

    def recurrence(self, n: int) -> float:
        return math.sqrt(n)
