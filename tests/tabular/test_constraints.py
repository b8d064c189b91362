"""Constrained models: monotonic constraints, and scorecards that can be evaluated manually."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.exceptions import UsageError

TOLERANCE = 1e-12


@pytest.fixture(scope="module")
def loan_table():
    rng = np.random.default_rng(0)
    row_count = 6000
    table = pd.DataFrame(
        {
            "income": rng.lognormal(10.5, 0.5, row_count),
            "debt": rng.random(row_count),
            "age": rng.integers(18, 80, row_count),
            "home": rng.choice(["own", "rent", "other"], row_count),
        }
    )
    table.loc[::13, "debt"] = np.nan
    risk = table["debt"].fillna(0.9) * (1 + 2 * (table["home"] == "rent")) - np.log(table["income"] / 40_000)
    risk = risk + (table["debt"] > 0.6) * (table["age"] < 31) + np.sin(table["age"] / 9)
    return table.assign(risk=risk + rng.normal(0, 0.5, row_count))


def compute_ice_increments(predict, table, column_name):
    """Return the increments of individual conditional expectation curves along `column_name`, shape (60, 399).

    The other columns are sampled independently, and include an unseen category and an out-of-range number.
    """
    rows = table.apply(lambda column: column.sample(60, random_state=len(column.name)).to_numpy())
    rows.loc[:5, "home"] = "new"
    rows.loc[6:9, "age"] = 200
    grid = np.linspace(0.5 * table[column_name].min(), 1.1 * table[column_name].max(), 400)
    grid_rows = rows.loc[rows.index.repeat(len(grid))].assign(**{column_name: np.tile(grid, len(rows))})
    return np.diff(np.asarray(predict(grid_rows)).reshape(len(rows), -1))


@pytest.mark.parametrize("options", [{}, {"max_terms": 4}], ids=["default", "scorecard"])
def test_monotonic_constraints_hold_despite_contradicting_data(loan_table, options):
    model = fuzzytx.dependency(loan_table, "risk", increasing=["debt", "age"], decreasing="income", **options).model
    for column_name, sign in [("debt", 1), ("age", 1), ("income", -1)]:
        increments = compute_ice_increments(lambda rows: model.predict(rows)["prediction"], loan_table, column_name)
        assert (sign * increments).min() > -TOLERANCE
        assert (sign * increments).max() > 0


def test_monotonic_constraints_hold_in_tree_ensemble(crisp_table):
    model = fuzzytx.dependency(crisp_table, "y", ignore="k", increasing=["a", "b"], decreasing="c").model
    assert model.predictor.tree_ensemble
    for column_name, sign in [("a", 1), ("b", 1), ("c", -1)]:
        increments = compute_ice_increments(lambda rows: model.predict(rows)["prediction"], crisp_table, column_name)
        assert (sign * increments).min() > -TOLERANCE


def test_correct_constraints_raise_rmse_by_under_one_percent():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((12_000, 5)), columns=[*"abcde"])
    table["y"] = table.eval("10 * a * b + 3 * sin(6 * c) - 4 * d**2 * (e > 0.5)") + rng.normal(size=len(table))

    def compute_test_rmse(**constraints):
        """Return the mean over three seeds, because the ratio of a single seed varies by 0.5%."""
        results = [fuzzytx.dependency(table[:8000], "y", seed=seed, **constraints) for seed in range(3)]
        return np.mean([fuzzytx.predict(result, table[8000:]).summary["rmse"] for result in results])

    assert compute_test_rmse(increasing=["a", "b"], decreasing="d") < 1.01 * compute_test_rmse()


@pytest.mark.parametrize("positive_label", ["bad", "worse"], ids=["sorts_first", "sorts_last"])
def test_monotonic_constraint_applies_to_positive_class(loan_table, positive_label):
    table = loan_table.assign(risk=np.where(loan_table["risk"] > 2, positive_label, "good"))
    model = fuzzytx.classify(table, "risk", increasing="debt").model
    increments = compute_ice_increments(lambda rows: model.predict(rows)[f"p_{positive_label}"], table, "debt")
    assert increments.min() > -TOLERANCE
    assert increments.sum(axis=1).mean() > 0.1


def test_estimator_accepts_monotonic_constraints(loan_table):
    x = loan_table.drop(columns="risk")
    estimator = FTransformRegressor(decreasing=[2]).fit(x, loan_table["risk"])
    assert compute_ice_increments(estimator.predict, x, "age").max() < TOLERANCE


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"increasing": "home"}, "requires a numeric column; 'home'"),
        ({"increasing": "age", "decreasing": "age"}, "cannot be both"),
        ({"increasing": "age", "ignore": "age"}, "not an input"),
        ({"increasing": "age", "pca": 2}, "cannot be used with pca"),
        ({"increasing": "age", "method": "grid"}, "does not support increasing"),
    ],
)
def test_invalid_monotonic_constraint_raises(loan_table, options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        fuzzytx.dependency(loan_table, "risk", **options)


def evaluate_scorecard(scorecard, row):
    """Return the total points of `row`, interpolated from the printed scorecard alone."""
    total_points = scorecard["points"][0]
    for _, cells in scorecard[1:].groupby("term"):
        coordinates = pd.DataFrame([dict(part.split(" = ") for part in label.split(", ")) for label in cells["at"]])
        weights = np.ones(len(cells))
        for column_name, node_labels in coordinates.items():
            value = row[column_name]
            if isinstance(value, str):
                weights *= node_labels == value
            elif np.isnan(value):
                weights *= node_labels == "missing"
            else:
                cell_nodes = pd.to_numeric(node_labels, errors="coerce")
                nodes = np.unique(cell_nodes.dropna())
                weights *= [np.interp(value, nodes, nodes == node) for node in cell_nodes]
        total_points += np.dot(weights, cells["points"])
    return total_points


@pytest.mark.parametrize("is_classification", [False, True], ids=["regression", "classification"])
def test_printed_scorecard_reproduces_predictions(loan_table, is_classification):
    if is_classification:
        table = loan_table.assign(risk=np.where(loan_table["risk"] > 2, "bad", "good"))
        result = fuzzytx.classify(table, "risk", max_terms=4)
    else:
        table = loan_table
        result = fuzzytx.dependency(table, "risk", max_terms=4)
    scorecard = fuzzytx.show(result).tables["scorecard"]
    predictions = result.model.predict(table[:20])
    total_points = np.array([evaluate_scorecard(scorecard, row) for _, row in table[:20].iterrows()])
    if is_classification:
        np.testing.assert_allclose(expit(total_points), predictions["p_bad"])
    else:
        np.testing.assert_allclose(total_points, predictions["prediction"])
        assert result.summary["r2_holdout"] > 0.97 * fuzzytx.dependency(table, "risk").summary["r2_holdout"]
    assert scorecard[~scorecard["at"].str.contains("missing")].groupby("term").size().max() <= 54
    coordinates = itertools.chain(*scorecard["at"][1:].str.split(", "))
    income_nodes = {coordinate.split(" = ")[1] for coordinate in coordinates if "income" in coordinate}
    assert 3 <= len(income_nodes) <= 9
    assert all(len(node.strip("0")) <= 2 for node in income_nodes)
