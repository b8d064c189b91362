"""`dependency` end to end: drivers, scores, input selection and argument validation."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError, UsageError

METHODS = ["auto", "grid", "fad"]


def make_uniform_table(row_count, column_count, seed=0):
    """Return columns x0, x1, ... that are uniform on [-1, 1], and one standard normal value per row."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.uniform(-1, 1, (row_count, column_count))).add_prefix("x"), rng.normal(size=row_count)


def test_drivers_are_recovered_and_holdout_score_matches_test_score():
    table, noise = make_uniform_table(6000, 12)
    table["y"] = 3 * table["x1"] + np.cos(4 * table["x5"]) + 2 * table["x2"] * table["x7"] + 0.5 * noise
    result = fuzzytx.dependency(table[:3000], "y")
    assert set(result.table["inputs"]) == {"x1", "x5", "x2 + x7"}
    assert result.table["importance"].is_monotonic_decreasing
    test_r2 = fuzzytx.predict(result.model, table[3000:]).summary["r2"]
    assert result.summary["r2_holdout"] == pytest.approx(test_r2, abs=0.015)
    assert result.summary["r2_holdout"] > 0.92


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column_names", [["x3", "x41"], ["x7", "x20", "x33"]], ids=["pair", "triple"])
def test_pure_interaction_among_fifty_columns_is_top_driver(column_names, seed):
    table, noise = make_uniform_table(5000, 50, seed)
    product = table[column_names].prod(axis=1)
    table["y"] = (np.sign(product) if len(column_names) == 2 else 5 * product) + 0.5 * noise
    assert fuzzytx.dependency(table, "y", seed=seed).table["inputs"][0] == " + ".join(column_names)


@pytest.mark.parametrize(("method", "column_count"), [("auto", 8), ("grid", 2)])
@pytest.mark.parametrize("seed", range(4))
def test_independent_target_is_not_found(method, column_count, seed):
    table, noise = make_uniform_table(400, column_count, seed)
    result = fuzzytx.dependency(table.assign(y=noise), "y", method=method)
    assert not result.summary["found"]
    assert not result.ok
    assert result.model is not None


@pytest.mark.parametrize("row_count", [900, 130_000])
def test_result_is_invariant_to_thread_count_and_column_order(row_count):
    table, noise = make_uniform_table(row_count, 5)
    table["y"] = (table["x0"] > 0.3) * table["x1"] + 0.3 * noise
    expected = fuzzytx.dependency(table, "y", jobs=1)
    actual = fuzzytx.dependency(table.iloc[:, ::-1], "y", jobs=3)
    assert actual.summary == expected.summary
    pd.testing.assert_frame_equal(actual.model.predict(table, jobs=1), expected.model.predict(table), check_exact=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-15, 0), (1e15, 0), (1000, 1e15)])
def test_fit_is_robust_to_extreme_scales(method, scale, offset):
    table, noise = make_uniform_table(400, 1)
    table["y"] = table["x0"] ** 2 + 0.05 * noise
    assert fuzzytx.dependency(table * scale + offset, "y", method=method).summary["r2_holdout"] > 0.9


def test_unusable_columns_are_excluded_and_reported(mixed_table, caplog):
    table = mixed_table.drop(columns="k").assign(
        id=range(900), constant=1, empty=np.nan, name=[f"n{index}" for index in range(900)]
    )
    table.loc[:4, "y"] = np.nan
    summary = fuzzytx.dependency(table, "y").summary
    assert set(summary["left_out"]) == {"id", "constant", "empty", "name"}
    assert summary["rows"] == 895
    assert "id: a row counter" in caplog.text
    assert "when (weekday)" in summary["inputs"]
    assert fuzzytx.dependency(table, "y", inputs=["id", "constant", "a"]).summary["inputs"] == ["a", "constant", "id"]


@pytest.mark.parametrize(
    ("options", "expected_ok"),
    [({"group": "row"}, True), ({}, False), ({"group": "person"}, False), ({"time": "person"}, False)],
    ids=["random_folds", "detected", "group", "time"],
)
def test_grouped_and_time_ordered_folds_prevent_entity_leakage(options, expected_ok):
    rng = np.random.default_rng(0)
    person = np.arange(600) // 10
    table = pd.DataFrame(
        {"person": person, "height": rng.random(60)[person], "z": rng.random(600), "y": rng.normal(size=60)[person]}
    )
    table["row"] = table.index
    assert fuzzytx.dependency(table, "y", inputs=["height", "z"], **options).ok == expected_ok


def test_max_terms_and_max_order_are_respected(mixed_table):
    def list_terms(**options):
        return fuzzytx.show(fuzzytx.dependency(mixed_table, "y", ignore="k", **options).model).table["inputs"]

    terms = list_terms(max_terms=3, max_order=2)
    assert len(terms) == 3
    assert terms[0] == 'a + b"q'
    assert not list_terms(max_order=1).str.contains(" + ", regex=False).any()


def test_pca_replaces_correlated_columns():
    table, latent = make_uniform_table(500, 6)
    table = 0.05 * table.add(20 * latent, axis=0)
    summary = fuzzytx.dependency(table.assign(y=latent**2), "y", pca=1).summary
    assert summary["inputs"] == ["PC1"]
    assert summary["r2_holdout"] > 0.9


def test_pca_with_more_columns_than_rows_matches_eigendecomposition():
    x = np.random.default_rng(0).normal(size=(40, 100))
    table = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0])
    projection = fuzzytx.dependency(table, "y", pca=3).model.encoding.projection
    eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(x.T))
    np.testing.assert_allclose(projection.explained_variance_ratio, eigenvalues[:-4:-1] / 100)
    np.testing.assert_allclose(np.abs(projection.loadings), np.abs(eigenvectors.T[:-4:-1]), atol=1e-9)


def test_ranking_scores_every_column_and_reports_near_copies():
    table, noise = make_uniform_table(1500, 5)
    table["cents"] = 100 * table["x0"]
    table["product"] = table["x1"] * table["x2"] + 0.05 * noise
    result = fuzzytx.dependency(table)
    ranking = result.table.set_index("target")
    assert set(ranking.loc["product", "inputs"].split(" + ")) == {"x1", "x2"}
    assert ranking.loc["x4", "inputs"] == ""
    assert "x0 = cents" in result.summary["near_copies"]
    assert fuzzytx.dependency(table, "x0").summary["near_copies"] == ["cents"]


def test_ranking_reports_skipped_columns_and_row_counts(mixed_table, caplog):
    result = fuzzytx.dependency(mixed_table.assign(town=[f"t{index % 50}" for index in range(900)]))
    assert result.summary["not_ranked"] == {"town": "over 30 categories", "when": "dates"}
    assert "not ranked: town" in caplog.text
    assert result.table.set_index("target")["rows"][["a", "y"]].tolist() == [800, 900]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("y", "expected_message"),
    [([1] * 9, "constant"), ([1, 2, *[None] * 7], "too few rows"), (list("abcabcabc"), "classify")],
    ids=["constant", "mostly_missing", "categorical"],
)
def test_invalid_target_raises(method, y, expected_message):
    with pytest.raises(FuzzytxError, match=expected_message):
        fuzzytx.dependency(pd.DataFrame({"x": np.arange(9) ** 2, "y": y}), "y", method=method)


@pytest.mark.parametrize(
    "options",
    [
        {"nodes": 3},
        {"method": "grid", "alpha": 0.5},
        {"method": "fad", "max_terms": 2},
        {"folds": 1},
        {"method": "best"},
    ],
    ids=str,
)
def test_invalid_or_inapplicable_option_raises(mixed_table, options):
    with pytest.raises(UsageError):
        fuzzytx.dependency(mixed_table, "y", **options)


def test_target_outlier_preserves_slope_and_total():
    table, noise = make_uniform_table(600, 2)
    table["y"] = (3 * table["x0"] + 0.1 * noise).mask(table.index == 17, 6000)
    result = fuzzytx.dependency(table, "y")
    predictions = result.model.predict(table)["prediction"]
    np.testing.assert_allclose(predictions - predictions.mean(), 3 * (table["x0"] - table["x0"].mean()), atol=0.4)
    assert result.ok
    assert predictions.sum() == pytest.approx(table["y"].sum(), rel=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_single_high_cardinality_input_is_fitted(seed):
    rng = np.random.default_rng(seed)
    store = rng.integers(30, size=900)
    table = pd.DataFrame({"store": [f"s{index}" for index in store], "y": store + rng.normal(size=900)})
    assert fuzzytx.dependency(table, "y").summary["r2_holdout"] > 0.95


def test_final_model_with_time_ordered_folds_fits_step_function():
    table, noise = make_uniform_table(40_000, 3)
    table = table.assign(y=5 * (table["x0"] > -0.1726) + table["x1"] + noise, t=table.index % 997)
    model = fuzzytx.dependency(table[:20_000], "y", ignore="t", time="t").model
    assert fuzzytx.predict(model, table[20_000:]).summary["rmse"] < 1.03


def test_weekday_effect_is_top_driver_in_large_table():
    day = pd.Series(np.tile(pd.date_range("2023-01-02", periods=364), 100))
    noise = np.random.default_rng(0).normal(size=len(day))
    table = pd.DataFrame({"day": day, "y": 10 * (day.dt.day_of_week == 5) + noise})
    assert fuzzytx.dependency(table, "y").table["inputs"][0] == "day (weekday)"


def test_index_is_input_only_if_named(mixed_table):
    table = mixed_table[["a", "shop", "y"]].set_index("shop")
    assert fuzzytx.dependency(table, "y").summary["inputs"] == ["a"]
    model = fuzzytx.dependency(table, "y", inputs=["a", "shop"]).model
    pd.testing.assert_series_equal(
        model.predict(table)["prediction"].reset_index(drop=True), model.predict(mixed_table)["prediction"]
    )


def test_collinear_columns_with_opposite_effects_are_not_top_driver():
    rng = np.random.default_rng(0)
    a, b, difference, noise = rng.normal(size=(4, 40_000))
    table = pd.DataFrame({"a": a, "b": b, "copy": b + 0.05 * difference, "y": a + 0.1 * difference + noise})
    assert fuzzytx.dependency(table, "y").tables["drivers"]["inputs"][0] == "a"


def test_sum_and_its_addends_all_have_positive_effects():
    """The target is convex in the sum, which main effects of opposite signs can approximate."""
    rng = np.random.default_rng(0)
    above = rng.lognormal(0, 0.4, 3000)
    below = rng.lognormal(-0.8, 0.5, 3000) * (rng.random(3000) < 0.4)
    table = pd.DataFrame({"above": above, "below": below, "total": above + below, "location": rng.random(3000)})
    table["y"] = table["total"] ** 3 * (1 + table["location"]) * rng.lognormal(0, 0.15, 3000)
    model = fuzzytx.dependency(table, "y").model
    for column_name in ("above", "below", "total"):
        low, high = (
            model.predict(table[:500].assign(**{column_name: quantile}))["prediction"]
            for quantile in table[column_name].quantile([0.1, 0.9])
        )
        assert (high - low).mean() > 0


def test_difference_of_collinear_columns_is_fitted():
    rng = np.random.default_rng(0)
    cost = rng.normal(100, 20, 3000)
    margin = rng.normal(size=3000)
    table = pd.DataFrame({"cost": cost, "revenue": 1.05 * cost + margin, "y": 0.05 * cost + margin})
    assert fuzzytx.dependency(table, "y").summary["r2_holdout"] > 0.9


def test_categorical_codes_are_independent_of_dtype(cli, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=900)
    table = pd.DataFrame({"zip": codes.astype(float), "y": rng.normal(size=300)[codes]})
    table.loc[0, "zip"] = np.nan
    table.to_csv(tmp_path / "data.csv", index=False)
    cli("dependency", "data.csv", "--target", "y", "--categorical", "zip", "--model", "y.model")
    cli_model = fuzzytx.load(tmp_path / "y.model")
    api_model = fuzzytx.dependency(table, "y", categorical="zip").model
    assert fuzzytx.show(cli_model).tables["inputs"]["kind"].tolist() == ["category"]
    pd.testing.assert_frame_equal(cli_model.predict(table.astype({"zip": "Int64"})), api_model.predict(table))
    numeric_result = fuzzytx.dependency(table.rename(columns={"zip": "x"}), "y")
    assert cli_model.summary["r2_holdout"] > 0.6 > numeric_result.summary["r2_holdout"]
    with pytest.raises(UsageError, match="names the target"):
        fuzzytx.dependency(table, "y", categorical="y")
