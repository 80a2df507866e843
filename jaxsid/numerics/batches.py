"""Work on a batch: in chunks, and over devices that may belong to several processes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from .compilation import quick_options
from .errors import DataError

AnyMesh = Mesh | AbstractMesh
Devices = Sequence[Any] | None
Tree = TypeVar("Tree")
# What to compute from one member of a batch, and from what all the members share.
Task = Callable[[Any, Any], Any]

# Entries of the arrays of one chunk. A CPU wants them in its cache; an accelerator wants as many as
# fit with room to spare.
_CPU_ENTRIES, _ACCELERATOR_ENTRIES = 2**19, 2**26


def choose_mesh(devices: Devices, data: PyTree) -> AnyMesh | None:
    """The mesh on which to work, or None to leave the placement to JAX.

    One program has one mesh. So under `jax.set_mesh`, or inside `jit` on data that are sharded over
    a mesh, it is the caller's. Otherwise it is `devices` in a row.
    """
    traced = (leaf for leaf in jax.tree.leaves(data) if isinstance(leaf, jax.core.Tracer))
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in traced)]
    for mesh in meshes:
        # Inside a shard_map, the caller has divided the work already.
        if mesh.manual_axes:
            return None
        if not mesh.empty:
            if devices is not None and len(devices) != mesh.size:
                raise DataError(
                    f"devices has {len(devices)} entries, but the mesh that is in use has "
                    f"{mesh.size}; leave out devices="
                )
            return mesh
    if devices is not None and not len(devices):
        raise DataError("devices is empty; give a list such as jax.devices()")
    return None if devices is None else Mesh(np.array(devices), ("devices",))


def divided(mesh: AnyMesh) -> PartitionSpec:
    """The first axis of an array, over every device of `mesh`."""
    return PartitionSpec(mesh.axis_names)


def place(tree: Tree, mesh: AnyMesh | None, divide: bool) -> Tree:
    """Move the arrays that are tied to other devices, or to another mesh, onto `mesh`."""

    def move(leaf: object) -> object:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        if not isinstance(mesh, Mesh) or not concrete or not leaf.committed:  # pyright: ignore[reportAttributeAccessIssue]
            return leaf
        even = divide and len(leaf) % mesh.size == 0  # pyright: ignore[reportArgumentType]
        return jax.device_put(leaf, NamedSharding(mesh, divided(mesh) if even else PartitionSpec()))

    return jax.tree.map(move, tree)


def on_mesh(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Under `jit`, run on `mesh=` or on the caller's. Every device ends with the whole answer."""

    @functools.wraps(function)
    def call(*arguments: PyTree, mesh: AnyMesh | None = None) -> Tree:
        def run(arguments: tuple, inner: AnyMesh) -> Tree:
            return function(*arguments) if mesh is None else function(*arguments, mesh=inner)

        in_use = choose_mesh(None, arguments) if mesh is None else mesh
        if in_use is None or (mesh is None and not in_use.explicit_axes):
            return function(*arguments)
        if not in_use.explicit_axes:
            return eqx.filter_shard(run(arguments, in_use), NamedSharding(in_use, PartitionSpec()))
        # With explicit axes, each gather and reshape would have to state its own sharding.
        arrays, rest = eqx.partition(arguments, eqx.is_array)

        def automatic(arrays: PyTree) -> PyTree:
            answer = run(eqx.combine(arrays, rest), jax.sharding.get_abstract_mesh())
            answer, fixed = eqx.partition(answer, eqx.is_array)
            return answer, eqxi.Static(fixed)

        with jax.sharding.use_abstract_mesh(in_use):  # pyright: ignore[reportArgumentType]
            answer, fixed = jax.sharding.auto_axes(out_sharding=PartitionSpec())(automatic)(arrays)
        return eqx.combine(answer, fixed.value)

    return call


def divide(tree: Tree, mesh: AnyMesh) -> Tree:
    """Divide the first axis of every array evenly, repeating its last entry to fill up."""

    def pad(leaf: jax.Array) -> jax.Array:
        widths = [(0, -len(leaf) % mesh.size)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, widths, mode="edge")

    sharding = NamedSharding(mesh, divided(mesh))
    return jax.lax.with_sharding_constraint(jax.tree.map(pad, tree), sharding)


def default_chunk(entries: int, iterative: bool = False) -> int:
    """How many members to take at a time, if each works on this many numbers.

    A CPU takes `iterative` members singly, since a chunk would wait for its slowest.
    """
    room = (
        _CPU_ENTRIES * (not iterative) if jax.default_backend() == "cpu" else _ACCELERATOR_ENTRIES
    )
    return max(room // max(entries, 1), 1)


def map_members(
    task: Task,
    members: Any,
    shared: Any,
    chunk: int,
    devices: Devices,
    manual: bool = True,
    quick: bool = False,
) -> Any:
    """`task(member, shared)` along the first axis of `members`, compiled.

    Each of `devices`, by default all, takes `chunk` members at a time and ends with every answer.
    Unless `manual`, the compiler divides the work, and the devices' loops wait for one another.
    `quick` compiles sooner and in less memory, but cannot be called under a trace.
    """
    if not _size(members):
        raise DataError("the batch is empty; give at least one member")
    if chunk < 1:
        raise DataError(f"chunk must be at least 1, not {chunk}")
    mesh = choose_mesh(devices, (members, shared))
    if mesh is None and jax.device_count() > 1:
        mesh = choose_mesh(jax.devices(), (members, shared))
    members, shared = place(members, mesh, True), place(shared, mesh, False)
    return _compiled(quick)(task, members, shared, chunk, manual, mesh=mesh)


def map_chunks(function: Callable[[Any], Any], batch: Any, chunk: int) -> Any:
    """`function(batch)`, from calls on at most `chunk` entries of the first axis."""
    size = _size(batch)
    if size <= chunk:
        return function(batch)
    count = math.ceil(size / chunk)
    # The last chunk is filled with repeats, so that only one shape is compiled.
    indices = jnp.minimum(jnp.arange(count * math.ceil(size / count)), size - 1).reshape(count, -1)
    parts = lax.map(lambda rows: function(jax.tree.map(lambda leaf: leaf[rows], batch)), indices)
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:size], parts)


@functools.cache
def _compiled(quick: bool) -> Callable[..., Any]:
    options: dict[str, Any] = {"compiler_options": quick_options()} if quick else {}
    return eqx.filter_jit(_map_members, **options)


@on_mesh
def _map_members(
    task: Task, members: Any, shared: Any, chunk: int, manual: bool, *, mesh: AnyMesh | None = None
) -> Any:
    # What is not an array, such as a network's activation, cannot pass through a loop.
    fixed = []

    def one(member: Any) -> Any:
        arrays, rest = eqx.partition(task(member, shared), eqx.is_array)
        fixed.append(rest)
        return arrays

    def on_device(part: Any) -> Any:
        # One at a time, a member's loops end when it is done, and its branches are real.
        return lax.map(one, part) if chunk == 1 else map_chunks(jax.vmap(one), part, chunk)

    if mesh is None or mesh.size == 1:
        return eqx.combine(on_device(members), fixed[0])
    rows, padded = divided(mesh), divide(members, mesh)
    if manual:
        spread = jax.shard_map(on_device, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
        answers = spread(padded)
    else:
        parts = jax.tree.map(lambda leaf: leaf.reshape(mesh.size, -1, *leaf.shape[1:]), padded)
        answers = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), jax.vmap(on_device)(parts))
    return eqx.combine(jax.tree.map(lambda leaf: leaf[: _size(members)], answers), fixed[0])


def _size(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])
