"""What `identify` returns. Each method imports diffrax or matplotlib only when it is called."""

import textwrap
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import Float

from ..io.output import FilePath
from ..numerics.errors import DataError
from . import export
from .printing import latex
from .printing.text import describe
from .saving import save
from .summary import Summary, system_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .ensemble import Band


class Report(Summary):
    """Equations found in data, with their uncertainty. Print it, or ask for its parts.

    Wherever a method takes `inputs`, each is an array with a value for every time, a constant or a
    function of time: in a dict by name, or as columns in the order of `model.inputs`. The time
    itself need never be given.
    """

    def __repr__(self) -> str:
        return describe(self)

    def _repr_latex_(self) -> str:
        return f"$${self.to_latex(errors=True)}$$"

    def _repr_markdown_(self) -> str:
        # Jupyter shows one form only, and the warnings must not be left out of it.
        rest = textwrap.indent(describe(self, equations=False), "    ")
        return f"{self._repr_latex_()}\n\n{rest}"

    to_latex = latex.to_latex
    to_dict = export.to_dict
    to_numpy = export.to_numpy

    def rival(self, size: int) -> Self:
        """The report on the model that has `size` parameters."""
        reports = [self, *sorted(self.rivals, key=lambda rival: rival.score)]
        if found := [report for report in reports if report.size == size]:
            return found[0]
        sizes = sorted({report.size for report in reports})
        raise DataError(f"no model of size {size} was kept; the sizes are {sizes}")

    def simulate(self, x0: Any, ts: Any, inputs: Any = None) -> Float[np.ndarray, "samples states"]:
        """The states at `ts`, from `x0` at the first. Raises `DivergenceError`, naming the time."""
        from .prediction import simulate_from

        return simulate_from(system_of(self), x0, ts, inputs)

    def forecast(self, ts: Any, inputs: Any = None) -> Float[np.ndarray, "samples states"]:
        """The states at `ts`, going on from the estimated state at the end of the last run."""
        from .prediction import forecast_from_end

        return forecast_from_end(self, ts, inputs)

    def forecast_band(
        self, ts: Any, inputs: Any = None, *, level: float = 0.95, seed: int = 0
    ) -> "Band":
        """`(forecast, lower, upper)`: limits that hold each true state with probability `level`.

        They allow for doubt in the terms, their values and the last state, and for process noise.
        """
        from .ensemble import forecast_band

        return forecast_band(self, ts, inputs, level, seed)

    def simulate_band(
        self, x0: Any, ts: Any, inputs: Any = None, level: float = 0.95, *, seed: int = 0
    ) -> "Band":
        """`(simulation, lower, upper)` from the exact start `x0`, with the doubts of a forecast.

        The simulation is NaN once it has diverged, and a limit is infinite where too many have.
        """
        from .ensemble import simulate_band

        return simulate_band(self, x0, ts, inputs, level, seed)

    def next_start(self, bounds: Any = None) -> Float[np.ndarray, " states"]:
        """The start from which one more run would best tell the likely models apart.

        That run is taken to be like the longest so far. `bounds` holds a (low, high) for each
        state; by default they reach somewhat beyond the data.
        """
        from .explain import suggest_start
        from .prediction import read_bounds

        box = None if bounds is None else read_bounds(self.states, bounds)
        with jax.enable_x64(True), np.errstate(all="ignore"):
            return suggest_start(self._chosen, self._experiment, box)

    def sample_paths(
        self, x0: Any, ts: Any, inputs: Any = None, *, paths: int = 1, seed: int = 0
    ) -> Float[np.ndarray, "paths samples states"]:
        """Random paths from `x0`, under the process noise that the fit estimated."""
        from .ensemble import random_paths

        return random_paths(self, x0, ts, inputs, paths, seed)

    def plot(self, path: FilePath | None = None) -> "Figure":
        """Draw the fit, forecast, residuals, phase portrait and rivals; with `path`, to a file."""
        from .plots.overview import plot

        return plot(self, path)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the report, data included, for `jaxsid.load`. See `jaxsid.save`."""
        save(self, path, overwrite=overwrite)
