"""The F-transform on NumPy arrays, and the numerical routines that every method shares.

The names in `__all__` are public. They come from:

- `partition`: the fuzzy partition of one variable.
- `transform`: the direct and inverse transforms, and their sufficient statistics.
- `metrics`: goodness-of-fit metrics.

The other modules are internal:

- `grid`: the tensor product of partitions, which passes rows to the kernels.
- `kernels`, `leaf_kernels`: compiled loops for fuzzy partitions and for oblivious trees.
- `jit`: Numba compilation, the disk cache and SIMD intrinsics.
- `isotonic`: monotonic constraints on a table of components.
- `shapley`: exact Shapley values of a table of components.
- `ranking_metrics`: AUC, average precision and capture rates.
- `expressions`: evaluative linguistic expressions, such as "very small".
- `parallel`: the thread pool.
- `arrays`: array type aliases.
"""

from fuzzytx.core.metrics import adjusted_determinacy, determinacy, madmean, mape, r2, rmse, smape
from fuzzytx.core.partition import Partition
from fuzzytx.core.transform import Sums, Transform, accumulate, continuous, direct

__all__ = [
    "Partition",
    "Sums",
    "Transform",
    "accumulate",
    "adjusted_determinacy",
    "continuous",
    "determinacy",
    "direct",
    "madmean",
    "mape",
    "r2",
    "rmse",
    "smape",
]
