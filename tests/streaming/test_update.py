"""An update counts each row once."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from tests.synthetic_tables import make_rows

INPUTS = ["a", "b", "shop"]


def make_continuous_rows(rng, row_count):
    return pd.DataFrame(rng.random((row_count, 2)).round(5), columns=["a", "b"]).eval("y = 2 * a + b").round({"y": 3})


def make_discrete_rows(rng, row_count):
    return pd.DataFrame(
        {"a": rng.integers(3, size=row_count), "b": rng.integers(2, size=row_count), "y": rng.poisson(2, row_count)}
    )


def make_sorted_discrete_rows(rng, row_count):
    return make_discrete_rows(rng, row_count).sort_values(["a", "b", "y"])


def make_shop_rows(rng, row_count):
    """Return one row per shop, in a fixed order. Half of the shops have mostly zero sales."""
    shop = np.arange(row_count)
    return pd.DataFrame(
        {"a": shop / 7, "b": shop % 5, "y": rng.poisson(np.where(shop < row_count / 2, 0.02, shop % 40))}
    )


@pytest.fixture
def add_file(tmp_path):
    def fit_or_update(model, table, name="day.csv"):
        fuzzytx.write_table(table, tmp_path / name)
        if model is None:
            return fuzzytx.mfad(tmp_path / name, "y", inputs="a,b", nodes=3).model
        # `force` isolates the overlap check from the error check, which test_update_gate.py covers.
        return fuzzytx.mfad(tmp_path / name, update=model, force=True).model

    return fit_or_update


OVERLAP_CASES = {
    "appended": lambda old, new: pd.concat([old, new[:50]]),
    "hundredfold superset": lambda old, new: pd.concat([new, old]),
    "corrected": lambda old, new: old.assign(y=old["y"] + (old.index == 2)),
    "subset": lambda old, new: old[100:300],
    "sliding window": lambda old, new: pd.concat([old[-120:], new[:400]]),
}


@pytest.mark.parametrize("case", OVERLAP_CASES)
@pytest.mark.parametrize("make_rows", [make_continuous_rows, make_discrete_rows, make_shop_rows])
def test_overlapping_file_is_rejected_under_any_name(add_file, make_rows, case):
    rng = np.random.default_rng(0)
    model = add_file(None, make_rows(rng, 800), "base.csv")
    old = make_rows(rng, 500)
    model = add_file(model, old)
    with pytest.raises(FuzzytxError, match=r"other.parquet: shares rows with a file of 500 rows"):
        add_file(model, OVERLAP_CASES[case](old, make_rows(rng, 50_000)), "other.parquet")


@pytest.mark.parametrize(("row_count", "overlap_count"), [(3, 3), (500, 25), (300_000, 3000)])
def test_overlap_is_detected_in_shuffled_rows(add_file, row_count, overlap_count):
    rng = np.random.default_rng(0)
    model = add_file(None, make_continuous_rows(rng, 800), "base.csv")
    old = make_continuous_rows(rng, row_count)
    model = add_file(model, old, "day.parquet")
    with pytest.raises(FuzzytxError, match="count twice"):
        add_file(
            model,
            pd.concat([old[:overlap_count], make_continuous_rows(rng, row_count)]).sample(frac=1, random_state=0),
            "other.csv.gz",
        )


@pytest.mark.parametrize("row_count", [12, 400, 20_000])
@pytest.mark.parametrize(
    "make_rows", [make_continuous_rows, make_discrete_rows, make_sorted_discrete_rows, make_shop_rows]
)
def test_coincidental_duplicates_are_added_under_reused_name(add_file, make_rows, row_count):
    rng = np.random.default_rng(0)
    model = None
    for _ in range(8):
        model = add_file(model, make_rows(rng, row_count), "day.parquet")
    assert model.summary["rows"] == 8 * row_count


def test_sketches_are_saved_and_bounded_in_size(add_file, tmp_path):
    old = make_continuous_rows(np.random.default_rng(0), 400_000)
    add_file(None, old, "base.parquet").save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 200_000
    with pytest.raises(FuzzytxError, match="count twice"):
        add_file(tmp_path / "model", old[:2000])


def test_update_reuses_missing_value_markers(tmp_path):
    table = make_continuous_rows(np.random.default_rng(0), 400)
    table.loc[::10, "y"] = -200
    for name, part in [("1.csv", table[:200]), ("2.csv", table[200:])]:
        fuzzytx.write_table(part, tmp_path / name)
    model = fuzzytx.mfad(tmp_path / "1.csv", "y", inputs="a,b", na=["-200"]).model
    assert fuzzytx.mfad(tmp_path / "2.csv", update=model).summary["rows_added"] == 180


def test_headline_reports_score_on_shifted_rows(add_file, tmp_path):
    rng = np.random.default_rng(0)
    model = add_file(None, make_continuous_rows(rng, 500), "base.csv")
    fuzzytx.write_table(make_continuous_rows(rng, 500).eval("y = y + 2"), tmp_path / "day.csv")
    result = fuzzytx.mfad(tmp_path / "day.csv", update=model, force=True)
    assert f"R² is {result.summary['r2_holdout']:.3f}" in result.headline


def test_interleaved_superset_is_rejected(add_file):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": np.tile(range(8), 300), "a": rng.uniform(1, 10, 300).repeat(8), "b": 1})
    table = table.assign(b=table.index // 8 % 2, y=rng.poisson(4 - table["a"] / 3))
    with pytest.raises(FuzzytxError, match="count twice"):
        add_file(add_file(None, table[table["day"] < 7]), table)


def make_revenue_rows(rng, **times):
    prices = np.random.default_rng(0).uniform(1, 50, 800).round(2)
    return pd.DataFrame({**times, "a": prices, "b": prices // 9, "y": (rng.poisson(10, 800) * prices).round(2)})


@pytest.mark.parametrize("name", ["day.csv", "day.parquet"])
def test_disjoint_dates_prove_rows_are_new(add_file, name):
    rng = np.random.default_rng(0)
    model = None
    days = [make_revenue_rows(rng, date=pd.Timestamp(2024, 1, day), year=2024) for day in (1, 2)]
    for table in [*days, days[1].assign(date=pd.Timestamp(2024, 1, 3)), days[1]]:
        model = add_file(model, table, name)
    assert model.incremental_state.row_count == 2400


def test_export_date_does_not_prove_rows_are_new(add_file):
    table = make_continuous_rows(np.random.default_rng(0), 600).assign(sold=pd.date_range("2020-01-01", periods=600))
    model = add_file(None, table[:500].assign(as_of="2024-01-01"))
    with pytest.raises(FuzzytxError, match="count twice"):
        add_file(model, table.assign(as_of="2024-01-02"))


def test_all_new_overrides_overlap_check(add_file, tmp_path):
    rng = np.random.default_rng(0)
    stock = make_revenue_rows(rng)
    model = add_file(None, stock)
    with pytest.raises(FuzzytxError) as error_info:
        add_file(model, stock.assign(y=stock["y"] - stock.index % 2))
    assert "all_new=True" in error_info.value.hint
    model = fuzzytx.mfad(tmp_path / "day.csv", update=model, all_new=True).model
    assert fuzzytx.mfad(tmp_path / "day.csv", update=model, all_new=True).model.incremental_state.row_count == 1600


def test_missing_targets_fail_min_score_and_duplicates_are_reported(tmp_path, caplog):
    rng = np.random.default_rng(0)
    tables = {
        "old": make_continuous_rows(rng, 500),
        "unlabeled": make_continuous_rows(rng, 200).assign(y=np.nan),
        "doubled": pd.concat([make_continuous_rows(rng, 200)] * 2),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    model = fuzzytx.mfad(tmp_path / "old.csv", "y", inputs="a,b").model
    result = fuzzytx.mfad(tmp_path / "unlabeled.csv", update=model, min_score=0.5)
    assert (result.ok, result.summary["files_skipped"]) == (False, 0)
    assert fuzzytx.mfad(tmp_path / "doubled.csv", update=model).ok
    assert "50% of the new rows are copies" in caplog.text


@pytest.mark.parametrize("row_count", [3, 200])
def test_update_reports_target_outlier(tmp_path, row_count, caplog):
    new_rows = make_rows(row_count, 1)
    new_rows.loc[1, "y"] = 1e9
    fuzzytx.write_table(make_rows(2000), tmp_path / "1.csv")
    model = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS).model
    fuzzytx.write_table(new_rows, tmp_path / "2.csv")
    assert not fuzzytx.mfad(tmp_path, update=model).ok
    summary = fuzzytx.mfad(tmp_path, update=model, force=True).summary
    assert summary["rows_added"] == row_count
    assert "the target 'y' has 1000000000" in caplog.text


@pytest.mark.parametrize("name", ["a", "y"])
def test_update_skips_copy_of_file_with_outlier(tmp_path, name):
    table = make_rows(1000)
    table.loc[4, [name, "shop"]] = 9999, "r"
    fuzzytx.write_table(table, tmp_path / "1.csv")
    model = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS).model
    shutil.copy(tmp_path / "1.csv", tmp_path / "2.csv")
    summary = fuzzytx.mfad(tmp_path, update=model).summary
    assert (summary["rows"], summary["rows_added"]) == (1000, 0)


def test_update_scores_all_new_rows_among_duplicate_files(tmp_path):
    fuzzytx.write_table(make_rows(200_000), tmp_path / "1.parquet")
    model = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS, nodes=5).model
    shutil.copy(tmp_path / "1.parquet", tmp_path / "copy.parquet")
    fuzzytx.write_table(make_rows(6, 1), tmp_path / "2.csv")
    summary = fuzzytx.mfad(tmp_path, update=model).summary
    assert (summary["rows"], summary["rows_added"], summary["holdout_rows"]) == (200_006, 6, 6)


def test_update_equals_single_fit_and_skips_duplicate_files(tmp_path):
    old_rows = make_rows(2000)
    new_rows = make_rows(500, 1)
    old_rows.loc[[0, 1], ["a", "b"]] = [[0, 0], [1, 1]]
    new_rows.loc[:9, "shop"] = "r"
    new_rows.loc[10:19, "a"] = np.nan
    fuzzytx.write_table(old_rows, tmp_path / "1.csv")
    model = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS, nodes=5).model
    fuzzytx.write_table(new_rows, tmp_path / "2.parquet")
    updated = fuzzytx.mfad(tmp_path, update=model)
    single_fit = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS, nodes=5)
    pd.testing.assert_frame_equal(updated.components(), single_fit.components())
    shutil.copy(tmp_path / "1.csv", tmp_path / "copy.csv")
    summary = fuzzytx.mfad(tmp_path, update=updated.model).summary
    assert updated.summary["rows_added"] == 500
    assert (summary["rows_added"], summary["rows"], summary["files_skipped"]) == (0, 2500, 3)
    fuzzytx.write_table(make_rows(7, 2).assign(a=2.0), tmp_path / "3.csv")
    assert fuzzytx.mfad(tmp_path / "3.csv", update=model).summary["rows_outside_range"] == 7
    fuzzytx.write_table(pd.concat([old_rows, new_rows]), tmp_path / "1.csv")
    with pytest.raises(FuzzytxError, match="count twice"):
        fuzzytx.mfad(tmp_path / "1.csv", update=model)


def test_new_category_is_inserted_before_missing_value_cell(tmp_path):
    old_rows = make_rows(600)
    old_rows.loc[::5, "shop"] = None
    fuzzytx.write_table(old_rows, tmp_path / "1.csv")
    model = fuzzytx.mfad(tmp_path, "y", inputs="shop").model
    fuzzytx.write_table(make_rows(100, 1).assign(shop="r").eval("y = y + 5"), tmp_path / "2.csv")
    expected = fuzzytx.mfad(tmp_path, "y", inputs="shop").components()
    pd.testing.assert_frame_equal(fuzzytx.mfad(tmp_path, update=model).components(), expected)


def test_new_rows_are_scored_before_they_are_added(tmp_path):
    fuzzytx.write_table(make_rows(300), tmp_path / "1.csv")
    model = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS).model
    new_rows = make_rows(300, 1)
    fuzzytx.write_table(new_rows, tmp_path / "2.csv")
    expected = fuzzytx.predict(model, new_rows).summary["r2"]
    assert fuzzytx.mfad(tmp_path, update=model).summary["r2_holdout"] == pytest.approx(expected)
