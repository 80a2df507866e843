"""The method of Ma (2023): the copula entropy between each derivative and each candidate term."""

from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from ..data.records import Trajectory
from ..data.smoothing import smooth
from ..models.dictionary import AbstractDictionary
from ..numerics.errors import DataError
from .entropy import dependence
from .significance import dependence_significance

LEVEL = 0.05
# Below this, too few shifts exist for any entry to reach `LEVEL`.
MIN_ROWS = 20
# Longer records are thinned to about this for the test, which repeats the table 200 times.
TESTED_ROWS = 5000


class Ranking(NamedTuple):
    """Minus the copula entropy in nats, so that larger is more dependent, and its p-value."""

    dependence: Float[np.ndarray, "dim terms"]
    p_value: Float[np.ndarray, "dim terms"]
    # The number of samples that had a derivative.
    rows: int

    @property
    def significant(self) -> Bool[np.ndarray, "dim terms"]:
        """The entries that pass the test at the 5 % level, each taken alone."""
        return self.p_value <= LEVEL


def rank_terms(
    dictionary: AbstractDictionary,
    trajectory: Trajectory,
    *,
    key: PRNGKeyArray,
    derivative: Literal["forward", "smoothed"] = "forward",
    k: int = 3,
    corrected: bool = True,
) -> Ranking:
    """How strongly each state's derivative depends on each term, whatever the form.

    The paper uses forward differences and `corrected=False`. On noisy data, "smoothed" takes states
    and derivatives from a smoothing spline. Samples that lack a state or a derivative are left out,
    so this runs outside `jit`. A term that is not finite at every sample gives NaN.

    A term scores highly whenever it moves with a true one; `select_terms` discounts that.
    """
    if not isinstance(trajectory, Trajectory) or trajectory.xs.ndim != 2:
        raise DataError("rank_terms takes one Trajectory(ts, xs)")
    if derivative not in ("forward", "smoothed"):
        raise DataError(f"derivative must be 'forward' or 'smoothed', not {derivative!r}")
    usable = np.ones(len(trajectory.ts), bool)
    if trajectory.mask is not None:
        usable = np.all(np.asarray(trajectory.mask), axis=1)
    if derivative == "forward":
        xs, steps = np.asarray(trajectory.xs), np.diff(trajectory.ts)
        same_run = True if trajectory.run is None else np.diff(trajectory.run) == 0
        rows = np.flatnonzero(usable[:-1] & usable[1:] & same_run & (steps > 0))
        dxs = (xs[rows + 1] - xs[rows]) / steps[rows, None]
    else:
        curve, rows = smooth(trajectory), np.flatnonzero(usable)
        xs, dxs = np.asarray(curve.xs), np.asarray(curve.dxs)[rows]
    if len(rows) < MIN_ROWS:
        raise DataError(
            f"only {len(rows)} samples have every state and its derivative; "
            f"measuring dependence needs at least {MIN_ROWS}"
        )
    us = None if trajectory.us is None else np.asarray(trajectory.us)[rows]
    terms = np.asarray(jax.jit(jax.vmap(lambda x, u: dictionary(x, u)))(xs[rows], us))

    stride = -(-len(rows) // TESTED_ROWS)
    tested = dxs[::stride], terms[::stride]
    table, p_value = dependence_significance(*tested, key=key, k=k, corrected=corrected)
    if stride > 1:
        table = dependence(dxs, terms, k, corrected)
    scores = np.asarray(table)
    return Ranking(scores, np.where(np.isnan(scores), np.nan, p_value), len(rows))
