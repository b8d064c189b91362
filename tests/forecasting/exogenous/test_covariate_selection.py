"""Columns with future values are used or refused; notes, identifiers and attributes are neither."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.exogenous.options import ExogenousOptions
from fuzzytx.forecasting.preparation import SeriesColumnRoles, prepare_series
from fuzzytx.timeseries.indexed_rows import ResampleOptions

HORIZON = 7


@pytest.fixture
def table():
    """Three shops, with 140 days to 2024-05-19 and 7 future days. A promotion adds half to the units."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=140 + HORIZON)
    table = pd.MultiIndex.from_product([list("abc"), days], names=["shop", "day"]).to_frame(index=False)
    table["promo"] = (rng.random(len(table)) < 0.2) * 1.0
    units = rng.poisson(100 * (1 + table["promo"] / 2))
    return table.assign(units=np.where(table["day"] <= "2024-05-19", units, np.nan))


def prepare_covariates(table, horizon=HORIZON, step=None, **options):
    resample_options = ResampleOptions(step, "sum" if step else None)
    roles = SeriesColumnRoles("units", "day", "shop")
    return prepare_series(table, roles, resample_options, None, ExogenousOptions(**options), horizon).covariates


def list_covariates(table, **options):
    return list(prepare_covariates(table, **options).column_types)


def split_future(table):
    is_future = table["units"].isna()
    return table[~is_future], table[is_future].drop(columns="units")


@pytest.fixture(params=["rows", "future"])
def select_columns(request):
    """`list_covariates`, with the future rows in the table or in a table of their own."""

    def select_with_future_table(table, **options):
        history, future = split_future(table)
        return list_covariates(history, future=future, **options)

    return list_covariates if request.param == "rows" else select_with_future_table


@pytest.mark.parametrize(
    ("blank_rows", "location"),
    [
        ("shop == 'b' and day.dt.day_of_year == 143", "2024-05-22 for shop = 'b'"),
        ("day > '2024-05-21'", "2024-05-22 for shop = 'a'"),
        ("shop != 'a' and day > '2024-05-19'", "2024-05-20 for shop = 'b'"),
    ],
)
@pytest.mark.parametrize("labels", [{}, {0: "none", 1: "tv"}], ids=["number", "text"])
def test_partly_filled_column_raises(table, select_columns, blank_rows, location, labels):
    table["promo"] = table["promo"].replace(labels).mask(table.eval(blank_rows))
    with pytest.raises(fuzzytx.FuzzytxError, match=f"'promo' has no value at {location}"):
        select_columns(table)


def test_hint_names_the_longest_covered_horizon(table):
    with pytest.raises(fuzzytx.FuzzytxError, match="horizon=7"):
        list_covariates(table, horizon=9)


@pytest.mark.parametrize("marker", [1, "tv"])
def test_event_column_with_blanks_for_no_event_raises(table, marker):
    with pytest.raises(fuzzytx.FuzzytxError, match="'promo' has no value"):
        list_covariates(table.assign(promo=table["promo"].map({1: marker})))


def test_series_that_ends_early_needs_a_complete_plan_or_none(table):
    is_late = (table["shop"] == "b") & (table["day"] > "2024-05-17")
    assert list_covariates(table[~is_late]) == ["promo"]
    table["units"] = table["units"].mask(is_late)
    with pytest.raises(fuzzytx.FuzzytxError, match="2024-05-23 for shop = 'b'"):
        list_covariates(table[~(is_late & (table["day"] == "2024-05-23"))])
    assert list_covariates(table[~(is_late & (table["day"] > "2024-05-25"))]) == ["promo"]


def test_blank_targets_before_the_end_of_another_series_are_no_plan(table):
    table = table.query("shop < 'c' and day <= '2024-05-19'")
    assert (
        list_covariates(table.assign(units=table["units"].mask(table.eval("shop == 'a' and day > '2024-05-16'")))) == []
    )


def test_uninformative_columns_are_neither_used_nor_refused(table, select_columns):
    is_past = table["units"].notna()
    is_partial = table["day"] < "2024-05-23"
    table = table.assign(
        row_id=pd.Series(np.arange(len(table)) + 1).where(is_partial),
        reference=[f"R{index}" for index in range(len(table))],
        note=np.where(table.index % 11 == 0, "checked", None),
        comment=np.where(is_past, None, "draft"),
        author=np.where(is_past, np.where(table.index % 2, "kim", "lee"), np.where(is_partial, "planner", None)),
        region=table["shop"].map({"a": "x", "b": "x", "c": "y"}).where(is_partial),
        visitors=table["units"] * 3,
    )
    assert select_columns(table) == ["promo"]


def test_closed_weekday_needs_no_value(table, select_columns):
    is_sunday = table["day"].dt.day_of_week == 6
    assert select_columns(table[~is_sunday], horizon=6) == ["promo"]
    table = table.assign(units=table["units"] * ~is_sunday, promo=table["promo"].mask(is_sunday))
    assert select_columns(table) == ["promo"]


@pytest.mark.parametrize(
    "formula",
    [
        "sold * price",
        "sold * price * (day.dt.day > 3)",
        "sold * 2 - 1000 * (sold == 0)",
        "price * (sold > 0)",
        "(price - 4.7) * (sold > 0)",
        "price.where(sold > 0, 999)",
    ],
)
def test_placeholder_throughout_the_horizon_raises_unless_named(table, select_columns, formula):
    if "day" in formula:
        table["units"] *= table["day"].dt.day > 3
    inputs = table.assign(sold=table["units"].fillna(0), price=np.random.default_rng(1).uniform(4.8, 5, len(table)))
    table["amount"] = inputs.eval(formula)
    with pytest.raises(fuzzytx.FuzzytxError, match=r"'amount' is \S+ at every forecast step, from 2024-05-20"):
        select_columns(table)
    assert select_columns(table, known="amount") == ["amount"]


def test_plausible_constant_plans_are_used(table, select_columns):
    is_past = table["units"].notna()
    discounts = np.random.default_rng(1).uniform(0, 0.3, len(table)) * is_past
    table = table.assign(
        promo=table["promo"] * is_past,
        is_open=is_past * 1,
        discount=discounts,
        units=table["units"] * (1 + 5 * discounts),
        price=np.where(is_past, 10 + table["day"].dt.month // 2, 13),
    )
    assert select_columns(table) == ["promo", "is_open", "discount", "price"]


def test_zero_at_steps_that_are_always_idle_is_used(table):
    units = table["units"] * (table["day"].dt.day_of_week != 0)
    assert "visitors" in list_covariates(table.assign(units=units, visitors=3 * units.fillna(0)), horizon=1)


@pytest.mark.parametrize("labels", [{}, {0: "none", 1: "tv"}], ids=["number", "text"])
def test_future_column_without_history_raises_unless_others_are_named(table, labels):
    history, future = split_future(table.assign(promo=table["promo"].replace(labels)))
    with pytest.raises(fuzzytx.FuzzytxError, match=r"(?s)'promos' of future matches no.*did you mean 'promo'"):
        list_covariates(history, future=future.rename(columns={"promo": "promos"}))
    future = future.assign(advert=future["promo"])
    with pytest.raises(fuzzytx.FuzzytxError, match="'advert'"):
        list_covariates(history, future=future)
    assert list_covariates(history, future=future, known="promo") == ["promo"]


def test_notes_and_identifiers_of_the_future_table_get_a_notice(table, caplog):
    history, future = split_future(table)
    future = future.assign(note="draft", plan_id=np.arange(len(future)), saved="2024-05-01", blank=np.nan)
    assert list_covariates(history, future=future) == ["promo"]
    assert "no such column: note, plan_id, saved, blank" in caplog.text


def test_future_table_for_other_dates_raises(table):
    history, _ = split_future(table)
    with pytest.raises(fuzzytx.FuzzytxError, match="'promo' has no value at 2024-05-20"):
        list_covariates(history, future=history.drop(columns="units"))


def test_future_table_and_future_rows_both_supply_columns(table):
    table["price"] = np.arange(len(table)) % 5 + 4.0
    assert list_covariates(
        table.assign(promo=table["promo"] + 0 * table["units"]), future=split_future(table)[1].drop(columns="price")
    ) == ["promo", "price"]


def test_third_value_of_a_binary_column_is_not_rounded(table):
    history, future = split_future(table)
    assert (prepare_covariates(history, future=future.assign(promo=0.25)).future_values == 0.25).all()


def test_plan_after_a_partial_last_step_is_used(table):
    table["units"] = table["units"].where(table["day"] < "2024-05-16")
    assert list_covariates(table, horizon=2, step="week") == ["promo"]


def test_history_too_short_for_its_inputs_raises(table, caplog):
    table = table[table["day"] > "2024-05-11"]
    with pytest.raises(fuzzytx.FuzzytxError, match="8 steps is too short to learn the effect of 'promo'"):
        fuzzytx.forecast(table, "units", HORIZON, by="shop")
    history = table.dropna()
    with pytest.raises(fuzzytx.FuzzytxError, match="too short to learn the effect of the holidays"):
        fuzzytx.forecast(history, "units", 8, by="shop", holidays="US")
    assert "too short" not in caplog.text
    assert fuzzytx.forecast(history, "units", 7, by="shop", holidays="US").ok
    assert caplog.text.count("too short to learn effects") == 1
    fuzzytx.seasonal(history, "units", by="shop", holidays="US")
    assert caplog.text.count("too short to learn effects") == 2


def test_status_marks_a_series_that_is_fitted_without_its_plan(table):
    new_product = table.query("shop == 'a' and day > '2024-05-09'").assign(promo=np.arange(17) % 2)
    new_product["units"] = 0 * new_product["units"] + 9 * new_product["promo"]
    forecasts = fuzzytx.forecast(pd.concat([table, new_product.assign(shop="d")]), "units", 2, by="shop").table
    assert forecasts["status"].tolist()[:6] == ["ok"] * 6
    assert set(forecasts["status"][6:]) == {"too short for effects"}


def test_named_date_column_raises(table):
    with pytest.raises(fuzzytx.UsageError, match="known takes numbers or labels; got the dates 'due'"):
        list_covariates(table.assign(due=table["day"]), known="promo,due")


def test_flag_that_varies_within_a_step_becomes_its_share_of_the_rows(table):
    expected = table[table["units"].isna()].groupby("shop")["promo"].mean().to_numpy()
    assert ((expected > 0) & (expected < 1)).any()
    assert prepare_covariates(table, horizon=1, step="week").future_values[0, 0] == pytest.approx(expected)


def test_flag_stays_binary_if_the_plan_has_one_row_per_step(table):
    history, future = split_future(table)
    weekly_plan = future[future["day"] == "2024-05-20"].assign(promo=1)
    assert prepare_covariates(history, horizon=1, step="week", future=weekly_plan).binary_values == ((0, 1),)


def test_flag_that_is_constant_within_each_step_stays_binary(table):
    table["promo"] = (table["day"].dt.isocalendar().week % 3 == 0) * 1.0
    assert prepare_covariates(table, horizon=1, step="week").binary_values == ((0, 1),)


def test_flag_with_the_same_share_in_every_step_stays_binary(table):
    table["promo"] = (table["day"].dt.day_of_week > 4) * 1.0
    assert prepare_covariates(table, horizon=1, step="week").binary_values == ((0, 1),)
