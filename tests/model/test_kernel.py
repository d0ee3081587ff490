"""The dense kernel and its narrow twin against a scalar loop, at every edge of their blocks."""

import itertools

import numpy as np
import pytest

from pgcore._base import core

pytestmark = pytest.mark.core

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 25, 31, 33, 47, 63, 64, 65, 67)


def whole_numbers(*shape):
    """Their sums of products are exact in float32, in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape)


def scalar_product(a, b):
    return np.einsum("ik,kj->ij", a, b)  # on integers, a plain loop


@pytest.mark.parametrize("depth", [0, 1, 2, 7, 64, 131])
@pytest.mark.parametrize("by_column", [False, True])
def test_multiply(depth, by_column):
    for rows, columns in itertools.product(SIZES, SIZES):
        a, b = whole_numbers(rows, depth), whole_numbers(depth, columns)
        product = core.product(a.T if by_column else a, b, by_column=by_column)
        assert np.array_equal(product, scalar_product(a, b)), (rows, columns)


@pytest.mark.parametrize("count", [size for size in SIZES if size <= core.TILE])
def test_row_dots(count):
    for lefts, rights in itertools.product(SIZES, range(1, 10)):
        left, right = whole_numbers(lefts, count), whole_numbers(rights, count)[::-1] + 1
        assert np.array_equal(core.row_dots(left, right), scalar_product(left, right.T)), lefts
