"""Hyperparameters of the local forecaster, of outlier masking and of interval calibration."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LocalForecasterSettings:
    """Tuned hyperparameters. Each series is normalized to a maximum magnitude of 1, so none depends on its unit."""

    # Seasonality
    cycle_widths: tuple[int, ...] = (3, 5, 8, 14, 100)
    """Kernel widths across cycles. Narrow kernels track a changing pattern; wide ones suppress noise."""
    long_cycle_widths: tuple[int, ...] = (4, 12, 100)
    """`cycle_widths` for a long period, which has few cycles and a higher cost per width."""
    phase_node_counts: tuple[int, ...] = (6, 13, 26, 78)
    """Node counts of the coarse partitions of a long period, for patterns that are smooth relative to their noise."""
    max_short_period: int = 31
    """Up to this period, adjacent phases are not smoothed together: Friday and Saturday can differ freely."""
    coarse_phase_cycle_limit: int = 10
    """From this cycle count, averaging across cycles suppresses the noise, and coarse partitions only cost time."""
    multiplicative_prior: float = 0.83
    """Prior probability that the seasonality of a positive series is multiplicative."""
    width_power: float = 2.0
    """Exponent of the inverse-error weights of the kernel widths. Higher favors the best width, with more variance."""
    form_power: float = 0.5
    """Exponent of the inverse-error weights of the multiplicative and additive forms, with the same trade-off."""
    shrinkage_power: float = 0.85
    """A pattern is multiplied by its leave-one-cycle-out regression slope to this power. At 0, it retains its noise."""
    min_seasonal_z_score: float = 2.5
    """A pattern with a lower z-score is shrunk almost to zero, and is not reported as seasonality."""

    # Outliers
    spike_threshold: float = 6.0
    """Distance from the running median, in typical first differences, that marks a spike. Lower masks real peaks."""
    final_spike_threshold: float = 12.0
    """`spike_threshold` for the last two values. It is higher because they may start a level shift."""
    extreme_value_ratio: float = 8.0
    """A value above this multiple of every other value is masked. Lower would mask the first seasonal peak."""
    recent_extreme_ratio: float = 4.0
    """A recent deviation above this multiple of every other recent one is masked. Lower would mask lumpy demand."""
    final_extreme_ratio: float = 2.0
    """`recent_extreme_ratio` for the last few values, which have most of the weight of the narrow levels."""
    shock_threshold: float = 5.0
    """Distance outside the adjacent cycles, in typical seasonal differences, of a shock. Lower masks real variation."""

    # Level and slope
    level_widths: tuple[float, ...] = (1, 2, 3, 4.5, 7, 11, 17, 27, 45, 100)
    """Kernel widths of the candidate levels, in steps. Narrow ones track a random walk; wide ones suppress noise."""
    slope_priors: tuple[float, float, float] = (0.5, 1.3, 0.3)
    """Prior weights of the zero slope, the least-squares slope and the recent slope."""
    error_time_constants: tuple[float, float] = (2.5, 140.0)
    """Time constants, in steps, of the exponentially weighted losses. The short one adapts; the long one is stable."""
    level_loss_exponents: tuple[float, float] = (0.7, 0.5)
    """Exponent per effective observation in the inverse-loss weights of the levels, for each time constant."""
    slope_loss_exponents: tuple[float, float] = (0.05, 0.2)
    """`level_loss_exponents` for slopes. Lower, because one-step errors are weak evidence about long horizons."""
    base_slope_exponent: float = 0.5
    """Added to the loss exponents of the slopes, so that the losses of a very short series still select a slope."""
    min_recent_slope_steps: float = 11.0
    """Minimum kernel width of the recent slope, in steps. Narrower adapts sooner, with more variance."""
    min_recent_slope_cycles: float = 1.4
    """Minimum kernel width of the recent slope, in cycles, so that residual seasonality is not fitted as a slope."""
    heteroscedasticity_power: float = 0.8
    """The errors of a positive series scale as its level to this power: 0.5 for counts, and 1 for prices."""

    # Resolutions
    min_block_count: int = 7
    """Minimum number of block means for a resolution to be used. Lower fits coarse slopes on too few values."""
    level_shift_threshold: float = 3.0
    """Distance between a coarse level and the finer one, in standard deviations, that indicates a level shift."""
    min_level_shift_resolution: int = 27
    """The finest resolution that is tested for a level shift. Finer ones adapt quickly without the test."""
    forecast_weight_kernel: tuple[float, float] = (0.7, 2.2)
    """The horizon, in blocks, at which a resolution has its peak weight in the forecast, and the peak's log-width."""
    variance_weight_kernel: tuple[float, float] = (1.5, 1.2)
    """`forecast_weight_kernel` for the error variance."""
    damping: float = 0.93
    """Fraction of the recent slope that remains after one block. At 1, a brief trend is extrapolated indefinitely."""
    damping_power: float = -0.3
    """Damps blocks more if they are short relative to the period. Saved models also read this and `damping`."""

    # Error scale
    variance_growth_power: float = 0.7
    """The variance grows as the horizon to this power: 0 for white noise around a level, and 1 for a random walk."""
    autocorrelation_growth_curve: tuple[tuple[float, float], tuple[float, float]] = ((-0.45, 0.05), (-0.15, 0.22))
    """Two lag-1 autocorrelations of the differences, and the power of the horizon that each adds to the error scale."""
    prior_difference_count: float = 8.0
    """Number of differences at which their autocorrelation is shrunk halfway to 0, the value of a random walk."""
    seasonal_variance_inflation: float = 2.0
    """Fraction of the variance that an in-sample seasonal fit absorbs, times its cycle count (capped at 5)."""
    prior_interval_factor: float = 1.4
    """Prior half-width of the 80% interval, in error scales. The normal distribution gives 1.28."""
    prior_origin_count: float = 6.0
    """Number of independent origins at which the measured factor has the same weight as `prior_interval_factor`."""
    slope_variance_fraction: float = 0.15
    """Fraction of the squared contribution of the slope that is added to the variance, for the slope's own error."""
    within_block_variance_fraction: float = 0.25
    """Fraction of the within-block variance that is added to that of the block mean, as single steps are forecast."""
    min_coarse_variance_fraction: float = 0.4
    """Floor on a coarse variance, relative to the one-step one. Under 1, as finer resolutions add to the blend."""
    fallback_error_scale: float = 0.25
    """Error scale, as a fraction of the magnitude, of a series with too few values to estimate one."""


SETTINGS = LocalForecasterSettings()
