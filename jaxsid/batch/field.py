"""A fixed dictionary as a field. Its formulas are traced, since one compilation serves a batch."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import Array

from ..formulas.evaluate import evaluate
from ..likelihood.field import AbstractField, Inputs, Jet, Parameters, States
from ..models.terms import Vector
from ..numerics.least_squares import matmul


class TermField(AbstractField):
    """offset + Σ θ · function · direction, with a (function, direction) for each of `terms`."""

    variables: tuple[sympy.Symbol, ...] = eqx.field(static=True)
    offset: Vector = eqx.field(static=True)
    terms: tuple[tuple[sympy.Expr, Vector], ...] = eqx.field(static=True)

    def rates(self, parameters: Parameters, xs: States, us: Inputs) -> Jet:
        functions, directions = ([*dict.fromkeys(each)] for each in zip(*self.terms, strict=True))
        f, d = np.transpose([(functions.index(a), directions.index(b)) for a, b in self.terms])
        table = jnp.zeros((len(directions), len(functions)), xs.dtype).at[d, f].set(parameters)
        dim = xs.shape[1]

        def at(states: Array) -> tuple[Array, Array]:
            # The points are the last axis, along which all of this is vector arithmetic.
            values = dict(zip(self.variables, [*states, *us.T], strict=True))
            rows = (dict(v).get(row, 0) for v in [self.offset, *directions] for row in range(dim))
            offset, *vectors = jnp.stack(evaluate(rows, values)).reshape(-1, dim, len(xs))
            factors = jnp.stack(evaluate(functions, values))
            value = sum(map(jnp.multiply, matmul(table, factors), vectors), offset)
            return value.T, factors.T[:, None, f] * jnp.stack(vectors).T[..., d]

        value, slope, columns = jax.linearize(at, xs.T, has_aux=True)
        units = jnp.eye(dim, dtype=xs.dtype)[..., None] * jnp.ones_like(xs.T)
        jacobian = jnp.stack([*map(slope, units)], -1)
        # A root has no slope at zero. Where the value itself is undefined, that still shows.
        return Jet(value, jnp.where(jnp.isfinite(jacobian), jacobian, 0), columns)
