"""What a model's terms may have left out: a smooth function that the data do not show.

No dictionary holds every law. So an equation may also have a remainder, with a Gaussian process as
its prior (Kennedy and O'Hagan, 2001). The data pin it down where they lie, and it grows away from
them. With z the variables around the middle of their ranges, in units of a length, it is
a Σ w_α z^α / √α! with standard normal w, which has the kernel a² exp(z·z′).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy
from jaxtyping import Float

from ...models.terms import Function, Term
from ..score import Fit, Values, constants_of, inverse_or_nan
from .screen import Candidate, screen

_NAME = sympy.Symbol("another smooth function")


class Completion(NamedTuple):
    """A fit with a remainder in one equation, and its odds against the fit itself."""

    odds: float
    values: Values
    covariance: Float[np.ndarray, "parameters parameters"]
    # Whether the remainder stands in place of that equation's terms that are no polynomials.
    replaces: bool


@dataclass(frozen=True)
class Remainder:
    """The prior of a remainder. Its length is the data's half range, or their distance from zero.

    Attributes:
        odds: That an equation has one.
        sizes: How fast it may move the states, as shares of their own pace.
        most_terms: Its series is cut off here, but after the squares at the earliest. With more
            variables than that allows, there is none.
    """

    odds: float = 0.5
    sizes: tuple[float, ...] = (0.1, 1.0)
    most_terms: int = 21

    def of(self, fit: Fit) -> list[Completion]:
        """The fit's completions, in its linearisation."""
        values = {z: data for z, data in fit.visited.items() if np.ptp(data) > 0}
        directions = [d for d in fit.problem.space.directions if not d.one_sided]
        degrees = [n for n in range(2, 7) if math.comb(len(values) + n, n) <= self.most_terms]
        if not (values and degrees and directions):
            return []
        every = itertools.product(range(degrees[-1] + 1), repeat=len(values))
        powers = np.array([each for each in every if sum(each) <= degrees[-1]])
        low, high = np.array([(data.min(), data.max()) for data in values.values()]).T
        centred = [z - float(middle) for z, middle in zip(values, (low + high) / 2, strict=True)]
        basis = [sympy.Mul(*map(pow, centred, each)) for each in powers.tolist()]
        roots = np.sqrt([math.prod(map(math.factorial, each)) for each in powers])
        lengths = (high - low) / 2, np.maximum(-low, high)
        shapes = [1 / np.prod(length**powers, axis=1) / roots for length in lengths]

        columns = [Candidate(formula, d) for d in directions for formula in basis]
        blocks = np.arange(len(columns)).reshape(len(directions), -1)
        paces = fit.paces(fit.mean_squares([direction.vector for direction in directions]))
        found, regressions = [], screen(fit, fit.point, columns, blocks)
        for direction, pace, (gram, _) in zip(directions, paces, regressions, strict=True):
            # A copy of the direction keeps the series' terms apart from equal ones of the fit.
            own = replace(direction)
            series = [Term(Function(formula, 0, alias=_NAME), own, 0) for formula in basis]
            priors = [share * unit for unit in shapes / pace[:, None] for share in self.sizes]
            found += self._completions(fit, gram / fit.correlation, series, priors, [])
            # A polynomial term would only be named anew, since the series has it too.
            terms = (term for term in fit.terms if term.direction == direction)
            if unusual := [term for term in terms if not term.function.formula.is_polynomial()]:
                found += self._completions(fit, gram / fit.correlation, series, priors, unusual)
        return [each for each in found if np.isfinite(each.odds + each.covariance).all()]

    def _completions(
        self, fit: Fit, gram: np.ndarray, series: list[Term], priors: list, gone: list[Term]
    ) -> Iterator[Completion]:
        """With the `series` in place of the terms that are `gone`, under each of its `priors`."""
        terms = [term for term in fit.terms if term not in gone]
        keys = [*terms, *(constant.symbol for constant in constants_of(fit.problem, terms))]
        stays = np.array([key in keys for key in fit.values], bool)
        plain = ridge_posterior(gram, fit.size, np.zeros(0))[0] + fit.price_of(~stays)
        # The target takes back what those terms explained.
        mapping = np.eye(len(gram))[np.append(stays, [True] * (len(series) + 1))]
        mapping[-1, : len(fit.terms)] = [fit.values[term] * (term in gone) for term in fit.terms]
        now = [fit.values[key] for key in keys] + [0] * len(series)
        for prior in priors:
            score, change, covariance = ridge_posterior(
                mapping @ gram @ mapping.T, len(keys), prior
            )
            odds = self.odds / len(priors) * np.exp(min(plain - score, 100) / 2)
            values = dict(zip([*keys, *series], (now + change).tolist(), strict=True))
            yield Completion(float(odds), values, covariance, bool(gone))


def ridge_posterior(
    gram: Float[np.ndarray, "columns columns"], free: int, deviations: Float[np.ndarray, " more"]
) -> tuple[float, np.ndarray, np.ndarray]:
    """−2 log of the evidence, the mean and the covariance of a regression for its last column.

    The first `free` columns have flat priors, and the next normal ones of these deviations.
    """
    count = free + len(deviations)
    precision = gram[:count, :count] + np.diag(np.pad(deviations**-2, (free, 0)))
    lengths = np.sqrt(precision.diagonal()) + 1e-150
    scaled = precision / lengths / lengths[:, None] + 1e-13 * np.eye(count)
    covariance = inverse_or_nan(scaled) / lengths / lengths[:, None]
    mean = covariance @ gram[:count, -1]
    misfit = gram[-1, -1] + mean @ (precision @ mean - 2 * gram[:count, -1])
    occam = np.linalg.slogdet(scaled)[1] + 2 * np.log([*lengths, *deviations]).sum()
    return float(misfit + occam), mean, covariance
