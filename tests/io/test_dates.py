"""Dates keep their zone and their precision."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from jaxsid import DataError
from jaxsid.io.tables.table import read_table

# Over the change to summer time.
START = datetime(2024, 3, 30, 20, tzinfo=UTC)
HOURS = pd.date_range(START, periods=12, freq="h")


def table_of(times, **options):
    return read_table({"time": times, "x": np.sin(np.arange(len(times)))}, **options)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/St_Johns"])
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S%z",
        "%Y-%m-%dT%H:%M:%S.000%z[Some/Where]",
        "%Y-%m-%d %H:%M UTC%z",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%a %b %d %Y %H:%M:%S GMT%z",
        "%a %b %d %Y %H:%M:%S GMT%z (Local Time)",
        "%a, %d %b %Y %H:%M:%S %z",
        "%m/%d/%Y, %I:%M:%S %p GMT%z",
        "%d.%m.%Y %H:%M gmt %z",
    ],
)
def test_an_offset_is_ahead_of_greenwich(zone, form):
    table = table_of(HOURS.tz_convert(zone).strftime(form))
    np.testing.assert_array_equal(table.runs[0].ts, range(12))
    assert table.calendar == ("hours", START.timestamp())


def test_an_offset_may_be_short_or_absent():
    table = table_of([f"2024-03-31 {time}" for time in ("0:00 GMT", "2:00 GMT+1", "7:30 UTC+5:30")])
    np.testing.assert_array_equal(table.runs[0].ts, [0, 1, 2])


@pytest.mark.parametrize(
    ("zone", "names"), [("Europe/London", "GMT, BST"), ("Europe/Berlin", "CET, CEST")]
)
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M %Z", "%a %b %d %H:%M:%S %Z %Y"])
def test_a_change_of_a_named_zone_is_refused(zone, names, form):
    times = HOURS.tz_convert(zone).strftime(form)
    with pytest.raises(DataError, match=rf"row 5.*zone changes \({names}\)"):
        table_of(times)
    np.testing.assert_array_equal(table_of(times[5:]).runs[0].ts, range(7))


@pytest.mark.parametrize(
    "cells",
    [
        "2024-01-01 4:00|2024-01-01 9:00|2024-01-01 10:00",
        "2024-1-1 4:00:00|2024-1-1 9:00:00|2024-1-1 10:00:00",
        "2024/01/01T4:00|2024/01/01T9:00|2024/01/01T10:00",
        "2023-12-31 7:00 pm|2024-01-01|2024-01-01 1:00am",
        "Jan 1, 2024, 4:00\u202fAM|Jan 1, 2024, 9:00\u202fAM|Jan 1, 2024, 10:00\u202fAM",
        "1666-06-18 4:00|1666-06-18 9:00|1666-06-18 10:00",
    ],
)
def test_a_date_need_not_be_padded_or_recent(cells):
    np.testing.assert_array_equal(table_of(cells.split("|"), unit="hours").runs[0].ts, [0, 5, 6])


@pytest.mark.parametrize("cell", ["2024-13-01", "2024-02-30", "2024-01-03 25:00"])
def test_an_impossible_date_is_refused(cell):
    with pytest.raises(DataError, match=r"row 2.*not a date"):
        table_of(["2024-01-01", "2024-01-02", cell])


NANOSECONDS = 999_999_990 + 7 * np.arange(12)


@pytest.mark.parametrize(
    "form", ["2024-03-30T23:00:{:02}.{:09}Z", "30.03.2024 23:00:{:02},{:09}", "23:00:{:02}.{:09}"]
)
def test_written_nanoseconds_are_kept(form):
    table = table_of([form.format(*divmod(count, 10**9)) for count in NANOSECONDS])
    np.testing.assert_allclose(table.runs[0].ts, 7e-9 * np.arange(12), rtol=1e-7)


def test_stored_nanoseconds_are_kept():
    table = table_of(np.datetime64("2024-03-30T23:00", "ns") + NANOSECONDS)
    np.testing.assert_allclose(table.runs[0].ts, 7e-9 * np.arange(12), rtol=1e-7)
    table = table_of(NANOSECONDS.astype("timedelta64[ns]"))
    np.testing.assert_allclose(np.diff(table.runs[0].ts), 7e-9, rtol=1e-7)


@pytest.mark.parametrize(("step", "digits", "error"), [(7, 8, 0), (1 / 3000, 11, 2e-6)])
def test_day_numbers_keep_the_digits_that_are_written(read, step, digits, error):
    lines = [f"{45381.5 + i * step / 86400:.{digits}f},{np.sin(i)}" for i in range(12)]
    (run,) = read("\n".join(["date,x", *lines])).runs
    np.testing.assert_allclose(run.ts, step * np.arange(12), rtol=0, atol=error)


@pytest.mark.parametrize("kind", [int, str])
def test_nanoseconds_since_1970_are_counted_from_the_first(kind):
    table = table_of([kind(1_711_839_600 * 10**9 + count) for count in NANOSECONDS])
    np.testing.assert_array_equal(table.runs[0].ts, 7 * np.arange(12))
    assert "counted from 1711839600999999990" in table.notes[0]


@pytest.mark.parametrize(
    ("head", "form"), [("time", "%H:%M"), ("time", "%H%M"), ("date,time", "%Y-%m-%d,%H:%M")]
)
def test_replicates_may_pass_midnight(read, head, form):
    times = pd.date_range("2024-03-30 22:00", periods=16, freq="15min").repeat(3).strftime(form)
    values = np.random.default_rng(0).normal(size=48)
    table = read("\n".join([f"{head},x", *map("{},{}".format, times, values)]))
    np.testing.assert_array_equal(table.runs[0].ts, np.repeat(15 * np.arange(16), 3))
