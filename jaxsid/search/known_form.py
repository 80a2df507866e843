"""The part of the field that the user gave, fitted from several starts."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy

from ..models.formula import derivative
from .experiment import Knowledge
from .families import periods
from .fit import Fit, constants_of
from .fitting import settle
from .guessing import within
from .record import Record
from .structure import Structure

_STARTS, _FINALISTS, _TRIAL_STEPS, _FINAL_STEPS = 16, 3, 8, 80
# Two fits whose deviances differ by less than this are equally good.
_TIE = 4.0
_MOST_EXCHANGES = 15
_PHASES = np.pi * np.array([0.25, 0.75, -0.25, -0.75])

Start = dict[Any, float]


class Optima(NamedTuple):
    """Where the starts led."""

    best: Fit
    # Other constants that fit as well, and clearly worse fits from which shooting may do better.
    ties: list[Fit]
    others: list[Fit]


def fit_known_form(
    structure: Structure,
    record: Record,
    xs: np.ndarray,
    noise: np.ndarray,
    knowledge: Knowledge,
    seed: int,
) -> Optima:
    """Fit the constants without a guess from several starts, and the others from their guesses."""
    free = [
        symbol for symbol in constants_of(structure, ()) if symbol.name not in knowledge.guesses
    ]
    trials = [
        _tuned_in(structure, record, xs, noise, frequency, start)
        for frequency, start in _forcings(structure, record, xs, free)
    ]
    for start in [{}, *_scattered(structure, free, seed)]:
        trials.append(settle(structure, record, start, xs, noise, iterations=_TRIAL_STEPS))
        trials.sort(key=lambda trial: rank(replace(trial, unearned=0.0)))
        if len(trials) > _FINALISTS and trials[_FINALISTS].deviance - trials[0].deviance < 0.5:
            break
    finals = [_finished(trial) for trial in trials[:_FINALISTS]]
    best = min(finals, key=rank)
    if record.hidden.any() and np.isfinite(best.deviance) and not best.imperfect:
        # Seen from one end, the stages of a chain can often trade their rates.
        for a, b in itertools.islice(itertools.combinations(free, 2), _MOST_EXCHANGES):
            start = best.values | {a: best.values[b], b: best.values[a]}
            trial = settle(structure, record, start, xs, noise, hopeless=best.deviance + _TIE)
            finals += [trial] * (trial.deviance < best.deviance + _TIE)
    best = min([*finals, *trials[:1]], key=rank)
    least = rank(best)[-1]
    ties = [fit for fit in finals if abs(rank(fit)[-1] - least) < _TIE] or [best]
    # People write their equations so that the constants are positive.
    best = min(ties, key=lambda fit: (sum(fit.values[s] < 0 for s in free), fit.deviance))
    others = [t for t in trials[: 2 * _FINALISTS] if t.deviance > least + 10 and best.imperfect]
    return Optima(best, [fit for fit in ties if fit is not best], others)


def rank(fit: Fit) -> tuple[bool, bool, float]:
    """Sorts by the deviance that was earned, with erratic fits and then failed ones last."""
    return not np.isfinite(fit.deviance), fit.erratic, fit.deviance + fit.unearned


def _finished(trial: Fit) -> Fit:
    """The trial fitted to the end, with each phase first brought within half a turn of zero."""
    structure, values = trial.structure, dict(trial.values)
    for symbol in structure.phases:
        near, constant = (values[symbol] + np.pi) % (2 * np.pi) - np.pi, structure.constants[symbol]
        if constant.lower < near < constant.upper:
            values[symbol] = near
    noise = np.asarray(trial.estimate.noise)
    return settle(structure, trial.record, values, trial.xs, noise, iterations=_FINAL_STEPS)


def _tuned_in(
    structure: Structure,
    record: Record,
    xs: np.ndarray,
    noise: np.ndarray,
    frequency: Any,
    start: Start,
) -> Fit:
    """A trial that holds the frequency at first, or the other constants' errors would move it."""
    held = replace(structure.constants[frequency], lower=start[frequency], upper=start[frequency])
    pinned = replace(structure, constants=structure.constants | {frequency: held})
    first = settle(pinned, record, start, xs, noise, iterations=_TRIAL_STEPS // 2)
    return settle(structure, record, first.values, first.xs, noise, iterations=_TRIAL_STEPS)


def _scattered(structure: Structure, free: list[Any], seed: int) -> Iterator[Start]:
    """Starts around the first guesses, mostly below: balancing every term overrates the minor."""
    rng, constants = np.random.default_rng(seed), structure.constants
    for index in range(1, _STARTS if free else 1):
        factors = (
            np.exp(rng.normal(-1, 1.2, len(free))) if index > 2 else np.full(len(free), 0.2**index)
        )
        factors *= np.where(rng.random(len(free)) < 0.3 * (index >= 0.7 * _STARTS), -1, 1)
        pairs = zip(free, factors, strict=True)
        yield {s: within(constants[s], constants[s].guess * factor) for s, factor in pairs}


def _forcings(
    structure: Structure, record: Record, xs: np.ndarray, free: list[Any]
) -> list[tuple[Any, Start]]:
    """The frequency of each wave in time, with starts for it and its phase from the spectrum.

    A phase is also set free in `structure`: late on the clock it must follow the frequency far.
    """
    constants, starts = structure.constants, []
    waves = set().union(*(entry.atoms(sympy.sin, sympy.cos) for _, entry in structure.offset))
    clocks = zip(structure.inputs, record.mesh.us[:, 2].T, strict=True)
    for wave, (z, data) in itertools.product(sorted(waves, key=str), clocks):
        angle = wave.args[0]
        number, frequency = derivative(angle, z).as_independent(*free, as_Add=False)
        if not (frequency in free and number.is_number and record.rises(data)):
            continue
        speeds = [2 * np.pi / cycle for cycle in periods(data, xs / record.scale)]
        # A transient beside the forcing pulls the highest peak aside.
        speeds += [speed + side * np.pi / np.ptp(data) for speed in speeds[:1] for side in (-1, 1)]
        phases = [s for s in free if s in structure.phases and angle.has(s)][:1]
        for phase in phases:
            reach = max(speeds, default=0) * np.abs(data).max()
            constants[phase] = replace(constants[phase], reach=max(reach, 1.0))
        for speed, turn in itertools.product(speeds, _PHASES if phases else [0]):
            start = {frequency: abs(speed / float(number))} | dict.fromkeys(phases, turn)
            starts.append((frequency, {s: within(constants[s], v) for s, v in start.items()}))
    return starts
