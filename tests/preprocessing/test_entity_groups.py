"""Automatic grouping of the folds by an entity with several rows."""

import json

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.preprocessing.training_data import ColumnRoles, prepare_training_data

ENTITY_COUNT = 200
ROWS_PER_ENTITY = 5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_joined_table(rng, noise_scale=0.0, entity_count=ENTITY_COUNT):
    """Return rows with two entity attributes and a random target per entity, and each row's entity index."""
    entity = rng.permutation(np.arange(entity_count).repeat(ROWS_PER_ENTITY))
    columns = {
        "height": rng.normal(170, 9, entity_count)[entity],
        "income": rng.integers(10_000, 900_000, entity_count)[entity],
        "amount": rng.normal(size=len(entity)),
        "y": rng.normal(size=entity_count)[entity] + noise_scale * rng.normal(size=len(entity)),
    }
    return pd.DataFrame(columns), entity


def detect_key(table, **roles):
    return prepare_training_data(table, ColumnRoles("y", **roles), "either").summary.get("grouped_by")


def format_keys(template, codes):
    return [template.format(code) for code in codes]


@pytest.mark.parametrize(
    ("name", "template", "noise_scale", "roles"),
    [
        pytest.param("policy_id", "{}", 0, {}, id="numeric_input"),
        pytest.param("holder", "H{}", 0, {}, id="text_input"),
        pytest.param("holder", "H{}", 1, {"ignore": "holder"}, id="ignored"),
        pytest.param("holder", "H{}", 1, {"inputs": ["height", "income", "amount"]}, id="not_in_inputs"),
        pytest.param("contact", "u{}@example.com", 1, {}, id="left_out"),
        pytest.param("holder", "H{}", 1, {"ignore": "holder", "pca": 2}, id="pca"),
    ],
)
def test_identifier_is_detected(rng, caplog, name, template, noise_scale, roles):
    table, entity = make_joined_table(rng, noise_scale)
    assert detect_key(table.assign(**{name: format_keys(template, entity)}), **roles) == [name]
    assert f"rows with the same {name!r}" in caplog.text


@pytest.mark.parametrize("noise_scale", [0, 0.4])
def test_entity_is_detected_by_attributes(rng, noise_scale):
    assert detect_key(make_joined_table(rng, noise_scale)[0]) == ["height", "income"]


def test_entity_is_detected_by_combination_of_discrete_attributes(rng):
    table, entity = make_joined_table(rng)
    attributes = {name: rng.integers(40, size=ENTITY_COUNT)[entity] for name in ("age", "tenure")}
    assert detect_key(table[["amount", "y"]].assign(**attributes)) == ["age", "tenure"]


def test_entity_is_detected_in_sample_of_large_table(rng):
    table, entity = make_joined_table(rng, 1, entity_count=30_000)
    assert detect_key(table.assign(holder=entity), ignore="holder") == ["holder"]


def test_identifier_assigned_in_target_order_is_detected(rng):
    table, _ = make_joined_table(rng)
    assert detect_key(table.assign(customer_id=table["y"].rank(method="dense"))) == ["customer_id"]


def test_step_function_of_rounded_input_is_not_entity(rng):
    table = pd.DataFrame({"age": rng.integers(20, 60, 200), "x": rng.normal(size=200)})
    assert detect_key(table.assign(y=table["age"].between(30, 45))) is None


def test_coarsest_nested_key_is_selected(rng):
    table, entity = make_joined_table(rng, 0.5)
    table = table.assign(holder=entity, basket=2 * entity + rng.integers(2, size=len(entity)))
    assert detect_key(table, ignore=["basket", "holder"]) == ["holder"]


@pytest.mark.parametrize("unknown_key", [None, "guest"])
def test_missing_and_placeholder_keys_are_not_one_group(rng, unknown_key):
    table, entity = make_joined_table(rng, 0.5)
    table["holder"] = pd.Series(format_keys("H{}", entity)).mask(entity < 60, unknown_key)
    groups = prepare_training_data(table, ColumnRoles("y", ignore="holder"), "number").groups
    assert np.bincount(groups).max() == ROWS_PER_ENTITY


@pytest.mark.parametrize("template", ["{}", "S{}"], ids=["numeric", "text"])
def test_categorical_input_with_effect_is_not_entity(rng, template):
    table, store = make_joined_table(rng, 0.2)
    table = table.assign(store=format_keys(template, store), store_name=format_keys("Store {}", store))
    assert detect_key(table, ignore="store_name") is None


def test_lookup_table_is_not_grouped(rng):
    product = rng.integers(60, size=2000)
    table = pd.DataFrame({"product": format_keys("P{}", product), "quantity": rng.integers(1, 9, 2000)})
    assert detect_key(table.assign(y=rng.random(60)[product])) is None


def test_ignored_columns_derived_from_target_or_input_are_not_entities(rng):
    table = pd.DataFrame({"x": rng.normal(size=2000), "age": rng.integers(18, 80, 2000)})
    table["y"] = table["x"] + np.sin(table["age"] / 9) + rng.normal(0, 0.2, 2000)
    ignored = {"rounded": (10 * table["y"]).round(), "birth_year": 2025 - table["age"], "tags": [["a"]] * 2000}
    assert detect_key(table.assign(**ignored), ignore=list(ignored)) is None


def test_identifier_without_target_clustering_is_not_grouped(rng):
    table, entity = make_joined_table(rng)
    table = table.assign(customer_id=entity, y=rng.normal(size=len(table)))
    assert detect_key(table, ignore="customer_id") is None


@pytest.mark.parametrize(("name", "target"), [("concrete", "strength"), ("iris", "species")])
def test_repeated_settings_and_rounded_measurements_are_not_entities(sample_directory, name, target):
    table = fuzzytx.read_table(sample_directory / f"{name}.csv").rename(columns={target: "y"})
    assert detect_key(table) is None


@pytest.mark.parametrize("role", ["group", "time"])
def test_explicit_folds_disable_detection(rng, role):
    table, _ = make_joined_table(rng)
    assert detect_key(table.assign(batch=table.index % 10), **{role: "batch"}) is None


def test_grouped_fit_is_invariant_to_row_order_and_equals_estimator(rng):
    table, entity = make_joined_table(rng, 0.5)
    table = table.assign(contact=format_keys("u{}@example.com", entity), y=table["y"] + table["amount"])
    expected = fuzzytx.dependency(table, "y", jobs=1).model.predict(table)["prediction"]
    shuffled = table.assign(contact=format_keys("v{}@example.com", 999 - entity)).sample(frac=1, random_state=0)
    estimator = FTransformRegressor(random_state=0, n_jobs=1).fit(shuffled.drop(columns="y"), shuffled["y"])
    assert estimator.result_.summary["grouped_by"] == ["contact"]
    np.testing.assert_allclose(estimator.predict(table.drop(columns="y")), expected)


def test_attributes_of_entity_are_independent_without_target(rng, caplog):
    table, entity = make_joined_table(rng)
    table["holder"] = entity
    assert not fuzzytx.dependency(table, ignore="holder", jobs=1).ok
    assert "rows with the same 'holder'" in caplog.text


def test_command_line_examines_unused_columns(rng, cli, tmp_path):
    table, entity = make_joined_table(rng, 1)
    table.drop(columns="income").assign(holder=entity, y=table["y"] + table["amount"]).to_csv(
        tmp_path / "data.csv", index=False
    )
    cli("dependency", "data.csv", "--target", "y", "--inputs", "height,amount", "--report", "r.json", "--jobs", "1")
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["grouped_by"] == ["holder"]


@pytest.mark.parametrize(("is_entity_level", "expected_key"), [(True, ["customer_id"]), (False, None)])
def test_extreme_values_of_few_entities_group_rows(rng, is_entity_level, expected_key):
    """Three entities hold most of the variance, and little of that of the ranks."""
    table, entity = make_joined_table(rng)
    is_extreme = entity < 3 if is_entity_level else np.arange(len(table)) < 15
    table = table.assign(customer_id=entity, y=rng.normal(size=len(table)) + 20 * is_extreme)
    assert detect_key(table, ignore=["customer_id"]) == expected_key
