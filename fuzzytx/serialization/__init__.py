"""The model file format, which docs/model-format.md describes.

- `archive`: writes and reads the zip archive.
- `schema`: the classes that a file can hold, and their stored names.
- `migration`: upgrades the fields of an older format.
"""
