import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import jaxsid
from jaxsid import Conservative, DataError, Dictionary, Dissipative, Metriplectic, Polynomial
from jaxsid.formulas.tracing import to_expression
from jaxsid.models.conservative import skew_directions
from jaxsid.models.dissipative import damping_directions

pytestmark = pytest.mark.usefixtures("x64")
x, y, z = sympy.symbols("x y z")


def energy(state):
    return jnp.sum(state**2) / 2 - jnp.cos(state[0])


def other(state):
    return state[1] * state[2] + state[3] ** 3


# Each structure, with what it keeps and what it never raises.
STRUCTURES = {
    "one invariant": (lambda terms: Conservative(energy, terms), [energy], None),
    "two invariants": (lambda terms: Conservative([energy, other], terms), [energy, other], None),
    "dissipative": (lambda terms: Dissipative(energy, terms), [], energy),
    "metriplectic": (
        lambda terms: Metriplectic(energy, other, terms),
        [energy],
        lambda x: -other(x),
    ),
}


@eqx.filter_jit
def probe(name, coefficients, state):
    build, kept, falling = STRUCTURES[name]
    model = build(Polynomial(4, 1))
    model = model.with_parameters(coefficients[: model.parameters.size])
    inside = jnp.maximum(model.parameters, model.prior().lower)
    slopes = [jax.grad(quantity)(state) for quantity in [*kept, falling] if quantity]
    return model(state), model.columns(state), inside, jnp.array(slopes)


@pytest.mark.parametrize("name", STRUCTURES)
@given(seed=st.integers(0, 2**31), scale=st.sampled_from([1e-3, 1.0, 1e4]))
def test_the_physics_holds_anywhere_at_any_coefficients(name, seed, scale):
    generator = np.random.default_rng(seed)
    arrays = probe(name, generator.normal(size=200), scale * generator.normal(size=4))
    field, columns, inside, slopes = map(np.asarray, arrays)
    sizes = np.abs(columns) @ np.abs(inside)
    rates, roundoff = slopes @ field, 1e-14 * np.abs(slopes) @ sizes
    kept = len(STRUCTURES[name][1])
    assert np.all(np.abs(rates[:kept]) <= roundoff[:kept])
    assert np.all(rates[kept:] <= roundoff[kept:])
    assert field.any() and np.all(np.abs(columns @ inside - field) <= 1e-14 * sizes)


@pytest.mark.parametrize(("dim", "count"), [(3, 0), (2, 1), (4, 1), (3, 2), (5, 2), (5, 3), (2, 2)])
def test_skew_directions_span_the_orthogonal_complement(dim, count):
    gradients = np.random.default_rng(0).normal(size=(count, dim))
    directions = skew_directions(gradients)
    np.testing.assert_allclose(gradients @ directions, 0, atol=1e-13)
    assert np.linalg.matrix_rank(directions) == dim - count


def test_directions_of_formulas_are_the_textbook_ones():
    gradient, none = np.array([[x, y, z]]), np.empty((0, 2), object)
    assert skew_directions(gradient).T.tolist() == [[y, -x, 0], [z, 0, -x], [0, z, -y]]
    expected = [[-x, 0], [0, -y], [-x - y, -x - y], [y - x, x - y]]
    assert damping_directions(np.array([x, y]), none).T.tolist() == expected


def test_monomials_are_ordered_by_degree():
    assert Polynomial(2, 2).labels == ("1", "x", "y", "x**2", "x*y", "y**2")
    terms, point = Polynomial(2, 4, inputs=1), np.array([2.0, 3.0, 5.0])
    np.testing.assert_array_equal(terms(point[:2], 5), np.prod(point**terms.exponents, axis=1))
    np.testing.assert_array_equal(terms.prices, 1.5 * terms.exponents.sum(axis=1))


@pytest.mark.parametrize("family", ["Legendre", "Hermite"])
def test_orthonormal_families_under_gauss_quadrature(family):
    centre, scale = np.array([1.0, -2.0]), np.array([0.5, 3.0])
    if family == "Legendre":
        terms = jaxsid.Legendre(centre - scale, centre + scale, 4)
        nodes, weights = np.polynomial.legendre.leggauss(5)
    else:
        terms = jaxsid.Hermite(centre, scale, 4)
        nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    values = np.asarray(jax.jit(jax.vmap(lambda x: terms(x)))(centre + scale * grid))
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    np.testing.assert_allclose(values.T * weights @ values, np.eye(15), atol=1e-13)


def test_a_dictionary_joins_formulas_functions_and_dictionaries():
    def ripple(state):
        return jnp.sin(state[1])

    terms = Dictionary([Polynomial(2, 1), "x/(K + x)", ripple, "x0^2*y"], constants={"K": 3})
    assert terms.labels == ("1", "x", "y", "x/(K + x)", "ripple", "x**2*y")
    assert terms.expressions[3:5] == (x / (x + 3), sympy.sin(y))
    assert terms.prices[-1] == 4.5
    np.testing.assert_allclose(terms([1, 2]), [1, 1, 2, 0.25, np.sin(2), 2])
    slope = eqx.filter_jit(eqx.filter_grad(lambda terms: terms([1, 2]).sum()))(terms)
    np.testing.assert_allclose(slope.constants["K"], -1 / 16)


MATRIX = np.array([[1.0, 0.1, 0], [0.1, 2, 0], [0, 0, 1 / 3]])


@pytest.mark.parametrize(
    "function",
    [
        lambda s: jnp.log(jnp.prod(s)) - s.sum(),
        lambda s: s @ MATRIX @ s / 2 + jnp.linalg.norm(s[1:]),
        lambda s: jnp.sum(jnp.diff(s) ** 2) + jnp.roll(s, 1) @ s[::-1] + s[np.array([2, 0])].mean(),
        lambda s: jax.nn.sigmoid(s[0]) * jax.nn.relu(s[-1]) + jnp.abs(s[1] - 1) ** 1.5,
        lambda s: jnp.where(s[0] > 1, s[1], -s[2]) + jnp.max(s) + jnp.cumsum(s)[1],
        lambda s: jnp.cross(s, s.at[0].set(2.0))[1] + jnp.arctan2(*jnp.stack([s[0], s[1]])),
        lambda s: jax.nn.softplus(s[0] - s[1]) + jnp.clip(s[2], 0, 1) + jnp.outer(s, s).trace(),
        lambda s: jnp.log2(s[0]) + jax.grad(jnp.tanh)(s[1]) + jax.grad(jnp.arcsin)(s[2] / 2),
    ],
)
def test_a_traced_formula_has_the_values_of_its_function(function):
    formula = to_expression(function, "xyz")
    for point in ([0.3, 1.7, 0.9], [2.1, 0.4, 1.3]):
        value = float(formula.subs(dict(zip((x, y, z), point, strict=True))))
        np.testing.assert_allclose(value, jax.jit(function)(np.array(point)), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: jax.scipy.special.erf(s[0]), "'erf', which has no formula"),
        (lambda s: np.log(s[0]), "jax.numpy"),
        (lambda s: s, "one number"),
        (lambda s: s[1] + s[2], "past the end"),
    ],
)
def test_a_function_without_a_formula_is_named(function, message):
    with pytest.raises(DataError, match=message):
        to_expression(function, "xy")


def test_a_structure_prints_as_its_equations():
    model = Conservative(lambda s: jnp.sum(jnp.log(s) - s), Polynomial(2, 2), np.eye(6)[:, 4:5])
    equations = model.to_equations(["prey", "c4_0"])
    prey, hunter = sympy.symbols("prey c4_0")
    assert [sympy.nsimplify(side) for side in equations.to_sympy().values()] == [
        prey - prey * hunter,
        prey * hunter - hunter,
    ]
    assert equations.invariants == (sympy.log(prey) + sympy.log(hunter) - prey - hunter,)


@pytest.mark.parametrize("kept", [None, "x^2 + y^2 + z"])
def test_equations_of_a_damped_model_have_its_field(kept):
    terms = Dictionary(["1", "x*u"], 3, inputs=1)
    model = Metriplectic(kept, "log(z)", terms) if kept else Dissipative("-log(z)", terms)
    model = model.with_parameters(np.random.default_rng(0).normal(size=model.parameters.shape))
    equations, point = model.to_equations(), np.array([0.3, -1.2, 2.0])
    np.testing.assert_allclose(equations(point, [0.7]), eqx.filter_jit(model)(point, 0.7))
    assert equations.decreasing == -sympy.log(z)


def test_equations_stay_in_float64_outside_a_64_bit_context():
    with jax.enable_x64(False):
        model = jaxsid.Equations({"x": "a*x*y", "y": "1"}, {"a": 0.1}, invariants=["x + a"])
        assert model([1, 3]).tolist() == [0.1 * 3, 1.0] and model.conserved([1, 3]) == 1.1
        assert model(jnp.ones(2)).dtype == jnp.float32
    assert model.linear and not jaxsid.Equations({"x": "sin(a*x)"}, {"a": 1}).linear


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Polynomial(2, -1), "degree"),
        (lambda: Polynomial(50, 9), "more than"),
        (lambda: Dictionary(["x"]), "number of states"),
        (lambda: Dictionary("x", 1), "as a list"),
        (lambda: Dictionary([lambda x, y: x * y], 2)([1, 2]), "one vector of 2 values"),
        (lambda: Conservative("x + w", Polynomial(2, 1)), "'w' is unknown"),
        (lambda: Conservative(["x", "y"], Polynomial(2, 1)), "no way to move"),
        (lambda: Conservative(Polynomial(2, 1), energy), "expected a dictionary"),
        (lambda: jaxsid.Unstructured(Polynomial(2, 1), np.ones((2, 3))), r"needs \(3, 2\)"),
        (lambda: jaxsid.Equations({"x": "x"}, {"x": 1}), "more than one"),
        (lambda: jaxsid.Equations({"x": "a"}, {"a": 1}, bounds={"a": (2, 1)}), "lower, upper"),
        (lambda: jaxsid.Equations({"x": "u"}, inputs=["u"])([1]), "inputs u"),
    ],
)
def test_bad_models_are_named(build, message):
    with pytest.raises(DataError, match=message):
        build()
