import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fuzzytx
from fuzzytx.core import direct
from fuzzytx.exceptions import FuzzytxError
from tests.synthetic_tables import make_rows

INPUTS = ["a", "b", "shop"]


@pytest.mark.parametrize("row_count", [900, 120_000])
@pytest.mark.parametrize("keywords", [{}, {"nodes": [4, 3]}, {"basis": "cosine", "degree": 1}])
def test_exact_equals_in_memory_grid_for_any_file_split(tmp_path, row_count, keywords):
    table = make_rows(row_count)
    table.loc[::50, "a"] = np.nan
    table.loc[::70, "y"] = np.nan
    sorted_table = table.sort_values("b")
    fuzzytx.write_table(sorted_table[:300], tmp_path / "one.csv.gz")
    fuzzytx.write_table(sorted_table[300:].iloc[:, ::-1], tmp_path / "two.parquet")
    streamed = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS, **keywords)
    in_memory = fuzzytx.dependency(table, "y", inputs=INPUTS, method="grid", **keywords)
    pd.testing.assert_frame_equal(streamed.components(), in_memory.components(), rtol=1e-7)
    assert [streamed.summary[key] for key in ("rows", "r2_holdout")] == pytest.approx(
        [in_memory.summary[key] for key in ("rows", "r2_holdout")]
    )
    x = table[INPUTS].assign(shop=table["shop"] == "q")[table["y"].notna()].to_numpy(float)
    direct_transform = direct(
        x, table["y"].dropna(), streamed.model.incremental_state.sums.partitions, degree=keywords.get("degree", 0)
    )
    np.testing.assert_allclose(streamed.components()["weight"], direct_transform.mass.ravel(), atol=1e-6)


@pytest.mark.parametrize("row_group_size", [50, 500])
@pytest.mark.parametrize("name", ["a", "y"])
def test_nan_omitted_from_parquet_statistics_is_detected(tmp_path, name, row_group_size):
    table = make_rows(500)[["a", "y"]]
    table.loc[3, name] = np.nan
    arrow_table = pa.table({name: column.to_numpy() for name, column in table.items()})
    pq.write_table(arrow_table, tmp_path / "t.parquet", row_group_size=row_group_size)
    expected = fuzzytx.dependency(table, "y", method="grid").components()
    pd.testing.assert_frame_equal(fuzzytx.mfad(tmp_path / "t.parquet", "y", inputs="a").components(), expected)


def test_parquet_fit_is_invariant_to_thread_count(tmp_path):
    table = make_rows(1_200_000)[["a", "b", "y"]]
    table.to_parquet(tmp_path / "t.parquet", row_group_size=100_000)
    serial = fuzzytx.mfad(tmp_path, "y", inputs="a,b", jobs=1).components()
    threaded = fuzzytx.mfad(tmp_path, "y", inputs="a,b", jobs=2).components()
    pd.testing.assert_frame_equal(serial, threaded, check_exact=True)
    pd.testing.assert_frame_equal(serial, fuzzytx.dependency(table, "y", method="grid").components(), rtol=1e-7)


@pytest.mark.parametrize("row_count", [300, 60_000])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_outliers_are_handled_as_in_memory(tmp_path, row_count, suffix):
    table = make_rows(row_count)[["a", "b", "y"]]
    path = tmp_path / f"t.{suffix}"
    table.loc[[5, 6], "a"] = [-9999, 1e9]
    table.loc[row_count - 9, "y"] = 1e7
    # Four equal extreme values are too many to be outliers.
    table.loc[20:23, "b"] = 500
    if suffix == "csv":
        table.to_csv(path, index=False)
    else:
        table.to_parquet(path, row_group_size=row_count // 10)
    streamed = fuzzytx.mfad(path, "y", inputs="a,b")
    in_memory = fuzzytx.dependency(table, "y", method="grid")
    assert streamed.summary["rows"] == row_count
    assert streamed.components()["a"].between(0, 1).all()
    pd.testing.assert_frame_equal(streamed.components(), in_memory.components(), rtol=1e-7)


def test_date_order_is_shared_between_files(tmp_path):
    for day in range(2, 15):
        make_rows(20, day).assign(day=f"{day:02}/01/2024", y=day).to_csv(tmp_path / f"{day:02}.csv", index=False)
    assert fuzzytx.mfad(tmp_path, "y", inputs="day").components()["day"].max() == pd.Timestamp("2024-01-14")


def test_inputs_are_selected_from_stored_and_partition_columns(tmp_path, caplog):
    make_rows(5000).to_parquet(tmp_path / "data", partition_cols=["shop"])
    (tmp_path / "data/_SUCCESS").touch()
    assert fuzzytx.mfad(tmp_path / "data", "y").summary["inputs"] == INPUTS
    assert "chose the inputs" in caplog.text


@pytest.mark.parametrize(
    ("content", "expected_message"), [("a,y\n1,2\n", "no column 'b'"), ("a,b,y\n1,2,3\n2,3,4\n1,2", "line 4")]
)
def test_invalid_file_is_named_in_error(tmp_path, content, expected_message):
    fuzzytx.write_table(make_rows(50), tmp_path / "1.csv")
    (tmp_path / "2.csv").write_text(content)
    with pytest.raises(FuzzytxError, match=f"2.csv: .*{expected_message}"):
        fuzzytx.mfad(str(tmp_path / "*.csv"), "y", inputs=["a", "b"])


def test_subsets_average_fad_models_by_determinacy(tmp_path):
    table = make_rows(3001)
    fuzzytx.write_table(table, tmp_path / "t.csv")
    one_subset = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS, method="subsets", subsets=1)
    four_subsets = fuzzytx.mfad(tmp_path, "y", inputs=INPUTS, method="subsets", subsets=4)
    expected = fuzzytx.dependency(table, "y", inputs=INPUTS, method="fad").model.predict(table)
    pd.testing.assert_frame_equal(one_subset.model.predict(table), expected)
    subsets = four_subsets.tables["subsets"]
    x = np.array([[0.5], [0.4], [1]])
    assert sorted(subsets["rows"]) == [750, 750, 750, 751]
    values = [grid.predict(x)[0, 0] for grid in four_subsets.model.predictor.grids]
    assert four_subsets.model.predictor.predict(x)[0, 0] == pytest.approx(
        np.average(values, weights=subsets["determinacy_adjusted"])
    )


def test_durations_are_seconds_in_fit_and_predict(tmp_path):
    seconds = np.random.default_rng(0).uniform(0, 600, 2000).round(3)
    table = pd.DataFrame({"wait": pd.to_timedelta(seconds, "s"), "y": np.sin(seconds / 100)})
    table.to_parquet(tmp_path / "t.parquet", row_group_size=250)
    assert fuzzytx.predict(fuzzytx.mfad(tmp_path, "y", inputs="wait").model, table).summary["r2"] > 0.95


def test_mixed_percentages_and_fractions_are_rejected(tmp_path):
    make_rows(50).to_csv(tmp_path / "1.csv", index=False)
    make_rows(50).assign(a=lambda table: table["a"].map("{:.0%}".format)).to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(FuzzytxError, match="mixes units"):
        fuzzytx.mfad(tmp_path, "y", inputs="a")


def test_duplicate_rows_do_not_inflate_score(tmp_path):
    noise = pd.DataFrame(np.random.default_rng(0).random((4000, 4)), columns=[*"abcy"])
    pd.concat([noise] * 40).to_parquet(tmp_path / "t.parquet")
    assert not fuzzytx.mfad(tmp_path, "y", inputs="a,b,c").ok


def test_subsets_on_noise_are_not_found(tmp_path):
    pd.DataFrame(np.random.default_rng(0).random((600, 2)), columns=["x", "y"]).to_parquet(tmp_path / "t.parquet")
    result = fuzzytx.mfad(tmp_path, "y", inputs="x", method="subsets", subsets=30, alpha=0.2)
    assert result.tables["subsets"]["found"].any()
    assert not result.ok
    assert "the mean does better" in result.summary["reason"]


def test_rows_without_target_add_no_category(tmp_path):
    table = make_rows(300)
    table.loc[:9, ["shop", "y"]] = "unlabeled", np.nan
    fuzzytx.write_table(table, tmp_path / "t.csv")
    assert fuzzytx.mfad(tmp_path, "y", inputs="shop").model.encoding.inputs[0].categories == ("p", "q")


@pytest.mark.parametrize("keywords", [{"method": "exact"}, {"method": "subsets", "subsets": 2, "alpha": 0.1}])
def test_unrelated_input_is_not_a_driver(tmp_path, keywords):
    table = make_rows(2000).eval("y = y + 2 * a")
    fuzzytx.write_table(table, tmp_path / "rows.parquet")
    result = fuzzytx.mfad(tmp_path, "y", inputs=["a", "shop", "z"], nodes=[4], **keywords)
    assert set(result.tables["drivers"]["inputs"]) == {"a", "shop"}


@pytest.mark.parametrize(("new_row_count", "expected_drivers"), [(20, {"a", "shop"}), (3000, {"a", "shop", "z"})])
def test_update_retests_drivers_only_with_enough_new_rows(tmp_path, new_row_count, expected_drivers):
    fuzzytx.write_table(make_rows(2000).eval("y = y + 2 * a"), tmp_path / "old.parquet")
    fuzzytx.write_table(make_rows(new_row_count, seed=1).eval("y = y + 2 * a + z"), tmp_path / "new.parquet")
    model = fuzzytx.mfad(tmp_path / "old.parquet", "y", inputs=["a", "shop", "z"], nodes=[4]).model
    result = fuzzytx.mfad(tmp_path / "new.parquet", update=model, force=True)
    assert set(result.tables["drivers"]["inputs"]) == expected_drivers
