"""Upgrading the stored fields of a model from an older file format to the current one."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx import losses
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.serialization import schema
from fuzzytx.timeseries.frequency import DAY, to_wall_microseconds


def migrate_fields(version: int, stored_name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the `fields` of one stored object as the current format has them.

    Args:
        version: The format of the file.
        stored_name: The object's key in `schema.STORED_TYPES`.
        fields: Its values by stored field name. Nested objects are already constructed, with their attribute names.
    """
    if version <= 1:
        fields = _migrate_from_format_1(stored_name, fields)
    if version <= 2:
        fields = _migrate_from_format_2(stored_name, fields)
    return fields


def _migrate_from_format_2(stored_name: str, fields: dict[str, Any]) -> dict[str, Any]:
    if stored_name == "Ranges":
        fields["exposure_variance"] = None
    elif stored_name == "Calendar":
        fields["is_dated_by_end"] = False
    elif stored_name == "Occasions":
        fields["is_observed"] = np.zeros(len(fields["days"]), bool)
    elif stored_name == "Shared":
        fields["prior"] = _build_effect_prior(fields.pop("means"), fields.pop("variances"))
    elif stored_name == "Ratios":
        fields["regression"] = _build_series_effects(fields.pop("events"), len(fields["loadings"]))
    elif stored_name == "RulesModel":
        fields["separator_threshold"] = 10_000
    return fields


def _migrate_from_format_1(stored_name: str, fields: dict[str, Any]) -> dict[str, Any]:
    match stored_name:
        case "Boosted":
            fields["loss"] = losses.get_default_loss(fields.pop("classes"))
        case "LedgerModel":
            fields["ledger"] = _build_incremental_state(fields.pop("sums"), fields.pop("files"), fields["facts"])
        case "TableModel" if len(fields["labels"]) == 2:
            # The positive class is the rarer one, whose base probability is lower.
            predictor = fields["predictor"]
            shapley_values = predictor.compute_shapley_values(np.zeros((len(fields["encoding"].features), 1)))
            fields["positive"] = int(predictor.apply_inverse_link(shapley_values.base_values).argmin())
        case "Clock":
            # Format 1 counts steps under a day in UTC, and `summer` is the zone that the daily pattern moves with.
            daylight_saving_zone = fields.pop("summer")
            if fields["zone"] and fields["unit"] == "time" and fields["step"] < DAY:
                fields["local"] = daylight_saving_zone or "UTC"
        case "Courses":
            fields["widening"] = np.array([[1.0], [0.0]]).repeat(fields["bounds"].shape[1], axis=1)
        case "SeriesModel":
            fields["calibrations"] = (fields.pop("calibration"),)
            fields["kinds"] = np.zeros(len(fields["last"]), int)
            if zone := fields["clock"].wall_clock_zone:
                last_times = pd.Series(np.asarray(fields["last"]).view("M8[us]")).dt.tz_localize("UTC")
                fields["last"] = to_wall_microseconds(last_times.dt.tz_convert(zone))
    if "facts" in fields:
        fields["habits"] = _build_parsing_metadata(fields["facts"])
    return fields


def _build_effect_prior(ratio_means: tuple[Any, ...], ratio_variances: tuple[Any, ...]) -> Any:
    # Format 2 has a ratio for each code of some exogenous columns, so each code gets a coefficient, in that order.
    categories = []
    column_count = 0
    for feature_index, means in enumerate(ratio_means):
        if len(means):
            columns = column_count + np.arange(len(means))
            baseline_code = int(np.abs(means - 1).argmin())
            fields = {"feature_index": feature_index, "baseline_code": baseline_code, "columns": columns}
            categories.append(schema.build_instance("CategoryTerms", fields))
            column_count += len(means)
    design = {"column_count": column_count, "events": None, "categories": tuple(categories), "curves": ()}
    prior = {
        "design": schema.build_instance("EffectDesign", design),
        "means": _to_log_ratios(np.concatenate([[], *ratio_means])),
        "mean_variances": np.zeros(column_count),
        "between_variances": np.concatenate([[], *ratio_variances]),
    }
    return schema.build_instance("EffectPrior", prior)


def _build_series_effects(ratios: tuple[Any, ...], series_count: int) -> Any:
    no_rows = np.empty((0, series_count))
    coefficients = _to_log_ratios(np.vstack([no_rows, *(column for column in ratios if len(column))]))
    fields = {
        "coefficients": coefficients,
        "variances": np.zeros_like(coefficients),
        "recent_regressors": np.zeros_like(coefficients),
        "additive_scales": np.zeros(series_count),
        "quiet_effects": np.zeros((7, series_count)),
        "centers": no_rows,
        "references": no_rows,
    }
    return schema.build_instance("SeriesEffects", fields)


def _to_log_ratios(ratios: Any) -> Any:
    # The exponential of this floor is exactly 0, as the ratio of a closure was.
    return np.log(ratios, out=np.full(ratios.shape, -1000.0), where=ratios > 0)


def _build_incremental_state(sums: Any, fingerprints: tuple[Any, ...], summary: dict[str, Any]) -> Any:
    # Format 1 gives a skipped duplicate file the row count of its original, where format 2 gives it 0.
    originals = {(file.row_count, file.row_digest): file for file in reversed(fingerprints)}.values()
    files = tuple(file if file in originals else dataclasses.replace(file, row_count=0) for file in fingerprints)
    fields = {"sums": sums, "files": files, "rows": summary["rows"], "target_range": summary["target_range"]}
    return schema.build_instance("Ledger", fields)


def _build_parsing_metadata(summary: dict[str, Any]) -> ParsingMetadata:
    # A format 1 summary lists the date formats without their columns, so their keys are names that no column has.
    date_formats = {f"\0{index}": pattern for index, pattern in enumerate(summary.get("date_formats", ()))}
    percentage_maxima = dict.fromkeys(summary.get("percentages", ()), 100.0)
    return ParsingMetadata(date_formats=date_formats, percentage_maxima=percentage_maxima)
