"""The joint solve."""

from jaxtyping import Array, Bool

from .base import AbstractRegression, Regression


class LeastSquares(AbstractRegression):
    """Fit every parameter at once, within its bounds. Dependent columns get the least norm."""

    def select(self, problem: Regression) -> Bool[Array, " parameters"]:
        return problem.mask
