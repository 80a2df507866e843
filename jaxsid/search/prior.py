"""The price of a model: −2 log of its prior probability, with Occam's factor for its parameters.

    price = Σ terms + Σ premises + Σ orphans + log det G + 2 Σ log w

G is the information matrix of the parameters, and 1 / (√(2π) w) is the prior density of each at
its estimate. The prior of a coefficient is broad in its logarithm, around the size at which its
term alone would move the state at the pace that the data show. So a tiny term needs strong
evidence, a term of ordinary size that nearly repeats others is cheap, and units cancel.
"""

from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from ..models.terms import Term
from ..numerics.any_array import AnyArray

# A term below this share of the pace would only correct the quadrature.
_SLIGHTEST = 1e-5


class TermPrices:
    """The part of the price that depends on the choice of `terms` alone, for many choices at once.

    The premises in `granted` cost nothing.
    """

    def __init__(self, terms: Sequence[Term], granted: Collection[str] = ()) -> None:
        places: dict[tuple, list[int]] = {}
        for index, term in enumerate(terms):
            places.setdefault((term.function.formula, term.direction), []).append(index)

        def beside(term: Term, formulas: frozenset) -> list[int]:
            return [index for f in formulas for index in places.get((f, term.direction), ())]

        premises = {k: price for t in terms for k, price in t.function.premises if k not in granted}
        column = {premise: index for index, premise in enumerate(premises)}
        # The last index stands for no term.
        self.own = np.array([*(term.price for term in terms), 0])
        self.orphan = np.array([*(term.function.orphan_price for term in terms), 0])
        self.premise_prices = np.array([*premises.values()])
        self.needs = np.zeros((len(self.own), len(premises)), bool)
        self.divides, self.implies = np.zeros((2, len(self.own), len(self.own)), bool)
        for index, term in enumerate(terms):
            function = term.function
            self.needs[index, [column[k] for k, _ in function.premises if k in column]] = True
            self.divides[index, beside(term, function.divisors)] = True
            self.implies[index, beside(term, function.implied)] = True

    def __call__(self, subsets: Int[np.ndarray, "models terms"]) -> Float[np.ndarray, " models"]:
        pairs = subsets[:, :, None], subsets[:, None, :]
        each = self.own[subsets] + self.orphan[subsets] * ~self.divides[pairs].any(2)
        premises = self.needs[subsets].any(1) @ self.premise_prices
        return (each * ~self.implies[pairs].any(1)).sum(1) + premises

    def of_adding(
        self, subsets: Int[np.ndarray, "models terms"]
    ) -> Float[np.ndarray, "models all"]:
        """What each term would cost beside each subset."""
        unpaid = ~self.needs[subsets].any(1) * self.premise_prices
        return self.own + self.orphan * ~self.divides.T[subsets].any(1) + unpaid @ self.needs.T


def coefficient_widths(sizes: AnyArray, paces: Float[AnyArray, "... 2"]) -> AnyArray:
    """2 log w for coefficients of these sizes.

    `paces` holds how fast each term moves its states at coefficient 1: against their spread, and
    against their magnitude. The density of log |c| is flat between the two sizes that those make
    natural, and falls as √c below and as 1/c above.
    """
    xp = sizes.__array_namespace__()
    low, high = sizes * paces[..., 0] + 1e-150, sizes * paces[..., 1]
    extent = 3 + xp.log(paces[..., 0] / paces[..., 1])
    tails = xp.log1p(high**2) + xp.log1p(1 / low**2) / 2 + xp.minimum(_SLIGHTEST / low, 30) ** 2
    return xp.log((2 * extent * sizes) ** 2 / (2 * np.pi) + 1e-300) + tails


def log_widths(
    values: Float[np.ndarray, "*parameters"],
    variances: Float[np.ndarray, "*parameters"],
    paces: Float[np.ndarray, "*parameters 2"],
    widths: Float[np.ndarray, "*parameters"],
) -> Float[np.ndarray, "*parameters"]:
    """2 log w for each parameter. `widths` are those of the constants, and 0 for coefficients."""
    # A prior is seen only as sharply as the data allow.
    of_terms = coefficient_widths(np.sqrt(values**2 + variances), paces)
    return np.where(widths > 0, np.log(widths**2 + variances), of_terms)


def occam(
    log_determinant: Float[np.ndarray, " models"],
    values: Float[np.ndarray, "models parameters"],
    variances: Float[np.ndarray, "models parameters"],
    paces: Float[np.ndarray, "models parameters 2"],
    widths: Float[np.ndarray, "models parameters"],
    used: Bool[np.ndarray, "models parameters"],
) -> Float[np.ndarray, " models"]:
    """−2 log of Occam's factor, for the parameters that are `used`."""
    return log_determinant + np.where(used, log_widths(values, variances, paces, widths), 0).sum(1)
