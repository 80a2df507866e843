"""The command line, with a prepared report in place of the search."""

import importlib
import inspect
import io
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import jaxsid
from jaxsid import Equations
from jaxsid.cli.app import app
from jaxsid.io.tables.table import read_table
from jaxsid.report.printing import terminal

IDENTIFY = jaxsid.identify
TABLE = "t,x,y\n" + "".join(f"{t / 2},{np.sin(t)},{np.cos(t)}\n" for t in range(30))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, driven):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text(TABLE)
    driven.save("driven.json")
    return tmp_path


@pytest.fixture
def asked(monkeypatch, predators):
    """The options that reach `identify`."""
    options = {}

    def identify(data, ts, **given):
        options.update(given, data=data, ts=ts)
        return predators

    monkeypatch.setattr(importlib.import_module("jaxsid.identify"), "identify", identify)
    return options


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_saved_structure_reaches_identify(asked):
    jaxsid.save(jaxsid.Conservative("x^2 + y^2", jaxsid.Polynomial(2, 1)), "structure.json")
    assert run("identify", "data.csv", "--structure", "structure.json").exit_code == 0
    assert isinstance(asked["structure"], jaxsid.Conservative)
    assert run("identify", "data.csv", "--structure", "data.csv").exit_code == 2


def test_every_option_of_identify_has_a_flag(asked):
    result = run(
        *("identify", "data.csv", "--names", "x,`a,b`", "--names", "θ (rad, raw)", "--step", "0.5"),
        *("--inputs", "u", "--hold", "--order", "2", "--invariant", "x + y", "--invariant", "x*y"),
        *("--equations", "x = a*x + ...; y=atan2(x, y)", "--constants", "a=0.5,b=0:,c=:-1e3"),
        *("--start", "x=762", "--terms", "sin(x),max(x, 0)", "--degree", "3", "--monthfirst"),
    )
    assert result.exit_code == 0
    expected = {
        "ts": 0.5,
        "names": ["x", "a,b", "θ (rad, raw)"],
        "inputs": ["u"],
        "hold": True,
        "order": 2,
        "invariant": ["x + y", "x*y"],
        "equations": {"x": "a*x + ...", "y": "atan2(x, y)"},
        "constants": {"a": 0.5, "b": (0, None), "c": (None, -1000)},
        "start": {"x": 762},
        "terms": ["sin(x)", "max(x, 0)"],
        "degree": 3,
        "dayfirst": False,
    }
    assert {name: asked[name] for name in expected} == expected
    assert set(asked) == set(inspect.signature(IDENTIFY).parameters)


def test_a_value_may_begin_with_a_minus_and_may_not_be_left_out(asked):
    assert run("identify", "data.csv", "--time").exit_code == 2
    assert run("identify", "data.csv", "--decreasing", "-log(x)", "--missing", "-1").exit_code == 0
    assert (asked["decreasing"], asked["missing"]) == ("-log(x)", ["-1"])
    assert asked["hold"] is asked["dayfirst"] is asked["names"] is asked["ts"] is None


def test_json_and_the_saved_file_are_those_of_the_chosen_rival(asked):
    result = run("identify", "data.csv", "--json", "--size", "3", "--save", "model.json")
    assert json.loads(result.stdout)["equations"]["y"] == "-0.75*y"
    assert result.stderr == ""
    assert jaxsid.load("model.json").size == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("identify absent.csv", "no file absent.csv"),
        ("identify data.csv --save ./data.csv", "is being read"),
        ("identify driven.json --save data.csv", "is no saved model"),
        ("identify data.csv --save nowhere/model.json", "does not exist"),
        ("identify data.csv --save .", "not a file"),
        ("identify data.csv --plot other.csv", "must end in .png"),
        ("identify data.csv --save a.png --plot a.png", "two outputs"),
        ("identify data.csv --equations x", "takes NAME=VALUE"),
        ("identify data.csv --start x=1,x=2", "names 'x' twice"),
        ("identify data.csv --constants a=b", "finite number"),
        ("simulate data.csv --until 1", "no saved model"),
        ("simulate driven.json --until 1", "needs the input 'u'"),
        ("simulate driven.json --until nan --inputs u=0", "finite time after"),
        ("simulate driven.json --until 1 --inputs u=0 --start 1", "each of x, x_t"),
        ("simulate driven.json --until 1 --inputs u=0 --start z=1", "check 'z'"),
        ("simulate driven.json --until 1 --inputs u=0 --out data.csv", "--force"),
        ("simulate driven.json --until 1 --inputs u=0 --out driven.json --force", "is being read"),
    ],
)
def test_bad_input_is_one_message_before_any_search(asked, folder, arguments, message):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout, asked) == (2, "", {})
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert (folder / "data.csv").read_text() == TABLE


def test_an_unknown_name_in_a_formula_is_one_message():
    result = run("identify", "data.csv", "--invariant", "x + [red]")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "x + [red]" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "first"),
    [
        ("--inputs u=sin(t)", 0),
        ("--start 1,0 --inputs-from u.csv", 0),
        ("--forecast --inputs u=sin(t)", 5),
    ],
)
def test_simulate_writes_the_closed_form(arguments, first):
    ts = np.linspace(0, 8, 300)
    pd.DataFrame({"t": ts, "u": np.sin(ts)}).to_csv("u.csv")
    result = run("simulate", "driven.json", "--until", "8", "--samples", "7", *arguments.split())
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table) == ["t", "x", "x_t"]
    t = np.linspace(first, 8, 7)
    np.testing.assert_allclose(table["t"], t)
    np.testing.assert_allclose(
        table["x"], np.cos(2 * t) + np.sin(t) / 3 - np.sin(2 * t) / 6, atol=2e-5
    )


@pytest.mark.parametrize(
    ("first_date", "arguments", "first"),
    [("2024-02-11", "--forecast", 5), ("2024-02-11 04:00", "--forecast", 5), ("2031-07-01", "", 0)],
)
def test_dated_inputs_are_counted_as_the_data_were(driven, first_date, arguments, first):
    hours = pd.date_range("2024-02-11", periods=6, freq="h")
    calendar = read_table(pd.DataFrame({"when": hours, "x": 1.0})).calendar
    replace(driven, _source=replace(driven._source, calendar=calendar)).save("dated.json")
    # Alone, a table with this step would be counted in minutes.
    dates = pd.date_range(first_date, periods=250, freq="2min")
    ts = (dates - (hours if first else dates)[0]) / pd.Timedelta(hours=1)
    pd.DataFrame({"when": dates.strftime("%d/%m/%Y %H:%M"), "u": np.sin(ts)}).to_csv("u.csv")
    flags = f"--until 8 --samples 7 --inputs-from u.csv --dayfirst {arguments}".split()
    table = pd.read_csv(io.StringIO(run("simulate", "dated.json", *flags).stdout))
    t = np.linspace(first, 8, 7)
    np.testing.assert_allclose(table["t (hours)"], t)
    np.testing.assert_allclose(
        table["x"], np.cos(2 * t) + np.sin(t) / 3 - np.sin(2 * t) / 6, atol=2e-5
    )
    assert "give times as numbers" in run("simulate", "driven.json", *flags).stderr
    assert "1 hours ahead" in str(jaxsid.load("dated.json"))


def test_an_input_formula_may_name_the_time_as_the_data_did(driven):
    replace(driven, _source=replace(driven._source, time="day")).save("daily.json")
    own, usual = (
        run("simulate", "daily.json", "--until", "8", "--inputs", f"u=sin({time})")
        for time in ("day", "t")
    )
    assert (own.exit_code, own.stdout) == (0, usual.stdout)


def test_a_model_without_a_report_simulates_from_a_given_start():
    jaxsid.save(
        jaxsid.Conservative("(x^2 + y^2)/2", jaxsid.Polynomial(2, 0), [[1.0]]), "model.json"
    )
    assert "with --start" in run("simulate", "model.json", "--until", "3").stderr
    result = run("simulate", "model.json", "--until", "3", "--start", "x=0,y=1", "--samples", "2")
    last = pd.read_csv(io.StringIO(result.stdout)).iloc[-1]
    np.testing.assert_allclose(last, [3, np.sin(3), np.cos(3)], atol=1e-9)


def test_names_stay_text_in_csv_and_a_blow_up_writes_nothing(report_of, folder):
    report_of(Equations({"=1+1": "`=1+1`^2"}), [0.1]).save("model.json")
    assert run("simulate", "model.json", "--until", "5", "--out", "a.csv").exit_code == 0
    assert pd.read_csv("a.csv")["'=1+1"].iloc[-1] == pytest.approx(0.2)
    result = run("simulate", "model.json", "--until", "20", "--out", "b.csv")
    assert result.exit_code == 1
    assert float(re.findall(r"at t = (.*);", result.stderr)[0]) == pytest.approx(10, abs=1e-4)
    assert not (folder / "b.csv").exists()


@pytest.mark.parametrize(
    ("is_terminal", "patience", "shown"), [(True, 0, True), (True, 60, False), (False, 0, False)]
)
def test_progress_shows_only_for_long_work_on_a_terminal(monkeypatch, is_terminal, patience, shown):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(terminal, "PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress_display() as progress:
        progress("trying [red]sines")
        time.sleep(0.2)
    assert "trying [red]sines" in stream.getvalue() if shown else stream.getvalue() == ""


def test_help_imports_nothing_heavy(folder):
    command = [sys.executable, "-X", "importtime", "-m", "jaxsid", "identify", "--help"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder)}
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint({"jax", "numpy", "sympy", "pandas", "matplotlib"})


def command(folder, body):
    """The real `main`, with `body` in place of its commands, in a process of its own."""
    script = (
        "import signal, jaxsid.__main__, jaxsid.cli.app\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"def app(prog_name):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "jaxsid.cli.app.app = app\n"
        "jaxsid.__main__.main()"
    )
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes)


def test_a_truncated_entry_of_the_cache_is_replaced_in_silence(folder):
    body = "import jax; print(jax.jit(lambda x: 2 * x)(3))"
    assert command(folder, body).communicate()[0] == "6\n"
    (entry,) = folder.glob("cache/*-cache")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    output, errors = command(folder, body).communicate()
    assert output == "6\n" and "Error reading" not in errors
    assert entry.stat().st_size == pytest.approx(size, rel=0.05)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_ends_compiled_work_and_leaves_no_part_of_a_file(folder):
    body = """
        import jax
        from jaxsid.io.output import written
        endless = jax.jit(lambda x: jax.lax.while_loop(lambda x: x < 2, jax.numpy.cos, x))
        endless(3.0)
        with written("result.csv") as file:
            file.write(b"t,x")
            print("working", flush=True)
            endless(1.0).block_until_ready()
    """
    before = {path for path in folder.rglob("*") if path.is_file()}
    with command(folder, body) as process:
        try:
            assert process.stdout.readline() == "working\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()
    assert {path for path in folder.rglob("*") if path.is_file()} == before
