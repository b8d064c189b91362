"""Ranking and calibration metrics of a binary classifier, with their tables and charts."""

from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core import metrics
from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.core.ranking_metrics import ScoreRanking
from fuzzytx.preprocessing.categories import Label
from fuzzytx.result.charts import Chart, LineChart, LineSeries
from fuzzytx.tabular.fit_result import Evaluation

_DECILE_EDGES = np.arange(11) / 10


def compute_binary_metrics(
    evaluation: Evaluation, positive_index: int
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the ranking metrics of the positive class, and the tables `lift` and `calibration`."""
    probabilities = evaluation.predictions[positive_index]
    is_positive = evaluation.target.values == positive_index
    weights = evaluation.target.weights
    ranking = ScoreRanking.from_scores(probabilities, is_positive, weights)
    base_rate = np.average(is_positive, weights=weights)
    capture_rates = ranking.compute_capture_rates(_DECILE_EDGES)
    lifts = 10 * np.diff(capture_rates)
    scores = {
        "auc": ranking.compute_auc(),
        "average_precision": ranking.compute_average_precision(),
        "top_tenth": float(capture_rates[1]),
        "positive_share": float(base_rate),
    }
    lift_table = pd.DataFrame(
        {"tenth": np.arange(1, 11), "rate": lifts * base_rate, "lift": lifts, "captured": capture_rates[1:]}
    )
    return scores, {"lift": lift_table, "calibration": _build_calibration_table(probabilities, is_positive, weights)}


def _build_calibration_table(
    probabilities: FloatArray, is_positive: BoolArray, weights: FloatArray | None
) -> pd.DataFrame:
    """Return the mean probability and the positive rate per probability decile, lowest first. Tied deciles merge."""
    upper_edges = np.unique(metrics.compute_quantiles(probabilities, _DECILE_EDGES[1:], weights))
    bin_indices = np.searchsorted(upper_edges, probabilities)
    if weights is None:
        weights = np.ones(len(is_positive))
    bin_weights = np.bincount(bin_indices, weights)
    return pd.DataFrame(
        {
            "predicted": np.bincount(bin_indices, probabilities * weights) / bin_weights,
            "actual": np.bincount(bin_indices, is_positive * weights) / bin_weights,
            "rows": np.bincount(bin_indices),
        }
    )


def build_binary_charts(tables: dict[str, pd.DataFrame], positive_label: Label) -> list[Chart]:
    """Return the cumulative gains chart and the reliability diagram, from the tables `lift` and `calibration`."""
    row_percentages = 100 * _DECILE_EDGES
    captured_percentages = 100 * np.append(0, tables["lift"]["captured"])
    predicted = 100 * tables["calibration"]["predicted"].to_numpy()
    actual = 100 * tables["calibration"]["actual"].to_numpy()
    gain_lines = [
        LineSeries("the model", row_percentages, captured_percentages),
        LineSeries("chance", row_percentages, row_percentages),
    ]
    calibration_lines = [LineSeries("held-out rows", predicted, actual), LineSeries("if exact", predicted, predicted)]
    return [
        LineChart(
            f"Lift: finding {positive_label}",
            "% of rows, most probable first",
            f"% of {positive_label} found",
            gain_lines,
        ),
        LineChart(f"Calibration: the probability of {positive_label}", "predicted, %", "actual, %", calibration_lines),
    ]
