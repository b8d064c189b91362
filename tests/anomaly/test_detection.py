"""The check of the last steps of each series, with `check_last`."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_series(values, start="2024-01-01", frequency="D", **keys):
    return pd.DataFrame({**keys, "t": pd.date_range(start, periods=len(values), freq=frequency), "y": values})


def make_daily_panel(values):
    """Return `values`, shape (steps, series), in long format."""
    step_count, series_count = values.shape
    days = np.tile(pd.date_range("2024-01-01", periods=step_count), series_count)
    return pd.DataFrame({"key": np.arange(series_count).repeat(step_count), "t": days, "y": values.T.ravel()})


def run_check(table, window_size=1, **options):
    by = "key" if "key" in table else None
    return fuzzytx.seasonal(table, "y", by=by, check_last=window_size, fail_on_anomaly=True, **options)


@pytest.fixture
def stationary():
    return np.random.default_rng(0).normal(100, 2, 120)


@pytest.fixture
def hourly_load():
    hours = np.arange(36 * 24)
    return np.random.default_rng(0).normal(1000 + 400 * np.sin(2 * np.pi * hours / 24), 40)


@pytest.mark.parametrize("sign", [1, -1])
def test_expected_range_is_decision_boundary(stationary, sign):
    values = sign * stationary
    row = run_check(make_series(values)).table.iloc[-1]
    assert row["lo_expected"] < row["expected"] < row["hi_expected"] < row["lo_expected"] + 25
    for bound, offset, status in [("lo_expected", -0.01, "low"), ("hi_expected", 0.01, "high")]:
        assert run_check(make_series([*values[:-1], row[bound] - offset])).ok
        result = run_check(make_series([*values[:-1], row[bound] + offset]))
        assert not result.ok
        assert result.table["status"].iloc[-1] == status


def test_direction_selects_tested_side(stationary):
    stationary[-1] = 150
    table = make_series(stationary)
    assert [run_check(table, direction=direction).ok for direction in ("up", "down", "both")] == [False, True, False]
    assert not fuzzytx.seasonal(table, "y", direction="down").table["anomaly"].iloc[-1]


def test_blank_rows_fail_regardless_of_direction(stationary):
    stationary[-2:] = np.nan
    result = run_check(make_series(stationary), 3, direction="up")
    assert not result.ok
    assert result.table["status"].tolist()[-3:] == ["ok", "blank", "blank"]
    assert "2 checked rows are blank" in result.headline


@pytest.mark.parametrize("absent_count", [1, 3, 40])
def test_absent_series_fails_when_another_has_rows(stationary, absent_count):
    table = pd.concat([make_series(stationary, key="on"), make_series(stationary[:-absent_count], key="off")])
    result = run_check(table, 2)
    assert not result.ok
    anomalies = result.tables["anomalies"]
    assert anomalies[["key", "status"]].to_numpy().tolist() == [["off", "absent"]] * min(2, absent_count)
    assert anomalies["t"].iloc[-1] == pd.Timestamp("2024-04-29")


def test_closed_day_and_sparse_series_pass(stationary):
    complete = make_series(stationary[:119], key="complete")
    closed_on_sundays = complete[complete["t"].dt.day_of_week < 6].assign(key="closed")
    sparse = make_series(stationary[:118], key="sparse")[np.random.default_rng(0).random(118) < 0.6]
    result = run_check(pd.concat([complete, closed_on_sundays, sparse]))
    assert result.ok
    assert "('sparse') could not be judged" in result.headline


def test_series_with_insufficient_history_is_reported(stationary):
    short_series = make_series([100, 101, 1e6], "2024-04-27", key="short")
    result = run_check(pd.concat([make_series(stationary, key="long"), short_series]))
    assert "('short') could not be judged: too little history" in result.headline
    assert result.table["status"].iloc[-1] == "too little history"


def test_short_history_widens_expected_range():
    """At z = 4, Student's t for 7 past values is over 10 standard deviations."""
    samples = np.random.default_rng(0).normal(100, 1, (15, 8))
    rows = [run_check(make_series(values)).table.iloc[-1] for values in samples]
    assert np.median([row["hi_expected"] - row["expected"] for row in rows]) > 10


def test_day_without_events_is_checked_as_zero():
    days = pd.date_range("2024-01-01", periods=60).repeat(np.random.default_rng(0).poisson(40, 60))
    event_log = pd.DataFrame({"t": days[days != "2024-02-28"]})
    anomalies = fuzzytx.seasonal(event_log, aggregate="count", check_last=3).tables["anomalies"]
    assert anomalies[["t", "observed"]].to_numpy().tolist() == [[pd.Timestamp("2024-02-28"), 0]]


@pytest.mark.parametrize(("factor", "duration"), [(0, 30), (0, 100), (0.4, 30)])
def test_ongoing_outage_fails_and_recovery_passes(hourly_load, factor, duration):
    values = np.append(hourly_load[:-duration], factor * hourly_load[-duration:])
    assert not run_check(make_series(values, frequency="h")).ok
    assert run_check(make_series([*values[:-1], hourly_load[-1]], frequency="h")).ok


def test_past_outages_do_not_mask_new_outage(hourly_load):
    for start in (100, 300, 500):
        hourly_load[start : start + 10] = 0
    assert not run_check(make_series([*hourly_load[:-1], 0], frequency="h")).ok


def test_recurring_peaks_widen_expected_range(stationary):
    stationary[-1] = 125
    assert not run_check(make_series(stationary)).ok
    stationary[[20, 45, 71, 95]] = 130
    assert run_check(make_series(stationary)).ok


def test_slow_drift_from_long_run_level_fails(stationary):
    values = np.append(np.tile(stationary, 2), 100 + 2.5 * np.arange(1, 12))
    assert not run_check(make_series([*values, values[-1] + 5])).ok


def test_window_at_half_volume_fails():
    counts = np.random.default_rng(1).poisson(15, 24 * 42)
    assert run_check(make_series(counts, frequency="h"), 24).ok
    counts[-24:] //= 2
    assert not run_check(make_series(counts, frequency="h"), 24).ok


def test_rare_events_use_poisson_bounds():
    counts = np.zeros(200)
    counts[[30, 90, 150]] = 1
    assert run_check(make_series([*counts, 2])).ok
    assert not run_check(make_series([*counts, 15])).ok


@pytest.mark.parametrize("distribution", ["normal", "heavy-tailed", "skewed", "counts"])
def test_large_panel_has_no_false_positives_and_detects_one_outlier(distribution):
    rng = np.random.default_rng(1)
    shape = (96, 400)
    levels = rng.lognormal(2, 1, 400)
    values = {
        "normal": rng.normal(100, 5, shape),
        "heavy-tailed": 100 + rng.standard_t(4, shape),
        "skewed": levels * rng.lognormal(0, 0.4, shape),
        "counts": rng.poisson(levels * rng.gamma(4, 0.25, shape)) * 1.0,
    }[distribution]
    assert all(run_check(make_daily_panel(values[:end])).ok for end in range(91, 97))
    values[-1, 7] = 12 * values[:, 7].mean() + 30
    assert run_check(make_daily_panel(values)).tables["anomalies"]["key"].tolist() == [7]


def test_chart_shows_expected_range_and_each_period_has_profile(hourly_load):
    table = make_series(hourly_load, frequency="h")
    table["y"] -= 300 * (table["t"].dt.day_of_week == 6)
    result = run_check(table, 24)
    np.testing.assert_array_equal(result.charts()[0].bands[0].high, result.table["hi_expected"].dropna())
    effects = result.tables["profiles"].set_index("at")["effect"]
    np.testing.assert_allclose(effects["00:00":"23:00"], 400 * np.sin(2 * np.pi * np.arange(24) / 24), atol=30)
    assert effects["Wed"] - effects["Sun"] == pytest.approx(300, rel=0.15)


def test_past_dips_do_not_mask_collapse(stationary):
    values = np.tile(stationary, 3)
    values[[30, 90, 150, 210, 270, 330]] = 25
    assert not run_check(make_series([*values, 50])).ok


def test_small_drop_common_to_all_series_fails():
    values = np.random.default_rng(0).normal(100, 10, (90, 50))
    values[-1] -= 15
    anomalies = run_check(make_daily_panel(values)).tables["anomalies"]
    assert set(anomalies["status"]) == {"low with the other series"}
    assert len(anomalies) > 25


def test_missing_day_fails_unless_history_has_gaps(stationary):
    assert not run_check(make_series(stationary).drop(118), 3).ok
    assert run_check(make_series(stationary).drop([20, 70, 118]), 3).ok


def test_expected_range_has_bonferroni_correction_for_series_count():
    """Copies of one series have the same past errors, so only their number can widen the range."""
    values = np.random.default_rng(0).normal(100, 2, (120, 1))
    half_widths = []
    for series_count in (2, 200):
        row = run_check(make_daily_panel(np.tile(values, series_count))).table.iloc[-1]
        half_widths.append(row["hi_expected"] - row["expected"])
    # z = 4 becomes 4.16 for 2 series, and 5.11 for 200.
    assert half_widths[1] / half_widths[0] == pytest.approx(5.11 / 4.16, rel=0.05)


def test_intermittent_amounts_have_range_of_counts():
    counts = np.random.default_rng(0).poisson(0.2, 200)
    upper_bounds = [run_check(make_series(unit * counts)).table["hi_expected"].iloc[-1] / unit for unit in (1, 0.37)]
    assert upper_bounds[1] == pytest.approx(upper_bounds[0], rel=0.2)
