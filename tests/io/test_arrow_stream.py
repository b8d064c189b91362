import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.io.arrow_stream import import_arrow_stream

CONVERTERS = {
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "single-use stream": lambda frame: pa.Table.from_pandas(frame).to_reader(),
    "duckdb": duckdb.from_df,
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(200), "x": rng.normal(size=200), "shop": rng.choice(["a", "b"], 200)})
    return table.assign(y=table["x"] + (table["shop"] == "a") + rng.normal(0, 0.3, 200))


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_table_and_related_table_give_same_predictions_as_pandas(rows, convert):
    def fit_and_predict(to_table):
        main, orders = rows[["id", "shop", "y"]], rows[["id", "x"]]
        model = fuzzytx.dependency(to_table(main), "y", related={"orders": to_table(orders)}, key="id").model
        return model.predict(to_table(main), related={"orders": to_table(orders)})

    pd.testing.assert_frame_equal(fit_and_predict(convert), fit_and_predict(pd.DataFrame.copy))


def test_estimator_keeps_names_and_text_of_polars_table(rows):
    table = pl.from_pandas(rows)
    estimator = FTransformRegressor().fit(table["x", "shop"], table["y"])
    expected = FTransformRegressor().fit(rows[["x", "shop"]], rows["y"]).predict(rows[["x", "shop"]])
    assert list(estimator.feature_names_in_) == ["x", "shop"]
    np.testing.assert_array_equal(estimator.predict(table["x", "shop"]), expected)


def test_declared_types_are_kept():
    table = pl.DataFrame(
        {
            "key": [2**60 + 1, None],
            "day": [datetime.date(2024, 3, 1), None],
            "price": [decimal.Decimal("1.10"), None],
            "size": pl.Series(["S", None], dtype=pl.Enum(["S", "M", "L"])),
            "shop": pl.Series(["a", None], dtype=pl.Categorical),
        }
    )
    frame = import_arrow_stream(table)
    assert frame.iloc[0].tolist() == [2**60 + 1, pd.Timestamp("2024-03-01"), 1.1, "S", "a"]
    assert frame.iloc[1].isna().all()
    assert frame["size"].dtype == pd.CategoricalDtype(["S", "M", "L"], ordered=True)


def test_stored_pandas_index_is_not_column(rows):
    assert list(import_arrow_stream(pa.Table.from_pandas(rows.iloc[[5, 1, 2]]))) == list(rows)


def test_single_column_is_usage_error():
    with pytest.raises(fuzzytx.UsageError, match="Series cannot be read as an Arrow table"):
        fuzzytx.inspect(pl.Series([1, 2]))
