"""Type aliases for NumPy arrays, and a low-discrepancy sequence for sampling their rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]

_INVERSE_GOLDEN_RATIO = 0.618034


def generate_golden_ratio_sequence(count: int) -> FloatArray:
    """Return the fractional parts of i/φ for i in [0, `count`), where φ is the golden ratio.

    They cover [0, 1) evenly and, unlike a fixed stride, do not alias with a periodic pattern in the sampled rows.
    """
    return np.arange(count) * _INVERSE_GOLDEN_RATIO % 1
