"""Chart specifications, independent of the output format. A chart's `note` is a caption on how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray

FORECAST_COLOR_INDEX = 1
"""The palette index of a forecast or an expected value, in every chart."""

BASELINE_COLOR_INDEX = 7
"""The palette index of a baseline, which is gray."""


@dataclass(frozen=True)
class LineSeries:
    """One series of a line chart: connected points or, with `use_markers`, unconnected markers.

    A line has the palette's color at `color_index`, which defaults to its index in the chart.
    """

    label: str
    x: Array
    y: FloatArray
    use_markers: bool = False
    color_index: int | None = None


@dataclass(frozen=True)
class IntervalBand:
    """A shaded interval from `low` to `high`, in the palette's color at `color_index`.

    A chart's bands of one color must be nested.
    """

    label: str
    x: Array
    low: FloatArray
    high: FloatArray
    color_index: int = FORECAST_COLOR_INDEX


@dataclass(frozen=True)
class LineChart:
    """Lines and interval bands over a numeric or time axis.

    Attributes:
        density_sample: A sample of x values, whose distribution is drawn beneath the lines.
        wide: Whether the chart takes the full width of a page.
        show_in_terminal: Whether the terminal report draws the chart too.
    """

    title: str
    x_label: str
    y_label: str
    lines: Sequence[LineSeries]
    bands: Sequence[IntervalBand] = ()
    density_sample: Array | None = None
    wide: bool = False
    show_in_terminal: bool = False
    note: str = ""


@dataclass(frozen=True)
class BarChart:
    """One bar per label for each series.

    Attributes:
        values: The bar lengths of each series, by series name.
        intervals: The lower and upper bounds of each bar, for a chart with a single series.
        is_proportion: Whether the values are proportions, shown in percent.
    """

    title: str
    value_label: str
    labels: Sequence[str]
    values: dict[str, FloatArray]
    intervals: FloatArray | None = None
    is_proportion: bool = False
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class WaterfallChart:
    """The changes that lead from one value to another, each as a bar that starts where the previous one ends.

    Attributes:
        labels: The label of each change.
        intervals: The lower and upper bounds of each change, shape (2, changes).
        is_significant: Whether each change is drawn in color.
        wide: Whether the chart takes the full width of a page.
    """

    title: str
    value_label: str
    start_label: str
    start_value: float
    end_label: str
    labels: Sequence[str]
    changes: FloatArray
    intervals: FloatArray
    is_significant: BoolArray
    wide: bool = True
    note: str = ""

    @property
    def levels(self) -> FloatArray:
        """The value before the first change, and after each."""
        return np.asarray(self.start_value + np.cumulative_sum(self.changes, include_initial=True))


@dataclass(frozen=True)
class ScatterChart:
    """A scatter plot with the identity line y = x."""

    title: str
    x_label: str
    y_label: str
    x: FloatArray
    y: FloatArray
    note: str = ""


@dataclass(frozen=True)
class Heatmap:
    """A color-coded matrix.

    Attributes:
        x: The column coordinates: labels, or evenly spaced numbers or times.
        y: The row coordinates, of the same types.
        values: Shape (len(y), len(x)).
        show_counts: Whether the values are counts, which are printed in the cells.
    """

    title: str
    x_label: str
    y_label: str
    x: Array
    y: Array
    values: FloatArray
    show_counts: bool = False
    note: str = ""


@dataclass(frozen=True)
class ChoroplethMap:
    """Geographic zones, colored by class.

    Attributes:
        rings: The polygon rings of each zone, each of shape (points, 2).
        class_indices: Each zone's index in `class_labels`, or -1 if it has no class.
    """

    title: str
    zone_names: Sequence[str]
    rings: Sequence[Sequence[FloatArray]] = field(repr=False)
    class_indices: Sequence[int]
    class_labels: Sequence[str]


Chart = LineChart | BarChart | WaterfallChart | ScatterChart | Heatmap | ChoroplethMap
