"""Durations in text become seconds, and times of day do not."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.io.parsing.metadata import ParsingMetadata


def test_durations_are_seconds(read_content):
    cells = ["54:05:03", "0:00:01.5", "-1:30:00", "2 days 06:00:00", "-1 days +23:00:00", '"1 day, 0:00:01"']
    table = read_content(["wait,y", *(f"{cell},1" for cell in [*cells, "NA", "", "lost"])])
    np.testing.assert_array_equal(table["wait"], [194_703, 1.5, -5400, 194_400, -3600, 86_401, *[np.nan] * 3])
    assert ParsingMetadata.from_attrs(table).time_encodings == {"wait": "H:MM:SS"}


def test_long_duration_in_last_chunk_determines_column_type(read_content, small_buffers):
    table = read_content(["wait,y", *["1:00:00,1"] * 50_000, "30:00:00,1"])
    assert table["wait"].tolist() == [3600] * 50_000 + [108_000]


@pytest.mark.parametrize("cells", [["08:30:00", "23:59:59", "24:00:00"], ["37:30", "8:15", "54:05"]])
def test_times_of_day_and_two_field_cells_are_text(read_content, cells):
    assert read_content(["start,y", *(f"{cell},1" for cell in cells)])["start"].tolist() == cells


def test_column_name_declares_short_durations(read_content):
    assert read_content(["call_duration,y", "00:04:31,1", "00:00:09,2"])["call_duration"].tolist() == [271, 9]


def test_predict_parses_short_durations_as_in_training(tmp_path):
    hours = np.arange(200) % 50
    table = pd.DataFrame({"usage": [f"{hour}:00:00" for hour in hours], "cost": 2.0 * hours})
    model = fuzzytx.dependency(table, "cost", jobs=1).model
    predictions = model.predict({"usage": ["10:00:00", "20:30:00"]})["prediction"]
    assert predictions.tolist() == pytest.approx([20, 41], abs=1)
    assert model.predict({"usage": [36_000]})["prediction"][0] == predictions[0]
