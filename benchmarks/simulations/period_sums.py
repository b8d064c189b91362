"""Whether sums over months follow their working days, and a partly covered step its booked amount."""

import functools
from typing import NamedTuple

import holidays
import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim

# The relative amounts from Monday to Sunday: an office, a six-day shop, a call centre, and a weekend business.
_WEEKDAY_PROFILES = np.array(
    [
        [1, 1, 1, 1, 1, 0, 0],
        [1, 1, 1, 1, 1.2, 1.4, 0],
        [1.2, 1, 1, 1, 0.9, 0.3, 0.2],
        [0.3, 0.4, 0.5, 0.6, 1.5, 2.5, 1.5],
    ]
)
_PERIOD_ALIASES = {"day": "D", "week": "W", "month": "M", "quarter": "Q"}


class _Source(NamedTuple):
    """Rows with the columns `shop`, `time`, `units` and their true `mean`; and the region of their holidays, if any."""

    rows: pd.DataFrame
    region: str | None


def _draw_end_time(rng: np.random.Generator) -> pd.Timestamp:
    return pd.Timestamp("2015-01-01") + pd.Timedelta(days=int(rng.integers(3650)))


def _generate_rows(rng: np.random.Generator, times: pd.DatetimeIndex, noise: float, max_series_count: int) -> _Source:
    """Generate shops with weekday and yearly patterns and a drifting level. They may close on holidays."""
    region = rng.choice(np.array([None, "US", "DE", "FR"]))
    calendar = holidays.country_holidays(region, years=times.year.unique()) if region else {}
    is_open = ~times.normalize().isin(pd.DatetimeIndex(list(calendar)))
    years = np.asarray((times - times[0]) / pd.Timedelta(days=365))
    hourly_pattern = 1 - 0.8 * np.cos(2 * np.pi * np.asarray(times.hour) / 24)
    scale = 10 ** rng.uniform(-2, 5)
    parts = []
    for shop in range(rng.integers(1, max_series_count + 1)):
        weekly_pattern = rng.choice(_WEEKDAY_PROFILES)[times.day_of_week]
        yearly_pattern = 1 + rng.choice([0, 0.2]) * np.sin(2 * np.pi * (years + rng.random()))
        walk = rng.choice([0, 0.03]) * rng.normal(0, np.sqrt(years[1]), len(times)).cumsum()
        level = scale * rng.lognormal() * np.exp(rng.normal(0, 0.03) * years + walk)
        mean = level * weekly_pattern * yearly_pattern * hourly_pattern * is_open
        units = mean * rng.gamma(noise**-2, noise**2, len(times))
        parts.append(pd.DataFrame({"shop": shop, "time": times, "units": units, "mean": mean})[mean > 0])
    return _Source(pd.concat(parts, ignore_index=True), region)


def _sum_by_step(rows: pd.DataFrame, step: str) -> pd.DataFrame:
    """Return the sums of `rows` for each shop and step, dated by the start of the step."""
    starts = rows["time"].dt.to_period(_PERIOD_ALIASES[step]).dt.start_time
    return rows.assign(time=starts).groupby(["shop", "time"], as_index=False).sum()


def _forecast_period_sums(rng: np.random.Generator, is_daily: bool) -> pd.DataFrame:
    """Forecast a year of sums. Return the forecasts, the true `units` and `mean`, and the `day_factor` of the mean."""
    step = rng.choice(["month", "month", "quarter"]) if is_daily else "month"
    origin = _draw_end_time(rng).to_period("Q").start_time
    start = origin - pd.DateOffset(months=3 * int(rng.integers(6 if is_daily else 12, 28)))
    days = pd.date_range(start, origin + pd.DateOffset(years=1), inclusive="left")
    rows, region = _generate_rows(rng, days, 10 ** rng.uniform(-1.7, -0.9), max_series_count=5)
    sums = _sum_by_step(rows, step)
    history = (rows if is_daily else sums).query("time < @origin").drop(columns="mean")
    options = {"step": step, "aggregate": "sum"} if is_daily else {}
    horizon = 12 if step == "month" else 4
    forecasts = fuzzytx.forecast(history, "units", horizon, by="shop", holidays=region, jobs=1, **options).table
    return forecasts.merge(sums, on=["shop", "time"])


def _measure_working_day_error(rng: np.random.Generator, is_daily: bool) -> float:
    """Return the mean error of the changes between steps, in which an error of the level cancels."""
    table = _forecast_period_sums(rng, is_daily)
    return float(np.log(table["forecast"] / table["mean"]).groupby(table["shop"]).diff().abs().mean())


def _measure_period_coverage(rng: np.random.Generator) -> float:
    table = _forecast_period_sums(rng, is_daily=rng.random() < 0.5)
    return float(table["units"].between(table["lo_80"], table["hi_80"]).mean())


def _measure_false_working_day_rate(rng: np.random.Generator) -> float:
    """Return the fraction of series that follow their weekdays, among monthly amounts that no day affects."""
    months = pd.period_range(end=_draw_end_time(rng), periods=int(rng.integers(12, 121)), freq="M")
    shape = len(months), int(rng.integers(1, 9))
    noise = 10 ** rng.uniform(-2.5, -0.7)
    seasonality = rng.choice([0, 0.03, 0.3]) * rng.normal(size=(12, shape[1]))[months.month - 1]
    walk = rng.choice([0, noise]) * rng.normal(size=shape).cumsum(axis=0)
    amounts = 10 ** rng.uniform(-2, 5) * np.exp(seasonality + walk + noise * rng.standard_t(rng.choice([4, 30]), shape))
    table = pd.DataFrame(amounts, months.start_time.rename("time"))
    options = {}
    if noise < 0.02 and rng.random() < 0.5:
        # A fixed monthly amount, such as a budget, that is spread over the working days.
        days = pd.bdate_range(months[0].start_time, months[-1].end_time, name="time")
        table = table.reindex(days, method="ffill")
        table /= table.groupby(days.to_period("M")).transform("count")
        options = {"step": "month", "aggregate": "sum"}
    rows = table.melt(var_name="shop", value_name="units", ignore_index=False).reset_index()
    exposure = fuzzytx.forecast(rows, "units", 1, by="shop", jobs=1, **options).model.exposure
    return 0.0 if exposure is None else float((exposure.day_weights != 1).any(axis=1).mean())


def _forecast_partial_step(rng: np.random.Generator) -> pd.DataFrame:
    """Forecast a step whose rows stop within it. Return the forecasts, `booked`, and the true `units` and `mean`."""
    step = rng.choice(list(_PERIOD_ALIASES))
    last_step = _draw_end_time(rng).to_period(_PERIOD_ALIASES[step])
    step_count = int(rng.integers(5, 20 if step == "quarter" else 60))
    times = pd.date_range((last_step - step_count).start_time, last_step.end_time, freq="h" if step == "day" else "D")
    rows, region = _generate_rows(rng, times, 10 ** rng.uniform(-1.3, 0), max_series_count=8)
    is_last = rows["time"] >= last_step.start_time
    if rows["time"][is_last].nunique() < 2:
        return _forecast_partial_step(rng)
    rows.loc[is_last, ["units", "mean"]] *= rng.choice([1, 1, rng.lognormal(0, 0.3)])
    cutoff = rng.choice(np.unique(rows["time"][is_last])[:-1])
    history = rows[rows["time"] <= cutoff].drop(columns="mean")
    options = {"step": step, "aggregate": "sum", "holidays": region if step in ("month", "quarter") else None}
    table = fuzzytx.forecast(history, "units", 1, by="shop", jobs=1, **options).table
    last_rows = rows[is_last].assign(booked=rows["units"].where(rows["time"] <= cutoff, 0))
    last_rows["mean"] = last_rows["mean"].where(last_rows["time"] > cutoff, last_rows["booked"])
    table = table.merge(_sum_by_step(last_rows, step), on=["shop", "time"])
    # A shop whose step is complete has nothing to forecast.
    table = table[table["units"] > table["booked"] * (1 + 1e-9)]
    return table if len(table) else _forecast_partial_step(rng)


def _is_below_booked_amount(rng: np.random.Generator) -> bool:
    table = _forecast_partial_step(rng)
    return bool((table["lo_95"] < table["booked"] * (1 - 1e-9)).any())


def _measure_remainder_error(rng: np.random.Generator) -> float:
    """Return the error of the forecasts, relative to that of the booked amount plus the true mean of the rest."""
    table = _forecast_partial_step(rng)
    forecast_errors, oracle_errors = ((table[name] / table["units"] - 1).abs() for name in ("forecast", "mean"))
    return float(forecast_errors.sum() / oracle_errors.sum())


def _measure_partial_coverage(rng: np.random.Generator, level: int) -> float:
    table = _forecast_partial_step(rng)
    return float(table["units"].between(table[f"lo_{level}"], table[f"hi_{level}"]).mean())


CLAIMS = [
    Claim(
        "period_sums_daily_error",
        "Months and quarters summed from daily rows: relative error of the change between steps",
        functools.partial(_measure_working_day_error, is_daily=True),
        statistic="median",
        maximum=0.03,
    ),
    Claim(
        "period_sums_monthly_error",
        "Monthly sums of working days: relative error of the change between months",
        functools.partial(_measure_working_day_error, is_daily=False),
        statistic="median",
        maximum=0.03,
    ),
    Claim(
        "period_sums_coverage_80",
        "Sums of working days: coverage of the 80% interval",
        _measure_period_coverage,
        minimum=0.75,
        maximum=0.85,
    ),
    Claim(
        "period_sums_false_working_days",
        "Monthly amounts that no day affects: series given a working-day effect",
        _measure_false_working_day_rate,
        maximum=0.05,
    ),
    Claim(
        "period_sums_partial_below_booked",
        "A partly covered step: a bound below the booked amount",
        _is_below_booked_amount,
        maximum=0,
    ),
    Claim(
        "period_sums_partial_error",
        "A partly covered step: error relative to that of the true mean of the rest",
        _measure_remainder_error,
        statistic="median",
        maximum=1.5,
    ),
    Claim(
        "period_sums_partial_coverage_80",
        "A partly covered step: coverage of the 80% interval",
        functools.partial(_measure_partial_coverage, level=80),
        minimum=0.75,
        maximum=0.85,
    ),
    Claim(
        "period_sums_partial_coverage_95",
        "A partly covered step: coverage of the 95% interval",
        functools.partial(_measure_partial_coverage, level=95),
        minimum=0.9,
    ),
]
