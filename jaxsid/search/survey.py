"""Many candidate terms weighed at once, in the linearisation around one fit."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ..numerics.subset import best_subset
from ..solvers.whitening import whiten
from .fit import Fit, constants_of
from .pricing import CONSTANT_PRICE, entry_price
from .terms import Term, Vector, assemble


class Choice(NamedTuple):
    """Terms with their coefficients, and the misfit and change in score that are predicted."""

    coefficients: dict[Term, float]
    misfit: float = 0.0
    promise: float = 0.0


def tightened(fit: Fit, states: Collection[int]) -> np.ndarray | None:
    """The fit's noise levels, with far less process noise in `states`; None if there are none."""
    if not states:
        return None
    noise = np.array(fit.estimate.noise)
    noise[2, list(states)] /= 100
    return noise


def surveys(fit: Fit, candidates: Sequence[Term]) -> Iterator["Survey"]:
    """At the fit's own noise levels, and then with less process noise.

    Process noise hides a missing term: most of what the term would gain comes only when the noise
    falls with its arrival.
    """
    states = fit.loose_states & {state for term in candidates for state, _ in term.vector}
    groups = [set(), states, *({state} for state in states if 1 < len(states) <= 3)]
    for group in groups if states else groups[:1]:
        if (survey := Survey(fit, candidates, noise=tightened(fit, group))).usable:
            yield survey


class Survey:
    """The whitened columns of a fit's terms and constants, of `candidates`, and of `others`."""

    def __init__(
        self,
        fit: Fit,
        candidates: Sequence[Term],
        others: Sequence[Vector] = (),
        noise: np.ndarray | None = None,
    ) -> None:
        structure, estimate, own = fit.structure, fit.estimate, set(fit.terms)
        new = [term for term in dict.fromkeys(candidates) if term not in own]
        field = assemble(
            structure.states,
            structure.inputs,
            structure.offset,
            fit.terms,
            fit.constants,
            [*(term.vector for term in new), *others],
            {symbol: constant.guess for symbol, constant in structure.constants.items()},
            tight=fit.record.large,
        )
        parameters = np.zeros(field.columns.shape[1])
        parameters[: fit.size] = estimate.parameters[: fit.size]
        point = estimate.point._replace(parameters=parameters)
        if noise is not None:
            point = point._replace(noise=noise, hindsight=0 * point.hindsight)
        record = fit.record
        whitened = whiten(
            jax.device_put(field), record.pieces, point, record.sizes.scale, remember=False
        )
        self.fit, self.candidates, self.noise = fit, candidates, noise
        self.triangle = triangle = np.array(whitened.triangle)
        self.column = {term: index for index, term in enumerate(fit.terms)}
        self.column |= {term: index for index, term in enumerate(new, fit.size)}
        self.first_other = fit.size + len(new)
        self.misfit = float((triangle[fit.size :, -1] ** 2).sum())
        self._log_determinant = float(whitened.log_determinant)
        # The target is for a change in the parameters. Make it one for the coefficients whole.
        triangle[:, -1] += triangle[:, : len(fit.terms)] @ parameters[: len(fit.terms)]

        self._price, self._sign = np.full(len(parameters), np.inf), np.zeros(len(parameters))
        self._price[len(fit.terms) : fit.size] = -np.inf
        # The subset search takes one price for each column, so BIC stands in for Occam's factor.
        self._occam = np.log(fit.record.rows)
        self.weighed: dict[frozenset[Term], Choice] = {}
        entry, paid = (
            entry_price(structure, record.rows) + self._occam,
            {*structure.variables, *fit.constants},
        )
        for term, index in self.column.items():
            unpaid = len(term.function.free_symbols - paid)
            self._price[index] = entry + term.price + (CONSTANT_PRICE + self._occam) * unpaid
            self._sign[index] = term.direction.damping

    @property
    def usable(self) -> bool:
        """Whether every column is finite along the fit's states."""
        return bool(np.isfinite(self.triangle).all())

    @property
    def least_misfit(self) -> float:
        """What is left with every column, scaled up for the freedom that they take."""
        rows, used = self.fit.record.rows, self.first_other
        return (
            (self.triangle[used:, -1] ** 2).sum() * rows / (rows - used)
            if rows > 2 * used
            else self.misfit
        )

    def subset(
        self,
        start: Iterable[Term],
        dearness: float = 1.0,
        barred: Collection[Term] = (),
        free: Sequence[int] = (),
    ) -> list[Term]:
        """The terms that local search reaches from `start`, with prices times `dearness`.

        The columns at `free`, among the others, take part at no price.
        """
        price, begun = dearness * self._price, np.zeros(len(self._price), bool)
        price[[self.column[term] for term in barred]] = np.inf
        price[list(free)] = -np.inf
        begun[[self.column[term] for term in start]] = True
        keep = np.asarray(best_subset(self.triangle, price, self._sign, begun).keep)
        return [term for term, index in self.column.items() if keep[index]]

    def change(self, misfit: float, changed: Iterable[Term]) -> float:
        """The likely change in deviance at this misfit, once the noise levels have adapted."""
        fit, rows = self.fit, self.fit.record.rows
        own, shift = self.misfit, 0.0
        if self.noise is not None:
            own = float((np.asarray(fit.corrected.innovations) ** 2).sum())
            shift = self._log_determinant - (fit.deviance - own)
        change = shift + rows * np.log(max(1 + (misfit - own) / max(own, rows), 1e-12))
        # A small gain leaves the innovations as correlated as they were.
        correlation, bearing = fit.evidence(changed)
        return change / (1 + (correlation - 1) * np.exp(4 * min(change, 0) / bearing))

    def weigh(self, terms: Sequence[Term], free: Sequence[int] = ()) -> Choice:
        """The coefficients, and the likely change in score once the noise levels have adapted."""
        if (key := frozenset(terms)) in self.weighed and not free:
            return self.weighed[key]
        fit, inside = self.fit, constants_of(self.fit.structure, terms)
        tuned = {s: i for i, s in enumerate(fit.constants, len(fit.terms)) if s in inside}
        design = self.triangle[:, [*(self.column[term] for term in terms), *tuned.values(), *free]]
        lengths = np.linalg.norm(design, axis=0) + 1e-300
        coefficients = np.linalg.lstsq(design / lengths, self.triangle[:, -1])[0] / lengths
        misfit = float(((self.triangle[:, -1] - design @ coefficients) ** 2).sum())
        price = fit.price_of(terms, coefficients, design[:, : len(terms) + len(tuned)], list(tuned))
        price += self._occam * (len(inside) - len(tuned))
        promise = np.nan_to_num(
            self.change(misfit, key ^ {*fit.terms}) + price - fit.price, nan=np.inf
        )
        chosen = dict(zip(terms, coefficients.tolist(), strict=False))
        choice = Choice(chosen, misfit, promise + len(free))
        if not free:
            self.weighed[key] = choice
        return choice

    def choose(
        self, start: Iterable[Term], dearness: float = 1.0, barred: Collection[Term] = ()
    ) -> Choice:
        """`subset`, weighed."""
        return self.weigh(self.subset(start, dearness, barred))

    def smaller(self, choice: Choice, most: float = np.inf) -> list[Choice]:
        """The choice without one of its weakest terms, for those that add at most `most` misfit."""
        terms = list(choice.coefficients)
        design = self.triangle[:, [self.column[term] for term in terms]]
        lengths = np.linalg.norm(design, axis=0) + 1e-300
        variances = (np.linalg.pinv(design / lengths) ** 2).sum(1) / lengths**2
        losses = np.nan_to_num(np.square([*choice.coefficients.values()]) / variances)
        weakest = np.argsort(losses - [term.price for term in terms])[:3]
        return [self.weigh(terms[:i] + terms[i + 1 :]) for i in weakest if losses[i] <= most]

    def pruned(self, choice: Choice) -> Choice:
        """Drop terms for as long as the full price favours it."""
        while choice.coefficients:
            level = self.fit.correlation * max(choice.misfit / self.fit.record.rows, 1)
            best = min(
                self.smaller(choice, 60 * level), key=lambda each: each.promise, default=choice
            )
            if not best.promise < choice.promise:
                break
            choice = best
        return choice
