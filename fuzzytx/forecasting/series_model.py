"""The fitted model of `forecast` and `seasonal`: it maps a row's key and time to a forecast with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx import limits
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.contributions import compute_contributions
from fuzzytx.forecasting.step_model import StepModel
from fuzzytx.forecasting.unused_actuals import count_unused_actuals, describe_unused_actuals
from fuzzytx.io import frames, names
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.models.base import PredictOptions, convert_to_frame
from fuzzytx.preprocessing.categories import to_category_key
from fuzzytx.preprocessing.input_diagnostics import InputDiagnostics
from fuzzytx.timeseries.calendar_events import HOLIDAYS_GROUP
from fuzzytx.timeseries.closed_periods import ALWAYS_CLOSED, USUALLY_CLOSED
from fuzzytx.timeseries.frequency import DAY, STEP_TOLERANCE, to_epoch_months
from fuzzytx.timeseries.series_keys import SeriesKeyIndex
from fuzzytx.timeseries.time_columns import parse_time_columns

# Enough unknown keys to recognize the problem, in a warning of one line.
_MAX_UNKNOWN_KEY_EXAMPLES = 3
# Far beyond any horizon; clipping to it makes any float step safe to cast to int.
_MAX_CASTABLE_STEP = 1e9


def format_keys(column: pd.Series[Any]) -> Array:
    """Convert key values to an object array of strings. Strings stay verbatim, and a missing key becomes ""."""
    codes, uniques = pd.factorize(column)
    labels = [key if isinstance(key, str) else to_category_key(key) for key in uniques.tolist()]
    # A missing key has code -1.
    return np.array([*labels, ""], object)[codes]


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesModel(StepModel):
    """A `StepModel` that locates the series and the step of each row of a table.

    Attributes:
        total_models: A model of the totals for each prefix of `key_columns`, the longest prefix first.
    """

    total_models: tuple[SeriesModel, ...] = ()
    supported_options = ("explain",)

    @cached_property
    def _key_index(self) -> SeriesKeyIndex:
        """The keys of the series, for looking up their indices."""
        return SeriesKeyIndex(self.key_values)

    def predict(
        self,
        rows: pd.DataFrame,
        explain: bool = False,
        jobs: int | None = None,
        *,
        reasons: int | None = None,
        level: float | Sequence[float] | None = None,
        cutoff: float | None = None,
    ) -> pd.DataFrame:
        """Return `Model.predict` of `rows`, and warn if they have actual values after the model's origin."""
        rows = frames.normalize_column_names(convert_to_frame(rows))
        predictions = super().predict(rows, explain, jobs, reasons=reasons, level=level, cutoff=cutoff)
        if row_count := count_unused_actuals(self, rows, predictions):
            log_warning(describe_unused_actuals(self, row_count))
        return predictions

    def get_required_columns(self, available: Sequence[str]) -> dict[str, ColumnType | None]:
        """Return the key columns, then the time columns, then those covariates that are `available`."""
        has_training_time = self.time_columns and all(names.find_column(name, available) for name in self.time_columns)
        time_columns = self.time_columns if has_training_time else [self.time_name]
        for name, values in zip(self.key_columns, self.key_values, strict=False):
            if available and not names.find_column(name, available):
                raise FuzzytxError(
                    f"there is no column {name!r}.", f"add it to identify each row's series, such as {values[0]!r}."
                )
        covariate_types = {
            name: column_type
            for name, column_type in self.covariates.column_types.items()
            if names.find_column(name, available)
        }
        return {**dict.fromkeys(self.key_columns, "typed"), **dict.fromkeys(time_columns), **covariate_types}

    def predict_frame(self, rows: pd.DataFrame, options: PredictOptions) -> tuple[pd.DataFrame, InputDiagnostics]:
        """Forecast the series and time that each row names. `status` gives the first problem of a row, or "ok"."""
        lacks_time_column = not self.key_columns and not names.find_column(self.time_name, list(rows.columns))
        if lacks_time_column and isinstance(rows.index, pd.DatetimeIndex):
            rows = rows.assign(**{self.time_name: rows.index})
        available_columns = list(rows.columns)
        matched_columns = [
            names.match_column(name, available_columns)
            for name in self.get_required_columns(available_columns)
            if name not in self.covariates.column_types
        ]
        key_columns = matched_columns[: len(self.key_columns)]
        time_columns = matched_columns[len(self.key_columns) :]
        series_indices = np.zeros(len(rows), int)
        if self.key_columns:
            row_keys = pd.MultiIndex.from_arrays([format_keys(rows[name]) for name in key_columns])
            series_indices = self._key_index.get_indexer(row_keys)
        times = parse_time_columns(rows, time_columns, self.parsing_metadata, self.frequency.is_weekly)
        columns, status = self._predict_steps(rows, series_indices, self._count_steps(times, series_indices), options)

        is_unknown = series_indices < 0
        for total_model in self.total_models:
            total_rows = np.flatnonzero(total_model._key_index.get_indexer(row_keys) >= 0)
            if len(total_rows):
                is_unknown[total_rows] = False
                total_predictions = total_model.predict_frame(rows.iloc[total_rows], options)[0]
                status[total_rows] = total_predictions.pop("status")
                for name, column in columns.items():
                    column[total_rows] = total_predictions.get(name, 0)
        diagnostics = InputDiagnostics(len(rows))
        if is_unknown.any():
            unknown_keys = rows[key_columns].iloc[np.flatnonzero(is_unknown)]
            examples = unknown_keys.drop_duplicates().head(_MAX_UNKNOWN_KEY_EXAMPLES).itertuples(index=False)
            label = ", ".join(self.key_columns)
            diagnostics.unseen_counts[label] = len(unknown_keys)
            diagnostics.unseen_examples[label] = [", ".join(map(str, key)) for key in examples]
        return pd.DataFrame({**columns, "status": status}, index=rows.index), diagnostics

    def _predict_steps(
        self, rows: pd.DataFrame, series_indices: IntArray, steps: FloatArray, options: PredictOptions
    ) -> tuple[dict[str, FloatArray], Array]:
        """Return the prediction columns and the status of `rows`, from their series (or -1) and fractional steps."""
        integer_steps = np.nan_to_num(steps).clip(0, _MAX_CASTABLE_STEP).round().astype(int)
        # The keys of `errors` and `caveats` are status values. A row with an error gets no prediction.
        errors = {
            "unknown series": series_indices < 0,
            "no values in this series": self.forecaster_indices[series_indices] < 0,
            "no time": np.isnan(steps),
            "not after the end of the series": steps < 0.5,
            "too far ahead": steps > limits.HORIZON.maximum,
        }
        covariate_values = self.covariates.encode_table(rows, self.parsing_metadata)
        for j, name in enumerate(self.covariates.column_types):
            # A covariate that `rows` lacks takes the future values stored in the model.
            if not names.find_column(name, list(rows.columns)):
                covariate_values[j] = self.covariates.get_future_values(series_indices, integer_steps.clip(1))[j]
            errors[f"missing: {name}"] = np.isnan(covariate_values[j])
        valid_rows = np.flatnonzero(~np.any(list(errors.values()), axis=0))
        valid_series = series_indices[valid_rows]
        valid_steps = integer_steps[valid_rows].clip(1)
        valid_covariates = covariate_values[:, valid_rows]
        # Forecast a usually closed step too: a user who requests it may know that it will be open.
        forecasts = self.forecast_with_intervals(valid_series, valid_steps, ALWAYS_CLOSED, valid_covariates)
        if options.explain:
            forecasts |= compute_contributions(self, valid_series, valid_steps, forecasts["forecast"], valid_covariates)

        # An open-day frequency has no step for a closed weekday, which `count_steps` puts halfway between two steps.
        closed_day_rows = valid_rows[(steps[valid_rows] % 1 == 0.5) & (self.frequency.unit == "open day")]
        closed_states = np.zeros(len(rows), int)
        closed_states[valid_rows] = self.get_closed_states(valid_series, valid_steps)
        closed_states[closed_day_rows] = ALWAYS_CLOSED
        columns = {}
        for name, values in forecasts.items():
            column = np.full(len(rows), np.nan)
            column[valid_rows] = values
            column[closed_day_rows] = self._closed_value
            columns["prediction" if name == "forecast" else name] = column

        caveats = {
            "closed": closed_states == ALWAYS_CLOSED,
            "usually closed": closed_states == USUALLY_CLOSED,
            "moved to the nearest step": np.abs(steps - np.rint(steps)) > STEP_TOLERANCE,
        }
        caveats |= self.covariates.flag_unknown_values(covariate_values)
        for name, is_rounded in self.covariates.flag_rounded_values(rows, self.parsing_metadata).items():
            caveats[f"rounded to a past value: {name}"] = is_rounded
        caveats["after the last year of holidays"] = np.zeros(len(rows), bool)
        caveats["after the last year of holidays"][valid_rows] = self._flag_unknown_holidays(valid_series, valid_steps)
        if self.reconciliation is not None:
            caveats["does not add up"] = ~self.reconciliation.is_reconciled(series_indices, integer_steps)
        return columns, np.select([*errors.values(), *caveats.values()], [*errors, *caveats], "ok").astype(object)

    def _flag_unknown_holidays(self, series_indices: IntArray, steps: IntArray) -> BoolArray:
        """Return a mask of the pairs that lie in a later year than any of the model's holidays."""
        for events in self.calendar.event_groups if self.calendar else ():
            if events.group == HOLIDAYS_GROUP and len(events.days):
                years = to_epoch_months(self.compute_times(series_indices, steps)) // 12
                return np.asarray(years > to_epoch_months(events.days[-1:] * DAY) // 12)
        return np.zeros(len(steps), bool)

    def _count_steps(self, column: pd.Series[Any], series_indices: IntArray) -> FloatArray:
        """Return the fractional steps from each series' last value to the time in `column`; NaN if it is missing."""
        steps = np.full(len(column), np.nan)
        has_time = column.notna().to_numpy()
        if not has_time.any():
            return steps
        if pd.api.types.is_datetime64_any_dtype(column) == (self.frequency.unit == "number"):
            expected_type = "numbers" if self.frequency.unit == "number" else "dates"
            raise FuzzytxError(f"column {column.name!r} must hold {expected_type}, as it did in training.")
        times = self.frequency.encode_times(column[has_time])
        if self.is_resampled:
            times = self.frequency.truncate_times(times)
        steps[has_time] = self.frequency.count_steps(self.last_times[series_indices[has_time]], times)
        return steps

    def check_consistency(self) -> None:
        """Forecast one step of every series and total, so that an inconsistent model file fails on loading."""
        super().check_consistency()
        for total_model in self.total_models:
            total_model.check_consistency()
        self._forecast_next_step()

    def _forecast_next_step(self) -> FloatArray:
        """Return the forecast of each series one step after its last value."""
        series_count = len(self.last_times)
        return self.forecast_with_intervals(np.arange(series_count), np.ones(series_count, int))["forecast"]

    def build_key_table(self, series_indices: IntArray) -> pd.DataFrame:
        """Return the key columns, with one row for each of `series_indices`."""
        columns = {
            name: np.array(values, object)[series_indices]
            for name, values in zip(self.key_columns, self.key_values, strict=True)
        }
        return pd.DataFrame(columns, index=range(len(series_indices)))

    def build_description_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables `series` and `components`."""
        columns = {
            "values": self.observation_counts,
            "last": self.frequency.to_display_times(self.last_times),
            "next_forecast": self._forecast_next_step(),
        }
        return {
            "series": frames.append_columns(self.build_key_table(np.arange(len(self.last_times))), columns),
            "components": self.build_component_table(),
        }

    def build_component_table(self) -> pd.DataFrame:
        """Return the forecaster's F-transform components, one per row, with the keys of their series."""
        fitted_series = np.flatnonzero(self.forecaster_indices >= 0)
        forecaster_indices, columns = self.forecaster.list_components(self.observation_counts[fitted_series])
        series_indices = fitted_series[forecaster_indices]
        steps = columns.pop("steps", None)
        if steps is not None:
            node_times = self.frequency.to_display_times(self.compute_times(series_indices, steps))
            columns = {"part": columns.pop("part"), "node": node_times, **columns}
        return frames.append_columns(self.build_key_table(series_indices), columns)
