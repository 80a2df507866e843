"""The code that stands beside every kernel's answer."""

import enum

from jaxtyping import Array, Bool, Int


class Result(enum.IntEnum):
    """Why a kernel stopped. `.result` holds one of these as an integer array."""

    successful = 0
    # The data leave some direction free, and the answer is the one of least norm.
    rank_deficient = 1
    max_steps_reached = 2
    nonfinite = 3
    diverged = 4


def is_ok(result: Int[Array, "*batch"]) -> Bool[Array, "*batch"]:
    """Whether the answer beside `result` can be used."""
    return result <= Result.rank_deficient
