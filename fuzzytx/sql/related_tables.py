"""SQL that joins the main table with the aggregates of its related tables, as `related.accumulator` computes them.

Each related table is read once, joined to the distinct keys and cutoffs of the main one, and grouped by them.
"""

from collections.abc import Mapping, Sequence

from fuzzytx.exceptions import UsageError
from fuzzytx.options.related import LATEST, AsOf
from fuzzytx.preprocessing.categories import build_category_index
from fuzzytx.related.aggregates import WEIGHT_SCALE, Aggregate, EventTime, Measure, RelatedTable
from fuzzytx.related.model import RelatedModel
from fuzzytx.related.times import LATEST_STEPS, Cutoffs, check_time_types, parse_constant_cutoff, to_ticks
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.identifiers import check_distinct_names
from fuzzytx.sql.related_columns import ColumnReader
from fuzzytx.sql.related_levels import build_level_score_ctes, index_level_models
from fuzzytx.sql.syntax import format_literal, quote_identifier

JOINED_TABLE = "fx_joined"
"""The last CTE. It has the main table's columns that were asked for, the aggregates, and `ROW_NUMBER_COLUMN`."""

ROW_NUMBER_COLUMN = "fx_row"
"""Each row's position in the main table, whose order a join need not keep."""


def build_related_ctes(
    model: RelatedModel, table_path: Sequence[str], main_names: Sequence[str], as_of: AsOf, dialect: Dialect
) -> dict[str, str]:
    """Return the CTEs up to `JOINED_TABLE`.

    Args:
        model: Supplies the related tables, each of which must have its own name in the main table's schema.
        table_path: The main table's schema, if any, and its name; unquoted.
        main_names: The main table's columns that the rest of the query reads.
        as_of: A column, a date, a number or `LATEST`. None means the column of training, or else `LATEST`.
        dialect: The target database.
    """
    cutoffs = _resolve_cutoffs(model, as_of)
    tables = model.list_read_tables(is_latest=cutoffs.column is None and cutoffs.values is None)
    source_names = list(dict.fromkeys([*main_names, model.key, *filter(None, [cutoffs.column])]))
    check_distinct_names(source_names, source_names, dialect)

    def quote_table(name: str) -> str:
        return ".".join(map(quote_identifier, [*table_path[:-1], name]))

    main_columns = ", ".join(f"fx_data.{quote_identifier(name)} AS {quote_identifier(name)}" for name in source_names)
    ctes = {
        "fx_main AS MATERIALIZED": f"SELECT row_number() OVER () AS {ROW_NUMBER_COLUMN}, {main_columns}\n"
        f"FROM {quote_table(table_path[-1])} AS fx_data"
    }
    for j, table in enumerate(tables):
        ctes[f"fx_related{j} AS"] = _select_related_rows(table, quote_table(table.name), model.ignores_zeros, dialect)

    reader = ColumnReader(model.parsing_metadata, dialect)
    link_columns = {"r": reader.copy_column(ROW_NUMBER_COLUMN), "k": reader.read_key(model.key, model.ignores_zeros)}
    for j, table in enumerate(tables):
        link_columns[f"c{j}"] = f"CAST({_format_cutoff(cutoffs, table, tables, reader)} AS DOUBLE PRECISION)"
    ctes["fx_links AS MATERIALIZED"] = reader.build_select("fx_main", link_columns)

    level_models = index_level_models(model)
    columns = ["fx_main.*"]
    joins = [f"JOIN fx_links ON fx_links.r = fx_main.{ROW_NUMBER_COLUMN}"]
    for j, table in enumerate(tables):
        if not table.aggregates:
            continue
        aliases = {measure: f"m{k}" for k, measure in enumerate(table.measures) if measure.reduction != "levels"}
        ctes[f"fx_pairs{j} AS"] = _select_pairs(table, j) + dialect.optimization_fence
        ctes[f"fx_measures{j} AS MATERIALIZED"] = _select_measures(table, f"fx_pairs{j}", aliases)
        joins.append(f"LEFT JOIN fx_measures{j} AS t{j} ON t{j}.k = fx_links.k AND t{j}.c = fx_links.c{j}")
        qualified_aliases = {measure: f"t{j}.{alias}" for measure, alias in aliases.items()}
        for entry in table.aggregates:
            if entry.statistic != "levels":
                columns.append(f"{_format_formula(entry, qualified_aliases)} AS {quote_identifier(entry.name)}")
            elif entry.name in level_models:
                name, text_model = level_models[entry.name]
                ctes |= build_level_score_ctes(text_model, name, table, entry, j, dialect)
                joins.append(f"LEFT JOIN {name} ON {name}.r = fx_links.r")
                columns += [f"{name}.v{i} AS {name}_{i}" for i in range(text_model.weights.shape[1] + 1)]
    ctes[f"{JOINED_TABLE} AS MATERIALIZED"] = "SELECT " + ",\n  ".join(columns) + "\nFROM fx_main\n" + "\n".join(joins)
    return ctes


def _resolve_cutoffs(model: RelatedModel, as_of: AsOf) -> Cutoffs:
    """Return the cutoff as a column's name, a value or neither. Text that is no date or number names a column."""
    if as_of is None or as_of == LATEST:
        return Cutoffs(column=model.cutoff_column if as_of is None else None)
    model.check_has_times()
    try:
        return Cutoffs(parse_constant_cutoff(as_of))
    except UsageError:
        if isinstance(as_of, str) and not as_of[:1].isdecimal():
            return Cutoffs(column=as_of)
        raise


def _format_cutoff(cutoffs: Cutoffs, table: RelatedTable, tables: Sequence[RelatedTable], reader: ColumnReader) -> str:
    """Return a main row's cutoff in the ticks of `table`."""
    time = table.time
    if time is None:
        return "1"
    if cutoffs.column is not None:
        return reader.read_ticks(cutoffs.column, time)
    if cutoffs.values is not None:
        check_time_types(cutoffs, time, repr(table.name))
        return format_literal(float(to_ticks(cutoffs.values, time.timezone)[0]))
    whole_step, fine_step = map(format_literal, LATEST_STEPS[time.is_date])
    last_times = " UNION ALL ".join(
        f"SELECT max(t) AS t FROM fx_related{j}"
        for j, other in enumerate(tables)
        if other.time and other.time.is_date == time.is_date
    )
    step = f"CASE WHEN floor(t / {whole_step}) * {whole_step} = t THEN {whole_step} ELSE {fine_step} END"
    return f"(SELECT max(t + {step}) FROM ({last_times}) AS last_times)"


def _select_related_rows(table: RelatedTable, source_table: str, ignores_zeros: bool, dialect: Dialect) -> str:
    """Return the SELECT of each related row's key k, time t and values v0, v1, ..."""
    time = table.time
    read_names = [table.key, *([time.column] if time else []), *(column.name for column in table.columns)]
    check_distinct_names(read_names, read_names, dialect)
    reader = ColumnReader(table.parsing_metadata, dialect)
    outputs = {
        "k": reader.read_key(table.key, ignores_zeros),
        "t": reader.read_ticks(time.column, time) if time else "0",
    }
    for k, column in enumerate(table.columns):
        if column.kind == "date" and time:
            outputs[f"v{k}"] = reader.read_ticks(column.name, time)
        else:
            outputs[f"v{k}"] = (reader.read_label if column.kind == "label" else reader.read_number)(column.name)
    return reader.build_select(source_table, outputs)


def _select_pairs(table: RelatedTable, j: int) -> str:
    """Return the SELECT of each related row with each cutoff c of its key that it precedes."""
    time = table.time or EventTime("", is_date=False)
    ticks_per_unit = format_literal(time.ticks_per_unit)
    age = f"(c - t) / {ticks_per_unit}"
    columns = ["s.k AS k", "c", f"{age} AS age", f"{f'floor(t / {ticks_per_unit})' if time.is_date else 't'} AS d"]
    for k, column in enumerate(table.columns):
        value = f"CASE WHEN v{k} < c THEN (v{k} - t) / {ticks_per_unit} END" if column.kind == "date" else f"v{k}"
        columns.append(f"{value} AS v{k}")
        if Measure("last_sum", column.name) in table.measures:
            columns.append(f"min(CASE WHEN {value} IS NOT NULL THEN {age} END) OVER (PARTITION BY s.k, c) AS last{k}")
    return (
        f"SELECT {', '.join(columns)}\nFROM (SELECT DISTINCT k, c{j} AS c FROM fx_links) AS s\n"
        f"JOIN fx_related{j} ON fx_related{j}.k = s.k AND t < c"
    )


def _select_measures(table: RelatedTable, pairs_table: str, aliases: Mapping[Measure, str]) -> str:
    columns = [
        f"CAST({_format_measure(measure, table)} AS DOUBLE PRECISION) AS {aliases[measure]}" for measure in aliases
    ]
    return "SELECT " + ",\n  ".join(["k, c", *columns]) + f"\nFROM {pairs_table} GROUP BY k, c"


def _format_measure(measure: Measure, table: RelatedTable) -> str:
    """Return the aggregate function of `measure` over the columns of `_select_pairs`."""
    reduction, name, window, level = measure
    conditions = [] if window is None else [f"age <= {format_literal(window)}"]
    value, scale = ("d" if reduction == "distinct" else "age"), format_literal(WEIGHT_SCALE)
    if name:
        column = table.get_column(name)
        k = table.columns.index(column)
        value, scale = f"v{k}", format_literal(column.scale)
        if level is not None:
            spellings = [
                text for text, code in build_category_index(column.levels).items() if column.levels[code] == level
            ]
            conditions.append(f"{value} IN ({', '.join(map(format_literal, spellings))})")
        if reduction in ("last_sum", "last_count"):
            conditions.append(f"age = last{k}")
    if reduction == "decayed_sum":
        weight = f"(1 - age / {format_literal(window)})"
        value = f"({value} * {weight})" if name else weight
    if conditions:
        value = f"CASE WHEN {' AND '.join(conditions)} THEN {value} END"
    match reduction:
        case "count" | "last_count":
            return f"count({value})"
        case "distinct":
            return f"count(DISTINCT {value})"
        case "min" | "max":
            return f"{reduction}({value})"
        case _:
            return f"sum(floor({value} * {scale} + 5e-1)) / {scale}"


def _format_formula(entry: Aggregate, aliases: Mapping[Measure, str]) -> str:
    """Return an aggregate from the columns of its measures, which are NULL for a key with no related rows."""

    def format_value(measure: Measure) -> str:
        return aliases[measure] if measure.reduction in ("min", "max") else f"coalesce({aliases[measure]}, 0)"

    factors, divisor = entry.formula
    product = " * ".join(map(format_value, factors))
    return product if divisor is None else f"{product} / nullif({format_value(divisor)}, 0)"
