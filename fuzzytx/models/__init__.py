"""The interface of the models that can be saved to a file.

- `base`: the abstract `Model`, and the options of `predict`.
- `loading`: loading a model from a file, an estimator or a result.
"""
