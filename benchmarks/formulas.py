"""`to_formula` on networks whose training is cut short: `python benchmarks/formulas.py`."""

import collections
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import sympy
from measure import duration, table, timed

import jaxsid

SEED, ERRORS = 100, (0.01, 0.02, 0.03)
# Each formula with the range of each variable.
SHORT = {
    "x*y": [(0.3, 3), (0.3, 3)],
    "2*x/(x + 0.7)": [(0, 5)],
    "sin(x)": [(-3, 3)],
    "x - x**3": [(-1.6, 1.6)],
    "-sin(x) - 0.3*y": [(-3, 3), (-2, 2)],
    "y - x**2*y": [(-2, 2), (-2, 2)],
    "x*y/(x + 1.2)": [(0, 5), (0.5, 3)],
    "28*x - x*z - y": [(-15, 15), (-20, 20), (5, 45)],
    "tanh(2.5*x)": [(-2, 2)],
    "x*Abs(x)": [(-2, 2)],
    "y*cos(x)": [(-3, 3), (-1, 2)],
    "sqrt(x)": [(0, 9)],
    "0.3*x*y - 0.1*y": [(0, 1), (0, 0.4)],
    "x**2*y - 3*x + 1": [(0.3, 3.5), (0.8, 4.5)],
    "exp(-0.8*x)": [(0, 5)],
    "1/(x**2 + 0.6)": [(0, 3)],
}
# Nothing in the dictionary comes near these.
OTHER = {
    "sin(3*x*y)": [(-1.3, 1.3), (-1.3, 1.3)],
    "exp(-3*(x - y**2)**2)": [(-1.5, 1.5), (-1.5, 1.5)],
    "sin(2*x**2)": [(-2.3, 2.3)],
    "tanh(4*(x**2 + y**2 - 1))": [(-1.5, 1.5), (-1.5, 1.5)],
}


@eqx.filter_jit
def training(network, xs, ys):
    """The network after every 20 steps of Adam, and its values."""
    (weights, rest), adam = eqx.partition(network, eqx.is_array), optax.adam(0.01)

    def values(weights):
        return jax.vmap(eqx.combine(weights, rest))(xs)

    def step(_, carry):
        slope = jax.grad(lambda weights: jnp.mean((values(weights) - ys) ** 2))(carry[0])
        updates, state = adam.update(slope, carry[1])
        return optax.apply_updates(carry[0], updates), state

    def stage(carry, _):
        carry = jax.lax.fori_loop(0, 20, step, carry)
        return carry, (carry[0], values(carry[0]))

    return jax.lax.scan(stage, (weights, adam.init(weights)), length=120)[1], rest


def shapes(formula):
    terms = (term.as_coeff_Mul()[1] for term in sympy.Add.make_args(formula))
    return {term.xreplace(dict.fromkeys(term.atoms(sympy.Float), 7)) for term in terms}


def outcome(text, ranges, goal, seed):
    """Whether the terms are the true ones, whether it warned, and the time."""
    truth, dim = sympy.sympify(text), len(ranges)
    points = np.random.default_rng(seed).uniform(*np.transpose(ranges), (300, dim))
    ys = sympy.lambdify(sympy.symbols("x y z")[:dim], truth)(*points.T)

    def scaled(point):
        return jnp.pad((point - points.mean(0)) / points.std(0), (0, 3 - dim))

    activation = [jnp.tanh, jax.nn.relu][seed % 2]
    network = eqx.nn.MLP(3, "scalar", 16, 2, activation, key=jax.random.key(seed))
    (weights, values), rest = training(
        network, jax.vmap(scaled)(points), (ys - ys.mean()) / ys.std()
    )
    errors = np.linalg.norm(ys.mean() + ys.std() * values - ys, axis=1) / np.linalg.norm(ys)
    stop = np.abs(np.log(errors / goal)).argmin()
    network = eqx.combine(jax.tree.map(lambda leaf: leaf[stop], weights), rest)

    def function(point):
        return ys.mean() + ys.std() * network(scaled(point))

    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as doubts:
        formula, seconds = timed(lambda: jaxsid.to_formula(function, points))
    if shapes(formula) != shapes(truth) and not doubts:
        print(f"<!-- {text} at {errors[stop]:.1%} read as {formula} -->")
    return (shapes(formula) == shapes(truth), bool(doubts)), seconds


def row(name, cases, goal, first):
    runs = [(text, ranges, goal) for text, ranges in cases.items() for _ in range(2)]
    kinds, seconds = zip(
        *(outcome(*run, seed) for seed, run in enumerate(runs, first)), strict=True
    )
    counts = collections.Counter(kinds)
    each = (counts[right, warned] for right in (True, False) for warned in (False, True))
    return [name, f"{goal:.0%}", *each, duration(np.median(seconds))]


if __name__ == "__main__":
    header = ["Truth", "Error", "Right", "Right, warns", "Other", "Other, warns", "Median time"]
    rows = [("In the dictionary", SHORT, goal) for goal in ERRORS] + [("Outside", OTHER, 0.02)]
    table(header, (row(*each, SEED * (index + 1)) for index, each in enumerate(rows)))
