"""A binary classifier's effect chart in probabilities, to stand beside the one in log-odds."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from fuzzytx.core.arrays import FloatArray
from fuzzytx.preprocessing.categories import Label
from fuzzytx.result.charts import BarChart, LineChart

MAX_AVERAGED_ROWS = 2000
"""The rows that a probability is averaged over, which gives it a standard error of at most about 1 point."""


def build_probability_chart(
    chart: BarChart | LineChart, *, feature_name: str, label: Label, probabilities: FloatArray, effects: FloatArray
) -> BarChart | LineChart:
    """Return `chart` with each effect e as mean_i expit(logit(probabilities_i) - effects_i + e).

    Args:
        chart: One feature's effect on the log-odds of `label`.
        feature_name: That feature.
        label: The positive class.
        probabilities: The predicted probabilities of `label` in some training rows.
        effects: The feature's effect in each of those rows.
    """
    other_log_odds = logit(probabilities) - effects

    def to_probabilities(values: FloatArray) -> FloatArray:
        return np.asarray(expit(values[..., None] + other_log_odds).mean(axis=-1))

    title = f"Probability of {label} by {feature_name}"
    note = (
        f"The same effect as a probability: the average over the rows if each had this {feature_name}, "
        "and all other effects stayed as they are."
    )
    if isinstance(chart, BarChart):
        return replace(
            chart,
            title=title,
            value_label=f"probability of {label}",
            values={name: to_probabilities(values) for name, values in chart.values.items()},
            intervals=None if chart.intervals is None else to_probabilities(chart.intervals),
            is_proportion=True,
            note=note,
        )
    return replace(
        chart,
        title=title,
        y_label=f"probability of {label}, %",
        lines=[replace(line, y=100 * to_probabilities(line.y)) for line in chart.lines],
        bands=[
            replace(band, low=100 * to_probabilities(band.low), high=100 * to_probabilities(band.high))
            for band in chart.bands
        ],
        show_in_terminal=False,
        note=note,
    )
