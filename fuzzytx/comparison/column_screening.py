"""Detection of the inputs that a comparison must not credit, because they restate the groups or the target.

The model would attribute the whole gap to such a column, which is true and explains nothing.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.preprocessing.encoding import InputField

# The share of a flag's variance from which a column determines it. Groups with 3% and 97% of one level stay below.
_MIN_DETERMINATION = 0.95
# The same for a date and the groups. A date that mostly follows them, such as that of shipping, stands for the period.
_MIN_DATE_DETERMINATION = 0.5
# A column also separates the groups if this share of each lies in runs of this many rows of one group, as months do
# that only one of two years has. A level with 3% of the other group has a fifth of its rows in such runs.
_MIN_SEPARATED_SHARE = 0.7
_MIN_SEPARATED_RUN_LENGTH = 100
# With fewer expected changes between neighboring rows, their absence can be chance.
_MIN_EXPECTED_CHANGES = 8
# An identity is fitted on at least this many rows per coefficient, so that it cannot hold by overfitting.
_MIN_ROWS_PER_COEFFICIENT = 3
# The error of an identity in most rows, relative to the target's spread. It admits amounts rounded to cents.
_MAX_IDENTITY_ERROR = 2e-3
# A part's coefficient is within this distance of 1 or -1.
_MAX_COEFFICIENT_ERROR = 0.1
# The share of the rows that each refit keeps, so that a few adjusted totals do not hide an identity.
_INLIER_SHARE = 0.9
_REFIT_COUNT = 2
# A column that is missing, or has no logarithm, in more of the rows is not tried as a part.
_MAX_UNUSABLE_SHARE = 0.2


def find_group_determinants(fields: Sequence[InputField], x: FloatArray, is_current: BoolArray) -> list[str]:
    """Return the columns in which the two groups barely overlap, so that no rates can be compared at equal values.

    `x` holds the values of the `fields` for rows in random order, shape (fields, rows).
    """
    return [
        field.column
        for field, values in zip(fields, x, strict=True)
        if field.name == field.column
        and (
            _compute_determination(values, is_current, bool(field.categories))
            >= (_MIN_DATE_DETERMINATION if field.field_type == "time" else _MIN_DETERMINATION)
            or _compute_separated_share(values, is_current) >= _MIN_SEPARATED_SHARE
        )
    ]


def find_class_determinants(fields: Sequence[InputField], x: FloatArray, is_positive: BoolArray) -> list[str]:
    """Return the columns that alone determine a class target. `x` is as in `find_group_determinants`."""
    return [
        field.column
        for field, values in zip(fields, x, strict=True)
        if _compute_determination(values, is_positive, bool(field.categories)) >= _MIN_DETERMINATION
    ]


def _compute_separated_share(values: FloatArray, is_current: BoolArray) -> float:
    """Return the lesser of the groups' shares of rows that have only rows of their own group as neighbors."""
    flags = is_current[np.argsort(values, kind="stable")]
    run_indices = np.cumulative_sum(np.diff(flags), include_initial=True)
    is_separated = np.bincount(run_indices)[run_indices] >= _MIN_SEPARATED_RUN_LENGTH
    return float(min(is_separated[flags].mean(), is_separated[~flags].mean()))


def _compute_determination(values: FloatArray, flags: BoolArray, is_categorical: bool) -> float:
    """Estimate the R² of `flags` on `values`, as 1 - (changes between neighbors in sorted order) / (those by chance).

    Unlike the R² of bin means, this needs no bins, and is unbiased for categories of few rows.
    """
    order = np.argsort(values, kind="stable")
    changes = np.diff(flags[order])
    if is_categorical:
        changes = changes[np.diff(np.nan_to_num(values[order], nan=-1)) == 0]
    expected_count = 2 * flags.var() * len(changes)
    if expected_count < _MIN_EXPECTED_CHANGES:
        return 0.0
    # A number that separates the flags perfectly still has one change.
    return float(1 - (changes.sum() - (not is_categorical)) / expected_count)


def find_target_parts(fields: Sequence[InputField], x: FloatArray, y: FloatArray) -> list[str]:
    """Return the columns of which `y` is the sum or the product, as revenue is of price, quantity and 1 - discount.

    Differences, ratios and a constant factor count too. `x` has the shape (fields, rows).
    """
    numbers = [(field.column, values) for field, values in zip(fields, x, strict=True) if field.field_type == "number"]
    with np.errstate(divide="ignore", invalid="ignore"):
        logarithms = [(name, np.log(values)) for name, values in numbers]
        logarithms += [
            (name, np.log1p(sign * values))
            for name, values in numbers
            for sign in (-1, 1)
            # With two values, every function of the column is the same regressor.
            if np.nanmin(values, initial=0) >= 0
            and np.nanmax(values, initial=0) < 1
            and (sign < 0 or _has_over_two_values(values))
        ]
        log_y = np.log(y)
    return _find_summands(numbers, y) or _find_summands(logarithms, log_y)


def _has_over_two_values(values: FloatArray) -> bool:
    return len(np.unique(values)) > 2


def _find_summands(terms: Sequence[tuple[str, FloatArray]], y: FloatArray) -> list[str]:
    """Return the names of the `terms` whose signed sum is `y` plus a constant, or none if there is no such identity."""
    is_complete = np.isfinite(y)
    if not is_complete.any():
        return []
    terms = [
        (name, values) for name, values in terms if 1 - np.isfinite(values[is_complete]).mean() <= _MAX_UNUSABLE_SHARE
    ]
    design = np.array([np.ones(len(y)), *(values for _, values in terms)]).T
    is_complete &= np.isfinite(design).all(axis=1)
    if is_complete.sum() < _MIN_ROWS_PER_COEFFICIENT * design.shape[1]:
        return []
    design, y = design[is_complete], y[is_complete]
    scales = np.abs(design).max(axis=0).clip(np.finfo(float).tiny)
    is_inlier = np.ones(len(y), bool)
    for _ in range(1 + _REFIT_COUNT):
        coefficients = np.linalg.lstsq(design[is_inlier] / scales, y[is_inlier])[0] / scales
        errors = np.abs(y - design @ coefficients)
        is_inlier = errors <= np.quantile(errors, _INLIER_SHARE)
    signs = np.where(np.abs(np.abs(coefficients[1:]) - 1) <= _MAX_COEFFICIENT_ERROR, np.sign(coefficients[1:]), 0)
    # The other coefficients are set to 0, so an ordinary linear relation is no identity.
    remainders = y - design[:, 1:] @ signs
    errors = np.abs(remainders - np.median(remainders))
    if np.quantile(errors, _INLIER_SHARE**2) > _MAX_IDENTITY_ERROR * np.abs(y - np.median(y)).mean():
        return []
    return list(dict.fromkeys(name for (name, _), sign in zip(terms, signs, strict=True) if sign))
