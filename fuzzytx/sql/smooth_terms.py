"""SQL for smooth terms: each row is joined with each term, and then with the grid nodes that surround it.

In a template, {0} is the index of an axis within the term. The SQL columns of an axis are:

    u: The row's position, in node spacings from the first node.
    t: That position clamped to [0, top], or `last`, the node for missing values.
    n, d: The integer and fractional parts of t.
    side: The offset from n of a surrounding node.
    soft: 1 if the axis is fuzzy, and 0 if it is crisp, with a single active node.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.predictor import ScoringFormula
from fuzzytx.sql.components import build_component_sum_ctes
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_literal, format_values_clause, select_by_index

# Each basic function. Here {0} is the signed distance from the node, in node spacings.
_MEMBERSHIP_TEMPLATES = {
    "triangle": "(1 - abs({0}))",
    "cosine": "(1 + cos(pi() * {0})) / 2",
    "pulse": "CASE WHEN {0} >= -0.50000000001e0 AND {0} < 0.49999999999e0 THEN 1 ELSE 0 END",
    "bspline": (
        "CASE WHEN abs({0}) < 1 THEN 2e0 / 3 - {0} * {0} * (1 - abs({0}) / 2e0) ELSE "
        "(2 - abs({0})) * (2 - abs({0})) * (2 - abs({0})) / 6e0 END"
    ),
}
_CLAMPED_POSITION_TEMPLATE = (
    "CASE WHEN u{0} IS NULL THEN last{0} WHEN u{0} < 0 THEN 0 WHEN u{0} > top{0} THEN top{0} ELSE u{0} END AS t{0}"
)
_NODE_TEMPLATE = "n{0} + side{0}"
# B-spline functions beyond the ends are folded into the end nodes. The other bases have zero membership there.
_BSPLINE_NODE_TEMPLATE = (
    "CASE WHEN n{0} > top{0} THEN n{0} WHEN n{0} + side{0} < 0 THEN 0 "
    "WHEN n{0} + side{0} > top{0} THEN top{0} ELSE n{0} + side{0} END"
)


def list_used_features(formula: ScoringFormula) -> list[int]:
    """Return the sorted indices of the features that the axes of `formula` use."""
    return [j for j in np.unique(formula.axes["column"]).tolist() if j < len(formula.feature_maps)]


def build_position_columns(formula: ScoringFormula) -> dict[str, str]:
    """Return each used feature after any piecewise-linear map, by its alias p0, p1, ..."""
    columns = {}
    for j in list_used_features(formula):
        feature_map = formula.feature_maps[j]
        if feature_map is None:
            columns[f"p{j}"] = f"CAST(f{j} AS DOUBLE PRECISION)"
            continue
        knots, positions = (array.tolist() for array in feature_map)
        cases = [f"WHEN f{j} < {format_literal(knots[0])} THEN {format_literal(positions[0])}"]
        for x0, x1, y0, y1 in zip(knots, knots[1:], positions, positions[1:], strict=False):
            slope = (y1 - y0) / (x1 - x0)
            segment = f"{format_literal(y0)} + (f{j} - {format_literal(x0)}) * {format_literal(slope)}"
            cases.append(f"WHEN f{j} < {format_literal(x1)} THEN {segment}")
        cases.append(f"WHEN f{j} IS NOT NULL THEN {format_literal(positions[-1])}")
        columns[f"p{j}"] = "CAST(CASE " + "\n  ".join(cases) + " END AS DOUBLE PRECISION)"
    return columns


def build_smooth_term_ctes(formula: ScoringFormula, is_crisp: Sequence[bool], dialect: Dialect) -> dict[str, str]:
    """Return the CTEs from `fx_rows` to `fx_smooth_sums`. `is_crisp` has one entry per feature."""
    feature_indices = list_used_features(formula)
    axis_count = formula.terms.shape[1]
    bases = [formula.bases[axis] for axis in formula.terms[0]]
    term_table, shape_table = _build_term_tables(formula, feature_indices, is_crisp)
    support_radius = 2 if "bspline" in bases else 1
    fence = dialect.optimization_fence

    def join_axes(templates: Sequence[str], separator: str) -> str:
        return separator.join(template.format(j) for j, template in enumerate(templates))

    def repeat_for_axes(template: str, separator: str = ", ") -> str:
        return join_axes([template] * axis_count, separator)

    position = select_by_index("feature{0}", [f"p{j}" for j in feature_indices])
    cell_offsets = [
        f"stride{{0}} * ({_BSPLINE_NODE_TEMPLATE if basis == 'bspline' else _NODE_TEMPLATE})" for basis in bases
    ]
    memberships = [_MEMBERSHIP_TEMPLATES[basis].format("(d{0} - side{0})") for basis in bases]
    carried_columns = f"r, shape, start, {repeat_for_axes('stride{0}, top{0}')}"
    term_header = repeat_for_axes("feature{0}, origin{0}, scale{0}, top{0}, last{0}, stride{0}")
    node_columns = repeat_for_axes("CAST(floor(t{0}) AS INTEGER) AS n{0}, t{0} - floor(t{0}) AS d{0}")
    return {
        f"fx_terms(shape, start, {term_header}) AS MATERIALIZED": term_table,
        f"fx_shapes(corner_shape, {repeat_for_axes('soft{0}')}) AS": shape_table,
        "fx_sides(side) AS": format_values_clause(
            [(offset,) for offset in range(1 - support_radius, 1 + support_radius)]
        ),
        "fx_corners AS MATERIALIZED": (
            f"SELECT corner_shape, {repeat_for_axes('s{0}.side AS side{0}')}\n"
            f"FROM fx_shapes {repeat_for_axes('CROSS JOIN fx_sides s{0}', ' ')}\n"
            f"WHERE {repeat_for_axes('(s{0}.side = 0 OR soft{0} = 1)', ' AND ')}"
        ),
        "fx_scaled AS": (
            f"SELECT {carried_columns}, {repeat_for_axes('last{0}')},\n"
            + repeat_for_axes(f"({position} - origin{{0}}) * scale{{0}} AS u{{0}}", ",\n")
            + f"\nFROM fx_rows CROSS JOIN fx_terms{fence}"
        ),
        "fx_held AS": f"SELECT {carried_columns}, {repeat_for_axes(_CLAMPED_POSITION_TEMPLATE)}\nFROM fx_scaled{fence}",
        "fx_boxes AS": f"SELECT {carried_columns}, {node_columns}\nFROM fx_held{fence}",
        "fx_smooth_touched AS": (
            f"SELECT r, start + {join_axes(cell_offsets, ' + ')} AS cell,\n{join_axes(memberships, ' * ')} AS w\n"
            f"FROM fx_boxes CROSS JOIN fx_corners WHERE corner_shape = shape{fence}"
        ),
        **build_component_sum_ctes("fx_smooth", formula.components, dialect),
    }


def _build_term_tables(
    formula: ScoringFormula, feature_indices: list[int], is_crisp: Sequence[bool]
) -> tuple[str, str]:
    """Return the VALUES clauses of the terms and of their distinct shapes. A shape says which axes are fuzzy."""
    axes = formula.axes[formula.terms]
    node_counts = axes["size"]
    cell_counts = node_counts.prod(axis=1)
    strides = node_counts[:, ::-1].cumprod(axis=1)[:, ::-1] // node_counts
    # An axis that pads a term of lower order has no feature, and counts as crisp.
    is_fuzzy = ~np.append(is_crisp, True)[axes["column"].clip(max=len(is_crisp))]
    shapes, shape_indices = np.unique(is_fuzzy.astype(int), axis=0, return_inverse=True)
    position_indices = np.searchsorted(feature_indices, axes["column"]).clip(max=len(feature_indices) - 1)
    fields = [position_indices, axes["origin"], axes["scale"], axes["top"].astype(int), node_counts - 1, strides]
    axis_columns = [field[:, j].tolist() for j in range(axes.shape[1]) for field in fields]
    cell_starts = np.cumsum(cell_counts) - cell_counts
    term_rows = list(zip(shape_indices.ravel().tolist(), cell_starts.tolist(), *axis_columns, strict=True))
    shape_rows = [(index, *flags) for index, flags in enumerate(shapes.tolist())]
    return format_values_clause(term_rows), format_values_clause(shape_rows)
