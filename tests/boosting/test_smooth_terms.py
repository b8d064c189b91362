"""Packed smooth terms: their evaluation, merging and functional ANOVA decomposition."""

import numpy as np
import pytest

from fuzzytx.boosting.smooth import feature_scaling, term_merging, terms
from fuzzytx.boosting.smooth.functional_anova import AnovaDecomposition, encode_feature_set
from fuzzytx.core import Partition, Transform, kernels
from fuzzytx.data.features import Features

X = np.random.default_rng(0).random((3, 256))
FEATURE_SCALES = feature_scaling.fit_feature_scales(Features(list(X), [0] * 3), np.random.default_rng(0))
POSITIONS = np.array([np.interp(x, scale.knots, scale.positions) for x, scale in zip(X, FEATURE_SCALES, strict=True)])


def generate_terms(term_count):
    """Return random terms with two outputs."""
    rng = np.random.default_rng(term_count)
    axes = np.full((term_count, terms.MAX_ORDER), terms.UNUSED_AXIS)
    for term_axes in axes:
        columns = np.sort(rng.choice(3, rng.integers(1, 4), replace=False))
        term_axes[: len(columns)] = [
            terms.build_uniform_axes([j], FEATURE_SCALES, rng.choice([2, 3, 4, 5, 7, 9]))[0] for j in columns
        ]
    return terms.SmoothTerms(axes, rng.normal(size=2 * axes["size"].prod(axis=1).sum()).astype(np.float32), 2)


def evaluate_terms(smooth_terms):
    scores = np.zeros((2, POSITIONS.shape[1]))
    terms.add_inverse_transforms(POSITIONS, smooth_terms.pack_grids(float), scores)
    return scores


def test_packed_terms_equal_sum_of_inverse_transforms():
    smooth_terms = generate_terms(20)
    expected = 0
    for index, axes in enumerate(smooth_terms.axes):
        used_axes = axes[axes["size"] > 1]
        components = np.moveaxis(smooth_terms.get_components(index), 0, -1).astype(float)
        partitions = tuple(Partition.uniform(0, 1, size, "triangle") for size in used_axes["size"])
        transform = Transform(partitions, components, np.ones(used_axes["size"]))
        expected += transform.inverse(POSITIONS[used_axes["column"]].T).T
    np.testing.assert_allclose(evaluate_terms(smooth_terms), expected, atol=1e-9)


def test_merging_nested_terms_preserves_scores():
    smooth_terms = generate_terms(60)
    merged_terms = term_merging.merge_nested_terms(smooth_terms)
    assert len(merged_terms) < 30
    np.testing.assert_allclose(evaluate_terms(merged_terms), evaluate_terms(smooth_terms), atol=1e-4)


def test_anova_effects_are_centered_and_sum_to_scores():
    smooth_terms = generate_terms(20)
    decomposition = AnovaDecomposition(smooth_terms, FEATURE_SCALES)
    feature_sets = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    set_keys = np.array([encode_feature_set(columns) for columns in feature_sets])
    remainder = evaluate_terms(smooth_terms) - decomposition.evaluate_effects(POSITIONS, set_keys).sum(axis=0)
    np.testing.assert_allclose(np.ptp(remainder, axis=1), 0, atol=1e-4)
    first_feature_sweep = np.vstack([POSITIONS[:1], np.full((2, 256), 0.3)])
    effects = decomposition.evaluate_effects(first_feature_sweep, set_keys[[0, 3, 6]])
    np.testing.assert_allclose(effects.mean(axis=2), 0, atol=1e-5)


@pytest.mark.parametrize("knot_count", [1, 2, 40, 300])
def test_linear_interpolation_matches_numpy(knot_count):
    rng = np.random.default_rng(knot_count)
    knots = np.sort(rng.random(knot_count))
    knot_values = rng.random(knot_count)
    x = rng.uniform(-0.1, 1.1, 500)
    actual = np.empty(500)
    kernels.interpolate_linear(x, knots, knot_values, actual)
    np.testing.assert_allclose(actual, np.interp(x, knots, knot_values), atol=1e-9)
