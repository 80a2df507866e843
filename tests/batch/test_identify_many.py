"""`identify_many` on data from SciPy. Most batches have one shape, and share a compilation."""

import io
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.integrate import odeint

import jaxsid
from jaxsid.cli.app import app

pytestmark = pytest.mark.slow
TS = np.linspace(0, 16, 200)
RATES = np.random.default_rng(0).uniform(0.7, 1.3, (40, 2))
PREDATION = ["x in x'", "x*y in x'", "y in y'", "x*y in y'"]
HOPF = [f"{term} in x'" for term in ("x", "y", "x**3", "x*y**2")]
HOPF += [f"{term} in y'" for term in ("x", "y", "x**2*y", "y**3")]


def measured(field, starts, settings, share=0.05):
    runs = zip(starts, settings, strict=True)
    xs = np.array([odeint(field, start, TS, (each,), rtol=1e-10) for start, each in runs])
    return xs + share * xs.std(1, keepdims=True) * np.random.default_rng(1).normal(size=xs.shape)


def hopf(count):
    mus = np.linspace(-0.3, 0.8, count)

    def field(s, _, mu):
        return (mu - s @ s) * s + [-s[1], s[0]]

    return mus, measured(field, np.tile([1.5, 0], (count, 1)), mus)


def has_exactly(table, terms):
    found = table.filter(regex="^(?!error).* in ") != 0
    return (found == found.columns.isin(terms)).all(axis=1) & ({*terms} <= {*found})


@pytest.fixture(scope="module")
def records():
    return measured(lambda s, _, k: s * (s[::-1] - k) * [-1, 1], np.tile([3, 1], (40, 1)), RATES)


@pytest.fixture(scope="module")
def reports(records):
    return jaxsid.identify_many(records, TS, degree=3)


def test_the_table_has_the_terms_with_honest_errors_and_the_noise(records, reports):
    table = reports.to_dataframe()
    assert has_exactly(table, PREDATION).all()
    assert (table["warnings"] != "").sum() <= 2
    truth = np.c_[RATES[:, 0], -np.ones(40), -RATES[:, 1], np.ones(40)]
    scores = (table[PREDATION] - truth) / table[[f"error of {n}" for n in PREDATION]].to_numpy()
    assert 0.75 < np.sqrt((scores**2).to_numpy().mean()) < 1.3
    assert np.median(table["noise of x"] / records[..., 0].std(1)) == pytest.approx(0.05, rel=0.05)


def test_a_report_is_its_row_and_agrees_with_identify(records, reports, tmp_path):
    report, row = reports[-1], reports.to_dataframe().iloc[-1]
    alone = jaxsid.identify(records[-1], TS, degree=3)
    for state, formula in report.to_sympy().items():
        for term, value in formula.as_coefficients_dict().items():
            name, error = f"{term} in {state}'", report.standard_errors[state][str(term)]
            assert (float(value), error) == pytest.approx(
                (row[name], row[f"error of {name}"]), 1e-3
            )
            assert abs(alone.to_sympy()[state].as_coefficients_dict()[term] - value) < error / 2
    assert report.noise["y"] == pytest.approx(row["noise of y"])
    report.save(tmp_path / "last.json")
    assert str(jaxsid.load(tmp_path / "last.json")) == str(report)
    assert np.std(report.simulate(report.start, TS) - records[-1]) < 0.07


def test_unequal_lengths_uneven_steps_and_gaps(records):
    rng = np.random.default_rng(2)
    rows = [np.sort(rng.choice(200, count, False)) for count in (200, 170, 120, 90)]
    rows.append(np.r_[:70, 130:200])
    holed = np.where(rng.random(records.shape) < 0.1, np.nan, records)
    parts = [xs[kept] for xs, kept in zip(holed, rows, strict=False)]
    table = jaxsid.identify_many(parts, [TS[kept] for kept in rows], degree=3).to_dataframe()
    assert has_exactly(table, PREDATION).all()
    np.testing.assert_allclose(table["x in x'"], RATES[:5, 0], rtol=0.06)


def test_a_bad_record_fails_alone(records, reports):
    mixed = jaxsid.identify_many([records[0, :3], records[1], 1e200 * records[2]], TS[1], degree=3)
    short, good, huge = mixed
    assert (bool(short), bool(good), bool(huge)) == (False, True, False)
    assert "not finite" in mixed.to_dataframe()["error"][2]
    with pytest.raises(jaxsid.DataError, match="Record 0 failed: too few samples"):
        short.to_sympy()
    np.testing.assert_allclose(good.model.parameters, reports[1].model.parameters, rtol=1e-6)


def test_what_is_wrong_or_undecided_has_a_warning(records):
    spiked, rng = records[0].copy(), np.random.default_rng(3)
    spiked[[20, 90, 150], 0] += [1, -2, 5]
    forced = measured(lambda s, t, k: [s[1], np.sin(k * t) - s[0] - s[1] / 5], [[1, 0]], [2.3])[0]
    circle = np.c_[np.cos(TS), np.sin(TS)] + 0.02 * rng.normal(size=(200, 2))
    batch = [spiked, forced, circle, rng.normal(size=(200, 2))]
    kinds = ["poor-fit", "poor-fit", "not-identifiable", "no-forecast-skill"]
    reports = jaxsid.identify_many(batch, TS, degree=3)
    for kind, report, listed in zip(
        kinds, reports, reports.to_dataframe()["warnings"], strict=True
    ):
        assert kind in listed.split()
        assert kind in report.warnings
    assert TS[90] in [outlier.time for outlier in reports[0].outliers]


def test_shared_terms_settle_what_no_single_record_can():
    mus, xs = hopf(40)
    alone = jaxsid.identify_many(xs, TS, degree=3).to_dataframe()
    wrong = ~has_exactly(alone, HOPF)
    assert (alone["warnings"][wrong] == "").sum() <= 2 < wrong.sum()
    reports = jaxsid.identify_many(xs, TS, degree=3, shared_terms=True)
    table = reports.to_dataframe()
    assert has_exactly(table, HOPF).all()
    assert (np.abs(table["x in x'"] - mus) < 4 * table["error of x in x'"]).all()
    assert reports[-1].size == 8


def test_denoising_does_not_call_undecided_terms_ok(x64):
    model = jaxsid.Unstructured(jaxsid.Polynomial(2, 3))
    fits = jaxsid.fit_many(model, jaxsid.Trajectory(TS, hopf(40)[1]))
    truth = np.zeros((10, 2), bool)
    truth[[1, 2, 6, 8], 0] = truth[[1, 2, 7, 9], 1] = True
    right = ((fits.model.coefficients != 0) == truth).all((1, 2))
    assert (fits.ok & right).sum() >= 20
    assert (fits.ok & ~right).sum() <= 3 < (fits.result == jaxsid.Result.ambiguous).sum()


def test_the_command_fits_each_run_of_a_file_or_each_file(records, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = ["=1+1", "north"]
    frames = [pd.DataFrame({"t": TS, "x": xs[:, 0], "y": xs[:, 1]}) for xs in records[:2]]
    pd.concat(frames, keys=labels, names=["lake"]).droplevel(1).to_csv("all.csv")
    frames[1].to_csv("one.csv", index=False)

    def run(*arguments):
        result = CliRunner().invoke(app, ["identify", "--each", "--degree", "3", *arguments])
        assert result.exit_code == 0, result.output
        return io.StringIO(result.stdout)

    table = pd.read_csv(run("all.csv", "--run", "lake"), index_col=0)
    assert table.index.tolist() == ["'=1+1", "north"]
    np.testing.assert_allclose(table["x in x'"], RATES[:2, 0], rtol=0.03)
    files = pd.read_json(run("one.csv", "none.csv", "--json"))
    assert files["x in x'"][0] == pytest.approx(table["x in x'"]["north"])
    assert "none.csv: cannot be read" in files["error"][1]


def test_positions_with_an_input_and_a_suggested_term():
    def pendulum(s, t, k):
        return [s[1], np.cos(1.7 * t) - k * np.sin(s[0]) - 0.2 * s[1]]

    angles = measured(pendulum, np.tile([2.5, 0], (4, 1)), 1 + RATES[:4, 0], 0.02)[..., :1]
    known = dict(order=2, degree=1, terms=["sin(x)"], inputs={"u": np.cos(1.7 * TS)})
    table = jaxsid.identify_many(angles, TS, **known).to_dataframe()
    assert has_exactly(table, ["x_t in x'", "sin(x) in x_t'", "x_t in x_t'", "u in x_t'"]).all()
    np.testing.assert_allclose(table["sin(x) in x_t'"], -1 - RATES[:4, 0], rtol=0.03)


def test_a_structure_keeps_its_form():
    def pendulum(s, _, k):
        return [s[1], -np.sin(s[0]) - k * s[1]]

    xs = measured(pendulum, np.tile([2.5, 0], (4, 1)), RATES[:4, 0] / 5)
    structure = jaxsid.Dissipative("y**2/2 - cos(x)", jaxsid.Polynomial(2, 1))
    table = jaxsid.identify_many(xs, TS, structure=structure).to_dataframe()
    assert has_exactly(table, ["y in x'", "sin(x) in y'", "y in y'"]).all()
    np.testing.assert_allclose(table["y in x'"], -table["sin(x) in y'"])
    np.testing.assert_allclose(table["y in y'"], -RATES[:4, 0] / 5, rtol=0.05)


def test_two_devices_with_chunks_give_the_table_of_one(records, reports, tmp_path):
    np.save(tmp_path / "records.npy", records[:5])
    script = (
        "import jaxsid, numpy as np; ts = np.linspace(0, 16, 200); "
        "print(jaxsid.identify_many(np.load('records.npy'), ts, degree=3, chunk=2).to_csv())"
    )
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    text = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    table = pd.read_csv(io.BytesIO(text))
    np.testing.assert_allclose(table[PREDATION], reports.to_dataframe()[PREDATION][:5], rtol=1e-6)
