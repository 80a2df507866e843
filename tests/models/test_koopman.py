import jax
import numpy as np
import pytest

import jaxsid
from jaxsid import Derivatives, Dictionary, Equations, Polynomial, Trajectory, fit_koopman

POINTS = np.random.default_rng(0).uniform(0.3, 2, (40, 2))
# x, y and x² span an invariant subspace, with eigenvalues −1/2, −3 and −1.
SLOW = Equations({"x": "-x/2", "y": "3*(x**2 - y)"})
CLOSED = Dictionary(["x", "y", "x**2"], 2)


def slow_orbit(ts, x=1.5, y=0.2):
    return np.stack(
        [x * np.exp(-ts / 2), 1.5 * x**2 * np.exp(-ts) + (y - 1.5 * x**2) * np.exp(-3 * ts)], 1
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: jaxsid.Unstructured(Polynomial(3, 1)),
        lambda: jaxsid.Conservative("log(x*y*z) - x - y - z", Polynomial(3, 1)),
        lambda: jaxsid.Dissipative("x**2 + y**2 + z**2", Polynomial(3, 1)),
        lambda: Equations({"x": "a*(y - x) + x", "y": "sin(b*x) + 2", "z": "0"}, {"a": 1, "b": 1}),
    ],
)
def test_any_model_is_a_matrix_times_observables(build):
    model = build()
    model = model.with_parameters(np.random.default_rng(1).normal(size=model.parameters.shape))

    @jax.jit
    def both(x):
        matrix, observables = jaxsid.observable_form(model)
        return matrix @ observables(x), model(x)

    np.testing.assert_allclose(*both(np.array([0.5, 1.2, 1.8])), rtol=1e-5, atol=1e-6)


def test_a_closed_dictionary_gives_the_exact_spectrum_and_flow(x64):
    koopman = fit_koopman(CLOSED, Derivatives(POINTS, SLOW(POINTS)))
    eigenvalues, weights, residuals = jax.jit(jaxsid.Koopman.spectrum)(koopman)
    np.testing.assert_allclose(eigenvalues, [-0.5, -1, -3], atol=1e-12)
    np.testing.assert_allclose(weights[2] / weights[2, 1], [0, 1, -1.5], atol=1e-12)
    assert residuals.max() < 1e-12
    ts = np.linspace(0, 3, 4)
    np.testing.assert_allclose(koopman.predict([1.5, 0.2], ts)[:, :2], slow_orbit(ts), 1e-10)


def test_a_trajectory_at_uneven_times_gives_the_generator(x64):
    ts = np.linspace(0, 1.7, 200) ** 2
    generator = fit_koopman(CLOSED, Trajectory(ts, slow_orbit(ts))).generator
    np.testing.assert_allclose(generator, [[-0.5, 0, 0], [0, -3, 3], [0, 0, -1]], atol=1e-4)


def test_the_invariant_is_an_eigenfunction_of_eigenvalue_zero(x64):
    dictionary = Dictionary([Polynomial(2, 2), "log(x)", "log(y)"])
    model = jaxsid.systems.lotka_volterra(1.1, 0.4, 0.8, 0.2)
    koopman = fit_koopman(dictionary, Derivatives(POINTS, model(POINTS)))
    weights, residuals = jax.jit(lambda koopman: koopman.invariants(2))(koopman)
    np.testing.assert_allclose(1.1 * weights[0], [0, -0.2, -0.4, 0, 0, 0, 0.8, 1.1], atol=1e-10)
    np.testing.assert_allclose(weights[0] @ koopman.generator, 0, atol=1e-10)
    assert residuals[0] < 1e-12 and residuals[1] > 1e-4
