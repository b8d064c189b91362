"""Claims about the prediction intervals and the holdout MASE of `forecast`, against the true continuation.

A seed gives five cases, which together have every value of every property. All the claims share those cases, and each
averages the ones with its property value. A coverage is a fraction, which the tests treat conservatively as one trial.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim

_COVERAGE_TOLERANCE = 0.05
_LEVELS = (80, 95)
_MASE_TOLERANCE = 0.02
_MIN_MASE_CYCLES = 2
_TEST_SEED_COUNT = 8
_MAX_VALUE_COUNT = 12_000  # bounds the time of one case


class Sampling(NamedTuple):
    """A frequency with its seasonal period and its ranges of history lengths and horizons, all in steps."""

    pandas_frequency: str
    period: int
    short_lengths: tuple[int, int]
    long_lengths: tuple[int, int]
    horizons: tuple[int, int]


SAMPLINGS = {
    "hourly": Sampling("h", 24, (72, 240), (400, 1000), (6, 48)),
    "daily": Sampling("D", 7, (28, 90), (200, 800), (7, 28)),
    "weekly": Sampling("W", 52, (20, 60), (110, 260), (4, 13)),
    "monthly": Sampling("MS", 12, (12, 30), (40, 120), (3, 12)),
    "quarterly": Sampling("QS", 4, (10, 16), (24, 60), (2, 8)),
}
PROPERTY_VALUES: dict[str, tuple[str, ...]] = {
    "frequency": tuple(SAMPLINGS),
    "history": ("short", "long"),
    "drift": ("none", "trend", "random_walk"),
    "noise": ("normal", "skewed", "counts", "intermittent"),
    "size": ("small", "large"),
    "series": ("one", "few", "many"),
}
_SERIES_COUNT_RANGES = {"one": (1, 1), "few": (3, 8), "many": (20, 100)}
_LEVEL_RANGES = {"small": (3, 30), "large": (300, 1e6)}


@dataclass(frozen=True)
class Case:
    """Generated series and their continuation.

    Attributes:
        properties: The value of each key of `PROPERTY_VALUES`.
        history: The columns `key`, `time` and `y`.
        actual: The continuation, shape (series_count, horizon).
    """

    properties: dict[str, str]
    history: pd.DataFrame
    actual: np.ndarray


def generate_means(rng: np.random.Generator, shape: tuple[int, int], period: int, drift: str) -> np.ndarray:
    """Return relative means of the given shape (series_count, step_count), with a seasonal pattern and `drift`."""
    series_count, step_count = shape
    steps = np.arange(step_count)
    phases = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.5, (series_count, 1))
    log_means = rng.choice([0, 0.1, 0.3]) * np.sin(2 * np.pi * steps / period + phases)
    if drift == "trend":
        log_means += np.log1p(rng.uniform(-0.4, 1, (series_count, 1)) * steps / step_count)
    elif drift == "random_walk":
        # Part of the walk is common to all the series, as the economy is.
        increments = 0.85 * rng.normal(size=shape) + 0.5 * rng.normal(size=step_count)
        log_means += rng.uniform(0.1, 0.5) / np.sqrt(step_count) * increments.cumsum(axis=1)
    return np.asarray(np.exp(log_means))


def generate_values(rng: np.random.Generator, means: np.ndarray, noise: str) -> np.ndarray:
    """Return observations of `means`, shape (series_count, step_count), with the named kind of `noise`."""
    spread = rng.uniform(0.03, 0.15) * rng.uniform(0.7, 1.3, (len(means), 1))
    if noise == "normal":
        return np.asarray(means * rng.normal(1, spread, means.shape))
    if noise == "skewed":
        return np.asarray(means * rng.lognormal(0, 4 * spread, means.shape))
    counts = rng.poisson(means * rng.gamma(spread**-2, spread**2, means.shape)).astype(float)
    if noise == "counts":
        return counts
    return np.asarray(counts * (rng.random(means.shape) < rng.uniform(0.15, 0.6, (len(means), 1))))


def generate_case(rng: np.random.Generator, **fixed_properties: str) -> Case:
    """Return a case with `fixed_properties`, and random values of the others."""
    properties = {name: str(rng.choice(values)) for name, values in PROPERTY_VALUES.items()} | fixed_properties
    sampling = SAMPLINGS[properties["frequency"]]
    lengths = sampling.short_lengths if properties["history"] == "short" else sampling.long_lengths
    length = int(rng.integers(*lengths, endpoint=True))
    horizon = min(int(rng.integers(*sampling.horizons, endpoint=True)), length // 2)
    series_count = int(rng.integers(*_SERIES_COUNT_RANGES[properties["series"]], endpoint=True))
    series_count = min(series_count, _MAX_VALUE_COUNT // length)
    levels = np.exp(rng.uniform(*np.log(_LEVEL_RANGES[properties["size"]]), (series_count, 1)))
    means = levels * generate_means(rng, (series_count, length + horizon), sampling.period, properties["drift"])
    values = generate_values(rng, means, properties["noise"])
    start = pd.Timestamp("2001-01-01") + pd.Timedelta(days=int(rng.integers(365)))
    times = pd.date_range(start, periods=length, freq=sampling.pandas_frequency)
    history = pd.DataFrame(
        {
            "key": np.arange(series_count).repeat(length),
            "time": np.tile(times, series_count),
            "y": values[:, :length].ravel(),
        }
    )
    return Case(properties, history, values[:, length:])


class Outcome(NamedTuple):
    """The result of one case.

    Attributes:
        properties: Those of the case.
        coverages: For each level, the fraction of the series whose interval covers each step, shape (horizon,).
        mase_excess: The reported `holdout_mase` minus the MASE on the continuation; NaN if either is undefined.
    """

    properties: dict[str, str]
    coverages: dict[int, np.ndarray]
    mase_excess: float


def score_coverage(
    actual: np.ndarray, low: np.ndarray, high: np.ndarray, level: int, zero_fractions: np.ndarray
) -> np.ndarray:
    """Return the probability that each value is covered, if ties with a lower bound of 0 are broken at random.

    Where zero is more probable than the lower tail, it is the true lower quantile, and that tail consists of some of
    the zeros. They count as misses, as in a randomized probability integral transform. True quantiles then score
    exactly `level`, and an upper bound that takes both tails' misses does not.
    """
    tail_probability = (1 - level / 100) / 2
    is_tied = (actual == 0) & (low == 0) & (zero_fractions > tail_probability)
    tail_shares = is_tied * tail_probability / np.maximum(zero_fractions, tail_probability)
    return np.asarray(((low <= actual) & (actual <= high)) - tail_shares)


def evaluate_case(case: Case) -> Outcome:
    """Forecast `case.history`, and score the result on `case.actual`."""
    result = fuzzytx.forecast(case.history, "y", case.actual.shape[1], time="time", by="key", jobs=1)
    columns = {name: column.to_numpy().reshape(case.actual.shape) for name, column in result.table.items()}
    past = case.history["y"].to_numpy().reshape(len(case.actual), -1)
    zero_fractions = (past == 0).mean(axis=1, keepdims=True)
    coverages = {
        level: score_coverage(case.actual, columns[f"lo_{level}"], columns[f"hi_{level}"], level, zero_fractions).mean(
            axis=0
        )
        for level in _LEVELS
    }
    period = SAMPLINGS[case.properties["frequency"]].period
    # Shorter windows than these have a different MASE lag, or too few differences, at the past origins.
    if past.shape[1] < _MIN_MASE_CYCLES * period:
        return Outcome(case.properties, coverages, np.nan)
    scales = np.abs(past[:, period:] - past[:, :-period]).mean(axis=1)
    errors = np.abs(columns["forecast"] - case.actual).mean(axis=1)
    fresh_mase = (errors[scales > 0] / scales[scales > 0]).mean() if scales.any() else np.nan
    return Outcome(case.properties, coverages, float(result.summary.get("holdout_mase") or np.nan) - fresh_mase)


@functools.cache
def evaluate_seed(seed: int) -> list[Outcome]:
    """Return the outcomes of one case per frequency. Every other property cycles through its values in random order."""
    rng = np.random.default_rng(seed)
    design = {
        name: rng.permutation(np.resize(rng.permutation(values), len(SAMPLINGS))).tolist()
        for name, values in PROPERTY_VALUES.items()
    }
    return [
        evaluate_case(generate_case(rng, **dict(zip(design, values, strict=True))))
        for values in zip(*design.values(), strict=True)
    ]


def get_outcomes(rng: np.random.Generator) -> list[Outcome]:
    """Return the outcomes of the seed of `rng`, ignoring the part of its entropy that identifies the claim."""
    return evaluate_seed(cast(Any, rng.bit_generator.seed_seq).entropy[-1])


def simulate_coverage(level: int, selection: dict[str, str], steps: slice, rng: np.random.Generator) -> float:
    """Return the mean coverage at `steps` of the cases whose properties include `selection`."""
    outcomes = [outcome for outcome in get_outcomes(rng) if selection.items() <= outcome.properties.items()]
    return float(np.mean([outcome.coverages[level][steps].mean() for outcome in outcomes]))


def simulate_mase_deviation(sign: int, rng: np.random.Generator) -> float:
    """Return the fraction of cases whose `holdout_mase` is over (`sign` 1) or under (-1) the fresh MASE."""
    excesses = np.array([outcome.mase_excess for outcome in get_outcomes(rng)])
    return float(np.mean(sign * excesses[~np.isnan(excesses)] > _MASE_TOLERANCE))


def build_coverage_claim(level: int, name: str, selection: dict[str, str], steps: slice = slice(None)) -> Claim:
    nominal = level / 100
    return Claim(
        f"forecast_intervals_{level}_{name}",
        f"Coverage of {level}% forecast intervals: {name.replace('_', ' ')}",
        functools.partial(simulate_coverage, level, selection, steps),
        minimum=nominal - _COVERAGE_TOLERANCE,
        maximum=nominal + _COVERAGE_TOLERANCE,
        test_seed_count=_TEST_SEED_COUNT,
    )


CLAIMS = [
    *(
        claim
        for level in _LEVELS
        for claim in (
            build_coverage_claim(level, "first_step", {}, slice(1)),
            build_coverage_claim(level, "last_step", {}, slice(-1, None)),
            *(
                build_coverage_claim(level, f"{name}_{value}", {name: value})
                for name, values in PROPERTY_VALUES.items()
                for value in values
            ),
        )
    ),
    # Both rates are at most one half if and only if the median difference is within the tolerance.
    *(
        Claim(
            f"forecast_intervals_holdout_mase_{side}",
            f"`holdout_mase` is more than {_MASE_TOLERANCE} {side} the MASE on fresh times",
            functools.partial(simulate_mase_deviation, sign),
            maximum=0.5,
            test_seed_count=_TEST_SEED_COUNT,
        )
        for side, sign in (("below", -1), ("above", 1))
    ),
]
