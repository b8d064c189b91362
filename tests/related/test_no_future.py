"""Nothing at or after a cutoff reaches the aggregates, the model or a prediction."""

import io

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.serialization.archive import write_model


def replace_future_rows(customers, orders, rng):
    """Return `orders` with other rows from each customer's cutoff on, and other later dates in the earlier rows."""
    cutoffs = customers.set_index("customer")["snapshot_date"]

    def draw_later_dates(keys):
        # Half are exactly at the cutoff.
        days = rng.integers(2, size=len(keys)) * rng.integers(10 ** rng.integers(1, 5), size=len(keys))
        return cutoffs[keys].to_numpy() + days.astype("m8[D]")

    past = orders[orders["order_date"] < cutoffs[orders["customer"]].to_numpy()]
    is_known = past["delivered"] < cutoffs[past["customer"]].to_numpy()
    later_dates = pd.Series(draw_later_dates(past["customer"]), past.index).mask(rng.random(len(past)) < 0.3)
    past = past.assign(delivered=past["delivered"].where(is_known, later_dates))
    keys = rng.choice(customers["customer"], rng.integers(1, 3 * len(orders)))
    future = pd.DataFrame(
        {
            "customer": keys,
            "order_date": draw_later_dates(keys),
            # Enough text to change the column's type, if it were inferred from these rows too.
            "amount": rng.choice(np.array([1e12, -0.001, "refunded", "007"], object), len(keys)),
            "category": rng.choice(["toys", "win-back", "closed"], len(keys)),
            "delivered": draw_later_dates(keys),
        }
    )
    return pd.concat([past, future]).sample(frac=1, random_state=rng)


def serialize_model(model):
    file = io.BytesIO()
    write_model(model, file)
    return file.getvalue()


@pytest.mark.parametrize("seed", range(6))
def test_future_changes_nothing(shop, churn_result, train_churn, tmp_path, seed):
    customers, orders = shop
    rewritten = replace_future_rows(customers, orders, np.random.default_rng(seed))
    if seed % 2:
        rewritten.to_csv(tmp_path / "orders.csv", index=False)
        rewritten = tmp_path / "orders.csv"
    result = train_churn(customers, rewritten)
    pd.testing.assert_frame_equal(result.features(), churn_result.features(), check_exact=True)
    assert serialize_model(result.model) == serialize_model(churn_result.model)
    pd.testing.assert_frame_equal(
        result.model.predict(customers, related={"orders": rewritten}),
        churn_result.model.predict(customers, related={"orders": orders}),
        check_exact=True,
    )


@pytest.mark.parametrize(("name", "related_time"), [("ship_date", "day"), ("shipped", "day,shipped")])
def test_later_numeric_date_is_missing(shop, compute_features, name, related_time):
    days = shop[1]["order_date"].dt.day_of_year
    later_days = days + shop[1].index % 40
    features = [
        compute_features(
            shop[0], shop[1][["customer"]].assign(day=days, **{name: values}), related_time=related_time, as_of=200
        )
        for values in (later_days, later_days.where(later_days < 200))
    ]
    assert features[0][f"orders.{name}_delay_max"].max() == 39
    pd.testing.assert_frame_equal(*features)


@pytest.mark.parametrize("options", [{}, {"group": "household"}])
def test_entity_at_several_cutoffs_stays_in_one_fold(shop, train_churn, options):
    customers = pd.concat([shop[0].assign(snapshot_date=date) for date in ("2024-03-01", "2024-06-01")])
    # The households change between the cutoffs.
    customers["household"] = customers["customer"] // 2 + 10_000 * (customers["snapshot_date"] > "2024-04")
    result = train_churn(customers, scores=True, ignore="household", max_terms=1, **options)
    scores = result.scores()
    assert list(scores) == [*customers, "prediction", "p_no", "p_yes", "fold"]
    for name in ["customer", *options.values()]:
        assert scores.groupby(name)["fold"].nunique().max() == 1
    assert not {"customer", "snapshot_date"} & set(result.summary["inputs"])


@pytest.mark.parametrize(
    ("change_orders", "options", "message"),
    [
        (None, {"as_of": None}, "as_of is required"),
        (None, {"as_of": "snapshot"}, "did you mean 'snapshot_date'"),
        (None, {"as_of": "region"}, "row 1: the cutoff 'region' has"),
        (None, {"as_of": "01/06/2024"}, "a date such as 2024-03-31"),
        (None, {"as_of": 60}, "holds dates, but as_of gives numbers"),
        (None, {"as_of": "2020-01-01"}, "no row precedes the cutoff"),
        (None, {"related_time": None}, "has dates in 'order_date', 'delivered'"),
        (None, {"related_time": "ordered"}, "which no related table has"),
        (None, {"related_time": "category"}, "row 1: the time 'category' has"),
        (lambda orders: orders[["customer", "amount"]], {"related_time": None}, "as_of cannot apply"),
        (lambda orders: orders[:0], {}, "has a header but no rows"),
        (lambda orders: orders.assign(order_date=None), {}, "holds no time"),
        (
            lambda orders: orders.assign(order_date=orders["order_date"].astype(str).mask(orders.index == 9, "soon")),
            {},
            "row 10: the time 'order_date' has 'soon'",
        ),
        (
            lambda orders: orders.assign(order_date=orders["order_date"].mask(orders.index == 9, "2099-12-31")),
            {"as_of": "latest"},
            "1 row dated up to 2099-12-31",
        ),
    ],
)
def test_unusable_time_is_clear_error(shop, train_churn, change_orders, options, message):
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        train_churn(shop[0], change_orders(shop[1]) if change_orders else shop[1], **options)


def test_row_without_time_is_left_out_with_notice(shop, churn_result, compute_features, caplog):
    features = compute_features(shop[0], pd.concat([shop[1], shop[1].head(3).assign(order_date=pd.NaT)]))
    pd.testing.assert_frame_equal(features, churn_result.features())
    assert "3 rows with no 'order_date' left out" in caplog.text
