"""One matrix: structures and solvers through jit, vmap and both modes of differentiation.

By default each structure and each solver is run once. JAXSID_FULL_MATRIX=1 runs every pair.
"""

import os

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate

import jaxsid
from jaxsid import Derivatives, Dictionary, Polynomial, Result, Trajectory, fit

FULL = bool(os.environ.get("JAXSID_FULL_MATRIX"))


def quick_jit(function):
    """These programs run once, so optimising them would only cost time."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def energy(k):
    return lambda x: (k * x[0] ** 2 + x[1] ** 2) / 2 + x[2]


def terms(k):
    return Dictionary(["1", "sin(k*x)", "y"], 3, constants={"k": k})


# Each has a constant k inside its invariant or its dictionary.
STRUCTURES = {
    "unstructured": lambda k: jaxsid.Unstructured(terms(k)),
    "conservative": lambda k: jaxsid.Conservative(energy(k), terms(k)),
    "dissipative": lambda k: jaxsid.Dissipative(energy(k), Polynomial(3, 0)),
    "metriplectic": lambda k: jaxsid.Metriplectic(energy(k), "z", Polynomial(3, 0)),
    "equations": lambda k: jaxsid.Equations(
        {"x": "a*y", "y": "-sin(b*x) - c*y", "z": "c*y^2"}, {"a": k, "b": 1.0, "c": 0.1}
    ),
}
SKEW_SOLVERS = {
    "lyapunov": jaxsid.Lyapunov,
    "alternating": jaxsid.Alternating,
    "greedy": lambda: jaxsid.Greedy(tolerance=0.05, max_terms=3),
    "greedy-refit": lambda: jaxsid.Greedy(refit=True),
}
SOLVERS = {
    "least-squares": jaxsid.LeastSquares,
    "thresholded": lambda: jaxsid.Thresholded(0.1),
    "best-subset": jaxsid.BestSubset,
    "denoising": lambda: jaxsid.Denoising(jaxsid.LeastSquares()),
}
PAIRS = [(structure, solver) for structure in STRUCTURES for solver in SOLVERS]
PAIRS += [("conservative", solver) for solver in SKEW_SOLVERS]
COVER = [
    ("unstructured", "thresholded"),
    ("dissipative", "least-squares"),
    ("metriplectic", "best-subset"),
    ("equations", "least-squares"),
    ("unstructured", "denoising"),
    ("conservative", "lyapunov"),
    ("conservative", "alternating"),
    ("conservative", "greedy-refit"),
]
CELLS = PAIRS if FULL else COVER


def heating_oscillator(x, _=None):
    return np.stack([x[1], -np.sin(x[0]) - 0.3 * x[1], 0.3 * x[1] ** 2])


TS = np.linspace(0, 8, 40)
CLEAN = scipy.integrate.odeint(heating_oscillator, [1.2, 0.3, 0], TS)
NOISE = np.random.default_rng(0).normal(size=(3, *CLEAN.shape))
XS, DXS = CLEAN + 0.01 * NOISE[0], heating_oscillator(CLEAN.T).T + 0.01 * NOISE[1]


def pipeline(structure, solver):
    """(k, a shift of the data) → the fitted parameters, and the result code."""

    def fitted(knobs):
        k, shift = knobs
        ts, xs, dxs, noise = (jnp.asarray(array, knobs.dtype) for array in (TS, XS, DXS, NOISE))
        xs, dxs = xs + 0.01 * shift * noise[2], dxs + 0.01 * shift * noise[0]
        data = Trajectory(ts, xs) if solver == "denoising" else Derivatives(xs, dxs)
        solution = fit(STRUCTURES[structure](k), data, (SOLVERS | SKEW_SOLVERS)[solver]())
        return solution.model.parameters, solution.result

    return fitted


def check_derivatives(function, point, step=1e-5, tolerance=1e-5, between_modes=1e-10):
    """One program gives both modes, the finite differences, and a member that is not finite."""

    def everything(knobs):
        value, forward, result = jax.linearize(function, knobs, has_aux=True)
        backward = jax.linear_transpose(forward, knobs)
        columns = jax.vmap(forward, out_axes=1)(jnp.eye(knobs.size))
        return value, result, columns, backward(jnp.ones_like(value))[0]

    moves = step * np.eye(len(point))
    points = np.array([point, *(point + moves), *(point - moves), np.full(len(point), np.nan)])
    values, results, forward, backward = map(np.asarray, quick_jit(jax.vmap(everything))(points))
    assert np.all(results[:-1] <= Result.rank_deficient) and results[-1] == Result.nonfinite
    assert np.isnan(values[-1]).any() and np.any(forward[0])
    ahead, behind = np.split(values[1:-1], 2)
    differences = (ahead - behind).T / (2 * step)
    # Each knob is judged on its own scale.
    bounds = tolerance * np.abs(differences).max(axis=0) + 1e-7
    assert np.all(np.abs(forward[0] - differences) <= bounds)
    np.testing.assert_allclose(backward[0], forward[0].sum(axis=0), rtol=1e-7, atol=between_modes)
    return values[0]


@pytest.mark.parametrize(("structure", "solver"), CELLS)
def test_fits_under_every_transformation(structure, solver, x64):
    function, point = pipeline(structure, solver), np.array([0.9, 0.0])
    # Denoising stops at a tolerance short of its fixed point, and its derivative is solved by a
    # bounded number of GMRES steps. The other solvers' are exact.
    iterative = {"step": 1e-3, "tolerance": 1e-3, "between_modes": 1e-5}
    accuracy = iterative if solver == "denoising" else {}
    double = check_derivatives(function, point, **accuracy)
    # Single precision stays single, also where 64 bits are allowed.
    assert jax.eval_shape(function, point.astype(np.float32))[0].dtype == np.float32
    with jax.enable_x64(False):
        single, result = quick_jit(function)(point)
    assert result <= Result.rank_deficient
    np.testing.assert_allclose(single, double, atol=2e-3 * np.abs(double).max())


def test_the_least_norm_solution_has_the_right_gradient(x64):
    # Different A(x) give one field here, and which ones depends on k.
    def fitted(knobs):
        model = jaxsid.Conservative(energy(knobs[0]), Polynomial(3, 1))
        solution = fit(model, Derivatives(XS + knobs[1] * NOISE[2], DXS), jaxsid.LeastSquares())
        deficient = solution.result == Result.rank_deficient
        return solution.model.parameters, jnp.where(deficient, 0, Result.nonfinite)

    check_derivatives(fitted, np.array([0.9, 0.0]))


def test_simulation_under_every_transformation(x64):
    def final_state(knobs):
        model = jaxsid.Conservative(energy(knobs[0]), Polynomial(3, 0), [[1.0, 0.2, -0.1]])
        simulation = jaxsid.simulate(model, XS[0] + knobs[1], TS[:4], substeps=2)
        return simulation.xs[-1], simulation.result

    check_derivatives(final_state, np.array([0.9, 0.0]))


@pytest.mark.parametrize("name", ["copula_entropy", "mutual_information", "transfer_entropy"])
def test_estimators_agree_under_vmap_and_across_precisions(name, x64):
    estimator = getattr(jaxsid, name)

    def estimate(table):
        return estimator(table) if name == "copula_entropy" else estimator(*table.T)

    tables = (NOISE[..., :2] + NOISE[..., 2:]).astype(np.float32)
    together = quick_jit(jax.vmap(estimate))(tables.astype(float))
    with jax.enable_x64(False):
        alone = quick_jit(estimate)
        np.testing.assert_allclose([alone(table) for table in tables], together, atol=1e-5)


@pytest.mark.parametrize(("structure", "solver"), CELLS)
def test_fits_lower_for_gpus_and_tpus(structure, solver):
    export = jax.export.export(jax.jit(pipeline(structure, solver)), platforms=["cuda", "tpu"])
    program = export(np.zeros(2, np.float32)).mlir_module()
    assert "lapack" not in program and "callback" not in program
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert all("HIGHEST" in line for line in products)


def test_new_values_are_not_traced_again():
    traces = []

    def counted(x):
        traces.append(x)
        return x[0] * x[1]

    for value in (0.1, 0.2):
        traces.clear()
        dictionary = Dictionary([counted, "k*x"], 3, constants={"k": value})
        model = jaxsid.Unstructured(dictionary, np.full((2, 3), value))
        fit(model, Derivatives(XS * value, DXS), jaxsid.Thresholded(value))
        assert bool(traces) == (value == 0.1)


def test_optax_trains_a_model_as_it_is():
    model = jaxsid.Dissipative("(x^2 + y^2)/2", Polynomial(2, 0))
    xs = NOISE[0, :, :2]
    dxs, optimizer = xs @ np.array([[0, -1], [1, -0.3]]), optax.adam(0.05)

    @eqx.filter_jit
    def step(model, state):
        slope = eqx.filter_grad(lambda model: jnp.mean((jax.vmap(model)(xs) - dxs) ** 2))(model)
        updates, state = optimizer.update(slope, state)
        return eqx.apply_updates(model, updates), state

    state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))
    for _ in range(300):
        model, state = step(model, state)
    np.testing.assert_allclose(jax.jit(jax.vmap(model))(xs), dxs, atol=1e-3)
