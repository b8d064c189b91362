"""The extra tables of the papers' forecasting methods: each series' selected hyperparameters and residuals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray
from fuzzytx.forecasting.forecaster import SingleSeriesForecaster
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports.tables import build_key_time_table
from fuzzytx.io.frames import append_columns


def build_detail_tables(
    prepared: PreparedSeries, forecasters: Sequence[SingleSeriesForecaster | None], series_indices: IntArray
) -> dict[str, pd.DataFrame]:
    """Return the hyperparameter tables and the `residuals` table, by name; nothing if `forecasters` is empty.

    Args:
        prepared: The series that were fitted.
        forecasters: The forecaster of each fitted series, or None where the fallback method was used.
        series_indices: The series of each of `forecasters`.
    """
    series = prepared.series
    forecaster_by_series = {
        series_index: forecaster
        for series_index, forecaster in zip(series_indices.tolist(), forecasters, strict=False)
        if forecaster
    }
    if not forecaster_by_series:
        return {}
    keys = series.keys.iloc[list(forecaster_by_series)]
    hyperparameters = [forecaster.get_hyperparameters() for forecaster in forecaster_by_series.values()]
    tables = {
        table_name: append_columns(keys, {name: [rows[table_name][name] for rows in hyperparameters] for name in row})
        for table_name, row in hyperparameters[0].items()
    }
    residual_arrays = [
        (np.full(len(residuals.steps), series_index), *residuals)
        for series_index, forecaster in forecaster_by_series.items()
        if (residuals := forecaster.compute_residuals(series.panel.get_series(series_index)))
    ]
    if residual_arrays:
        row_series, steps, nodes, components, residual_values = map(np.concatenate, zip(*residual_arrays, strict=True))
        columns = {
            "node": series.frequency.to_display_times(series.compute_times(row_series, nodes)),
            "component": components,
            "residual": residual_values,
        }
        key_time_table = build_key_time_table(series, row_series, series.compute_times(row_series, steps))
        tables["residuals"] = append_columns(key_time_table, columns)
    return tables
