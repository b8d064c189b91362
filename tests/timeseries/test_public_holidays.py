"""The identities of public holidays, their regions and categories, and the notices about what the library lacks."""

import re

import holidays
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError
from fuzzytx.timeseries.public_holidays import load_public_holidays, warn_incomplete_holidays


def to_day(date):
    return int(np.datetime64(date, "D").astype(int))


def list_holidays(region, date, first_date="2019-01-01"):
    """Return the name and the `is_observed` flag of each holiday on `date`, for a history that ends with 2024."""
    events = load_public_holidays(region, to_day(first_date), to_day("2024-12-31"))
    events = events.select_entries(events.days == to_day(date))
    return [(events.names[code], bool(flag)) for code, flag in zip(events.codes, events.is_observed, strict=True)]


@pytest.mark.parametrize(
    ("region", "date", "expected"),
    [
        ("US", "2022-12-25", [("Christmas Day", False)]),
        ("US", "2022-12-26", [("Christmas Day", True)]),
        ("AE", "2033-01-02", [("Eid al-Fitr", False)]),
        ("KR", "2024-05-06", [("Children's Day", True)]),
        ("KR", "2025-05-05", [("Buddha's Birthday", False), ("Children's Day", False)]),
        ("CN", "2024-02-15", [("Substituted day off", False)]),
        # Colombia moves Epiphany to a Monday, so that is its only date.
        ("CO", "2024-01-08", [("Epiphany", False)]),
    ],
)
def test_label_is_reduced_to_identity(region, date, expected):
    assert list_holidays(region, date) == expected


def test_no_country_has_decorated_names_or_ordinary_sundays():
    for country in holidays.list_supported_countries(include_aliases=False):
        events = load_public_holidays(country, to_day("2024-01-01"), to_day("2024-12-31"))
        assert not [name for name in events.names if re.search(r"observed|estimated|in lieu|\d/\d|;|^Sunday$", name)]


@pytest.mark.parametrize("region", ["DE-Augsburg", "de-augsburg", "DE-AUGSBURG"])
def test_subdivision_matches_in_any_case(region):
    assert list_holidays(region, "2024-08-08") == [("Augsburg Peace Festival", False)]


def test_subdivision_matches_by_name():
    assert list_holidays("gb-scotland", "2024-01-02") == list_holidays("GB-SCT", "2024-01-02") != []


def test_unknown_subdivision_error_lists_the_valid_ones():
    with pytest.raises(UsageError) as error:
        list_holidays("GB-XX", "2024-01-01")
    assert "ENG, NIR, SCT, WLS" in error.value.hint


@pytest.mark.parametrize(
    ("region", "date", "first_date", "is_holiday"),
    [
        ("SE", "2024-06-21", "2024-10-01", True),
        ("BR", "2025-03-04", "2023-01-01", True),
        ("AT", "2025-12-24", "2023-01-01", True),
        # One Carnival in the history cannot show whether this business closes for it.
        ("BR", "2025-03-04", "2024-01-01", False),
        ("IN", "2024-12-24", "2019-01-01", False),
        ("US", "2024-10-31", "2019-01-01", False),
    ],
)
def test_customary_days_off(region, date, first_date, is_holiday):
    assert bool(list_holidays(region, date, first_date)) == is_holiday


@pytest.mark.parametrize(
    ("region", "last_date", "expected"),
    [
        ("GB", "2024-12-31", "ENG, NIR, SCT, WLS"),
        ("CA", "2024-12-31", "QC, SK, YT"),
        ("JP", "2100-01-05", "to 2099"),
        ("IN", "2036-01-05", "2035"),
        ("GB-ENG", "2024-12-31", None),
        ("US", "2024-12-31", None),
        ("IN", "2030-12-31", None),
    ],
)
def test_notice_about_incomplete_holidays(caplog, region, last_date, expected):
    warn_incomplete_holidays(region, to_day("2022-01-01"), to_day(last_date))
    assert expected in caplog.text if expected else not caplog.text


def test_times_after_the_last_year_of_holidays_are_reported(caplog):
    days = pd.date_range(end="2099-12-28", periods=120)
    history = pd.DataFrame({"t": days, "y": np.random.default_rng(0).normal(100, 1, 120)})
    model = fuzzytx.forecast(history, "y", 7, holidays="JP").model
    assert "covers the years 1949 to 2099" in caplog.text
    statuses = model.predict({"t": pd.date_range("2099-12-31", periods=2)})["status"]
    assert statuses.tolist() == ["ok", "after the last year of holidays"]
