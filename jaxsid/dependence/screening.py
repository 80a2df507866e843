"""A quick test of dependence whose p-values stay usable far into the tail."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import gammaincc
from jaxtyping import Array, ArrayLike, Float, Int

from ..numerics.compilation import stage
from ..numerics.factorisations import cholesky, invert_triangle
from ..numerics.least_squares import matmul
from .ranks import as_blocks, rank_columns

TARGET_DEGREE, CANDIDATE_DEGREE = 3, 5
# Leading coefficients that are tested together: a bent trend, any trend, then spread and skew too.
NESTED = (2, CANDIDATE_DEGREE, TARGET_DEGREE * CANDIDATE_DEGREE)


def legendre(
    rank: Int[Array, "*columns samples"], count: Array | int, degree: int
) -> Float[Array, "*columns degree samples"]:
    """Polynomials of degree 1 to `degree`, orthonormal over the ranks below `count`, else 0."""
    count = jnp.asarray(count, float)
    centred = (2 * rank + 1) / count - 1
    previous, current = jnp.zeros_like(centred), (rank < count).astype(float)
    polynomials, step = [], 0.0
    for j in range(1, degree + 1):
        # The recurrence of the discrete Legendre (Gram) polynomials, which end at degree count − 1.
        following = j * jnp.sqrt((1 - (j / count) ** 2) / (4 * j**2 - 1))
        raised = jnp.where(j < count, (centred * current - step * previous) / following, 0)
        previous, current, step = current, raised, jnp.nan_to_num(following)
        polynomials.append(current)
    return jnp.stack(polynomials, -2)


@partial(stage, static_argnames="white")
def dependence_test(
    targets: Float[ArrayLike, "samples targets"],
    candidates: Float[ArrayLike, "samples candidates"],
    count: Int[ArrayLike, ""] | None = None,
    *,
    white: bool = False,
) -> tuple[Float[Array, "targets candidates"], Float[Array, "targets candidates"]]:
    """Test each target against each candidate. Returns the tables (statistic, p-value).

    The copula density is expanded in Legendre polynomials of the ranks, 1 + Σ c_jk L_j(u) L_k(v).
    The statistic ½ Σ c_jk² is minus the copula entropy to second order, in nats. An FFT gives the
    coefficients at every circular shift of one series. Their covariance over the shifts is the one
    under independence, whatever the serial correlation, and whitens c into a chi-squared variable.

    Shifts cannot tell a target that follows a periodic candidate from one that merely has the same
    period. If the targets would be serially independent under the null hypothesis, as the
    innovations of a correct model are, `white=True` assumes so and detects that case too.

    Only the first `count` rows are used, and the others may hold anything. A column with a
    non-finite value among them gives NaN.
    """
    blocks = as_blocks(targets, candidates)
    rows, split = blocks[0].shape
    count = jnp.asarray(rows if count is None else count)
    used = jnp.arange(rows) < count
    values = jnp.concatenate(blocks, 1)
    finite = (jnp.isfinite(values) | ~used[:, None]).all(0)
    rank = rank_columns(jnp.where(used[:, None], values, jnp.nan)).rank
    basis = legendre(rank, count, CANDIDATE_DEGREE)
    # Twice the length keeps the two parts of a shifted series apart, wherever `count` cuts it.
    spectra = jnp.fft.rfft(basis, 2 * rows)

    def pair(index: Array) -> tuple[Array, Array]:
        target, candidate = spectra[index[0], :TARGET_DEGREE], spectra[index[1]]
        lagged = jnp.fft.irfft(target[:, None] * candidate.conj()).reshape(NESTED[-1], 2 * rows)
        wrapped = lax.dynamic_slice_in_dim(jnp.tile(lagged, 2), 2 * rows - count, rows, 1)
        shifted = jnp.where(used, lagged[:, :rows] + wrapped, 0) / count
        observed = shifted[:, 0]
        scores = observed * jnp.sqrt(count) if white else _whiten(shifted, count)
        return (observed**2).sum() / 2, jnp.cumsum(scores**2)[jnp.array(NESTED) - 1]

    shape = (split, len(rank) - split)
    pairs = jnp.mgrid[:split, split : len(rank)].reshape(2, math.prod(shape)).T
    statistic, squares = lax.map(pair, pairs)
    # Bonferroni's bound for having looked at each of the nested sets.
    p_value = len(NESTED) * gammaincc(jnp.array(NESTED) / 2, squares / 2).min(1)
    valid = finite[:split, None] & finite[split:]
    tables = statistic.reshape(shape), jnp.minimum(p_value, 1).reshape(shape)
    return jax.tree.map(lambda table: jnp.where(valid, table, jnp.nan), tables)


def _whiten(
    shifted: Float[Array, "coefficients shifts"], count: Array
) -> Float[Array, " coefficients"]:
    """The unshifted coefficients, each in units of its spread given those before it.

    The unshifted ones count towards the covariance. That bounds the scores by the number of
    independent shifts, and so errs on the safe side when there are few.
    """
    covariance = matmul(shifted, shifted.T) / count
    # Very smooth series vary in fewer directions than there are coefficients.
    ridge = 1e-4 * (jnp.trace(covariance) / len(shifted) + 1 / count)
    factor = cholesky(covariance + ridge * jnp.eye(len(shifted)))
    return matmul(shifted[:, 0], invert_triangle(factor))
