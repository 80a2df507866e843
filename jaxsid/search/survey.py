"""Many candidate terms weighed at once, in the linearisation around one fit."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..numerics.subset import best_subset
from ..solvers.whitening import whiten
from .fitting import Fit, constants_of
from .pricing import CONSTANT_PRICE, entry_price
from .terms import Term, Vector, assemble


class Choice(NamedTuple):
    """Terms with their coefficients, and the misfit and change in score that are predicted."""

    coefficients: dict[Term, float]
    misfit: float = 0.0
    promise: float = 0.0


class Survey:
    """The whitened columns of a fit's terms and constants, of `candidates`, and of `others`."""

    def __init__(self, fit: Fit, candidates: Iterable[Term], others: Sequence[Vector] = ()) -> None:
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
        )
        parameters = np.zeros(field.columns.shape[1])
        parameters[: fit.size] = estimate.parameters[: fit.size]
        triangle = np.array(
            whiten(
                field,
                fit.record.pieces,
                estimate.xs,
                parameters,  # type: ignore[arg-type]
                estimate.noise,
                fit.record.sizes.scale,
                remember=False,
            ).triangle
        )
        self.fit, self.triangle = fit, triangle
        self.column = {term: index for index, term in enumerate(fit.terms)}
        self.column |= {term: index for index, term in enumerate(new, fit.size)}
        self.first_other = fit.size + len(new)
        self.misfit = float((triangle[fit.size :, -1] ** 2).sum())
        # The target is for a change in the parameters. Make it one for the coefficients whole.
        triangle[:, -1] += triangle[:, : len(fit.terms)] @ parameters[: len(fit.terms)]

        self._price, self._sign = np.full(len(parameters), np.inf), np.zeros(len(parameters))
        self._price[len(fit.terms) : fit.size] = -np.inf
        # The subset search takes one price for each column, so BIC stands in for Occam's factor.
        self._occam = np.log(fit.record.rows)
        self._weighed: dict[frozenset[Term], Choice] = {}
        entry, paid = entry_price(structure) + self._occam, {*structure.variables, *fit.constants}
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
        return (self.triangle[used:, -1] ** 2).sum() * rows / (rows - used) if rows > 2 * used else self.misfit

    def subset(
        self, start: Iterable[Term], dearness: float = 1.0, barred: Collection[Term] = ()
    ) -> list[Term]:
        """The terms that local search reaches from `start`, with prices times `dearness`."""
        price, begun = dearness * self._price, np.zeros(len(self._price), bool)
        price[[self.column[term] for term in barred]] = np.inf
        begun[[self.column[term] for term in start]] = True
        keep = np.asarray(best_subset(self.triangle, price, self._sign, begun).keep)
        return [term for term, index in self.column.items() if keep[index]]

    def weigh(self, terms: Sequence[Term]) -> Choice:
        """The coefficients, and the likely change in score once the noise levels have adapted."""
        if (key := frozenset(terms)) in self._weighed:
            return self._weighed[key]
        fit, rows, inside = self.fit, self.fit.record.rows, constants_of(self.fit.structure, terms)
        tuned = {s: i for i, s in enumerate(fit.constants, len(fit.terms)) if s in inside}
        design = self.triangle[:, [*(self.column[term] for term in terms), *tuned.values()]]
        lengths = np.linalg.norm(design, axis=0) + 1e-300
        coefficients = np.linalg.lstsq(design / lengths, self.triangle[:, -1])[0] / lengths
        misfit = float(((self.triangle[:, -1] - design @ coefficients) ** 2).sum())
        ratio = max(1 + (misfit - self.misfit) / max(self.misfit, rows), 1e-12)
        # A small gain leaves the innovations as correlated as they were.
        discount = 1 + (fit.redundancy - 1) * min(ratio, 1) ** 4
        price = fit.price_of(terms, coefficients, design, list(tuned))
        price += self._occam * (len(inside) - len(tuned))
        promise = np.nan_to_num(rows * np.log(ratio) / discount + price - fit.price, nan=np.inf)
        chosen = dict(zip(terms, coefficients.tolist(), strict=False))
        self._weighed[key] = Choice(chosen, misfit, promise)
        return self._weighed[key]

    def choose(
        self, start: Iterable[Term], dearness: float = 1.0, barred: Collection[Term] = ()
    ) -> Choice:
        """`subset`, weighed."""
        return self.weigh(self.subset(start, dearness, barred))

    def pruned(self, choice: Choice) -> Choice:
        """Drop the weakest terms for as long as the full price favours it."""
        while terms := list(choice.coefficients):
            design = self.triangle[:, [self.column[term] for term in terms]]
            lengths = np.linalg.norm(design, axis=0) + 1e-300
            variances = (np.linalg.pinv(design / lengths) ** 2).sum(1) / lengths**2
            losses = np.square([*choice.coefficients.values()]) / variances
            doubtful = np.argsort(losses - [term.price for term in terms])[:3]
            level = self.fit.redundancy * max(choice.misfit / self.fit.record.rows, 1)
            smaller = (self.weigh(terms[:i] + terms[i + 1 :]) for i in doubtful if losses[i] < 60 * level)
            best = min(smaller, key=lambda each: each.promise, default=choice)
            if not best.promise < choice.promise:
                break
            choice = best
        return choice
