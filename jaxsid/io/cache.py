"""The cache of compiled programs.

JAX writes an entry in place and never replaces one, so an entry that was cut short would be
reported, and compiled again, in every later run. It names no file, so the opens are watched.
"""

import functools
import os
import sys
import warnings
from contextlib import suppress
from typing import Any

import platformdirs

from .interrupts import cleanups

_DAMAGED = "Error reading persistent compilation cache entry"
_EVERYTHING = {
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_persistent_cache_min_entry_size_bytes": -1,
}


def use_cache(folder: str | os.PathLike | None = None) -> None:
    """Keep what JAX compiles in this process on disk, so that later processes start sooner.

    The folder is by default `JAX_COMPILATION_CACHE_DIR`, or else the user's cache. JAX runs the
    programs that it finds there, so nobody else should be able to write to it.
    """
    try:
        folder = folder or os.environ.get("JAX_COMPILATION_CACHE_DIR")
        if folder is None:
            folder = platformdirs.user_cache_dir("jaxsid", appauthor=False, ensure_exists=True)
    except OSError:
        return  # Without a folder to write in, every run compiles afresh.
    if not folder:
        return
    folder = os.path.abspath(folder)
    _configure("jax_compilation_cache_dir", folder)
    for name, value in _EVERYTHING.items():
        if name.upper() not in os.environ:
            _configure(name, value)
    if "jax" in sys.modules:
        from jax.experimental.compilation_cache import compilation_cache

        # JAX looks for its cache only once, when it first compiles.
        compilation_cache.reset_cache()
    _remove_damaged_entries(folder)


def _configure(name: str, value: str | int) -> None:
    """Set an option of JAX, without importing it: the command's help would wait for that."""
    if "jax" in sys.modules:
        sys.modules["jax"].config.update(name, value)
    else:
        os.environ[name.upper()] = str(value)


@functools.cache
def _remove_damaged_entries(folder: str) -> None:
    """Remove an entry that JAX cannot read, and one that an interrupt may have cut short."""
    # The entry that was opened last, by mode: "r" or "w".
    latest: dict[str, str] = {}
    show = warnings.showwarning

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (path := str(arguments[0])).endswith("-cache"):  # noqa: SIM102
            if os.path.dirname(os.path.abspath(path)) == folder:
                latest[arguments[1]] = path

    def remove_or_show(message: Warning | str, *where: Any, **options: Any) -> None:
        if str(message).startswith(_DAMAGED):
            with suppress(KeyError, OSError):
                return os.remove(latest["r"])
        show(message, *where, **options)

    sys.addaudithook(note)
    warnings.filterwarnings("always", _DAMAGED)
    warnings.showwarning = remove_or_show
    cleanups.append(lambda: "w" in latest and os.remove(latest["w"]))
