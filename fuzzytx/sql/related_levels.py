"""SQL for the sparse term on the counts of a related label's levels. The counts are joined to its stored weights.

Its scores become numeric columns of the joined table, so that the rest of the query reads them as any other input.
"""

import dataclasses

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.models.base import Model
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.preprocessing.text.text_model import TextModel
from fuzzytx.related.aggregates import Aggregate, RelatedTable
from fuzzytx.related.model import RelatedModel
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_values_clause
from fuzzytx.sql.text import build_text_score_ctes
from fuzzytx.tabular.table_model import TableModel


def index_level_models(model: RelatedModel) -> dict[str, tuple[str, TextModel]]:
    """Return, by aggregate, the name of its CTE and its sparse term. Output i of that is the column `{name}_{i}`."""
    text_models = model.inner.encoding.text_models if isinstance(model.inner, TableModel) else ()
    return {
        text_model.column: (f"fx_levels{k}", text_model)
        for k, text_model in enumerate(text_models)
        if text_model.column in model.aggregate_names
    }


def replace_level_inputs(model: RelatedModel) -> Model:
    """Return the inner model with a numeric input in place of each output of `index_level_models`."""
    level_models = index_level_models(model)
    if not level_models or not isinstance(model.inner, TableModel):
        return model.inner
    encoding = model.inner.encoding
    replacements = {
        field: InputField(f"{name}_{i}")
        for column, (name, _) in level_models.items()
        for i, field in enumerate(encoding.get_text_fields(column))
    }
    encoding = dataclasses.replace(
        encoding,
        inputs=tuple(replacements.get(field, field) for field in encoding.inputs),
        text_models=tuple(text_model for text_model in encoding.text_models if text_model.column not in level_models),
    )
    return dataclasses.replace(model.inner, encoding=encoding)


def build_level_score_ctes(
    text_model: TextModel, name: str, table: RelatedTable, entry: Aggregate, table_index: int, dialect: Dialect
) -> dict[str, str]:
    """Return the CTEs up to `{name}(r, v0, v1, ...)` of the aggregate `entry` of table number `table_index`."""
    if dialect.normalize_template is None:
        raise UsageError(
            f"SQLite lacks the functions that {entry.name!r} needs.",
            f"use DuckDB or PostgreSQL, or fit the model again with {format_option('ignore', entry.name)}.",
        )
    column = table.get_column(entry.column)
    level = f"v{table.columns.index(column)}"
    return {
        f"{name}_known(token) AS MATERIALIZED": format_values_clause([(text,) for text in column.levels]),
        f"{name}_counts AS": (
            f"SELECT r, token, count(*) AS occurrences, 1 AS word_count\n"
            f"FROM fx_pairs{table_index} AS p JOIN {name}_known ON token = p.{level}\n"
            f"JOIN fx_links ON fx_links.k = p.k AND fx_links.c{table_index} = p.c GROUP BY r, token"
        ),
    } | build_text_score_ctes(text_model, name)
