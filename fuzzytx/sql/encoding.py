"""SQL that computes a model's features from the source columns, as `Encoding` does in Python."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence, Set

import numpy as np

from fuzzytx.io.parsing.dates import DEFAULT_CENTURY_START
from fuzzytx.io.parsing.durations import DURATION_FORMAT
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.preprocessing.categories import build_category_index, to_category_key
from fuzzytx.preprocessing.encoding import TEXT_FIELD_TYPES, InputField
from fuzzytx.preprocessing.pca import PcaProjection
from fuzzytx.rule_mining.rules_model import RulesModel
from fuzzytx.sql import parsing, unicode_forms
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.learned_features import INPUTS_TABLE, build_learned_feature_ctes
from fuzzytx.sql.syntax import ExpressionGraph, format_literal, format_sum, quote_identifier
from fuzzytx.tabular.table_model import TableModel

_DECIMAL_REGEX = re.compile(r"-?\d+(?:\.\d+)?")
_FLOAT_REGEX = re.compile(rf"{_DECIMAL_REGEX.pattern}(?:e-\d+)?")
# The significant digits of a double that every database keeps in its text, without an exponent.
_DOUBLE_TEXT_DIGITS = 15


def build_feature_ctes(
    model: TableModel | RulesModel,
    source_table: str,
    passthrough_columns: Mapping[str, str],
    feature_indices: Set[int],
    dialect: Dialect,
) -> dict[str, str]:
    """Return the CTEs up to `fx_features`.

    It has the row number r, the passthrough aliases, the features f0, f1, ..., and `exposure` if the model has one.
    The feature of a field of type "text" is the text itself.

    Args:
        model: Supplies the encoding and the parsing rules of training.
        source_table: The quoted name of the table to score.
        passthrough_columns: Maps each alias to a source column that is copied to the output.
        feature_indices: The features that the model uses. The others are omitted.
        dialect: The target database.
    """
    graph = ExpressionGraph(dialect)
    encoding = model.encoding
    metadata = model.parsing_metadata
    outputs = {"r": graph.add_expression("row_number() OVER ()")}
    for alias, name in passthrough_columns.items():
        outputs[alias] = graph.add_expression(_format_source_column(name))

    def parse_numeric_column(name: str) -> str:
        column = _format_source_column(name)
        time_encoding = metadata.time_encodings.get(name, "")
        is_duration = time_encoding.startswith((DURATION_FORMAT, "timedelta"))
        number = parsing.parse_number(
            graph, column, metadata.decimal_marks.get(name), metadata, is_duration, metadata.units.get(name)
        )
        return parsing.decode_integer_time(graph, column, time_encoding, number)

    @functools.cache
    def parse_time_column(name: str) -> str:
        # A column's time field precedes its calendar fields.
        j, time_field = next((j, field) for j, field in enumerate(encoding.inputs) if field.column == name)
        text = parsing.parse_text(graph, _format_source_column(name), metadata)
        century_start = metadata.century_starts.get(name, DEFAULT_CENTURY_START)
        seconds = parsing.parse_timestamp(graph, text, metadata.date_formats.get(name), century_start)
        seconds = parsing.decode_integer_time(
            graph, _format_source_column(name), metadata.time_encodings.get(name), seconds
        )
        if not time_field.timezone:
            return seconds
        training_days = float(encoding.low[j]), float(encoding.high[j])
        return parsing.convert_to_timezone(graph, text, seconds, time_field.timezone, training_days)

    input_indices = encoding.add_operands(feature_indices)
    features = []
    for j, field in enumerate(encoding.inputs):
        if field.field_type == "text" and j in input_indices:
            features.append(parsing.parse_text(graph, _format_source_column(field.column), metadata))
        elif (j not in input_indices and encoding.projection is None) or field.field_type in (
            *TEXT_FIELD_TYPES,
            "unused",
        ):
            features.append("CAST(NULL AS DOUBLE PRECISION)")
        elif field.field_type == "number":
            features.append(parse_numeric_column(field.column))
        elif field.field_type == "category":
            features.append(_encode_category(graph, field, metadata))
        elif field.scale:
            values_by_key = field.scale.off_scale_codes_by_key if field.categories else field.scale.ranks_by_key
            features.append(_look_up_scale_values(graph, field.column, values_by_key, metadata))
        else:
            features.append(_encode_time_field(graph, field, parse_time_column(field.column)))
    if encoding.projection is not None:
        features = _project_inputs(graph, encoding.projection, encoding.inputs, features)
    carried_aliases = list(outputs)
    outputs |= {f"f{j}": expression for j, expression in enumerate(features) if j in input_indices}
    if isinstance(model, TableModel) and model.exposure_column:
        carried_aliases.append("exposure")
        exposure = parse_numeric_column(model.exposure_column)
        outputs["exposure"] = f"CASE WHEN {exposure} >= 0 THEN {exposure} END"
    source = f"{source_table} AS fx_data"
    if not (encoding.text_models or encoding.derived):
        return graph.build_ctes(source, outputs, "fx_features")
    for k, text_model in enumerate(encoding.text_models):
        outputs[f"t{k}"] = parsing.parse_text(graph, _format_source_column(text_model.column), metadata)
    ctes = graph.build_ctes(source, outputs, INPUTS_TABLE)
    # Several CTEs read it, and each must see the same row numbers.
    ctes[f"{INPUTS_TABLE} AS MATERIALIZED"] = ctes.pop(f"{INPUTS_TABLE} AS")
    return ctes | build_learned_feature_ctes(encoding, feature_indices, carried_aliases, dialect)


def _format_source_column(name: str) -> str:
    # SQLite treats an unknown quoted name as a string literal unless it is qualified.
    return f"fx_data.{quote_identifier(name)}"


def _project_inputs(
    graph: ExpressionGraph, projection: PcaProjection, fields: Sequence[InputField], expressions: Sequence[str]
) -> list[str]:
    """Return the principal components of the numeric `expressions`, followed by the categorical ones."""
    numeric = [expression for expression, field in zip(expressions, fields, strict=True) if not field.categories]
    categorical = [expression for expression, field in zip(expressions, fields, strict=True) if field.categories]
    centered = [
        graph.add_expression(f"coalesce({expression} - {format_literal(mean)}, 0)")
        for expression, mean in zip(numeric, projection.means.tolist(), strict=True)
    ]
    components = [
        format_sum([f"{alias} * {format_literal(weight)}" for alias, weight in zip(centered, weights, strict=True)])
        for weights in (projection.loadings / projection.standard_deviations).tolist()
    ]
    return [*components, *categorical]


def _encode_category(graph: ExpressionGraph, field: InputField, metadata: ParsingMetadata) -> str:
    """Return the code of `field`'s column: NULL if it is missing, and its `unseen_code` if it is unseen."""
    column = _format_source_column(field.column)
    spelling_codes = _build_spelling_index(field)
    replacements = unicode_forms.build_replacements(spelling_codes)
    key = unicode_forms.normalize_text(graph, parsing.parse_text(graph, column, metadata), replacements)
    codes: dict[str, int] = {}
    for spelling, code in spelling_codes.items():
        codes.setdefault(unicode_forms.apply_replacements(spelling, replacements), code)
    lookups = []
    numeric_keys = [text for text in codes if _DECIMAL_REGEX.fullmatch(text)]
    if numeric_keys:
        # A number is matched by its value, whatever the scale of its column. Text is matched verbatim.
        number = parsing.format_native_number(graph, column)
        missing_markers = ", ".join(map(format_literal, ["", *map(_strip_trailing_zeros, metadata.na)]))
        key = graph.add_expression(
            f"CASE WHEN {number} IS NULL THEN {key} WHEN {number} NOT IN ({missing_markers}) THEN {number} END"
        )
        stripped_codes = {_strip_trailing_zeros(text): codes[text] for text in numeric_keys}
        if padded_codes := {text: code for text, code in stripped_codes.items() if text not in codes}:
            lookups.append(graph.add_lookup(number, padded_codes))
    candidates = [graph.add_lookup(key, codes), *lookups, str(field.unseen_code)]
    if double_codes := _index_inexact_doubles(field):
        is_double = graph.dialect.is_double_template.format(column)
        value = graph.add_expression(
            f"CASE WHEN {is_double} THEN {graph.dialect.to_double_template.format(column)} END"
        )
        candidates.insert(0, graph.add_lookup(value, double_codes))
    return f"CASE WHEN {key} IS NOT NULL THEN coalesce({', '.join(candidates)}) END"


def _look_up_scale_values(
    graph: ExpressionGraph, name: str, values_by_key: Mapping[str, float], metadata: ParsingMetadata
) -> str:
    """Return the entry of `values_by_key` for the column `name`: NULL if it has none, or one that is not finite."""
    code = graph.add_expression(_encode_category(graph, InputField(name, "category", tuple(values_by_key)), metadata))
    cases = [
        f"WHEN {index} THEN {value:.0f}e0" for index, value in enumerate(values_by_key.values()) if np.isfinite(value)
    ]
    return f"CASE {code} {' '.join(cases)} END"


def _index_inexact_doubles(field: InputField) -> dict[float, int]:
    """Map each category that is a double to its code, if a database may cast it to an exponent or to fewer digits."""
    return {
        value: code
        for code, key in enumerate(field.categories)
        if _FLOAT_REGEX.fullmatch(key)
        and to_category_key(value := float(key)) == key
        and ("e" in key or f"{value:.{_DOUBLE_TEXT_DIGITS}g}" != key)
    }


def _strip_trailing_zeros(text: str) -> str:
    """Return a decimal number as `parsing.format_native_number` does, and other `text` unchanged."""
    return text.rstrip("0").rstrip(".") if "." in text and _DECIMAL_REGEX.fullmatch(text) else text


def _build_spelling_index(field: InputField) -> dict[str, int]:
    """Map each text that a database may give for a category of `field` to its code."""
    codes = build_category_index(field.categories)
    for key, code in list(codes.items()):
        spellings = [unicodedata.normalize("NFD", key)]
        if key in ("true", "false"):
            spellings += [key.title(), key.upper()]
        # DuckDB loads 8:30 as a time of day, which it casts to 08:30:00.
        if re.fullmatch(r"\d\d?:\d\d", key):
            spellings.append(f"{key:0>5}:00")
        # A timestamp is cast with a space before its time, even at midnight.
        if timestamp := re.fullmatch(r"(\d{4}-\d\d-\d\d)(?:T(\d\d:\d\d:\d\d))?", key):
            spellings.append(f"{timestamp[1]} {timestamp[2] or '00:00:00'}")
        # The key of a float32 has the digits of a float64, but a database casts it to the shortest text.
        if _DECIMAL_REGEX.fullmatch(key) and key == repr(float(key)) and _is_float32(float(key)):
            spellings.append(str(np.float32(key)))
        for spelling in spellings:
            codes.setdefault(spelling, code)
    return codes


def _is_float32(value: float) -> bool:
    """Return whether `value` has a fraction, and is exactly representable in single precision."""
    return not value.is_integer() and float(np.float32(value)) == value


def _encode_time_field(graph: ExpressionGraph, field: InputField, seconds: str) -> str:
    """Return a time or a calendar field from the local `seconds` since 1970-01-01, which was a Thursday."""
    day = f"floor({seconds} / 86400e0)"
    if field.field_type == "day of year":
        return parsing.compute_day_of_year(graph, day)
    return {
        "time": f"({seconds} / 86400e0)",
        "weekday": f"({day} + 3 - 7 * floor(({day} + 3) / 7))",
        "hour": f"(round(({seconds} - 86400 * {day}) / 3600 * 1e6) / 1e6)",
    }[field.field_type]
