"""Ablation of the default methods: the error without each heuristic, as a ratio to the error with it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks import datasets, generators
from benchmarks.datasets import SeriesCollection, Task
from benchmarks.measurement import print_header, print_row, run_benchmarks
from benchmarks.table_models import compute_error, fit_fuzzytx, get_model
from fuzzytx.boosting.constants import SETTINGS as SMOOTH_SETTINGS
from fuzzytx.boosting.tree_constants import SETTINGS as TREE_SETTINGS
from fuzzytx.core.arrays import BoolArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS as FORECASTER_SETTINGS

type Scorer = Callable[[], float]
type Ablations = Mapping[str, Mapping[str, object]]
"""For each heuristic, the values of the settings that disable it."""

SMOOTH_ABLATIONS: Ablations = {
    "rank-based node placement": {"rank_weight": 0.0},
    "ridge initialization": {"ridge_penalties": ()},
    "shrinkage of the ridge fit": {"ridge_shrinkage": 1.0},
    "hinge features of the ridge fit": {"hinge_basis_scale": 0.0},
    "cancellation penalty": {"cancellation_penalty": 0.0},
    "effect penalty": {"effect_penalty": 0.0},
    "mutation of selected terms": {"random_candidate_probability": 1.0},
    "feature reuse": {"feature_reuse_probability": 0.0},
    "recency weighting of selected terms": {"recency_exponent": 1.0},
    "feature priorities": {"max_priority_probability": 0.0},
    "candidate refinement": {"refinement_count": 0},
    "interaction screening": {"max_screened_sets": 0},
    "jump detection": {"max_jumps": 0},
    "noise correction of the gain": {"gain_noise_weight": 0.0},
    "L2 penalty of the line search": {"line_search_l2": 0.0},
    "noise correction of the line search": {"line_search_noise_weight": 0.0},
    "line search": {"max_step_size": 1.0},
}
TREE_ABLATIONS: Ablations = {
    "oblivious trees": {"min_rows": 10**9, "min_deep_rows": 10**9},
    "deep trees on small tables": {"min_deep_smooth_rounds": 10**9, "min_deep_duplicate_fraction": 2},
    "closer fit to recurring rows": {"recurrence_probability": 0},
    "partial warm start": {"warm_start_fraction": 0.99},
    "categorical pairs": {"max_paired_features": 0},
    "gain-weighted feature sampling": {"exploration": 1e9},
    "noise in the split gain": {"gain_noise_std": 0.0},
}
SERIES_ABLATIONS: Ablations = {
    "time-varying seasonality": {"cycle_widths": (100,), "long_cycle_widths": (100, 100)},
    "coarse phase partitions": {"phase_node_counts": ()},
    "multiplicative seasonality": {"multiplicative_prior": 0.0},
    "seasonal shrinkage": {"shrinkage_power": 0.0},
    "spike masking": {"spike_threshold": 1e30, "final_spike_threshold": 1e30},
    "least-squares slope": {"slope_priors": (0.5, 0.0, 0.3)},
    "recent slope": {"slope_priors": (0.5, 1.3, 0.0)},
    "short-term loss weighting": {"level_loss_exponents": (0.0, 0.5), "slope_loss_exponents": (0.0, 0.2)},
    "coarse resolutions": {"min_block_count": 10**6},
    "level shift detection": {"min_level_shift_resolution": 10**6},
    "heteroscedasticity": {"heteroscedasticity_power": 0.0},
    "slope variance": {"slope_variance_fraction": 0.0},
    "within-block variance": {"within_block_variance_fraction": 0.0},
}
_LARGE_TABLE_HEURISTICS = (
    "feature priorities",
    "candidate refinement",
    "jump detection",
    "noise correction of the line search",
)
_LARGE_TABLE_ROW_COUNT = 150_000
# Added to the log loss, because on a separable table the ratio of two losses near zero is only noise.
_LOG_LOSS_OFFSET = 0.02


def run_table_ablations() -> None:
    """Compare the log loss or RMSE on two folds of each textbook table, and on the last quarter of the others."""
    scorers: dict[str, Sequence[Scorer]] = {
        "textbook": [
            functools.partial(_score_two_folds, task, table, fold_indices)
            for task in datasets.TASKS
            for _, table, fold_indices in datasets.iter_textbook_tables(task)
        ],
        "business": [
            functools.partial(_score_table, datasets.get_task(table), *datasets.split_train_test(table))
            for _, table in datasets.iter_business_tables()
        ],
    }
    _print_ablations("Smooth terms", SMOOTH_SETTINGS, SMOOTH_ABLATIONS, scorers)
    _print_ablations("Oblivious trees", TREE_SETTINGS, TREE_ABLATIONS, scorers)


def run_large_table_ablations() -> None:
    """Compare the RMSE on generated tables with unit noise, for the heuristics that only large tables use."""
    test_row_count = _LARGE_TABLE_ROW_COUNT // 5
    scorers = []
    for function_name in generators.TARGET_FUNCTIONS:
        table = generators.generate_numeric_table(_LARGE_TABLE_ROW_COUNT, function_name=function_name)
        scorers.append(functools.partial(_score_table, "regress", table[test_row_count:], table[:test_row_count]))
    ablations = {name: SMOOTH_ABLATIONS[name] for name in _LARGE_TABLE_HEURISTICS}
    _print_ablations("Large tables", SMOOTH_SETTINGS, ablations, {"generated": scorers})


def run_series_ablations() -> None:
    """Compare the pinball loss of the forecast and its 80% interval, on the last horizon of each collection."""
    competition_paths = sorted(datasets.COMPETITION_DIRECTORY.glob("*.train.parquet"))
    scorers: dict[str, Sequence[Scorer]] = {
        "textbook": [
            functools.partial(_score_series, *datasets.read_competition_series(path.name.partition(".")[0]))
            for path in competition_paths
        ],
        "business": [
            functools.partial(_score_series, *_split_last_horizon(collection))
            for collection in datasets.read_series_collections().values()
        ],
    }
    _print_ablations("Series", FORECASTER_SETTINGS, SERIES_ABLATIONS, scorers)


def _print_ablations(
    title: str, settings: object, ablations: Ablations, scorers_by_suite: Mapping[str, Sequence[Scorer]]
) -> None:
    """Print, for each suite, the geometric mean of the error ratios with its standard error, and their maximum."""
    print_header(title, "Without", *(f"{suite}{suffix}" for suite in scorers_by_suite for suffix in ("", ", worst")))
    baselines = {suite: np.log([score() for score in scorers]) for suite, scorers in scorers_by_suite.items()}
    for heuristic, overrides in ablations.items():
        cells = []
        for suite, scorers in scorers_by_suite.items():
            with _replace_settings(settings, overrides):
                log_ratios = np.log([score() for score in scorers]) - baselines[suite]
            standard_error = log_ratios.std(ddof=1) / np.sqrt(len(log_ratios))
            cells += [f"{np.exp(log_ratios.mean()):.3f} ± {standard_error:.3f}", f"{np.exp(log_ratios.max()):.2f}"]
        print_row(heuristic, *cells)


@contextlib.contextmanager
def _replace_settings(settings: object, overrides: Mapping[str, object]) -> Iterator[None]:
    """Temporarily change fields of the frozen dataclass `settings`. An unknown field raises AttributeError."""
    original_values = {name: getattr(settings, name) for name in overrides}
    vars(settings).update(overrides)
    try:
        yield
    finally:
        vars(settings).update(original_values)


def _score_table(task: Task, train: pd.DataFrame, test: pd.DataFrame) -> float:
    model = get_model(fit_fuzzytx(task, train))
    predictions = model.predict(test.iloc[:, :-1])
    y = test.iloc[:, -1]
    if task == "regress":
        return compute_error(y, predictions["prediction"].to_numpy(), ())
    probabilities = np.sum([predictions[f"p_{label}"] * (y == label) for label in model.get_class_labels()], axis=0)
    return float(-np.log(probabilities.clip(1e-6)).mean()) + _LOG_LOSS_OFFSET


def _score_two_folds(task: Task, table: pd.DataFrame, fold_indices: IntArray) -> float:
    test_masks: list[BoolArray] = [fold_indices == 0, fold_indices == 1]
    return sum(_score_table(task, table[~is_test], table[is_test]) for is_test in test_masks)


def _score_series(history: pd.DataFrame, holdout: pd.DataFrame) -> float:
    """Return the pinball loss summed over three quantiles, relative to each series' mean absolute difference."""
    horizon = int(holdout.groupby("unique_id").size().max())
    model = get_model(fuzzytx.forecast(history, "y", horizon, time="ds", by="unique_id", level=80))
    predictions = model.predict(holdout)
    losses = pd.Series(0.0, holdout.index)
    for quantile, column in {0.1: "lo_80", 0.5: "prediction", 0.9: "hi_80"}.items():
        errors = holdout["y"] - predictions[column]
        losses += np.maximum(quantile * errors, (quantile - 1) * errors)
    scales = history.groupby("unique_id")["y"].diff().abs().groupby(history["unique_id"]).mean()
    return float((losses.groupby(holdout["unique_id"]).mean() / scales[scales > 0]).mean())


def _split_last_horizon(collection: SeriesCollection) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = collection.read_table()[["unique_id", "ds", "y"]]
    is_holdout = table.groupby("unique_id").cumcount(ascending=False) < collection.horizon
    return table[~is_holdout], table[is_holdout]


if __name__ == "__main__":
    run_benchmarks(run_table_ablations, run_large_table_ablations, run_series_ablations)
