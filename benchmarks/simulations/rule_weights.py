"""Claims of `rules` with row weights: false discoveries and power."""

import numpy as np

import fuzzytx
from benchmarks.simulations.claims import Claim
from benchmarks.simulations.rules import has_rule, sample_null_table, sample_numeric_target, sample_row_count

# The strength of a planted rule, in standard errors of the weighted mean on the holdout half.
_PLANTED_Z_SCORE = 5


def sample_weights(rng: np.random.Generator, stratum: np.ndarray) -> np.ndarray:
    """Return lognormal weights that are up to 20 times larger in `stratum`."""
    return rng.lognormal(0, rng.uniform(0, 1), len(stratum)) * np.where(stratum, rng.uniform(1, 20), 1)


def simulate_null(rng: np.random.Generator) -> bool:
    """Mine independent inputs, with weights that depend on one of them."""
    table = sample_null_table(rng, sample_row_count(rng))
    table["stratum"] = (rng.random(len(table)) < rng.uniform(0.05, 0.5)).astype(int)
    return has_rule(table.assign(w=sample_weights(rng, table["stratum"].to_numpy())), "y", weight="w")


def simulate_planted_rule(rng: np.random.Generator) -> bool:
    table = sample_null_table(rng, sample_row_count(rng, 800), sample_numeric_target, max_column_count=8)
    weights = sample_weights(rng, rng.random(len(table)) < 0.3)
    is_member = rng.random(len(table)) < rng.uniform(0.1, 0.4)
    variance = sum(np.square(weights[rows]).sum() / weights[rows].sum() ** 2 for rows in (is_member, ~is_member))
    table["y"] += is_member * _PLANTED_Z_SCORE * table["y"].std() * np.sqrt(2 * variance)
    table = table.assign(member=np.where(is_member, "yes", "no"), w=weights)
    return any("member" in inputs for inputs in fuzzytx.rules(table, "y", weight="w", jobs=1).table["inputs"])


CLAIMS = [
    Claim("rules_weighted_null", "`rules --weight` reports a rule on null data", simulate_null, maximum=0.05),
    Claim(
        "rules_weighted_power",
        "`rules --weight` finds a rule of 5 standard errors",
        simulate_planted_rule,
        minimum=0.9,
    ),
]
