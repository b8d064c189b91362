import datetime

import pandas as pd
import pytest

import fuzzytx
from fuzzytx.comparison.row_selection import select_groups

TIMES = pd.Series(
    pd.to_datetime(["2024-02-29 23:59", "2024-03-01 00:00", "2024-03-31 23:59", "2024-04-01 00:00", None]), name="t"
)


def select_rows(column, baseline=None, current=None):
    return [group.row_mask.nonzero()[0].tolist() for group in select_groups(column, baseline, current)]


@pytest.mark.parametrize(
    ("baseline", "expected_rows"),
    [
        ("2024-03", [1, 2]),
        ("2024Q1", [0, 1, 2]),
        ("2024-02-29..2024-03-01", [0, 1]),
        ("..2024-02", [0]),
        ("2024-03-31..", [2, 3]),
        (datetime.date(2024, 3, 31), [2]),
    ],
)
@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_period_includes_its_last_moment(baseline, expected_rows, timezone):
    other_rows = sorted({0, 1, 2, 3} - set(expected_rows))
    assert select_rows(TIMES.dt.tz_localize(timezone), baseline) == [expected_rows, other_rows]


def test_numbers_match_values_and_inclusive_ranges():
    assert select_rows(pd.Series([-1.5, 2, 3, 4]), "-1.5..2", 4) == [[0, 1], [3]]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(["after", "before"]),
        pd.Series(["Feb", "Jan"]),
        pd.Series(["week 10", "week 9"]),
        pd.Series([True, False]),
        pd.Series([2024, 2023]),
        pd.Series(pd.Categorical(["a", "z"], ["z", "a"], ordered=True)),
    ],
)
def test_default_baseline_is_earlier_value(values):
    assert select_rows(values) == [[1], [0]]


def test_blank_is_in_neither_group():
    assert select_rows(pd.Series(["a", " ", "b", None, "c"]), current="b") == [[0, 4], [2]]


@pytest.mark.parametrize(
    ("column", "baseline", "current", "message"),
    [
        (TIMES, None, None, "exactly 2 values unless the groups are named; got 4"),
        (TIMES, "2023", "2024", "baseline='2023' matches no row of column 't'.\nhint: it runs from 2024-02-29"),
        (TIMES, "03/04/2024", None, "baseline must be a period such as"),
        (TIMES, "2024-13", None, "baseline must be a period such as"),
        (TIMES, "2024Q1", "2024-03", "must not overlap; 2 rows are in both"),
        (pd.Series(["north", "south"]), "north", "soth", "did you mean 'south'"),
        (pd.Series([1, 2]), "one", None, "baseline must be a number"),
        (pd.Series([None, None], dtype=float), None, None, "is empty"),
    ],
)
def test_invalid_group_is_rejected(column, baseline, current, message):
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        select_groups(column, baseline, current)
