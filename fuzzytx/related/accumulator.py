"""The reduction of a history to aggregates, block by block. Memory grows with the main table only."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

from fuzzytx import limits
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.io.hashing import hash_strings
from fuzzytx.preprocessing.categories import build_category_index
from fuzzytx.related.aggregates import TICKS_PER_DAY, WEIGHT_SCALE, Aggregate, Measure, RelatedColumn, RelatedTable
from fuzzytx.related.distinct_counter import DistinctCounter
from fuzzytx.related.history import History, HistoryBlock
from fuzzytx.related.keys import to_level_text
from fuzzytx.related.parsing import BlockParser
from fuzzytx.related.times import to_ticks

_INITIAL_VALUES = {"min": np.inf, "max": -np.inf}


class _Labels(NamedTuple):
    """A label column of a block: each row's index into its distinct `texts`, which may include null."""

    indices: IntArray
    texts: Any


class _Selection(NamedTuple):
    """The pairs of a history row and a snapshot that a measure reduces. For a label, `values` are `_Labels.indices`."""

    snapshots: IntArray
    ages: FloatArray
    values: Array

    def filter_pairs(self, mask: Array) -> _Selection:
        """Return the pairs under `mask`."""
        if mask.all():
            return self
        indices = np.flatnonzero(mask)
        return _Selection(self.snapshots[indices], self.ages[indices], self.values[indices])


def encode_labels(cells: Any) -> _Labels:
    """Return the canonical texts of a parsed label column."""
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return _Labels(encoded.indices.to_numpy(), to_level_text(encoded.dictionary))


class _Accumulator:
    """The running value of each measure of `table`, for each snapshot."""

    def __init__(self, table: RelatedTable, history: History) -> None:
        self._table = table
        self._snapshots = history.snapshots
        snapshot_count = len(history.snapshots)
        limits.AGGREGATE_CELLS.check(snapshot_count * len(table.aggregates))
        self._measures_by_column: dict[str, list[Measure]] = {}
        self._totals: dict[Measure, Any] = {}
        # By column and window, the counts of its first levels, shape (level_count, snapshot_count).
        self._level_totals: dict[str, dict[float | None, FloatArray]] = {column.name: {} for column in table.columns}
        self._last_ages: dict[str, FloatArray] = {}
        for measure in table.measures:
            reduction, name, window, level = measure
            if level is not None:
                level_count = table.get_column(name).levels.index(level) + 1
                if level_count > len(self._level_totals[name].get(window, ())):
                    self._level_totals[name][window] = np.zeros((level_count, snapshot_count))
                continue
            self._measures_by_column.setdefault(name, []).append(measure)
            if reduction == "distinct":
                self._totals[measure] = DistinctCounter(snapshot_count)
            elif reduction == "levels":
                self._totals[measure] = sparse.csr_array((snapshot_count, len(table.get_column(name).levels)))
            else:
                self._totals[measure] = np.full(snapshot_count, _INITIAL_VALUES.get(reduction, 0.0))
            if reduction == "last_sum":
                self._last_ages[name] = np.full(snapshot_count, np.inf)
        self._level_indices = {
            column.name: pd.Series(build_category_index(column.levels), dtype=np.intp) for column in table.columns
        }

    def add_block(self, block: HistoryBlock, columns: Mapping[str, Any]) -> None:
        """Add the rows of `block`, whose `columns` are `_Labels`, numbers or ticks."""
        time = self._table.time
        ticks_per_unit = time.ticks_per_unit if time else 1.0
        for rows, snapshots in self._snapshots.iter_pairs(block.entities, block.times):
            times = block.times[rows]
            cutoffs = self._snapshots.cutoffs[snapshots]
            ages = (cutoffs - times) / ticks_per_unit
            days = np.floor(times / TICKS_PER_DAY) if time and time.is_date else times
            # Adding 0 turns -0.0 into 0.0, whose bits are hashed.
            self._add_measures("", _Selection(snapshots, ages, days + 0.0))
            for column in self._table.columns:
                if column.kind == "label":
                    labels = columns[column.name]
                    indices = labels.indices[rows]
                    is_filled = labels.texts.is_valid().to_numpy(zero_copy_only=False)[indices]
                    self._add_labels(column, _Selection(snapshots, ages, indices).filter_pairs(is_filled), labels.texts)
                    continue
                values = columns[column.name][rows]
                if column.kind == "date":
                    values = np.where(values < cutoffs, (values - times) / ticks_per_unit, np.nan)
                self._add_measures(column.name, _Selection(snapshots, ages, values).filter_pairs(~np.isnan(values)))

    def _add_measures(self, name: str, selection: _Selection) -> None:
        """Add to the measures of a numeric column or, if `name` is empty, to those of the rows."""
        scale = self._table.get_column(name).scale if name else WEIGHT_SCALE

        @functools.cache
        def select_window(window: float | None) -> _Selection:
            return selection if window is None else selection.filter_pairs(selection.ages <= window)

        for measure in self._measures_by_column.get(name, ()):
            snapshots, ages, values = select_window(measure.window)
            totals = self._totals[measure]
            match measure.reduction:
                case "count":
                    np.add.at(totals, snapshots, 1.0)
                case "sum":
                    np.add.at(totals, snapshots, _round_to_units(values, scale))
                case "decayed_sum":
                    weights = 1 - ages / (measure.window or np.inf)
                    np.add.at(totals, snapshots, _round_to_units(values * weights if name else weights, scale))
                case "min":
                    np.minimum.at(totals, snapshots, values if name else ages)
                case "max":
                    np.maximum.at(totals, snapshots, values if name else ages)
                case "distinct":
                    totals.add_pairs(snapshots, pd.util.hash_array(values))
                case "last_sum":
                    self._add_last_values(name, selection, scale)

    def _add_last_values(self, name: str, selection: _Selection, scale: float) -> None:
        """Sum and count the values at each snapshot's smallest age, discarding those of an age that is superseded."""
        last_ages = self._last_ages[name]
        sums, counts = self._totals[Measure("last_sum", name)], self._totals[Measure("last_count", name)]
        newer = selection.filter_pairs(selection.ages < last_ages[selection.snapshots])
        sums[newer.snapshots] = counts[newer.snapshots] = 0
        np.minimum.at(last_ages, newer.snapshots, newer.ages)
        last = selection.filter_pairs(selection.ages == last_ages[selection.snapshots])
        np.add.at(sums, last.snapshots, _round_to_units(last.values, scale))
        np.add.at(counts, last.snapshots, 1.0)

    def _add_labels(self, column: RelatedColumn, selection: _Selection, texts: Any) -> None:
        snapshots = selection.snapshots
        if (counter := self._totals.get(Measure("distinct", column.name))) is not None:
            hashes = hash_strings(texts.fill_null(""))
            counter.add_pairs(snapshots, hashes[selection.values])
        if not column.levels:
            return
        level_index = self._level_indices[column.name]
        spelling_indices = pc.index_in(texts, pa.array(level_index.index, pa.string())).fill_null(-1).to_numpy()
        codes = np.append(level_index.to_numpy(), len(column.levels))[spelling_indices][selection.values]
        for window, level_totals in self._level_totals[column.name].items():
            is_counted = (codes < len(level_totals)) & (selection.ages <= (window or np.inf))
            np.add.at(level_totals.ravel(), (codes * len(self._snapshots) + snapshots)[is_counted], 1.0)
        if (measure := Measure("levels", column.name)) in self._totals:
            is_known = codes < len(column.levels)
            entries = np.ones(is_known.sum()), (snapshots[is_known].astype(np.int32), codes[is_known].astype(np.int32))
            self._totals[measure] += sparse.csr_array(entries, self._totals[measure].shape)

    def _finalize_measure(self, measure: Measure) -> Any:
        reduction, name, window, level = measure
        if level is not None:
            return self._level_totals[name][window][self._table.get_column(name).levels.index(level)]
        totals = self._totals.pop(measure)
        if reduction == "distinct":
            return totals.count_values()
        if reduction in ("sum", "last_sum", "decayed_sum"):
            totals /= self._table.get_column(name).scale if name else WEIGHT_SCALE
        elif reduction in _INITIAL_VALUES:
            totals[np.isinf(totals)] = np.nan
        return totals

    def build_columns(self) -> dict[str, Any]:
        """Return each aggregate's values for the main rows, by name. The accumulator cannot be used afterwards."""
        values_by_measure = {measure: self._finalize_measure(measure) for measure in self._table.measures}
        last_readers = {measure: entry for entry in self._table.aggregates for measure in entry.formula.measures}
        columns = {}
        for entry in self._table.aggregates:
            columns[entry.name] = self._evaluate_formula(entry, values_by_measure)
            # The measures are freed as the aggregates replace them, which nearly halves the peak memory.
            for measure in entry.formula.measures:
                if last_readers[measure] is entry:
                    del values_by_measure[measure]
        return columns

    def _evaluate_formula(self, entry: Aggregate, values_by_measure: Mapping[Measure, Any]) -> Any:
        factors, divisor = entry.formula
        values = functools.reduce(np.multiply, (values_by_measure[measure] for measure in factors))
        if divisor is not None:
            divisors = values_by_measure[divisor]
            values = values / np.where(divisors == 0, np.nan, divisors)
        row_values = values[self._snapshots.row_snapshots]
        if entry.statistic != "levels":
            return row_values
        row_values.sort_indices()
        levels = pa.array(self._table.get_column(entry.column).levels, pa.string()).take(row_values.indices)
        return pd.arrays.ArrowExtensionArray(pa.MapArray.from_arrays(row_values.indptr, levels, row_values.data))


def _round_to_units(values: FloatArray, scale: float) -> FloatArray:
    """Return floor(values × scale + 0.5), which every database computes to the same bits."""
    return np.floor(values * scale + 0.5)


def convert_values(column: RelatedColumn, cells: Any, table: RelatedTable, parser: BlockParser) -> Any:
    """Return a parsed Arrow array as `_Labels`, numbers or ticks."""
    if column.kind == "label":
        return encode_labels(cells)
    has_offsets = bool(parser.statistics[column.name].offset_samples)
    return to_ticks(cells, table.time.timezone if table.time else None, has_offsets)


def compute_aggregates(table: RelatedTable, history: History, parser: BlockParser) -> dict[str, Any]:
    """Return the values of each aggregate of `table` for the main rows, by name, from one pass over `history`."""
    accumulator = _Accumulator(table, history)
    for block in history:
        cells = parser.parse_block(block.raw)
        accumulator.add_block(
            block, {column.name: convert_values(column, cells[column.name], table, parser) for column in table.columns}
        )
    return accumulator.build_columns()
