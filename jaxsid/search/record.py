"""The measurements on a mesh that the search may refine and reweight."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from ..data.interpolation import cubic
from ..data.mesh import Mesh, centre_and_scale
from ..solvers.iteration import Sizes
from .experiment import Experiment

# Nodes to a piece. Records of any length are padded to whole pieces and share their compilations.
PIECE = 256
# A known value counts as a measurement with this share of the usual variance.
_EXACT = 1e-6
_LARGE = 500_000


@dataclass(frozen=True, eq=False)
class Samples:
    """All runs end to end."""

    ts: Float[np.ndarray, " samples"]
    # NaN where nothing was measured.
    ys: Float[np.ndarray, "samples dim"]
    us: Float[np.ndarray, "samples inputs"]
    run: Int[np.ndarray, " samples"]
    exact: Bool[np.ndarray, "samples dim"]
    hold: bool

    @classmethod
    def of(cls, experiment: Experiment, start: dict[str, float]) -> "Samples":
        """Join the runs, and enter the values known at the start of each."""
        runs = experiment.runs
        run = np.repeat(np.arange(len(runs)), [len(each.ts) for each in runs])
        ys = np.concatenate([each.xs for each in runs]).astype(float)
        exact, first = np.zeros(ys.shape, bool), np.diff(run, prepend=-1) > 0
        for name, value in start.items():
            state = experiment.states.index(name)
            ys[first, state], exact[first, state] = value, True
        ts, us = (np.concatenate([getattr(each, key) for each in runs]) for key in ("ts", "us"))
        return cls(ts.astype(float), ys, us.astype(float), run, exact, experiment.hold)

    @functools.cached_property
    def first(self) -> Bool[np.ndarray, " samples"]:
        """Whether each sample begins a run."""
        return np.diff(self.run, prepend=-1) > 0

    @functools.cached_property
    def steps(self) -> Float[np.ndarray, " samples"]:
        """The time since the sample before, or zero at the start of a run."""
        return np.where(self.first, 0, np.diff(self.ts, prepend=self.ts[0]))

    @functools.cached_property
    def measured(self) -> Bool[np.ndarray, "samples dim"]:
        """The entries that came from a sensor."""
        return np.isfinite(self.ys) & ~self.exact

    @functools.cached_property
    def levels(self) -> list[int]:
        """How many different values each input takes."""
        return [len(np.unique(column)) for column in self.us.T]


@dataclass(frozen=True, eq=False)
class Record:
    """Nodes at the samples and between them, padded to whole pieces."""

    samples: Samples
    # The sample at or after each node, and the node's share of the way there from the one before.
    sample: Int[np.ndarray, " nodes"]
    fraction: Float[np.ndarray, " nodes"]
    # Samples that follow a gap too long to bridge, and measurements set aside as outliers.
    restarts: Bool[np.ndarray, " samples"]
    excluded: Bool[np.ndarray, "samples dim"]
    # The square of the true value, as far as it is known, for noise that grows with the signal.
    magnitude: Float[np.ndarray, "samples dim"]
    # A rounded reading that repeats makes the same error again, which multiplies its variance.
    redundancy: Float[np.ndarray, "samples dim"]
    bias: Float[np.ndarray, "nodes dim"]
    slack: Float[np.ndarray, "nodes dim"]
    scale: Float[np.ndarray, " dim"]
    least_noise: Float[np.ndarray, " dim"]
    # How fast each state would move if it changed by its own size in its characteristic time.
    speed: Float[np.ndarray, " dim"]
    # The typical angular frequency of the measured states.
    rate: float
    # States that are neither measured nor the velocity of one that is.
    hidden: Bool[np.ndarray, " dim"]

    @functools.cached_property
    def at_samples(self) -> Int[np.ndarray, " samples"]:
        """The node of each sample."""
        return np.flatnonzero(self.fraction == 1)

    @functools.cached_property
    def used(self) -> Bool[np.ndarray, "samples dim"]:
        """The measurements that the fit takes in."""
        return self.samples.measured & ~self.excluded

    @functools.cached_property
    def mesh(self) -> Any:
        """The `Mesh` as NumPy arrays, without its padding."""
        samples, sample, fraction = self.samples, self.sample, self.fraction
        begun = np.where(np.diff(sample, prepend=-1) > 0, 0, np.roll(fraction, 1))
        fresh = (samples.first | self.restarts)[sample]
        span = np.where(fresh, 0, samples.steps[sample])
        observed = (self.used | samples.exact)[sample] & (fraction == 1)[:, None]
        weight = np.where(samples.exact, _EXACT, self.redundancy)
        patterns = np.stack([weight, weight * self.magnitude], 1)[sample]
        shares = np.stack([begun, (begun + fraction) / 2, fraction], 1)
        us = self._inputs(samples.ts[sample, None] - (1 - shares) * span[:, None])
        ys = np.where(observed, samples.ys[sample], 0)
        noise: Any = patterns, self.bias, self.slack
        nodes: Any = (fraction - begun) * span, fresh, ys, observed, *noise, us
        return Mesh(*nodes)

    def _inputs(self, times: Float[np.ndarray, "nodes 3"]) -> Float[np.ndarray, "nodes 3 inputs"]:
        samples = self.samples
        if not samples.us.shape[1]:
            return np.zeros((*times.shape, 0))
        run = samples.run[self.sample, None]
        first, last = (np.searchsorted(samples.run, run, side) for side in ("left", "right"))
        before = np.broadcast_to(np.maximum(self.sample[:, None] - 1, first), times.shape)
        if samples.hold:
            return samples.us[before]
        return cubic(samples.ts, samples.us, times, before, first, last - 1)  # type: ignore[arg-type]

    @functools.cached_property
    def pieces(self) -> list[Mesh]:
        """The mesh on the device."""
        padded = [
            self.pad(array, "edge" if name in ("patterns", "us") else "constant")
            for name, array in self.mesh._asdict().items()
        ]
        parts = zip(*(np.split(array, len(array) // PIECE) for array in padded), strict=True)
        return jax.device_put([Mesh(*part) for part in parts])

    @functools.cached_property
    def sizes(self) -> Sizes:
        """What the iteration needs to know of the record."""
        counts = self.used.sum(0)
        magnitude = (self.magnitude * self.used).sum(0) / np.maximum(counts, 1)
        magnitude = np.where(magnitude > 0, magnitude, self.scale**2)
        # Left to wander, a hidden state would explain anything.
        most = np.where(self.hidden, 1e-3 * self.scale**2 * self.rate, np.inf)
        mesh, by_state = self.mesh, (self.scale, self.least_noise, most, magnitude, counts)
        sizes: Any = *by_state, mesh.steps.sum(), mesh.fresh.sum()
        return Sizes(*sizes)

    @functools.cached_property
    def varying(self) -> Bool[np.ndarray, " dim"]:
        """The states that were measured at more than one value."""
        ys = self.samples.ys
        return np.where(self.used, ys, -np.inf).max(0) > np.where(self.used, ys, np.inf).min(0)

    @functools.cached_property
    def rows(self) -> int:
        """The number of measurements."""
        return int(self.sizes.counts.sum())

    @property
    def large(self) -> bool:
        """Whether one pass of the filter costs about as much as compiling it."""
        return len(self) * len(self.scale) ** 2 > _LARGE

    def __len__(self) -> int:
        return len(self.sample)

    def rises(self, values: Float[np.ndarray, " nodes"]) -> bool:
        """Whether the values rise at every step, as time does."""
        return bool((np.diff(values)[~self.mesh.fresh[1:]] > 0).all())

    def pad(self, array: np.ndarray, mode: Any = "edge") -> np.ndarray:
        """One row for each node, extended to whole pieces."""
        return np.pad(array, [(0, -len(array) % PIECE)] + [(0, 0)] * (array.ndim - 1), mode)

    def divided(self, parts: Int[np.ndarray, " nodes"]) -> tuple["Record", np.ndarray, np.ndarray]:
        """Each step cut into equal parts. Also each new node's old step, and its share of it."""
        step = np.repeat(np.arange(len(self)), parts)
        share = (np.arange(len(step)) + 1 - (np.cumsum(parts) - parts)[step]) / parts[step]
        begun = np.where(np.diff(self.sample, prepend=-1) > 0, 0, np.roll(self.fraction, 1))
        fraction = self.fraction[step] - (1 - share) * (self.fraction - begun)[step]
        return replace(self, sample=self.sample[step], fraction=fraction), step, share


def spread(ys: Float[np.ndarray, "samples dim"]) -> Float[np.ndarray, " dim"]:
    """The scale of each column, leaving out its NaNs."""
    known = np.isfinite(ys)
    return centre_and_scale(np.where(known, ys, 0), known)[1]  # type: ignore[arg-type]
