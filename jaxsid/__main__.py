"""The `jaxsid` command. Settings that hold for a whole process are made here and nowhere else."""

import io
import os
import sys
from contextlib import suppress

import platformdirs

from .workflow.cli import app


def main() -> None:
    """Run the command line. JAX, equinox and matplotlib read these settings when first imported."""
    # Equinox's default raises through a host callback, which keeps a program out of the cache.
    os.environ.setdefault("EQX_ON_ERROR", "nan")
    os.environ["MPLBACKEND"] = "Agg"
    # Without a folder to write in, every run compiles afresh.
    with suppress(OSError):
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            cache = platformdirs.user_cache_dir("jaxsid", appauthor=False, ensure_exists=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="jaxsid")


if __name__ == "__main__":
    main()
