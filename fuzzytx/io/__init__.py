"""Reading files into DataFrames and writing them back.

Reading:
- `reader` is the entry point. It detects the format, and parses the chunks in parallel.
- `source` provides the bytes, `formats` splits them into raw cells, and `parsing` infers and parses their types.
- `frame_builder` assembles the parsed chunks into a DataFrame.
- `options` holds the user's overrides, and `dataset` treats many files as one table.
- `zones` reads GeoJSON polygons.

Writing:
- `writer` serializes tables, `atomic` replaces files atomically, and `locking` serializes concurrent updates.

Shared:
- `frames` converts, parses and extends in-memory DataFrames.
- `arrow_stream` converts the tables of Polars, PyArrow and DuckDB to DataFrames.
- `names` deduplicates and matches column names.
"""
