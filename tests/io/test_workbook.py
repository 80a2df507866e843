import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsid import DataError
from jaxsid.io.tables.table import read_table

XS = np.sin(np.arange(20)).round(4)


def saved(folder, rows, form=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
        if form:
            book.active.cell(book.active.max_row, 1).number_format = form
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


@pytest.mark.parametrize(
    ("start", "step", "form", "error"),
    [
        # A day number of this century resolves about a microsecond.
        (45381.5, 1 / 3000, "yyyy-mm-dd hh:mm:ss.000", 1e-6),
        (45381.5, 1e-4, "hh:mm:ss.000", 1e-6),
        (0.5, 1 / 3000, "hh:mm:ss.000", 1e-9),
        (0, 2.5e-6, "[h]:mm:ss.000", 1e-9),
        (45381.1, 7, "yyyy-mm-dd hh:mm:ss", 0),
    ],
)
def test_times_keep_the_precision_that_is_stored(tmp_path, start, step, form, error):
    rows = [["time", "x"], *([start + i * step / 86400, x] for i, x in enumerate(XS))]
    (run,) = read_table(saved(tmp_path, rows, form)).runs
    np.testing.assert_allclose(run.ts, step * np.arange(20), rtol=0, atol=error)


def test_dates_keep_their_day(tmp_path):
    rows = [["date", "x"], *([datetime(1970, 1, 2) + timedelta(i), x] for i, x in enumerate(XS))]
    assert read_table(saved(tmp_path, rows)).calendar == ("days", 86400)


def test_formulas_without_a_value_are_named_as_the_cause(tmp_path):
    rows = [["t", "x", "y"], *([i / 2, x, f"=2*B{i + 2}"] for i, x in enumerate(XS))]
    cause = "no stored value for 20 formulas in column C"
    table = read_table(saved(tmp_path, rows))
    assert table.names == ("x",)
    assert cause in table.notes[0]
    with pytest.raises(DataError, match=f"'y' holds no values; {cause}"):
        read_table(saved(tmp_path, rows), names=["x", "y"])
    rows = [["t", "x"], *([f"=A{i + 1}+0.5" if i else 0, x] for i, x in enumerate(XS))]
    with pytest.raises(DataError, match="no stored value for 19 formulas in column A"):
        read_table(saved(tmp_path, rows))


def test_the_stored_value_of_a_formula_is_read(tmp_path):
    rows = [["t", "x", "y"], *([i / 2, x, "=1+2"] for i, x in enumerate(XS))]
    with (
        zipfile.ZipFile(saved(tmp_path, rows)) as source,
        zipfile.ZipFile(tmp_path / "computed.xlsx", "w") as target,
    ):
        for name in source.namelist():
            part = source.read(name).replace(b"<v></v>", b"<v />")
            target.writestr(name, part.replace(b"</f><v />", b"</f><v>3</v>"))
    table = read_table(tmp_path / "computed.xlsx")
    np.testing.assert_array_equal(table.runs[0].xs[:, 1], 3)
    assert "formula" not in table.notes[0]


@given(st.integers(0, 200), st.sampled_from(["sheet1.xml", "workbook.xml", "styles.xml"]))
def test_a_damaged_workbook_is_refused(tmp_path_factory, offset, part):
    path = saved(tmp_path_factory.mktemp("book"), [["t", "x"], *enumerate(XS)])
    whole = path.read_bytes()
    place = whole.index(part.encode()) + len(part) + offset
    for damaged in (whole[:place], whole[:place] + b"\xff" * 20 + whole[place + 20 :]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match="not a readable xlsx workbook"):
            read_table(path)
