"""An effect of the position in the month is learned only if it recurs from month to month."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fuzzytx
from fuzzytx.forecasting.global_model.month_position import _compute_trimmed_p_values


def forecast_totals(dates, means, horizon):
    """Forecast Poisson series with `means`, shape (series_count, len(dates)), and return their sum on each date."""
    y = np.random.default_rng(0).poisson(means)
    table = pd.DataFrame({"key": np.arange(len(y)).repeat(len(dates)), "t": np.tile(dates, len(y)), "y": y.ravel()})
    return fuzzytx.forecast(table, "y", horizon, by="key", jobs=1).table.groupby("t")["forecast"].sum()


def test_one_off_weeks_late_in_month_give_no_dip():
    dates = pd.date_range("2021-01-04", periods=46, freq="7D")
    factors = np.ones(len(dates))
    factors[[7, 12, 20, 33]] = 0.3, 0.5, 0.1, 0.6
    totals = forecast_totals(dates, 20 * factors * np.random.default_rng(1).gamma(5, 0.2, (150, len(dates))), 9)
    assert totals.min() / totals.max() > 0.95


@pytest.mark.parametrize(("frequency", "step_count", "days", "horizon"), [("7D", 46, 7, 9), ("D", 300, 2, 35)])
def test_month_end_effect_is_learned(frequency, step_count, days, horizon):
    dates = pd.date_range("2021-01-04", periods=step_count, freq=frequency)
    factors = np.where(dates.days_in_month - dates.day < days, 1.3, 1)
    totals = forecast_totals(dates, np.tile(20 * factors, (40, 1)), horizon)
    is_month_end = totals.index.days_in_month - totals.index.day < days
    assert totals[is_month_end].mean() / totals[~is_month_end].mean() == pytest.approx(1.3, abs=0.1)


def test_trimmed_p_value_matches_scipy_and_skips_missing_values():
    sample = np.random.default_rng(0).normal(0.5, 1, 14)
    # Against a large constant sample, the two-sample test reduces to the one-sample test.
    expected = stats.ttest_ind(sample, np.zeros(1000), equal_var=False, trim=0.2).pvalue
    assert _compute_trimmed_p_values(np.append(np.nan, sample)[:, None]) == pytest.approx([expected])
