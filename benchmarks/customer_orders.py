"""Generated customers and their orders. Running this module rewrites the two files in sample_data/."""

from pathlib import Path

import numpy as np
import pandas as pd

_START = np.datetime64("2023-01-01")
_HISTORY_DAYS = 730
_OUTCOME_DAYS = 90
_SNAPSHOT_DATES = np.array(["2024-03-01", "2024-06-01", "2024-09-01"], "M8[D]")
_CATEGORIES = np.array(["grocery", "home", "toys", "books", "garden"])
_SAMPLE_CUSTOMER_COUNT = 1000


def generate_customer_orders(
    rng: np.random.Generator, customer_count: int, monthly_rate: float = 0.8
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return customers with a `snapshot_date` and `churn`, and all their orders, the later ones included.

    A customer orders at a constant rate, of `monthly_rate` on average, until leaving. One with slow deliveries or on
    the basic plan leaves sooner. `churn` says that no order came in the 90 days from the snapshot.
    """
    first_days = rng.integers(0, 400, customer_count)
    delivery_days = rng.gamma(4, 1, customer_count)
    is_basic = rng.random(customer_count) < 0.6
    lifetimes = rng.exponential(1500 * np.exp(-0.3 * (delivery_days - 4) - 0.5 * is_basic))
    durations = np.minimum(lifetimes, _HISTORY_DAYS - first_days)
    order_counts = rng.poisson(rng.gamma(3, monthly_rate / 3 / 30, customer_count) * durations)
    owners = np.repeat(np.arange(customer_count), order_counts)
    order_dates = _START + (first_days[owners] + rng.random(len(owners)) * durations[owners]).astype(int)
    favorites = rng.integers(len(_CATEGORIES), size=customer_count)[owners]
    categories = np.where(rng.random(len(owners)) < 0.5, favorites, rng.integers(len(_CATEGORIES), size=len(owners)))
    orders = pd.DataFrame(
        {
            "customer": owners + 1001,
            "order_date": order_dates,
            "amount": rng.lognormal(rng.normal(3.5, 0.4, customer_count)[owners], 0.5).round(2),
            "category": _CATEGORIES[categories],
            "delivered": order_dates + rng.poisson(delivery_days[owners]),
        }
    )
    snapshot_dates = rng.choice(_SNAPSHOT_DATES, customer_count)
    days_after = (order_dates - snapshot_dates[owners]).astype(int)
    later_counts = np.bincount(owners[(days_after >= 0) & (days_after < _OUTCOME_DAYS)], minlength=customer_count)
    customers = pd.DataFrame(
        {
            "customer": np.arange(customer_count) + 1001,
            "region": rng.choice(["north", "south", "east", "west"], customer_count),
            "plan": np.where(is_basic, "basic", "plus"),
            "snapshot_date": snapshot_dates,
            "churn": np.where(later_counts, "no", "yes"),
        }
    )
    return customers, orders.sort_values("order_date", kind="stable", ignore_index=True)


def write_sample_files() -> None:
    """Write sample_data/customers.csv and sample_data/orders.csv."""
    customers, orders = generate_customer_orders(np.random.default_rng(0), _SAMPLE_CUSTOMER_COUNT)
    # An export on the last day cannot know of later deliveries.
    orders["delivered"] = orders["delivered"].where(orders["delivered"] <= orders["order_date"].max())
    for name, table in [("customers", customers), ("orders", orders)]:
        table.to_csv(Path(__file__).parent.parent / "sample_data" / f"{name}.csv", index=False)


if __name__ == "__main__":
    write_sample_files()
