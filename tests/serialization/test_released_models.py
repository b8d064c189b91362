"""Every released model file is stored beside a Parquet file of input rows and the predictions recorded for them."""

import inspect
import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import fuzzytx
from fuzzytx.serialization import schema

RELEASED_PATHS = sorted((Path(__file__).parent / "released").glob("*/*.model"))


@pytest.mark.parametrize("path", RELEASED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_model_reproduces_recorded_predictions(path, tmp_path):
    recorded = pd.read_parquet(path.with_suffix(".parquet"))
    model = fuzzytx.load(path)
    options = {"level": [80]} if hasattr(model, "interval_model") and "lo_80" in recorded else {}
    if related_paths := sorted(path.with_suffix("").glob("*.parquet")):
        options["related"] = related_paths
    predictions = model.predict(recorded, **options)
    pd.testing.assert_frame_equal(predictions, recorded[list(predictions)], check_dtype=False, rtol=1e-6)
    assert len(fuzzytx.show(model).table)
    model.save(tmp_path / "copy")
    reloaded_predictions = fuzzytx.load(tmp_path / "copy").predict(recorded, **options)
    pd.testing.assert_frame_equal(reloaded_predictions, predictions, check_exact=True)


def test_format_1_migration_makes_rarer_class_positive():
    assert fuzzytx.load(Path(__file__).parent / "released/1/classify-grid.model").get_positive_class() == "yes"


def test_released_models_cover_every_stored_type(tmp_path):
    stored_names = set()
    for path in RELEASED_PATHS:
        fuzzytx.load(path).save(tmp_path / "copy")
        with zipfile.ZipFile(tmp_path / "copy") as archive:
            stored_names |= set(re.findall(r'"type": ?"(\w+)"', archive.read("model.json").decode()))
    assert set(schema.STORED_TYPES) <= stored_names


@pytest.mark.parametrize("stored_name", schema.STORED_TYPES)
def test_schema_lists_every_constructor_parameter(stored_name):
    parameters = inspect.signature(schema.get_class(stored_name)).parameters
    assert sorted(schema.get_fields(stored_name).values()) == sorted(parameters)
