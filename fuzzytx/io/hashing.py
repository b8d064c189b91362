"""Hashes of text cells, by which rows refer to a text or a key."""

from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray

# A hash without this many low bits is exact as a float64.
_DROPPED_HASH_BITS = np.uint64(11)


def hash_strings(texts: Any) -> Array:
    """Return a uint64 hash of each of the Arrow strings `texts`, which have no nulls."""
    return pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)


def to_float_hashes(hashes: Array) -> FloatArray:
    """Return the high bits of uint64 `hashes` as floats, so that they can be stored as a feature."""
    return np.asarray(hashes >> _DROPPED_HASH_BITS, float)
