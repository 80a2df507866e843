"""The `jaxsid` command. Settings that hold for a whole process are made from here alone."""

import atexit
import gc
import io
import os
import sys

from .io.interrupts import exit_on_interrupt


def main() -> None:
    """Run the command line. JAX, equinox and matplotlib read these settings when first imported."""
    exit_on_interrupt()
    # Imports and tracing make millions of objects that stay, and collections only walk over them.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from .cli.app import app
    from .io.cache import use_cache

    # Equinox's default raises through a host callback, which keeps a program out of the cache.
    os.environ.setdefault("EQX_ON_ERROR", "nan")
    os.environ["MPLBACKEND"] = "Agg"
    use_cache()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="jaxsid")


if __name__ == "__main__":
    main()
