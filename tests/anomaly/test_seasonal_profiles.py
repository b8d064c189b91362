import numpy as np
import pandas as pd

import fuzzytx


def get_profiles(table, **options):
    """Return the effects of each cycle, from the shortest period to the longest."""
    profiles = fuzzytx.seasonal(table, "y", **options).tables["profiles"]
    return [rows["effect"].to_numpy() for _, rows in profiles.groupby("cycle", sort=False)]


def test_long_profile_excludes_nested_short_cycle():
    steps = np.arange(28 * 12)
    short_cycle = np.array([30.0, -10, -10, -10])
    long_cycle = 5 * np.sin(2 * np.pi * np.arange(28) / 28)
    y = np.random.default_rng(0).normal(100 + short_cycle[steps % 4] + long_cycle[steps % 28], 0.5)
    short_profile, long_profile = get_profiles(pd.DataFrame({"y": y}), period=[4, 28])
    np.testing.assert_allclose(short_profile, short_cycle, atol=1)
    np.testing.assert_allclose(long_profile, long_cycle, atol=1)


def test_short_opening_hours_do_not_create_weekday_effect():
    hours = pd.date_range("2024-01-01", periods=56 * 24, freq="h")
    hours = hours[(hours.hour >= 8) & (hours.hour < np.where(hours.day_of_week == 5, 13, 20))]
    y = np.random.default_rng(0).normal(np.where(hours.hour < 13, 60, 120), 1)
    daily_profile, weekly_profile = get_profiles(pd.DataFrame({"t": hours, "y": y}), period=[24, 168])
    np.testing.assert_allclose(daily_profile, [-35] * 5 + [25] * 7, atol=2)
    np.testing.assert_allclose(weekly_profile, 0, atol=2)
