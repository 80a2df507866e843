"""What a fitted model says about its record: where steps are too long, and how to weight."""

import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ..solvers.quadrature import COHERENCE, hermite, step_errors
from .fit import Fit
from .fitting import settle
from .record import PIECE, Record
from .terms import ProgramField

# The quadrature's error over one step may be this share of the noise.
_TOLERANCE = 3e-3
# A measurement this many standard deviations from all the others is an outlier.
_OUTLIER, _CHANCE = 5.0, 0.1
# The quartile of few residuals may be far too small, so it is raised by this over their number.
_FEW, _LEAST_UNIT = 10.0, 0.5


@jax.jit
def _slopes(field: ProgramField, parameters: Array, xs: Array, us: Array) -> tuple[Array, Array]:
    return field.linearise(parameters, xs, us)[:2]


def linearised(fit: Fit, xs: np.ndarray, us: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fit's field and its Jacobian at any number of points."""
    record, field, count = fit.record, jax.device_put(fit.field), -(-len(xs) // PIECE)
    pieces = zip(np.split(record.pad(xs), count), np.split(record.pad(us), count), strict=True)
    parts = [_slopes(field, fit.estimate.parameters, *piece) for piece in pieces]
    values, jacobians = (np.concatenate(part)[: len(xs)] for part in zip(*parts, strict=True))
    return values, jacobians


def _noise_variances(fit: Fit) -> Float[np.ndarray, "nodes dim"]:
    """The variance that a measurement would have at each node. Unmeasured states take the least."""
    record, noise = fit.record, np.asarray(fit.estimate.noise)
    variances, seen = noise[0] + noise[1] * fit.xs**2, record.sizes.counts > 0
    least = (variances / record.scale**2)[:, seen].min(1, keepdims=True)
    return np.where(seen, variances, least * record.scale**2)


def _refined(fit: Fit) -> tuple[Record, np.ndarray, bool]:
    """The quadrature's error corrected, and nodes added where the rest of it would show.

    Returns the record, its states, and whether the difference from the old record matters.
    """
    record, xs = fit.record, fit.xs
    h, process = record.mesh.steps[:, None], np.asarray(fit.estimate.noise[2])
    states: Any = xs, record.scale
    found = step_errors(functools.partial(linearised, fit), record.mesh, *states)
    errors, bias, left, ends = map(np.asarray, found)
    allowed = _TOLERANCE * np.sqrt(_noise_variances(fit)) + np.sqrt(process * h) / COHERENCE
    # Cutting a step into k parts divides what is left of its error by k⁶.
    need = np.nan_to_num((left / allowed).max(1)) ** (1 / 6)
    budget = max(6 * PIECE, 2 * len(record.at_samples), len(record))
    while (parts := np.ceil(np.clip(need, 1, 6)).astype(int)).sum() > budget:
        need = need * 0.9
    finer, step, share = record.divided(parts)
    before, after = np.roll(xs, 1, 0)[step], xs[step]
    curve = hermite(share[:, None], h[step], (before, after), (ends[0][step], ends[1][step]))  # type: ignore[arg-type]
    # On a stiff step the cubic overshoots wildly.
    room = np.abs(after - before) / 4 + np.minimum(np.abs(before), np.abs(after)) / 2
    curve = np.clip(
        np.nan_to_num(curve), np.minimum(before, after) - room, np.maximum(before, after) + room
    )
    parts = parts[:, None]
    bias = bias / parts**5
    rest = np.where(parts > 1, np.abs(errors) / parts**5, left)
    slack = (COHERENCE * np.maximum(rest - allowed, 0)) ** 2
    usual = COHERENCE * allowed
    was, now = usual + np.sqrt(record.slack), usual + np.sqrt(slack)
    missed = np.abs(errors - record.bias) * COHERENCE
    matters = (
        (np.log(now / was) ** 2).sum() > 10
        or ((missed / was) ** 2).mean() > 1
        or (missed / was).max() > 10
    )
    finer = replace(finer, bias=bias[step], slack=slack[step])
    return finer, np.where(share[:, None] == 1, after, curve), matters


def _outliers(fit: Fit) -> np.ndarray:
    """Measurements far from what the model and all the other measurements predict."""
    record, nodes = fit.record, fit.record.at_samples
    spread = np.sqrt(_noise_variances(fit) + fit.corrected.variance[: len(record)])[nodes]
    apart = np.where(
        record.excluded,
        (record.samples.ys - fit.xs[nodes]) / spread,
        fit.corrected.residuals[nodes],
    )
    apart = np.abs(np.where(record.samples.measured, apart, 0))
    # An outlier drags the curve, and so makes its neighbours look wrong too.
    dragging = np.where(record.excluded, 0, apart)
    peaks = dragging >= np.maximum(np.roll(dragging, 1, 0), np.roll(dragging, -1, 0))
    # Outliers inflate the fitted noise, and hide behind it. They hardly move a quartile. The
    # residuals of a state that rests at zero say nothing of the noise.
    telling = [column[column > 0.02] for column in dragging.T]
    usual = np.array([np.quantile(column, 0.75) / 1.15 if column.size else 1 for column in telling])
    unit = np.clip(usual * (1 + _FEW / np.maximum(record.sizes.counts, 1)), _LEAST_UNIT, 1)
    # Among very many measurements, chance reaches further.
    bar = max(_OUTLIER, np.sqrt(2 * np.log(record.rows / _CHANCE)))
    return np.where(record.excluded, apart > bar - 1, peaks & (apart > bar * unit))


def revise(fit: Fit) -> Fit:
    """The same model on a record revised by it, or `fit` itself if nothing would change."""
    record, nodes = fit.record, fit.record.at_samples
    if not np.isfinite(fit.deviance):
        return fit
    magnitude = (fit.xs**2 + fit.corrected.variance[: len(record)])[nodes]
    finer, xs, coarse = _refined(fit)
    # Where the model itself is at fault, a large residual says nothing of the measurement.
    excluded = _outliers(fit) & (record.excluded | (fit.correlation < 2))
    noise = np.asarray(fit.estimate.noise)
    old, new = (noise[0] + noise[1] * values for values in (record.magnitude, magnitude))
    reweighted = (np.log(new / old) ** 2 * record.used).sum() > 5
    if not (reweighted or coarse or (excluded != record.excluded).any()):
        return fit
    finer = replace(finer, magnitude=magnitude, excluded=excluded)
    return settle(fit.structure, finer, fit.values, xs, noise)
