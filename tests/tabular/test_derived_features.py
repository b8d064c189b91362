"""Formulas of several columns, and the sparse term on identifier columns."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.smooth_fit import SmoothFit
from fuzzytx.feature_learning import combination_scores
from fuzzytx.model_selection.folds import ValidationOptions
from fuzzytx.preprocessing.derived import CombinationScore, Formula, distribute_derived_values
from fuzzytx.preprocessing.training_data import ColumnRoles, prepare_training_data
from fuzzytx.tabular.learned_features import add_derived_features


def make_loans(row_count=1200, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.lognormal(size=(row_count, 3)), columns=["debt", "income", "age"])
    ratio = table["debt"] / table["income"]
    return table.assign(risk=(ratio > 1) * (1 + np.log(table["age"]) / 2) + rng.normal(0, 0.15, row_count))


def make_deliveries(row_count=1000):
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=row_count), "D")
    days = rng.integers(1, 15, row_count)
    rating = -days + rng.normal(size=row_count)
    return pd.DataFrame({"ordered": ordered, "shipped": ordered + pd.to_timedelta(days, "D"), "rating": rating})


@pytest.fixture(scope="module")
def loans_result():
    return fuzzytx.dependency(make_loans(), "risk")


def test_ratio_is_reported_and_drivers_name_its_columns(loans_result):
    assert set(loans_result.tables["derived"]["feature"][0].split()) == {"debt", "/", "income"}
    assert loans_result.tables["drivers"]["inputs"][0] == "debt + income"
    directions = loans_result.tables["columns"].set_index("column")["direction"]
    assert (directions["debt"], directions["income"]) == ("up", "down")


def test_contributions_stay_one_per_column_where_a_formula_is_undefined(loans_result):
    rows = pd.DataFrame({"debt": [2, 2, 0, np.nan], "income": [1, 0, 1, 1], "age": 1})
    predictions = loans_result.model.predict(rows, explain=True, level=80)
    contributions = predictions.filter(like="contribution_")
    assert list(contributions) == [f"contribution_{name}" for name in ("age", "debt", "income", "intercept")]
    np.testing.assert_allclose(contributions.sum(axis=1), predictions["prediction"])
    assert (predictions["lo_80"] < predictions["hi_80"]).all()


def test_chart_of_an_operand_includes_its_formula(loans_result):
    (chart,) = [chart for chart in loans_result.charts() if chart.title == "Effect of debt"]
    effects = chart.lines[0].y
    # From the smallest debt to the largest, the ratio passes 1 in nearly every row.
    assert effects[-1] - effects[0] == pytest.approx(1, abs=0.25)


def test_contribution_goes_to_the_operand_that_is_unusual():
    ratio = Formula("ratio", (0, 1), references=(1, 1))
    x = np.array([[5, 1, 1, np.nan], [1, 5, 1, 3]])
    values = np.array([np.zeros((1, 4)), np.zeros((1, 4)), np.full((1, 4), 2.0)])
    assert distribute_derived_values([ratio], values, x)[:, 0].tolist() == [[2, 0, 1, 2], [0, 2, 1, 0]]


def test_difference_of_dates_is_not_a_pair_of_near_copies():
    result = fuzzytx.dependency(make_deliveries(), "rating")
    assert result.tables["derived"]["feature"].tolist() == ["shipped - ordered"]
    assert "near copy" not in result.headline
    directions = result.tables["columns"].set_index("column")["direction"]
    assert directions.to_dict() == {"ordered": "up", "shipped": "down"}
    assert result.summary["r2_later"] > 0.9


def test_formulas_are_found_with_time_ordered_folds():
    assert fuzzytx.dependency(make_deliveries(), "rating", time="ordered").summary["r2_holdout"] > 0.9


def test_single_holdout_selects_formulas_on_its_training_rows():
    table = make_deliveries(2000)
    data = prepare_training_data(table, ColumnRoles("rating", learn_features=True), "number")
    folds = data.split_folds(ValidationOptions(fold_count=1))
    # Only the held-out rows have noise for a target, so they could not reveal the formula.
    values = np.where(
        folds.fold_indices == 0, np.random.default_rng(0).permutation(data.target.values), data.target.values
    )
    first_fit = SmoothFit(data.features, data.target.with_values(values), folds, BoosterConfig())
    assert add_derived_features(data, first_fit).encoding.derived


def test_distance_between_coordinates():
    assert Formula("distance", (0, 1, 2, 3)).compute_values([[0], [0], [0], [90]]) == pytest.approx(10_007.5, abs=0.1)
    rng = np.random.default_rng(0)
    start = rng.uniform([40, 0], [50, 10], (1000, 2))
    offsets = rng.normal(0, 0.1, (1000, 2))
    table = pd.DataFrame(np.hstack([start, start + offsets]), columns=["fromLat", "fromLng", "toLat", "toLng"])
    fare = 100 * np.hypot(offsets[:, 0], 0.7 * offsets[:, 1]) + rng.normal(size=1000)
    derived = fuzzytx.dependency(table.assign(fare=fare), "fare").tables["derived"]
    assert derived["feature"][0] == "distance_km(fromLat, fromLng, toLat, toLng)"


@pytest.mark.parametrize("max_order", [1, 2])
def test_formula_counts_as_two_columns(max_order):
    model = fuzzytx.dependency(make_loans(), "risk", max_order=max_order).model
    assert bool(model.encoding.derived) == (max_order == 2)
    input_indices = set(range(len(model.encoding.inputs)))
    orders = {
        len(model.encoding.add_operands(term.columns) & input_indices) for term in model.predictor.describe_terms()
    }
    assert max(orders) == max_order


def test_formula_uses_no_monotonic_column():
    encoding = fuzzytx.dependency(make_loans(), "risk", increasing="debt").model.encoding
    assert "debt" not in {encoding.inputs[j].column for formula in encoding.derived for j in formula.operands}


def test_additive_target_gets_no_formula():
    table = make_loans()
    table["risk"] = (
        np.log(table["debt"]) + np.sin(table["income"]) + np.random.default_rng(1).normal(0, 0.3, len(table))
    )
    assert not fuzzytx.dependency(table, "risk").model.encoding.derived


def test_identifier_term_predicts_fresh_rows_as_reported(monkeypatch):
    rng = np.random.default_rng(0)
    codes = (rng.integers(300, size=9000) + rng.integers(3, size=(6, 9000))) % 300
    y = sum(rng.normal(size=(300, 300))[codes[j], codes[j + 1]] for j in range(5)) + rng.normal(size=9000)
    table = pd.DataFrame({f"id{j}": np.char.add("c", values.astype(str)) for j, values in enumerate(codes)}).assign(y=y)
    result = fuzzytx.dependency(table[:6000], "y")
    assert [type(feature) for feature in result.model.encoding.derived] == [CombinationScore]
    predictions = result.model.predict(table[6000:], explain=True)
    np.testing.assert_allclose(predictions.filter(like="contribution_").sum(axis=1), predictions["prediction"])
    fresh_r2 = 1 - (predictions["prediction"] - y[6000:]).var() / y[6000:].var()
    assert result.summary["r2_holdout"] - 0.015 < fresh_r2
    monkeypatch.setattr(combination_scores, "find_identifier_columns", lambda features: [])
    plain_errors = fuzzytx.dependency(table[:6000], "y").model.predict(table[6000:])["prediction"] - y[6000:]
    assert fresh_r2 > 1 - plain_errors.var() / y[6000:].var() + 0.02


def test_product_is_the_only_formula_beside_main_effects():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (3000, 4)), columns=[*"abcd"])
    result = fuzzytx.dependency(table.assign(y=table.eval("3 * a - 2 * b + 3 * c * d") + rng.normal(0, 0.3, 3000)), "y")
    assert [feature.name for feature in result.model.encoding.features[4:]] == ["c * d"]


def test_leakage_notice_of_a_formula_says_what_to_ignore(caplog):
    table = make_deliveries()
    result = fuzzytx.dependency(table.assign(rating=(table["shipped"] - table["ordered"]).dt.days), "rating")
    assert result.summary["near_copies"] == ["shipped - ordered"]
    assert "one of its columns" in caplog.text


def test_formula_replaces_interactions_that_approximate_it():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (2000, 2)), columns=[*"ab"])
    result = fuzzytx.dependency(table.assign(y=np.tanh(8 * table["a"] * table["b"]) + rng.normal(0, 0.5, 2000)), "y")
    assert result.tables["derived"]["feature"].tolist() == ["a * b"]
