"""The limits on the size of a forecast, and the peak memory that they allow."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fuzzytx
from fuzzytx import limits
from fuzzytx.forecasting.reports import tables

KEYS = ["store", "item"]
# Of 8 GB, this leaves 2 GB for the interpreter, the input and writing the output.
MEMORY_BUDGET_BYTES = 6e9


def measure_forecast(table, horizon, options):
    """Return the peak bytes of a forecast, and the shape of its table."""
    arrow_bytes = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        forecasts = fuzzytx.forecast(table, "units", horizon, by=KEYS, jobs=1, **options).table
        return tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - arrow_bytes, forecasts.shape
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [{}, {"totals": True, "explain": True, "cumulative": True, "level": [50, 80, 90, 95]}],
    ids=["default", "all columns"],
)
def test_extrapolated_peak_memory_at_limit_is_within_budget(store_sales, monkeypatch, options):
    history = store_sales[store_sales["day"] < "2024-01-11"]
    fuzzytx.forecast(history, "units", 1, by=KEYS, **options)
    # At the limit, one batch is a negligible part of the forecast.
    monkeypatch.setattr(tables, "_BATCH_FORECASTS", 1)
    small_bytes, (small_row_count, _) = measure_forecast(history, 5000, options)
    large_bytes, (large_row_count, column_count) = measure_forecast(history, 15_000, options)
    bytes_per_row = (large_bytes - small_bytes) / (large_row_count - small_row_count)
    max_row_count = min(limits.FORECASTS.maximum, limits.FORECAST_CELLS.maximum / column_count)
    # Below 8 bytes a cell, the peak would be that of the fit, and the extrapolation invalid.
    assert bytes_per_row > 8 * column_count
    assert bytes_per_row * max_row_count < MEMORY_BUDGET_BYTES


@pytest.mark.parametrize(("options", "count"), [({"totals": True}, 63), ({"backtest": 2}, 126)])
def test_totals_and_backtest_origins_count_toward_limit(constant_sales, monkeypatch, options, count):
    monkeypatch.setattr(limits, "FORECASTS", limits.FORECASTS._replace(maximum=6 * 7))
    fuzzytx.forecast(constant_sales, "units", 7, by=KEYS)
    with pytest.raises(fuzzytx.FuzzytxError, match=f"{count} forecasts"):
        fuzzytx.forecast(constant_sales, "units", 7, by=KEYS, **options)


@pytest.mark.parametrize("options", [{"level": [50, 80, 95]}, {"explain": True}])
def test_columns_count_toward_limit(constant_sales, monkeypatch, options):
    cell_count = fuzzytx.forecast(constant_sales, "units", 7, by=KEYS).table.size
    monkeypatch.setattr(limits, "FORECAST_CELLS", limits.FORECAST_CELLS._replace(maximum=cell_count))
    fuzzytx.forecast(constant_sales, "units", 7, by=KEYS)
    with pytest.raises(fuzzytx.FuzzytxError, match="cells in the forecasts"):
        fuzzytx.forecast(constant_sales, "units", 7, by=KEYS, **options)


def test_batched_forecast_equals_single_batch(store_sales, monkeypatch):
    # Item 1 is intermittent, so the batches differ in their interval calibration.
    is_zero = (store_sales["item"] == 1) & (np.random.default_rng(0).random(len(store_sales)) < 0.7)
    table = store_sales.assign(units=store_sales["units"].mask(is_zero, 0))
    options = {"by": KEYS, "totals": True, "explain": True, "cumulative": True}
    expected = fuzzytx.forecast(table, "units", 7, **options).table
    monkeypatch.setattr(tables, "_BATCH_FORECASTS", 14)
    pd.testing.assert_frame_equal(fuzzytx.forecast(table, "units", 7, **options).table, expected)
