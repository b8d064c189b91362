"""Choropleth maps and GeoJSON of forecasts and their errors by zone (section 4.2 of the F-transform survey).

A zone is a GeoJSON feature whose key matches the key of a series. Values are classified into quintiles.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.forecasting.series_model import SeriesModel
from fuzzytx.io import names
from fuzzytx.io.frames import append_columns
from fuzzytx.io.parsing.scalars import format_grouped_number, to_json_value
from fuzzytx.io.zones import ZoneCollection
from fuzzytx.messages import format_list, format_option
from fuzzytx.preprocessing.categories import normalize_case_and_zeros, to_category_key
from fuzzytx.result.charts import Chart, ChoroplethMap
from fuzzytx.result.result import Result
from fuzzytx.timeseries.regular_series import RegularSeries

_CLASS_NAMES = ["very low", "low", "medium", "high", "very high"]
# Grid cells along the longer side of a map, about its size in pixels. More keep invisible vertices in the report.
_GRID_RESOLUTION = 600
# Enough unmatched keys to correct most files in one pass, without flooding the terminal.
_MAX_LISTED_KEYS = 20


def attach_zone_maps(result: Result, zones: ZoneCollection, series: RegularSeries, horizon: int) -> Result:
    """Add the `zones` table, the forecast and error maps and the GeoJSON to a backtested `result`, in place.

    The mapped forecast is that of the last step of `horizon`.
    """
    model = result.model
    assert isinstance(model, SeriesModel)
    if len(model.key_columns) != 1:
        raise UsageError(
            f"{format_option('zones')} requires exactly one {format_option('by')} column, which names the zone; "
            f"got {len(model.key_columns)} key columns."
        )
    series_keys = [to_category_key(key) for key in model.key_values[0]]
    zone_keys = [to_category_key(key) for key in zones.keys]
    zone_series = _match_zones(zone_keys, series_keys)
    series_count = len(series_keys)
    series_indices = np.arange(series_count)

    times = series.compute_forecast_times(series_indices, horizon)[0]
    columns: dict[str, Any] = {
        "time": model.frequency.to_display_times(times[:, -1].copy()),
        # The forecast follows the key and the time. Any totals come after the rows of the series.
        "forecast": result.table.iloc[horizon - 1 : horizon * series_count : horizon, 2].to_numpy(),
    }
    scores = result.tables["scores"].iloc[:series_count, 1:]
    for metric in ("rmse", "madmean"):
        # A metric's column is prefixed if the key column has the same name.
        columns[metric] = scores.filter(regex=f"^(fuzzytx_)?{metric}$").iloc[:, 0].to_numpy()

    drawable_zones = np.flatnonzero([bool(rings) for rings in zones.rings])
    time_phrase = f"{'up to' if 'cumulative' in result.summary else 'at'} {to_json_value(columns['time'].max())}"
    layers = []
    for class_column, values, title in [
        ("forecast_class", columns["forecast"], f"Forecast of {model.target} {time_phrase}"),
        ("error_class", columns["rmse"], "Error of past forecasts (RMSE)"),
    ]:
        class_indices, legend = _classify_quintiles(np.where(np.isin(series_indices, zone_series), values, np.nan))
        # Index -1 selects the appended entry, which means no class.
        columns[class_column] = np.array([*_CLASS_NAMES, None], object)[class_indices]
        layers.append((title, np.append(class_indices, -1)[zone_series[drawable_zones]].tolist(), legend))

    unmatched_zones = [key for key, series_index in zip(zone_keys, zone_series, strict=True) if series_index < 0]
    unmatched_series = [model.key_values[0][k] for k in np.setdiff1d(series_indices, zone_series)]
    if unmatched_zones:
        log_warning(f"zones with no series: {format_list(unmatched_zones, _MAX_LISTED_KEYS)}.")
    if unmatched_series:
        log_warning(f"series with no zone: {format_list(unmatched_series, _MAX_LISTED_KEYS)}.")
    result.summary |= {"zones_without_series": unmatched_zones, "series_without_zone": unmatched_series}
    result.tables["zones"] = append_columns(model.build_key_table(series_indices), columns)
    build_other_charts = result.charts

    def build_charts() -> list[Chart]:
        rings = _simplify_rings([zones.rings[k] for k in drawable_zones])
        labels = [zone_keys[k] for k in drawable_zones]
        maps = [ChoroplethMap(title, labels, rings, zone_classes, legend) for title, zone_classes, legend in layers]
        return [*maps, *build_other_charts()]

    result.geojson = lambda: _serialize_geojson(zones, zone_series, columns)
    result.charts = build_charts
    return result


def _match_zones(zone_keys: Sequence[str], series_keys: Sequence[str]) -> IntArray:
    """Return each zone's series index, or -1. An exact match precedes one that ignores case and leading zeros."""
    index_by_key = {key: k for k, key in enumerate(series_keys)}
    index_by_normalized_key = {normalize_case_and_zeros(key): k for k, key in enumerate(series_keys)}
    zone_series = np.array(
        [index_by_key.get(key, index_by_normalized_key.get(normalize_case_and_zeros(key), -1)) for key in zone_keys]
    )
    if (zone_series < 0).all():
        raise FuzzytxError(
            f"no zone ({format_list(zone_keys, 3)}) matches a series ({format_list(series_keys, 3)}).",
            f"check {format_option('zone_key')}.",
        )
    return zone_series


def _classify_quintiles(values: FloatArray) -> tuple[IntArray, list[str]]:
    """Return each value's quintile by rank, or -1 for NaN, and each quintile's legend label. Ties share a quintile."""
    quantiles = (pd.Series(values).rank().to_numpy() - 0.5) / max(1, pd.Series(values).count())
    class_indices = np.nan_to_num(quantiles * len(_CLASS_NAMES), nan=-1).astype(int)
    legend = []
    for class_index, name in enumerate(_CLASS_NAMES):
        class_values = values[class_indices == class_index]
        value_range = "none"
        if len(class_values):
            low, high = format_grouped_number(class_values.min()), format_grouped_number(class_values.max())
            value_range = low if low == high else f"{low} to {high}"
        legend.append(f"{name} ({value_range})")
    return class_indices, legend


def _simplify_rings(zone_rings: Sequence[Sequence[FloatArray]]) -> list[list[FloatArray]]:
    """Drop each vertex that lies in the same grid cell as the next, and the rings that collapse.

    A zone whose rings all collapse keeps its first ring unchanged.
    """
    vertices = np.concatenate([ring for rings in zone_rings for ring in rings])
    cell_size = np.ptp(vertices, axis=0).max() / _GRID_RESOLUTION or 1
    simplified_zones = []
    for rings in zone_rings:
        simplified = [ring[np.append(np.diff(np.rint(ring / cell_size), axis=0).any(axis=1), True)] for ring in rings]
        simplified_zones.append([ring for ring in simplified if len(ring) > 2] or [rings[0]])
    return simplified_zones


def _serialize_geojson(zones: ZoneCollection, zone_series: IntArray, columns: dict[str, Any]) -> str:
    """Return the zones' GeoJSON with each series' `columns` added to its zone's properties; null if unmatched."""
    features = []
    for feature, series_index in zip(zones.document["features"], zone_series, strict=True):
        properties = feature.get("properties") or {}
        property_names = names.prefix_conflicting_names(list(columns), list(properties))
        values = [to_json_value(column[series_index]) if series_index >= 0 else None for column in columns.values()]
        features.append(feature | {"properties": properties | dict(zip(property_names, values, strict=True))})
    return json.dumps(zones.document | {"features": features}, allow_nan=False)
