"""Many candidate terms weighed at once, in the linearisation around one fit."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..numerics.subset import best_subset
from ..solvers.whitening import whiten
from .families import CONSTANT_PRICE
from .fitting import Fit, entry_price, price_of
from .terms import Term, Vector, assemble


class Choice(NamedTuple):
    """Terms with their coefficients, and the misfit that the linearisation predicts for them."""

    coefficients: dict[Term, float]
    misfit: float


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
        entry, paid = entry_price(structure, fit.record), {*structure.variables, *fit.constants}
        for term, index in self.column.items():
            unpaid = len(term.function.free_symbols - paid)
            self._price[index] = entry + term.price + CONSTANT_PRICE * unpaid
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

    def choose(
        self, start: Iterable[Term], dearness: float = 1.0, barred: Collection[Term] = ()
    ) -> Choice:
        """The subset that local search reaches from `start`, with prices times `dearness`."""
        price, begun = dearness * self._price, np.zeros(len(self._price), bool)
        price[[self.column[term] for term in barred]] = np.inf
        begun[[self.column[term] for term in start]] = True
        keep, coefficients, cost = map(np.asarray, best_subset(self.triangle, price, self._sign, begun))
        chosen = {term: float(coefficients[i]) for term, i in self.column.items() if keep[i]}
        return Choice(chosen, float(cost - np.maximum(price[keep], 0).sum()))

    def promise(self, choice: Choice) -> float:
        """The likely change in score, once the noise levels have adapted to the choice."""
        fit, ratio = self.fit, max(choice.misfit, 1e-9) / max(self.misfit, 1e-9)
        # A small gain leaves the innovations as correlated as they were.
        discount = 1 + (fit.redundancy - 1) * min(ratio, 1) ** 4
        price = price_of(fit.structure, fit.record, list(choice.coefficients))
        return fit.record.rows * np.log(ratio) / discount + price - fit.price
