"""Validation of sample weights, exposures and the regression loss.

In each function, `is_used` marks the rows that are trained on. The others are not validated.
"""

from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.exceptions import FuzzytxError, RowError, UsageError
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.losses import REGRESSION_LOSSES, Loss
from fuzzytx.messages import format_count, format_option, suggest_choice
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.preprocessing.targets import parse_as_numbers


def parse_weight_column(column: pd.Series[Any], role: str, is_used: BoolArray) -> FloatArray:
    """Return `column` as finite, non-negative floats that are not all zero. `role` is "weight" or "exposure"."""
    parsed = parse_as_numbers(column)
    subject = f"the {role} {column.name!r}"
    if get_column_type(parsed) != "number" and parsed.count():
        raise FuzzytxError(f"{subject} must be numeric; got values such as {column.dropna().iloc[0]!s:.40}.")
    values = parsed.to_numpy(float, na_value=np.nan) if parsed.count() else np.full(len(parsed), np.nan)
    invalid_rows = np.flatnonzero(is_used & ~((values >= 0) & np.isfinite(values)))
    if len(invalid_rows):
        row_index = int(invalid_rows[0])
        value = float(values[row_index])
        if np.isnan(value):
            problem = "missing"
        elif value > 0:
            problem = "infinite"
        else:
            problem = f"negative ({format_number(value)})"
        if len(invalid_rows) > 1:
            problem += f", and invalid in {format_count(len(invalid_rows) - 1, 'more row')}"
        raise RowError(f"{subject} is {problem}.", f"each row's {role} must be finite and non-negative.", row_index)
    if is_used.any() and not values[is_used].any():
        raise FuzzytxError(f"{subject} is zero in every row; at least one must be positive.")
    return values


def check_zero_exposure_rows(y: FloatArray, exposure: FloatArray, target_name: str, is_used: BoolArray) -> None:
    """Raise `RowError` at the first row whose `exposure` is 0 but whose target `y` is not."""
    invalid_rows = np.flatnonzero(is_used & (exposure == 0) & (y != 0))
    if len(invalid_rows):
        row_index = int(invalid_rows[0])
        raise RowError(
            f"the exposure is 0, so {target_name!r} must be 0; got {format_number(float(y[row_index]))}.",
            "correct the exposure, or delete the row.",
            row_index,
        )


def resolve_regression_loss(name: str | None, has_exposure: bool) -> tuple[str, Loss]:
    """Return the name of a regression loss and the loss. The default is "poisson" with an exposure, else "squared"."""
    name = name or ("poisson" if has_exposure else "squared")
    if name not in REGRESSION_LOSSES:
        raise UsageError(
            f"{format_option('loss')} must be a regression loss; got {name!r}.", suggest_choice(name, REGRESSION_LOSSES)
        )
    return name, REGRESSION_LOSSES[name]


def check_target_in_loss_domain(y: Array, target_name: str, loss_name: str, is_used: BoolArray) -> None:
    """Raise `RowError` at the first row whose target `y` is outside the domain of the loss `loss_name`."""
    if not REGRESSION_LOSSES[loss_name].is_multiplicative:
        return
    requires_positive = loss_name == "gamma"
    invalid_rows = np.flatnonzero(is_used & (y <= 0 if requires_positive else y < 0))
    if not len(invalid_rows):
        return
    row_index = int(invalid_rows[0])
    domain = "positive" if requires_positive else "non-negative"
    if y[invalid_rows].min() < 0:
        hint = f"{format_option('loss', 'squared')} accepts any number."
    else:
        hint = f"{format_option('loss', 'tweedie')} accepts zeros."
    value = format_number(float(y[row_index]))
    raise RowError(f"{target_name!r} must be {domain} for the {loss_name} loss; got {value}.", hint, row_index)
