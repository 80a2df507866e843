"""PySINDy at its best: a sweep over its settings, with the winner picked knowing the answer."""

import numpy as np
import pysindy
import sympy

from .cases import coefficients

WINDOWS = [5, 11, 21, 41]
# On raw columns, and on unit columns as a share of the target's length.
THRESHOLDS = {False: np.logspace(-3, 0.7, 20), True: np.logspace(-3, 0, 20)}


def polynomials(case, exponents, weights):
    """The field with a row of weights for each equation, and a row of exponents for each term."""
    terms = sympy.Matrix([sympy.Mul(*map(pow, case.symbols, map(int, row))) for row in exponents])
    return list(sympy.Matrix(weights) * terms)


def smoothed(library, ts, xs, window):
    options = {"window_length": window, "polyorder": 4}
    differentiate = pysindy.SmoothedFiniteDifference(order=4, smoother_kws=options)
    slopes = differentiate(xs, ts)
    return np.hstack([np.asarray(library.transform(differentiate.smoothed_x_)), np.asarray(slopes)])


def weak(library, ts, xs, window):
    # PySINDy places the windows with NumPy's global generator.
    np.random.seed(0)
    reach = min(window, len(ts) // 3) * np.ptp(ts) / len(ts)
    form = pysindy.WeakPDELibrary(library, spatiotemporal_grid=ts, H_xt=reach, K=len(ts) // 2)
    return np.hstack([np.asarray(form.fit_transform(xs)), form.convert_u_dot_integral(xs)])


def sweep(library, ts, runs):
    """The weights from 320 settings: two forms, four windows, two scalings, twenty thresholds."""
    for form in (smoothed, weak):
        for window in WINDOWS:
            rows = np.vstack([form(library, ts, xs, window) for xs in runs])
            design, target = np.hsplit(rows, [len(library.powers_)])
            for normalise, thresholds in THRESHOLDS.items():
                length = np.linalg.norm(target, axis=0).mean() if normalise else 1
                for threshold in thresholds * length:
                    solver = pysindy.STLSQ(threshold, alpha=1e-10, normalize_columns=normalise)
                    yield solver.fit(design, target).coef_


def tuned_pysindy(case, ts, runs):
    """Of the cubic fields with the true terms, or else of all, the nearest to the true field."""
    library = pysindy.PolynomialLibrary(degree=3).fit(runs[0])
    terms = polynomials(case, library.powers_, sympy.eye(len(library.powers_)))
    # A conservative case is scored over its box, and any other along its orbits.
    points = case.box if case.invariants else np.vstack(case.orbits)
    rates, columns = case.values(case.field, points), case.values(terms, points)
    true = coefficients(case.field).keys()

    def distance(weights):
        found = {(equation, terms[column]) for equation, column in np.argwhere(weights)}
        return found != true, np.linalg.norm(columns @ weights.T - rates)

    return polynomials(case, library.powers_, min(sweep(library, ts, runs), key=distance))
