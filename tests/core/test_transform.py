import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzytx.core import Partition, accumulate, continuous, direct, parallel
from fuzzytx.exceptions import FuzzytxError

ORACLE_DIRECTORY = Path(__file__).parent / "oracle"
BASES = ["cosine", "triangle", "bspline", "pulse"]


def evaluate_basis_function(basis, distance):
    """Return the membership at `distance` from a node, in units of the node spacing."""
    d = abs(distance)
    if basis == "bspline":
        return 2 / 3 - d**2 + d**3 / 2 if d < 1 else max(0, 2 - d) ** 3 / 6
    if basis == "pulse":
        return float(-0.5 <= distance < 0.5)
    return 0 if d >= 1 else 1 - d if basis == "triangle" else (1 + math.cos(math.pi * d)) / 2


def compute_axis_memberships(partition, value):
    node_count = len(partition.nodes)
    memberships = np.zeros(partition.size)
    if math.isnan(value):
        memberships[-1] = 1
        return memberships
    knots = list(partition.nodes)
    if partition.period:
        knots.append(knots[0] + partition.period)
        value = (value - knots[0]) % partition.period + knots[0]
    position = np.interp(value, knots, range(len(knots)))
    for k in range(-2, node_count + 3):
        cell = k % node_count if partition.period else min(max(k, 0), node_count - 1)
        memberships[cell] += evaluate_basis_function(partition.basis, position - k)
    return memberships


def compute_cell_memberships(partitions, x):
    """Return the membership of each row of `x` in each cell, shape (rows, cells)."""
    rows = []
    for row in x:
        axis_memberships = [
            compute_axis_memberships(partition, value) for partition, value in zip(partitions, row, strict=True)
        ]
        rows.append([math.prod(corner) for corner in itertools.product(*axis_memberships)])
    return np.array(rows)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize(("lfl_shape", "basis"), [("triangle", "triangle"), ("raisedcos", "cosine")])
@pytest.mark.parametrize(("dataset", "node_counts"), [("1d", [6]), ("1dgrid", [5]), ("2d", [4, 3])])
def test_transform_matches_lfl(dataset, node_counts, lfl_shape, basis, degree):
    rows = pd.read_csv(ORACLE_DIRECTORY / f"input_{dataset}.csv").to_numpy()
    x = rows[:, :-1]
    y = rows[:, -1]
    partitions = [
        Partition.uniform(column.min(), column.max(), node_count, basis)
        for column, node_count in zip(x.T, node_counts, strict=True)
    ]
    transform = direct(x, y, partitions, degree=degree)
    expected = pd.read_csv(ORACLE_DIRECTORY / f"{dataset}_{lfl_shape}_deg{degree}_components.csv")
    cells = tuple(expected.filter(like="k_").to_numpy().T)
    if degree:
        slopes = expected.filter(like="slope").to_numpy()
        expected["component"] = expected["intercept"] + (slopes * expected.filter(like="node").to_numpy()).sum(axis=1)
        np.testing.assert_allclose(transform.slopes[cells], slopes, rtol=0, atol=1e-9)
    np.testing.assert_allclose(transform.components[cells], expected["component"], rtol=0, atol=1e-9)
    inverse = pd.read_csv(ORACLE_DIRECTORY / f"{dataset}_{lfl_shape}_deg{degree}_inverse.csv")
    np.testing.assert_allclose(transform.inverse(inverse.iloc[:, 1:-1]), inverse["inverse"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("basis", BASES)
def test_all_partition_types_match_reference_implementation(basis):
    rng = np.random.default_rng(0)
    partitions = [
        Partition.uniform(0, 1, 3, basis, missing=True),
        Partition([0, 0.1, 0.7, 1], basis),
        Partition.periodic(0.5, 3, basis),
        Partition.crisp(2),
    ]
    x = rng.uniform(-0.1, 1.1, (1501, 4))
    x[:, 3] = rng.integers(2, size=len(x))
    x[::4, 0] = np.nan
    y = rng.normal(size=(len(x), 2))
    weights = rng.uniform(0.5, 2, len(x))
    memberships = compute_cell_memberships(partitions, x)
    transform = direct(x, y, partitions, weights=weights)
    components = (memberships.T * weights) @ y / (memberships.T @ weights)[:, None]
    np.testing.assert_allclose(transform.mass.ravel(), memberships.T @ weights, atol=1e-10)
    np.testing.assert_allclose(transform.components.reshape(-1, 2), components, atol=1e-10)
    np.testing.assert_allclose(transform.inverse(x), memberships @ components, atol=1e-10)


@pytest.mark.parametrize("basis", BASES)
def test_degree_one_matches_weighted_least_squares(basis):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 4, (400, 2))
    y = rng.normal(size=(400, 2))
    weights = rng.uniform(0.5, 2, 400)
    partitions = [Partition.uniform(0, 4, 3, basis), Partition([0, 1, 4], basis)]
    transform = direct(x, y, partitions, weights, degree=1)
    for cell, (memberships, node) in enumerate(
        zip(compute_cell_memberships(partitions, x).T, transform.grid.get_cell_nodes(), strict=True)
    ):
        sqrt_weights = np.sqrt(memberships * weights)[:, None]
        plane = np.linalg.lstsq(sqrt_weights * np.column_stack([np.ones(400), x - node]), sqrt_weights * y)[0]
        np.testing.assert_allclose(transform.components.reshape(-1, 2)[cell], plane[0], atol=1e-9)
        np.testing.assert_allclose(transform.slopes.reshape(-1, 2, 2)[cell], plane[1:].T, atol=1e-9)


@given(st.sampled_from(BASES), st.lists(st.integers(2, 4), min_size=1, max_size=4), st.integers(0, 99))
def test_transform_preserves_constants_planes_and_sums(basis, node_counts, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(3000, len(node_counts)))
    partitions = [Partition.uniform(0, 1, node_count, basis) for node_count in node_counts]
    plane = x @ rng.normal(size=len(node_counts)) + 3
    noise = rng.normal(size=len(x))
    np.testing.assert_allclose(direct(x, np.full(len(x), 7), partitions).inverse(x), 7)
    assert direct(x, noise, partitions).inverse(x).sum() == pytest.approx(noise.sum())
    if basis != "pulse":
        np.testing.assert_allclose(direct(x, plane, partitions, degree=1).inverse(x), plane, atol=1e-7)


@given(st.integers(0, 200), st.integers(0, 1))
def test_sums_are_additive_over_chunks(split_index, degree):
    rng = np.random.default_rng(2)
    x = rng.uniform(size=(200, 2))
    y = rng.normal(size=200)
    partitions = [Partition.uniform(0, 1, 4)] * 2
    chunk_sums = [
        accumulate(x[rows], y[rows], partitions, degree=degree)
        for rows in (slice(split_index), slice(split_index, None))
    ]
    total_sums = accumulate(x, y, partitions, degree=degree)
    np.testing.assert_allclose((chunk_sums[0] + chunk_sums[1]).moments, total_sums.moments, atol=1e-11)


def test_adding_sums_of_different_degree_and_equal_size_raises():
    x = np.arange(3.0)
    partitions = [Partition.uniform(0, 2, 2)]
    with pytest.raises(FuzzytxError):
        accumulate(x, x, partitions, degree=1) + accumulate(x, np.ones((3, 4)), partitions)


def test_adding_sums_on_different_partitions_raises():
    left = accumulate([0.5], [1], [Partition.uniform(0, 1, 3)])
    right = accumulate([0.5], [1], [Partition.uniform(0, 2, 3)])
    with pytest.raises(FuzzytxError, match="same partitions"):
        left + right


def test_result_is_independent_of_thread_count():
    rng = np.random.default_rng(3)
    x = rng.uniform(size=(1_600_000, 2))
    y = rng.normal(size=1_600_000)
    reconstructions = []
    for jobs in (1, 3):
        with parallel.limit_threads(jobs):
            reconstructions.append(direct(x, y, [Partition.uniform(0, 1, 9)] * 2).inverse(x))
    np.testing.assert_array_equal(*reconstructions)


def test_empty_cell_is_excluded_from_inverse():
    sums = accumulate([0, 0.05, 0.1, 0.9, 0.95, 1], [10] * 6, [Partition.uniform(0, 1, 5, "triangle")])
    assert not sums.dense
    assert sums.empty_cells == 1
    np.testing.assert_allclose(sums.transform().inverse([0.1, 0.25, 0.5]), [10, 10, np.nan])


def test_row_on_node_has_zero_membership_in_adjacent_cell():
    assert accumulate([0.1, 0.4], [1, 1], [Partition.uniform(0.1, 0.7, 3)]).empty_cells == 1


def test_single_node_component_is_mean():
    assert direct([2, 2], [1, 3], [Partition.uniform(2, 2, 5)], degree=1).inverse([9]) == pytest.approx([2])


def test_continuous_transform_matches_integrals():
    transform = continuous(
        lambda a, b: a**2 + b, [Partition.uniform(0, 2, 3, "triangle"), Partition.uniform(0, 1, 2, "pulse")]
    )
    np.testing.assert_allclose(transform.components, np.add.outer([1 / 6, 7 / 6, 17 / 6], [0.25, 0.75]))


def test_with_mean_marginalizes_missing_value():
    transform = direct([0, 0, 0, 1], [1, 1, 1, 5], [Partition.crisp(2)])
    with pytest.raises(FuzzytxError, match="missing"):
        transform.inverse([np.nan])
    assert transform.with_mean(0).inverse([np.nan, 1]) == pytest.approx([2, 5])


def test_oversized_grid_is_rejected_before_allocation():
    with pytest.raises(FuzzytxError, match="cells in one grid"):
        direct(np.zeros((1, 12)), [0], [Partition.uniform(0, 1, 50)] * 12)
