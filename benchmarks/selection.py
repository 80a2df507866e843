"""How often `select_terms` returns exactly the true terms.

python benchmarks/selection.py [--full]
"""

import jax
import numpy as np
import sympy
from measure import FULL, table
from scipy.integrate import odeint
from suites.systems import chaotic

import jaxsid

NOISES = [0, 0.01, 0.05, 0.1] if FULL else [0, 0.01, 0.1]
LORENZ = ["10*(y - x)", "x*(28 - z) - y", "x*y - 8*z/3"]
ROSSLER = ["-y - z", "x + y/5", "1/5 + z*(x - 5.7)"]


def problem(rhs, start, ts, degree=2, names=("x", "y", "z")):
    """The dictionary, the times, the orbit and the true mask."""
    dictionary = jaxsid.Polynomial(len(names), degree, names=names)
    symbols = sympy.symbols(names)
    field = [sympy.Poly(text, *symbols) for text in rhs]
    function = sympy.lambdify([symbols, sympy.Dummy()], [part.as_expr() for part in field])
    truth = [[tuple(row) in part.monoms() for part in field] for row in dictionary.exponents]
    return dictionary, ts, odeint(function, start, ts, rtol=1e-10, atol=1e-10), np.array(truth)


def suites():
    rng, steps = np.random.default_rng(0), np.arange(3000)
    starts = rng.normal(0, 10, (20, 3))
    yield "Lorenz, step 0.01", [problem(LORENZ, x0, steps / 100) for x0 in starts]
    yield "Rössler, step 0.05", [problem(ROSSLER, x0 * [0.3, 0.3, 0], steps / 20) for x0 in starts]
    if FULL:
        times = np.sort(rng.uniform(0, 30, (20, 3000)))
        yield "Lorenz, random times", list(map(problem, [LORENZ] * 20, starts, times))
        yield "Lorenz, step 0.05", [problem(LORENZ, x0, steps / 20) for x0 in starts]
        cases = chaotic()
        yield "Chaotic", [problem(c.rhs, c.starts[0], c.ts, c.degree, c.names) for c in cases]


def selects(dictionary, ts, xs, truth, noise, rng):
    noisy = jaxsid.Trajectory(ts, xs + noise * xs.std(0) * rng.normal(size=xs.shape))
    return np.array_equal(jaxsid.select_terms(dictionary, noisy, key=jax.random.key(0)), truth)


def ranks(dictionary, ts, xs, truth):
    """Whether the paper's table puts the true terms on top. It cannot score the constant."""
    slopes = np.diff(xs, axis=0) / np.diff(ts)[:, None]
    scores = np.asarray(jaxsid.dependence(slopes, jax.vmap(dictionary)(xs[:-1])[:, 1:]))
    return all(
        row[true].min(initial=np.inf) > row[~true].max()
        for row, true in zip(scores, truth[1:].T, strict=True)
    )


def row(name, problems):
    rng = np.random.default_rng(1)
    counts = [sum(selects(*each, noise, rng) for each in problems) for noise in NOISES]
    return [name, len(problems), *counts, sum(ranks(*each) for each in problems)]


if __name__ == "__main__":
    noises = [f"{noise * 100:g} % noise" for noise in NOISES]
    table(["Systems", "Runs", *noises, "Ranking, no noise"], (row(*each) for each in suites()))
