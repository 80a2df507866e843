"""`identify_many` and `fit_many` against loops over single records, and how they scale.

`--reference FILE` adds a loop over a script with `polynomial_basis` and `identify`, such as an
errors-in-variables regression in NumPy. `--full` adds 10,000 records.
"""

import argparse
import runpy
import warnings

import jax
import numpy as np
import psutil
import pysindy
from measure import FULL, compare, duration, memory, table, timed, watch_memory
from scipy.integrate import odeint
from suites.peers import sweep

import jaxsid

jax.config.update("jax_enable_x64", True)
warnings.filterwarnings("ignore", "Sparsity parameter is too big")
RNG = np.random.default_rng(7)
CUBIC = jaxsid.Unstructured(jaxsid.Polynomial(2, 3))


def duffing(s, _, a, b, c):
    return [s[1], -a * s[0] - b * s[0] ** 3 - c * s[1]]


def lorenz(s, _, a, b, c):
    return [a * (s[1] - s[0]), s[0] * (b - s[2]) - s[1], s[0] * s[1] - c * s[2]]


def lorenz96(s, _, force):
    return (np.roll(s, -1) - np.roll(s, 2)) * np.roll(s, 1) - s + force


def hopf(s, _, mu):
    return (mu - s @ s) * s + [-s[1], s[0]]


# The field, the duration, the degree, and the ranges of the starts and of the settings.
SYSTEMS = {
    "Duffing": (duffing, 16, 3, ([1, 1], [2, 2]), ([0.7, 0.3, 0.1], [2, 1, 0.3])),
    "Lorenz": (lorenz, 6, 2, ([-8, 5, 20], [-5, 8, 28]), ([9, 26, 2.3], [11, 32, 3])),
    "Lorenz-96": (lorenz96, 8, 2, ([-2] * 6, [6] * 6), ([7], [9])),
    "Hopf": (hopf, 20, 3, ([-1, -1], [1, 1]), ([-0.3], [0.8])),
}


class Batch:
    """Records of 200 samples with 5 % noise, and the (terms, states) table of the true terms."""

    def __init__(self, name, count):
        field, end, self.degree, starts, settings = SYSTEMS[name]
        self.ts, dim = np.linspace(0, end, 200), len(starts[0])
        draws = [(RNG.uniform(*starts), tuple(RNG.uniform(*settings))) for _ in range(count)]
        xs = np.array([odeint(field, start, self.ts, each, rtol=1e-9) for start, each in draws])
        self.xs = xs + 0.05 * xs.std(1, keepdims=True) * RNG.normal(size=xs.shape)
        self.dictionary, points = jaxsid.Polynomial(dim, self.degree), RNG.normal(size=(200, dim))
        rates = [field(point, 0, *draws[0][1]) for point in points]
        design = np.prod(points[:, None] ** self.dictionary.exponents, -1)
        self.truth = np.abs(np.linalg.lstsq(design, rates)[0]) > 1e-9

    def identified(self, count=None, **options):
        reports = jaxsid.identify_many(self.xs[:count], self.ts, degree=self.degree, **options)
        return reports.to_dataframe()

    def exact(self, found):
        """For each row of a table, or each array of coefficients, whether it has the true terms."""
        if hasattr(found, "reindex"):
            states = self.dictionary.names
            factors = (zip(states, row, strict=True) for row in self.dictionary.exponents.tolist())
            terms = ["*".join(x + f"**{p}" * (p > 1) for x, p in f if p) or "1" for f in factors]
            names = [f"{term} in {x}'" for term in terms for x in states]
            found = found.reindex(columns=names, fill_value=0)
        return ((np.reshape(np.asarray(found), (-1, *self.truth.shape)) != 0) == self.truth).all(
            (1, 2)
        )


def against_loops(reference):
    batch = Batch("Duffing", 1000)
    ts, xs, data = batch.ts, batch.xs, jaxsid.Trajectory(batch.ts, batch.xs)
    library = pysindy.PolynomialLibrary(degree=3).fit(xs[0])

    def denoised(**options):
        return jaxsid.fit_many(CUBIC, data, jaxsid.Denoising(**options)).model.coefficients

    def alone(record):
        found = jaxsid.identify(record, ts, degree=3).confidence
        terms = ["1", "x", "y", "x**2", "x*y", "y**2", "x**3", "x**2*y", "x*y**2", "y**3"]
        return [[term in found[x] for x in "xy"] for term in terms]

    def tuned(record):
        """Its best of 320 settings, picked knowing the answer."""
        tables = [weights.T for weights in sweep(library, ts, [record])]
        return tables[batch.exact(tables).argmax()]

    methods = {
        "`identify_many`, with its table": batch.identified,
        "`fit_many`, `Denoising()`": denoised,
        "`fit_many`, `Denoising(tolerance=0.1)`": lambda: denoised(tolerance=0.1),
        "A loop over `identify`": lambda: [*map(alone, xs[:20])],
        "PySINDy, tuned": lambda: [*map(tuned, xs[:10])],
    }
    if reference:
        script = runpy.run_path(reference)
        basis = script["polynomial_basis"](2, 3)
        methods["A loop in NumPy"] = lambda: [
            script["identify"]([ts], [x], *basis) for x in xs[:80]
        ]
    rows, timings = [], compare(methods, repeats=2)
    unit = next(iter(timings.values())).seconds / len(xs)
    for name, timing in timings.items():
        exact = batch.exact(timing.value)
        each, costs = timing.seconds / len(exact), (duration(timing.compile), memory(timing.peak))
        rows.append(
            [name, len(exact), f"{exact.mean():.1%}", duration(each), f"{each / unit:.3g}", *costs]
        )
    table(["Method", "Records", "Exact", "A record", "Ratio", "Compilation", "Peak memory"], rows)


def scaling():
    work = [("Duffing", [1000, *[10_000] * FULL], {}), ("Lorenz", [100, 1000], {})]
    work += [("Lorenz-96", [25, 100], {}), ("Hopf", [200], {})]
    work, rows = [*work, ("Hopf", [200], {"shared_terms": True})], []
    for name, counts, options in work:
        batch = Batch(name, counts[-1])
        batch.identified(2, **options)
        for count in counts:
            before = psutil.Process().memory_info().rss
            with watch_memory() as peak:
                found, seconds = timed(lambda: batch.identified(count, **options))  # noqa: B023
            exact, warned = batch.exact(found), (found["warnings"] != "").to_numpy()
            shares = (f"{each.mean():.1%}" for each in (exact, exact & warned, ~exact & ~warned))
            title = name + ", shared terms" * bool(options)
            rows.append(
                [
                    title,
                    batch.truth.size,
                    count,
                    *shares,
                    duration(seconds / count),
                    memory(before + peak[0]),
                ]
            )
    shares = ["Exact", "Exact, but warned", "Wrong, with no warning"]
    table(["System", "Candidates", "Records", *shares, "A record", "The whole process"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["loops", "scaling"])
    parser.add_argument("--reference")
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    if "loops" in options.parts:
        against_loops(options.reference)
    if "scaling" in options.parts:
        scaling()
