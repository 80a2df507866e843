"""Reports built by hand, so that what they say can be checked against closed forms."""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxsid.models.equations import Equations
from jaxsid.search.experiment import Experiment, Run
from jaxsid.search.finding import Explanation, Finding
from jaxsid.workflow.arguments import Source
from jaxsid.workflow.report import Report

os.environ.setdefault("MPLBACKEND", "Agg")


def build_report(
    model, x0, *, ts=None, drive=None, velocities=None, clocks=(), hold=False, rivals=(), **facts
):
    """A report on one run of `model`, with errors of 1 % in independent parameters."""
    ts = np.linspace(0, 5, 26) if ts is None else ts
    drive = drive or (lambda t: np.zeros(0))
    truth = solve_ivp(lambda t, x: model(x, drive(t)), ts[[0, -1]], x0, t_eval=ts, rtol=1e-10).y.T
    dim, unseen = len(x0), np.isin(model.states, list((velocities or {}).values()))
    noisy = truth + 0.02 * np.random.default_rng(0).normal(size=truth.shape)
    run = Run(ts, np.where(unseen, np.nan, noisy), np.array([drive(t) for t in ts]))

    def explanation(model):
        variances = (0.01 * model.parameters) ** 2
        return Explanation(
            model=model,
            covariance=np.diag(variances),
            confidence=np.ones(len(variances)),
            named=(),
            dissipative=(),
            noise=np.where(unseen, np.nan, 0.02),
            relative_noise=np.where(unseen, np.nan, 0.0),
            process_noise=np.zeros(dim),
            states=(truth,),
            state_errors=(np.full(truth.shape, 0.01),),
            end_covariance=np.diag([*[1e-4] * dim, *variances]),
            skill=0.9985,
            horizon=1.0,
            score=100.0,
            size=len(variances),
            warnings={},
            outliers=(),
            discovered=(),
        )

    others = tuple(replace(explanation(one), score=107.5, skill=0.75) for one in rivals)
    return Report(
        Finding(replace(explanation(model), **facts), others),
        Experiment((run,), model.states, model.inputs, velocities or {}, hold),
        Source("t", clocks, (f"Read {len(ts)} samples.",)),
    )


@pytest.fixture(scope="session")
def report_of():
    return build_report


@pytest.fixture(scope="session")
def predators():
    """Lotka-Volterra with a found invariant, a doubtful term, an outlier, a warning and rivals."""
    rates = {"a": 1.0, "b": 0.5, "c": 0.75, "d": 0.25}
    forms = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}
    model = Equations(forms, rates, invariants=["d*x - c*log(x) + b*y - a*log(y)"])
    smaller = Equations(forms | {"y": "-c*y"}, {name: rates[name] for name in "abc"})
    larger = Equations(forms | {"y": "d*x*y - c*y + e*x/(K + x)"}, rates | {"e": 0.01, "K": 2.0})
    return build_report(
        model,
        [2.0, 1.0],
        rivals=(smaller, larger),
        discovered=model.invariants,
        confidence=np.array([1, 1, 1, 0.8]),
        outliers=((0, 5, 1),),
        process_noise=np.array([0.01, 0.02]),
        warnings={"poor-fit": "the model misses part of the motion; try more terms"},
    )


@pytest.fixture(scope="session")
def driven():
    """x'' = -4 x + u, measured in position only, from x = 1 at rest under u = sin t."""
    model = Equations({"x": "x_t", "x_t": "-k*x + g*u"}, {"k": 4.0, "g": 1.0}, inputs=["u"])
    return build_report(
        model, [1.0, 0.0], drive=lambda t: np.sin([t]), velocities={"x": "x_t"}, named=("k",)
    )


@pytest.fixture(scope="session")
def awkward():
    """Names that Python, SymPy, LaTeX, rich or matplotlib would each take for their own."""
    names = ["S", "I", "lambda", "flow rate", "θ (rad)", r"$a_b^{[red]}\$"]
    forms = {name: f"c{i}*`{names[i - 1]}` - `{name}`" for i, name in enumerate(names)}
    model = Equations(forms, {f"c{i}": 1 / (3 + i) for i in range(len(names))})
    return build_report(model, np.arange(1.0, 7))
