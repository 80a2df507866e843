"""What every benchmark shares: interleaved timing, peak memory and Markdown tables.

timings = compare({"jaxsid": lambda: ..., "SciPy": lambda: ...})
timings["jaxsid"].value, .seconds, .compile, .peak
table(["Work", "Time"], [["a fit", duration(timings["jaxsid"].seconds)]])
"""

import contextlib
import dataclasses
import os
import platform
import sys
import threading
import time
from typing import Any

import jax
import psutil
from threadpoolctl import threadpool_limits

FULL = "--full" in sys.argv


@dataclasses.dataclass
class Timing:
    # What the function returned, for checking that the answers agree.
    value: Any
    # The best of the later calls.
    seconds: float
    # What the first call took beyond that: tracing and compilation.
    compile: float
    # The most bytes by which the process grew during the first call, the compiler's included.
    peak: int


def on_one_core():
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return cores == 1 and jax.default_backend() == "cpu"


def timed(function):
    """The value and the seconds of one call: CPU time when pinned to a core, else wall time."""
    clock = time.process_time if on_one_core() else time.perf_counter
    start = clock()
    value = jax.block_until_ready(function())
    return value, clock() - start


@contextlib.contextmanager
def watch_memory():
    """Yields a list whose one entry is the growth of the resident memory so far, at its peak."""
    process, stop, peak = psutil.Process(), threading.Event(), [0]
    before = process.memory_info().rss

    def watch():
        while not stop.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss - before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        stop.set()
        watcher.join()
        peak[0] = max(peak[0], process.memory_info().rss - before)


def compare(functions, repeats=3):
    """Time {name: function of no arguments} in turns, so that a busy spell slows all alike."""
    with threadpool_limits(1):
        timings = {}
        for name, function in functions.items():
            with watch_memory() as peak:
                value, first = timed(function)
            timings[name] = Timing(value, float("inf"), first, peak[0])
        for _ in range(repeats):
            for name, function in functions.items():
                timings[name].seconds = min(timings[name].seconds, timed(function)[1])
    for timing in timings.values():
        timing.compile = max(timing.compile - timing.seconds, 0)
    return timings


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def memory(size):
    return f"{size / 2**20:.0f} MiB"


def table(header, rows):
    """Print a Markdown table, and the conditions under which it was measured."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    clock = "one core, CPU time" if on_one_core() else "wall time"
    print(
        f"\n{jax.devices()[0].device_kind} ({platform.machine()}), {clock}, JAX {jax.__version__}\n"
    )
