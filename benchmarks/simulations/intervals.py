"""The coverage of table models' prediction intervals, and the false alarm rate and power of drift detection.

A coverage error is the coverage on fresh rows minus the nominal level, as a fraction. Counts are discrete, so their
error is measured from the best coverage that an interval of their true distribution reaches.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import fuzzytx
from benchmarks.simulations.claims import Claim

_TEST_ROW_COUNT = 2000
_MAX_COVERAGE_ERROR = 0.05
_QUINTILE_COUNT = 5
_FAR = (10, 300)


class Case(NamedTuple):
    """Training rows, fresh rows, the options of the fit, and the fresh targets' distribution if they are counts."""

    train: pd.DataFrame
    test: pd.DataFrame
    options: dict[str, Any]
    count_distribution: Any = None


def draw_log_uniform(rng: np.random.Generator, low: float, high: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def generate_inputs(rng: np.random.Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return inputs of mixed types in a random column order, and a standardized signal that depends on three."""
    z = rng.normal(size=row_count)
    age = rng.integers(18, 80, row_count)
    codes = rng.integers(rng.integers(2, 6), size=row_count)
    columns = {
        "amount": draw_log_uniform(rng, 1e-2, 1e4) * (np.exp(z / 2) if rng.random() < 0.5 else z),
        "age": age,
        "segment": np.array(list("abcde"))[codes],
    }
    columns |= {f"noise{index}": rng.random(row_count) for index in range(rng.integers(4))}
    signal = z + rng.uniform(0.3, 1) * np.sin(age / rng.uniform(10, 30)) + rng.normal(0, 0.5, 5)[codes]
    return pd.DataFrame(columns)[rng.permutation(list(columns))], (signal - signal.mean()) / signal.std()


def generate_amounts(
    rng: np.random.Generator,
    row_counts: tuple[int, int] = (200, 1500),
    noise: str | None = None,
    loss: str | None = None,
    is_weighted: bool = False,
) -> Case:
    """Generate a continuous target with the named `noise`, or a random one."""
    row_count = int(draw_log_uniform(rng, *row_counts))
    size = row_count + _TEST_ROW_COUNT
    table, signal = generate_inputs(rng, size)
    noise_scale = rng.uniform(0.3, 1)
    match noise or rng.choice(["normal", "heteroscedastic", "skewed", "heavy_tailed", "multiplicative"]):
        case "normal":
            y = signal + noise_scale * rng.normal(size=size)
        case "heteroscedastic":
            slope = rng.choice([-1, 1]) * rng.uniform(0.3, 0.6)
            y = signal + noise_scale * np.exp(slope * signal) * rng.normal(size=size)
        case "skewed":
            y = signal + rng.choice([-1, 1]) * noise_scale * rng.lognormal(0, 0.8, size)
        case "heavy_tailed":
            y = signal + noise_scale * rng.standard_t(rng.uniform(2, 4), size)
        case "multiplicative":
            y = np.exp(0.6 * signal + 0.6 * noise_scale * rng.normal(size=size))
        case _:  # compound Poisson, with exact zeros
            y = rng.gamma(rng.poisson(draw_log_uniform(rng, 0.7, 5) * np.exp(0.4 * signal)))
    table["y"] = draw_log_uniform(rng, 1e-3, 1e6) * y
    options = {"loss": loss}
    if is_weighted:
        table["w"] = rng.lognormal(0, rng.uniform(0.5, 1.3), size)
        table["y"] += table["y"].std() * rng.normal(0, 0.5, size) / np.sqrt(table["w"])
        options["weight"] = "w"
    return Case(table[:row_count], table[row_count:], options)


def generate_with_loss(rng: np.random.Generator) -> Case:
    noise_by_loss = {"absolute": None, "gamma": "multiplicative", "tweedie": "compound", "poisson": "compound"}
    loss = rng.choice(list(noise_by_loss)).item()
    return generate_amounts(rng, noise=noise_by_loss[loss], loss=loss)


def generate_totals(
    rng: np.random.Generator,
    process: str,
    exposure_factors: tuple[float, float] = (1, 1),
    row_counts: tuple[int, int] = (300, 3000),
) -> Case:
    """Generate totals over an exposure. The fresh rows' exposures are multiplied by one of `exposure_factors`."""
    row_count = int(draw_log_uniform(rng, *row_counts))
    size = row_count + _TEST_ROW_COUNT
    table, signal = generate_inputs(rng, size)
    exposure = draw_log_uniform(rng, rng.uniform(0.02, 0.3), 2, size)
    exposure[row_count:] *= draw_log_uniform(rng, *exposure_factors)
    rate = draw_log_uniform(rng, 0.2, 30) * np.exp(rng.uniform(0.2, 0.6) * signal)
    mean = rate * exposure
    distribution = None
    loss = None
    match process:
        case "poisson":
            y = rng.poisson(mean)
            distribution = stats.poisson(mean[row_count:])
        case "overdispersed":
            # Either each row has its own unobserved rate, or the events come in clusters.
            shape = np.full(size, rng.uniform(1, 5)) if rng.random() < 0.5 else mean / rng.uniform(0.5, 3)
            probability = shape / (shape + mean)
            y = rng.negative_binomial(shape, probability)
            distribution = stats.nbinom(shape[row_count:], probability[row_count:])
        case _:  # compound Poisson amounts
            y = draw_log_uniform(rng, 1, 1e4) * rng.gamma(rng.uniform(0.5, 3) * rng.poisson(3 * mean))
            loss = rng.choice(["tweedie", "poisson"]).item()
    table = table.assign(exposure=exposure * rng.choice([1, 12, 365]), y=y)
    return Case(table[:row_count], table[row_count:], {"exposure": "exposure", "loss": loss}, distribution)


def generate_large_totals(rng: np.random.Generator) -> Case:
    """Generate a table that is scored on one hold-out instead of folds, and fresh rows of a far larger exposure."""
    process = rng.choice(["poisson", "overdispersed", "compound"]).item()
    return generate_totals(rng, process, _FAR, (100_001, 300_000))


def compute_best_count_coverage(distribution: Any, level: float) -> np.ndarray:
    """Return each row's coverage nearest to `level`, among central intervals of `distribution` that hold its mean."""
    low, high = distribution.interval(level)
    mean = distribution.mean()
    coverages = np.array(
        [
            distribution.cdf(np.maximum(high - high_trim, mean))
            - distribution.cdf(np.minimum(low + low_trim, np.floor(mean)) - 1)
            for low_trim in (0, 1)
            for high_trim in (0, 1)
        ]
    )
    return np.take_along_axis(coverages, np.abs(coverages - level).argmin(axis=0)[None], axis=0)[0]


def measure_coverage_errors(case: Case, level: int) -> np.ndarray:
    """Return the coverage error in each quintile of the predictions, the lowest first."""
    model = fuzzytx.dependency(case.train, "y", jobs=1, **case.options).model
    predictions = model.predict(case.test, level=level)
    errors = case.test["y"].between(predictions[f"lo_{level}"], predictions[f"hi_{level}"]).to_numpy(float)
    if case.count_distribution is None:
        errors -= level / 100
    else:
        errors -= compute_best_count_coverage(case.count_distribution, level / 100)
    weights = case.test["w"].to_numpy() if "weight" in case.options else np.ones(len(errors))
    quintiles = np.array_split(np.argsort(predictions["prediction"].to_numpy(), kind="stable"), _QUINTILE_COUNT)
    return np.array([np.average(errors[rows], weights=weights[rows]) for rows in quintiles])


def simulate_coverage(
    generate_case: Callable[[np.random.Generator], Case], level: int, quintile: int | None, rng: np.random.Generator
) -> float:
    errors = measure_coverage_errors(generate_case(rng), level)
    return float(errors.mean() if quintile is None else errors[quintile])


def simulate_drift_alarm(has_change: bool, rng: np.random.Generator) -> bool:
    """Return whether fresh rows raise an alarm. With `has_change`, the alarm must name the column that changed."""
    row_count = int(draw_log_uniform(rng, 200 if has_change else 30, 2000))
    test_row_count = int(draw_log_uniform(rng, 200 if has_change else 5, 20_000))
    size = row_count + test_row_count
    table, signal = generate_inputs(rng, size)
    table["store"] = [f"s{code}" for code in rng.zipf(1.5, size) % 500]
    table.loc[rng.random(size) < rng.choice([0, 0.002, 0.1]), "age"] = np.nan
    y = signal + rng.uniform(0.2, 1) * rng.normal(size=size)
    if rng.random() < 0.5:
        result = fuzzytx.dependency(table.assign(y=y)[:row_count], "y", jobs=1)
    else:
        result = fuzzytx.classify(table.assign(y=y > 0)[:row_count], "y", jobs=1)
    rows = table[row_count:]
    if not has_change:
        return not fuzzytx.predict(result, rows, fail_on_drift=True, jobs=1).ok
    amount = rows["amount"]
    changed_amounts = [
        amount + rng.choice([-1, 1]) * rng.uniform(0.6, 1) * amount.std(),
        amount * rng.choice([0.01, 12, 1000]),
        amount.mask(rng.random(test_row_count) < rng.uniform(0.25, 0.5)),
        amount.where(rng.random(test_row_count) > rng.uniform(0.4, 1), 0),
    ]
    rows = rows.assign(amount=changed_amounts[rng.integers(len(changed_amounts))])
    return "amount" in fuzzytx.predict(result, rows, jobs=1).summary["drifted"]


# The name, the description and the generator of each scenario, and its number of cases in the tests.
SCENARIOS = [
    ("30_rows", "30 to 60 rows", partial(generate_amounts, row_counts=(30, 60)), 21),
    ("100_rows", "60 to 300 rows", partial(generate_amounts, row_counts=(60, 300)), 5),
    ("1000_rows", "300 to 3,000 rows", partial(generate_amounts, row_counts=(300, 3000)), 2),
    ("heteroscedastic", "heteroscedastic noise", partial(generate_amounts, noise="heteroscedastic"), 2),
    ("skewed", "skewed noise", partial(generate_amounts, noise="skewed"), 2),
    ("heavy_tailed", "heavy-tailed noise", partial(generate_amounts, noise="heavy_tailed"), 2),
    ("losses", "the other losses", generate_with_loss, 2),
    ("weights", "sample weights", partial(generate_amounts, is_weighted=True), 4),
    ("counts", "Poisson counts with an exposure", partial(generate_totals, process="poisson"), 2),
    (
        "counts_far",
        "Poisson counts at 10 to 300 times the exposure",
        partial(generate_totals, process="poisson", exposure_factors=_FAR),
        12,
    ),
    (
        "counts_short",
        "Poisson counts at 1% to 10% of the exposure",
        partial(generate_totals, process="poisson", exposure_factors=(0.01, 0.1)),
        2,
    ),
    ("overdispersed", "overdispersed counts with an exposure", partial(generate_totals, process="overdispersed"), 2),
    (
        "overdispersed_far",
        "overdispersed counts at 10 to 300 times the exposure",
        partial(generate_totals, process="overdispersed", exposure_factors=_FAR),
        12,
    ),
    ("amounts", "amounts with an exposure", partial(generate_totals, process="compound"), 2),
    (
        "amounts_far",
        "amounts at 10 to 300 times the exposure",
        partial(generate_totals, process="compound", exposure_factors=_FAR),
        12,
    ),
]


def build_coverage_claim(
    name: str,
    description: str,
    generate_case: Callable[[np.random.Generator], Case],
    test_seed_count: int,
    level: int,
    quintile: int | None = None,
) -> Claim:
    return Claim(
        f"intervals_{level}_{name}",
        f"Coverage error of {level}% intervals: {description}",
        partial(simulate_coverage, generate_case, level, quintile),
        statistic="mean",
        minimum=-_MAX_COVERAGE_ERROR,
        maximum=_MAX_COVERAGE_ERROR,
        # The coverage of a 95% interval varies far less between cases.
        test_seed_count=test_seed_count if level == 80 else -(-test_seed_count // 3),
    )


CLAIMS = [
    *(build_coverage_claim(*scenario, level) for scenario in SCENARIOS for level in (80, 95)),
    *(
        build_coverage_claim(
            f"quintile_{quintile + 1}",
            f"quintile {quintile + 1} of the predictions, multiplicative noise, 100 to 3,000 rows",
            partial(generate_amounts, row_counts=(100, 3000), noise="multiplicative"),
            test_seed_count=3,
            level=level,
            quintile=quintile,
        )
        for quintile in range(_QUINTILE_COUNT)
        for level in (80, 95)
    ),
    build_coverage_claim(
        "large_far", "10 to 300 times the exposure, over 100,000 rows", generate_large_totals, 1, level=95
    ),
    Claim(
        "intervals_drift_false_alarm",
        "Drift alarms on fresh rows of the training distribution",
        partial(simulate_drift_alarm, False),
        maximum=0.02,
    ),
    Claim(
        "intervals_drift_power",
        "Drift found after a shift, a change of unit, or missing or zeroed values",
        partial(simulate_drift_alarm, True),
        minimum=0.9,
    ),
]
