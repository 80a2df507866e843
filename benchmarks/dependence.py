"""Copula entropy against SciPy's cKDTree, copent and ennemi, on float64 arrays from NumPy."""

from functools import partial

import copent
import ennemi
import numpy as np
from measure import FULL, compare, duration, memory, table
from scipy.spatial import cKDTree
from scipy.special import digamma

import jaxsid

K = 3
# Samples, and either (targets, candidates) or the columns of one estimate. The largest comes first,
# so that its memory is measured before anything else has made the process grow.
CASES = [
    (1_000_000, 2),
    (100_000, 2),
    (3000, 2),
    (3000, (3, 20)),
    (10_000, (10, 65)),
    (3000, 3),
    (3000, 4),
    (10_000, 3),
    (10_000, 4),
]


def sample(kind, samples, columns):
    """In mixed data, half the rows lie on a thin ridge and half are independent."""
    rng = np.random.default_rng(0)
    own, common = rng.normal(size=(samples, columns)), rng.normal(size=(samples, 1))
    if kind == "mixed":
        return np.where(rng.random((samples, 1)) < 0.5, common + 0.02 * own, own)
    return own if kind == "independent" else common + 0.3 * own


def ranked(x):
    order = np.argsort(np.ascontiguousarray(x.T))
    rank = np.empty(order.shape)
    np.put_along_axis(rank, order, np.arange(len(x)), axis=1)
    return order, rank


def tree_entropy(order, others):
    """Points sorted by one coordinate, in an unbalanced tree, are cKDTree's quickest case."""
    samples = len(order)
    points = np.column_stack([np.arange(samples), *(rank[order] for rank in others)])
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    radii = tree.query(points, [K + 1], p=np.inf)[0]
    return digamma(samples) - digamma(K) + points.shape[1] * np.log(2 * radii / samples).mean()


def tree_single(x):
    order, rank = ranked(x)
    return tree_entropy(order[0], rank[1:])


def tree_table(x, targets):
    order, rank = ranked(x)
    return [[-tree_entropy(each, [other]) for other in rank[targets:]] for each in order[:targets]]


def ennemi_table(x, targets):
    return [ennemi.estimate_mi(y, x[:, targets:], k=K, max_threads=1) for y in x.T[:targets]]


def row(samples, shape, kind):
    tabled = isinstance(shape, tuple)
    x = sample(kind, samples, np.sum(shape))
    targets = shape[0] if tabled else 1
    if tabled:
        ours = partial(jaxsid.dependence, x[:, :targets], x[:, targets:], corrected=False)
        tree = partial(tree_table, x, targets)
    else:
        ours, tree = partial(jaxsid.copula_entropy, x, corrected=False), partial(tree_single, x)
    functions = {"jaxsid": ours, "tree": tree}
    # copent holds all the distances at once, and ennemi takes only pairs.
    if not tabled and samples <= 3000:
        functions["copent"] = lambda: -copent.copent(x)
    if (tabled or shape == 2) and x.size <= (10**6 if FULL else 200_000):
        functions["ennemi"] = partial(ennemi_table, x, targets)
    timings = compare(functions, repeats=3 if FULL or not tabled or x.size < 100_000 else 1)
    mine = timings["jaxsid"]
    # ennemi's estimator is another, Kraskov's, so only its time compares.
    for peer in {"tree", "copent"} & timings.keys():
        np.testing.assert_allclose(mine.value, timings[peer].value, atol=1e-4)
    return [
        f"{shape[0]} × {shape[1]} table" if tabled else f"{shape} columns",
        f"{samples:,}",
        kind,
        duration(mine.seconds),
        *(
            f"{timings[peer].seconds / mine.seconds:.1f}×" if peer in timings else ""
            for peer in ("tree", "ennemi", "copent")
        ),
        duration(mine.compile) if kind == "independent" else "",
        memory(mine.peak) if kind == "independent" else "",
    ]


if __name__ == "__main__":
    table(
        ["Work", "Samples", "Data", "jaxsid", "cKDTree", "ennemi", "copent", "Compile", "Memory"],
        (row(*case, kind) for case in CASES for kind in ("independent", "dependent", "mixed")),
    )
