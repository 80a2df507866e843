"""Other accounts of the noise, the sensors and the inputs. The score chooses among them.

Each function takes a fit and gives refits of its terms under accounts that its errors suggest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy

from ..likelihood.estimation import Point
from ..likelihood.noise import MEASUREMENT, PROCESS, Noise
from ..likelihood.observation import revised_signal
from ..likelihood.tails import SIZES
from ..models.terms import Constant
from .forecast import NEGLIGIBLE, forecast, swing
from .problem import Problem, Sensor
from .score import Fit


def other_noises(fit: Fit, bar: float = 3.5) -> Iterator[Fit]:
    """With heavy tails, counts, jittered times, or process noise that grows with the state.

    An account is fitted if a score test for it exceeds `bar` standard deviations.
    """
    noise, smoothed, ordinary = fit.point.noise, fit.estimate.smoothed, fit.problem.ordinary
    around, seen = fit.system.filter(fit.point)[1], ordinary.sum(0) > 5
    squares = smoothed.residuals**2 * smoothed.precision
    usual = (around.usual * ordinary).sum(0) / np.maximum(ordinary.sum(0), 1)
    sensed = [name for name in MEASUREMENT if name in noise.levels]
    if not seen.any():
        return

    def refitted(**levels: np.ndarray) -> Fit:
        other = noise._replace(**levels)
        signal = revised_signal(other, around, smoothed)
        return fit.refit(fit.values, fit.point._replace(noise=other, signal=signal))

    def evidence_for(pattern: np.ndarray, state: int) -> float:
        patterns = np.array([*(around.patterns[name] for name in sensed), pattern])
        rows = ordinary[:, state]
        basis, triangle = np.linalg.qr((patterns * smoothed.precision)[:, rows, state].T)
        return np.sign(triangle[-1, -1]) * basis[:, -1] @ squares[rows, state] / np.sqrt(2)

    used = squares[ordinary]
    kurtosis = (np.mean(used**2) / np.mean(used) ** 2 - 3) / np.sqrt(24 / len(used))
    if noise.tails is None and (kurtosis > bar or used.max() > 0.3 * len(used) > 5):
        tails = np.append(1, 0.05 / SIZES[1:] ** 0.5)
        yield refitted(tails=tails, measurement=noise.measurement / 2)
    whole = any((ys >= 0).all() and not (ys % 1).any() for ys in fit.problem.grid.ys.T[seen])
    patterns = {"counting": np.abs(smoothed.readings), "jitter": smoothed.reading_rate**2}
    for name in (name for name in patterns if name not in sensed):
        each = [evidence_for(patterns[name], state) for state in np.flatnonzero(seen).tolist()]
        if max(*each, sum(each) / np.sqrt(len(each))) > bar or (name == "counting" and whole):
            shrunk = {other: noise.levels[other] / 4 for other in sensed}
            yield refitted(**shrunk, **{name: np.sqrt(usual / (patterns[name].mean(0) + 1e-300))})
    growing = (fit.xs.min(0) * fit.xs.max(0) > 0) & fit.loose
    if noise.relative_process is None and growing.any():
        share = growing * noise.process / fit.problem.magnitude
        yield refitted(process=noise.process / (1 + 3 * growing), relative_process=share)


def plainest_noise(fit: Fit, **options: Any) -> Fit:
    """The fit without the parts of its noise that cost more than they gain, if any."""
    noise, freedom, problem = fit.point.noise, fit.freedom, fit.problem
    sensed = [name for name in MEASUREMENT if name in freedom]
    most, starts = np.max([freedom[name] for name in sensed], 0), np.sqrt(problem.grid.fresh.sum())

    def without(work: float, share: float) -> Noise:
        """Process noise that does less `work` goes, and any part below this `share` of the most."""
        stays = {n: freedom[n] > (share * most if n in sensed else work * starts) for n in freedom}
        levels = {name: level * stays[name] for name, level in noise.levels.items()}
        # What the other parts of a measurement's variance explained now falls to those that stay.
        left = sum(freedom[name] * stays[name] for name in sensed) + 1e-300
        grown = np.sqrt(np.maximum(sum(freedom[name] for name in sensed) / left, 1))
        levels |= {name: levels[name] * grown for name in sensed}
        # Without process noise, the measurements answer for how far it let the states stray.
        gone = (noise.process * ~stays["process"] * fit.loose)[: len(most)]
        widened = np.hypot(levels["measurement"], gone * np.sqrt(problem.step))
        levels["measurement"] = np.maximum(widened, problem.limits["measurement"][0])
        kept = {n: level if level.any() or n == "process" else None for n, level in levels.items()}
        gross = noise.tails is not None and problem.rows * noise.tails[1:].sum() > 0.9
        return noise._replace(**kept, tails=noise.tails if gross else None)

    boldest = without(np.inf if fit.correlation == 1 else fit.chance_work, 0.7)
    milder = without(fit.plain_work, 0.1), without(fit.chance_work, 0.1), without(1, 0.02)
    tried = set()
    for plain in (each for each in (boldest, *milder) if each.parts not in tried):
        tried.add(plain.parts)
        point = fit.point._replace(noise=plain)
        other = fit.refit(fit.values, point, hopeless=fit.deviance + 30, **options)
        if other.score() < fit.score() + 1:
            return other
    return fit


def held_inputs(fit: Fit) -> Iterator[Fit]:
    """With each input held until its next sample, as a digital controller's output is."""
    if np.ptp(fit.problem.grid.us, axis=1).any():
        yield fit.refit(fit.values, problem=fit.problem.with_hold(True))


@dataclass(frozen=True)
class Sensors:
    """When sensors with dynamics of their own are tried.

    Attributes:
        most_states: They double the measured states, and the filter's work grows with the cube.
        least_samples: Fewer cannot tell a flaw of the sensor from one of the model.
        margin: A search begins behind a sensor that scores at most this much worse than none,
        most_correlation: and leaves the innovations no longer a correlation time than this.
    """

    most_states: int = 8
    least_samples: int = 50
    margin: float = 10.0
    most_correlation: float = 3.0

    def are_suspect(self, fit: Fit) -> bool:
        """Whether the fit leaves errors of its own that are large enough to matter."""
        problem, horizon = fit.problem, swing(fit.problem)
        states = len(problem.scale) + np.count_nonzero(problem.counts)
        if problem.counts.max() < self.least_samples or states > self.most_states:
            return False
        flawed = fit.loose.any() or fit.correlation > 1
        return bool(flawed and not forecast(fit, horizon).error(horizon) < NEGLIGIBLE)

    def starts(self, fit: Fit) -> list[Fit]:
        """The promising ones of the fits with sensors that drift, have coloured noise, or lag."""
        measured = np.flatnonzero(fit.problem.counts)

        def refitted(kind: str, affected: np.ndarray = measured) -> Fit:
            problem, point = with_sensor(fit.problem, fit.point, kind, affected.tolist())
            return fit.refit(fit.values, point, problem)

        drifting = refitted("drift")
        slopes = slice(drifting.size - len(measured), drifting.size)
        errors = np.sqrt(drifting.estimate.covariance.diagonal()[slopes])
        significance = np.nan_to_num(np.abs(drifting.point.parameters[slopes]) / errors)
        if not (clear := significance >= min(3, significance.max())).all():
            drifting = refitted("drift", measured[clear])
        fits, bar = (drifting, refitted("colour"), refitted("lag")), fit.score() + self.margin
        return [f for f in fits if f.score() < bar and f.correlation < self.most_correlation]


def explains(fit: Fit) -> bool:
    """Whether a fit's sensor leaves nothing else to explain, with constants inside their bounds."""
    constants = fit.problem.sensor.constants.values() if fit.problem.sensor else ()
    return not fit.imperfect and all(c.lower < 0.99 * fit.values[c.symbol] for c in constants)


def with_sensor(
    problem: Problem, point: Point, kind: str, affected: list[int]
) -> tuple[Problem, Point]:
    """The problem with such sensors on the `affected` states, and a point to start from.

    With z the sensor's own state and k its constant, the kinds are:
        drift: y = x + z, z′ = k, z(0) = 0
        colour: y = x + z, dz = −k z dt + σ dW
        lag: y = z, z′ = k (x − z)
    """
    states, measured, noise = problem.space.states, np.flatnonzero(problem.counts), point.noise
    readings, rates, constants = list[sympy.Expr](states), {}, {}
    quick = max(0.4 / problem.step, problem.rate)
    for state in measured.tolist():
        x, z = states[state], sympy.Symbol(f"state of the sensor of {state}")
        k = sympy.Symbol(f"constant of the sensor of {state}")
        readings[state] = z if kind == "lag" else x + z
        rates[z] = {"drift": k * int(state in affected), "colour": -k * z, "lag": k * (x - z)}[kind]
        if kind != "drift":
            # Noise slower than the system would be a part of the system.
            constants[state] = Constant(k, quick, problem.rate / 2, 10 * quick)
        elif state in affected:
            reach = 0.2 * problem.scale[state] / problem.clock.max()
            constants[state] = Constant(k, 0.0, reach=reach)
    spread = np.sqrt(noise.measurement[measured] ** 2 + noise.process[measured] ** 2 * problem.step)
    scale = spread if kind == "colour" else problem.scale[measured]

    def more(old: np.ndarray, new: np.ndarray | float) -> np.ndarray:
        added = np.broadcast_to(new, (*old.shape[:-1], len(measured)))
        return np.concatenate([old, added.astype(old.dtype)], -1)

    wider = replace(
        problem,
        sensor=Sensor(kind, tuple(readings), rates, constants),
        scale=more(problem.scale, 3 * scale if kind == "colour" else scale),
        rates=more(problem.rates, problem.rate),
        magnitude=more(problem.magnitude, scale),
        hidden=more(problem.hidden, False),
        known=more(problem.known, kind == "drift"),
    )
    levels = {name: more(level, 0) for name, level in noise.levels.items() if name in PROCESS}
    if kind == "colour":
        levels = {name: level / 10 for name, level in levels.items()}
        levels["process"][len(states) :] = spread * np.sqrt(2 * quick)
    xs = more(point.xs, point.xs[:, measured] * (kind == "lag"))
    return wider, point._replace(xs=xs, hindsight=0 * xs, noise=noise._replace(**levels))
