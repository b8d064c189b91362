"""The arguments and the checks that the `exact` and `subsets` methods of `mfad` share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.grid.grid_model import GridModel, GridSpec
from fuzzytx.preprocessing import outliers, targets
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.sentinel_values import warn_about_input_sentinels, warn_about_target_sentinels
from fuzzytx.streaming.blocks import StreamingJob
from fuzzytx.streaming.entity_keys import EntityKey
from fuzzytx.tabular.column_significance import find_significant_grid_features
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.leakage import find_leaking_columns


class GridTask(NamedTuple):
    """Scanned files, and the grid to fit to them.

    Attributes:
        job: The files, and how to read them.
        spec: The grid, apart from its node counts.
        fixed_node_counts: A node count per feature, or None to search.
        target_range: The minimum and the maximum of the target.
        summary: The first entries of the result's summary.
        min_score: The held-out R² below which the result is not `ok`.
        key_counts: Each column's row count by category key.
        entity_key: The key of the rows that must share a fold, if any.
        has_checked_sentinels: Whether the selection of the inputs has already logged the notices of sentinel values.
    """

    job: StreamingJob
    spec: GridSpec
    fixed_node_counts: Sequence[int] | None
    target_range: tuple[float, float]
    summary: dict[str, Any]
    min_score: float | None
    key_counts: Mapping[str, Mapping[str, int]]
    entity_key: EntityKey | None
    has_checked_sentinels: bool

    def inspect_sample(
        self, fit_result: FitResult, grid: GridModel, encoding: Encoding, sample: FloatArray, groups: IntArray | None
    ) -> None:
        """Drop the insignificant drivers of `fit_result`, and log the notices of sentinel values and of leakage.

        Args:
            fit_result: The result to complete in place.
            grid: The grid whose partitions are cross-validated.
            encoding: The model's inputs.
            sample: A uniform sample of the rows, shape (feature_count + 1, sample_size), with the target last.
            groups: Each sampled row's group code, if there is an `entity_key`.
        """
        features = Features(list(sample[:-1]), grid.category_counts)
        target = Target.from_values(sample[-1])
        target_name = self.job.block_reader.target_name
        if not self.has_checked_sentinels:
            row_count = self.job.row_count
            warn_about_input_sentinels(encoding.inputs, features, row_count)
            # A target with outliers already has a notice that names them.
            if not outliers.mark_outliers(target.values).any():
                warn_about_target_sentinels(target_name, target.values, (), row_count)
        fit_result.retain_drivers(find_significant_grid_features(grid, features, target, groups))
        leaking_columns = find_leaking_columns(encoding, features, target, target_name, fit_result.drivers)
        fit_result.summary["near_copies"] = leaking_columns

    def build_summary(self, row_count: int) -> dict[str, Any]:
        """Return `summary` after a pass that found `row_count` rows with a target.

        A Parquet footer counts nulls but not NaN, so only the pass reveals that a target is NaN.
        """
        nan_count = self.job.row_count - row_count
        if not nan_count:
            return self.summary
        return self.summary | targets.report_missing_targets(nan_count, self.job.block_reader.target_name)
