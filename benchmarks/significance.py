"""The bias of the copula entropy, and how often the tests reject independence that holds."""

import jax
import numpy as np
from measure import FULL, table
from scipy.integrate import odeint
from scipy.signal import lfilter

import jaxsid

RNG = np.random.default_rng(0)
CORRELATIONS = [0, 0.5, 0.9, 0.99]
ROWS, TRIALS = 500, 2000 if FULL else 300


def bias(columns, correlation):
    matrix = correlation + (1 - correlation) * np.eye(columns)
    samples = RNG.multivariate_normal(np.zeros(columns), matrix, (300, 3000))
    mean = jax.vmap(jaxsid.copula_entropy)(samples).mean()
    return f"{mean - np.linalg.slogdet(matrix)[1] / 2:.3f}"


def filtered(*denominator):
    def draw():
        series = lfilter([1], denominator, RNG.normal(size=(TRIALS, 2 * ROWS)))[:, ROWS:]
        return series / series.std()

    return draw


def lorenz():
    def field(state, _):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    ts = np.arange((TRIALS + 1) * ROWS) / 50
    return odeint(field, RNG.normal(size=3), ts)[ROWS:, 0].reshape(TRIALS, ROWS) / 8


@jax.jit
@jax.vmap
def p_values(key, x, y, given):
    return jaxsid.independence_test(x, y, given, key=key, shifts=39).p_value


def levels(name, draw):
    x, y, z, keys = draw(), draw(), draw(), jax.random.split(jax.random.key(0), TRIALS)
    plain, conditional = p_values(keys, x, y, None), p_values(keys, z + x / 2, z**2 + y / 2, z)
    quick = jaxsid.dependence_test(x.T, y.T)[1]
    return [
        name,
        *(f"{np.mean(p < 0.0501):.3f}" for p in (plain, conditional, quick)),
        f"{np.mean(quick < 1e-4):.1e}",
    ]


SERIES = {
    "white noise": filtered(1),
    "AR(1), 0.9": filtered(1, -0.9),
    "AR(1), 0.99": filtered(1, -0.99),
    "noisy oscillator": filtered(1, -1.94, 0.98),
    "Lorenz's x": lorenz,
}

if __name__ == "__main__":
    table(
        ["Columns", *(f"ρ = {correlation}" for correlation in CORRELATIONS)],
        ([columns, *(bias(columns, each) for each in CORRELATIONS)] for columns in (2, 3, 4)),
    )
    table(
        ["Series", "`independence_test`", "with `given`", "`dependence_test`", "the same at 1e-4"],
        (levels(*each) for each in SERIES.items()),
    )
