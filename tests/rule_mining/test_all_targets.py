import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.rule_mining import all_targets, search


def test_each_relationship_is_reported_once(make_uniform_table, rng):
    x = make_uniform_table(rng, 3000, 6)
    table = x.assign(
        noisy_copy=x["x0"] + rng.normal(0, 0.01, 3000),
        negated_copy=-x["x0"],
        kind=np.where(x["x1"] + rng.normal(0, 0.3, 3000) > 0.8, "b", "a"),
    )
    column_sets = [{rule.target, *rule.inputs.split(" + ")} for rule in fuzzytx.rules(table).table.itertuples()]
    assert len(column_sets) <= 3
    assert column_sets[-1] == {"x1", "kind"}
    assert set().union(*column_sets[:-1]) <= {"x0", "noisy_copy", "negated_copy"}


@pytest.mark.parametrize("seed", range(6))
def test_independent_columns_give_no_rule(make_uniform_table, seed):
    assert fuzzytx.rules(make_uniform_table(np.random.default_rng(seed), 400, 10)).table.empty


def test_coincidental_repeats_create_no_association(rng):
    """Most rows are equal to another by chance, and removing those would make the columns dependent."""
    table = pd.DataFrame(np.eye(12, dtype=int)[rng.integers(12, size=(2000, 2))].max(axis=1)).add_prefix("item")
    table["gin"] = (rng.random(2000) < 0.1).astype(int)
    table["tonic"] = table["gin"] * (rng.random(2000) < 0.85)
    column_sets = [{rule.target, *rule.inputs.split(" + ")} for rule in fuzzytx.rules(table).table.itertuples()]
    assert [columns for columns in column_sets if columns & {"gin", "tonic"}] == [{"gin", "tonic"}]


def test_wide_table_searches_only_associated_inputs(make_uniform_table, rng, monkeypatch):
    monkeypatch.setattr(all_targets, "_MAX_SEARCHED_PAIRS", 120)
    searched_columns = []
    generate_conditions = search.generate_conditions

    def record_column(column_index, *arguments):
        searched_columns.append(column_index)
        return generate_conditions(column_index, *arguments)

    monkeypatch.setattr(search, "generate_conditions", record_column)
    table = make_uniform_table(rng, 400, 20)
    table["x19"] += 4 * np.abs(table["x13"] - 0.5)
    rule = fuzzytx.rules(table).table.iloc[0]
    assert {rule["target"], rule["inputs"]} == {"x13", "x19"}
    assert len(searched_columns) == 2 * 120
