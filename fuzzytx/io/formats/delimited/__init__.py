"""Delimited text (CSV, TSV and the like): detection of the table's layout, and parallel parsing.

- `layout` describes the layout, and classifies rows against it.
- `separator` detects the separator, and `header` infers the rest of the layout from a sample of rows.
- `header_search` locates the header, and `header_rows` classifies and joins the rows of a multi-row header.
- `records` splits the bytes at record boundaries, and `table` parses the resulting chunks.
- `footer` detects notes below the table, and `totals` detects and verifies total rows.
"""
