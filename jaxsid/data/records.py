"""The two forms of a record, noisy states at known times and derivatives, and batches of them."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..numerics.any_array import AnyArray
from ..numerics.errors import DataError
from .arrays import as_columns, as_floats, as_mask


class Trajectory(eqx.Module):
    """Measurements `xs` at times `ts`, with inputs `us`.

    Runs lie end to end, and a new one begins wherever the label in `run` changes. Entries outside
    `mask` were not measured and may hold anything. A row of padding repeats the time before it and
    is masked out. Two rows at one time are replicates, or the two sides of a jump in an input.
    Between samples the inputs follow a cubic or, with `hold`, keep their last value.

    `Trajectory([ts1, ts2], [xs1, xs2])` joins runs of any lengths; `us` and `mask` are then lists
    too. The members of a batch may share one `ts`.
    """

    ts: Float[AnyArray, "*batch samples"]
    xs: Float[AnyArray, "*batch samples dim"]
    us: Float[AnyArray, "*batch samples inputs"] | None
    mask: Bool[AnyArray, "*batch samples dim"] | None
    run: Int[AnyArray, "*batch samples"] | None
    hold: bool = eqx.field(static=True)

    def __init__(
        self,
        ts: Any,
        xs: Any,
        us: Any = None,
        mask: Any = None,
        run: Any = None,
        hold: bool = False,
    ) -> None:
        self.hold = hold
        if isinstance(ts, list | tuple) and ts and as_floats("ts", ts[0]).ndim:
            if run is not None:
                raise DataError("give either a list of runs or the labels in run=, not both")
            ts, xs, us, mask, run = _join(ts, xs, us, mask)
        ts, xs = as_floats("ts", ts), as_floats("xs", xs)
        if ts.ndim == 0 or ts.size == 0:
            raise DataError("ts must hold the time of each sample")
        if ts.ndim == 1 and xs.ndim > 2 and xs.shape[-2] == ts.size:
            ts = jnp.broadcast_to(ts, xs.shape[:-1])
        self.ts, self.xs = ts, as_columns("xs", xs, ts.shape)
        self.us = None if us is None else as_columns("us", us, ts.shape)
        if mask is not None:
            mask = as_mask(mask, self.xs.shape, ts.shape)
            mask = jnp.broadcast_to(mask.reshape(*ts.shape, -1), self.xs.shape)
        self.mask = mask
        self.run = None if run is None else jnp.asarray(run)
        if self.run is not None and self.run.shape != ts.shape:
            raise DataError(f"run has shape {self.run.shape}; it needs that of ts, {ts.shape}")

    @classmethod
    def unchecked(cls, **fields: Any) -> Self:
        """A record of these very arrays. NumPy's stay on the host, and so in float64."""
        record = object.__new__(cls)
        vars(record).update(fields)
        return record

    def replace(self, **fields: Any) -> Self:
        """The same record with other fields, which are taken as they are."""
        return self.unchecked(**vars(self) | fields)


def _join(ts: Any, xs: Any, us: Any, mask: Any) -> tuple[Any, ...]:
    """The fields of several runs, laid end to end."""
    lists = [[None] * len(ts) if part is None else part for part in (ts, xs, us, mask)]
    if any(len(part) != len(ts) for part in lists):
        raise DataError(f"ts lists {len(ts)} runs; xs, us and mask must each list as many")
    runs = [Trajectory(*parts) for parts in zip(*lists, strict=True)]
    fields = []
    for name in ("ts", "xs", "us", "mask"):
        parts = [getattr(run, name) for run in runs]
        if len({None if part is None else part.shape[1:] for part in parts}) > 1:
            raise DataError(f"every run must have the same columns in {name}")
        fields.append(None if parts[0] is None else jnp.concatenate(parts))
    return (*fields, np.repeat(np.arange(len(runs)), [len(run.ts) for run in runs]))


class Derivatives(eqx.Module):
    """States `xs` and derivatives `dxs`, with inputs `us`. Rows outside `mask` are ignored."""

    xs: Float[Array, "*batch samples dim"]
    dxs: Float[Array, "*batch samples dim"]
    us: Float[Array, "*batch samples inputs"] | None
    mask: Bool[Array, "*batch samples"] | None

    def __init__(self, xs: Any, dxs: Any, us: Any = None, mask: Any = None) -> None:
        xs, dxs = as_floats("xs", xs), as_floats("dxs", dxs)
        if xs.shape != dxs.shape or xs.ndim == 0 or xs.size == 0:
            raise DataError(
                f"xs has shape {xs.shape} and dxs {dxs.shape}; both must be (samples, dim), "
                "with at least one sample"
            )
        rows = xs.shape[:-1] or xs.shape
        self.xs, self.dxs = as_columns("xs", xs, rows), as_columns("dxs", dxs, rows)
        self.us = None if us is None else as_columns("us", us, rows)
        self.mask = None if mask is None else as_mask(mask, rows)


Record = Derivatives | Trajectory
Form = TypeVar("Form", Derivatives, Trajectory)


def stack_records(records: Sequence[Form]) -> Form:
    """A batch for `fit_many`. Short records repeat their last row, masked out."""
    if not records:
        raise DataError("there are no records to stack")
    samples = max(len(record.xs) for record in records)
    padded = [_pad(record, samples) for record in records]
    forms = {(jax.tree.structure(each), *map(np.shape, jax.tree.leaves(each))) for each in padded}
    if len(forms) > 1:
        raise DataError(
            "records must be of one kind, with the same states and inputs, to be stacked"
        )
    return jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *padded)


def _pad(record: Any, samples: int) -> Any:
    # On the host, since JAX would compile a padding for every length.
    length = len(record.xs)
    timed = isinstance(record, Trajectory)
    if record.mask is None:
        mask = np.ones(record.xs.shape if timed else length, bool)
        record = eqx.tree_at(lambda old: old.mask, record, mask, is_leaf=lambda leaf: leaf is None)
    if timed and record.run is None:
        record = record.replace(run=np.zeros(length, int))
    rows = np.minimum(np.arange(samples), length - 1)
    record = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], record)
    record.mask[length:] = False
    return record
