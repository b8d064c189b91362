"""Export of a table model or a rules model as one SELECT statement for DuckDB, SQLite or PostgreSQL.

The statement is a chain of common table expressions (CTEs). A builder returns its part as a dict from each CTE's
header, such as "fx_rows AS MATERIALIZED", to its query, in dependency order.

Modules:
    query: The entry point. Assembles the CTEs, the scores and the output columns.
    encoding: The model's features, from the source columns.
    parsing: Text as numbers and timestamps, by the parsing rules of training.
    related_tables: The aggregates of related tables, joined to the main one.
    related_columns, related_levels: The columns of a related table, and the sparse term on its level counts.
    smooth_terms: The grid cells that a row activates in each term, and its memberships.
    oblivious_trees: The leaf that a row reaches in each tree.
    decision_list: The rule that a row gets, and that rule's prediction.
    components: The lookup of components or leaf values, and their weighted sum per row.
    identifiers: The rejection of column names that a database would confuse or truncate.
    syntax: Quoting, literals, and the builder of dependent expressions.
    dialects: The differences between the databases.
"""
