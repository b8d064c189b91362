"""A `Result` as terminal output: tables with Rich, and charts with uniplot. Widths are in terminal cells."""

import itertools
from typing import NamedTuple

import numpy as np
from rich import box
from rich.bar import Bar
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy from uniplot import plot_to_string

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.reporting.formatting import (
    FormattedTable,
    escape_control_characters,
    format_change,
    format_summary,
    format_table,
    format_value,
)
from fuzzytx.result.charts import LineChart, WaterfallChart
from fuzzytx.result.glossary import TERMINAL_EXPLANATIONS
from fuzzytx.result.result import Result

# Rows of the first table and of each other one. More would scroll the headline out of view.
_MAIN_ROW_COUNT = 30
_SECONDARY_ROW_COUNT = 12
_COLUMN_GAP = 2
# A wider column may wrap down to this width. Less fits more columns, in taller rows.
_MIN_WRAPPED_WIDTH = 22
# Longer cells are truncated, so that one cannot fill the screen.
_MAX_CELL_LENGTH = 300
# Bars use the spare width within these limits. Narrower ones are too coarse to compare.
_MIN_BAR_WIDTH = 8
_MAX_BAR_WIDTH = 24

# Summary values up to this width are printed two to a line, if the terminal is wide enough for both.
_MAX_SHORT_VALUE_WIDTH = 16
_MIN_TWO_COLUMN_WIDTH = 76
# The left values are padded to this width, which separates the two columns.
_MIN_LEFT_VALUE_WIDTH = 12

# More lines in one chart could not be told apart.
_MAX_CHART_LINE_COUNT = 6
# The chart's size: larger shows more detail, and takes more of the screen. The margin holds the y labels.
_CHART_HEIGHT = 9
_MAX_CHART_WIDTH = 100
_CHART_MARGIN = 14
_MIN_PLOT_WIDTH = 20
# A longer time axis is plotted as year numbers, because uniplot takes seconds to label dates over centuries.
_MAX_DATE_AXIS_YEARS = 200


def print_result(result: Result, console: Console) -> None:
    """Print the headline, the tables, the charts meant for a terminal, and the rest of the summary."""
    console.print(Text(escape_control_characters(result.headline), style="bold" if result.ok else "bold yellow"))
    layouts = {name: result.get_layout(name) for name in result.tables}
    names = sorted(layouts, key=lambda name: (not layouts[name].is_primary, layouts[name].is_in_papers_section))
    for index, name in enumerate(names):
        frame = result.tables[name]
        if not len(frame):
            continue
        layout = layouts[name]
        default_row_count = _SECONDARY_ROW_COUNT if index else _MAIN_ROW_COUNT
        row_count = {"all": len(frame), "default": default_row_count, "few": _SECONDARY_ROW_COUNT}[layout.row_limit]
        bar_values = None
        if layout.bar_column and layout.bar_column in frame:
            bar_values = frame[layout.bar_column].to_numpy(float)
        _print_table(format_table(result, name, row_count), bar_values, console)
    for chart in result.charts():
        if isinstance(chart, LineChart) and chart.show_in_terminal and not console.options.ascii_only:
            _print_chart(chart, console)
        elif isinstance(chart, WaterfallChart) and not console.options.ascii_only:
            _print_waterfall(chart, console)
    _print_summary(result, console)


def _print_summary(result: Result, console: Console) -> None:
    """Print the entries that the headline lacks: the short ones two to a line, and then the long ones."""
    entries = [
        (key, f"{text} ({TERMINAL_EXPLANATIONS[key]})" if key in TERMINAL_EXPLANATIONS else text)
        for key, text in format_summary(result).items()
        if key not in result.headline_keys
    ]
    use_two_columns = console.width >= _MIN_TWO_COLUMN_WIDTH
    short_entries = [
        (key, text) for key, text in entries if use_two_columns and cell_len(text) <= _MAX_SHORT_VALUE_WIDTH
    ]
    left_count = (len(short_entries) + 1) // 2
    left_entries, right_entries = short_entries[:left_count], short_entries[left_count:]
    short_grid = Table.grid(padding=(0, _COLUMN_GAP))
    for (left_key, left_text), (right_key, right_text) in itertools.zip_longest(
        left_entries, right_entries, fillvalue=("", "")
    ):
        short_grid.add_row(
            Text(left_key, "dim"),
            Text(left_text.ljust(_MIN_LEFT_VALUE_WIDTH)),
            Text(right_key, "dim"),
            Text(right_text),
        )
    long_grid = Table.grid(padding=(0, _COLUMN_GAP))
    long_grid.add_column(no_wrap=True, min_width=max((len(key) for key, _ in left_entries), default=0))
    long_grid.add_column(overflow="fold")
    for key, text in entries:
        if (key, text) not in short_entries:
            long_grid.add_row(Text(key, "dim"), Text(text))
    console.print()
    console.print(Text("Summary", style="bold cyan"))
    for grid in (short_grid, long_grid):
        if grid.row_count:
            console.print(grid)


def _print_table(table: FormattedTable, bar_values: FloatArray | None, console: Console) -> None:
    """Print the columns that fit, with a bar for each of `bar_values` if there is spare width, and name the others."""
    widths = {
        j: max(cell_len(text) for text in [table.get_heading(j), *(row[j] for row in table.rows)])
        for j, name in enumerate(table.header)
        if any(row[j] for row in table.rows) and name not in table.layout.hidden_columns
    }
    visible_columns = _select_columns(table, widths, console.width)
    rich_table = Table(
        box=None if console.options.ascii_only else box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for j in visible_columns:
        rich_table.add_column(
            Text(table.get_heading(j)),
            justify="right" if table.is_numeric[j] else "left",
            no_wrap=widths[j] <= _MIN_WRAPPED_WIDTH,
            overflow="fold",
        )
    bar_width = min(_MAX_BAR_WIDTH, console.width - sum(widths[j] + _COLUMN_GAP for j in visible_columns))
    if bar_width < _MIN_BAR_WIDTH or console.options.ascii_only:
        bar_values = None
    if bar_values is not None:
        rich_table.add_column(width=bar_width)
    for index, row in enumerate(table.rows):
        cells: list[Text | Bar] = [Text(_truncate_cell(row[j])) for j in visible_columns]
        if bar_values is not None:
            max_value = float(np.nanmax(bar_values, initial=1e-9))
            cells.append(Bar(max_value, 0, float(np.nan_to_num(bar_values[index])), color="cyan"))
        rich_table.add_row(*cells)
    console.print()
    console.print(Text(table.name.replace("_", " ").capitalize(), style="bold cyan"))
    console.print(rich_table)

    notes = []
    if omitted_names := [table.header[j] for j in widths if j not in visible_columns]:
        notes.append(f"Not shown: {format_value(omitted_names)}.")
    if table.truncation_note:
        notes.append(table.truncation_note)
    if notes:
        console.print(Text(" ".join(notes), style="dim"))


def _truncate_cell(text: str) -> str:
    return text if len(text) < _MAX_CELL_LENGTH else text[: _MAX_CELL_LENGTH - 3] + "..."


def _select_columns(table: FormattedTable, widths: dict[int, int], console_width: int) -> list[int]:
    """Greedily select, by priority, the columns of `widths` that fit, and at least one. Return their sorted indices."""
    # The last column needs no gap after it.
    remaining_width = console_width + _COLUMN_GAP
    selected_indices: list[int] = []
    for j in sorted(widths, key=lambda j: _rank_column(table, j)):
        wrapped_width = console_width // 2 if table.header[j] == table.layout.text_column else _MIN_WRAPPED_WIDTH
        required_width = _COLUMN_GAP + min(widths[j], wrapped_width)
        if required_width <= remaining_width or not selected_indices:
            selected_indices.append(j)
            remaining_width -= required_width
    return sorted(selected_indices)


def _rank_column(table: FormattedTable, column_index: int) -> tuple[int, int]:
    """Return a column's sort key for receiving width.

    The main results come first, and last what the user supplied or can read elsewhere.
    """
    name = table.header[column_index]
    layout = table.layout
    if name in layout.high_priority_columns:
        return 0, layout.high_priority_columns.index(name)
    if name in layout.default_values:
        is_informative = any(row[column_index] != layout.default_values[name] for row in table.rows)
        return (0, 1) if is_informative else (2, 0)
    if column_index == 0:
        return 0, 0
    return (3, 0) if name in layout.low_priority_columns else (1, 0)


def _print_waterfall(chart: WaterfallChart, console: Console) -> None:
    """Print each change as a bar between the levels before and after it."""
    levels = chart.levels
    positions = (levels - levels.min()) / (np.ptp(levels) or 1)
    grid = Table.grid(padding=(0, _COLUMN_GAP))
    grid.add_column(max_width=console.width // 3, overflow="fold")
    grid.add_column(justify="right")
    grid.add_column(width=min(console.width, _MAX_CHART_WIDTH) // 3)
    grid.add_row(Text(escape_control_characters(chart.start_label), "bold"), format_value(levels[0]))
    for index, (label, change) in enumerate(zip(chart.labels, chart.changes, strict=True)):
        color = ("cyan" if change > 0 else "yellow") if chart.is_significant[index] else "bright_black"
        begin, end = sorted(positions[index : index + 2].tolist())
        grid.add_row(Text(escape_control_characters(label)), format_change(change), Bar(1, begin, end, color=color))
    grid.add_row(Text(escape_control_characters(chart.end_label), "bold"), format_value(levels[-1]))
    _print_chart_title(chart.title, chart.value_label, console)
    console.print(grid)


def _print_chart_title(title: str, value_label: str, console: Console) -> None:
    console.print()
    title, value_label = map(escape_control_characters, (title, value_label))
    console.print(Text.assemble((title, "bold cyan"), (f"  {value_label}", "dim")))


class _PlotSeries(NamedTuple):
    """One series for uniplot: a line if `is_connected`, and otherwise points."""

    label: str
    x: Array
    y: FloatArray
    is_connected: bool


def _convert_time_axes(x_arrays: list[Array]) -> list[Array]:
    """Return datetimes at a resolution of seconds, or as fractional years if they span centuries."""
    if x_arrays[0].dtype.kind != "M":
        return x_arrays
    years = [1970 + x.astype("M8[D]").astype(float) / 365.2425 for x in x_arrays]
    return years if np.ptp(np.concatenate(years)) > _MAX_DATE_AXIS_YEARS else [x.astype("M8[s]") for x in x_arrays]


def _print_chart(chart: LineChart, console: Console) -> None:
    """Print the lines of `chart` in Braille characters, and the bounds of its first band as points."""
    all_series = [_PlotSeries(line.label, line.x, line.y, not line.use_markers) for line in chart.lines]
    all_series += [
        _PlotSeries(band.label, np.tile(band.x, 2), np.concatenate([band.low, band.high]), is_connected=False)
        for band in chart.bands[:1]
        if band.label
    ]
    visible_series: list[_PlotSeries] = []
    for series in all_series:
        is_finite = np.isfinite(series.y)
        if is_finite.any() and len(visible_series) < _MAX_CHART_LINE_COUNT:
            visible_series.append(series._replace(x=series.x[is_finite], y=series.y[is_finite]))
    if not visible_series:
        return
    has_legend = len(visible_series) > 1
    plot = plot_to_string(
        xs=_convert_time_axes([series.x for series in visible_series]),
        ys=[series.y for series in visible_series],
        lines=[series.is_connected for series in visible_series],
        legend_labels=[escape_control_characters(series.label) for series in visible_series] if has_legend else None,
        color=has_legend and console.color_system is not None and not console.no_color,
        character_set="braille",
        width=max(_MIN_PLOT_WIDTH, min(console.width, _MAX_CHART_WIDTH) - _CHART_MARGIN),
        height=_CHART_HEIGHT,
        x_gridlines=[],
        y_gridlines=[],
    )
    _print_chart_title(chart.title, chart.y_label, console)
    console.print(Text.from_ansi(plot), no_wrap=True, overflow="crop")
