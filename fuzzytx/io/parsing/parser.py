"""Parsing of one chunk of a column under its spec, while collecting statistics for the alternative specs.

Arrow's casts are the fast path. The regular expressions run only when a cast fails, and only on distinct values.
"""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import generate_golden_ratio_sequence
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing import dates, durations, numbers, units
from fuzzytx.io.parsing.arrow_types import get_string_buffers, is_string_type, mask_narrow_floats, normalize_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import (
    CODES_FORMAT,
    MAX_AMBIGUOUS_DATES,
    MAX_REPORTED_LINES,
    ColumnParseSpec,
    ParseStatistics,
)

# Cells inspected in Python for each chunk. A larger sample detects rarer formats, and slows every text column.
_SAMPLE_SIZE = 32
# Formats taken from the sample. Each one costs a parse of the chunk.
_MAX_SAMPLED_DATE_FORMATS = 6
_MISSING_MARKERS = pa.array(sorted(numbers.MISSING_MARKERS))

type LineLookup = Callable[[int], int]


class CellParser:
    """Converts Arrow arrays of raw cells to typed values.

    Attributes:
        options: The user's read options.
        decimal_mark: The mark assumed by the fast path, or None. Plain numbers with it skip the regular expressions.
    """

    def __init__(self, options: ReadOptions, sampled_mark: str | None, training_metadata: ParsingMetadata) -> None:
        """Configure the parser. `sampled_mark` is the decimal mark inferred from a sample of the file, if any."""
        # If the training table had decimal commas, 1.234 may be a grouped integer.
        is_mark_ambiguous = sampled_mark == "." and "," in training_metadata.decimal_marks.values()
        self.options = options
        self.decimal_mark = options.decimal or (None if is_mark_ambiguous else sampled_mark)
        self._known_date_formats = [
            *filter(None, [options.date_format]),
            *sorted(set(training_metadata.date_formats.values())),
        ]
        self._na_markers = pa.array(["", *options.na])
        self._numeric_sentinels = pa.array(numbers.parse_numeric_sentinels(options.na, options.decimal), pa.float64())

    def parse_cells(
        self, cells: Any, spec: ColumnParseSpec, get_line_number: LineLookup = int
    ) -> tuple[Any, ParseStatistics]:
        """Parse one chunk of a column.

        Args:
            cells: An Arrow array of any type.
            spec: The type and format to parse with.
            get_line_number: Maps an index into `cells` to the line number that the statistics report. The default is
                the identity.

        Returns:
            The Arrow array of values, null where missing or unparseable, and the chunk's statistics.
        """
        statistics = ParseStatistics()
        cells = normalize_array(mask_narrow_floats(cells, self._numeric_sentinels))
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            if spec.column_type != "date" and spec.format != CODES_FORMAT:
                return self._process_numeric_array(cells, statistics, get_line_number), statistics
            cells = cells.cast(pa.string())
        if pa.types.is_timestamp(cells.type):
            cells = self._mask_sentinel_times(cells)
            statistics.non_missing_count = len(cells) - cells.null_count
            statistics.parsed_counts[dates.ISO_FORMAT] = statistics.non_missing_count
        if not is_string_type(cells.type):
            return cells, statistics
        if spec.column_type == "number" and (integers := _try_cast_integers(cells)) is not None:
            statistics.has_leading_zeros = numbers.has_leading_zeros(cells)
            return self._process_numeric_array(integers, statistics, get_line_number), statistics
        text = self._mask_empty_cells(cells, spec)
        if spec.column_type == "typed":
            statistics.has_long_integers = spec.format == CODES_FORMAT
            return text, statistics

        # A marker such as NA is a label in `text`, but is missing in the candidates for numbers and dates.
        candidates = text
        if spec.column_type != "text" or any(cell.lower() in numbers.MISSING_MARKERS for cell in _sample_cells(text)):
            candidates = _mask_cells(text, pc.is_in(pc.utf8_lower(text), _MISSING_MARKERS))
        statistics.non_missing_count = len(candidates) - candidates.null_count
        if spec.column_type == "number" and candidates.null_count > text.null_count:
            is_infinite = pc.match_substring_regex(text, numbers.INFINITY_PATTERN).fill_null(False)
            _record_infinite_values(is_infinite, statistics, get_line_number)

        values_by_format = self._parse_numbers(_strip_unit(candidates, spec, statistics), spec, statistics)
        values_by_format |= self._parse_dates(candidates, spec, statistics)
        values_by_format |= _parse_durations(candidates, spec, statistics)
        statistics.parsed_counts.update(
            {cell_format: len(values) - values.null_count for cell_format, values in values_by_format.items()}
        )
        values = values_by_format.get(spec.format or self.decimal_mark or ".")
        if values is not None and values.null_count > candidates.null_count:
            index = pc.index(pc.and_(pc.is_null(values), pc.is_valid(candidates)), True).as_py()
            statistics.first_unparseable = get_line_number(index), candidates[index].as_py()
        if spec.column_type == "number":
            return self._mask_invalid_numbers(values, statistics, get_line_number), statistics
        return text if spec.column_type == "text" else values, statistics

    def _mask_empty_cells(self, cells: Any, spec: ColumnParseSpec) -> Any:
        """Set blank cells and the user's missing-value markers to null, and trim the rest unless `spec` is `typed`."""
        if not (self.options.na or _has_empty_or_padded_cells(cells)):
            return cells
        trimmed = pc.utf8_trim_whitespace(cells)
        is_empty = pc.is_in(trimmed, self._na_markers) if self.options.na else pc.equal(pc.binary_length(trimmed), 0)
        return _mask_cells(cells if spec.column_type == "typed" else trimmed, is_empty)

    def _mask_sentinel_times(self, timestamps: Any) -> Any:
        """Set the timestamps that equal an ISO 8601 missing-value marker to null."""
        markers = [marker for marker in self.options.na if dates.find_date_formats(marker) == [dates.ISO_FORMAT]]
        if not markers:
            return timestamps
        sentinels = dates.parse_dates(pa.array(markers), dates.ISO_FORMAT)
        return _mask_cells(timestamps, pc.is_in(timestamps.cast(dates.TIMESTAMP_TYPE, safe=False), sentinels))

    def _process_numeric_array(self, values: Any, statistics: ParseStatistics, get_line_number: LineLookup) -> Any:
        """Fill `statistics` for an array that is already numeric, and mask its invalid values."""
        statistics.non_missing_count = len(values) - values.null_count
        statistics.has_fractions = pa.types.is_floating(values.type) and statistics.non_missing_count > 0
        statistics.parsed_counts.update(dict.fromkeys(numbers.DECIMAL_MARKS, statistics.non_missing_count))
        if statistics.has_fractions and self.decimal_mark:
            statistics.exclusive_counts[self.decimal_mark] = statistics.non_missing_count
        return self._mask_invalid_numbers(values, statistics, get_line_number)

    def _mask_invalid_numbers(self, values: Any, statistics: ParseStatistics, get_line_number: LineLookup) -> Any:
        """Set sentinels, NaN and infinities to null, and record the count and magnitude of the remaining values."""
        if len(self._numeric_sentinels):
            values = _mask_cells(values, pc.is_in(values.cast(pa.float64(), safe=False), self._numeric_sentinels))
        non_null = (values.drop_null() if values.null_count else values).to_numpy()
        low, high = non_null.min(initial=0).item(), non_null.max(initial=0).item()
        if not (np.isfinite(float(low)) and np.isfinite(float(high))):
            _record_infinite_values(pc.is_inf(values).fill_null(False), statistics, get_line_number)
            finite_values = _mask_cells(values, pc.invert(pc.is_finite(values)))
            return self._mask_invalid_numbers(finite_values, statistics, get_line_number)
        statistics.finite_count = len(non_null)
        statistics.max_magnitude = float(max(high, -low))
        statistics.has_long_integers |= isinstance(high, int) and max(high, -low) >= numbers.EXACT_INTEGER_LIMIT
        if statistics.max_magnitude and not statistics.unit_examples:
            statistics.unit_examples[""] = str(high or low)
        return values

    def _parse_numbers(self, cells: Any, spec: ColumnParseSpec, statistics: ParseStatistics) -> dict[str, Any]:
        """Return the values of `cells` under each plausible decimal mark, and update `statistics`."""
        if spec.column_type != "number" and not any(map(numbers.find_decimal_marks, _sample_cells(cells))):
            return {}
        statistics.has_leading_zeros = numbers.has_leading_zeros(cells)
        statistics.has_long_integers = numbers.has_long_integers(cells)
        if (integers := _try_cast_integers(cells)) is not None:
            return dict.fromkeys(numbers.DECIMAL_MARKS, integers)
        if (self.decimal_mark == "." or spec.is_declared) and spec.format != "," and not statistics.has_long_integers:
            with contextlib.suppress(pa.ArrowInvalid):
                floats = cells.cast(pa.float64())
                statistics.has_fractions = True
                statistics.exclusive_counts["."] = statistics.non_missing_count
                return {".": floats}

        encoded = pc.dictionary_encode(cells)
        distinct_by_mark = numbers.parse_with_each_mark(encoded.dictionary)
        statistics.unit_examples, statistics.has_formatted_numbers = numbers.detect_units(
            encoded.dictionary, distinct_by_mark
        )
        values_by_mark = {mark: values.take(encoded.indices) for mark, values in distinct_by_mark.items()}
        point_values = values_by_mark["."].to_numpy(zero_copy_only=False)
        comma_values = values_by_mark[","].to_numpy(zero_copy_only=False)
        is_parsed_by_both = ~np.isnan(point_values) & ~np.isnan(comma_values)
        for mark, values in ((".", point_values), (",", comma_values)):
            statistics.exclusive_counts[mark] = int((~np.isnan(values) & ~is_parsed_by_both).sum())
        ambiguous_indices = np.flatnonzero(is_parsed_by_both & (point_values != comma_values))
        statistics.ambiguous_number = cells[ambiguous_indices[0]].as_py() if len(ambiguous_indices) else None
        has_exponents = pc.any(pc.match_substring_regex(encoded.dictionary, r"^[+-]?\d+[eE][+-]?\d+$")).as_py()
        statistics.has_fractions = bool(len(ambiguous_indices) or statistics.exclusive_counts.total() or has_exponents)
        return values_by_mark

    def _parse_dates(self, cells: Any, spec: ColumnParseSpec, statistics: ParseStatistics) -> dict[str, Any]:
        """Return the timestamps of `cells` under each plausible date format, and update `statistics`."""
        sample = _sample_cells(cells)
        format_counts = Counter(date_format for cell in sample for date_format in dates.find_date_formats(cell))
        date_formats = [date_format for date_format, _ in format_counts.most_common(_MAX_SAMPLED_DATE_FORMATS)]
        if spec.column_type != "number":
            date_formats += self._known_date_formats
        if spec.column_type == "date":
            date_formats.append(spec.format)
        values_by_format = {
            date_format: dates.parse_dates(cells, date_format, spec.century_start)
            for date_format in dict.fromkeys(date_formats)
        }
        complete_format_count = sum(values.null_count == cells.null_count for values in values_by_format.values())
        if complete_format_count > 1 or len(format_counts) > 1:
            statistics.ambiguous_dates = set(pc.unique(cells).drop_null()[:MAX_AMBIGUOUS_DATES].to_pylist())
        statistics.two_digit_years = {
            date_format: dates.extract_two_digit_years(values)
            for date_format, values in values_by_format.items()
            if "%y" in date_format
        }
        if values_by_format:
            best_values = min(values_by_format.values(), key=lambda values: values.null_count)
            is_naive = best_values.is_valid()
            if any(map(dates.extract_utc_offset, sample)):
                statistics.offset_samples = dates.sample_utc_offsets(cells, best_values)
                is_naive = pc.and_(is_naive, pc.invert(dates.match_utc_offsets(cells)))
            naive_index = pc.index(is_naive, True).as_py()
            statistics.naive_example = cells[naive_index].as_py() if naive_index >= 0 else None
        return values_by_format


def _strip_unit(cells: Any, spec: ColumnParseSpec, statistics: ParseStatistics) -> Any:
    """Return `cells` without the unit of `spec`, and count their units in `statistics` regardless."""
    if spec.unit or any(map(units.may_have_unit, _sample_cells(cells))):
        statistics.units = units.count_units(cells)
    return units.strip_unit(cells, spec.unit) if spec.unit else cells


def _parse_durations(cells: Any, spec: ColumnParseSpec, statistics: ParseStatistics) -> dict[str, Any]:
    """Return `cells` in seconds if `spec` has `DURATION_FORMAT`, and count the durations in `statistics` regardless."""
    is_duration_spec = spec.format == durations.DURATION_FORMAT
    if is_duration_spec or any(map(durations.is_duration, _sample_cells(cells))):
        statistics.duration_count, statistics.has_non_clock_durations = durations.count_durations(cells)
    if not is_duration_spec:
        return {}
    statistics.has_fractions = True
    return {durations.DURATION_FORMAT: durations.parse_durations(cells)}


def _record_infinite_values(is_infinite: Any, statistics: ParseStatistics, get_line_number: LineLookup) -> None:
    indices = np.flatnonzero(is_infinite.to_numpy(zero_copy_only=False))
    statistics.infinite_count += len(indices)
    statistics.infinite_lines += map(get_line_number, indices[:MAX_REPORTED_LINES].tolist())


def _has_empty_or_padded_cells(cells: Any) -> bool:
    """Return whether any cell is empty, or starts or ends with a byte that may belong to a whitespace character."""
    data, offsets = get_string_buffers(cells)
    if not len(data) or (offsets[1:] == offsets[:-1]).any():
        return True
    # As int8, non-ASCII bytes are negative, so the comparison also catches Unicode spaces.
    return any(data.view(np.int8).take(indices).min() <= ord(" ") for indices in (offsets[:-1], offsets[1:] - 1))


def _try_cast_integers(cells: Any) -> Any:
    """Return Arrow strings as int64, or None if any is not an integer."""
    # A failing cast takes time for every invalid cell, so a short prefix is tried first.
    with contextlib.suppress(pa.ArrowInvalid):
        cells[:_SAMPLE_SIZE].cast(pa.int64())
        return cells.cast(pa.int64())
    return None


def _mask_cells(cells: Any, mask: Any) -> Any:
    """Return `cells` with null where `mask` is true. They are not copied if it is false everywhere."""
    return pc.if_else(mask, None, cells) if pc.any(mask).as_py() else cells


def _sample_cells(cells: Any) -> list[str]:
    """Return distinct non-null cells from a low-discrepancy sample, which detects any format common in the chunk."""
    non_null = cells.drop_null() if cells.null_count else cells
    if len(non_null) > _SAMPLE_SIZE:
        non_null = non_null.take((generate_golden_ratio_sequence(_SAMPLE_SIZE) * len(non_null)).astype(int))
    return list(dict.fromkeys(non_null.to_pylist()))
