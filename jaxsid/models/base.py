"""What solvers and simulators know of a model."""

import abc
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float


class Prior(NamedTuple):
    """What is known of each parameter before the data are seen.

    Fields that are NumPy arrays are known while tracing, so infinite bounds compile to nothing.
    """

    # What a term costs for its complexity, in units of chi-squared.
    price: Float[Array | np.ndarray, " parameters"]
    lower: Float[Array | np.ndarray, " parameters"]
    upper: Float[Array | np.ndarray, " parameters"]
    # Selection never removes a forced parameter.
    forced: Bool[Array | np.ndarray, " parameters"]


class AbstractModel(eqx.Module):
    """A vector field f(x, u, θ) of the states x, the inputs u and the parameters θ."""

    @abc.abstractmethod
    def __call__(
        self, x: Float[Array, " dim"], u: Float[Array, " inputs"] | None = None
    ) -> Float[Array, " dim"]:
        """The derivative of the state."""

    @property
    @abc.abstractmethod
    def parameters(self) -> Float[Array, " parameters"]:
        """θ, flat."""

    @abc.abstractmethod
    def with_parameters(self, parameters: Float[Array, " parameters"]) -> Self:
        """The same model at another θ."""

    @abc.abstractmethod
    def prior(self) -> Prior:
        """The price, the bounds and the forced flag of each parameter."""

    @property
    def linear(self) -> bool:
        """Whether f is affine in θ within its bounds, so that one least-squares solve fits it."""
        return False

    def columns(
        self, x: Float[Array, " dim"], u: Float[Array, " inputs"] | None = None
    ) -> Float[Array, "dim parameters"]:
        """∂f/∂θ: the candidate vector fields."""
        return jax.jacfwd(lambda values: self.with_parameters(values)(x, u))(self.parameters)

    def conserved(self, x: Float[Array, " dim"]) -> Float[Array, " invariants"]:
        """The quantities that the field keeps constant by construction."""
        return jnp.zeros(0, x.dtype)
