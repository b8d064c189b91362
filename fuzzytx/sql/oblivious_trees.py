"""SQL for an ensemble of oblivious trees.

A row has one number per binned feature, and each split is stored as the smallest number on its upper side. The
comparisons of a tree's levels are the bits of its leaf index.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.oblivious_trees.binning import CategoricalBinMapper, NumericBinMapper
from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.core.arrays import FloatArray
from fuzzytx.sql.components import build_component_sum_ctes
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_literal, format_values_clause, pack_integers, select_by_index

# A bin index is a uint8, so it has at most three digits.
_BIN_COUNT = 256
_BIN_DIGITS = 3
# Up to this many categories, the bins are looked up in a string literal. For more, a join is faster.
_MAX_INLINE_CATEGORY_COUNT = 1000
# A finite substitute for infinity. It exceeds the limit of `parsing.parse_number`.
_UNREACHABLE_VALUE = 1.7975e308


class SplitInputs(NamedTuple):
    """The numbers that the splits compare, computed from `fx_features`.

    Attributes:
        columns: The expression of each binned feature, by its alias b0, b1, ...
        ctes: The lookup tables that those expressions need.
        joins: The JOIN clauses for those tables.
    """

    columns: dict[str, str]
    ctes: dict[str, str]
    joins: str


def build_split_inputs(ensemble: ObliviousTreeEnsemble) -> SplitInputs:
    """Return the raw value of each numeric feature, and the bin index of each categorical one."""
    expressions = []
    ctes = {}
    joins = ""
    for mapper_index, mapper in enumerate(ensemble.bin_mappers):
        if isinstance(mapper, NumericBinMapper):
            # A missing value is replaced by a number in its bin.
            if mapper.missing_bin:
                fill_value = _compute_split_values(mapper)[mapper.missing_bin - 1]
            else:
                fill_value = -np.nextafter(_UNREACHABLE_VALUE, np.inf)
            expressions.append(f"coalesce(f{mapper.columns[0]}, {format_literal(float(fill_value))})")
        elif len(mapper.columns) == 1 and mapper.category_counts[0] <= _MAX_INLINE_CATEGORY_COUNT:
            all_codes = np.arange(mapper.category_counts[0] + 2)
            for bins in mapper.assign_bins([all_codes] * (mapper.columns[0] + 1)):
                packed_bins = format_literal(pack_integers(bins, _BIN_DIGITS))
                expressions.append(_unpack_bin(packed_bins, _build_category_key(mapper)))
        else:
            table = f"fx_levels{mapper_index}"
            # One string per key, and a last one for any other key.
            packed_rows = [pack_integers(bins, _BIN_DIGITS) for bins in mapper.bins.T]
            rows = list(zip(mapper.keys.tolist(), packed_rows, strict=False))
            ctes[f"{table}(code, bins) AS MATERIALIZED"] = format_values_clause(rows)
            joins += f"\nLEFT JOIN {table} ON {table}.code = {_build_category_key(mapper)}"
            packed_bins = f"coalesce({table}.bins, '{packed_rows[-1]}')"
            expressions += [_unpack_bin(packed_bins, str(index)) for index in range(len(mapper))]
    return SplitInputs({f"b{j}": expression for j, expression in enumerate(expressions)}, ctes, joins)


def build_tree_ctes(ensemble: ObliviousTreeEnsemble, dialect: Dialect) -> dict[str, str]:
    """Return the CTEs from `fx_rows` to `fx_cut_sums`, the sum of each row's leaf values."""
    values_by_mapper = np.array([_compute_split_values(mapper) for mapper in ensemble.bin_mappers])
    split_values = values_by_mapper[ensemble.mapper_indices[ensemble.split_features], ensemble.thresholds]
    tree_count, output_count, leaf_count = ensemble.leaf_values.shape
    depth = ensemble.split_features.shape[1]
    leaf_offsets = range(0, tree_count * leaf_count, leaf_count)
    tree_rows = zip(leaf_offsets, *ensemble.split_features.T.tolist(), *split_values.T.tolist(), strict=True)
    # Column `view{k}` is the feature of level k, and `least{k}` is its split value.
    header = ", ".join(f"{name}{k}" for name in ("view", "least") for k in range(depth))
    aliases = [f"b{j}" for j in range(len(ensemble.mapper_indices))]
    bits = (
        f"CASE WHEN {select_by_index(f'view{k}', aliases)} >= least{k} THEN {1 << k} ELSE 0 END" for k in range(depth)
    )
    leaf_index = "\n+ ".join(["start", *bits])
    return {
        f"fx_cuts(start, {header}) AS MATERIALIZED": format_values_clause(list(tree_rows)),
        "fx_cut_touched AS": (
            f"SELECT r, 1 AS w, {leaf_index} AS cell\nFROM fx_rows CROSS JOIN fx_cuts{dialect.optimization_fence}"
        ),
        **build_component_sum_ctes("fx_cut", ensemble.leaf_values.swapaxes(1, 2).reshape(-1, output_count), dialect),
    }


def _compute_split_values(mapper: NumericBinMapper | CategoricalBinMapper) -> FloatArray:
    """Return, for each bin threshold, the smallest split input above it, shape (`_BIN_COUNT`,)."""
    if isinstance(mapper, CategoricalBinMapper):
        return np.arange(1.0, _BIN_COUNT + 1)
    padding = np.full(_BIN_COUNT - len(mapper.edges), _UNREACHABLE_VALUE)
    return np.append(mapper.edges.clip(-_UNREACHABLE_VALUE), padding)


def _unpack_bin(packed_bins: str, index: str) -> str:
    """Return SQL for the bin at the 0-based `index` of a string from `pack_integers`."""
    return (
        f"CAST(substr({packed_bins}, 1 + {_BIN_DIGITS} * CAST({index} AS INTEGER), {_BIN_DIGITS}) AS DOUBLE PRECISION)"
    )


def _build_category_key(mapper: CategoricalBinMapper) -> str:
    """Return SQL for the mixed-radix key of the mapper's columns. Each has two extra codes: unseen, then missing."""
    key = "0"
    for j, category_count in zip(mapper.columns, mapper.category_counts, strict=True):
        key = f"({key} * {category_count + 2} + CAST(coalesce(f{j}, {category_count + 1}) AS BIGINT))"
    return key
