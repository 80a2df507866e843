"""The real search, from a file to a report, on the command line and as an estimator."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from click.testing import CliRunner
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_score

import jaxsid
from jaxsid.cli.app import app

SAMPLE = Path(__file__).parents[1] / "examples" / "predator_prey.csv"
# The rates from which the sample was simulated.
TRUTH = {
    "prey": {"prey": 1.1, "predator*prey": -0.04},
    "predator": {"predator": -0.8, "predator*prey": 0.02},
}


@pytest.fixture(scope="module")
def table():
    return pd.read_csv(SAMPLE)


@pytest.fixture(scope="module")
def estimator(table):
    return jaxsid.Estimator(degree=2).fit(table)


def test_the_command_finds_the_terms_and_agrees_with_python(estimator, tmp_path):
    data = shutil.copy(SAMPLE, tmp_path)
    arguments = [
        "identify",
        data,
        "--degree",
        "2",
        "--json",
        "--save",
        str(tmp_path / "model.json"),
    ]
    printed = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    for state, expected in TRUTH.items():
        found = sympy.sympify(printed["equations"][state]).as_coefficients_dict()
        assert {str(term): value for term, value in found.items()} == pytest.approx(
            expected, rel=0.02
        )
        assert set(printed["standard_errors"][state]) == set(expected)
    assert printed["warnings"] == {}
    assert printed["equations"] == estimator.report_.to_dict()["equations"]
    assert jaxsid.load(tmp_path / "model.json").to_dict() == printed


def test_a_given_invariant_is_listed_once_and_as_given(table):
    formula = "prey - 40*log(prey) + 2*predator - 55*log(predator)"
    report = jaxsid.identify(table, invariant=formula, degree=2)
    assert report.invariants == [sympy.sympify(formula)]
    assert "Conserved (given)" in str(report)


def test_predict_gives_the_derivative(estimator):
    expected = [[1.1 * 10 - 0.04 * 500, 0.02 * 500 - 0.8 * 50]]
    np.testing.assert_allclose(estimator.predict([[10, 50]]), expected, rtol=0.03)
    shuffled = pd.DataFrame({"predator": [50], "time": [0], "prey": [10]})
    np.testing.assert_allclose(estimator.predict(shuffled), expected, rtol=0.03)


def test_the_score_falls_on_data_from_another_system(estimator, table):
    assert estimator.score(table) > 0.98
    assert estimator.score(table.assign(time=table["time"] / 2)) < 0.8


def test_cross_validation_splits_the_times_with_the_rows(table):
    xs, ts = table[["prey", "predator"]].to_numpy(), table["time"].to_numpy()
    scores = cross_val_score(jaxsid.Estimator(degree=2), xs, ts, cv=KFold(2), error_score="raise")
    assert scores.min() > 0.95


def test_a_clone_has_the_parameters_and_no_fit(estimator):
    copy = clone(estimator).set_params(order=2)
    assert copy.get_params() == estimator.get_params() | {"order": 2}
    with pytest.raises(jaxsid.DataError, match="call fit first"):
        copy.predict([[1, 1]])
    with pytest.raises(jaxsid.DataError, match="'threshold' is none of the parameters"):
        copy.set_params(threshold=0.1)


def test_predict_takes_a_list_of_runs(estimator, table):
    first, second = estimator.predict([table[:5], table[5:]])
    np.testing.assert_array_equal(np.concatenate([first, second]), estimator.predict(table))


def test_a_switched_input_is_held_unless_that_is_forbidden():
    ts = np.arange(200) / 4
    heater = 2.0 * (ts % 14 < 6)
    # x' = u - x/2 exactly, for an input that keeps its value over each step.
    decay = np.exp(-1 / 8)
    x = lfilter([0, 2 * (1 - decay)], [1, -decay], heater)
    frame = pd.DataFrame(
        {"t": ts, "x": x + np.random.default_rng(0).normal(0, 0.005, 200), "u": heater}
    )
    report = jaxsid.identify(frame, inputs=["u"], degree=1)
    found = {str(k): v for k, v in report.to_sympy()["x"].as_coefficients_dict().items()}
    assert found == pytest.approx({"u": 1, "x": -0.5}, rel=0.005)
    assert "held between samples" in str(report)
    assert "held" not in str(jaxsid.identify(frame, inputs=["u"], degree=1, hold=False))
    assert "u moves in steps" in str(jaxsid.identify(frame, degree=2))


def test_a_function_is_followed_between_the_samples():
    ts = np.arange(60) / 5
    # x' = 5 sin(12 t) - x, which the data sample 2.6 times in a period.
    x = np.exp(-ts) + (np.sin(12 * ts) - 12 * np.cos(12 * ts)) / 29
    x += np.random.default_rng(0).normal(0, 0.002, 60)
    x[30] += 3
    inputs = {"u": lambda t: np.sin(12 * t)}
    report = jaxsid.identify(x, ts, inputs=inputs, equations={"x": "g*u - a*x"})
    assert report.constants == pytest.approx({"g": 5, "a": 1}, rel=0.02)
    assert report.estimates[0].shape == (60, 1)
    assert [outlier.time for outlier in report.outliers] == [6]


def test_a_function_is_not_hidden_by_the_module_of_its_name():
    script = "import jaxsid.identify, jaxsid.dependence.ranks, jaxsid as j;"
    script += "assert callable(j.identify) and callable(j.dependence) and j.systems.lorenz"
    subprocess.run([sys.executable, "-c", script], check=True)
