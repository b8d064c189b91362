"""Outages under `check_last`, and the independence of a step's status from the size of the window."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_table(values, frequency="D"):
    return pd.DataFrame({"t": pd.date_range("2021-01-04", periods=len(values), freq=frequency), "y": values})


def generate_daily_values(step_count, noise=0.04):
    means = 500 * np.resize([1, 1, 1.1, 1.1, 1.3, 1.5, 0.7], step_count)
    return means * np.random.default_rng(0).lognormal(0, noise, step_count)


def get_checked_rows(table, window_size, **options):
    rows = fuzzytx.seasonal(table, "y", check_last=window_size, jobs=1, **options).table
    return rows[rows["checked"]]


def get_step_statuses(table, window_size, **options):
    statuses = get_checked_rows(table, window_size, **options)["status"]
    return statuses.replace(".* with the other .*", "ok", regex=True).tolist()


@pytest.mark.parametrize(("sign", "status"), [(1, "low"), (-1, "high")])
@pytest.mark.parametrize("factor", [0.1, 0.45])
def test_partial_outage_fails_for_four_cycles_and_then_passes(factor, sign, status):
    values = sign * generate_daily_values(200)
    values[-45:] *= factor
    statuses = get_step_statuses(make_table(values), 45)
    assert statuses[:28] == [status] * 28
    assert statuses[30:] == ["ok"] * 15


def test_deep_outage_in_noisy_series_keeps_failing():
    values = generate_daily_values(200, noise=0.4)
    values[-20:] *= 0.05
    assert get_step_statuses(make_table(values), 18) == ["low"] * 18


def test_moderate_level_shift_passes_after_one_cycle():
    values = generate_daily_values(200, noise=0.02)
    values[-30:] *= 0.65
    statuses = get_step_statuses(make_table(values), 30)
    assert statuses[:6] == ["low"] * 6
    assert statuses[12:] == ["ok"] * 18


def test_zero_fails_for_longer_than_the_history():
    values = generate_daily_values(250)
    values[60:] = 0
    result = fuzzytx.seasonal(make_table(values), "y", check_last=7, jobs=1)
    assert result.table["status"].tolist()[-7:] == ["low"] * 7
    assert "It is part of an outage." in result.headline


def test_recovery_from_partial_outage_passes_at_once():
    values = generate_daily_values(200)
    values[-35:-15] *= 0.1
    assert get_step_statuses(make_table(values), 16) == ["low"] + ["ok"] * 15


@pytest.mark.parametrize("factor", [0, 0.1])
def test_value_within_noise_passes_after_deep_outage(factor):
    values = generate_daily_values(200, noise=0.2)
    values[-1] = 0.68 * np.median(values[-36:-1:7])
    values[-11:-1] *= factor
    assert get_step_statuses(make_table(values), 2) == ["low", "ok"]


@pytest.mark.parametrize("factor", [0.2, 0.45])
def test_partial_recovery_from_zero_keeps_failing(factor):
    values = generate_daily_values(200, noise=0.08)
    values[-25:-15] = 0
    values[-15:] *= factor
    assert get_step_statuses(make_table(values), 15) == ["low"] * 15


@pytest.mark.parametrize("factor", [0, 0.1])
def test_recovery_of_one_series_is_not_a_cross_series_anomaly(factor):
    values = np.random.default_rng(0).normal(100, 3, (3, 260))
    values[0, -24:-3] *= factor
    table = pd.concat([make_table(row).assign(key=f"s{index}") for index, row in enumerate(values)], ignore_index=True)
    assert get_checked_rows(table, 1, by="key")["status"].tolist() == ["ok"] * 3


def test_shared_drop_fails_after_recovery_of_one_series():
    values = np.random.default_rng(0).normal(100, 3, (6, 260))
    values[0, -24:-3] = 0
    values[:, -1] = 92
    table = pd.concat([make_table(row).assign(key=f"s{index}") for index, row in enumerate(values)], ignore_index=True)
    assert set(get_checked_rows(table, 1, by="key")["status"]) == {"low with the other series"}


def test_run_of_zeros_fails_where_one_zero_is_plausible():
    counts = np.random.default_rng(0).poisson(2.5, 250)
    counts[-13] = 3
    counts[-12:] = 0
    statuses = get_step_statuses(make_table(counts), 12)
    assert statuses[:2] == ["ok"] * 2
    assert statuses[-4:] == ["low"] * 4


def test_first_zero_fails_in_overdispersed_counts():
    rng = np.random.default_rng(0)
    counts = rng.poisson(40 * rng.gamma(5, 0.2, 300))
    assert get_step_statuses(make_table([*counts, 0]), 1) == ["low"]


def test_recurring_runs_of_zeros_pass():
    rng = np.random.default_rng(0)
    is_on = np.repeat(np.arange(21) % 2 == 1, np.resize([12, 45], 21))
    assert get_step_statuses(make_table(is_on * rng.poisson(20, len(is_on))), 1) == ["ok"]


def test_end_of_campaign_is_not_an_outage():
    values = generate_daily_values(260)
    values[-60:-25] *= 2.5
    assert get_step_statuses(make_table(values), 8) == ["ok"] * 8


def test_yearly_low_season_is_not_an_outage():
    """With under two years, the yearly pattern is not fitted."""
    values = np.random.default_rng(0).normal(100, 4, 100)
    values[np.r_[30:50, 82:100]] *= 0.3
    assert get_step_statuses(make_table(values, "7D"), 3) == ["ok"] * 3


@pytest.mark.parametrize("omits_closed_rows", [False, True])
def test_drop_fails_and_closed_weekday_passes(omits_closed_rows):
    table = make_table(generate_daily_values(200, noise=0.08))
    is_closed = table["t"].dt.day_of_week == 6
    table.loc[is_closed, "y"] = 0
    table.loc[199, "y"] *= 0.5
    options = {"step": "day", "aggregate": "sum"} if omits_closed_rows else {}
    table = table[~(is_closed & omits_closed_rows)]
    statuses = get_step_statuses(table, 8, **options)
    assert statuses[-1] == "low"
    assert set(statuses[:-1]) <= {"ok", "no value due"}


def test_ongoing_outage_is_not_learned_as_covariate_effect():
    table = make_table(generate_daily_values(220))
    table["promo"] = (np.random.default_rng(1).random(220) < 0.2).astype(int)
    table["y"] *= 1 + 0.5 * table["promo"]
    table.loc[195:, "y"] *= 0.1
    assert get_step_statuses(table, 3, known="promo") == ["low"] * 3


def test_range_and_status_of_step_do_not_depend_on_window():
    rng = np.random.default_rng(0)
    values = 100 + rng.normal(0, 2, 150).cumsum()
    values[[120, 140]] -= 20
    table = make_table(values, "7D")
    columns = ["expected", "lo_expected", "hi_expected"]
    long_window = get_checked_rows(table, 50)
    for last_index, window_size in [(120, 1), (133, 1), (145, 9)]:
        short_window = get_checked_rows(table.loc[:last_index], window_size)
        pd.testing.assert_frame_equal(short_window[columns], long_window.loc[short_window.index, columns])
    assert long_window["status"][[120, 140]].tolist() == ["low", "low"]
