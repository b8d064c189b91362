"""The variance of a total as a function of its exposure, which extends intervals to exposures that training lacks.

For a predicted rate r and an exposure e, the total's mean is r·e, and its variance has two terms:

- The process variance, proportional to e·r^power: the total is a sum of independent increments, as a count is.
- The variance from the error of the rate, proportional to e². It does not average out, so it dominates at large e.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import compute_gain_z_score
from fuzzytx.losses import Loss
from fuzzytx.losses.regression import TweedieLoss

# The candidates for `power`, from a constant variance through the Poisson's to the gamma distribution's.
_POWERS = np.linspace(0, 2, 9)
# The candidates for the ratio of the two terms of the variance, at the mean rate and exposure.
_VARIANCE_RATIOS = np.geomspace(0.01, 30, 16)
# The z-score of the likelihood gain that a candidate needs. It is half the z-score of the parameter, so this is 2.5.
_MIN_GAIN_Z_SCORE = 1.25
# A smaller relative variance of the rate must be significant, since no amount of Poisson data excludes a tiny one.
_MIN_SUBSTANTIAL_RATE_VARIANCE = 0.05
# The prior probability of a larger one. Higher widens the intervals of a few Poisson counts at a large exposure.
_RATE_TERM_PRIOR = 0.5
# The variance of a prediction per unit of leverage: 1 for least squares, and about this for a shrunken, boosted fit.
_VARIANCE_PER_LEVERAGE = 2 / 3
# The medians of the outermost of ten calibration groups. The empirical quantiles describe no total beyond them.
_CENTRAL_PROBABILITIES = (0.05, 0.95)
# At twice the highest calibrated total, the empirical quantiles keep a weight of 1/8: those of rare events jump.
_EXTRAPOLATION_EXPONENT = 3
# The floor of a rate, relative to the mean rate, so that a prediction of 0 has a positive variance.
_MIN_RELATIVE_RATE = 0.01
# The floor of the kurtosis factor of rare counts, so that two events at a tiny exposure cannot dominate the fit.
_MIN_KURTOSIS_FACTOR = 0.02
# The gain in log-likelihood from which rare counts get a dispersion other than the Poisson's: a z-score of 2.5.
_MIN_DISPERSION_GAIN = 3.1


class ExposureVariance(NamedTuple):
    """A fitted variance function. Rates and exposures are divided by their means, and totals by the product of those.

    Attributes:
        mean_rate: The mean absolute rate of the calibration rows.
        mean_exposure: Their mean exposure.
        dispersion: The process variance at the mean rate and exposure.
        power: The exponent of the rate in the process variance.
        rate_variance: The variance of the rate's error, at the mean rate.
        rate_power: The exponent of the rate in that variance.
        is_nonnegative: Whether no total was negative.
        total_range: The central range of the predicted totals of the calibration rows.
    """

    mean_rate: float
    mean_exposure: float
    dispersion: float
    power: float
    rate_variance: float
    rate_power: float
    is_nonnegative: bool
    total_range: tuple[float, float]

    def compute_std(self, totals: FloatArray, exposure: FloatArray) -> FloatArray:
        """Return the standard deviation of the error of each predicted total."""
        return np.asarray(self._total_scale * np.sqrt(np.add(*self._compute_variance_terms(totals, exposure))))

    def compute_extrapolation_weights(self, totals: FloatArray) -> FloatArray:
        """Return 0 for `totals` within `total_range`, and a weight that approaches 1 as they leave it."""
        magnitudes = np.abs(totals)
        nearest = magnitudes.clip(*self.total_range)
        larger = np.maximum(magnitudes, nearest)
        ratios = np.divide(np.minimum(magnitudes, nearest), larger, out=np.ones_like(larger), where=larger > 0)
        return np.asarray(1 - ratios**_EXTRAPOLATION_EXPONENT)

    def compute_quantiles(self, totals: FloatArray, exposure: FloatArray, z_score: float) -> FloatArray:
        """Return the quantile at `z_score` of a gamma distribution or, if totals can be negative, of a normal one."""
        stds = self.compute_std(totals, exposure)
        if not self.is_nonnegative:
            return totals + z_score * stds
        # The Wilson-Hilferty approximation: the cube root of a gamma variable is nearly normal.
        root_stds = np.divide(stds, 3 * totals, out=np.zeros_like(stds), where=totals > 0)
        return np.asarray(totals * (1 - root_stds**2 + z_score * root_stds).clip(0) ** 3)

    def compute_zero_probabilities(self, totals: FloatArray, exposure: FloatArray) -> FloatArray:
        """Return the probability of no event in a Poisson process whose rate has a gamma distribution."""
        if not self.is_nonnegative:
            return np.zeros_like(totals)
        process_variances, rate_variances = self._compute_variance_terms(totals, exposure)
        is_random = rate_variances > 0
        shapes = np.divide((totals / self._total_scale) ** 2, rate_variances, out=np.ones_like(totals), where=is_random)
        variance_ratios = np.divide(
            rate_variances, process_variances, out=np.full_like(totals, np.inf), where=is_random
        )
        return np.asarray(np.exp(-shapes * np.log1p(variance_ratios)))

    @property
    def _total_scale(self) -> float:
        return self.mean_rate * self.mean_exposure

    def _compute_variance_terms(self, totals: FloatArray, exposure: FloatArray) -> tuple[FloatArray, FloatArray]:
        rates, exposure = _normalize_rows(totals, exposure, self.mean_rate, self.mean_exposure)
        return self.dispersion * exposure * rates**self.power, self.rate_variance * exposure**2 * rates**self.rate_power


def fit_exposure_variance(
    y: FloatArray, predictions: FloatArray, in_sample_predictions: FloatArray, exposure: FloatArray, loss: Loss
) -> ExposureVariance:
    """Fit the variance function to the errors of held-out rows, which further rows of a large table may follow.

    Args:
        y: The observed totals, shape (rows,).
        predictions: Their predictions, which are out-of-fold for the held-out rows.
        in_sample_predictions: The final model's predictions of the held-out rows, shape (held_out_rows,).
        exposure: The exposures, which are positive, shape (rows,).
        loss: The loss of the fit. Its variance function holds unless the errors reject it.
    """
    mean_exposure = float(exposure.mean())
    mean_rate = float(np.maximum(np.abs(y).mean(), np.abs(predictions).mean())) / mean_exposure or 1.0
    total_scale = mean_rate * mean_exposure
    rates, exposure = _normalize_rows(predictions, exposure, mean_rate, mean_exposure)
    errors = (y - predictions) / total_scale
    loss_power = loss.power if isinstance(loss, TweedieLoss) else 0.0
    rate_power = 2.0 if loss.is_multiplicative else 0.0
    rate_term = exposure**2 * rates**rate_power
    is_integer = not (y % 1).any()
    is_rare_count = is_integer and loss_power == 1 and total_scale < 1
    # The loss's own variance function comes first. A rare count has no other power.
    candidates = [
        (loss_power, 0.0),
        *((float(power), 0.0) for power in _POWERS if not is_rare_count),
        *((loss_power, float(ratio)) for ratio in _VARIANCE_RATIOS * (total_scale if is_rare_count else 1)),
    ]
    variances = np.array([exposure * rates**power + ratio * rate_term for power, ratio in candidates])
    # A squared standardized error has a variance of 2 plus the excess kurtosis, which is 1 / mean for a Poisson count.
    expected_counts = (exposure * rates) ** 2 / variances[0] * variances[0].sum() / (errors @ errors or 1)
    squared_errors = errors**2
    kurtosis_factor = 1.0
    if is_rare_count:
        # The error is a control variate, as in a test of overdispersion: (y - μ)² - (y - μ) has the same mean,
        # and none of a Poisson count's kurtosis. Overdispersion φ restores about 2·(φ - 1) times that kurtosis.
        squared_errors -= errors / total_scale
        overdispersion = total_scale * float(squared_errors.sum() / variances[0].sum())
        kurtosis_factor = float(np.clip(2 * (overdispersion - 1), _MIN_KURTOSIS_FACTOR, 1))
    weights = np.full(len(y), 0.5)
    if loss.is_multiplicative:
        weights = expected_counts / (2 * expected_counts + kurtosis_factor)
    min_dispersions = np.zeros(len(candidates))
    if is_integer:
        # An integer with a mean whose fractional part is f has a variance of at least f·(1 - f), however few events
        # were observed.
        fractions = predictions % 1
        min_dispersions = float(fractions @ (1 - fractions)) / total_scale / total_scale / variances.sum(axis=1)
    dispersions = np.average(squared_errors / variances, axis=1, weights=weights)
    # The control variate can make an estimate negative.
    dispersions = np.where(dispersions > 0, dispersions, min_dispersions)
    index, plausible_rate_variance = 0, 0.0
    if errors.any():
        losses = _compute_losses(squared_errors, variances, dispersions, weights)
        if kurtosis_factor < 1:
            # Rare counts barely tell differing rates from a dispersion near the Poisson's, which is less plausible.
            poisson_dispersions = np.full(len(candidates), 1 / total_scale)
            poisson_losses = _compute_losses(squared_errors, variances, poisson_dispersions, weights)
            gains = poisson_losses[poisson_losses.sum(axis=1).argmin()] - losses[losses.sum(axis=1).argmin()]
            if gains.sum() < _MIN_DISPERSION_GAIN:
                dispersions, losses = poisson_dispersions, poisson_losses
        index = _select_variance_function(losses)
        # Errors with heavier tails than `weights` assumes are weaker evidence, by this sandwich factor.
        scores = weights * (squared_errors / (dispersions[index] * variances[index]) - 1)
        inflation = max(1, scores @ scores / weights.sum())
        plausible_rate_variance = _estimate_rate_variance(losses / inflation, dispersions, np.array(candidates)[:, 1])
    power, ratio = candidates[index]
    dispersion = float(max(dispersions[index], min_dispersions[index]))
    if not ratio:
        # The main error of the rate is then that of its estimate, which depends on the rate as the data's noise does.
        rate_power = power
        rate_term = exposure**2 * rates**rate_power

    # A row's own error moves its in-sample prediction by its leverage, which also measures that prediction's variance
    # relative to the row's. The leverages sum to the degrees of freedom of the model, of which there is at least one.
    held_out = slice(len(in_sample_predictions))
    weights, row_variances = weights[held_out], variances[index, held_out]
    shifts = (in_sample_predictions - predictions[held_out]) / total_scale
    leverage_sum = _VARIANCE_PER_LEVERAGE * float(weights @ (shifts * (errors[held_out] - shifts) / row_variances))
    leverage_sum = max(dispersion * float(weights.mean()), leverage_sum)
    estimation_variance = leverage_sum / float(weights @ (rate_term[held_out] / row_variances))
    low, high = np.quantile(np.abs(predictions), _CENTRAL_PROBABILITIES).tolist()
    return ExposureVariance(
        mean_rate=mean_rate,
        mean_exposure=mean_exposure,
        dispersion=dispersion,
        power=power,
        rate_variance=max(dispersion * ratio or plausible_rate_variance, estimation_variance),
        rate_power=rate_power,
        is_nonnegative=bool(y.min() >= 0),
        total_range=(low, high),
    )


def _normalize_rows(
    totals: FloatArray, exposure: FloatArray, mean_rate: float, mean_exposure: float
) -> tuple[FloatArray, FloatArray]:
    """Return the absolute rates and the exposures, each relative to its mean."""
    rates = np.divide(np.abs(totals), exposure, out=np.zeros_like(totals), where=exposure > 0)
    return (rates / mean_rate).clip(_MIN_RELATIVE_RATE), exposure / mean_exposure


def _compute_losses(
    squared_errors: FloatArray, variances: FloatArray, dispersions: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the negative quasi-log-likelihoods, with the shape of `variances`, which is (candidates, rows)."""
    fitted_variances = variances * dispersions[:, None]
    return np.asarray(weights * (squared_errors / fitted_variances + np.log(fitted_variances)))


def _select_variance_function(losses: FloatArray) -> int:
    """Return the index of the candidate with the lowest total loss, or 0 without a significant gain.

    `losses` holds negative quasi-log-likelihoods, shape (candidates, rows).
    """
    index = int(losses.sum(axis=1).argmin())
    return index if compute_gain_z_score(losses[0] - losses[index]) >= _MIN_GAIN_Z_SCORE else 0


def _estimate_rate_variance(losses: FloatArray, dispersions: FloatArray, ratios: FloatArray) -> float:
    """Return the posterior median of the rate's variance, over the candidates.

    Few events can neither show nor exclude an error of the rate, which dominates at a large exposure if it exists.
    """
    rate_variances = dispersions * ratios
    is_substantial = rate_variances >= _MIN_SUBSTANTIAL_RATE_VARIANCE
    priors = (1 - _RATE_TERM_PRIOR) * (ratios == 0) / np.count_nonzero(ratios == 0)
    priors += _RATE_TERM_PRIOR * is_substantial / max(1, int(is_substantial.sum()))
    total_losses = np.where(priors, losses.sum(axis=1), np.inf)
    posteriors = priors * np.exp(total_losses.min() - total_losses)
    return float(np.quantile(rate_variances, 0.5, weights=posteriors, method="inverted_cdf"))
