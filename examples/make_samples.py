"""Simulate the sample files in this folder: `python examples/make_samples.py`."""

from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp


def predator_prey(_, state):
    prey, predator = state
    return [1.1 * prey - 0.04 * prey * predator, 0.02 * prey * predator - 0.8 * predator]


def main():
    ts = np.arange(200) / 10
    clean = solve_ivp(predator_prey, ts[[0, -1]], [30, 10], "DOP853", ts, rtol=1e-10).y.T
    # The noise is 3 % of each column's standard deviation.
    noisy = clean + 0.03 * clean.std(axis=0) * np.random.default_rng(0).normal(size=clean.shape)
    np.savetxt(
        Path(__file__).with_name("predator_prey.csv"),
        np.column_stack([ts, noisy]),
        fmt=["%.1f", "%.2f", "%.2f"],
        delimiter=",",
        header="time,prey,predator",
        comments="",
    )


if __name__ == "__main__":
    main()
