import json

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.streaming import sampling, shard_refit

INPUTS = ["a", "b", "c", "d", "e", "shop", "day"]


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 48_000)
    monkeypatch.setattr(shard_refit, "SHARD_CELLS", 64_000)


def make_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((row_count, 5)), columns=INPUTS[:5])
    shop = rng.integers(300, size=row_count)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(300, size=row_count), "D")
    mean = (
        np.sin(5 * table["a"] * table["b"])
        + table[["c", "d", "e"]].sum(axis=1)
        + np.sin(shop) / 2
        + (days.day_of_week == 6)
    )
    return table.assign(shop=[f"s{code}" for code in shop], day=days, y=mean + rng.normal(size=row_count), mean=mean)


@pytest.fixture(scope="module")
def table():
    return make_rows(80_000, 0).drop(columns="mean")


def fit_from_files(table, directory, target="y", file_count=4, **keywords):
    directory.mkdir(exist_ok=True)
    for file_index, row_indices in enumerate(np.array_split(np.arange(len(table)), file_count)):
        table.iloc[row_indices].to_parquet(directory / f"{file_index}.parquet", index=False)
    return fuzzytx.mfad(directory, target, method="boosted", **keywords)


def compute_test_mse(model):
    test_rows = make_rows(20_000, 1)
    return np.square(model.predict(test_rows)["prediction"] - test_rows["mean"]).mean()


def test_refit_uses_all_rows_and_is_invariant_to_row_order(table, tmp_path):
    result = fit_from_files(table, tmp_path / "a")
    sorted_result = fit_from_files(table.sort_values("y"), tmp_path / "b", file_count=7)
    sample_row_count = result.summary["terms_chosen_on_rows"]
    assert (result.summary["rows"], result.summary["subsets"]) == (80_000, 11)
    assert compute_test_mse(result.model) < 0.6 * compute_test_mse(
        fuzzytx.dependency(table[:sample_row_count], "y").model
    )
    assert compute_test_mse(sorted_result.model) == pytest.approx(compute_test_mse(result.model), rel=0.01)
    assert result.summary["rmse_holdout"] == pytest.approx(np.sqrt(1 + compute_test_mse(result.model)), rel=0.1)
    assert {"a", "shop", "day"} <= set(result.tables["columns"]["column"])


def test_model_supports_saving_explanation_and_sql_export(table, tmp_path):
    fit_from_files(table, tmp_path / "a").model.save(tmp_path / "m")
    model = fuzzytx.load(tmp_path / "m")
    data = table[:200]
    predictions = model.predict(data, explain=True, level=80)
    np.testing.assert_allclose(predictions.filter(like="contribution_").sum(axis=1), predictions["prediction"])
    np.testing.assert_allclose(
        duckdb.sql(fuzzytx.to_sql(model)).df()["prediction"], predictions["prediction"], atol=1e-6
    )


@pytest.mark.parametrize("labels", [["no", "yes"], [0, 1], [1, 2, 5]], ids=str)
def test_files_sorted_by_class_train_classifier(table, tmp_path, labels):
    class_table = table.assign(y=pd.qcut(table["y"], len(labels), labels).astype(type(labels[0]))).sort_values("y")
    result = fit_from_files(class_table, tmp_path / "a", categorical="y" if len(labels) > 2 else None)
    assert list(result.model.labels) == labels
    test_summary = fuzzytx.predict(result.model, class_table[::10]).summary
    assert test_summary["accuracy"] == pytest.approx(result.summary["accuracy"], abs=0.06)
    assert test_summary["accuracy"] > test_summary["baseline_accuracy"] + 0.15


def test_sample_weights_apply_in_every_shard(table, tmp_path):
    # `shop` is ignored: with a few rows per shop in a shard, weighted means have the bias of a ratio estimator.
    weight_levels = np.arange(len(table)) % 3
    result = fit_from_files(
        table.assign(y=table["y"] + 4 * weight_levels, w=weight_levels**2 * 1000),
        tmp_path / "a",
        weight="w",
        ignore="shop",
    )
    assert result.model.predict(table)["prediction"].mean() == pytest.approx(table["y"].mean() + 4 * 1.8, abs=0.05)
    assert result.summary["rows"] == np.count_nonzero(weight_levels)
    with pytest.raises(FuzzytxError, match="negative"):
        fit_from_files(table.assign(w=np.where(table.index == 70_001, -1, 1)), tmp_path / "a", weight="w")


def test_target_outlier_counts_in_mean_without_distorting_fit(table, tmp_path):
    with_outlier = table.assign(y=table["y"].mask(table.index == 12_345, 80_000))
    result = fit_from_files(with_outlier, tmp_path / "a")
    predictions = result.model.predict(table)["prediction"]
    assert result.ok
    assert "capped" in result.headline
    assert result.summary["target_mean"] == pytest.approx(with_outlier["y"].mean())
    assert predictions.mean() == pytest.approx(with_outlier["y"].mean(), abs=0.05)
    assert predictions.std() < 1.2


def test_rare_category_outside_sample_is_encoded(table, tmp_path):
    with_rare_values = table.assign(
        shop=table["shop"].mask(table.index.isin([5, 7]), "rare"), a=table["a"].mask(table.index == 6)
    )
    assert set(fit_from_files(with_rare_values, tmp_path / "a").model.predict(with_rare_values[5:6])["status"]) == {
        "ok"
    }


def test_coincidental_duplicates_are_split_and_true_duplicates_are_grouped(tmp_path):
    rng = np.random.default_rng(0)
    discrete_table = pd.DataFrame(rng.integers(3, size=(100_000, 3)), columns=list("abc"))
    discrete_table["y"] = (
        discrete_table["a"] * discrete_table["b"] + discrete_table["c"] + (rng.random(len(discrete_table)) < 0.1)
    )
    assert fit_from_files(discrete_table, tmp_path / "a").summary["r2_holdout"] > 0.95
    noise = pd.DataFrame(rng.random((15_000, 4)), columns=list("abcy"))
    assert not fit_from_files(pd.concat([noise] * 4), tmp_path / "b").ok


def test_exact_method_recommends_boosted_on_wide_table(cli, tmp_path):
    rng = np.random.default_rng(0)
    wide_table = pd.DataFrame(rng.random((3000, 8))).add_prefix("x")
    wide_table["y"] = wide_table.sum(axis=1) + rng.normal(0, 0.2, 3000)
    wide_table.assign(id=range(3000), note=[f"n{index}" for index in range(3000)]).to_csv(
        tmp_path / "t.csv", index=False
    )
    arguments = ["mfad", "t.csv", "--target", "y", "--format", "json"]
    exact = json.loads(cli(*arguments)[0])
    boosted = json.loads(cli(*arguments, "--method", "boosted")[0])
    assert set(boosted["summary"]["left_out"]) == {"id", "note"}
    assert boosted["summary"]["r2_holdout"] > exact["summary"]["r2_holdout"] + 0.05
    assert "--method boosted would do better" in exact["headline"]


def test_exact_method_omits_recommendation_when_grid_suffices(table, tmp_path):
    table.assign(y=5 * table["a"] + table["y"])[["a", "y"]].to_parquet(tmp_path / "t.parquet")
    assert "boosted" not in fuzzytx.mfad(tmp_path / "t.parquet", "y").headline
    with pytest.raises(UsageError, match="does not support nodes"):
        fuzzytx.mfad(tmp_path / "t.parquet", "y", method="boosted", nodes=5)


@pytest.mark.parametrize("entity_count", [300, 6000], ids=["in_memory", "out_of_core"])
def test_random_label_per_entity_is_not_predictable(tmp_path, caplog, entity_count):
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "customer_id": [f"c{index}" for index in range(entity_count)],
            "income": rng.integers(10_000, 900_000, entity_count),
            "y": rng.choice(["no", "yes"], entity_count),
        }
    )
    orders = customers.loc[customers.index.repeat(10)].sample(frac=1, random_state=0)
    result = fit_from_files(orders.assign(amount=rng.normal(size=len(orders))), tmp_path)
    assert result.summary["grouped_by"] == ["customer_id"]
    assert caplog.text.count("are held out together") == 1
    assert result.summary["auc"] == pytest.approx(0.5, abs=0.12)
    assert not result.ok
