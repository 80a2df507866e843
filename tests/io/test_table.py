import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsid import DataError
from jaxsid.io.tables.cells import MAX_BYTES
from jaxsid.io.tables.table import read_table

CLEAN = "t,x,y\n0,1.5,-2\n0.5,1234.5,3.25\n1,2,0.125\n1.5,7,4\n"
TS, XS = [0, 0.5, 1, 1.5], [[1.5, -2], [1234.5, 3.25], [2, 0.125], [7, 4]]
HEAD, *BODY = CLEAN.splitlines()
NUMBERS = "\n".join(BODY)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_clean(table, names=("x", "y")):
    assert table.names == names
    (run,) = table.runs
    np.testing.assert_array_equal(run.ts, TS)
    np.testing.assert_array_equal(run.xs, XS)


def beside(cells, template):
    rows = zip(cells, CLEAN.splitlines(), strict=True)
    return "\n".join(template.format(cell=cell, row=row) for cell, row in rows)


SPELLINGS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",", "    "),
    "old line ends": CLEAN.replace("\n", "\r"),
    "decimal comma": GERMAN,
    "decimal comma, aligned": GERMAN.replace(";", " "),
    "decimal comma, quoted": '"' + GERMAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "Fortran exponent": CLEAN.replace("1234.5", "1.2345D+03"),
    "title": "Results of 3 May\n\n" + CLEAN,
    "export details": "Rate,100\nExported,2024-01-05\n,,\n" + CLEAN,
    "units": f"{HEAD}\ns,m,m/s\n{NUMBERS}",
    "groups": ",state,state\n" + CLEAN,
    "comment header": f"# made by a logger\n# t x y\n{NUMBERS}",
    "comment header, aligned": "% " + CLEAN.replace(",", " "),
    "comment over a header": "# some old data\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "footer": CLEAN + "End of export\n",
    "joined files": "\n".join([HEAD, *BODY[:2], HEAD, *BODY[2:]]),
    "pandas index": beside(["", 0, 1, 2, 3], "{cell},{row}"),
    "text": beside(["note", "a b", '"c, d"', "", "run 1"], "{row},{cell}"),
    "second clock": beside(["time_ms", 0, 500, 1000, 1500], "{row},{cell}"),
    "time last": "\n".join(",".join(np.roll(row.split(","), -1)) for row in CLEAN.split()),
    "newest first": "\n".join([HEAD, *BODY[::-1]]),
    "sensors apart": CLEAN.replace("1,2,0.125", "1,2,\n1,NA,0.125"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_result(read, spelling):
    assert_clean(read(SPELLINGS[spelling]))


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_names_survive_each_encoding(read, codec):
    names = ("Température (°C)", "Größe µ")
    assert_clean(read(CLEAN.replace("x,y", ",".join(names)), codec), names)


def test_another_code_page_can_be_named(read):
    table = read(CLEAN.replace("x,y", "зайцы,рыси"), "cp1251", encoding="cp1251")
    assert_clean(table, ("зайцы", "рыси"))


def test_aligned_names_keep_their_units(read):
    text = "t (s)  θ (rad)  y\n" + NUMBERS.replace(",", " ")
    assert_clean(read(text), ("θ (rad)", "y"))
    assert_clean(read(text.replace("θ (rad)", "flow rate")), ("flow rate", "y"))


def test_columns_without_a_header_are_numbered_or_named(read):
    assert_clean(read(NUMBERS), ("x1", "x2"))
    assert_clean(read(NUMBERS, names=["a", "b"]), ("a", "b"))
    assert_clean(read("% x y\n" + NUMBERS, columns=["t", "x", "y"]))
    np.testing.assert_array_equal(read(NUMBERS, names=["x2"]).runs[0].xs[:, 0], np.array(XS)[:, 1])


def test_frames_and_workbooks_give_the_clean_result(tmp_path):
    frame = pd.DataFrame(XS, pd.Index(TS, name="t"), ["x", "y"]).assign(note="fine")
    assert_clean(read_table(frame))
    assert_clean(read_table(frame.reset_index().convert_dtypes()))
    assert_clean(read_table(frame.set_axis(pd.to_timedelta(TS, "s"))))
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        frame.to_excel(book, sheet_name="first", startrow=2, startcol=1)
        (2 * frame).to_excel(book, sheet_name="second")
    assert_clean(read_table(tmp_path / "book.xlsx", sheet="first"))
    with pytest.raises(DataError, match=r"'first' and 'second'.*sheet="):
        read_table(tmp_path / "book.xlsx")


@pytest.mark.parametrize(
    ("cells", "options", "ts", "unit"),
    [
        ("2020-02-28|2020-02-29|2020-03-02", {}, [0, 1, 3], "days"),
        ("12/04/2020|13/04/2020|15/04/2020", {}, [0, 1, 3], "days"),
        ("4/12/2020|4/13/2020|4/15/2020", {}, [0, 1, 3], "days"),
        ("01.04.2020|02.04.2020|04.04.2020", {}, [0, 1, 3], "days"),
        ("1 Apr 2020|2 Apr 2020|4 Apr 2020", {}, [0, 1, 3], "days"),
        ("20200229|20200301|20200303", {}, [0, 1, 3], "days"),
        ("03/04/2020|03/05/2020|03/06/2020", {"dayfirst": True}, [0, 30, 61], "days"),
        ("03/04/2020|03/05/2020|03/06/2020", {"dayfirst": False}, [0, 1, 2], "days"),
        ("2020-03-29T01:00+01:00|2020-03-29T03:00+02:00|2020-03-29T02:00Z", {}, [0, 1, 2], "hours"),
        ("11:59:00 AM|12:00:00 PM|12:02:00 PM", {"unit": "seconds"}, [0, 60, 180], "seconds"),
    ],
)
def test_dates_are_counted_in_a_stated_unit(read, cells, options, ts, unit):
    table = read("x,date\n" + "\n".join(f"1.5,{cell}" for cell in cells.split("|")), **options)
    np.testing.assert_array_equal(table.runs[0].ts, ts)
    assert f"in {unit}" in table.notes[0]


def test_a_date_and_a_time_of_day_add_up(read):
    table = read("Date,Time,x\n2020-01-01,23:00,1\n2020-01-02,00:00,3\n2020-01-02,01:30,2")
    np.testing.assert_array_equal(table.runs[0].ts, [0, 1, 2.5])


def test_interleaved_runs_with_gaps(read):
    text = "t,dish,x,u\n0,a,1,0\n0,b,5,1\n1,a,,\n1,b,6,1\n4,a,3,8\n"
    with pytest.raises(DataError, match=r"repeated at line 3.*'dish'.*run="):
        read(text)
    table = read(text, run="dish")
    first, second = table.runs
    np.testing.assert_array_equal(first.xs[:, 0], [1, np.nan, 3])
    np.testing.assert_array_equal(first.ts, [0, 1, 4])
    np.testing.assert_array_equal(second.xs[:, 0], [5, 6])
    (summary,) = table.notes
    assert summary == "Read 5 samples of x, u; time from t; 2 runs by dish; 2 missing values."
    assert len(read(text.replace("dish", "Trial")).runs) == 2


def test_given_times_leave_the_time_column_aside(read):
    table = read(CLEAN, timed=False)
    assert table.names == ("x", "y")
    np.testing.assert_array_equal(table.runs[0].ts, range(4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('t,x\n0,"1,234"\n1,"2,345"\n', r"line 2, column 'x'.*1\.234 or 1234.*decimal="),
        ("t;x\n0;1.234\n1;2.345\n", r"1\.234 or 1234"),
        ("date,x\n03/04/2020,1\n03/05/2020,2\n", r"line 2.*dayfirst="),
        ("date,x\n13/04/2020,1\n04/14/2020,2\n", r"line 3.*not a date"),
        ("% x y\n" + NUMBERS, r"line 1 names 2 columns.*has 3.*columns="),
        ("x,y\n" + NUMBERS, r"line 1 names 2 columns"),
        (CLEAN.replace("0,1.5,", "0,about 1.5,"), r"line 2, column 'x': 'about 1.5'"),
        ("t,x,y\n0,1,5 %\n1,2,6 %\n", r"line 2, column 'y'"),
        ("#\n" + CLEAN.replace(",7,", ",inf,"), r"line 6, column 'x'.*infinite"),
        (CLEAN.replace("1,2,", ",2,"), r"line 4, column 't'.*time is missing"),
        (CLEAN.replace("1,2,", "0.25,2,"), r"backwards at line 4.*\(0.5, then 0.25\)"),
        (CLEAN.replace("1,2,", "1,"), r"line 4 has 2 cells"),
        (CLEAN.replace("1234", "1,234"), r"line 3 has 4 cells"),
        (CLEAN.replace(",3.25", ',"3.25'), r"line 3.*never closed"),
        (CLEAN.replace("y", "x"), r"'x' stands for two"),
        ("S,I\n99,1\n95,4\n80,15\n50,20\n", r"no column looks like the time"),
        (",S,I\n0,99,1\n1,95,4\n2,80,15\n3,50,20\n", r"no column looks like the time"),
        ("t,x\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_by_its_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_the_decimal_mark_can_be_given(read):
    text = 't,x\n0,"1,234"\n1,"2,345"\n'
    assert read(text, decimal=",").runs[0].xs[0, 0] == 1.234
    assert read(text, decimal=".").runs[0].xs[0, 0] == 1234


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=4, max_size=12),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (" ", "."), (" ", ",")]),
)
def test_numbers_survive_a_round_trip(tmp_path_factory, values, marks):
    path = tmp_path_factory.mktemp("table") / "data.txt"
    frame = pd.DataFrame({"x": values, "time": np.arange(len(values)) / 4})
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    np.testing.assert_array_equal(read_table(path).runs[0].xs[:, 0], values)


@given(st.text('01.,;-\t "\n#:/et', max_size=60))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("table") / "data.txt"
    path.write_text(text)
    try:
        table = read_table(path)
    except DataError as error:
        assert str(path) in str(error)
    else:
        assert all(np.all(np.diff(run.ts) >= 0) for run in table.runs)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_files_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(20 * MAX_BYTES)
    (tmp_path / "wide.csv").write_text(("1," * 5000 + "\n") * 3)
    (tmp_path / "long.csv").write_text("1,2,3,4,5,6,7,8,9,0\n" * 1_200_000)
    with (
        zipfile.ZipFile(
            tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as book,
        book.open("xl/sharedStrings.xml", "w") as part,
    ):
        for _ in range((MAX_BYTES >> 20) + 1):
            part.write(bytes(2**20))
    script = """
import resource, sys
import ftfy, openpyxl
from jaxsid.io.tables.table import read_table
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        read_table(path)
    except ValueError as error:
        print(error)
"""
    paths = sorted(tmp_path.iterdir())
    run = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    causes = ["200 MiB", "10,000,000 cells", "200 MiB", "1,000 columns"]
    for cause, line in zip(causes, run.stdout.splitlines(), strict=True):
        assert cause in line


def test_the_measured_records_open(shared):
    def read(name, **options):
        return read_table(shared / "data" / name, **options)

    assert read("hudson-bay-lynx-hare.csv").names == ("Lynx", "Hare")
    assert [len(run.ts) for run in read("gause_competition.csv").runs] == [23, 23, 17]
    assert read("influenza_1978.csv").unit == "days"
    assert read("vonKarman_a.dat").runs[0].xs.shape == (3000, 9)
    assert read("cascaded_tanks.csv", timed=False).names == ("uEst", "uVal", "yEst", "yVal")
    assert read("real_pend_h_1.txt", columns=["trial", "t", "o", "v"]).names == ("o", "v")
    with pytest.raises(DataError, match=r"line 35.*16\.02, then 15\.99"):
        read("veilleux.csv")
