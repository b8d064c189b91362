"""The notices that the grid methods share with the default method: entities, leakage and sentinel values."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from tests.synthetic_tables import make_rows


def fit_with_method(table, method, directory, **options):
    if method in ("grid", "fad"):
        return fuzzytx.dependency(table, "y", method=method, **options)
    if method == "mfc":
        return fuzzytx.classify(table, "y", method=method, **options)
    table.to_csv(directory / "t.csv", index=False)
    return fuzzytx.mfad(directory / "t.csv", "y", method=method, **options)


@pytest.mark.parametrize("method", ["grid", "fad", "exact", "subsets"])
def test_copy_of_target_gets_leakage_notice(tmp_path, caplog, method):
    table = make_rows(2000)
    assert fit_with_method(table, method, tmp_path, inputs="a,shop").summary["near_copies"] == []
    result = fit_with_method(table.assign(cents=100 * table["y"]), method, tmp_path, inputs="cents,z")
    assert result.summary["near_copies"] == ["cents"]
    assert caplog.text.count("'cents' alone nearly copies 'y'") == 1


@pytest.mark.parametrize("method", ["grid", "mfc", "exact", "subsets"])
def test_revealing_missingness_gets_one_leakage_notice(tmp_path, caplog, method):
    table = make_rows(2000)
    table = pd.DataFrame({"refund": table["z"].where(table["a"] < 0.3), "y": (table["a"] < 0.3).astype(int)})
    assert fit_with_method(table, method, tmp_path).summary["near_copies"] == ["refund"]
    assert caplog.text.count("whether 'refund' is missing") == 1


@pytest.mark.parametrize("inputs", [None, "a,age"])
@pytest.mark.parametrize("method", ["exact", "subsets"])
def test_streamed_grid_gets_one_sentinel_notice_per_column(tmp_path, caplog, method, inputs):
    table = make_rows(2000)
    table["age"] = (18 + 50 * table["z"]).round().mask(table.index % 20 == 0, 99)
    table["y"] = (1 + 4 * table["a"]).round().mask(table.index % 25 == 0, 9)
    fit_with_method(table, method, tmp_path, inputs=inputs)
    assert caplog.text.count("column 'age' has 99 in 100 rows, and") == 1
    assert caplog.text.count("the target 'y' has 9 in 80 rows, and") == 1


def test_sentinel_notice_says_when_rows_are_sampled(tmp_path, caplog):
    table = make_rows(60_000)
    table["age"] = (18 + 50 * table["z"]).round().mask(table.index % 20 == 0, 99)
    fit_with_method(table, "exact", tmp_path, inputs="age", nodes=3)
    assert "rows of a sample of " in caplog.text


def test_sentinel_notice_names_column_under_pca(caplog):
    table = make_rows(400)
    table["age"] = (18 + 50 * table["z"]).round().mask(table.index % 20 == 0, 999)
    fuzzytx.dependency(table, "y", pca=2)
    assert "column 'age' has 999 in 20 rows" in caplog.text


@pytest.fixture
def orders():
    """30 rows for each of 60 customers, whose label, income and age are unrelated."""
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {"customer": range(60), "income": rng.permutation(60) * 1000.5, "age": rng.uniform(18, 80, 60)}
    ).assign(y=rng.choice(["no", "yes"], 60))
    return customers.loc[customers.index.repeat(30)].assign(amount=rng.random(1800))


@pytest.mark.parametrize("group", [None, "customer"])
def test_mfc_holds_out_whole_entities(orders, group):
    result = fuzzytx.classify(orders, "y", inputs="amount,income", method="mfc", nodes=[2, 60], group=group)
    assert result.summary.get("grouped_by") == (None if group else ["customer"])
    assert result.summary["accuracy"] < 0.65


@pytest.mark.parametrize("command", [fuzzytx.dependency, fuzzytx.rules])
def test_summary_without_target_names_entity(orders, command):
    assert command(orders, ignore="customer", jobs=1).summary["grouped_by"] == ["customer"]
    assert "grouped_by" not in command(make_rows(300), jobs=1).summary
