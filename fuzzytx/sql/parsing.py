"""SQL that parses a column as text, a number or a timestamp, by the parsing rules of the training table.

Parameters named `column`, `text`, `day` and the like are SQL expressions, and so is each result. The databases share
no date or regular expression functions, so only `trim`, `substr`, `replace` and LIKE are used on text.
"""

import re

import numpy as np
import pandas as pd

from fuzzytx.io.parsing import units
from fuzzytx.io.parsing.dates import QUARTER_FORMAT
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.numbers import parse_numeric_sentinels
from fuzzytx.sql.syntax import ExpressionGraph, format_literal

_DIGITS = "0123456789"
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_UNIT_SYMBOLS = "%$€£¥₹₽₩₺₪ )"
_CURRENCY_CODES = ("US", "R", "A", "C", "HK", "NZ", "USD", "EUR", "GBP", "CHF", "JPY", "zł", "kr")
# Every character that may surround a formatted number.
_AFFIX_CHARACTERS = _UNIT_SYMBOLS + "".join(dict.fromkeys("".join(_CURRENCY_CODES)))
_GROUP_SEPARATORS = " '’\u00a0\u202f"
_WHITESPACE = "' \t\r\n\u00a0\u202f'"
_MONTH_ABBREVIATIONS = "janfebmaraprmayjunjulaugsepoctnovdec"
# The 1-based start and the length of each field of an ISO 8601 timestamp, by its strftime code.
_ISO_FIELD_SPANS = {"Y": (1, 4), "m": (6, 2), "d": (9, 2), "H": (12, 2), "M": (15, 2)}
# The LIKE pattern of each form of UTC offset, and how far before the last character its hours and minutes start.
_UTC_OFFSET_FORMS = [("__:__", 4, 1), ("____", 3, 1), ("__", 1, None)]
_SECONDS_PER_DAY = 86_400
# A period of at least this many days is a whole number of months, and has no fixed length.
_MIN_MONTH_DAYS = 28
_MEAN_MONTH_DAYS = 30.4
# A time zone's transitions are listed for this many days on each side of the training range. More lengthen the query.
_TIMEZONE_MARGIN_DAYS = 3660
# The limits of that list in days since 1970 (1901 to 2098), which bound the cost of extreme training dates.
_TIMEZONE_DAY_RANGE = (-25_000, 47_000)
# Offsets are sampled at this interval. It finds exactly the transitions on the hour or half hour.
_TRANSITION_RESOLUTION_SECONDS = 1800


def parse_text(graph: ExpressionGraph, column: str, metadata: ParsingMetadata) -> str:
    """Return `column` as trimmed text, or NULL if it is empty or a missing-value marker."""
    text = graph.add_expression(graph.dialect.to_text_template.format(column))
    trimmed = f"trim(replace({text}, '\u00a0', ' '), ' \t\r\n\u200b\ufeff')"
    missing_markers = ", ".join(map(format_literal, ["", *metadata.na]))
    return graph.add_expression(f"CASE WHEN {trimmed} NOT IN ({missing_markers}) THEN {trimmed} END")


def format_native_number(graph: ExpressionGraph, column: str) -> str:
    """Return `column` in decimal digits without trailing zeros, such as 1.5 for 1.50, or NULL if it is not a number."""
    dialect = graph.dialect
    is_text = dialect.is_text_template.format(column)
    text = graph.add_expression(f"CASE WHEN NOT {is_text} THEN {dialect.to_decimal_text_template.format(column)} END")
    stripped = f"CASE WHEN {text} LIKE '%.%' THEN rtrim(rtrim({text}, '0'), '.') ELSE {text} END"
    return graph.add_expression(f"CASE WHEN trim(ltrim({text}, '-'), '{_DIGITS}.') = '' THEN {stripped} END")


def parse_number(
    graph: ExpressionGraph,
    column: str,
    decimal_mark: str | None,
    metadata: ParsingMetadata,
    is_duration: bool = False,
    unit: str | None = None,
) -> str:
    """Return `column` as a finite number or NULL.

    With the `decimal_mark` of training, text may have group separators, a currency and an accounting sign.
    If `is_duration`, a duration is converted to seconds. Text may end in the `unit` of training.
    """
    is_text = graph.dialect.is_text_template.format(column)
    if is_duration:
        is_text = f"({is_text} OR {graph.dialect.is_clock_template.format(column)})"
    native_value = graph.add_expression(
        f"CASE WHEN NOT {is_text} THEN {graph.dialect.to_double_template.format(column)} END"
    )
    source_text = graph.dialect.to_text_template.format(column)
    text = graph.add_expression(f"CASE WHEN {is_text} THEN replace(trim({source_text}), '−', '-') END")
    if unit:
        text = _strip_unit(graph, text, unit)
    candidates = [native_value, _parse_duration(graph, column, text)] if is_duration else [native_value]
    if decimal_mark is None:
        unsigned = f"ltrim({text}, '+-')"
        is_negative = f"{text} LIKE '-%'"
    else:
        thousands_mark = "." if decimal_mark == "," else ","
        text = _filter_formatted_number(graph, text, thousands_mark, decimal_mark)
        for substring in ["kr.", thousands_mark, *_GROUP_SEPARATORS]:
            text = f"replace({text}, {format_literal(substring)}, '')"
        text = graph.add_expression(
            f"trim(replace(replace({text}, ',', '.'), '(', '-'), {format_literal(_AFFIX_CHARACTERS)})"
        )
        unsigned = f"trim({text}, {format_literal(_AFFIX_CHARACTERS + '+-')})"
        is_negative = f"{text} LIKE '-%' OR {text} LIKE '%-'"
    unsigned = graph.add_expression(f"lower({unsigned})")
    # The syntax is validated first: SQLite casts any text to a number, and DuckDB fails on invalid text.
    suffix = graph.add_expression(f"ltrim({unsigned}, '{_DIGITS}.')")
    is_exponent = f"rtrim({suffix}, '{_DIGITS}') IN ('e', 'e+', 'e-') AND {suffix} NOT IN ('e', 'e+', 'e-')"
    is_valid = (
        f"ltrim({unsigned}, '.') <> {suffix} AND {unsigned} NOT LIKE '%.%.%' AND ({suffix} = '' OR {is_exponent})"
    )
    sign = f"CASE WHEN {is_negative} THEN -1 ELSE 1 END"
    parsed_value = f"CASE WHEN {is_valid} THEN {sign} * CAST({unsigned} AS DOUBLE PRECISION) END"
    value = graph.add_expression(f"coalesce({', '.join(candidates)}, {parsed_value})")
    condition = f"abs({value}) < 1.797e308"
    if sentinels := parse_numeric_sentinels(metadata.na, None):
        condition += f" AND {value} NOT IN ({', '.join(map(format_literal, sentinels))})"
    return graph.add_expression(f"CASE WHEN {condition} THEN {value} END")


def _strip_unit(graph: ExpressionGraph, text: str, unit: str) -> str:
    """Return `text` without a suffix that spells `unit`, as `units.strip_unit` does."""
    text = graph.add_expression(f"trim({text}, {_WHITESPACE})")
    suffix = graph.add_expression(f"ltrim({text}, {format_literal(units.NUMBER_CHARACTERS)})")
    key = units.to_unit_key(unit)
    has_unit = f"{suffix} IN ({format_literal(key)}, {format_literal(f'{key}.')})"
    if spellings := units.list_lower_case_spellings(unit):
        # The databases differ in which non-ASCII letters they convert, so both sides are converted alike.
        lower_case_spellings = ", ".join(f"lower({format_literal(spelling)})" for spelling in spellings)
        other_units = ", ".join(map(format_literal, units.CASE_SENSITIVE_UNITS))
        has_unit = f"lower({suffix}) IN ({lower_case_spellings}) AND rtrim({suffix}, '.') NOT IN ({other_units})"
    number = f"trim(substr({text}, 1, length({text}) - length({suffix})), {_WHITESPACE})"
    return graph.add_expression(f"CASE WHEN {has_unit} THEN {number} ELSE {text} END")


def _parse_duration(graph: ExpressionGraph, column: str, text: str) -> str:
    """Return `text`, such as 54:05:03 or -1 days +23:00:00, in seconds. The days and the time have separate signs."""
    day_position = graph.dialect.find_substring_template.format(text, "' day'")
    day_text = graph.add_expression(f"CASE WHEN {day_position} > 0 THEN substr({text}, 1, {day_position} - 1) END")
    clock = graph.add_expression(f"coalesce(ltrim(substr({text}, length({day_text}) + 5), 's, '), {text})")
    # A database omits the time of an interval of whole days. In text, it is required.
    is_interval = graph.add_expression(graph.dialect.is_clock_template.format(column))
    unsigned = graph.add_expression(
        f"CASE WHEN {is_interval} AND {clock} = '' THEN '0:00:00' ELSE ltrim({clock}, '+-') END"
    )
    suffix = graph.add_expression(f"ltrim({unsigned}, '{_DIGITS}')")
    days = graph.add_expression(_parse_digits(f"ltrim(coalesce({day_text}, '0'), '-')"))
    hours = graph.add_expression(_parse_digits(_extract_prefix(unsigned, _DIGITS)))
    minutes = graph.add_expression(_parse_digits(f"substr({suffix}, 2, 2)"))
    seconds = graph.add_expression(_parse_digits(f"substr({suffix}, 5)"))
    total = (
        f"CASE WHEN {day_text} LIKE '-%' THEN -86400 ELSE 86400 END * {days} "
        f"+ CASE WHEN {clock} LIKE '-%' THEN -1 ELSE 1 END * ({hours} * 3600 + {minutes} * 60 + {seconds})"
    )
    return graph.add_expression(
        f"CASE WHEN {suffix} LIKE ':__:__%' AND {minutes} < 60 AND {seconds} < 60 THEN {total} END"
    )


def _filter_formatted_number(graph: ExpressionGraph, text: str, thousands_mark: str, decimal_mark: str) -> str:
    """Return `text`, or NULL if it has letters that are not a currency ($5K) or a misplaced thousands mark (1,5)."""
    non_letters = format_literal(_DIGITS + _UNIT_SYMBOLS + _GROUP_SEPARATORS + "(+-.,")
    letters = graph.add_expression(f"trim({text}, {non_letters})")
    affixes = format_literal(_AFFIX_CHARACTERS + _GROUP_SEPARATORS + "(+-")
    digits = graph.add_expression(f"trim(replace({text}, 'kr.', ''), {affixes})")
    has_valid_letters = f"{letters} IN ('', 'e', 'E', {', '.join(map(format_literal, _CURRENCY_CODES))})"
    # These letters are a currency only before a dollar sign, as in R$.
    lacks_dollar_sign = f"{letters} IN ('R', 'A', 'C') AND {text} NOT LIKE '%$%'"
    has_valid_groups = (
        f"{digits} NOT LIKE '%{thousands_mark}%' "
        f"OR {digits} || '{decimal_mark}' LIKE '%{thousands_mark}___{decimal_mark}%'"
    )
    return graph.add_expression(
        f"CASE WHEN {has_valid_letters} AND NOT ({lacks_dollar_sign}) AND ({has_valid_groups}) THEN {text} END"
    )


def parse_timestamp(graph: ExpressionGraph, text: str, date_format: str | None, century_start: int) -> str:
    """Return `text`, in ISO 8601 or the `date_format` of training, as seconds since 1970, ignoring any UTC offset.

    A two-digit year falls in the hundred years from `century_start`.
    """
    iso_fields = {
        code: _parse_digits(f"substr({text}, {start}, {length})") for code, (start, length) in _ISO_FIELD_SPANS.items()
    }
    iso_fields["S"] = _parse_digits(_extract_prefix(f"substr({text}, 18)", _DIGITS + "."))
    format_fields = _parse_date_fields(graph, text, date_format, century_start) if date_format else {}
    is_iso = f"{text} LIKE '____-__%' AND {iso_fields['Y']} > 0"
    if format_fields:
        # A database that typed the column as timestamps gives complete ISO dates. Other text is in `date_format`.
        is_iso += f" AND {text} LIKE '____-__-__%' AND {iso_fields['m']} > 0 AND {iso_fields['d']} > 0"
        is_iso += f" AND lower({text}) NOT LIKE '%m'"
    year, month, day, hour, minute, second = (
        graph.add_expression(f"CASE WHEN {is_iso} THEN {iso_fields[code]} ELSE {format_fields.get(code, 'NULL')} END")
        for code in "YmdHMS"
    )
    day = f"coalesce({day}, 1)"
    time_of_day = f"coalesce({hour}, 0) * 3600 + coalesce({minute}, 0) * 60 + coalesce({second}, 0)"
    epoch_day = graph.add_expression(_compute_epoch_day(year, month, day))
    # The arithmetic would carry 30 February into March. The time 24:00 is valid, as the next midnight.
    is_valid = (
        f"{month} BETWEEN 1 AND 12 AND {day} >= 1 AND {epoch_day} < {_compute_epoch_day(year, f'({month} + 1)', '1')} "
        f"AND coalesce({minute}, 0) < 60 AND {time_of_day} <= 86400"
    )
    return graph.add_expression(f"CASE WHEN {is_valid} THEN {epoch_day} * 86400 + {time_of_day} END")


def decode_integer_time(graph: ExpressionGraph, column: str, dtype: str | None, fallback: str) -> str:
    """Return in seconds a pandas timedelta or period of `dtype`, which a database reads as the integer in the file.

    The result is `fallback` for a value that is not an integer, or if `dtype` is neither.
    """
    if dtype is None or not dtype.startswith(("timedelta", "period")):
        return fallback
    is_integer = graph.dialect.is_integer_template.format(column)
    ticks = graph.add_expression(f"CASE WHEN {is_integer} THEN CAST(CAST({column} AS TEXT) AS DOUBLE PRECISION) END")
    if dtype.startswith("timedelta"):
        ticks_per_second = float(np.timedelta64(1, "s") / np.ones(1, dtype)[0])
        seconds = f"{ticks} / {format_literal(ticks_per_second)}"
    else:
        origin, next_start = pd.arrays.PeriodArray(np.arange(2), dtype=pd.PeriodDtype(dtype)).to_timestamp()
        period_seconds = (next_start - origin).total_seconds()
        if period_seconds < _MIN_MONTH_DAYS * _SECONDS_PER_DAY:
            seconds = f"{ticks} * {format_literal(period_seconds)} + {format_literal(origin.timestamp())}"
        else:
            period_months = round(period_seconds / _SECONDS_PER_DAY / _MEAN_MONTH_DAYS)
            month = f"({origin.month} + {ticks} * {period_months})"
            seconds = f"{_compute_epoch_day(str(origin.year), month, '1')} * 86400"
    return graph.add_expression(f"coalesce({seconds}, {fallback})")


def convert_to_timezone(
    graph: ExpressionGraph, text: str, naive_seconds: str, timezone: str, training_days: tuple[float, float]
) -> str:
    """Return a timestamp that ends with a UTC offset as wall-clock seconds in `timezone`. Any other is unchanged.

    Args:
        graph: Receives the intermediate expressions.
        text: The timestamp as text.
        naive_seconds: Its result from `parse_timestamp`.
        timezone: The time zone of the training data.
        training_days: The first and the last training time, in days since 1970.
    """
    suffix_cases = [f"WHEN {text} LIKE '%:%Z' OR {text} LIKE '%:% UTC' THEN 0"]
    for pattern, hour_position, minute_position in _UTC_OFFSET_FORMS:
        magnitude = f"{_parse_digits(f'substr({text}, length({text}) - {hour_position}, 2)')} * 3600"
        if minute_position:
            magnitude += f" + {_parse_digits(f'substr({text}, length({text}) - {minute_position})')} * 60"
        suffix_cases += [f"WHEN {text} LIKE '%:%{sign}{pattern}' THEN {sign}({magnitude})" for sign in "+-"]
    utc_seconds = graph.add_expression(f"{naive_seconds} - CASE {' '.join(suffix_cases)} END")

    margins = np.array([-_TIMEZONE_MARGIN_DAYS, _TIMEZONE_MARGIN_DAYS])
    first_day, last_day = np.clip(np.nan_to_num(training_days) + margins, *_TIMEZONE_DAY_RANGE).astype(int)
    instants = np.arange(first_day * _SECONDS_PER_DAY, last_day * _SECONDS_PER_DAY, _TRANSITION_RESOLUTION_SECONDS)
    utc_times = pd.to_datetime(instants, unit="s", utc=True)
    wall_times = utc_times.tz_convert(timezone).tz_localize(None)
    offsets = (wall_times - utc_times.tz_localize(None)).total_seconds().to_numpy(int)
    transitions = [
        f"WHEN {utc_seconds} < {instants[k + 1]} THEN {offsets[k]}" for k in np.flatnonzero(np.diff(offsets))
    ]
    offset = f"CASE {' '.join(transitions)} ELSE {offsets[-1]} END" if transitions else f"({offsets[-1]})"
    return graph.add_expression(f"coalesce({utc_seconds} + {offset}, {naive_seconds})")


def compute_day_of_year(graph: ExpressionGraph, day: str) -> str:
    """Return the 1-based day of the year of `day`, which counts from 1970-01-01."""
    # The estimate is the true year or, in its last days, the next one.
    year = graph.add_expression(f"floor({day} / 365.2425e0 + 1970.01e0)")
    year_start = _compute_epoch_day(year, "1", "1")
    previous_year_start = _compute_epoch_day(f"({year} - 1)", "1", "1")
    return f"({day} + 1 - CASE WHEN {year_start} <= {day} THEN {year_start} ELSE {previous_year_start} END)"


def _parse_date_fields(graph: ExpressionGraph, text: str, date_format: str, century_start: int) -> dict[str, str]:
    """Parse `text` in `date_format`, and return its numeric fields by their strftime codes, among Y, m, d, H, M, S."""
    remaining = graph.add_expression(f"lower({text})")
    find_substring = graph.dialect.find_substring_template.format
    if date_format == QUARTER_FORMAT:
        q_position = find_substring(remaining, "'q'")
        year = (
            f"CASE WHEN {q_position} = 1 THEN substr({remaining}, length({remaining}) - 3) "
            f"ELSE substr({remaining}, 1, 4) END"
        )
        quarter = _parse_digits(f"substr({remaining}, {q_position} + 1, 1)")
        return {"Y": _parse_digits(year), "m": f"3 * {quarter} - 2"}

    tokens = {}
    for separator, code, adjacent_directive in re.findall(r"([^%]*)%(\w)(?=(%?))", date_format.replace("%S.%f", "%S")):
        if separator:
            remaining = graph.add_expression(f"ltrim({remaining}, {format_literal(separator.lower() + ' ')})")
        characters = _LETTERS if code in "aAbBp" else _DIGITS
        if code == "S":
            characters += "."
        # Adjacent numbers, as in %Y%m%d, have a fixed width.
        is_fixed_width = adjacent_directive and code in "YymdHIM"
        candidate = f"substr({remaining}, 1, {4 if code == 'Y' else 2})" if is_fixed_width else remaining
        tokens[code] = graph.add_expression(_extract_prefix(candidate, characters))
        remaining = graph.add_expression(f"substr({remaining}, 1 + length({tokens[code]}))")

    fields = {code: _parse_digits(tokens[code]) for code in "YmdHMS" if code in tokens}
    if "y" in tokens:
        short_year = _parse_digits(tokens["y"])
        pivot = century_start % 100
        fields["Y"] = f"{century_start - pivot} + {short_year} + CASE WHEN {short_year} < {pivot} THEN 100 ELSE 0 END"
    if month_name := tokens.get("b") or tokens.get("B"):
        position = find_substring(format_literal(_MONTH_ABBREVIATIONS), f"nullif(substr({month_name}, 1, 3), '')")
        fields["m"] = f"(nullif({position}, 0) + 2) / 3e0"
    if "I" in tokens:
        hour = _parse_digits(tokens["I"])
        pm_hours = f"CASE {tokens.get('p', 'NULL')} WHEN 'pm' THEN 12 ELSE 0 END"
        fields["H"] = f"CASE {hour} WHEN 12 THEN 0 ELSE {hour} END + {pm_hours}"
    return fields


def _parse_digits(text: str) -> str:
    """Return `text` as a number if it has only digits and at most one dot, and otherwise NULL."""
    is_number = f"trim({text}, '{_DIGITS}') IN ('', '.') AND trim({text}, '.') <> ''"
    return f"CASE WHEN {is_number} THEN CAST({text} AS DOUBLE PRECISION) END"


def _extract_prefix(text: str, characters: str) -> str:
    """Return the longest prefix of `text` that consists of `characters`."""
    return f"substr({text}, 1, length({text}) - length(ltrim({text}, '{characters}')))"


def _compute_epoch_day(year: str, month: str, day: str) -> str:
    """Return the days since 1970-01-01. `month` may exceed 12. Years start in March, so a leap day comes last."""
    y = f"({year} + floor(({month} - 3e0) / 12))"
    m = f"({month} - 3 - 12 * floor(({month} - 3e0) / 12))"
    return (
        f"(365 * {y} + floor({y} / 4) - floor({y} / 100) + floor({y} / 400) "
        f"+ floor((153 * {m} + 2) / 5) + {day} - 719469)"
    )
