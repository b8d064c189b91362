"""`predict` with a series model, on rows that have actual values."""

import numpy as np
import pytest

import fuzzytx

MESSAGE = "do not use the actual values in 12 rows after the model's origin, 2024-05-17."


@pytest.fixture(scope="module")
def sales(constant_sales):
    return constant_sales.assign(revenue=500.0)


def fit_model(sales, target="units"):
    return fuzzytx.forecast(sales[sales["day"] <= "2024-05-17"], target, 2, by=["store", "item"]).model


def test_newer_actuals_are_in_the_headline_and_a_notice(sales, caplog):
    headline = fuzzytx.predict(fit_model(sales), sales).headline
    assert MESSAGE in headline
    assert MESSAGE in caplog.text
    assert "run `forecast` again" in headline


def test_older_or_blank_actuals_are_not_mentioned(sales, caplog):
    table = sales.assign(units=np.where(sales["day"] <= "2024-05-17", 100, np.nan))
    assert "actual" not in fuzzytx.predict(fit_model(sales), table).headline + caplog.text


@pytest.mark.parametrize("target", ["units", "units,revenue"])
def test_command_line_warns_about_newer_actuals(cli, sales, tmp_path, target):
    fit_model(sales, target).save(tmp_path / "model")
    sales.assign(target="units").to_csv(tmp_path / "rows.csv", index=False)
    assert MESSAGE in " ".join(cli("predict", "model", "rows.csv")[1].split())


@pytest.mark.parametrize(
    "predict", [fuzzytx.predict, lambda model, rows: model.predict(rows)], ids=["function", "method"]
)
def test_newer_actuals_give_one_notice(sales, caplog, predict):
    predict(fit_model(sales), sales)
    assert caplog.text.count(MESSAGE) == 1


def test_model_predict_is_silent_without_newer_actuals(sales, caplog):
    fit_model(sales).predict(sales.drop(columns="units"))
    assert "actual" not in caplog.text
