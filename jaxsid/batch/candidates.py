"""The dictionary of a batch, and each record as a task for the kernel."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import sympy
from jaxtyping import Bool, Float

from ..data.experiment import Experiment
from ..data.grid import Grid
from ..formulas.expand import Expander
from ..likelihood.estimation import Estimate
from ..models.base import Prior
from ..models.dictionary import PRICE_PER_DEGREE
from ..models.space import Knowledge, space_of
from ..models.terms import Term
from ..numerics.errors import DataError
from ..numerics.gauss_newton import Tree
from ..search.multistart import Start, start_of
from ..search.prior import TermPrices
from ..search.problem import Problem, pad
from ..search.proposers import Catalogue
from ..search.score import Fit
from .choice import Prices
from .field import TermField
from .kernel import Task

# The filter takes every candidate along in every step.
MAX_CANDIDATES = 600


class Summands(NamedTuple):
    """Terms as a report prints them. Their coefficients are `offset + slopes @ parameters`."""

    names: list[str]
    offset: Float[np.ndarray, " summands"]
    slopes: Float[np.ndarray, "summands terms"]


class Candidates:
    """The terms that `identify` would be given, for records that have the same columns."""

    def __init__(self, experiments: Sequence[Experiment], knowledge: Knowledge) -> None:
        self.knowledge, self.space = knowledge, space_of(experiments[0], knowledge)
        space, self._priced = self.space, {}
        unknown = {*space.constants}.union(*(term.free_symbols for term in knowledge.terms))
        if names := sorted(map(str, unknown.difference(space.variables))):
            raise DataError(
                f"{names[0]!r} is a constant to fit, and a batch needs a fixed dictionary; "
                "write a number in its place, or call identify on each record"
            )
        fit = _unfitted(self._any_start(experiments))
        # The terms stand in an order that owes nothing to this record.
        widest = Catalogue.of(fit, knowledge)
        widest = replace(widest, signed=frozenset(space.variables), centres=(), powers={})
        self.terms = list(dict.fromkeys(offer.term for offer in widest.given(fit)))
        if not 0 < (size := len(self.terms)) <= MAX_CANDIDATES:
            raise DataError(
                f"there are {size:,} candidate terms, and a batch takes 1 to {MAX_CANDIDATES}; "
                "change degree= (--degree) or the other knowledge"
            )
        self.vectors = [term.vector for term in self.terms]
        pairs = tuple((term.function.formula, term.direction.vector) for term in self.terms)
        self.field = TermField(space.variables, space.offset, pairs)
        one_sided = np.array([term.direction.one_sided for term in self.terms])
        degrees = [sympy.total_degree(f) if f.is_polynomial() else 1 for f, _ in pairs]
        price, far = PRICE_PER_DEGREE * np.array(degrees, float), np.full(size, np.inf)
        self.prior = Prior(price, np.where(one_sided, 0, -far), far, np.zeros(size, bool))

    def _any_start(self, experiments: Sequence[Experiment]) -> Start:
        for experiment in experiments[:-1]:
            with suppress(DataError):
                return self.start(experiment)
        return self.start(experiments[-1])

    @functools.cached_property
    def summands(self) -> Summands:
        """The terms multiplied out."""
        found: dict[tuple[int, sympy.Expr], np.ndarray] = {}
        for column, vector in enumerate([self.space.offset, *self.vectors]):
            for row, entry in vector:
                for size, factor, *_ in Expander({}).terms(entry):
                    found.setdefault((row, factor), np.zeros(1 + len(self.terms)))[column] += size
        keys = sorted(found, key=lambda key: key[0])
        table = np.array([found[key] for key in keys])
        names = [f"{factor} in {self.space.states[row]}'" for row, factor in keys]
        return Summands(names, table[:, 0], table[:, 1:])

    def start(self, experiment: Experiment) -> Start:
        """The problem of one record, without the measurements that stand far from the rest."""
        problem, point = start_of(experiment, self.knowledge, self.space)
        grid = problem.grid._replace(observed=problem.grid.observed & ~suspects(problem))
        point = point._replace(noise=point.noise._replace(tails=None))
        return Start(replace(problem, grid=grid), point)

    def priced(self, start: Start) -> tuple[dict[Term, Term], Prices]:
        """The terms that this record is offered, each at its own price, and the table of those."""
        fit = _unfitted(start)
        catalogue = replace(Catalogue.of(fit, self.knowledge), centres=())
        key = catalogue.signed, *catalogue.powers.items()
        if key not in self._priced:
            own = {offer.term: offer.term for offer in reversed(catalogue.given(fit))}
            table = TermPrices([own.get(t, replace(t, price=np.inf)) for t in self.terms])
            one_sided = self.prior.lower == 0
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
        paces, prices = fit.paces(np.eye(dim)), self.priced(start)[1]
        return Task(grid, observation, problem.scale, limits, point, paces, prices)


def suspects(problem: Problem) -> Bool[np.ndarray, "nodes outputs"]:
    """The measurements that break a smooth course at first sight."""
    return np.transpose([column.suspect for column in problem.columns])


def resized(tree: Tree, nodes: int) -> Tree:
    """Each table by node, cut or extended by its last row."""
    return jax.tree.map(lambda a: pad(a[:nodes], length=nodes) if a.ndim == 2 else a, tree)


def _unfitted(start: Start) -> Fit:
    """The empty model at the first point, which is all that a catalogue reads of a fit."""
    blank: Any = None
    estimate = Estimate(*[blank] * len(Estimate._fields))._replace(point=start.point)
    return Fit(start.problem, (), (), blank, estimate, blank)
