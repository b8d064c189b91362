"""Charts as inline SVG, drawn with Matplotlib. Figure sizes are in inches."""

import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import dates, ticker
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.io.parsing.scalars import is_year_range
from fuzzytx.reporting.formatting import escape_control_characters, format_change, format_value
from fuzzytx.result.charts import (
    BarChart,
    Chart,
    ChoroplethMap,
    Heatmap,
    IntervalBand,
    LineChart,
    ScatterChart,
    WaterfallChart,
)

_PALETTE = ["#2563a8", "#e07b00", "#2f9461", "#c23b3b", "#8358b3", "#8a5a3c", "#d36aa8", "#5f6b76"]
_MARKER_COLOR = _PALETTE[3]
_AXIS_COLOR = "#9aa5b1"
_GRID_COLOR = "#e4e7eb"
_OUTLINE_COLOR = "#616e7c"
_INTERVAL_COLOR = "#1f2933"
_HISTOGRAM_COLOR = "#cbd2d9"
# Every setting is listed, so that neither a matplotlibrc nor the caller's style changes a chart. The backend is not
# used, and `rc_context` would not restore it.
_RC_PARAMS: dict[Any, Any] = {
    **{key: mpl.rcParamsDefault[key] for key in mpl.rcParamsDefault if key != "backend"},
    "svg.fonttype": "none",
    "svg.hashsalt": "fuzzytx",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _AXIS_COLOR,
    "axes.prop_cycle": f"cycler(color={_PALETTE})",
    "axes.formatter.limits": (-4, 9),
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    "legend.frameon": False,
}

# The page has two columns, and a wide chart spans both, so text has the same size in every chart.
_FIGURE_SIZE = (5.2, 3.1)
_WIDE_FIGURE_SIZE = (10.4, 2.7)
_MAP_FIGURE_SIZE = (5.2, 4.4)

# Label lengths, in characters. Longer labels take space from the plot.
_MAX_LABEL_LENGTH = 30
_MAX_VALUE_LABEL_LENGTH = 70
_MAX_WATERFALL_LABEL_LENGTH = 55
_MAX_HEATMAP_LABEL_LENGTH = 22
_MAX_ZONE_LABEL_LENGTH = 14
# A truncated label keeps this many last characters, since names with a common prefix differ at the end.
_LABEL_SUFFIX_LENGTH = 7
# More legend columns or x ticks would overlap.
_MAX_LEGEND_COLUMNS = 4
_X_TICK_COUNT = 5
# Axes in this range get thousands separators, unless they may show years. Larger numbers are too long.
_THOUSANDS_SEPARATOR_RANGE = (1000, 1e12)
# An x axis below this may count years, over a span of centuries.
_MAX_X_AXIS_YEAR = 3000
# Days since 1970. Matplotlib fails beyond the years 1 to 9999, and its automatic ticks can overshoot the axis.
_AUTOMATIC_TICK_DAY_RANGE = (-300_000, 1_000_000)
_SUPPORTED_DAY_RANGE = (-719_162, 2_932_896)

# The histogram under a curve: more bins are noisier, and a taller one would compete with the curve.
_HISTOGRAM_BIN_COUNT = 40
_HISTOGRAM_HEIGHT_FRACTION = 0.25
# Values within this fraction of a step from an even grid count as on it. That admits months and rounding errors.
_GRID_TOLERANCE = 0.25
# Nested bands darken each other. A higher opacity separates them more, but hides the lines' color.
_BAND_OPACITY = 0.22
# The fraction of a label's row that its bars fill, and the row height that fits one line of text.
_BAR_GROUP_HEIGHT = 0.75
_INCHES_PER_BAR_ROW = 0.19
_INCHES_PER_WATERFALL_ROW = 0.3
# Space is left for this many rows, so that one or two bars are not drawn very thick.
_MIN_BAR_ROW_COUNT = 4
# A point's opacity is this over the number of points, within the range, so that dense regions stay distinguishable.
_SCATTER_OPACITY_BUDGET = 300
_SCATTER_OPACITY_RANGE = (0.3, 0.8)
# Beyond these counts, heatmap tick labels and cell counts would overlap.
_MAX_HEATMAP_TICK_COUNT = 25
_MAX_ANNOTATED_ROW_COUNT = 12
# A heatmap gets a taller figure if its x labels total more characters (they are rotated), or it has more rows.
_MAX_HORIZONTAL_LABEL_TOTAL = 45
_ROTATED_LABEL_FIGURE_HEIGHT = 4.6
_MAX_COMPACT_ROW_COUNT = 10
_TALL_HEATMAP_FIGURE_HEIGHT = 3.8
# A map with more zones is not labelled, because the names would overlap.
_MAX_LABELED_ZONE_COUNT = 30
# Classes from this fraction of the color scale are dark enough to need white text.
_DARK_CLASS_FRACTION = 0.6
# The floor on cos(latitude), which would stretch a polar map without bound.
_MIN_LONGITUDE_SCALE = 0.2


def render_svg(chart: Chart, chart_index: int) -> str:
    """Return `chart` as an `<svg>` element. Its text is not converted to paths, so the browser uses its own fonts.

    `chart_index` must be unique within a page: it is the prefix of the element ids.
    """
    with mpl.rc_context(_RC_PARAMS), warnings.catch_warnings():
        # Matplotlib warns of glyphs that its font lacks, but that font is only used to measure the text.
        warnings.simplefilter("ignore")
        figure = _draw_figure(chart)
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    document = buffer.getvalue()
    element = document[document.index("<svg") :]
    # Ids are global to the page. Only tags are rewritten, so that text from the data is unchanged.
    return re.sub(r"<[^>]+>", lambda tag: re.sub(r'( id="|href="#|url\(#)', rf"\g<1>c{chart_index}-", tag[0]), element)


def _draw_figure(chart: Chart) -> Figure:
    size = _MAP_FIGURE_SIZE if isinstance(chart, ChoroplethMap) else _FIGURE_SIZE
    figure = Figure(_WIDE_FIGURE_SIZE if getattr(chart, "wide", False) else size, layout="constrained")
    main_axes = figure.add_subplot()
    match chart:
        case LineChart():
            _draw_line_chart(main_axes, chart)
        case BarChart():
            _draw_bar_chart(main_axes, chart)
        case WaterfallChart():
            _draw_waterfall_chart(main_axes, chart)
        case ScatterChart():
            _draw_scatter_chart(main_axes, chart)
        case Heatmap():
            _draw_heatmap(main_axes, chart)
        case ChoroplethMap():
            _draw_choropleth_map(main_axes, chart)
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            _limit_date_ticks(axis)
            _format_numeric_ticks(axis)
    return figure


def _limit_date_ticks(axis: Any) -> None:
    """Keep the ticks of a date axis within the years that Matplotlib supports, even if its margins are not."""
    # Matplotlib's epoch is fixed by the first date that the process draws, perhaps under other settings.
    unix_epoch = float(dates.date2num(np.datetime64(0, "D")))  # type: ignore[no-untyped-call]
    low, high = axis.get_view_interval() - unix_epoch
    is_safe = _AUTOMATIC_TICK_DAY_RANGE[0] < low < high < _AUTOMATIC_TICK_DAY_RANGE[1]
    if isinstance(axis.get_major_locator(), dates.DateLocator) and not is_safe:
        ticks = np.linspace(max(low, _SUPPORTED_DAY_RANGE[0]), min(high, _SUPPORTED_DAY_RANGE[1]), _X_TICK_COUNT)
        axis.set_major_locator(ticker.FixedLocator((ticks + unix_epoch).tolist()))
        axis.set_major_formatter(ticker.FixedFormatter([str(np.datetime64(int(day), "D")) for day in ticks]))


def _format_numeric_ticks(axis: Any) -> None:
    """Limit the number of ticks on a numeric x axis, and add thousands separators to large integer ticks."""
    if not isinstance(axis.get_major_formatter(), ticker.ScalarFormatter):
        return
    if axis.axis_name == "x":
        axis.get_major_locator().set_params(nbins=_X_TICK_COUNT)
    low, high = _THOUSANDS_SEPARATOR_RANGE
    magnitude = np.abs(axis.get_view_interval()).max()
    may_be_years = (
        magnitude < _MAX_X_AXIS_YEAR if axis.axis_name == "x" else is_year_range(*sorted(axis.get_view_interval()))
    )
    if low <= magnitude < high and not may_be_years and not (axis.get_majorticklocs() % 1).any():
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))


def _truncate_label(label: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Escape `label`, and replace its middle by an ellipsis if it is longer than `max_length`."""
    text = escape_control_characters(str(label))
    if len(text) <= max_length:
        return text
    return f"{text[: max_length - _LABEL_SUFFIX_LENGTH - 1]}…{text[-_LABEL_SUFFIX_LENGTH:]}"


def _add_legend(axes: Any, entries: list[tuple[Any, str]]) -> None:
    """Add a legend of the (artist, label) `entries` that have a label."""
    if labeled_entries := [(artist, _truncate_label(label)) for artist, label in entries if label]:
        artists, labels = zip(*labeled_entries, strict=True)
        axes.figure.legend(artists, labels, loc="outside upper right", ncols=min(len(labels), _MAX_LEGEND_COLUMNS))


def _get_color(color_index: int) -> str:
    return _PALETTE[color_index % len(_PALETTE)]


def _draw_bands(axes: Any, bands: Sequence[IntervalBand]) -> list[tuple[Any, str]]:
    """Draw `bands`, and return their legend entries. A swatch has the shade of its band over the wider ones."""
    legend_entries = []
    layer_counts: Counter[int] = Counter()
    for band in sorted(bands, key=lambda band: -np.nansum(band.high - band.low)):
        color = _get_color(band.color_index)
        if len(band.x) == 1:
            axes.vlines(band.x, band.low, band.high, color=color, alpha=_BAND_OPACITY, linewidth=8)
        else:
            axes.fill_between(band.x, band.low, band.high, color=color, alpha=_BAND_OPACITY, linewidth=0)
        layer_counts[band.color_index] += 1
        opacity = 1 - (1 - _BAND_OPACITY) ** layer_counts[band.color_index]
        legend_entries.append((Patch(facecolor=color, alpha=opacity, linewidth=0), band.label))
    return legend_entries[::-1]


def compute_histogram_edges(sample: FloatArray) -> FloatArray:
    """Return bin edges. For discrete values, they lie halfway between possible values.

    Edges elsewhere would give a uniform sample spikes, at the bins that contain one possible value more.
    """
    values = np.unique(sample)
    step = _find_grid_step(values)
    if step is None:
        return np.histogram_bin_edges(values, _HISTOGRAM_BIN_COUNT)
    value_count = round((values[-1] - values[0]) / step) + 1
    values_per_bin = (value_count - 1) // _HISTOGRAM_BIN_COUNT + 1
    first_indices = np.array([*range(0, value_count, values_per_bin), value_count], float)
    return np.asarray(values[0] + step * (first_indices - 0.5))


def _find_grid_step(values: FloatArray) -> float | None:
    """Return the spacing of an even grid that contains the sorted, distinct `values`, or None if there is none."""
    gaps = np.diff(values)
    if len(gaps) and gaps.min() > np.finfo(float).eps * gaps.sum():
        positions = np.cumsum(np.rint(gaps / gaps.min()))
        step = float(gaps.sum() / positions[-1])
        if np.abs((values[1:] - values[0]) / step - positions).max() < _GRID_TOLERANCE:
            return step
    return None if (values % 1).any() else 1.0


def _draw_line_chart(axes: Any, chart: LineChart) -> None:
    legend_entries = []
    for index, line in enumerate(chart.lines):
        color = _get_color(index if line.color_index is None else line.color_index)
        style: dict[str, Any] = {"linewidth": 1.1 if chart.wide else 1.7, "color": color}
        if line.use_markers:
            style = {"linestyle": "", "marker": "o", "markersize": 4, "color": _MARKER_COLOR}
        # A line or a band of one point would be invisible.
        if len(line.x) == 1:
            style["marker"] = "o"
        legend_entries.append((axes.plot(line.x, line.y, **style)[0], line.label))
    legend_entries += _draw_bands(axes, chart.bands)
    if chart.density_sample is not None and len(chart.density_sample):
        sample = np.asarray(axes.convert_xunits(chart.density_sample), float)
        histogram_axes = axes.twinx()
        densities, _, _ = histogram_axes.hist(
            sample, compute_histogram_edges(sample), density=True, color=_HISTOGRAM_COLOR, histtype="stepfilled"
        )
        histogram_axes.set(ylim=(0, densities.max() / _HISTOGRAM_HEIGHT_FRACTION), yticks=[], zorder=-1)
        axes.patch.set_visible(False)
    x = chart.lines[0].x
    if x.dtype.kind in "iuf" and not (x % 1).any():
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel=_truncate_label(chart.x_label), ylabel=_truncate_label(chart.y_label))
    axes.grid(axis="y", color=_GRID_COLOR, linewidth=0.6)
    _add_legend(axes, legend_entries)


def _draw_bar_chart(axes: Any, chart: BarChart) -> None:
    bar_height = _BAR_GROUP_HEIGHT / len(chart.values)
    positions = np.arange(len(chart.labels))
    legend_entries = [
        (axes.barh(positions + k * bar_height, values, bar_height), name)
        for k, (name, values) in enumerate(chart.values.items())
    ]
    if chart.intervals is not None:
        axes.hlines(positions, *chart.intervals, color=_INTERVAL_COLOR, linewidth=1.2)
    if chart.is_proportion:
        axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
        axes.xaxis.get_major_locator().set_params(steps=[1, 2, 5, 10])
    axes.set_yticks(positions + (_BAR_GROUP_HEIGHT - bar_height) / 2, map(_truncate_label, chart.labels))
    axes.figure.set_figheight(max(_FIGURE_SIZE[1], _INCHES_PER_BAR_ROW * len(positions)))
    axes.axvline(0, color=_AXIS_COLOR, linewidth=0.8)
    axes.set(
        xlabel=escape_control_characters(chart.value_label)[:_MAX_VALUE_LABEL_LENGTH],
        ylim=(max(len(positions), _MIN_BAR_ROW_COUNT), -0.6),
    )
    _add_legend(axes, legend_entries)


def _draw_waterfall_chart(axes: Any, chart: WaterfallChart) -> None:
    """Draw the two ends as markers. Bars from zero would leave no room for small changes of a large value."""
    levels = chart.levels
    positions = np.arange(1, len(levels))
    colors = np.where(chart.is_significant, np.where(chart.changes > 0, *_PALETTE[:2]), _HISTOGRAM_COLOR)
    axes.use_sticky_edges = False
    axes.vlines(levels, np.arange(len(levels)), np.arange(len(levels)) + 1, color=_AXIS_COLOR, linewidth=0.8, zorder=0)
    axes.barh(positions, chart.changes, _BAR_GROUP_HEIGHT, left=levels[:-1], color=colors)
    axes.hlines(positions, *(levels[:-1] + chart.intervals), color=_INTERVAL_COLOR, linewidth=1.2)
    axes.plot(levels[[0, -1]], [0, len(levels)], "D", color=_INTERVAL_COLOR)
    labels = [chart.start_label, *chart.labels, chart.end_label]
    axes.set_yticks(range(len(labels)), [_truncate_label(label, _MAX_WATERFALL_LABEL_LENGTH) for label in labels])
    value_axis = axes.secondary_yaxis("right")
    value_texts = [format_value(levels[0]), *map(format_change, chart.changes), format_value(levels[-1])]
    value_axis.set_yticks(range(len(labels)), value_texts)
    value_axis.tick_params(length=0)
    value_axis.spines["right"].set_visible(False)
    axes.figure.set_figheight(max(_WIDE_FIGURE_SIZE[1], _INCHES_PER_WATERFALL_ROW * len(labels)))
    axes.set(xlabel=_truncate_label(chart.value_label, _MAX_VALUE_LABEL_LENGTH), ylim=(len(labels) - 0.4, -0.6))


def _draw_scatter_chart(axes: Any, chart: ScatterChart) -> None:
    opacity = float(np.clip(_SCATTER_OPACITY_BUDGET / len(chart.x), *_SCATTER_OPACITY_RANGE))
    axes.plot(chart.x, chart.y, "o", markersize=3, markeredgewidth=0, alpha=opacity)
    diagonal = [chart.x.min(), chart.x.max()]
    axes.plot(diagonal, diagonal, color=_OUTLINE_COLOR, linewidth=1, linestyle="--")
    axes.set(xlabel=_truncate_label(chart.x_label), ylabel=_truncate_label(chart.y_label))


def _configure_heatmap_axis(axis: Any, values: Array) -> Array:
    """Return the cell coordinates along `axis`. Text `values` become its tick labels, at 0, 1, ..."""
    if values.dtype != object:
        return values
    stride = math.ceil(len(values) / _MAX_HEATMAP_TICK_COUNT)
    labels = [_truncate_label(label, _MAX_HEATMAP_LABEL_LENGTH) for label in values[::stride]]
    axis.set_ticks(range(0, len(values), stride), labels)
    return np.arange(len(values))


def _draw_heatmap(axes: Any, chart: Heatmap) -> None:
    values = chart.values
    max_magnitude = np.abs(values).max()
    color_scale: dict[str, Any] = {"cmap": "Blues"}
    if values.min() < 0 < values.max():
        color_scale = {"cmap": "RdBu_r", "vmin": -max_magnitude, "vmax": max_magnitude}
    x = _configure_heatmap_axis(axes.xaxis, chart.x)
    y = _configure_heatmap_axis(axes.yaxis, chart.y)
    mesh = axes.pcolormesh(x, y, values, rasterized=True, **color_scale)
    if chart.x.dtype == object and sum(len(str(label)) for label in chart.x) > _MAX_HORIZONTAL_LABEL_TOTAL:
        axes.tick_params(axis="x", labelrotation=90)
        axes.figure.set_figheight(_ROTATED_LABEL_FIGURE_HEIGHT)
    elif len(chart.y) > _MAX_COMPACT_ROW_COUNT and chart.y.dtype == object:
        axes.figure.set_figheight(_TALL_HEATMAP_FIGURE_HEIGHT)
    if chart.show_counts:
        axes.invert_yaxis()
    if chart.show_counts and len(values) <= _MAX_ANNOTATED_ROW_COUNT:
        for (row, column), count in np.ndenumerate(values):
            text_color = "white" if count > max_magnitude / 2 else "black"
            axes.text(column, row, f"{count:,.0f}", ha="center", va="center", color=text_color)
    else:
        axes.figure.colorbar(mesh).outline.set_visible(False)
    axes.set(xlabel=_truncate_label(chart.x_label), ylabel=_truncate_label(chart.y_label))


def _draw_choropleth_map(axes: Any, chart: ChoroplethMap) -> None:
    class_count = len(chart.class_labels)
    # The extra color is that of class index -1, a zone without a forecast.
    colors = [*mpl.colormaps["YlGnBu"](np.linspace(0.1, 0.85, class_count)), _GRID_COLOR]
    for name, rings, class_index in zip(chart.zone_names, chart.rings, chart.class_indices, strict=True):
        outline = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
        axes.add_artist(PathPatch(outline, facecolor=colors[class_index], edgecolor=_OUTLINE_COLOR, linewidth=0.4))
        if len(chart.zone_names) <= _MAX_LABELED_ZONE_COUNT:
            main_ring = max(rings, key=len)
            center = (main_ring.min(axis=0) + main_ring.max(axis=0)) / 2
            label = _truncate_label(name)[:_MAX_ZONE_LABEL_LENGTH]
            text_color = "white" if class_index >= class_count * _DARK_CLASS_FRACTION else "black"
            axes.text(*center, label, ha="center", va="center", size=7, color=text_color)
    points = np.concatenate([ring for rings in chart.rings for ring in rings])
    axes.update_datalim(points)
    axes.autoscale_view()
    # A degree of longitude is shorter than one of latitude by cos(latitude).
    is_geographic = np.abs(points[:, 1]).max() <= 90 and np.abs(points[:, 0]).max() <= 360
    axes.set_aspect(1 / max(_MIN_LONGITUDE_SCALE, np.cos(np.radians(points[:, 1].mean()))) if is_geographic else 1)
    axes.set_axis_off()
    labels = list(chart.class_labels)
    if -1 in chart.class_indices:
        labels.append("no forecast")
    axes.figure.legend(
        [Patch(facecolor=color) for color in colors[: len(labels)]],
        map(escape_control_characters, labels),
        loc="outside lower center",
        ncols=2,
    )
