"""The dictionary of a batch, and each record as a task for the kernel."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ..data.experiment import Experiment
from ..data.grid import Grid
from ..likelihood.estimation import Estimate
from ..models.space import Knowledge, space_of
from ..models.terms import Term
from ..numerics.errors import DataError
from ..numerics.gauss_newton import Tree
from ..search.multistart import Start, start_of
from ..search.prior import TermPrices
from ..search.problem import pad
from ..search.proposers import Catalogue
from ..search.score import Fit
from .choice import Prices
from .field import TermField
from .kernel import Task

# The filter takes every candidate along in every step.
MAX_CANDIDATES = 600


class Candidates:
    """The terms that `identify` would be given, for records with the columns of `experiment`."""

    def __init__(self, experiment: Experiment, knowledge: Knowledge) -> None:
        self.knowledge, self.space = knowledge, space_of(experiment, knowledge)
        space, self._priced = self.space, {}
        unknown = {*space.constants}.union(*(term.free_symbols for term in knowledge.terms))
        if names := sorted(map(str, unknown.difference(space.variables))):
            raise DataError(
                f"{names[0]!r} is a constant to fit, and a batch needs a fixed dictionary; "
                "write a number in its place, or call identify on each record"
            )
        fit = _unfitted(start_of(experiment, knowledge, space))
        widest = replace(Catalogue.of(fit, knowledge), centres=(), powers={})
        self.terms = list(dict.fromkeys(offer.term for offer in widest.given(fit)))
        if not 0 < (size := len(self.terms)) <= MAX_CANDIDATES:
            raise DataError(
                f"there are {size:,} candidate terms, and a batch takes 1 to {MAX_CANDIDATES}; "
                "change degree= (--degree) or the other knowledge"
            )
        self.vectors = [term.vector for term in self.terms]
        pairs = tuple((term.function.formula, term.direction.vector) for term in self.terms)
        self.field = TermField(space.variables, space.offset, pairs)

    def start(self, experiment: Experiment) -> Start:
        """The problem of one record, without the measurements that stand far from the rest."""
        problem, point = start_of(experiment, self.knowledge, self.space)
        suspect = np.transpose([column.suspect for column in problem.columns])
        grid = problem.grid._replace(observed=problem.grid.observed & ~suspect)
        point = point._replace(noise=point.noise._replace(tails=None))
        return Start(replace(problem, grid=grid), point)

    def priced(self, fit: Fit) -> tuple[dict[Term, Term], Prices]:
        """The terms that this record is offered, each at its own price, and the table of those."""
        catalogue = replace(Catalogue.of(fit, self.knowledge), centres=())
        key = catalogue.signed, *catalogue.powers.items()
        if key not in self._priced:
            own = {offer.term: offer.term for offer in reversed(catalogue.given(fit))}
            table = TermPrices([own.get(t, replace(t, price=np.inf)) for t in self.terms])
            one_sided = np.array([term.direction.one_sided for term in self.terms])
            prices = Prices(table.own[:-1], table.orphan[:-1], table.divides[:-1, :-1], one_sided)
            self._priced[key] = own, prices
        return self._priced[key]

    def task(self, start: Start, nodes: int) -> Task:
        """The record padded to so many nodes."""
        (problem, point), fit, dim = start, _unfitted(start), len(self.space.states)
        observation = problem.observation
        steady = 0 * problem.padded.ys if observation.steady is None else observation.steady
        observation = observation._replace(clipped=None, steady=steady)
        observation, point = resized((observation, point), nodes)
        grid = Grid(*(pad(each, each is problem.grid.us, nodes) for each in problem.grid))
        limits = jax.tree.map(lambda limit: limit * np.ones(dim), problem.limits)
        point = point._replace(parameters=np.zeros(len(self.terms)))
        paces, prices = fit.paces(fit.mean_squares(self.vectors)), self.priced(fit)[1]
        return Task(grid, observation, problem.scale, limits, point, paces, prices)


def resized(tree: Tree, nodes: int) -> Tree:
    """Each table by node, cut or extended by its last row."""
    return jax.tree.map(lambda a: pad(a[:nodes], length=nodes) if a.ndim == 2 else a, tree)


def _unfitted(start: Start) -> Fit:
    """The empty model at the first point, which is all that a catalogue reads of a fit."""
    blank: Any = None
    estimate = Estimate(*[blank] * len(Estimate._fields))._replace(point=start.point)
    return Fit(start.problem, (), (), blank, estimate, blank)
