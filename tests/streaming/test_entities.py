"""Entities in the files of `mfad`, whose rows are held out together."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fuzzytx
from fuzzytx.streaming import entity_detection, fit_exact, sampling
from fuzzytx.streaming.entity_keys import encode_key_cells
from tests.synthetic_tables import make_rows

OPTIONS_BY_METHOD = {"exact": {"nodes": [2, 150]}, "subsets": {"nodes": [2, 40], "subsets": 2}, "boosted": {}}


def make_orders(entity_count=120, rows_per_entity=30):
    """Return shuffled orders whose target is noise around a random level per customer, which `income` identifies."""
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "customer": rng.permutation(entity_count) + 1000,
            "income": np.linspace(10_000, 90_000, entity_count).round(),
            "y": rng.normal(size=entity_count),
        }
    )
    orders = customers.loc[customers.index.repeat(rows_per_entity)].sample(frac=1, random_state=0)
    return orders.assign(amount=rng.random(len(orders)), y=orders["y"] + rng.normal(0, 0.3, len(orders)))


def fit_orders(path, method):
    return fuzzytx.mfad(path, "y", inputs="amount,income", method=method, jobs=1, **OPTIONS_BY_METHOD[method])


@pytest.mark.parametrize("method", OPTIONS_BY_METHOD)
def test_unused_key_groups_rows_across_file_formats(tmp_path, caplog, method):
    orders = make_orders().reset_index(drop=True)
    orders.loc[::17, "y"] = np.nan
    orders[:1500].to_csv(tmp_path / "a.csv", index=False)
    orders[1500:].to_parquet(tmp_path / "b.parquet", index=False)
    result = fit_orders(tmp_path, method)
    assert result.summary["grouped_by"] == ["customer"]
    assert caplog.text.count("are held out together") == 1
    assert result.summary["r2_holdout"] < 0.05
    assert not result.ok


@pytest.mark.parametrize("method", ["exact", "boosted"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_entity_is_detected_in_leading_rows_of_large_dataset(tmp_path, monkeypatch, method, is_sorted):
    monkeypatch.setattr(entity_detection, "_MAX_EXAMINED_ROWS", 2000)
    monkeypatch.setattr(fit_exact, "SAMPLE_ROW_COUNT", 3000)
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 15_000)
    orders = make_orders(400)
    orders["customer"] = "C" + orders["customer"].astype(str)
    (orders.sort_values("customer") if is_sorted else orders).to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    result = fit_orders(tmp_path / "t.parquet", method)
    assert (result.summary["grouped_by"], result.summary["rows"]) == (["customer"], 12_000)
    assert result.summary["r2_holdout"] < 0.05


def test_grouped_exact_model_has_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_exact, "SAMPLE_ROW_COUNT", 1000)
    orders = make_orders()
    orders.to_csv(tmp_path / "t.csv", index=False)
    expected = fuzzytx.dependency(orders, "y", inputs="amount,income", method="grid", nodes=[2, 150])
    pd.testing.assert_frame_equal(fit_orders(tmp_path / "t.csv", "exact").components(), expected.components())


def test_placeholder_key_is_not_one_group(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 15_000)
    orders = make_orders(400).astype({"customer": str})
    guests = make_orders(30_000, 1).assign(customer="guest")
    pd.concat([orders, guests]).to_parquet(tmp_path / "t.parquet", index=False)
    summary = fit_orders(tmp_path / "t.parquet", "boosted").summary
    assert summary["grouped_by"] == ["customer"]
    assert summary["terms_chosen_on_rows"] == pytest.approx(4500, rel=0.15)


def test_partition_column_can_be_key(tmp_path):
    make_orders(40).to_parquet(tmp_path / "orders", partition_cols=["customer"], index=False)
    assert fit_orders(tmp_path / "orders", "exact").summary["grouped_by"] == ["customer"]


@pytest.mark.parametrize("ignore", [None, "customer"])
def test_boosted_method_is_not_recommended_for_recalling_entities(tmp_path, ignore):
    orders = make_orders()
    orders["customer"] = "user" + orders["customer"].astype(str) + "@example.com"
    orders.to_csv(tmp_path / "t.csv", index=False)
    result = fuzzytx.mfad(tmp_path / "t.csv", "y", ignore=ignore, jobs=1)
    assert "r2_boosted" not in result.summary
    assert not result.ok


def test_unused_columns_are_neither_parsed_nor_required(tmp_path, caplog):
    table = make_rows(600)
    unused_columns = {"day": "01/02/2024", "price": ["1,234", "$5", "7%"] * 100, "note": None}
    table[:300].assign(**unused_columns).to_csv(tmp_path / "a.csv", index=False)
    table[300:].to_csv(tmp_path / "b.csv", index=False)
    assert "grouped_by" not in fuzzytx.mfad(tmp_path, "y", inputs="a,b,shop").summary
    assert not caplog.text


def test_documents_and_vectors_are_not_read(tmp_path, monkeypatch):
    table = make_rows(5000)
    table.assign(text=[f"{index:300}" for index in range(5000)], vector=[[1.5]] * 5000).to_parquet(
        tmp_path / "t.parquet"
    )
    examined_types = []
    monkeypatch.setattr(
        entity_detection, "encode_key_cells", lambda cells: examined_types.append(cells.type) or encode_key_cells(cells)
    )
    fuzzytx.mfad(tmp_path / "t.parquet", "y", inputs="a,b,shop", nodes=3)
    assert examined_types == [pa.float64()]


def test_key_cells_are_equal_as_text_and_as_numbers():
    keys = encode_key_cells(pa.array([" 12", "12.0", "a", "a ", "b", "", None]))
    np.testing.assert_array_equal(keys[[0, 1, 5, 6]], encode_key_cells(pa.array([12, 12, None, None])))
    assert keys[2] == keys[3] != keys[4]
