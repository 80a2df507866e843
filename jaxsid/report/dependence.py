"""From measurements to the table of each derivative's dependence on each candidate term."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import sympy

from ..data.experiment import Experiment
from ..data.records import Trajectory
from ..dependence.ranking import rank_terms
from ..io.arguments import read_arguments
from ..io.knowledge import FormulaLike, symbol_names, whole_number
from ..models.dictionary import Dictionary
from ..models.space import Knowledge
from ..numerics.errors import DataError
from .dependence_report import DependenceReport
from .printing.notation import quoted, readable

# With more variables than this, their products are candidates only on request.
MAX_PAIRED = 6
# Derivatives times terms.
MAX_ENTRIES = 10_000


def dependence_report(
    data: Any,
    ts: Any = None,
    *,
    inputs: Sequence[str] | Mapping[str, Any] | None = None,
    degree: int | None = None,
    terms: Sequence[FormulaLike] = (),
    smooth: bool = False,
    corrected: bool = True,
    skip_missing: bool = False,
    seed: int = 0,
    **reading: Any,
) -> DependenceReport:
    """Measure which terms each derivative depends on, by copula entropy.

    Args:
        data, ts, inputs, reading: As in `identify`.
        degree: Take all monomials up to this degree, in place of the variables and their products
            in pairs.
        terms: More candidates, such as ["sin(x)"].
        smooth: Take derivatives from a smoothing spline, in place of forward differences.
        corrected: Correct the estimates for the edges of the ranks' range.
        skip_missing: Leave out the samples that lack a state, in place of refusing them.
        seed: Seeds the shifts of the significance test.

    Raises:
        DataError: On bad input, naming the cause.
    """
    seed = whole_number(seed, "seed")
    with jax.enable_x64(True):
        arguments = read_arguments(data, ts, inputs, reading, 1, False, terms=terms, degree=degree)
        experiment, _, knowledge, source = arguments
        if not skip_missing:
            _refuse_missing(experiment, source.time)
        candidates, record = _candidates(experiment, knowledge), experiment.trajectory
        us = record.us if experiment.inputs else None
        ranking = rank_terms(
            Dictionary(candidates, names=experiment.states, inputs=experiment.inputs),
            Trajectory(record.ts, record.xs, us, record.mask, record.run),
            key=jax.random.key(seed % 2**63),
            derivative="smoothed" if smooth else "forward",
            corrected=corrected,
        )
    names = tuple(map(readable, candidates))
    if undefined := [n for i, n in enumerate(names) if np.isnan(ranking.dependence[:, i]).all()]:
        raise DataError(f"the term {undefined[0]} is not finite at every sample; leave it out")
    notes = source.notes + (() if smooth else _noise_note(experiment))
    return DependenceReport(experiment.states, names, ranking, smooth, corrected, notes)


def _refuse_missing(experiment: Experiment, time: str) -> None:
    record = experiment.trajectory
    for row, column in np.argwhere(~record.mask)[:1]:
        raise DataError(
            f"column {experiment.states[column]!r} is missing or NaN at {time} = "
            f"{record.ts[row]:g}; leave such samples out with skip_missing= (--skip-missing)"
        )


def _candidates(experiment: Experiment, knowledge: Knowledge) -> list[sympy.Expr]:
    names = (*experiment.states, *experiment.inputs)
    if unknown := symbol_names(knowledge.terms) - {*names}:
        raise DataError(f"{min(unknown)!r} is no column, and nothing is fitted; write a number")
    if knowledge.degree is None:
        degree, choose = 1 + (len(names) <= MAX_PAIRED), itertools.combinations
        count = sum(math.comb(len(names), size + 1) for size in range(degree))
    else:
        degree, choose = knowledge.degree, itertools.combinations_with_replacement
        count = math.comb(len(names) + degree, len(names)) - 1
    entries = (count + len(knowledge.terms)) * len(experiment.states)
    if entries == 0:
        raise DataError("degree 0 leaves no candidate; raise it, or give terms= (--terms)")
    if entries > MAX_ENTRIES:
        raise DataError(
            f"the table would have more than {MAX_ENTRIES:,} entries; lower the degree, or choose "
            "columns with names= (--names)"
        )
    variables = [sympy.Symbol(name) for name in names]
    products = [sympy.Mul(*part) for size in range(degree) for part in choose(variables, size + 1)]
    return list(dict.fromkeys([*products, *knowledge.terms]))


def _noise_note(experiment: Experiment) -> tuple[str, ...]:
    """A warning on differences that are mostly noise, which makes successive ones alternate."""
    changes = np.concatenate([np.diff(run.xs, axis=0) for run in experiment.runs])
    steps = np.concatenate([np.diff(run.ts) for run in experiment.runs])
    slopes = changes[steps > 0] / steps[steps > 0, None]
    slopes = np.nan_to_num(slopes - np.nanmean(slopes, axis=0))
    # Noise alone gives a correlation of −½, and noise as large as the signal gives +¼.
    noisy = (slopes[1:] * slopes[:-1]).sum(0) < (slopes**2).sum(0) / 4
    if not noisy.any():
        return ()
    listed = ", ".join(quoted(name) for name in itertools.compress(experiment.states, noisy))
    return (
        f"Warning: the differences of {listed} look like noise more than signal, which hides "
        "dependence and ties each derivative to its own state. Try smooth= (--smooth).",
    )
