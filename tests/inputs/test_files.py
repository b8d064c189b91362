"""Each common variant of a file gives the result of the clean CSV, or an error that names the cause."""

import functools
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest


def format_csv(table, **keywords):
    return table.to_csv(index=False, **keywords)


def write_to_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def format_with_units_row(table):
    header, _, body = format_csv(table).partition("\n")
    return f"{header}\n,(EUR),(kg),,(EUR),\n{body}"


def format_arff(table):
    attribute_types = ["date yyyy-MM-dd", "numeric", "integer", "string", "real", "{high,low}"]
    header = "".join(f"@attribute {name} {type_name}\n" for name, type_name in zip(table, attribute_types, strict=True))
    return f"% sales\n@relation sales\n{header}@data\n{format_csv(table, header=False)}"


FILE_VARIANTS = {
    "titles and comments": lambda table: f"Sales report\n# exported nightly\n\n{format_csv(table)}\n\n",
    "empty trailing columns": lambda table: format_csv(table).replace("\n", ",,\n"),
    "footer": lambda table: f"{format_csv(table)}\nSource: the shop's own tills\n",
    "totals": lambda table: (
        f"{format_csv(table)}Total,{table['price'].sum():.2f},{table['size'].sum()},,{table['y'].sum():.2f},\n"
    ),
    "units": format_with_units_row,
    "ARFF": format_arff,
    "decimal commas in cp1252": lambda table: format_csv(table, sep=";", decimal=",", lineterminator="\r\n").encode(
        "cp1252"
    ),
    "tabs in UTF-16": lambda table: format_csv(table, sep="\t").encode("utf-16"),
    "unit symbols and thousands separators": lambda table: format_csv(
        table.assign(
            price=table["price"].map("${:,.2f}".format),
            size=table["size"].map("{}%".format),
            y=table["y"].map("{:,}".format),
        )
    ),
    "padded and decomposed text": lambda table: format_csv(
        table.assign(
            shop=[
                unicodedata.normalize("NFD", f"{label} ") if index % 3 else label
                for index, label in enumerate(table["shop"])
            ],
            k=[label if index % 9 != 4 else f" {label.upper()}" for index, label in enumerate(table["k"])],
        )
    ),
    "workbook": lambda table: write_to_bytes(lambda file: table.to_excel(file, index=False)),
    "Parquet": lambda table: write_to_bytes(table.to_parquet),
    "JSON Lines": lambda table: table.astype({"day": str}).to_json(orient="records", lines=True),
    "day first": lambda table: format_csv(table, date_format="%d.%m.%Y"),
    "month first": lambda table: format_csv(table, date_format="%m/%d/%Y"),
}


@pytest.fixture(scope="module")
def fit_clean_csv(run_fit, sales):
    return functools.cache(lambda command: run_fit(command, sales))


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_fits_like_clean_csv(run_fit, fit_clean_csv, sales, fit_command, variant):
    assert run_fit(fit_command, FILE_VARIANTS[variant](sales)).tables == fit_clean_csv(fit_command).tables


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_matches_clean_csv_in_inspect_ranking_and_predict(run_command, run_fit, sales, variant, tmp_path):
    content = FILE_VARIANTS[variant](sales)
    profiles = [
        run_command("inspect", data).get_table()[["name", "kind", "missing", "mean"]] for data in (content, sales)
    ]
    pd.testing.assert_frame_equal(*profiles)
    assert run_command("dependency --ignore k", content).tables == run_command("dependency --ignore k", sales).tables
    run_fit("dependency", sales, "--model", tmp_path / "model", inputs="day,price,size,shop")
    predictions = [run_command(f"predict {tmp_path / 'model'}", data).get_table() for data in (content, sales)]
    pd.testing.assert_frame_equal(*(table[["prediction", "status"]] for table in predictions))


@pytest.mark.parametrize(("variant", "expected_text"), [("footer", "footer"), ("totals", "totals"), ("units", "units")])
def test_skipped_row_is_reported(run_fit, sales, fit_command, variant, expected_text):
    assert expected_text in run_fit(fit_command, FILE_VARIANTS[variant](sales)).messages


def test_column_names_ignore_case_and_padding_and_typo_gets_suggestion(
    run_fit, run_command, fit_clean_csv, sales, fit_command
):
    assert run_fit(fit_command, sales.rename(columns=lambda name: f" {name.upper()}")).summary["rows"] == len(sales)
    flags = ["--horizon", 1] * fit_command.startswith("forecast")
    assert "did you mean 'price'" in run_command(fit_command, sales, "--target", "prize", *flags, status=1).messages


def test_headerless_file_gets_numbered_columns(run_command, sales, fit_command):
    flags = ["--horizon", 1] if fit_command.startswith(("forecast", "seasonal")) else ["--inputs", "c2"]
    output = run_command(
        fit_command, format_csv(sales, header=False), "--target", "c6" if "classify" in fit_command else "c5", *flags
    )
    assert output.summary["rows"] == len(sales)
    assert "no header" in output.messages


def test_ambiguous_decimal_separator_is_rejected(run_fit, sales, fit_command):
    integer_table = sales.assign(price=sales["price"].map("{:,.0f}".format), y=sales["y"].map("{:,.0f}".format))
    assert "--decimal" in run_fit(fit_command, format_csv(integer_table, sep=";"), status=1).messages
    assert run_fit(fit_command, format_csv(integer_table, sep=";"), "--decimal", ".").summary["rows"] == len(sales)


def test_unparseable_values_infinities_and_sentinels_are_missing(run_fit, sales, fit_command):
    markers = ["n.d.", "NA", "?", ".", "***", "inf", "-200"]
    with_markers = sales.astype(object)
    with_missing = sales.copy()
    for name, start in [("price", 20), ("y", 30)]:
        with_markers.loc[start : start + 6, name] = markers
        with_missing.loc[start : start + 6, name] = np.nan
    output = run_fit(fit_command, format_csv(with_markers.assign(day=sales["day"])), "--na=-200")
    assert output.tables == run_fit(fit_command, with_missing).tables
    assert "line 22" in output.messages or "line 32" in output.messages


def test_rows_without_target_are_dropped_and_counted(run_fit, sales, table_command):
    with_missing = sales.assign(y=sales["y"].mask(sales.index < 7), k=sales["k"].mask(sales.index < 7))
    output = run_fit(table_command, with_missing)
    assert (output.summary["rows"], output.summary["rows_without_target"]) == (len(sales) - 7, 7)
    assert "7 rows with no value" in output.messages


def test_na_none_and_leading_zeros_are_text_categories(run_fit, run_command, sales, table_command, tmp_path):
    for labels in (["NA", "None", "EU"], ["007", "07", "7"]):
        coded_table = sales.assign(shop=np.resize(labels, len(sales)))
        run_fit(table_command, coded_table, "--model", tmp_path / "model")
        predictions = run_command(f"predict {tmp_path / 'model'}", coded_table).get_table()
        assert list(predictions["shop"]) == list(coded_table["shop"])
        assert not predictions["status"].str.contains("shop").any()


def test_series_keys_are_preserved_and_formulas_are_escaped(run_fit, sales, series_command, tmp_path):
    keys = ["007", "7", "a", "A", "=1+1", "-5"]
    panel = pd.concat([sales.head(70).assign(key=key) for key in keys])
    assert set(run_fit(series_command, panel, "--by", "key", "-o", tmp_path / "out.csv").get_table()["key"]) == set(
        keys
    )
    assert set(pd.read_csv(tmp_path / "out.csv", dtype=str)["key"]) == {*keys, "'=1+1"} - {"=1+1"}


def test_ambiguous_date_order_is_rejected(run_fit, sales, fit_command):
    days = [f"{day:02}/{month:02}/2023" for month in (1, 2, 3, 7, 12) for day in (1, 2, 4, 9, 11, 12)]
    irregular_table = sales.head(len(days)).assign(day=days)
    assert "--date-format" in run_fit(fit_command, irregular_table, status=1, inputs="day,price").messages


def test_predict_uses_training_date_order(run_fit, run_command, sales, fit_command, tmp_path):
    # A model parses only the columns that it uses, so the target needs a trend.
    sales = sales.assign(y=sales["y"] + 30 * sales.index)
    run_fit(fit_command, FILE_VARIANTS["day first"](sales), "--model", tmp_path / "model", inputs="day,price")
    new_row = sales.head(1).assign(day=pd.Timestamp("2023-08-03"))
    day_first_output = run_command(f"predict {tmp_path / 'model'}", FILE_VARIANTS["day first"](new_row))
    iso_output = run_command(f"predict {tmp_path / 'model'}", new_row)
    assert day_first_output.get_table()["prediction"][0] == iso_output.get_table()["prediction"][0]
    assert "seen before" in day_first_output.messages


def test_time_is_assembled_from_several_columns(run_fit, fit_clean_csv, sales, series_command):
    split_table = sales.assign(year=sales["day"].dt.year, month=sales["day"].dt.month, day=sales["day"].dt.day)
    output = run_fit(series_command, split_table, "--time", "year,month,day")
    assert (
        output.get_table("forecast")
        .rename(columns={"time": "day"})
        .equals(fit_clean_csv(series_command).get_table("forecast"))
    )


def test_truncated_file_error_has_line_number(run_fit, sales, fit_command):
    assert "line 211" in run_fit(fit_command, format_csv(sales)[:-25], status=1).messages


def test_prediction_is_invariant_to_time_zone(run_fit, run_command, sales, table_command, tmp_path):
    original = sales.assign(day=pd.date_range("2023-01-02", periods=len(sales), freq="5h", tz="-05:00"))
    run_fit(table_command, original, "--model", tmp_path / "model", inputs="day,price")
    converted = original.assign(day=original["day"].dt.tz_convert("+09:00"))
    expected = run_command(f"predict {tmp_path / 'model'}", original).get_table().drop(columns="day")
    actual = run_command(f"predict {tmp_path / 'model'}", converted).get_table().drop(columns="day")
    pd.testing.assert_frame_equal(actual, expected)


def test_booleans_equal_one_and_zero(run_fit, run_command, sales, table_command, tmp_path):
    boolean_table = sales.assign(shop=sales["shop"] == "Genève", k=sales["k"] == "high")
    run_fit(table_command, boolean_table, "--model", tmp_path / "model")
    expected = run_command(f"predict {tmp_path / 'model'}", boolean_table)
    actual = run_command(f"predict {tmp_path / 'model'}", boolean_table.astype({"shop": float, "k": int}))
    assert actual.summary == expected.summary
    assert actual.get_table()["prediction"].equals(expected.get_table()["prediction"])


def test_predict_rejects_fractions_after_training_on_percentages(run_fit, run_command, sales, table_command, tmp_path):
    run_fit(table_command, FILE_VARIANTS["unit symbols and thousands separators"](sales), "--model", tmp_path / "model")
    assert (
        "percent"
        in run_command(f"predict {tmp_path / 'model'}", sales.assign(size=sales["size"] / 100), status=1).messages
    )
