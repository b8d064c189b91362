"""Type inference and parsing of cells: numbers, dates and labels in the notations that exported files use.

- `numbers` and `dates` recognize and parse the notations, and `date_order` tells day-first from month-first.
- `parser` parses a chunk of one column, and collects the `statistics` of every candidate type and format.
- `type_inference` turns the statistics of all rows into a parse spec for each column, and `notices` reports it.
- `metadata` records the inferred formats, so that a model parses new tables as it parsed its training table.
- `arrow_types` converts pandas columns to Arrow and normalizes Arrow types.
- `scalars` converts single values to JSON and formats them for display.
"""
