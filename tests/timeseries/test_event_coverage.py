import numpy as np
import pandas as pd
import pytest

from fuzzytx.timeseries.calendar import Calendar
from fuzzytx.timeseries.calendar_events import CalendarEvents, EventDay
from fuzzytx.timeseries.frequency import DAY, Frequency


def compute_fractions(frequency, dates, is_dated_by_end=False):
    """Return the fraction of each term by date, for a sale from 20 January to 10 March 2024 and a fair within it."""
    sale_days = pd.date_range("2024-01-20", "2024-03-10").to_numpy("M8[D]").view(int)
    entries = [EventDay(int(sale_days[16]), "fair"), *(EventDay(day, "sale") for day in sale_days.tolist())]
    calendar = Calendar(frequency, False, (CalendarEvents.from_event_days("events", entries),), is_dated_by_end)
    coverage = calendar.compute_event_coverage(np.array(dates, "M8[us]").view(int))
    return [
        {coverage.terms[term].name: fraction for term, fraction in zip(terms, fractions, strict=True) if term >= 0}
        for terms, fractions in zip(
            coverage.term_indices.T[coverage.pattern_indices],
            coverage.fractions.T[coverage.pattern_indices],
            strict=True,
        )
    ]


def test_day_has_each_of_its_events():
    fractions = compute_fractions(Frequency("time", DAY), ["2024-02-05", "2024-01-19", "2024-01-20"])
    assert fractions == [{"fair": 1, "sale": 1}, {}, {"sale": 1}]


@pytest.mark.parametrize(("date", "is_dated_by_end"), [("2024-01-15", False), ("2024-01-21", True)])
def test_week_has_share_of_long_event(date, is_dated_by_end):
    assert compute_fractions(Frequency("time", 7 * DAY), [date], is_dated_by_end) == [{"sale": 2 / 7}]


def test_month_is_covered_whatever_its_length_and_date():
    fractions = compute_fractions(Frequency("month", 1), ["2024-01-31", "2024-02-29", "2024-03-31"])
    assert fractions == [{"sale": 12 / 31}, {"fair": 1, "sale": 1}, {"sale": 10 / 31}]
