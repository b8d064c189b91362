"""Claims about text, tags, identifiers and derived features: `found`, the tables `tokens` and `derived`, and scores."""

import functools
import math

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.simulations.claims import Claim
from benchmarks.simulations.validation import (
    NULL_TARGETS,
    Generator,
    draw_inputs,
    draw_labels,
    draw_row_count,
    fit_table,
)
from fuzzytx.core import metrics

_TEST_ROW_COUNT = 6000
_MAX_SCORE_GAP = 0.015
# The search over a few thousand tokens costs about four standard errors, where a test of one column costs two.
_TOKEN_STANDARD_ERRORS = 8


def draw_texts(rng: Generator, row_count: int) -> tuple[pd.Series, np.ndarray]:
    """Return texts or lists of tags, and the index of each of their words. The word frequencies follow Zipf's law."""
    word_count = int(10 ** rng.uniform(1.3, 3))
    frequencies = 1 / np.arange(3, word_count + 3)
    indices = rng.choice(word_count, (row_count, rng.integers(3, 15)), p=frequencies / frequencies.sum())
    separator = rng.choice([" ", ", ", "|"])
    return pd.Series([separator.join(f"w{k}" for k in row) for row in indices.tolist()]), indices


def is_random_text_found(rng: Generator) -> bool:
    row_count = draw_row_count(rng)
    table = pd.DataFrame({f"text{j}": draw_texts(rng, row_count)[0] for j in range(rng.integers(1, 3))})
    return fit_table(table.assign(y=NULL_TARGETS[rng.choice(list(NULL_TARGETS))](rng, row_count))).ok


def fit_planted_token(rng: Generator) -> tuple[pd.DataFrame, float]:
    """Return the table `tokens` of a fit in which only "leak" has an effect, and that effect."""
    row_count = draw_row_count(rng, 400)
    texts, _ = draw_texts(rng, row_count)
    has_token = rng.random(row_count) < rng.uniform(0.15, 0.5)
    scale = 10 ** rng.uniform(-2, 4)
    effect = scale * _TOKEN_STANDARD_ERRORS / (has_token.std() * row_count**0.5) * rng.choice([-1, 1])
    x = rng.normal(size=row_count)
    table = pd.DataFrame({"text": texts + np.where(has_token, " leak", " fine"), "x": x})
    # "fine" also occurs with "leak", so that its absence does not stand for that.
    table.loc[has_token, "text"] += " fine"
    result = fit_table(table.assign(y=effect * has_token + scale * (x * rng.random() + rng.normal(size=row_count))))
    return result.tables.get("tokens", pd.DataFrame(columns=["token", "effect"])), effect


def is_planted_token_named(rng: Generator) -> bool:
    return any("leak" in token for token in fit_planted_token(rng)[0]["token"])


def is_other_token_named(rng: Generator) -> bool:
    return any("leak" not in token for token in fit_planted_token(rng)[0]["token"])


def measure_token_effect_error(rng: Generator) -> float:
    tokens, effect = fit_planted_token(rng)
    return abs(tokens["effect"].iloc[0] / effect - 1) if len(tokens) else 1


def is_formula_named_for_additive_target(rng: Generator) -> bool:
    row_count = draw_row_count(rng)
    x = rng.lognormal(size=(rng.integers(3, 12), row_count)) * 10 ** rng.uniform(-2, 3)
    signal = np.sin(2 * np.log(x[0])) + np.sqrt(x[1] / x[1].mean())
    table = pd.DataFrame({f"x{j}": values for j, values in enumerate(x)})
    y = signal + rng.uniform(0.3, 2) * rng.normal(size=row_count)
    return "derived" in fit_table(table.assign(y=y if rng.random() < 0.5 else np.where(y > 1, "yes", "no"))).tables


def draw_formula_table(rng: Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return inputs, and a standardized signal that is a function of one formula of the columns `a` and `b`."""
    a, b = rng.lognormal(0, 1, (2, row_count))
    operation = rng.choice(["ratio", "product", "difference", "dates"])
    if operation == "difference":
        b = 20 * b
        a = b + a
    values = {"ratio": a / b, "product": a * b, "difference": a - b, "dates": a}[operation]
    if operation == "dates":
        b = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=row_count), "D")
        a = b + pd.to_timedelta((5 * values).round(), "D")
    signal = np.tanh(3 * np.log(values / np.median(values)))
    return draw_inputs(rng, row_count).assign(a=a, b=b), signal / signal.std()


def is_planted_formula_named(rng: Generator) -> bool:
    table, signal = draw_formula_table(rng, draw_row_count(rng, 500))
    derived = fit_table(table.assign(y=signal + rng.uniform(0.2, 0.7) * rng.normal(size=len(table)))).tables.get(
        "derived"
    )
    return derived is not None and {"a", "b"} <= set(derived["feature"].iloc[0].split())


def draw_text_table(rng: Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    texts, indices = draw_texts(rng, row_count)
    x = rng.normal(size=row_count)
    word_effects = rng.normal(size=indices.max() + 1)[indices].sum(axis=1)
    signal = (word_effects - word_effects.mean()) / word_effects.std() + 0.5 * x
    return pd.DataFrame({"text": texts, "x": x}), signal


def draw_identifier_table(rng: Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    level_count = rng.integers(40, 100)
    codes = (rng.integers(level_count, size=row_count) + rng.integers(5, size=(3, row_count))) % level_count
    pair_effects = rng.normal(size=(2, level_count, level_count))
    signal = pair_effects[0, codes[0], codes[1]] + pair_effects[1, codes[1], codes[2]]
    table = pd.DataFrame({f"code{j}": np.char.add("c", values.astype(str)) for j, values in enumerate(codes)})
    return table.assign(x=rng.normal(size=row_count)), signal / signal.std()


_TABLE_GENERATORS = {"text": draw_text_table, "formulas": draw_formula_table, "identifiers": draw_identifier_table}


def measure_score_gap(kind: str, rng: Generator) -> float:
    """Return the reported R² or AUC minus that of the saved model on fresh rows."""
    row_count = draw_row_count(rng, 1500, 4000)
    table, signal = _TABLE_GENERATORS[kind](rng, row_count + _TEST_ROW_COUNT)
    is_regression = rng.random() < 0.5
    noise = rng.uniform(0.7, 2)
    table["y"] = (
        signal + noise * rng.normal(size=len(table)) if is_regression else draw_labels(rng, expit(2 * signal / noise))
    )
    result = fit_table(table[:row_count])
    fresh = table[row_count:]
    predictions = result.model.predict(fresh, jobs=1)
    if is_regression:
        return result.summary["r2_holdout"] - metrics.r2(fresh["y"].to_numpy(), predictions["prediction"].to_numpy())
    is_positive = fresh["y"] == "yes"
    rank_sum = predictions["p_yes"].rank()[is_positive].sum()
    auc = (rank_sum - is_positive.sum() * (is_positive.sum() + 1) / 2) / (is_positive.sum() * (~is_positive).sum())
    return result.summary["auc"] - auc


CLAIMS = [
    Claim("raw_null_text", "`found` on random text", is_random_text_found, maximum=0.05),
    Claim(
        "raw_null_token", "A token without an effect is named", is_other_token_named, maximum=0.05, test_seed_count=3
    ),
    Claim(
        "raw_token_power",
        f"A token of {_TOKEN_STANDARD_ERRORS} standard errors is named",
        is_planted_token_named,
        minimum=0.9,
        test_seed_count=3,
    ),
    Claim(
        "raw_token_effect",
        "Relative error of that token's effect",
        measure_token_effect_error,
        statistic="median",
        maximum=0.15,
    ),
    Claim(
        "raw_null_formula",
        "A formula is named for an additive target",
        is_formula_named_for_additive_target,
        maximum=0.05,
    ),
    Claim(
        "raw_formula_power", "The first formula has the planted one's columns", is_planted_formula_named, minimum=0.9
    ),
    *(
        Claim(
            f"raw_gap_{kind}",
            f"Reported R² or AUC minus the saved model's: {kind}",
            functools.partial(measure_score_gap, kind),
            statistic="mean",
            # Each pair of levels has few rows, so the final model gains much from the fifth that a fold lacks.
            minimum=-math.inf if kind == "identifiers" else -_MAX_SCORE_GAP,
            maximum=_MAX_SCORE_GAP,
            test_seed_count=4,
        )
        for kind in _TABLE_GENERATORS
    ),
]
