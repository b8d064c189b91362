"""The `Result` of `outliers`: each cell with its expected value and a reason."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.cell_errors.blame import BlamedCell
from fuzzytx.cell_errors.number_check import INTERVAL_LEVEL
from fuzzytx.cell_errors.pipeline import FALSE_DISCOVERY_RATE, CellFindings
from fuzzytx.io.parsing.scalars import format_grouped_number, format_number, is_year_range
from fuzzytx.messages import format_count
from fuzzytx.result.charts import BarChart, Chart
from fuzzytx.result.glossary import GlossaryEntry
from fuzzytx.result.result import Result, TableLayout

# A reason names up to this many of the columns that predict the cell, if they have this importance, and this fraction
# of the largest one.
_MAX_PREDICTOR_COUNT = 3
_MIN_IMPORTANCE = 0.15
_MIN_RELATIVE_IMPORTANCE = 0.25
# A value has a slip of units if dividing it by one of these brings it among the usual values, whose ratio is at most
# the second constant. With a wider range, some power of ten would always do.
_UNIT_FACTORS = (10, 100, 1000, 1_000_000)
_MAX_INTERVAL_RATIO = 3
_VALUE_DIGITS = 12  # A cell is quoted as it is.
_BOUND_DIGIT_RANGE = (3, 13)
_MAX_CHARTED_COLUMNS = 30
_LAYOUTS = {
    "outliers": TableLayout(
        is_primary=True,
        text_column="reason",
        high_priority_columns=("row", "reason", "p_value"),
        mixed_unit_columns=("value", "expected", "p_value"),
        title="Cells that disagree with their row",
        note=f"Worst first. A range holds {INTERVAL_LEVEL:.0%} of similar rows. p_value allows for all the cells; "
        f"a cell is significant up to {FALSE_DISCOVERY_RATE:g}. An unusual cell may still be right.",
    ),
    "columns": TableLayout(
        row_limit="few",
        title="Each column",
        note="A column that no other predicts is checked only for values that are extreme by themselves.",
    ),
}
_GLOSSARY = {
    "anomalies": GlossaryEntry("Cells that disagree with their row"),
    "anomalous_rows": GlossaryEntry("Rows that have one"),
    "cells": GlossaryEntry("Cells checked"),
    "target": GlossaryEntry("Column checked"),
}


def build_outlier_report(findings: CellFindings, target_name: str | None) -> Result:
    """Return the result of `outliers`. A row is named by its index label."""
    cells = findings.cells
    descriptions = [_CellDescription(findings, cell) for cell in cells]
    labels = findings.columns.index.to_flat_index()[[cell.row_index for cell in cells]]
    table = pd.DataFrame(
        {
            "row": labels,
            "column": pd.Series([description.field.column for description in descriptions], dtype=str),
            "value": _to_column([description.value for description in descriptions]),
            "expected": _to_column([description.expected for description in descriptions]),
            "p_value": findings.p_values,
            "reason": pd.Series([description.format_reason() for description in descriptions], dtype=str),
            "significant": findings.p_values <= FALSE_DISCOVERY_RATE,
        }
    )
    significant_cells = findings.significant_cells
    summary: dict[str, Any] = {
        "found": bool(significant_cells),
        "target": target_name,
        "anomalies": len(significant_cells),
        "anomalous_rows": len({cell.row_index for cell in significant_cells}),
        "rows": len(findings.columns),
        "cells": sum(findings.cell_counts.values()),
        "left_out": findings.left_out,
    }
    scope = format_count(summary["cells"], "cell") + (f" of `{target_name}`" if target_name else "")
    if significant_cells:
        predicate, subject = (
            ("disagrees with the rest of its row", "It")
            if len(significant_cells) == 1
            else ("disagree with the rest of their row", "The worst")
        )
        headline = (
            f"{len(significant_cells):,} of {scope} {predicate}. "
            f"{subject} is in row {format_number(labels[0])}, where {descriptions[0].format_reason('`')}."
        )
    else:
        headline = f"None of {scope} disagrees with the rest of its row by more than chance."
    column_table = _build_column_table(findings)
    return Result(
        command="outliers",
        headline=headline,
        summary=summary,
        tables={"outliers": table, "columns": column_table},
        charts=lambda: _build_charts(column_table),
        layouts=_LAYOUTS,
        headline_keys=("found", "target", "anomalies", "cells"),
        title="Which cells disagree with their row",
        glossary=_GLOSSARY,
    )


def _to_column(values: list[Any]) -> pd.Series[Any]:
    return pd.Series(values, dtype=object).infer_objects()


def _list_predictors(findings: CellFindings, field_index: int) -> list[str]:
    importances = findings.checks[field_index].importances
    min_importance = max(_MIN_IMPORTANCE, _MIN_RELATIVE_IMPORTANCE * importances.max())
    indices = [j for j in np.argsort(-importances, kind="stable") if importances[j] >= min_importance]
    return list(dict.fromkeys(findings.table.fields[j].column for j in indices))[:_MAX_PREDICTOR_COUNT]


class _CellDescription:
    """A blamed cell's value and expected value in the column's own type, and its reason."""

    def __init__(self, findings: CellFindings, cell: BlamedCell) -> None:
        self._findings = findings
        self._cell = cell
        self.field = findings.table.fields[cell.field_index]
        self._encoded_value = float(findings.table.values[cell.field_index, cell.row_index])
        self.value = self._decode(self._encoded_value)
        self.expected = self._decode(cell.expected)

    def _decode(self, value: float) -> Any:
        decoded = self.field.decode(np.array([value]))[0]
        if self.field.field_type == "time":
            return pd.Timestamp(decoded)
        return decoded if self.field.categories else float(decoded)

    def _format_value(self, value: float, digit_count: int, quote: str) -> str:
        if self.field.categories:
            return f"{quote}{self._decode(value)}{quote}"
        if self.field.field_type == "time":
            return format_number(self.field.decode(np.array([value]))[0])
        if abs(value) >= 1000 and value % 1 and digit_count > len(f"{abs(value):.0f}"):
            return f"{value:,.{digit_count}g}"
        scale = self._findings.table.scales[self._cell.field_index]
        is_year = scale is not None and scale.step == 1 and is_year_range(*scale.invert(np.array([-1.0, 1.0])))
        return format_grouped_number(value, digit_count, is_year=is_year)

    def _format_interval(self, quote: str) -> str:
        cell = self._cell
        if math.isnan(cell.low):
            return self._format_value(cell.expected, _VALUE_DIGITS, quote)
        # The bounds get as many digits as tell them apart from each other and from the value.
        numbers = {cell.low, cell.high, self._encoded_value}
        for digit_count in range(*_BOUND_DIGIT_RANGE):
            if len({self._format_value(number, digit_count, quote) for number in numbers}) == len(numbers):
                break
        low, high = (self._format_value(bound, digit_count, quote) for bound in (cell.low, cell.high))
        text = low if low == high else f"{low} to {high}"
        # A point mass, or a fraction among whole numbers, can be unusual within the usual range.
        return f"{text}, but seldom that very value" if cell.low < self._encoded_value < cell.high else text

    def _format_unit_slip(self) -> str | None:
        low, high = self._cell.low, self._cell.high
        if self.field.field_type != "number" or not 0 < high <= _MAX_INTERVAL_RATIO * low:
            return None
        for factor in _UNIT_FACTORS:
            if low <= self._encoded_value / factor <= high:
                return f"it may be {factor:,} times too large"
            if low <= self._encoded_value * factor <= high:
                return f"it may be {factor:,} times too small"
        return None

    def format_reason(self, quote: str = "") -> str:
        """Return a text such as "price is 12,000; rows like this have 1,150 to 1,320". `quote` surrounds names."""
        cell = self._cell
        fields = self._findings.table.fields
        predictors = [f"{quote}{name}{quote}" for name in _list_predictors(self._findings, cell.field_index)]
        interval_text = self._format_interval(quote)
        clauses = [
            f"{quote}{self.field.column}{quote} is {self._format_value(self._encoded_value, _VALUE_DIGITS, quote)}",
            f"rows like this have {interval_text}" + (f" (by {', '.join(predictors)})" if predictors else ""),
        ]
        if cell.swapped_index is not None:
            clauses.append(f"it may be swapped with {quote}{fields[cell.swapped_index].column}{quote}")
        elif unit_slip := self._format_unit_slip():
            clauses.append(unit_slip)
        if cell.alternative_index is not None:
            clauses.append(f"or else {quote}{fields[cell.alternative_index].column}{quote} is wrong")
        return "; ".join(clauses)


def _build_column_table(findings: CellFindings) -> pd.DataFrame:
    outlier_counts = Counter(cell.field_index for cell in findings.significant_cells)
    rows = []
    for j, cell_count in findings.cell_counts.items():
        scale = findings.table.scales[j]
        comparison = "label" if scale is None else "difference" if scale.linear_region is None else "ratio"
        predictors = ", ".join(_list_predictors(findings, j))
        rows.append((findings.table.fields[j].column, outlier_counts[j], cell_count, comparison, predictors))
    table = pd.DataFrame(rows, columns=["column", "outliers", "cells", "judged_by", "predicted_by"])
    return table.sort_values("outliers", ascending=False, kind="stable", ignore_index=True)


def _build_charts(column_table: pd.DataFrame) -> list[Chart]:
    charted = column_table[column_table["outliers"] > 0].head(_MAX_CHARTED_COLUMNS)
    if len(charted) < 2:
        return []
    bars = {"": charted["outliers"].to_numpy(float)}
    return [BarChart("Where the outliers are", "cells that disagree with their row", list(charted["column"]), bars)]
