"""A network by `refine`, beside plain RK4 with Adam: `python benchmarks/networks.py`."""

from functools import cache, partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from measure import compare, duration, memory, table

import jaxsid

jax.config.update("jax_enable_x64", True)
SAMPLES, WINDOW, SEED = 201, 10, 7
# The linear part that is known, the missing part, the start and the duration.
SYSTEMS = {
    "Predator and prey": (
        [[1.3, 0], [0, -1.8]],
        lambda x, y: [-0.9 * x * y, 0.8 * x * y],
        [1, 2],
        12,
    ),
    "Pendulum": ([[0, 1], [0, 0]], lambda x, y: [0, -2 * jnp.sin(x) - 0.2 * y], [2.5, 0], 20),
    "Van der Pol": ([[0, 1], [-1, 0]], lambda x, y: [0, (1 - x**2) * y], [0.5, 0], 20),
    "Brusselator": ([[-3.3, 0], [2.3, 0]], lambda x, y: [1 + x**2 * y, -(x**2) * y], [1, 1], 20),
    "Double well": ([[0, 1], [1, -0.15]], lambda x, y: [0, -(x**3)], [2, 0], 25),
}


class Hybrid(eqx.Module):
    network: eqx.nn.MLP
    known: jax.Array

    def __call__(self, x, u=None):
        return jax.lax.stop_gradient(self.known) @ x + self.network(x)


@eqx.filter_jit
def rk4_adam(model, ts, ys, rate, steps):
    """One RK4 step a sample, on short windows whose first states are fitted too."""
    windows, h = ys[:-1].reshape(-1, WINDOW, 2), ts[1] - ts[0]
    targets = jnp.concatenate([windows, ys[WINDOW::WINDOW, None]], 1).swapaxes(0, 1)
    weights, rest = eqx.partition(model, eqx.is_inexact_array)
    adam = optax.adam(lambda step: rate * (1 + jnp.cos(jnp.pi * step / steps)) / 2)

    def loss(unknowns):
        f, starts = jax.vmap(eqx.combine(unknowns[0], rest)), unknowns[1]

        def step(x, _):
            a = f(x)
            b = f(x + h / 2 * a)
            c = f(x + h / 2 * b)
            return (x + h / 6 * (a + 2 * b + 2 * c + f(x + h * c)),) * 2

        paths = jnp.concatenate([starts[None], jax.lax.scan(step, starts, length=WINDOW)[1]])
        return jnp.mean(((paths - targets) / ys.std(0)) ** 2)

    def update(_, carry):
        updates, state = adam.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    first = weights, windows[:, 0]
    return eqx.combine(jax.lax.fori_loop(0, steps, update, (first, adam.init(first)))[0][0], rest)


ADAM = optax.adam(optax.cosine_decay_schedule(0.03, 1000))
OPTIONS = {"Gauss-Newton": {}, "Adam": {"optimizer": ADAM, "max_steps": 1000}}
# The peer's steps and learning rates. It is timed at the first that reaches our error.
LADDER = [(jnp.array(r), jnp.array(500 * 2**n)) for n in range(6) for r in (0.01, 0.03)]
# What each fit's first call costs.
COLD = []


def rows(name, first):
    known, missing, start, end = SYSTEMS[name]
    ts, known = np.linspace(0, end, SAMPLES), jnp.array(known, float)
    xs = jaxsid.simulate(lambda x: known @ x + jnp.array(missing(*x)), start, ts).xs
    ys = xs + 0.02 * xs.std(0) * np.random.default_rng(SEED).normal(size=xs.shape)
    model = Hybrid(eqx.nn.MLP(2, 2, 15, 2, jnp.tanh, key=jax.random.key(SEED)), known)
    truth = jax.vmap(lambda x: jnp.array(missing(*x)))(xs)

    def error(fitted):
        return jnp.linalg.norm(jax.vmap(fitted.network)(xs) - truth) / jnp.linalg.norm(truth)

    def peer(rung):
        return partial(rk4_adam, model, ts, ys, *LADDER[rung])

    record, reached = jaxsid.Trajectory(ts, ys), cache(lambda rung: error(peer(rung)()))
    ours = {key: partial(jaxsid.refine, model, record, **how) for key, how in OPTIONS.items()}
    cold = compare(ours | {"RK4 with Adam": peer(0)}, repeats=1) if first else {}
    COLD.extend([key, duration(t.compile), memory(t.peak)] for key, t in cold.items())
    for optimizer, fit in ours.items():
        goal, rungs = error((solution := fit()).model), range(len(LADDER))
        rung = next((each for each in rungs if reached(each) <= goal), None)
        rung = min(rungs, key=reached) if rung is None else rung
        mine, theirs = compare({"ours": fit, "peer": peer(rung)}, repeats=1).values()
        assert solution.ok
        ratio = "> " * bool(reached(rung) > goal) + f"{theirs.seconds / mine.seconds:.1f}"
        both = duration(mine.seconds), f"{goal:.1%}", duration(theirs.seconds)
        yield [name, optimizer, *both, f"{reached(rung):.1%}", ratio]


if __name__ == "__main__":
    header = ["System", "`refine` by", "Time", "Error", "RK4 with Adam", "Its error", "Ratio"]
    table(header, (row for index, name in enumerate(SYSTEMS) for row in rows(name, index == 0)))
    table(["Fit", "Compile", "Peak memory"], COLD)
