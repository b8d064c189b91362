"""A claim, its measurement over seeds, and the test of that against its bounds."""

import importlib
import math
import pkgutil
import zlib
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.stats import binom

# A few seeds cannot show a rate of 5%, so a rate fails when a true rate at its bound would give it this rarely.
_SIGNIFICANCE_LEVEL = 0.02


@dataclass(frozen=True)
class Claim:
    """A statement about the product that a generator can check.

    Attributes:
        name: A unique identifier.
        description: What is measured, as a row of the table in docs/benchmarks.md.
        simulate_case: Generates one case from a random generator, which also chooses its size, noise and scale, runs
            the product on it, and returns the measurement: a bool for a rate, otherwise a number.
        statistic: How the cases are summarized.
        minimum: The lowest acceptable summary.
        maximum: The highest acceptable summary.
        test_seed_count: The number of cases in the tests.
    """

    name: str
    description: str
    simulate_case: Callable[[np.random.Generator], bool | float]
    _: KW_ONLY
    statistic: Literal["rate", "mean", "median"] = "rate"
    minimum: float = -math.inf
    maximum: float = math.inf
    test_seed_count: int = 6

    def measure(self, seeds: Iterable[int]) -> np.ndarray:
        """Return the measurement of each seed's case. Different claims get independent random streams."""
        stream = zlib.crc32(self.name.encode())
        return np.array([self.simulate_case(np.random.default_rng([stream, seed])) for seed in seeds], float)

    def summarize(self, measurements: np.ndarray) -> float:
        """Return the claim's statistic of `measurements`."""
        return float(np.median(measurements) if self.statistic == "median" else measurements.mean())

    def is_consistent_with(self, measurements: np.ndarray) -> bool:
        """Return whether the summary is within the bounds or, for a rate, not significantly outside them."""
        if self.statistic != "rate":
            return self.minimum <= self.summarize(measurements) <= self.maximum
        event_count = measurements.sum()
        p_too_high = binom.sf(event_count - 1, len(measurements), min(self.maximum, 1))
        p_too_low = binom.cdf(event_count, len(measurements), max(self.minimum, 0))
        return bool(min(p_too_high, p_too_low) >= _SIGNIFICANCE_LEVEL)


def load_claims() -> list[Claim]:
    """Return the claims of every module in this package."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name != "__main__"]
    modules = [importlib.import_module(f"benchmarks.simulations.{name}") for name in names]
    return [claim for module in modules for claim in getattr(module, "CLAIMS", ())]
