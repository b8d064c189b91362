"""Finds a column's ordered scale: in the option `ordinal`, in an ordered Categorical, or by its wording."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.preprocessing import scale_vocabulary
from fuzzytx.preprocessing.categories import build_category_index, normalize_case, to_category_key
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale, count_category_keys

# An ordered Categorical with more categories holds sorted identifiers, and not a scale.
_MAX_DECLARED_LEVELS = 100
# Two levels have no order to learn from.
_MIN_DETECTED_LEVELS = 3
# A column with more distinct values is not examined: the longest scale, in a few spellings, and some other answers.
_MAX_DISTINCT_VALUES = 40
# Unknown values in up to this fraction of the rows are typing errors. More may be levels of a longer scale.
_MAX_UNKNOWN_FRACTION = 0.02
# With this many levels on both sides of a midpoint, a scale is complete, and other answers are not its levels.
_MIN_COMPLETE_LEVELS = 4
# A value with a single training row could identify that row, and is not stored.
_MIN_STORED_ROWS = 2
# The first rows, in which free text already has too many distinct values.
_HEAD_ROW_COUNT = 1000


def find_scale(column: pd.Series[Any], levels: Sequence[object] | None = None) -> OrdinalScale | None:
    """Return the scale of `column`, if it has one. `levels` is the order that the option `ordinal` gives it."""
    if levels is not None:
        return _build_requested_scale(column, levels)
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return resolve_scale(count_category_keys(column), dtype.categories.tolist())
    if get_column_type(column) != "text" or pd.api.types.infer_dtype(column) not in ("string", "categorical"):
        return None
    if any(rows.nunique() > _MAX_DISTINCT_VALUES for rows in (column.iloc[:_HEAD_ROW_COUNT], column)):
        return None
    return detect_scale(count_category_keys(column))


def resolve_scale(key_counts: Counter[str], declared_levels: Sequence[object]) -> OrdinalScale | None:
    """Return the scale with the `declared_levels` of a column's type or, if it declares none, a common scale."""
    if 2 <= len(declared_levels) <= _MAX_DECLARED_LEVELS:
        return _build_declared_scale(declared_levels, key_counts)
    return detect_scale(key_counts)


def detect_scale(key_counts: Counter[str]) -> OrdinalScale | None:
    """Return the common scale that the keys of a column are on, if there is one. See `count_category_keys`."""
    keys = sorted(key_counts.keys() - {""}, key=lambda key: (-key_counts[key], key))
    scores = scale_vocabulary.score_levels(keys) if len(keys) <= _MAX_DISTINCT_VALUES else {}
    # The most frequent spelling names a level.
    levels_by_score = {score: key for key, score in reversed(scores.items())}
    if len(levels_by_score) < _MIN_DETECTED_LEVELS:
        return None
    unknown_keys = [key for key in keys if key not in scores and not scale_vocabulary.is_non_answer(key)]
    unknown_fraction = sum(key_counts[key] for key in unknown_keys) / sum(key_counts[key] for key in scores)
    is_complete = len(levels_by_score) >= _MIN_COMPLETE_LEVELS and min(levels_by_score) < 0 < max(levels_by_score)
    if is_complete and unknown_fraction < 1:
        unknown_keys = list(filter(scale_vocabulary.has_pole_word, unknown_keys))
    unknown_count = sum(key_counts[key] for key in unknown_keys)
    if unknown_count > max(1, _MAX_UNKNOWN_FRACTION * sum(key_counts[key] for key in scores)):
        return None
    levels_by_score |= scale_vocabulary.mirror_absent_levels(levels_by_score)
    ordered_scores = sorted(levels_by_score)
    ranks = {key: ordered_scores.index(score) + 1 for key, score in scores.items()}
    return _assemble_scale([levels_by_score[score] for score in ordered_scores], ranks, key_counts)


def _build_declared_scale(levels: Sequence[object], key_counts: Counter[str]) -> OrdinalScale:
    """Return the scale with `levels`. A key of the column matches a level exactly, or else whatever its case."""
    level_keys = [key for key in dict.fromkeys(map(to_category_key, levels)) if key]
    exact_codes = build_category_index(level_keys)
    caseless_codes = {normalize_case(key): code for key, code in exact_codes.items()}
    codes = {key: exact_codes.get(key, caseless_codes.get(normalize_case(key))) for key in key_counts}
    return _assemble_scale(level_keys, {key: code + 1 for key, code in codes.items() if code is not None}, key_counts)


def _build_requested_scale(column: pd.Series[Any], levels: Sequence[object]) -> OrdinalScale:
    """Return the scale that the option `ordinal` gives `column`, or raise `UsageError` if it does not fit it."""
    key_counts = count_category_keys(column)
    scale = _build_declared_scale(levels, key_counts)
    option = format_option("ordinal")
    if len(scale.levels) < len(levels):
        raise UsageError(
            f"{option} must list distinct, non-empty levels of {column.name!r}; got {format_list(map(repr, levels))}."
        )
    unranked_counts = count_unranked_keys(scale, key_counts)
    if 2 * unranked_counts.total() > key_counts.total() - key_counts[""]:
        examples = format_list(repr(key) for key, _ in unranked_counts.most_common())
        raise UsageError(
            f"{option} gives no rank to most values of {column.name!r}: {examples}.",
            "list the levels as the column spells them, and put one that has a comma in double quotes.",
        )
    return scale


def _assemble_scale(levels: Sequence[str], ranks: Mapping[str, int], key_counts: Counter[str]) -> OrdinalScale:
    """Return the scale with `levels`, given the `ranks` of those keys of the column that have one."""
    aliases = tuple(sorted((key, rank) for key, rank in ranks.items() if key not in levels))
    off_scale_values = [
        key for key, count in key_counts.items() if key and key not in ranks and count >= _MIN_STORED_ROWS
    ]
    return OrdinalScale(tuple(levels), aliases, tuple(sorted(off_scale_values)))


def count_unranked_keys(scale: OrdinalScale, key_counts: Counter[str]) -> Counter[str]:
    """Return the `key_counts` of the values that are neither missing nor on `scale`."""
    ranked_keys = {"", *scale.levels, *dict(scale.aliases)}
    return Counter({key: count for key, count in key_counts.items() if key not in ranked_keys})


def warn_off_scale_values(name: str, scale: OrdinalScale, key_counts: Counter[str], consequence: str) -> None:
    """Warn of the values of the column `name` that have no rank on `scale`, if any, and of the `consequence`."""
    if unranked_counts := count_unranked_keys(scale, key_counts):
        examples = format_list(repr(key) for key, _ in unranked_counts.most_common())
        log_warning(
            f"column {name!r}: {format_count(unranked_counts.total(), 'row')} off the scale from {scale.levels[0]!r} "
            f"to {scale.levels[-1]!r} ({examples}), {consequence}."
        )
