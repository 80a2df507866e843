"""The text of command-line flags, as lists, pairs and numbers."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ..numerics.errors import DataError
from .output import check_writable

_READING = "Reading the file"
Names = Annotated[
    list[str] | None,
    typer.Option("--names", metavar="A,B", help="The columns to use.", rich_help_panel=_READING),
]
Time = Annotated[
    str | None,
    typer.Option("--time", metavar="NAME", help="The time column.", rich_help_panel=_READING),
]
Step = Annotated[
    float | None,
    typer.Option(
        "--step",
        "--ts",
        help="The time between rows, in place of a time column.",
        rich_help_panel=_READING,
    ),
]
RunColumn = Annotated[
    str | None,
    typer.Option(
        "--run", metavar="NAME", help="The column that labels runs.", rich_help_panel=_READING
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--columns",
        metavar="A,B",
        help="A name for every column, in order.",
        rich_help_panel=_READING,
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option(
        "--decimal", metavar="MARK", help="The decimal mark: . or ,", rich_help_panel=_READING
    ),
]
Dayfirst = Annotated[
    bool | None,
    typer.Option(
        "--dayfirst/--monthfirst", help="How to read 03/04/2020.", rich_help_panel=_READING
    ),
]
Unit = Annotated[
    str | None,
    typer.Option(
        "--unit",
        metavar="UNIT",
        help="Count dates in days, hours, minutes or seconds.",
        rich_help_panel=_READING,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding", metavar="NAME", help="The encoding of a text file.", rich_help_panel=_READING
    ),
]
Sheet = Annotated[
    str | None,
    typer.Option(
        "--sheet", metavar="NAME", help="The sheet of a workbook.", rich_help_panel=_READING
    ),
]


def split(values: Sequence[str] | None) -> list[str]:
    """A repeated flag's items, parted at commas and semicolons outside brackets and backticks."""
    items = []
    for value in values or ():
        depth, item = 0, ""
        for token in re.findall(r"`[^`]*`|.", value, re.DOTALL):
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if token in (",", ";") and depth <= 0:
                items.append(item)
                item = ""
            else:
                item += token
        items.append(item)
    return [item.strip() for item in items if item.strip()]


def names(values: Sequence[str] | None) -> list[str] | None:
    """A list of names, or None if the flag was not given."""
    return [_unquoted(item) for item in split(values)] if values else None


def pairs(values: Sequence[str] | None, flag: str) -> dict[str, str]:
    """NAME=VALUE items."""
    found = {}
    for item in split(values):
        match = re.fullmatch(r"((?:`[^`]*`|[^=`])+)=(.+)", item, re.DOTALL)
        if match is None:
            raise DataError(f"{flag} takes NAME=VALUE, not {item!r}")
        name = _unquoted(match[1].strip())
        if name in found:
            raise DataError(f"{flag} names {name!r} twice")
        found[name] = match[2].strip()
    return found


def number(text: str, flag: str) -> float:
    """A finite number."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(f"{flag} needs a finite number, not {text!r}")
    return value


def guess_or_bounds(text: str) -> float | tuple[float | None, float | None]:
    """0.5, or LOW:HIGH with either end left open."""
    if ":" not in text:
        return number(text, "--constants (NAME=GUESS or NAME=LOW:HIGH)")
    lower, upper = (
        number(end, "a bound in --constants") if end.strip() else None for end in text.split(":", 1)
    )
    return lower, upper


def check_outputs(outputs: Sequence[Path | None], sources: Sequence[Path]) -> None:
    """Before any long work, refuse a missing source, and an output that must not be written."""
    for source in sources:
        if not source.exists():
            raise DataError(f"there is no file {source}")
    targets = [check_writable(path) for path in outputs if path is not None]
    for target in targets:
        if target.exists() and any(target.samefile(source) for source in sources):
            raise DataError(
                f"{target} is being read, and will not be overwritten; choose another name"
            )
        if targets.count(target) > 1:
            raise DataError(
                f"two outputs would both be written to {target}; give each its own name"
            )


def _unquoted(name: str) -> str:
    return re.sub(r"^`(.*)`", lambda match: match[1].replace("``", "`"), name)
