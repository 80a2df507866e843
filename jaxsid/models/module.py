"""Any equinox Module as a model."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.errors import DataError
from .base import AbstractModel, Prior


class ModuleModel(AbstractModel):
    """The parameters are the Module's floating-point arrays, and those of any model inside it."""

    module: Any

    def __call__(
        self, x: Float[Array, " dim"], u: Float[Array, " inputs"] | None = None
    ) -> Float[Array, " dim"]:
        rate = jnp.asarray(self.module(x) if u is None else self.module(x, u))
        if rate.shape != x.shape:
            raise DataError(f"a state has shape {x.shape}, but the model returns {rate.shape}")
        return rate

    @property
    def parameters(self) -> Float[Array, " parameters"]:
        parts = map(_values, jax.tree.leaves(self.module, _is_model))
        return jnp.concatenate([np.zeros(0, np.float16), *parts])

    def with_parameters(self, parameters: Float[Array, " parameters"]) -> Self:
        leaves, tree = jax.tree.flatten(self.module, _is_model)
        ends = np.cumsum([_values(leaf).size for leaf in leaves])

        def refilled(leaf: Any, values: Array) -> Any:
            if _is_model(leaf):
                return leaf.with_parameters(values)
            return values.reshape(leaf.shape) if eqx.is_inexact_array(leaf) else leaf

        return type(self)(tree.unflatten(map(refilled, leaves, jnp.split(parameters, ends))))

    def prior(self) -> Prior:
        def of(leaf: Any) -> Prior:
            free = (np.full(_values(leaf).size, each) for each in (0.0, -np.inf, np.inf, True))
            return leaf.prior() if _is_model(leaf) else Prior(*free)

        def joined(*parts: Any) -> Any:
            return (jnp if any(isinstance(p, Array) for p in parts) else np).concatenate(parts)

        return jax.tree.map(joined, *map(of, jax.tree.leaves(self.module, _is_model)))

    def columns(
        self, x: Float[Array, " dim"], u: Float[Array, " inputs"] | None = None
    ) -> Float[Array, "dim parameters"]:
        # A network has far more weights than outputs.
        return jax.jacrev(lambda values: self.with_parameters(values)(x, u))(self.parameters)


def as_model(model: Any) -> AbstractModel:
    """`model`, wrapped unless it is an `AbstractModel` already."""
    if not callable(model):
        raise DataError(f"expected a model or an equinox Module, not {type(model).__name__}")
    return model if isinstance(model, AbstractModel) else ModuleModel(model)


def _is_model(leaf: Any) -> bool:
    return isinstance(leaf, AbstractModel)


def _values(leaf: Any) -> Float[Array | np.ndarray, " parameters"]:
    if _is_model(leaf):
        return leaf.parameters
    return leaf.ravel() if eqx.is_inexact_array(leaf) else np.zeros(0, np.float16)
