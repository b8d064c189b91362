"""The leakage notice for a column whose missingness reveals the target."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx

ROW_COUNT = 400


def find_leaks(values, y):
    table = pd.DataFrame({"x": np.random.default_rng(1).random(ROW_COUNT), "suspect": values, "y": y})
    command = fuzzytx.classify if y.dtype.kind == "U" else fuzzytx.dependency
    return command(table, "y", jobs=1).summary["near_copies"]


@pytest.mark.parametrize("column_type", ["number", "category", "constant", "date"])
def test_missingness_of_any_column_type_gets_one_notice(column_type, caplog):
    rng = np.random.default_rng(0)
    has_event = rng.random(ROW_COUNT) < 0.3
    values = {
        "number": rng.random(ROW_COUNT),
        "category": rng.choice(["price", "moved"], ROW_COUNT),
        "constant": np.full(ROW_COUNT, "x"),
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(900, size=ROW_COUNT), "D"),
    }[column_type]
    assert find_leaks(pd.Series(values).where(has_event), np.where(has_event, "yes", "no")) == ["suspect"]
    assert caplog.text.count("whether 'suspect' is missing nearly determines 'y'") == 1


@pytest.mark.parametrize("case", ["one_of_three_classes", "partly_filled", "nonzero_amount", "above_threshold"])
def test_missingness_reveals_part_of_target(case):
    rng = np.random.default_rng(0)
    latent = rng.random(ROW_COUNT)
    is_filled = (latent > 0.7) & (rng.random(ROW_COUNT) < (0.6 if case == "partly_filled" else 1))
    y = {
        "one_of_three_classes": np.array(["open", "paid", "void"])[np.digitize(latent, [0.4, 0.7])],
        "partly_filled": np.where(latent > 0.7, "yes", "no"),
        "nonzero_amount": (latent > 0.7) * rng.normal(size=ROW_COUNT),
        "above_threshold": latent,
    }[case]
    assert find_leaks(np.where(is_filled, rng.random(ROW_COUNT), np.nan), y) == ["suspect"]


def test_informative_missingness_is_not_leakage():
    rng = np.random.default_rng(0)
    has_event = rng.random(ROW_COUNT) < 0.3
    is_filled = rng.random(ROW_COUNT) < np.where(has_event, 0.85, 0.15)
    assert find_leaks(np.where(is_filled, rng.random(ROW_COUNT), np.nan), np.where(has_event, "yes", "no")) == []
