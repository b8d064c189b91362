"""Edge cases of time series, on every series method."""

import numpy as np
import pandas as pd
import pytest

FORECAST_COLUMNS = ["forecast", "lo_80", "hi_80"]


def make_seasonal_series(times, period):
    steps = np.arange(len(times))
    noise = np.random.default_rng(0).normal(size=len(times))
    return pd.DataFrame({"t": times, "y": (50 + steps / 20 + 10 * np.sin(2 * np.pi * steps / period) + noise).round(3)})


@pytest.fixture
def daily_series():
    return make_seasonal_series(pd.date_range("2023-01-02", periods=140), 7)


def test_forecast_is_invariant_to_row_order(run_fit, daily_series, series_command):
    expected = run_fit(series_command, daily_series).tables
    assert run_fit(series_command, daily_series[::-1]).tables == expected
    assert run_fit(series_command, daily_series.sample(frac=1, random_state=0)).tables == expected


@pytest.mark.parametrize(("step", "period"), [("ME", 12), ("MS", 12), ("QS", 4), ("QE", 4), ("B", 5), (1, 4), (5, 4)])
def test_future_times_continue_frequency(run_fit, series_command, step, period):
    is_dated = isinstance(step, str)
    times = (
        pd.date_range("2001-01-01", periods=124, freq=step).astype(str) if is_dated else 1890 + step * np.arange(124)
    )
    output = run_fit(
        series_command,
        make_seasonal_series(times[:-4], period),
        "--time",
        "t",
        *["--period", period] * ("tssf" in series_command),
    )
    assert list(output.get_table("forecast")["t"]) == list(times[-4:])


@pytest.mark.parametrize("start", ["2023-03-19", "2023-10-22"])
@pytest.mark.parametrize("has_offsets", [False, True])
def test_daylight_saving_transition_is_neither_gap_nor_duplicate(run_fit, series_command, start, has_offsets):
    times = pd.date_range(start, periods=240, freq="h", tz="Europe/Berlin")
    summary = run_fit(
        series_command, make_seasonal_series(times if has_offsets else times.tz_localize(None), 24)
    ).summary
    assert (summary["step"], summary["gaps"], summary["rows"]) == ("hour", 0, 240)


def test_gaps_are_counted_and_preserve_time_alignment(run_fit, daily_series, series_command):
    gap_mask = daily_series.index.isin([40, 41, 42, 100])
    missing_rows_output = run_fit(series_command, daily_series[~gap_mask])
    missing_values_output = run_fit(series_command, daily_series.assign(y=daily_series["y"].mask(gap_mask)))
    assert missing_rows_output.summary["gaps"] == missing_values_output.summary["gaps"] == 4
    assert missing_rows_output.tables["forecast"] == missing_values_output.tables["forecast"]
    complete_forecast = run_fit(series_command, daily_series).get_table("forecast")["forecast"]
    assert (missing_rows_output.get_table("forecast")["forecast"] - complete_forecast).abs().mean() < 3


def test_duplicate_time_error_suggests_by_and_aggregate(run_fit, daily_series, series_command):
    with_duplicate = pd.concat([daily_series, daily_series[30:31]])
    messages = run_fit(series_command, with_duplicate, status=1).messages
    assert all(text in messages for text in ("2023-02-01", "--by", "--aggregate sum"))
    assert (
        run_fit(series_command, with_duplicate, "--aggregate", "mean").tables
        == run_fit(series_command, daily_series).tables
    )


@pytest.mark.parametrize("value", [0, 7.5, -3e15])
def test_constant_series_has_constant_forecast(run_fit, daily_series, series_command, value):
    predictions = run_fit(series_command, daily_series.assign(y=value)).get_table("forecast")
    np.testing.assert_allclose(predictions[FORECAST_COLUMNS], value, rtol=1e-9, atol=1e-12)


def test_intermittent_forecast_stays_in_observed_range(run_fit, daily_series, series_command):
    rng = np.random.default_rng(2)
    predictions = run_fit(
        series_command, daily_series.assign(y=rng.integers(1, 6, 140) * (rng.random(140) < 0.15))
    ).get_table("forecast")
    assert predictions["forecast"].between(0, 5).all()
    assert (predictions["lo_80"] >= 0).all()


@pytest.mark.parametrize("scale", [1e-12, 1000, -1, -2.5e12])
@pytest.mark.parametrize("shift", [0, -50])
def test_forecast_is_scale_equivariant(run_fit, daily_series, series_command, scale, shift):
    unscaled = run_fit(series_command, daily_series.assign(y=daily_series["y"] + shift)).get_table("forecast")
    scaled = run_fit(series_command, daily_series.assign(y=scale * (daily_series["y"] + shift))).get_table("forecast")
    np.testing.assert_allclose(
        np.sort(scaled[FORECAST_COLUMNS] / scale, axis=1), np.sort(unscaled[FORECAST_COLUMNS], axis=1), rtol=1e-5
    )


def test_short_and_invalid_series_do_not_abort_batch(run_fit, daily_series, series_command):
    off_grid = daily_series.assign(t=daily_series["t"].mask(daily_series.index == 60, pd.Timestamp("2023-03-03 09:00")))
    series_by_key = {
        "complete": daily_series,
        "one": daily_series[:1],
        "short": daily_series[:9],
        "missing": daily_series.assign(y=np.nan),
        "off_grid": off_grid,
    }
    output = run_fit(
        series_command, pd.concat([series.assign(key=key) for key, series in series_by_key.items()]), "--by", "key"
    )
    predictions = output.get_table("forecast").groupby("key").first()
    assert [key for key in series_by_key if predictions["status"][key] == "ok"] == ["complete"]
    assert (predictions["method"]["missing"], predictions["method"]["one"]) == ("none", "level")
    assert predictions["forecast"].drop("missing").notna().all()
    assert "key = 'off_grid'" in output.messages


def test_iso_week_numbers_continue_into_next_year(run_fit, series_command):
    weeks = pd.date_range(end="2023-12-25", periods=120, freq="7D").strftime("%G%V").astype(int)
    output = run_fit(
        series_command, make_seasonal_series(weeks, 4), "--time", "t", *["--period", 4] * ("tssf" in series_command)
    )
    assert output.get_table("forecast")["t"][0] == "2024-01-01"
