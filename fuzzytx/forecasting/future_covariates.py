"""The known-future covariates as a series model stores them: their encoding, future values and baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.io import frames, names
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.preprocessing.categories import encode_categories, normalize_case
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.timeseries.covariates import EXTRAPOLATION_MARGIN


@dataclass(frozen=True, eq=False)
class FutureCovariates:
    """The input columns whose future values are known, such as a price or a promotion.

    Attributes:
        inputs: The encoding of each covariate.
        binary_values: For a numeric flag, its two values, which are encoded as 0 and 1; otherwise empty.
        future_values: The encoded values supplied for the forecast, shape (covariates, steps ahead, series).
        baseline_values: The reference values from which effects are measured, shape (covariates, series).
        history_ranges: The minimum and maximum of each covariate in the history.
    """

    inputs: tuple[InputField, ...]
    binary_values: tuple[tuple[float, ...], ...]
    future_values: Array
    baseline_values: Array
    history_ranges: tuple[tuple[float, float], ...] = ()

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """The type as which each covariate is parsed, by column name."""
        return {field.column: field.column_type for field in self.inputs}

    def take(self, indices: Sequence[int]) -> FutureCovariates:
        """Return the covariates at `indices`. Their baselines must not have been computed yet."""
        return replace(
            self,
            inputs=tuple(self.inputs[j] for j in indices),
            binary_values=tuple(self.binary_values[j] for j in indices),
            future_values=self.future_values[list(indices)],
            history_ranges=tuple(self.history_ranges[j] for j in indices),
        )

    def encode_table(self, table: pd.DataFrame, training_metadata: ParsingMetadata) -> Array:
        """Encode the covariates in `table` as float32, shape (covariates, rows). An absent column is all NaN."""
        matches = {name: names.find_column(name, list(table.columns)) for name in self.column_types}
        raw_table = pd.DataFrame({name: table[match] for name, match in matches.items() if match}, copy=False)
        raw_table = ParsingMetadata.from_attrs(table).attach_to(raw_table)
        column_types = {name: self.column_types[name] for name in raw_table.columns}
        parsed_table = frames.parse_columns(raw_table, column_types, training_metadata)
        encoded = np.full((len(self.inputs), len(table)), np.nan, np.float32)
        for values, field, binary_pair in zip(encoded, self.inputs, self.binary_values, strict=True):
            if field.column in parsed_table:
                values[:] = field.encode(parsed_table[field.column])
                values[np.isinf(values)] = np.nan
                if field.categories:
                    _match_labels_in_any_case(values, parsed_table[field.column], field.categories)
                if binary_pair:
                    values[:] = np.where(np.isnan(values), np.nan, values > np.mean(binary_pair))
        return encoded

    def flag_out_of_range(self, encoded: Array) -> dict[str, BoolArray]:
        """Return, for each non-binary numeric covariate, a mask of the `encoded` values far outside its history."""
        masks = {}
        for field, binary_pair, (low, high), values in zip(
            self.inputs, self.binary_values, self.history_ranges, encoded, strict=False
        ):
            if not field.categories and not binary_pair:
                margin = (high - low) * EXTRAPOLATION_MARGIN
                masks[field.column] = (values < low - margin) | (values > high + margin)
        return masks

    def flag_unknown_values(self, encoded: Array) -> dict[str, BoolArray]:
        """Return masks of the `encoded` values whose effect the history cannot show, by the status that they get."""
        masks = {f"outside the history: {name}": mask for name, mask in self.flag_out_of_range(encoded).items()}
        for field, values in zip(self.inputs, encoded, strict=True):
            if field.categories:
                masks[f"new label: {field.column}"] = values >= len(field.categories)
        return masks

    def flag_rounded_values(self, table: pd.DataFrame, training_metadata: ParsingMetadata) -> dict[str, BoolArray]:
        """Return, for each numeric flag, a mask of the rows of `table` that have neither of its two values."""
        if not any(self.binary_values):
            return {}
        numbers = replace(self, binary_values=((),) * len(self.inputs)).encode_table(table, training_metadata)
        return {
            field.column: ~np.isin(values, np.array(binary_pair, np.float32)) & ~np.isnan(values)
            for field, binary_pair, values in zip(self.inputs, self.binary_values, numbers, strict=True)
            if binary_pair
        }

    def get_future_values(self, series_indices: IntArray, steps: IntArray) -> Array:
        """Return `future_values` at broadcast (series, step) pairs, covariates first; NaN beyond the last step."""
        series_indices, steps = np.broadcast_arrays(series_indices, steps)
        step_count = self.future_values.shape[1]
        values = self.future_values[:, (steps - 1).clip(0, step_count - 1), series_indices]
        return np.where(steps <= step_count, values, np.nan)


def _match_labels_in_any_case(codes: Array, column: pd.Series[Any], categories: Sequence[str]) -> None:
    """Set, in place, the `codes` of the unseen labels of `column` that differ from one category by letter case only."""
    is_unseen = codes == len(categories)
    folded_categories = list(map(normalize_case, categories))
    if is_unseen.any() and len(set(folded_categories)) == len(categories):
        codes[is_unseen] = encode_categories(column[is_unseen], folded_categories, ignore_case=True)


NO_COVARIATES = FutureCovariates((), (), np.empty((0, 1, 0), np.float32), np.empty((0, 0), np.float32))
