"""Column types, collations and session settings that change a value's text in a database."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx

ICU_COLLATION = "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"


@pytest.fixture
def score_column(request):
    """A function that stores SQL `literals` in the column x of `sql_type`, and returns the query's predictions."""

    def run_query(engine, model, sql_type, literals, setup_statements=()):
        statements = [
            *setup_statements,
            f"CREATE TABLE data (x {sql_type})",
            *(f"INSERT INTO data VALUES ({literal})" for literal in literals),
            fuzzytx.to_sql(model, dialect=engine),
        ]

        def execute_statements(connection):
            for statement in statements:
                cursor = connection.execute(statement)
            return [row[0] for row in cursor.fetchall()]

        if engine == "postgres":
            return execute_statements(request.getfixturevalue("postgres"))
        with closing(duckdb.connect() if engine == "duckdb" else sqlite3.connect(":memory:")) as connection:
            return execute_statements(connection)

    return run_query


def fit_category_model(categories):
    codes = np.arange(20 * len(categories)) % len(categories)
    table = pd.DataFrame({"x": pd.Series(categories)[codes].to_numpy(), "y": 100.0 * codes**2})
    return fuzzytx.dependency(table, "y", inputs="x", categorical="x", method="grid").model


def fit_trend_model(x):
    return fuzzytx.dependency(pd.DataFrame({"x": x, "y": np.arange(len(x))}), "y", inputs="x", method="grid").model


def predict_values(model, values):
    return pytest.approx(model.predict(pd.DataFrame({"x": values}))["prediction"].tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("engine", "sql_type"),
    [("duckdb", "NUMERIC(10, 2)"), ("sqlite", "NUMERIC"), ("postgres", "NUMERIC(10, 2)"), ("postgres", "MONEY")],
)
@pytest.mark.parametrize(
    "categories",
    [[0, 1, 10, -200], [0.5, 1.25, 100.0], ["0.50", "1.25", "100.00"], list(range(150))],
    ids=["integers", "floats", "padded_text", "joined"],
)
def test_decimal_column_matches_category_by_value(score_column, engine, sql_type, categories):
    model = fit_category_model(categories)
    assert score_column(engine, model, sql_type, [*categories, 7777]) == predict_values(model, [*categories, 7777])


@pytest.mark.parametrize("engine", ["duckdb", "sqlite", "postgres"])
def test_text_column_matches_numeric_category_verbatim(score_column, engine):
    model = fit_category_model(["1.1", "1.10", "2.50", "7"])
    texts = ["1.1", "1.10", "2.50", "2.5", "7.00"]
    assert score_column(engine, model, "TEXT", map(repr, texts)) == predict_values(model, texts)


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_single_precision_category_matches_predict(score_column, engine):
    values = np.array([0.1, 1.1, 2.5], np.float32)
    model = fit_category_model(values)
    assert score_column(engine, model, "REAL", values) == predict_values(model, values)


@pytest.mark.parametrize("engine", ["duckdb", "sqlite", "postgres"])
def test_long_integer_categories_remain_distinct(score_column, engine):
    codes = [2**60, 2**60 + 1, 2**60 + 2]
    model = fit_category_model(codes)
    assert score_column(engine, model, "BIGINT", codes) == predict_values(model, codes)


@pytest.mark.parametrize(
    ("engine", "sql_type", "setup_statements"),
    [
        ("duckdb", "VARCHAR COLLATE NOCASE", []),
        ("duckdb", "VARCHAR COLLATE NOACCENT", []),
        ("duckdb", "VARCHAR", ["SET default_collation = 'nocase'"]),
        ("duckdb", "ENUM ('a', 'A', 'á', 'b', 'B')", []),
        ("sqlite", "TEXT COLLATE NOCASE", []),
        ("postgres", "TEXT COLLATE nocase", [ICU_COLLATION]),
        ("postgres", "letter", ["CREATE TYPE letter AS ENUM ('a', 'A', 'á', 'b', 'B')"]),
        ("postgres", "CHAR(5)", []),
    ],
)
@pytest.mark.parametrize("filler_count", [0, 120], ids=["case_expression", "join"])
def test_category_is_independent_of_collation(score_column, engine, sql_type, setup_statements, filler_count):
    model = fit_category_model(["a", "A", "á", "b", *(f"c{k}" for k in range(filler_count))])
    texts = ["a", "A", "á", "b", "B"]
    assert score_column(engine, model, sql_type, map(repr, texts), setup_statements) == predict_values(model, texts)


@pytest.mark.parametrize(
    ("engine", "sql_type", "setup_statements"),
    [
        ("duckdb", "ENUM ('5', '40', 'n/a')", []),
        ("postgres", "size", ["CREATE TYPE size AS ENUM ('5', '40', 'n/a')"]),
        ("postgres", "size", ["CREATE DOMAIN size AS TEXT"]),
        ("postgres", "TEXT COLLATE nocase", [ICU_COLLATION]),
    ],
)
def test_text_like_type_is_parsed_as_number(score_column, engine, sql_type, setup_statements):
    model = fit_trend_model(np.arange(100.0))
    actual = score_column(engine, model, sql_type, ["'5'", "'40'", "'n/a'"], setup_statements)
    assert actual == predict_values(model, [5, 40, np.nan])


@pytest.mark.parametrize("sql_type", ["MONEY", "price", "NUMERIC(10, 2)"])
def test_money_is_number(score_column, sql_type):
    model = fit_trend_model(np.linspace(-3000, 3000, 100))
    amounts = [1234.5, -2000, 0.25]
    actual = score_column("postgres", model, sql_type, amounts, ["CREATE DOMAIN price AS MONEY"])
    assert actual == predict_values(model, amounts)


@pytest.mark.parametrize("date_style", ["ISO", "SQL, DMY", "SQL, MDY", "German", "Postgres"])
@pytest.mark.parametrize("sql_type", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_timestamp_is_independent_of_date_style(score_column, date_style, sql_type):
    timezone = "America/New_York" if sql_type == "TIMESTAMPTZ" else None
    times = pd.date_range("2021-01-02", periods=100, freq="3D" if sql_type == "DATE" else "77h", tz=timezone)
    model = fit_trend_model(times)
    settings = [f"SET DateStyle = '{date_style}'", "SET TimeZone = 'Asia/Kolkata'"]
    actual = score_column("postgres", model, sql_type, [f"'{time}'" for time in times[::9]], settings)
    assert actual == predict_values(model, times[::9])


@pytest.mark.parametrize(("engine", "setup_statements"), [("duckdb", []), ("postgres", ["SET DateStyle = 'German'"])])
def test_timestamp_category_matches_predict(score_column, engine, setup_statements):
    times = pd.date_range("2021-01-02", periods=3, freq="12h")
    model = fit_category_model(times)
    actual = score_column(engine, model, "TIMESTAMP", [f"'{time}'" for time in times], setup_statements)
    assert actual == predict_values(model, times)


@pytest.mark.parametrize(
    ("engine", "setup_statements"),
    [("duckdb", []), ("postgres", []), ("postgres", ["SET IntervalStyle = 'iso_8601'"])],
)
@pytest.mark.parametrize(
    ("sql_type", "seconds_by_text"),
    [
        ("INTERVAL", {"54:05:03": 194_703, "2 days": 172_800, "1 day -01:00:00.5": 82_799.5, "-00:30:00": -1800}),
        ("TIME", {"06:05:03": 21_903}),
    ],
    ids=["interval", "time"],
)
def test_native_duration_is_seconds(score_column, engine, setup_statements, sql_type, seconds_by_text):
    model = fit_trend_model([f"{hours}:00:00" for hours in range(-5, 95)])
    actual = score_column(engine, model, sql_type, map(repr, seconds_by_text), setup_statements)
    assert actual == predict_values(model, list(seconds_by_text.values()))
