"""`jaxsid dependence`."""

import json
from pathlib import Path
from typing import Any

import click

from ..io.output import check_picture
from ..report.printing.terminal import progress_display
from . import flags
from .flags import Flag

_FLAGS = [
    Flag("--plot PNG", "Draw the bar chart, as PNG, PDF or SVG.", type=Path),
    Flag("--smooth", "Differentiate a smoothing spline; for noisy data."),
    Flag("--degree N", "Try every monomial up to this degree.", type=int),
    Flag("--terms --term FORMULA", "More terms, such as 'sin(x)'.", flags.split),
    Flag("--inputs --input A,B", "Columns that get no derivative.", flags.names),
    Flag("--corrected/--uncorrected", "Correct for edges, as is the default.", default=True),
    Flag("--skip-missing", "Leave out rows that lack a value."),
    Flag("--seed N", "Seeds the significance test.", default=0, show_default=True),
]


@click.command(cls=flags.Command, params=[flags.FILES, flags.JSON, *_FLAGS, *flags.MEASUREMENTS])
def dependence(files: tuple[Path, ...], as_json: bool, plot: Path | None, **options: Any) -> None:
    """Measure which terms each derivative depends on.

    The measure is copula entropy. Each FILE is a table of measurements, and one run.
    """
    flags.check_outputs([plot], files)
    if plot is not None:
        check_picture(plot)
    with progress_display() as progress:
        from ..report.dependence import dependence_report

        progress("measuring dependence")
        report = dependence_report(files, options.pop("step"), **options)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else str(report))
    if plot is not None:
        report.plot(plot)
