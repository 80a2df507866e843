"""What other series explain of a series that has a long memory."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ..numerics.least_squares import compress, matmul, solve_triangle
from .ranks import Ranks, RankTable, take

# The degree of the polynomial that bends a column's scale, and the fits of its trend.
BENDS, FITS = 4, 4
# Longer records get no finer a trend, so that memory stays linear in the samples.
FINEST_AT = 5000


def split_trends(
    ranks: RankTable, given: RankTable
) -> tuple[Float[Array, "columns samples"], Float[Array, "columns samples"]]:
    """For each column x, the two terms of h(x) = trend(given) + residual.

    The trend is a curve in each column of `given`, plus their products up to the degree that
    Akaike's criterion prefers. h is x's natural scale, bent to suit the sum. Ordinary least squares
    would take much of a slow residual for trend. So, in the manner of Cochrane and Orcutt, the fit
    is repeated on columns whitened by an AR(2) model of the last residual.
    """
    design, sizes = _design(given)

    def split(rank: Array) -> tuple[Array, Array]:
        columns = _centred(jnp.vstack([_curve(rank, BENDS), design, _natural_scale(rank)]))

        def fit(whitening: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            white = _centred((_lagged(columns) * whitening).sum(-1))
            # Bends that held any of the scale itself would explain it away.
            along = jnp.nan_to_num(matmul(white[:BENDS], white[-1]) / (white[-1] ** 2).sum())
            white = white.at[:BENDS].add(-along[:, None] * white[-1])
            weights = _least_sum(white.T, BENDS + sizes)
            weights = weights.at[-1].add(-matmul(weights[:BENDS], along))
            trend = -matmul(weights[BENDS:-1], columns[BENDS:-1])
            residual = matmul(weights, columns)
            return _least_sum(_lagged(residual), np.array([2])), (trend, residual)

        _, (trends, residuals) = lax.scan(fit, jnp.array([0.0, 0.0, 1.0]), length=FITS)
        return trends[-1], residuals[-1]

    return lax.map(split, ranks)


def _design(given: RankTable) -> tuple[Float[Array, "terms samples"], Int[np.ndarray, " degrees"]]:
    """The terms of a trend, and how many of the first it takes for each degree of the products.

    Each column's curve, in its ranks, has degree √(samples / 2 columns). The products, of the
    columns' natural scales, go up to the highest degree at which there are at most 3 √samples.
    """
    count, samples = len(given), min(given.shape[1], FINEST_AT)
    powers, ends = list(np.eye(count, dtype=int)), [count]
    for degree in itertools.count(2):
        factors = itertools.combinations_with_replacement(range(count), degree)
        # The curves stand in for the higher powers of one column.
        mixed = [each for each in factors if degree == 2 or each[0] != each[-1]]
        if not mixed or len(powers) + len(mixed) > 3 * math.sqrt(samples):
            break
        powers += [np.bincount(each, minlength=count) for each in mixed]
        ends.append(len(powers))
    scales = jax.vmap(_natural_scale)(given)
    angles = jnp.arccos(jnp.clip(scales, -1, 1))
    products = jnp.cos(np.array(powers)[..., None] * angles).prod(1)
    curves = jnp.vstack([_curve(rank, math.isqrt(samples // (2 * count))) for rank in given])
    return jnp.vstack([curves, products]), len(curves) + np.array(ends)


def _natural_scale(rank: Ranks) -> Float[Array, " samples"]:
    """Values from −1 to 1 in the order of `rank`. A gap goes as 1 / (the steps that cross it).

    Steps are then about equally long at every level. Ranks or normal scores would stretch the
    levels at which a slow series happened to linger, and a sum of two series would not stay a sum.
    """
    lower, upper = jnp.minimum(rank[1:], rank[:-1]), jnp.maximum(rank[1:], rank[:-1])
    crossings = jnp.zeros_like(rank).at[lower].add(1).at[upper].add(-1).cumsum()
    levels = jnp.pad(jnp.cumsum(1 / crossings[:-1].astype(float)), (1, 0))
    return take(2 * levels / levels[-1] - 1, rank)


def _curve(rank: Ranks, degree: int) -> Float[Array, "degree samples"]:
    """Chebyshev's polynomials of the ranks, without the constant."""
    angle = jnp.arccos((2 * rank.astype(float) + 1) / rank.size - 1)
    return jnp.cos(jnp.arange(1, degree + 1)[:, None] * angle)


def _centred(series: Float[Array, "*columns samples"]) -> Float[Array, "*columns samples"]:
    return series - series.mean(-1, keepdims=True)


def _lagged(series: Float[Array, "*columns samples"]) -> Float[Array, "*columns samples-2 3"]:
    return jnp.stack([series[..., :-2], series[..., 1:-1], series[..., 2:]], -1)


def _least_sum(
    matrix: Float[Array, "rows columns"], sizes: Int[np.ndarray, " choices"]
) -> Float[Array, " columns"]:
    """The weights, the last of them 1, that give the sum of the columns the least norm.

    Beside the last column only the first few take part. Their number is the one of `sizes` that
    has the least AIC, corrected for small samples.
    """
    rows, columns = matrix.shape
    size = sizes[0]
    if len(sizes) > 1:
        matrix = compress(matrix)
        squares = jnp.cumsum(matrix[::-1, -1] ** 2)[::-1][sizes]
        penalty = 2 * sizes / np.maximum(rows - sizes - 1, 1)
        size = jnp.asarray(sizes)[jnp.argmin(jnp.log(squares) + penalty)]
    return jnp.append(-solve_triangle(matrix, jnp.arange(columns - 1) < size)[0], 1)
