"""Simulation beside SciPy's DOP853, at equal error: `python benchmarks/simulation.py`."""

import jax
import numpy as np
from measure import FULL, compare, duration, memory, table
from scipy.integrate import solve_ivp

import jaxsid

jax.config.update("jax_enable_x64", True)
MODEL = jaxsid.systems.lotka_volterra()
START = np.array([2.0, 0.7])


def field(_, state):
    x, y = state
    return [x - x * y, x * y - y]


def scipy_orbit(x0, ts, rtol):
    return solve_ivp(field, ts[[0, -1]], x0, "DOP853", ts, rtol=rtol, atol=rtol / 10).y.T


def loosest(error_at, goal):
    """SciPy's loosest tolerance, in half decades, whose error is at most thrice `goal`."""
    tolerances = 10.0 ** -np.arange(8, 13.6, 0.5)
    # The error is about proportional to the tolerance, which saves trying them all.
    guess = 1e-10 * 3 * goal / error_at(1e-10)
    return next((rtol for rtol in tolerances if rtol <= guess), tolerances[-1])


def drift(xs):
    levels = MODEL.conserved(np.asarray(xs))
    return np.abs(levels - levels[..., :1, :]).max()


def rows(work, timings, error, scale=1):
    ours, peer = timings["jaxsid"], timings["SciPy"]
    for name, timing, seconds in [
        ("jaxsid", ours, ours.seconds),
        ("SciPy", peer, scale * peer.seconds),
    ]:
        yield [
            work,
            name,
            duration(seconds),
            f"{scale * peer.seconds / seconds:.0f}",
            f"{error(np.asarray(timing.value)):.0e}",
            f"{drift(timing.value):.0e}",
            duration(timing.compile) if name == "jaxsid" else "",
            memory(timing.peak),
        ]


def long_orbit():
    """The orbit is periodic, so one accurate period gives the truth at any time."""
    one = solve_ivp(
        field,
        (0, 10),
        START,
        "DOP853",
        events=lambda _, x: x[1] - START[1],
        rtol=3e-14,
        atol=1e-15,
        dense_output=True,
    )
    period = one.t_events[0][-1]
    ts = np.linspace(0, 1000 * period, 10_007)
    truth = one.sol(ts % period).T

    def error(xs):
        return np.abs(xs - truth).max()

    def ours():
        return jaxsid.simulate(MODEL, START, ts).xs

    rtol = loosest(lambda rtol: error(scipy_orbit(START, ts, rtol)), error(np.asarray(ours())))
    jax.clear_caches()
    timings = compare({"jaxsid": ours, "SciPy": lambda: scipy_orbit(START, ts, rtol)}, repeats=2)
    assert error(np.asarray(timings["jaxsid"].value)) < 1e-5
    return rows("1,000 periods", timings, error)


def many_orbits():
    starts, ts = np.random.default_rng(0).uniform(0.5, 2, (1000, 2)), np.linspace(0, 20, 100)
    count = 1000 if FULL else 100

    def loop(rtol, count=count):
        return np.stack([scipy_orbit(x0, ts, rtol) for x0 in starts[:count]])

    def ours():
        return jaxsid.simulate_many(MODEL, starts, ts).xs

    truth = loop(3e-14, 20)

    def error(xs):
        return np.abs(xs[:20] - truth).max()

    rtol = loosest(lambda rtol: error(loop(rtol, 20)), error(np.asarray(ours())))
    jax.clear_caches()
    timings = compare({"jaxsid": ours, "SciPy": lambda: loop(rtol)})
    assert error(np.asarray(timings["jaxsid"].value)) < 1e-6
    return rows("1,000 orbits", timings, error, 1000 / count)


def blow_ups(chunk):
    """z' = a z² from z = 1 blows up at t = 1/a, beside an orbit that does not feel it."""
    model = jaxsid.Equations({"x": "x - x*y", "y": "x*y - y", "z": "a*z**2"}, {"a": 0.0})
    ts, chosen = np.linspace(0, 20, 100), np.arange(1000)[:, None] % 100 == 0

    def batch(rate):
        how = {"parameters": chosen * rate, "chunk": chunk}
        return lambda: jaxsid.simulate_many(model, [*START, 1], ts, **how).ok

    timings = compare({rate: batch(rate) for rate in (0.0, 5.0, 1 / 16)})
    assert [int(timing.value.sum()) for timing in timings.values()] == [1000, 990, 990]
    none, *others = (timing.seconds for timing in timings.values())
    return [chunk, duration(none), *(f"{seconds / none:.2f}" for seconds in others)]


if __name__ == "__main__":
    header = ["Work", "Solver", "Time", "Ratio", "Error", "Drift", "Compile", "Peak memory"]
    table(header, [*long_orbit(), *many_orbits()])
    table(["`chunk`", "No blow-up", "At t = 0.2", "At t = 16"], map(blow_ups, (128, 32, 16)))
