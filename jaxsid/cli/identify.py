"""`jaxsid identify`."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..io.output import SIGNATURE, check_picture, check_replaceable
from ..numerics.errors import DataError
from ..report.printing.terminal import progress_display
from . import flags
from .flags import Flag, names, split


def _constants(values: Sequence[str]) -> dict[str, Any]:
    """Each is a guess, or LOW:HIGH with either end left open."""

    def read(text: str) -> float | tuple[float | None, ...]:
        if ":" not in text:
            return flags.number(text, "--constants (NAME=GUESS or NAME=LOW:HIGH)")
        ends = map(str.strip, text.split(":", 1))
        return tuple(flags.number(end, "a bound in --constants") if end else None for end in ends)

    return {name: read(text) for name, text in flags.pairs(values, "--constants").items()}


_known = partial(Flag, heading="What you know")
_forms = partial(flags.pairs, flag="--equations")
_FLAGS = [
    Flag("--save MODEL", "Save the report, for `jaxsid simulate`.", type=Path),
    Flag("--plot PNG", "Draw the fit, as PNG, PDF or SVG.", type=Path),
    Flag("--size N", "Take the rival model of this size.", type=int),
    Flag("--seed N", "Seeds every random choice.", default=0, show_default=True),
    Flag("--each", "Fit each file, or each run of one file, apart, and print a CSV table."),
    Flag("--shared-terms", "With --each: one set of terms, with each one's own coefficients."),
    _known("--order 1|2", "2 if only positions were measured.", default=1, show_default=True),
    _known("--inputs --input A,B", "Columns that drive the system; t is the time.", names),
    _known("--hold/--no-hold", "Inputs keep their value until the next sample.", default=None),
    _known("--invariant FORMULA", "A quantity that is conserved. May be repeated.", split),
    _known("--decreasing FORMULA", "A quantity that never rises."),
    _known("--structure MODEL", "A structure that jaxsid.save wrote.", type=Path),
    _known("--equations --equation X=FORMULA", "A known form: 'x = a*x - b*x*y + ...'.", _forms),
    _known("--constants --constant A=VALUE", "A guess a=0.5, or bounds a=0:1 or a=0:", _constants),
    _known("--start X=VALUE", "A known initial value.", partial(flags.numbers, flag="--start")),
    _known("--degree N", "Search only the polynomials up to this degree.", type=int),
    _known("--terms --term FORMULA", "More candidate terms, such as 'x/(K + x)'.", split),
]


@click.command(cls=flags.Command, params=[flags.FILES, flags.JSON, *_FLAGS, *flags.MEASUREMENTS])
def identify(
    as_json: bool, save: Path | None, plot: Path | None, size: int | None, **options: Any
) -> None:
    """Find the differential equations behind measurements.

    Each FILE is a table: CSV, text or xlsx. A flag that takes a list may be repeated, or given
    items with commas between them.
    """
    files, structure = options.pop("files"), options.pop("structure")
    each, shared = options.pop("each"), options.pop("shared_terms")
    if each:
        single = dict(save=save, plot=plot, size=size, seed=options.pop("seed") or None)
        single |= {name: options.pop(name) or None for name in ("constants", "start")}
        if given := [name for name, value in single.items() if value is not None]:
            raise DataError(f"--{given[0]} is for a single record; leave it out, or --each")
        return _identify_each(files, structure, as_json, shared_terms=shared, **options)
    if shared:
        raise DataError("--shared-terms needs --each; without that, all runs share one model")
    flags.check_outputs([save, plot], [*files, *filter(None, [structure])])
    if save is not None:
        check_replaceable(save, SIGNATURE, "remove it first")
    if plot is not None:
        check_picture(plot)
    with progress_display() as progress:
        from ..identify import identify
        from ..report.loading import load

        options["structure"] = None if structure is None else load(structure)
        report = identify(files, options.pop("step"), progress=progress, **options)
    report = report if size is None else report.rival(size)
    if save is not None:
        report.save(save)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else str(report))
    if plot is not None:
        with progress_display() as progress:
            progress("drawing")
            report.plot(plot)


def _identify_each(
    files: Sequence[Path], structure: Path | None, as_json: bool, step: float | None, **options: Any
) -> None:
    """The table goes to standard output, and the count of warnings and failures beside it."""
    from ..batch.identify_many import identify_many
    from ..report.loading import load

    options["structure"] = None if structure is None else load(structure)
    reports = identify_many(files if len(files) > 1 else files[0], step, **options)
    if as_json:
        table = reports.to_dataframe().reset_index()
        click.echo(table.to_json(orient="records", indent=2, double_precision=15))
    else:
        click.echo(reports.to_csv(), nl=False)
    click.echo(str(reports), err=True)
