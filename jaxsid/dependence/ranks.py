"""Ranks of columns, with ties broken at random but repeatably."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt

from ..numerics.errors import DataError

_IN_RANGE: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

# A whole number for each sample: its rank, its place in an order, or a distance between ranks.
Ranks = Int[Array, " samples"]
RankTable = Int[Array, "columns samples"]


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
        return _rank_columns(*blocks)


@jax.jit
def _rank_columns(*blocks: Shaped[Array, "samples _"]) -> Ranked:
    blocks = lax.stop_gradient(blocks)
    keys = jnp.concatenate([_integer_keys(block.T) for block in blocks])
    wide = any(block.dtype.itemsize > 4 for block in blocks)

    def one(column: tuple[Array, Array]) -> tuple[Array, Array]:
        order = _sort_order(*column, wide)
        return order, positions(order)

    order, rank = lax.map(one, (keys, jnp.arange(len(keys), dtype=jnp.uint32)))
    return Ranked(order, rank, jnp.concatenate([jnp.isfinite(block).all(0) for block in blocks]))


def _integer_keys(values: Shaped[Array, "columns samples"]) -> Int[Array, "columns samples"]:
    """64-bit integers in the order of `values`. Narrower values fill the upper half."""
    wide = values.dtype.itemsize > 4
    integer = jnp.int64 if wide else jnp.int32
    limits = jnp.iinfo(integer)
    if jnp.issubdtype(values.dtype, jnp.floating):
        size = jnp.abs(values)
        bits = _bits(size) if wide else lax.bitcast_convert_type(size.astype(jnp.float32), integer)
        keys = jnp.where(jnp.isnan(values), limits.max, jnp.where(values < 0, -bits, bits))
    elif jnp.issubdtype(values.dtype, jnp.unsignedinteger):
        keys = values.astype(integer) ^ limits.min
    else:
        keys = values.astype(integer)
    return keys.astype(jnp.int64) << (64 - limits.bits)


def _bits(size: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The bits of a float64 that is not negative. TPUs refuse the bitcast, and `frexp` holds one."""
    mantissa, exponent = size, jnp.full_like(size, 1022)
    for step in (2**power for power in reversed(range(10))):
        large, small = mantissa >= 2.0**step, mantissa < 2.0 ** (1 - step)
        mantissa *= jnp.where(large, 2.0**-step, jnp.where(small, 2.0**step, 1))
        exponent += jnp.where(large, step, jnp.where(small, -step, 0))
    bits = (exponent.astype(jnp.int64) << 52) + (mantissa * 2.0**52).astype(jnp.int64)
    return jnp.where(jnp.isinf(size), 2047 << 52, jnp.maximum(bits, 0))


def _shuffled_rows(samples: int, bits: int, column: UInt[Array, ""]) -> Int[Array, " samples"]:
    """Distinct tags of `bits` bits. Each step of the hash is one-to-one on that many bits."""
    tags = jnp.arange(samples, dtype=jnp.uint32)
    salt = column + 1
    for odd in jnp.array([0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F], jnp.uint32):
        salt = (salt ^ (salt >> 15)) * odd
        tags = ((tags + (salt >> 7)) * (odd ^ (salt << 1))) & jnp.uint32(2**bits - 1)
        tags ^= tags >> (bits + 1) // 2
    return tags.astype(jnp.int64)


def _sort_order(keys: Int[Array, " samples"], column: UInt[Array, ""], wide: bool) -> Ranks:
    """argsort. The row rides in the key's low bits, as XLA sorts one operand much the fastest."""
    bits = max(keys.size - 1, 1).bit_length()
    low = 2**bits - 1
    tags = _shuffled_rows(keys.size, bits, column)
    packed = lax.sort((keys & ~low) | tags, is_stable=False)
    order = take(positions(tags, 2**bits), packed & low)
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
