"""The categories and axes of the effect charts."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.result.charts import Heatmap


@pytest.mark.parametrize("method", ["auto", "grid"])
def test_category_chart_shows_largest_effects(method):
    rng = np.random.default_rng(0)
    area = rng.permutation([f"area {index}" for index in range(25)] * 30 + ["cheap", "dear"] * 15)
    price = 100 + 50 * (area == "dear") - 50 * (area == "cheap") + rng.normal(size=len(area))
    result = fuzzytx.dependency(pd.DataFrame({"area": area, "price": price}), "price", method=method, jobs=1)
    (chart,) = [chart for chart in result.charts() if chart.title == "Effect of area"]
    assert (chart.labels[0], chart.labels[-1]) == ("dear", "cheap")
    assert chart.note.startswith("The 15 of 27 values with the largest effects.")


def test_heatmap_labels_discrete_axis_and_shows_largest_interaction():
    rng = np.random.default_rng(0)
    area = rng.permutation([f"area {index}" for index in range(20)] * 45 + ["coast"] * 35)
    day = rng.integers(1, 31, len(area))
    table = pd.DataFrame({"area": area, "day": day, "y": (area == "coast") * (day - 15) + rng.normal(0, 0.3, len(day))})
    (chart,) = [chart for chart in fuzzytx.dependency(table, "y", jobs=1).charts() if isinstance(chart, Heatmap)]
    assert "coast" in chart.x
    assert chart.y.tolist() == [str(value) for value in range(1, 31)]
    assert chart.values.shape == (30, 15)
