"""`jaxsid simulate`."""

import csv
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..io.output import check_replaceable, written
from ..numerics.errors import DataError
from ..report.printing.terminal import as_text
from . import flags
from .flags import Flag

MAX_ROWS = 1_000_000
_START = "The first state, as 1,2 or x=1,y=2. By default, the estimated one."
_SINCE = "The first time. By default that of the data, or 0 with --start."
_INPUTS = "An input as a formula in t, such as 'u = sin(2*t)'."
_FLAGS = [
    click.Argument(["model"], type=Path),
    Flag("--until T", "The last time.", type=float, required=True),
    Flag("--start X=VALUE", _START, flags.split),
    Flag("--from T", _SINCE, name="since", type=float),
    Flag("--forecast", "Go on from the end of the data."),
    Flag("--inputs --input U=FORMULA", _INPUTS, partial(flags.pairs, flag="--inputs")),
    Flag("--inputs-from FILE", "A table of times and inputs.", name="table", type=Path),
    Flag("--samples N", "The number of rows.", default=1001, show_default=True),
    Flag("--out CSV", "Write here, in place of standard output.", type=Path),
    Flag("--force", "Let --out replace a file that exists."),
]


@click.command(cls=flags.Command, params=[*_FLAGS, *flags.TABLE])
def simulate(
    model: Path,
    until: float,
    start: list[str],
    since: float | None,
    forecast: bool,
    inputs: dict[str, str],
    table: Path | None,
    samples: int,
    out: Path | None,
    force: bool,
    **reading: Any,
) -> None:
    """Simulate a saved model, and write its states as CSV.

    MODEL is a file from `jaxsid identify --save`.
    """
    flags.check_outputs([out], [model] if table is None else [model, table])
    if out is not None and not force:
        check_replaceable(out, None, "replace it with --force")
    if not 2 <= samples <= MAX_ROWS:
        raise DataError(f"--samples must be between 2 and {MAX_ROWS:,}, not {samples}")
    if forecast and (start or since is not None):
        raise DataError("--forecast begins where the data end; leave out --start and --from")

    import numpy as np

    from ..report.prediction import simulate_from

    system, report = _load(model)
    if start:
        since = since or 0.0
    elif report is None:
        raise DataError(f"{model} holds a model without data; give its first state with --start")
    elif forecast:
        since = float(report._experiment.runs[-1].ts[-1])
    elif since is None:
        since = float(report._experiment.runs[0].ts[0])
        # To a model without inputs, the origin of time means nothing.
        since = 0.0 if until <= since and not system.model.inputs else since
    if not -math.inf < since < until < math.inf:
        raise DataError(f"--until must be a finite time after the first, {since:g}, not {until:g}")

    ts = np.linspace(since, until, samples)
    drive = {name: _formula_of_time(text, system.time) for name, text in inputs.items()}
    if table is not None:
        names = [name for name in system.model.inputs if name not in (*system.clocks, *drive)]
        drive |= _recorded_inputs(table, reading | {"names": names}, system, ts, forecast)
    if forecast and report is not None:
        xs = report.forecast(ts, drive)
    else:
        xs = simulate_from(system, _first_state(start, report), ts, drive)

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    label, states = report._source.time_label if report else system.time, system.model.states
    writer.writerow(map(as_text, ["time" if label in states else label, *states]))
    writer.writerows([f"{t:.15g}", *row] for t, row in zip(ts, xs.tolist(), strict=True))
    if out is None:
        click.echo(text.getvalue(), nl=False)
    else:
        with written(out) as file:
            file.write(text.getvalue().encode())


def _load(path: Path) -> tuple[Any, Any]:
    """The system in a file, and its report if it has one."""
    import jax

    from ..models.equations import Equations
    from ..models.structure import AbstractStructure
    from ..report.loading import load
    from ..report.summary import Summary, System, system_of

    with jax.enable_x64(True):
        saved = load(path)
        if isinstance(saved, Summary):
            return system_of(saved), saved
        if not isinstance(saved, Equations | AbstractStructure):
            raise DataError(f"{path} holds no vector field, and cannot be simulated")
        model = saved if isinstance(saved, Equations) else saved.to_equations()
    return System(model, "t", ("t",) if "t" in model.inputs else (), False), None


def _first_state(start: list[str], report: Any) -> Any:
    if start and not any("=" in item for item in start):
        return [flags.number(item, "--start") for item in start]
    estimated = {} if report is None else dict(zip(report.states, report.start, strict=True))
    return estimated | flags.numbers(start, "--start")


def _formula_of_time(text: str, time: str) -> Any:
    import numpy as np
    import sympy

    from ..formulas.evaluate import evaluate
    from ..formulas.parse import parse
    from ..report.driving import Vectorised

    names = list(dict.fromkeys(["t", time]))
    expression, symbols = parse(text, names), [*map(sympy.Symbol, names)]
    # A value that is not finite is refused later, by its time.
    quietly = np.errstate(all="ignore")(evaluate)
    return Vectorised(lambda ts: quietly([expression], dict.fromkeys(symbols, ts), np)[0])


def _recorded_inputs(
    path: Path, reading: dict[str, Any], system: Any, ts: Any, forecast: bool
) -> dict[str, Any]:
    """A table's inputs as functions that cover `ts`, with dates counted in the model's unit."""
    from ..io.tables.table import read_table
    from ..report.driving import interpolated

    names, calendar = reading["names"], system.calendar
    if not names:
        raise DataError("the model needs no inputs from a table; leave out --inputs-from")
    table = read_table(path, unit=calendar and calendar.unit, **reading)
    run, *others = table.runs
    if others:
        raise DataError(f"{path} must hold one run of inputs, not {len(table.runs)}")
    if table.calendar and not calendar:
        raise DataError(f"{path} has dates, and the model's data had none; give times as numbers")
    times = run.ts + (calendar.time_of(table.calendar.origin) if table.calendar and forecast else 0)
    if ts[0] < times[0] or times[-1] < ts[-1]:
        raise DataError(
            f"{path} holds inputs from time {times[0]:g} to {times[-1]:g}, and the simulation "
            f"runs from {ts[0]:g} to {ts[-1]:g}"
        )
    return {name: interpolated(times, run.xs[:, i], system.hold) for i, name in enumerate(names)}
