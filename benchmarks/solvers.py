"""Each solver beside PySINDy and plain NumPy and SciPy loops. `--full` fits 10,000 records each.

A peer's loop is timed on the first few records and scaled, since its cost per record is constant.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pysindy
import scipy.linalg
from measure import FULL, compare, duration, memory, table

import jaxsid
from jaxsid import Conservative, Derivatives, Polynomial, Unstructured

jax.config.update("jax_enable_x64", True)
RECORDS = 10_000 if FULL else 2_000
THRESHOLD = 0.2
generator = np.random.default_rng(0)


def lorenz_records(records, samples):
    xs = generator.normal(0, 8, (records, samples, 3))
    x, y, z = np.moveaxis(xs, -1, 0)
    rho = generator.uniform(20, 35, (records, 1))
    dxs = np.stack([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z], axis=-1)
    return xs, dxs + 0.5 * generator.standard_normal(xs.shape)


def predator_records(records, samples):
    xs = generator.uniform(0.3, 3, (records, samples, 2))
    x, y = np.moveaxis(xs, -1, 0)
    dxs = np.stack([(1 - y) * x, (x - 1) * y], axis=-1)
    return xs, dxs + 0.01 * generator.standard_normal(xs.shape)


def spatial_records(records, samples):
    """x' = (1 + xy) A ∇η in three states, where the alternation takes many steps."""
    xs = generator.uniform(0.3, 3, (records, samples, 3))
    matrix = np.array([[0, 1, -0.5], [-1, 0, 0.3], [0.5, -0.3, 0]])
    dxs = (1 + xs[..., :1] * xs[..., 1:2]) * (1 / xs - 1) @ matrix.T
    return xs, dxs + 0.01 * generator.standard_normal(xs.shape)


def quadratics(xs):
    columns = list(xs.T)
    products = [a * b for i, a in enumerate(columns) for b in columns[i:]]
    return np.array([np.ones(len(xs)), *columns, *products]).T


def numpy_least_squares(xs, dxs):
    return np.linalg.lstsq(quadratics(xs), dxs)[0]


def numpy_thresholded(xs, dxs):
    design = quadratics(xs)
    coefficients = np.linalg.lstsq(design, dxs)[0]
    for column, target in zip(coefficients.T, dxs.T, strict=True):
        keep = np.ones(len(column), bool)
        while np.any(keep & (np.abs(column) < THRESHOLD)):
            keep &= np.abs(column) >= THRESHOLD
            column[:] = 0
            column[keep] = np.linalg.lstsq(design[:, keep], target)[0]
    return coefficients


def pysindy_thresholded(xs, dxs):
    model = pysindy.SINDy(pysindy.STLSQ(THRESHOLD, alpha=0), pysindy.PolynomialLibrary(2))
    return model.fit(xs, t=1.0, x_dot=dxs).coefficients().T


def scipy_skew(gradients, dxs):
    cross = dxs.T @ gradients
    return scipy.linalg.solve_continuous_lyapunov(gradients.T @ gradients, cross - cross.T)


def scipy_lyapunov(xs, dxs):
    return scipy_skew(1 / xs - 1, dxs)[:1, 1:]


def scipy_alternating(xs, dxs):
    terms, gradients = quadratics(xs), 1 / xs - 1
    weights, field = np.ones(terms.shape[1]), 0
    while True:
        matrix = scipy_skew((terms @ weights)[:, None] * gradients, dxs)
        matrix /= matrix[0, 1]
        design = ((gradients @ matrix.T)[:, :, None] * terms[:, None]).reshape(dxs.size, -1)
        weights = np.linalg.lstsq(design, dxs.ravel())[0]
        field, previous = design @ weights, field
        if np.linalg.norm(field - previous) <= 2e-12 * np.linalg.norm(dxs):
            return np.outer(weights, matrix[np.triu_indices(len(matrix), 1)])


def eta(x):
    return jnp.sum(jnp.log(x) - x)


def rows(model, solver, records, peers):
    """One line for each of {name: (the peer's fit of one record, how many records to time)}."""
    xs, dxs = records
    data = jax.block_until_ready(Derivatives(xs, dxs))

    def loop(peer, count):
        return lambda: np.array([peer(xs[i], dxs[i]) for i in range(count)])

    loops = {name: loop(*peer) for name, peer in peers.items()}
    timings = compare({"jaxsid": lambda: jaxsid.fit_many(model, data, solver), **loops})
    ours = timings.pop("jaxsid")
    assert ours.value.ok.all()
    for name, theirs in timings.items():
        count = len(theirs.value)
        np.testing.assert_allclose(ours.value.model.coefficients[:count], theirs.value, atol=1e-8)
        each, peer = ours.seconds / len(xs), theirs.seconds / count
        work = f"`{type(solver).__name__}`, {len(xs):,} × {xs.shape[1]:,} samples"
        work += f" × {xs.shape[2]} states"
        costs = [duration(ours.compile), memory(ours.peak)]
        yield [work, duration(each), name, duration(peer), f"{peer / each:.3g}", *costs]


def batches():
    free, lorenz = Unstructured(Polynomial(3, 2)), lorenz_records(RECORDS, 1000)
    peers = {"PySINDy": (pysindy_thresholded, 20), "NumPy": (numpy_thresholded, 300)}
    yield from rows(free, jaxsid.Thresholded(THRESHOLD), lorenz, peers)
    yield from rows(free, jaxsid.LeastSquares(), lorenz, {"NumPy": (numpy_least_squares, 300)})
    constant, scaled = (Conservative(eta, Polynomial(2, degree)) for degree in (0, 2))
    for samples in (20, 1000):
        records = predator_records(RECORDS, samples)
        yield from rows(constant, jaxsid.Lyapunov(), records, {"SciPy": (scipy_lyapunov, 500)})
        peers = {"SciPy": (scipy_alternating, 200)}
        yield from rows(scaled, jaxsid.Alternating(), records, peers)
    spatial, peers = Conservative(eta, Polynomial(3, 2)), {"SciPy": (scipy_alternating, 30)}
    yield from rows(spatial, jaxsid.Alternating(), spatial_records(RECORDS // 10, 1000), peers)


def single_fits():
    """The solvers that have no peer with the same answer, and one record as it grows."""
    scaled, free = Conservative(eta, Polynomial(2, 2)), Unstructured(Polynomial(3, 2))
    cases = [
        (scaled, jaxsid.Greedy(), predator_records(1, 1000)),
        (free, jaxsid.BestSubset(), lorenz_records(1, 1000)),
        *((free, jaxsid.Thresholded(THRESHOLD), lorenz_records(1, 10**n)) for n in (4, 5, 6)),
    ]
    for model, solver, (xs, dxs) in cases:
        data = jax.block_until_ready(Derivatives(xs[0], dxs[0]))
        name = f"`{type(solver).__name__}`, {xs.shape[1]:,} samples"
        ours = compare({name: lambda m=model, d=data, s=solver: jaxsid.fit(m, d, s)})[name]
        assert ours.value.ok
        yield [name, duration(ours.seconds), duration(ours.compile), memory(ours.peak)]


if __name__ == "__main__":
    header = ["`fit_many`", "A fit", "Loop of", "Its fit", "Ratio", "Compile", "Peak memory"]
    table(header, batches())
    table(["`fit`", "Time", "Compile", "Peak memory"], single_fits())
