import dataclasses

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx

GRID_INPUTS = ["a", 'b"q', "shop"]
FIT_FUNCTIONS = {
    "regression": lambda table: fuzzytx.dependency(table, "y", ignore="k", max_order=2),
    "multiclass": lambda table: fuzzytx.classify(table, "k", ignore="y", max_terms=4),
    "binary_with_pca": lambda table: fuzzytx.classify(table, "flag", ignore="k", pca=3),
    "exposure": lambda table: fuzzytx.dependency(
        table.assign(y=table["y"].abs()), "y", ignore="k", exposure='b"q', max_terms=3
    ),
    "degree_one_grid": lambda table: fuzzytx.dependency(
        table, "y", inputs=GRID_INPUTS, method="grid", degree=1, basis="bspline"
    ),
    "classification_grid": lambda table: fuzzytx.classify(table, "k", inputs=GRID_INPUTS, method="grid", basis="pulse"),
    "mfc": lambda table: fuzzytx.classify(table, "k", inputs=GRID_INPUTS, method="mfc"),
}


@pytest.fixture(scope="module", params=FIT_FUNCTIONS)
def model(request, mixed_table):
    return FIT_FUNCTIONS[request.param](mixed_table).model


def test_query_matches_predict(model, novel_rows, predict_in_database):
    expected = pd.concat([novel_rows["y"], model.predict(novel_rows).drop(columns="status")], axis=1)
    actual = predict_in_database(model, novel_rows, 'my "rows"', keep=["y"])
    pd.testing.assert_frame_equal(actual.astype(expected.dtypes), expected, rtol=1e-8, atol=1e-8)


def test_query_reads_only_used_columns(mixed_table, predict_in_database):
    model = fuzzytx.dependency(mixed_table.assign(y=mixed_table['b"q'] ** 2), "y", ignore="k", max_terms=1).model
    np.testing.assert_allclose(
        predict_in_database(model, mixed_table[['b"q']])["prediction"],
        model.predict(mixed_table)["prediction"],
        atol=1e-9,
    )


def test_model_without_terms_predicts_intercept(predict_in_database):
    table = pd.DataFrame({"x": [0, 1] * 20, "y": [0, 0, 1, 1] * 10})
    model = fuzzytx.dependency(table, "y").model
    assert not len(model.predictor.terms)
    np.testing.assert_allclose(predict_in_database(model, table)["prediction"], model.predict(table)["prediction"])


def test_high_cardinality_category_uses_join(predict_in_database):
    rng = np.random.default_rng(0)
    codes = np.arange(6000) % 1200
    x = rng.random(6000)
    table = pd.DataFrame(
        {"code": [f"c{code}" for code in codes], "x": x, "y": rng.normal(size=1200)[codes] * (x > 0.3)}
    )
    model = fuzzytx.dependency(table, "y", folds=2).model
    rows = table[:30].replace({"c1": "new", "c2": None})
    query = fuzzytx.to_sql(model)
    assert "fx_codes" in query
    assert "fx_levels" in query
    np.testing.assert_allclose(
        predict_in_database(model, rows)["prediction"], model.predict(rows)["prediction"], atol=1e-8
    )


def test_memory_is_not_proportional_to_rows_times_terms(crisp_table):
    model = fuzzytx.dependency(crisp_table, "y", ignore="k").model
    rows = pd.concat([crisp_table] * 10)
    with duckdb.connect(config={"memory_limit": "100MB", "temp_directory": "", "threads": 1}) as connection:
        connection.register("data", rows)
        actual = connection.execute(fuzzytx.to_sql(model)).df()
    assert len(rows) * model.summary["terms"] > 10_000_000
    np.testing.assert_allclose(actual["prediction"], model.predict(rows)["prediction"], atol=1e-8)


@pytest.mark.parametrize("command", ["dependency", "classify"])
def test_saved_tree_ensemble_matches_predict(crisp_table, tmp_path, command, predict_in_database):
    result = getattr(fuzzytx, command)(
        crisp_table[:1500], "y" if command == "dependency" else "k", inputs=list(crisp_table)[:-2], folds=2
    )
    result.model.save(tmp_path / "model")
    model = fuzzytx.load(tmp_path / "model")
    rows = crisp_table[1500:1530].copy()
    assert {len(mapper.columns) for mapper in model.predictor.tree_ensemble.bin_mappers} == {1, 2}
    rows.loc[1500:1505, "shop"] = "new"
    rows.loc[1504:1509, "item"] = None
    rows.loc[1508:1513, "b"] = np.nan
    expected = result.model.predict(rows).drop(columns="status").reset_index(drop=True)
    pd.testing.assert_frame_equal(
        predict_in_database(model, rows).astype(expected.dtypes), expected, rtol=1e-8, atol=1e-8
    )


def test_passthrough_columns_preserve_row_order_and_predictions(predict_in_database):
    table = pd.DataFrame({"r": np.arange(50.0)[::-1], "prediction": -1.0, "y": np.arange(50.0)})
    model = fuzzytx.dependency(table, "y", inputs="r", method="grid").model
    actual = predict_in_database(model, table, keep=["r", "prediction"])
    assert list(actual) == ["r", "prediction", "fuzzytx_prediction"]
    np.testing.assert_allclose(actual["fuzzytx_prediction"], model.predict(table[["r"]])["prediction"])


@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, 0), (-1.5, 2)], ids=str)
def test_prediction_is_clipped_to_bounds(predict_in_database, bounds):
    table = pd.DataFrame({"x": np.linspace(0, 1, 50), "y": np.linspace(-5, 5, 50)})
    model = fuzzytx.dependency(table, "y", inputs="x", method="grid").model
    expected = model.predict(table)["prediction"].clip(*bounds)
    actual = predict_in_database(dataclasses.replace(model, prediction_bounds=bounds), table)["prediction"]
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("positive_index", [0, 1])
def test_cutoff_decides_predicted_label(predict_in_database, positive_index):
    x = np.random.default_rng(0).random(300)
    table = pd.DataFrame({"x": x, "y": np.where(x > 0.5, "high", "low")})
    model = fuzzytx.classify(table, "y", method="grid", nodes=3).model
    model = dataclasses.replace(model, cutoff=0.2, positive_index=positive_index)
    expected = model.predict(table)
    assert expected["prediction"].eq(model.labels[positive_index]).mean() > 0.6
    assert predict_in_database(model, table)["prediction"].tolist() == expected["prediction"].tolist()


def test_negative_or_missing_exposure_has_no_prediction(mixed_table, predict_in_database):
    model = FIT_FUNCTIONS["exposure"](mixed_table).model
    rows = mixed_table.head(4).assign(**{'b"q': [-1, np.nan, 0, 2]})
    actual = predict_in_database(model, rows)["prediction"].astype(float)
    assert actual.isna().tolist() == [True, True, False, False]
    np.testing.assert_allclose(actual[1:], model.predict(rows[1:])["prediction"], atol=1e-8)
