from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.exogenous.options import ExogenousOptions
from fuzzytx.forecasting.global_model.block import SeriesBlock
from fuzzytx.forecasting.global_model.effects.design import EffectDesign
from fuzzytx.forecasting.global_model.effects.fit import EffectRegressionResult, fit_effect_regression
from fuzzytx.forecasting.global_model.fit import sample_training_block
from fuzzytx.forecasting.preparation import SeriesColumnRoles, prepare_series
from fuzzytx.timeseries.indexed_rows import ResampleOptions


@pytest.fixture(scope="session")
def forecast_means():
    """Return a function that forecasts the last `horizon` of `means`, with relative noise, from the others."""

    def run_forecast(dates, means, horizon=7, noise=0.03, columns=None, **options):
        values = np.asarray(means, float) * np.random.default_rng(0).normal(1, noise, len(dates))
        values[-horizon:] = np.nan
        table = pd.DataFrame({"date": dates, "units": values, **(columns or {})})
        return fuzzytx.forecast(table, "units", horizon, known=list(columns or {}) or None, jobs=1, **options)

    return run_forecast


@pytest.fixture(scope="session")
def build_panel():
    """Return a function from `log_values`, one column per series, to a panel with events, holidays and covariates."""

    def prepare_panel(times, log_values, events=None, holidays=None, **columns):
        values = pd.DataFrame(100 * np.exp(log_values), times.rename("date"))
        table = values.assign(**columns).reset_index().melt(["date", *columns], var_name="shop")
        options = ExogenousOptions(known=list(columns) or None, holidays=holidays, events=events)
        return prepare_series(
            table, SeriesColumnRoles("value", by="shop"), ResampleOptions(), None, options
        ).series.panel

    return prepare_panel


class FittedBlock(NamedTuple):
    block: SeriesBlock
    result: EffectRegressionResult


@pytest.fixture(scope="session")
def fit_regression(build_panel):
    """Return a function that fits only the effect regression to the arguments of `build_panel`."""

    def fit_block(times, log_values, **inputs):
        panel = build_panel(times, log_values, **inputs)
        periods = {"h": [24], "D": [7], "MS": []}[times.freqstr]
        block, _, seasonal_periods = sample_training_block(panel, periods)
        design = EffectDesign.from_history(block, panel.exogenous.columns, seasonal_periods)
        return FittedBlock(block, fit_effect_regression(block, design, seasonal_periods))

    return fit_block
