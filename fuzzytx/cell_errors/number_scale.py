"""The scale on which a column of numbers is judged: by ratio or by difference, and to what precision."""

from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray

# The quantile, from each end, that describes a column's range. It lies inside the share of the cells that may be wrong.
_TAIL_SHARE = 0.03
# The quantile skewness from which a positive column is judged by ratio. A lognormal with σ = 0.15 has 0.14.
_MIN_SKEWNESS = 0.14
# Without zeros, the logarithm's linear region is this fraction of the least value, and so has no effect.
_LINEAR_REGION_FRACTION = 1e-3
# Values are taken to be rounded to the largest power of ten that this share of them is a multiple of.
_MIN_ROUNDED_SHARE = 0.95
_MAX_DECIMAL_COUNT = 6
_ROUNDING_TOLERANCE = 1e-4  # In steps. It covers the error of float32 for small numbers.
# A value is a point mass if it has this share of the rows. Zero or an end of the range needs only the second share,
# if it is also this many times as frequent as each of the few values next to it.
_DOMINANT_SHARE = 0.5
_MIN_SPIKE_SHARE = 0.01
_MIN_SPIKE_RATIO = 5
_SPIKE_NEIGHBOR_COUNT = 3
_MAX_SCALED_MAGNITUDE = 1e12  # Keeps squares finite, in float32 too.


@dataclass(frozen=True)
class NumberScale:
    """A monotone map to scaled values, whose median is 0 and whose spread is about 1.

    Attributes:
        step: The power of ten that the values are rounded to, or 0.
        linear_region: For a column that is judged by ratio, the c of asinh(value / c); otherwise None.
        center: The median after that transform.
        spread: The standard deviation after it, without the extremes.
        point_mass: A value such as 0 or 999 that is a state of its own, and is left out of the other attributes.
        minimum: The least value to expect: 0 for a column that is not negative.
    """

    step: float
    linear_region: float | None = None
    center: float = 0
    spread: float = 1
    point_mass: float | None = None
    minimum: float = -np.inf

    @classmethod
    def from_values(cls, values: FloatArray, *, is_time: bool) -> NumberScale:
        """Fit the scale of `values`, which are finite and not all equal. A time has no meaningful ratios."""
        point_mass = _find_point_mass(values)
        step = _find_step(values)
        values = values[values != point_mass]
        low, median, high = np.quantile(values, [_TAIL_SHARE, 0.5, 1 - _TAIL_SHARE], method="nearest")
        linear_region = None
        if not is_time and low >= 0 and high > low and _compute_skewness(low, median, high) >= _MIN_SKEWNESS:
            least_positive = float(values[values > 0].min())
            region = (step or least_positive) if values.min() <= 0 else _LINEAR_REGION_FRACTION * least_positive
            ratio_skewness = _compute_skewness(*np.arcsinh(np.array([low, median, high]) / region))
            if ratio_skewness > -_compute_skewness(low, median, high):
                linear_region = region
        low, median, high = cls(step, linear_region).transform(np.array([low, median, high]), clips=False)
        unscaled = cls(step, linear_region).transform(values, clips=False)
        width = (high - low) or np.ptp(unscaled) or abs(median) or 1.0
        spread = width * (((unscaled.clip(low, high) - median) / width).std() or 1)
        return cls(step, linear_region, float(median), float(spread), point_mass, 0 if values.min() >= 0 else -np.inf)

    def transform(self, values: FloatArray, *, clips: bool = True) -> FloatArray:
        """Return the scaled `values`. `clips` bounds their magnitude."""
        with np.errstate(over="ignore"):
            unscaled = values if self.linear_region is None else np.arcsinh(values / self.linear_region)
            scaled = (unscaled - self.center) / self.spread
        return np.asarray(scaled.clip(-_MAX_SCALED_MAGNITUDE, _MAX_SCALED_MAGNITUDE) if clips else scaled)

    def invert(self, scaled: FloatArray) -> FloatArray:
        """Return the values of `scaled`, rounded to `step`."""
        with np.errstate(over="ignore"):
            unscaled = self.center + self.spread * scaled
            values = unscaled if self.linear_region is None else self.linear_region * np.sinh(unscaled)
            values = values.clip(self.minimum)
            # Adding 0 turns -0.0 into 0.0.
            return np.asarray(values.round(-round(np.log10(self.step))) + 0.0 if self.step else values)

    def compute_step_sizes(self, scaled: FloatArray) -> FloatArray:
        """Return the size of one `step` at each of the `scaled` values, in scaled units."""
        if self.linear_region is None:
            return np.full(len(scaled), self.step / self.spread)
        slopes = 1 / np.hypot(self.linear_region, np.abs(self.invert(scaled)).clip(self.step))
        return np.asarray(self.step * slopes / self.spread)

    def mark_unrounded(self, values: FloatArray) -> BoolArray:
        """Mark the `values` that are not a multiple of `step`."""
        return ~_mark_multiples(values, self.step) & ~np.isnan(values) if self.step else np.zeros(len(values), bool)

    def mark_regular(self, values: FloatArray) -> BoolArray:
        """Mark the `values` that are neither missing nor the point mass."""
        return np.asarray(~np.isnan(values) & (values != self.point_mass))


def _compute_skewness(low: float, median: float, high: float) -> float:
    return (high - median) / (high - low) - (median - low) / (high - low)


def _mark_multiples(values: FloatArray, step: float) -> BoolArray:
    with np.errstate(over="ignore", invalid="ignore"):
        multiples = values / step
        is_close = np.abs(multiples - multiples.round()) < _ROUNDING_TOLERANCE
    return np.asarray((is_close & (np.abs(multiples) > 0.5)) | (values == 0))


def _find_step(values: FloatArray) -> float:
    nonzero_values = values[values != 0]
    steps = (10.0**-decimal_count for decimal_count in range(_MAX_DECIMAL_COUNT + 1))
    return next((step for step in steps if _mark_multiples(nonzero_values, step).mean() >= _MIN_ROUNDED_SHARE), 0.0)


def _find_point_mass(values: FloatArray) -> float | None:
    distinct_values, counts = np.unique(values, return_counts=True)
    index = int(counts.argmax())
    if counts[index] >= _DOMINANT_SHARE * len(values):
        return float(distinct_values[index])
    low, high = np.quantile(values, [_MIN_SPIKE_SHARE, 1 - _MIN_SPIKE_SHARE])
    is_special = (distinct_values == 0) | (distinct_values <= low) | (distinct_values >= high)
    index = int((counts * is_special).argmax())
    nearby_counts = counts[max(0, index - _SPIKE_NEIGHBOR_COUNT) : index + _SPIKE_NEIGHBOR_COUNT + 1]
    min_count = max(_MIN_SPIKE_SHARE * len(values), _MIN_SPIKE_RATIO * np.sort(nearby_counts)[-2])
    return float(distinct_values[index]) if counts[index] >= min_count else None
