import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def test_parquet_on_stdin_gives_strict_json(cli, iris_path):
    stdout, _ = cli("inspect", "-", "--format", "json", input=pd.read_csv(iris_path).to_parquet())
    report = json.loads(stdout, parse_constant=pytest.fail)
    assert report["command"] == "inspect"
    assert report["summary"]["rows"] == 150
    assert report["tables"]["columns"][0]["max"] == 7.9


def test_predict_copies_cells_verbatim_and_matches_python_api(cli, iris_path, tmp_path):
    cli("classify", iris_path, "--target=species", "--model=model", "--components=cells.parquet")
    stdin = (
        b"id;petal_width;petal_length;sepal_width;sepal_length;note\n"
        b"007;0,20;1,4;3,5;5,1; a b \n"
        b'1e3;NA;5,5;3;6,5;"=x;y"\n'
    )
    stdout, _ = cli("predict", "model", "-", input=stdin)
    header, *rows = csv.reader(io.StringIO(stdout))
    assert [row[:6] for row in rows] == [
        ["007", "0,20", "1,4", "3,5", "5,1", " a b "],
        ["1e3", "NA", "5,5", "3", "6,5", "'=x;y"],
    ]
    parsed_rows = pd.DataFrame([[0.2, 1.4, 3.5, 5.1], [np.nan, 5.5, 3, 6.5]], columns=header[1:5])
    expected = fuzzytx.classify(pd.read_csv(iris_path), "species").model.predict(parsed_rows)
    assert [float(row[7]) for row in rows] == pytest.approx(expected.iloc[:, 1].tolist(), rel=1e-12)
    assert {"term", "input_1", "node_1", "weight"} < set(pd.read_parquet(tmp_path / "cells.parquet"))


def test_series_keys_are_output_verbatim(cli):
    stdin = "shop,y\n" + "".join(f"{shop},{k}\n" for shop in ("007", "7", "a", "A") for k in range(9))
    stdout, _ = cli("forecast", "-", "--target=y", "--by=shop", "--horizon=1", input=stdin.encode())
    assert [line.split(",")[0] for line in stdout.splitlines()[1:]] == ["007", "7", "A", "a"]


def test_numerically_equal_labels_remain_distinct(cli, tmp_path):
    rows = [f"{k % 3 + k / 1000},{['1.1', '1.10', '1.2'][k % 3]}\n" for k in range(90)]
    (tmp_path / "train.csv").write_text("".join(["x,section\n", *rows]))
    (tmp_path / "subset.csv").write_text("".join(["x,section\n", *rows[1::3]]))
    cli("classify", "train.csv", "--target", "section", "--model", "model")
    predictions, _ = cli("predict", "model", "subset.csv", "--output", "-")
    assert {line.split(",")[2] for line in predictions.splitlines()[1:]} == {"1.10"}
    report, _ = cli("predict", "model", "subset.csv", "--format", "json")
    assert json.loads(report)["summary"]["accuracy"] == 1
