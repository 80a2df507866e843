"""Records of unequal length as one batch."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..numerics.errors import DataError
from .derivatives import Derivatives
from .trajectory import Trajectory

Record = TypeVar("Record", Derivatives, Trajectory)


def stack_records(records: Sequence[Record]) -> Record:
    """A batch for `fit_many`. Short records repeat their last row, masked out."""
    if not records:
        raise DataError("there are no records to stack")
    samples = max(len(record.xs) for record in records)
    padded = [_pad(record, samples) for record in records]
    forms = {
        (jax.tree.structure(record), *(leaf.shape for leaf in jax.tree.leaves(record)))
        for record in padded
    }
    if len(forms) > 1:
        raise DataError(
            "records must be of one kind, with the same states and inputs, to be stacked"
        )
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *padded)


def _pad(record: Any, samples: int) -> Any:
    # On the host, since JAX would compile a padding for every length.
    length = len(record.xs)
    timed = isinstance(record, Trajectory)
    defaults = {"mask": np.ones(record.xs.shape if timed else length, bool)}
    if timed:
        defaults["run"] = np.zeros(length, int)
    for name, default in defaults.items():
        if getattr(record, name) is None:
            record = eqx.tree_at(
                operator.attrgetter(name), record, default, is_leaf=lambda leaf: leaf is None
            )
    rows = np.minimum(np.arange(samples), length - 1)
    record = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], record)
    record.mask[length:] = False
    return record
