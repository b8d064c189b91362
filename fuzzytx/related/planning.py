"""The candidate aggregates of a related table, chosen from a sample of its history and never from the target."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.io.parsing import dates
from fuzzytx.io.parsing.arrow_types import is_string_type
from fuzzytx.preprocessing import column_selection
from fuzzytx.related.accumulator import encode_labels
from fuzzytx.related.aggregates import Aggregate, EventTime, RelatedColumn, Statistic
from fuzzytx.related.history import History, HistoryBlock
from fuzzytx.related.parsing import BlockParser
from fuzzytx.related.references import TableRoles
from fuzzytx.related.times import has_date_name, to_ticks

# Rows in the sample. More find rarer levels, at a linear cost in time and memory.
_MAX_SAMPLE_ROWS = 1 << 19
# The multiplier of Fibonacci hashing, which spreads consecutive row numbers evenly over 64 bits.
_GOLDEN_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# The span is this quantile of the ages, so that a few rows dated 1900 do not stretch the windows.
_SPAN_QUANTILE = 0.99
# The windows as fractions of the span: the recent state and the medium term. A third, of 1/2, gained nothing.
_WINDOW_FRACTIONS = (1 / 16, 1 / 4)
# A window is the nearest of these numbers of days, which a reader recognizes.
_CALENDAR_WINDOWS = np.array(
    [1 / 1440, 5 / 1440, 15 / 1440, 1 / 24, 3 / 24, 6 / 24, 12 / 24, 1, 2, 3, 7, 14, 30, 60, 90, 180, 365, 730, 1825]
)
# Significant digits of a typical value in a sum. With 9, sums of up to a million such values are exact in float64.
_SUM_DIGITS = 9
_MAX_DECIMALS = 300  # Keeps the scale finite.
# The commonest levels of a label get an input each. More add cost, and the sparse term covers them.
_MAX_DENSE_LEVELS = 24
# Up to this many levels, a label is a type or a status, whose recent counts are worth an input each too.
_MAX_STATUS_LEVELS = 8
# A level in this share of the rows gets its share as an input. Its count would mostly repeat the number of rows, and so
# take importance that the label has not earned.
_MIN_COMMON_SHARE = 0.1
# With more levels than this, the sparse term carries a label, and inputs for more than the first few only add noise.
_MIN_MOSTLY_SPARSE_LEVELS = 2 * _MAX_DENSE_LEVELS
# A level of fewer entities is too rare to learn from, and its name could identify them.
_MIN_LEVEL_ENTITIES = 5
# Bounds on one label: its stored levels, and its counts over all main rows, whether dense or sparse.
_MAX_SPARSE_LEVELS = 20_000
_MAX_LEVEL_CELLS = 5_000_000


class Sample(NamedTuple):
    """Evenly spaced rows of a history: their parsed Arrow arrays by column and block, entity codes and times."""

    columns: dict[str, list[Any]]
    entities: IntArray
    times: FloatArray


def sample_history(history: History, parser: BlockParser) -> Sample:
    """Parse every row of `history`, and keep up to `_MAX_SAMPLE_ROWS`, chosen by their ordinals among its rows."""
    parts: list[tuple[HistoryBlock, Any]] = []
    threshold = np.iinfo(np.uint64).max
    row_count = 0

    def filter_block(block: HistoryBlock, ranks: Any) -> tuple[HistoryBlock, Any]:
        indices = np.flatnonzero(ranks <= threshold)
        return block.take_rows(indices), ranks[indices]

    for block in history:
        parsed = block._replace(raw=block.raw._replace(cells=parser.parse_block(block.raw)))
        ordinals = np.arange(row_count, row_count + len(block.entities), dtype=np.uint64)
        row_count += len(ordinals)
        parts.append(filter_block(parsed, ordinals * _GOLDEN_MULTIPLIER))
        while sum(len(ranks) for _, ranks in parts) > _MAX_SAMPLE_ROWS:
            threshold //= 2
            parts = [filter_block(*part) for part in parts]
    return Sample(
        {name: [block.raw.cells[name] for block, _ in parts] for name in parser.specs},
        np.concatenate([np.empty(0, int), *(block.entities for block, _ in parts)]),
        np.concatenate([np.empty(0), *(block.times for block, _ in parts)]),
    )


class Plan(NamedTuple):
    """The columns to read, their unnamed aggregates, and the reason why each other column is left out."""

    columns: tuple[RelatedColumn, ...]
    aggregates: list[Aggregate]
    left_out: dict[str, str]


def build_plan(history: History, parser: BlockParser, sample: Sample, roles: TableRoles) -> Plan:
    """Return the candidate aggregates."""
    time = history.table.time
    cutoffs = history.snapshots.last_cutoffs[sample.entities]
    windows = _choose_windows((cutoffs - sample.times) / time.ticks_per_unit, time) if time else _Windows()
    aggregates = _list_row_aggregates(windows)
    label_names = list(map(history.table.source.match_column, roles.categorical))
    columns = []
    left_out = {}
    for name, parts in sample.columns.items():
        kind = "label" if name in label_names else _infer_kind(name, parts, parser, history)
        is_numeric_date = has_date_name(name) or name in roles.time_columns
        if kind == "label":
            outcome = _build_label_plan(name, parts, sample, history, windows, roles.has_sparse_term)
        elif time and (kind == "date" if time.is_date else kind == "number" and is_numeric_date):
            has_offsets = bool(parser.statistics[name].offset_samples)
            ticks = np.concatenate([to_ticks(part, time.timezone, has_offsets) for part in parts])
            delays = np.where(ticks < cutoffs, (ticks - sample.times) / time.ticks_per_unit, np.nan)
            outcome = _build_number_plan(name, delays, "date", windows)
        elif kind == "number":
            outcome = _build_number_plan(name, np.concatenate([to_ticks(part) for part in parts]), "number", windows)
        else:
            outcome = "dates, which cannot be compared with a numeric cutoff"
        if isinstance(outcome, str):
            left_out[name] = outcome
        else:
            columns.append(outcome[0])
            aggregates += outcome[1]
    return Plan(tuple(columns), aggregates, left_out)


class _Windows(NamedTuple):
    """The increasing lengths of the recent windows, and the span of the history; None for a table without times."""

    recent: Sequence[float] = ()
    span: float | None = None

    @property
    def triangles(self) -> list[float]:
        """The widths of the one-sided triangles over the age. One of the shortest window would repeat its crisp sum."""
        return [*self.recent[-1:], self.span] if self.span else []


def _choose_windows(ages: FloatArray, time: EventTime) -> _Windows:
    """Return round windows that hold some of `ages`, but not nearly all."""
    span = float(np.quantile(ages, _SPAN_QUANTILE))

    def round_window(length: float) -> float:
        if not time.is_date:
            return float(f"{length:.1g}")
        return float(_CALENDAR_WINDOWS[np.abs(np.log(_CALENDAR_WINDOWS / length)).argmin()])

    windows = {round_window(span * fraction) for fraction in _WINDOW_FRACTIONS}
    return _Windows(sorted(window for window in windows if ages.min() <= window < span), round_window(span))


def _list_row_aggregates(windows: _Windows) -> list[Aggregate]:
    aggregates = [Aggregate("count")]
    if windows.span:
        aggregates += [Aggregate("recency"), Aggregate("tenure")]
        aggregates += [Aggregate("count", window=window) for window in windows.recent]
        aggregates += [Aggregate("active", window=window) for window in (None, *windows.recent)]
        aggregates += [Aggregate("rate"), Aggregate("overdue")]
        aggregates += [Aggregate("decayed_sum", window=width) for width in windows.triangles]
    return aggregates


def _infer_kind(name: str, parts: list[Any], parser: BlockParser, history: History) -> str:
    """Return "number", "date" or "label". Integers are a label if their name or their storage says they are codes."""
    if any(pa.types.is_timestamp(part.type) for part in parts):
        return "date"
    if any(is_string_type(part.type) or pa.types.is_boolean(part.type) for part in parts):
        return "label"
    statistics = parser.statistics[name]
    is_code = name in history.table.source.code_candidates and not statistics.has_fractions
    if not is_code and column_selection.has_code_name(name):
        is_code = not any((to_ticks(part) % 1 > 0).any() for part in parts)
    return "label" if is_code and not statistics.has_formatted_numbers else "number"


def _build_number_plan(
    name: str, values: FloatArray, kind: Literal["number", "date"], windows: _Windows
) -> tuple[RelatedColumn, list[Aggregate]]:
    """Return a column of numbers, or of a date's distances from the event time, with its aggregates."""
    filled = values[~np.isnan(values)]
    magnitudes = np.abs(filled[filled != 0])
    exponent = math.floor(math.log10(np.median(magnitudes))) + 1 if len(magnitudes) else 0
    column = RelatedColumn(name, kind, 10.0 ** min(max(_SUM_DIGITS - exponent, 0), _MAX_DECIMALS))
    statistics: list[Statistic] = ["mean", "min", "max", "count"]
    if windows.span:
        statistics.append("last")
    aggregates = [Aggregate(statistic, name) for statistic in statistics]
    aggregates += [Aggregate("mean", name, window) for window in windows.recent[-1:]]
    # A total of delays means little, and mostly repeats the count.
    if kind == "number":
        aggregates[:0] = [Aggregate("sum", name, window) for window in (None, *windows.recent)]
        aggregates += [Aggregate("decayed_sum", name, width) for width in windows.triangles]
    return column, aggregates


def _build_label_plan(
    name: str, parts: list[Any], sample: Sample, history: History, windows: _Windows, has_sparse_term: bool
) -> tuple[RelatedColumn, list[Aggregate]] | str:
    """Return a label column with its aggregates, or the reason to leave it out."""
    encoded_parts = [encode_labels(part) for part in parts]
    encoded = pc.dictionary_encode(pa.concat_arrays([part.texts for part in encoded_parts]))
    texts = encoded.dictionary
    part_codes = np.split(encoded.indices.fill_null(-1).to_numpy(), np.cumsum([len(p.texts) for p in encoded_parts]))
    codes = np.concatenate([lookup[part.indices] for lookup, part in zip(part_codes, encoded_parts, strict=False)])
    is_filled = codes >= 0
    if column_selection.are_email_addresses(texts):
        return column_selection.EMAIL_REASON
    if len(texts) < 2 and (is_filled.all() or not is_filled.any()):
        return "constant"
    if len(texts) == len(codes):
        return "different in every row"
    pairs = pd.unique(sample.entities[is_filled].astype(np.int64) * len(texts) + codes[is_filled])
    entity_counts = np.bincount(pairs % max(1, len(texts)), minlength=len(texts))
    row_counts = np.bincount(codes[is_filled], minlength=len(texts))
    levels = pa.table({"text": texts, "entities": entity_counts, "rows": row_counts})
    levels = levels.filter(entity_counts >= _MIN_LEVEL_ENTITIES)
    levels = levels.sort_by([("entities", "descending"), ("rows", "descending"), ("text", "ascending")])
    if _are_dates(levels["text"] if len(levels) else texts):
        return "dates mixed with other text, which could lie after the cutoff"
    snapshot_count = len(history.snapshots)
    row_shares = levels["rows"].to_numpy() / len(codes)
    dense_count = min(_MAX_DENSE_LEVELS, max(2, _MAX_LEVEL_CELLS // snapshot_count), len(levels))
    entry_counts = np.minimum(row_shares * history.counts.pair_count, snapshot_count)
    sparse_count = min(int(np.searchsorted(np.cumsum(entry_counts), _MAX_LEVEL_CELLS)), _MAX_SPARSE_LEVELS)
    if not has_sparse_term:
        sparse_count = 0
    elif sparse_count > _MIN_MOSTLY_SPARSE_LEVELS:
        dense_count = min(dense_count, _MAX_STATUS_LEVELS)
    column = RelatedColumn(name, "label", levels=tuple(levels["text"][: max(dense_count, sparse_count)].to_pylist()))
    aggregates = [Aggregate("distinct", name)]
    count_windows = [None, *windows.recent[-1:]] if len(levels) <= _MAX_STATUS_LEVELS else [None]
    for level, row_share in zip(column.levels[:dense_count], row_shares, strict=False):
        if row_share >= _MIN_COMMON_SHARE:
            aggregates.append(Aggregate("share", name, level=level))
        else:
            aggregates += [Aggregate("count", name, window, level) for window in count_windows]
    if sparse_count > dense_count:
        aggregates.append(Aggregate("levels", name))
    return column, aggregates


def _are_dates(texts: Any) -> bool:
    """Return whether most of the first `texts` are dates."""
    head = texts[:_MAX_DENSE_LEVELS].to_pylist()
    return 2 * sum(bool(dates.find_date_formats(text)) for text in head) > len(head)
