import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

from jaxsid import DataError, to_formula

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]
x, y = sympy.symbols("x y")


def sample(*ranges, count=300):
    return np.random.default_rng(0).uniform(*np.transpose(ranges), (count, len(ranges)))


def blurred(truth, points, share):
    """The formula plus a random network of this relative size."""
    exact = sympy.lambdify([[x, y][: points.shape[1]]], truth, "jax")
    network = eqx.nn.MLP(points.shape[1], "scalar", 16, 1, jnp.sin, key=jax.random.key(1))

    def error(point):
        return network(4 * (point - points.mean(0)) / points.std(0))

    sizes = [jnp.linalg.norm(jax.vmap(f)(points)) for f in (exact, error)]
    return lambda point: exact(point) + share * sizes[0] / sizes[1] * error(point)


def shapes(formula):
    terms = (term.as_coeff_Mul()[1] for term in sympy.Add.make_args(formula))
    return {term.xreplace(dict.fromkeys(term.atoms(sympy.Float), 7)) for term in terms}


@pytest.mark.parametrize("share", [0.01, 0.03])
@pytest.mark.parametrize(
    ("truth", "ranges"),
    [
        (-0.9 * x * y, [(0.3, 3), (0.5, 4)]),
        (2.0 * x / (x + 0.7), [(0, 5)]),
        (sympy.sin(x), [(-3, 3)]),
        (x - x**3, [(-1.7, 1.7)]),
    ],
)
def test_an_inexact_network_reads_as_its_law(truth, ranges, share):
    points = sample(*ranges)
    formula = to_formula(blurred(truth, points, share), points)
    assert shapes(formula) == shapes(truth)
    found, true = (sympy.lambdify([x, y][: len(ranges)], f)(*points.T) for f in (formula, truth))
    assert np.linalg.norm(found - true) < 1.5 * share * np.linalg.norm(true)


def test_an_exact_function_keeps_its_small_terms_in_any_units():
    def field(point):
        return jnp.array([2e-4 * point[0] - 1.25e-3 * point[1] ** 2, 0, 3 + 0 * point[0]])

    column = to_formula(field, sample((-900, 900), (-1, 1)), ["p", "q"])
    p, q = sympy.symbols("p q")
    assert list(column) == [2e-4 * p - 1.25e-3 * q**2, 0, 3.0]


def test_two_of_six_variables_are_found():
    formula = to_formula(lambda z: z[1] * z[4] / (0.5 + z[4]), sample(*[(0, 3)] * 6))
    assert sympy.nsimplify(formula - sympy.sympify("x1*x4/(x4 + 0.5)")) == 0


@pytest.mark.parametrize(
    "function",
    [lambda z: jnp.sin(3 * z[0] * z[1]), lambda z: jnp.exp(-3 * (z[0] - z[1] ** 2) ** 2)],
)
def test_a_function_with_no_short_formula_warns(function):
    with pytest.warns(UserWarning, match="no short formula"):
        to_formula(function, sample((-1.5, 1.5), (-1.5, 1.5)))


def test_points_that_cannot_tell_two_formulas_apart_warn():
    line = np.linspace(-1, 1, 50)
    with pytest.warns(UserWarning, match="fits about as well"):
        to_formula(lambda z: z[0], np.stack([line, 2 * line], 1))


def test_bad_points_are_refused():
    with pytest.raises(DataError, match="at least 10"):
        to_formula(jnp.sin, np.ones(3))
    with pytest.raises(DataError, match="point 0"):
        to_formula(jnp.log, np.linspace(-1, 1, 20))
