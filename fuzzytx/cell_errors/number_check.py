"""The check of a column of numbers: its expected value, the usual error in such a row, and the tail of the errors."""

from typing import NamedTuple

import numpy as np

from fuzzytx.cell_errors.cell_table import CellScores, CellTable, CheckRows, Rows
from fuzzytx.cell_errors.cross_fitting import CrossFittedModel, InputSupport, build_features, compute_importances
from fuzzytx.cell_errors.mean_model import MeanModel, clip_extremes
from fuzzytx.cell_errors.tail_model import TailModel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import Target

INTERVAL_LEVEL = 0.9
"""The share of similar rows between `CellScores.low` and `high`."""

_ERROR_MAX_ORDER = 2
# The usual values are bounded by this quantile of the column, from each end.
_RANGE_SHARE = 0.005
_ROUNDING_ERROR = 0.3  # The standard deviation of rounding, in steps.
# A row's error scale is at least this fraction of the mean one, because the model of it is noisy near zero.
_MIN_RELATIVE_ERROR = 0.3
_ONE_SIGMA_SHARE = 0.683  # The share of a normal distribution within one standard deviation.
# Beyond this many training rows from each end of an input, or this share of them, a prediction is an extrapolation.
_EDGE_ROW_COUNT = 3
_EDGE_SHARE = 0.002
# The p-value of an extreme value is at least that of its error, to this power.
_EXTREME_VALUE_POWER = 3
# Inputs with a smaller importance, relative to the largest, add no uncertainty worth computing.
_MIN_RELATIVE_IMPORTANCE = 0.01


class _Prediction(NamedTuple):
    """For each row: the expected scaled value, the usual error, its part that is precision, and its widened form."""

    means: FloatArray
    errors: FloatArray
    precisions: FloatArray
    widened_errors: FloatArray


class NumberCheck:
    """A `ColumnCheck` of the regular values of the field at `field_index`, which has a `NumberScale`.

    Attributes:
        importances: As in `ColumnCheck`.
        scores: The scores of `rows.scored`.
    """

    def __init__(self, table: CellTable, field_index: int, rows: CheckRows) -> None:
        training_rows = rows.training
        scale = table.scales[field_index]
        assert scale is not None
        self._field_index = field_index
        self._scale = scale
        self._inputs = table.list_inputs(field_index)
        self._mean_model = MeanModel.fit(table, field_index, training_rows)
        self.importances = compute_importances(training_rows, self._inputs, self._mean_model.predict)
        self._support = InputSupport(table, training_rows)
        self._input_ranges = {
            j: _find_covered_range(training_rows.scaled[j]) for j in self._inputs if table.scales[j] is not None
        }
        means = self._mean_model.predict(training_rows)
        roots = clip_extremes(np.sqrt(np.abs(training_rows.scaled[field_index] - means)))
        self._mean_root = float(roots.mean())
        self._error_model = None
        if self._mean_model.booster and np.ptp(roots):
            features = build_features(table, training_rows, self._inputs, means)
            target = Target.from_values(roots)
            self._error_model = CrossFittedModel.fit(table, training_rows.indices, features, target, _ERROR_MAX_ORDER)

        # The errors must be standard deviations, to be commensurate with the uncertainty that widens them.
        sizes = np.abs(training_rows.scaled[field_index] - means) / self._predict_errors(training_rows, means)
        self._error_factor = float(np.quantile(sizes, _ONE_SIGMA_SHARE))

        prediction = self._predict(rows.scored)
        self._calibrate(rows, prediction, table.normal_noise[rows.scored.indices])
        self.scores = self._score_prediction(rows.scored, prediction)

    def _calibrate(self, rows: CheckRows, prediction: _Prediction, noise: FloatArray) -> None:
        values = rows.scored.values[self._field_index]
        is_used = self._scale.mark_regular(values) & rows.is_calibrating
        y = rows.scored.scaled[self._field_index]
        # Noise at the column's precision breaks ties, and keeps an exact relation from giving an infinite z-score.
        z_scores = ((y + noise * prediction.precisions - prediction.means) / prediction.widened_errors)[is_used]
        self._error_tails = TailModel.from_sample(z_scores)
        self._interval_z_scores = np.quantile(z_scores, [(1 - INTERVAL_LEVEL) / 2, (1 + INTERVAL_LEVEL) / 2])
        self._value_tails = TailModel.from_sample((y + noise * self._compute_precisions(y))[is_used])
        self._value_range = np.quantile(y[is_used], [_RANGE_SHARE, 1 - _RANGE_SHARE])
        # A fraction among whole numbers is evidence of its own, as far as such values are rare.
        unrounded_count = self._scale.mark_unrounded(values).sum()
        self._unrounded_log_share = min(0.0, float(np.log((1 + unrounded_count) / is_used.sum())))

    def _compute_precisions(self, scaled: FloatArray) -> FloatArray:
        return np.asarray(
            np.hypot(_ROUNDING_ERROR * self._scale.compute_step_sizes(scaled), self._mean_model.min_error)
        )

    def _predict_errors(self, rows: Rows, means: FloatArray) -> FloatArray:
        """Return a multiple of each row's usual error."""
        roots = np.full(len(means), self._mean_root)
        if self._error_model:
            roots = self._error_model.predict(rows.indices, np.vstack([rows.scaled[self._inputs], means]))[0]
        return np.asarray(np.maximum(roots.clip(0) ** 2, max(_MIN_RELATIVE_ERROR * self._mean_root**2, 1e-12)))

    def _predict(self, rows: Rows) -> _Prediction:
        means = self._mean_model.predict(rows)
        precisions = self._compute_precisions(means)
        errors = np.hypot(self._error_factor * self._predict_errors(rows, means), precisions)
        # Where an input is rare or beyond the training rows, the prediction is uncertain by that input's effect.
        variances = errors**2
        for j in np.flatnonzero(self.importances > _MIN_RELATIVE_IMPORTANCE * self.importances.max()).tolist():
            distances = self._support.compute_unlearned_shares(rows, j)
            if j in self._input_ranges and self._mean_model.booster:
                distances += np.nan_to_num(np.abs(rows.scaled[j] - rows.scaled[j].clip(*self._input_ranges[j])))
            elif not self._mean_model.booster:
                distances = np.isnan(rows.scaled[j]).astype(float)
            variances += (self.importances[j] * distances) ** 2
        return _Prediction(means, errors, precisions, np.sqrt(variances))

    def score_rows(self, rows: Rows) -> CellScores:
        """Judge the column's cell in each of `rows`."""
        return self._score_prediction(rows, self._predict(rows))

    def _score_prediction(self, rows: Rows, prediction: _Prediction) -> CellScores:
        is_regular = self._scale.mark_regular(rows.values[self._field_index])
        y = np.where(is_regular, rows.scaled[self._field_index], prediction.means)
        residuals = y - prediction.means
        widened_log_p = self._error_tails.compute_log_p(residuals / prediction.widened_errors)
        value_log_p = self._value_tails.compute_log_p(y)
        # A value that is extreme in its column counts as such, unless its row accounts for it. This needs no widening,
        # by which two extreme cells, as after a swap, would excuse each other.
        error_log_p = self._error_tails.compute_log_p(residuals / prediction.errors)
        extreme_log_p = np.maximum(value_log_p, _EXTREME_VALUE_POWER * error_log_p)
        rounding_log_p = self._unrounded_log_share * self._scale.mark_unrounded(rows.values[self._field_index])
        log_p = np.minimum(widened_log_p, extreme_log_p) + rounding_log_p
        cost = np.log(prediction.widened_errors) - widened_log_p - value_log_p - rounding_log_p
        # The usual values stay within the column's range, unless the expected value itself is beyond it.
        z_scores = self._interval_z_scores[:, None]
        expected = prediction.means + self._error_tails.center * prediction.errors
        low, high = (prediction.means + z_scores * prediction.errors).clip(
            np.minimum(self._value_range[0], expected), np.maximum(self._value_range[1], expected)
        )
        return CellScores(log_p * is_regular, cost * is_regular, *map(self._scale.invert, (expected, low, high)))


def _find_covered_range(values: FloatArray) -> tuple[float, float]:
    """Return the range of `values` without the few at each end."""
    ordered = np.sort(values[~np.isnan(values)])
    edge_count = max(_EDGE_ROW_COUNT, int(_EDGE_SHARE * len(ordered)))
    if len(ordered) <= 2 * edge_count:
        return 0.0, 0.0
    return float(ordered[edge_count]), float(ordered[-1 - edge_count])
