"""Every command and method, through the command line and the Python API, at two sizes."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import fuzzytx
from benchmarks import generators
from benchmarks.measurement import (
    FUZZYTX_EXECUTABLE,
    ProcessUsage,
    create_temporary_directory,
    measure_process,
    measure_python_process,
    measure_seconds,
    print_header,
    print_row,
    run_benchmarks,
)
from benchmarks.table_models import get_model

_ROW_COUNTS = (100_000, 1_000_000)
# From this size, an API call is timed only once.
_MIN_SINGLE_RUN_ROW_COUNT = 500_000
_GRID_INPUTS = {"inputs": "x0,x1,x3"}
_UNLABELED_OPTIONS = ("target", "by", "horizon", "inputs", "alpha", "nodes", "period", "item")
# Each is a command, the name of its input table, and its options.
_CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("inspect", "numbers", {}),
    ("dependency", "numbers", {"target": "y"}),
    ("dependency", "numbers", {"target": "y", "weight": "x11", "loss": "absolute"}),
    ("dependency", "numbers", {"target": "y", "increasing": "x3"}),
    ("dependency", "wide", {"target": "y"}),
    ("dependency", "numbers", {}),
    ("dependency", "numbers", {"target": "y", "method": "grid", **_GRID_INPUTS}),
    ("dependency", "numbers", {"target": "y", "method": "fad", "alpha": 0.6, **_GRID_INPUTS}),
    ("classify", "classes", {"target": "y"}),
    ("classify", "classes", {"target": "y", "method": "grid", **_GRID_INPUTS}),
    ("classify", "classes", {"target": "y", "method": "mfc", "nodes": 7, **_GRID_INPUTS}),
    ("mfad", "numbers", {"target": "y"}),
    ("mfad", "numbers", {"target": "y", "method": "subsets", "alpha": 0.6, **_GRID_INPUTS}),
    ("mfad", "numbers", {"target": "y", "method": "boosted"}),
    ("rules", "numbers", {"target": "y"}),
    ("rules", "numbers", {}),
    ("rules", "orders", {"basket": "order", "item": "product"}),
    ("rules", "numbers", {"target": "y", "method": "grid", **_GRID_INPUTS}),
    ("forecast", "panel", {"target": "y", "by": "id", "horizon": 12}),
    ("forecast", "panel", {"target": "y", "by": "id", "horizon": 12, "backtest": 3}),
    ("forecast", "panel", {"target": "y", "by": "id", "horizon": 12, "totals": True}),
    ("forecast", "panel", {"target": "y", "by": "id", "horizon": 12, "cumulative": True}),
    ("forecast", "shops", {"target": "y", "by": "unique_id", "horizon": 14, "holidays": "US", "explain": True}),
    ("forecast", "long", {"target": "y", "horizon": 48}),
    ("forecast", "long", {"target": "y", "horizon": 48, "method": "trend"}),
    ("forecast", "long", {"target": "y", "horizon": 48, "method": "lags"}),
    ("seasonal", "panel", {"target": "y", "by": "id"}),
    ("seasonal", "panel", {"target": "y", "by": "id", "check_last": 1}),
    ("seasonal", "long", {"target": "y"}),
    ("seasonal", "long", {"target": "y", "check_last": 24}),
    ("seasonal", "long", {"target": "y", "method": "tssf", "period": 24, "nodes": 20}),
]
_LIGHTGBM_SCRIPT = """
import lightgbm, pandas, sklearn.model_selection
table = pandas.read_csv({path!r})
model = lightgbm.LGBMClassifier(verbose=-1)
print(sklearn.model_selection.cross_val_score(model, table.drop(columns="y"), table["y"]).mean())
"""


class _Invocation(NamedTuple):
    """One job, as an API call and as command-line arguments."""

    label: str
    call_api: Callable[[], object]
    arguments: list[object]


def compare_startup() -> None:
    print_header("Whole processes", "Run", "Seconds", "Baseline", "Seconds", "Time ratio")

    def print_comparison(label: str, usage: ProcessUsage, baseline_label: str, baseline: ProcessUsage) -> None:
        time_ratio = usage.wall_seconds / baseline.wall_seconds
        print_row(label, usage.wall_seconds, baseline_label, baseline.wall_seconds, time_ratio)

    help_usage = measure_process(FUZZYTX_EXECUTABLE, "--help", repeat_count=5)
    print_comparison("`--help`", help_usage, "`import pandas`", measure_python_process("import pandas", 5))
    with create_temporary_directory() as directory:
        path = directory / "small.csv"
        generators.generate_numeric_table(500, 10, class_count=2).to_csv(path, index=False)
        command = [FUZZYTX_EXECUTABLE, "classify", path, "--target", "y"]
        warm_usage = measure_process(*command, repeat_count=5)
        script_usage = measure_python_process(_LIGHTGBM_SCRIPT.format(path=str(path)), 5)
        print_comparison("`classify`, 500 rows", warm_usage, "a pandas and LightGBM script", script_usage)
        cold_usage = min(
            measure_process(*command, environment={"NUMBA_CACHE_DIR": str(directory / f"cache{run_index}")})
            for run_index in range(3)
        )
        print_comparison("The same with an empty compile cache", cold_usage, "a warm cache", warm_usage)


def _generate_tables(row_count: int) -> dict[str, pd.DataFrame]:
    return {
        "numbers": generators.generate_numeric_table(row_count, 12, seed=7).round(5),
        "classes": generators.generate_numeric_table(row_count, 12, class_count=3, seed=8).round(5),
        "wide": generators.generate_numeric_table(row_count // 50, 600, seed=9).round(5),
        "panel": generators.generate_seasonal_series(row_count // 100, 100),
        "orders": generators.generate_order_lines(row_count, 5000),
        "shops": pd.concat(generators.generate_shop_sales(row_count // 1000, 1000, 14)),
        "long": generators.generate_seasonal_series(1, row_count, 24, "h"),
    }


def _format_flags(options: dict[str, Any]) -> list[str]:
    """Return `options` as command-line arguments."""
    arguments = []
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        arguments += [flag] if value is True else [flag, str(value)]
    return arguments


def _iter_fit_invocations(directory: Path, tables: dict[str, pd.DataFrame]) -> Iterator[_Invocation]:
    for command, table_name, options in _CASES:
        path = directory / f"{table_name}.csv"
        labeled_flags = _format_flags(
            {name: value for name, value in options.items() if name not in _UNLABELED_OPTIONS}
        )
        input_label = table_name if options or command == "inspect" else "no target"
        yield _Invocation(
            f"`{' '.join([command, *labeled_flags])}`, {input_label}",
            functools.partial(getattr(fuzzytx, command), path if command == "mfad" else tables[table_name], **options),
            [command, path, *_format_flags(options)],
        )


def _iter_model_invocations(directory: Path, table: pd.DataFrame) -> Iterator[_Invocation]:
    """Yield the jobs that use a model of `table`, which is also in numbers.csv."""
    table_path = directory / "numbers.csv"
    model_path = directory / "model"
    report_path = directory / "x.html"
    result = fuzzytx.dependency(table, "y")
    get_model(result).save(model_path)
    predict_options: list[dict[str, Any]] = [{}, {"explain": True}, {"level": 80, "reasons": 3}]
    for options in predict_options:
        yield _Invocation(
            f"`{' '.join(['predict', *_format_flags(options)])}`",
            functools.partial(fuzzytx.predict, model_path, table, **options),
            ["predict", model_path, table_path, *_format_flags(options)],
        )
    yield _Invocation("`show`", functools.partial(fuzzytx.show, model_path), ["show", model_path])
    yield _Invocation("`show --sql`", functools.partial(fuzzytx.to_sql, model_path), ["show", model_path, "--sql"])
    yield _Invocation(
        "`dependency --report x.html`; in Python, only the report",
        functools.partial(fuzzytx.write_report, result, report_path),
        ["dependency", table_path, "--target", "y", "--report", report_path],
    )


def _measure_commands(row_count: int) -> dict[str, list[float]]:
    """Return each job's API time, and its command's time and peak memory, by label."""
    tables = _generate_tables(row_count)
    repeat_count = 2 if row_count < _MIN_SINGLE_RUN_ROW_COUNT else 1
    with create_temporary_directory() as directory:
        for name, table in tables.items():
            fuzzytx.write_table(table, directory / f"{name}.csv")
        invocations = [
            *_iter_fit_invocations(directory, tables),
            *_iter_model_invocations(directory, tables["numbers"]),
        ]
        return {
            label: [measure_seconds(call_api, repeat_count), *measure_process(FUZZYTX_EXECUTABLE, *arguments)]
            for label, call_api, arguments in invocations
        }


def measure_commands() -> None:
    small, large = map(_measure_commands, _ROW_COUNTS)
    print_header(
        "100,000 rows and 1 million",
        "Run",
        *(f"{size}: {quantity}" for size in ("100k", "1M") for quantity in ("API, s", "command, s", "peak, MB")),
    )
    for label in small:
        print_row(label, *small[label], *large[label])


if __name__ == "__main__":
    run_benchmarks(compare_startup, measure_commands)
