"""Claims about the explanations of a table model: its drivers, importances, directions, notices and probabilities."""

import logging
import logging.handlers
import re
import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import fuzzytx
from benchmarks.simulations.claims import Claim

_COLUMN_TYPES = ("numeric", "categorical", "many_levels", "date")


def _draw_row_count(rng, low=200, high=3000):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _standardize(values):
    return (values - values.mean()) / values.std()


def _generate_column(rng, column_type, row_count):
    """Return random values of one of the `_COLUMN_TYPES`."""
    if column_type == "date":
        days = rng.integers(rng.choice([60, 365, 1500]), size=row_count)
        return pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")
    if column_type == "numeric":
        samples = [rng.normal(size=row_count), rng.lognormal(size=row_count), rng.integers(1, 8, row_count)]
        return samples[rng.integers(3)] * 10.0 ** rng.integers(-2, 4)
    level_count = rng.integers(2, 10) if column_type == "categorical" else rng.integers(20, max(21, row_count // 8))
    codes = rng.choice(level_count, row_count, p=rng.dirichlet(np.full(level_count, 4)))
    return np.char.add("level ", codes.astype(str))


def _generate_noise_columns(rng, row_count, column_types=_COLUMN_TYPES):
    """Return 2 to 8 columns that are unrelated to any other. In a third of the cases, two are correlated."""
    columns = {
        f"noise_{index}": _generate_column(rng, rng.choice(column_types), row_count)
        for index in range(rng.integers(2, 9))
    }
    if "numeric" in column_types and rng.random() < 1 / 3:
        columns["noise_0"] = rng.normal(size=row_count)
        columns["noise_1"] = columns["noise_0"] + rng.normal(0, rng.uniform(0.2, 1), row_count)
    return columns


def _generate_driver(rng, row_count):
    """Return a numeric or two-level column, and its standardized linear effect."""
    if rng.random() < 0.3:
        is_member = rng.random(row_count) < rng.uniform(0.2, 0.8)
        return np.where(is_member, "member", "guest"), _standardize(is_member)
    values = [rng.normal(size=row_count), rng.random(row_count), rng.integers(1, 6, row_count)][rng.integers(3)]
    return values * 10.0 ** rng.integers(-2, 4), rng.choice([-1, 1]) * _standardize(values)


def _generate_target(rng, score, is_classification):
    """Return labels whose log-odds are twice `score`, or `score` plus unit noise: about equally informative."""
    if is_classification:
        return np.where(rng.random(len(score)) < expit(2 * score), "yes", "no")
    noise = rng.normal(size=len(score)) if rng.random() < 0.7 else rng.standard_t(5, len(score)) * 0.6**0.5
    return 10.0 ** rng.integers(-2, 5) * (rng.normal(0, 5) + score + noise)


def _fit_table(rng, columns, y, **options):
    """Fit the columns in a random order, as a classifier if `y` holds labels."""
    table = pd.DataFrame({name: columns[name] for name in rng.permutation(list(columns)).tolist()}).assign(y=y)
    command = fuzzytx.classify if y.dtype.kind == "U" else fuzzytx.dependency
    return command(table, target="y", jobs=1, **options)


def _fit_drivers_among_noise(rng, is_classification, column_types=_COLUMN_TYPES):
    row_count = _draw_row_count(rng)
    columns = _generate_noise_columns(rng, row_count, column_types)
    score = np.zeros(row_count)
    for name in rng.choice(["age", "rate", "tier"], rng.integers(1, 4), replace=False).tolist():
        columns[name], effect = _generate_driver(rng, row_count)
        score += max(rng.uniform(0.1, 0.8), 7 / row_count**0.5) * effect
    return _fit_table(rng, columns, _generate_target(rng, score, is_classification))


def _is_named(result, pattern):
    """Return whether a column that matches `pattern` is in the headline or in the table `drivers`."""
    return bool(re.search(pattern, " ".join([result.headline, *result.tables["drivers"]["inputs"]])))


def simulate_named_noise_in_regression(rng):
    return _is_named(_fit_drivers_among_noise(rng, False), "noise_")


def simulate_named_noise_in_classification(rng):
    return _is_named(_fit_drivers_among_noise(rng, True), "noise_")


def simulate_named_group_level_noise(rng):
    """Noise columns are constant within each group, and so is much of the target's noise."""
    group_count = rng.integers(15, 150)
    groups = rng.integers(group_count, size=_draw_row_count(rng, 500))
    noise_columns = _generate_noise_columns(rng, group_count, ("numeric", "categorical"))
    columns = {name: values[groups] for name, values in noise_columns.items()}
    columns["rate"], effect = _generate_driver(rng, len(groups))
    score = effect + rng.normal(0, rng.uniform(0.3, 1), group_count)[groups]
    y = _generate_target(rng, score, rng.random() < 0.5)
    return _is_named(_fit_table(rng, columns | {"store": groups}, y, group="store"), "noise_")


def simulate_named_noise_in_grid(rng):
    row_count = _draw_row_count(rng)
    columns = {
        f"noise_{index}": _generate_column(rng, rng.choice(["numeric", "categorical"]), row_count)
        for index in range(rng.integers(1, 3))
    }
    columns["rate"], effect = _generate_driver(rng, row_count)
    y = _generate_target(rng, rng.uniform(0.5, 1.5) * effect, rng.random() < 0.5)
    return _is_named(_fit_table(rng, columns, y, method="grid"), "noise_")


def simulate_named_weak_driver(rng):
    """The coefficient of `weak` is 5 standard errors, beside noise columns and a stronger driver."""
    row_count = _draw_row_count(rng)
    is_classification = rng.random() < 0.5
    columns = _generate_noise_columns(rng, row_count)
    columns["rate"], strong_effect = _generate_driver(rng, row_count)
    columns["weak"], weak_effect = _generate_driver(rng, row_count)
    score = max(rng.uniform(0.2, 0.8), 8 / row_count**0.5) * strong_effect
    coefficient = 0.0
    # A logistic coefficient's standard error depends on the coefficient, so the two are iterated to a fixed point.
    for _ in range(5):
        probabilities = expit(2 * (score + coefficient * weak_effect))
        curvatures = 4 * probabilities * (1 - probabilities) if is_classification else 1
        design = np.array([weak_effect, strong_effect, np.ones(row_count)])
        coefficient = 5 * np.linalg.inv((design * curvatures) @ design.T)[0, 0] ** 0.5
    y = _generate_target(rng, score + coefficient * weak_effect, is_classification)
    return _is_named(_fit_table(rng, columns, y), "weak")


def simulate_noise_importance(rng):
    column_types = _COLUMN_TYPES if rng.random() < 0.5 else ("categorical", "many_levels")
    columns = _fit_drivers_among_noise(rng, rng.random() < 0.5, column_types).tables["columns"]
    return sum(share for name, share in zip(columns["column"], columns["importance"], strict=True) if "noise_" in name)


def simulate_effect_size_error(rng):
    """Return the relative error of the slope of a column's contributions on its true effect."""
    row_count = _draw_row_count(rng)
    is_classification = rng.random() < 0.5
    columns = _generate_noise_columns(rng, row_count)
    columns["rate"], effect = _generate_driver(rng, row_count)
    columns["age"], other_effect = _generate_driver(rng, row_count)
    coefficient = max(rng.uniform(0.2, 1), 8 / row_count**0.5)
    score = coefficient * effect + rng.uniform(0, 0.6) * other_effect
    unit = 2 if is_classification else 10.0 ** rng.integers(-2, 5)
    y = _generate_target(rng, score, True) if is_classification else unit * (score + rng.normal(size=row_count))
    predictions = _fit_table(rng, columns, y).model.predict(pd.DataFrame(columns), explain=True)
    return abs(np.mean(predictions["contribution_rate"] * effect) / (unit * coefficient) - 1)


def _fit_direction(rng, values, effect):
    """Return the direction that is reported for a column with `effect`, which is in units of the noise."""
    columns = _generate_noise_columns(rng, len(values)) | {"rate": values * 10.0 ** rng.integers(-2, 4)}
    table = _fit_table(rng, columns, _generate_target(rng, effect, False)).tables["columns"]
    return dict(zip(table["column"], table["direction"], strict=True)).get("rate")


def simulate_monotonic_direction(rng):
    row_count = _draw_row_count(rng)
    latent = rng.normal(size=row_count)
    shapes = [latent, np.tanh(2 * latent), latent.clip(0), latent > rng.uniform(-1, 1)]
    sign = rng.choice([-1, 1])
    effect = sign * rng.uniform(0.7, 5) * _standardize(shapes[rng.integers(4)])
    values = np.exp(latent) if rng.random() < 0.5 else latent
    return _fit_direction(rng, values, effect) == ("up" if sign > 0 else "down")


def simulate_mixed_direction(rng):
    """The effect reverses in one tail of 3% to 50% of the rows, by at least a fifth of its range."""
    row_count = _draw_row_count(rng, 800)
    position = rng.random(row_count)
    turning_point = 1 - np.exp(rng.uniform(np.log(0.03), np.log(0.5)))
    changes = rng.uniform(3, 10) * rng.permutation([1, rng.uniform(1, 5)])
    effect = rng.choice([-1, 1]) * np.interp(position, [0, turning_point, 1], [changes[0], 0, changes[1]])
    values = [position, -position, -np.log1p(-position)][rng.integers(3)]
    return _fit_direction(rng, values, effect) == "mixed"


def _has_leakage_notice(rng, columns, y):
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    logger = logging.getLogger("fuzzytx")
    logger.addHandler(handler)
    try:
        _fit_table(rng, columns, y)
    finally:
        logger.removeHandler(handler)
    return any("known in advance" in record.getMessage() for record in handler.buffer)


def simulate_false_leakage_notice(rng):
    """A strong driver, and columns whose missingness is random or moderately related to the target."""
    row_count = _draw_row_count(rng, 60, 1500)
    columns = {}
    columns["rate"], effect = _generate_driver(rng, row_count)
    score = rng.uniform(0.3, 1.5) * effect
    for name, values in _generate_noise_columns(rng, row_count).items():
        is_missing = rng.random(row_count) < expit(rng.uniform(-3, 2) + rng.choice([0, 1]) * score)
        columns[name] = pd.Series(values).mask(is_missing)
    return _has_leakage_notice(rng, columns, _generate_target(rng, score - rng.uniform(0, 1), rng.random() < 0.5))


def simulate_missingness_leakage_notice(rng):
    """A column of any type is filled for 70% to 100% of the rows with an event, and for no others."""
    row_count = _draw_row_count(rng, 200, 1500)
    columns = _generate_noise_columns(rng, row_count)
    columns["rate"], effect = _generate_driver(rng, row_count)
    has_event = rng.random(row_count) < expit(effect + rng.uniform(-2, 0))
    is_filled = has_event & (rng.random(row_count) < rng.choice([0.7, 0.9, 1]))
    columns["outcome"] = pd.Series(_generate_column(rng, rng.choice(_COLUMN_TYPES), row_count)).where(is_filled)
    targets = [
        np.where(has_event, "yes", "no"),
        np.where(has_event, "cancelled", rng.choice(["open", "paid"], row_count)),
        has_event * rng.gamma(2, 50, row_count),
    ]
    return _has_leakage_notice(rng, columns, targets[rng.integers(3)])


def simulate_extreme_probability(rng):
    """Thresholds on ratings decide the class, except in a few rows. Every true probability is at least 0.0001."""
    train_row_count = _draw_row_count(rng, 1000, 20_000)
    ratings = rng.integers(rng.integers(5, 11), size=(train_row_count + 20_000, rng.integers(3, 7)))
    threshold = rng.integers(2, ratings.max())
    conditions = [ratings[:, 0] == 0, ratings[:, 0] > threshold, ratings[:, 0] == threshold]
    scores = np.select(conditions, [rng.choice([-9, 9]), 9, 0.5 * _standardize(ratings[:, 1])], -9)
    is_positive = rng.random(len(scores)) < expit(scores)
    y = np.where(is_positive, "yes", np.where((ratings[:, 2] < 2) & (rng.random() < 0.3), "unsure", "no"))
    table = pd.DataFrame(ratings).add_prefix("rating_").assign(delay=rng.pareto(1.5, len(y)), y=y)
    model = fuzzytx.classify(table[:train_row_count], target="y", jobs=1).model
    predictions = model.predict(table[train_row_count:])
    true_probabilities = [predictions.loc[y[train_row_count:] == label, f"p_{label}"].min() for label in np.unique(y)]
    # The link's own bound is 1e-11, so this tests the fit.
    return min(true_probabilities) < 1e-9 or predictions.filter(like="p_").max(axis=None) == 1


CLAIMS = [
    Claim(
        "drivers_false_regression",
        "A noise column is named as a driver of a number",
        simulate_named_noise_in_regression,
        maximum=0.05,
    ),
    Claim(
        "drivers_false_classification",
        "A noise column is named as a driver of a class",
        simulate_named_noise_in_classification,
        maximum=0.05,
    ),
    Claim(
        "drivers_false_grouped",
        "A noise column that is constant within groups is named as a driver",
        simulate_named_group_level_noise,
        maximum=0.05,
        test_seed_count=4,
    ),
    Claim(
        "drivers_false_grid",
        "A noise column is named as a driver of a grid",
        simulate_named_noise_in_grid,
        maximum=0.05,
    ),
    Claim("drivers_power", "A driver of 5 standard errors is named", simulate_named_weak_driver, minimum=0.9),
    Claim(
        "drivers_noise_importance",
        "The noise columns' mean share of the importance",
        simulate_noise_importance,
        statistic="mean",
        maximum=0.15,
    ),
    Claim(
        "drivers_effect_size",
        "The median relative error of an effect's size in the contributions",
        simulate_effect_size_error,
        statistic="median",
        maximum=0.15,
        test_seed_count=40,  # the errors are so dispersed that a median of fewer is mostly noise
    ),
    Claim(
        "drivers_monotonic_direction",
        "A monotonic effect has its true `direction`",
        simulate_monotonic_direction,
        minimum=0.9,
        test_seed_count=4,
    ),
    Claim(
        "drivers_mixed_direction",
        "An effect that rises and falls is `mixed`",
        simulate_mixed_direction,
        minimum=0.9,
        test_seed_count=4,
    ),
    Claim(
        "drivers_false_leakage",
        "A table without a leak gets a leakage notice",
        simulate_false_leakage_notice,
        maximum=0.02,
        test_seed_count=4,
    ),
    Claim(
        "drivers_missingness_leakage",
        "A column that is filled for one outcome only gets a leakage notice",
        simulate_missingness_leakage_notice,
        minimum=0.9,
        test_seed_count=4,
    ),
    Claim(
        "drivers_extreme_probability",
        "With nearly separable classes, one of 20,000 new rows gets under 1e-9 for its true class",
        simulate_extreme_probability,
        maximum=0.05,
        test_seed_count=2,
    ),
]
