"""Every LAPACK call of the kernels, made so that no batch of them can deadlock.

Before 0.11.1, jaxlib hands the parts of a large batch to XLA's thread pool and waits for them, on
a thread of that pool. Once every thread waits, the program hangs: on two cores, a QR beside an SVD
is enough. It never divides one matrix or a small batch, so here a large batch is a loop over small
ones, however many `vmap`s it has come through.

Only `inverse` has a derivative. Stop the gradient before any other.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from .batches import map_chunks

# jaxlib divides a batch from this many operations on (GetLapackBatchChunkSize).
_DIVIDED_FROM = 200_000


def _undivided(factorise: Callable[[Array], Any], weight: int) -> Callable[[Array], Any]:
    """`factorise`, to which jaxlib counts `weight` × rows × columns × the lesser operations."""
    if jax.__version_info__ >= (0, 11, 1):
        return factorise

    @custom_vmap
    def run(matrices: Array) -> Any:
        *batch, rows, columns = matrices.shape
        chunk = max((_DIVIDED_FROM - 1) // max(weight * rows * columns * min(rows, columns), 1), 1)
        if matrices.size <= chunk * rows * columns:
            return factorise(matrices)

        def in_chunks(matrices: Array) -> Any:
            # The loop takes the matrices in LAPACK's order, which saves a pass over them.
            stack = lax.collapse(matrices, 0, -2).mT
            factors = map_chunks(lambda part: factorise(part.mT), stack, chunk)
            return jax.tree.map(lambda leaf: leaf.reshape(*batch, *leaf.shape[1:]), factors)

        return lax.platform_dependent(matrices, cpu=in_chunks, default=factorise)

    @run.def_vmap
    def _(_size: int, batched: list[bool], matrices: Array) -> Any:
        factors = run(matrices)
        return factors, jax.tree.map(lambda _: batched[0], factors)

    return run


def _invert_triangle(upper: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(upper.shape[-1], dtype=upper.dtype), upper.shape)
    return lax.linalg.triangular_solve(upper, identity, left_side=True)


svd = _undivided(functools.partial(jnp.linalg.svd, full_matrices=False), 10)
eig = _undivided(jnp.linalg.eig, 10)
eigh = _undivided(functools.partial(jnp.linalg.eigh, symmetrize_input=False), 5)
# These three give upper triangles.
cholesky = _undivided(functools.partial(jnp.linalg.cholesky, upper=True), 1)
invert_triangle = _undivided(_invert_triangle, 1)
qr_triangle = _undivided(functools.partial(jnp.linalg.qr, mode="r"), 2)
_inverse = _undivided(jnp.linalg.inv, 1)


@jax.custom_jvp
def inverse(matrix: Float[Array, "*batch dim dim"]) -> Float[Array, "*batch dim dim"]:
    """The inverse, by LU with pivoting."""
    return _inverse(matrix)


@inverse.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value = inverse(*primals)
    return value, -jnp.einsum("...ij,...jk,...kl", value, *tangents, value, precision="highest")
