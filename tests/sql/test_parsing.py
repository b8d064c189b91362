import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

import fuzzytx

INDICES = np.arange(240)
TIMES = pd.date_range("2021-03-13 07:30:05", periods=240, freq="3067min")
FORMATTED_COLUMNS = {
    "yes_no": np.where(INDICES % 3, "Yes", "No"),
    "months": pd.period_range("2010-01", periods=240, freq="M").astype(str),
    "quarters": pd.period_range("1970-01", periods=240, freq="Q").astype(str),
    "fractional_seconds": pd.date_range("2024-01-01", periods=240, freq="37ms").astype(str),
    "day_first": TIMES.strftime("%d/%m/%Y"),
    "two_digit_year_12_hour": TIMES.strftime("%-m/%-d/%y %-I:%M %p"),
    "month_names": TIMES.strftime("%d %b %Y"),
    "daylight_saving_offsets": TIMES.tz_localize("UTC").tz_convert("America/New_York").astype(str),
    "percentages": [f"{k / 4}%" for k in INDICES],
    "currency_prefix": [f"${k * 130.5:,.2f}" for k in INDICES],
    "decimal_comma": [f"{k / 4}".replace(".", ",") for k in INDICES],
    "trailing_minus": [f"{abs(k - 100) * 17:.2f}{'-' * (k < 100)}" for k in range(240)],
    "apostrophe_separator": [f"{k * 130.5:,.2f}".replace(",", "’") for k in INDICES],
    "currency_suffix": [f"{k * 1.5:.2f} kr." for k in INDICES],
    "minus_before_currency": [f"{'-' * (k < 100)}USD {abs(k - 100):.2f}" for k in range(240)],
    "invalid_numbers": np.where(
        INDICES % 50 == 9, np.where(INDICES % 4 == 1, "10-20", "1.2.3e"), (INDICES * 1e-7).astype(str)
    ),
    "unpadded_dates": TIMES.strftime("%Y-%-m-%-d"),
    "iso_date_12_hour": pd.date_range("2024-01-01", periods=240, freq="7min").strftime("%Y-%m-%d %I:%M %p"),
    "time_of_day_categories": [f"{8 + k // 40:02}:00" for k in INDICES],
    "unicode_whitespace": [f"size\u00a0{'abcdef'[k // 40]}\t" for k in INDICES],
    "durations": [f"{k // 4}:{k % 4 * 15:02}:{k % 60:02}" for k in range(240)],
    "pandas_durations": pd.to_timedelta((INDICES - 20) * 1234.5, "s").astype(str),
    "hour_24": [f"2024-01-{1 + k // 24:02} {1 + k % 24:02}:00" for k in range(240)],
    "hour_24_day_first": [f"{k // 12 + 1:02}/01/2024 {2 + k % 12 * 2:02}:00" for k in range(240)],
    "month_codes": [f"{1960 + k // 12}M{1 + k % 12:02}" for k in range(240)],
    "missing_value_markers": np.where(INDICES % 11, INDICES.astype(str), np.where(INDICES % 2, "?", "-200")),
}


@pytest.mark.parametrize("format_name", FORMATTED_COLUMNS)
def test_formatted_csv_column_matches_predict(tmp_path, format_name, predict_in_database):
    y = (INDICES % 3 == 0) * 50 if format_name == "yes_no" else np.maximum(0, INDICES - 60) ** 2 / 100
    path = tmp_path / "data.csv"
    pd.DataFrame({"x": FORMATTED_COLUMNS[format_name], "y": y}).to_csv(path, index=False)
    table = fuzzytx.read_table(path, na=["-200"] * (format_name == "missing_value_markers"))
    model = fuzzytx.dependency(table, "y", inputs="x").model
    expected = model.predict(table)["prediction"]
    assert expected.std() > 10
    np.testing.assert_allclose(predict_in_database(model, path)["prediction"], expected, atol=1e-3)


@pytest.mark.parametrize(
    "column",
    [
        pd.to_timedelta(INDICES * 97, "s").as_unit("ms"),
        *(pd.period_range("1965-01", periods=240, freq=unit) for unit in ("M", "Q-MAR", "W", "h")),
    ],
    ids=lambda column: str(column.dtype),
)
def test_parquet_duration_or_period_matches_predict(tmp_path, column):
    path = tmp_path / "rows.parquet"
    pd.DataFrame({"x": column, "y": np.sin(INDICES / 40)}).to_parquet(path)
    table = fuzzytx.read_table(path)
    model = fuzzytx.dependency(table, "y", inputs="x").model
    with duckdb.connect() as connection:
        connection.read_parquet(str(path)).create_view("rows")
        actual = connection.execute(fuzzytx.to_sql(model, "rows")).df()
    np.testing.assert_allclose(actual["prediction"], model.predict(table)["prediction"], atol=1e-8)


@pytest.fixture(scope="module", params=["dataframe", "workbook", "parquet_interval"])
def typed_duration_model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("durations")
    table = pd.DataFrame({"x": pd.to_timedelta(np.arange(100), "h"), "y": np.arange(100.0)})
    if request.param == "workbook":
        workbook = openpyxl.Workbook()
        for row in [("x", "y"), *((duration.to_pytimedelta(), y) for duration, y in table.to_numpy())]:
            workbook.active.append(row)
        workbook.save(directory / "t.xlsx")
        table = fuzzytx.read_table(directory / "t.xlsx")
    elif request.param == "parquet_interval":
        duckdb.from_df(table).write_parquet(str(directory / "t.parquet"))
        table = fuzzytx.read_table(directory / "t.parquet")
    return fuzzytx.dependency(table, "y", inputs="x", method="grid", nodes=5).model


@pytest.mark.parametrize("values", [["10:00:00", "2 days 06:00:00"], [36_000, 194_400]], ids=["text", "seconds"])
def test_duration_matches_predict_after_typed_training(predict_in_database, typed_duration_model, values):
    rows = pd.DataFrame({"x": values})
    expected = typed_duration_model.predict(rows)["prediction"]
    assert expected.tolist() == pytest.approx([10, 54], abs=6)
    np.testing.assert_allclose(predict_in_database(typed_duration_model, rows)["prediction"], expected)


def test_invalid_numeric_text_is_missing(tmp_path, predict_in_database):
    amounts = np.arange(0, 3000, 10)
    pd.DataFrame({"x": [f"${amount:,.2f}" for amount in amounts], "y": amounts}).to_csv(
        tmp_path / "data.csv", index=False
    )
    model = fuzzytx.dependency(fuzzytx.read_table(tmp_path / "data.csv"), "y", inputs="x", method="grid").model
    valid_texts = ["$1,200", "2,500.50", "USD 40", "($5)", "1e3"]
    invalid_texts = ["$5K", "2B", "A1", "1,5"]
    actual = predict_in_database(model, pd.DataFrame({"x": valid_texts + invalid_texts}))["prediction"]
    expected = model.predict(pd.DataFrame({"x": [1200, 2500.5, 40, -5, 1000] + [np.nan] * 4}))["prediction"]
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("format_name", "texts"),
    [
        ("hour_24", ["2024-01-03 24:00", "2024-01-03 24:30", "2024-01-03 25:00", "2024-01-03 10:60"]),
        ("hour_24_day_first", ["02/01/2024 24:00", "02/01/2024 24:01"]),
        ("day_first", ["29/02/2020", "29/02/2021", "31/04/2021", "00/05/2021", "13/13/2021", "31/12/2021"]),
        ("month_codes", ["1975M1", "1975m12", "1975M13", "1975M00"]),
        (
            "durations",
            ["54:05:03.5", "1 day, 6:05:03", "-1 days +23:00:00", "1:60:00", "37:30", "2 days", "1:00:1.2.3"],
        ),
    ],
)
def test_boundary_and_invalid_times_match_predict(tmp_path, format_name, texts, predict_in_database):
    path = tmp_path / "data.csv"
    pd.DataFrame({"x": FORMATTED_COLUMNS[format_name], "y": INDICES}).to_csv(path, index=False)
    model = fuzzytx.dependency(fuzzytx.read_table(path), "y", inputs="x", method="grid").model
    rows = pd.DataFrame({"x": [*FORMATTED_COLUMNS[format_name], *texts]})
    np.testing.assert_allclose(
        predict_in_database(model, rows)["prediction"], model.predict(rows)["prediction"], atol=1e-6
    )


def test_every_two_digit_year_is_in_century_of_predict(predict_in_database):
    table = pd.DataFrame({"x": FORMATTED_COLUMNS["two_digit_year_12_hour"], "y": INDICES})
    model = fuzzytx.dependency(table, "y", inputs="x", method="grid").model
    rows = pd.DataFrame({"x": [f"6/15/{year:02} 1:00 PM" for year in range(100)]})
    expected = model.predict(rows)["prediction"]
    np.testing.assert_allclose(predict_in_database(model, rows)["prediction"], expected, atol=1e-6)
