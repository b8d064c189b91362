import json

import numpy as np
import pandas as pd

import fuzzytx


def write_zones(path, property_name, zone_ids):
    """Write a GeoJSON file with one triangle for each of `zone_ids`."""
    features = [
        {
            "type": "Feature",
            "properties": {property_name: x},
            "geometry": {"type": "Polygon", "coordinates": [[[x, 0], [x + 1, 0], [x + 1, 1], [x, 0]]]},
        }
        for x in zone_ids
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_zones_are_classified_and_unmatched_keys_reported(tmp_path):
    zones_path = tmp_path / "zones.geojson"
    write_zones(zones_path, "name", [0, 1, 2, 9])
    values = np.random.default_rng(0).normal([10, 50, 90, 70], 1, (60, 4))
    days = np.tile(pd.date_range("2023-01-02", periods=60), 4)
    table = pd.DataFrame({"id": np.arange(4).repeat(60), "t": days, "y": values.T.ravel()})
    result = fuzzytx.forecast(table, "y", 2, by="id", zones=zones_path, zone_key="name")
    assert result.summary["zones_without_series"] == ["9"]
    assert result.summary["series_without_zone"] == ["3"]
    zones = [feature["properties"] for feature in json.loads(result.geojson())["features"]]
    assert [zone["forecast_class"] for zone in zones] == ["very low", "medium", "very high", None]
    assert zones[1]["rmse"] == result.tables["scores"]["rmse"][1]
    fuzzytx.write_report(result, tmp_path / "map.html")
    assert "very high (" in (tmp_path / "map.html").read_text()


def test_zone_classes_are_robust_to_outlier(tmp_path):
    zones_path = tmp_path / "zones.geojson"
    write_zones(zones_path, "key", range(20))
    table = pd.DataFrame({"key": np.arange(20).repeat(12), "y": np.append(np.arange(1.0, 20), 1e6).repeat(12)})
    classes = fuzzytx.forecast(table, "y", 1, by="key", zones=zones_path).tables["zones"]["forecast_class"]
    assert classes.tolist() == np.repeat(["very low", "low", "medium", "high", "very high"], 4).tolist()
