"""Sums over months and quarters follow their working days only where the history shows that."""

import holidays
import numpy as np
import pandas as pd
import pytest

import fuzzytx

GERMAN_HOLIDAYS = pd.DatetimeIndex(list(holidays.country_holidays("DE", years=range(2015, 2026))))
WORKING_DAYS = pd.bdate_range("2018-01-01", "2024-12-31")


def make_daily_rows(days, noise=3.0, **keys):
    days = days[days.year < 2024]
    return pd.DataFrame({**keys, "t": days, "y": np.random.default_rng(0).normal(100, noise, len(days))})


def sum_expected(days, frequency="MS"):
    return pd.Series(100, days[days.year == 2024]).resample(frequency).sum().to_numpy()


@pytest.mark.parametrize(("step", "frequency"), [("month", "MS"), ("quarter", "QS")])
@pytest.mark.parametrize("weekmask", ["1111100", "1111001", "0000111"])
def test_sums_of_daily_rows_follow_their_weekdays(step, frequency, weekmask):
    days = pd.bdate_range("2023-01-01", "2024-12-31", freq="C", weekmask=weekmask)
    expected = sum_expected(days, frequency)
    table = fuzzytx.forecast(make_daily_rows(days, 1), "y", len(expected), step=step, aggregate="sum").table
    np.testing.assert_allclose(table["forecast"], expected, rtol=0.012)


@pytest.mark.parametrize("frequency", ["MS", "ME"])
@pytest.mark.parametrize("region", [None, "DE"])
def test_monthly_rows_follow_working_days(frequency, region):
    days = WORKING_DAYS.difference(GERMAN_HOLIDAYS) if region else WORKING_DAYS
    history = make_daily_rows(days).resample(frequency, on="t").sum().reset_index()
    table = fuzzytx.forecast(history, "y", 12, holidays=region).table
    np.testing.assert_allclose(table["forecast"], sum_expected(days), rtol=0.02)


@pytest.mark.parametrize("frequency", ["QS", "QE"])
def test_quarter_is_located_by_either_end(frequency):
    days = pd.bdate_range("2005-01-01", "2024-12-31")
    history = make_daily_rows(days, 1).resample(frequency, on="t").sum().reset_index()
    np.testing.assert_allclose(
        fuzzytx.forecast(history, "y", 4).table["forecast"], sum_expected(days, "QS"), rtol=0.005
    )


def test_monthly_rows_follow_the_length_of_a_leap_february():
    history = make_daily_rows(pd.date_range("2021-01-01", "2023-12-31")).resample("MS", on="t").sum().reset_index()
    assert fuzzytx.forecast(history, "y", 2).table["forecast"].tolist() == pytest.approx([3100, 2900], rel=0.01)


def test_monthly_means_follow_the_weekdays_but_not_the_length():
    rows = make_daily_rows(pd.date_range("2018-01-01", "2023-12-31"))
    rows["y"] *= np.where(rows["t"].dt.day_of_week < 5, 1, 0.2)
    exposure = fuzzytx.forecast(rows, "y", 1, step="month", aggregate="mean").model.exposure
    assert not exposure.follows_length[0]
    assert exposure.day_weights[0, 6] / exposure.day_weights[0, 0] == pytest.approx(0.2, abs=0.1)


def test_fixed_monthly_amount_has_no_exposure_in_daily_rows():
    rows = make_daily_rows(WORKING_DAYS)
    rows["y"] *= 30 / rows.groupby(rows["t"].dt.to_period("M"))["y"].transform("count")
    table = fuzzytx.forecast(rows, "y", 12, step="month", aggregate="sum").table
    np.testing.assert_allclose(table["forecast"], 3000, rtol=0.01)


def test_exposure_reaches_totals_contributions_scores_and_saved_models(tmp_path):
    every_day = pd.date_range(WORKING_DAYS[0], WORKING_DAYS[-1])
    history = pd.concat([make_daily_rows(WORKING_DAYS, shop="a"), make_daily_rows(every_day, shop="b")])
    options = {"step": "month", "aggregate": "sum", "totals": True, "explain": True, "backtest": 1}
    result = fuzzytx.forecast(history, "y", 12, by="shop", **options)
    table = result.tables["forecast"]
    expected = [sum_expected(WORKING_DAYS), sum_expected(every_day)]
    np.testing.assert_allclose(table["forecast"], np.ravel([*expected, sum(expected)]), rtol=0.01)
    np.testing.assert_allclose(table.filter(like="contribution_").sum(axis=1), table["forecast"])
    assert np.ptp(table["contribution_baseline"][:12]) < 10
    assert result.summary["wape"] < 0.01
    # The seasonal naive forecast of the observed sums misses the working days.
    assert result.summary["holdout_mase"] < 0.7 * result.summary["holdout_baseline_mase"]
    result.model.save(tmp_path / "model")
    predictions = fuzzytx.load(tmp_path / "model").predict(table[["shop", "t"]])
    np.testing.assert_allclose(predictions[["prediction", "hi_80"]], table[["forecast", "hi_80"]])


def test_short_history_of_daily_rows_shows_the_weight_of_holidays():
    days = WORKING_DAYS[WORKING_DAYS.year >= 2023].difference(GERMAN_HOLIDAYS)
    table = fuzzytx.forecast(make_daily_rows(days), "y", 12, step="month", aggregate="sum", holidays="DE").table
    np.testing.assert_allclose(table["forecast"], sum_expected(days), rtol=0.015)


def test_monthly_noise_rarely_gets_weekday_weights():
    months = pd.date_range("2018-01-01", periods=60, freq="MS")
    history = pd.concat([make_daily_rows(months, shop=shop) for shop in range(100)])
    history["y"] = np.random.default_rng(0).normal(100, 5, len(history))
    exposure = fuzzytx.forecast(history, "y", 1, by="shop").model.exposure
    assert exposure is None or (exposure.day_weights != 1).any(axis=1).mean() <= 0.03
