"""SQL that adds the text scores and the derived features to the encoded inputs."""

import functools
from collections.abc import Collection, Mapping, Sequence

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.preprocessing.derived import DISTANCE_STEPS_PER_KM, EARTH_DIAMETER_KM, CombinationScore, Formula
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.sql import text
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_literal, format_values_clause, select_by_index

INPUTS_TABLE = "fx_inputs"
"""The source CTE. It has r, each input j as f{j} unless it comes from text, and text model k's text as t{k}."""


def build_learned_feature_ctes(
    encoding: Encoding, feature_indices: Collection[int], carried_aliases: Sequence[str], dialect: Dialect
) -> dict[str, str]:
    """Return the CTEs from `INPUTS_TABLE` to `fx_features`, which has `carried_aliases` and `feature_indices`."""
    text.check_text_support([model.column for model in encoding.text_models], dialect)
    ctes: dict[str, str] = {}
    joined_tables = []
    expressions = {j: f"{INPUTS_TABLE}.f{j}" for j in range(len(encoding.inputs))}
    for k, model in enumerate(encoding.text_models):
        name = f"fx_text{k}"
        if model.has_level_counts:
            raise UsageError(
                f"SQL export cannot read the counts by level in {model.column!r}.",
                f"fit the model again with {format_option('ignore', [model.column])}.",
            )
        ctes |= text.build_token_count_ctes(model, name, INPUTS_TABLE, f"t{k}", dialect)
        ctes |= text.build_text_score_ctes(model, name)
        joined_tables.append(name)
        for i, field in enumerate(encoding.get_text_fields(model.column)):
            expressions[encoding.inputs.index(field)] = f"{name}.v{i}"
    for j, feature in enumerate(encoding.derived, len(encoding.inputs)):
        if j not in feature_indices:
            continue
        if isinstance(feature, Formula):
            expressions[j] = _format_formula(feature, expressions)
        else:
            name = f"fx_combinations{j}"
            ctes |= _build_combination_ctes(feature, name)
            joined_tables.append(name)
            expressions[j] = f"coalesce({name}.score, 0)"
    columns = [f"{INPUTS_TABLE}.{alias} AS {alias}" for alias in carried_aliases]
    columns += [f"{expressions[j]} AS f{j}" for j in sorted(feature_indices)]
    joins = "".join(f"\nLEFT JOIN {name} ON {name}.r = {INPUTS_TABLE}.r" for name in joined_tables)
    query = "SELECT " + ",\n  ".join(columns) + f"\nFROM {INPUTS_TABLE}{joins}{dialect.optimization_fence}"
    return ctes | {"fx_features AS": query}


def _format_formula(formula: Formula, inputs: Mapping[int, str]) -> str:
    """Return `formula.compute_values` on the expressions `inputs`."""
    operands = [f"CAST({inputs[j]} AS DOUBLE PRECISION)" for j in formula.operands]
    if formula.operation == "distance":
        latitude, longitude, other_latitude, other_longitude = (f"radians({operand})" for operand in operands)
        haversine = (
            f"(power(sin(({other_latitude} - {latitude}) / 2), 2) + cos({latitude}) * cos({other_latitude}) "
            f"* power(sin(({other_longitude} - {longitude}) / 2), 2))"
        )
        clipped = f"CASE WHEN {haversine} > 1 THEN 1 WHEN {haversine} < 0 THEN 0 ELSE {haversine} END"
        distance = f"{EARTH_DIAMETER_KM} * asin(sqrt({clipped}))"
        return f"floor({distance} * {DISTANCE_STEPS_PER_KM} + 5e-1) / {format_literal(float(DISTANCE_STEPS_PER_KM))}"
    first, second = operands
    if formula.operation == "sum":
        return f"{first} + {format_literal(float(formula.coefficient))} * {second}"
    return f"{first} / nullif({second}, 0)" if formula.operation == "ratio" else f"{first} * {second}"


def _build_combination_ctes(feature: CombinationScore, name: str) -> dict[str, str]:
    """Return the CTEs up to `{name}(r, score)`. Each row is joined with each combination, to look up its key."""

    def append_code(key: str, j: int) -> str:
        return f"({key} * {feature.radix} + CAST(coalesce(f{j}, {feature.radix - 1}) AS BIGINT))"

    keys = [functools.reduce(append_code, combination, "0") for combination in feature.combinations]
    key = select_by_index("k", keys)
    weights = [
        (k, code, weight)
        for k, (combination_keys, values) in enumerate(zip(feature.keys, feature.weights, strict=True))
        for code, weight in zip(combination_keys.tolist(), values.tolist(), strict=True)
    ]
    return {
        f"{name}_sets(k) AS": format_values_clause([(k,) for k in range(len(keys))]),
        f"{name}_weights(k, code, weight) AS MATERIALIZED": format_values_clause(weights),
        f"{name}_keys AS": f"SELECT r, k, {key} AS code\nFROM {INPUTS_TABLE} CROSS JOIN {name}_sets",
        f"{name} AS": (
            f"SELECT r, sum(CAST(weight AS DOUBLE PRECISION)) AS score\n"
            f"FROM {name}_keys JOIN {name}_weights USING (k, code) GROUP BY r"
        ),
    }
