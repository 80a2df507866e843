"""`identify`: time series in, differential equations out."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy.linalg  # noqa: F401  JAX loads this BLAS late, and the limit sees only what is loaded.
from threadpoolctl import ThreadpoolController

from .io.arguments import read_arguments
from .io.knowledge import FormulaLike, GuessOrBounds, whole_number
from .io.subdivision import at_samples, subdivide
from .models.structure import AbstractStructure
from .numerics.compilation import on_host
from .report.explain import explain
from .report.report import Report
from .search.search import search

_threads = functools.cache(ThreadpoolController)
_HELD = "The inputs fit better when held between samples."


def one_thread() -> AbstractContextManager:
    """Threads slow small factorisations badly on a busy machine."""
    return _threads().limit(limits=1)


def identify(
    data: Any,
    ts: Any = None,
    *,
    names: Sequence[str] | None = None,
    time: str | None = None,
    run: str | Sequence[str] | None = None,
    inputs: Sequence[str] | Mapping[str, Any] | None = None,
    order: int = 1,
    structure: AbstractStructure | None = None,
    invariant: FormulaLike | Sequence[FormulaLike] | None = None,
    decreasing: FormulaLike | None = None,
    equations: Mapping[str, Any] | None = None,
    constants: Mapping[str, GuessOrBounds] | None = None,
    start: Mapping[str, float] | None = None,
    degree: int | None = None,
    terms: Sequence[FormulaLike] = (),
    seed: int = 0,
    hold: bool | None = None,
    progress: Callable[[str], None] | None = None,
    columns: Sequence[str] | None = None,
    decimal: str | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Report:
    """Find the differential equations behind noisy measurements.

    Args:
        data: A (samples, states) array, a DataFrame, a file path, or a list of them, one for each
            run. NaN marks a value that is missing.
        ts: The times, a list of them, or one step. Tables bring their own.
        names: The states' names; for a table, the columns to use.
        time: A table's time column.
        run: A table's column of run labels, or several. If it is the time column, a run begins
            wherever time goes back.
        inputs: What drives the system: column names, or {name: array, function of time, or a list
            of them}. "t", or the time column's name, is the time itself.
        order: 2 if the states are positions. The velocity of x is then a state named x_t.
        structure: Any `AbstractStructure`. The terms are its dictionary times its directions.
        invariant: What the model must conserve: a formula, a JAX function, or a list of them.
        decreasing: A quantity that must never rise.
        equations: Known forms, such as {"x": "a*x - b*x*y", "y": "-c*y + ..."}. An unknown name is
            a constant to fit, and `...` is whatever is missing. A state without data is hidden.
            With `order=2`, a key with one prime, such as "z'", marks a state without a velocity.
        constants: For each constant, a first guess or (lower, upper) bounds.
        start: Values that are known at the start of every run.
        degree: Search exactly the polynomials up to this degree.
        terms: More candidate terms, such as ["sin(x)", "x/(K + x)"].
        seed: Seeds every random choice.
        hold: Keep each input at its last sample, in place of a cubic through the samples.
            By default, both are tried.
        progress: Called with a short description of each stage.
        columns: A name for every column of a file, in order.
        decimal: The decimal mark, "." or ",".
        missing: More marks of a missing value, such as "bdl" or -1.
        dayfirst: Whether 03/04/2020 is the third of April.
        time_format: The form of the times, in `strptime` codes such as "%M:%S".
        unit: What dates are counted in: days, hours, minutes or seconds.
        encoding: That of a text file.
        sheet: The sheet of a workbook.

    Raises:
        DataError: On bad input, naming the cause.
    """
    seed = whole_number(seed, "seed")
    reading = dict(names=names, time=time, run=run, columns=columns, decimal=decimal)
    reading |= dict(missing=missing, dayfirst=dayfirst, time_format=time_format, unit=unit)
    reading |= dict(encoding=encoding, sheet=sheet)
    known = dict(structure=structure, invariant=invariant, decreasing=decreasing, degree=degree)
    known |= dict(equations=equations, constants=constants, start=start, terms=terms)
    with jax.enable_x64(True):
        arguments = read_arguments(data, ts, inputs, reading, order, bool(hold), **known)
        experiment, functions, knowledge, source = arguments
        divided, parts = subdivide(experiment, functions)
        try_holding = hold is None and not source.clocks
        # Trial models may overflow.
        with on_host(), one_thread(), np.errstate(all="ignore"):
            posterior = search(divided, knowledge, seed, progress or (lambda _: None), try_holding)
            finding = explain(posterior, knowledge, source.time)
        finding = finding if parts == 1 else at_samples(finding, parts)
        if posterior.chosen.problem.experiment.trajectory.hold and not hold:
            experiment = replace(experiment, trajectory=experiment.trajectory.replace(hold=True))
            source = replace(source, notes=(*source.notes, _HELD))
    return Report(finding, experiment, source)
