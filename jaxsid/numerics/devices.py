"""Placing data on several devices, which may belong to several processes."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .errors import DataError

DIVIDED = PartitionSpec("devices")


def device_mesh(devices: Sequence[Any]) -> Mesh | None:
    """The devices in a row, or None if there is nothing to divide."""
    if not len(devices):
        raise DataError("devices is empty; give a list such as jax.devices()")
    return Mesh(np.array(devices), ("devices",)) if len(devices) > 1 else None


def place(tree: Any, mesh: Mesh | None, divide: bool) -> Any:
    """Move the arrays that are tied to other devices, or to another mesh, onto `mesh`."""

    def move(leaf: Any) -> Any:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)  # pyright: ignore[reportAttributeAccessIssue]
        if mesh is None or not concrete or not leaf.committed:
            return leaf
        even = divide and len(leaf) % mesh.size == 0
        return jax.device_put(leaf, NamedSharding(mesh, DIVIDED if even else PartitionSpec()))

    return jax.tree.map(move, tree)


def divide(tree: Any, mesh: Mesh) -> Any:
    """Divide the first axis of every array evenly, repeating its last entry to fill up."""

    def pad(leaf: jax.Array) -> jax.Array:
        widths = [(0, -len(leaf) % mesh.size)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, widths, mode="edge")

    return jax.lax.with_sharding_constraint(jax.tree.map(pad, tree), NamedSharding(mesh, DIVIDED))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Give every device, and so every process, the whole of each array."""
    return eqx.filter_shard(tree, NamedSharding(mesh, PartitionSpec()))
