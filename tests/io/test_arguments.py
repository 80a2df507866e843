"""What `identify` hands to the search, and what it refuses."""

import importlib
import math
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import jaxsid
from jaxsid.data.experiment import Experiment, host_record
from jaxsid.io.arguments import read_arguments
from jaxsid.io.inputs import fill_gaps, long_gaps
from jaxsid.io.records import read_records
from jaxsid.io.subdivision import subdivide
from jaxsid.models.space import MISSING

TS = np.arange(40) * 0.25
XS = np.column_stack([2 + np.sin(TS), 3 + np.cos(TS)])
FRAME = pd.DataFrame(
    {"Year": 1900 + TS, "S": XS[:, 0], "flow rate": XS[:, 1], "pump": np.sin(2 * TS)}
)
x, y, t, a = sympy.symbols("x y t a")


@pytest.fixture
def read(monkeypatch):
    """`identify`, stopped where the search would begin."""

    class Stopped(Exception):
        pass

    def stop(*arguments, **options):
        assert jnp.zeros(1).dtype == np.float64
        raise Stopped(*read_arguments(*arguments, **options))

    monkeypatch.setattr(importlib.import_module("jaxsid.identify"), "read_arguments", stop)

    def read(*arguments, **options):
        with pytest.raises(Stopped) as caught:
            jaxsid.identify(*arguments, **options)
        experiment, _, known, source = caught.value.args
        facts = {"runs": experiment.runs, "hold": experiment.trajectory.hold, "known": known}
        return SimpleNamespace(**vars(experiment) | vars(source) | facts)

    return read


def altered(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("data", "ts", "runs"),
    [
        (XS, TS, 1),
        (XS, 0.25, 1),
        (XS, TS[:, None], 1),
        (XS, pd.Series(TS), 1),
        (XS.tolist(), TS.tolist(), 1),
        (XS.tolist(), 0.25, 1),
        (list(XS), TS, 1),
        ([XS], [TS], 1),
        ([XS, XS], TS, 2),
        ([XS, XS], 0.25, 2),
        ([XS, XS], [0.25, 0.25], 2),
        ((XS.tolist(), XS), (TS.tolist(), TS), 2),
        (np.stack([XS] * 3), np.stack([TS] * 3), 3),
        ({"t": TS, "x": XS[:, 0], "y": XS[:, 1]}, None, 1),
        (pd.DataFrame(XS, columns=["x", "y"]), TS, 1),
        (
            [
                pd.DataFrame({"t": TS, "x": XS[:, 0], "y": XS[:, 1]})[list(c)]
                for c in ("txy", "ytx")
            ],
            None,
            2,
        ),
    ],
)
def test_every_spelling_of_the_data_gives_the_same_runs(read, data, ts, runs):
    found = read(data, ts)
    assert found.states == ("x", "y")
    assert len(found.runs) == runs
    for run in found.runs:
        np.testing.assert_array_equal(run.ts, TS)
        np.testing.assert_array_equal(run.xs, XS)


def test_vectors_are_runs_of_one_state(read):
    assert read(XS[:, 0], TS).runs[0].xs.shape == (40, 1)
    found = read([XS[:, 0], XS[:30, 1]], [TS, TS[:30]], names="level")
    assert found.states == ("level",)
    assert [run.xs.shape for run in found.runs] == [(40, 1), (30, 1)]


def test_many_states_are_numbered(read):
    assert read(np.tile(XS, 2), TS).states == ("x0", "x1", "x2", "x3")


def test_masked_entries_are_missing_and_the_data_are_copied(read):
    data = np.ma.masked_greater(XS, 3.9)
    found = read(data, TS)
    np.testing.assert_array_equal(np.isnan(found.runs[0].xs), XS > 3.9)
    ts = TS.copy()
    assert not np.shares_memory(read(XS, ts).runs[0].ts, ts)


def test_no_jax_setting_is_left_changed(read):
    before = jax.config.jax_enable_x64
    read(XS, TS)
    assert jax.config.jax_enable_x64 == before


def test_second_order_adds_velocities_and_moves_equations_to_them(read):
    found = read(
        np.tile(XS, 2)[:, :3], TS, names=["x_t", "x", "y"], order=2, equations={"y''": "-a*y_t"}
    )
    assert found.states == ("x", "y", "x_t", "y_t")
    assert found.velocities == {"x": "x_t", "y": "y_t"}
    np.testing.assert_array_equal(found.runs[0].xs[:, 2], XS[:, 0])
    assert np.isnan(found.runs[0].xs[:, 3]).all()
    assert found.known.equations == {"y_t": -a * sympy.Symbol("y_t")}


def test_as_many_runs_as_samples_stay_runs(read):
    runs, ts = list(np.arange(36.0).reshape(6, 6)), np.arange(6.0)
    assert [run.xs[0, 0] for run in read(runs, ts).runs] == [0, 6, 12, 18, 24, 30]
    with pytest.raises(jaxsid.DataError, match="for each run or for each time"):
        read(runs, ts, inputs={"u": [1, 2, 3, 4, 5, 6]})


def test_a_function_that_the_samples_follow_adds_none_even_across_a_pause():
    ts = np.concatenate([TS, 50 + TS])
    run = host_record(ts, ts[:, None], np.sin(ts)[:, None])
    assert subdivide(Experiment(run, ("x",), ("u",)), [{"u": np.sin}])[1] == 1


def test_one_prime_marks_a_state_without_a_velocity(read):
    found = read(XS[:, 0], TS, order=2, equations={"y'": "-a*y", "x_t'": "y - x"})
    assert (found.states, found.velocities) == (("x", "x_t", "y"), {"x": "x_t"})
    assert found.known.equations == {"y": -a * y, "x_t": y - x}


def test_a_state_with_an_equation_and_no_data_is_hidden(read):
    found = read(XS[:, 0], TS, equations={"y": "-a*x*y", "x": "a*x*y + ..."}, start={"y": 762})
    assert found.states == ("x", "y")
    assert np.isnan(found.runs[0].xs[:, 1]).all()
    assert found.known.equations == {"y": -a * x * y, "x": a * x * y + MISSING}
    assert found.known.start == {"y": 762.0}


@pytest.mark.parametrize(
    "source", [np.sin(TS), np.sin(TS)[:, None], math.sin, [np.sin(TS)] * 2, [np.sin, math.sin]]
)
def test_inputs_may_be_arrays_or_functions_shared_or_for_each_run(read, source):
    found = read([XS, XS], TS, inputs={"u": source})
    assert found.inputs == ("u",)
    for run in found.runs:
        np.testing.assert_allclose(run.us[:, 0], np.sin(TS), atol=1e-15)


def test_one_number_for_each_run_is_a_constant_input(read):
    found = read([XS, XS], TS, inputs={"dose": [1, 5]})
    assert [set(run.us[:, 0]) for run in found.runs] == [{1}, {5}]


@pytest.mark.parametrize("names", [None, ["S", "flow rate"]])
def test_input_columns_get_no_equation(read, names):
    found = read(FRAME, names=names, inputs=["pump", "t"])
    assert (found.states, found.inputs, found.clocks) == (("S", "flow rate"), ("pump", "t"), ("t",))
    np.testing.assert_array_equal(found.runs[0].us, FRAME[["pump", "Year"]])


def test_an_input_may_repeat_its_own_column(read):
    found = read(FRAME, inputs={"pump": FRAME["pump"]})
    assert (found.states, found.inputs) == (("S", "flow rate"), ("pump",))


def test_an_array_beside_a_table_that_runs_newest_first_is_refused(read):
    with pytest.raises(jaxsid.DataError, match="order of input 'u' is unclear"):
        read(FRAME[::-1], inputs={"u": TS})


def test_a_ramp_is_not_taken_for_the_time(read):
    assert read(XS, TS, inputs={"ramp": TS, "t": TS}).clocks == ("t",)


@pytest.mark.parametrize("name", ["t", "Year"])
def test_a_formula_that_uses_the_time_makes_it_an_input(read, name):
    found = read(FRAME, terms=[f"sin(w*{name})"])
    assert found.inputs == found.clocks == (name,)
    np.testing.assert_array_equal(found.runs[0].us[:, 0], FRAME["Year"])


def test_short_gaps_in_an_input_are_filled_and_long_ones_cut_the_run(read):
    short = read(XS, TS, inputs={"u": altered(np.sin(TS), [7, 20], np.nan)})
    np.testing.assert_allclose(short.runs[0].us[:, 0], np.sin(TS), atol=5e-3)
    gap = altered(np.sin(TS), slice(10, 25), np.nan)
    long = read(XS, TS, inputs={"u": gap})
    assert [run.ts.tolist() for run in long.runs] == [TS[:10].tolist(), TS[25:].tolist()]
    assert "Set aside 15 sample" in " ".join(long.notes)
    (held,) = read(XS, TS, inputs={"u": gap}, hold=True).runs
    assert set(held.us[9:25, 0]) == {gap[9]}


def test_times_that_thin_out_are_no_gap():
    ts = np.geomspace(1e-3, 1e3, 60)
    assert not long_gaps(ts, np.log(ts)).any()


@given(st.lists(st.booleans(), min_size=40, max_size=40).filter(any), st.booleans())
def test_filling_keeps_what_was_recorded(known, hold):
    filled = fill_gaps(TS, np.where(known, XS[:, 0], np.nan), hold)
    assert np.isfinite(filled).all()
    np.testing.assert_array_equal(filled[known], XS[known, 0])


def test_constants_are_guesses_or_bounds(read):
    known = read(XS, TS, equations={"x": "a*x + b*y"}, constants={"a": 2, "b": (0, None)}).known
    assert (known.guesses, known.bounds) == ({"a": 2.0}, {"b": (0.0, math.inf)})


def test_invariants_may_be_text_functions_or_expressions(read):
    forms = ["x^2 + y", lambda v: v[0] ** 2 + v[1], x**2 + y]
    for invariant in read(XS, TS, invariant=forms).known.invariants:
        assert sympy.expand(invariant - x**2 - y) == 0


@pytest.mark.parametrize("declared", [{"constants": {"a": 1}}, {"equations": {"x": "a*y"}}])
def test_a_quantity_may_use_constants_that_are_declared(read, declared):
    assert read(XS, TS, decreasing="x + a*y", **declared).known.decreasing == x + a * y


@pytest.mark.parametrize(
    ("data", "ts", "message"),
    [
        (XS, None, "no times"),
        (XS, 0, "step must be positive"),
        (XS, 0 * TS, "at least 2 times"),
        ([XS, XS], [TS, altered(TS, 7, 1.0)], r"backwards at row 7 of run 1 \(1.5, then 1\)"),
        (XS, altered(TS, 3, np.nan), "time at row 3 is nan"),
        (altered(XS, (5, 1), np.inf), TS, "'y' is infinite at row 5"),
        (XS, TS[:-1], "39 times for the 40 rows"),
        (XS.T, TS, "transpose"),
        ([XS, XS[:, :1]], TS, "run 1 has 1 columns"),
        ([XS, XS], [TS] * 3, "3 series, but the data hold 2"),
        ([XS, FRAME], TS, "all arrays, or all tables"),
        ([FRAME, FRAME.drop(columns="S")], None, "table 2 has the columns"),
        (XS * 1j, TS, "must be real"),
        ([["a", "b"]] * 40, TS, "array of numbers"),
        (XS, np.arange(40).astype("datetime64[D]"), "dates can be a column"),
        ([], 1, "empty"),
        (None, 1, "shape"),
        (XS[:1], 1, "too few samples"),
        (altered(XS, (slice(None), 1), np.nan), TS, "'y' holds only NaN"),
        (np.ones((3, 500)), 1, "limit is 200"),
    ],
)
def test_bad_data_are_refused_with_the_cause(read, data, ts, message):
    with pytest.raises(jaxsid.DataError, match=message):
        read(data, ts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["x"]}, "1 names were given for 2"),
        ({"names": ["x", "x"]}, "'x' stands 2 times"),
        ({"names": ["x", 1]}, "1 in names is not a name"),
        ({"run": "trial"}, "run= applies to tables"),
        ({"order": 3}, "order must be 1 or 2"),
        ({"degree": -1}, "degree must be a whole number"),
        ({"seed": 0.5}, "seed must be a whole number"),
        ({"inputs": ["u"]}, "inputs names 'u'"),
        ({"inputs": ["x", "y"]}, "no state was measured"),
        ({"inputs": {"x": TS}}, "both a state and an input"),
        ({"inputs": {"u": TS[1:]}}, "39 values for 40 times"),
        ({"inputs": {"u": altered(TS, 2, np.inf)}}, "'u' is infinite at row 2"),
        ({"inputs": ["t"], "hold": True}, "would also hold the time"),
        ({"invariant": "x + z"}, "in invariant: .*'z' is unknown"),
        ({"invariant": "x + t"}, "may depend on states only"),
        ({"invariant": "2"}, "none of the states"),
        ({"decreasing": ["x", "y"]}, "one formula"),
        ({"equations": "x = y"}, "must be a dict"),
        ({"equations": {"X": "a*y"}}, "did you mean 'x'"),
        ({"equations": {"x''": "a*y"}}, "set order="),
        ({"equations": {"x'": "y", "y'": "x"}, "order": 2}, "not as x'"),
        ({"equations": {"x": "-a*x_t"}}, "'x_t' is no state"),
        ({"equations": {"x": "y", "x'": "a"}}, "stands 2 times"),
        ({"equations": {"x": "__import__('os')"}}, "in the equation of 'x'"),
        ({"terms": ["sin(z)"]}, "depends on none of x, y"),
        ({"constants": {"k": 1}}, "'k', which no formula uses"),
        ({"constants": {"x": 1}}, "goes in start"),
        ({"terms": "x/(K + x)", "constants": {"K": (2, 1)}}, "not below its upper bound"),
        ({"terms": "x/(K + x)", "constants": {"K": "big"}}, "finite number"),
        ({"start": {"z": 1}}, "start names 'z'"),
    ],
)
def test_bad_options_are_refused_with_the_cause(read, options, message):
    with pytest.raises(jaxsid.DataError, match=message):
        read(XS, TS, **options)


PAST_THE_LIMITS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
import numpy as np, pytest, jaxsid

with open("huge.json", "wb") as file:
    file.truncate(2**31)
xs = np.random.default_rng(0).normal(size=(50, 2))
for message, call in {
    "limit is 10,000,000": lambda: jaxsid.identify(np.broadcast_to(1.0, (10**10, 2)), 1),
    "limit is 200": lambda: jaxsid.identify(np.ones((3, 10**5)), 1),
    "nested": lambda: jaxsid.identify(xs, 1, invariant="sin(" * 100 + "x" + ")" * 100),
    "exponent": lambda: jaxsid.identify(xs, 1, terms=["x*9^9^9^9"]),
    "candidate terms": lambda: jaxsid.identify(xs, 1, degree=10**9),
    "1 GiB": lambda: jaxsid.load("huge.json"),
}.items():
    with pytest.raises(jaxsid.DataError, match=message):
        call()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_what_is_too_large_is_refused_within_a_gigabyte(tmp_path):
    subprocess.run([sys.executable, "-c", PAST_THE_LIMITS], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (pd.DataFrame(XS), {"ts": TS, "names": ["a", "b"]}),
        (pd.DataFrame({"0": TS, "1": XS[:, 0], "2": XS[:, 1]}), {"columns": ["t", "a", "b"]}),
        (np.rec.fromarrays([TS, *XS.T], names="t,a,b"), {}),
        ({"only": XS}.values(), {"ts": TS, "names": ["a", "b"]}),
    ],
)
def test_other_containers_give_the_same_run(data, options):
    records = read_records(data, **options)
    assert records.names == ("a", "b")
    (run,) = records.runs
    np.testing.assert_array_equal(np.c_[run.ts, run.xs], np.c_[TS, XS])


def test_a_complex_column_is_refused_by_its_row():
    with pytest.raises(jaxsid.DataError, match=r"row 0, column 'z'"):
        read_records(FRAME.assign(z=1j * TS))


def test_an_input_may_jump_at_a_repeated_time(read):
    ts, step = np.insert(TS, 20, TS[20]), np.repeat([0.0, 5.0], [21, 20])
    (run,) = read(np.sin(ts), ts, inputs={"u": step}, hold=False).runs
    np.testing.assert_array_equal(np.c_[run.ts, run.xs, run.us], np.c_[ts, np.sin(ts), step])


def test_replicates_leave_no_gap_in_an_input(read):
    ts = np.repeat(TS, 3)
    (run,) = read(np.cos(ts), ts, inputs={"u": altered(np.sin(ts), [4, 50], np.nan)}).runs
    np.testing.assert_allclose(run.us[:, 0], np.sin(ts), atol=1e-12)


def test_equal_rows_of_a_table_stay_apart_beside_an_input_array(read):
    ts, step = np.insert(TS, 20, TS[20]), np.repeat([0.0, 5.0], [21, 20])
    (run,) = read({"t": ts, "x": np.sin(ts)}, inputs={"u": step}, hold=False).runs
    np.testing.assert_array_equal(np.c_[run.ts, run.us], np.c_[ts, step])
