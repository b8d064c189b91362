"""Train/test splitting without leakage.

- `folds`: stratified, grouped and time-ordered cross-validation folds, and the single hold-out split.
- `duplicates`: detection of duplicate rows, which must share a fold.
- `entities`: detection of entities with several rows each, which must share a fold too.
"""
