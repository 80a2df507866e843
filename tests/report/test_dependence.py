import json

import jax
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.integrate import odeint

import jaxsid
from jaxsid.cli.app import app
from jaxsid.dependence.ranking import Ranking
from jaxsid.report.dependence_report import DependenceReport

TS = np.arange(3001) / 100
TERMS = ["x", "y", "z", "x*y", "x*z", "y*z"]
# Means over 20 starts, for the experiment in Figure 3 of Ma (2023). One start scatters by 0.2.
PAPER = [
    [0.40, 0.53, 0.21, 0.39, 0.36, 0.32],
    [0.93, 0.58, 0.79, 0.48, 1.18, 0.50],
    [0.54, 1.76, 0.46, 1.17, 0.29, 0.62],
]


def lorenz(start):
    def field(state, _):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    return odeint(field, start, TS, rtol=1e-9, atol=1e-9)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Lorenz's x and y, and a wave that has nothing to do with them."""
    monkeypatch.chdir(tmp_path)
    x, y, _ = lorenz([1, 1, 20]).T
    frame = pd.DataFrame({"t": TS, "x": x, "y": y, "$w_{": np.sin(3 * TS)})[::3]
    frame.to_csv("data.csv", index=False)
    return frame


def command(*flags):
    return CliRunner().invoke(app, ["dependence", "data.csv", *flags])


def test_reproduces_the_papers_lorenz_table(x64):
    dictionary, tables = jaxsid.Dictionary(TERMS, dim=3), []
    # Starts fill the attractor's box. Many of those near the origin spiral for most of the record.
    for start in np.random.default_rng(0).uniform([-15, -15, 5], [15, 15, 40], (20, 3)):
        xs = lorenz(start)
        tables.append(
            jaxsid.dependence(np.diff(xs, axis=0), jax.vmap(dictionary)(xs[:-1]), 3, False)
        )
    ranking = jaxsid.rank_terms(
        dictionary, jaxsid.Trajectory(TS, xs), key=jax.random.key(0), corrected=False
    )
    np.testing.assert_allclose(ranking.dependence, tables[-1], atol=1e-9)
    np.testing.assert_allclose(np.mean(tables, axis=0), PAPER, atol=0.15)


def test_text_json_and_picture_agree(table):
    found = json.loads(command("--json", "--plot", "bars.png").stdout)
    expected = jaxsid.dependence(np.diff(table.x), table.y[:-1].to_numpy())[0, 0]
    assert found["dependence"]["x"]["y"] == pytest.approx(float(expected), abs=1e-5)
    assert found["significant"]["x"]["y"]
    assert not found["significant"]["$w_{"]["x"]
    with open("bars.png", "rb") as picture:
        assert picture.read(4) == b"\x89PNG"
    text = command().stdout
    assert "minus the copula entropy" in " ".join(text.split())
    assert f"{expected:.2f}*" in text
    assert "Warning" not in text


def test_smoothing_uncovers_what_noise_hides(table):
    table[["x", "y"]] += 2 * np.random.default_rng(0).normal(size=(len(table), 2))
    raw, smoothed = (jaxsid.dependence_report(table, smooth=flag) for flag in (False, True))
    assert "differences of x, y look like noise" in raw.notes[-1]
    assert smoothed.ranking.dependence[0, 1] > raw.ranking.dependence[0, 1] + 0.2


def test_no_difference_spans_two_runs_or_a_missing_value(table):
    table.iloc[5, 1] = np.nan
    with pytest.raises(jaxsid.DataError, match=r"'x' is missing or NaN at t = 0\.15"):
        jaxsid.dependence_report(table)
    report = jaxsid.dependence_report([table[:503], table[500:]], skip_missing=True)
    assert report.ranking.rows == 502 + 500 - 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--terms", "log(x)"], "log(x) is not finite"),
        (["--terms", "x/(K + x)"], "'K' is no column"),
        (["--degree", "0"], "no candidate"),
        (["--degree", "60"], "entries"),
        (["--plot", "data.csv"], "will not be overwritten"),
    ],
)
def test_bad_options_are_named(table, flags, message):
    result = command(*flags)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("rows", "value", "message"), [(99, np.inf, "inf"), (12, 0, "at least 20")]
)
def test_bad_files_are_named(table, rows, value, message):
    table.iloc[5, 1] = value
    table[:rows].to_csv("data.csv", index=False)
    result = command()
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_large_table_fits_the_terminal_and_loses_no_entry():
    states = tuple(f"state\x1b{i}" + "long" * i for i in range(14))
    values = 10 + np.arange(14 * 30).reshape(14, 30) / 100
    terms = tuple("term" * (i + 1) for i in range(30))
    text = str(DependenceReport(states, terms, Ranking(values, 0 * values, 99), False, True, ()))
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert all(f"{value:.2f}*" in text for value in values.ravel())
