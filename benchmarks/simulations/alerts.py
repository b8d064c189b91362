"""Claims about `seasonal --check-last`: false alarms, outages, and what a step's status must not depend on."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import holidays
import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim
from fuzzytx.result.result import Result


class _Calendar(NamedTuple):
    """A pandas frequency, its seasonal period, and the bounds on the number of healthy steps."""

    frequency: str
    period: int
    step_count_bounds: tuple[int, int]


_CALENDARS = [
    _Calendar("h", 24, (21 * 24, 60 * 24)),
    _Calendar("D", 7, (50, 500)),
    _Calendar("D", 7, (50, 500)),
    _Calendar("B", 5, (50, 400)),
    _Calendar("7D", 52, (60, 260)),
    _Calendar("MS", 12, (36, 120)),
]
# Under these kinds of noise, zero has a probability below 1e-5 at every open step.
_POSITIVE_NOISE_KINDS = ("normal", "log-normal", "heavy-tailed", "large counts")
_NOISE_KINDS = (*_POSITIVE_NOISE_KINDS, "small counts", "intermittent counts", "intermittent amounts")
_OUTAGE_CYCLE_COUNT = 4


@dataclasses.dataclass(frozen=True)
class _Scenario:
    """Healthy series. `values` has shape (steps, series); `options` are the keywords that describe their table."""

    times: pd.DatetimeIndex
    values: np.ndarray
    promotions: np.ndarray
    is_closed: np.ndarray
    omits_closed_rows: bool
    is_count: bool
    options: dict[str, Any]

    def to_table(self, step_count: int | None = None) -> pd.DataFrame:
        """Return the first `step_count` steps in long format."""
        has_row = ~(self.is_closed & self.omits_closed_rows) & (
            np.arange(len(self.times)) < (step_count or len(self.times))
        )
        parts = [
            pd.DataFrame({"key": f"s{index}", "time": self.times, "y": values, "promo": self.promotions})[has_row]
            for index, values in enumerate(self.values.T)
        ]
        return pd.concat(parts, ignore_index=True)

    def scale_steps(self, rng: np.random.Generator, steps: slice, factor: float) -> _Scenario:
        """Return a copy in which `steps` of the first series are multiplied by `factor`. Counts are thinned."""
        values = self.values.copy()
        selected = values[steps, 0]
        is_thinned = self.is_count and factor < 1
        values[steps, 0] = rng.binomial(selected.astype(int), factor) if is_thinned else factor * selected
        return dataclasses.replace(self, values=values)

    def run_check(self, window_size: int, table: pd.DataFrame | None = None) -> Result:
        """Check the last `window_size` steps of `table`, which defaults to all the steps."""
        table = self.to_table() if table is None else table
        return fuzzytx.seasonal(
            table, "y", time="time", by="key", check_last=window_size, fail_on_anomaly=True, jobs=1, **self.options
        )


def _choose_calendar(rng: np.random.Generator) -> _Calendar:
    return _CALENDARS[rng.integers(len(_CALENDARS))]


def _generate_means(rng: np.random.Generator, calendar: _Calendar, step_count: int, series_count: int) -> np.ndarray:
    """Return relative means, shape (steps, series): a seasonal pattern, times no drift, a trend or a random walk."""
    steps = np.arange(step_count)[:, None]
    period = 52.18 if calendar.period == 52 else calendar.period
    angles = 2 * np.pi * (steps / period + rng.random(series_count))
    log_means = rng.choice([0, 0.1, 0.3, 0.6]) * (np.sin(angles) + 0.4 * np.cos(2 * angles))
    match rng.choice(["none", "trend", "random walk"]):
        case "trend":
            log_means += rng.uniform(-0.7, 0.7, series_count) * (steps / step_count - 0.5)
        case "random walk":
            log_means += rng.normal(0, 0.25 / np.sqrt(step_count), log_means.shape).cumsum(axis=0)
    return np.exp(log_means)


def _add_noise(rng: np.random.Generator, means: np.ndarray, noise_kind: str) -> np.ndarray:
    sizes = rng.lognormal(0, 0.3, means.shape[1])
    unit = 10 ** rng.uniform(-2, 6)
    match noise_kind:
        case "normal":
            return unit * sizes * means * rng.normal(1, rng.uniform(0.02, 0.12), means.shape)
        case "log-normal":
            return unit * sizes * means * rng.lognormal(0, rng.uniform(0.05, 0.3), means.shape)
        case "heavy-tailed":
            return unit * sizes * means * np.exp(rng.uniform(0.02, 0.08) * rng.standard_t(5, means.shape))
        case "large counts":
            shape = rng.uniform(15, 200)
            rates = 10 ** rng.uniform(2, 3.5) * sizes * means * rng.gamma(shape, 1 / shape, means.shape)
            return rng.poisson(rates).astype(float)
        case "small counts":
            return rng.poisson(rng.uniform(2, 15) * sizes * means * rng.gamma(8, 1 / 8, means.shape)).astype(float)
    counts = rng.poisson(rng.uniform(0.1, 1) * sizes * means).astype(float)
    return counts if noise_kind == "intermittent counts" else unit * rng.gamma(3 * counts)


def _generate_scenario(
    rng: np.random.Generator, calendar: _Calendar, noise_kinds: Sequence[str], extra_step_count: int = 0
) -> _Scenario:
    """Generate healthy series whose last step is open, with `extra_step_count` steps after the usual history."""
    has_holidays = calendar.frequency in ("D", "B") and rng.random() < 0.15
    has_promotions = calendar.frequency != "h" and rng.random() < 0.15
    # A holiday is learned from the year before.
    step_count = extra_step_count + int(rng.integers(*((420, 600) if has_holidays else calendar.step_count_bounds)))
    start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=int(rng.integers(4000)))
    times = pd.date_range(start, periods=step_count, freq=calendar.frequency)
    options: dict[str, Any] = {}
    is_closed = np.zeros(step_count, bool)
    omits_closed_rows = False
    if calendar.frequency in ("h", "D") and rng.random() < 0.5:
        is_closed |= times.day_of_week >= rng.choice([5, 6])
        if calendar.frequency == "h":
            is_closed |= (times.hour < 7) | (times.hour > 21)
        omits_closed_rows = bool(rng.random() < 0.6)
        if omits_closed_rows and rng.random() < 0.6:
            options |= {"step": "hour" if calendar.frequency == "h" else "day", "aggregate": "sum"}
    if has_holidays:
        options["holidays"] = "US"
        is_closed |= np.isin(times.date, list(holidays.country_holidays("US", years=set(times.year))))
    promotions = (rng.random(step_count) < 0.2) * float(has_promotions)
    if has_promotions:
        options["known"] = "promo"

    means = _generate_means(rng, calendar, step_count, int(rng.choice([1, 1, 1, 3, 12])))
    means *= (~is_closed * (1 + rng.uniform(0.2, 0.8) * promotions))[:, None]
    noise_kind = str(rng.choice(noise_kinds))
    values = _add_noise(rng, means, noise_kind)
    steps = slice(np.flatnonzero(~is_closed)[-1] + 1)
    return _Scenario(
        times[steps],
        values[steps],
        promotions[steps],
        is_closed[steps],
        omits_closed_rows,
        "counts" in noise_kind,
        options,
    )


def _get_statuses(result: Result, key: str = "s0") -> pd.Series:
    """Return the checked statuses of one series by time, with "ok" for those that depend on other steps or series."""
    rows = result.table[result.table["checked"] & (result.table["key"] == key)]
    return rows.set_index("time")["status"].replace(".* with the other .*", "ok", regex=True)


def _simulate_false_alarm(rng: np.random.Generator) -> bool:
    calendar = _choose_calendar(rng)
    scenario = _generate_scenario(rng, calendar, _NOISE_KINDS)
    window_size = int(rng.choice([1, 1, 3, min(calendar.period, 24)]))
    # The table may end on a closed step.
    table = scenario.to_table(len(scenario.times) - int(rng.integers(7)))
    return not scenario.run_check(window_size, table).ok


def _simulate_outage(rng: np.random.Generator, duration: int, calendar: _Calendar, factor: float) -> bool:
    """Return whether the last of `duration` steps at `factor` times the usual is reported as low."""
    scenario = _generate_scenario(rng, calendar, _POSITIVE_NOISE_KINDS, duration)
    result = scenario.scale_steps(rng, slice(-duration, None), factor).run_check(int(rng.choice([1, 1, 3])))
    return not result.ok and _get_statuses(result).iloc[-1] == "low"


def _simulate_first_zero(rng: np.random.Generator) -> bool:
    return _simulate_outage(rng, 1, _choose_calendar(rng), 0)


def _simulate_lasting_zero(rng: np.random.Generator) -> bool:
    calendar = _choose_calendar(rng)
    return _simulate_outage(rng, int(np.exp(rng.uniform(np.log(2), np.log(15 * calendar.period)))), calendar, 0)


def _simulate_partial_outage(rng: np.random.Generator) -> bool:
    calendar = _choose_calendar(rng)
    duration = int(rng.integers(2, _OUTAGE_CYCLE_COUNT * calendar.period + 1))
    return _simulate_outage(rng, duration, calendar, rng.uniform(0.02, 0.25))


def _simulate_small_count_outage(rng: np.random.Generator) -> bool:
    """One zero is plausible here, but not a run of 20 open steps or more."""
    calendar = _choose_calendar(rng)
    duration = int(rng.integers(20, 60)) * (5 if calendar.frequency == "h" else 1)
    scenario = _generate_scenario(rng, calendar, ["small counts"], duration)
    return not scenario.scale_steps(rng, slice(-duration, None), 0).run_check(1).ok


def _simulate_alarm_after_level_shift(rng: np.random.Generator) -> bool:
    """A moderate shift is over a cycle old, where the cycle of hourly steps is the week."""
    calendar = _choose_calendar(rng)
    duration = int(rng.uniform(1.5, 6) * (168 if calendar.frequency == "h" else max(calendar.period, 7)))
    scenario = _generate_scenario(rng, calendar, _POSITIVE_NOISE_KINDS, duration)
    factor = rng.choice([rng.uniform(0.7, 0.9), rng.uniform(1.1, 2)])
    return not scenario.scale_steps(rng, slice(-duration, None), factor).run_check(1).ok


def _simulate_alarm_after_recovery(rng: np.random.Generator) -> bool:
    calendar = _choose_calendar(rng)
    duration = int(rng.integers(1, 2 * min(calendar.period, 12)))
    recovered_count = int(rng.integers(1, 10))
    scenario = _generate_scenario(rng, calendar, _POSITIVE_NOISE_KINDS, duration + recovered_count)
    outage_steps = slice(-duration - recovered_count, -recovered_count)
    return not scenario.scale_steps(rng, outage_steps, rng.choice([0, 0.1])).run_check(1).ok


def _generate_disturbed_scenario(rng: np.random.Generator) -> _Scenario:
    """Generate series whose first has a disturbance of any size, from negligible to obvious, in its last 12 steps."""
    scenario = _generate_scenario(rng, _choose_calendar(rng), _NOISE_KINDS)
    start = len(scenario.times) - int(rng.integers(1, 13))
    return scenario.scale_steps(rng, slice(start, start + int(rng.integers(1, 13))), rng.choice([0, 0.3, 0.7, 2, 4]))


def _simulate_window_size_invariance(rng: np.random.Generator) -> bool:
    """Compare a long window with a shorter one, which may end earlier."""
    scenario = _generate_disturbed_scenario(rng)
    long_statuses = _get_statuses(scenario.run_check(int(rng.integers(14, 25))))
    table = scenario.to_table(len(scenario.times) - int(rng.integers(6)))
    short_statuses = _get_statuses(scenario.run_check(int(rng.integers(1, 8)), table))
    return all(long_statuses.get(time, status) == status for time, status in short_statuses.items())


def _simulate_presentation_invariance(rng: np.random.Generator) -> bool:
    """Shuffle the rows, respell the keys, and change the unit."""
    scenario = _generate_disturbed_scenario(rng)
    table = scenario.to_table()
    changed = table.assign(key=table["key"].replace("s0", "Zürich 7"), y=table["y"] * rng.choice([0.001, 0.37, 1000]))
    statuses = _get_statuses(scenario.run_check(6, changed.sample(frac=1, random_state=rng)), "Zürich 7")
    return statuses.equals(_get_statuses(scenario.run_check(6, table)))


def _simulate_unrelated_series_invariance(rng: np.random.Generator) -> bool:
    """Add series of any kind and age. Ranges widen with their number, so the last step is healthy or an outage."""
    calendar = _choose_calendar(rng)
    scenario = _generate_scenario(rng, calendar, _POSITIVE_NOISE_KINDS)
    scenario = scenario.scale_steps(rng, slice(-1, None), rng.choice([0, 1]))
    table = scenario.to_table()
    parts = [table]
    for index in range(int(rng.integers(1, 15))):
        rows = table[table["key"] == "s0"].tail(int(rng.integers(20, 2 * len(scenario.times))))
        values = _add_noise(rng, _generate_means(rng, calendar, len(rows), 1), str(rng.choice(_NOISE_KINDS)))
        parts.append(rows.assign(key=f"other{index}", y=values[:, 0]))
    statuses = _get_statuses(scenario.run_check(1, pd.concat(parts, ignore_index=True)))
    return statuses.equals(_get_statuses(scenario.run_check(1, table)))


CLAIMS = [
    Claim("alerts_false_alarm", "A check of healthy series fails", _simulate_false_alarm, maximum=0.02),
    Claim(
        "alerts_level_shift",
        "A check fails over a cycle after a moderate level shift",
        _simulate_alarm_after_level_shift,
        maximum=0.02,
        test_seed_count=4,
    ),
    Claim(
        "alerts_recovery",
        "A check fails after the recovery from an outage",
        _simulate_alarm_after_recovery,
        maximum=0.02,
        test_seed_count=4,
    ),
    Claim("alerts_first_zero", "An improbable zero fails", _simulate_first_zero, minimum=0.98, test_seed_count=4),
    Claim(
        "alerts_lasting_zero",
        "An outage at zero still fails, after up to 15 cycles",
        _simulate_lasting_zero,
        minimum=0.98,
        test_seed_count=4,
    ),
    Claim(
        "alerts_partial_outage",
        "An outage at 2 to 25% of the usual still fails, after up to four cycles",
        _simulate_partial_outage,
        minimum=0.95,
        test_seed_count=4,
    ),
    Claim(
        "alerts_small_count_outage",
        "A run of zeros fails in small counts, where one zero is plausible",
        _simulate_small_count_outage,
        minimum=0.95,
        test_seed_count=4,
    ),
    Claim(
        "alerts_window_size",
        "A step's own status is the same for two values of `--check-last`",
        _simulate_window_size_invariance,
        minimum=0.99,
        test_seed_count=3,
    ),
    Claim(
        "alerts_presentation",
        "Statuses are unchanged by row order, units and the spelling of keys",
        _simulate_presentation_invariance,
        minimum=0.98,
        test_seed_count=3,
    ),
    Claim(
        "alerts_unrelated_series",
        "The status of a healthy step or an outage is unchanged by unrelated series",
        _simulate_unrelated_series_invariance,
        minimum=0.98,
        test_seed_count=3,
    ),
]
