"""Ranks of columns, with ties broken at random but repeatably."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from ..numerics.errors import DataError

_IN_RANGE: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

# A whole number for each sample: its rank, its place in an order, or a distance between ranks.
Ranks = Int[Array, " samples"]
RankTable = Keys = Int[Array, "columns samples"]


class Ranked(NamedTuple):
    """Each column's sorting permutation, its inverse, and whether the column was finite."""

    order: RankTable
    rank: RankTable
    finite: Bool[Array, " columns"]


def take(values: Shaped[Array, " size"], index: Array) -> Array:
    """`values[index]` for indices known to be in range, which spares the gather its checks."""
    return values.at[index].get(**_IN_RANGE)


def positions(index: Ranks, size: int | None = None) -> Int[Array, " size"]:
    """The position in `index` of each of its entries, which are distinct and below `size`."""
    places = jnp.zeros(size or index.size, jnp.int32).at[index]
    return places.set(jnp.arange(index.size, dtype=jnp.int32), unique_indices=True, **_IN_RANGE)


def as_blocks(*blocks: ArrayLike) -> list[Shaped[Array, "samples _"]]:
    """Each block as a matrix in its own precision. A vector is one column."""
    # Under an eager vmap, a float32 tracer may still wrap NumPy's float64. The copy converts it.
    blocks = tuple(jnp.copy(block) if isinstance(block, jax.Array) else block for block in blocks)
    # Rounding float64 to the ambient float32 would make ties of distinct values.
    with jax.enable_x64(True):
        arrays = [jnp.asarray(() if block is None else block) for block in blocks]
        shapes = [array.shape for array in arrays]
        if any(len(shape) not in (1, 2) or shape[0] != shapes[0][0] for shape in shapes):
            raise DataError(
                "expected arrays of shape (samples,) or (samples, columns) with equally many "
                f"samples, but got {', '.join(map(str, shapes))}; use jax.vmap for a batch"
            )
        if any(map(jnp.iscomplexobj, arrays)):
            raise DataError("complex numbers have no ranks; pass their two parts as columns")
        return [array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays]


def rank_columns(*blocks: Shaped[Array, "samples _"]) -> Ranked:
    """Rank the columns of all the matrices, from 0. NaN comes last.

    Ties follow a hash of the row that differs from column to column. Average ranks would put
    points on top of each other, and the order of the rows would make tied columns look dependent.
    """
    with jax.enable_x64(True):
        keys, packed, finite = _keys(*blocks)
        # Outside `jit`, NumPy's vectorised sort is ten times as fast as XLA's on a CPU.
        known = not isinstance(packed, jax.core.Tracer) and len(packed.devices()) == 1
        host = known and jax.default_backend() == "cpu"
        packed = np.sort(packed) if host else lax.sort(packed, is_stable=False)
        wide = any(block.dtype.itemsize > 4 for block in blocks)
        order, rank = _orders(keys, packed, wide)
        return Ranked(order, rank, finite)


@jax.jit
def _keys(*blocks: Shaped[Array, "samples _"]) -> tuple[Keys, Keys, Bool[Array, " columns"]]:
    """The keys, and the same with the row in their low bits: one operand sorts much the fastest."""
    blocks = lax.stop_gradient(blocks)
    keys = jnp.concatenate([_integer_keys(block.T) for block in blocks])
    tags, low = jax.vmap(_shuffled_rows, (None, 0), (0, None))(keys.shape[1], jnp.arange(len(keys)))
    finite = jnp.concatenate([jnp.isfinite(block).all(0) for block in blocks])
    return keys, (keys & ~low) | tags, finite


@partial(jax.jit, static_argnums=2)
def _orders(keys: Keys, packed: Keys, wide: bool) -> tuple[RankTable, RankTable]:
    def one(column: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        order = _sort_order(*column, wide)
        return order, positions(order)

    return lax.map(one, (keys, packed, jnp.arange(len(keys))))


def _integer_keys(values: Shaped[Array, "columns samples"]) -> Keys:
    """64-bit integers in the order of `values`. Narrower values fill the upper half."""
    wide = values.dtype.itemsize > 4
    integer, real = (jnp.int64, jnp.float64) if wide else (jnp.int32, jnp.float32)
    limits = jnp.iinfo(integer)

    def read_bits(values: Array) -> Array:
        bits = lax.bitcast_convert_type(values, integer)
        return jnp.where(bits < 0, -(bits & limits.max), bits)

    if jnp.issubdtype(values.dtype, jnp.floating):
        # The arithmetic reads subnormal numbers as zero, and is slower.
        other = computed_bits if wide else read_bits
        keys = lax.platform_dependent(values.astype(real), cpu=read_bits, default=other)
        keys = jnp.where(jnp.isnan(values), limits.max, keys)
    elif jnp.issubdtype(values.dtype, jnp.unsignedinteger):
        keys = values.astype(integer) ^ limits.min
    else:
        keys = values.astype(integer)
    return keys.astype(jnp.int64) << (64 - limits.bits)


def computed_bits(values: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """A float64's sign times its other bits, with no bitcast: TPUs refuse one of 64 bits."""
    mantissa, exponent = jnp.abs(values), jnp.full_like(values, 1022)
    for step in (2**power for power in reversed(range(10))):
        large, small = mantissa >= 2.0**step, mantissa < 2.0 ** (1 - step)
        mantissa *= jnp.where(large, 2.0**-step, jnp.where(small, 2.0**step, 1))
        exponent += jnp.where(large, step, jnp.where(small, -step, 0))
    bits = (exponent.astype(jnp.int64) << 52) + (mantissa * 2.0**52).astype(jnp.int64)
    bits = jnp.where(jnp.isinf(values), 2047 << 52, jnp.maximum(bits, 0))
    return jnp.where(values < 0, -bits, bits)


def _shuffled_rows(samples: int, column: Int[Array, ""]) -> tuple[Int[Array, " samples"], int]:
    """Distinct tags, and the mask of their bits. Each step of the hash is one-to-one on those."""
    bits, tags = max(samples - 1, 1).bit_length(), jnp.arange(samples, dtype=jnp.uint32)
    salt = column.astype(jnp.uint32) + 1
    for odd in jnp.array([0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F], jnp.uint32):
        salt = (salt ^ (salt >> 15)) * odd
        tags = ((tags + (salt >> 7)) * (odd ^ (salt << 1))) & jnp.uint32(2**bits - 1)
        tags ^= tags >> (bits + 1) // 2
    return tags.astype(jnp.int64), 2**bits - 1


def _sort_order(keys: Array, packed: Array, column: Int[Array, ""], wide: bool) -> Ranks:
    """argsort of one column's keys, from their packed and sorted form."""
    tags, low = _shuffled_rows(keys.size, column)
    order = take(positions(tags, low + 1), packed & low)
    if not wide:
        return order

    def misplaced(order: Array) -> Array:
        ordered = take(keys, order)
        return ordered[1:] < ordered[:-1]

    def by_whole_keys(order: Array) -> Array:
        return lax.sort_key_val(take(keys, order), order)[1]

    # The tags overwrote low bits. That misplaces a few pairs, and rarely more: only then is the
    # slow sort needed. Unlike `cond`, a loop stays lazy under vmap.
    falls = jnp.pad(misplaced(order), (2, 1))
    swap = falls[1:] & ~falls[:-1]
    order = take(order, jnp.arange(keys.size, dtype=jnp.int32) + swap[1:] - swap[:-1])
    return lax.while_loop(lambda order: misplaced(order).any(), by_whole_keys, order)
