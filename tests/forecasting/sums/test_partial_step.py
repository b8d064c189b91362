"""A partly covered last step is its booked amount plus a forecast of the remainder."""

import holidays
import numpy as np
import pandas as pd
import pytest

import fuzzytx

DAYS = pd.date_range("2022-01-01", "2024-06-20")
MONTHLY_SUMS = {"step": "month", "aggregate": "sum"}


def make_rows(times, means=100.0, seed=0, **keys):
    values = means * np.random.default_rng(seed).normal(1, 0.03, len(times))
    return pd.DataFrame({**keys, "t": times, "y": values})


def sum_booked(rows, start="2024-06-01"):
    return rows["y"][rows["t"] >= start].sum()


@pytest.mark.parametrize("factor", [0.3, 1, 2])
@pytest.mark.parametrize(
    ("step", "times", "start", "remaining_count"),
    [
        ("month", DAYS, "2024-06-01", 10),
        ("week", DAYS, "2024-06-17", 3),
        ("day", pd.date_range("2024-04-01", "2024-06-20 15:00", freq="h"), "2024-06-20", 8),
        ("year", pd.date_range("2015-01-01", "2024-09-01", freq="MS"), "2024-01-01", 3),
    ],
)
def test_remainder_follows_the_booked_rate(step, times, start, remaining_count, factor):
    rows = make_rows(times, np.where(times >= start, 100 * factor, 100))
    row = fuzzytx.forecast(rows, "y", 1, step=step, aggregate="sum").table.iloc[0]
    expected = 100 * factor * remaining_count
    assert row["t"] == pd.Timestamp(start)
    assert row["forecast"] - sum_booked(rows, start) == pytest.approx(expected, rel=0.07)
    assert row["hi_95"] - row["lo_95"] < 0.4 * expected


def test_remainder_follows_the_pattern_within_a_month():
    rows = make_rows(DAYS, np.where(DAYS.is_month_end, 5000, 100))
    forecast = fuzzytx.forecast(rows, "y", 1, **MONTHLY_SUMS).table["forecast"][0]
    assert forecast - sum_booked(rows) == pytest.approx(5900, rel=0.1)


def test_remainder_counts_only_the_working_days():
    days = pd.bdate_range("2021-01-01", "2024-05-24").difference(pd.DatetimeIndex(holidays.US(years=range(2021, 2025))))
    rows = make_rows(days)
    forecast = fuzzytx.forecast(rows, "y", 1, holidays="US", **MONTHLY_SUMS).table["forecast"][0]
    # Memorial Day leaves four of the last seven days.
    assert forecast - sum_booked(rows, "2024-05-01") == pytest.approx(400, rel=0.05)


def test_one_huge_order_is_booked_but_not_extrapolated():
    rows = make_rows(DAYS, np.where(DAYS == "2024-06-05", 50_000, 100))
    forecast = fuzzytx.forecast(rows, "y", 1, **MONTHLY_SUMS).table["forecast"][0]
    assert forecast - sum_booked(rows) == pytest.approx(1000, rel=0.1)


def test_sparse_counts_are_never_below_the_booked_count():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"item": rng.integers(30, size=900), "t": rng.choice(DAYS, 900)})
    table = fuzzytx.forecast(rows, None, 1, by="item", step="month", aggregate="count", totals=True).table
    booked_counts = np.bincount(rows["item"][rows["t"] >= "2024-06-01"], minlength=30)
    assert (table["lo_95"] >= [*booked_counts, booked_counts.sum()]).all()
    assert table["forecast"].iloc[-1] == pytest.approx(booked_counts.sum() + 10, abs=4)


def test_late_series_is_split_at_its_own_last_row():
    rows = pd.concat([make_rows(DAYS, shop="a"), make_rows(DAYS, shop="b"), make_rows(DAYS[:-10], shop="late")])
    table = fuzzytx.forecast(rows, "y", 1, by="shop", totals=True, **MONTHLY_SUMS).table
    assert table["forecast"].tolist() == pytest.approx([3000, 3000, 3000, 9000], rel=0.02)


def test_booked_rows_are_matched_to_their_series(caplog):
    respelled = make_rows(DAYS, np.where(DAYS >= "2024-06-01", 200, 100), shop="a")
    respelled.loc[respelled["t"] >= "2024-06-01", "shop"] = "A "
    rows = pd.concat([respelled, make_rows(DAYS[-3:], shop="new")])
    table = fuzzytx.forecast(rows, "y", 1, by="shop", **MONTHLY_SUMS).table
    assert table["forecast"].tolist() == pytest.approx([6000], rel=0.02)
    assert "no complete month are not forecast, and are in no total: 3 rows" in caplog.text


def test_booked_amount_reaches_every_output_except_backtests(tmp_path):
    means = np.where(DAYS >= "2024-06-01", 200, 100)
    rows = pd.concat(make_rows(DAYS, means, seed, region=seed // 2, shop=seed) for seed in range(4))
    options = {"by": ["region", "shop"], "totals": True, **MONTHLY_SUMS}
    result = fuzzytx.forecast(rows, "y", 2, explain=True, backtest=1, **options)
    table = result.tables["forecast"]
    expected = np.outer([1, 1, 1, 1, 2, 2, 4], [6000, 3100]).ravel()
    np.testing.assert_allclose(table["forecast"], expected, rtol=0.02)
    np.testing.assert_allclose(table.filter(like="contribution_").sum(axis=1), table["forecast"])
    assert result.summary["wape"] < 0.02
    result.model.save(tmp_path / "model")
    predictions = fuzzytx.load(tmp_path / "model").predict(table[["region", "shop", "t"]])
    np.testing.assert_allclose(predictions[["prediction", "lo_80"]], table[["forecast", "lo_80"]])
    running_totals = fuzzytx.forecast(rows, "y", 2, cumulative=True, **options).table
    np.testing.assert_allclose(running_totals[["forecast", "lo_80"]][:8:2], table[["forecast", "lo_80"]][:8:2])


def test_means_ignore_the_partial_step():
    rows = make_rows(DAYS, np.where(DAYS >= "2024-06-01", 200, 100))
    assert fuzzytx.forecast(rows, "y", 1, step="month", aggregate="mean").model.partial_step is None


def test_rows_dated_at_month_ends_leave_a_remainder():
    rows = make_rows(pd.date_range("2018-01-01", "2024-05-31", freq="ME"))
    forecast = fuzzytx.forecast(rows, "y", 1, step="quarter", aggregate="sum").table["forecast"][0]
    assert forecast - sum_booked(rows, "2024-04-01") == pytest.approx(100, rel=0.1)


def test_early_row_in_a_series_billed_at_month_ends_is_not_extrapolated():
    rows = make_rows(DAYS, np.select([DAYS.is_month_end, DAYS >= "2024-06-19"], [1000, 50]))
    assert fuzzytx.forecast(rows, "y", 1, **MONTHLY_SUMS).table["forecast"][0] == pytest.approx(1100, rel=0.1)


def test_short_history_has_an_interval_of_the_remainder_only():
    row = fuzzytx.forecast(make_rows(DAYS[DAYS >= "2024-04-01"]), "y", 1, **MONTHLY_SUMS).table.iloc[0]
    assert row["hi_80"] - row["lo_80"] < 200


def test_series_that_is_a_sum_of_others_is_booked_once():
    rows = pd.concat(make_rows(DAYS, seed=seed, region=region, shop="a") for seed, region in enumerate("AUV"))
    sums = rows.groupby("t", as_index=False)["y"].sum().assign(region="Total", shop="Total")
    options = {"by": ["region", "shop"], "totals": True, **MONTHLY_SUMS}
    table = fuzzytx.forecast(pd.concat([rows, sums]), "y", 1, **options).table
    assert table["forecast"].tolist() == pytest.approx([3000, 9000, 3000, 3000, 3000, 3000, 3000, 9000], rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_totals_add_up_when_a_series_has_no_remainder(seed):
    sparse_means = 300 * np.random.default_rng(seed).poisson(0.1, len(DAYS))
    shop_means = {"rent": np.where(DAYS.day == 1, 5000, 0), "sparse": sparse_means, "steady": 100}
    rows = pd.concat(make_rows(DAYS, means, seed, shop=shop) for shop, means in shop_means.items())
    forecasts = fuzzytx.forecast(rows, "y", 1, by="shop", totals=True, **MONTHLY_SUMS).table["forecast"]
    assert forecasts[0] == pytest.approx(sum_booked(rows[rows["shop"] == "rent"]))
    assert forecasts[3] == pytest.approx(forecasts[:3].sum())
