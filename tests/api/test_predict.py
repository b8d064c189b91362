import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


@pytest.fixture(scope="module")
def model(mixed_table):
    return fuzzytx.dependency(mixed_table, "y", ignore="k").model


@pytest.mark.parametrize("method", ["auto", "grid"])
@pytest.mark.parametrize("target", ["y", "k", "flag"])
def test_contributions_sum_to_score(mixed_table, novel_rows, method, target):
    fit = fuzzytx.dependency if target == "y" else fuzzytx.classify
    predictions = fit(
        mixed_table, target, inputs=["a", 'b"q', "shop"] + ["y"] * (target == "flag"), method=method
    ).model.predict(novel_rows, explain=True)
    max_probability = predictions.filter(regex="^p_").max(axis=1)
    probability = predictions["p_True"] if target == "flag" else max_probability
    expected = predictions["prediction"] if target == "y" else np.log(probability / (1 - probability))
    np.testing.assert_allclose(predictions.filter(like="contribution_").sum(axis=1), expected, atol=1e-7)


def test_out_of_range_unseen_and_missing_values_are_predicted_and_flagged(model, novel_rows):
    predictions = model.predict(novel_rows, explain=True)
    assert predictions["status"][[1, 3, 5, 7]].tolist() == [
        "ok",
        "clamped to range: a",
        "unseen category: shop",
        'missing: b"q',
    ]
    # An unseen category takes the mean, which is rounded as every component is.
    rounding = model.predictor.score_scale * model.predictor.quantization_step * len(model.predictor.terms) ** 0.5
    assert abs(predictions["contribution_shop"][5]) < rounding < abs(predictions["contribution_shop"][1]) / 20
    single_row_predictions = pd.concat([model.predict(novel_rows[k : k + 1]) for k in range(12)])
    np.testing.assert_allclose(single_row_predictions["prediction"], predictions["prediction"][:12], atol=1e-9)


def test_columns_are_matched_by_name(model, mixed_table):
    renamed = mixed_table.iloc[:, ::-1].rename(columns=str.upper).assign(prediction="mine")
    table = fuzzytx.predict(model, renamed).table
    np.testing.assert_array_equal(table["fuzzytx_prediction"], model.predict(mixed_table)["prediction"])
    assert list(table)[: renamed.shape[1]] == list(renamed)
    with pytest.raises(FuzzytxError, match="no column 'shop'"):
        model.predict(mixed_table.drop(columns="shop"))


def test_text_columns_give_same_predictions(model, mixed_table):
    pd.testing.assert_frame_equal(model.predict(mixed_table.astype(str)), model.predict(mixed_table))


def test_predict_accepts_dictionaries(model, mixed_table):
    expected = model.predict(mixed_table[1:3])["prediction"].tolist()
    for rows in (mixed_table[1:3].to_dict("list"), mixed_table[1:3].to_dict("records")):
        assert fuzzytx.predict(model, rows).table["prediction"].tolist() == pytest.approx(expected)
    assert model.predict(mixed_table.iloc[1].to_dict())["prediction"][0] == pytest.approx(expected[0])
    with pytest.raises(FuzzytxError, match="must be a DataFrame"):
        model.predict(np.zeros((2, 2)))


@pytest.mark.parametrize("dtype", ["date32[pyarrow]", "timestamp[s][pyarrow]", "period[D]", "category", "str"])
def test_prediction_is_invariant_to_date_dtype(dtype):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100), "y": np.sin(np.arange(100) / 9)})
    typed = table.astype({"day": dtype})
    model = fuzzytx.dependency(table if dtype == "category" else typed, "y").model
    pd.testing.assert_frame_equal(model.predict(typed), model.predict(table))
    np.testing.assert_allclose(model.predict(typed)["prediction"], table["y"], atol=0.3)


def test_training_century_and_date_order_take_precedence():
    days = pd.date_range("1925-01-13", "1965-01-13", periods=300).normalize()
    model = fuzzytx.dependency(pd.DataFrame({"born": days.strftime("%d/%m/%y"), "y": days.year}), "y").model
    new = pd.DataFrame({"born": [f"{month:02}/01/26" for month in range(1, 7)]})
    np.testing.assert_allclose(model.predict(new)["prediction"], 1926, atol=1)


def test_fractions_in_percentage_column_are_rejected():
    table = pd.DataFrame({"rate": [f"{k % 40}%" for k in range(200)], "y": np.arange(200) % 40})
    with pytest.raises(FuzzytxError, match="percent"):
        fuzzytx.dependency(table, "y").model.predict(pd.DataFrame({"rate": [0.12, 0.3]}))


def test_empty_table_gives_empty_predictions(model, mixed_table):
    assert model.predict(mixed_table[:0], explain=True)["prediction"].tolist() == []


@pytest.mark.parametrize(
    ("training_values", "new_values", "message"),
    [
        ([k / 60 for k in range(60)], ["0.9%"], "held fractions in training"),
        ([f"${k}.50" for k in range(60)], ["€10"], r"was in \$ before"),
        (
            pd.date_range("2023-01-01", periods=60).strftime("%d/%m/%Y"),
            ["03/04/2023", "03/25/2023"],
            "a few dates now match only",
        ),
    ],
)
def test_changed_unit_or_date_order_is_rejected(training_values, new_values, message):
    model = fuzzytx.dependency(pd.DataFrame({"x": training_values, "y": np.arange(60.0)}), "y").model
    with pytest.raises(FuzzytxError, match=message):
        model.predict({"x": new_values})


def test_bytes_categories_match_at_prediction():
    table = pd.DataFrame({"x": [b"a", b"b"] * 30, "y": [1.0, 5.0] * 30})
    assert set(fuzzytx.dependency(table, "y").model.predict(table)["status"]) == {"ok"}


def test_predictions_and_out_of_fold_scores_preserve_index(model, mixed_table):
    rows = mixed_table.set_axis(np.arange(len(mixed_table))[::-1] // 2)
    pd.testing.assert_index_equal(fuzzytx.predict(model, rows).table.index, rows.index)
    pd.testing.assert_index_equal(fuzzytx.dependency(rows, "y", inputs="a", scores=True).scores().index, rows.index)


def test_headline_names_prefixed_status_column():
    table = pd.DataFrame({"x": range(50), "y": range(50)})
    model = fuzzytx.dependency(table, "y", inputs="x", method="grid").model
    result = fuzzytx.predict(model, pd.DataFrame({"x": [1.0, None], "Status": "open"}))
    assert "See `fuzzytx_status` in 1 row" in result.headline and "fuzzytx_status" in result.table
