"""The public holidays of a region, from the `holidays` library.

The library names a date, and not a holiday: it decorates the name of an estimated date or of a day off in lieu, and
puts a date into the name of a substituted day. This module reduces each name to an identity that recurs every year.
"""

import functools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
lazy import holidays

from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.timeseries.calendar_events import HOLIDAYS_GROUP, CalendarEvents, EventDay

# A saved model stores its holidays, so this bounds how far ahead it knows them; more years make a larger file.
_FUTURE_HOLIDAY_YEARS = 12
# Where a country has no `de_facto` category, the library lists days such as Carnival and Christmas Eve under these.
_CUSTOMARY_CATEGORIES = ("bank", "optional")
# Only some businesses take a customary day off, so it counts only if the history can show its own effect.
_MIN_CUSTOMARY_YEARS = 2
# The library's attributes that hold a template for a name, and whether each marks a day off in lieu. The combined
# template comes first, because the others can match it too.
_IS_OBSERVED_BY_LABEL = {
    "observed_estimated_label": True,
    "estimated_label": False,
    "observed_label": True,
    "observed_label_before": True,
}
_SUBSTITUTED_DAY_NAME = "Substituted day off"
# A day off in lieu is within this many days of its holiday, even after a holiday of a whole week.
_MAX_OBSERVED_DISTANCE = 10
# Holidays are largely regional if the median subdivision adds this fraction to the national ones: GB adds 0.4, DE 0.2.
_MIN_REGIONAL_FRACTION = 0.3


def load_public_holidays(region: str, first_day: int, last_day: int) -> CalendarEvents:
    """Return the public holidays from the year before `first_day` to several years after `last_day`.

    Args:
        region: The ISO 3166 code of a country or a subdivision, such as US or DE-BY.
        first_day: The start of the history, in days since 1970.
        last_day: The end of the history, in days since 1970.
    """
    entity = _resolve_region(region)
    years = range(to_year(first_day) - 1, to_year(last_day) + _FUTURE_HOLIDAY_YEARS)
    event_days = _list_event_days(entity, years, entity.default_category)
    if "de_facto" in entity.supported_categories:
        event_days += _list_additional_days(entity, years, "de_facto", event_days)
        return CalendarEvents.from_event_days(HOLIDAYS_GROUP, event_days)
    public_day_count = len(event_days)
    for category in (name for name in _CUSTOMARY_CATEGORIES if name in entity.supported_categories):
        customary_days = _list_additional_days(entity, years, category, event_days)
        # A longer list, such as India's, is one from which each employee chooses a few days.
        if len(customary_days) <= public_day_count:
            occurrences = {(name, to_year(day)) for day, name, _ in customary_days if first_day <= day <= last_day}
            year_counts = Counter(name for name, _ in occurrences)
            event_days += [entry for entry in customary_days if year_counts[entry.name] >= _MIN_CUSTOMARY_YEARS]
    return CalendarEvents.from_event_days(HOLIDAYS_GROUP, event_days)


def warn_incomplete_holidays(region: str, first_day: int, last_day: int) -> None:
    """Warn if the holidays of `region` lack regional days, or any year from `first_day` to `last_day`."""
    entity = _resolve_region(region)
    option = format_option("holidays", region)
    first_year = to_year(first_day)
    last_year = to_year(last_day)
    if first_year < entity.start_year or last_year > entity.end_year:
        log_warning(
            f"{option} covers the years {entity.start_year} to {entity.end_year}, but the history and the forecast "
            f"run from {first_year} to {last_year}; give the holidays of the other years in {format_option('events')}."
        )
    # Some calendars declare the range of their lunar dates only by a warning.
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as library_warnings:
        type(entity)(subdiv=entity.subdiv, years={first_year, last_year})
    for message in dict.fromkeys(str(warning.message) for warning in library_warnings):
        log_warning(f"{option}: {message}")
    if entity.subdiv is None and _has_largely_regional_holidays(type(entity), min(last_year, entity.end_year)):
        log_warning(
            f"{option} has only the nationwide holidays, and many are regional; add a subdivision, as in "
            f"{region.upper()}-{entity.subdivisions[0]}. The subdivisions are {', '.join(entity.subdivisions)}."
        )


def to_year(day: int) -> int:
    """Return the calendar year of `day`, which is counted from 1970."""
    return int(np.datetime64(int(day), "D").astype("M8[Y]").astype(int)) + 1970


def _resolve_region(region: str) -> holidays.HolidayBase:
    """Return the library's calendar of `region`, with no years. The codes and names match in any case."""
    country, _, subdivision = region.upper().partition("-")
    option = format_option("holidays", region)
    try:
        entity = holidays.country_holidays(country)
    except NotImplementedError as error:
        raise UsageError(f"{option}: {error}.", "use an ISO 3166 code, such as US, GB-ENG or DE-BY.") from None
    if not subdivision:
        return entity
    code_by_name = {code: code for code in entity.subdivisions} | entity.subdivisions_aliases
    for name, code in code_by_name.items():
        if name.casefold() == subdivision.casefold():
            return type(entity)(subdiv=code)
    raise UsageError(
        f"{option}: {country} has no such subdivision.",
        f"use {country} alone" + (f", or add one of {', '.join(entity.subdivisions)}." if code_by_name else "."),
    )


def _list_additional_days(
    entity: holidays.HolidayBase, years: range, category: str, event_days: list[EventDay]
) -> list[EventDay]:
    """Return the holidays of `category` on the days that `event_days` lacks."""
    listed_days = {entry.day for entry in event_days}
    return [entry for entry in _list_event_days(entity, years, category) if entry.day not in listed_days]


def _list_event_days(entity: holidays.HolidayBase, years: range, category: str) -> list[EventDay]:
    """Return the identity of each holiday of `category` in `years`. On each day, holidays precede days in lieu."""
    # `warn_incomplete_holidays` reports the library's warnings, for the years that are used.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        calendar = type(entity)(subdiv=entity.subdiv, years=years, language="en_US", categories=category)
    days = np.array(list(calendar), "M8[D]").view(np.int64).tolist()
    labels = [(day, label) for day, date in zip(days, calendar, strict=True) for label in calendar.get_list(date)]
    identities = {label: _parse_label(calendar, label) for label in {label for _, label in labels}}
    entries = [EventDay(day, *identities[label]) for day, label in labels]
    return sorted(_unflag_moved_holidays(entries), key=lambda entry: (entry.day, entry.is_observed))


def _parse_label(calendar: holidays.HolidayBase, label: str) -> tuple[str, bool]:
    """Return the holiday that `label` names, and whether it marks a day off in lieu."""
    if _match_template(calendar, "substituted_label", label):
        return _SUBSTITUTED_DAY_NAME, False
    for attribute, is_observed in _IS_OBSERVED_BY_LABEL.items():
        if inner_label := _match_template(calendar, attribute, label):
            name, is_inner_observed = _parse_label(calendar, inner_label)
            return name, is_observed or is_inner_observed
    return label, False


def _match_template(calendar: holidays.HolidayBase, attribute: str, label: str) -> str | None:
    """Return the part of `label` that fills the template in `attribute`, or None if that template did not make it."""
    template = calendar.tr(getattr(calendar, attribute, "%s"))
    match = re.fullmatch(re.escape(template).replace("%s", "(.+)"), label)
    return match[1] if match and template != "%s" else None


def _unflag_moved_holidays(entries: list[EventDay]) -> Iterator[EventDay]:
    """Clear `is_observed` where a holiday was moved, so that its observed date is its only one."""
    nominal_days = defaultdict(list)
    for entry in entries:
        if not entry.is_observed:
            nominal_days[entry.name].append(entry.day)
    for entry in entries:
        is_in_lieu = entry.is_observed and any(
            abs(day - entry.day) <= _MAX_OBSERVED_DISTANCE for day in nominal_days[entry.name]
        )
        yield entry._replace(is_observed=is_in_lieu)


@functools.cache
def _has_largely_regional_holidays(country: type[holidays.HolidayBase], year: int) -> bool:
    """Return whether a typical subdivision has many holidays in `year` that the country as a whole does not."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        national_count, *regional_counts = (
            len(set(country(subdiv=code, years=year, observed=False).values()))
            for code in (None, *country.subdivisions)
        )
    return bool(regional_counts and np.median(regional_counts) > (1 + _MIN_REGIONAL_FRACTION) * national_count)
