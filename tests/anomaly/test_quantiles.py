import numpy as np
import pytest
from scipy import stats

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.quantiles import apply_bonferroni_correction, compute_poisson_bounds, compute_t_quantile


def test_t_threshold_for_sample_size_six():
    degrees_of_freedom = np.array([6 * SETTINGS.robust_std_efficiency])
    assert compute_t_quantile(4, degrees_of_freedom) == pytest.approx([16.0], abs=0.05)


def test_t_quantile_converges_to_z_threshold():
    assert compute_t_quantile(4, np.array([1e9])) == pytest.approx([4])


@pytest.mark.parametrize("test_count", [1, 10, 10_000])
def test_bonferroni_correction_divides_tail_probability(test_count):
    corrected_z = apply_bonferroni_correction(4, test_count)
    assert stats.norm.sf(corrected_z) * test_count == pytest.approx(stats.norm.sf(4))


@pytest.mark.parametrize("rate", [20, 300, 50_000])
def test_poisson_bounds_match_tail_probabilities(rate):
    lower, upper = compute_poisson_bounds(4, np.array([rate]), np.array([rate]))
    counts = np.arange(10 * rate)
    np.testing.assert_array_equal(counts < lower, stats.poisson.cdf(counts, rate) < stats.norm.sf(4))
    np.testing.assert_array_equal(counts > upper, stats.poisson.sf(counts - 1, rate) < stats.norm.sf(4))


def test_poisson_bounds_use_normal_limit_for_large_rates_and_propagate_nan():
    rates = np.array([1e14, np.nan])
    np.testing.assert_allclose(compute_poisson_bounds(4, rates, rates) - rates, [[-4e7, np.nan], [4e7, np.nan]])


def test_extreme_z_threshold_gives_finite_quantiles():
    assert apply_bonferroni_correction(50, 1000) == 50
    assert 50 <= compute_t_quantile(50, np.array([5.0]))[0] < np.inf
    assert np.isfinite(compute_poisson_bounds(50, np.array([1000.0]), np.array([1000.0]))).all()
