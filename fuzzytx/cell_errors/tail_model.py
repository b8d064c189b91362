"""Tail probabilities far beyond the size of a sample, from a sample that may hold errors.

The values beyond a threshold are a mixture of the tail of Student's t, which spans normal and power-law tails, and of
errors, whose logarithm is uniform. A probability is the posterior mean over the shape, the scale and the share of
errors. So a heavy or uncertain tail gives large probabilities, whereas errors that a gap separates from it do not.
"""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax, stdtr

from fuzzytx.core.arrays import FloatArray

# The share of the sample in each tail. A smaller one would be mostly errors in a table that has many.
_TAIL_SHARE = 0.15
# The grid of the posterior: 1 / degrees of freedom, and the scale in thresholds.
_SHAPES = (0.02, 0.05, 0.08, 0.11, 0.14, 0.17, 0.2, 0.24, 0.28, 0.33, 0.4, 0.5, 0.65, 0.8, 1, 1.5)
_SCALES = np.geomspace(0.1, 6, 60)
# The errors' share of a tail, with its prior probability.
_ERROR_SHARE_PRIOR = {0.0: 0.5, 0.003: 0.1, 0.01: 0.1, 0.03: 0.1, 0.1: 0.1, 0.25: 0.1}
# The edges of the bins of the likelihood, in thresholds. The last bin has no upper bound.
_BIN_EDGES = np.geomspace(1, 1000, 70)
_MIN_ERROR_SIZE = 3  # In thresholds. Smaller errors cannot be told from the tail.
# Probabilities are tabulated up to this many thresholds.
_TABULATED_SIZES = np.concatenate([_BIN_EDGES, np.geomspace(2e3, 1e18, 16)])
_MIN_PROBABILITY = 1e-300


@functools.cache
def _tabulate_grid() -> tuple[FloatArray, FloatArray]:
    """Return each grid point's survival at `_TABULATED_SIZES`, and its bins' log-probabilities by error share."""
    survival = stdtr(1 / np.array(_SHAPES)[:, None, None], -_TABULATED_SIZES / _SCALES[:, None])
    survival = (survival / survival[..., :1]).reshape(-1, len(_TABULATED_SIZES))
    tail_masses = -np.diff(survival[:, : len(_BIN_EDGES)], append=0)
    error_masses = (_BIN_EDGES >= _MIN_ERROR_SIZE).astype(float)
    error_masses[-1] = error_masses.sum() / 4
    shares = np.array(list(_ERROR_SHARE_PRIOR))[:, None, None]
    masses = (1 - shares) * tail_masses + shares * error_masses / error_masses.sum()
    return survival, np.log(masses.clip(_MIN_PROBABILITY))


@dataclass(frozen=True, eq=False)
class TailModel:
    """The two tails of a distribution. Each pair of attributes is for the lower and the upper one.

    Attributes:
        center: The median.
        thresholds: The distance from it at which each tail starts.
        log_survivals: The log-probability of exceeding each of `_TABULATED_SIZES`, given the tail.
    """

    center: float
    thresholds: FloatArray
    log_survivals: FloatArray

    @classmethod
    def from_sample(cls, sample: FloatArray) -> TailModel:
        """Fit the tails of a `sample` without ties."""
        low, center, high = np.quantile(sample, [_TAIL_SHARE, 0.5, 1 - _TAIL_SHARE])
        thresholds = np.array([center - low, high - center])
        survival, log_masses = _tabulate_grid()
        log_prior = np.log(list(_ERROR_SHARE_PRIOR.values()))[:, None]
        log_survivals = []
        for sizes in ((center - sample) / thresholds[0], (sample - center) / thresholds[1]):
            counts = np.bincount(np.searchsorted(_BIN_EDGES, sizes[sizes > 1]) - 1, minlength=len(_BIN_EDGES))
            posterior = softmax(log_masses @ counts + log_prior).sum(axis=0)
            log_survivals.append(np.log((posterior @ survival).clip(_MIN_PROBABILITY)))
        return cls(float(center), thresholds, np.array(log_survivals))

    def compute_log_p(self, values: FloatArray) -> FloatArray:
        """Return the logarithm of each value's two-sided p-value. Between the tails, it is only interpolated."""
        is_upper = values > self.center
        sizes = np.abs(values - self.center) / self.thresholds[is_upper.astype(int)]
        log_p = np.log(2 * _TAIL_SHARE) * np.minimum(sizes, 1)
        for is_side, log_survival in zip((~is_upper, is_upper), self.log_survivals, strict=True):
            is_tail = is_side & (sizes > 1)
            log_p[is_tail] += np.interp(np.log(sizes[is_tail]), np.log(_TABULATED_SIZES), log_survival)
        return np.asarray(log_p)
