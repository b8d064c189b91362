"""The default table method on business tables, compared with CatBoost and an early-stopped LightGBM."""

from collections.abc import Iterable

import pandas as pd

from benchmarks import generators, isolated_peers
from benchmarks.datasets import get_task, iter_business_tables, split_train_test
from benchmarks.measurement import (
    compute_geometric_mean,
    measure_seconds,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.peer_estimators import EstimatorRun, run_estimator
from benchmarks.peer_process import call_in_peer_process
from benchmarks.table_models import (
    compute_error,
    encode_features,
    fit_early_stopped_lightgbm,
    fit_fuzzytx,
    get_model,
    measure_model_megabytes,
    predict_values,
)


def _run_fuzzytx(table: pd.DataFrame) -> tuple[EstimatorRun, float]:
    """Return the run, and the size of the model in megabytes."""
    train, test = split_train_test(table)
    fit = time_call(fit_fuzzytx, get_task(table), train)
    model = get_model(fit.value)
    prediction = time_call(predict_values, model, test)
    run = EstimatorRun(
        predictions=prediction.value,
        class_labels=list(model.get_class_labels()),
        cpu_seconds=fit.cpu_seconds + prediction.cpu_seconds,
        predict_seconds=measure_seconds(lambda: model.predict(table), 2),
    )
    return run, measure_model_megabytes(model)


def _compare_table(table: pd.DataFrame) -> dict[str, float]:
    train, test = split_train_test(table)
    encoded_table = encode_features(table).join(table.iloc[:, -1])
    run, model_megabytes = _run_fuzzytx(table)
    lightgbm_run = run_estimator(fit_early_stopped_lightgbm, encoded_table, len(train))
    catboost_run = call_in_peer_process(isolated_peers.run_catboost, encoded_table, len(train))

    def score_run(estimator_run: EstimatorRun) -> float:
        return compute_error(test.iloc[:, -1], estimator_run.predictions, estimator_run.class_labels)

    return {
        "error": score_run(run) / score_run(catboost_run),
        "lightgbm_error": score_run(lightgbm_run) / score_run(catboost_run),
        "cpu_seconds": run.cpu_seconds,
        "lightgbm_speedup": lightgbm_run.cpu_seconds / run.cpu_seconds,
        "catboost_speedup": catboost_run.cpu_seconds / run.cpu_seconds,
        "predict_speedup": lightgbm_run.predict_seconds / run.predict_seconds,
        "model_megabytes": model_megabytes,
    }


def _load_kernels() -> None:
    """Fit and predict once for each type of target, so that no table's time includes compilation."""
    for class_count in (0, 2, 3):
        table = generators.generate_numeric_table(2000, function_name="steps", class_count=class_count)
        get_model(fit_fuzzytx("classify" if class_count else "regress", table)).predict(table)


def _print_comparison(title: str, named_tables: Iterable[tuple[str, pd.DataFrame]]) -> None:
    print_header(
        f"{title}; errors relative to CatBoost's",
        "Table",
        "Error",
        "LightGBM's",
        "CPU seconds",
        "× LightGBM",
        "× CatBoost",
        "Predict, × LightGBM",
        "Model, MB",
    )
    _load_kernels()

    def print_scores(label: str, error: float, lightgbm_error: float, *costs: float) -> None:
        print_row(label, f"{error:.3f}", f"{lightgbm_error:.3f}", *costs)

    rows = []
    for name, table in named_tables:
        rows.append(_compare_table(table))
        print_scores(name, *rows[-1].values())
    print_scores("Geometric mean", *(compute_geometric_mean(column) for _, column in pd.DataFrame(rows).items()))


def compare_business_tables() -> None:
    _print_comparison("Business tables", iter_business_tables())


def compare_generated_tables() -> None:
    tables = {
        "access requests": generators.generate_access_requests(),
        "survey": generators.generate_survey(),
        "crisp rules": generators.generate_rule_table(),
    }
    _print_comparison("Generated tables", tables.items())


if __name__ == "__main__":
    run_benchmarks(compare_business_tables, compare_generated_tables)
