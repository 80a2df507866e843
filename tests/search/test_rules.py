"""The thresholds of the search and of the checks, each on both sides."""

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from jaxsid.data.experiment import Experiment, host_record
from jaxsid.diagnostics.identifiability import Disagreement
from jaxsid.diagnostics.residuals import Checks, Flaw
from jaxsid.models.space import Knowledge
from jaxsid.search.excerpt import Excerpt
from jaxsid.search.forecast import longest_stretch, swing
from jaxsid.search.multistart import start_of
from jaxsid.search.posterior import posterior_of
from jaxsid.search.search import first_descent
from jaxsid.search.stepwise import Pool
from jaxsid.search.survey.remainder import Remainder, ridge_posterior
from jaxsid.search.validate import Validation
from jaxsid.search.variants import Sensors, other_noises

# The search itself runs in float64, and with NumPy's warnings off.
pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
TS = np.linspace(0, 30, 240)


def experiment(ts, xs):
    xs = np.reshape(xs, (len(ts), -1))
    return Experiment(host_record(ts, xs), ("x", "y")[: xs.shape[1]], (), {})


def fitted(ts, xs, degree=1):
    with jax.enable_x64(True), np.errstate(all="ignore"):
        return first_descent(experiment(ts, xs), Knowledge(degree=degree))


@pytest.fixture(scope="module")
def right(measure):
    return fitted(TS, measure({"x": "y", "y": "-x - 0.1*y"}, [1, 0], TS, noise=0.03))


@pytest.fixture(scope="module")
def wrong(measure):
    """A linear model of a relaxation oscillator."""
    return fitted(TS, measure({"x": "y", "y": "-x + 2*y*(1 - x**2)"}, [2, 0], TS, noise=0.01))


def test_only_a_wrong_model_is_imperfect(right, wrong):
    assert not (right.imperfect or right.loose.any() or right.correlated or right.long)
    assert wrong.imperfect and wrong.loose[1] and wrong.correlated


def test_a_record_is_coarsened_for_a_long_model_that_is_still_wrong(right, wrong, monkeypatch):
    assert Pool([wrong]).temperature == 1
    monkeypatch.setattr(type(wrong), "usual_terms", 0)
    assert Pool([right]).temperature == 1
    assert Pool.least_worth <= wrong.problem.rows / Pool([wrong]).temperature < Pool.worth


def test_only_a_wrong_model_is_validated_by_shooting(right, wrong):
    due = [Validation().is_due(Pool([fit]), posterior_of(Pool([fit]))) for fit in (right, wrong)]
    assert due == [False, True]


def test_shots_are_as_long_as_forecasts_are_useful(right, wrong):
    assert Validation().horizon(right) == longest_stretch(right.problem)
    assert Validation(useful=1e-3).horizon(wrong) == swing(wrong.problem)
    assert Validation(useful=10).horizon(wrong) == longest_stretch(wrong.problem)


def test_sensors_are_suspected_only_where_the_record_can_tell(right, wrong):
    assert Sensors().are_suspect(wrong) and not Sensors().are_suspect(right)
    assert not Sensors(least_samples=len(TS) + 1).are_suspect(wrong)
    assert not Sensors(most_states=3).are_suspect(wrong)


def test_plain_noise_suggests_no_other(right):
    assert [*other_noises(right)] == []
    assert next(other_noises(right, bar=-np.inf)).point.noise.tails is not None


def test_the_checks_fault_a_wrong_model_unless_its_errors_are_a_solvers(right, wrong):
    assert Checks().poor_fit(right, 0.01, "t") is None
    assert "those of y depend on" in Checks().poor_fit(wrong, 0.1, None)
    assert Checks(exact=0.2).poor_fit(wrong, 0.1, "t") is None


def test_a_flaws_surprise_allows_for_its_tries_and_its_background():
    # With two degrees of freedom, the chance of a χ² above s is exp(−s/2).
    assert Flaw(40, 2, 1, "").surprise() == pytest.approx(20)
    assert Flaw(40, 2, np.e, "", background=2).surprise(inflation=2) == pytest.approx(4)
    assert Flaw(np.nan, 2, 1, "").surprise() == -np.inf


@pytest.mark.parametrize(
    ("gap", "part", "differs"), [(0.15, 0.15, True), (0.05, 1, False), (100, 0.05, False)]
)
def test_fields_disagree_by_a_tenth_in_a_tenth_of_the_box(gap, part, differs):
    own = np.ones((1, 100))
    assert Disagreement().between(own, own + gap * (np.arange(100) < 100 * part)) == differs


@pytest.mark.parametrize(("speed", "stride"), [(1, 1), (0.025, 4), (1e-3, 10)])
def test_an_excerpt_is_thinned_to_ten_samples_a_radian(speed, stride):
    ts = np.arange(4000.0)
    problem = start_of(experiment(ts, np.sin(0.99 * speed * ts)), Knowledge()).problem
    assert Excerpt(samples=2000).of(problem) is None
    kept = Excerpt(samples=400).of(problem).trajectory.ts
    assert len(kept) == 400 and np.median(np.diff(kept)) == stride and kept[-1] == ts[-1]


def test_a_pause_does_not_change_the_pace_of_a_record():
    ts = np.r_[np.arange(200), 50_000 + np.arange(200)] / 10
    problem = start_of(experiment(ts, np.sin(2 * ts)), Knowledge()).problem
    assert problem.rate == pytest.approx(2, rel=0.05)


def test_the_evidence_for_a_remainder_is_that_of_a_gaussian_process():
    rng, deviations = np.random.default_rng(0), np.array([0.3, 2.0])
    design, target = rng.normal(size=(12, 3)), rng.normal(size=12)
    gram = np.c_[design, target].T @ np.c_[design, target]

    def kernel(more):
        scaled = design * np.r_[1e4, more]
        return scaled @ scaled.T + np.eye(12)

    both = [multivariate_normal(cov=kernel(more)).logpdf(target) for more in (deviations, [0, 0])]
    score, mean, _ = ridge_posterior(gram, 1, deviations)
    assert score - ridge_posterior(gram, 1, np.zeros(0))[0] == pytest.approx(
        -2 * (both[0] - both[1]), abs=1e-4
    )
    expected = np.r_[1e4, deviations] ** 2 * (np.linalg.solve(kernel(deviations), target) @ design)
    np.testing.assert_allclose(mean, expected, rtol=1e-4)


def test_a_remainder_is_likely_only_where_the_terms_have_left_one_out(measure):
    ts = np.linspace(0, 6, 100)

    def share(law, **fields):
        fit = fitted(ts, measure({"x": law}, [2.0], ts, noise=0.003))
        # Without process noise to hide it in.
        noise = fit.point.noise._replace(process=0 * fit.point.noise.process)
        fit = fit.refit(fit.values, fit.point._replace(noise=noise))
        return 1 - 1 / (1 + sum(each.odds for each in Remainder(**fields).of(fit)))

    prior = Remainder.odds / (1 + Remainder.odds)
    assert share("1 - x") < prior / 2 and share("1 - x + 0.3*sin(2*x)") > 1.5 * prior
    # The data can say nothing about a remainder that is too small to show.
    assert share("1 - x", sizes=(1e-9,)) == pytest.approx(prior)
