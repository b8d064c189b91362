"""The actual values after a series model's origin, which `predict` may be given but cannot forecast from."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx.io import frames, names
from fuzzytx.messages import format_count
from fuzzytx.models.base import Model
lazy from fuzzytx.forecasting.measures import join_measure_names
lazy from fuzzytx.forecasting.step_model import StepModel

# The statuses of the rows that are not known to lie after the last value of a series.
_STATUSES_WITHOUT_STEP = ("unknown series", "no time", "not after the end of the series")


def find_actual_columns(model: Model, column_names: Sequence[str]) -> list[str]:
    """Return those of `column_names` that hold a series model's target, or any of its measures."""
    # The command is tested first, so that a table model does not import the forecasters.
    if model.command not in ("forecast", "seasonal") or not isinstance(model, StepModel):
        return []
    return list(
        filter(None, (names.find_column(name, column_names) for name in _list_measures(model) or [model.target]))
    )


def count_unused_actuals(model: Model, rows: pd.DataFrame, predictions: pd.DataFrame) -> int:
    """Return the number of `rows` that have an actual value after the end of their series; 0 for other models."""
    actual_columns = find_actual_columns(model, list(rows.columns))
    if not actual_columns:
        return 0
    actuals = frames.parse_columns(
        rows[actual_columns], dict.fromkeys(actual_columns, "number"), model.parsing_metadata
    )
    has_actual = actuals.notna().any(axis=1).to_numpy()
    return int(np.sum(has_actual & ~predictions["status"].isin(_STATUSES_WITHOUT_STEP).to_numpy()))


def describe_unused_actuals(model: Model, row_count: int) -> str:
    """Return a clause that says that `row_count` actual values are not used, and how to use them."""
    assert isinstance(model, StepModel)
    origins = np.unique(model.last_times[model.observation_counts > 0])
    origin = model.frequency.format_time(origins[-1]) + (" or earlier" if len(origins) > 1 else "")
    exception = "" if model.partial_step is None else ", except those that were already booked when it was fitted"
    return (
        f"the predictions do not use the actual values in {format_count(row_count, 'row')} after the model's origin, "
        f"{origin}{exception}. To forecast from them, add them to the history and run `{model.command}` again."
    )


def _list_measures(model: StepModel) -> list[str]:
    """Return the columns that the model's target stacks, if it has several. Its first key then names them."""
    measures = list(dict.fromkeys(model.key_values[0])) if model.key_columns else []
    return measures if len(measures) > 1 and model.target == join_measure_names(measures) else []
