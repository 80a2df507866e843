"""The picture of a report."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...io.output import FilePath
from ...numerics.errors import DivergenceError
from ..ensemble import Band, forecast_band
from ..prediction import simulate_from
from ..summary import Summary, system_of
from .picture import delivered, label
from .portrait import draw_portrait, kept

MAX_PLOTTED = 6
MAX_RUNS = 8
# The forecast's length, as a share of the last run.
FORECAST = 0.25
# The simulation is drawn through at least this many times.
SMOOTH = 500


def plot(summary: Summary, path: FilePath | None) -> Figure:
    """A row for each state, with its residuals, above the phase portrait and the rivals."""
    rows, count = min(len(summary.states), MAX_PLOTTED), len(summary._experiment.runs)
    runs = sorted({*range(min(count, MAX_RUNS) - 1), count - 1})
    paths, future = {index: _simulation(summary, index) for index in runs}, _future(summary)
    seen = np.vstack([xs for i in runs for xs in (kept(summary, i), summary._chosen.states[i])])

    heights = [0.6 + 1.7 * rows, 3.3]
    figure = plt.figure(figsize=(11, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=heights).flat
    grid = above.subplots(rows, 2, sharex="col", squeeze=False, width_ratios=[5, 2])
    for column, (series, residuals) in enumerate(grid):
        for place, index in enumerate(runs):
            colour = f"C{place}" if count > 1 else None
            _draw_run(series, residuals, summary, index, column, colour)
            (ts, xs), name = paths[index], "simulated from the start"
            series.plot(ts, xs[:, column], color=colour or "C0", linewidth=1.2, label=name)
        _draw_forecast(series, future, column, seen[:, column], f"C{max(len(runs) - 1, 1)}")
        _draw_outliers(series, summary, runs, summary.states[column])
        residuals.axhline(0, color="0.2", linewidth=0.8)
        label(series, y=summary.states[column])
        if summary.states[column] not in summary.noise:
            frame = residuals.transAxes
            residuals.text(0.5, 0.55, "not measured", transform=frame, ha="center", color="0.4")
            residuals.set_yticks([])
    for axes in grid[-1]:
        label(axes, x=summary._source.time_label)
    grid[0, 1].set_title("measured − estimated", fontsize="medium")
    entries = {}
    for axes in grid[::-1, 0]:
        handles, names = axes.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    shown = [f"{rows} of {len(summary.states)} states"] * (rows < len(summary.states))
    shown += [f"{len(runs)} of {count} runs"] * (len(runs) < count)
    place, title = "outside upper left", ", ".join(shown)
    above.legend(entries.values(), entries, loc=place, ncols=6, frameon=False, title=title)

    portrait, sizes = below.subplots(1, 2)
    draw_portrait(portrait, summary, {index: xs for index, (_, xs) in paths.items()})
    _draw_sizes(sizes, summary)
    return delivered(figure, path)


def _simulation(summary: Summary, index: int) -> tuple[np.ndarray, np.ndarray]:
    """A run from its estimated first state, as far as the model goes."""
    run, start = summary._experiment.runs[index], summary._chosen.states[index][0]
    ts = run.ts
    if not summary.model.inputs and len(ts) < SMOOTH:
        ts = np.linspace(ts[0], ts[-1], SMOOTH)
    for _ in range(2):
        inputs = dict(zip(summary.model.inputs, run.us[: len(ts)].T, strict=True))
        try:
            return ts, simulate_from(system_of(summary), start, ts, inputs)
        except DivergenceError as error:
            ts = ts[: max(1, np.searchsorted(ts, error.time))]
    return ts[:1], start[None]


def _future(summary: Summary) -> tuple[np.ndarray, Band] | None:
    """None where the inputs to come are unknown, or the forecast diverges."""
    if set(summary.model.inputs) - set(summary._source.clocks):
        return None
    past = summary._experiment.runs[-1].ts
    ts = past[-1] + np.linspace(0, FORECAST * np.ptp(past), 1000)
    try:
        return ts, forecast_band(summary, ts, None, 0.95, 0)
    except DivergenceError:
        return None


def _draw_run(
    series: Axes, residuals: Axes, summary: Summary, index: int, column: int, colour: str | None
) -> None:
    ts, chosen = summary._experiment.runs[index].ts, summary._chosen
    measured, estimate = kept(summary, index)[:, column], chosen.states[index][:, column]
    reach = 1.96 * chosen.state_errors[index][:, column]
    band: dict[str, Any] = dict(color=colour or "C0", alpha=0.3, linewidth=0)
    series.fill_between(ts, estimate - reach, estimate + reach, label="estimate, 95 %", **band)
    size = np.clip(60 / len(ts) ** 0.5, 1.2, 6)
    dots: dict[str, Any] = dict(color=colour or "0.25", markersize=size, rasterized=len(ts) > 5000)
    series.plot(ts, measured, ".", label="measured", **dots)
    residuals.plot(ts, measured - estimate, ".", **dots)


def _draw_forecast(
    axes: Axes, future: tuple[np.ndarray, Band] | None, column: int, seen: np.ndarray, colour: str
) -> None:
    """The forecast, with limits that keep the values `seen` in view whatever the model does."""
    low, high = np.nanmin(seen), np.nanmax(seen)
    span = (high - low) or abs(high) or 1.0
    if future is not None:
        ts, band = future
        central, lower, upper = (xs[:, column].clip(low - 2 * span, high + 2 * span) for xs in band)
        axes.fill_between(ts, lower, upper, color=colour, alpha=0.25, linewidth=0)
        axes.plot(ts, central, "--", color=colour, linewidth=1.2, label="forecast, 95 %")
        low, high = lower.min().clip(low - span / 2, low), upper.max().clip(high, high + span / 2)
    axes.set_ylim(low - span / 12, high + span / 12)


def _draw_outliers(axes: Axes, summary: Summary, runs: list[int], state: str) -> None:
    """Those beyond the limits are drawn on the edge."""
    if odd := [one for one in summary.outliers if one.state == state and one.run in runs]:
        ts = [one.time for one in odd]
        values = np.clip([one.value for one in odd], *axes.get_ylim())
        axes.plot(ts, values, "x", color="C3", clip_on=False, label="set aside")


def _draw_sizes(axes: Axes, summary: Summary) -> None:
    models = sorted([summary, *summary.rivals], key=lambda one: one.size)
    # A forecast that diverged is drawn at the top.
    errors = np.clip([1 - one.skill for one in models], 1e-12, 100)
    axes.set_title("forecast error against size", fontsize="medium")
    label(axes, "fitted parameters", "1 − R²")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlim(models[0].size - 1, models[-1].size + 1)
    if np.isfinite(errors).any():
        axes.semilogy([one.size for one in models], errors, "o-", color="0.5")
        own = errors[models.index(summary)]
        axes.plot(summary.size, own, "o", color="C0", markersize=11, label="this model")
        axes.legend(frameon=False)
