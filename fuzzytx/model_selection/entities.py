"""Detection of entities with several rows each, such as customers after a join with their orders.

With random folds, a model can recognize an entity by its attributes and recall its target from the training rows. The
score then says nothing about new entities. That requires both of these, which are tested on a sample of the rows:

- The target varies between the entities by more than a smooth function of any input explains.
- The inputs identify the entity.

A categorical input with an effect, such as a store, is not an entity: the rows to be predicted have the same stores.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import randomize_hashes

MIN_ENTITY_COUNT = 20
"""A column with fewer repeated values is a category. It would also give too few groups for a stable score."""

# A sample of s rows out of n has about s²/2n pairs per additional row of an entity: over 1,000 at 50·√n.
_MIN_SAMPLE_ROWS = 5000
_SAMPLE_ROWS_PER_SQRT_ROW = 50
# A value with this fraction of the rows and this multiple of the median count is a placeholder, such as "guest".
_MIN_PLACEHOLDER_FRACTION = 0.05
_MIN_PLACEHOLDER_RATIO = 10
# The between-entity fraction of the target's variance bounds the optimism of R². Below this, little of it is learned.
_MIN_TARGET_CLUSTERING = 0.05
# The same within an input that has no identifier's name. A step function of a rounded input leaves up to about 0.1.
_MIN_UNNAMED_CLUSTERING = 0.25
# The between-entity fraction of an input's variance from which the input helps to identify the entity.
_MIN_INPUT_CLUSTERING = 0.3
# High, because every column of every table is tested.
_MIN_CLUSTERING_Z_SCORE = 4
# The chance-corrected agreement within groups from which a column is constant in them. It allows a few odd rows.
_MIN_CONSTANT_AGREEMENT = 0.95
# The same for an attribute, within groups that may each still merge two entities.
_MIN_ATTRIBUTE_AGREEMENT = 0.5
# The same for the target, within inferred attributes, which a few entities share by chance.
_MIN_INFERRED_AGREEMENT = 0.8
# Several inputs whose repeated combinations fill more of their grid than this repeat by chance.
_MAX_OCCUPANCY = 0.25
# With more rows per value, an input without an identifier's name is a category, as in a price list.
_MAX_UNNAMED_ENTITY_ROWS = 10
# Integers that fill this fraction of their range are codes. Measurements that identify an entity are sparse.
_MIN_CODE_DENSITY = 0.5
# Attributes are inferred only if this fraction of the rows repeats them. Fewer repeats occur in any rounded data.
_MIN_ATTRIBUTE_COVERAGE = 0.5
# The clustering of the target that inferred attributes need. Designed experiments also repeat their settings, and show
# up to a third of the variance as clustering that is really an interaction of those settings.
_MIN_INFERRED_CLUSTERING = 0.5
# The numeric inputs with the most repeated values that are tried as attributes. Each costs a pass over all inputs.
_MAX_ATTRIBUTE_SEEDS = 3
# Of nested keys, such as customer and order, the coarsest is used if it has this fraction of the highest clustering.
_MIN_RELATIVE_CLUSTERING = 0.7
# The most frequent classes whose indicators are tested, which bounds the cost.
_MAX_TESTED_CLASSES = 10
# A numeric target is clipped at this order statistic of each tail, so that one outlier is not taken for clustering.
_CLIPPED_ROW_COUNT = 5


class KeyColumn(NamedTuple):
    """A column that may identify an entity.

    Attributes:
        name: The column's name.
        values: A number or a code for each sampled row; NaN if it is missing.
        role: "number", "category" or "date" for an input; "unused" for any other column.
        has_identifier_name: Whether the name is that of an identifier, such as `customer_id`.
    """

    name: str
    values: FloatArray
    role: Literal["number", "category", "date", "unused"]
    has_identifier_name: bool = False


class _Match(NamedTuple):
    """The key columns of an entity, its number of groups, and the between-group fraction of the target's variance."""

    names: list[str]
    group_count: int
    clustering: float


def compute_sample_size(row_count: int) -> float:
    """Return the number of rows in which the entities of a table of `row_count` rows repeat often enough."""
    return max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_SQRT_ROW * math.sqrt(row_count))


def sample_rows(features: Features, population_row_count: int) -> IntArray:
    """Return the indices of enough rows to detect entities. The sample does not depend on the order of the rows.

    `population_row_count` is the size of the table that `features` is, or is a part of.
    """
    sample_size = compute_sample_size(population_row_count)
    if features.row_count <= sample_size:
        return np.arange(features.row_count)
    return np.flatnonzero(
        randomize_hashes(features.row_hashes, 0) < np.uint64(sample_size / features.row_count * 2**64)
    )


def encode_entities(key_values: Sequence[FloatArray]) -> IntArray:
    """Return a code from 0 per row, equal for equal `key_values`. A missing or placeholder key gets a unique code."""
    codes = _factorize(key_values[0])
    for values in key_values[1:]:
        codes = _factorize(codes * len(codes) + _factorize(values))
    sizes = np.bincount(codes)
    is_placeholder = sizes > max(_MIN_PLACEHOLDER_FRACTION * len(codes), _MIN_PLACEHOLDER_RATIO * np.median(sizes))
    is_unknown = is_placeholder[codes] | np.isnan(key_values).all(axis=0)
    return _factorize(np.where(is_unknown, len(sizes) + np.arange(len(codes)), codes)) if is_unknown.any() else codes


def _factorize(values: Array) -> IntArray:
    return np.asarray(np.unique(values, return_inverse=True)[1])


def _compute_ranks(values: Array) -> FloatArray:
    """Return the midranks of `values`, shape (1, rows), with missing values last."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[codes][None])


@dataclass(frozen=True)
class _Grouping:
    """The rows that share their key with another row, sorted by key, and the size of each such group."""

    row_indices: IntArray
    sizes: IntArray

    @classmethod
    def from_keys(cls, key_values: Sequence[FloatArray]) -> _Grouping:
        codes = encode_entities(key_values)
        sizes = np.bincount(codes)
        row_indices = np.flatnonzero(sizes[codes] > 1)
        return cls(row_indices[np.argsort(codes[row_indices])], sizes[sizes > 1])

    @cached_property
    def codes(self) -> IntArray:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def compute_means(self, values: FloatArray) -> FloatArray:
        """Return the group means of `values`, from shape (outputs, rows) to (outputs, groups)."""
        return np.asarray(
            np.add.reduceat(values[:, self.row_indices], self.sizes.cumsum() - self.sizes, 1) / self.sizes
        )

    def compute_agreement(self, codes: IntArray) -> float:
        """Return how often two rows of a group have equal `codes`, scaled so that chance is 0 and always is 1."""
        codes = codes[self.row_indices]
        chance = np.square(np.bincount(codes) / len(codes)).sum()
        cells, cell_sizes = np.unique(codes * len(self.sizes) + self.codes, return_counts=True)
        agreement = (cell_sizes * (cell_sizes - 1) / (self.sizes[cells % len(self.sizes)] - 1)).sum() / len(codes)
        return float((agreement - chance) / (1 - chance)) if chance < 1 else 0.0

    def compute_clustering(self, values: FloatArray, covariate: FloatArray | None = None) -> float:
        """Return the between-group fraction of the variance of `values`, or 0 if it is not significant.

        With a `covariate`, the variance is estimated from successive differences of the groups in the order of its
        means, which removes any smooth function of it. Both arrays have the shape (outputs, rows).
        """
        means = self.compute_means(values)
        grouped_values = values[:, self.row_indices]
        total_variance = grouped_values.var(axis=1).sum()
        within_dof = len(self.row_indices) - len(self.sizes)
        within_variance = np.square(grouped_values - means[:, self.codes]).sum() / within_dof
        # Ties are shuffled, because the order of the keys may itself be related to the values.
        order = np.random.default_rng(0).permutation(len(self.sizes))
        if covariate is not None:
            order = order[np.lexsort(self.compute_means(covariate)[:, order])]
        pair_weights = 1 / (1 / self.sizes[order[1:]] + 1 / self.sizes[order[:-1]])
        mean_square = np.mean(pair_weights * np.square(np.diff(means[:, order])).sum(axis=0))
        # The standard error of the log of the F ratio. Successive differences have 2/3 of the degrees of freedom.
        standard_error = math.sqrt(3 / len(self.sizes) + 2 / within_dof)
        if not total_variance or mean_square <= within_variance * math.exp(_MIN_CLUSTERING_Z_SCORE * standard_error):
            return 0.0
        return min(1.0, float((mean_square - within_variance) / (2 * pair_weights.mean()) / total_variance))


@dataclass(frozen=True, eq=False)
class _Column:
    """A key column with its cached statistics."""

    key: KeyColumn

    @cached_property
    def repeated_value_count(self) -> int:
        is_repeat = np.diff(np.sort(self.key.values)) == 0
        return int(np.count_nonzero(np.diff(is_repeat.astype(np.int8), prepend=0) == 1))

    @cached_property
    def codes(self) -> IntArray:
        return _factorize(self.key.values)

    @cached_property
    def ranks(self) -> FloatArray:
        return _compute_ranks(self.codes)

    @cached_property
    def grouping(self) -> _Grouping:
        return _Grouping.from_keys([self.key.values])

    @property
    def can_be_key(self) -> bool:
        return self.repeated_value_count >= MIN_ENTITY_COUNT and len(self.grouping.sizes) >= MIN_ENTITY_COUNT

    @property
    def is_identifier_like(self) -> bool:
        return self.can_be_key and (self.key.has_identifier_name or self.key.role == "category")

    @cached_property
    def is_category(self) -> bool:
        """Whether the column is an input that holds labels or integer codes."""
        if self.key.role != "number":
            return self.key.role == "category"
        values = np.unique(self.key.values[np.isfinite(self.key.values)])
        if not len(values) or (values % 1).any():
            return False
        return self.key.has_identifier_name or len(values) >= _MIN_CODE_DENSITY * float(np.ptp(values))


def find_entity_key(columns: Sequence[KeyColumn], target: Target) -> list[str]:
    """Return the names of the `columns` that identify an entity whose rows must share a fold; empty if none does."""
    if not any(column.can_be_key for column in map(_Column, columns)):
        return []
    search = _EntitySearch([_Column(column) for column in columns], target)
    return _select_key(list(search.match_identifiers()) or list(search.match_attributes()))


def find_entity_key_without_target(columns: Sequence[KeyColumn]) -> list[str]:
    """Return the identifier, if any, within which at least two unrelated inputs are clustered.

    Each of those would appear to depend on the other. An input counts as an identifier only if it has the name of one,
    and more values than rows per value.
    """
    all_columns = [_Column(column) for column in columns]
    inputs = [column for column in all_columns if column.key.role != "unused"]
    matches = []
    for column in all_columns:
        is_unused = column.key.role == "unused"
        if not (is_unused or column.key.has_identifier_name) or not column.can_be_key:
            continue
        grouping = column.grouping
        if not is_unused and len(grouping.sizes) < grouping.sizes.mean():
            continue
        attributes = _find_clustered_inputs(grouping, [other for other in inputs if other is not column])
        clustering = max(
            (grouping.compute_clustering(other.ranks, attributes[0].ranks) for other in attributes[1:]), default=0
        )
        if clustering >= _MIN_INPUT_CLUSTERING:
            matches.append(_Match([column.key.name], len(grouping.sizes), clustering))
    return _select_key(matches)


def _select_key(matches: Sequence[_Match]) -> list[str]:
    if not matches:
        return []
    min_clustering = _MIN_RELATIVE_CLUSTERING * max(match.clustering for match in matches)
    return min((match for match in matches if match.clustering >= min_clustering), key=lambda m: m.group_count).names


def _find_clustered_inputs(grouping: _Grouping, inputs: Sequence[_Column]) -> list[_Column]:
    return [column for column in inputs if grouping.compute_clustering(column.ranks) >= _MIN_INPUT_CLUSTERING]


class _EntitySearch:
    """Tests candidate keys against one target."""

    def __init__(self, columns: Sequence[_Column], target: Target) -> None:
        self._columns = columns
        self._inputs = [column for column in columns if column.key.role != "unused"]
        self._target_codes = _factorize(target.values)
        if target.class_count:
            classes = np.argsort(-np.bincount(self._target_codes), kind="stable")[:_MAX_TESTED_CLASSES]
            self._target_scores = (self._target_codes == classes[:, None]).astype(float)
            self._clipped_target = None
        else:
            self._target_scores = _compute_ranks(self._target_codes)
            bounds = np.sort(target.values)[[_CLIPPED_ROW_COUNT - 1, -_CLIPPED_ROW_COUNT]]
            self._clipped_target = target.values.clip(*bounds)[None] / target.error_scale

    def match_identifiers(self) -> Iterator[_Match]:
        """Yield the unused columns in which the target is clustered, and the identifiers in which it is constant."""
        for column in self._columns:
            is_unused = column.key.role == "unused"
            if not column.can_be_key or not (is_unused or self._is_identifier_input(column)):
                continue
            grouping = column.grouping
            clustering = self._measure_target_clustering(grouping, self._target_scores)
            if is_unused:
                if not clustering and self._clipped_target is not None:
                    # A few entities with extreme values can hold most of the variance, and little of that of the ranks.
                    clustering = self._measure_target_clustering(grouping, self._clipped_target)
                is_entity = clustering > 0 and self._is_hidden_entity(column)
            else:
                is_entity = clustering > (0 if column.key.has_identifier_name else _MIN_UNNAMED_CLUSTERING)
            if is_entity:
                yield _Match([column.key.name], len(grouping.sizes), clustering)

    def match_attributes(self) -> Iterator[_Match]:
        """Yield the sets of inputs that repeat together, and so identify an entity that has no identifier column."""
        numbers = [column for column in self._inputs if column.key.role == "number" and column.can_be_key]
        numbers = [column for column in numbers if self._has_coverage(column.grouping)]
        numbers.sort(key=lambda column: -column.repeated_value_count)
        seeds = [[column] for column in numbers[:_MAX_ATTRIBUTE_SEEDS] if not column.is_category]
        # Attributes with few values each, such as age and tenure, identify an entity only in combination.
        for seed in [*seeds, *([numbers] if len(numbers) > 1 else [])]:
            grouping = _Grouping.from_keys([column.key.values for column in seed])
            if not self._has_coverage(grouping):
                continue
            attributes = [
                column
                for column in self._inputs
                if column in seed or grouping.compute_agreement(column.codes) >= _MIN_ATTRIBUTE_AGREEMENT
            ]
            grouping = _Grouping.from_keys([column.key.values for column in attributes])
            if not self._has_coverage(grouping):
                continue
            # A few inputs also repeat together by chance, and their interaction is a real effect.
            if len(seed) > 1 and len(grouping.sizes) > _MAX_OCCUPANCY * math.prod(
                column.repeated_value_count for column in seed
            ):
                continue
            is_constant = grouping.compute_agreement(self._target_codes) >= _MIN_INFERRED_AGREEMENT
            if not (is_constant or len(seed) == 1 < len(attributes)) or len(attributes) == len(self._inputs):
                continue
            clustering = self._measure_target_clustering(grouping, self._target_scores)
            if clustering < (_MIN_UNNAMED_CLUSTERING if is_constant else _MIN_INFERRED_CLUSTERING):
                continue
            labels = [column for column in self._inputs if column.is_category or column.key.role == "date"]
            if not self._is_determined_by_any([column.key.values for column in attributes], labels):
                yield _Match([column.key.name for column in attributes], len(grouping.sizes), clustering)

    def _has_coverage(self, grouping: _Grouping) -> bool:
        min_row_count = _MIN_ATTRIBUTE_COVERAGE * len(self._target_codes)
        return len(grouping.sizes) >= MIN_ENTITY_COUNT and len(grouping.row_indices) >= min_row_count

    def _is_identifier_input(self, column: _Column) -> bool:
        """Return whether the target is constant within an input that is not the key of a lookup table."""
        if not column.is_category or column.grouping.compute_agreement(self._target_codes) < _MIN_CONSTANT_AGREEMENT:
            return False
        if column.key.has_identifier_name:
            return True
        return float(column.grouping.sizes.mean()) <= _MAX_UNNAMED_ENTITY_ROWS and any(
            other.codes.any() and column.grouping.compute_agreement(other.codes) < _MIN_CONSTANT_AGREEMENT
            for other in self._inputs
        )

    def _is_hidden_entity(self, column: _Column) -> bool:
        """Return whether an unused column is an entity, and not derived from the target or from a categorical input."""
        if self._is_determined_by_any([column.key.values], [other for other in self._inputs if other.is_category]):
            return False
        return column.key.has_identifier_name or any(
            column.grouping.compute_clustering(other.ranks, self._target_scores) >= _MIN_INPUT_CLUSTERING
            for other in self._inputs
        )

    @staticmethod
    def _is_determined_by_any(key_values: Sequence[FloatArray], columns: Sequence[_Column]) -> bool:
        codes = encode_entities(key_values)
        return any(
            column.can_be_key and column.grouping.compute_agreement(codes) >= _MIN_CONSTANT_AGREEMENT
            for column in columns
        )

    def _measure_target_clustering(self, grouping: _Grouping, scores: FloatArray) -> float:
        """Return the clustering of the target's `scores` that no single input explains, or 0 if it is negligible."""
        clustering = grouping.compute_clustering(scores)
        if clustering >= _MIN_TARGET_CLUSTERING:
            # The order of identifiers explains nothing, even if they were assigned in the order of the target.
            covariates = [column for column in self._inputs if not column.is_identifier_like]
            for column in _find_clustered_inputs(grouping, covariates):
                clustering = min(clustering, grouping.compute_clustering(scores, column.ranks))
        return clustering if clustering >= _MIN_TARGET_CLUSTERING else 0.0
