"""The file formats. Each provides column names and chunks of raw cells through the interface in `protocol`.

- `detection` selects the format from a file's content.
- `parquet`, `json_lines` and `delimited` implement the interface.
- `arff` and `workbook` convert their rows to CSV, and reuse `delimited`.
- `text` detects the encoding and transcodes to UTF-8.
- `typed_cells` derives column types for the formats that type each cell.
"""
