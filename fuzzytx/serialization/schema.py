"""The types that a model file can hold, and their stored names. This table, and not the classes, is the file format.

A class or an attribute can be moved or renamed by editing its entry. A change to a stored name needs a new `VERSION`,
once the current one is released, and a step in migration.py.
"""

import functools
import pkgutil
from typing import Any, NamedTuple

VERSION = 3


class StoredType(NamedTuple):
    """How a class is stored.

    Attributes:
        class_path: `module:Class` inside the package. It is imported on use, so loading a model imports only its
            own method.
        fields: The stored fields in order, separated by spaces. `stored=attribute` maps a stored name to an attribute
            with another name.
    """

    class_path: str
    fields: str


_TABLE_MODEL_FIELDS = (
    "command method target facts=summary habits=parsing_metadata encoding predictor labels drivers "
    "bounds=prediction_bounds importances positive=positive_index is_scorecard exposure=exposure_column "
    "weight=weight_column ranges=interval_model profiles=reference_histograms cutoff performance_reference"
)
STORED_TYPES = {
    # Shared
    "Partition": StoredType("core.partition:Partition", "nodes basis period missing"),
    "Transform": StoredType("core.transform:Transform", "partitions components mass slopes"),
    "Sums": StoredType("core.transform:Sums", "partitions moments outputs degree"),
    "Habits": StoredType(
        "io.parsing.metadata:ParsingMetadata",
        "na date_formats centuries=century_starts marks=decimal_marks percentages=percentage_maxima currencies "
        "ticks=time_encodings units",
    ),
    "Encoding": StoredType(
        "preprocessing.encoding:Encoding",
        "inputs low high projection gaps=has_missing target_scale text_models derived",
    ),
    "Input": StoredType(
        "preprocessing.encoding:InputField", "column part=field_type levels=categories zone=timezone scale class_name"
    ),
    "OrdinalScale": StoredType("preprocessing.ordinal_scale:OrdinalScale", "levels aliases off_scale_values"),
    "TextModel": StoredType(
        "preprocessing.text.text_model:TextModel",
        "column vocabulary idf means weights output_classes effects has_level_counts",
    ),
    "Vocabulary": StoredType("preprocessing.text.vocabulary:Vocabulary", "words pairs"),
    "TokenEffect": StoredType(
        "preprocessing.text.text_model:TokenEffect", "token output_index effect row_count variance"
    ),
    "Formula": StoredType("preprocessing.derived:Formula", "operation operands coefficient references"),
    "CombinationScore": StoredType(
        "preprocessing.derived:CombinationScore", "combinations radix keys weights output_name"
    ),
    "Projection": StoredType(
        "preprocessing.pca:PcaProjection", "means spreads=standard_deviations loadings shares=explained_variance_ratio"
    ),
    "PerformanceReference": StoredType(
        "inspection.performance:PerformanceReference", "estimates unweighted_estimates mean_group_size positive_index"
    ),
    "MetricEstimate": StoredType("inspection.performance:MetricEstimate", "value standard_error sample_size"),
    # Tables
    "TableModel": StoredType("tabular.table_model:TableModel", _TABLE_MODEL_FIELDS),
    "Importance": StoredType("tabular.table_model:ColumnImportance", "column importance direction group"),
    "Boosted": StoredType(
        "boosting.boosted_model:BoostedModel",
        "scales=feature_scales terms intercept unit=score_scale loss cuts=tree_ensemble step=quantization_step",
    ),
    "Cuts": StoredType(
        "boosting.oblivious_trees.tree_ensemble:ObliviousTreeEnsemble",
        "sources=bin_mappers views=split_features thresholds components=leaf_values reference=reference_bins",
    ),
    "Ranks": StoredType("boosting.oblivious_trees.binning:NumericBinMapper", "columns edges missing=missing_bin"),
    "Levels": StoredType(
        "boosting.oblivious_trees.binning:CategoricalBinMapper", "columns levels=category_counts keys bins"
    ),
    "Scale": StoredType(
        "boosting.smooth.feature_scaling:FeatureScale",
        "knots positions reference=reference_positions levels=category_count distinct=distinct_count gaps=has_missing",
    ),
    "Terms": StoredType("boosting.smooth.terms:SmoothTerms", "axes components outputs=output_count"),
    "Squared": StoredType("losses.regression:SquaredLoss", "classes=class_count"),
    "Tweedie": StoredType("losses.regression:TweedieLoss", "power"),
    "Absolute": StoredType("losses.regression:AbsoluteLoss", "classes=class_count"),
    "Ranges": StoredType(
        "inspection.prediction_intervals:IntervalModel",
        "spread=scale_model columns=feature_indices knots=prediction_knots errors=error_quantiles "
        "zeros=zero_fractions whole=is_integer blindness=missing_feature_uncertainty exposure_variance",
    ),
    "ExposureVariance": StoredType(
        "inspection.exposure_variance:ExposureVariance",
        "mean_rate mean_exposure dispersion power rate_variance rate_power is_nonnegative total_range",
    ),
    "Blindness": StoredType(
        "inspection.prediction_intervals:MissingFeatureUncertainty",
        "sizes=contribution_stds gaps=has_missing levels=category_counts relative=is_relative",
    ),
    "Profile": StoredType(
        "inspection.drift:ReferenceHistogram",
        "cells=binning counts effects=mean_contributions rest=residual_contribution mean",
    ),
    "Logistic": StoredType("losses.classification:LogisticLoss", "classes=class_count"),
    "Softmax": StoredType("losses.classification:SoftmaxLoss", "classes=class_count"),
    "GridModel": StoredType(
        "grid.grid_model:GridModel", "transform levels=category_counts classes=class_count numbered=is_ordinal"
    ),
    "Subsets": StoredType("grid.subsets:SubsetEnsemble", "grids weights"),
    "LedgerModel": StoredType(
        "streaming.incremental:IncrementalModel", f"{_TABLE_MODEL_FIELDS} ledger=incremental_state"
    ),
    "Ledger": StoredType(
        "streaming.incremental:IncrementalState", "sums files=fingerprints rows=row_count target_range"
    ),
    "Entry": StoredType(
        "streaming.incremental:FileFingerprint",
        "state=stat_hash start=prefix_hash rows=row_count digest=row_digest sketch times=time_spans",
    ),
    "Sketch": StoredType("grid.overlap:FileSketch", "rows=row_hashes runs=shingle_hashes"),
    "Draw": StoredType("grid.overlap:HashSample", "share=fraction singles=unique_hashes repeats=repeated_hashes"),
    # Related tables
    "RelatedModel": StoredType(
        "related.model:RelatedModel",
        "command method target facts=summary habits=parsing_metadata inner tables key ignores_zeros cutoff_column",
    ),
    "RelatedTable": StoredType(
        "related.aggregates:RelatedTable", "name key time columns aggregates parsing_metadata coverage median_recency"
    ),
    "RelatedColumn": StoredType("related.aggregates:RelatedColumn", "name kind scale levels"),
    "EventTime": StoredType("related.aggregates:EventTime", "column is_date timezone"),
    "Aggregate": StoredType("related.aggregates:Aggregate", "statistic column window level name"),
    # Rules
    "RulesModel": StoredType(
        "rule_mining.rules_model:RulesModel",
        "command method target facts=summary habits=parsing_metadata encoding rules labels overall=overall_means "
        "contexts applied=decision_list is_amount=is_nonnegative separator_threshold tokens performance_reference",
    ),
    "TokenFeature": StoredType("rule_mining.tokens:TokenFeature", "input_index words"),
    "Rule": StoredType(
        "rule_mining.rule:Rule",
        "conditions output=output_index component support confidence coverage holdout_mean rows=row_count mean",
    ),
    "Applied": StoredType("rule_mining.decision_list:DecisionList", "order means rows=row_counts"),
    "Condition": StoredType(
        "rule_mining.conditions:Condition",
        "column=column_index word=label typical=typical_value low low_ramp high high_ramp exact=is_crisp "
        "cosine=is_cosine",
    ),
    # Series
    "SeriesModel": StoredType(
        "forecasting.series_model:SeriesModel",
        "command method target facts=summary habits=parsing_metadata by=key_columns keys=key_values "
        "time=time_name time_columns clock=frequency last=last_times days=anchor_days counts=observation_counts "
        "slots=forecaster_indices forecaster calibrations kinds=calibration_indices levels=interval_levels bounds "
        "season=season_unit closed=closed_periods calendar known=covariates shifts=reconciliation "
        "totals=total_models gathered=is_resampled exposure partial_step",
    ),
    "StepExposure": StoredType(
        "forecasting.sums.exposure:StepExposure", "frequency month_offset holiday_days day_weights follows_length"
    ),
    "PartialStep": StoredType(
        "forecasting.sums.partial_step:PartialStep", "steps booked_amounts intercepts slopes error_scales"
    ),
    "Shifts": StoredType(
        "forecasting.reconciliation_offsets:ReconciliationOffsets",
        "first=first_steps amounts=offsets narrowing=error_scale_factors retired=is_discontinued",
    ),
    "Clock": StoredType(
        "timeseries.frequency:Frequency", "unit step weekmask roll zone local=wall_clock_zone month_days"
    ),
    "Closures": StoredType(
        "timeseries.closed_periods:ClosedPeriods", "table=weekly_states sums=is_summed holiday_days holiday_states"
    ),
    "Calibration": StoredType(
        "forecasting.intervals:IntervalCalibration", "steps factors shape=quantiles lower=lower_quantiles"
    ),
    "Calendar": StoredType(
        "timeseries.calendar:Calendar",
        "clock=frequency yearly=has_yearly_feature occasions=event_groups is_dated_by_end",
    ),
    "Occasions": StoredType("timeseries.calendar_events:CalendarEvents", "group days codes names is_observed"),
    "Known": StoredType(
        "forecasting.future_covariates:FutureCovariates",
        "inputs switches=binary_values plan=future_values usual=baseline_values ranges=history_ranges",
    ),
    "Column": StoredType("timeseries.covariates:ExogenousColumn", "group levels=category_count usual=baseline_code"),
    "Groups": StoredType("forecasting.grouped_forecaster:GroupedForecaster", "parts=forecasters kinds=group_indices"),
    "Pooled": StoredType(
        "forecasting.global_model.global_forecaster:GlobalForecaster",
        "learned=model courses=local_forecaster ratios=multiplicative_effects standing=scaling "
        "tails=recent_history bounds",
    ),
    "Learned": StoredType(
        "forecasting.global_model.global_forecaster:GlobalModel",
        "columns numeric=numeric_indices relative=is_relative rhythm=seasonal_periods shared=pooled_effects "
        "effects=effect_model direct=direct_forecaster spread=error_scale_model weight=direct_weight",
    ),
    "Tails": StoredType(
        "forecasting.global_model.global_forecaster:RecentHistory",
        "values known=covariates ends=end_ticks amounts=is_nonnegative names=series_codes ordinary=baseline_effects",
    ),
    "Rhythm": StoredType(
        "forecasting.global_model.block:SeasonalPeriods",
        "cycles=subannual_periods year=steps_per_year day=steps_per_day",
    ),
    "Shared": StoredType(
        "forecasting.global_model.multiplicative_effects:PooledEffects",
        "season=seasonal_indices prior",
    ),
    "Ratios": StoredType(
        "forecasting.global_model.multiplicative_effects:MultiplicativeEffects",
        "loadings=seasonal_loadings regression",
    ),
    "EffectPrior": StoredType(
        "forecasting.global_model.effects.fit:EffectPrior", "design means mean_variances between_variances"
    ),
    "EffectDesign": StoredType(
        "forecasting.global_model.effects.design:EffectDesign", "column_count events categories curves"
    ),
    "SeriesEffects": StoredType(
        "forecasting.global_model.effects.design:SeriesEffects",
        "coefficients variances recent_regressors additive_scales quiet_effects centers references",
    ),
    "EventTerms": StoredType(
        "forecasting.global_model.effects.event_terms:EventTerms",
        "columns parent_columns is_holiday has_regular_day overlap_column",
    ),
    "CategoryTerms": StoredType(
        "forecasting.global_model.effects.covariate_terms:CategoryTerms", "feature_index baseline_code columns"
    ),
    "ResponseCurve": StoredType(
        "forecasting.global_model.effects.covariate_terms:ResponseCurve",
        "feature_index first_column is_logarithmic is_relative nodes scale",
    ),
    "Standing": StoredType(
        "forecasting.global_model.boosted_effects:SeriesScaling",
        "scale=effect_scale profile=seasonal_profile sizes=covariate_scales recent=recent_covariate_means",
    ),
    "Direct": StoredType(
        "forecasting.global_model.direct:DirectForecaster", "coefficients horizon=max_horizon rest=residual_model"
    ),
    "Courses": StoredType(
        "forecasting.local.local_forecaster:LocalForecaster",
        "periods courses=trend_states seasons=seasonal_patterns certainties=seasonal_z_scores bounds "
        "widening=error_inflation",
    ),
    "OneByOne": StoredType("forecasting.papers.per_series:PerSeriesForecaster", "members=series_forecasters fallback"),
    "Trend": StoredType(
        "forecasting.papers.trend:TrendForecaster",
        "transform spacing extension residuals=seasonal_residuals error=error_scale",
    ),
    "Linear": StoredType("forecasting.papers.trend:LinearExtension", "alphas"),
    "Relations": StoredType("forecasting.papers.trend:FuzzyRelationExtension", "rules"),
    "Neural": StoredType(
        "forecasting.papers.trend:NeuralExtension", "hidden=hidden_weights output=output_weights scale"
    ),
    "Lags": StoredType("forecasting.papers.lags:LagForecaster", "transform last=last_values error=error_scale"),
    "Tssf": StoredType(
        "forecasting.papers.tssf:TssfForecaster",
        "trend=trend_coefficients length=series_length period seasons error=error_scale",
    ),
    "Season": StoredType(
        "forecasting.papers.tssf:TssfSeason",
        "number=season_index rows=row_count transform madmean observed_madmean mean",
    ),
}
_STORED_NAMES = {f"fuzzytx.{stored.class_path}": name for name, stored in STORED_TYPES.items()}


def get_stored_name(value: object) -> str | None:
    """Return the stored name of the class of `value`, or None if it is not in the schema."""
    return _STORED_NAMES.get(f"{type(value).__module__}:{type(value).__qualname__}")


@functools.cache
def get_fields(stored_name: str) -> dict[str, str]:
    """Return the attribute name for each stored field name of a type, in the stored order."""
    pairs = (field.partition("=") for field in STORED_TYPES[stored_name].fields.split())
    return {field: attribute or field for field, _, attribute in pairs}


def build_instance(stored_name: str, fields: dict[str, Any]) -> Any:
    """Construct the class that has `stored_name` from `fields`, which are keyed by their stored names."""
    attributes = get_fields(stored_name)
    return get_class(stored_name)(**{attributes[field]: value for field, value in fields.items()})


@functools.cache
def get_class(stored_name: str) -> Any:
    """Import and return the class that has `stored_name`."""
    return pkgutil.resolve_name(f"fuzzytx.{STORED_TYPES[stored_name].class_path}")
