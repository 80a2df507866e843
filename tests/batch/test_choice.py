"""The traced search for terms, against every subset scored with the prior of `identify`."""

import itertools

import numpy as np
import pytest
import sympy

from jaxsid.batch.choice import Prices, choose
from jaxsid.models.families import monomials
from jaxsid.models.terms import Direction, Term
from jaxsid.search.prior import TermPrices, occam

pytestmark = pytest.mark.usefixtures("x64")
AXIS = Direction(((0, sympy.S.One),))
TABLE = TermPrices([Term(f, AXIS, f.price) for f in monomials(sympy.symbols("x y"), 2)])
PRICES = Prices(TABLE.own[:-1], TABLE.orphan[:-1], TABLE.divides[:-1, :-1], np.zeros(6, bool))
SUBSETS = np.array([*itertools.product([False, True], repeat=6)])
PACES = np.tile([1.0, 0.5], (3, 6, 1))


def total_score(tables, keep):
    total = TABLE(np.where(keep, np.arange(6), 6)[None])[0]
    for table in tables:
        design, target = table[:, :-1][:, keep], table[:, -1]
        gram, values = design.T @ design, np.linalg.lstsq(design, target)[0]
        each = values, np.linalg.inv(gram).diagonal(), PACES[0, keep], 0 * values, keep[keep]
        total += occam(np.linalg.slogdet(gram)[1], *(part[None] for part in each))[0]
        total += np.sum((design @ values - target) ** 2)
    return total


@pytest.mark.parametrize("seed", range(6))
def test_the_terms_and_their_confidence_are_those_of_the_summed_scores(seed):
    rng = np.random.default_rng(seed)
    designs = rng.normal(size=(3, 40, 6)) + rng.normal(size=(3, 40, 1))
    values = rng.normal(1, 0.2, (3, 6, 1)) * np.c_[[0, 2, 0, 0.5, 0, 0.45]]
    tables = np.concatenate([designs, designs @ values + rng.normal(size=(3, 40, 1))], 2)
    scores = np.array([total_score(tables, keep) for keep in SUBSETS])
    best = SUBSETS[scores.argmin()]
    keep, confidence = choose(np.linalg.qr(tables, "r"), PACES, PRICES, best)
    assert keep.tolist() == best.tolist()
    assert choose(np.linalg.qr(tables, "r"), PACES, PRICES, ~best)[0].tolist() == best.tolist()
    margins = np.array([scores[~SUBSETS[:, k]].min() - scores.min() for k in np.flatnonzero(best)])
    np.testing.assert_allclose(confidence[best], 1 / (1 + np.exp(-margins / 2)), atol=1e-6)


def test_a_barred_term_and_one_of_the_wrong_sign_stay_out():
    rng = np.random.default_rng(0)
    designs = rng.normal(size=(3, 40, 6))
    tables = np.concatenate([designs, designs @ np.c_[[3, -3, 3, 0, 0, 0]]], 2)
    prices = PRICES._replace(own=np.r_[np.inf, PRICES.own[1:]], one_sided=np.ones(6, bool))
    tables[..., -1] /= 3
    keep, _ = choose(np.linalg.qr(tables, "r"), PACES, prices, np.zeros(6, bool))
    assert keep.tolist() == [False, False, True, False, False, False]
