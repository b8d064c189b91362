"""Tuned settings of the anomaly check."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnomalySettings:
    """Settings of the check. A wider expected range gives fewer false positives and more false negatives."""

    min_history_count: int = 6
    """A series with fewer observations before the check window is not tested."""
    level_widths: tuple[int, ...] = (1, 3, 9, 27, 81, 243)
    """Candidate widths, in steps, of the moving-average forecast. Each series uses the one with the least error."""
    recent_error_count: int = 168
    """The standard deviation is estimated from this many last errors. Fewer track volatility sooner, but noisily."""
    peak_error_margin: float = 1.65
    """A value within the historical range is anomalous only if its error is this multiple of the second largest."""
    record_error_margin: float = 0.5
    """A value outside that range needs only this multiple. At 0, noise would be flagged at every new extreme level."""
    collapse_ratio: float = 0.6
    """A non-negative series below this fraction of its forecast has collapsed, whatever its past peak errors."""
    collapse_z_margin: float = 1.5
    """A collapse must also exceed this multiple of the z threshold, so that it is not noise."""
    max_collapse_rate: float = 0.05
    """The collapse rule is disabled for a series that collapses at this fraction of its steps or more."""
    window_peak_error_margin: float = 3.0
    """`peak_error_margin` for the mean error of a window. It is larger because there are fewer windows than steps."""
    peak_segment_count: int = 300
    """Peak errors are taken from about this many segments of the history. A peak that spans several counts once."""
    drift_z_fraction: float = 0.35
    """A value far from the long-run level needs only this fraction of the z threshold from its forecast."""
    settled_drift_z_fraction: float = 0.7
    """The same once all the recent values are that far, when a new extreme is more often noise around a new level."""
    past_alarm_rate: float = 0.01
    """With several series, ranges widen until only this fraction of past steps would have alarmed, on each side."""
    small_sample_window_count: float = 6.0
    """That widening is scaled by 1 + this / (number of past scores), since a small sample understates the tail."""
    max_widening: float = 3.0
    """The cap on that widening, in z thresholds, so that many past anomalies cannot hide the next."""
    robust_std_efficiency: float = 0.7
    """Degrees of freedom per error in a robust standard deviation. Lower widens the ranges of short series."""
    max_rare_outage_count: int = 3
    """Up to this many runs of zeros at normally nonzero phases are outages. More are normal for the series."""
    outage_ratios: tuple[float, ...] = (0.3, 0.55)
    """An outage starts at or below one of these fractions of the usual value. A fall by 40% is a level shift. The
    lower one is rare even in a noisy series, so a deep outage is significant sooner."""
    recovery_ratio: float = 0.75
    """An outage continues below this fraction, or a lower one if it is deep. It exceeds `outage_ratios`, so that noise
    does not end an outage."""
    outage_cycle_count: int = 4
    """An outage above zero becomes the new level after this many cycles."""
    min_outage_steps: int = 28
    """The floor on that duration, for a short cycle or none."""
    max_shift_history_fraction: float = 0.05
    """A level shift becomes the baseline after this fraction of the history, or after a cycle if that is sooner."""
    min_shift_ratio: float = 3.0
    """A level shift must be this multiple of the earlier deviations. Lower would mask ordinary fluctuations."""
    min_shift_onset_z: float = 5.0
    """A level shift must start with a jump of this many standard deviations, which rules out a random walk."""


SETTINGS = AnomalySettings()
