"""The one place where training data is built: from a DataFrame and its column roles to the arrays that a method fits.

There are three entry points, each of which calls the next:

- `prepare_training_data` takes a table that holds the target. The commands use it.
- `build_training_data` takes a table of inputs and a parsed target. The estimators use it.
- `assemble_training_data` takes encoded inputs and a parsed target. `mfad` uses it for its sample of many files.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuzzytx import limits
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.io.arrow_stream import import_arrow_stream
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.messages import format_count, format_option
from fuzzytx.model_selection.duplicates import DuplicateRows, find_duplicate_rows
from fuzzytx.model_selection.folds import Folds, ValidationOptions, make_folds
from fuzzytx.options.option import ColumnLevels, ColumnNames
from fuzzytx.preprocessing import column_selection, outliers
from fuzzytx.preprocessing.anonymization import anonymize_single_row_categories
from fuzzytx.preprocessing.categories import Label, list_categories
from fuzzytx.preprocessing.column_types import RequestedTypes, build_scale_fields, report_code_columns
from fuzzytx.preprocessing.encoding import Encoding, InputField, encode_features, get_column_type
from fuzzytx.preprocessing.entity_groups import detect_entity_groups
from fuzzytx.preprocessing.monotonic_constraints import build_monotonic_constraints
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale, count_category_keys
from fuzzytx.preprocessing.pca import fit_pca
from fuzzytx.preprocessing.rating_scale import add_scale_bounds
from fuzzytx.preprocessing.sentinel_values import warn_about_input_sentinels, warn_about_target_sentinels
from fuzzytx.preprocessing.targets import resolve_positive_class, warn_infinite_values
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.text.detection import TextColumn, build_text_column, detect_text_column
from fuzzytx.preprocessing.training_target import TrainingTarget, parse_training_target
from fuzzytx.timeseries.time_columns import parse_time_columns

_DUPLICATE_NOTICE_SHARE = 0.05  # Fewer duplicate rows barely change a score, and are only counted in the summary.
_SAMPLE_ROW_COUNT = 20_000  # Enough for charts and importances, whose cost then does not grow with the table.


@dataclass(frozen=True)
class ColumnRoles:
    """The options that give columns their roles, and how a method needs the inputs prepared.

    The fields up to `loss` are the options of the same names.

    Attributes:
        use_calendar_features: Whether a date also gives its day of year, weekday and hour, and a scale a field for
            its off-scale values.
        winsorize_inputs: Whether to clip outliers, one of which would put all other rows in one cell of a uniform grid.
        keep_input_order: Whether the features follow the given order. Otherwise they are sorted by name, so that the
            order of the columns changes no result.
        keep_unusable_inputs: Whether to keep constant and identifier columns even though `inputs` is not set.
        detect_entities: Whether to group the rows by a detected entity, unless `group` or `time` is set.
        are_rows_independent: Whether a key proves that equal rows are separate observations, and not duplicates.
        detect_codes: Whether integer inputs with the names of codes are categorical, unless `pca` is set.
        learn_features: Whether the method learns text scores and derived features. Only then are text columns inputs.
    """

    target: str
    _: KW_ONLY
    inputs: ColumnNames = None
    ignore: ColumnNames = None
    group: ColumnNames = None
    time: ColumnNames = None
    pca: int | None = None
    categorical: ColumnNames = None
    ordinal: ColumnLevels = None
    text: ColumnNames = None
    positive: Label | None = None
    increasing: ColumnNames = None
    decreasing: ColumnNames = None
    weight: str | None = None
    exposure: str | None = None
    loss: str | None = None
    use_calendar_features: bool = True
    winsorize_inputs: bool = False
    keep_input_order: bool = False
    keep_unusable_inputs: bool = False
    detect_entities: bool = True
    are_rows_independent: bool = False
    detect_codes: bool = True
    learn_features: bool = False

    def match_requested_types(self, available: Sequence[str]) -> RequestedTypes:
        """Return the options `categorical`, `text` and `ordinal` for a table with the `available` columns."""
        return RequestedTypes.from_options(available, self.categorical, self.text, self.ordinal)

    def adjust_for_grid(self, node_counts: Sequence[int] | None) -> ColumnRoles:
        """Return the roles for a method that fits one uniform grid, whose axes the user can order."""
        keep_input_order = self.inputs is not None or len(node_counts or []) > 1
        return dataclasses.replace(
            self,
            use_calendar_features=False,
            winsorize_inputs=True,
            keep_input_order=keep_input_order,
            detect_codes=False,
        )


@dataclass(frozen=True)
class TrainingData:
    """The rows that have a target, encoded for a method.

    Attributes:
        summary: The first entries of the result's summary.
        parsing_metadata: How the table was written, for reading later tables the same way.
        labels: The class labels in the order of their codes. Empty for a numeric target.
        groups: Each row's group code. A group stays in one fold.
        times: Each row's time, if the folds follow time.
        inlier_range: The range of a numeric target without its outliers, if it has any.
        positive_index: Of two classes, the code of the positive one.
        monotonic_constraints: For each feature, 1 if the score must not fall as it rises, -1 if it must not rise, or 0.
        row_indices: Each row's index in the user's table. None if no row was dropped.
        has_frequency_weights: Whether a weight counts repeats of its row, and not only its relative importance.
        learn_features: Whether the method may add derived features.
        corpora: The texts of each column that has a field of type "text".
    """

    target_name: str
    features: Features
    target: Target
    encoding: Encoding
    _: KW_ONLY
    summary: dict[str, Any]
    parsing_metadata: ParsingMetadata
    labels: tuple[Label, ...] = ()
    groups: IntArray | None = None
    times: Array | None = None
    inlier_range: tuple[float, float] | None = None
    positive_index: int | None = None
    monotonic_constraints: IntArray | None = None
    exposure: FloatArray | None = None
    row_indices: IntArray | None = None
    has_frequency_weights: bool = False
    learn_features: bool = False
    corpora: Mapping[str, Corpus] = dataclasses.field(default_factory=dict)

    @property
    def fit_target(self) -> Target:
        """The target that the booster fits: a rate weighted by its exposure, or winsorized to the `inlier_range`."""
        target = self.target
        if self.exposure is not None:
            weights = self.exposure * (1 if target.weights is None else target.weights)
            return dataclasses.replace(target.with_values(target.values / self.exposure), weights=weights)
        return target if self.inlier_range is None else target.with_values(target.values.clip(*self.inlier_range))

    def take(self, rows: Array | slice) -> TrainingData:
        """Return the rows at some indices, or under a mask."""
        row_arrays = {name: getattr(self, name) for name in ("groups", "times", "exposure", "row_indices")}
        return dataclasses.replace(
            self,
            features=self.features.take_rows(rows),
            target=self.target.take_rows(rows),
            **{name: values[rows] for name, values in row_arrays.items() if values is not None},
        )

    def replace_features(self, learned: TrainingData, features: Features) -> TrainingData:
        """Return these rows with `features`, whose encoding is that of `learned`."""
        return dataclasses.replace(
            self,
            features=features,
            encoding=learned.encoding,
            summary=learned.summary,
            monotonic_constraints=learned.monotonic_constraints,
            corpora=learned.corpora,
        )

    def split_folds(self, validation: ValidationOptions) -> Folds:
        """Assign the rows to cross-validation folds."""
        return make_folds(self.features, self.target, *validation, self.groups, self.times)

    def sample_row_indices(self) -> IntArray:
        """Return the sorted indices of a fixed random sample of the rows, or of all rows of a small table."""
        row_count = self.features.row_count
        if row_count <= _SAMPLE_ROW_COUNT:
            return np.arange(row_count)
        return np.sort(np.random.default_rng(0).integers(row_count, size=_SAMPLE_ROW_COUNT))

    def sample_features(self) -> FloatArray:
        """Return the features of the rows of `sample_row_indices`, shape (feature_count, sample_size)."""
        return self.features.get_block(self.sample_row_indices())


def prepare_training_data(
    table: pd.DataFrame, roles: ColumnRoles, target_type: Literal["number", "class", "either"]
) -> TrainingData:
    """Parse the target column as `target_type`, and build the training data from the rows that have a target."""
    table = validate_table(table)
    index_levels = frames.find_index_levels(table)
    table = frames.insert_index_columns(table)
    available = list(table.columns)
    target_name = names.match_column(roles.target, available)
    group_columns = names.match_columns(roles.group, available)
    weight_columns = {
        role: names.match_column(name, available)
        for role, name in [("weight", roles.weight), ("exposure", roles.exposure)]
        if name is not None
    }
    reserved = [target_name, *group_columns, *index_levels, *weight_columns.values()]
    candidates = select_candidate_columns(available, roles.inputs, roles.ignore, reserved)
    if target_name in [*candidates, *weight_columns.values()]:
        role = "an input" if target_name in candidates else "a weight or an exposure"
        raise UsageError(f"{target_name!r} is the target, so it cannot be {role} too.")
    requested_types = roles.match_requested_types(available)
    requested_types.check_columns_are_used(candidates, target_name)
    target = parse_training_target(table, target_name, target_type, weight_columns, roles.loss, requested_types)
    if target_name in requested_types.categorical and not target.labels:
        raise UsageError(
            f"{format_option('categorical')} names the target, {target_name!r}.",
            "use `classify` for a target of codes.",
        )
    data = build_training_data(table, candidates, target, roles)
    if group_columns:
        groups = encode_groups(table[group_columns])[target.row_selector]
        data = dataclasses.replace(data, groups=groups, summary=data.summary | {"group": group_columns})
    if roles.time:
        data = dataclasses.replace(data, times=_parse_times(table, roles.time, target.row_mask)[target.row_selector])
    if group_columns and roles.time:
        log_warning(
            f"{format_option('time')} decides the folds, "
            "so a group's later rows are scored after its earlier ones were learned."
        )
    return data


def build_training_data(
    table: pd.DataFrame, candidates: Sequence[str], target: TrainingTarget, roles: ColumnRoles
) -> TrainingData:
    """Select the usable inputs among the `candidates`, and encode them for the rows of `table` that `target` keeps."""
    requested_types = roles.match_requested_types(list(table.columns))
    parsed = parse_input_columns(table, candidates, requested_types.column_names)
    rows = target.row_selector
    texts = find_text_columns(parsed[rows], requested_types) if roles.learn_features else {}
    summary: dict[str, Any] = {}
    input_names = list(candidates)
    if not roles.inputs and not roles.keep_unusable_inputs:
        input_names, summary["left_out"] = column_selection.select_usable_columns(parsed[rows], candidates, texts)
    if not input_names:
        raise UsageError(f"{format_option('ignore')} leaves none of the columns in {format_option('inputs')}.")
    if not roles.keep_input_order:
        input_names.sort(key=names.to_natural_sort_key)
    columns = {name: parsed[name][rows] for name in input_names}
    columns |= convert_code_columns(columns, roles, list(table.columns))
    if roles.winsorize_inputs:
        columns = {name: _winsorize_column(column) for name, column in columns.items()}
    fields: tuple[InputField, ...] = ()
    for name, column in columns.items():
        if name not in texts:
            fields += tuple(
                build_column_fields(column, requested_types.find_scale(column), roles.use_calendar_features)
            )
            continue
        if texts[name].is_category:
            fields += (InputField(name, "category", list_categories(column)),)
        fields += (InputField(name, "text"),)
    text_hashes = {InputField(name, "text"): text.row_hashes for name, text in texts.items()}
    input_features = encode_features(fields, columns, text_hashes)
    encoding, features = fit_encoding(fields, input_features, roles.pca)
    for field, has_missing in zip(fields, () if encoding.has_missing is None else encoding.has_missing, strict=False):
        if has_missing and field.field_type == "number":
            warn_infinite_values(field.encode(parsed[field.column]), field.column)
    warn_about_input_sentinels(fields, input_features, input_features.row_count)
    parsing_metadata = ParsingMetadata.from_attrs(table) | ParsingMetadata.from_attrs(parsed)
    if exposure_column := target.summary.get("exposure"):
        parsing_metadata |= ParsingMetadata.from_attrs(frames.parse_columns(table[[exposure_column]], quiet=True))
    # A column that is left out has no effect, and so satisfies any constraint.
    increasing, decreasing = (
        [name for name in names.match_columns(option, list(table.columns)) if name not in summary.get("left_out", ())]
        for option in (roles.increasing, roles.decreasing)
    )
    roles = dataclasses.replace(roles, increasing=increasing, decreasing=decreasing)
    data = assemble_training_data(features, encoding, target, roles, parsing_metadata, summary)
    data = dataclasses.replace(data, corpora={name: text.corpus for name, text in texts.items()})
    if roles.group or roles.time or not roles.detect_entities:
        return data
    used_names = {*input_names, target.name, target.summary.get("weight"), exposure_column}
    unused_columns = table[[name for name in table.columns if name not in used_names]][rows]
    if entity := detect_entity_groups(fields, input_features, unused_columns, data.fit_target):
        return dataclasses.replace(
            data, groups=entity.groups, summary=data.summary | {"grouped_by": entity.column_names}
        )
    return data


def find_text_columns(parsed: pd.DataFrame, requested_types: RequestedTypes) -> dict[str, TextColumn]:
    """Return the columns that the option `text` names, and those detected among the ones that no option names."""
    texts = {}
    for name in parsed.columns:
        if name in requested_types.text:
            texts[name] = build_text_column(parsed[name])
        elif name not in requested_types.column_names and (text := detect_text_column(parsed[name])):
            texts[name] = text
    return texts


def convert_code_columns(
    columns: Mapping[str, pd.Series[Any]], roles: ColumnRoles, available: Sequence[str]
) -> dict[str, pd.Series[Any]]:
    """Return those of the parsed `columns` that are codes by their names, as categoricals. They are reported."""
    if not roles.detect_codes or roles.pca:
        return {}
    # A monotonic constraint or a time says that the numbers have an order.
    ordered_names = [
        name
        for option in (roles.increasing, roles.decreasing, roles.time)
        for name in names.match_columns(option, available)
    ]
    code_columns = {
        name: column.where(np.isfinite(column)).astype("category")
        for name, column in columns.items()
        if name not in ordered_names and column_selection.is_code_column(column)
    }
    report_code_columns(list(code_columns))
    return code_columns


def build_column_fields(column: pd.Series[Any], scale: OrdinalScale | None, use_extra_fields: bool) -> list[InputField]:
    """Return the input fields of `column`. `use_extra_fields` permits calendar fields and an off-scale field."""
    if scale is None:
        return column_selection.build_input_fields(column, use_extra_fields)
    return build_scale_fields(str(column.name), scale, count_category_keys(column), use_extra_fields)


def assemble_training_data(
    features: Features,
    encoding: Encoding,
    target: TrainingTarget,
    roles: ColumnRoles,
    parsing_metadata: ParsingMetadata,
    summary: dict[str, Any],
) -> TrainingData:
    """Combine encoded inputs with a target, resolving the positive class and the monotonic constraints of `roles`.

    `summary` holds the caller's entries for the result's summary. If it has `rows`, the features are a sample of that
    many rows. The constrained columns must be lists of exact names.
    """
    if roles.are_rows_independent:
        features = dataclasses.replace(features, are_rows_independent=True)
    positive_index = resolve_positive_class(roles.positive, target.labels, target.target)
    summary = target.summary | summary
    summary.setdefault("rows", features.row_count)
    # A target with outliers already has a notice that names them.
    if target.inlier_range is None:
        warn_about_target_sentinels(target.name, target.target.values, target.labels, summary["rows"])
    summary |= {"inputs": [feature.name for feature in encoding.features]} | parsing_metadata.to_summary()
    if summary["rows"] == features.row_count:
        summary |= _summarize_duplicates(find_duplicate_rows(features, target.target), features.row_count)
        repeat_counts = target.target.weights if target.has_frequency_weights else None
        encoding = anonymize_single_row_categories(encoding, features, repeat_counts)
    if scale_names := [field.column for field in encoding.inputs if field.field_type == "ordinal"]:
        summary["ordinal"] = scale_names
    if target.scale:
        encoding = dataclasses.replace(encoding, target_scale=target.scale)
    increasing = list(roles.increasing or ())
    decreasing = list(roles.decreasing or ())
    constraints = build_monotonic_constraints(encoding, increasing, decreasing, target.labels, positive_index)
    summary |= {key: columns for key, columns in [("increasing", increasing), ("decreasing", decreasing)] if columns}
    return TrainingData(
        target.name,
        features,
        add_scale_bounds(target.target) if target.exposure is None else target.target,
        encoding,
        summary=summary,
        parsing_metadata=parsing_metadata,
        labels=target.labels,
        inlier_range=target.inlier_range,
        positive_index=positive_index,
        monotonic_constraints=constraints,
        exposure=target.exposure,
        row_indices=None if target.row_mask.all() else np.flatnonzero(target.row_mask),
        has_frequency_weights=target.has_frequency_weights,
        learn_features=roles.learn_features,
    )


def validate_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return a caller's DataFrame with column names that are distinct strings."""
    table = import_arrow_stream(table)
    if not isinstance(table, pd.DataFrame):
        raise UsageError(f"table must be a DataFrame; got {type(table).__name__}.", "read a file with read_table.")
    limits.COLUMNS.check(table.shape[1])
    return frames.normalize_column_names(table)


def select_candidate_columns(
    available: Sequence[str], inputs: ColumnNames, ignore: ColumnNames, reserved: Sequence[str]
) -> list[str]:
    """Return the columns that may be inputs. Those `reserved` for another role count only if `inputs` names them."""
    excluded = {*names.match_columns(ignore, available), *([] if inputs else reserved)}
    return [name for name in names.match_columns(inputs, available) or available if name not in excluded]


def parse_input_columns(
    table: pd.DataFrame, column_names: Sequence[str], categorical: ColumnNames = None
) -> pd.DataFrame:
    """Return some columns of `table` as numbers, dates and categories. Those in `categorical` are categories."""
    code_columns = [name for name in names.match_columns(categorical, list(table.columns)) if name in column_names]
    columns = frames.mark_codes_as_categorical(table[list(column_names)], table)
    return frames.parse_columns(columns.astype(dict.fromkeys(code_columns, "category")) if code_columns else columns)


def _summarize_duplicates(duplicates: DuplicateRows, row_count: int) -> dict[str, int]:
    """Return the summary entry for the duplicate rows, and log a notice if they are many."""
    count = duplicates.duplicate_count
    if count >= _DUPLICATE_NOTICE_SHARE * row_count:
        extent = "exactly" if duplicates.is_exact else "in the target and in every column that has many values"
        log_warning(
            f"{format_count(count, 'row')} of {row_count:,} repeat another {extent}; copies are held out together."
        )
    return {"repeated_rows": count} if count else {}


def _winsorize_column(column: pd.Series[Any]) -> pd.Series[Any]:
    if get_column_type(column) != "number":
        return column
    values = column.to_numpy(float, na_value=np.nan)
    if inlier_range := outliers.find_inlier_range(values, str(column.name), is_target=False):
        return pd.Series(np.where(np.isinf(values), np.nan, values.clip(*inlier_range)), column.index, name=column.name)
    return column


def fit_encoding(fields: tuple[InputField, ...], features: Features, pca: int | None) -> tuple[Encoding, Features]:
    """Return the encoding of `fields`, and their `features` after any projection on `pca` principal components."""
    low, high, has_missing = features.bounds
    if pca is None:
        return Encoding(fields, low, high, has_missing=has_missing), features
    numeric_indices = [index for index, field in enumerate(fields) if not field.categories]
    if pca > len(numeric_indices):
        raise UsageError(
            f"{format_option('pca')} must be at most the number of numeric inputs, {len(numeric_indices)}; got {pca}."
        )
    encoding = Encoding(fields, low, high, fit_pca(features.select_columns(numeric_indices), pca), has_missing)
    return encoding, encoding.compute_features(features)


def encode_groups(columns: pd.DataFrame) -> IntArray:
    """Return a code for each row, equal for rows with equal values. A row with no value is a group by itself."""
    codes = columns.groupby(list(columns.columns), sort=True, observed=True, dropna=False).ngroup().to_numpy()
    return np.where(columns.isna().all(axis=1), codes.max() + 1 + np.arange(len(codes)), codes)


def _parse_times(table: pd.DataFrame, time: ColumnNames, required_mask: BoolArray) -> Array:
    column = parse_time_columns(table, names.match_columns(time, list(table.columns)))
    if missing_count := int(column[required_mask].isna().sum()):
        raise FuzzytxError(
            f"{format_count(missing_count, 'row')} with no time in {column.name!r}.",
            f"fill them in, or omit {format_option('time')}.",
        )
    return (column.dt.tz_convert(None) if isinstance(column.dtype, pd.DatetimeTZDtype) else column).to_numpy()
