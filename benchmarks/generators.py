"""Seeded generators of synthetic tables and series."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray, IntArray

_NETWORK_WEIGHTS = np.random.default_rng(11).normal(size=(6, 20))
_SHOP_COUNT = 20_000

TARGET_FUNCTIONS: dict[str, Callable[[FloatArray], Any]] = {
    "Friedman": lambda x: 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4],
    "steps": lambda x: 2 * (x[3] > 0.71) + 3 * (x[7] < 0.33) * (x[9] > 0.52) + np.floor(4 * x[11]),
    "kinks": lambda x: 5 * np.abs(x[2] - 0.62) + 6 * np.minimum(x[5], x[8]) + 7 * np.maximum(x[13] - 0.4, 0) * x[1],
    "waves": lambda x: np.sin(9 * x[0]) * np.cos(7 * x[4]) + sum(np.sin(3 * row + j) for j, row in enumerate(x[8:])),
    "dense network": lambda x: 2 * np.tanh(_NETWORK_WEIGHTS @ (x[:20] - 0.5)).sum(axis=0),
}
"""Each maps features of shape (columns, rows) to the expected target."""


def generate_numeric_table(
    row_count: int, column_count: int = 20, *, function_name: str = "Friedman", class_count: int = 0, seed: int = 0
) -> pd.DataFrame:
    """Return uniform features x0, x1, ... and a target y with unit noise, binned by quantile if `class_count` > 0."""
    rng = np.random.default_rng(seed)
    values = np.empty((column_count + 1, row_count))
    rng.random(out=values)
    values[-1] = TARGET_FUNCTIONS[function_name](values[:-1]) + rng.normal(size=row_count)
    table = pd.DataFrame(values.T, columns=[*(f"x{j}" for j in range(column_count)), "y"], copy=False)
    return table.assign(y=pd.qcut(table["y"], class_count, labels=False)) if class_count else table


def generate_seasonal_series(
    series_count: int, step_count: int, period: int = 12, frequency: str = "MS"
) -> pd.DataFrame:
    """Return geometric random walks with multiplicative seasonality, in long format: `id`, `time`, `y`."""
    rng = np.random.default_rng(0)
    shape = (series_count, step_count)
    levels = 100 * np.exp(rng.normal(0, 0.2 / step_count**0.5, shape).cumsum(axis=1))
    seasonal_factors = 1 + 0.2 * np.sin(2 * np.pi * (np.arange(step_count) / period + rng.random((series_count, 1))))
    y = levels * seasonal_factors + rng.normal(0, 3, shape)
    times = pd.date_range("2000-01-01", periods=step_count, freq=frequency, unit="us")
    series_ids = np.arange(series_count).repeat(step_count)
    return pd.DataFrame({"id": series_ids, "time": np.tile(times, series_count), "y": y.ravel()})


def generate_order_lines(line_count: int, product_count: int) -> pd.DataFrame:
    """Return about `line_count` lines. Popularity is Zipfian, and products 1000 to 1049 each imply that plus 1000."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(10, product_count + 10)
    order_ids = np.arange(line_count // 6).repeat(rng.geometric(1 / 6, line_count // 6))
    products = rng.choice(product_count, len(order_ids), p=popularity / popularity.sum())
    has_consequent = (products >= 1000) & (products < 1050) & (rng.random(len(products)) < 0.6)
    order_ids = np.append(order_ids, order_ids[has_consequent])
    products = np.append(products, products[has_consequent] + 1000)
    return pd.DataFrame({"order": order_ids, "product": "p" + pd.Series(products).astype(str)})


def generate_shop_sales(shop_count: int, day_count: int, horizon: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return daily sales that depend on the weekday, a promotion and a price, and the future rows without sales."""
    rng = np.random.default_rng(0)
    shape = (shop_count, day_count + horizon)
    dates = pd.date_range("2021-01-01", periods=shape[1])
    columns: dict[str, Any] = {
        "unique_id": np.broadcast_to(np.arange(shop_count)[:, None], shape),
        "ds": np.broadcast_to(dates, shape),
        "promo": (rng.random(shape) < 0.2).astype(int),
        "price": rng.uniform(4, 6, shape),
    }
    base_rates = rng.uniform(5, 50, (shop_count, 1)) * (1 + 0.3 * (dates.day_of_week > 4))
    sales = rng.poisson(base_rates * (1 + 0.4 * columns["promo"]) * (1.5 - columns["price"] / 10)).astype(float)
    history = pd.DataFrame({name: values[:, :day_count].ravel() for name, values in (columns | {"y": sales}).items()})
    return history, pd.DataFrame({name: values[:, day_count:].ravel() for name, values in columns.items()})


def generate_access_requests(row_count: int = 30_000) -> pd.DataFrame:
    """Return five high-cardinality categorical features, and a class that depends mostly on pairs of them."""
    rng = np.random.default_rng(0)

    def sample_codes(category_count: int) -> IntArray:
        return (category_count * rng.random(row_count) ** 3).astype(int)

    manager = sample_codes(4000)
    department = np.where(rng.random(row_count) < 0.8, manager % 400, sample_codes(400))
    resource = np.where(rng.random(row_count) < 0.6, (department * 17 + sample_codes(12)) % 7000, sample_codes(7000))
    title = (manager * 7 + sample_codes(6)) % 300
    site = sample_codes(60)
    columns = {"manager": manager, "department": department, "resource": resource, "title": title, "site": site}
    terms = [manager, department, resource, resource * 400 + department, title * 400 + department, site * 300 + title]
    effects = [rng.normal(size=row_count)[np.unique(codes, return_inverse=True)[1]] for codes in terms]
    log_odds = 4 + np.array([0.5, 0.5, 0.5, 2, 2, 1.5]) @ effects
    table = pd.DataFrame(columns).map("c{}".format)
    table["class"] = np.where(log_odds > rng.logistic(size=row_count), "yes", "no")
    return table


def generate_survey(row_count: int = 40_000) -> pd.DataFrame:
    """Return 20 ratings from 1 to 5, and a class that depends on different ratings in each of 4 segments."""
    rng = np.random.default_rng(0)
    segments = rng.integers(4, size=row_count)
    latent_factors = rng.normal(size=(5, row_count))
    ratings = np.rint(3.2 + 0.8 * latent_factors.repeat(4, axis=0) + rng.normal(size=(20, row_count))).clip(1, 5)
    # Straight-lining, which is giving one answer throughout a section, is itself predictive.
    is_straight_lined = rng.random((5, row_count)) < 0.3
    ratings = np.where(is_straight_lined.repeat(4, axis=0), ratings[::4].repeat(4, axis=0), ratings)
    segment_scores = [
        2 * (ratings[:3].min(axis=0) >= 3) + 2 * (ratings[8] == 5) - 2 * is_straight_lined[1],
        3 * (ratings[4] >= 4) * (ratings[12] >= 3) - 2 * (ratings[17] == 1) + is_straight_lined[0],
        ratings[8:12].max(axis=0) - 3 + 2 * (ratings[0] == ratings[1]) * (ratings[16] > 2),
        4 * ((ratings[[2, 6, 10, 14, 18]] >= 4).sum(axis=0) >= 3) - 2 * (ratings[5] == 3),
    ]
    table = pd.DataFrame(ratings.T.astype(int)).add_prefix("q").assign(kind=np.array([*"abcd"])[segments])
    table["class"] = np.where(2 * np.choose(segments, segment_scores) - 2 > rng.logistic(size=row_count), "yes", "no")
    return table


def generate_rule_table(row_count: int = 30_000, column_count: int = 60) -> pd.DataFrame:
    """Return uniform features, and a class that is the union of 5 rules of 4 or 5 conditions, with 2% label noise."""
    rng = np.random.default_rng(0)
    x = rng.random((column_count, row_count))
    is_covered = np.zeros(row_count, bool)
    for condition_count in (4, 4, 5, 5, 5):
        signs = rng.choice([-1, 1], (condition_count, 1))
        features = x[rng.choice(column_count, condition_count, replace=False)]
        thresholds = rng.uniform(-0.2, 0.1, (condition_count, 1))
        is_covered |= (signs * (features - 0.5) > thresholds).all(axis=0)
    table = pd.DataFrame(x.T).add_prefix("x")
    table["class"] = np.where(is_covered ^ (rng.random(row_count) < 0.02), "yes", "no")
    return table


def generate_customer_table(row_count: int, seed: int) -> pd.DataFrame:
    """Return a noisy regression table with 20,000 shops and missing values. `seed` does not change the true effects."""
    effect_rng = np.random.default_rng(5)
    shop_effects = effect_rng.normal(0, 0.6, _SHOP_COUNT)
    segment_slopes = effect_rng.normal(size=12)
    rng = np.random.default_rng(seed)
    x = rng.random((8, row_count))
    shops = (_SHOP_COUNT * rng.random(row_count) ** 2).astype(int)
    segments = rng.integers(12, size=row_count)
    mean = shop_effects[shops] + segment_slopes[segments] * x[0] + np.sin(5 * x[1] * x[2])
    mean += 1.5 * (x[3] > 0.6) * (x[4] < 0.5) * (segments % 3 == 0) * (x[5] > 0.3)
    table = pd.DataFrame(x.T).add_prefix("x")
    return table.assign(
        x6=np.where(x[6] < 0.1, np.nan, x[6]),
        shop=pd.Categorical.from_codes(shops, pd.Index([f"s{shop}" for shop in range(_SHOP_COUNT)])),
        kind="k" + pd.Series(segments).astype(str),
        y=mean + 1.5 * rng.normal(size=row_count),
    )
