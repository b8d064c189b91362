"""Parsing of durations, such as `54:05:03` and `2 days 06:05:03`, into seconds.

Two fields, as in `37:30`, could be hours or minutes, so they are not parsed.
"""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

DURATION_FORMAT = "H:MM:SS"
"""The format of a numeric column of durations, and its entry in `ParsingMetadata.time_encodings`."""

# As pandas writes it, the sign of the days does not apply to the time: -1 days +23:00:00 is minus one hour.
_DURATION_PATTERN = (
    r"^(?:(?P<days>-?[0-9]+) days?,? )?(?P<sign>[+-]?)"
    r"(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9]):(?P<seconds>[0-5][0-9](?:\.[0-9]+)?)$"
)
_DURATION_REGEX = re.compile(_DURATION_PATTERN)
_TIME_OF_DAY_PATTERN = r"^(?:(?:[01]?[0-9]|2[0-3]):|24:00:00)"
_DURATION_NAME_REGEX = re.compile(r"(?i)duration|elapsed|length|run[ _]?time|dauer")


def is_duration(cell: str) -> bool:
    """Return whether a trimmed `cell` has the form of a duration, as a time of day with seconds also does."""
    return bool(_DURATION_REGEX.match(cell))


def is_duration_name(name: str) -> bool:
    """Return whether a column's name states that it holds durations."""
    return bool(_DURATION_NAME_REGEX.search(name))


def parse_durations(cells: Any) -> Any:
    """Parse trimmed Arrow strings into float64 seconds. An unparseable cell becomes null."""
    fields = pc.extract_regex(cells, _DURATION_PATTERN)

    def scale_field(name: str, unit_seconds: int) -> Any:
        digits = pc.utf8_lpad(pc.struct_field(fields, name), 1, "0")
        return pc.multiply(digits.cast(pa.float64()), unit_seconds)

    seconds = pc.add(pc.add(scale_field("hours", 3600), scale_field("minutes", 60)), scale_field("seconds", 1))
    is_negative = pc.equal(pc.struct_field(fields, "sign"), "-")
    return pc.add(scale_field("days", 86_400), pc.if_else(is_negative, pc.negate(seconds), seconds))


def count_durations(cells: Any) -> tuple[int, bool]:
    """Return how many Arrow strings have the form of a duration, and whether any of those cannot be a time of day."""
    value_counts = pc.value_counts(cells)
    matching = value_counts.filter(pc.match_substring_regex(value_counts.field("values"), _DURATION_PATTERN))
    are_times_of_day = pc.all(pc.match_substring_regex(matching.field("values"), _TIME_OF_DAY_PATTERN), min_count=0)
    return int(matching.field("counts").to_numpy().sum()), not are_times_of_day.as_py()
