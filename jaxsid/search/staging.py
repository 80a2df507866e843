"""The order of a search: the known form, then the rest; in a long record, an excerpt first."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..numerics.errors import DataError
from .admission import check_count, check_start, into_domain
from .candidates import in_blocks, usable
from .descent import Search
from .excerpt import excerpt
from .experiment import Experiment, Knowledge
from .families import Priced
from .first_guess import first_guess
from .fit import Fit
from .fitting import settle
from .growth import first_functions, grow
from .guessing import guess_unknowns
from .known_form import fit_known_form, rank
from .polishing import polished
from .record import Record, Samples
from .structure import Structure, structure_of
from .verdict import choose

Progress = Callable[[str], None]
# The deviance, in all and for each measurement, by which other starts must beat the user's guesses.
_MISLED, _MISLED_BY_ROW = 20.0, 0.1


class _Raw(NamedTuple):
    """A record with its first states and noise levels."""

    record: Record
    xs: np.ndarray
    noise: np.ndarray


def run_search(
    experiment: Experiment, knowledge: Knowledge, seed: int, progress: Progress, screen: bool = True
) -> Search:
    """Fit what is known, and search for the rest."""
    progress("estimating the noise")
    structure = structure_of(experiment, knowledge)
    base = first_functions(structure, knowledge) if structure.directions else []
    search, whole = _opened(structure, experiment, knowledge, seed, progress)
    fitted = {symbol.name for symbol in search.best.constants if symbol.name in knowledge.guesses}
    if fitted and search.fits and (search.best.imperfect or search.best.stalled):
        guesses = {name: value for name, value in knowledge.guesses.items() if name not in fitted}
        unguided = replace(knowledge, guesses=guesses)
        margin = max(_MISLED, _MISLED_BY_ROW * search.best.record.rows)
        with contextlib.suppress(DataError):
            other = _opened(
                structure_of(experiment, unguided), experiment, unguided, seed, progress
            )
            if rank(other[0].best)[-1] < rank(search.best)[-1] - margin:
                search, whole = other
    if structure.directions:
        grow(search, base, knowledge, progress, screen)
    else:
        search.descend(lambda _: ())
    if whole is None:
        return search
    progress("fitting the whole record")
    return _extended(search, whole, base)


def _opened(
    structure: Structure,
    experiment: Experiment,
    knowledge: Knowledge,
    seed: int,
    progress: Progress,
) -> tuple[Search, _Raw | None]:
    """A search that stands at the known part of the field, and the whole record if it is long."""
    samples = Samples.of(experiment, knowledge.start)
    check_count(samples, structure)
    check_start(experiment, knowledge.start)
    place = experiment.states.index
    velocities = {place(x): place(velocity) for x, velocity in experiment.velocities.items()}
    whole = _prepared(structure, samples, velocities, knowledge)
    part = excerpt(whole.record)
    record, xs, noise = whole if part is None else _prepared(structure, part, velocities, knowledge)
    if structure.directions and not any(e.has(*structure.constants) for _, e in structure.offset):
        # One step fills in the fit; the search starts from the first guess all the same.
        fit = _finite(settle(structure, record, {}, xs, noise, iterations=1))
        estimate = fit.estimate._replace(
            xs=record.pad(xs), noise=noise, hindsight=0 * fit.estimate.xs
        )
        search = Search(replace(fit, estimate=estimate))
    else:
        progress("fitting the known form")
        fit, ties, others = fit_known_form(structure, record, xs, noise, knowledge, seed)
        fit = _finite(fit)
        # On a real rig the likeliest constants need not be those that follow the record best.
        shot = polished(fit, starts=others).shot if others else None
        search = Search(fit, [shot] if shot else [], ties)
        search.offer(fit)
        search.champions.append(fit)
    return search, None if part is None else whole


def _extended(search: Search, whole: _Raw, base: list[Priced]) -> Search:
    """What a search found in an excerpt, fitted to the whole record and searched once more."""
    found, (record, xs, noise) = choose(search)[0], whole
    # The excerpt has shown the noise, but raw states must first be smoothed under more of it.
    loose = np.maximum(found.estimate.noise, noise * [[0], [0], [1e-2]])
    steps = 2 if record.sizes.counts.all() else 6
    rough = _finite(settle(found.structure, record, found.values, xs, loose, iterations=steps))
    record, noise = replace(record, magnitude=rough.xs**2), np.array(found.estimate.noise)
    if not found.loose_states:
        # What the excerpt could not rule out, the whole record soon would.
        noise[2] *= (len(found.record) / len(record)) ** 2
    fit = min(rough, settle(found.structure, record, rough.values, rough.xs, noise), key=rank)
    search = Search(fit, ties=search.ties)
    search.offer(fit)
    search.budget = found.size if found.imperfect else np.inf
    search.descend(lambda fit: in_blocks(fit, usable(base, fit), {}), thorough=False)
    return search


def _prepared(
    structure: Structure, samples: Samples, velocities: dict[int, int], knowledge: Knowledge
) -> _Raw:
    """The record, with first states and noise levels. Constants in `structure` get guesses."""
    seen = samples.measured.sum(0) > 0
    seen[[velocity for position, velocity in velocities.items() if seen[position]]] = True
    hidden = np.flatnonzero(~seen).tolist()
    record, xs, noise = guess_unknowns(
        structure, *first_guess(samples, velocities), hidden, knowledge
    )
    return _Raw(record, into_domain(structure, knowledge, record, xs, noise), noise)


def _finite(fit: Fit) -> Fit:
    if not np.isfinite(fit.deviance):
        raise DataError(
            "the equations are not finite along the data at any guess that was tried; check them, "
            "or give guesses or bounds in constants= and known first values in start="
        )
    return fit
