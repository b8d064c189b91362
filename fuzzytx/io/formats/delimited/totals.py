"""Detection of total, subtotal and mean rows in a text table.

A row is skipped only if it is verified: its label is not an ordinary value of its column, and its values equal the sums
of other rows within a rounding tolerance. Verification costs a pass, so a cheap test of the first and last rows comes
first.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.formats.delimited.layout import Record, Row, TextLayout, classify_cell
from fuzzytx.io.formats.protocol import ParsedChunk
from fuzzytx.io.parsing import numbers
from fuzzytx.messages import format_option

# Both `re` and Arrow (RE2) run these patterns.
_TOTAL_WORD_PATTERN = (
    r"(?:(?:sub-?)?total(?:s|e|t|es)?|totaal|sum|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|(?:gesamt)?ergebnis"
    r"|overall|итого|всего|razem|celkem|toplam)"
)
_FULL_CELL_PATTERN = r"^(?:all|alle|Σ|合[计計]|总计|小[计計]|합계):?$"
_SUM_LABEL_PATTERN = rf"(?:^|[\s(-]){_TOTAL_WORD_PATTERN}(?:$|[\s:)])|{_FULL_CELL_PATTERN}"
_MEAN_LABEL_PATTERN = r"^(?:average|avg\.?|mean|mittelwert|durchschnitt|moyenne|promedio):?$"
_LABEL_PATTERN = f"(?i){_SUM_LABEL_PATTERN}|{_MEAN_LABEL_PATTERN}"
# Labels that cannot be the name of an item: `Grand total`, but not `Colgate Total`.
_GENERIC_LABEL_REGEX = re.compile(
    rf"(?i)^(?:grand |sub ?)?{_TOTAL_WORD_PATTERN}(?: général| general)?(?:$|\s*:)|{_FULL_CELL_PATTERN}"
)
_SUBTOTAL_REGEX = re.compile(r"(?i)sub-?total|zwischensumme|小[计計]")

# Bounds the time and memory spent on a table in which `Total` is a common value.
_MAX_CANDIDATE_COUNT = 100_000
# Columns examined by the cheap test, which runs for every file and must stay fast on wide tables.
_PRECHECK_COLUMN_COUNT = 50
# The cheap test requires this fraction of the sample's sum. It is below 1 to allow for rounding.
_PRECHECK_SUM_FRACTION = 0.999
# The numbers of nested levels that are tested for in a compact pivot table. Each one more adds a false-match risk.
_PIVOT_LEVEL_COUNTS = (2, 3, 4)
# Subtotals that a higher-level subtotal may span. The cost of each candidate grows in proportion.
_MAX_SPANNED_SUBTOTALS = 200
# The fraction of a row's nonzero values that must match, exclusive: a majority, or for a named subtotal at least half.
_MAJORITY_FRACTION = 0.5
_NAMED_SUBTOTAL_FRACTION = 0.49
# An unlabeled last row must exceed every other row by this factor, or a match could be a coincidence.
_MIN_TOTAL_TO_MAXIMUM_RATIO = 2
# A mean with fewer digits could match by coincidence, and `average` is also a rating.
_MIN_MEAN_DIGIT_COUNT = 3
# Relative tolerances: for floating-point error, for integers that may be rounded, and the cap on all rounding error.
# Larger values verify more coarsely rounded totals, and skip more data rows by coincidence.
_FLOAT_TOLERANCE = 1e-9
_INTEGER_TOLERANCE = 0.001
_MAX_TOLERANCE = 0.01


@dataclass(frozen=True)
class _TotalRowCandidate:
    """A row that may aggregate other rows.

    Attributes:
        line_number: The row's line in the file.
        cells: The trimmed text of every column.
        values: The value in each numeric column, NaN where missing.
        preceding_sums: Each numeric column's sum over the unlabeled rows above this one.
    """

    line_number: int
    cells: Row
    values: FloatArray
    preceding_sums: FloatArray


def find_total_label(row: Row) -> tuple[int, str] | None:
    """Return the column index and text of the first cell such as `Total`, `Grand total` or `Average`, or None."""
    return next(((j, cell.strip()) for j, cell in enumerate(row) if re.search(_LABEL_PATTERN, cell.strip())), None)


def should_verify_totals(layout: TextLayout, last_rows: Sequence[Record]) -> bool:
    """Return whether the first row or `last_rows` resemble totals enough to justify the verification pass."""
    if not last_rows or len(layout.column_names) < 2:
        return False
    if any(find_total_label(record.cells[:_PRECHECK_COLUMN_COUNT]) for record in [*layout.sample[:1], *last_rows]):
        return True
    if len(layout.sample) > 2 and _has_unique_blank_key(layout, layout.sample[0].cells, layout.sample[1:]):
        return True
    last_row = last_rows[-1]
    rows_above = [
        record.cells
        for record in layout.sample
        if record.first_line < last_row.first_line and layout.has_expected_width(record.cells)
    ]
    column_types = layout.column_types[: len(layout.column_names)]
    numeric_indices = [j for j, column_type in enumerate(column_types) if column_type == "number"]
    numeric_indices = numeric_indices[:_PRECHECK_COLUMN_COUNT]
    if len(rows_above) < 2 or not numeric_indices or not layout.has_expected_width(last_row.cells):
        return False
    cells = pa.array([row[j] for row in [*rows_above, last_row.cells] for j in numeric_indices], pa.string())
    values = np.nan_to_num(numbers.parse_floats(cells, layout.decimal_mark or ".")).reshape(-1, len(numeric_indices))
    with np.errstate(over="ignore", invalid="ignore"):
        is_large = (np.abs(values[-1]) >= _PRECHECK_SUM_FRACTION * np.abs(values[:-1].sum(axis=0))) & (values[-1] != 0)
    return bool(is_large.sum() > np.count_nonzero(values[-1]) / 2)


def _has_unique_blank_key(layout: TextLayout, row: Row, other_records: Sequence[Record]) -> bool:
    """Return whether `row` is blank in a date or text column in which none of `other_records` is."""
    blank_indices = [
        j
        for j, column_type in enumerate(layout.column_types[: len(row)])
        if column_type in ("date", "text") and not row[j].strip()
    ]
    return any(all("".join(record.cells[j : j + 1]).strip() for record in other_records) for j in blank_indices)


def find_total_lines(layout: TextLayout, chunks: Iterable[ParsedChunk]) -> tuple[list[int], list[int]]:
    """Return the line numbers of verified total rows, and of rows that resemble totals but could be data.

    Args:
        layout: The table's layout.
        chunks: All the rows, with every column as strings.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        verifier = _TotalRowVerifier(layout)
        for chunk in chunks:
            verifier.add_chunk(chunk)
        return verifier.classify_candidates()


class _TotalRowVerifier:
    """Accumulates the column sums of the unlabeled rows, and tests the candidate rows against them.

    The candidates are the rows with a total's label, the first row and the last row.
    """

    def __init__(self, layout: TextLayout) -> None:
        column_count = len(layout.column_names)
        self._layout = layout
        self._decimal_mark = layout.decimal_mark or "."
        self._column_types = (layout.column_types + [""] * column_count)[:column_count]
        self._numeric_indices = [j for j, column_type in enumerate(self._column_types) if column_type == "number"]
        # For each numeric column, over the unlabeled rows. The maxima exclude the last row.
        self._sums = np.zeros(len(self._numeric_indices))
        self._value_counts = np.zeros(len(self._numeric_indices))
        self._max_magnitudes = np.zeros(len(self._numeric_indices))
        self._blank_counts = np.zeros(column_count, int)
        self._labeled_rows: list[_TotalRowCandidate] = []
        self._first_row: _TotalRowCandidate | None = None
        self._last_row: _TotalRowCandidate | None = None

    def add_chunk(self, chunk: ParsedChunk) -> None:
        """Update the sums and the candidates with the next chunk of rows."""
        columns = [pc.utf8_trim_whitespace(cells) for cells in chunk.columns.values()]
        row_count = len(columns[0])
        if not row_count:
            return
        values = np.array([numbers.parse_floats(columns[j], self._decimal_mark) for j in self._numeric_indices])
        values = values.reshape(-1, row_count)  # (numeric column count, row_count)
        is_labeled = np.zeros(row_count, bool)
        for j, cells in enumerate(columns):
            self._blank_counts[j] += pc.sum(pc.equal(cells, "")).as_py()
            if j not in self._numeric_indices or np.isnan(values[self._numeric_indices.index(j)]).any():
                is_labeled |= pc.match_substring_regex(cells, _LABEL_PATTERN).to_numpy(zero_copy_only=False)
        unlabeled_values = np.where(is_labeled, 0, np.nan_to_num(values))
        preceding_sums = self._sums[:, None] + np.cumsum(unlabeled_values, axis=1) - unlabeled_values

        def make_candidate(row_index: int) -> _TotalRowCandidate:
            return _TotalRowCandidate(
                chunk.get_line_number(row_index),
                [cells[row_index].as_py() for cells in columns],
                values[:, row_index],
                preceding_sums[:, row_index],
            )

        labeled_indices = np.flatnonzero(is_labeled)[: _MAX_CANDIDATE_COUNT - len(self._labeled_rows)]
        self._labeled_rows += map(make_candidate, labeled_indices.tolist())
        if not self._value_counts.any() and not is_labeled[0]:
            self._first_row = make_candidate(0)
        if self._last_row is not None:
            self._max_magnitudes = np.fmax(self._max_magnitudes, np.abs(self._last_row.values))
        self._max_magnitudes = np.maximum(self._max_magnitudes, np.abs(unlabeled_values[:, :-1]).max(axis=1, initial=0))
        self._last_row = None if is_labeled[-1] else make_candidate(row_count - 1)
        self._sums += unlabeled_values.sum(axis=1)
        self._value_counts += (~is_labeled & ~np.isnan(values)).sum(axis=1)

    def classify_candidates(self) -> tuple[list[int], list[int]]:
        """Return the line numbers of the verified and the unverified totals, once all chunks have been added."""
        total_lines, unverified_lines = self._classify_labeled_rows()
        first_row = self._first_row
        last_row = self._last_row
        if first_row is not None and self._value_counts.max(initial=0) > 2:
            matches = self._match_values(first_row, self._sums - np.nan_to_num(first_row.values))
            if self._has_invalid_key(first_row) and _has_enough_matches(first_row, matches):
                return [first_row.line_number, *total_lines], unverified_lines
        if last_row is not None:
            is_large = np.abs(last_row.values) > _MIN_TOTAL_TO_MAXIMUM_RATIO * self._max_magnitudes
            matches = self._match_values(last_row, last_row.preceding_sums) & is_large
            if self._is_last_row_total(last_row, int(matches.sum())):
                total_lines.append(last_row.line_number)
            elif _has_enough_matches(last_row, matches):
                unverified_lines.append(last_row.line_number)
        return total_lines, unverified_lines

    def _classify_labeled_rows(self) -> tuple[list[int], list[int]]:
        """Classify the rows with a total's label, which could also be part of a name, as in `Colgate Total`."""
        candidates = self._labeled_rows
        indices = range(len(candidates))
        labels = [find_total_label(candidate.cells) or (0, "") for candidate in candidates]
        label_counts = Counter(labels)
        label_texts = [text for _, text in labels]
        is_in_typed_column = [self._column_types[j] != "text" for j, _ in labels]
        is_generic = [is_in_typed_column[k] or bool(_GENERIC_LABEL_REGEX.match(label_texts[k])) for k in indices]
        # A label that recurs in a text column, such as sex = Total, is one of that column's categories.
        is_eligible = [
            is_in_typed_column[k] or label_counts[labels[k]] == 1 or bool(_SUBTOTAL_REGEX.search(label_texts[k]))
            for k in indices
        ]
        mean_indices = {k for k in indices if re.match(_MEAN_LABEL_PATTERN, label_texts[k], re.IGNORECASE)}
        subtotal_indices = {k for k in indices if k not in mean_indices and self._is_group_sum(k, is_generic[k])}
        # A single match under a non-generic label is a coincidence, because real subtotals occur several times.
        verified = {k for k in subtotal_indices if is_eligible[k] and (is_generic[k] or len(subtotal_indices) > 1)}
        verified |= {k for k in mean_indices if is_eligible[k] and self._is_mean(candidates[k], is_in_typed_column[k])}
        # Rows such as `Colgate Total` are data, although `_sums` excludes them.
        named_row_sums = sum(
            (np.nan_to_num(candidates[k].values) for k in indices if not is_generic[k] and k not in verified), 0.0
        )
        for k in indices:
            if not is_eligible[k] or k in mean_indices:
                continue
            matches = self._match_values(candidates[k], self._sums)
            # A non-generic label that equals the only other row is no evidence of a total.
            if matches.any() and self._value_counts.max() > (0 if is_generic[k] else 1):
                # A row that a verified grand total excludes from its sum is not data either.
                excluded = (i for i in indices if is_generic[i] and np.nan_to_num(candidates[i].values)[matches].any())
                verified |= {k, *excluded}
            elif is_generic[k] and self._match_values(candidates[k], self._sums + named_row_sums).any():
                verified.add(k)
        unverified = [
            k for k in indices if k not in verified and is_generic[k] and (is_eligible[k] or k in subtotal_indices)
        ]
        for k in unverified:
            self._reject_unlabeled_subtotals(candidates[k])
        return [candidates[k].line_number for k in sorted(verified)], [candidates[k].line_number for k in unverified]

    def _reject_unlabeled_subtotals(self, total: _TotalRowCandidate) -> None:
        """Raise FuzzytxError for a compact pivot table, whose group rows resemble data but also sum to the total."""
        for level_count in _PIVOT_LEVEL_COUNTS:
            if self._value_counts.max(initial=0) <= 2 * level_count:
                continue
            if _has_enough_matches(total, self._match_values(total, self._sums / level_count)):
                raise FuzzytxError(
                    f"the rows sum to {level_count} times the total on line {total.line_number}, "
                    "so some of them are subtotals.",
                    "export the table with one column per level and no subtotals; "
                    f"{format_option('keep_rows', True)} reads every row as data.",
                )

    def _is_mean(self, candidate: _TotalRowCandidate, is_in_typed_column: bool) -> bool:
        """Return whether `candidate` holds the column means."""
        is_significant = is_in_typed_column or any(
            sum(map(str.isdigit, candidate.cells[j])) >= _MIN_MEAN_DIGIT_COUNT for j in self._numeric_indices
        )
        if not is_significant:
            return False
        return _has_enough_matches(candidate, self._match_values(candidate, self._sums / self._value_counts.clip(1)))

    def _is_group_sum(self, index: int, is_generic: bool) -> bool:
        """Return whether a labeled row holds the sums of the rows since the top, or since an earlier labeled row."""
        candidate = self._labeled_rows[index]
        earlier_rows = self._labeled_rows[max(0, index - _MAX_SPANNED_SUBTOTALS) : index]
        start_sums = np.array([0 * self._sums, *(earlier.preceding_sums for earlier in earlier_rows)])
        matches = self._match_values(candidate, candidate.preceding_sums - start_sums)
        if is_generic:
            return bool(matches.any())
        return _has_enough_matches(candidate, matches[matches.sum(axis=1).argmax()], _NAMED_SUBTOTAL_FRACTION)

    def _has_invalid_key(self, candidate: _TotalRowCandidate) -> bool:
        """Return whether a row has the only blank of a date or text column, or text in a column of another type."""
        return any(
            (column_type in ("date", "text") and not cell and blank_count == 1)
            or (column_type != "text" and classify_cell(cell) == "text")
            for column_type, cell, blank_count in zip(
                self._column_types, candidate.cells, self._blank_counts, strict=True
            )
        )

    def _is_last_row_total(self, last_row: _TotalRowCandidate, match_count: int) -> bool:
        """Return whether an unlabeled last row that equals the sums of `match_count` columns is a total."""
        if self._has_invalid_key(last_row):
            return match_count > 0
        # A row with a valid key could be data, but a data row is unlikely to equal two sums.
        has_text_key = "date" not in self._column_types and bool(self._layout.get_text_cells(last_row.cells))
        return match_count > 1 and has_text_key

    def _match_values(self, candidate: _TotalRowCandidate, expected: FloatArray) -> BoolArray:
        """Return a mask of the candidate's nonzero values that equal `expected` within the rounding tolerance.

        A sum of n rounded values is allowed an error of 0.5 + sqrt(n) units of the candidate's last printed decimal.
        `expected` has one value per numeric column along its last axis, and the mask has the same shape.
        """
        decimals = [re.search(rf"[{self._decimal_mark}](\d+)", candidate.cells[j]) for j in self._numeric_indices]
        last_digit_units = np.array([10.0 ** -len(match[1]) if match else 0 for match in decimals])
        is_integer = np.abs(expected - np.rint(expected)) < _FLOAT_TOLERANCE
        rounding_error = 0.5 + np.sqrt(self._value_counts)
        magnitudes = np.abs(expected)
        # Integers may have been rounded too, but only a large sum is allowed that error.
        integer_tolerance = np.maximum(0.5 * ~is_integer, np.minimum(rounding_error, _INTEGER_TOLERANCE * magnitudes))
        rounding_tolerance = np.where(last_digit_units, last_digit_units * rounding_error, integer_tolerance)
        tolerance = np.minimum(rounding_tolerance + _FLOAT_TOLERANCE * magnitudes, _MAX_TOLERANCE * magnitudes)
        return np.asarray((np.abs(candidate.values - expected) <= tolerance) & (candidate.values != 0))


def _has_enough_matches(
    candidate: _TotalRowCandidate, matches: BoolArray, min_fraction: float = _MAJORITY_FRACTION
) -> bool:
    """Return whether more than `min_fraction` of the candidate's nonzero values are marked in `matches`."""
    return bool(matches.sum() > min_fraction * np.count_nonzero(np.nan_to_num(candidate.values)))
