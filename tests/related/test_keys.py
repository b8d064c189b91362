import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fuzzytx
from fuzzytx.related.keys import UNMATCHED, KeyIndex


def match_keys(main_keys, related_keys):
    """Return the position in `main_keys` that each related key matches, or None."""
    index = KeyIndex(pd.Series(main_keys, name="id"))
    codes = index.match_keys(pa.array(related_keys))
    return [None if code == UNMATCHED else index.entity_codes.tolist().index(code) for code in codes]


@pytest.mark.parametrize(
    ("main_keys", "related_keys", "expected"),
    [
        ([7, 70, 0], ["007", "7.0", "7 ", "70", "000", "7.5", "0x7", "", None], [0, 0, 0, 1, 2, *[None] * 4]),
        (["007", " 12", "A7"], [7, 12, 13], [0, 1, None]),
        ([7.0, np.nan, 1e15], [7.0, np.nan, 1e15], [0, None, 2]),
        (["007", "7"], ["7", "007", "8"], [1, 0, None]),
        (["a1", "A1", "a01"], ["A1 ", "a01", "a001"], [1, 2, None]),
        ([2**62, 2**62 + 1], [str(2**62 + 1)], [1]),
        (["1" * 25, "1" * 24 + "2"], ["0" + "1" * 24 + "2"], [1]),
    ],
)
def test_keys_match_across_types_and_padding(main_keys, related_keys, expected):
    assert match_keys(main_keys, related_keys) == expected


@pytest.mark.parametrize(
    ("main_keys", "related_keys", "message"),
    [
        (["007", "07"], [7], "ambiguous"),
        (["007", "7", "008"], [7, 8], "ambiguous"),
        (["007", "7"], [7], "ambiguous"),
        ([2**62], [float(2**62)], "lost digits"),
    ],
)
def test_ambiguous_keys_are_refused(main_keys, related_keys, message):
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        match_keys(main_keys, related_keys)


def test_key_may_have_another_name_and_spelling(shop, churn_result, compute_features):
    orders = shop[1].assign(buyer=shop[1]["customer"].map("{:07} ".format)).drop(columns="customer")
    pd.testing.assert_frame_equal(compute_features(shop[0], orders, key="customer=buyer"), churn_result.features())
    with pytest.raises(fuzzytx.FuzzytxError, match="no key column 'customer'"):
        compute_features(shop[0], orders)


def test_mostly_unmatched_keys_are_error(shop, churn_result, train_churn):
    customers, orders = shop
    orders = orders.assign(customer=orders["customer"].map(lambda key: f"C{key}" if key % 10 else str(key)))
    with pytest.raises(fuzzytx.FuzzytxError, match=r"mostly do not match.*'C1\d+'"):
        train_churn(customers, orders)
    with pytest.raises(fuzzytx.FuzzytxError, match="mostly do not match"):
        churn_result.model.predict(customers, related={"orders": orders})


def test_subset_of_either_table_is_no_mismatch(shop, compute_features, caplog):
    customers, orders = shop
    compute_features(customers.head(60))
    compute_features(customers, orders[orders["customer"] % 10 == 0])
    assert "do not match" not in caplog.text
