"""The expected value of a number: a sum or product of other numbers, plus a boosted model of what that leaves."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fuzzytx.cell_errors.cell_table import CellTable, Rows
from fuzzytx.cell_errors.cross_fitting import CrossFittedModel, build_features
from fuzzytx.cell_errors.linear_relation import LinearRelation
from fuzzytx.cell_errors.number_scale import NumberScale
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import Target

type Space = Literal["scaled", "sum", "product"]
"""Where a relation is linear: in the scaled values, in the values as written, or in their logarithms."""

_MAX_ORDER = 3
# The boosters' targets are clipped to this quantile from each end, so that a few wrong cells cannot dominate them.
_CLIPPED_SHARE = 0.005
# The same for the errors by which relations are compared, which every wrong cell of a row enters.
_WRONG_SHARE = 0.02
# The factors on the errors of a constant, and of a relation in each `Space`. A loose relation is worse than none: the
# booster has to undo it, and it turns a wrong input into a wild prediction. Sums and products extrapolate less safely.
_ERROR_HANDICAPS = (0.5, 1, 1.15, 1.15)
# The least error scale, in standard deviations of the column: for a boosted model, whose own approximation errors have
# irregular tails, and for an exact relation.
_MIN_BOOSTED_ERROR = 0.004
_MIN_EXACT_ERROR = 1e-4
_EXACT_SHARE = 0.9  # A relation is exact if this share of the rows is within rounding of it.
_MIN_POSITIVE_SHARE = 0.9  # A product is tried among the columns with this share of positive values.
_LOG_RANGE = (-700, 700)  # A zero factor gives a product of about zero, and no product overflows.


@dataclass(frozen=True, eq=False)
class MeanModel:
    """A predictor of a column's scaled values. It has no `booster` if its `relation` is exact."""

    scale: NumberScale
    space: Space
    relation: LinearRelation
    inputs: list[int]
    booster: CrossFittedModel | None = None

    @classmethod
    def fit(cls, table: CellTable, field_index: int, rows: Rows) -> MeanModel:
        """Fit the field at `field_index` on `rows`, in which it has regular values."""
        scale = table.scales[field_index]
        assert scale is not None
        inputs = table.list_inputs(field_index)
        numbers = [j for j in inputs if table.scales[j] is not None]
        candidates = [
            cls(scale, "scaled", LinearRelation.fit(rows.scaled, [], rows.scaled[field_index]), inputs),
            cls(scale, "scaled", LinearRelation.fit(rows.scaled, numbers, rows.scaled[field_index]), inputs),
            cls(scale, "sum", LinearRelation.fit(rows.values, numbers, rows.values[field_index]), inputs),
        ]
        is_factor = (rows.values <= 0).mean(axis=1) <= 1 - _MIN_POSITIVE_SHARE
        if is_factor[field_index]:
            logarithms = _take_logarithms(rows.values)
            relation = LinearRelation.fit(logarithms, [j for j in numbers if is_factor[j]], logarithms[field_index])
            candidates.append(cls(scale, "product", relation, inputs))
        y = rows.scaled[field_index]
        errors = np.abs([y - candidate.predict(rows) for candidate in candidates])
        # A column of a few distinct values is always within one step of a prediction.
        tolerances = np.hypot(scale.compute_step_sizes(y), _MIN_EXACT_ERROR).clip(max=_MIN_BOOSTED_ERROR)
        exact_shares = (errors <= tolerances).mean(axis=1)
        if exact_shares.max() >= _EXACT_SHARE:
            return candidates[int(exact_shares.argmax())]
        typical_errors = np.sqrt([clip_extremes(row_errors**2, _WRONG_SHARE).mean() for row_errors in errors])
        model = candidates[int((typical_errors * _ERROR_HANDICAPS[: len(candidates)]).argmin())]
        target = Target.from_values(clip_extremes(y - model.predict(rows)))
        if not np.ptp(target.values):
            return model
        features = build_features(table, rows, inputs)
        return dataclasses.replace(
            model, booster=CrossFittedModel.fit(table, rows.indices, features, target, _MAX_ORDER)
        )

    @property
    def min_error(self) -> float:
        """The least error that its predictions are assumed to have."""
        return _MIN_BOOSTED_ERROR if self.booster else _MIN_EXACT_ERROR

    def predict(self, rows: Rows) -> FloatArray:
        """Return the expected scaled value in each of `rows`."""
        match self.space:
            case "scaled":
                means = self.relation.predict(rows.scaled)
            case "sum":
                means = self.scale.transform(self.relation.predict(rows.values))
            case "product":
                means = self.scale.transform(
                    np.exp(self.relation.predict(_take_logarithms(rows.values)).clip(*_LOG_RANGE))
                )
        if self.booster:
            means = means + self.booster.predict(rows.indices, rows.scaled[self.inputs])[0]
        return means


def _take_logarithms(values: FloatArray) -> FloatArray:
    return np.asarray(np.log(values.clip(np.exp(_LOG_RANGE[0]))))


def clip_extremes(values: FloatArray, share: float = _CLIPPED_SHARE) -> FloatArray:
    """Clip `share` of the `values` at each end, and at least one."""
    low = np.quantile(values, share, method="higher")
    return np.asarray(values.clip(low, np.quantile(values, 1 - share, method="lower")))
