"""The test and the confidence interval of a ratio of counts or amounts, whose variance depends on the ratio."""

from typing import NamedTuple

import numpy as np

from fuzzytx.forecasting.global_model.block import EPSILON


class RatioEstimate(NamedTuple):
    """An estimated ratio r, whose variance is proportional to r² + `poisson_share`·r.

    A hypothesis is tested with the variance a third of the way from it to the estimate, which approximates the
    likelihood ratio test. The variance at the estimate would make three zeros of a slow mover a certain closure.

    Attributes:
        value: The estimate.
        linearized_value: The ratio at which `standard_error` was computed.
        standard_error: That of the estimate, at `linearized_value`.
        poisson_share: Large for counts, and near 0 for amounts whose noise is proportional.
    """

    value: float
    linearized_value: float
    standard_error: float
    poisson_share: float

    def _compute_variance(self, ratio: float) -> float:
        scale = self.linearized_value * (self.linearized_value + self.poisson_share)
        return self.standard_error**2 * ratio * (ratio + self.poisson_share) / (scale + EPSILON)

    def compute_t_statistic(self) -> float:
        """Return the statistic of the hypothesis that the ratio is 1."""
        return float((self.value - 1) / np.sqrt(self._compute_variance((2 + self.value) / 3) + EPSILON))

    def compute_bounds(self, critical_value: float) -> tuple[float, float]:
        """Return the two ratios whose statistic is `critical_value`; the upper is infinite if none is that high."""
        # The offsets d from the estimate solve a·d² = b·d + c.
        factor = critical_value**2 * self._compute_variance(1) / (1 + self.poisson_share)
        a = 1 - 4 / 9 * factor
        b = 2 / 3 * factor * (2 * self.value + self.poisson_share)
        c = factor * self.value * (self.value + self.poisson_share)
        if not a > 0:
            return 0.0, np.inf
        root = np.sqrt(b**2 + 4 * a * c)
        return max(0.0, self.value + (b - root) / (2 * a)), self.value + (b + root) / (2 * a)
