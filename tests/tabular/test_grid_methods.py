"""`dependency` with the methods that fit one transform: `grid` and `fad`."""

import itertools

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def test_fad_matches_reference_implementation():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (300, 2))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=300)
    unit_x = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    for node_count in itertools.count(3):
        distances = np.abs((unit_x * (node_count - 1))[..., None] - np.arange(node_count))
        axis_memberships = np.where(distances < 1, (1 + np.cos(np.pi * distances)) / 2, 0)
        memberships = np.einsum("ri,rj->rij", axis_memberships[:, 0], axis_memberships[:, 1]).reshape(300, -1)
        expected_predictions = memberships @ (y @ memberships / memberships.sum(axis=0))
        determinacy = np.square(expected_predictions - y.mean()).sum() / np.square(y - y.mean()).sum()
        if determinacy > 0.85:
            break
    table = pd.DataFrame(x).add_prefix("x")
    result = fuzzytx.dependency(table.assign(y=y), "y", method="fad", alpha=0.85)
    assert result.summary["nodes"] == [node_count, node_count]
    assert len(result.tables["steps"]) == node_count - 2
    assert result.summary["determinacy"] == pytest.approx(determinacy)
    np.testing.assert_allclose(result.components()["weight"], memberships.sum(axis=0))
    np.testing.assert_allclose(result.model.predict(table)["prediction"], expected_predictions)


def test_fad_reports_failure_reason():
    x = np.linspace(0, 1, 50)
    result = fuzzytx.dependency(pd.DataFrame({"a": x, "b": x**1.01, "y": x}), "y", method="fad")
    assert not result.ok
    assert result.summary["reason"] == "at 3 nodes, 2 of the 9 cells hold no row"


def test_empty_cell_falls_back_to_coarser_grid():
    table = pd.DataFrame({"x": [0, 0.01, 0.02, 0.98, 0.99, 1] * 5, "y": [10, 10, 10, 20, 20, 20] * 5})
    model = fuzzytx.dependency(table, "y", method="grid", nodes=9).model
    predictions = model.predict(pd.DataFrame({"x": [0.25, 0.5, 0.75]}))["prediction"]
    assert predictions.tolist() == pytest.approx([10, 15, 20], abs=0.5)


def test_nodes_accepts_array(mixed_table):
    result = fuzzytx.dependency(mixed_table, "y", inputs="a,when", method="grid", nodes=np.array([3, 4]))
    assert result.summary["nodes"] == [3, 4]


def test_grid_over_cell_limit_raises():
    table = pd.DataFrame(np.random.default_rng(0).random((30, 1100))).add_prefix("x")
    with pytest.raises(fuzzytx.FuzzytxError, match="the limit is"):
        fuzzytx.dependency(table, "x0", method="grid")
