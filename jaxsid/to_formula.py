"""`to_formula`: a short formula for a function, such as a trained network."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy
from jaxtyping import ArrayLike, Float

from .data.experiment import Experiment, host_record
from .formulas.evaluate import evaluate
from .formulas.substitution import substitute
from .likelihood.estimation import Point
from .likelihood.noise import Noise
from .models.dictionary import variable_names
from .models.space import Knowledge, space_of
from .models.terms import forms
from .numerics.compilation import on_host
from .numerics.errors import DataError
from .search.posterior import settle
from .search.problem import Problem, first_problem
from .search.proposers import Catalogue
from .search.score import Fit, Values, fit_terms
from .search.stepwise import Pool, Stepwise

Column = Float[np.ndarray, " points"]
Data = dict[sympy.Symbol, Column]
# The most points that the search sees, and the error of a function that is itself a formula.
_POINTS, _EXACT = 256, 1e-5
# A network's error is smooth, so any number of points is worth only so many measurements.
_WORTH = 30


def to_formula(
    function: Callable[..., Any],
    points: ArrayLike,
    names: Sequence[str] | None = None,
    *,
    tolerance: float = 0.03,
) -> sympy.Expr | sympy.Matrix:
    """A short formula that matches `function` at `points`, by the search of `identify`.

    It warns if no short formula comes near, or if another fits as well. It runs on the host.

    Args:
        function: A JAX function of one point. Several outputs give a column of formulas.
        points: One row for each point at which the function can be trusted.
        names: The variables, by default x, y, z or x0, x1, ….
        tolerance: The function's own relative error. No term is added to fit less than that.
    """
    points = np.asarray(points, float)
    if points.ndim not in (1, 2) or len(points) < 10 or not points.size:
        raise DataError(f"points has shape {points.shape}; give a row for each of at least 10")
    if not 0 < tolerance < 1:
        raise DataError(f"tolerance must lie between 0 and 1, not {tolerance!r}")
    table = np.asarray(jax.vmap(function)(jnp.asarray(points)), float)
    points, table = (each.reshape(len(points), -1) for each in (points, table))
    if (bad := ~np.isfinite(np.hstack([points, table])).all(1)).any():
        raise DataError(f"point {bad.argmax()} or its value is not finite; leave it out")
    symbols = map(sympy.Symbol, variable_names(points.shape[1], names, ())[0])
    data, formulas = dict(zip(symbols, points.T, strict=True)), []
    for output, values in enumerate(table.T):
        with jax.enable_x64(True), on_host(), np.errstate(all="ignore"):
            formula, doubt = _read(data, values, tolerance)
        if doubt:
            warnings.warn(f"output {output}: " * (table.shape[1] > 1) + doubt, stacklevel=2)
        formulas.append(formula)
    return formulas[0] if len(formulas) == 1 else sympy.Matrix(formulas)


def _read(data: Data, values: Column, tolerance: float) -> tuple[sympy.Expr, str]:
    """The formula of one output, and any reason to doubt it."""
    if not np.ptp(values):
        return sympy.Float(f"{values[0]:.7g}") + 0, ""
    # A large offset must not hide how the function varies.
    size = min(np.sqrt(np.mean(values**2)), 3 * values.std())

    def error(formula: sympy.Expr) -> float:
        return float(np.sqrt(np.mean((evaluate([formula], data, np)[0] - values) ** 2)) / size)

    problem, point = _as_record(data, values)

    def search(floor: float, worth: float, start: Values) -> Pool:
        first = fit_terms(replace(problem, resolution=floor / problem.scale[0]), start, point)
        return _descend(Pool([first], max(problem.rows / worth, 1)), rounds=2 if start else 10)

    pool = search(2 * tolerance * size, _WORTH, {})
    exact = search(_EXACT / 10 * size, _POINTS, pool.best.values)
    if not exact.best.long and error(_formula(exact.best)) < _EXACT:
        pool, tolerance = exact, _EXACT
    best, bar = pool.best, error(_formula(pool.best)) + tolerance / 10
    formula = next(f for digits in range(3, 16) if not error(f := _formula(best, digits)) > bar)
    if 0 < len(formula.free_symbols) <= Catalogue.few < len(data) and pool is not exact:
        # Among many variables the search offers no function with constants inside.
        return _read({z: data[z] for z in data if formula.has(z)}, values, tolerance)
    if best.long or not error(formula) < 2 * tolerance:
        found = f"it has {len(best.terms)} terms and an error of {error(formula):.1%}"
        return formula, f"no short formula fits, so this one is no law: {found}"
    for rival in sorted(pool.fits, key=pool.score):
        own, other = forms(best.terms), forms(rival.terms)
        if pool.score(rival) < pool.score(best) + 2 and not (own <= other or other <= own):
            return formula, f"{_formula(rival, 3)} fits about as well; wider points may tell which"
    return formula, ""


def _as_record(data: Data, values: Column) -> tuple[Problem, Point]:
    """Each point is a run of z′ = f(u) from z = 0, for one unit of time with the point as input."""
    rows = np.random.default_rng(0).permutation(len(values))[:_POINTS].repeat(2)
    ts, z = np.arange(len(rows)) % 2.0, "the integral"
    ends, us = np.where(ts, values[rows], np.nan)[:, None], np.transpose([*data.values()])[rows]
    record = host_record(ts, ends, us, hold=True).replace(run=np.arange(len(rows)) // 2)
    experiment = Experiment(record, (z,), tuple(symbol.name for symbol in data))
    problem, point = first_problem(space_of(experiment, Knowledge()), experiment, {z: 0.0})
    # A function that is flat somewhere is no sensor that rounds or clips.
    plain = problem.columns[0]._replace(rounding=0.0, limits=(-np.inf, np.inf), steady=ts < 0)
    noise = Noise(problem.magnitude, np.zeros(1))
    return replace(problem, columns=(plain,)), point._replace(noise=noise)


def _descend(pool: Pool, rounds: int) -> Pool:
    """Search the functions of the inputs, with z as no factor of any."""
    every, (z,) = Catalogue.of(pool.best, Knowledge()), pool.best.problem.space.states
    powers, signed = every.powers | {z: 0}, every.signed | {z}
    catalogue = replace(every, powers=powers, signed=signed, few=every.few + 1)
    for propose in (catalogue.given, catalogue.widest):
        Stepwise(rounds=rounds).descend(pool, propose)
    settle(pool)
    return pool


def _formula(fit: Fit, digits: int = 15) -> sympy.Expr:
    numbers = {key: sympy.Float(f"{value:.{digits}g}") for key, value in fit.values.items()}
    constants = {constant.symbol: numbers[constant.symbol] for constant in fit.constants}
    return sympy.Add(*(numbers[t] * substitute(t.function.formula, constants) for t in fit.terms))
