import pickle
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.estimators import FTransformRegressor


def make_orders(name_effect, row_count=1200):
    """Return orders by 100 buyers with one row each, `solo_*`, and 100 regular ones, `regular_*`."""
    rng = np.random.default_rng(0)
    buyer = np.r_[np.arange(100), np.arange(row_count - 100) % 100 + 100]
    table = pd.DataFrame({"buyer": [f"{'solo' if index < 100 else 'regular'}_{index}" for index in buyer]})
    table["quantity"] = rng.integers(1, 30, row_count)
    table["salary"] = rng.uniform(41_000, 42_000, row_count)
    noise = name_effect * rng.normal(size=200)[buyer] + rng.normal(size=row_count)
    return table.assign(total=5 * table["quantity"] + noise)


def export_text(result, directory):
    """Return the text of the model file, the SQL, the report of the fit and that of `show`."""
    result.model.save(directory / "orders.model")
    with zipfile.ZipFile(directory / "orders.model") as archive:
        model_text = archive.read("model.json").decode()
    reports = [fuzzytx.to_html(result), fuzzytx.to_html(fuzzytx.show(result.model))]
    return "".join([model_text, fuzzytx.to_sql(result.model), *reports])


@pytest.mark.parametrize("keywords", [{}, {"max_terms": 2}, {"method": "grid"}], ids=["auto", "scorecard", "grid"])
def test_single_row_categories_are_not_exported(keywords, tmp_path):
    table = make_orders(name_effect=40)
    result = fuzzytx.dependency(table, "total", inputs=["buyer", "quantity"], **keywords)
    text = export_text(result, tmp_path)
    assert "solo_" not in text
    assert "regular_150" in text
    rows = table.iloc[[0, 0, 150]].assign(buyer=["solo_0", "never seen", "regular_150"])
    predictions = result.model.predict(rows)
    assert predictions["status"].tolist() == ["unseen category: buyer"] * 2 + ["ok"]
    assert predictions["prediction"].iloc[0] == predictions["prediction"].iloc[1]
    from_sql = duckdb.sql(fuzzytx.to_sql(result.model, "rows")).df()
    np.testing.assert_allclose(from_sql["prediction"], predictions["prediction"], rtol=1e-5)


def test_frequency_weight_counts_as_several_rows():
    table = pd.DataFrame({"region": list("abcd") * 2 + ["e"], "x": [0.0] * 4 + [1.0] * 5})
    estimator = FTransformRegressor().fit(table, np.arange(9.0), sample_weight=np.full(9, 50))
    assert estimator.model_.predict(table)["status"].eq("ok").all()


def test_unused_columns_are_neither_stored_nor_required(tmp_path):
    table = make_orders(name_effect=0)
    result = fuzzytx.dependency(table, "total", max_terms=1)
    assert "regular_" not in export_text(result, tmp_path)
    model = fuzzytx.load(tmp_path / "orders.model")
    model_bytes = pickle.dumps(model)
    assert not any(salary.tobytes() in model_bytes for salary in table["salary"].to_numpy())
    predictions = model.predict(table[["quantity"]], explain=True, reasons=3, level=80)
    np.testing.assert_allclose(predictions["prediction"], table["total"], atol=5)
    assert predictions["contribution_salary"].eq(0).all()
    assert predictions["reason_2"].isna().all()


def test_unused_column_gets_no_status_notice_or_drift(caplog):
    table = make_orders(name_effect=0)
    model = fuzzytx.dependency(table, "total", max_terms=1).model
    caplog.clear()
    result = fuzzytx.predict(model, table.assign(buyer="new", salary="withheld"))
    assert result.table["status"].eq("ok").all()
    assert result.tables["drift"]["column"].tolist() == ["quantity"]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("template", "is_input"),
    [("{}@example.com", False), ("Buyer <{}@mail.example.org>", False), ("@{}", True), ("{} @ 3.50", True)],
)
def test_email_column_is_input_only_if_named(template, is_input):
    table = make_orders(name_effect=40, row_count=600)
    table["buyer"] = table["buyer"].map(template.format)
    assert ("buyer" in fuzzytx.dependency(table, "total").summary["inputs"]) == is_input
    assert "buyer" in fuzzytx.dependency(table, "total", inputs=["buyer", "quantity"]).summary["inputs"]


@pytest.mark.parametrize("extension", ["html", "md"])
def test_predict_report_omits_passthrough_columns(extension, tmp_path):
    table = make_orders(name_effect=0)
    result = fuzzytx.predict(fuzzytx.dependency(table[["quantity", "total"]], "total").model, table)
    fuzzytx.write_report(result, tmp_path / f"report.{extension}")
    text = (tmp_path / f"report.{extension}").read_text()
    assert "solo" not in text
    assert "quantity" in text
    assert result.table["buyer"].equals(table["buyer"])


@pytest.mark.parametrize("method", ["exact", "subsets", "boosted"])
def test_mfad_exports_no_single_row_category(method, tmp_path, monkeypatch):
    # The sample is smaller than the table, so only the counts of all the rows tell which categories have one.
    monkeypatch.setattr("fuzzytx.streaming.sampling.MAX_SAMPLE_CELLS", 3000)
    make_orders(name_effect=40, row_count=8000).to_csv(tmp_path / "orders.csv", index=False)
    keywords = {"subsets": 1, "alpha": 0, "nodes": 2} if method == "subsets" else {}
    inputs = ["buyer"] if method == "subsets" else ["buyer", "quantity"]
    model = fuzzytx.mfad(tmp_path / "orders.csv", "total", method=method, inputs=inputs, **keywords).model
    names = [category for category in model.encoding.inputs[0].categories if "_" in category]
    assert sorted(names) == [f"regular_{index}" for index in range(100, 200)]


def test_update_names_category_once_it_has_two_rows(tmp_path):
    table = make_orders(name_effect=40)
    table.to_csv(tmp_path / "first.csv", index=False)
    later = table.iloc[[0, 1, 500]].assign(buyer=["solo_0", "newcomer", "regular_100"], quantity=[7, 8, 9])
    later.to_csv(tmp_path / "later.csv", index=False)
    model = fuzzytx.mfad(tmp_path / "first.csv", "total", inputs=["buyer", "quantity"]).model
    updated = fuzzytx.mfad(tmp_path / "later.csv", update=model, force=True, all_new=True).model
    categories = updated.encoding.inputs[0].categories
    assert len(categories) == 201
    assert [category for category in categories if category.startswith(("solo", "new"))] == ["solo_0"]


def test_mfad_boosted_excludes_email_column(tmp_path):
    table = make_orders(name_effect=40)
    table.assign(buyer=table["buyer"] + "@example.com").to_csv(tmp_path / "orders.csv", index=False)
    assert "buyer" in fuzzytx.mfad(tmp_path / "orders.csv", "total", method="boosted").summary["left_out"]
