"""Data from SciPy, and comparisons with the equations that made them."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp


def parse(formula, names):
    # Without the names, SymPy would read S, I and E as its own objects.
    return sympy.sympify(formula, {name: sympy.Symbol(name) for name in names})


def coefficients(expression):
    terms = sympy.expand(expression).as_coefficients_dict()
    return {str(term): float(value) for term, value in terms.items() if value != 0}


@pytest.fixture(scope="session")
def measure():
    def measure(equations, start, ts, noise=0.0, seed=0, **solver):
        """One run of {state: formula}, with noise as a share of each state's spread."""
        rates = [parse(formula, equations) for formula in equations.values()]
        field = sympy.lambdify([sympy.Symbol("t"), [*map(sympy.Symbol, equations)]], rates)
        solver = dict(method="DOP853", rtol=1e-11, atol=1e-12) | solver
        xs = solve_ivp(field, (ts[0], ts[-1]), start, t_eval=ts, **solver).y.T
        return xs + noise * xs.std(0) * np.random.default_rng(seed).normal(size=xs.shape)

    return measure


@pytest.fixture(scope="session")
def assert_finds():
    def assert_finds(report, equations, rel):
        """The report has exactly these terms, with each coefficient within `rel`."""
        found = report.to_sympy()
        assert list(found) == list(equations)
        for state, formula in equations.items():
            expected = coefficients(parse(formula, equations))
            assert coefficients(found[state]) == pytest.approx(expected, rel=rel, abs=0), str(found)

    return assert_finds


@pytest.fixture(scope="session")
def assert_same_field():
    def assert_same_field(report, equations, points, tolerance):
        """As many terms, and the same derivative at `points`: for terms with a constant inside."""
        found, states = report.to_sympy(), [*map(sympy.Symbol, equations)]
        for state, formula in equations.items():
            both = [found[state], parse(formula, equations)]
            ours, truth = sympy.lambdify(states, both)(*np.transpose(points))
            assert np.linalg.norm(ours - truth) <= tolerance * np.linalg.norm(truth), str(found)
            assert len(sympy.Add.make_args(both[0])) == len(sympy.Add.make_args(both[1])), str(
                found
            )

    return assert_same_field


@pytest.fixture(scope="session")
def rate_of():
    def rate_of(quantity, report, low=0.1, high=50):
        """The cosine between the model's field and a quantity's gradient, far from any data."""
        quantity = parse(quantity, report.states)
        states = [*map(sympy.Symbol, report.states)]
        points = np.random.default_rng(0).uniform(low, high, (len(states), 200))
        gradient, field = (
            np.array([sympy.lambdify(states, entry)(*points) * np.ones(200) for entry in vector])
            for vector in ([quantity.diff(x) for x in states], report.to_sympy().values())
        )
        sizes = np.linalg.norm(gradient, axis=0) * np.linalg.norm(field, axis=0)
        return (gradient * field).sum(0) / sizes

    return rate_of
