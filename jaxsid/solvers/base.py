"""What a solver is, and what it returns."""

import abc
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int

from ..data.derivatives import Derivatives
from ..data.trajectory import Trajectory
from ..models.base import AbstractModel, Prior
from ..numerics.status import is_ok

Model = TypeVar("Model", bound=AbstractModel)


class Solution(eqx.Module, Generic[Model]):
    """A fitted model, the `Result` code of the fit, and the solver's own figures."""

    model: Model
    result: Int[Array, "*batch"]
    stats: dict[str, Array]

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether `model` can be used."""
        return is_ok(self.result)


class AbstractSolver(eqx.Module):
    """A way to fit a model's parameters to data."""

    @abc.abstractmethod
    def solve(
        self, model: Model, data: Derivatives | Trajectory, mask: Bool[Array, " parameters"]
    ) -> Solution[Model]:
        """Fit the parameters in `mask`, with the others at zero."""


class Regression(NamedTuple):
    """The problem min ‖design θ − target‖², compressed by QR to one finite triangle."""

    # R of [design | target].
    triangle: Float[Array, "parameters+1 parameters+1"]
    # The number of rows before compression.
    rows: Int[Array, ""]
    prior: Prior
    mask: Bool[Array, " parameters"]
    # The parameters so far, from which a search may start.
    guess: Float[Array, " parameters"]
    # The variance of a row's error, where it is known.
    variance: Float[Array, ""] | None = None


class AbstractRegression(AbstractSolver):
    """A solver that picks columns and fits them by least squares. `Denoising` accepts any."""

    @abc.abstractmethod
    def select(self, problem: Regression) -> Bool[Array, " parameters"]:
        """The columns to keep, among `problem.mask`."""
