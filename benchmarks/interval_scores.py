"""The score of 80% prediction intervals, which the table and series benchmarks share."""

import pandas as pd


def compute_interval_scores(actual: pd.Series, lower: pd.Series, upper: pd.Series) -> pd.Series:
    """Return the Winkler score of each 80% interval: its width, plus 2 / 0.2 times the distance to a value outside."""
    return upper - lower + 10 * ((lower - actual).clip(lower=0) + (actual - upper).clip(lower=0))
