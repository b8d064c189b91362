"""Selection of the input columns, and their expansion into input fields.

Empty and constant columns are excluded. So are nearly unique text and row identifiers, which a model can only memorize,
and e-mail addresses, which are personal data.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx import limits
from fuzzytx.core.arrays import FloatArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.messages import format_list, format_option
from fuzzytx.preprocessing.categories import list_categories, normalize_case_and_zeros
from fuzzytx.preprocessing.encoding import WEEKDAYS, FieldType, InputField, get_column_type
from fuzzytx.preprocessing.targets import is_constant
from fuzzytx.timeseries.time_columns import get_time_zone

# A column with a larger fraction of distinct values is nearly unique. Lower would exclude high-cardinality categories.
MAX_UNIQUE_FRACTION = 0.9
NEARLY_UNIQUE_REASON = "text that is different in nearly every row"
_ROW_COUNTER_REASON = "a row counter"
EMAIL_REASON = "e-mail addresses, which identify people"

# The first rows, which are tested before the whole column. More cost time, and avoid few further full scans.
_HEAD_ROW_COUNT = 200
# Below this many values, that fraction is too noisy, and a text column must be entirely unique to be excluded.
_MIN_COUNT_FOR_UNIQUE_FRACTION = 20
# With fewer values, uniqueness is not evidence, and the pattern of missing values is not worth learning.
_MIN_INFORMATIVE_COUNT = 5
# Fewer integers may be consecutive by chance.
_MIN_COUNTER_LENGTH = 10
# A counter of filtered rows has gaps: over this fraction of them must be within this multiple of the smallest.
_MIN_SMALL_GAP_FRACTION = 0.7
_MAX_SMALL_GAP_MULTIPLE = 3
# A calendar field needs a longer span than this, in days, so that its cycle repeats and it is not a copy of the time.
_CALENDAR_SPAN_THRESHOLDS: dict[FieldType, int] = {"day of year": 400, "weekday": 13, "hour": 1}

# A column of contacts may mix addresses with phone numbers. A lower fraction would exclude one for a stray address.
_MIN_EMAIL_FRACTION = 0.2
_EMAIL_PATTERN = r"[^\s@]+@[^\s@]+\.\pL{2,}"

# Distinct integers may also be amounts or ages, so the column's name is used as evidence.
_IDENTIFIER_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key|no\.?|nr\.?|#)$|^id[\W_])|[a-z]I[Dd]$")
_PANDAS_INDEX_NAME = re.compile(r"(?i)index|level_\d+|unnamed: \d+")
_COUNTER_NAME = re.compile(
    r"(?i)(?:.*[\W_])?(?:row|idx|serial|seq(?:uence)?|counter|num(?:ber)?|ref|code)|.*(?-i:[a-z](?:No|Nr|Num|Number|Key))"
    r"|(?:row[\W_]?)?index|record|line|obs|case|order|invoice|ticket|receipt|transaction|customer|account|n"
)
_CODE_NAME = re.compile(r"(?i:(?:code|zip|plz|(?:^|[\W_])(?:cd|type|category|sku))$)|[a-z](?:Type|Category|No|Nr|Key)$")
# Names such as "lines_of_code", "sales_per_sku" and "n_sku" end as those of codes do.
_QUANTITY_NAME = re.compile(r"(?i)(?:^(?:n|num|count|total)|[\W_](?:of|per))[\W_][^\W_]+$")
_MEASUREMENT_NAME = re.compile(
    r"(?i)(?:^|[\W_])(?:age|years?|months?|weeks?|days?|hours?|minutes?|tenure|dose)(?:$|[\W_])"
)


def has_code_name(name: str) -> bool:
    """Return whether `name` is that of a code, such as a postcode or a store id."""
    return bool(_IDENTIFIER_NAME.search(name) or _CODE_NAME.search(name)) and not _QUANTITY_NAME.search(name)


def is_code_count(distinct_count: int, value_count: int) -> bool:
    """Return whether `distinct_count` integers in `value_count` rows repeat as codes do. Two need no categories."""
    return 2 < distinct_count <= min(value_count / 2, limits.CATEGORIES.maximum)


def is_code_column(column: pd.Series[Any]) -> bool:
    """Return whether `column` has repeating integers and the name of a code, such as a postcode or a store id."""
    if get_column_type(column) != "number" or not has_code_name(str(column.name)):
        return False
    values = _get_finite_values(column)
    return not (values % 1).any() and is_code_count(len(np.unique(values)), len(values))


def find_exclusion_reason(column: pd.Series[Any]) -> str | None:
    """Return the reason why `column` is not an input by default, or None if it is usable."""
    column_type = get_column_type(column)
    if column_type == "number":
        head = _get_finite_values(column.iloc[:_HEAD_ROW_COUNT])
        if not (head % 1).any() and (reason := _detect_row_identifier(column, head)):
            return reason
        # Most columns vary within their first rows, and need no full scan.
        if len(head) and not is_constant(head):
            return None
        values = _get_finite_values(column)
        value_count = len(values)
        # For numbers, it only matters whether there is more than one.
        distinct_count = 1 if value_count and is_constant(values) else 2
    else:
        value_count = int(column.count())
        distinct_values = pd.Index(column.unique()).dropna()
        distinct_count = len(distinct_values)
        if column_type == "text" and are_email_addresses(distinct_values.astype(str)):
            return EMAIL_REASON
    if not value_count:
        return "empty"
    if distinct_count == 1 and (value_count == len(column) or value_count < _MIN_INFORMATIVE_COUNT):
        return "constant"
    if value_count >= _MIN_COUNT_FOR_UNIQUE_FRACTION:
        is_nearly_unique = distinct_count > MAX_UNIQUE_FRACTION * value_count
    else:
        is_nearly_unique = distinct_count == value_count >= _MIN_INFORMATIVE_COUNT
    return NEARLY_UNIQUE_REASON if is_nearly_unique and column_type == "text" else None


def are_email_addresses(distinct_texts: Collection[str]) -> bool:
    """Return whether a substantial fraction of `distinct_texts` contains an e-mail address."""
    texts = pa.array(distinct_texts, pa.large_string())
    # Compiling the pattern takes a millisecond, and most columns have no "@".
    if not pc.any(pc.match_substring(texts, "@")).as_py():
        return False
    return bool(pc.mean(pc.match_substring_regex(texts, _EMAIL_PATTERN)).as_py() >= _MIN_EMAIL_FRACTION)


def _get_finite_values(column: pd.Series[Any]) -> FloatArray:
    values = column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)
    return np.asarray(values[np.isfinite(values)])


def _detect_row_identifier(column: pd.Series[Any], head: FloatArray) -> str | None:
    """Return an exclusion reason if `column` only numbers the rows, in any order. `head` has its first values."""
    name = str(column.name)
    has_identifier_name = bool(_IDENTIFIER_NAME.search(name))
    has_index_name = bool(_PANDAS_INDEX_NAME.fullmatch(name))
    has_counter_name = bool(_COUNTER_NAME.fullmatch(name))
    if len(head) < _MIN_COUNTER_LENGTH:
        return None
    if not (has_identifier_name or has_index_name):
        if len(np.unique(head)) != len(head):
            return None
        if not has_counter_name and (_MEASUREMENT_NAME.search(name) or column.min() not in (0, 1)):
            return None
    values = _get_finite_values(column)
    distinct_values = np.unique(values)
    if (distinct_values % 1).any() or len(distinct_values) < _MIN_COUNTER_LENGTH:
        return None
    if has_index_name and distinct_values[0] == 0:
        return _ROW_COUNTER_REASON
    if len(distinct_values) == len(values):
        gaps = np.diff(distinct_values)
        min_gap = gaps.min()
        is_dense = np.mean(gaps <= _MAX_SMALL_GAP_MULTIPLE * min_gap) > _MIN_SMALL_GAP_FRACTION
        if has_counter_name or has_identifier_name:
            is_monotonic = abs(np.sign(np.diff(values)).sum()) == len(gaps)
            is_counter = is_dense or is_monotonic
        else:
            is_counter = is_dense and (distinct_values[0] == 1 or min_gap == 1)
        if is_counter:
            return _ROW_COUNTER_REASON
    if (has_identifier_name or has_index_name) and len(distinct_values) > MAX_UNIQUE_FRACTION * len(values):
        return "a number that identifies the row"
    return None


def select_usable_columns(
    table: pd.DataFrame, candidate_names: Sequence[str], text_names: Collection[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """Return the usable `candidate_names`, and the exclusion reason of each other one. The exclusions are reported.

    The columns in `text_names` are tokenized, and so are usable whatever their values.
    """
    reasons = {
        name: reason
        for name in candidate_names
        if name not in text_names and (reason := find_exclusion_reason(table[name]))
    }
    usable_names = [name for name in candidate_names if name not in reasons]
    report_excluded_columns(reasons, has_usable_columns=bool(usable_names))
    return usable_names, reasons


def report_excluded_columns(reasons: Mapping[str, str], has_usable_columns: bool) -> None:
    """Log the excluded columns and their `reasons`, or raise `FuzzytxError` if no column is usable."""
    if not has_usable_columns:
        details = f" ({format_exclusion_reasons(reasons)})" if reasons else ""
        raise FuzzytxError(
            f"no column is usable as an input{details}.", f"name the columns to use with {format_option('inputs')}."
        )
    if reasons:
        log_warning(f"left out as inputs: {format_exclusion_reasons(reasons)}.")


def format_exclusion_reasons(reasons: Mapping[str, str]) -> str:
    """Group the column names by their reason: "a, b: constant; c: empty"."""
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        names_by_reason[reason].append(name)
    return "; ".join(f"{format_list(names)}: {reason}" for reason, names in names_by_reason.items())


def make_categorical_field(name: str, categories: tuple[str, ...]) -> InputField:
    """Return the input field of a categorical column. Enforce the category limit, and warn of similar spellings."""
    limits.CATEGORIES.check(len(categories), f"column {name!r} has at least ")
    warn_similar_categories(name, categories)
    return InputField(name, "category", categories)


def warn_similar_categories(name: str, categories: Sequence[str]) -> None:
    """Warn of the first group of `categories` that differ only in case, leading zeros or trailing full stops."""
    spellings_by_key = defaultdict(list)
    for category in categories:
        spellings_by_key[normalize_case_and_zeros(category).rstrip(".")].append(category)
    for spellings in spellings_by_key.values():
        if len(spellings) > 1:
            variants = format_list(map(repr, spellings))
            log_warning(f"column {name!r}: {variants} look alike, but count as different categories.")
            return


def build_input_fields(column: pd.Series[Any], use_calendar_fields: bool) -> list[InputField]:
    """Return the input field of `column` and, with `use_calendar_fields`, a date's calendar fields that repeat."""
    name = str(column.name)
    column_type = get_column_type(column)
    if column_type == "number":
        return [InputField(name)]
    if column_type == "text":
        categories = list_categories(column)
        return [make_categorical_field(name, categories) if categories else InputField(name)]
    time_field = InputField(name, "time", timezone=get_time_zone(column))
    if not use_calendar_fields or not column.count():
        return [time_field]
    distinct_times = column.dropna().drop_duplicates()
    span_days = (column.max() - column.min()).days
    days = np.unique(np.floor(time_field.encode(distinct_times)))
    is_finer_than_weekly = len(days) > 1 and np.diff(days).min() < 7
    calendar_fields = [
        InputField(name, field_type, WEEKDAYS if field_type == "weekday" else (), time_field.timezone)
        for field_type, span_threshold in _CALENDAR_SPAN_THRESHOLDS.items()
        if span_days > span_threshold and (field_type != "weekday" or is_finer_than_weekly)
    ]
    return [time_field, *(field for field in calendar_fields if np.ptp(field.encode(distinct_times)) > 1)]
