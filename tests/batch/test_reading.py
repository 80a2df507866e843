"""How a batch is cut into records, and what is refused before any fit."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxsid
from jaxsid.batch.reading import read_entries
from jaxsid.cli.app import app

TS = np.linspace(0, 5, 30)
XS = np.c_[np.sin(TS), np.cos(TS)]


def read(records, ts=None, inputs=None, **reading):
    return read_entries(records, ts, inputs, reading, 1, False, degree=1, terms=())


def test_the_runs_of_one_table_are_records_under_their_labels():
    runs = [
        pd.DataFrame({"t": TS, "well": well, "x": k * XS[:, 0]}) for k, well in enumerate("BA", 1)
    ]
    labels, entries = read(pd.concat(runs, ignore_index=True), run="well")
    assert labels == ["B", "A"]
    np.testing.assert_allclose(entries[1].experiment.trajectory.xs[:, 0], 2 * XS[:, 0])


def test_each_record_has_its_own_times_and_inputs():
    inputs = {"u": [TS, -TS[:20]], "gain": [2.0, 3.0], "wave": np.sin}
    labels, entries = read({"long": XS, "short": XS[:20]}, [TS, TS[:20] + 1], inputs)
    assert labels == ["long", "short"]
    expected = np.c_[-TS[:20], np.full(20, 3), np.sin(TS[:20] + 1)]
    np.testing.assert_allclose(entries[1].experiment.trajectory.us, expected)


def test_a_record_that_cannot_be_read_names_its_cause_and_leaves_the_others():
    records = [np.c_[XS, TS], XS, XS[:9], XS, np.where(XS > 0.9, np.inf, XS)]
    wide, good, short, _, infinite = read(records, TS)[1]
    assert good.columns == (("x", "y"), ())
    assert "most records have x, y" in wide
    assert "30 times for the 9 rows" in short
    assert "'y' is infinite at row 0" in infinite


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([], {}, "the batch is empty"),
        (XS, {}, "for a single record call identify"),
        ([XS, XS], {"degree": -1}, "degree"),
        ([XS, XS], {"terms": ["x/(K + x)"]}, "'K' is a constant to fit"),
        ([np.tile(XS, 4)] * 2, {"degree": 3}, "1,320 candidate terms"),
        ([XS, XS], {"chunk": 0}, "chunk must be at least 1"),
    ],
)
def test_bad_options_fail_the_whole_batch(records, options, message):
    with pytest.raises(jaxsid.DataError, match=message):
        jaxsid.identify_many(records, TS, **options)


@pytest.mark.parametrize("flags", [["--each", "--size", "3"], ["--shared-terms"]])
def test_the_command_refuses_flags_that_do_not_go_together(flags):
    result = CliRunner().invoke(app, ["identify", "data.csv", *flags])
    assert result.exit_code == 2
    assert "--each" in result.output
