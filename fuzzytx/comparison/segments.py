"""Segments of the rows: each input is cut into bins, and a condition is a set of one input's bins."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.io.parsing.scalars import format_grouped_number, format_number, is_year_range
from fuzzytx.preprocessing.encoding import InputField

# The bins of a number. More locate a threshold more precisely, and the number of ranges grows with their square.
_MAX_BIN_COUNT = 100
# Rows from which the bin edges are computed.
_EDGE_SAMPLE_ROWS = 50_000
# Rarer categories share one bin, which is never named.
_MIN_CATEGORY_ROWS = 10
# Overlapping ranges are correlated, so a search through any number of them counts as at most this many tests: ranges
# with one open end, and those with none.
_MAX_THRESHOLD_TESTS = 40
_MAX_INTERVAL_TESTS = 2000
_LABEL_DIGITS = 10  # The edges are already rounded, and a label must state them exactly.


class BinRanges(NamedTuple):
    """Candidate conditions, each the bins from `starts` up to, and not including, `stops`.

    Attributes:
        test_counts: The Bonferroni factor of each candidate, for a search through all those of its input.
    """

    starts: IntArray
    stops: IntArray
    test_counts: FloatArray

    def sum_bins(self, bin_sums: FloatArray) -> FloatArray:
        """Sum `bin_sums`, shape (..., bins), over each range."""
        cumulative_sums = np.cumulative_sum(bin_sums, axis=-1, include_initial=True)
        return np.asarray(cumulative_sums[..., self.stops] - cumulative_sums[..., self.starts])


@dataclass(frozen=True, eq=False)
class BinnedField:
    """An input in bins. The bins of `lower_bounds` are followed by one of missing values, and one of rare categories.

    Attributes:
        field: The input.
        codes: Each row's bin.
        lower_bounds: The least value of each bin, or the code of its category.
        is_discrete: Whether each bin holds a single value.
    """

    field: InputField
    codes: Array
    lower_bounds: FloatArray
    is_discrete: bool

    @classmethod
    def from_values(cls, field: InputField, values: FloatArray) -> BinnedField:
        """Bin the encoded `values` of `field`, in which NaN is missing."""
        is_missing = np.isnan(values)
        if field.categories:
            categories = np.where(is_missing, len(field.categories), values).astype(int)
            counts = np.bincount(categories, minlength=len(field.categories) + 1)[:-1]
            frequent_codes = np.flatnonzero(counts >= _MIN_CATEGORY_ROWS)
            bins = np.full(len(counts) + 1, len(frequent_codes) + 1, np.int32)
            bins[frequent_codes] = np.arange(len(frequent_codes))
            bins[-1] = len(frequent_codes)
            return cls(field, bins[categories], frequent_codes.astype(float), is_discrete=True)
        sample = values[~is_missing]
        sample = np.sort(sample[:: 1 + len(sample) // _EDGE_SAMPLE_ROWS])
        bounds = np.unique(sample)
        is_discrete = len(bounds) <= _MAX_BIN_COUNT
        if not is_discrete:
            bounds = _round_bounds(np.unique(sample[np.arange(_MAX_BIN_COUNT) * len(sample) // _MAX_BIN_COUNT]))
            # Rounding can leave a bin empty, which would split a range in two.
            bounds = bounds[np.unique(np.searchsorted(bounds[1:], sample, side="right"))]
        codes = np.where(is_missing, len(bounds), np.searchsorted(bounds[1:], values, side="right"))
        is_discrete = is_discrete and bool((np.append(bounds, np.nan)[codes] == values)[~is_missing].all())
        return cls(field, codes.astype(np.uint8), bounds, is_discrete)

    @property
    def bin_count(self) -> int:
        """The number of bins, including those of missing values and of rare categories."""
        return len(self.lower_bounds) + 2

    def sum_by_bin(self, weights: FloatArray | BoolArray | None, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Return the sum of `weights`, or the row count, in each bin. `weights` has one value for each of `rows`."""
        return np.asarray(np.bincount(self.codes[rows], weights, self.bin_count), float)

    @cached_property
    def simple_ranges(self) -> BinRanges:
        """The missing values, and each category or each range of numbers with an open end."""
        value_bin_count = len(self.lower_bounds)
        if self.field.categories:
            starts = np.arange(value_bin_count + 1)
            return BinRanges(starts, starts + 1, np.full(len(starts), max(1.0, value_bin_count)))
        cuts = np.arange(1, value_bin_count)
        starts = np.concatenate([np.zeros_like(cuts), cuts, [value_bin_count]])
        stops = np.concatenate([cuts, np.full_like(cuts, value_bin_count), [value_bin_count + 1]])
        return BinRanges(starts, stops, np.full(len(starts), float(np.clip(len(cuts), 1, _MAX_THRESHOLD_TESTS))))

    @cached_property
    def all_ranges(self) -> BinRanges:
        """The `simple_ranges` and the inner ranges of a number. Each kind gets half of the significance level."""
        simple = self.simple_ranges
        starts, stops = np.triu_indices(0 if self.field.categories else max(0, len(self.lower_bounds) - 1), 1)
        if not len(starts):
            return simple
        return BinRanges(
            np.append(simple.starts, starts + 1),
            np.append(simple.stops, stops + 1),
            2 * np.append(simple.test_counts, np.full(len(starts), min(len(starts), _MAX_INTERVAL_TESTS))),
        )

    def format_bins(self, bins: frozenset[int]) -> str:
        """Describe a set of bins, such as "north", "under 40", "missing" or "not north"."""
        occupied_bins = set(np.flatnonzero(self.sum_by_bin(None)).tolist())
        included_labels, other_labels = (
            self._list_labels(part) for part in (occupied_bins & bins, occupied_bins - bins)
        )
        has_rare_categories = self.bin_count - 1 in occupied_bins & bins
        if has_rare_categories or len(other_labels) < len(included_labels):
            text = f"not {' or '.join(other_labels)}"
        else:
            text = " or ".join(included_labels)
        return text if self.field.scale or self.field.name == self.field.column else f"{self.field.field_type} {text}"

    def _list_labels(self, bins: set[int]) -> list[str]:
        value_bins = sorted(index for index in bins if index < len(self.lower_bounds))
        if self.field.categories:
            labels = [self.field.categories[int(self.lower_bounds[index])] for index in value_bins]
        else:
            runs = np.split(np.array(value_bins, int), np.flatnonzero(np.diff(value_bins) > 1) + 1)
            labels = [self._format_range(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
        missing_label = "off the scale" if self.field.field_type == "ordinal" else "missing"
        special_labels = {len(self.lower_bounds): missing_label, len(self.lower_bounds) + 1: "a rare category"}
        return labels + [label for index, label in special_labels.items() if index in bins]

    def _format_range(self, start: int, stop: int) -> str:
        is_date = self.field.field_type == "time"
        if self.is_discrete and stop == start + 1:
            return self._format_bound(start)
        if stop == len(self.lower_bounds):
            return f"{'from' if is_date else 'at least'} {self._format_bound(start)}" if start else "not missing"
        upper_bound = f"{'before' if is_date else 'under'} {self._format_bound(stop)}"
        if not start:
            return upper_bound
        return f"{self._format_bound(start)} to {self._format_bound(stop - 1) if self.is_discrete else upper_bound}"

    def _format_bound(self, index: int) -> str:
        if self.field.field_type in ("time", "ordinal"):
            return format_number(self.field.decode(self.lower_bounds)[index])
        is_year = is_year_range(self.lower_bounds[0], self.lower_bounds[-1])
        bound = float(self.lower_bounds[index])
        if bound % 1:
            return f"{bound:,.{_LABEL_DIGITS}g}"
        return format_grouped_number(bound, is_year=is_year)


def _round_bounds(bounds: FloatArray) -> FloatArray:
    """Round each of the sorted `bounds` but the first up, to the power of ten below its distance from the last one."""
    digit_counts = -np.floor(np.log10(np.diff(bounds))).astype(int)
    rounded = [
        round(float(np.ceil(bound * 10.0**digit_count - 1e-9)) / 10.0**digit_count, digit_count)
        for bound, digit_count in zip(bounds[1:].tolist(), digit_counts.tolist(), strict=True)
    ]
    return np.unique([bounds[0], *rounded])


class Condition(NamedTuple):
    """The rows in some `bins` of one input."""

    binned_field: BinnedField
    bins: frozenset[int]

    def compute_mask(self) -> BoolArray:
        """Mark the rows that meet the condition."""
        return np.asarray(np.isin(np.arange(self.binned_field.bin_count), list(self.bins))[self.binned_field.codes])


class Segment(NamedTuple):
    """The rows that meet all `conditions`. With none, it is all rows."""

    conditions: tuple[Condition, ...] = ()

    @property
    def column_names(self) -> list[str]:
        """The column of each condition."""
        return [condition.binned_field.field.column for condition in self.conditions]

    @property
    def labels(self) -> list[str]:
        """The description of each condition."""
        return [condition.binned_field.format_bins(condition.bins) for condition in self.conditions]

    def compute_mask(self, row_count: int) -> BoolArray:
        """Mark the segment's rows."""
        mask = np.ones(row_count, bool)
        for condition in self.conditions:
            mask &= condition.compute_mask()
        return mask
