"""The code that stands beside every kernel's answer."""

import enum
from types import ModuleType

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int


class Result(enum.IntEnum):
    """Why a kernel stopped. `.result` holds one of these as an integer array."""

    successful = 0
    rank_deficient = 1
    max_steps_reached = 2
    nonfinite = 3
    diverged = 4
    stalled = 5
    ambiguous = 6

    @property
    def message(self) -> str:
        """What happened, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Result.successful: "The answer can be used.",
    Result.rank_deficient: "The data leave some direction free; the answer is that of least norm.",
    Result.max_steps_reached: "The steps ran out before the end. Allow more, or start nearer.",
    Result.nonfinite: "The data are not finite, or the model is not defined on them. Check both.",
    Result.diverged: "The solution grows without bound. The model may not hold this far out.",
    Result.stalled: (
        "No step lowers the misfit, although this is no minimum. Check the equations, or give "
        "other guesses or bounds."
    ),
    Result.ambiguous: (
        "The data do not decide the terms: others fit about as well. Add a run from another "
        "start, or narrow the dictionary."
    ),
}


def is_ok(result: Int[Array, "*batch"]) -> Bool[Array, "*batch"]:
    """Whether the answer beside `result` can be used."""
    return result <= Result.rank_deficient


def first_result(*cases: tuple[ArrayLike, ArrayLike], xp: ModuleType = jnp) -> Int[Array, ""]:
    """The code of the first (condition, code) whose condition holds, or else `successful`."""
    result = xp.int32(Result.successful)
    for holds, code in reversed(cases):
        result = xp.where(holds, xp.int32(code), result)
    return result
