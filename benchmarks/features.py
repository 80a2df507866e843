"""The kernels and commands that have no peer, on a small record. `--full` adds a large one."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
from measure import FULL, compare, duration, memory, on_one_core, table
from scipy.integrate import odeint

import jaxsid
from jaxsid import Derivatives, Polynomial, Trajectory, fit

jax.config.update("jax_enable_x64", True)
SIZES = [500, 20_000] if FULL else [500]
KEY = jax.random.key(0)
QUADRATIC = Polynomial(2, 2)
FREE = jaxsid.Unstructured(QUADRATIC)


def field(state, _=None):
    return state * (state[..., ::-1] - 1) * [-1, 1]


def record(samples):
    """The times, the noisy states and the derivatives of one orbit of Lotka-Volterra."""
    ts = 0.05 * np.arange(samples)
    clean = odeint(field, [2, 0.7], ts, rtol=1e-12, atol=1e-12)
    return ts, clean + 0.01 * np.random.default_rng(0).normal(size=clean.shape), field(clean)


def kernels(ts, xs, dxs):
    """{name: a call}, from data that are already on the device."""
    trajectory, data = Trajectory(ts, xs), Derivatives(xs, dxs)
    guess = jaxsid.systems.lotka_volterra(1.2, 0.9, 0.8, 1.1)
    dissipative = jaxsid.Dissipative("x + y - log(x*y)", QUADRATIC)
    batch = np.stack([np.roll(xs, shift, 0) for shift in range(20)])

    def total(xs):
        return fit(FREE, Derivatives(xs, dxs), jaxsid.LeastSquares()).model.parameters.sum()

    return {
        "`fit`, `Denoising`": partial(fit, FREE, trajectory),
        "`fit`, a `Dissipative` model": partial(fit, dissipative, data, jaxsid.LeastSquares()),
        "Gradient of `fit` in the data": partial(jax.jit(jax.grad(total)), data.xs),
        "`refine`": partial(jaxsid.refine, guess, trajectory),
        "`sample_paths`, 16": partial(
            jaxsid.sample_paths, guess, xs[0], ts, 0.01, key=KEY, paths=16
        ),
        "`fit_koopman`": partial(jaxsid.fit_koopman, QUADRATIC, trajectory),
        "`select_terms`": partial(jaxsid.select_terms, QUADRATIC, trajectory, key=KEY),
        "`transfer_entropy`": partial(jaxsid.transfer_entropy, *xs.T),
        "`independence_test`": partial(jaxsid.independence_test, *xs.T, key=KEY),
        "`dependence_many`, 20 tables of 2 × 2": partial(
            jaxsid.dependence_many, batch, batch[::-1]
        ),
    }


def kernel_rows(samples):
    for name, call in kernels(*record(samples)).items():
        timing = compare({name: call}, repeats=1)[name]
        assert np.all(getattr(timing.value, "ok", True)), name
        costs = duration(timing.seconds), duration(timing.compile), memory(timing.peak)
        yield [name, f"{samples:,}", *costs]


def command(folder, *arguments):
    """The seconds and the peak bytes of one `jaxsid` process, with its cache in `folder`."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "jaxsid", *arguments],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    seconds = usage.ru_utime + usage.ru_stime if on_one_core() else time.perf_counter() - start
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def command_rows(samples):
    ts, xs, _ = record(samples)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "data.csv", np.c_[ts, xs], delimiter=",", header="t,x,y", comments="")
        for arguments in [
            ["identify", "data.csv", "--save", "model.json"],
            ["simulate", "model.json", "--until", str(ts[-1])],
            ["dependence", "data.csv", "--smooth"],
        ]:
            first, peak = command(folder, *arguments)
            warm, _ = command(folder, *arguments[: 2 if "--save" in arguments else None])
            costs = duration(warm), duration(max(first - warm, 0)), memory(peak)
            yield [f"`jaxsid {arguments[0]}`", f"{samples:,}", *costs]


if __name__ == "__main__":
    # The commands come first, since a child's peak counts what its parent held when it began.
    for title, rows in [("Command", command_rows), ("Kernel", kernel_rows)]:
        header = [title, "Samples", "Time", "Compile", "Peak memory"]
        table(header, (row for samples in SIZES for row in rows(samples)))
