"""An equinox Module that knows nothing of jaxsid, as a model."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.integrate import solve_ivp

from jaxsid import DataError, Equations, Noise, Result, Trajectory, log_likelihood, refine, simulate
from jaxsid.models.module import as_model

TS = np.linspace(0, 25, 200)
US = np.sin(1.3 * TS)


def missing(x):
    return -0.6 * x**3


def field(t, state):
    x, v = state
    return [v, -x - 0.3 * v + missing(x) + np.sin(1.3 * t)]


XS = solve_ivp(field, TS[[0, -1]], [1.5, 0], t_eval=TS, rtol=1e-10, atol=1e-10).y.T
RECORD = TS, XS + 0.02 * np.random.default_rng(0).normal(size=XS.shape), US


class Hybrid(eqx.Module):
    known: Equations
    force: eqx.Module

    def __call__(self, x, u=None):
        return self.known(x, u).at[1].add(self.force(x[0]))


class Cubic(eqx.Module):
    stiffness: jax.Array

    def __call__(self, x):
        return -self.stiffness * x**3


def hybrid(force=None, bounds=None):
    known = Equations({"x": "v", "v": "-x - c*v + u"}, {"c": 0.6}, inputs=["u"], bounds=bounds)
    network = eqx.nn.MLP("scalar", "scalar", 12, 2, jnp.tanh, key=jax.random.key(0))
    return Hybrid(known, network if force is None else force)


def test_the_parameters_are_the_arrays_and_those_of_inner_models():
    model = as_model(hybrid(Cubic(jnp.array(2.0)), {"c": (0.1, 1)}))
    np.testing.assert_allclose(model.parameters, [0.6, 2])
    np.testing.assert_array_equal(model.prior().lower, [0.1, -np.inf])
    rate = model.with_parameters(jnp.array([1.0, 3]))(jnp.array([2.0, 5]), jnp.array([7.0]))
    np.testing.assert_allclose(rate, [5, -2 - 5 + 7 - 24])


def test_a_model_without_arrays_or_of_the_wrong_shape_is_refused():
    with pytest.raises(DataError, match="no parameters"):
        refine(Cubic(1.0), Trajectory(TS, XS))
    with pytest.raises(DataError, match="returns"):
        refine(eqx.nn.Linear(2, 3, key=jax.random.key(0)), Trajectory(TS, XS))


@pytest.mark.slow
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("optimizer", [None, optax.adam(optax.cosine_decay_schedule(0.03, 1000))])
def test_a_network_learns_the_missing_term(optimizer, double):
    with jax.enable_x64(double):
        solution = refine(hybrid(), Trajectory(*RECORD), optimizer, max_steps=1000)
        error = jax.vmap(solution.model.force)(XS[:, 0]) - missing(XS[:, 0])
        assert solution.ok and isinstance(solution.model, Hybrid)
        assert np.linalg.norm(error) < 0.03 * np.linalg.norm(missing(XS[:, 0]))
        assert solution.model.known.constants["c"] == pytest.approx(0.3, abs=0.01)
        assert np.abs(simulate(solution.model, XS[0], TS, US).xs - XS).max() < 0.1


@pytest.mark.slow
def test_weights_that_run_off_or_never_move_are_not_ok():
    def result(rate):
        return refine(hybrid(), Trajectory(*RECORD), optax.sgd(rate), max_steps=60).result

    assert (jax.vmap(result)(jnp.array([1e-12, 1e3, 1e14])) > Result.rank_deficient).all()


@pytest.mark.slow
def test_a_parameter_that_runs_off_is_not_ok_unless_the_data_fix_it(x64):
    decay = Trajectory(TS[:30], np.exp(-TS[:30]) + 1e-3 * np.cos(20 * TS[:30]))
    far = refine(Equations({"x": "-log(k)*x/16"}, {"k": 2}), decay)
    assert far.ok and far.model.constants["k"] == pytest.approx(np.exp(16), rel=0.05)
    saturated = Equations({"x": "-0.9*tanh(k)*x"}, {"k": 1})
    assert refine(saturated, decay, optax.sgd(1e16), max_steps=10).result == Result.diverged


@pytest.mark.slow
def test_a_few_arrays_are_fitted_as_the_constants_of_equations_are(x64):
    same = Equations({"x": "v", "v": "-x - c*v + u - b*x**3"}, {"c": 0.6, "b": 1}, inputs=["u"])
    ours, theirs = (refine(m, Trajectory(*RECORD)) for m in (hybrid(Cubic(jnp.ones(()))), same))
    assert ours.ok
    np.testing.assert_allclose(as_model(ours.model).parameters, theirs.model.parameters, 1e-6)
    np.testing.assert_allclose(ours.stats["covariance"], theirs.stats["covariance"], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["log_likelihood", "simulate"])
def test_gradients_in_the_weights_match_finite_differences(x64, kernel):
    weights, rest = eqx.partition(hybrid(), eqx.is_inexact_array)
    flat, unravel = ravel_pytree(weights)
    ts, xs, us = (each[:30] for each in RECORD)

    def value(flat):
        model = eqx.combine(unravel(flat), rest)
        if kernel == "simulate":
            return simulate(model, xs[0], ts, us).xs.sum()
        return log_likelihood(model, Trajectory(ts, xs, us), Noise(0.02, 0.3))

    step = 1e-5 * np.random.default_rng(0).normal(size=flat.size)
    expected = (value(flat + step) - value(flat - step)) / 2
    assert jax.grad(value)(flat) @ step == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.slow
def test_a_network_fit_refuses_a_derivative():
    def loss(xs):
        return refine(hybrid(), Trajectory(TS, xs, US), optax.adam(0.01), max_steps=2).stats["loss"]

    with pytest.raises(RuntimeError, match="no derivative"):
        jax.make_jaxpr(jax.grad(loss))(XS)
