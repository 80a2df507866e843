"""Manners at a terminal: safe text, and progress only when it is wanted."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...io.interrupts import on_interrupt

# Seconds of work before progress is shown.
PATIENCE = 1.0
# Erases the line, and shows the cursor again.
_RESET = b"\r\x1b[2K\x1b[?25h"


def printable(text: str) -> str:
    """Text in which no name can command the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return printable("'" + cell if cell.startswith(("=", "+", "-", "@")) else cell)


@contextmanager
def progress_display() -> Iterator[Callable[[str], None]]:
    """A function that names the stage. Long work shows it, if standard error is a terminal."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console, stage = Console(stderr=True), TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn("line"), TimeElapsedColumn(), stage
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    display.disable = not console.file.isatty()
    task = display.add_task("reading the data", total=None)
    timer = threading.Timer(PATIENCE, display.start)
    timer.start()
    try:
        with on_interrupt(lambda: display.live.is_started and os.write(2, _RESET)):
            yield lambda name: display.update(task, description=printable(name))
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
