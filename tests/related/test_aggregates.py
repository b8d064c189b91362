"""The values of the aggregates, against plain loops."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx import limits
from fuzzytx.related import distinct_counter, history, planning, sources


def compute_expected_aggregates(orders, cutoff):
    past = orders[orders["order_date"] < cutoff]
    ages = (cutoff - past["order_date"]).dt.days
    delays = (past["delivered"] - past["order_date"]).dt.days[past["delivered"] < cutoff]
    rate = past["order_date"].nunique() / ages.max()
    return {
        "count": len(past),
        "recency": ages.min(),
        "tenure": ages.max(),
        "count_30d": (ages <= 30).sum(),
        "active_rate": rate,
        "overdue": ages.min() * rate,
        "decayed_count_730d": (1 - ages / 730).sum(),
        "amount_sum": past["amount"].sum(),
        "amount_sum_180d": past["amount"][ages <= 180].sum(),
        "amount_mean_180d": past["amount"][ages <= 180].mean(),
        "amount_decayed_sum_730d": (past["amount"] * (1 - ages / 730)).sum(),
        "amount_min": past["amount"].min(),
        "amount_last": past["amount"][ages == ages.min()].mean(),
        "category_distinct": past["category"].nunique(),
        "category_gifts_count": (past["category"] == "gifts").sum(),
        "category_gifts_count_180d": (past["category"][ages <= 180] == "gifts").sum(),
        "category_toys_share": (past["category"] == "toys").mean(),
        "delivered_delay_mean": delays.mean(),
        "delivered_delay_max": delays.max(),
    }


def repeat_at_two_cutoffs(customers):
    return pd.concat([customers, customers.assign(snapshot_date=pd.Timestamp("2024-10-15"))], ignore_index=True)


def test_aggregates_equal_plain_loop_at_several_cutoffs(shop, compute_features):
    customers, orders = repeat_at_two_cutoffs(shop[0]), shop[1]
    orders = orders.assign(category=orders["category"].mask(orders.index % 15 == 0, "gifts"))
    features = compute_features(customers, orders)[::7]
    expected = pd.DataFrame(
        [
            compute_expected_aggregates(orders[orders["customer"] == customer], cutoff)
            for customer, cutoff in features[["customer", "snapshot_date"]].itertuples(index=False)
        ],
        features.index,
    ).add_prefix("orders.")
    assert (expected["orders.count"] == 0).any()
    pd.testing.assert_frame_equal(features[expected.columns], expected, check_dtype=False, rtol=1e-7)


def test_aggregates_are_identical_for_any_row_order_and_block_size(shop, compute_features, monkeypatch):
    customers = repeat_at_two_cutoffs(shop[0])
    expected = compute_features(customers)
    monkeypatch.setattr(sources, "BLOCK_ROW_COUNT", 500)
    monkeypatch.setattr(history, "BLOCK_ROW_COUNT", 300)
    monkeypatch.setattr(history, "_MAX_CACHE_BYTES", 0)
    monkeypatch.setattr(distinct_counter, "_MAX_BUFFERED_PAIRS", 700)
    actual = compute_features(customers, shop[1].sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_sampled_plan_still_aggregates_every_row(churn_result, compute_features, monkeypatch):
    monkeypatch.setattr(planning, "_MAX_SAMPLE_ROWS", 500)
    names = ["orders.count", "orders.amount_sum", "orders.category_toys_share"]
    pd.testing.assert_frame_equal(compute_features()[names], churn_result.features()[names])


def test_partitioned_files_give_same_aggregates_as_frame(shop, churn_result, compute_features, tmp_path):
    for k, (category, rows) in enumerate(shop[1].groupby("category")):
        directory = tmp_path / "orders" / f"category={category}"
        directory.mkdir(parents=True)
        fuzzytx.write_table(rows.drop(columns="category"), directory / ["part.csv", "part.parquet"][k % 2])
    for path in [tmp_path / "orders", tmp_path / "orders/*/part.*"]:
        pd.testing.assert_frame_equal(compute_features(related=path), churn_result.features(), check_exact=True)


def test_numeric_times_and_untimed_table(shop, compute_features, caplog):
    customers, orders = shop
    events = pd.DataFrame({"customer": orders["customer"], "day": orders["order_date"].dt.day_of_year})
    related = {"events": events, "cards": orders[["customer", "amount"]]}
    features = compute_features(related=related, related_time="day", as_of=100).set_index("customer")
    past = events[events["day"] < 100].groupby("customer")["day"]
    np.testing.assert_array_equal(features["events.recency"], 100 - past.max().reindex(customers["customer"]))
    assert features["cards.count"].sum() == len(orders)
    assert "every row of the related table 'cards' counts" in caplog.text


def test_times_in_different_zones_are_compared_as_instants(shop, churn_result, compute_features):
    customers, orders = shop
    customers = customers.assign(snapshot_date=customers["snapshot_date"].dt.tz_localize("UTC"))
    times = orders["order_date"].dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    features = compute_features(customers, orders.assign(order_date=times.astype(str)).drop(columns="delivered"))
    names = ["orders.count", "orders.recency"]
    pd.testing.assert_frame_equal(features[names], churn_result.features()[names])


def test_identifiers_and_addresses_give_no_values(shop, compute_features):
    orders = shop[1]
    row_numbers = np.arange(len(orders))
    extra = {"order_id": row_numbers, "store_id": row_numbers % 3, "agent": [f"a{k % 4}@b.com" for k in row_numbers]}
    names = " ".join(compute_features(shop[0], orders.assign(**extra)))
    assert "store_id_1_share" in names
    assert not any(part in names for part in ("order_id", "store_id_sum", "agent"))


def test_redundant_aggregates_are_removed(shop, compute_features):
    orders = shop[1]
    names = " ".join(compute_features(shop[0], orders.assign(cents=100 * orders["amount"], currency="EUR")))
    assert "amount_sum" in names
    assert not any(part in names for part in ("cents", "currency", "amount_count"))


def test_column_options_refer_to_related_columns(compute_features):
    assert not any("amount" in name for name in compute_features(ignore="region,orders.amount"))
    features = compute_features(inputs=["orders.recency", "orders.delivered"])
    assert {name.split("_")[0] for name in features.columns[2:]} == {"orders.recency", "orders.delivered"}
    with pytest.raises(fuzzytx.UsageError, match=r"did you mean 'orders\.amount'"):
        compute_features(ignore="orders.amout")


@pytest.mark.parametrize("name", ["RELATED_PAIRS", "AGGREGATE_CELLS"])
def test_limit_is_enforced(compute_features, monkeypatch, name):
    monkeypatch.setattr(limits, name, getattr(limits, name)._replace(maximum=100))
    with pytest.raises(fuzzytx.FuzzytxError, match="the limit is 100"):
        compute_features()


def test_lettered_code_among_numeric_ones_is_counted(shop, compute_features):
    orders = shop[1]
    codes = (orders.index % 7).astype(str).where(orders.index % 20 > 0, "C1")
    features = compute_features(shop[0], orders.assign(invoice_no=codes))
    assert features["orders.invoice_no_distinct"].max() == 8


def test_numeric_column_named_as_date_gets_notice(shop, compute_features, caplog):
    orders = shop[1][["customer"]].assign(order_date=shop[1]["order_date"].dt.year)
    compute_features(shop[0], orders, as_of=None, related_time=None)
    assert "'order_date' holds no dates, so every row counts" in caplog.text
