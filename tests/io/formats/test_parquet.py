"""Parquet types are read as their writer meant them."""

from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fuzzytx
from fuzzytx.io.formats import parquet
from fuzzytx.io.parsing.arrow_types import mask_narrow_floats


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.parquet"


@pytest.mark.parametrize(("precision", "scale"), [(9, 2), (12, 5), (18, 3), (38, 18)])
def test_decimals_equal_their_parsed_text(path, precision, scale):
    limit = 10 ** min(precision, 18)
    decimals = [Decimal(int(ticks)).scaleb(-scale) for ticks in np.random.default_rng(0).integers(-limit, limit, 500)]
    pq.write_table(pa.table({"x": pa.array([None, *decimals], pa.decimal128(precision, scale))}), path)
    expected = [np.nan, np.nan, *map(float, decimals[1:])]
    np.testing.assert_array_equal(fuzzytx.read_table(path, na=[str(decimals[0])])["x"], expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_sentinel_is_compared_in_precision_of_column(dtype):
    sentinel = dtype(-9.9)
    cells = pa.array(np.array([sentinel, np.nextafter(sentinel, dtype(0)), 0], dtype))
    assert mask_narrow_floats(cells, pa.array([-9.9, 1e-300])).is_null().to_pylist() == [True, False, False]


@pytest.mark.parametrize(
    ("time_zone", "store_schema", "expected_zone"),
    [("Asia/Tokyo", False, "UTC"), ("Asia/Tokyo", True, "Asia/Tokyo"), (None, True, None)],
)
def test_int96_is_utc_unless_stored_schema_differs(path, time_zone, store_schema, expected_zone):
    times = pd.date_range("2024-03-01", periods=3, freq="h", tz=time_zone)
    pq.write_table(pa.table({"t": times}), path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    actual = fuzzytx.read_table(path)["t"]
    assert actual.tolist() == times.tolist()
    assert str(actual.dt.tz) == str(expected_zone)


@pytest.mark.parametrize("labels", [[10, 20, 30], [0.5, 1.0, 2.5], ["1", "2", "3"]], ids=["int", "float", "str"])
def test_pandas_categorical_gives_categories_of_dataframe(path, labels):
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 3, 300)
    table = pd.DataFrame({"store": pd.Categorical.from_codes(codes, labels), "y": codes % 2 + rng.normal(0, 0.1, 300)})
    table.to_parquet(path, row_group_size=50)
    expected = fuzzytx.dependency(table, "y", method="grid").model
    from_file = fuzzytx.dependency(fuzzytx.read_table(path), "y", method="grid").model
    streamed = fuzzytx.mfad(path, "y", inputs="store").model
    for model in (from_file, streamed):
        assert model.encoding.inputs[0].categories == expected.encoding.inputs[0].categories
        np.testing.assert_allclose(model.predict(table)["prediction"], expected.predict(table)["prediction"])


def test_missing_period_is_missing_date(path):
    pd.DataFrame({"quarter": pd.PeriodIndex(["2020Q2", None], freq="Q")}).to_parquet(path)
    assert fuzzytx.read_table(path)["quarter"].tolist() == [pd.Timestamp("2020-04-01"), pd.NaT]


def test_intervals_equal_duckdb_epoch(path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_CELL_COUNT", 1)
    query = "SELECT if(i % 7 = 0, NULL, to_months((i % 30)::int) + to_days(i::int) + to_milliseconds(997 * i)) AS wait"
    relation = duckdb.sql(f"{query} FROM range(5000) t(i)")
    relation.write_parquet(str(path))
    expected = relation.select("epoch(wait) AS seconds").df()["seconds"]
    np.testing.assert_allclose(fuzzytx.read_table(path)["wait"], expected, rtol=1e-14)


@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIMESTAMP_MS", "TIMESTAMP_NS"])
def test_infinite_dates_are_missing_with_notice(path, sql_type, caplog):
    query = f"SELECT v::{sql_type} AS valid_to FROM (VALUES ('infinity'), ('2024-01-01'), ('-infinity'), (NULL)) t(v)"
    duckdb.sql(query).write_parquet(str(path))
    assert fuzzytx.read_table(path)["valid_to"].isna().tolist() == [True, False, True, True]
    assert caplog.text.count("'valid_to': infinite dates") == 1


@pytest.mark.parametrize("options", [{}, {"method": "subsets", "subsets": 2}, {"method": "boosted"}], ids=str)
def test_nan_targets_are_counted(path, options, caplog):
    x = np.random.default_rng(0).random(800)
    pq.write_table(pa.table({"x": x, "y": np.where(np.arange(800) % 8, x, np.nan)}), path, row_group_size=100)
    summary = fuzzytx.mfad(path, "y", inputs="x", **options).summary
    assert (summary["rows"], summary["rows_without_target"]) == (700, 100)
    assert caplog.text.count("100 rows with no value") == 1


@pytest.mark.parametrize("method", ["exact", "subsets", "boosted"])
def test_nan_targets_do_not_count_toward_minimum_row_count(path, method):
    x = np.arange(800.0)
    pq.write_table(pa.table({"x": x, "y": np.where(x % 200, np.nan, x)}), path, row_group_size=200)
    with pytest.raises(fuzzytx.FuzzytxError, match=r"at least .* got 4"):
        fuzzytx.mfad(path, "y", inputs="x", method=method)


def test_na_matches_float32_value(path):
    pq.write_table(pa.table({"x": pa.array([-9.9, 1.5], pa.float32())}), path)
    assert fuzzytx.read_table(path, na=["-9.9"])["x"].isna().tolist() == [True, False]
