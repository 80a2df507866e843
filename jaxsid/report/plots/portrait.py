"""The phase portrait of a report, with the level sets of what the model conserves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...formulas.evaluate import evaluate
from ..summary import Summary
from .picture import label

LEVELS = 12
# Fewer estimates than this would draw a polygon, so the simulation stands in for them.
FEW = 60
_BACKGROUND: dict[str, Any] = dict(colors="0.75", linewidths=0.7, linestyles="solid", zorder=0)


def kept(summary: Summary, index: int) -> np.ndarray:
    """A run's measurements with NaN for the outliers, which would flatten all the rest."""
    xs = np.array(summary._experiment.runs[index].xs)
    for run, row, column in summary._chosen.outliers:
        if run == index:
            xs[row, column] = np.nan
    return xs


def draw_portrait(axes: Axes, summary: Summary, runs: Mapping[int, np.ndarray]) -> None:
    """Two states, or one and its derivative. `runs` has a simulation of each run to show."""
    states, estimates = summary.states, summary._chosen.states
    axes.set_title("phase portrait", fontsize="medium")
    if len(states) == 1:
        model = summary.model.with_parameters(np.asarray(summary.model.parameters))
        for place, index in enumerate(runs):
            with np.errstate(all="ignore"):
                rates = model(estimates[index], summary._experiment.runs[index].us)
            axes.plot(estimates[index][:, 0], rates[:, 0], color=f"C{place}")
        label(axes, states[0], states[0] + "′")
        return
    plane = [0, states.index(summary._experiment.velocities.get(states[0], states[1]))]
    for place, (index, simulated) in enumerate(runs.items()):
        xs, colour = kept(summary, index)[:, plane], f"C{place}"
        few, many = len(xs) < FEW, len(xs) > 3000
        dots = colour if len(runs) > 1 else "0.25"
        axes.plot(*xs.T, ".", color=dots, markersize=6 if few else 2, rasterized=many)
        curve = (simulated if few else estimates[index])[:, plane]
        # The limits follow the estimates, and not a simulation that runs away.
        axes.add_artist(Line2D(*curve.T, color=colour, linewidth=0.3 if many else 1))
        axes.update_datalim(estimates[index][:, plane])
    label(axes, *(states[column] for column in plane))
    axes.margins(0.12)
    _draw_levels(axes, summary, [sympy.Symbol(states[column]) for column in plane])


def _draw_levels(axes: Axes, summary: Summary, plane: list[sympy.Symbol]) -> None:
    """A quantity that depends on a third state has no level sets in this plane."""
    quantities = [(invariant, "the invariant") for invariant in summary.invariants]
    if summary.decreasing is not None:
        quantities.append((summary.decreasing, "the falling quantity"))
    for quantity, name in quantities:
        if not quantity.free_symbols <= set(plane):
            continue
        mesh = np.meshgrid(np.linspace(*axes.get_xlim(), 200), np.linspace(*axes.get_ylim(), 200))
        with np.errstate(all="ignore"):
            heights = evaluate([quantity], dict(zip(plane, mesh, strict=True)), np)[0]
        if (finite := heights[np.isfinite(heights)]).size and np.ptp(finite) > 0:
            # Quantiles spread the curves evenly, also beside the pole of a logarithm.
            levels = np.unique(np.quantile(finite, np.linspace(0.03, 0.97, LEVELS)))
            axes.contour(*mesh, heights, levels, **_BACKGROUND)
            axes.set_title(f"phase portrait, with level sets of {name}", fontsize="medium")
            return
