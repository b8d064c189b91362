"""Text scores and derived features in `mfad` with the boosted method."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fuzzytx
from fuzzytx import limits
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io.dataset import list_dataset_files
from fuzzytx.io.options import ReadOptions
from fuzzytx.preprocessing.derived import CombinationScore
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.streaming import fit_boosted, sampling, shard_refit, text_columns
from fuzzytx.streaming.text_columns import TextSketch

WORDS = np.array([f"w{index}x" for index in range(600)])
WORD_EFFECTS = np.random.default_rng(0).normal(0, 0.4, len(WORDS))


@pytest.fixture
def out_of_core(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_CELLS", 20_000)
    monkeypatch.setattr(shard_refit, "SHARD_CELLS", 20_000)


def make_notes(row_count, seed):
    rng = np.random.default_rng(seed)
    word_indices = rng.integers(len(WORDS), size=(row_count, 6))
    table = pd.DataFrame({"note": list(map(" ".join, WORDS[word_indices])), "size": rng.random(row_count)})
    has_note = rng.random(row_count) > 0.05
    y = has_note * WORD_EFFECTS[word_indices].sum(axis=1) + table["size"] + rng.normal(0, 0.5, row_count)
    return table.assign(note=table["note"].where(has_note), y=y)


def write_files(table, directory, file_count=3):
    directory.mkdir(exist_ok=True)
    for index, rows in enumerate(np.array_split(np.arange(len(table)), file_count)):
        fuzzytx.write_table(table.iloc[rows], directory / f"{index}.{'csv' if index % 2 else 'parquet'}")
    return directory


def draw_sample(directory, input_names, **keywords):
    roles = ColumnRoles("y", learn_features=True, **keywords)
    return sampling.draw_training_sample(list_dataset_files(directory, ReadOptions()), roles, input_names, 0)


def compute_test_r2(model, table):
    return 1 - np.square(model.predict(table)["prediction"] - table["y"]).mean() / table["y"].var()


def test_files_that_fit_in_memory_give_model_of_dependency(tmp_path):
    table = make_notes(1500, 0).round(4)
    result = fuzzytx.mfad(write_files(table, tmp_path), "y", method="boosted")
    expected = fuzzytx.dependency(table, "y")
    assert result.summary["text"] == ["note"]
    pd.testing.assert_frame_equal(result.model.predict(table), expected.model.predict(table))
    pd.testing.assert_frame_equal(result.tables["columns"], expected.tables["columns"])


@pytest.mark.usefixtures("out_of_core")
def test_out_of_core_text_score_matches_fresh_rows(tmp_path, monkeypatch):
    refit_on_shards = shard_refit.refit_on_shards
    monkeypatch.setattr(  # A worker gets a pickled copy.
        fit_boosted, "refit_on_shards", lambda shards, *rest: refit_on_shards(pickle.loads(pickle.dumps(shards)), *rest)
    )
    table = make_notes(16_000, 0)
    table = table.assign(y=table["y"].mask(table.index % 9 == 0), w=np.minimum(table.index % 7, 1))
    result = fuzzytx.mfad(write_files(table, tmp_path), "y", method="boosted", weight="w")
    test_r2 = compute_test_r2(result.model, make_notes(5000, 1))
    assert result.summary["subsets"] > 1
    assert test_r2 > 0.7
    assert result.summary["r2_holdout"] == pytest.approx(test_r2, abs=0.05)
    assert result.tables["columns"]["column"][0] == "note"


@pytest.mark.usefixtures("out_of_core")
def test_shards_get_features_of_predict(tmp_path):
    table = make_notes(8000, 0)
    sample = draw_sample(write_files(table, tmp_path), ["note", "size"])
    encoding = fuzzytx.dependency(table[:1000], "y").model.encoding
    mapper = shard_refit.FeatureMapper.from_sample(sample.training_data, encoding)
    blocks = sample.partitioner.map_blocks(
        lambda block: mapper.compute_features(sample.decoder.decode_block(block.values)[0], block.texts), ""
    )
    expected = encoding.compute_features(encoding.encode_inputs(table)[0]).get_block()
    np.testing.assert_allclose(np.hstack(list(blocks)), expected)
    assert not mapper.template.corpora


@pytest.mark.usefixtures("out_of_core")
def test_out_of_core_random_text_is_not_found(tmp_path):
    table = make_notes(9000, 0).assign(y=np.random.default_rng(1).choice(["a", "b", "c"], 9000))
    result = fuzzytx.mfad(write_files(table, tmp_path), "y", method="boosted")
    assert not result.ok
    assert "note" in result.summary["left_out"]


@pytest.mark.usefixtures("out_of_core")
def test_out_of_core_fit_derives_date_difference(tmp_path):
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=15_000), "D")
    delay = rng.integers(20, size=15_000)
    table = pd.DataFrame({"ordered": ordered, "delivered": ordered + pd.to_timedelta(delay, "D")})
    table["y"] = delay + rng.normal(0, 2, 15_000)
    result = fuzzytx.mfad(write_files(table[:12_000], tmp_path), "y", method="boosted")
    assert "delivered - ordered" in [feature.name for feature in result.model.encoding.features]
    assert compute_test_r2(result.model, table[12_000:]) > 0.87
    assert result.summary["r2_holdout"] > 0.85


@pytest.mark.usefixtures("out_of_core")
def test_out_of_core_identifier_term_is_scored_on_unseen_rows(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(40, size=(3, 16_000))
    effects = rng.normal(size=(3, 40, 40))
    table = pd.DataFrame({"a": a, "b": b, "c": c}).map("k{}".format)
    table["y"] = effects[0, a, b] + effects[1, a, c] + effects[2, b, c] + rng.normal(size=16_000)
    result = fuzzytx.mfad(write_files(table[:12_000], tmp_path), "y", method="boosted")
    assert any(isinstance(feature, CombinationScore) for feature in result.model.encoding.derived)
    assert result.summary["r2_holdout"] == pytest.approx(compute_test_r2(result.model, table[12_000:]), abs=0.1)


def test_text_is_detected_beyond_first_file_and_category_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", limits.CATEGORIES._replace(maximum=100))
    table = make_notes(900, 0)
    table["code"] = table["note"].where(table.index < 150, [f"c{index}" for index in table.index])
    table["note"] = table["note"].where(table.index >= 150, [f"c{index}" for index in table.index])
    data = draw_sample(write_files(table, tmp_path, 6), ["code", "note", "size"]).training_data
    assert list(data.corpora) == ["note"]
    assert list(data.summary["left_out"]) == ["code"]


def test_sketch_is_bounded_and_ignores_row_order(monkeypatch):
    monkeypatch.setattr(text_columns, "_MAX_SKETCH_BYTES", 2000)
    cells = pa.array([f"{index} " * (index % 30 + 1) for index in range(500)] * 2)
    expected = TextSketch.from_array(cells)
    first, *others = (TextSketch.from_array(cells[start : start + 100]) for start in range(900, -1, -100))
    merged = sum(others, first)
    assert merged.cells == expected.cells
    assert merged.total_bytes == sum(map(len, cells.to_pylist()))
    assert 2000 <= sum(map(len, merged.cells.to_pylist())) < 2200
    assert TextSketch.from_array(pa.array([1.5])).detect_text(Counter()) is None


def test_sample_is_bounded_by_text_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_TEXT_BYTES", 100_000)
    data = draw_sample(write_files(make_notes(9000, 0), tmp_path), ["note", "size"]).training_data
    assert sum(map(len, data.corpora["note"].cells.drop_null().to_pylist())) == pytest.approx(100_000, rel=0.1)


def test_long_values_stop_category_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(text_columns, "_MAX_KEY_CHARACTERS", 1000)
    write_files(make_notes(900, 0).assign(blob=[f"{index % 600:x<40}" for index in range(900)]), tmp_path)
    assert draw_sample(tmp_path, ["blob", "size"]).training_data.summary["left_out"] == {"blob": "too many categories"}
    with pytest.raises(FuzzytxError, match="too many long values"):
        draw_sample(tmp_path, ["blob"], inputs=["blob"])


def test_text_option_overrides_detection_and_is_validated(tmp_path):
    write_files(make_notes(300, 0).assign(room_code=np.arange(300) % 9), tmp_path)
    data = draw_sample(tmp_path, ["note", "room_code"], text="room_code", categorical="note").training_data
    assert [field.field_type for field in data.encoding.inputs] == ["text"]
    assert list(data.summary["left_out"]) == ["note"]
    assert sorted(data.corpora["room_code"].cells.to_pylist()) == list("012345678")
    with pytest.raises(UsageError, match="not an input"):
        fuzzytx.mfad(tmp_path, "y", method="boosted", text="note", ignore="note")
    with pytest.raises(UsageError, match="does not support text"):
        fuzzytx.mfad(tmp_path, "y", text="note")


@pytest.mark.usefixtures("out_of_core")
def test_out_of_core_text_categories_hold_no_personal_or_rare_value(tmp_path):
    titles = [f"{WORDS[index % 8]} {WORDS[index % 11]}" for index in range(9000)]
    titles[:7] = ["call ann@example.com"] * 5 + ["rare title"] * 2
    write_files(make_notes(9000, 0).assign(title=titles), tmp_path)
    category_field, text_field, _ = draw_sample(tmp_path, ["title", "size"]).training_data.encoding.inputs
    assert text_field.field_type == "text"
    assert set(titles) - set(category_field.categories) == {"call ann@example.com", "rare title"}
