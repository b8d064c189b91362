"""Edge cases of tables, on every table method."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def get_score(output):
    return output.summary.get("accuracy", output.summary.get("r2_holdout"))


@pytest.fixture
def table_with_uninformative_columns(sales):
    row_indices = np.arange(len(sales))
    uninformative_columns = {
        "constant": 1,
        "empty": np.nan,
        "row": row_indices + 1,
        "order_id": 7 * row_indices[::-1] + 10,
        "note": [f"n{index}" for index in row_indices],
    }
    return sales[["price", "y", "k"]].assign(**uninformative_columns)


def test_uninformative_columns_are_excluded_and_reported(run_fit, table_with_uninformative_columns, table_command):
    output = run_fit(
        table_command,
        table_with_uninformative_columns.drop(columns="y" if "classify" in table_command else "k"),
        inputs=None,
    )
    assert output.summary["inputs"] == ["price"]
    assert all(name in output.messages for name in ("constant", "empty", "row", "order_id", "note"))


@pytest.mark.parametrize("name", ["constant", "empty", "row"])
def test_explicit_input_is_never_excluded(run_fit, table_with_uninformative_columns, table_command, name):
    flags = ["--nodes", 3] * (name == "row" and "--method" in table_command and "boosted" not in table_command)
    output = run_fit(table_command, table_with_uninformative_columns, *flags, inputs=f"price,{name}")
    assert set(output.summary["inputs"]) == {"price", name}
    assert "rules" not in table_command or output.get_table()["coverage"].min() > 0


def test_date_input_is_continuous(run_fit, run_command, sales, table_command, tmp_path):
    run_fit(table_command, sales, "--model", tmp_path / "model", inputs="day,price")
    noon_rows = sales.head(20).assign(day=sales["day"] + pd.Timedelta("12h"))
    assert not run_command(f"predict {tmp_path / 'model'}", noon_rows).get_table()["status"].str.contains("day").any()


def test_predict_imputes_invalid_cells_and_matches_columns_by_name(
    run_fit, run_command, sales, table_command, tmp_path
):
    run_fit(table_command, sales, "--model", tmp_path / "model")
    predict_command = f"predict {tmp_path / 'model'}"
    new_rows = sales.head(4).astype({"size": float})
    new_rows.loc[0, "size"] = np.nan
    new_rows.loc[1, "shop"] = "Bern"
    new_rows.loc[2, "price"] = 1e6
    predictions = run_command(predict_command, new_rows).get_table()
    assert predictions["prediction"].notna().all()
    assert list(predictions["status"][:3]) == ["missing: size", "unseen category: shop", "clamped to range: price"]
    assert (
        run_command(predict_command, new_rows.iloc[:, ::-1].assign(more=1))
        .get_table()["prediction"]
        .equals(predictions["prediction"])
    )
    assert "no column 'size'" in run_command(predict_command, new_rows.drop(columns="size"), status=1).messages


def test_singleton_class_is_trained_and_reported(run_fit, sales, classification_command):
    output = run_fit(classification_command, sales.assign(k=sales["k"].mask(sales.index == 5, "odd")))
    assert (output.summary["classes"], output.summary["not_evaluated"]) == (3, ["odd"])
    assert "'odd'" in output.messages


def test_constant_target_is_rejected(run_fit, sales, table_command):
    messages = run_fit(table_command, sales.assign(y=5, k="low"), status=1).messages
    assert ("only one class" if "classify" in table_command else "is constant") in messages


def test_too_few_rows_are_rejected(run_fit, sales, table_command):
    assert "too few rows" in run_fit(table_command, sales.head(3), status=1).messages


def test_classify_rejects_continuous_target(run_fit, sales, classification_command):
    assert "continuous" in run_fit(classification_command, sales.assign(k=sales["y"]), status=1).messages


def test_input_outlier_keeps_row_and_score(run_fit, sales, scored_command):
    output = run_fit(scored_command, sales.assign(price=sales["price"].mask(sales.index == 50, 1e12)))
    assert get_score(output) > get_score(run_fit(scored_command, sales)) - 0.05
    assert output.summary["rows"] == len(sales)


def test_target_outliers_are_reported_and_total_is_preserved(run_fit, run_command, sales, regression_command, tmp_path):
    claims = sales.assign(y=sales["y"].mask(sales.index.isin([50, 120]), 400_000))
    output = run_fit(regression_command, claims, "--model", tmp_path / "model", status=(0, 3))
    assert output.summary["rows"] == len(sales)
    assert "400000, 400000" in output.messages
    if regression_command == "dependency":
        total = run_command(f"predict {tmp_path / 'model'}", claims).get_table()["prediction"].sum()
        assert total == pytest.approx(claims["y"].sum(), rel=0.01)
        assert output.summary["r2_holdout"] < 0.1 < 0.8 < output.summary["r2_holdout_capped"]


@pytest.mark.parametrize(
    "transform",
    [lambda x: x * 1e12, lambda x: x * 1e-18, lambda x: x + 1e15, lambda x: x * 1e300, lambda x: x * 1e-300],
    ids=["huge", "tiny", "offset", "largest", "smallest"],
)
def test_score_is_invariant_to_scale_and_offset(run_fit, sales, scored_command, transform):
    transformed = sales.assign(price=transform(sales["price"]), y=transform(sales["y"]))
    assert get_score(run_fit(scored_command, transformed)) == pytest.approx(
        get_score(run_fit(scored_command, sales)), abs=0.05
    )


def test_tied_inputs_keep_score(run_fit, sales, scored_command):
    price = sales["price"].where(sales.index % 4 == 0, 1500)
    tied_table = sales.assign(price=price, y=price + sales["size"], k=np.where(price > 2000, "high", "low"))
    assert get_score(run_fit(scored_command, tied_table, inputs="price,size")) > 0.7


@pytest.mark.parametrize("case", ["outlier", "huge", "tiny", "largest", "smallest", "ties"])
def test_rules_are_robust_to_outliers_scale_and_ties(run_fit, sales, rule_command, case):
    price = sales["price"]
    y = sales["y"]
    columns = {
        "outlier": {"price": price.mask(sales.index == 50, 1e12)},
        "largest": {"y": y * 1e300},
        "smallest": {"y": y * 1e-300},
        "huge": {"price": price * 1e12, "y": y * 1e12},
        "tiny": {"price": price * 1e-18, "y": y * 1e-18},
        "ties": {"price": price.clip(lower=2200)},
    }
    rules = run_fit(rule_command, sales.assign(**columns[case]), inputs="price").get_table()
    high_rules = rules[rules["set_1"].str.contains("high")]
    assert len(high_rules)
    assert (high_rules["component"] > 1.1 * high_rules["overall"]).all()


@pytest.fixture
def noise_table(sales):
    rng = np.random.default_rng(1)
    return sales.assign(y=rng.normal(size=len(sales)), k=rng.choice(["high", "low"], len(sales)))


def test_noise_target_is_not_found(run_fit, noise_table, scored_command):
    assert run_fit(scored_command.split(" --alpha")[0], noise_table, status=3).summary["found"] is False


@pytest.mark.parametrize("repeat_count", [2, 9])
def test_duplicated_noise_is_not_found(run_fit, noise_table, scored_command, repeat_count):
    output = run_fit(scored_command.split(" --alpha")[0], pd.concat([noise_table] * repeat_count), status=3)
    assert not output.summary.get("r2_holdout") or output.summary["r2_holdout"] < 0.03
    assert (output.summary.get("accuracy") or 0) < 0.62


def test_nonnegative_target_has_nonnegative_predictions(run_fit, run_command, sales, regression_command, tmp_path):
    counts = sales.assign(y=((sales["price"] - 2000).clip(0) * (sales["size"] - 15).clip(0) // 100))
    run_fit(
        regression_command,
        counts,
        "--model",
        tmp_path / "model",
        *["--degree", 1] * (regression_command not in ("dependency", "mfad --method boosted")),
    )
    predictions = run_command(f"predict {tmp_path / 'model'}", counts, "--explain").get_table()
    assert predictions["prediction"].min() == 0
    np.testing.assert_allclose(
        predictions.filter(like="contribution_").sum(axis=1), predictions["prediction"], atol=1e-7
    )


def test_predict_reports_unseen_categories_and_missing_columns(run_fit, run_command, sales, table_command, tmp_path):
    run_fit(table_command, sales, "--model", tmp_path / "model")
    new_rows = sales.assign(shop=sales["shop"].mask(sales.index < 17, "Bern"), size=np.nan)
    messages = run_command(f"predict {tmp_path / 'model'}", new_rows).messages
    assert "'shop': 17 rows of 210 with a value that training never saw, such as 'Bern'" in messages
    assert "'size': blank in 210 rows" in messages


def test_model_stores_missing_value_markers(run_fit, run_command, sales, table_command, tmp_path):
    with_markers = sales.assign(price=sales["price"].mask(sales.index % 9 == 0, -200))
    run_fit(table_command, with_markers, "--na=-200", "--model", tmp_path / "model")
    from_file = run_command(f"predict {tmp_path / 'model'}", with_markers).get_table()
    assert from_file["status"][0] == "missing: price"
    from_frame = fuzzytx.load(tmp_path / "model").predict(with_markers)
    assert from_frame["prediction"].tolist() == pytest.approx(from_file["prediction"].tolist())


def test_empty_rule_set_keeps_saved_model_and_suggests_threshold(run_fit, sales, noise_table, rule_command, tmp_path):
    run_fit(rule_command, sales, "--model", tmp_path / "model")
    original_bytes = (tmp_path / "model").read_bytes()
    assert (
        "Lower --min-support from 1 to"
        in run_fit(rule_command, noise_table, "--min-support", 1, "--model", tmp_path / "model").messages
    )
    assert (tmp_path / "model").read_bytes() == original_bytes


def test_empty_rule_set_reports_nearest_miss(run_fit, noise_table, rule_command):
    output = run_fit(rule_command, noise_table, "--min-support", 1)
    assert output.tables["rules"] == []
    assert "nearest miss: IF" in output.messages
