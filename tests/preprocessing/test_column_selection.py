import numpy as np
import pandas as pd
import pytest

from fuzzytx.preprocessing import column_selection

ROW_INDICES = np.arange(72)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", ROW_INDICES, "a row counter"),
        ("x", 1 + 3 * ROW_INDICES, "a row counter"),
        ("invoice", 5000 + 10 * ROW_INDICES, "a row counter"),
        ("OrderNo", 5000 + 2 * ROW_INDICES + ROW_INDICES % 2, "a row counter"),
        ("index", ROW_INDICES % 30, "a row counter"),
        ("customer_id", (ROW_INDICES * 29 % 72) ** 3 + 77, "a number that identifies the row"),
        ("x", 18 + ROW_INDICES, None),
        ("age", ROW_INDICES, None),
        ("x", 5 * ROW_INDICES, None),
        ("store_id", ROW_INDICES % 12, None),
        ("x", np.where(ROW_INDICES % 2, 0.3, 0.1 + 0.2), "constant"),
        ("x", np.where(ROW_INDICES % 2, np.float32(0.3), np.nextafter(np.float32(0.3), 1)), "constant"),
        ("x", 1e15 + ROW_INDICES % 2, None),
        ("x", 1e-18 * (ROW_INDICES % 2), None),
    ],
)
def test_exclusion_reason_is_invariant_to_row_order(name, values, reason, shuffled):
    values = np.random.default_rng(0).permutation(values) if shuffled else values
    assert column_selection.find_exclusion_reason(pd.Series(values, name=name)) == reason


@pytest.mark.parametrize("name", ["avg_ticket", "price index", "Spend per customer"])
def test_sorted_amount_with_identifier_like_suffix_is_not_excluded(name):
    amounts = np.sort(np.random.default_rng(0).choice(90_000, 50, replace=False))
    assert column_selection.find_exclusion_reason(pd.Series(amounts, name=name)) is None
