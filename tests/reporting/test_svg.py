import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.reporting import svg
from fuzzytx.result.charts import IntervalBand, LineChart, LineSeries

HOURS = pd.date_range("2024-01-01", periods=30, freq="h").to_numpy()


def test_user_settings_do_not_change_chart():
    chart = LineChart("", "time", "y", [LineSeries("observed", HOURS, np.arange(30.0))])
    expected = svg.render_svg(chart, 0)
    settings = {"axes.facecolor": "red", "text.usetex": True, "timezone": "Asia/Kolkata", "savefig.bbox": "tight"}
    with mpl.rc_context(settings):
        assert svg.render_svg(chart, 0) == expected
        assert mpl.rcParams["axes.facecolor"] == "red"


@pytest.mark.parametrize("point_count", [1, 30])
@pytest.mark.parametrize("levels", [(80, 95), (95, 50, 80)], ids=str)
def test_swatch_has_opacity_of_stacked_bands(levels, point_count):
    x = HOURS[:point_count]
    y = np.zeros(point_count)
    bands = [IntervalBand(f"{level}%", x, y - level, y + level) for level in levels]
    (legend,) = svg._draw_figure(LineChart("", "", "", [LineSeries("", x, y)], bands)).legends
    assert [text.get_text() for text in legend.get_texts()] == [f"{level}%" for level in sorted(levels)]
    transparencies = np.array([1 - swatch.get_alpha() for swatch in legend.legend_handles])
    np.testing.assert_allclose(transparencies, transparencies[-1] ** np.arange(len(levels), 0, -1))


@pytest.mark.parametrize("cumulative", [False, True])
def test_forecast_has_one_color_in_every_chart(sample_directory, cumulative):
    table = fuzzytx.read_table(sample_directory / "air_passengers.csv")
    charts = fuzzytx.forecast(table, "passengers", 6, backtest=2, cumulative=cumulative).charts()
    colors = [
        handle.get_color()
        for chart in charts
        for legend in svg._draw_figure(chart).legends
        for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True)
        if text.get_text() == "forecast"
    ]
    assert len(colors) == 3
    assert len(set(colors)) == 1


@pytest.mark.parametrize(
    "values",
    [
        np.arange(6),
        np.arange(18, 65),
        np.arange(0, 500, 10),
        (np.arange(60) / 10).astype(np.float32),
        pd.date_range("2020-01-01", periods=60, freq="MS").to_numpy(),
        pd.date_range("2020-01-01", periods=50, freq="D").to_numpy(),
    ],
    ids=["counts", "ages", "tens", "tenths", "months", "days"],
)
def test_histogram_of_uniform_discrete_sample_is_flat(values):
    line = LineSeries("", values, np.zeros(len(values)))
    histogram_axes = svg._draw_figure(LineChart("", "", "", [line], density_sample=values.repeat(3))).axes[1]
    (outline,) = histogram_axes.patches
    bin_heights = outline.get_xy()[1 : len(outline.get_xy()) // 2, 1]
    np.testing.assert_allclose(bin_heights, bin_heights[0])


@pytest.mark.parametrize(
    "sample", [np.random.default_rng(0).normal(size=500), [3.5], [0, 1e-300, 1e300], [0, 2, 5, 1e18]], ids=len
)
def test_histogram_edges_cover_sample(sample):
    sample = np.array(sample, float)
    counts, _ = np.histogram(sample, svg.compute_histogram_edges(sample))
    assert counts.sum() == len(sample)
    assert len(counts) <= 40
