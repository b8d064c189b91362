"""The unit of a whole column, and the errors and notices about units that differ."""

from collections.abc import Sequence

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.parsing.statistics import ParseStatistics
from fuzzytx.io.parsing.units import UnitCounts, to_unit_key
from fuzzytx.messages import format_count, format_list

# Text with more suffixes than this is names or addresses, of which one happens to be a unit.
_MAX_MIXED_UNITS = 6
ONE_UNIT_HINT = "convert the values to one unit."


def infer_unit(statistics: ParseStatistics, is_number_required: bool) -> str:
    """Return the key of the unit that nearly all cells of a column have, or "" if there is none.

    If `is_number_required`, a suffix needs no proof that it is a unit.
    """
    for key, count in statistics.units.count_by_key()[:1]:
        is_unit = is_number_required or (key in statistics.units.proven_keys and not statistics.has_leading_zeros)
        if is_unit and statistics.is_nearly_all(count + statistics.units.plain_zero_count):
            return key
    return ""


def _list_units(units: UnitCounts, key_counts: Sequence[tuple[str, int]]) -> list[str]:
    return [f"{units.get_spelling(key)!r} in {format_count(count, 'cell')}" for key, count in key_counts]


def describe_mixed_units(statistics: ParseStatistics) -> str | None:
    """Return the units and their cell counts if a column holds numbers in several units, or only some have one."""
    units = statistics.units
    key_counts = units.count_by_key()
    unit_count = units.suffix_counts.total()
    plain_count = max(statistics.parsed_counts[mark] for mark in ".,")
    descriptions = _list_units(units, key_counts) + [f"none in {format_count(plain_count, 'cell')}"] * bool(plain_count)
    # Mostly plain numbers, some with one of several letters, are codes such as 85123A.
    is_code = len(key_counts) > 1 and plain_count > unit_count and all(len(key) == 1 for key, _ in key_counts)
    is_mixed = units.has_known_unit and not is_code and 1 < len(descriptions) <= _MAX_MIXED_UNITS
    return format_list(descriptions) if is_mixed and statistics.is_nearly_all(unit_count + plain_count) else None


def describe_unit(statistics: ParseStatistics, key: str) -> str:
    """Return the notice of a column that is read in the unit `key`, with any other units that it has."""
    units = statistics.units
    notice = f"read as numbers in {units.get_spelling(key)!r}"
    if other_counts := [(other_key, count) for other_key, count in units.count_by_key() if other_key != key]:
        notice += f"; other units are not converted: {format_list(_list_units(units, other_counts))}"
    return notice


def check_required_unit(name: str, statistics: ParseStatistics, key: str, training_unit: str | None) -> None:
    """Raise `FuzzytxError` if a column that must be numeric has over a few cells in a unit other than `key`."""
    other_counts = [(other_key, count) for other_key, count in statistics.units.count_by_key() if other_key != key]
    other_count = sum(count for _, count in other_counts)
    if not other_count or statistics.is_nearly_all(statistics.non_missing_count - other_count):
        return
    if training_unit:
        cell = statistics.units.examples[other_counts[0][0]]
        raise FuzzytxError(
            f"column {name!r} was in {training_unit!r} before; got {cell!r}.",
            f"convert the values to {training_unit!r}.",
        )
    if mixed_units := describe_mixed_units(statistics):
        raise FuzzytxError(f"column {name!r} mixes units: {mixed_units}.", ONE_UNIT_HINT)


def check_same_unit(name: str, training_unit: str | None, unit: str | None) -> None:
    """Raise `FuzzytxError` if a column was already parsed in a `unit` that is not its `training_unit`."""
    if unit and to_unit_key(unit) != to_unit_key(training_unit or ""):
        before = f"was in {training_unit!r}" if training_unit else "had no unit"
        raise FuzzytxError(
            f"column {name!r} {before} before; got {unit!r}.",
            "convert the values to plain numbers in the earlier unit; in a DataFrame, clear `attrs` too.",
        )
