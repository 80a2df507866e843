"""What a solver is, and what it returns."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.stats import chi2
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..models.base import AbstractModel, Prior
from ..models.unstructured import Unstructured
from ..numerics.derivatives import derived_as, differentiable_minimum, length, pseudo_inverse
from ..numerics.least_squares import column_norms, matmul, side_by_side, solve_triangle
from ..numerics.status import Result, is_ok
from .linearised import linearise, minimise_misfit, residuals
from .samples import Samples, as_samples

Model = TypeVar("Model", bound=AbstractModel)
AnyModel = TypeVar("AnyModel", bound=Callable[..., Array])


class Solution(eqx.Module, Generic[AnyModel]):
    """A fitted model, the `Result` code of the fit, and the solver's own figures."""

    model: AnyModel
    result: Int[Array, "*batch"]
    stats: dict[str, Array]

    @property
    def ok(self) -> Bool[Array, "*batch"]:
        """Whether `model` can be used."""
        return is_ok(self.result)


class AbstractSolver(eqx.Module):
    """A way to fit a model's parameters to data."""

    # Whether single parameters can be left out.
    takes_mask: ClassVar[bool] = True
    # Whether `solve` also takes `Samples`, which may be divided among devices.
    takes_samples: ClassVar[bool] = False

    @abc.abstractmethod
    def solve(self, model: Model, data: Any, mask: Bool[Array, " parameters"]) -> Solution[Model]:
        """Fit the parameters in `mask` to `Derivatives` or a `Trajectory`. Others are zero."""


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

    def finite(self) -> "Regression":
        """The same problem or, for a failed member of a batch, one with nothing to search."""
        usable = jnp.isfinite(self.triangle).all()
        return self._replace(triangle=jnp.where(usable, self.triangle, 0), mask=self.mask & usable)

    def lacks_terms(self, level: float = 1e-3, factor: ArrayLike = 1.0) -> Bool[Array, ""]:
        """Whether the columns outside `guess` gain over `factor` times what unit errors might."""
        design, target, keep = self.triangle[:, :-1], self.triangle[:, -1], self.guess != 0
        fits = (solve_triangle(self.triangle, each)[0] for each in (keep, self.mask))
        own, least = (((matmul(design, values) - target) ** 2).sum() for values in fits)
        gain = (own - least) / factor
        return chi2.sf(gain, (self.mask & ~keep).sum().astype(gain.dtype)) < level

    def from_zero(self) -> "Regression":
        """The problem in θ, where this is the one in the step from `guess`."""
        explained = matmul(self.triangle[:, :-1], self.guess)
        return self._replace(triangle=self.triangle.at[:, -1].add(explained))


class AbstractRegression(AbstractSolver):
    """A solver that picks columns and fits them by least squares. `Denoising` accepts any."""

    takes_samples: ClassVar[bool] = True

    @abc.abstractmethod
    def select(self, problem: Regression) -> Bool[Array, " parameters"]:
        """The columns to keep, among `problem.mask`."""

    def doubts(self, problem: Regression) -> Bool[Array, ""]:
        """Whether other columns than those of `problem.guess` are about as good, by this rule."""
        return jnp.array(False)

    def solve(self, model: Model, data: Any, mask: Bool[Array, " parameters"]) -> Solution[Model]:
        """Select, then fit. The states are taken to be exact; `Denoising` allows for their noise.

        `.stats` holds the `mask` that was kept and the `standard_errors`, both flat like
        `model.parameters`, and the `residual`: the squared misfit as a share of the target's.
        """
        samples = as_samples(data)
        if isinstance(model, Unstructured):
            fitted = _fit_by_equation(self, model, samples, mask)
        else:
            fitted = _fit_jointly(self, model, samples, mask)
        parameters, result = samples.outcome(fitted.parameters, fitted.result)
        residual = samples.share(fitted.misfit)
        stats = {"mask": fitted.keep, "standard_errors": fitted.errors, "residual": residual}
        return Solution(model.with_parameters(parameters), result, stats)


class _Fitted(NamedTuple):
    parameters: Float[Array, " parameters"]
    keep: Bool[Array, " parameters"]
    errors: Float[Array, " parameters"]
    misfit: Float[Array, ""]
    result: Int[Array, ""]


def _solve_kept(problem: Regression, keep: Array) -> _Fitted:
    triangle, prior = problem.triangle, problem.prior
    values, covariance, result = solve_triangle(triangle, keep, prior.lower, prior.upper)
    misfit = jnp.sum((matmul(triangle[:, :-1], values) - triangle[:, -1]) ** 2)
    variance = misfit / jnp.maximum(problem.rows - jnp.sum(keep), 0)
    errors = jnp.where(keep, jnp.sqrt(variance * jnp.diag(covariance)), 0)
    result = jnp.where(jnp.all(jnp.isfinite(triangle)), result, Result.nonfinite)
    return _Fitted(values, keep, errors, misfit, result)


def _differentiable(
    fitted: _Fitted, residuals: Callable[[Array], Float[Array, " rows"]], prior: Prior, rows: Array
) -> _Fitted:
    """`fitted`, with the derivatives that it has as a minimum of ‖residuals‖²."""
    free = fitted.keep & (prior.lower < fitted.parameters) & (fitted.parameters < prior.upper)
    parameters = differentiable_minimum(residuals, fitted.parameters, free)
    misfit = derived_as(fitted.misfit, lambda: jnp.sum(residuals(parameters) ** 2))

    def errors() -> Array:
        design = jnp.where(free, jax.jacfwd(residuals)(parameters), 0)
        norms = column_norms(design)
        spreads = jnp.where(free, jnp.sum(pseudo_inverse(design / norms)[0] ** 2, axis=1), 0)
        return length(spreads * misfit / (rows - jnp.sum(fitted.keep))) / norms

    spread = derived_as(fitted.errors, errors)
    return fitted._replace(parameters=parameters, misfit=misfit, errors=spread)


def _fit_by_equation(
    solver: AbstractRegression, model: Unstructured, samples: Samples, mask: Array
) -> _Fitted:
    """The equations share their columns and nothing else: one QR serves them all, and each keeps
    its own noise level."""
    (terms, dim), dictionary = model.coefficients.shape, model.dictionary
    prior = Prior(*(field[::dim] for field in model.prior()))
    shared = samples.triangle(lambda part: side_by_side(part.average(dictionary), part.targets))

    def fit_one(column: Array, target: Array, mask: Array, guess: Array) -> _Fitted:
        def unexplained(values: Array) -> Array:
            return target - matmul(samples.average(dictionary), values)

        last = jnp.append(column[:terms], jnp.linalg.norm(column[terms:]))
        triangle = jnp.column_stack([shared[: terms + 1, :terms], last])
        problem = Regression(triangle, samples.count, prior, mask, guess)
        fitted = _solve_kept(problem, solver.select(problem.finite()))
        return _differentiable(fitted, unexplained, prior, samples.count)

    tables = mask.reshape(terms, dim), lax.stop_gradient(model.coefficients)
    each = jax.vmap(fit_one, in_axes=1)(shared[:, terms:], samples.targets, *tables)
    by_term = [table.T.ravel() for table in (each.parameters, each.keep, each.errors)]
    return _Fitted(*by_term, misfit=each.misfit.sum(), result=each.result.max())


def _fit_jointly(
    solver: AbstractRegression, model: AbstractModel, samples: Samples, mask: Array
) -> _Fitted:
    prior, rows = model.prior(), samples.count * samples.targets.shape[1]
    guess = lax.stop_gradient(jnp.asarray(model.parameters, samples.targets.dtype))
    if model.linear:
        triangle = linearise(model.with_parameters(jnp.zeros_like(guess)), samples)
        problem = Regression(triangle, rows, prior, mask, guess)
        fitted = _solve_kept(problem, solver.select(problem.finite()))
    else:

        def descend_and_select(carry: tuple[Array, Array], _: None) -> tuple[Any, _Fitted]:
            start, keep = carry
            values, triangle, converged = minimise_misfit(model, samples, start, keep)
            # The covariance is that of one more step, which is not taken.
            around = prior._replace(lower=prior.lower - values, upper=prior.upper - values)
            fitted = _solve_kept(Regression(triangle, rows, around, keep, values), keep)
            result = jnp.maximum(fitted.result, jnp.where(converged, 0, Result.max_steps_reached))
            whole = Regression(triangle, rows, prior, keep, values).from_zero()
            keep = solver.select(whole.finite())
            return (values, keep), fitted._replace(parameters=values, result=result)

        # The second pass refits what the first one selected.
        passes = lax.scan(descend_and_select, (guess, mask), length=2)[1]
        fitted = jax.tree.map(lambda leaf: leaf[-1], passes)

    def unexplained(values: Array) -> Array:
        return residuals(model.with_parameters(values), samples).ravel()

    return _differentiable(fitted, unexplained, prior, rows)
