"""Claims of `rules` on free text: false discoveries, power and spurious tokens."""

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim
from benchmarks.simulations.rules import has_rule, sample_null_table, sample_numeric_target, sample_row_count

# The strength of a planted token, in standard errors on the holdout half.
_PLANTED_Z_SCORE = 5


def sample_texts(rng: np.random.Generator, row_count: int) -> pd.Series:
    """Return texts or lists of tags, whose words are independent and follow Zipf's law."""
    frequencies = np.arange(1, rng.integers(40, 5000)) ** -rng.uniform(0.3, 1.1)
    lengths = 2 + rng.poisson(rng.uniform(1, 30), row_count)
    words = np.char.add("w", rng.choice(len(frequencies), lengths.sum(), p=frequencies / frequencies.sum()).astype(str))
    separator = rng.choice([" ", ", "])
    return pd.Series([separator.join(text) for text in np.split(words, lengths.cumsum()[:-1])])


def simulate_null(rng: np.random.Generator) -> bool:
    table = sample_null_table(rng, sample_row_count(rng), max_column_count=4)
    return has_rule(table.assign(note=sample_texts(rng, len(table))), "y")


def mine_planted_token(rng: np.random.Generator) -> set[str]:
    """Return the conditions on text in the rules about a target that the word "leak" shifts."""
    table = sample_null_table(rng, sample_row_count(rng, 600), sample_numeric_target, max_column_count=4)
    fraction = rng.uniform(0.05, 0.4)
    has_token = rng.random(len(table)) < fraction
    standard_error = table["y"].std() / np.sqrt(len(table) / 2 * fraction * (1 - fraction))
    table["y"] += has_token * rng.choice([-1, 1]) * _PLANTED_Z_SCORE * standard_error
    table["note"] = sample_texts(rng, len(table)) + np.where(has_token, " leak", "")
    sets = fuzzytx.rules(table, "y", jobs=1).table.filter(regex="^set_").to_numpy().ravel()
    return {text for text in sets if "contain" in str(text)}


def simulate_planted_token(rng: np.random.Generator) -> bool:
    return any("'leak'" in text for text in mine_planted_token(rng))


def simulate_noise_token(rng: np.random.Generator) -> bool:
    return any("leak" not in text for text in mine_planted_token(rng))


CLAIMS = [
    Claim("rules_text_null", "`rules` reports a rule on random text", simulate_null, maximum=0.05),
    Claim("rules_text_power", "`rules` finds a word of 5 standard errors", simulate_planted_token, minimum=0.9),
    Claim("rules_text_noise", "Beside a true word, any rule has a noise token", simulate_noise_token, maximum=0.05),
]
