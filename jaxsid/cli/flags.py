"""Command-line flags, and their text as lists, pairs and numbers."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..io.output import check_writable
from ..numerics.errors import DataError


class Command(click.Command):
    """A command whose help lists its flags under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class Flag(click.Option):
    """A flag with its `usage`, such as "--step --ts T". Without a value, it is a switch.

    With `parse` it may be repeated, and the command gets what that makes of all its values.
    """

    def __init__(
        self, usage: str, help: str, parse: Callable | None = None, name: str = "", **settings: Any
    ) -> None:
        spellings = usage.split()
        settings |= {"is_flag": True} if spellings[-1][0] == "-" else {"metavar": spellings.pop()}
        self.heading = settings.pop("heading", "Options")
        if parse is not None:
            settings |= dict(multiple=True, callback=lambda _, __, values: parse(values))
        super().__init__([*spellings, name] if name else spellings, help=help, **settings)


def split(values: Sequence[str]) -> list[str]:
    """A repeated flag's items, parted at commas and semicolons outside brackets and backticks."""
    items = []
    for value in values:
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


def names(values: Sequence[str]) -> list[str] | None:
    """A list of names, or None if the flag was not given."""
    return [_unquoted(item) for item in split(values)] if values else None


def pairs(values: Sequence[str], flag: str) -> dict[str, str]:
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


def numbers(values: Sequence[str], flag: str) -> dict[str, float]:
    """NAME=NUMBER items."""
    return {name: number(text, flag) for name, text in pairs(values, flag).items()}


def check_outputs(outputs: Sequence[Path | None], sources: Sequence[Path]) -> None:
    """Before any long work, refuse a missing source, and an output that must not be written."""
    for source in sources:
        if not source.exists():
            raise DataError(f"there is no file {source}")
    targets = [check_writable(path) for path in outputs if path is not None]
    for target in targets:
        if target.exists() and any(target.samefile(source) for source in sources):
            raise DataError(f"{target} is being read, and will not be overwritten; name another")
        if targets.count(target) > 1:
            raise DataError(f"two outputs would be written to {target}; give each its own name")


def _unquoted(name: str) -> str:
    return re.sub(r"^`(.*)`", lambda match: match[1].replace("``", "`"), name)


FILES = click.Argument(["files"], nargs=-1, required=True, type=Path, metavar="FILE...")
JSON = Flag("--json", "Print JSON in place of text.", name="as_json")
_reading = partial(Flag, heading="Reading the file")
# What any table may need, and what a table of measurements may need too.
TABLE = [
    _reading("--time NAME", "The time column."),
    _reading("--columns A,B", "A name for every column, in order.", names),
    _reading("--decimal MARK", "The decimal mark: . or ,"),
    _reading("--missing MARK", "What else marks a missing value.", names),
    _reading("--dayfirst/--monthfirst", "How to read 03/04/2020.", default=None),
    _reading("--time-format CODES", "The times' form, such as %M:%S."),
    _reading("--encoding NAME", "The encoding of a text file."),
    _reading("--sheet NAME", "The sheet of a workbook."),
]
MEASUREMENTS = [
    _reading("--names A,B", "The columns to use.", names),
    _reading("--step --ts T", "The time between rows, in place of a time column.", type=float),
    _reading("--run NAME", "The column that labels runs.", names),
    _reading("--unit UNIT", "Count dates in days, hours, minutes or seconds."),
    *TABLE,
]
