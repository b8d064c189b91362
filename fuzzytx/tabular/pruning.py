"""Removal of the unused columns' values from a fitted model, which then neither stores nor requires them."""

import dataclasses

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.inspection.drift import build_reference_histogram
from fuzzytx.preprocessing.anonymization import mark_columns_unused
from fuzzytx.tabular.table_model import TableModel


def prune_unused_columns(model: TableModel) -> TableModel:
    """Return `model` without the categories, ranges and quantiles of the columns that no part of it reads.

    The features keep their indices, so the predictions are unchanged, and a pruned column still has a contribution: 0.
    """
    predictor = model.predictor
    # A grid has an axis for every column, and a principal component mixes all of them.
    if not isinstance(predictor, BoostedModel) or model.encoding.projection is not None:
        return model
    used_indices = {*predictor.used_features, *(model.interval_model.feature_indices if model.interval_model else ())}
    if predictor.tree_ensemble:
        used_indices.update(j for mapper in predictor.tree_ensemble.bin_mappers for j in mapper.columns)
    # A derived feature reads its inputs even if no term uses it.
    used_indices.update(j for feature in model.encoding.derived for j in feature.operands)
    indices_by_column = model.encoding.feature_indices_by_column
    unused_columns = {name for name, indices in indices_by_column.items() if used_indices.isdisjoint(indices)}
    if not unused_columns:
        return model
    feature_scales = tuple(
        _make_placeholder_scale(scale) if feature.column in unused_columns else scale
        for feature, scale in zip(model.encoding.features, predictor.feature_scales, strict=True)
    )
    placeholder_histogram = build_reference_histogram(
        np.zeros(1), 0, np.zeros(1), np.zeros((1, 1)), compare_values=False
    )
    # The histograms may continue with that of the exposure.
    histogram_columns = [*indices_by_column, model.exposure_column]
    histograms = tuple(
        placeholder_histogram if name in unused_columns else histogram
        for name, histogram in zip(histogram_columns, model.reference_histograms, strict=False)
    )
    return dataclasses.replace(
        model,
        encoding=mark_columns_unused(model.encoding, unused_columns),
        predictor=dataclasses.replace(predictor, feature_scales=feature_scales),
        reference_histograms=histograms,
        parsing_metadata=model.parsing_metadata.without_cell_values(unused_columns),
    )


def _make_placeholder_scale(scale: FeatureScale) -> FeatureScale:
    """Return the scale of a feature that is always 0, with as many reference positions as the model's other scales."""
    reference_positions = np.zeros_like(scale.reference_positions)
    return FeatureScale(
        np.zeros(1), np.zeros(1), reference_positions, category_count=0, distinct_count=1, has_missing=False
    )
