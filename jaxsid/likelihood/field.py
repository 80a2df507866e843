"""What the filter needs of a model: its field and its sensors, linearised at many points."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..models.base import AbstractModel
from ..numerics.any_array import AnyArray

Parameters = Float[AnyArray, " parameters"]
States = Float[Array, "points dim"]
Inputs = Float[Array, "points inputs"]


class Jet(NamedTuple):
    """A function of the states and the parameters at many points, with its derivatives in both."""

    value: Float[Array, "points outputs"]
    jacobian: Float[Array, "points outputs dim"]
    columns: Float[Array, "points outputs parameters"]


class AbstractField(eqx.Module):
    """The system x' = f(x, u, θ), whose sensors read h(x, u, θ)."""

    @abc.abstractmethod
    def rates(self, parameters: Parameters, xs: States, us: Inputs) -> Jet:
        """f."""

    def readings(self, parameters: Parameters, xs: States, us: Inputs) -> Jet | None:
        """h, or None if the sensors read the states themselves."""
        return None


class ModelField(AbstractField):
    """Any model, linearised by autodiff. With `keep`, it has the columns that those flags mark.

    With `along` it has one column, for a change of the parameters in that direction.
    """

    model: AbstractModel
    keep: Bool[Array, " parameters"] | None = None
    along: Parameters | None = None

    def rate(self, parameters: Parameters, x: Array, u: Array) -> Float[Array, " dim"]:
        """f at one point."""
        return self._at(parameters)(x, u if u.size else None).astype(x.dtype)

    def rates(self, parameters: Parameters, xs: States, us: Inputs) -> Jet:
        def at(x: Array, u: Array) -> Jet:
            jacobian, value = jax.jacfwd(
                lambda x: (self.rate(parameters, x, u),) * 2, has_aux=True
            )(x)
            if self.keep is None:
                return Jet(value, jacobian, jacobian[:, :0])
            if self.along is not None:
                slope = jax.jvp(lambda p: self.rate(p, x, u), (parameters,), (self.along,))[1]
                return Jet(value, jacobian, slope[:, None])
            columns = self._at(parameters).columns(x, u if u.size else None)
            return Jet(value, jacobian, jnp.where(self.keep, columns, 0).astype(x.dtype))

        return jax.vmap(at)(xs, us)

    def _at(self, parameters: Parameters) -> AbstractModel:
        return self.model if self.keep is None else self.model.with_parameters(parameters)
