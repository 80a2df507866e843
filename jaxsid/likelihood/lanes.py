"""Many forecasts of a `ProgramField` at once, by the classical Runge-Kutta method.

A search forecasts with every model that it reports. `simulate` would compile for each, at seconds
apiece, and this compiles once for each number of states.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ..data.interpolation import parabola
from ..numerics.compilation import stage
from .program_field import ProgramField

LANES, _STEPS = 32, 128


def advance(
    field: ProgramField,
    parameters: Float[np.ndarray, "lanes parameters"],
    xs: Float[np.ndarray, "lanes dim"],
    steps: Float[np.ndarray, "nodes lanes"],
    us: Float[np.ndarray, "nodes lanes 3 inputs"],
    substeps: Int[np.ndarray, " nodes"],
) -> Float[np.ndarray, "nodes lanes dim"]:
    """The states after each step, in each of `LANES` lanes. `us` are as in a `Grid`."""
    paths, states = [], xs.T
    for first in range(0, len(steps), _STEPS):
        parts = (each[first : first + _STEPS] for each in (steps, us, substeps.astype(np.int32)))
        padded = (
            np.pad(part, [(0, _STEPS - len(part))] + [(0, 0)] * (part.ndim - 1)) for part in parts
        )
        paths.append(np.asarray(_advance(field, parameters.T, states, *padded)))
        states = paths[-1][-1]
    return np.concatenate(paths)[: len(steps)].mT


@stage
def _advance(
    field: ProgramField, parameters: Array, xs: Array, steps: Array, us: Array, substeps: Array
) -> Array:
    program = field.program._replace(length=field.value_length)
    weights = program.bind(parameters)
    shares, parts = jnp.array([0, 0.5, 0.5, 1]), jnp.array([1, 2, 2, 1]) / 6

    def step(xs: Array, node: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        h, us, count = node[0] / jnp.maximum(node[2], 1), node[1], node[2]

        def stage(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            start, end, slope = carry
            start, share = jnp.where(index % 4 == 0, end, start), shares[index % 4]
            inputs = parabola(us, (index // 4 + share) / count).T
            slope = program.run(weights, jnp.vstack([start + share * h * slope, inputs]))[
                field.field[0]
            ]
            return start, end + parts[index % 4] * h * slope, slope

        xs = lax.fori_loop(0, 4 * count, stage, (xs, xs, jnp.zeros_like(xs)))[1]
        return xs, xs

    return lax.scan(step, xs, (steps, us, substeps))[1]
