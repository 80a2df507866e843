"""Which terms to weigh next. A proposer takes the best fit so far, and gives the terms on offer."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy

from ..data.first_look import periods
from ..dependence.screening import dependence_test
from ..formulas.dimensions import balanced_sizes, root_mean_squares
from ..formulas.operations import symbols_in
from ..formulas.tracing import to_expressions
from ..models import families
from ..models.families import Data, Factors, Shape, monomials, multiplied
from ..models.space import Knowledge
from ..models.terms import Direction, Function, Term, never_negative
from ..numerics.errors import DataError
from .score import Fit, Values
from .survey.sieve import BLOCK
from .survey.subsets import Offer

Proposer = Callable[[Fit], list[Offer]]
# The most candidate functions that one equation may be given.
MAX_FUNCTIONS = 2000
# That of a term that the user suggests.
_SUGGESTED_PRICE = 2.0


@dataclass(frozen=True)
class Catalogue:
    """The candidates of one search.

    Attributes:
        signed: The variables that take both signs.
        centres: The middle of each variable that stays far from zero, whose zero may be arbitrary.
        powers: A state that never moves is no factor, and an input with k levels has k − 1 powers.
        few: With more variables than this, an equation gets unusual functions only of those that
            it uses, or that a test on copula entropy finds in its errors.
    """

    knowledge: Knowledge
    degree: int | None
    signed: frozenset[sympy.Symbol]
    centres: tuple[tuple[sympy.Symbol, float], ...]
    powers: dict[sympy.Symbol, int]
    few: int = 4

    @classmethod
    def of(cls, fit: Fit, knowledge: Knowledge) -> "Catalogue":
        """The catalogue for the record of `fit`."""
        space, degree, values = fit.problem.space, knowledge.degree, fit.visited

        def count(degree: int) -> int:
            return math.comb(len(values) + min(degree, MAX_FUNCTIONS), len(values))

        if degree is None and knowledge.structure is None:
            cubic = not space.quantities and count(3) <= BLOCK
            degree = 3 if cubic else 2 if count(2) <= MAX_FUNCTIONS else 1
        if count(degree or 0) + len(knowledge.terms) > MAX_FUNCTIONS:
            raise DataError(
                f"degree {degree} in {len(values)} variables gives each equation more than "
                f"{MAX_FUNCTIONS} candidate terms, which is the limit; "
                "lower the degree or use fewer columns"
            )
        record = fit.problem.experiment.trajectory
        levels = dict(zip(space.inputs, (len(np.unique(u)) for u in record.us.T), strict=True))
        # A steady input stays, so that the report can say that it cannot be told from a constant.
        powers = {u: max(many - 1, 1) for u, many in levels.items() if many <= 6}
        for x, column, seen in zip(space.states, record.xs.T, record.mask.T, strict=True):
            if seen.sum() > 1 and np.ptp(column[seen]) == 0:
                powers[x] = 0
        centres = tuple(
            (z, round(data.mean(), -math.floor(math.log10(data.std()))))
            for z, data in values.items()
            if z not in powers and 0 < 4 * data.std() < abs(data.mean())
        )
        signed = frozenset(z for z, data in values.items() if data.min() < 0)
        return cls(knowledge, degree, signed, centres, powers)

    @property
    def open_ended(self) -> bool:
        """Whether the user has left the dictionary to the search."""
        return self.knowledge.degree is None and self.knowledge.structure is None

    def given(self, fit: Fit) -> list[Offer]:
        """The polynomials, the user's terms, and the dictionary of the user's structure."""
        space, structure, offers = fit.problem.space, self.knowledge.structure, []
        suggested = [term.as_coeff_Mul()[1] for term in self.knowledge.terms if term.free_symbols]
        known = [f for f in suggested if f.free_symbols <= {*space.variables, *space.constants}]
        plain = [Function(formula, _SUGGESTED_PRICE) for formula in known]
        shapes = [self._suggested_shape(fit, f) for f in suggested if f not in known]
        for direction in space.directions:
            functions = [*self._monomials(fit, direction, space.variables, self.degree), *plain]
            if structure is not None:
                own = structure.dictionary
                names = [*fit.problem.experiment.states, *own.inputs]
                pairs = zip(to_expressions(own.terms, names), own.prices, strict=True)
                power, each = 1 + direction.one_sided, families.price(len(names), 1.0)
                functions += [Function(formula**power, each + cost) for formula, cost in pairs]
            offers += _offers(fit, direction, functions, shapes)
        return offers

    def dense(self, fit: Fit, usual: float = 22.0, most: int = 31) -> Values | None:
        """The fit's values, but with every given term, at zero, where it may be a patchwork.

        That is its dearest equation, up to degree 2, if that costs more than `usual`. Or it is all
        of them, if process noise may stand for several terms at once. None for over `most` terms.
        """
        prices = dict.fromkeys(fit.problem.space.directions, 0.0)
        for term in fit.terms:
            prices[term.direction] += term.price
        if max(prices.values(), default=0) > usual:
            emptied = [max(prices, key=prices.__getitem__)]
            degree = self.degree and min(self.degree, 2)
        elif fit.loose.any() and not (fit.correlated or fit.long):
            emptied, degree = prices, self.degree
        else:
            return None
        plain = replace(self, degree=degree, centres=()).given(fit)
        values: Values = {t: fit.values[t] for t in fit.terms if t.direction not in emptied}
        values |= {term: 0.0 for term, guess in plain if term.direction in emptied and not guess}
        return values if 0 < len(values) <= most else None

    def widest(self, fit: Fit) -> list[Offer]:
        """All that the user allows."""
        return self.unusual(fit) if self.open_ended else self.given(fit)

    def unusual(self, fit: Fit) -> list[Offer]:
        """The given terms, higher powers, waves, roots, kinks, and families with constants."""
        offers, made = self.given(fit), {}
        for direction, values in self._involved(fit).items():
            if (key := tuple(values)) not in made:
                made[key] = self._unusual_in(fit, values)
            functions, shapes = made[key]
            high = self._monomials(fit, direction, key, 5) if len(fit.visited) <= self.few else []
            offers += _offers(fit, direction, [*high, *functions], shapes)
        return offers

    def _unusual_in(self, fit: Fit, values: Data) -> tuple[list[Function], list[Shape]]:
        count, velocities = len(fit.visited), fit.problem.experiment.velocities.values()
        smooth = {z: data for z, data in values.items() if z not in self.powers}
        factors = families.factors((z for z in values if self.powers.get(z, 1)), count)
        # A velocity has a unit, so it cannot stand alone in a sine or an exponential.
        numbers = {z: data for z, data in smooth.items() if z.name not in velocities}
        waves = families.waves(numbers, count)
        plain = families.powers_and_kinks(smooth, count) + families.transcendentals(numbers, count)
        functions = multiplied([*waves, *plain], factors) + multiplied(waves, waves)
        if len(values) <= 2 or fit.loose.any():
            reciprocals = [f for f in plain if (1 / f.formula).is_Symbol]
            squares = multiplied(factors[1:], factors[1:])
            functions += multiplied(plain, waves) + multiplied(reciprocals, squares)
        # An unusual term that is already there may grow by one more factor.
        grown = [t.function for t in fit.terms if not t.function.formula.is_polynomial()]
        functions += multiplied(grown, [*factors[1:], *waves])
        if count > self.few and not fit.loose.any():
            return functions, []
        shapes = families.shapes(smooth, count, _cycles(fit, smooth), fit.numbers)
        return functions, [shape.times(factors) for shape in shapes]

    def _monomials(
        self, fit: Fit, direction: Direction, variables: Factors, degree: int | None
    ) -> list[Function]:
        if degree is None:
            return []
        (row, factor), *others = direction.vector
        state, inputs = fit.problem.space.states[row], fit.problem.space.inputs
        own = None if others or factor != 1 or state in self.signed else state
        found = [*monomials(variables, degree, self.signed, own, (), inputs)]
        if self.centres and not direction.one_sided:
            signed = self.signed.union(dict(self.centres))
            found += monomials(variables, min(degree, 3), signed, None, self.centres, inputs)
        for z, most in self.powers.items():
            found = [f for f in found if f.formula.as_powers_dict().get(z, 0) <= most]
        return found

    def _involved(self, fit: Fit) -> dict[Direction, Data]:
        space, values = fit.problem.space, fit.visited
        if len(values) <= self.few:
            return dict.fromkeys(space.directions, values)
        dependent, chosen = dependent_variables(fit, level=1e-3), {}
        for direction in space.directions:
            used = [z for row, _ in direction.vector for z in (space.states[row], *dependent[row])]
            formulas = [t.function.formula for t in fit.terms if t.direction == direction]
            used += [z for formula in formulas for z in values if formula.has(z)]
            kept = list(dict.fromkeys(used))[: self.few + 2]
            chosen[direction] = {z: data for z, data in values.items() if z in kept}
        return chosen

    def _suggested_shape(self, fit: Fit, formula: sympy.Expr) -> Shape:
        """A user's term that holds constants, with guesses around the sizes that balance it."""
        space, knowledge = fit.problem.space, self.knowledge
        symbols = [s for s in symbols_in(formula) if s not in (*space.variables, *space.constants)]
        given = {s: knowledge.guesses[s.name] for s in symbols if s.name in knowledge.guesses}
        unknown = {s: 1.0 for s in symbols if s not in given | fit.numbers}
        sizes = root_mean_squares(fit.visited) | given | fit.numbers
        sizes |= balanced_sizes([(formula, None)], sizes, unknown)
        constants = [replace(knowledge.constant(s), reach=0.1 * abs(sizes[s])) for s in symbols]
        # About 27 guesses in all.
        many = max(round(27 ** (1 / max(len(unknown), 1))), 1)
        ratios = dict.fromkeys(unknown, (1, 0.3, 3, -1, 0.1, 10, -0.3, -3, 0.03)[:many])
        new = tuple(c for c in constants if c.symbol not in fit.numbers)
        axes = ([c.within(sizes[c.symbol] * r) for r in ratios.get(c.symbol, [1])] for c in new)
        guesses = [*itertools.product(*map(dict.fromkeys, axes))] if new else []
        function = Function(formula, _SUGGESTED_PRICE, constants=tuple(constants))
        return Shape((function,), new, guesses)


def _offers(
    fit: Fit, direction: Direction, functions: Iterable[Function], shapes: Iterable[Shape]
) -> list[Offer]:
    space = fit.problem.space
    # The prior expects as many terms in all, however many directions they are spread over.
    extra = 2 * math.log(max(len(space.directions) / len(space.states), 1))

    def terms(functions: Iterable[Function]) -> list[Term]:
        if direction.one_sided:
            functions = (f for f in functions if never_negative(f.formula, space.positive))
        return [Term(f, direction, f.price + extra) for f in functions]

    offers = [*map(Offer, terms(sorted(functions, key=lambda f: f.whole_price)))]
    for shape in shapes:
        symbols = [constant.symbol for constant in shape.constants]
        guesses = [tuple(zip(symbols, map(float, g), strict=True)) for g in shape.guesses] or [()]
        offers += [Offer(term, guess) for term in terms(shape.functions) for guess in guesses]
    return offers


def _cycles(fit: Fit, values: Data) -> Mapping[sympy.Symbol, list[float]]:
    """For each input that only rises, such as the time, the periods that a force in it may have."""
    series = fit.xs / fit.problem.scale, fit.estimate.smoothed.innovations[: len(fit.xs)]
    clocks = [z for z in fit.problem.space.inputs if z in values and fit.problem.rises(values[z])]
    return {z: [period for each in series for period in periods(values[z], each)] for z in clocks}


def dependent_variables(fit: Fit, level: float, rows: int = 1024) -> list[list[sympy.Symbol]]:
    """For each state, the variables that its innovations depend on, the strongest first.

    The test is on copula entropy, so it sees dependence of any form. The states are taken as the
    filter predicted them, since a smoothed state already knows its own innovation. Records are
    thinned or padded to so many `rows`, so that one shape is compiled.
    """
    grid, smoothed, space = fit.problem.padded, fit.estimate.smoothed, fit.problem.space
    predicted = (fit.point.xs + smoothed.predicted)[:, : len(space.states)]
    candidates = np.hstack([predicted, grid.us[:, 2, : len(space.inputs)]])
    used = fit.problem.ordinary
    found: list[list[sympy.Symbol]] = [[] for _ in space.states]
    # States that were measured together are tested together.
    for pattern in {column.tobytes(): column for column in used.T}.values():
        nodes = np.flatnonzero(pattern)
        nodes = nodes[:: max(-(-len(nodes) // rows), 1)]
        if len(nodes) < 50:
            continue
        padding = (0, rows - len(nodes)), (0, 0)
        tables = (np.pad(table[nodes], padding) for table in (smoothed.innovations, candidates))
        test = dependence_test(*tables, np.int32(len(nodes)), white=True)
        strength, chance = map(np.asarray, test)
        for state in np.flatnonzero((used == pattern[:, None]).all(0)):
            # Innovations far below their unit variance are round-off.
            if smoothed.innovations[nodes, state].var() > 0.1:
                order = np.argsort(-strength[state])
                found[state] = [space.variables[i] for i in order if chance[state, i] < level]
    return found
