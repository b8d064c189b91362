"""Detection of duplicate rows, and their distinction from coincidental repeats."""

import numpy as np
import pytest

from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.duplicates import find_duplicate_rows

RNG = np.random.default_rng(0)
PRODUCT = RNG.integers(300, size=6000)


def count_duplicates(columns, y, category_counts=None, copy_count=1):
    """Return the duplicate count of the table concatenated `copy_count` times."""
    features = Features([np.tile(column, copy_count) for column in columns], category_counts or [0] * len(columns))
    return find_duplicate_rows(features, Target(np.tile(y, copy_count))).duplicate_count


@pytest.mark.parametrize("copy_count", [2, 3, 40])
@pytest.mark.parametrize(
    ("columns", "category_counts"),
    [
        pytest.param(RNG.random((4, 300)), None, id="continuous"),
        pytest.param(RNG.random((1, 300)), None, id="single_continuous"),
        pytest.param(RNG.integers(5, size=(9, 300)), [5] * 9, id="categorical"),
        pytest.param(RNG.integers(10, size=(1, 300)), [10], id="single_categorical"),
        pytest.param(RNG.integers(1000, size=(4, 300)), None, id="integer"),
    ],
)
def test_concatenated_copies_are_duplicates(columns, category_counts, copy_count):
    y = np.random.default_rng(1).random(300)
    assert count_duplicates(list(columns), y, category_counts, copy_count) == 300 * (copy_count - 1)


@pytest.mark.parametrize(
    ("columns", "y", "category_counts"),
    [
        pytest.param(RNG.integers(2, size=(3, 2000)), RNG.integers(2, size=2000), None, id="binary"),
        pytest.param(RNG.integers(5, size=(3, 9000)) / 2, RNG.poisson(3, 9000), None, id="discrete_levels"),
        pytest.param([PRODUCT], RNG.random(300)[PRODUCT], [300], id="lookup"),
        pytest.param([PRODUCT, PRODUCT % 12], RNG.random(300)[PRODUCT], [300, 12], id="lookup_with_parent_category"),
        pytest.param([PRODUCT % 60 + 18], (PRODUCT % 60 > 30) ^ (RNG.random(6000) < 0.2), None, id="single_integer"),
        pytest.param(
            [PRODUCT % 8, PRODUCT % 8 * 5 + 4.99], RNG.random(6000) < PRODUCT % 8 / 9, [8, 0], id="category_with_price"
        ),
        pytest.param(
            [PRODUCT, RNG.random(300)[PRODUCT], RNG.integers(2, size=6000)],
            RNG.random(300)[PRODUCT],
            [300, 0, 0],
            id="lookup_with_continuous_attribute",
        ),
    ],
)
def test_coincidental_repeats_are_not_duplicates(columns, y, category_counts):
    assert count_duplicates(list(columns), y.astype(float), category_counts) == 0


def test_small_integer_table_with_equal_counts_is_not_lookup_table():
    rng = np.random.default_rng(0)
    assert count_duplicates(list(rng.integers(30, size=(4, 60))), rng.random(60), copy_count=6) == 300


def test_duplicates_are_detected_among_coincidental_repeats():
    rng = np.random.default_rng(0)
    columns = list(rng.integers(2, size=(5, 2000)))
    assert count_duplicates(columns, rng.integers(2, size=2000).astype(float), copy_count=4) == 6000


@pytest.mark.parametrize("row_count", [400, 60_000])
def test_rows_that_differ_only_in_source_tag_are_duplicates(row_count):
    rng = np.random.default_rng(0)
    columns = [*np.tile(rng.random((3, row_count)), 3), np.arange(3).repeat(row_count)]
    assert count_duplicates(columns, np.tile(rng.random(row_count), 3), [0, 0, 0, 3]) == 2 * row_count
    assert count_duplicates(columns, rng.random(3 * row_count), [0, 0, 0, 3]) == 0
