"""The entry point of anomaly detection by the default method.

Covariate and holiday effects are removed, each series is decomposed or checked, and the effects are restored.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.cross_series import mark_cross_series_anomalies
from fuzzytx.anomaly.decomposition import decompose_panel
from fuzzytx.anomaly.detection_result import DetectionResult
from fuzzytx.anomaly.exogenous_effects import ExogenousEffects
from fuzzytx.anomaly.freshness import CheckWindow
from fuzzytx.anomaly.refit_schedule import WindowPosition
from fuzzytx.anomaly.window_check import check_window
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.messages import format_option
from fuzzytx.timeseries.panel import Panel


class DetectionOptions(NamedTuple):
    """The criteria for an anomaly.

    Attributes:
        z_threshold: The minimum error, in robust standard deviations.
        window: The last steps, which are tested out of sample. With None, every step is tested in sample.
        direction: "up", "down" or "both": the side of the expected value on which anomalies count.
        max_age: The maximum age of each series' last observation, in seconds.
    """

    z_threshold: float
    window: CheckWindow | None = None
    direction: str = "both"
    max_age: float | None = None


def detect_anomalies(prepared: PreparedSeries, options: DetectionOptions) -> DetectionResult:
    """Decompose each series and flag its anomalies. Covariate and holiday effects count as seasonality."""
    panel = prepared.series.panel
    window = options.window
    if window is None:
        effects = ExogenousEffects.estimate(panel, prepared.select_periods(panel), 0)
        adjusted = effects.remove_from(panel)
        decomposition = decompose_panel(adjusted, prepared.select_periods(adjusted), options.z_threshold)
        return effects.restore(DetectionResult.from_decomposition(decomposition), panel)

    history = panel.drop_last(window.lengths)
    _validate_window(panel, history, window)
    position = WindowPosition(len(window.step_offsets), window.step_offsets[-1], window.last_step)
    result, adjusted = check_window(panel, position, prepared, options.z_threshold)

    def check_mean(mean_panel: Panel) -> DetectionResult:
        mean_position = WindowPosition(
            int(window.lengths.max()), np.zeros(1, int), window.last_step - int(position.end_offsets.min())
        )
        return check_window(mean_panel, mean_position, prepared, options.z_threshold)[0]

    if len(panel) > 1:
        periods = prepared.select_periods(history)
        mark_cross_series_anomalies(result, panel, adjusted, periods, window.lengths, check_mean)
    return result


def _validate_window(panel: Panel, history: Panel, window: CheckWindow) -> None:
    """Raise unless some series has enough `history` before `window`, and `window` is not wholly excluded."""
    history_counts = history.count_observations()
    if not (history_counts >= SETTINGS.min_history_count).any():
        raise FuzzytxError(
            f"too few rows come before the checked steps: a series needs at least {SETTINGS.min_history_count} "
            f"values there; got at most {history_counts.max(initial=0)}.",
            f"supply more history, or lower {format_option('check_last')}.",
        )
    counts_before_window = panel.drop_last(window.lengths).count_observations()
    if window.lengths.any() and np.array_equal(panel.count_observations(), counts_before_window):
        raise FuzzytxError(
            f"{format_option('exclude')} covers every step that {format_option('check_last')} would check.",
            "omit one of them.",
        )
