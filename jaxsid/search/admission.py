"""Whether there is enough to fit, and whether the user's formulas make sense on it."""

import itertools

import numpy as np
import sympy

from ..data.experiment import Experiment
from ..formulas.evaluate import derivative, evaluate
from ..formulas.operations import is_root
from ..likelihood.estimation import Point
from ..models.space import Knowledge, ModelSpace
from ..numerics.errors import DataError
from .problem import Problem, pad

# Fewer steps than this cannot tell one term from the noise.
LEAST_STEPS = 5
# The samples that show how fast a run begins.
_EARLY = 4


def check_length(experiment: Experiment, space: ModelSpace) -> None:
    """Refuse a record that leaves nothing over once the known constants are fitted."""
    measured, runs = np.isfinite(experiment.trajectory.xs), len(experiment.runs)
    seen = max(int(measured.any(0).sum()), 1)
    for_constants = -(-(len(space.constants) + 2) // seen)
    needed = max(LEAST_STEPS * bool(space.directions), for_constants) + runs
    if (have := int(measured.any(1).sum())) < needed:
        split = f" in {runs} runs" if runs > 1 else ""
        raise DataError(
            f"too few samples: there are {have}{split}, and at least {needed} are needed"
        )
    if not any(np.ptp(run.ts) for run in experiment.runs):
        raise DataError("all samples of each run have the same time, so nothing is seen to change")


def check_start(experiment: Experiment, start: dict[str, float]) -> None:
    """Refuse a known first value that lies far from where the measurements of a run begin."""
    for (name, value), run in itertools.product(start.items(), experiment.runs):
        column = run.xs[:, experiment.states.index(name)]
        early = column[:_EARLY]
        if len(early) < _EARLY or not np.isfinite(early).all():
            continue
        if abs(value - early[0]) > max(5 * np.abs(np.diff(early)).max(), np.nanstd(column)) > 0:
            raise DataError(
                f"start gives {name} = {value:g}, but at the first time, {run.ts[0]:g}, it was "
                f"measured as {early[0]:g} and then {early[1]:g}; correct it or leave it out"
            )


def under_roots(states: tuple[sympy.Symbol, ...], formulas: list[sympy.Expr]) -> np.ndarray:
    """For each state, whether one of the formulas takes a root of it."""
    bases = {power.base for f in formulas for power in f.atoms(sympy.Pow) if is_root(power)}
    return np.array([state in bases for state in states])


def into_domain(problem: Problem, point: Point, knowledge: Knowledge) -> Point:
    """The point, moved to where the formulas are defined if noise alone took it outside."""
    space, record = problem.space, problem.experiment.trajectory
    xs, spread = point.xs[: len(record.ts)], point.noise.measurement
    formulas = [("the invariant", quantity) for quantity in space.invariants]
    formulas += [("the decreasing quantity", q) for q in space.quantities[len(formulas) :]]
    formulas += [("the equation", entry) for _, entry in space.offset]
    formulas += [("the term", term) for term in knowledge.terms]
    guesses = {symbol: constant.guess for symbol, constant in space.constants.items()}

    def undefined(formula: sympy.Expr, points: np.ndarray) -> np.ndarray:
        values = dict(zip(space.variables, np.hstack([points, record.us]).T, strict=True)) | guesses
        parts = [formula, *(derivative(formula, state) for state in space.states)]
        return np.asarray(~np.isfinite(evaluate(parts, values, np)).all(axis=0))

    def place(formula: sympy.Expr, index: int) -> str:
        run = int(record.run[index])
        values = zip(space.variables, [*xs[index], *record.us[index]], strict=True)
        shown = ", ".join(f"{z} = {value:.6g}" for z, value in values if formula.has(z))
        where = f"row {index - np.searchsorted(record.run, run)}"
        where += f" of run {run}" if record.run[-1] else ""
        return f"on the data at {where} (time {record.ts[index]:.6g}), where {shown}"

    # A root is zero below zero, which is meant for noise alone.
    rooted = under_roots(space.states, [entry for _, entry in space.offset])
    for state in np.flatnonzero(rooted & (problem.counts > 0)):
        if xs[:, state].min() < -(6 * spread + 0.01 * problem.scale)[state]:
            where = place(space.states[state], int(xs[:, state].argmin()))
            raise DataError(f"a root in the equations is undefined {where}; check that column")
    for what, formula in formulas:
        if not formula.free_symbols <= {*space.variables, *guesses}:
            continue
        used = [formula.has(x) for x in space.states]
        inwards = spread * np.where(xs > np.median(xs, axis=0), -1, 1) * used
        moved = xs
        for distance in (0.5, 1, 2, 3, 4, 5):
            if (bad := undefined(formula, moved)).any():
                moved = np.where(bad[:, None], xs + distance * inwards, moved)
        bad = undefined(formula, moved)
        # Other guesses may still rescue a formula that has constants.
        if bad.any() and formula.free_symbols.isdisjoint(guesses):
            raise DataError(
                f"{what} {formula} is undefined {place(formula, int(bad.argmax()))}; "
                "check it and that column"
            )
        xs = np.where(bad[:, None], xs, moved)
    return point._replace(xs=pad(xs))
