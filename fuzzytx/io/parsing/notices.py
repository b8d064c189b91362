"""The notices that report, for each column, what type inference decided and which cells it could not parse."""

from collections.abc import Mapping

from fuzzytx.io.parsing import numbers, unit_inference
from fuzzytx.io.parsing.statistics import CODES_FORMAT, ColumnParseSpec, ParseStatistics
from fuzzytx.io.parsing.type_inference import TypeInferrer
from fuzzytx.messages import format_count, format_list

# A text column gets a notice if one format parses this fraction of it. A lower value also reports ordinary labels.
_MIN_PARSEABLE_FRACTION = 0.4
# Characters of a cell quoted in a notice, which should fit on one line.
_MAX_EXAMPLE_LENGTH = 40


def build_column_notices(
    inferrer: TypeInferrer,
    specs: Mapping[str, ColumnParseSpec],
    parse_statistics: Mapping[str, ParseStatistics],
    position_unit: str,
) -> dict[str, str]:
    """Return the notice of each column that has one. `position_unit` is "line" or "row"."""
    notices = {}
    for name, spec in specs.items():
        statistics = parse_statistics[name]
        declared_type = inferrer.declared_types.get(name)
        clauses = [inferrer.notices[name]] if name in inferrer.notices else []
        is_training_unit = name in inferrer.training_metadata.units and len(statistics.units.examples) < 2
        if spec.unit and statistics.units.suffix_counts and not is_training_unit:
            clauses.insert(0, unit_inference.describe_unit(statistics, spec.unit))
        example = ""
        if statistics.first_unparseable:
            line_number, cell = statistics.first_unparseable
            example = f"{cell[:_MAX_EXAMPLE_LENGTH]!r} on {position_unit} {line_number:,}"
        if spec.column_type in ("number", "date") and example:
            cell_count = format_count(statistics.non_missing_count - statistics.parsed_counts[spec.format], "cell")
            clauses.append(f"{cell_count} with no {spec.column_type} counted as missing, first {example}")
        elif spec.column_type == "text" and name not in inferrer.forced_types and declared_type != "labels":
            reason = _explain_text_type(spec, statistics, declared_type == "string", example)
            if reason:
                clauses.append(reason)
        if statistics.infinite_count:
            ellipsis = ["..."] if statistics.infinite_count > len(statistics.infinite_lines) else []
            lines = format_list([*statistics.infinite_lines, *ellipsis])
            value_count = format_count(statistics.infinite_count, "infinite value")
            clauses.append(f"{value_count} counted as missing, on {position_unit} {lines}")
        if clauses:
            notices[name] = "; ".join(clauses)
    return notices


def _explain_text_type(
    spec: ColumnParseSpec, statistics: ParseStatistics, is_declared_string: bool, example: str
) -> str | None:
    """Return why a column that resembles numbers or dates is text, or None. `example` quotes an unparseable cell."""
    if spec.format == CODES_FORMAT:
        return "its whole numbers are too long to calculate with, so they are kept exactly, as codes"
    if mixed_units := unit_inference.describe_mixed_units(statistics):
        return f"read as text, because it mixes units: {mixed_units}"
    if is_declared_string and statistics.is_parseable:
        return "stored as text, so its values are labels, and not numbers"
    parsed_counts = statistics.parsed_counts
    min_parsed_count = statistics.non_missing_count * _MIN_PARSEABLE_FRACTION
    if statistics.non_missing_count and max(parsed_counts.values(), default=0) >= min_parsed_count:
        if max(parsed_counts, key=parsed_counts.__getitem__) not in numbers.DECIMAL_MARKS:
            return "read as text, because its dates are not all in one format"
        if example and not statistics.has_leading_zeros:
            return f"read as text, because too many cells are not numbers, such as {example}"
    return None
