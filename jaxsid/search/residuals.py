"""Whether what a model leaves unexplained still depends on some variable."""

import numpy as np
import sympy

from ..information.screening import dependence_test
from .fit import Fit

# Long records are thinned to this many rows, and short ones padded, so that one shape is compiled.
_ROWS = 1024
_LEAST_ROWS = 50


def dependent_variables(fit: Fit, level: float) -> list[list[sympy.Symbol]]:
    """For each state, the variables that its innovations depend on, the strongest first.

    The test is on copula entropy, so it sees dependence of any form. The variables are taken as
    the filter predicted them, since a smoothed state already knows its own innovation.
    """
    record, variables = fit.record, fit.structure.variables
    nodes = record.at_samples
    innovations = np.asarray(fit.corrected.innovations)[nodes]
    predicted = fit.xs[nodes] + np.asarray(fit.corrected.predicted - fit.estimate.shift)[nodes]
    candidates = np.hstack([predicted, record.mesh.us[nodes, 2]])
    used = record.used & ~record.mesh.fresh[nodes, None]
    found: list[list[sympy.Symbol]] = [[] for _ in fit.structure.states]
    # States that were measured together are tested together.
    for pattern in {column.tobytes(): column for column in used.T}.values():
        rows = np.flatnonzero(pattern)
        rows = rows[:: max(-(-len(rows) // _ROWS), 1)]
        if len(rows) < _LEAST_ROWS:
            continue
        padded = (
            np.pad(table[rows], ((0, _ROWS - len(rows)), (0, 0)))
            for table in (innovations, candidates)
        )
        strength, chance = map(
            np.asarray, dependence_test(*padded, np.int32(len(rows)), white=True)
        )
        for state in np.flatnonzero((used == pattern[:, None]).all(0)):
            # Innovations far below their unit variance are round-off.
            if innovations[rows, state].var() > 0.1:
                order = np.argsort(-strength[state])
                found[state] = [variables[index] for index in order if chance[state, index] < level]
    return found
