"""Related tables: time and error beside the peers, and memory on large files.

    FUZZYTX_BENCH_PEER_PYTHON=.venv-featuretools/bin/python python -m benchmarks.related [peers] [large]

`benchmarks.related_peers` says how to make that environment.
"""

import resource
import sys

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks import related_peers
from benchmarks.customer_orders import generate_customer_orders
from benchmarks.generated_files import write_parquet_chunks
from benchmarks.measurement import (
    create_temporary_directory,
    measure_process,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.peer_process import call_in_peer_process

_OPTIONS = {"key": "customer", "as_of": "snapshot_date", "related_time": "order_date"}
_LARGE_CUSTOMER_COUNT = 200_000


def _predict_with_fuzzytx(customers: pd.DataFrame, orders: pd.DataFrame, train_row_count: int) -> pd.Series:
    related = {"orders": orders}
    model = fuzzytx.classify(customers[:train_row_count], "churn", related=related, jobs=1, **_OPTIONS).model
    return model.predict(customers[train_row_count:], related=related, jobs=1)["p_yes"]


def peers() -> None:
    print_header(
        "Aggregate, train and predict, on one thread", "Customers", "Orders", "Tool", "CPU seconds", "Log loss"
    )
    _predict_with_fuzzytx(*generate_customer_orders(np.random.default_rng(0), 500), 400)  # Loads the kernels.
    for customer_count, monthly_rate in [(4000, 5), (20_000, 2)]:
        customers, orders = generate_customer_orders(np.random.default_rng(0), customer_count, monthly_rate)
        arguments = customers, orders, customer_count * 3 // 4
        runs = {
            "fuzzytx": time_call(_predict_with_fuzzytx, *arguments),
            "Featuretools, LightGBM": call_in_peer_process(
                related_peers.run_lightgbm, related_peers.aggregate_with_featuretools, *arguments
            ),
            "DuckDB query, LightGBM": call_in_peer_process(
                related_peers.run_lightgbm, related_peers.aggregate_with_duckdb, *arguments
            ),
        }
        is_positive = customers["churn"][arguments[2] :] == "yes"
        for name, run in runs.items():
            log_loss = -np.log(np.where(is_positive, run.value, 1 - np.asarray(run.value))).mean()
            print_row(f"{customer_count:,}", f"{len(orders):,}", name, run.cpu_seconds, float(log_loss))


def _generate_large_orders(row_count: int, seed: int) -> pd.DataFrame:
    """Return orders in random order. A customer with a low number orders more often."""
    rng = np.random.default_rng(seed)
    order_dates = np.datetime64("2023-01-01", "s") + rng.integers(730 * 86_400, size=row_count)
    return pd.DataFrame(
        {
            "customer": (_LARGE_CUSTOMER_COUNT * rng.random(row_count) ** 1.5).astype(int),
            "order_date": order_dates,
            "amount": rng.lognormal(3.5, 0.7, row_count).round(2),
            "channel": rng.choice(["web", "app", "store"], row_count),
            "product_id": (5000 * rng.random(row_count) ** 3).astype(int),
        }
    )


def large() -> None:
    title = f"{_LARGE_CUSTOMER_COUNT:,} customers and a Parquet file of orders, on one thread"
    print_header(title, "Orders", "Command", "CPU seconds", "Peak MB")
    keys = np.arange(_LARGE_CUSTOMER_COUNT)
    churn = np.where(np.random.default_rng(0).random(len(keys)) < keys / len(keys), "yes", "no")
    with create_temporary_directory() as directory:
        main_path, orders_path, model_path = (directory / name for name in ("main.csv", "orders.parquet", "model"))
        pd.DataFrame({"customer": keys, "snapshot": "2024-12-01", "churn": churn}).to_csv(main_path, index=False)
        commands = {
            "classify": [
                main_path,
                "--target",
                "churn",
                "--key",
                "customer",
                "--as-of",
                "snapshot",
                "--model",
                model_path,
            ],
            "predict": [model_path, main_path],
        }
        for million_row_count in (10, 50):
            write_parquet_chunks(_generate_large_orders, orders_path, million_row_count)
            for name, arguments in commands.items():
                start_seconds = _get_child_cpu_seconds()
                usage = measure_process(
                    sys.executable, "-m", "fuzzytx", name, *arguments, "--related", orders_path, "--jobs", 1
                )
                print_row(f"{million_row_count}M", name, _get_child_cpu_seconds() - start_seconds, usage.peak_megabytes)


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    run_benchmarks(peers, large)
