"""A record with the names of its columns."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int

from .records import Trajectory


class HostTrajectory(Trajectory):
    """A `Trajectory` in NumPy, and so in float64, with every field present."""

    ts: Float[np.ndarray, " samples"]
    xs: Float[np.ndarray, "samples states"]
    us: Float[np.ndarray, "samples inputs"]
    mask: Bool[np.ndarray, "samples states"]
    run: Int[np.ndarray, " samples"]


@dataclass(frozen=True)
class Experiment:
    """Runs of one first-order system, on the host. A state that was not measured is all NaN."""

    trajectory: HostTrajectory
    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    # Each position's velocity, in a second-order system.
    velocities: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def runs(self) -> list[HostTrajectory]:
        """Each run as a record of its own."""
        whole = self.trajectory
        parts = (self.by_run(each) for each in (whole.ts, whole.xs, whole.us))
        return [host_record(*run, hold=whole.hold) for run in zip(*parts, strict=True)]

    def by_run(self, rows: np.ndarray) -> list[np.ndarray]:
        """An array with a row for each sample, cut into the runs."""
        return np.split(rows, np.flatnonzero(np.diff(self.trajectory.run)) + 1)


def host_record(
    ts: Float[np.ndarray, " samples"],
    xs: Float[np.ndarray, "samples states"],
    us: Float[np.ndarray, "samples inputs"] | None = None,
    hold: bool = False,
) -> HostTrajectory:
    """One run. NaN marks what was not measured."""
    us, run = xs[:, :0] if us is None else us, np.zeros(len(ts), int)
    return HostTrajectory.unchecked(ts=ts, xs=xs, us=us, mask=np.isfinite(xs), run=run, hold=hold)


def joined(runs: Sequence[HostTrajectory], hold: bool) -> HostTrajectory:
    """Runs on the host, end to end."""
    fields = zip(*((run.ts, run.xs, run.us) for run in runs), strict=True)
    ts, xs, us = (np.concatenate(parts, dtype=float) for parts in fields)
    labels = np.repeat(np.arange(len(runs)), [len(run.ts) for run in runs])
    return host_record(ts, xs, us, hold).replace(run=labels)
