"""From an experiment to a finding."""

from collections.abc import Callable

import numpy as np
import sympy

from ..models.equations import Equations
from .experiment import Experiment, Knowledge
from .finding import Explanation, Finding
from .first_guess import first_guess
from .fitting import settle, DEBUG, show
from .growth import Search, grow
from .record import Samples
from .structure import structure_of


def explain(experiment, knowledge, *, seed=0, progress=None):
    with np.errstate(all="ignore"):
        structure = structure_of(experiment, knowledge)
        index = experiment.states.index
        record, xs, noise = first_guess(Samples.of(experiment, knowledge.start), {index(a): index(b) for a, b in experiment.velocities.items()})
        fit = settle(structure, record, (), {}, xs, noise, iterations=1)
        fit = type(fit)(**{**{k: getattr(fit, k) for k in fit.__dataclass_fields__}, "estimate": fit.estimate._replace(xs=record.pad(xs), noise=noise)})
        search = Search(fit)
        grow(search, knowledge.degree, progress)
        fit = search.best
    if DEBUG: print("FINAL", show(fit))
    LAST[:] = [fit]
    cs = [sympy.Symbol(f"c{i}") for i in range(fit.size)]
    ren = dict(zip(fit.constants, cs[len(fit.terms):]))
    rows = [sympy.S.Zero] * len(structure.states)
    for i, e in structure.offset: rows[i] += e.xreplace(ren)
    for c, t in zip(cs, fit.terms):
        for i, e in t.vector: rows[i] += c * e.xreplace(ren)
    model = Equations(dict(zip(experiment.states, rows)), {c.name: v for c, v in zip(cs, fit.estimate.parameters.tolist())}, inputs=experiment.inputs)
    k = fit.size; d = len(rows)
    cut = np.flatnonzero(record.samples.first)[1:]
    st = tuple(np.split(fit.xs[fit.record.at_samples], cut))
    return Finding(Explanation(model, fit.covariance[:k, :k], np.ones(k), (), (), *np.sqrt(fit.estimate.noise), st, st, np.eye(k + d), 1.0, 1.0, 0.0, k, {}, (), ()), ())
LAST = []
