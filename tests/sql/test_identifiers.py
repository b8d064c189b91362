import numpy as np
import pandas as pd
import pytest

import fuzzytx

LONG_NAME = "é" * 32  # 64 bytes in UTF-8.


def fit_classifier(labels):
    x = np.linspace(0, 1, 90, endpoint=False)
    table = pd.DataFrame({"x": x, "y": np.array(labels)[(x * len(labels)).astype(int)]})
    return fuzzytx.classify(table, "y", method="grid").model


def make_regression_table(names):
    table = pd.DataFrame(np.random.default_rng(0).random((200, len(names))), columns=names)
    return table.assign(y=table.sum(axis=1))


@pytest.mark.parametrize("dialect", [None, "duckdb", "sqlite"])
def test_labels_that_differ_only_in_case_are_rejected(dialect):
    with pytest.raises(fuzzytx.FuzzytxError, match="'p_A' and 'p_a' differ only in case"):
        fuzzytx.to_sql(fit_classifier(["a", "A", "b"]), dialect=dialect)


def test_postgres_distinguishes_labels_by_case(postgres):
    postgres.execute("CREATE TABLE data AS SELECT 0.5 AS x")
    cursor = postgres.execute(fuzzytx.to_sql(fit_classifier(["a", "A", "b"]), dialect="postgres"))
    assert [column.name for column in cursor.description] == ["prediction", "p_A", "p_a", "p_b"]


def test_long_label_is_rejected_only_for_postgres():
    model = fit_classifier(["a", LONG_NAME[1:]])
    assert f"p_{LONG_NAME[1:]}" in fuzzytx.to_sql(model)
    with pytest.raises(fuzzytx.FuzzytxError, match=r"at most 63 bytes.*has 64"):
        fuzzytx.to_sql(model, dialect="postgres")


@pytest.mark.parametrize(
    ("names", "dialect", "message"),
    [
        (["x", "X"], None, "differ only in case"),
        (["x", "Y"], "duckdb", "differ only in case"),
        ([f"{LONG_NAME}1", f"{LONG_NAME}2"], "postgres", "first 63 bytes"),
    ],
    ids=["two_inputs", "input_and_target", "common_prefix"],
)
def test_ambiguous_input_names_are_rejected(names, dialect, message):
    model = fuzzytx.dependency(make_regression_table(names), "y", inputs=names, method="grid").model
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        fuzzytx.to_sql(model, dialect=dialect)


@pytest.mark.parametrize("names", [[LONG_NAME, "x"], ["ä", "Ä"]], ids=["long", "non_ascii_case"])
def test_unambiguous_input_names_are_accepted(names, predict_in_database):
    table = make_regression_table(names)
    model = fuzzytx.dependency(table, "y", inputs=names, method="grid").model
    np.testing.assert_allclose(predict_in_database(model, table)["prediction"], model.predict(table)["prediction"])
