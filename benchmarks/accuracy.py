"""How often `identify` finds the equations, how well, and whether it knows how well.

chaotic       One run, with noise that is a share of each state's spread. The degree is given.
conservative  Three short runs with the same noise, blind and with the first invariant given.
textbook      One run, with noise that is a share of each value. Nothing is given, and the model
              must reach R² = 0.9 from the same start and from another.

A JSON suite is taken as conservative if it lists invariants, as textbook if its cases have several
starts, and as chaotic otherwise. Errors and times are medians, and the rest are shares of the fits.
"""

import argparse
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from measure import duration, table, timed
from suites import systems
from suites.cases import coefficients, read

import jaxsid

# Each (noise, share of the samples dropped). Without --full, only the first.
CONDITIONS = {
    "chaotic": [(0.1, 0), (0.01, 0), (0.3, 0)],
    "conservative": [(0.1, 0), (0.01, 0)],
    "textbook": [(0.03, 0), (0, 0), (0.05, 0.5)],
}
QUICK_CASES = 5


def identified(case, ts, runs, **options):
    """The field that `identify` finds, and the scores that only its report can be given."""
    report = jaxsid.identify(runs, ts, names=case.names, **options)
    field = list(report.to_sympy().values())
    true = [case.conserves(invariant) for invariant in report.invariants]
    scores = {"Warned": bool(report.warnings), "False invariant": not all(true)}
    if case.invariants:
        scores["All invariants"] = sum(true) >= len(case.invariants)
    if case.has_terms(field):
        scores["Warned, though exact"] = bool(report.warnings)
        found, errors = coefficients(field), report.standard_errors
        # A coefficient that a given invariant fixes has no interval.
        covered = [
            abs(found[i, term] - value) < 1.96 * error
            for (i, term), value in coefficients(case.field).items()
            if (error := errors[case.names[i]].get(str(term)))
        ]
        scores["In 95 % interval"] = np.mean(covered) if covered else np.nan
    return field, scores | {"notes": f"{field} {list(report.warnings)}"}


def true_form(case):
    """The true terms, each with a constant to fit."""
    parts = {name: [] for name in case.names}
    for index, (equation, term) in enumerate(coefficients(case.field)):
        parts[case.names[equation]].append(f"c{index}*({term})")
    return {name: " + ".join(terms) for name, terms in parts.items()}


def methods(kind, case, options):
    """{label: function of (ts, runs) that gives a field and further scores}."""

    def given(**knowledge):
        return lambda ts, runs: identified(case, ts, runs, **knowledge)

    found = {"jaxsid": given()}
    if kind == "chaotic":
        found["jaxsid"] = given(degree=None if options.any_degree else case.degree)
        found["jaxsid, told the terms"] = given(equations=true_form(case))
    if kind == "conservative":
        found["jaxsid, told an invariant"] = given(invariant=case.invariants[0])
    if options.peer:
        from suites.peers import tuned_pysindy

        found["PySINDy, tuned"] = lambda ts, runs: (tuned_pysindy(case, ts, runs), {})
    return found


def experiments(kind, case, noise, drop, rng):
    """Each (times, noisy runs, the orbits that a model of them should follow)."""
    rows = np.sort(rng.permutation(case.samples)[round(drop * case.samples) :])
    if kind != "textbook":
        yield case.ts[rows], [xs[rows] for xs in case.noisy(noise, rng)], {}
        return
    for index, same in enumerate(case.orbits):
        orbits = {"Same start": same, "Other start": case.orbits[index - 1]}
        yield case.ts[rows], [rng.normal(same, noise * np.abs(same))[rows]], orbits


def score(kind, case, method, ts, runs, orbits):
    try:
        (field, extra), seconds = timed(lambda: method(ts, runs))
    except Exception as error:
        # A method that raises has found nothing, and the table says how often that was.
        field, seconds = [0 * rate for rate in case.field], np.nan
        extra = {"Raised": True, "notes": repr(error)}
    scores = {label: case.follows(field, xs) for label, xs in orbits.items()}
    if kind != "textbook":
        scores["Exact terms"] = case.has_terms(field)
        scores["Coefficient error"] = case.coefficient_error(field)
    scores |= {"Field error": case.field_error(field), "Raised": False}
    return scores | extra | {"Time": seconds}


def trials(kind, cases, options):
    conditions = CONDITIONS[kind] if options.full else CONDITIONS[kind][:1]
    for noise, drop in conditions if options.noise is None else [(options.noise, options.drop)]:
        data = f"{100 * noise:g} % noise" + (f", {100 * drop:g} % dropped" if drop else "")
        for case, seed in ((case, seed) for case in cases for seed in options.seeds):
            rng = np.random.default_rng([zlib.crc32(case.name.encode()), seed])
            for experiment in experiments(kind, case, noise, drop, rng):
                for label, method in methods(kind, case, options).items():
                    scores = score(kind, case, method, *experiment)
                    notes = scores.pop("notes", "")
                    if options.verbose or scores["Raised"]:
                        figures = (f"{name}: {value:.2g};" for name, value in scores.items())
                        print(f"{case.name}, {data}, {label}.", *figures, notes, flush=True)
                    yield {"Data": data, "Method": label} | scores


def summary(column):
    values = column.dropna().astype(float)
    if values.empty:
        return "–"
    if column.name == "Time":
        return duration(values.median())
    return f"{values.median():.2g}" if "error" in column.name else f"{100 * values.mean():.0f} %"


def report(title, kind, cases, options):
    if options.only:
        cases = [case for case in cases if case.name in options.only]
    elif not (options.full or options.cases):
        cases = cases[:: -(-len(cases) // QUICK_CASES)]
    if not cases:
        return
    print(f"### {title}: {len(cases)} systems\n", flush=True)
    results = pd.DataFrame(trials(kind, cases, options)).set_index(["Data", "Method"])
    groups = results.groupby(["Data", "Method"], sort=False)
    rows = [[*key, len(fits), *fits.apply(summary)] for key, fits in groups]
    table(["Data", "Method", "Fits", *results], rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suites", nargs="+", choices=CONDITIONS, default=[*CONDITIONS])
    parser.add_argument("--cases", type=Path, help="a JSON suite, in place of the three")
    parser.add_argument("--full", action="store_true", help="every system and noise level")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--noise", type=float, help="one level, such as 0.1")
    parser.add_argument("--drop", type=float, default=0, help="with --noise: a share of samples")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--any-degree", action="store_true", help="withhold the degree")
    parser.add_argument("--peer", action="store_true", help="add PySINDy, tuned on the answer")
    parser.add_argument("--verbose", action="store_true", help="print every fit")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.cases is None:
        for kind in options.suites:
            report(kind, kind, getattr(systems, kind)(), options)
        return
    cases = read(options.cases)
    kind = "textbook" if len(cases[0].starts) > 1 else "chaotic"
    report(options.cases.name, "conservative" if cases[0].invariants else kind, cases, options)


if __name__ == "__main__":
    main()
