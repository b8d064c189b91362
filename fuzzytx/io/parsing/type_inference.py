"""Inference of each column's type and format from the parse statistics of a table.

An ambiguous decimal mark or date order is resolved by the other columns, the training table's metadata or the spacing
of the dates. If none of these resolves it, the error names the option that does.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing import date_order, dates, durations, numbers, unit_inference, units
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import CODES_FORMAT, ColumnParseSpec, ColumnType, DeclaredType, ParseStatistics
from fuzzytx.messages import format_option

# This many cells may be typos, so it takes more to override the table's decimal mark or the training date order.
_MAX_TYPO_COUNT = 2
_DATE_FIELD_NAMES = {"d": "the day", "m": "the month", "y": "the year"}


class AmbiguousFormatError(FuzzytxError):
    """A column's dates or numbers match several formats. Another file of the same dataset may resolve it."""


def _make_decimal_mark_error(name: str, cell: str) -> AmbiguousFormatError:
    return AmbiguousFormatError(
        f"column {name!r}: {cell!r} is ambiguous; its separator could be a decimal mark or a thousands mark.",
        f"pass {format_option('decimal', '.')} if the file writes one and a half as 1.5, "
        f"or {format_option('decimal', ',')} if it writes 1,5.",
    )


def check_consistent_units(name: str, unit_examples: Mapping[str, str]) -> None:
    """Raise FuzzytxError if a column has several unit symbols, or cells both with and without a percent sign.

    Args:
        name: The column's name.
        unit_examples: An example cell for each symbol, as in `ParseStatistics.unit_examples`.
    """
    has_percentages = "%" in unit_examples
    examples = [cell for unit, cell in unit_examples.items() if unit or has_percentages]
    if len(examples) > 1:
        raise FuzzytxError(
            f"column {name!r} mixes units: it has both {examples[0]!r} and {examples[1]!r}.",
            "write all values as percentages or all as fractions." if has_percentages else "use one currency.",
        )


def _check_consistent_offsets(name: str, statistics: ParseStatistics) -> None:
    """Reject naive times among times with a nonzero UTC offset, because they could be either UTC or local."""
    if statistics.naive_example and (offsets := sorted(statistics.utc_offsets - {"UTC", "+00:00"})):
        raise FuzzytxError(
            f"column {name!r} has times with the UTC offset {offsets[0]}, "
            f"and others with none, such as {statistics.naive_example!r}.",
            "add a UTC offset to every time, or remove all the offsets.",
        )


@dataclass(kw_only=True)
class TypeInferrer:
    """Infers a `ColumnParseSpec` for each column from its statistics and the context below.

    Attributes:
        options: The user's read options.
        sampled_mark: The decimal mark inferred from a sample of the file, if any.
        is_point_ambiguous: Whether `1.234` could also be a grouped integer in this file.
        declared_types: The types in the file's schema.
        declared_date_formats: The date formats in the file's schema.
        forced_types: The types that the caller requires.
        optional_columns: Columns that fall back to text, instead of raising, if their numbers are ambiguous or their
            units or UTC offsets inconsistent.
        training_metadata: The metadata of the table that a model was trained on.
        find_date_time_pairs: Maps a date column's name to Arrow arrays of its cells and of the matching times of day
            from another column, or to None if there is no such column.
        notices: Output: for each column, the decision that the user should be told about.
    """

    options: ReadOptions
    sampled_mark: str | None = "."
    is_point_ambiguous: bool = False
    declared_types: Mapping[str, DeclaredType] = field(default_factory=dict)
    declared_date_formats: Mapping[str, str] = field(default_factory=dict)
    forced_types: Mapping[str, ColumnType] = field(default_factory=dict)
    optional_columns: Collection[str] = ()
    training_metadata: ParsingMetadata = field(default_factory=ParsingMetadata)
    find_date_time_pairs: Callable[[str], tuple[Any, Any] | None] = lambda _name: None
    notices: dict[str, str] = field(default_factory=dict)

    def infer_initial_specs(self, parse_statistics: Mapping[str, ParseStatistics]) -> dict[str, ColumnParseSpec]:
        """Return the most likely specs from the statistics of a sample of rows. Ambiguity is not an error yet."""
        mark = self.options.decimal or self._infer_table_mark(parse_statistics) or self.sampled_mark or "."
        return {
            name: self._infer_spec(name, statistics, mark, is_final=False)
            for name, statistics in parse_statistics.items()
        }

    def infer_final_specs(self, parse_statistics: Mapping[str, ParseStatistics]) -> dict[str, ColumnParseSpec]:
        """Return the specs from the statistics of all rows, and set `notices` and each column's `time_zone`.

        Raises:
            AmbiguousFormatError: A decimal mark or a date order cannot be resolved.
            FuzzytxError: A column mixes units, or times with and without a UTC offset.
        """
        self.notices.clear()
        table_mark = self.options.decimal or self._infer_table_mark(parse_statistics)
        specs = {}
        for name, statistics in parse_statistics.items():
            spec = self._infer_spec(name, statistics, table_mark or self.sampled_mark or ".", is_final=True)
            try:
                if spec.format == durations.DURATION_FORMAT:
                    self.notices[name] = "read as durations, in seconds"
                elif spec.column_type == "number":
                    self._check_units(name, spec, statistics)
                    spec = self._resolve_decimal_mark(name, spec, statistics, table_mark)
                elif spec.column_type == "date":
                    _check_consistent_offsets(name, statistics)
            except FuzzytxError:
                if name not in self.optional_columns:
                    raise
                spec = ColumnParseSpec("text")
            is_date = spec.column_type == "date"
            statistics.time_zone = dates.infer_time_zone(statistics.offset_samples) if is_date else None
            specs[name] = spec
        return specs

    def build_metadata(
        self, specs: Mapping[str, ColumnParseSpec], parse_statistics: Mapping[str, ParseStatistics]
    ) -> ParsingMetadata:
        """Return the parsing decisions that a later table must follow to be parsed consistently with this one."""
        date_formats = {
            name: spec.format
            for name, spec in specs.items()
            if spec.column_type == "date" and spec.format != dates.ISO_FORMAT
        }
        century_starts = {
            name: dates.center_century_window(years, specs[name].century_start)
            for name, date_format in date_formats.items()
            if (years := parse_statistics[name].two_digit_years.get(date_format))
        }
        time_encodings = {name: spec.format for name, spec in specs.items() if spec.format == durations.DURATION_FORMAT}
        inferred_numeric = {
            name: parse_statistics[name]
            for name, spec in specs.items()
            if spec.column_type == "number" and not spec.is_declared and name not in time_encodings
        }
        decimal_marks = {
            name: specs[name].format
            for name, statistics in inferred_numeric.items()
            if statistics.has_formatted_numbers
            or specs[name].unit
            or (statistics.has_fractions and (specs[name].format == "," or self.is_point_ambiguous))
        }
        percentage_maxima = {
            name: statistics.max_magnitude
            for name, statistics in inferred_numeric.items()
            if "%" in statistics.unit_examples
        }
        currencies = {
            name: unit
            for name, statistics in inferred_numeric.items()
            for unit in statistics.unit_examples.keys() - {"", "%"}
        }
        return ParsingMetadata(
            na=tuple(self.options.na),
            date_formats=date_formats,
            century_starts=century_starts,
            decimal_marks=decimal_marks,
            percentage_maxima=percentage_maxima,
            currencies=currencies,
            time_encodings=time_encodings,
            units={
                name: parse_statistics[name].units.get_spelling(spec.unit) for name, spec in specs.items() if spec.unit
            },
        )

    def _infer_spec(self, name: str, statistics: ParseStatistics, mark: str, is_final: bool) -> ColumnParseSpec:
        """Return the spec of one column, where `mark` is the table's decimal mark."""
        forced_type = self.forced_types.get(name)
        declared_type = self.declared_types.get(name)
        other_mark = "," if mark == "." else "."
        if (
            not (self.options.decimal or statistics.exclusive_counts[mark])
            and statistics.exclusive_counts[other_mark] > _MAX_TYPO_COUNT
            and statistics.is_mostly_parsed_by(other_mark)
        ):
            mark = other_mark  # This column was written in a different locale from the rest of the table.
        is_declared_numeric = declared_type == "number"
        if is_declared_numeric:
            mark = "."
        numeric_spec = ColumnParseSpec(
            "number", mark, has_fractions_or_offsets=statistics.has_fractions, is_declared=is_declared_numeric
        )
        has_codes = statistics.has_long_integers and not statistics.has_fractions
        if forced_type in ("text", "typed"):
            return ColumnParseSpec(forced_type, CODES_FORMAT if has_codes else "")
        if self._is_duration_column(name, statistics):
            return ColumnParseSpec("number", durations.DURATION_FORMAT, has_fractions_or_offsets=True)
        if unit := self._infer_unit(name, statistics):
            return dataclasses.replace(numeric_spec, unit=unit)
        if forced_type == "number":
            return numeric_spec
        if forced_type != "date":
            is_mostly_numeric = statistics.is_mostly_parsed_by(mark)
            if declared_type == "labels" or (declared_type == "string" and (forced_type or is_mostly_numeric)):
                return ColumnParseSpec("text")
            if forced_type == "label":
                is_numeric = statistics.parsed_counts[mark] == statistics.non_missing_count > 0
            else:
                is_numeric = not statistics.non_missing_count or is_mostly_numeric
            if is_numeric and has_codes:
                return ColumnParseSpec("text", CODES_FORMAT)
            if is_numeric and (
                not statistics.has_leading_zeros
                or (statistics.has_fractions and not forced_type)
                or is_declared_numeric
            ):
                return numeric_spec
            if forced_type == "label":
                return ColumnParseSpec("text")
        date_format = self._infer_date_format(name, statistics, is_forced=forced_type == "date", is_final=is_final)
        if date_format is None:
            return ColumnParseSpec("text")
        century_start = self._infer_century_start(name, statistics.two_digit_years.get(date_format))
        return ColumnParseSpec(
            "date", date_format, century_start, has_fractions_or_offsets=bool(statistics.offset_samples)
        )

    def _infer_unit(self, name: str, statistics: ParseStatistics) -> str:
        """Return the key of the unit to strip from a column's cells, or "" for none. Training's unit is required."""
        forced_type = self.forced_types.get(name)
        if self.declared_types.get(name) == "number":
            return ""
        if forced_type == "number" and (training_unit := self.training_metadata.units.get(name)):
            return units.to_unit_key(training_unit)
        if forced_type == "number" or (forced_type is None and self.declared_types.get(name) != "labels"):
            return unit_inference.infer_unit(statistics, is_number_required=forced_type == "number")
        return ""

    def _is_duration_column(self, name: str, statistics: ParseStatistics) -> bool:
        """Return whether a column holds durations, and not times of day, which remain text to be joined to a date."""
        if forced_type := self.forced_types.get(name):
            number_count = max(statistics.parsed_counts[mark] for mark in numbers.DECIMAL_MARKS)
            return forced_type == "number" and statistics.duration_count > number_count
        if self.declared_types.get(name) == "labels" or not statistics.is_nearly_all(statistics.duration_count):
            return False
        was_duration = self.training_metadata.time_encodings.get(name) == durations.DURATION_FORMAT
        return statistics.has_non_clock_durations or was_duration or durations.is_duration_name(name)

    def _infer_table_mark(self, parse_statistics: Mapping[str, ParseStatistics]) -> str | None:
        """Return the decimal mark with the most unambiguous cells in the numeric columns, or None if there are none."""
        informative = [statistics for name, statistics in parse_statistics.items() if self._can_indicate_mark(name)]
        votes = {
            mark: sum(
                statistics.exclusive_counts[mark] for statistics in informative if statistics.is_mostly_parsed_by(mark)
            )
            for mark in numbers.DECIMAL_MARKS
        }
        return max(numbers.DECIMAL_MARKS, key=votes.__getitem__) if any(votes.values()) else None

    def _can_indicate_mark(self, name: str) -> bool:
        """Return whether a column's numbers are text from the user's program, and so reflect its locale."""
        declared_type = self.declared_types.get(name)
        return declared_type is None or (declared_type != "number" and self.forced_types.get(name) == "number")

    def _resolve_decimal_mark(
        self, name: str, spec: ColumnParseSpec, statistics: ParseStatistics, table_mark: str | None
    ) -> ColumnParseSpec:
        """Return `spec` with the mark that resolves a cell such as `1,234`, or raise AmbiguousFormatError."""
        cell = statistics.ambiguous_number
        if not cell or spec.is_declared:
            return spec
        if not table_mark:
            return dataclasses.replace(spec, format=self._select_fallback_mark(name, cell, bool(spec.unit)))
        # A program that separates fields with commas rarely groups thousands with points.
        is_comma_supported = self.options.decimal or self.is_point_ambiguous or statistics.exclusive_counts.total()
        if table_mark == "," and "." in cell and not is_comma_supported:
            raise _make_decimal_mark_error(name, cell)
        return spec

    def _select_fallback_mark(self, name: str, cell: str, has_unit: bool) -> str:
        """Return the decimal mark for an ambiguous `cell` when no other cell of the table determines it."""
        training_mark = self.training_metadata.decimal_marks.get(name)
        is_ambiguous = "," in cell or self.is_point_ambiguous
        if is_ambiguous and training_mark:
            self.notices[name] = (
                f"read with the decimal mark {training_mark!r}, like the numbers seen before; "
                f"{format_option('decimal')} names another"
            )
            return training_mark
        # An error would refuse a table for a column that is usable as text, and either mark keeps most of its order.
        if has_unit and "," in cell and not self.is_point_ambiguous and self.sampled_mark != ",":
            self.notices[name] = f"the comma of {cell!r} is a thousands mark, unless {format_option('decimal', ',')}"
            return "."
        if (is_ambiguous or training_mark == ",") and self.sampled_mark != ",":
            raise _make_decimal_mark_error(name, cell)
        return self.sampled_mark or "."

    def _check_units(self, name: str, spec: ColumnParseSpec, statistics: ParseStatistics) -> None:
        """Raise FuzzytxError if a column's units are inconsistent, internally or with the training table."""
        if self.forced_types.get(name) == "number":
            unit_inference.check_required_unit(name, statistics, spec.unit, self.training_metadata.units.get(name))
        unit_examples = statistics.unit_examples
        check_consistent_units(name, unit_examples)
        training_currency = self.training_metadata.currencies.get(name)
        if training_currency and (other_units := unit_examples.keys() - {"", training_currency}):
            raise FuzzytxError(
                f"column {name!r} was in {training_currency} before; got {unit_examples[min(other_units)]!r}.",
                "use one currency.",
            )
        # A spreadsheet exports 12% either as displayed, which is parsed as 12, or as 0.12.
        is_fractional = "%" not in unit_examples and statistics.has_fractions and 0 < statistics.max_magnitude <= 1
        if self.training_metadata.percentage_maxima.get(name, 0) > 1 and is_fractional:
            raise FuzzytxError(
                f"column {name!r} had percent signs before, where 12% is parsed as 12; got fractions of at most 1.",
                "save the column with percent signs, or multiply it by 100.",
            )

    def _infer_date_format(self, name: str, statistics: ParseStatistics, is_forced: bool, is_final: bool) -> str | None:
        """Return the format that parses the most cells, or None if the column is not dates and not forced to be."""
        for explicit_format in (self.options.date_format, self.declared_date_formats.get(name)):
            if explicit_format and statistics.is_mostly_parsed_by(explicit_format):
                return explicit_format
        parsed_counts = {
            date_format: count
            for date_format, count in statistics.parsed_counts.items()
            if date_format not in numbers.DECIMAL_MARKS and (is_forced or statistics.is_mostly_parsed_by(date_format))
        }
        if not parsed_counts:
            return dates.ISO_FORMAT if is_forced else None
        max_count = max(parsed_counts.values())
        best_formats = [date_format for date_format, count in parsed_counts.items() if count == max_count]
        if not is_final:
            return best_formats[0]
        if len(best_formats) == 1:
            self._check_field_order(name, statistics, best_formats[0])
            return best_formats[0]
        if date_order.are_formats_equivalent(statistics.ambiguous_dates, best_formats):
            return best_formats[0]
        return self._resolve_date_format(name, statistics, best_formats)

    def _resolve_date_format(self, name: str, statistics: ParseStatistics, candidates: list[str]) -> str:
        """Break a tie between formats: by the training table's field order, and then by the spacing of the dates."""
        override_hint = f"{format_option('date_format')} names another"
        training_formats = self.training_metadata.date_formats
        # The same column's format takes precedence over those of the other columns.
        for reference_formats in [training_formats.get(name, "")], training_formats.values():
            consistent_formats = [
                candidate
                for candidate in candidates
                if any(date_order.has_same_field_order(candidate, reference) for reference in reference_formats)
            ]
            if len(consistent_formats) == 1:
                self.notices[name] = f"read as {consistent_formats[0]}, like the dates seen before; {override_hint}"
                return consistent_formats[0]
        date_format = date_order.select_format_by_spacing(statistics.ambiguous_dates, candidates)
        if date_format is None and (pairs := self.find_date_time_pairs(name)):
            date_format = date_order.select_format_by_times(*pairs, candidates)
        if date_format is None:
            leading_fields = [
                field_name
                for directive, field_name in _DATE_FIELD_NAMES.items()
                if any(date_order.get_field_order(candidate)[:1] == [directive] for candidate in candidates)
            ]
            raise AmbiguousFormatError(
                f"column {name!r}: the date format is ambiguous; "
                f"dates such as {max(statistics.ambiguous_dates)!r} could have {' or '.join(leading_fields)} first.",
                f"pass {' or '.join(format_option('date_format', candidate) for candidate in candidates)}.",
            )
        self.notices[name] = f"read as {date_format}, which spaces the dates evenly; {override_hint}"
        return date_format

    def _check_field_order(self, name: str, statistics: ParseStatistics, date_format: str) -> None:
        """Raise AmbiguousFormatError if only a few cells support a field order other than the training table's."""
        training_format = self.training_metadata.date_formats.get(name)
        if (
            not training_format
            or date_order.has_same_field_order(date_format, training_format)
            or not statistics.parsed_counts[training_format]
        ):
            return
        if statistics.parsed_counts[date_format] - statistics.parsed_counts[training_format] <= _MAX_TYPO_COUNT:
            raise AmbiguousFormatError(
                f"column {name!r}: the date format was {training_format} before, "
                f"and a few dates now match only {date_format}.",
                f"correct those dates, or pass {format_option('date_format', date_format)} if all have that format.",
            )
        self.notices[name] = (
            f"read as {date_format}, which all its dates fit, and not as {training_format} like those seen before"
        )

    def _infer_century_start(self, name: str, two_digit_years: Collection[int] | None) -> int:
        """Return the start of the window for `two_digit_years`, or 0 if the default window gives the same years."""
        if not two_digit_years:
            return 0
        century_start = self.training_metadata.century_starts.get(name) or dates.infer_century_start(two_digit_years)
        years = [dates.expand_two_digit_year(year, century_start) for year in two_digit_years]
        self.notices.setdefault(name, f"the two-digit years are read as {min(years)} to {max(years)}")
        default_years = [dates.expand_two_digit_year(year, dates.DEFAULT_CENTURY_START) for year in two_digit_years]
        # Returning 0 leaves the spec unchanged, which saves a second pass.
        return 0 if years == default_years else century_start
