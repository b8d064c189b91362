"""The table `drift`, which describes how each column's distribution in new rows differs from that in training."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray
from fuzzytx.inspection.drift import MISSING_BIN, UNSEEN_BIN, DriftMeasurement, ReferenceHistogram
from fuzzytx.io.parsing.scalars import format_grouped_number, is_year_range
from fuzzytx.preprocessing.encoding import Encoding, InputField

# Significant digits of a bin edge. The edges are sample quantiles, so more digits would be noise.
_EDGE_DIGITS = 4
# The reference of a text score is cross-fitted, and the final weights shift it by up to 0.15 on the same source.
_MIN_TEXT_SHIFT = 0.2


def build_drift_table(
    encoding: Encoding,
    exposure_column: str | None,
    reference_histograms: Sequence[ReferenceHistogram],
    current_counts: Sequence[FloatArray],
) -> pd.DataFrame:
    """Return one row per used column, with the drifted columns first and then by decreasing shift.

    Args:
        encoding: The model's columns and features.
        exposure_column: Name of the exposure column, if any.
        reference_histograms: One histogram per column, followed by one for any exposure.
        current_counts: The output of each histogram's `count_values`, summed over the new rows.
    """
    column_count = len(reference_histograms)
    records = []
    for (name, feature_indices), histogram, counts in zip(
        encoding.feature_indices_by_column.items(), reference_histograms, current_counts, strict=False
    ):
        if name in encoding.unused_columns:
            continue
        drift = histogram.measure_drift(counts, column_count)
        feature = encoding.features[feature_indices[0]]
        if feature.field_type == "text score":
            drift = drift._replace(min_shift=_MIN_TEXT_SHIFT)
        description = _describe_drift(feature, histogram, drift, counts) if drift.has_drifted else ""
        records.append((name, drift.has_drifted, drift.shift, description))
    if exposure_column is not None:
        histogram = reference_histograms[-1]
        counts = current_counts[-1]
        drift = histogram.measure_exposure_drift(counts, column_count)
        description = (
            _describe_drift(InputField(exposure_column), histogram, drift, counts) if drift.has_drifted else ""
        )
        records.append((exposure_column, drift.has_drifted, drift.shift, description))
    table = pd.DataFrame(records, columns=["column", "drifted", "shift", "change"]).astype({"drifted": bool})
    return table.sort_values(["drifted", "shift"], ascending=False, kind="stable", ignore_index=True)


def _describe_drift(
    feature: InputField, histogram: ReferenceHistogram, drift: DriftMeasurement, counts: FloatArray
) -> str:
    """Describe the bins whose frequency changed most significantly."""
    bin_counts = counts[:-1]  # The last entry is the sum of the values.
    if drift.bin_mask[MISSING_BIN] or bin_counts[MISSING_BIN] == bin_counts.sum():
        reference_fraction = histogram.counts[MISSING_BIN] / histogram.counts.sum()
        current_fraction = bin_counts[MISSING_BIN] / bin_counts.sum()
        name = feature.scale.describe_unranked_rows() if feature.scale else "missing"
        name += " or unseen" if feature.scale else ""
        return f"{name}: {reference_fraction:.0%} of rows in training, {current_fraction:.0%} now"
    if drift.bin_mask[UNSEEN_BIN]:
        return f"values that training never saw: {drift.current_fraction:.0%} of rows"
    fractions_text = f"{drift.reference_fraction:.0%} of rows in training, {drift.current_fraction:.0%} now"
    first_bin, last_bin = np.flatnonzero(drift.bin_mask)[[0, -1]].tolist()
    if feature.categories:
        # Bin 0 pools the rare categories.
        category = feature.categories[int(np.argmax(histogram.binning == first_bin))] if first_bin else "rare values"
        return f"{category}: {fractions_text}"
    if not len(histogram.binning):
        return f"filled in: {fractions_text}"
    if feature.scale:
        ranks = np.arange(1, len(feature.scale.levels) + 1)
        rank_bins = np.searchsorted(histogram.binning, ranks, side="right")
        levels = feature.decode(ranks[(first_bin <= rank_bins) & (rank_bins <= last_bin)])
        return f"{' to '.join(dict.fromkeys([*levels[:1], *levels[-1:]]))}: {fractions_text}"
    format_value = functools.partial(format_grouped_number, is_year=is_year_range(*histogram.binning[[0, -1]]))
    range_text = _format_bin_range(
        histogram.binning, first_bin, last_bin, functools.partial(format_value, digits=_EDGE_DIGITS)
    )
    means_text = f"mean {format_value(histogram.mean)} in training, {format_value(histogram.compute_mean(counts))} now"
    if feature.field_type == "text score":
        means_text = f"its words predict differently: {feature.name} has {means_text}"
    return f"{means_text}; {range_text}: {fractions_text}"


def _format_bin_range(edges: FloatArray, first_bin: int, last_bin: int, format_edge: Callable[[float], str]) -> str:
    """Format the values in the bins from `first_bin` to `last_bin`. Bin k is [edges[k - 1], edges[k])."""
    if first_bin == last_bin and _is_tie_edge(edges, last_bin):
        return format_edge(edges[last_bin - 1])
    # Each bound has the index of its edge, its prefix, and the prefix of the tied value that a tie edge stands for.
    bounds = [(first_bin - 1, "from", "over"), (last_bin, "under", "up to")]
    return ", ".join(
        f"{tie_prefix} {format_edge(edges[index - 1])}"
        if _is_tie_edge(edges, index)
        else f"{prefix} {format_edge(edges[index])}"
        for index, prefix, tie_prefix in bounds
        if 0 <= index < len(edges)
    )


def _is_tie_edge(edges: FloatArray, index: int) -> bool:
    """Return whether `edges[index]` closes a bin that holds a single, frequently tied value."""
    return 0 < index < len(edges) and edges[index] == np.nextafter(edges[index - 1], np.inf)
