"""The data frames of every library are read alike, by their names."""

from datetime import date, timedelta
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxsid
from jaxsid.io.inputs import name_inputs
from jaxsid.io.records import read_records
from jaxsid.io.tables.table import read_table

TS = np.arange(40) / 4
X, Y = np.sin(TS), 2 + np.cos(TS)


@pytest.fixture(
    params=[
        pd.DataFrame,
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        pa.record_batch,
    ],
    ids=["pandas", "pandas on arrow", "polars", "lazy polars", "pyarrow", "record batch"],
)
def frame(request):
    return request.param


def test_columns_are_taken_by_name(frame):
    for ts, data in [(TS, frame({"y": Y, "x": X})), (None, [frame({"y": Y, "t": TS, "x": X})] * 2)]:
        records = read_records(data, ts, names=["x", "y"])
        np.testing.assert_array_equal(records.runs[-1].ts, TS)
        np.testing.assert_array_equal(records.runs[-1].xs, np.c_[X, Y])


def test_nulls_labels_switches_and_decimals(frame):
    columns = {
        "run": ["a", None, "b", "b"],
        "day": [date(2024, 2, 28) + timedelta(days) for days in (0, 2, 0, 3)],
        "count": [5, None, 7, 9],
        "valve": [True, None, False, True],
        "mass": [Decimal(text) for text in ("1.250", "2.500", "3.125", "4.000")],
    }
    first, second = read_table(frame(columns), names=["count", "valve", "mass"]).runs
    np.testing.assert_array_equal([first.ts, second.ts], [[0, 2], [0, 3]])
    np.testing.assert_array_equal(first.xs, [[5, 1, 1.25], [np.nan, np.nan, 2.5]])
    np.testing.assert_array_equal(second.xs, [[7, 0, 3.125], [9, 1, 4]])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_dates_keep_their_zone_and_nanoseconds(convert):
    start = pd.Timestamp("2024-03-31 00:59:59.999999900Z")
    steps = pd.to_timedelta(30 * np.arange(40), "ns")
    dates = (start + steps).tz_convert("Europe/Berlin")
    tables = [read_table(convert(pd.DataFrame({"time": ts, "x": X}))) for ts in (dates, steps)]
    for table in tables:
        np.testing.assert_allclose(table.runs[0].ts, 3e-8 * np.arange(40), rtol=1e-7)
    assert tables[0].calendar.origin == pytest.approx(start.timestamp(), rel=0, abs=1e-6)


def test_a_series_keeps_its_name():
    assert read_records(pl.Series("level", X), TS).names == ("level",)
    assert read_records(pd.Series(X, pd.Index(TS, name="t"), name="level")).names == ("level",)
    assert read_records({"t": pl.Series(TS), "a": pa.chunked_array([X])}).names == ("a",)
    np.testing.assert_array_equal(read_records(pl.Series(X), pl.Series(TS)).runs[0].xs[:, 0], X)


def test_pandas_may_have_a_name_twice():
    table = read_table(pd.DataFrame(np.c_[TS, X, TS, Y], columns=["t", "x", "t", "y"]))
    np.testing.assert_array_equal(table.runs[0].xs, np.c_[X, Y])


def test_inputs_keep_their_names(frame):
    sources = name_inputs(frame({"valve": Y, "pump": X}))
    assert list(sources) == ["valve", "pump"]
    np.testing.assert_array_equal(sources["pump"], X)


def test_an_estimator_predicts_by_name(frame):
    estimator = jaxsid.Estimator()
    model = jaxsid.Equations({"x": "y", "y": "u - 4*x"}, inputs=["u"])
    estimator.report_ = SimpleNamespace(model=model, states=model.states)
    data, expected = frame({"y": Y, "x": X}), np.c_[Y, TS - 4 * X]
    np.testing.assert_allclose(estimator.predict(data, frame({"u": TS})), expected, atol=1e-5)
    np.testing.assert_allclose(estimator.predict([data], [TS])[0], expected, atol=1e-5)


def test_dependence_is_reported_by_name():
    columns = {"y": np.repeat(Y, 2), "t": np.repeat(TS, 2), "x": np.repeat(X, 2)}
    columns["x"] += 1e-3 * np.random.default_rng(0).normal(size=80)
    report = jaxsid.dependence_report(pl.DataFrame(columns), names=["x", "y"])
    expected = jaxsid.dependence_report(np.c_[columns["x"], columns["y"]], columns["t"])
    assert report.ranking.rows == 39
    np.testing.assert_array_equal(report.ranking.dependence, expected.ranking.dependence)
