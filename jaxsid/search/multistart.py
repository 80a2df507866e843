"""The part of the field that the user gave, fitted from several starts."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy

from ..data.experiment import Experiment
from ..data.first_look import periods
from ..formulas.dimensions import balanced_sizes, root_mean_squares
from ..formulas.evaluate import derivative
from ..likelihood.estimation import Point
from ..models.space import Knowledge, ModelSpace, space_of
from ..numerics.errors import DataError
from ..numerics.status import Result
from .admission import check_length, check_start, into_domain
from .problem import Problem, first_problem
from .score import Fit, Values, constants_of, fit_terms


class Start(NamedTuple):
    """A problem, with first states and noise levels."""

    problem: Problem
    point: Point


def start_of(
    experiment: Experiment, knowledge: Knowledge, space: ModelSpace | None = None
) -> Start:
    """Where every search of this record begins. Raises if the record cannot serve."""
    space = space or space_of(experiment, knowledge)
    check_length(experiment, space)
    check_start(experiment, knowledge.start)
    problem, point = _with_guesses(*first_problem(space, experiment, knowledge.start), knowledge)
    return Start(problem, into_domain(problem, point, knowledge))


def fit_known_form(start: Start, knowledge: Knowledge, seed: int) -> list[Fit]:
    """Fits of the part of the field that was given, the best first."""
    problem, point = start
    if problem.space.directions and not constants_of(problem, ()):
        # One step is enough to survey from.
        fits = [fit_terms(problem, {}, point, steps=1)]
    else:
        fits = Multistart().fit(problem, point, knowledge, seed)
        best, guesses = fits[0], knowledge.guesses
        guessed = {constant.symbol.name for constant in best.constants} & {*guesses}
        if guessed and (best.loose.any() or best.estimate.remaining > 1):
            unguided = replace(knowledge, guesses={k: guesses[k] for k in guesses.keys() - guessed})
            others = Multistart().fit(*start_of(problem.experiment, unguided), unguided, seed)
            fits = others if others[0].deviance < best.deviance - 20 else fits
    if not np.isfinite(fits[0].deviance):
        raise DataError(
            "the equations are not finite along the data at any guess that was tried; check them, "
            "or give guesses or bounds in constants= and known first values in start="
        )
    return fits


def ties(best: Fit, others: Iterable[Fit]) -> list[Fit]:
    """The other solutions that fit as well as the best."""
    limit = best.deviance + Multistart.tie
    return [fit for fit in others if fit.deviance < limit and fit.result == Result.successful]


def _with_guesses(problem: Problem, point: Point, knowledge: Knowledge) -> tuple[Problem, Point]:
    """Sizes for the hidden states and guesses for the constants, by dimensional analysis."""
    space, hidden, nodes = problem.space, np.flatnonzero(problem.hidden), len(problem.grid.steps)
    if not (space.constants or hidden.size):
        return problem, point
    columns = np.hstack([point.xs[:nodes], problem.grid.us[:, 2]]).T
    known = root_mean_squares(dict(zip(space.variables, columns, strict=True)))
    known |= {s: knowledge.guesses[s.name] for s in space.constants if s.name in knowledge.guesses}
    unknown = {symbol: 1.0 for symbol in space.constants if symbol not in known}
    typical = float(problem.scale[~problem.hidden].mean())
    unstarted = [space.states[i] for i in hidden if not knowledge.start.get(space.states[i].name)]
    unknown |= dict.fromkeys(unstarted, typical)
    rates = [(entry, problem.rate * space.states[state]) for state, entry in space.offset]
    sizes = known | balanced_sizes([*rates, *((q, None) for q in space.quantities)], known, unknown)

    entries, constants = sympy.Tuple(*(entry for _, entry in space.offset)), {}
    for symbol, constant in space.constants.items():
        slopes = (derivative(entry, symbol) for entry in entries)
        linear = entries.has(symbol) and not any(slope.has(symbol) for slope in slopes)
        even = entries.has(symbol) and entries.xreplace({symbol: -symbol}) == entries
        if even and constant.lower < 0 < min(constant.upper, constant.guess):
            constant = replace(constant, lower=0.0)
        guessed = symbol.name in knowledge.guesses
        guess = constant.guess if guessed else constant.within(sizes[symbol])
        share = 0.02 if hidden.size else 3 if linear else 0.1
        constants[symbol] = replace(constant, guess=guess, reach=share * (abs(guess) or 1))

    xs, size = point.xs.copy(), np.abs([sizes[x] for x in space.states])
    for state in hidden:
        if space.states[state] in unknown:
            xs[~(problem.padded.first & problem.known[state]), state] = size[state]
    scale, magnitude = np.where(problem.hidden, size, [problem.scale, problem.magnitude])
    wanders = problem.hidden & (point.noise.process > 0)
    process = np.where(wanders, 1e-2 * size * np.sqrt(problem.rate), point.noise.process)
    space = replace(space, constants=constants)
    problem = replace(problem, space=space, scale=scale, magnitude=magnitude)
    return problem, point._replace(xs=xs, noise=point.noise._replace(process=process))


@dataclass(frozen=True)
class Multistart:
    """Short fits from many starts, of which the best few are finished.

    Attributes:
        tie: Two fits whose deviances differ by less than this are equally good.
    """

    starts: int = 16
    trial_steps: int = 8
    finalists: int = 3
    tie: float = 4.0

    def fit(self, problem: Problem, point: Point, knowledge: Knowledge, seed: int) -> list[Fit]:
        """The best fit, and then the others. Constants that the user guessed start from there."""
        free = [c.symbol for c in constants_of(problem, ()) if c.name not in knowledge.guesses]
        problem, waves = _forcings(problem, point, free)
        trials, steps, last = [], self.trial_steps, self.finalists
        for frequency, start in waves:
            # A frequency is held at first, or the other constants' errors would move it.
            tuned = fit_terms(problem, start, point, steps=steps // 2, held=[frequency])
            trials.append(tuned.refit(tuned.values, steps=steps))
        for start in [{}, *self._scattered(problem, free, seed)]:
            trials.append(fit_terms(problem, start, point, steps=steps))
            trials.sort(key=lambda trial: trial.deviance)
            if len(trials) > last and trials[last].deviance - trials[0].deviance < 0.5:
                break
        finals = [_finished(trial) for trial in trials[:last]]
        best = min(finals, key=lambda fit: fit.deviance)
        if problem.hidden.any() and np.isfinite(best.deviance) and not best.loose.any():
            # Seen from one end, the stages of a chain can often trade their rates.
            hopeless = best.deviance + best.size + self.tie
            for a, b in itertools.islice(itertools.combinations(free, 2), self.starts):
                start = best.values | {a: best.values[b], b: best.values[a]}
                finals.append(fit_terms(problem, start, point, hopeless=hopeless))
        bar = min(fit.deviance for fit in finals) + self.tie
        # People write their equations so that the constants are positive.
        negative = {f: sum(f.values[s] < 0 for s in free) for f in finals if f.deviance < bar}
        fits = [*finals, *trials[last : 2 * last]]
        return sorted(fits, key=lambda fit: (negative.get(fit, np.inf), fit.deviance))

    def _scattered(self, problem: Problem, free: list[sympy.Symbol], seed: int) -> Iterator[Values]:
        """Starts around the guesses, mostly below: balancing every term overrates the minor."""
        rng, constants = np.random.default_rng(seed), problem.space.constants
        for index in range(1, self.starts if free else 1):
            logs = rng.normal(-1, 1.2, len(free)) if index > 2 else index * np.log(0.2)
            flipped = rng.random(len(free)) < 0.3 * (index >= 0.7 * self.starts)
            pairs = zip(free, np.exp(logs) * np.where(flipped, -1, 1), strict=True)
            yield {s: constants[s].within(constants[s].guess * factor) for s, factor in pairs}


def _finished(trial: Fit) -> Fit:
    """The trial fitted to the end, with each phase first brought within half a turn of zero."""
    space, values = trial.problem.space, dict(trial.values)
    for symbol in space.phases:
        near, constant = (values[symbol] + np.pi) % (2 * np.pi) - np.pi, space.constants[symbol]
        if constant.lower < near < constant.upper:
            values[symbol] = near
    return trial.refit(values, steps=80)


def _forcings(
    problem: Problem, point: Point, free: list[sympy.Symbol]
) -> tuple[Problem, list[tuple[sympy.Symbol, Values]]]:
    """The frequency of each wave in time, with starts for it and its phase from the spectrum.

    A phase is also given a long reach: late on the clock it must follow the frequency far.
    """
    space, starts = problem.space, []
    constants, series = dict(space.constants), point.xs[: len(problem.grid.steps)] / problem.scale
    waves = set().union(*(entry.atoms(sympy.sin, sympy.cos) for _, entry in space.offset))
    clocks = zip(space.inputs, problem.grid.us[:, 2].T, strict=True)
    for wave, (z, data) in itertools.product(sorted(waves, key=str), clocks):
        angle = wave.args[0]
        number, frequency = derivative(angle, z).as_independent(*free, as_Add=False)
        if not (frequency in free and number.is_number and problem.rises(data)):
            continue
        speeds = [2 * np.pi / cycle for cycle in periods(data, series)]
        # A transient beside the forcing pulls the highest peak aside.
        speeds += [speed + side * np.pi / np.ptp(data) for speed in speeds[:1] for side in (-1, 1)]
        phases = [s for s in free if s in space.phases and angle.has(s)][:1]
        for phase in phases:
            reach = max(max(speeds, default=0) * np.abs(data).max(), 1.0)
            constants[phase] = replace(constants[phase], reach=reach)
        turns = np.pi * np.array([0.25, 0.75, -0.25, -0.75]) if phases else [0]
        for speed, turn in itertools.product(speeds, turns):
            start = {frequency: abs(speed / float(number))} | dict.fromkeys(phases, turn)
            starts.append((frequency, {s: constants[s].within(v) for s, v in start.items()}))
    return replace(problem, space=replace(space, constants=constants)), starts
