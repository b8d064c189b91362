"""Stale and incomplete data at the end of a series."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_order_log(end_offset_days=0):
    """Return an order every 20 minutes in each of two shops, for the four weeks to `end_offset_days` after now."""
    times = pd.date_range(end=pd.Timestamp.now() + pd.Timedelta(days=end_offset_days), periods=2016, freq="20min")
    amounts = np.random.default_rng(0).normal(10, 1, 2 * len(times))
    return pd.DataFrame({"shop": np.repeat(["a", "b"], len(times)), "t": np.tile(times, 2), "amount": amounts})


def test_data_older_than_max_age_fails(cli, tmp_path):
    now = pd.Timestamp.now("Asia/Tokyo").floor("h").tz_localize(None)
    times = pd.date_range(now - pd.Timedelta(hours=124), periods=120, freq="h")
    pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(100, 2, 120)}).to_csv(
        tmp_path / "t.csv", index=False
    )
    flags = ["seasonal", "t.csv", "--target", "y", "--timezone", "Asia/Tokyo", "--fail-on-anomaly", "--format", "json"]
    assert 5 <= json.loads(cli(*flags, "--max-age", "7h")[0])["summary"]["age_hours"] < 7
    assert "Older than --max-age" in json.loads(cli(*flags, "--max-age", "4h", status=3)[0])["headline"]
    assert "must be a duration" in cli(*flags, "--max-age", "4", status=2)[1]


def test_max_age_flags_one_stale_series_in_event_log():
    options = {"by": "shop", "step": "hour", "aggregate": "count", "max_age": "2h", "direction": "up"}
    table = fuzzytx.seasonal(make_order_log()[:-12], check_last=1, **options).table
    assert table["shop"][table["status"] == "too old"].tolist() == ["b"]


def test_max_age_rejects_future_timestamps():
    with pytest.raises(fuzzytx.FuzzytxError, match="is in the future"):
        fuzzytx.seasonal(make_order_log(end_offset_days=2), "amount", by="shop", max_age="2h")


def test_day_with_trailing_blanks_is_checked_not_dropped_as_partial():
    orders = make_order_log().query("shop == 'a'")
    orders = orders[orders["t"] < orders["t"].max().normalize()]
    orders.loc[orders.index[-60:], "amount"] = np.nan
    assert not fuzzytx.seasonal(orders, "amount", step="day", aggregate="sum", check_last=1, fail_on_anomaly=True).ok


def make_planned_table(last_value_offset, last_row_offset):
    """Return daily rows with `promo` filled. The offsets of the last value and the last row are in days from today."""
    offsets = np.arange(-100, last_row_offset + 1)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": pd.Timestamp.now().normalize() + pd.to_timedelta(offsets, "D")})
    table["promo"] = (rng.random(len(table)) < 0.2).astype(float)
    table["y"] = np.where(offsets <= last_value_offset, rng.normal(100 + 30 * table["promo"], 2), np.nan)
    return table


def get_checked_statuses(table, **options):
    rows = fuzzytx.seasonal(table, "y", known="promo", check_last=1, jobs=1, **options).table
    return rows["status"][rows["checked"]].tolist()


def test_plan_rows_are_not_checked(caplog):
    assert get_checked_statuses(make_planned_table(-1, 10)) == ["ok"]
    assert "the last value" not in caplog.text
    assert get_checked_statuses(make_planned_table(-6, 10)) == ["ok"]
    assert "the last value of `y` is from" in caplog.text


def test_trailing_blanks_fail_unless_they_are_plan_rows():
    assert get_checked_statuses(make_planned_table(-3, -1)) == ["blank"]
    table = make_planned_table(-2, 10)
    assert get_checked_statuses(table.assign(promo=table["promo"].where(table["y"].notna()))) == ["blank"]


def test_plan_rows_do_not_hide_series_that_stopped():
    table = pd.concat([make_planned_table(-1, 10).assign(shop="a"), make_planned_table(-4, 10).assign(shop="b")])
    assert get_checked_statuses(table, by="shop") == ["ok", "blank"]


@pytest.mark.parametrize("flags", [[], ["--max-age", "1d"]])
def test_old_last_value_has_date_and_age_on_stderr(cli, tmp_path, flags):
    table = make_planned_table(-20, -20)
    table.to_csv(tmp_path / "t.csv", index=False)
    stderr = cli("seasonal", "t.csv", "--target", "y", "--check-last", "1", *flags)[1]
    assert re.search(f"is from {table['t'].iloc[-1]:%Y-%m-%d}, 2[01] days ago", stderr)


def test_last_month_is_not_reported_as_old(caplog):
    months = pd.date_range(end=pd.Timestamp.now().normalize(), periods=41, freq="MS")[:-1]
    fuzzytx.seasonal(pd.DataFrame({"t": months, "y": np.random.default_rng(0).normal(100, 2, 40)}), "y", check_last=1)
    assert "the last value" not in caplog.text
