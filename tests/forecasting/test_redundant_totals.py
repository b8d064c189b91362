"""Series that are sums of other series, under `totals`."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.preparation import SeriesColumnRoles, prepare_series
from fuzzytx.timeseries.indexed_rows import ResampleOptions

MONTHS = pd.date_range("2020-01-01", periods=36, freq="MS", name="month")


def make_parts(names="abc", mean=100, deviation=8):
    values = np.random.default_rng(0).normal(mean, deviation, (len(MONTHS), len(names)))
    return pd.DataFrame(values, MONTHS, list(names))


def to_long_table(columns):
    """Melt one column per series. A name such as "x/a" has two keys."""
    table = columns.reset_index().melt("month", var_name="key", value_name="units").dropna()
    keys = table.pop("key").str.split("/", expand=True).add_prefix("key")
    return table.join(keys), list(keys)


def detect_totals(columns):
    table, by = to_long_table(columns)
    prepared = prepare_series(table, SeriesColumnRoles("units", by=by), ResampleOptions(), None)
    return sorted("/".join(prepared.series.keys.iloc[total]) for total in prepared.redundant_totals)


@pytest.mark.parametrize(("mean", "deviation", "decimals"), [(100, 8, 9), (10, 3, 0), (5000, 400, -2), (0, 50, 1)])
def test_detects_sum_up_to_rounding(mean, deviation, decimals):
    parts = make_parts("abcde", mean, deviation)
    assert detect_totals(parts.assign(company=parts.sum(axis=1)).round(decimals)) == ["company"]


def test_detects_sum_of_parts_with_gaps_and_different_spans():
    parts = make_parts()
    parts.loc[:"2020-06", "a"] = np.nan
    columns = parts.assign(company=parts.sum(axis=1))
    columns.loc["2021-03", "b"] = columns.loc["2022-11":, "c"] = columns.loc["2022-12", "company"] = np.nan
    assert detect_totals(columns) == ["company"]


def test_total_is_preferred_to_a_dominant_part():
    parts = make_parts() * [1e4, 1, 1]
    assert detect_totals(parts.assign(company=parts.sum(axis=1))) == ["company"]


def test_detects_subtotals_among_the_values_of_one_key():
    parts = make_parts("abcde")
    columns = parts.assign(east=parts[["a", "b"]].sum(axis=1), west=parts[["c", "d"]].sum(axis=1))
    assert detect_totals(columns.assign(world=parts.sum(axis=1)).round()) == ["east", "west", "world"]


def make_report():
    """Return six parts in three regions, with each region's subtotal and the grand total."""
    parts = make_parts(["x/a", "x/b", "y/a", "y/b", "y/c", "z/a"])
    subtotals = {f"{region}/*": parts.filter(like=f"{region}/").sum(axis=1) for region in "xyz"}
    return parts.assign(**subtotals, **{"*/*": parts.sum(axis=1)})


def test_detects_nested_subtotals_even_of_one_part():
    assert detect_totals(make_report()) == ["*/*", "x/*", "y/*", "z/*"]


def test_constant_sum_needs_the_label_of_a_total():
    parts = make_parts(deviation=0)
    assert detect_totals(parts.assign(Total=300)) == ["Total"]
    assert detect_totals(parts.assign(d=300)) == []


def test_independent_series_are_no_totals():
    parts = make_parts(deviation=0.1)
    assert detect_totals(parts.assign(d=np.random.default_rng(1).normal(300, 0.1, len(MONTHS)))) == []
    assert detect_totals(make_parts("a").assign(b=lambda columns: columns["a"])) == []
    names = [f"{group}/{item}" for group in range(300) for item in ("a", "b", "all purpose")]
    assert detect_totals(pd.DataFrame(np.random.default_rng(0).poisson(0.4, (36, 900)), MONTHS, names)) == []


def test_totals_count_each_part_once(caplog):
    table, by = to_long_table(make_report())
    result = fuzzytx.forecast(table, "units", 1, by=by, totals=True, explain=True, backtest=2)
    forecasts = result.table.set_index(by)["forecast"]
    assert forecasts["(all)", "(all)"] == pytest.approx(600, rel=0.05)
    assert forecasts["(all)", "(all)"] == pytest.approx(forecasts["*", "*"])
    assert forecasts["y", "(all)"] == pytest.approx(forecasts["y", "*"])
    assert ("*", "(all)") not in forecasts
    np.testing.assert_allclose(result.table.filter(like="contribution_").sum(axis=1), result.table["forecast"])
    actuals = result.tables["backtest"].set_index(by)["actual"].sort_index()
    np.testing.assert_allclose(actuals["(all)", "(all)"], actuals["*", "*"])
    assert "as the sum of other series: '* / *', 'x / *'" in caplog.text
