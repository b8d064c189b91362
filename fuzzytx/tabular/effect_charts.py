"""Charts of a table model: importances, actual against predicted values, effects, partitions and the node search."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core import Partition, Transform
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_count
from fuzzytx.predictor import ColumnIndices, Predictor
from fuzzytx.preprocessing.categories import Label, is_anonymous
from fuzzytx.preprocessing.derived import Formula
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.result.charts import BarChart, Chart, Heatmap, IntervalBand, LineChart, LineSeries, ScatterChart
from fuzzytx.tabular.fit_result import Evaluation, FitResult
from fuzzytx.tabular.learned_tables import build_token_chart
from fuzzytx.tabular.probability_effects import MAX_AVERAGED_ROWS, build_probability_chart
from fuzzytx.tabular.total_effects import compute_total_effect

# Charts per report. More show weaker effects, and lengthen the report.
_MAX_MAIN_EFFECT_CHARTS = 8
_MAX_INTERACTION_CHARTS = 4
_MAX_PARTITION_CHARTS = 4
# Bars or lines per chart. More are hard to tell apart.
_MAX_COLUMNS = 15
_MAX_CATEGORIES = 15
_MAX_CLASSES = 8
# The most frequent categories that are evaluated to find those with the largest effects, in a chart and in a heatmap.
_MAX_CANDIDATE_CATEGORIES = 2000
_MAX_HEATMAP_CANDIDATE_CATEGORIES = 60
# Points per chart or axis. More give a finer plot, and a larger report file.
_MAX_SCATTER_POINTS = 1500
_CURVE_POINTS = 120
_HEATMAP_POINTS = 32  # above `_MAX_DISCRETE_VALUES`, so that its length tells an even grid from a discrete one
_PARTITION_POINTS_PER_NODE = 24
_MAX_PARTITION_POINTS = 600
# A feature with at most this many distinct values, such as a count or a rating, has no meaningful effect between them.
_MAX_DISCRETE_VALUES = 30
# An axis spans these quantiles, so that outliers do not compress the other values.
_AXIS_QUANTILES = [0.002, 0.998]
# Basic functions this many nodes apart do not overlap, so they can share one line.
_PARTITION_LINE_COUNT = 4
# A text's length with a smaller share of the variance only corrects its score, and would distract from its tokens.
_MIN_WORD_COUNT_IMPORTANCE = 0.02
# A search with fewer steps shows no trend.
_MIN_SEARCH_STEPS = 3


class _EffectContext(NamedTuple):
    """The inputs that all effect charts of one model share.

    Attributes:
        predictor: The final predictor.
        fold_predictors: Each fold's predictor, from which the uncertainty ranges are computed.
        encoding: The model's columns and features.
        sample: Training rows, shape (feature_count, row_count).
        output_names: The class names of a multiclass target, or one empty name.
        value_label: Axis label for the effects.
        is_first_class_positive: Whether binary effects must be inverted, since predictors report those on class 1.
    """

    predictor: Predictor
    fold_predictors: Sequence[Predictor]
    encoding: Encoding
    sample: FloatArray
    output_names: Sequence[str]
    value_label: str
    is_first_class_positive: bool

    def compute_effect(
        self, feature_indices: ColumnIndices, x: FloatArray, fold_predictor: Predictor | None = None
    ) -> FloatArray:
        """Return an effect at `x` in the final predictor or in `fold_predictor`, shape (output_count, row_count)."""
        predictor = fold_predictor or self.predictor
        if any(j in feature.operands for feature in self.encoding.derived for j in feature_indices):
            effects = compute_total_effect(predictor, self.encoding, feature_indices, x, self.sample)
        else:
            effects = predictor.compute_effect(feature_indices, x, self.sample)
        if not self.is_first_class_positive:
            return effects
        return -effects if self.predictor.is_additive else 1 - effects


class _MainEffect(NamedTuple):
    """One feature's effect on a grid of its values.

    Attributes:
        grid: The encoded values, including NaN if the feature has missing values.
        effects: The effects, shape (output_count, len(grid)).
        fold_bounds: Minimum and maximum over the folds, shape (2, output_count, len(grid)); None under two folds.
        output_indices: The outputs to plot.
    """

    grid: FloatArray
    effects: FloatArray
    fold_bounds: FloatArray | None
    output_indices: Array


def build_effect_charts(
    fit_result: FitResult,
    encoding: Encoding,
    target_name: str,
    labels: Sequence[Label],
    sample: FloatArray,
    exposure_name: str | None = None,
) -> list[Chart]:
    """Return the charts of a fit. `sample` holds training rows, shape (feature_count, row_count)."""
    charts: list[Chart] = [
        *_build_actual_vs_predicted_charts(fit_result.evaluation, target_name),
        *_build_search_charts(fit_result.tables.get("steps")),
    ]
    predictor = fit_result.predictor
    top_columns = fit_result.importances[:_MAX_COLUMNS]
    if predictor is None or not top_columns:
        return charts
    column_names = [entry.column for entry in top_columns]
    importances = {"": np.array([entry.importance for entry in top_columns])}
    charts.insert(0, BarChart("Columns", "share in the model", column_names, importances, is_proportion=True))
    context = _EffectContext(
        predictor=predictor,
        fold_predictors=fit_result.fold_predictors,
        encoding=encoding,
        sample=sample,
        output_names=[str(label) for label in labels] if len(labels) > 2 else [""],
        value_label=_format_value_label(predictor, target_name, labels, fit_result.positive_index),
        is_first_class_positive=fit_result.positive_index == 0,
    )
    rate_name = f"{target_name} per unit of {exposure_name}" if exposure_name else target_name
    charts += filter(
        None,
        (build_token_chart(encoding, name, rate_name, labels, fit_result.positive_index) for name in column_names),
    )
    main_features, pairs = _select_charted_features(fit_result, encoding, column_names)
    if len(main_features) > 1 and not predictor.is_additive:
        # A non-additive predictor lists no interactions, so its two most important features are paired.
        pairs.append((main_features[0], main_features[1]))
    for rank, j in enumerate(main_features[:_MAX_MAIN_EFFECT_CHARTS]):
        chart = _build_main_effect_chart(context, j, show_in_terminal=rank == 0)
        charts.append(chart)
        if predictor.is_additive and fit_result.positive_index is not None:
            charts.append(_convert_to_probabilities(context, chart, j, labels, fit_result.positive_index))
    charts += [_build_interaction_chart(context, pair) for pair in pairs[:_MAX_INTERACTION_CHARTS]]
    charts += [
        _build_partition_chart(partition, feature)
        for partition, feature in zip(predictor.partitions[:_MAX_PARTITION_CHARTS], encoding.features, strict=False)
        if not feature.categories
    ]
    return charts


def _select_charted_features(
    fit_result: FitResult, encoding: Encoding, column_names: Sequence[str]
) -> tuple[list[int], list[ColumnIndices]]:
    """Return the significant features of `column_names`, each followed by its formulas, and the significant pairs."""
    features = encoding.features
    driver_features = encoding.add_operands(j for indices, _ in fit_result.drivers for j in indices)
    formulas = {
        j: feature
        for j, feature in enumerate(encoding.derived, len(encoding.inputs))
        if j in driver_features and isinstance(feature, Formula)
    }
    # A score has no unit to read. Dates that act through their difference cannot be varied one at a time.
    hidden = {j for j, feature in enumerate(features) if feature.field_type in ("text score", "words")}
    hidden -= {
        j
        for indices, importance in fit_result.drivers
        for j in indices
        if features[j].field_type == "words" and importance >= _MIN_WORD_COUNT_IMPORTANCE
    }
    hidden |= {j for formula in formulas.values() for j in formula.operands if features[j].field_type == "time"}
    main_features = [
        index
        for name in column_names
        for j in encoding.feature_indices_by_column[name]
        for index in (j, *(k for k, formula in formulas.items() if j in formula.operands))
        if index in driver_features - hidden
    ]
    input_sets = (encoding.replace_by_operands(indices) for indices, _ in fit_result.drivers)
    pairs = [indices for indices in input_sets if len(indices) == 2 and hidden.isdisjoint(indices)]
    return list(dict.fromkeys(main_features)), list(dict.fromkeys(pairs))


def _format_value_label(
    predictor: Predictor, target_name: str, labels: Sequence[Label], positive_index: int | None
) -> str:
    """Return the axis label of an effect, which is an additive part of the score or else a partial dependence."""
    if labels:
        suffix = "" if positive_index is None else f" of {labels[positive_index]}"
        return f"log-odds{suffix}" if predictor.is_additive else f"probability{suffix}"
    if not predictor.is_additive:
        return f"predicted {target_name}"
    return f"change in log {target_name}" if predictor.is_multiplicative else f"change in {target_name}"


def _build_actual_vs_predicted_charts(evaluation: Evaluation | None, target_name: str) -> list[Chart]:
    """Return a scatter chart of sampled out-of-fold predictions for a regression, and otherwise no chart."""
    if evaluation is None or evaluation.target.class_count:
        return []
    indices = np.random.default_rng(0).permutation(len(evaluation.fold_indices))[:_MAX_SCATTER_POINTS]
    chart = ScatterChart(
        title="Actual against predicted",
        x_label=f"predicted {target_name}",
        y_label=f"actual {target_name}",
        x=evaluation.predictions[0, indices],
        y=evaluation.target.values[indices],
        note=f"{format_count(len(indices), 'held-out row')}. A perfect model would put them on the dashed line.",
    )
    return [chart]


def _select_categories(context: _EffectContext, feature_index: int, max_count: int) -> FloatArray:
    """Return the sorted codes of the categories whose main effects are farthest from the mean effect."""
    values = context.sample[feature_index]
    codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    categories = context.encoding.features[feature_index].categories
    # The effect of an anonymous category is never applied. If all are anonymous, the chart says so.
    is_named = np.array([not is_anonymous(categories[int(code)]) for code in codes], bool)
    if is_named.any():
        codes, counts = codes[is_named], counts[is_named]
    if len(codes) <= max_count:
        return np.asarray(codes)
    candidates = np.argsort(-counts, kind="stable")[:_MAX_CANDIDATE_CATEGORIES]
    x = np.zeros((len(context.sample), len(candidates)))
    x[feature_index] = codes[candidates]
    effects = context.compute_effect((feature_index,), x)
    magnitudes = np.abs(effects - np.average(effects, axis=1, weights=counts[candidates], keepdims=True)).max(axis=0)
    return np.asarray(np.sort(x[feature_index, np.argsort(-magnitudes, kind="stable")[:max_count]]))


def _select_grid(context: _EffectContext, feature_index: int, point_count: int, category_count: int) -> FloatArray:
    """Return up to `category_count` categories, a discrete feature's values, or `point_count` evenly spaced ones."""
    if context.encoding.features[feature_index].categories:
        return _select_categories(context, feature_index, category_count)
    values = context.sample[feature_index]
    values = values[~np.isnan(values)]
    unique_values = np.unique(values)
    if context.encoding.features[feature_index].scale or 2 <= len(unique_values) <= _MAX_DISCRETE_VALUES:
        return np.asarray(unique_values)
    low, high = np.quantile(values if len(values) else [0], _AXIS_QUANTILES).tolist()
    return np.asarray(np.linspace(low, high, point_count))


def _compute_main_effect(context: _EffectContext, feature_index: int, grid: FloatArray) -> _MainEffect:
    """Evaluate one feature's effect on `grid`. Unordered categories of a single output are sorted by their effect."""
    x = np.zeros((len(context.sample), len(grid)))
    x[feature_index] = grid
    effects = context.compute_effect((feature_index,), x)
    if context.encoding.features[feature_index].field_type == "category" and len(effects) == 1 and len(grid) > 2:
        order = np.argsort(-effects[0], kind="stable")
        grid = grid[order]
        x = x[:, order]
        effects = effects[:, order]
    output_indices = np.sort(np.argsort(-np.ptp(effects, axis=1))[:_MAX_CLASSES])
    fold_bounds = None
    if len(context.fold_predictors) > 1:
        fold_effects = np.array([context.compute_effect((feature_index,), x, fold) for fold in context.fold_predictors])
        # Center the folds on the final predictor, so that their range contains its curve.
        fold_effects = effects + fold_effects - fold_effects.mean(axis=0)
        fold_bounds = np.array([fold_effects.min(axis=0), fold_effects.max(axis=0)])
    return _MainEffect(grid, effects, fold_bounds, output_indices)


def _build_main_effect_chart(
    context: _EffectContext, feature_index: int, show_in_terminal: bool
) -> BarChart | LineChart:
    """Return a bar chart of the effect of a categorical, ordinal or two-valued feature, and otherwise a line chart."""
    feature = context.encoding.features[feature_index]
    sample_values = context.sample[feature_index]
    grid = _select_grid(context, feature_index, _CURVE_POINTS, _MAX_CATEGORIES)
    point_count = len(grid)
    missing_fraction = float(np.isnan(sample_values).mean())
    grid = np.append(grid, [np.nan] if missing_fraction else [])
    grid, effects, fold_bounds, output_indices = _compute_main_effect(context, feature_index, grid)
    title = f"Effect of {feature.name}"
    range_text = f"the range over the models of the {len(context.fold_predictors)} folds"

    if feature.categories or feature.scale or point_count == 2:
        note = ""
        if point_count < len(feature.categories):
            note += f"The {point_count} of {len(feature.categories):,} values with the largest effects. "
        intervals = None
        if fold_bounds is not None and len(effects) == 1:
            intervals = fold_bounds[:, 0]
            note += f"Lines show {range_text}."
        labels = list(map(format_number, feature.decode(grid)))
        if feature.field_type == "ordinal" and feature.scale and missing_fraction:
            labels[-1] = feature.scale.describe_unranked_rows()
        bars = {context.output_names[k]: effects[k] for k in output_indices}
        return BarChart(title, context.value_label, labels, bars, intervals, note=note)

    x = feature.decode(grid[:point_count])
    lines = [LineSeries(context.output_names[k], x, effects[k, :point_count]) for k in output_indices]
    bands = []
    note = "Grey shows where the rows are."
    if fold_bounds is not None:
        low, high = fold_bounds[:, :, :point_count]
        bands = [IntervalBand("", x, low[k], high[k], color_index) for color_index, k in enumerate(output_indices)]
        note = f"The band is {range_text}. {note}"
    if missing_fraction:
        if len(effects) == 1:
            lines.append(LineSeries("missing", x[[0, -1]], effects[0, [-1, -1]]))
        note += f" It is missing in {missing_fraction:.1%} of them."
    is_on_axis = (sample_values >= grid[0]) & (sample_values <= np.nanmax(grid))
    return LineChart(
        title=title,
        x_label=feature.name,
        y_label=context.value_label,
        lines=lines,
        bands=bands,
        density_sample=feature.decode(sample_values[is_on_axis]),
        show_in_terminal=show_in_terminal,
        note=note,
    )


def _convert_to_probabilities(
    context: _EffectContext,
    chart: BarChart | LineChart,
    feature_index: int,
    labels: Sequence[Label],
    positive_index: int,
) -> Chart:
    """Return the counterpart of a binary classifier's main effect `chart` in probabilities."""
    rows = context.sample[:, np.random.default_rng(0).permutation(context.sample.shape[1])[:MAX_AVERAGED_ROWS]]
    rows = np.ascontiguousarray(rows)
    return build_probability_chart(
        chart,
        feature_name=context.encoding.features[feature_index].name,
        label=labels[positive_index],
        probabilities=context.predictor.predict(rows)[positive_index],
        effects=context.compute_effect((feature_index,), rows)[0],
    )


def _build_interaction_chart(context: _EffectContext, feature_indices: ColumnIndices) -> Heatmap:
    """Return a heatmap of two features' joint effect, on the output for which it varies most."""
    x_index, y_index = feature_indices
    x_feature = context.encoding.features[x_index]
    y_feature = context.encoding.features[y_index]
    x_grid = _select_grid(context, x_index, _HEATMAP_POINTS, _MAX_HEATMAP_CANDIDATE_CATEGORIES)
    y_grid = _select_grid(context, y_index, _HEATMAP_POINTS, _MAX_HEATMAP_CANDIDATE_CATEGORIES)
    points = np.zeros((len(context.sample), len(x_grid) * len(y_grid)))
    points[list(feature_indices)] = [coordinates.ravel() for coordinates in np.meshgrid(x_grid, y_grid)]
    effects = context.compute_effect(feature_indices, points)
    output_index = int(effects.std(axis=1).argmax())
    values = effects[output_index].reshape(len(y_grid), -1)
    deviations = np.abs(values - values.mean())
    x_positions = _select_heatmap_positions(x_feature, deviations.max(axis=0))
    y_positions = _select_heatmap_positions(y_feature, deviations.max(axis=1))
    title = f"{x_feature.name} with {y_feature.name}: {context.value_label}"
    if output_name := context.output_names[output_index]:
        title += f" of {output_name}"
    return Heatmap(
        title=title,
        x_label=x_feature.name,
        y_label=y_feature.name,
        x=_build_heatmap_axis(x_feature, x_grid[x_positions]),
        y=_build_heatmap_axis(y_feature, y_grid[y_positions]),
        values=values[np.ix_(y_positions, x_positions)],
        note="What the two add together, beyond their separate effects." if context.predictor.is_additive else "",
    )


def _select_heatmap_positions(feature: InputField, magnitudes: FloatArray) -> Array:
    """Return the grid indices of the categories with the largest `magnitudes`, or all those of a numeric feature."""
    return np.sort(np.argsort(-magnitudes, kind="stable")[: _MAX_CATEGORIES if feature.categories else None])


def _build_heatmap_axis(feature: InputField, grid: FloatArray) -> Array:
    """Return text labels for a discrete `grid`, or the decoded values of an evenly spaced one."""
    values = feature.decode(grid)
    return np.array(list(map(format_number, values)), object) if len(grid) <= _MAX_DISCRETE_VALUES else values


def _build_partition_chart(partition: Partition, feature: InputField) -> LineChart:
    """Return a chart of a partition's basic functions."""
    node_count = len(partition.nodes)
    point_count = min(_MAX_PARTITION_POINTS, _PARTITION_POINTS_PER_NODE * node_count)
    grid: Array = np.linspace(partition.nodes[0], partition.nodes[-1], point_count)
    # With one-hot components, the inverse transform sums the basic functions that share each line.
    line_indices = np.arange(partition.size)[:, None] % _PARTITION_LINE_COUNT
    components = (line_indices == np.arange(min(_PARTITION_LINE_COUNT, partition.size))).astype(float)
    memberships = Transform((partition,), components, np.ones(partition.size)).inverse(grid).T
    lines = [LineSeries("", grid if feature.scale else feature.decode(grid), values) for values in memberships]
    note = ", ".join(f"{rank}: {level}" for rank, level in enumerate(feature.scale.levels, 1)) if feature.scale else ""
    return LineChart(f"Partition of {feature.name}: {node_count} nodes", feature.name, "membership", lines, note=note)


def _build_search_charts(steps: pd.DataFrame | None) -> list[Chart]:
    """Return a chart of the scores by node count in the FAD or MFC search, or no chart if it had too few `steps`."""
    if steps is None or len(steps) < _MIN_SEARCH_STEPS:
        return []
    node_counts = steps["nodes"].astype(int).to_numpy()
    score_names = [name for name in ("determinacy", "cv1", "cv2", "cv2_averaged") if name in steps]
    lines = [LineSeries(name, node_counts, steps[name].to_numpy(float)) for name in score_names]
    return [LineChart("The search", "nodes on each input", "percent wrong" if "cv1" in steps else "determinacy", lines)]
