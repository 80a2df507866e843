"""Every row is used, or counted in the summary."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsid import DataError
from jaxsid.io.records import read_records
from jaxsid.io.tables.table import read_table

TS = np.arange(12) / 2
BODY = np.column_stack([TS, np.sin(TS) + 2, np.cos(TS)]).round(4)
LINES = [",".join(map(str, row)) for row in BODY]


def written(rows, separator=",", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **dialect).writerows(rows)
    return text.getvalue()


def samples(table):
    return np.concatenate([np.column_stack([run.ts, run.xs]) for run in table.runs])


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    "labels",
    [("control", "#1", "#2"), ("#1", "#2"), ("# 1", "# 2"), ("%low", "!b", "c"), ("#A", "//b")],
)
def test_a_label_may_begin_like_a_comment(read, labels, separator):
    rows = [["run", "t", "x", "y"], *([label, *row] for label in labels for row in BODY)]
    table = read("# made on day 3 of 5\n" + written(rows, separator))
    assert len(table.runs) == len(labels)
    np.testing.assert_array_equal(samples(table), np.tile(BODY, (len(labels), 1)))
    assert "skipped" not in table.notes[0]


@pytest.mark.parametrize("mark", ["#", "# ", "%", "// "])
@pytest.mark.parametrize("label", ["", "a,"])
def test_a_row_that_is_struck_out_is_counted(read, mark, label):
    lines = [mark * (i in (0, 5)) + label + line for i, line in enumerate(LINES)]
    table = read("\n".join(["dish," * bool(label) + "t,x,y", *lines]))
    np.testing.assert_array_equal(samples(table), np.delete(BODY, [0, 5], axis=0))
    assert "skipped 2 lines (2, 7)" in table.notes[0]


@given(st.lists(st.text('#%!/-=\n",; a1', max_size=8), min_size=12, max_size=12), st.booleans())
def test_no_quoted_note_hides_a_row(tmp_path_factory, notes, first):
    rows = [["t", "x", "y"], *BODY.tolist()]
    notes = ["note", *(note + " ok" for note in notes)]
    rows = [[note, *row] if first else [*row, note] for note, row in zip(notes, rows, strict=True)]
    path = tmp_path_factory.mktemp("table") / "data.csv"
    path.write_text(written(rows, quoting=csv.QUOTE_NONNUMERIC), newline="")
    np.testing.assert_array_equal(samples(read_table(path)), BODY)


@pytest.mark.parametrize(("struck", "count"), [("# b", 12), ("#S5", 1)])
def test_a_run_or_a_sample_may_be_struck_out_with_its_label(read, struck, count):
    lines = [*(f"a,{line}" for line in LINES), *(f"{struck},{line}" for line in LINES[:count])]
    table = read("\n".join(["run,t,x,y", *lines]))
    np.testing.assert_array_equal(samples(table), BODY)
    assert f"skipped {count} line" in table.notes[0]


def test_a_quotation_mark_in_a_comment_opens_nothing(read):
    table = read("\n".join(["t,x,y", *LINES[:4], '# pipe,"5 inch', *LINES[4:]]))
    np.testing.assert_array_equal(samples(table), BODY)


def test_rows_between_stray_quotes_are_counted(read):
    lines = [line + "," + '"' * (i in (3, 8)) for i, line in enumerate(LINES)]
    assert "5 lines inside quotes, from line 6" in read("\n".join(["t,x,y,note", *lines])).notes[0]


@pytest.mark.parametrize("line", ["restarted", "t,x,y,note", ",,,lid opened", "NA,NA,NA,", "# a"])
def test_a_row_without_a_sample_is_counted(read, line):
    table = read("\n".join(["t,x,y,note", *LINES[:4], line, *LINES[4:]]))
    np.testing.assert_array_equal(samples(table), BODY)
    assert "skipped 1 line (6)" in table.notes[0]


def test_a_total_under_the_labels_is_a_footer(read):
    table = read("\n".join(["run,t,x,y", *(f"a,{line}" for line in LINES), "Total,,25,3"]))
    np.testing.assert_array_equal(samples(table), BODY)
    assert "skipped 1 line (14)" in table.notes[0]


def test_a_value_of_no_variable_is_counted(read):
    lines = [f"{t},x,{x}\n{t},{'y' * int(t != 1)},{y}" for t, x, y in BODY]
    assert "skipped 1 line (7)" in read("\n".join(["t,species,count", *lines])).notes[0]


def test_the_first_line_counts_the_rows_of_all_tables():
    frame = pd.DataFrame(np.insert(BODY, 3, np.nan, axis=0), columns=["t", "x", "y"])
    for count in (2, 5):
        notes = read_records([frame[: 13 - i] for i in range(count)]).notes
        assert f"skipped {count} rows" in notes[0]


@pytest.mark.parametrize("shape", ["file", "dict", "array", "long", "newest first"])
def test_every_replicate_is_a_sample(tmp_path, shape):
    ts = np.array([0.0, 0, 0, 12, 12, 25, 45, 45, 45])
    xs = np.array([[5, 5, 5.2, 4.1, 3.9, 3.3, 2.6, 2.5, 2.7], [0, 0.1, 0, 1, 1, 2, 3, 2.8, 3.1]]).T
    frame = pd.DataFrame({"t": ts, "x": xs[:, 0], "y": xs[:, 1]})
    frame.to_csv(tmp_path / "data.csv", index=False)
    records = read_records(
        *{
            "file": [tmp_path / "data.csv"],
            "dict": [frame.to_dict("list")],
            "array": [xs, ts],
            "long": [frame.melt("t")],
            "newest first": [frame[::-1]],
        }[shape]
    )
    np.testing.assert_array_equal(np.c_[records.runs[0].ts, records.runs[0].xs], frame)
    assert "5 samples at the time of the one before" in records.notes[0]


@given(st.integers(0, 1000), st.integers(2, 4), st.sampled_from([0.001, 0.03, 0.3]))
def test_scattered_replicates_are_not_taken_for_rounded_times(seed, count, noise):
    ts = np.repeat(np.arange(30.0), count)
    xs = np.exp(-ts / 10) + noise * np.random.default_rng(seed).normal(size=ts.size)
    np.testing.assert_array_equal(samples(read_table({"t": ts, "x": xs})), np.c_[ts, xs])


def test_rounded_times_are_refused_as_replicates():
    ts = np.arange(200) / 4
    with pytest.raises(DataError, match=r"repeated at row 1.*rounded.*ts="):
        read_table({"t": np.floor(ts), "x": np.sin(ts / 3)})


@pytest.mark.parametrize(
    ("ts", "heater"),
    [
        ([0, 1, 2, 2, 3, 4], [0, 0, 0, 50, 50, 50]),
        ([0, 10, 10, 20, 20, 30, 30, 40], [0, 0, 50, 50, 0, 0, 50, 50]),
    ],
)
def test_a_step_that_is_logged_twice_keeps_both_rows(ts, heater):
    columns = {"t": ts, "T": np.sqrt(ts), "heater": heater}
    np.testing.assert_array_equal(samples(read_table(columns)), pd.DataFrame(columns))


def test_a_duplicate_row_is_merged_and_counted(read):
    text = "\n".join(["t,x,y", *LINES[:5], *LINES[4:]])
    np.testing.assert_array_equal(samples(read(text)), BODY)
    assert "1 row merged" in read(text).notes[0]
    assert len(samples(read(text, keep_duplicates=True))) == 13


def test_five_readings_are_a_table(read):
    table = read("t,a\n0,0.005\n12,0.004\n25,0.0033\n45,0.0026\n75,0.002")
    np.testing.assert_array_equal(table.runs[0].ts, [0, 12, 25, 45, 75])
    np.testing.assert_array_equal(table.runs[0].xs[:, 0], [0.005, 0.004, 0.0033, 0.0026, 0.002])


SETTINGS = ["Record Length,1.2e+01,Points", "Sample Interval,5e-01,s", ",,", "Source,CH1,"]
SETTINGS += ["Vertical Scale,2.0,", "Vertical Offset,0.0,", "Probe,10,", "Yzero,0.1,", *[",,"] * 4]
SCOPES = {
    "settings beside": [f"{s},  {t},  {x}," for s, (t, x, _) in zip(SETTINGS, BODY, strict=True)],
    "settings beside, twice": [
        f"{s},{t},{x},,{s},{t},{y}," for s, (t, x, y) in zip(SETTINGS, BODY, strict=True)
    ],
    "settings above": ["Model,A1", "Record Length,12", "Scale,2,5", "", "TIME,CH1,CH2", *LINES],
    "numbered channels": ["x-axis,1,2", "second,Volt,Volt", *LINES],
    "units in brackets": ["Time,Channel A,Channel B", "(ms),(V),(mV)", "", *LINES],
    "units for names": ["Record Length,Analog:12", "Source,CH1,CH2", "Second,Volt,Amp", *LINES],
}


@pytest.mark.parametrize("scope", SCOPES)
def test_an_oscilloscope_gives_its_samples(read, scope):
    channels = 1 if scope == "settings beside" else 2
    np.testing.assert_array_equal(samples(read("\n".join(SCOPES[scope]))), BODY[:, : 1 + channels])


def test_a_measured_oscilloscope_export_opens(shared):
    path = shared / "data" / "oscilloscope.csv"
    expected = np.loadtxt(path, delimiter=",", usecols=(3, 4))
    np.testing.assert_array_equal(samples(read_table(path)), expected)


def test_padding_is_dropped_and_other_bytes_are_refused(read):
    text = "\n".join(["t,θ,y", *LINES])
    np.testing.assert_array_equal(samples(read(text + "\n" + "\0" * 500)), BODY)
    with pytest.raises(DataError, match=r"neither text nor.*encoding="):
        read(text, "utf-16-le")
    assert read(text, "utf-16-le", encoding="utf-16-le").names == ("θ", "y")
