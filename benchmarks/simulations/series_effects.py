"""Claims about the table `effects` of `forecast`, and about the forecasts and intervals that depend on the effects."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import holidays
import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim

_INPUT_KINDS = ("event", "launch", "promotion", "price")
_HORIZON = 6
# The strength, in standard errors, at which an effect must be found, and the least at which its size is judged.
_DETECTABLE_Z_SCORE = 5


class Frequency(NamedTuple):
    """A pandas frequency, the range of the history's length, the shortest cycle and the steps per year."""

    alias: str
    length_range: tuple[int, int]
    cycle_length: int
    steps_per_year: float


_DAILY = Frequency("D", (200, 900), 7, 365.25)
_WEEKLY = Frequency("W-MON", (70, 260), 1, 52.18)
_MONTHLY = Frequency("MS", (48, 120), 12, 12)
_HOURLY = Frequency("h", (24 * 40, 24 * 70), 24, 8766)


@dataclass(frozen=True)
class Scenario:
    """Series without any effect. The arrays have shape (step_count, series_count), the horizon included.

    Attributes:
        frequency: The step.
        times: The time of each step.
        log_means: The logarithm of each expected value: the level, its drift and the seasonality.
        shocks: The multiplicative noise that is drawn before any counting noise.
        is_count: Whether the values are Poisson counts.
        drift_std: The standard deviation of a step of the mean log level of the series.
        noise_std: That of the noise in their mean logarithm.
    """

    frequency: Frequency
    times: pd.DatetimeIndex
    log_means: np.ndarray
    shocks: np.ndarray
    is_count: bool
    drift_std: float
    noise_std: float

    def build_table(self, rng: np.random.Generator, log_effects: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
        """Return the long table of the series under `log_effects`, with `columns` of one value per step."""
        means = np.exp(self.log_means + log_effects[:, None]) * self.shocks
        step_count, series_count = means.shape
        table = {"date": self.times.repeat(series_count), "key": np.tile(np.arange(series_count), step_count)}
        table["units"] = (rng.poisson(means) if self.is_count else means).ravel().astype(float)
        return pd.DataFrame(table | {name: values.repeat(series_count) for name, values in columns.items()})

    def compute_standard_error(self, regressor: np.ndarray) -> float:
        """Return the standard error of the coefficient of `regressor`, by generalized least squares."""
        steps = np.arange(len(regressor) - _HORIZON)
        phases = steps % self.frequency.cycle_length
        design = [regressor[: len(steps)], steps / len(steps), *(phases == phase for phase in np.unique(phases))]
        if self.frequency in (_DAILY, _WEEKLY):
            angles = 2 * np.pi * steps / self.frequency.steps_per_year
            design += [np.sin(angles), np.cos(angles)]
        covariance = self.drift_std**2 * np.minimum.outer(steps, steps) + self.noise_std**2 * np.eye(len(steps))
        matrix = np.column_stack(design)
        return float(np.sqrt(np.linalg.pinv(matrix.T @ np.linalg.solve(covariance, matrix))[0, 0]))


def generate_scenario(rng: np.random.Generator, frequencies: tuple[Frequency, ...]) -> Scenario:
    """Draw the frequency, length, number of series, seasonality, drift and noise. Series may share the last two."""
    frequency = frequencies[rng.integers(len(frequencies))]
    step_count = int(rng.integers(*frequency.length_range)) + _HORIZON
    series_count = int(rng.choice([1, 1, 3, 12] if frequency == _HOURLY else [1, 1, 4, 30]))
    end = pd.Timestamp("2019-01-01") + pd.Timedelta(days=int(rng.integers(2000)))
    times = pd.date_range(end=end, periods=step_count, freq=frequency.alias)
    steps = np.arange(step_count)[:, None]
    noise_std = rng.uniform(0.03, 0.2)
    drift_std = noise_std * rng.choice([0, 0.05, 0.3]) / (5 if frequency == _HOURLY else 1)
    shared_fraction = rng.choice([0, 0.5])

    def draw_noise() -> np.ndarray:
        shared_noise = np.sqrt(shared_fraction) * rng.normal(size=(step_count, 1))
        return shared_noise + np.sqrt(1 - shared_fraction) * rng.normal(size=(step_count, series_count))

    is_count = bool(rng.random() < 0.3)
    level = 10 ** rng.uniform(1.3, 2.5) if is_count else 10 ** rng.uniform(-1, 5)
    log_means = np.log(level) + rng.normal(0, 0.3, series_count) + drift_std * draw_noise().cumsum(axis=0)
    log_means += rng.normal(0, 0.2) * steps / step_count
    log_means += rng.normal(0, 0.15, frequency.cycle_length)[steps % frequency.cycle_length]
    log_means += rng.choice([0, 0.15]) * np.sin(2 * np.pi * (steps / frequency.steps_per_year + rng.random()))
    mean_variance_factor = shared_fraction + (1 - shared_fraction) / series_count
    count_variance = is_count * np.exp(-log_means).mean() / series_count
    return Scenario(
        frequency=frequency,
        times=times,
        log_means=log_means,
        shocks=np.exp(noise_std * draw_noise() - noise_std**2 / 2),
        is_count=is_count,
        drift_std=drift_std * np.sqrt(mean_variance_factor),
        noise_std=np.sqrt(noise_std**2 * mean_variance_factor + count_variance),
    )


class Input(NamedTuple):
    """An input of `forecast`: its regressor, and the columns and the options that supply it."""

    regressor: np.ndarray
    columns: dict[str, np.ndarray]
    options: dict[str, Any]


def generate_input(rng: np.random.Generator, scenario: Scenario, kind: str) -> Input:
    """Draw an event of any duration and position, a launch flag, a frequent promotion, or a list price."""
    times = scenario.times
    steps = np.arange(len(times))
    history_length = len(times) - _HORIZON
    if kind == "event":
        duration = int((history_length / 4) ** rng.random())
        start = int(rng.integers(history_length // 5, history_length - duration + 1))
        first_day = times[start].normalize()
        last_day = (times[start + duration] - pd.Timedelta(hours=1)).normalize()
        events = pd.DataFrame({"start": [first_day], "end": [last_day], "name": ["campaign"]})
        return Input(1.0 * ((times >= first_day) & (times.normalize() <= last_day)), {}, {"events": events})
    if kind == "price":
        change_steps = np.sort(rng.choice(np.arange(5, history_length - 5), rng.integers(2, 7), replace=False))
        prices = rng.permutation(np.linspace(8, 12, len(change_steps) + 1))[np.searchsorted(change_steps, steps)]
        return Input(np.log(prices), {"price": prices}, {"known": "price"})
    flags = steps >= rng.uniform(0.3, 0.9) * history_length if kind == "launch" else rng.random(len(steps)) < 0.2
    return Input(1.0 * flags, {kind: 1 * flags}, {"known": kind})


def run_forecast(table: pd.DataFrame, **options: Any) -> fuzzytx.Result:
    """Forecast the last `_HORIZON` times of `table` from the others."""
    is_future = table["date"] >= table["date"].unique()[-_HORIZON]
    table = table.assign(units=table["units"].mask(is_future))
    return fuzzytx.forecast(table, "units", _HORIZON, time="date", by="key", jobs=1, **options)


class EffectCase(NamedTuple):
    """The first row of `effects`, with the true `change` and `total`."""

    row: pd.Series
    true_change: float
    true_total: float


def simulate_effect(rng: np.random.Generator, z_scores: tuple[float, float], kinds: tuple[str, ...]) -> EffectCase:
    """Estimate an effect of either sign, whose strength in standard errors is uniform within `z_scores`."""
    while True:
        scenario = generate_scenario(rng, (_DAILY, _DAILY, _WEEKLY, _MONTHLY, _HOURLY))
        kind = kinds[rng.integers(len(kinds))]
        regressor, columns, options = generate_input(rng, scenario, kind)
        coefficient = rng.choice([-1, 1]) * rng.uniform(*z_scores) * scenario.compute_standard_error(regressor)
        # Beyond a factor of five, the standard error that was derived at no effect would not hold for counts.
        if abs(coefficient) * np.ptp(regressor) < np.log(5):
            break
    history = np.sort(regressor[:-_HORIZON])
    log_effects = coefficient * (regressor - (history[len(history) // 2] if kind == "price" else 0))
    row = run_forecast(scenario.build_table(rng, log_effects, **columns), **options).tables["effects"].iloc[0]
    contrast = 1.0
    if kind == "price":
        recent_price = np.sort(columns["price"][:-_HORIZON][-60:])[min(60, len(regressor) - _HORIZON) // 2]
        value = float(row["when"].split()[0].rstrip(","))
        price = {"higher": recent_price + value, "lower": recent_price - value}.get(row["when"].split()[-1], value)
        contrast = np.log(price / recent_price)
    added = np.exp(scenario.log_means[:-_HORIZON]).sum(axis=1) * np.expm1(log_effects[:-_HORIZON])
    return EffectCase(row, np.expm1(coefficient * contrast), added.sum())


def has_false_effect(rng: np.random.Generator, kinds: tuple[str, ...]) -> bool:
    return bool(simulate_effect(rng, (0, 0), kinds).row["significant"])


def has_false_holiday_effect(rng: np.random.Generator, is_intermittent: bool) -> bool:
    scenario = generate_scenario(rng, (_DAILY, _DAILY, _WEEKLY))
    if is_intermittent:
        log_means = scenario.log_means - scenario.log_means.mean() + np.log(rng.uniform(0.1, 1))
        scenario = replace(scenario, log_means=log_means, is_count=True)
    table = scenario.build_table(rng, np.zeros(len(scenario.times)))
    effects = run_forecast(table, holidays=rng.choice(["US", "DE", "FR", "JP"])).tables.get("effects")
    return effects is not None and bool(effects["significant"].any())


def is_effect_found(rng: np.random.Generator) -> bool:
    row, true_change, _ = simulate_effect(rng, (_DETECTABLE_Z_SCORE,) * 2, _INPUT_KINDS)
    return bool(row["significant"] and row["change"] * true_change > 0)


def compute_change_error(rng: np.random.Generator) -> float:
    row, true_change, _ = simulate_effect(rng, (_DETECTABLE_Z_SCORE, 15), _INPUT_KINDS)
    return float(np.nan_to_num(abs(row["change"] / true_change - 1), nan=np.inf))


def compute_total_error(rng: np.random.Generator) -> float:
    row, _, true_total = simulate_effect(rng, (_DETECTABLE_Z_SCORE, 15), _INPUT_KINDS)
    return float(np.nan_to_num(abs(row["total"] / true_total - 1), nan=np.inf))


def is_change_covered(rng: np.random.Generator, kinds: tuple[str, ...]) -> bool:
    row, true_change, _ = simulate_effect(rng, (0, 15), kinds)
    return bool(row["lo_95"] <= true_change <= row["hi_95"])


def compute_carryover(rng: np.random.Generator) -> float:
    """Return the share of a strong event's effect that remains in the forecasts, when it ends with the history."""
    scenario = generate_scenario(rng, (_DAILY, _WEEKLY, _MONTHLY))
    history_length = len(scenario.times) - _HORIZON
    start = history_length - int(history_length * rng.uniform(0.03, 0.2))
    is_active = (np.arange(len(scenario.times)) >= start) & (np.arange(len(scenario.times)) < history_length)
    coefficient = rng.choice([-1, 1]) * min(np.log(5), 15 * scenario.compute_standard_error(1.0 * is_active))
    last_day = scenario.times[history_length] - pd.Timedelta(days=1)
    events = pd.DataFrame({"start": [scenario.times[start]], "end": [last_day], "name": ["campaign"]})
    forecasts = run_forecast(scenario.build_table(rng, coefficient * is_active), events=events).table["forecast"]
    return float(abs(np.log(forecasts.sum() / np.exp(scenario.log_means[history_length:]).sum()) / coefficient))


def compute_holiday_coverage(rng: np.random.Generator, level: int) -> float:
    """Return the coverage of the prediction intervals on the next holiday, which has occurred before."""
    while True:
        scenario = generate_scenario(rng, (_DAILY, _WEEKLY))
        times = scenario.times
        calendar = holidays.country_holidays("DE", years=range(times[0].year, times[-1].year + 2))
        effects_by_name = {name: rng.normal(0, 0.4) for name in sorted(set(calendar.values()))}
        days = pd.Series({pd.Timestamp(day): effects_by_name[name] for day, name in calendar.items()}).sort_index()
        days = days[(days.index >= times[0]) & (days.index < times[-1] + times.freq)]
        log_effects = np.bincount(times.searchsorted(days.index, "right") - 1, days.to_numpy(), len(times))
        if log_effects[-_HORIZON:].any() and times[-_HORIZON] - times[0] > pd.Timedelta(days=400):
            break
    table = scenario.build_table(rng, log_effects)
    forecasts = run_forecast(table, holidays="DE").table.merge(table, on=["key", "date"])
    forecasts = forecasts[forecasts["date"].isin(times[log_effects != 0])]
    return float(forecasts["units"].between(forecasts[f"lo_{level}"], forecasts[f"hi_{level}"]).mean())


def compute_short_history_coverage(rng: np.random.Generator, level: int) -> float:
    """Return the coverage of the prediction intervals of 14 to 60 steps with a promotion, and perhaps holidays."""
    frequency = (
        _WEEKLY._replace(length_range=(14, 60)) if rng.random() < 0.5 else _DAILY._replace(length_range=(21, 60))
    )
    scenario = generate_scenario(rng, (frequency,))
    regressor, columns, options = generate_input(rng, scenario, "promotion")
    regressor[3] = columns["promotion"][3] = 1
    table = scenario.build_table(rng, rng.normal(0, 0.3) * regressor, **columns)
    forecasts = run_forecast(table, holidays=rng.choice([None, "DE"]), **options).table.merge(table, on=["key", "date"])
    return float(forecasts["units"].between(forecasts[f"lo_{level}"], forecasts[f"hi_{level}"]).mean())


_LASTING_KINDS = ("event", "launch", "price")

CLAIMS = [
    Claim(
        "effects_false_lasting",
        "An event, launch or list price without an effect is significant",
        partial(has_false_effect, kinds=_LASTING_KINDS),
        maximum=0.05,
        test_seed_count=4,
    ),
    Claim(
        "effects_false_promotion",
        "A frequent promotion without an effect is significant",
        partial(has_false_effect, kinds=("promotion",)),
        maximum=0.05,
        test_seed_count=3,
    ),
    Claim(
        "effects_false_holiday",
        "Any holiday is significant, where none has an effect",
        partial(has_false_holiday_effect, is_intermittent=False),
        maximum=0.05,
        test_seed_count=3,
    ),
    Claim(
        "effects_false_holiday_intermittent",
        "The same, on intermittent series",
        partial(has_false_holiday_effect, is_intermittent=True),
        maximum=0.05,
        test_seed_count=3,
    ),
    Claim("effects_power", "An effect of 5 standard errors is significant", is_effect_found, minimum=0.9),
    Claim(
        "effects_change_error",
        "The median relative error of `change`, at 5 to 15 standard errors",
        compute_change_error,
        statistic="median",
        maximum=0.15,
        test_seed_count=7,
    ),
    Claim(
        "effects_total_error",
        "The median relative error of `total`, at 5 to 15 standard errors",
        compute_total_error,
        statistic="median",
        maximum=0.15,
        test_seed_count=7,
    ),
    *(
        Claim(
            f"effects_coverage_{kind}",
            f"The 95% interval of the effect of {description} covers it",
            partial(is_change_covered, kinds=(kind,)),
            minimum=0.9,
            test_seed_count=3,
        )
        for kind, description in zip(_INPUT_KINDS, ("an event", "a launch", "a promotion", "a list price"), strict=True)
    ),
    Claim(
        "effects_carryover",
        "The median share of an event's effect that stays in the forecast after its end",
        compute_carryover,
        statistic="median",
        maximum=0.15,
        test_seed_count=5,
    ),
    *(
        Claim(
            f"effects_holiday_intervals_{level}",
            f"Coverage of the {level}% prediction interval on a holiday",
            partial(compute_holiday_coverage, level=level),
            statistic="mean",
            minimum=level / 100 - 0.05,
            maximum=level / 100 + 0.05,
        )
        for level in (80, 95)
    ),
    *(
        Claim(
            f"effects_short_intervals_{level}",
            f"Coverage of the {level}% prediction interval after 14 to 60 steps with a known column",
            partial(compute_short_history_coverage, level=level),
            statistic="mean",
            minimum=level / 100 - 0.05,
            maximum=level / 100 + 0.05,
            test_seed_count=30,
        )
        for level in (80, 95)
    ),
]
