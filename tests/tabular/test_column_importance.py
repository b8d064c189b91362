"""The table `columns` and the driver sentence: significance, near copies and directions."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.tabular.column_importance import compute_column_importances
from fuzzytx.tabular.driver_summary import describe_main_drivers
from fuzzytx.tabular.near_copies import find_near_copies


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_importances(result):
    return result.tables["columns"].set_index("column")["importance"]


def rank_contributions(x, contributions, driver_features):
    """Return the importances of categorical columns a, b and c, whose contributions are all held to be signal."""
    encoding = Encoding(tuple(InputField(name, "category", ("level",)) for name in "abc"), np.zeros(3), np.ones(3))
    fit_result = SimpleNamespace(drivers=[((j,), 0.1) for j in driver_features])
    return compute_column_importances(
        fit_result, encoding, contributions[:, None], x, sample=x, estimate_signal_fraction=lambda features: 1
    )


@pytest.mark.parametrize("method", ["auto", "grid"])
def test_fitted_noise_gets_no_claim(rng, method):
    table = pd.DataFrame(rng.choice(list("abcdef"), (500, 6 if method == "auto" else 2))).add_prefix("noise_")
    table["x"] = rng.normal(size=500)
    result = fuzzytx.dependency(table.assign(y=0.8 * table["x"] + rng.normal(size=500)), "y", method=method, jobs=1)
    assert "The main driver is `x` (" in result.headline
    assert result.tables["drivers"]["inputs"].tolist() == ["x"]
    assert get_importances(result).sum() == pytest.approx(1)
    if method == "auto":
        assert get_importances(result)["x"] == 1


def test_many_weak_columns_keep_joint_importance(rng):
    table = pd.DataFrame(rng.normal(size=(1000, 30))).add_prefix("weak_")
    strong = rng.normal(size=1000)
    y = 0.5 * strong + 0.07 * table.sum(axis=1) + rng.normal(size=1000)
    result = fuzzytx.dependency(table.assign(strong=strong, y=y), "y", jobs=1)
    assert len(result.tables["drivers"]) < 15
    assert get_importances(result)["strong"] == pytest.approx(0.5 / (0.5 + 30 * 0.07), abs=0.06)


def test_insignificant_column_is_not_named_whatever_its_importance(rng):
    importances = rank_contributions(rng.random((3, 100)), np.array([[3], [1], [0]]) * np.ones(100), [1])
    assert describe_main_drivers(*importances) == " The main driver is `b` (25%)."


def test_contributions_that_cancel_between_near_copies_do_not_count(rng):
    x = rng.integers(5, size=(2, 200))[[0, 0, 1]].astype(float)
    importances = rank_contributions(x, np.array([[10], [-9], [3]]) * np.ones(200), [0, 2])
    assert (
        describe_main_drivers(*importances) == " The main drivers are `c` (75%) and `a` with its near copy `b` (25%)."
    )


@pytest.mark.parametrize("column_order", [[0, 1], [1, 0]])
def test_near_copies_require_dependence_in_both_directions(rng, column_order):
    def is_near_copy(first, second, is_categorical):
        values = np.array([first, second], float)[column_order]
        return find_near_copies(values, np.array(is_categorical)[column_order], 0.95)[0, 1]

    codes = rng.integers(600, size=1000)
    recoded = rng.permutation(600)[codes]
    sparse_mask = rng.random(1000) < 0.1
    assert is_near_copy(codes, recoded, [True, True])
    assert is_near_copy(codes, recoded, [False, False])
    assert is_near_copy(codes, -np.exp(codes / 100) + rng.random(1000), [False, False])
    assert not is_near_copy(codes, codes // 100, [False, True])
    assert not is_near_copy(np.arange(1000), rng.permutation(1000), [True, True])
    assert not is_near_copy(*np.where(sparse_mask, rng.random((2, 1000)), np.nan), [False, False])


def test_ranking_lists_near_copies_with_many_categories(rng):
    product = rng.integers(80, size=600)
    table = pd.DataFrame({"sku": [f"s{code}" for code in product], "title": [f"t{code * 7 % 81}" for code in product]})
    table = table.assign(aisle=np.array(list("abcd"))[product // 20], sales=rng.random(600))
    assert fuzzytx.dependency(table, jobs=1).summary["near_copies"] == ["sku = title", "title = sku"]


@pytest.mark.parametrize(
    ("knots", "effects", "expected"),
    [
        ([0, 0.98, 1], [10, 0, 30], "mixed"),
        ([0, 0.02, 1], [30, 0, 10], "mixed"),
        ([0, 0.3, 1], [3, 0, 30], "mixed"),
        ([0, 0.98, 1], [0, 0, 30], "up"),
        ([0, 0.5, 0.51, 1], [20, 20, 0, 0], "down"),
    ],
    ids=["upper_tail", "lower_tail", "shallow_dip", "hinge", "step"],
)
def test_direction_is_mixed_only_for_clear_reversal(rng, knots, effects, expected):
    x = rng.random(3000)
    table = pd.DataFrame({"x": x, "y": np.interp(x, knots, effects) + rng.normal(size=3000)})
    assert fuzzytx.dependency(table, "y", jobs=1).tables["columns"]["direction"].tolist() == [expected]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_repeated_rows_do_not_make_independent_columns_near_copies(is_weighted):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((600, 3)), columns=[*"abc"])
    table = table.assign(y=table.sum(axis=1) + rng.normal(0, 0.1, 600), count=rng.integers(1, 4, 600))
    options = {"weight": "count"} if is_weighted else {"ignore": "count"}
    result = fuzzytx.dependency(table if is_weighted else table.loc[table.index.repeat(table["count"])], "y", **options)
    assert set(result.tables["columns"]["group"]) == {""}
