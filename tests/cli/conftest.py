import shutil

import numpy as np
import pytest

import fuzzytx


@pytest.fixture
def iris_path(sample_directory, tmp_path):
    return shutil.copy(sample_directory / "iris.csv", tmp_path)


@pytest.fixture
def slow_predict_arguments(sample_directory, tmp_path):
    """The arguments that score large.csv, of a million rows, with a saved model."""
    table = fuzzytx.read_table(sample_directory / "iris.csv")
    fuzzytx.classify(table, "species").model.save(tmp_path / "model")
    fuzzytx.write_table(table.iloc[np.arange(1_000_000) % len(table)], tmp_path / "large.csv")
    return ["predict", tmp_path / "model", tmp_path / "large.csv"]
