"""Exact distances to the k-th neighbour among ranks, in memory linear in the samples."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from .ranks import Ranks, positions, take

# The sweep's code grows as k², so above this every point is searched on its own.
LARGEST_SWEPT_K = 10
# From here on, sorting each strip costs less than it saves.
STRIPS_FROM = 30_000
# A block stays in the cache, and is swept only as far as its own largest radius.
COUNTED_TOGETHER = 2048
# The width of a strip's core, in halos.
CORE = 4

# Which of the points are not padding, or None for all.
Real = Bool[Array, " samples"] | None


def neighbour_radii(others: list[Ranks], k: int, real: Real = None) -> Ranks:
    """The Chebyshev distance from each point (i, others[0][i], …) to its k-th neighbour.

    Each of `others` is a permutation of the positions i: a column's ranks, in the order of the
    first column. The bulk of the points is settled by a sweep, and the rest one by one. Points
    that are not `real` are no one's neighbours, and their own radii mean nothing.
    """
    samples = others[0].size
    # A radius of 0 is yet to be found.
    radii, ranks = jnp.zeros(samples, jnp.int32), others
    if real is not None:
        radii = jnp.where(real, radii, 1)
        others = [jnp.where(real, column, -samples) for column in others]
    # About twice the typical radius of independent columns, which is the largest.
    halo = int(1.1 * samples * (k / samples) ** (1 / (len(others) + 1))) + 1
    if k > LARGEST_SWEPT_K:
        return _search_singly(others, radii, k)
    if samples >= STRIPS_FROM and 2 * CORE * halo < samples:
        radii = strip_radii(ranks, radii, k, halo, real)
        # Where a sparse cloud surrounds a dense ridge, the cloud's radii outgrow the halo.
        outgrown = (radii == 0).mean() > 60 / halo
        wider = functools.partial(strip_radii, ranks, k=k, halo=4 * halo, real=real)
        radii = lax.cond(outgrown, wider, lambda radii: radii, radii)
    else:
        narrow = [_narrowed(column) for column in others]
        found, certain = _sweep(None, narrow, k, samples, samples, stragglers=samples // 256)
        radii = jnp.where(certain, found, radii)
    return _search_singly(others, radii, k)


def _search_singly(others: list[Ranks], radii: Ranks, k: int) -> Ranks:
    """Fill in the radii that are 0, searching outwards from each of those points."""
    samples = radii.size
    long = samples >= STRIPS_FROM and k <= LARGEST_SWEPT_K
    # The points that are searched together, and the offsets that they cover in a step.
    group, stride = (4, 512) if long else (16, 64)
    padded = [jnp.pad(column, stride, constant_values=-samples) for column in others]
    steps = jnp.arange(stride, dtype=jnp.int32)
    windows = jax.vmap(_window, (None, 0, None))
    missing_so_far = jnp.cumsum(radii == 0, dtype=jnp.int32)
    missing = missing_so_far[-1]

    def settle_group(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, radii = state
        numbers = jnp.minimum(done + 1 + jnp.arange(group, dtype=jnp.int32), missing)
        points = jnp.searchsorted(missing_so_far, numbers).astype(jnp.int32)

        def distances(start: Array, distance: Array) -> Array:
            start = jnp.clip(start + stride, 0, samples + stride)
            for column, wide in zip(others, padded, strict=True):
                apart = windows(wide, start, stride) - take(column, points)[:, None]
                distance = jnp.maximum(distance, jnp.abs(apart))
            return distance

        def widen(search: tuple[Array, Array]) -> tuple[Array, Array]:
            offset, nearest = search
            after = distances(points + offset, offset + steps)
            before = distances(points - offset - stride + 1, offset + steps[::-1])
            fresh = _lane_minima([after, before], k) if long else [after, before]
            return offset + stride, _smallest(jnp.hstack([nearest, *fresh]), k)

        start = jnp.int32(1), jnp.full((group, k), samples, jnp.int32)
        _, nearest = lax.while_loop(lambda search: search[1][:, -1].max() > search[0], widen, start)
        return done + group, radii.at[points].set(nearest[:, -1])

    return lax.while_loop(lambda state: state[0] < missing, settle_group, (jnp.int32(0), radii))[1]


def _lane_minima(
    blocks: list[Int[Array, "points stride"]], k: int
) -> list[Int[Array, "points lanes"]]:
    """Fewer candidates that still hold the k smallest: those of each lane, found by insertion."""
    pieces = [piece for block in blocks for piece in jnp.split(block, 16, axis=1)]
    return functools.reduce(_insert, pieces, [jnp.full_like(pieces[0], 2**29)] * k)


def _smallest(values: Int[Array, "points candidates"], k: int) -> Int[Array, "points k"]:
    """The k smallest of each row, rising."""
    # top_k is quick only for float32. Read as floats, positive integers keep their order exactly.
    ceiling = 2**30
    largest, _ = lax.top_k(lax.bitcast_convert_type(ceiling - values, jnp.float32), k)
    return ceiling - lax.bitcast_convert_type(largest, jnp.int32)


def strip_radii(others: list[Ranks], radii: Ranks, k: int, halo: int, real: Real) -> Ranks:
    """Fill in those of `radii` that are 0, where the neighbours lie within about `halo`.

    The first coordinate is the position. It is cut into strips, each widened by `halo` on both
    sides and swept in the order of the second coordinate. A strip holds few of the points, so
    those that are close in its order are likely to be close in space.
    """
    samples = radii.size
    core = CORE * halo
    strips = -(-samples // core)
    # Filler points lie beyond every real point in the second coordinate.
    filler = 2 * samples
    second = others[0] if real is None else jnp.where(real, others[0], filler)
    second = jnp.pad(second, (halo, strips * core - samples + halo), constant_values=filler)
    position_of = positions(others[0])

    def one(begin: Array) -> tuple[Array, Array]:
        leading = _sorted(_window(second, begin, core + 2 * halo), samples, filler)
        position = take(position_of, jnp.minimum(leading, samples - 1))
        inside = position - begin
        wanted = (leading < filler) & (inside >= 0) & (inside < core) & (take(radii, position) == 0)
        # The distance to the nearest point that the strip leaves out.
        left = jnp.where(begin > halo, inside + halo + 1, samples)
        right = jnp.where(begin + core + halo < samples, core + halo - inside, samples)
        limit = jnp.where(wanted, jnp.minimum(left, right), -1)
        columns = [position, *(take(column, position) for column in others[1:])]
        found, certain = _sweep(leading, columns, k, filler + 1, limit, stragglers=halo // 64)
        return jnp.where(certain, position, samples), found

    position, found = lax.map(one, core * jnp.arange(strips, dtype=jnp.int32))
    return radii.at[position.ravel()].set(found.ravel(), mode="drop", wrap_negative_indices=False)


def _sorted(ranks: Int[Array, " points"], samples: int, filler: int) -> Int[Array, " points"]:
    """Sort distinct ranks and fillers. A rank's place is the number of set bits before its own."""
    real, bit = ranks < samples, jnp.uint32(1) << (ranks & 31).astype(jnp.uint32)
    word = jnp.where(real, ranks >> 5, 0)
    words = jnp.zeros(samples // 32 + 1, jnp.uint32).at[word].add(bit * real)
    counts, earlier = lax.population_count(words), take(words, word) & (bit - 1)
    place = take(jnp.cumsum(counts) - counts, word) + lax.population_count(earlier)
    places = jnp.where(real, place.astype(jnp.int32), ranks.size)
    return jnp.full_like(ranks, filler).at[places].set(ranks, mode="drop")


def _window(values: Int[Array, " size"], start: Array, length: int) -> Int[Array, " length"]:
    """`values[start : start + length]`, for a traced start that is not negative."""
    return lax.dynamic_slice(values, (start,), (length,), allow_negative_indices=False)


def _sweep(
    leading: Ranks | None,
    others: list[Ranks],
    k: int,
    far: int,
    limit: Ranks | int,
    stragglers: int,
) -> tuple[Ranks, Bool[Array, " points"]]:
    """Chebyshev distances to the k-th neighbour, and which of them are certain.

    The points are in the order of the coordinate `leading`; None stands for 0, 1, 2, …. Each point
    meets those at offsets ±1, ±2, …, and its radius is certain once the leading coordinate alone
    puts all the rest further off. A radius above `limit` is never certain. The sweep ends when at
    most `stragglers` points could still gain from it. Coordinates lie in [0, `far`).
    """
    points, dtype = others[0].size, others[0].dtype
    columns = others if leading is None else [leading, *others]
    # Offsets per pass over memory. Each of the k results is fused, and so compiled, on its own.
    unroll = max(1, 48 // (k * len(columns)))
    margin = points + unroll
    padded = [jnp.pad(column, margin, constant_values=-far) for column in columns]

    def apart(column: int, offset: Array) -> Array:
        return jnp.abs(_window(padded[column], margin + offset, points) - columns[column])

    def nearest_unseen(offset: Array) -> Array:
        if leading is None:
            return offset.astype(dtype)
        return jnp.minimum(apart(0, offset), apart(0, -offset))

    def worthwhile(state: tuple[Array, list[Array]]) -> Array:
        offset, nearest = state
        open_points = nearest_unseen(offset) < jnp.minimum(nearest[-1], limit)
        return (open_points.sum(dtype=jnp.int32) > stragglers) & (offset < points)

    def advance(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        first, nearest = state
        for step in range(unroll):
            for offset in (first + step, -first - step):
                distance = (first + step).astype(dtype)
                for column in range(len(columns)):
                    distance = jnp.maximum(distance, apart(column, offset))
                nearest = _insert(nearest, distance)
        return first + unroll, nearest

    # A list, since one stacked array would keep XLA from vectorising the insertion.
    start = (jnp.int32(1), [jnp.full(points, far, dtype)] * k)
    offset, nearest = lax.while_loop(worthwhile, advance, start)
    radius = nearest[-1]
    return radius.astype(jnp.int32), radius <= jnp.minimum(nearest_unseen(offset), limit)


def _narrowed(ranks: Ranks) -> Ranks:
    """In 16 bits where twice the range fits, which doubles the lanes of each vector instruction."""
    return ranks.astype(jnp.int16 if 2 * ranks.size < jnp.iinfo(jnp.int16).max else jnp.int32)


def count_within(others: list[Ranks], radii: Ranks) -> Ranks:
    """How many others lie closer to each point (i, others[0][i], …) than its radius."""
    points, size, unroll = radii.size, min(radii.size, COUNTED_TOGETHER), 8
    if not others:
        position = jnp.arange(points)
        return jnp.minimum(position, radii - 1) + jnp.minimum(position[::-1], radii - 1)
    margin, radii = points + size + unroll, jnp.pad(_narrowed(radii), (0, size))
    padded = [jnp.pad(_narrowed(column), margin, constant_values=-points) for column in others]

    def block(start: Array) -> Array:
        reach = _window(radii, start, size)
        own = [_window(column, margin + start, size) for column in padded]

        def advance(index: Array, count: Array) -> Array:
            for step in range(unroll):
                distance = index * unroll + step + 1
                for offset in (distance, -distance):
                    inside = distance.astype(reach.dtype) < reach
                    for column, centre in zip(padded, own, strict=True):
                        apart = _window(column, margin + start + offset, size) - centre
                        inside &= jnp.abs(apart) < reach
                    count += inside
            return count

        passes = reach.max().astype(jnp.int32) // unroll + 1
        return lax.fori_loop(0, passes, advance, jnp.zeros_like(reach))

    return lax.map(block, jnp.arange(0, points, size, jnp.int32)).ravel()[:points]


def _insert(nearest: list[Array], distance: Array) -> list[Array]:
    """Merge `distance` into each point's rising list, and drop the largest."""
    merged = []
    for kept in nearest:
        merged.append(jnp.minimum(kept, distance))
        distance = jnp.maximum(kept, distance)
    return merged
