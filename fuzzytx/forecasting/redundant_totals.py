"""Detection of the series that are sums of other series, such as the `Total` rows of an exported report.

A series is such a total if it equals the sum of its parts up to rounding, and follows them far more closely than an
independent series of the same size would. The candidate parts are the other series that share all its other keys.
"""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.series_model import format_keys
from fuzzytx.timeseries.frequency import round_half_up
from fuzzytx.timeseries.regular_series import RegularSeries

# The last steps that are compared: as many as fit in a number of cells that takes a fraction of a second.
_MAX_CELL_COUNT = 2_000_000
_STEP_COUNT_BOUNDS = 24, 1000
# The rounding error of a total with three significant digits.
_RELATIVE_TOLERANCE = 0.005
# With fewer nonzero steps, small counts are each other's sums by chance.
_MIN_MATCHED_STEPS = 5
# The residual of a total, relative to its changes from step to step. That of an independent series is 0.7 or more.
_MAX_RESIDUAL_RATIO = 0.25
# A nearly constant total has no changes to compare with, and its residual is instead this small beside its values.
_MAX_RELATIVE_ERROR = 0.02
# The search for arbitrary subsets is cubic in the number of series.
_MAX_SUBSET_SEARCH_SERIES = 300
# Such a key needs no statistical evidence: it is a total if it equals the sum, even of one part or of constants.
_TOTAL_LABEL = re.compile(r"(?i)\b(?:(?:sub|grand)?totals?|all|overall|sum|summe|gesamt)\b")


def find_redundant_totals(series: RegularSeries, measure_codes: IntArray, has_measure_key: bool) -> dict[int, IntArray]:
    """Map each series that is a sum of others to those parts. A part that is a total itself has a later entry.

    Args:
        series: The series.
        measure_codes: The measure of each series. A total has the measure of its parts.
        has_measure_key: Whether the first key column names the measure.
    """
    keys = series.keys
    if len(keys) < 2:
        return {}
    values = _build_aligned_block(series)
    rounding_errors = _estimate_rounding_errors(values)
    labels = pd.DataFrame({j: format_keys(keys.iloc[:, j]) for j in range(len(keys.columns))})
    parts_by_total: dict[int, IntArray] = {}
    is_part = ~np.isnan(values).all(axis=1)

    def record_total(total: int, parts: IntArray) -> None:
        parts_by_total[int(total)] = parts
        is_part[total] = False

    for summed_columns in _iter_summed_columns(len(keys.columns), first_column=int(has_measure_key)):
        members = np.flatnonzero(is_part)
        member_labels = labels.iloc[members]
        shared_labels = member_labels.drop(columns=summed_columns).assign(constant=0)
        groups = shared_labels.groupby(list(shared_labels.columns)).ngroup().to_numpy()
        errors, is_significant = _compare_with_group_sums(values[members], rounding_errors[members], groups)
        # Beside negligible parts, the largest part resembles the sum too, so the closest candidate comes first.
        candidates = np.argsort(errors, kind="stable")[: np.isfinite(errors).sum()]
        candidate_labels = [" ".join(key) for key in member_labels[summed_columns].to_numpy()[candidates]]
        total_labels = set(itertools.compress(candidate_labels, is_significant[candidates]))
        for k, label in zip(candidates, candidate_labels, strict=True):
            if is_significant[k] or label in total_labels or _TOTAL_LABEL.search(label):
                group_members = members[groups == groups[k]]
                if is_part[group_members].all():
                    record_total(members[k], group_members[group_members != members[k]])

    for measure_code in range(measure_codes.max() + 1):
        members = np.flatnonzero(is_part & (measure_codes == measure_code))
        for total, parts in _iter_subset_sums(values[members], rounding_errors[members]):
            record_total(members[total], members[parts])
    return parts_by_total


def _iter_summed_columns(key_count: int, first_column: int) -> Iterator[list[int]]:
    """Yield the sets of key columns that a total may sum over: each one alone, and then the trailing ones together."""
    yield from ([j] for j in reversed(range(first_column, key_count)))
    yield from (list(range(j, key_count)) for j in reversed(range(first_column, key_count - 1)))


def _build_aligned_block(series: RegularSeries) -> FloatArray:
    """Return the last steps on a common time axis, shape (series, steps), with NaN outside a series."""
    panel = series.panel
    latest_times = np.full_like(series.last_times, series.last_times[panel.lengths > 0].max())
    end_lags = round_half_up(series.frequency.count_steps(series.last_times, latest_times))
    max_step_count = int(np.clip(_MAX_CELL_COUNT // len(panel), *_STEP_COUNT_BOUNDS))
    step_count = min(max_step_count, int((panel.lengths + end_lags).max()))
    indices = (panel.ends + end_lags)[:, None] - np.arange(step_count, 0, -1)
    is_in_series = (indices >= panel.starts[:, None]) & (indices < panel.ends[:, None])
    return np.asarray(panel.values[np.where(is_in_series, indices, -1)])


def _estimate_rounding_errors(values: FloatArray) -> FloatArray:
    """Return half the unit of each series' last digit, from thousands to thousandths; 0 if it has more digits."""
    recent_values = np.nan_to_num(values[:, -_STEP_COUNT_BOUNDS[0] :])
    errors = np.zeros(len(values))
    for exponent in range(-3, 4):
        scaled_values = recent_values / 10.0**exponent
        errors[np.isclose(scaled_values, scaled_values.round(), rtol=1e-9, atol=0).all(axis=1)] = 10.0**exponent / 2
    return np.asarray(errors * recent_values.any(axis=1))


def _compare_with_group_sums(
    values: FloatArray, rounding_errors: FloatArray, groups: IntArray
) -> tuple[FloatArray, BoolArray]:
    """Compare each series with the sum of the others in its group.

    Returns:
        Its relative error, which is infinite unless it equals that sum; and whether the equality is significant.
    """
    order = np.argsort(groups, kind="stable")
    group_starts = np.flatnonzero(np.diff(groups[order], prepend=-1))

    def sum_other_series(array: FloatArray) -> FloatArray:
        return np.asarray(np.add.reduceat(array[order], group_starts)[groups] - array)

    is_observed = ~np.isnan(values)
    filled_values = np.nan_to_num(values)
    residuals = np.abs(sum_other_series(filled_values) - filled_values)
    tolerances = np.bincount(groups, rounding_errors)[groups, None] + _RELATIVE_TOLERANCE * np.abs(filled_values)
    observed_part_counts = sum_other_series(1.0 * is_observed)
    is_compared = is_observed & (observed_part_counts > 0)
    is_matched = is_compared & (residuals <= tolerances)
    # A total may include the value of a part that the table lacks at that step.
    is_complete = observed_part_counts == np.bincount(groups)[groups, None] - 1
    is_always_matched = ~(is_compared & is_complete & ~is_matched).any(axis=1)
    is_always_matched &= 2 * is_matched.sum(axis=1) > is_compared.sum(axis=1)

    matched_values = filled_values * is_matched
    residual_norms = np.linalg.norm(residuals * is_matched, axis=1)
    value_norms = np.linalg.norm(matched_values, axis=1)
    change_norms = np.linalg.norm(np.diff(matched_values) * is_matched[:, 1:] * is_matched[:, :-1], axis=1)
    is_close = residual_norms < _MAX_RESIDUAL_RATIO * change_norms
    is_sum = is_always_matched & (is_close | (residual_norms < _MAX_RELATIVE_ERROR * value_norms))
    has_several_parts = sum_other_series(1.0 * filled_values.any(axis=1)) > 1
    has_enough_steps = np.count_nonzero(matched_values, axis=1) >= _MIN_MATCHED_STEPS
    errors = np.divide(residual_norms, value_norms, out=np.full(len(values), np.inf), where=is_sum)
    return errors, is_sum & is_close & has_several_parts & has_enough_steps


def _iter_subset_sums(values: FloatArray, rounding_errors: FloatArray) -> Iterator[tuple[int, IntArray]]:
    """Yield each series that is the sum of some smaller ones, such as a continent among countries, with those parts.

    Least squares on the smaller series proposes the parts, which takes more steps than series.
    """
    series_count, step_count = values.shape
    if not 2 < series_count <= min(_MAX_SUBSET_SEARCH_SERIES, step_count - _MIN_MATCHED_STEPS):
        return
    filled_values = np.nan_to_num(values)
    order = np.argsort(np.abs(filled_values).sum(axis=1), kind="stable")
    # The diagonal of R is the norm of each series' residual on the smaller ones.
    triangle = np.linalg.qr(filled_values[order].T, mode="r")
    change_norms = np.linalg.norm(np.diff(filled_values[order]), axis=1)
    is_part = np.ones(series_count, bool)
    for rank in np.flatnonzero(np.abs(triangle.diagonal()) < _MAX_RESIDUAL_RATIO * change_norms):
        smaller_ranks = np.flatnonzero(is_part[:rank])
        weights = np.linalg.lstsq(triangle[: rank + 1, smaller_ranks], triangle[: rank + 1, rank])[0]
        group = order[[rank, *smaller_ranks[weights > 0.5]]]
        if _compare_with_group_sums(values[group], rounding_errors[group], np.zeros(len(group), int))[1][0]:
            is_part[rank] = False
            yield int(group[0]), group[1:]
