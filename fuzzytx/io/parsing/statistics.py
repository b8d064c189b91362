"""The statistics that parsing collects for a column, and the parse spec that is inferred from them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from fuzzytx.io.parsing.units import UnitCounts

ColumnType = Literal["number", "date", "text", "typed", "label"]
"""`text` is trimmed, and `typed` is kept verbatim. A `label` column is numeric only if every cell is a number."""
DeclaredType = Literal["number", "string", "labels"]
"""A type from the file's schema. `string` is never inferred to be numeric, and `labels` neither numeric nor dates."""
CODES_FORMAT = "codes"
"""The format of a text column of integers that float64 cannot represent exactly."""

# Distinct dates retained to resolve the field order. More would add memory and little evidence.
MAX_AMBIGUOUS_DATES = 20_000
# Line numbers listed in the notice about infinite values, which should fit on one line.
MAX_REPORTED_LINES = 5
# Bounds the cost of matching a time zone. Past it, only a chunk with a new offset adds samples.
_MAX_OFFSET_SAMPLES = 4000
# A higher fraction tolerates dirtier numeric columns, but turns more real labels into missing values.
_MAX_UNPARSEABLE_FRACTION = 0.1
# Tolerated whatever the fraction, so that a typo or two does not turn a short column into text.
_TOLERATED_UNPARSEABLE_COUNT = 2


@dataclass(frozen=True)
class ColumnParseSpec:
    """How to parse one column.

    Attributes:
        column_type: The type of the parsed values.
        format: The decimal mark of numbers, the format of dates, `DURATION_FORMAT` or `CODES_FORMAT`.
        century_start: The first year of the 100-year window for two-digit years; 0 selects the default.
        has_fractions_or_offsets: Whether numbers have fractions or times have UTC offsets. It only selects a fast path
            and changes no value, so it is excluded from comparison.
        is_declared: Whether the file's schema gave the type, so that the cells need not confirm it.
        unit: The key of the unit of measure that follows the numbers, if any.
    """

    column_type: ColumnType
    format: str = ""
    century_start: int = 0
    has_fractions_or_offsets: bool = field(default=False, compare=False)
    is_declared: bool = field(default=False, compare=False)
    unit: str = ""


@dataclass
class ParseStatistics:
    """Mergeable statistics of the cells of one column.

    Attributes:
        non_missing_count: Cells that are neither empty nor a missing-value marker.
        finite_count: Finite numbers parsed under the column's spec.
        parsed_counts: Cells that each decimal mark or date format parses.
        exclusive_counts: Cells that each decimal mark parses and the other does not.
        ambiguous_number: A cell such as `1,234`, whose value depends on the decimal mark.
        first_unparseable: The line number and text of the first cell that the spec cannot parse.
        has_leading_zeros: Whether there is a number such as `007`.
        has_long_integers: Whether there is an integer that float64 cannot represent exactly.
        has_fractions: Whether any number is not written as an integer.
        has_formatted_numbers: Whether any number has a thousands mark, a unit symbol or a decimal comma.
        unit_examples: An example cell for each unit symbol (%, $, ...), and under "" one without a symbol.
        units: The cells that are a number followed by a unit of measure, such as `12 kg`.
        duration_count: Cells in the form of a duration, which include times of day with seconds.
        has_non_clock_durations: Whether any duration cannot be a time of day.
        infinite_count: Infinite values, which are parsed as missing.
        infinite_lines: The line numbers of the first infinite values.
        max_magnitude: The largest absolute value.
        offset_samples: Sampled pairs of (seconds since the epoch, UTC offset).
        time_zone: The zone that matches `offset_samples`. Type inference sets it.
        naive_example: A time without a UTC offset.
        two_digit_years: The two-digit years under each date format that has `%y`.
        ambiguous_dates: Distinct cells of the chunks that match more than one date format.
    """

    non_missing_count: int = 0
    finite_count: int = 0
    parsed_counts: Counter[str] = field(default_factory=Counter)
    exclusive_counts: Counter[str] = field(default_factory=Counter)
    ambiguous_number: str | None = None
    first_unparseable: tuple[int, str] | None = None
    has_leading_zeros: bool = False
    has_long_integers: bool = False
    has_fractions: bool = False
    has_formatted_numbers: bool = False
    unit_examples: dict[str, str] = field(default_factory=dict)
    units: UnitCounts = field(default_factory=UnitCounts)
    duration_count: int = 0
    has_non_clock_durations: bool = False
    infinite_count: int = 0
    infinite_lines: list[int] = field(default_factory=list)
    max_magnitude: float = 0
    offset_samples: set[tuple[int, str]] = field(default_factory=set)
    time_zone: str | None = None
    naive_example: str | None = None
    two_digit_years: dict[str, frozenset[int]] = field(default_factory=dict)
    ambiguous_dates: set[str] = field(default_factory=set)

    def merge(self, later: ParseStatistics) -> None:
        """Add the statistics of a later chunk in place. The earlier chunk's examples take precedence."""
        self.non_missing_count += later.non_missing_count
        self.finite_count += later.finite_count
        self.duration_count += later.duration_count
        self.has_non_clock_durations |= later.has_non_clock_durations
        self.infinite_count += later.infinite_count
        self.infinite_lines = (self.infinite_lines + later.infinite_lines)[:MAX_REPORTED_LINES]
        self.parsed_counts += later.parsed_counts
        self.exclusive_counts += later.exclusive_counts
        self.max_magnitude = max(self.max_magnitude, later.max_magnitude)
        self.ambiguous_number = self.ambiguous_number or later.ambiguous_number
        self.first_unparseable = self.first_unparseable or later.first_unparseable
        self.naive_example = self.naive_example or later.naive_example
        self.has_leading_zeros |= later.has_leading_zeros
        self.has_long_integers |= later.has_long_integers
        self.has_fractions |= later.has_fractions
        self.has_formatted_numbers |= later.has_formatted_numbers
        self.unit_examples = later.unit_examples | self.unit_examples
        self.units.merge(later.units)
        for date_format, years in later.two_digit_years.items():
            self.two_digit_years[date_format] = years | self.two_digit_years.get(date_format, years)
        if len(self.offset_samples) < _MAX_OFFSET_SAMPLES or later.utc_offsets - self.utc_offsets:
            self.offset_samples |= later.offset_samples
        if len(self.ambiguous_dates) < MAX_AMBIGUOUS_DATES:
            self.ambiguous_dates |= later.ambiguous_dates

    @property
    def utc_offsets(self) -> set[str]:
        """The distinct offsets in `offset_samples`."""
        return {offset for _, offset in self.offset_samples}

    @property
    def is_parseable(self) -> bool:
        """Whether the cells would be inferred as numbers or dates if the column were not declared as text."""
        has_dominant_format = any(map(self.is_mostly_parsed_by, self.parsed_counts))
        return has_dominant_format and (self.has_fractions or not self.has_leading_zeros)

    def is_mostly_parsed_by(self, cell_format: str) -> bool:
        """Return whether a decimal mark or date format parses all but a tolerated minority of the non-missing cells."""
        return self.is_nearly_all(self.parsed_counts[cell_format])

    def is_nearly_all(self, parsed_count: int) -> bool:
        """Return whether `parsed_count` cells are all but a tolerated minority of the non-missing cells."""
        unparseable_count = self.non_missing_count - parsed_count
        tolerance = max(_TOLERATED_UNPARSEABLE_COUNT, _MAX_UNPARSEABLE_FRACTION * self.non_missing_count)
        return parsed_count > unparseable_count and unparseable_count <= tolerance
