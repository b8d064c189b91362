"""Claims of `outliers`: clean tables pass, and planted errors are found and blamed on the right cell."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import fuzzytx
from benchmarks.simulations.claims import Claim
from fuzzytx.core.arrays import FloatArray

type TableGenerator = Callable[[np.random.Generator, int], pd.DataFrame]


def draw_row_count(rng: np.random.Generator, low: int = 100, high: int = 3000) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_heavy_tailed(rng: np.random.Generator, count: int) -> FloatArray:
    match rng.choice(["t", "lognormal", "pareto", "laplace"]):
        case "t":
            return rng.standard_t(rng.uniform(2.5, 5), count)
        case "lognormal":
            return rng.lognormal(0, rng.uniform(0.7, 1.5), count)
        case "pareto":
            return rng.pareto(rng.uniform(1.5, 4), count)
    return rng.laplace(size=count)


def generate_light_tailed_table(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Normal and uniform columns, with a nonlinear effect, noise that grows, counts and a few missing cells."""
    a, b = rng.normal(size=count), rng.uniform(0, 10, count)
    group = rng.integers(4, size=count)
    noise = rng.uniform(0.05, 1) * rng.normal(size=count) * (1 + rng.choice([0, 0.5]) * b)
    y = 3 * a + 2 * np.sin(b) + group + rng.choice([0, 1]) * a**2 + noise
    table = pd.DataFrame({"a": a, "b": b, "group": np.array(list("pqrs"))[group], "y": y * 10 ** rng.uniform(-2, 4)})
    table["count"] = rng.poisson(np.exp(rng.uniform(-1, 3) + 0.5 * a))
    table.loc[rng.random(count) < rng.choice([0, 0.003, 0.1]), "a"] = np.nan
    return table


def generate_heavy_tailed_table(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Heavy tails in an input, in the noise, and in an unrelated column that is mostly zero."""
    x, normal = draw_heavy_tailed(rng, count), rng.normal(size=count)
    return pd.DataFrame(
        {
            "x": x,
            "normal": normal,
            "linear": 2 * x + rng.uniform(0.1, 1) * rng.normal(size=count),
            "noisy": 3 * normal + rng.uniform(0.2, 1) * draw_heavy_tailed(rng, count),
            "claim": (1000 * np.abs(draw_heavy_tailed(rng, count))).round(2)
            * (rng.random(count) < rng.choice([0.1, 1])),
        }
    )


def generate_label_table(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Labels that follow logistic models, weakly or strongly, and an exact hierarchy with rare levels."""
    x, z = rng.normal(size=(2, count))
    city = rng.zipf(1.5, count).clip(max=60)
    logits = rng.uniform(0.5, 3) * np.array([x, z, -x - z]) + rng.gumbel(size=(3, count))
    churn = expit(rng.uniform(1, 5) * x + (city % 2) + rng.uniform(-3, 0))
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "city": [f"city{code}" for code in city],
            "country": [f"country{code % 5}" for code in city],
            "plan": np.array(["basic", "plus", "pro"])[logits.argmax(axis=0)],
            "churn": np.where(rng.random(count) < churn, "yes", "no"),
        }
    )


def generate_order_table(rng: np.random.Generator, count: int) -> pd.DataFrame:
    """Order lines: a price and a weight by product, a total that is their exact product, and a product's category."""
    product_count = int(rng.integers(6, 25))
    product = rng.choice(product_count, count, p=softmax(rng.normal(0, 0.7, product_count)))
    quantity = 1 + rng.poisson(rng.uniform(2, 10), count)
    list_prices = 10 ** rng.uniform(1, 3) * rng.lognormal(0, 0.8, product_count)
    price = (list_prices[product] * rng.lognormal(0, rng.uniform(0.03, 0.12), count)).round(2)
    weight = rng.lognormal(0, 0.8, product_count)[product] * quantity * rng.lognormal(0, 0.08, count)
    return pd.DataFrame(
        {
            "product": [f"product{code}" for code in product],
            "category": [f"category{code % 4}" for code in product],
            "quantity": quantity.astype(float),
            "price": price,
            "total": (price * quantity).round(2),
            "weight": weight.round(2),
        }
    )


def fails_clean_table(generate_table: TableGenerator) -> Callable[[np.random.Generator], bool]:
    return lambda rng: not fuzzytx.outliers(generate_table(rng, draw_row_count(rng)), fail_on_anomaly=True, jobs=1).ok


def plant_error(rng: np.random.Generator, table: pd.DataFrame, row: int, kind: str) -> list[str]:
    """Make one error of `kind` in a row of an order table, and return the columns that it changed."""
    if kind == "unit":
        name = str(rng.choice(["price", "total", "weight"]))
        table.loc[row, name] *= rng.choice([0.01, 0.1, 10, 100, 1000])
        return [name]
    if kind == "swap":
        names = ["total", str(rng.choice(["quantity", "weight"]))]
        table.at[row, names[0]], table.at[row, names[1]] = table.at[row, names[1]], table.at[row, names[0]]
        return names
    table.loc[row, "category"] = rng.choice(table.loc[table["category"] != table.at[row, "category"], "category"])
    return ["category"]


def measure_precision(kind: str) -> Callable[[np.random.Generator], float]:
    """Return a case in which up to 2% of the rows have an error. It gives the planted share of the k worst cells."""

    def simulate_case(rng: np.random.Generator) -> float:
        table = generate_order_table(rng, draw_row_count(rng, 500, 3000))
        rows = rng.choice(len(table), max(1, int(rng.uniform(0, 0.02) * len(table))), replace=False)
        planted = {(row, name) for row in rows.tolist() for name in plant_error(rng, table, row, kind)}
        cells = fuzzytx.outliers(table, top=len(planted), jobs=1).table
        return len(planted.intersection(zip(cells["row"], cells["column"], strict=True))) / len(planted)

    return simulate_case


def fails_single_error(rng: np.random.Generator) -> bool:
    table = generate_order_table(rng, draw_row_count(rng, 500, 3000))
    plant_error(rng, table, 0, str(rng.choice(["unit", "swap", "label"])))
    result = fuzzytx.outliers(table, fail_on_anomaly=True, jobs=1)
    return not result.ok and result.table["row"].iloc[0] == 0


def measure_range_coverage(rng: np.random.Generator) -> float:
    """Return how often the range in the reason holds the value that a unit slip replaced."""
    table = generate_order_table(rng, draw_row_count(rng, 1500, 3000))
    original_weights = table["weight"].copy()
    table.loc[:24, "weight"] *= 1000
    cells = fuzzytx.outliers(table, "weight", top=25, jobs=1).table.set_index("row")
    bounds = cells["reason"].str.replace(",", "").str.extract(r"have ([\d.]+) to ([\d.]+)").astype(float)
    return float(original_weights[cells.index].between(bounds[0], bounds[1]).mean())


_CLEAN_TABLES = {
    "light_tailed": ("with light tails", generate_light_tailed_table),
    "heavy_tailed": ("with heavy tails", generate_heavy_tailed_table),
    "labels": ("of labels", generate_label_table),
    "orders": ("of orders, with an exact product", generate_order_table),
}
CLAIMS = [
    *(
        Claim(
            f"outliers_clean_{name}",
            f"`outliers --fail-on-anomaly` fails a clean table {description}",
            fails_clean_table(generate_table),
            maximum=0.05,
            test_seed_count=2,
        )
        for name, (description, generate_table) in _CLEAN_TABLES.items()
    ),
    *(
        Claim(
            f"outliers_planted_{kind}",
            f"Share of the k worst cells that are the k planted {description}",
            measure_precision(kind),
            statistic="mean",
            minimum=0.8,
            test_seed_count=1,
        )
        for kind, description in [("unit", "unit slips"), ("swap", "swapped cells"), ("label", "wrong labels")]
    ),
    Claim(
        "outliers_single_error",
        "One wrong row fails the check, and is listed first",
        fails_single_error,
        minimum=0.9,
        test_seed_count=2,
    ),
    Claim(
        "outliers_range_coverage",
        "The 90% range in a reason holds the true value",
        measure_range_coverage,
        statistic="mean",
        minimum=0.85,
        maximum=0.95,
        test_seed_count=3,
    ),
]
