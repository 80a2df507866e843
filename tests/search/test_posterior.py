"""The prior, and the doubt that the posterior leaves."""

import itertools

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import jaxsid
from jaxsid.models.families import monomials
from jaxsid.models.terms import Direction, Term
from jaxsid.search.prior import TermPrices, coefficient_widths
from jaxsid.search.score import correlation_time, inverse_or_nan

x, y = sympy.symbols("x y")
ALONG = Direction(((0, sympy.S.One),))
TERMS = [Term(function, ALONG, function.price) for function in monomials((x, y), 3, own=x)]
PRICES, PLACE = TermPrices(TERMS), {term.function.formula: i for i, term in enumerate(TERMS)}


def price(*formulas):
    return PRICES(np.array([[PLACE[formula] for formula in formulas]]))[0]


def test_a_power_is_likelier_beside_the_one_below():
    assert price(x, x**2) - price(x) < price(y, x**2) - price(y)
    assert price(x, x**2) < price(x, x**3)


@given(st.sets(st.sampled_from(range(len(TERMS))), min_size=1, max_size=5), st.randoms())
def test_the_price_of_a_set_does_not_depend_on_its_order(subset, random):
    orders = [sorted(subset), random.sample(sorted(subset), len(subset))]
    assert np.ptp(PRICES(np.array(orders))) < 1e-12


@pytest.mark.parametrize("paces", [(1.0, 1.0), (50.0, 0.2), (1e-6, 1e-7)])
def test_the_prior_of_a_coefficient_is_about_a_density(paces):
    def of_logarithm(log_size):
        width = coefficient_widths(np.exp(log_size), np.array(paces))
        return 2 * np.exp(log_size - width / 2) / np.sqrt(2 * np.pi)

    total = quad(of_logarithm, *(np.array([-20, 30]) - np.log(paces[0])))[0]
    assert total == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("memory", [0, 0.5, 0.8])
def test_the_correlation_time_is_that_of_an_autoregression(memory):
    kicks = np.random.default_rng(0).normal(0, np.sqrt(1 - memory**2), 20_000)
    series = np.array([*itertools.accumulate(kicks, lambda past, kick: memory * past + kick)])
    assert correlation_time(series) == pytest.approx((1 + memory) / (1 - memory), rel=0.2)


@pytest.mark.parametrize("count", [100, 1000])
def test_independent_errors_are_seldom_called_correlated(count):
    draws = np.random.default_rng(0).normal(size=(15_000, count))
    assert np.mean([correlation_time(draw) > 1 for draw in draws]) < 0.003


@pytest.mark.parametrize("zero", [0, 273.15, 101325])
def test_an_offset_keeps_the_degree_of_the_law(zero, measure):
    ts = np.linspace(0, 10, 100)
    report = jaxsid.identify(zero + measure({"x": "0.8*x - 0.08*x**2"}, [0.3], ts, 0.01), ts)
    assert report.to_sympy()["x"].as_poly(x).degree() == 2


def test_an_arc_near_a_limit_cycle_is_not_taken_for_a_centre(measure):
    cycle = {"x": "(1 - x**2 - y**2)*x - 2*y", "y": "2*x + (1 - x**2 - y**2)*y"}
    ts = np.linspace(0, 10, 150)
    report = jaxsid.identify(measure(cycle, [0.98, 0], ts, noise=0.03), ts, degree=3)
    assert "not-identifiable" in report.warnings


@pytest.mark.parametrize(("growth", "start"), [(0.2, 0.6), (0.4, 0.9), (0.5, 0.6), (0.7, 0.73)])
def test_process_noise_does_not_hide_a_limit_cycle_in_silence(growth, start, measure):
    cycle = {"x": f"({growth} - x**2 - y**2)*x - y", "y": f"x + ({growth} - x**2 - y**2)*y"}
    ts = np.linspace(0, 20, 200)
    report = jaxsid.identify(measure(cycle, [start, 0], ts, noise=0.05), ts, degree=3)
    cubic = any(rate.as_poly(x, y).total_degree() == 3 for rate in report.to_sympy().values())
    assert cubic or "not-identifiable" in report.warnings


def test_a_shorter_approximation_of_exact_data_still_follows_them(measure):
    ts = np.linspace(0, 10, 200)
    xs = measure({"x": "0.2*x**1.2*(1 - x) - 0.8*x*(1 - x)**1.2"}, [0.83], ts)
    report = jaxsid.identify(xs, ts)
    assert report.skill > 0.999 and len(report.outliers) < 20
    np.testing.assert_allclose(report.simulate(xs[0], ts), xs, atol=0.02)


def test_the_monomials_of_a_high_degree_have_their_divisors():
    highest = monomials((x,), 40)[-1]
    assert (highest.formula, highest.divisors) == (x**40, {x**39})


def test_a_short_transient_is_doubted_until_the_advised_run_settles_it(measure, assert_finds):
    law, ts = {"x": "0.8*x - 0.08*x**2"}, np.linspace(0, 6, 60)
    first = measure(law, [6.5], ts, noise=0.05)
    report = jaxsid.identify(first, ts)
    start = report.next_start()
    assert f"started at x = {start[0]:.3g}" in report.warnings["not-identifiable"]
    assert min(report.confidence["x"].values()) < 0.9
    _, lower, upper = report.simulate_band([1.0], ts)
    truth = measure(law, [1.0], ts)
    assert ((lower <= truth) & (truth <= upper)).all()

    start = report.next_start([(0.5, 12)])
    assert start[0] < 3
    again = jaxsid.identify([first, measure(law, start, ts, 0.01, seed=1)], ts)
    assert_finds(again, law, rel=0.05)
    assert again.warnings == {} and min(again.confidence["x"].values()) > 0.9


def test_the_chosen_model_has_the_least_score_of_those_printed(measure):
    ts = np.linspace(0, 20, 300)
    report = jaxsid.identify(measure({"x": "y", "y": "-x - 0.1*y"}, [1, 0], ts, 0.1), ts)
    gaps = [rival.score - report.score for rival in report.rivals]
    assert gaps and min(gaps) > 0
    assert all(f"{gap:+.1f}" in str(report) for gap in gaps)
    errors = sorted(error for row in report.standard_errors.values() for error in row.values())
    np.testing.assert_allclose(np.sort(np.sqrt(np.diag(report.covariance))), errors)


def test_a_singular_matrix_spoils_only_its_own_inverse():
    inverses = inverse_or_nan(np.array([[[2.0, 0], [0, 4]], [[1, -1], [-1, 1]]]))
    np.testing.assert_array_equal(inverses[0], np.diag([0.5, 0.25]))
    assert np.isnan(inverses[1]).all()
