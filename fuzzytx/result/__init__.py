"""The return value of every command, as data that `reporting` renders.

- `result`: `Result`, and the `TableLayout` of each of its tables.
- `charts`: chart specifications.
- `layouts`: the table layouts that several commands share.
- `glossary`: the display label and report section of each summary key.
"""
