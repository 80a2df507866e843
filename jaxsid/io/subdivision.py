"""Unmeasured samples between the measured ones, for inputs that change faster than the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..data.experiment import Experiment, HostTrajectory, host_record, joined
from ..data.interpolation import interpolate
from ..search.finding import Explanation, Finding
from .inputs import LONG_GAP, sample

# The inputs of one run that were given as functions of time.
Functions = Mapping[str, Callable]

PARTS = (1, 2, 4, 8, 16)
# A record is not subdivided past this many samples.
MAX_SAMPLES = 50_000
# The root mean square error of a cubic through an input's samples, as a share of its spread.
TOLERANCE = 3e-3


def subdivide(experiment: Experiment, functions: Sequence[Functions]) -> tuple[Experiment, int]:
    """The experiment with each step in as few parts as follow the functions, and that number."""
    count = sum(len(run.ts) for run in experiment.runs)
    *coarser, most = [parts for parts in PARTS if parts == 1 or parts * count <= MAX_SAMPLES]
    if experiment.trajectory.hold or not coarser or not any(functions):
        return experiment, 1
    pairs = zip(experiment.runs, functions, strict=True)
    finest = [_divided(run, most, experiment.inputs, own) for run, own in pairs]
    given = np.array([any(name in own for own in functions) for name in experiment.inputs])
    # No fit follows a state through a pause, so an input's course there does not count.
    steps = [np.append(np.diff(run.ts), 0) for run in finest]
    usual = np.concatenate([step <= LONG_GAP * np.median(step[step > 0]) for step in steps])
    judged = np.ix_(usual, given)
    truth = np.concatenate([run.us for run in finest])[judged]

    def suffices(parts: int) -> bool:
        kept = slice(None, None, most // parts)
        cubics = np.concatenate([interpolate(run.ts[kept], run.us[kept], run.ts) for run in finest])
        error = np.sqrt(np.mean((cubics[judged] - truth) ** 2, axis=0))
        return bool(np.all((error <= TOLERANCE * truth.std(axis=0)) | (np.ptp(truth, axis=0) == 0)))

    parts = next(filter(suffices, coarser), most)
    kept = slice(None, None, most // parts)
    runs = tuple(host_record(run.ts[kept], run.xs[kept], run.us[kept]) for run in finest)
    return replace(experiment, trajectory=joined(runs, False)), parts


def at_samples(finding: Finding, parts: int) -> Finding:
    """What was found on a subdivided experiment, at the times of the original."""

    def thinned(one: Explanation) -> Explanation:
        return replace(
            one,
            states=tuple(states[::parts] for states in one.states),
            state_errors=tuple(errors[::parts] for errors in one.state_errors),
            outliers=tuple((run, row // parts, state) for run, row, state in one.outliers),
        )

    others = (rival for rival in finding.rivals if rival is not finding.chosen)
    return Finding(thinned(finding.chosen), tuple(map(thinned, others)))


def _divided(
    run: HostTrajectory, parts: int, names: Sequence[str], functions: Functions
) -> HostTrajectory:
    inside = run.ts[:-1, None] + np.diff(run.ts)[:, None] * np.arange(parts) / parts
    ts = np.append(inside, run.ts[-1])
    xs, us = np.full((len(ts), run.xs.shape[1]), np.nan), np.array(interpolate(run.ts, run.us, ts))
    for name, function in functions.items():
        values, column = sample(name, function, ts), names.index(name)
        us[:, column] = np.where(np.isnan(values), us[:, column], values)
    xs[::parts], us[::parts] = run.xs, run.us
    return host_record(ts, xs, us)
