import hashlib
import io
import json
import pickle
import zipfile
from pathlib import Path

import hypothesis
import pandas as pd
import pytest
from hypothesis import strategies as st

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.serialization import schema

MODEL_PATH = Path(__file__).parent / "released/1/dependency-auto.model"


def build_modified_archive(edit_document, update_checksum=True):
    """Return the bytes of `MODEL_PATH` after `edit_document` has modified its JSON document in place."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(MODEL_PATH) as source, zipfile.ZipFile(buffer, "w") as destination:
        document = json.loads(source.read("model.json"))
        array_bytes = source.read("arrays.bin")
        edit_document(document)
        if update_checksum:
            document["sha256"] = hashlib.sha256(json.dumps(document["model"]).encode() + array_bytes).hexdigest()
        destination.writestr("model.json", json.dumps(document))
        destination.writestr("arrays.bin", array_bytes)
    return buffer.getvalue()


def get_predictor_fields(document):
    return document["model"]["fields"]["predictor"]["fields"]


def set_unknown_type(document):
    document["model"]["type"] = "Popen"


def truncate_components(document):
    get_predictor_fields(document)["terms"]["fields"]["components"]["shape"] = [3]


def truncate_feature_scales(document):
    del get_predictor_fields(document)["scales"][1:]


def set_next_version(document):
    document["version"] = schema.VERSION + 1


def rename_target(document):
    document["model"]["fields"]["target"] = "z"


@pytest.mark.parametrize(
    ("edit_document", "expected_cause"),
    [
        (set_unknown_type, "Popen"),
        (truncate_components, "component_count=3"),
        (truncate_feature_scales, "inconsistent with feature_count=1,"),
    ],
)
def test_load_rejects_inconsistent_model_with_valid_checksum(tmp_path, edit_document, expected_cause):
    (tmp_path / "model").write_bytes(build_modified_archive(edit_document))
    with pytest.raises(FuzzytxError, match="truncated or corrupt") as error_info:
        fuzzytx.load(tmp_path / "model")
    assert expected_cause in str(error_info.value.__cause__)


@pytest.mark.parametrize(
    ("make_content", "expected_message"),
    [
        pytest.param(lambda: MODEL_PATH.read_bytes()[:-200], "truncated or corrupt", id="truncated"),
        pytest.param(lambda: b"", "not a fuzzytx model", id="empty"),
        pytest.param(lambda: pickle.dumps({"a": 1}), "not a fuzzytx model", id="pickle"),
        pytest.param(lambda: build_modified_archive(set_next_version), "newer fuzzytx", id="newer-format"),
        pytest.param(
            lambda: build_modified_archive(rename_target, update_checksum=False), "was edited", id="wrong-checksum"
        ),
    ],
)
def test_load_describes_invalid_file(tmp_path, make_content, expected_message):
    (tmp_path / "model").write_bytes(make_content())
    with pytest.raises(FuzzytxError, match=expected_message):
        fuzzytx.load(tmp_path / "model")


@hypothesis.given(st.randoms(use_true_random=True))
def test_bit_flip_is_rejected_or_leaves_predictions_unchanged(tmp_path, rng):
    content = bytearray(MODEL_PATH.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    (tmp_path / "model").write_bytes(content)
    rows = pd.read_parquet(MODEL_PATH.with_suffix(".parquet"))
    try:
        model = fuzzytx.load(tmp_path / "model")
    except FuzzytxError as error:
        assert "model: " in error.message
    else:
        pd.testing.assert_frame_equal(model.predict(rows), fuzzytx.load(MODEL_PATH).predict(rows))
