"""A part of a long record that is enough to find the terms in, and the way back to the whole."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.experiment import Experiment
from ..likelihood.estimation import Point
from ..likelihood.noise import PROCESS
from .problem import Problem
from .score import Fit, fit_terms
from .variants import plainest_noise, with_sensor


@dataclass(frozen=True)
class Excerpt:
    """Stretches spread over a long record, thinned if it is oversampled.

    Attributes:
        samples: Its length. Records up to twice as long are searched whole.
        per_radian: Thinning leaves at least this many samples to a radian of the typical swing.
    """

    samples: int = 4096
    stretches: int = 8
    per_radian: int = 10

    def of(self, problem: Problem) -> Experiment | None:
        """None for a short record."""
        record, observed = problem.experiment.trajectory, problem.grid.observed
        if (count := len(record.ts)) <= 2 * self.samples:
            return None
        # Inputs would be misread between thinned samples, and a sensor may skip every other row.
        thinnable = not problem.space.inputs and (observed == observed.any(0)).mean() > 0.9
        spare = 1 / (self.per_radian * problem.rate * problem.step)
        stride = int(np.clip(spare, 1, count // self.samples if thinnable else 1))
        offsets = stride * np.arange(self.samples // self.stretches)
        firsts = np.linspace(0, count - 1 - offsets[-1], self.stretches).astype(int)
        rows, names = np.unique(firsts[:, None] + offsets), ("ts", "xs", "us", "mask", "run")
        fields = {name: np.asarray(getattr(record, name))[rows] for name in names}
        return replace(problem.experiment, trajectory=record.replace(**fields))


def on_whole(found: Fit, problem: Problem, point: Point) -> Fit:
    """What was found in an excerpt, fitted to the whole record from its first states."""
    hold = found.problem.experiment.trajectory.hold
    problem = replace(problem, space=found.problem.space).with_hold(hold)
    if sensor := found.problem.sensor:
        problem, point = with_sensor(problem, point, sensor.kind, [*sensor.constants])
    # Parts of a sensor's noise that the excerpt does not need would take many steps to die away.
    plain = plainest_noise(found).point.noise
    noise = plain._replace(**{name: getattr(found.point.noise, name) for name in PROCESS})
    # The excerpt has shown the noise, but raw states must first be smoothed under more of it.
    loose = noise._replace(process=np.maximum(noise.process, point.noise.process / 10))
    steps = 2 if problem.counts.all() else 6
    rough = fit_terms(problem, found.values, point._replace(noise=loose), steps=steps)
    if not found.loose.any():
        # What the excerpt could not rule out, the whole record soon would.
        noise = noise._replace(process=noise.process * len(found.xs) / len(rough.xs))
    smoothed = rough.estimate.target._replace(noise=noise, hindsight=0 * point.xs)
    return min(rough, rough.refit(found.values, smoothed), key=Fit.score)
