"""Disambiguation of date formats that all parse a column, such as day-first and month-first.

The correct format usually gives regularly spaced timestamps, while swapping the day and the month makes consecutive
days jump by a month.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import Array
from fuzzytx.io.parsing import dates

# Month lengths differ by up to three days, and the intervals between working days by as much across a long weekend.
_SPACING_TOLERANCE_DAYS = 3
# Fewer intervals could fall within the tolerance by coincidence, so they must be equal unless they are months.
_MIN_TOLERANT_INTERVAL_COUNT = 4
_MIN_MONTH_DAYS = 28
# A sub-daily series is regular if this fraction of its intervals is within a tenth of the median. A lower fraction
# accepts series with more missing rows, and more irregular event logs.
_MIN_REGULAR_FRACTION = 0.7
# The longest interval of a continuous sub-daily series, which allows for a long weekend.
_MAX_CONTINUOUS_INTERVAL_DAYS = 4
# A longer interval is the jump of about a month that results from parsing the day as the month.
_MONTH_JUMP_DAYS = 20


def get_field_order(date_format: str) -> list[str]:
    """Return `d`, `m` and `y` in the order in which `date_format` has the day, numeric month and year."""
    return re.findall(r"%([dmy])", date_format.replace("%Y", "%y"))


def has_same_field_order(first_format: str, second_format: str) -> bool:
    """Return whether two formats have the day, month and year in the same order."""
    return get_field_order(first_format) == get_field_order(second_format)


def are_formats_equivalent(cells: set[str], date_formats: Sequence[str]) -> bool:
    """Return whether all `date_formats` parse `cells` to the same timestamps."""
    first, *others = _parse_with_each_format(cells, date_formats)
    return all(np.array_equal(first, other, equal_nan=True) for other in others)


def select_format_by_spacing(cells: set[str], date_formats: Sequence[str]) -> str | None:
    """Return the only one of `date_formats` under which `cells` are regularly spaced, or None."""
    timestamps_by_format = [_sort_distinct(timestamps) for timestamps in _parse_with_each_format(cells, date_formats)]
    regular_formats = [
        date_format
        for date_format, timestamps in zip(date_formats, timestamps_by_format, strict=True)
        if _are_days_evenly_spaced(timestamps)
    ]
    if len(regular_formats) == 1:
        return regular_formats[0]
    return _select_continuous_format(date_formats, timestamps_by_format)


def select_format_by_times(date_cells: Any, time_cells: Any, date_formats: Sequence[str]) -> str | None:
    """Return the only format under which `date_cells`, each combined with its time of day, are regularly spaced."""
    times = pd.to_timedelta(dates.parse_hours_of_day(time_cells.to_pandas()).round(6), unit="h").to_numpy("m8[s]")
    days_by_format = _parse_with_each_format(pc.utf8_trim_whitespace(date_cells.cast(pa.string())), date_formats)
    return _select_continuous_format(date_formats, [_sort_distinct(days + times) for days in days_by_format])


def _parse_with_each_format(cells: Any, date_formats: Sequence[str]) -> list[Array]:
    """Parse a set or Arrow array of strings into a datetime64 array for each format, inferring each one's century."""
    cells = pa.array(sorted(cells), pa.string()) if isinstance(cells, set) else cells
    timestamps_by_format = []
    for date_format in date_formats:
        years = dates.extract_two_digit_years(dates.parse_dates(cells, date_format)) if "%y" in date_format else None
        century_start = dates.infer_century_start(years) if years else 0
        timestamps_by_format.append(dates.parse_dates(cells, date_format, century_start).to_numpy(zero_copy_only=False))
    return timestamps_by_format


def _sort_distinct(timestamps: Array) -> Array:
    return np.unique(timestamps[~np.isnat(timestamps)])


def _are_days_evenly_spaced(timestamps: Array) -> bool:
    intervals = np.diff(np.unique(timestamps.astype("M8[D]"))).astype(int)
    if len(intervals) < 2:
        return False
    is_tolerant = len(intervals) >= _MIN_TOLERANT_INTERVAL_COUNT or intervals.min() >= _MIN_MONTH_DAYS
    return bool(np.ptp(intervals) <= (_SPACING_TOLERANCE_DAYS if is_tolerant else 0))


def _select_continuous_format(date_formats: Sequence[str], timestamps_by_format: Sequence[Array]) -> str | None:
    """Return the format under which a sub-daily series is continuous, if it jumps by months under all the others."""
    continuous_formats = []
    jumping_count = 0
    for date_format, timestamps in zip(date_formats, timestamps_by_format, strict=True):
        intervals = np.diff(timestamps) / np.timedelta64(1, "D")
        if len(intervals) <= 2:
            continue
        median = np.median(intervals)
        if median < 1 and np.mean(np.abs(intervals - median) < median / 10) >= _MIN_REGULAR_FRACTION:
            if intervals.max() <= _MAX_CONTINUOUS_INTERVAL_DAYS:
                continuous_formats.append(date_format)
            if intervals.max() > _MONTH_JUMP_DAYS:
                jumping_count += 1
    is_unique = len(continuous_formats) == 1 and jumping_count == len(date_formats) - 1
    return continuous_formats[0] if is_unique else None
