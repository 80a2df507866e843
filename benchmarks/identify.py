"""The time that `identify` takes: compiled, as a whole process, and on large records."""

import argparse
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from measure import compare, duration, memory, on_one_core, table
from suites.cases import Case, read

import jaxsid

LORENZ = ["10*(y - x)", "28*x - y - x*z", "x*y - 8*z/3"]
ONE_PYSINDY_FIT = """
import sys, numpy, pysindy
rows = numpy.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
pysindy.SINDy().fit(rows[:, 1:], t=rows[:, 0]).print()
"""


def lorenz(samples):
    return Case("Lorenz", list("xyz"), LORENZ, [[-8, 7, 27]], samples / 100, samples, degree=3)


def lorenz_96(states=20, samples=20_000):
    x = [f"x{i}" for i in range(states)]
    rhs = [f"({x[i + 1 - states]} - {x[i - 2]})*{x[i - 1]} - {x[i]} + 8" for i in range(states)]
    start = np.random.default_rng(0).normal(2, 4, states)
    return Case("Lorenz-96", x, rhs, [start], samples / 100, samples, degree=2)


def identify(case, runs):
    report = jaxsid.identify(runs, case.ts, names=case.names, degree=case.degree)
    return list(report.to_sympy().values())


def time_fits(case, reference):
    from suites.peers import polynomials, tuned_pysindy

    runs, dim = case.noisy(0.1, np.random.default_rng(0)), len(case.names)

    def referred():
        basis = reference["polynomial_basis"](dim, case.degree)
        weights = reference["identify"]([case.ts], runs, *basis).reshape(-1, dim).T
        return polynomials(case, reference["exponents"](dim, case.degree), weights)

    methods = {"jaxsid": lambda: identify(case, runs)}
    methods["PySINDy, 320 settings"] = lambda: tuned_pysindy(case, case.ts, runs)
    return compare(methods | ({"reference": referred} if reference else {}), repeats=1)


def compiled(cases, reference):
    print(f"### Compiled, on {len(cases)} chaotic systems at 10 % noise\n", flush=True)
    timings, rows = [time_fits(case, reference) for case in cases], []
    for method in timings[0]:
        fits = [timing[method] for timing in timings]
        ratios = [timing[method].seconds / timing["jaxsid"].seconds for timing in timings]
        exact = sum(case.has_terms(fit.value) for case, fit in zip(cases, fits, strict=True))
        seconds = [fit.seconds for fit in fits]
        times = map(duration, [np.median(seconds), sum(seconds)])
        first = duration(max(fit.compile for fit in fits)), memory(max(fit.peak for fit in fits))
        rows.append([method, exact, *times, f"{np.median(ratios):.1f}", *first])
    header = ["Method", "Exact", "Median", "In all", "Median ratio", "Compilation", "Peak memory"]
    table(header, rows)


def process_seconds(folder, cache, *arguments):
    """As `measure.timed` counts them, but for a new Python process that keeps files in `folder`."""
    clock = (lambda: sum(os.times()[2:4])) if on_one_core() else time.perf_counter
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(Path(folder, cache)),
        # Not every installer compiles to bytecode, and doing so in each run would hide the rest.
        "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode")),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    start = clock()
    subprocess.check_output([sys.executable, *arguments], env=environment)
    return clock() - start


def whole_process(repeats):
    print("### The whole process, on a new file of 500 rows of Lorenz at 2 % noise\n", flush=True)
    case, ours, theirs = lorenz(500), [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lorenz.csv")
        # The first round only writes the bytecode, and the second starts with an empty cache.
        for seed, cache in enumerate(["discarded", *["kept"] * (1 + repeats)]):
            rows = np.column_stack([case.ts, *case.noisy(0.02, np.random.default_rng(seed))])
            np.savetxt(path, rows, delimiter=",", header="t,x,y,z", comments="")
            ours.append(process_seconds(folder, cache, "-m", "jaxsid", "identify", path))
            theirs.append(process_seconds(folder, cache, "-c", ONE_PYSINDY_FIT, path))
    ours, theirs = ours[1:], theirs[1:]
    times = {
        "A script that imports PySINDy and fits once": np.median(theirs),
        "`jaxsid identify`, first run ever": ours[0],
        "`jaxsid identify`, cache warm": np.median(ours[1:]),
    }
    rows = [[name, duration(t), f"{t / np.median(theirs):.1f}"] for name, t in times.items()]
    table(["Process", "Time", "Ratio"], rows)


def large_record(case):
    runs, before = case.noisy(0.05, np.random.default_rng(0)), psutil.Process().memory_info().rss
    fit = compare({"jaxsid": lambda: identify(case, runs)}, repeats=1)["jaxsid"]
    exact = "yes" if case.has_terms(fit.value) else "no"
    costs = duration(fit.seconds), duration(fit.compile), memory(before + fit.peak)
    return [case.name, len(case.names), f"{case.samples:,}", exact, *costs]


def large_records(cases):
    print("### Large records at 5 % noise, with the degree given\n", flush=True)
    header = ["System", "States", "Samples", "Exact", "Time", "Compilation", "Process memory"]
    # A process for each, since memory that a fit has freed would hide the next one's peak.
    fresh = dict(mp_context=multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with ProcessPoolExecutor(1, **fresh) as pool:
        table(header, pool.map(large_record, cases))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["compiled", "process", "large"]
    parser.add_argument("--parts", nargs="+", choices=parts, help="by default, the first two")
    parser.add_argument("--full", action="store_true", help="every system, and the large records")
    parser.add_argument("--cases", type=Path, help="a JSON suite, in place of the one from dysts")
    parser.add_argument(
        "--reference",
        help="one more peer: a Python file with exponents(dim, degree), "
        "polynomial_basis(dim, degree) and identify(times, runs, *basis)",
    )
    options = parser.parse_args()
    parts = options.parts or parts[: None if options.full else 2]
    warnings.simplefilter("ignore")
    if "compiled" in parts:
        from suites.systems import chaotic

        cases = read(options.cases) if options.cases else chaotic()
        few = [case for case in cases if len(case.names) == 3][:3]
        reference = options.reference and runpy.run_path(options.reference)
        compiled(cases if options.full else few, reference)
    if "process" in parts:
        whole_process(repeats=5 if options.full else 1)
    if "large" in parts:
        larger = [lorenz(10**5), lorenz(10**6), lorenz_96()] if options.full else []
        large_records([lorenz(10**4), *larger])


if __name__ == "__main__":
    main()
