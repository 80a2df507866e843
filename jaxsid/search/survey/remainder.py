"""What a model's terms may have left out: a smooth function that the data do not show.

No dictionary holds every law. So an equation may also have a remainder, with a Gaussian process as
its prior (Kennedy and O'Hagan, 2001). The data pin it down where they lie, and it grows away from
them. With z the variables around the middle of their ranges, in units of a length, it is
a Σ w_α z^α / √α! with standard normal w, which has the kernel a² exp(z·z′).
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import sympy
from jaxtyping import Float

from ...models.terms import Function, Term
from ..score import Fit, Values, inverse_or_nan
from .screen import Candidate, screen


class Completion(NamedTuple):
    """A fit with a remainder in one equation, and the probability of that."""

    share: float
    values: Values
    covariance: Float[np.ndarray, "parameters parameters"]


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
        values, size = {z: data for z, data in fit.visited.items() if np.ptp(data) > 0}, fit.size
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
        found, now = [], np.pad(fit.point.parameters[:size], (0, len(basis)))
        regressions = screen(fit, fit.point, columns, blocks)
        for direction, pace, (gram, _) in zip(directions, paces, regressions, strict=True):
            # A copy of the direction keeps the series' terms apart from equal ones of the fit.
            own = replace(direction)
            keys = [*fit.values, *(Term(Function(formula, 0), own, 0) for formula in basis)]
            plain = ridge_posterior(gram / fit.correlation, size, np.zeros(0))[0]
            for unit, share in itertools.product(shapes / pace[:, None], self.sizes):
                score, change, covariance = ridge_posterior(
                    gram / fit.correlation, size, share * unit
                )
                odds = self.odds / (len(shapes) * len(self.sizes)) * np.exp((plain - score) / 2)
                if np.isfinite(odds + covariance).all():
                    numbers = dict(zip(keys, (now + change).tolist(), strict=True))
                    found.append(Completion(float(odds), numbers, covariance))
        total = 1 + sum(each.share for each in found)
        return [each._replace(share=each.share / total) for each in found]


def ridge_posterior(
    gram: Float[np.ndarray, "columns columns"], free: int, deviations: Float[np.ndarray, " more"]
) -> tuple[float, np.ndarray, np.ndarray]:
    """−2 log of the evidence, the mean and the covariance of a regression on its first columns.

    The first `free` have flat priors, and the next normal ones of these deviations.
    """
    count = free + len(deviations)
    precision = gram[:count, :count] + np.diag(np.pad(deviations**-2, (free, 0)))
    lengths = np.sqrt(precision.diagonal()) + 1e-150
    scaled = precision / lengths / lengths[:, None] + 1e-13 * np.eye(count)
    covariance = inverse_or_nan(scaled) / lengths / lengths[:, None]
    mean = covariance @ gram[:count, -1]
    occam = np.linalg.slogdet(scaled)[1] + 2 * np.log([*lengths, *deviations]).sum()
    return float(occam - mean @ gram[:count, -1]), mean, covariance
