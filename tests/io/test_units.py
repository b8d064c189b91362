"""Numbers with a unit of measure, from reading to prediction."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.frames import parse_columns
from fuzzytx.io.writer import write_table


def parse_cells(cells):
    return parse_columns(pd.DataFrame({"x": cells}))["x"].tolist()


def make_parcels(unit="kg", row_count=80):
    weights = np.random.default_rng(0).uniform(1, 30, row_count).round(1)
    return pd.DataFrame({"weight": [f"{weight} {unit}" for weight in weights], "price": 2 * weights})


@pytest.fixture(scope="module")
def parcel_model():
    return fuzzytx.dependency(make_parcels(), "price", jobs=1).model


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["74 bhp", "103.5 bhp", "0"], [74, 103.5, 0]),
        (["1,248 CC", "998 cc"], [1248, 998]),
        (["23,4 kmpl", "1.200,5 kmpl"], [23.4, 1200.5]),
        (["12kg", "7\u00a0Kg", "3 kgs."], [12, 7, 3]),
        (["1 year", "2 years"], [1, 2]),
        (["−3.5 °C", "+4°C"], [-3.5, 4]),
        (["850 sq ft", "1200 sq ft"], [850, 1200]),
        (["120 widgets", "8 widgets"], [120, 8]),
        (["1.5 Zorks", "2 Zorks"], [1.5, 2]),
    ],
)
def test_numbers_with_one_unit_are_parsed(cells, expected):
    assert parse_cells(cells * 3) == expected * 3


@pytest.mark.parametrize(
    "cells",
    [
        ["12B", "14B"],
        ["5M", "1.2M"],
        ["4 stars", "1 star"],
        ["1st", "21st"],
        ["2024 H1", "2023 H1"],
        ["12 Main St", "140 Main St"],
        ["12 Broadway", "140 Broadway"],
        ["12 elm", "14 oak"],
        ["10 am", "11 am"],
        ["5 ft 10 in", "6 ft 1 in"],
        ["10-20 kg", "20-30 kg"],
    ],
)
def test_labels_stay_text(cells, caplog):
    assert parse_cells(cells * 5) == cells * 5
    assert not caplog.text


@pytest.mark.parametrize("units", [("kg", "lb"), ("mW", "MW"), ("ms", "m"), ("GB", "Gb")])
def test_mixed_units_stay_text_with_a_notice(units, caplog):
    cells = [f"{value} {unit}" for value in range(10) for unit in units]
    assert parse_cells(cells) == cells
    assert "mixes units" in caplog.text
    assert all(f"{unit!r} in 10 cells" in caplog.text for unit in units)


def test_rare_other_unit_is_missing_and_named(caplog):
    np.testing.assert_array_equal(parse_cells(["900 g", *["2 kg"] * 30]), [np.nan, *[2] * 30])
    assert "other units are not converted: 'g' in 1 cell" in caplog.text


def test_target_with_mixed_units_is_refused():
    with pytest.raises(FuzzytxError, match="mixes units: 'kg' in 80 cells, 'lb' in 80 cells"):
        fuzzytx.dependency(pd.concat([make_parcels(), make_parcels("lb")]), "weight")


@pytest.mark.parametrize("file_name", ["parcels.csv", "parcels.parquet", "parcels.jsonl"])
def test_file_gives_the_model_of_the_dataframe(file_name, parcel_model, tmp_path):
    path = tmp_path / file_name
    write_table(make_parcels(), path)
    model = fuzzytx.dependency(fuzzytx.read_table(path), "price", jobs=1).model
    assert model.parsing_metadata.units == {"weight": "kg"}
    pd.testing.assert_frame_equal(model.predict(make_parcels()), parcel_model.predict(make_parcels()))


def test_predict_takes_the_unit_or_none(parcel_model):
    predictions = parcel_model.predict({"weight": ["10 KG", "10", "10kg"]})["prediction"]
    assert predictions.tolist() == pytest.approx([20] * 3, abs=0.5)


def test_predict_refuses_another_unit(parcel_model, tmp_path):
    with pytest.raises(FuzzytxError, match="was in 'kg' before; got '22 lb'"):
        parcel_model.predict({"weight": "22 lb"})
    make_parcels("lb").to_csv(tmp_path / "pounds.csv", index=False)
    with pytest.raises(FuzzytxError, match="was in 'kg' before; got 'lb'"):
        parcel_model.predict(fuzzytx.read_table(tmp_path / "pounds.csv"))


def test_predict_refuses_a_unit_that_training_lacked():
    model = fuzzytx.dependency(pd.DataFrame({"weight": np.arange(20) / 2, "price": np.arange(20)}), "price").model
    with pytest.raises(FuzzytxError, match="had no unit before; got 'lb'"):
        model.predict({"weight": "22 lb"})


def test_target_with_a_unit_is_fitted_and_scored():
    parcels = make_parcels()
    model = fuzzytx.dependency(parcels, "weight", jobs=1).model
    assert fuzzytx.predict(model, parcels).summary["r2"] > 0.99
    estimator = FTransformRegressor(n_jobs=1).fit(parcels[["price"]], parcels["weight"])
    np.testing.assert_array_equal(estimator.predict(parcels[["price"]]), model.predict(parcels)["prediction"])


def test_mfad_and_update_require_one_unit(tmp_path):
    make_parcels().to_csv(tmp_path / "a.csv", index=False)
    make_parcels("KG", 160)[80:].to_csv(tmp_path / "b.csv", index=False)
    make_parcels("lb").to_csv(tmp_path / "c.csv", index=False)
    model = fuzzytx.mfad(tmp_path / "a.csv", "price", jobs=1).model
    assert fuzzytx.mfad(tmp_path / "b.csv", update=model, jobs=1).summary["rows"] == 160
    with pytest.raises(FuzzytxError, match="was in 'kg' before"):
        fuzzytx.mfad(tmp_path / "c.csv", update=model, jobs=1)
    with pytest.raises(FuzzytxError, match=r"mixes units: 'kg' in .*a.csv, 'lb' in .*c.csv"):
        fuzzytx.mfad(tmp_path, "price", jobs=1)


def test_codes_with_letters_are_not_reported_as_units(caplog):
    cells = [f"{85000 + k}{suffix}" for k in range(10) for suffix in ("", "", "", "L", "W")]
    assert parse_cells(cells) == cells
    assert "mixes units" not in caplog.text
