"""Any number of candidate terms weighed around one fit: a sieve by direction, then all together."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import sympy

from ...formulas.evaluate import derivative
from ...likelihood.estimation import Point
from ...models.terms import Direction, Term
from ...numerics.status import Result
from ..score import Fit
from .screen import Candidate, direction_at, screen, values_of
from .subsets import NARROW, WINDOW, Offer, Slope, Subset, Subsets

# The most columns that are weighed together.
BLOCK = 300


def survey(fit: Fit, offers: Sequence[Offer], point: Point, temperature: float) -> Subsets | None:
    """The sets of the fit's terms and of `offers` that score well in the linearisation at `point`.

    None if the filter is not finite there.
    """
    own = [Offer(term) for term in fit.terms]
    offers, paces = _defined(fit, list(dict.fromkeys([*own, *offers])))
    starts: list[list[Offer]] = []
    if sum(1 + len(offer.guess) for offer in offers) > BLOCK:
        starts = _sieve(fit, offers, paces, point, temperature)
        wanted = {*own, *(offer for start in starts for offer in start)}
        cheapest = sorted((o for o in offers if _plain(o)), key=lambda offer: offer.term.price)
        wanted.update(cheapest[: max(BLOCK // 3 - len(wanted), 0)])
        implied = {(f, o.term.direction) for o in wanted for f in o.term.function.implied}
        wanted.update(o for o in offers if (o.term.function.formula, o.term.direction) in implied)
        offers = [offer for offer in offers if offer in wanted]
    found = _regressions(fit, [offers], paces, point, temperature, slopes=True)
    if not found:
        return None
    subsets, place = found[0], {offer: index for index, offer in enumerate(offers)}
    if point is fit.point and fit.result != Result.max_steps_reached:
        subsets.anchor()
    # A direction's best set stands in for the fit's terms there, alone and all at once.
    sets, firsts = [], {}
    for start in starts:
        direction = start[0].term.direction if start else None
        firsts.setdefault(direction, start)
        sets.append([*start, *(o for o in own if o.term.direction != direction)])
    untouched = (offer for offer in own if offer.term.direction not in firsts)
    sets.append([*itertools.chain(*firsts.values()), *untouched])
    _explore(subsets, [[place[offer] for offer in each] for each in sets], roots=not starts)
    return subsets


def _plain(offer: Offer) -> bool:
    return not (offer.guess or offer.term.function.premises)


def _explore(
    subsets: Subsets, starts: list[list[int]], roots: bool, most: int | None = None
) -> None:
    """Search from `starts`, from the `most` cheapest plain terms, and from cheap sets."""
    offers, likely = subsets.offers, list[Subset]()
    plain = [index for index, offer in enumerate(offers) if _plain(offer)]
    plain.sort(key=lambda index: offers[index].term.price)
    if roots and len(plain) < len(offers):
        for direction in dict.fromkeys(offer.term.direction for offer in offers):
            rest = [index for index in subsets.own if offers[index].term.direction != direction]
            cheap = [index for index in plain if offers[index].term.direction == direction]
            for size, many in enumerate((0, 10, 6, 4)):
                picks = itertools.combinations(cheap[:many], size)
                likely += [tuple(sorted((*rest, *pick))) for pick in picks]
    subsets.explore([*starts, *(subsets.descents(plain[:most]) if plain else ())], likely[:200])


def _defined(fit: Fit, offers: list[Offer]) -> tuple[list[Offer], dict[Offer, np.ndarray]]:
    """The fit's own terms and the offers that are finite along its states, with their paces."""
    points, dim = fit.probes | fit.numbers, len(fit.problem.space.states)
    edges = [pick(data) for data in fit.visited.values() for pick in (np.argmin, np.argmax)]
    points |= {z: np.append(fit.probes[z], data[edges]) for z, data in fit.visited.items()}
    columns = [Candidate(o.term.function.formula, o.term.direction, o.guess) for o in offers]
    squares, probes = values_of(columns, points) ** 2, slice(-len(edges))
    means = np.empty((len(offers), dim))
    directions = np.array([id(o.term.direction) for o in offers])
    for direction in dict.fromkeys(offer.term.direction for offer in offers):
        rows, weights = directions == id(direction), direction_at(direction, points, dim) ** 2
        means[rows] = squares[rows, probes] @ weights[probes] / len(weights[probes])
    usable = np.isfinite(squares.sum(1) + means.sum(1)) & (means.sum(1) > 0)
    usable[: len(fit.terms)] = True
    paces = dict(zip(offers, fit.paces(means), strict=True))
    return list(itertools.compress(offers, usable)), paces


def _sieve(
    fit: Fit, offers: list[Offer], paces: dict[Offer, np.ndarray], point: Point, temperature: float
) -> list[list[Offer]]:
    """The best sets of each direction alone, beside the fit's terms in the others; best first."""
    by_direction: dict[Direction, list[Offer]] = {}
    for offer in offers:
        by_direction.setdefault(offer.term.direction, []).append(offer)
    blocks = []
    for group in by_direction.values():
        cheapest = sorted(filter(_plain, group), key=lambda offer: offer.term.price)[:35]
        base = dict.fromkeys([o for o in group if not o.guess and o.term in fit.values] + cheapest)
        rest = [offer for offer in group if offer not in base]
        parts = np.array_split(np.arange(len(rest)), max(-(-len(rest) // (2 * BLOCK - 35)), 1))
        blocks += [[*base, *(rest[index] for index in part)] for part in parts]
    found = []
    for subsets in _regressions(fit, blocks, paces, point, temperature, slopes=False):
        _explore(subsets, [], roots=True, most=NARROW)
        ranked, scores, most = subsets.ranked(), subsets.scores, max(BLOCK // (5 * len(blocks)), 2)
        if not ranked:
            continue
        # Until its constants are tuned, a short set may seem worse than a patchwork.
        chosen = [s for s in ranked[:most] if scores[s] < scores[ranked[0]] + WINDOW]
        for size in range(max(len(ranked[0]) - 6, 1), len(ranked[0]) + 1):
            chosen += [s for s in ranked if len(s) == size][: min(most // 3, 4)]
        found += [(scores[s], [subsets.offers[i] for i in s]) for s in dict.fromkeys(chosen)]
    return [start for _, start in sorted(found, key=lambda pair: pair[0])]


def _regressions(
    fit: Fit,
    blocks: list[list[Offer]],
    paces: dict[Offer, np.ndarray],
    point: Point,
    temperature: float,
    slopes: bool,
) -> list[Subsets]:
    """Whiten the blocks. With `slopes`, a new constant may move to first order."""
    own = {key: index for index, key in enumerate(fit.values)}
    everywhere = {c.symbol for c in fit.constants} - _symbols(fit.terms)
    places: dict[Candidate, int] = {}

    def layout(block: list[Offer]) -> tuple[list[int], list[int], list[list[Slope]]]:
        """The block's candidates among `places`, each offer's column, and its slopes."""
        new, columns, groups = [], [], []

        def column_of(formula: sympy.Expr, offer: Offer) -> int:
            candidate = Candidate(formula, offer.term.direction, offer.guess)
            new.append(places.setdefault(candidate, len(places)))
            return fit.size + len(new) - 1

        here = {offer.term for offer in block if not offer.guess}
        shared = everywhere | _symbols(term for term in fit.terms if term not in here)
        for index, offer in enumerate(block):
            function, group = offer.term.function, []
            known = offer.term in own
            columns.append(own[offer.term] if known else column_of(function.formula, offer))
            for constant in function.constants:
                if (symbol := constant.symbol) in own and symbol not in shared:
                    group.append(Slope(own[symbol], constant, fit.values[symbol]))
                elif slopes and symbol not in own:
                    slope = column_of(derivative(function.formula, symbol), offer)
                    group.append(Slope(slope, constant, dict(offer.guess)[symbol], index))
            groups.append(group)
        return new, columns, groups

    layouts = [layout(block) for block in blocks]
    regressions = screen(fit, point, list(places), [new for new, _, _ in layouts])
    return [
        Subsets(fit, white, temperature, block, columns, groups, [paces[o] for o in block])
        for block, white, (_, columns, groups) in zip(blocks, regressions, layouts, strict=True)
        if np.isfinite(white.gram).all()
    ]


def _symbols(terms: Iterable[Term]) -> set[sympy.Symbol]:
    return {constant.symbol for term in terms for constant in term.function.constants}
