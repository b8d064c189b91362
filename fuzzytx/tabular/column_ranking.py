"""`dependency` without a target: rank every column by the holdout R² of a boosted model on the other columns."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx import events
from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.feature_scaling import fit_feature_scales
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core import metrics, parallel
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.model_selection.folds import make_folds
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.all_targets import find_unsupported_targets, select_columns_and_sample
from fuzzytx.preprocessing.column_selection import format_exclusion_reasons
from fuzzytx.preprocessing.encoding import InputField, encode_features
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.result.charts import BarChart
from fuzzytx.result.result import Result, TableLayout
from fuzzytx.tabular.fit_result import Evaluation
from fuzzytx.tabular.leakage import LEAKAGE_R2
from fuzzytx.tabular.near_copies import find_near_copies

# Size of the sample. More rows give more precise scores, but one model is fitted per column.
_MAX_SAMPLE_ROWS = 30_000
# Minimum importance of a driver that is listed under `inputs`. Lower lists more, and less relevant, columns.
_MIN_LISTED_IMPORTANCE = 0.02
# More bars make the chart too tall to read.
_MAX_CHARTED_COLUMNS = 30
_OUTPUT_COLUMNS = ["target", "inputs", "r2_holdout", "found", "rows", "holdout_rows"]


class _ColumnScore(NamedTuple):
    """A row of the table `dependencies`, with its fields in the order of `_OUTPUT_COLUMNS`."""

    target_name: str
    input_names: str
    r2_holdout: float
    is_significant: bool
    row_count: int
    holdout_row_count: int


def rank_columns(table: pd.DataFrame, roles: ColumnRoles, max_order: int | None, seed: int) -> Result:
    """Fit a fast model of each column on the others, and rank the columns by holdout R².

    The R² of a categorical column is that of its class indicators. `max_order` limits the columns per term.
    """
    columns = select_columns_and_sample(table, roles, _MAX_SAMPLE_ROWS, seed)
    fields = columns.build_input_fields(columns.sample_indices)
    all_features = encode_features(fields, columns.table.iloc[columns.sample_indices])
    feature_scales = fit_feature_scales(all_features, np.random.default_rng(seed))
    skip_reasons = find_unsupported_targets(fields)
    target_indices = [j for j, field in enumerate(fields) if field.column not in skip_reasons]

    def score_column(target_index: int) -> _ColumnScore | str:
        """Return the score of one column as the target, or the reason why it cannot be scored."""
        values = all_features.select_columns([target_index]).get_block()[0]
        is_present = ~np.isnan(values)
        values = values[is_present]
        if len(values) < 2 * targets.MIN_TARGET_ROWS or targets.is_constant(values):
            return "too few different values"
        input_indices = [j for j in range(len(fields)) if j != target_index]
        features = all_features.select_columns(input_indices)
        if not is_present.all():
            features = features.take_rows(is_present)
        class_count = all_features.category_counts[target_index]
        values = values / metrics.compute_safe_scale(values)
        target = Target.from_values(values.astype(int) if class_count else values, class_count)
        groups = None if columns.groups is None else columns.groups[is_present]
        try:
            folds = make_folds(features, target, 1, seed, groups)
        except FuzzytxError:
            return "no row can be held out"
        input_scales = [feature_scales[j] for j in input_indices]
        config = BoosterConfig(seed, max_order, feature_scales=input_scales, use_fast_mode=True)
        fit = fit_boosted_model(features, target, folds, config)
        evaluation = Evaluation.from_out_of_fold(target, folds, fit.out_of_fold)
        y = evaluation.target.to_output_matrix()
        residual_sum_squares = np.square(evaluation.predictions - y).sum()
        total_sum_squares = np.square(y - y.mean(axis=1, keepdims=True)).sum()
        driver_names = [
            fields[input_indices[k]].column
            for driver in fit.drivers
            if driver.importance >= _MIN_LISTED_IMPORTANCE
            for k in driver.columns
        ]
        is_significant = evaluation.is_significant
        return _ColumnScore(
            target_name=fields[target_index].name,
            input_names=" + ".join(dict.fromkeys(driver_names)) if is_significant else "",
            r2_holdout=1 - metrics.divide_or_nan(residual_sum_squares, total_sum_squares),
            is_significant=is_significant,
            row_count=features.row_count,
            holdout_row_count=len(evaluation.fold_indices),
        )

    scores = []
    with events.track_progress("Fitting each column", len(target_indices)) as advance_progress:
        results = parallel.iter_in_threads(score_column, target_indices)
        for target_index, score_or_reason in zip(target_indices, results, strict=True):
            if isinstance(score_or_reason, str):
                skip_reasons[fields[target_index].column] = score_or_reason
            else:
                scores.append(score_or_reason)
            advance_progress(1)
    if skip_reasons:
        events.log_warning(f"used as inputs, but not ranked: {format_exclusion_reasons(skip_reasons)}.")
    near_copies = _list_near_copies(fields, all_features)
    summary = {
        "rows": len(table),
        "sample_rows": len(columns.sample_indices),
        "columns": len(scores),
        "near_copies": near_copies,
        "left_out": columns.exclusion_reasons,
        "not_ranked": skip_reasons,
        **columns.summarize_entity(),
    }
    return _build_report(scores, summary)


def _list_near_copies(fields: list[InputField], features: Features) -> list[str]:
    """Return "a = b" and "b = a" for each two columns that nearly determine each other."""
    # A date's calendar fields are not columns.
    indices = [j for j, field in enumerate(fields) if field.name == field.column]
    is_categorical = np.array([bool(fields[j].categories) for j in indices])
    is_copy = find_near_copies(features.select_columns(indices).get_block(), is_categorical, LEAKAGE_R2**0.5)
    return [f"{fields[indices[i]].column} = {fields[indices[j]].column}" for i, j in np.argwhere(is_copy).tolist()]


def _build_report(scores: list[_ColumnScore], summary: dict[str, Any]) -> Result:
    table = pd.DataFrame(scores, columns=_OUTPUT_COLUMNS)
    table = table.sort_values("r2_holdout", ascending=False, kind="stable", ignore_index=True)
    significant_rows = table[table["found"]]
    has_dependency = bool(len(significant_rows))
    if has_dependency:
        best = significant_rows.iloc[0]
        headline = (
            f"{len(significant_rows)} of {len(table)} columns depend on others. "
            f"The best explained is {best['target']}: "
            f"{best['r2_holdout']:.1%} on held-out rows, from {best['inputs'] or 'many columns together'}."
        )
    else:
        headline = "No column depends on the others: none is predicted better than by its mean."
    top_rows = table.head(_MAX_CHARTED_COLUMNS)
    bars = {"": top_rows["r2_holdout"].clip(lower=0).to_numpy()}
    chart = BarChart("How well the others explain each column", "held-out R²", list(top_rows["target"]), bars)
    return Result(
        command="dependency",
        headline=headline,
        summary={"found": has_dependency, **summary},
        tables={"dependencies": table},
        ok=has_dependency,
        charts=lambda: [chart],
        layouts={"dependencies": TableLayout(bar_column="r2_holdout")},
        title="Which columns depend on others",
    )
