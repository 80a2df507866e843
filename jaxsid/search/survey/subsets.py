"""Sets of terms weighed in the linearisation around one fit, many at a time.

The search is best-first over adds, drops and swaps, and remembers every set that it has scored:
the shotgun search of Hans, Dobra and West (2007), without its randomness. The sets near the best
are then the posterior's.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import sympy
from jaxtyping import Float

from ...models.terms import Constant, Term
from ...numerics.subset import best_subset
from ..prior import TermPrices, occam
from ..score import Fit, Values, inverse_or_nan, prior_width
from .screen import Whitened

Subset = tuple[int, ...]
# Sets that score this much worse than the best are not followed, and how many are at a time.
WINDOW, _BEAM = 12.0, 12
# A descent costs the cube of its columns, and among this many is quick.
NARROW = 63
# Added to the unit diagonal of the Gram matrix, for columns that repeat each other.
_RIDGE = 1e-13


class Offer(NamedTuple):
    """A term on offer, at a guess for any constants that the fit does not have."""

    term: Term
    guess: tuple[tuple[sympy.Symbol, float], ...] = ()


class Slope(NamedTuple):
    """The column of a constant. For a new one it is per unit of the coefficient of `offer`."""

    column: int
    constant: Constant
    value: float
    offer: int = -1


class Proposal(NamedTuple):
    """A model with the score, parameters and covariance that the linearisation predicts."""

    score: float
    deviance: float
    values: Values
    covariance: Float[np.ndarray, "parameters parameters"]


class Subsets:
    """The regression of one block, in which `offers[i]` has the column `columns[i]`.

    The fit's terms that are not on offer stay in every set. So do its constants, unless an offer
    claims them among its `slopes`.
    """

    def __init__(
        self,
        fit: Fit,
        regression: Whitened,
        temperature: float,
        offers: Sequence[Offer],
        columns: Sequence[int],
        slopes: Sequence[Sequence[Slope]],
        paces: Sequence[Float[np.ndarray, "2"]],
    ) -> None:
        self.fit, self.offers, self.slopes, self.temperature = fit, offers, slopes, temperature
        self.own = tuple(index for index, column in enumerate(columns) if column < fit.size)
        gram, self.offset = regression.gram.copy(), regression.offset
        # The target is for a change in the parameters. Make it one for the coefficients whole.
        moved = [columns[index] for index in self.own]
        gram[-1] += fit.point.parameters[moved] @ gram[moved]
        gram[:, -1] += gram[:, moved] @ fit.point.parameters[moved]
        extra = {slope.column: slope for group in slopes for slope in group}
        self.kept = sorted({*range(fit.size)} - {*columns, *extra})
        # Columns by offer, a column of zeros for padding, then those of the slopes and the target.
        self.none, order = len(offers), [*columns, 0, *extra, -1]
        self.lengths = np.sqrt(gram.diagonal()) + 1e-150
        self.lengths[-1] = 1
        self.whole = gram = gram / self.lengths / self.lengths[:, None]
        self.order, across = np.array(order), gram[np.ix_(self.kept, order)]
        inner = gram[np.ix_(self.kept, self.kept)] + _RIDGE * np.eye(len(self.kept))
        self.gram = gram[np.ix_(order, order)] - across.T @ np.linalg.solve(inner, across)
        self.gram[self.none] = self.gram[:, self.none] = 0
        self.round_off = 1e-15 * fit.problem.rows * gram[-1, -1]

        place = {column: index for index, column in enumerate(extra, self.none + 1)}
        self.groups = np.full((self.none + 1, 1 + max(map(len, slopes), default=0)), self.none)
        self.groups[:, 0] = np.arange(self.none + 1)
        for index, group in enumerate(slopes):
            self.groups[index, 1 : 1 + len(group)] = [place[slope.column] for slope in group]
        self.paces, blank = np.vstack([*paces, np.ones((1 + len(extra), 2))]), self.none + 1
        widths = [prior_width(slope.constant, slope.value) for slope in extra.values()]
        self.widths = np.array([0.0] * blank + widths)
        self.owner = np.array([-1] * blank + [slope.offer for slope in extra.values()])
        fixed = [fit.terms[column] for column in self.kept if column < len(fit.terms)]
        granted = {premise for term in fixed for premise, _ in term.function.premises}
        self.prices = TermPrices([offer.term for offer in offers], granted)
        # Offers with new constants whose slopes are not here pay a typical Occam's factor for them.
        unseen = [len(o.guess) * (not group) for o, group in zip(offers, slopes, strict=True)]
        self.unseen = 4.0 * np.array([*unseen, 0])
        self.one_sided = np.array([*(offer.term.direction.one_sided for offer in offers), False])
        ids: dict[object, int] = {(): 0}
        families = (ids.setdefault(tuple(dict(offer.guess)), len(ids)) for offer in offers)
        self.family = np.array([*families, 0])
        self.member = np.array([*(ids.setdefault(o.guess, len(ids)) for o in offers), 0])
        # Noise that stands at its floor cannot fall with the misfit.
        at_floor = fit.estimate.filtered.misfit < 0.7 * (fit.problem.rows - fit.size)
        settled = at_floor and fit.estimate.remaining < 2
        self.least_level = 1.0 if settled else 1e-12
        self.scores: dict[Subset, float] = {}
        self.rest = fit.price(temperature) - float(self._evaluate([self.own], level=1.0)[1][0])
        self.rest = self.rest if np.isfinite(self.rest) else 0.0

    def anchor(self) -> None:
        """Give the fit's own terms the fit's score, where no step could gain what they promise."""
        self.weigh([self.own])
        if np.isfinite(gap := self.fit.score(self.temperature) - self.scores.get(self.own, np.inf)):
            self.rest, self.scores = self.rest + gap, {}

    def _deviance(
        self, misfit: np.ndarray, count: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The deviance once all noise levels have adapted by one factor, and that factor."""
        rows, count = self.fit.problem.rows, count + len(self.kept)
        spare = rows - count - self.fit.problem.grid.fresh.sum() * len(self.fit.problem.scale) / 2
        ratio = (np.maximum(misfit, 0) + self.round_off + 1e-9) / np.maximum(rows - count, 1)
        level = np.maximum(ratio, self.least_level)
        deviance = self.offset + rows * (np.log(level) + ratio / level) - count
        return np.where(spare > 1, deviance, np.inf), level

    def _solve(self, subsets: Sequence[Subset]) -> tuple[np.ndarray, ...]:
        """Each set's offers, columns, Gram matrix, its inverse, solution and misfit."""
        most = max(max(map(len, subsets)), 1)
        offers = np.array([subset + (self.none,) * (most - len(subset)) for subset in subsets])
        columns = offers
        if self.groups.shape[1] > 1:
            extra = np.sort(self.groups[offers, 1:].reshape(len(offers), -1), axis=1)
            extra[:, 1:][extra[:, 1:] == extra[:, :-1]] = self.none
            extra = np.sort(extra, axis=1)
            columns = np.hstack([offers, extra[:, (extra != self.none).any(0)]])
        gram = self.gram[columns[:, :, None], columns[:, None, :]]
        diagonal = np.arange(columns.shape[1])
        ridged = np.abs(gram[:, diagonal, diagonal]) + _RIDGE
        gram[:, diagonal, diagonal] = np.where(columns == self.none, 1, ridged)
        inverse, pull = inverse_or_nan(gram), self.gram[columns, -1]
        solution = np.einsum("mij,mj->mi", inverse, pull)
        # In this form the misfit is right to second order in the error of the solution.
        explained = solution * (2 * pull - np.einsum("mij,mj->mi", gram, solution))
        misfit = self.gram[-1, -1] - explained.sum(1)
        return offers, columns, gram, inverse, solution, misfit

    def _evaluate(
        self, subsets: Sequence[Subset], level: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The deviance and the price of each set."""
        offers, columns, gram, inverse, solution, misfit = self._solve(subsets)
        used, lengths = columns != self.none, self.lengths[self.order[columns]]
        deviance, levels = self._deviance(misfit, used.sum(1))
        units = np.sqrt((level or levels[:, None]) * self.temperature) / lengths
        values = solution / lengths
        # The slope of a new constant is that of a unit coefficient.
        owners = self.owner[columns][:, :, None] == offers[:, None, :]
        coefficients = (owners * values[:, None, : offers.shape[1]]).sum(2)
        factors = np.where(owners.any(2), np.abs(coefficients) + 1e-150, 1)
        values, units = values / factors, units / factors
        log_determinant = np.linalg.slogdet(gram)[1] - 2 * np.where(used, np.log(units), 0).sum(1)
        variances, widths = np.abs(inverse.diagonal(0, 1, 2)) * units**2, self.widths[columns]
        price = occam(log_determinant, values, variances, self.paces[columns], widths, used)
        # A linearisation does not hold far from its guess.
        strayed = np.minimum((4 * values / (widths + 1e-150)) ** 2, 1e6)
        price += np.where(self.owner[columns] >= 0, strayed, 0).sum(1)
        price += self.prices(offers) + self.unseen[offers].max(1)
        family, member = self.family[offers], self.member[offers]
        clash = (family[:, :, None] == family[:, None]) & (member[:, :, None] != member[:, None])
        wrong = (self.one_sided[offers] & (values[:, : offers.shape[1]] < 0)).any(1)
        return deviance, np.where(clash.any((1, 2)) | wrong, np.inf, price)

    def weigh(self, subsets: Iterable[Iterable[int]]) -> None:
        """Score those of the sets that are new, each with the terms that its own imply."""
        implies = self.prices.implies
        if implies.any():
            subsets = ({*s, *np.flatnonzero(implies[list(s)].any(0)).tolist()} for s in subsets)
        new = list({tuple(sorted(subset)) for subset in subsets}.difference(self.scores))
        if new:
            deviance, price = self._evaluate(new)
            scores = deviance / self.temperature + price + self.rest
            scores = np.nan_to_num(scores, nan=np.inf, posinf=np.inf)
            self.scores.update(zip(new, scores.tolist(), strict=True))

    def _neighbours(self, subsets: Sequence[Subset], bars: np.ndarray, swaps: bool) -> list[Subset]:
        """The drops, adds and swaps that promise most. `bars` is the worst useful score by size."""
        offers, columns, _, inverse, solution, misfit = self._solve(subsets)
        across = self.gram[columns, : self.none]
        slopes = inverse @ across
        left = (self.gram.diagonal()[: self.none] - (across * slopes).sum(1)).clip(1e2 * _RIDGE)
        pull = self.gram[-1, : self.none] - np.einsum("mi,mij->mj", solution, across)
        most, count = offers.shape[1], (columns != self.none).sum(1)
        own, inside = np.abs(inverse.diagonal(0, 1, 2))[:, :most], offers != self.none
        here = np.array([self.scores[subset] for subset in subsets])
        base = np.where(np.isfinite(here), here, 0)
        base -= self._deviance(misfit, count)[0] / self.temperature
        # A small term's Occam's factor is about this, and an exact score follows.
        adding = (self.prices.of_adding(offers) + self.unseen)[:, : self.none] + 4
        adding[(offers[:, :, None] == np.arange(self.none)).any(1)] = np.inf
        sizes, found = inside.sum(1), []

        def best_of(misfits: np.ndarray, prices: np.ndarray, change: int, many: int) -> Iterable:
            deviance = self._deviance(misfits, count[:, None] + change)[0]
            scores = np.nan_to_num(base[:, None] + deviance / self.temperature + prices, nan=np.inf)
            picks = np.argpartition(scores, min(many, scores.shape[1] - 1), axis=1)[:, :many]
            bar = bars[np.clip(sizes + change, 0, len(bars) - 1), None]
            good = np.take_along_axis(scores, picks, 1) < bar
            return zip(np.nonzero(good)[0].tolist(), picks[good].tolist(), strict=True)

        for row, new in best_of(misfit[:, None] - pull**2 / left, adding, 1, 8):
            found.append((*subsets[row], new))
        dropped = misfit[:, None] + solution[:, :most] ** 2 / own
        saved = np.where(inside, -self.prices.own[offers] - 2 * WINDOW, np.inf)
        for row, old in best_of(dropped, saved, -1, 6):
            found.append(subsets[row][:old] + subsets[row][old + 1 :])
        if swaps:
            freed = slopes[:, :most] / own[:, :, None]
            gains = (pull[:, None] + freed * solution[:, :most, None]) ** 2
            gains /= left[:, None] + freed * slopes[:, :most]
            prices = adding[:, None] + (saved + 1.5 * WINDOW)[:, :, None]
            swapped = (dropped[:, :, None] - gains).reshape(len(offers), -1)
            for row, pair in best_of(swapped, prices.reshape(swapped.shape), 0, 12):
                old, new = divmod(pair, self.none)
                found.append((*subsets[row][:old], new, *subsets[row][old + 1 :]))
        return found

    def explore(self, starts: Iterable[Iterable[int]], roots: Sequence[Subset] = ()) -> None:
        """Search from `starts`, and from each of `roots` with the best terms added to it."""
        self.weigh([self.own, *starts, *roots])
        if not self.none:
            return
        done: set[Subset] = set()
        for turn in range(8 + len(self.own)):
            ranked = sorted((score, s) for s, score in self.scores.items() if score < np.inf)
            if not ranked:
                return
            best, size = ranked[0][0], len(ranked[0][1])
            # A smaller set that is the best of its size may lead to a better one of this size.
            bars = np.full(size + 3, best + WINDOW)
            bars[max(size - 3, 0) : size] = np.inf
            for score, subset in ranked:
                if len(subset) < size:
                    bars[len(subset)] = min(bars[len(subset)], score + WINDOW / 3)
            bars = np.maximum(bars, best + WINDOW)
            if turn == 0 and roots:
                roots = [root for root in roots if root in self.scores]
                bars[: size + 1] += 1e3
                self.weigh(self._neighbours(roots, bars, swaps=False))
                continue
            useful = (s for score, s in ranked if score < bars[min(len(s), size + 2)])
            beam = [subset for subset in useful if subset not in done][:_BEAM]
            if not beam or (turn > 3 and self.scores[beam[0]] > best + WINDOW / 2):
                return
            done.update(beam)
            self.weigh(self._neighbours(beam, bars, swaps=True))

    def surround(self) -> None:
        """Score the best sets next to the fit's own, however poor they are."""
        if self.none:
            self.weigh(self._neighbours([self.own], np.array([np.inf]), swaps=False))

    def descents(self, among: Sequence[int]) -> list[Subset]:
        """Where `BestSubset`'s descent ends among these offers, from none of them and from all."""
        gram, count = self.gram[np.ix_([*among, -1], [*among, -1])], len(among)
        # The noise is that which all of them leave, unless they are too many for the record.
        few = 2 * count < self.fit.problem.rows
        least = self._solve([tuple(among) if few else self.own])[-1]
        level = self._deviance(least, count * few)[1][0] * self.temperature
        lengths = np.append(np.ones(count), np.sqrt(gram[-1, -1] + 1e-150))
        spectrum, axes = np.linalg.eigh(gram / np.outer(lengths, lengths))
        root = np.sqrt(spectrum.clip(_RIDGE))[:, None] * axes.T
        root[:, -1] *= np.sqrt(gram[-1, -1] / level)
        # Few widths, so that few shapes are ever compiled.
        spare = next(width for width in (NARROW, 159, count | 319) if width >= count) - count
        triangle = np.pad(np.insert(root, [count] * spare, 0, axis=1), ((0, spare), (0, 0)))
        price = np.append(self.prices.own[among] + 6, np.full(spare, np.inf))
        sign = np.append(self.one_sided[among], np.zeros(spare))
        ends = (best_subset(triangle, price, sign, np.isfinite(price) & on) for on in (False, True))
        return [tuple(itertools.compress(among, end.keep.tolist())) for end in ends]

    def ranked(self) -> list[Subset]:
        """The best set for each choice of terms, by rising score."""
        best: dict[frozenset[Term], Subset] = {}
        for subset in sorted(self.scores, key=self.scores.__getitem__):
            if self.scores[subset] < np.inf:
                best.setdefault(frozenset(self.offers[index].term for index in subset), subset)
        return list(best.values())

    def proposal(self, subset: Subset) -> Proposal:
        """The whole model that a set stands for."""
        fit, keys = self.fit, list(self.fit.values)
        slopes = {slope.column: slope for index in subset for slope in self.slopes[index]}
        columns = [*self.order[list(subset)], *self.kept, *slopes]
        gram = self.whole[np.ix_(columns, columns)] + _RIDGE * np.eye(len(columns))
        inverse, lengths = inverse_or_nan(gram), self.lengths[columns]
        solution = inverse @ self.whole[columns, -1] / lengths
        # Each row turns the solution into the change in one parameter.
        unit, terms = np.eye(len(columns)), [self.offers[index].term for index in subset]
        kept = [keys[column] for column in self.kept]
        rows = dict(zip([*terms, *kept], unit, strict=False))
        values: Values = {term: float(rows[term] @ solution) for term in terms}
        values |= {s: v for i in subset if not self.slopes[i] for s, v in self.offers[i].guess}
        values |= {key: fit.values[key] + float(rows[key] @ solution) for key in kept}
        for place, (_, constant, value, offer) in enumerate(slopes.values(), len(rows)):
            if (symbol := constant.symbol) not in rows:
                factor = 1 if offer < 0 else values[self.offers[offer].term] or 1
                rows[symbol] = unit[place] / factor
                reach = max(constant.reach, abs(value) / 2)
                moved = value + np.clip(rows[symbol] @ solution, -reach, reach)
                values[symbol] = float(np.clip(moved, constant.lower, constant.upper))
        mapping = np.array([rows.get(key, np.zeros(len(columns))) for key in values])
        mapping = mapping.reshape(len(values), len(columns)) / lengths
        covariance = self.temperature * mapping @ inverse @ mapping.T
        deviance = float(self._evaluate([subset])[0][0])
        return Proposal(self.scores[subset], deviance, values, covariance)
