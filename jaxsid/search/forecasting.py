"""How well a fit forecasts stretches of its record."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ..solvers.quadrature import inputs_at
from ..solvers.whitening import whiten, whitened_rows
from .fit import Fit
from .record import PIECE, Record
from .revision import linearised
from .terms import ProgramField

_LANES = 32
_MOST_STEPS = 16 * PIECE
_MOST_SUBSTEPS = 40
# A forecast this many standard deviations off has failed, and it does not matter by how much.
_FAILED = 3.0
# One that leaves the data's range by this many times its width has diverged.
_ESCAPED = 10.0
_HELD = 0.7


class Forecasts(NamedTuple):
    """Squared errors as shares of each state's variance, NaN where nothing was measured."""

    errors: Float[np.ndarray, "steps lanes"]
    leads: Float[np.ndarray, "steps lanes"]
    diverged: bool

    def by_start(self, horizon: float) -> Float[np.ndarray, " starts"]:
        """The mean error of each forecast, up to `horizon` ahead."""
        counted = np.isfinite(self.errors) & (self.leads <= horizon * (1 + 1e-9))
        counts = counted.sum(0)
        return np.where(counted, self.errors, 0).sum(0)[counts > 0] / counts[counts > 0]

    def error(self, horizon: float) -> float:
        """1 − R² up to `horizon` ahead."""
        errors = self.by_start(horizon)
        return float(errors.mean()) if errors.size else np.nan


@jax.jit
def _advance(
    field: ProgramField,
    parameters: Float[Array, "parameters lanes"],
    xs: Float[Array, "dim lanes"],
    steps: Float[Array, "nodes lanes"],
    us: Float[Array, "nodes lanes 3 inputs"],
    substeps: Int[Array, " nodes"],
) -> Float[Array, "nodes dim lanes"]:
    """The classical Runge-Kutta method, with all lanes in one run of the program."""
    program = field.program._replace(length=field.value_length)
    weights = program.bind(parameters)
    shares, parts = jnp.array([0, 0.5, 0.5, 1]), jnp.array([1, 2, 2, 1]) / 6

    def step(xs: Array, node: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        h, us, count = node[0] / jnp.maximum(node[2], 1), node[1], node[2]

        def stage(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            start, end, slope = carry
            start, share = jnp.where(index % 4 == 0, end, start), shares[index % 4]
            inputs = inputs_at(us, (index // 4 + share) / count).T
            slope = program.run(weights, jnp.vstack([start + share * h * slope, inputs]))[
                field.values
            ]
            return start, end + parts[index % 4] * h * slope, slope

        xs = lax.fori_loop(0, 4 * count, stage, (xs, xs, jnp.zeros_like(xs)))[1]
        return xs, xs

    return lax.scan(step, xs, (steps, us, substeps))[1]


def longest_stretch(record: Record) -> float:
    """The longest time that the record covers without a break."""
    return float(np.bincount(np.cumsum(record.mesh.fresh), record.mesh.steps).max())


def period(record: Record) -> float:
    """The time of one typical swing, but at most half the record and at least two samples."""
    steps, longest = record.samples.steps, longest_stretch(record)
    return min(
        max(min(2 * np.pi / record.rate, longest / 2), 2 * np.median(steps[steps > 0])), longest
    )


def forecast(fit: Fit, horizon: float, held_out: bool = False) -> Forecasts:
    """Forecasts `horizon` ahead, from estimated states spread over the record.

    With `held_out`, each one's parameters are refitted with little weight on the stretch it covers.
    """
    record, mesh = fit.record, fit.record.mesh
    clock, stretch = np.cumsum(mesh.steps), np.cumsum(mesh.fresh)
    last = np.searchsorted(stretch, stretch, "right") - 1
    ahead = (clock[last] - clock)[record.at_samples]
    room = np.minimum(horizon, np.bincount(stretch, mesh.steps)[stretch[record.at_samples]])
    starts = record.at_samples[(ahead > 0) & (ahead >= room * (1 - 1e-9))]
    starts = np.unique(starts[np.linspace(0, len(starts) - 1, _LANES).round().astype(int)])
    used, starts = len(starts), np.pad(starts, (0, _LANES - len(starts)), "edge")
    ends = np.searchsorted(clock, clock[starts] + horizon * (1 + 1e-9), "right") - 1
    ends = np.clip(ends, starts + 1, np.minimum(last[starts], starts + _MOST_STEPS))
    nodes = starts + 1 + np.arange(-(-(ends - starts).max() // PIECE) * PIECE)[:, None]
    live, nodes = nodes <= ends, np.minimum(nodes, ends)

    jacobians = linearised(fit, fit.xs, mesh.us[:, 2])[1] * record.scale / record.scale[:, None]
    # The root of the norm of J² bounds the fastest rate more tightly than the norm of J.
    stiffness = np.nan_to_num(mesh.steps * np.sqrt(np.abs(jacobians @ jacobians).sum(2).max(1)))
    substeps = np.clip(np.ceil(2 * stiffness), 1, _MOST_SUBSTEPS).astype(np.int32)
    parameters = np.repeat(np.asarray(fit.estimate.parameters)[:, None], _LANES, 1)
    if held_out and fit.size and fit.loose_states and not fit.shot:
        parameters[: fit.size] += _held_out(fit, starts, ends)
    field, parameters, xs = jax.device_put((fit.field, parameters, fit.xs[starts].T))
    paths = []
    for part, active in zip(
        np.split(nodes, len(nodes) // PIECE), np.split(live, len(nodes) // PIECE), strict=True
    ):
        steps, counts = mesh.steps[part] * active, (substeps[part] * active).max(1)
        paths.append(np.asarray(_advance(field, parameters, xs, steps, mesh.us[part], counts)))
        xs = paths[-1][-1]
    path, nodes, live = (
        np.concatenate(paths).transpose(0, 2, 1)[:, :used],
        nodes[:, :used],
        live[:, :used],
    )

    low, high = fit.xs.min(0), fit.xs.max(0)
    escaped = ~(np.abs(path - (low + high) / 2) <= _ESCAPED * (high - low + record.scale))
    counted = mesh.observed[nodes] & live[..., None] & record.varying
    squares = np.fmin(((path - mesh.ys[nodes]) / record.scale) ** 2, _FAILED**2)
    errors = (squares * counted).sum(2) / counted.sum(2)
    return Forecasts(errors, clock[nodes] - clock[starts[:used]], bool(escaped[live].any()))


def _held_out(
    fit: Fit, starts: np.ndarray, ends: np.ndarray
) -> Float[np.ndarray, "parameters lanes"]:
    """The change in the parameters from one Gauss-Newton step without each stretch's rows."""
    record, estimate, size = fit.record, fit.estimate, fit.size
    changes = np.zeros((size, len(starts)))
    whitened = whiten(fit.field, record.pieces, estimate.point, record.sizes.scale)
    rows = np.nan_to_num(whitened_rows(whitened, [*range(size), -1]), posinf=0, neginf=0)
    errors = np.sqrt(fit.covariance.diagonal()[:size])
    units = np.where(errors > 0, errors, 1)
    spectrum, axes = np.linalg.eigh(fit.covariance[:size, :size] / np.outer(units, units))
    root = units[:, None] * axes * np.sqrt(np.maximum(spectrum, 0))
    for lane, (start, end) in enumerate(zip(starts, ends, strict=True)):
        part = rows[start + 1 : end + 1].reshape(-1, size + 1)
        design = part[:, :-1] @ root
        # A stretch may hold all there is to know of some parameter, so it keeps a little weight.
        remaining = np.eye(size) - _HELD * design.T @ design
        if np.isfinite(remaining).all():
            changes[:, lane] = -_HELD * root @ np.linalg.lstsq(remaining, design.T @ part[:, -1])[0]
    return changes
