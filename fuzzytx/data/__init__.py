"""The numeric containers that every tabular method is fitted on.

- `features`: the input columns, with their bounds and row hashes.
- `target`: the target values with their loss and weights, and the significance test against a baseline.
"""
