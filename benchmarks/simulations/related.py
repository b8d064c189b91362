"""Claims about models of related tables: `found`, the held-out score, and the importance of each related column."""

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.customer_orders import generate_customer_orders
from benchmarks.simulations.claims import Claim
from benchmarks.simulations.validation import draw_labels, draw_row_count
from fuzzytx.result.result import Result

type Generator = np.random.Generator

_FRESH_CUSTOMER_COUNT = 4000
_EFFECT_STANDARD_ERRORS = 5


def draw_shop(rng: Generator, low: int = 150, high: int = 800) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """Return customers, their orders, and the mean number that one places in a month."""
    monthly_rate = 10 ** rng.uniform(-1, 0.2)
    customers, orders = generate_customer_orders(rng, draw_row_count(rng, low, high), monthly_rate)
    return customers, orders, monthly_rate


def fit_shop(customers: pd.DataFrame, orders: pd.DataFrame) -> Result:
    command = fuzzytx.dependency if pd.api.types.is_numeric_dtype(customers["churn"]) else fuzzytx.classify
    options = {"key": "customer", "as_of": "snapshot_date", "related_time": "order_date"}
    return command(customers, "churn", related={"orders": orders}, jobs=1, **options)


def is_null_found(rng: Generator) -> bool:
    """The label is random, but decides the orders after the cutoff. Half of the cases repeat each customer."""
    customers, orders, _ = draw_shop(rng, high=400)
    customers["churn"] = draw_labels(rng, np.full(len(customers), rng.uniform(0.2, 0.8)))
    owners = customers.set_index("customer").loc[orders["customer"]].set_axis(orders.index)
    orders = orders[(orders["order_date"] < owners["snapshot_date"]) | (owners["churn"] == "no")]
    if rng.random() < 0.5:
        earlier = customers.assign(snapshot_date=customers["snapshot_date"] - pd.Timedelta(days=rng.integers(1, 30)))
        customers = pd.concat([customers, earlier])
    return fit_shop(customers, orders).ok


def is_effect_found(rng: Generator) -> bool:
    """The target rises with a customer's past spending, by five standard errors."""
    customers, orders, _ = draw_shop(rng)
    cutoffs = orders["customer"].map(customers.set_index("customer")["snapshot_date"])
    totals = orders["amount"].where(orders["order_date"] < cutoffs).groupby(orders["customer"]).sum()
    signal = np.sqrt(customers["customer"].map(totals).fillna(0))
    slope = _EFFECT_STANDARD_ERRORS / np.sqrt(len(customers)) / signal.std()
    customers["churn"] = (slope * signal + rng.normal(size=len(customers))) * 10 ** rng.uniform(-2, 4)
    return fit_shop(customers, orders).ok


def compute_auc_gap(rng: Generator) -> float:
    """Return the reported AUC minus that of the saved model on fresh customers."""
    customers, orders, monthly_rate = draw_shop(rng, 400, 1200)
    result = fit_shop(customers, orders)
    fresh_customers, fresh_orders = generate_customer_orders(rng, _FRESH_CUSTOMER_COUNT, monthly_rate)
    fresh_result = fuzzytx.predict(result, fresh_customers, related={"orders": fresh_orders}, jobs=1)
    return float(result.summary["auc"] - fresh_result.summary["auc"])


def compute_noise_importance(rng: Generator) -> float:
    """Return the importance of the orders' category, which has no effect."""
    customers, orders, _ = draw_shop(rng, 400, 1200)
    related = fit_shop(customers, orders).tables.get("related")
    return 0.0 if related is None else float(related["importance"][related["column"] == "category"].sum())


CLAIMS = [
    Claim(
        "related_null_found", "`found` when only orders after the cutoff follow the label", is_null_found, maximum=0.05
    ),
    Claim(
        "related_effect_found", "`found` when past spending is 5 standard errors strong", is_effect_found, minimum=0.9
    ),
    Claim(
        "related_auc_gap",
        "Held-out AUC minus the AUC on fresh customers, with a related table",
        compute_auc_gap,
        statistic="mean",
        minimum=-0.02,
        maximum=0.02,
    ),
    Claim(
        "related_noise_importance",
        "Importance of a related label that has no effect",
        compute_noise_importance,
        statistic="mean",
        maximum=0.15,
    ),
]
