import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.linalg

import jaxsid
from jaxsid.numerics import factorisations
from jaxsid.numerics.small import exponential

pytestmark = pytest.mark.usefixtures("x64")
MATRICES = np.random.default_rng(0).normal(size=(7, 19, 12, 12))

# The gradient's SVD does not wait for the fit's QR, so each could take one thread of two.
BATCH_OF_GRADIENTS = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, jaxsid, numpy as np

def total(xs, dxs):
    model = jaxsid.Unstructured(jaxsid.Polynomial(3, 2))
    return jaxsid.fit(model, jaxsid.Derivatives(xs, dxs), jaxsid.LeastSquares()).model(xs[0]).sum()

batch = jax.jit(jax.vmap(jax.value_and_grad(total)))
xs, dxs = np.random.default_rng(0).normal(size=(2, 64, 200, 3))
for _ in range(30):
    assert np.isfinite(batch(xs, dxs)[1]).all()
"""


def test_a_batch_of_gradients_does_not_hang_on_two_cores():
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", BATCH_OF_GRADIENTS]
    subprocess.run(command, env=environment, check=True, timeout=120)


def test_no_other_module_calls_lapack_through_jax():
    call = re.compile(r"(jnp|lax|jax\.scipy)\.linalg(?!\.norm)")
    sources = Path(jaxsid.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if call.search(path.read_text("utf-8"))] == [
        "factorisations.py"
    ]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (factorisations.inverse, np.linalg.inv),
        (factorisations.qr_triangle, lambda matrices: np.linalg.qr(matrices, mode="r")),
        (lambda matrix: factorisations.svd(matrix)[1], np.linalg.svdvals),
    ],
)
def test_nested_batches_keep_each_member_in_its_place(ours, theirs):
    batched = jax.jit(jax.vmap(jax.vmap(ours), in_axes=1, out_axes=1))
    np.testing.assert_allclose(batched(MATRICES), theirs(MATRICES), rtol=1e-9, atol=1e-12)


def test_the_derivative_of_the_inverse_matches_finite_differences():
    function = jax.jit(factorisations.inverse)
    matrix, direction = MATRICES[0, :2]
    ahead, behind = (function(matrix + step * direction) for step in (1e-6, -1e-6))
    slope = jax.jvp(function, (matrix,), (direction,))[1]
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


def test_the_exponential_matches_scipy_at_any_size():
    square = MATRICES[0, 0]
    stiff = square - square.T - np.diag(np.logspace(-2, 4, 12))
    matrices = np.stack([0 * square, 1e-9 * square, 0.05 * square, 3 * square, stiff])
    for ours, theirs in zip(
        jax.jit(jax.vmap(exponential))(matrices), scipy.linalg.expm(matrices), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-10 * np.abs(theirs).max())
