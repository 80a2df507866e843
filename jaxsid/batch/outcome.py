"""What is kept of one record's fit, with the checks that cost next to nothing."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..diagnostics.residuals import Checks
from ..likelihood.estimation import Point
from ..search.problem import Problem
from ..search.score import Fit, correlation_time
from .candidates import Candidates, suspects
from .kernel import Answer, Task

# Process noise may hide a term. A batch runs no finer test of that, so it warns of less than
# `Fit.plain_work` degrees of freedom.
_WORK = 5.0
_ALONE = "Call identify on this record, which tries more."
# Each cause has the kind of its warning, and its sentence.
CAUSES = {
    "unsettled": ("poor-fit", "The fit did not converge, so its values and errors are unsure."),
    "misfit": (
        "poor-fit",
        "The model leaves errors of its own: a term may be missing from the dictionary, or the "
        "system is driven by something that was not measured.",
    ),
    "outliers": ("poor-fit", "Some measurements are outliers or clipped, and may mislead the fit."),
    "noise": ("no-forecast-skill", "A state is mostly noise, so do not rely on its equation."),
    "rival": ("not-identifiable", "Other terms are likely too."),
    "lacking": ("poor-fit", "No one term more is likely, but together the rest improve the fit."),
    "open": (
        "not-identifiable",
        "The data cover too little to rule out other simple terms, which would change the "
        "behaviour nearby.",
    ),
}


class Fitted(NamedTuple):
    """One record as it comes from the kernel."""

    task: Task
    problem: Problem
    answer: Answer


class Outcome(NamedTuple):
    """One record's row of the table, and the point from which its report is made."""

    point: Point
    confidence: Float[np.ndarray, " terms"]
    # Of the terms multiplied out, as a report prints them.
    errors: Float[np.ndarray, " summands"]
    causes: tuple[str, ...]

    @property
    def warnings(self) -> dict[str, str]:
        """{kind: what it means}, with the first cause of each kind."""
        pairs = (CAUSES[cause] for cause in reversed(self.causes))
        return {kind: f"{text} {_ALONE}" for kind, text in pairs}


def outcome_of(candidates: Candidates, fit: Fitted, shared: np.ndarray | None) -> Outcome:
    """`shared` is the confidence in terms that the whole batch has chosen."""
    _, problem, answer = fit
    point, nodes, grid = answer.point, len(problem.grid.steps), problem.grid
    keep, ordinary = point.parameters != 0, problem.ordinary[:nodes]
    sensors = zip(answer.innovations[:nodes].T, ordinary.T, strict=True)
    correlation = max(correlation_time(series[rows]) for series, rows in sensors)
    confidence = answer.confidence if shared is None else shared

    # The first look has set some measurements aside, and the fit now judges them with the rest.
    xs, noise = point.xs[:nodes], point.noise
    variances = noise.measurement**2 + (noise.relative * xs) ** 2
    far = (suspects(problem) & ((grid.ys - xs) ** 2 > 25 * variances)).any()
    squares = answer.residuals[:nodes][ordinary] ** 2
    # At a level of about 10⁻⁴, however many measurements there are.
    far |= squares.max(initial=0) > 16 + 2 * np.log(problem.rows)
    found = {
        "unsettled": answer.remaining > Checks.unsettled,
        "misfit": correlation > Fit.plain_correlation or (answer.work > _WORK).any(),
        "outliers": far or problem.observation.clipped is not None,
        "noise": (variances.mean(0) > problem.scale**2 / 2)[problem.counts > 0].any(),
        "rival": (confidence[keep] < 0.9).any(),
        "lacking": answer.lacking,
        "open": answer.open and shared is None,
    }
    slopes = candidates.summands.slopes[:, keep]
    spread = correlation * ((slopes @ answer.covariance[np.ix_(keep, keep)]) * slopes).sum(1)
    kept = Point(xs.copy(), point.parameters, noise, point.hindsight[:nodes].copy())
    return Outcome(kept, confidence, np.sqrt(np.abs(spread)), tuple(filter(found.get, found)))
