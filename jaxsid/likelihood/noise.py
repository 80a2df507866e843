"""The levels of the noise, and the variances that they give each measurement and each step."""

from typing import NamedTuple

from jaxtyping import Float

from ..numerics.any_array import AnyArray

Readings = Float[AnyArray, "nodes outputs"]
# The fields of `Noise` that add to the variance of a measurement, and to that of a step.
MEASUREMENT = ("measurement", "relative", "counting", "jitter")
PROCESS = ("process", "relative_process")


class Noise(NamedTuple):
    """Standard deviations, each one number or one for each state.

    A measurement of x has the variance measurement² + (relative·x)² + counting²·|x| + (jitter·x′)².
    The states obey dx = f dt + σ dW, with σ² = process² + (relative_process·x)².

    Attributes:
        counting: 1 for Poisson counts.
        jitter: The error of the sample times.
        tails: For heavy tails, the shares of the measurements whose errors are 1, 3, 10, 30, 100,
            10³, 10⁴ and 10⁶ times the usual size.
    """

    measurement: Float[AnyArray, " #outputs"]
    process: Float[AnyArray, " #dim"] = 0.0
    relative: Float[AnyArray, " #outputs"] | None = None
    counting: Float[AnyArray, " #outputs"] | None = None
    jitter: Float[AnyArray, " #outputs"] | None = None
    relative_process: Float[AnyArray, " #dim"] | None = None
    tails: Float[AnyArray, " 8"] | None = None

    @property
    def parts(self) -> tuple[tuple[bool, ...] | None, ...]:
        """Which of its levels are above zero."""
        return tuple(None if level is None else tuple(level > 0) for level in self)

    @property
    def levels(self) -> dict[str, AnyArray]:
        """The standard deviations that are present, by name."""
        named = ((name, getattr(self, name)) for name in (*MEASUREMENT, *PROCESS))
        return {name: level for name, level in named if level is not None}


class Signal(NamedTuple):
    """What is known of each sensor's true value, on which the size of its noise may depend."""

    mean: Readings
    variance: Readings
    rate: Readings
    # log(1 + the squared error of the measurement, in usual variances), under heavy tails.
    outlying: Readings


class Variances(NamedTuple):
    """The Gaussian noise that the filter works with."""

    ys: Readings
    measurement: Readings
    # Over each step. At a fresh node it is the spread allowed to the state.
    process: Float[AnyArray, "nodes dim"]
