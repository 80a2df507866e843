"""The subset search against least squares on every neighbouring subset."""

import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsid.numerics.subset import best_subset

ROWS, COLUMNS = 40, 8
NONE, ALL = np.zeros(COLUMNS, bool), np.ones(COLUMNS, bool)
PRICE, FREE = np.full(COLUMNS, 8.0), np.zeros(COLUMNS)
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module", autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def problem(rng):
    """Correlated columns of very different sizes, some of which make the target."""
    design = rng.normal(size=(ROWS, COLUMNS)) + 2 * rng.normal(size=(ROWS, 1))
    target = design @ (rng.normal(size=COLUMNS) * (rng.random(COLUMNS) < 0.5))
    return design * 10 ** rng.uniform(-3, 3, COLUMNS), target + rng.normal(size=ROWS)


def search(design, target, price=PRICE, sign=FREE, start=NONE):
    triangle = np.linalg.qr(np.column_stack([design, target]), mode="r")
    return [np.asarray(part) for part in best_subset(triangle, price, sign, start)]


def least_squares(design, target, price, keep):
    coefficients = np.zeros(COLUMNS)
    coefficients[keep] = np.linalg.lstsq(design[:, keep], target)[0]
    misfit = np.sum((target - design @ coefficients) ** 2)
    return coefficients, misfit + np.maximum(price[keep], 0).sum()


def neighbours(keep):
    """Every subset that is one add, drop or swap away."""
    swaps = itertools.product(np.flatnonzero(keep), np.flatnonzero(~keep))
    return [keep ^ np.isin(range(COLUMNS), move) for move in [*range(COLUMNS), *swaps]]


@given(seeds)
def test_no_add_drop_or_swap_improves_the_answer(seed):
    rng = np.random.default_rng(seed)
    (design, target), price = problem(rng), rng.uniform(2, 20, COLUMNS)
    keep, coefficients, cost = search(design, target, price, start=rng.random(COLUMNS) < 0.5)
    expected, expected_cost = least_squares(design, target, price, keep)
    np.testing.assert_allclose(coefficients, expected, rtol=1e-7)
    assert cost == pytest.approx(expected_cost)
    assert min(least_squares(design, target, price, k)[1] for k in neighbours(keep)) > cost - 2e-3


@given(seeds)
def test_signs_hold_and_no_allowed_neighbour_is_better(seed):
    rng = np.random.default_rng(seed)
    (design, target), sign = problem(rng), rng.choice([-1.0, 0, 1], COLUMNS)
    keep, coefficients, cost = search(design, target, sign=sign, start=rng.random(COLUMNS) < 0.5)
    assert (sign * coefficients >= 0).all()
    for other in neighbours(keep):
        values, other_cost = least_squares(design, target, PRICE, other)
        assert (sign * values < 0).any() or other_cost > cost - 2e-3


@pytest.mark.parametrize("start", [NONE, ALL], ids=["from none", "from all"])
class TestChoices:
    @pytest.fixture
    def design(self):
        return np.random.default_rng(0).normal(size=(ROWS, COLUMNS))

    def test_a_forced_column_stays_for_free_and_a_barred_one_stays_out(self, design, start):
        target, price = design[:, :2] @ [5, 1], PRICE.copy()
        price[[1, 5]] = np.inf, -np.inf
        keep, _, cost = search(design, target, price, start=start)
        assert np.flatnonzero(keep).tolist() == [0, 5]
        assert cost == pytest.approx(least_squares(design, target, price, keep)[1])

    def test_of_repeated_columns_the_cheapest_is_taken(self, design, start):
        design[:, [3, 6]], price = design[:, :1] * [-100, 0.01], PRICE.copy()
        price[3] = 5
        _, coefficients, _ = search(design, 5 * design[:, 0], price, start=start)
        np.testing.assert_allclose(coefficients, -0.05 * np.eye(COLUMNS)[3])

    def test_a_column_that_sums_two_others_never_joins_them(self, design, start):
        design[:, 7] = design[:, 0] + design[:, 1]
        target = design[:, :2] @ [5, 9]
        keep, coefficients, _ = search(design, target, start=start)
        assert keep.sum() == 2
        np.testing.assert_allclose(design @ coefficients, target)

    def test_a_column_of_zeros_is_never_kept(self, design, start):
        design[:, 0] = 0
        _, coefficients, _ = search(design, 5 * design[:, 2], start=start)
        np.testing.assert_allclose(coefficients, 5 * np.eye(COLUMNS)[2])

    def test_a_target_of_zeros_keeps_nothing(self, design, start):
        keep, _, cost = search(design, np.zeros(ROWS), start=start)
        assert not keep.any()
        assert cost == 0
