"""Loading a model from a file, or extracting it from an estimator or a result."""

import os

from fuzzytx.exceptions import UsageError
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.source import ByteSource
from fuzzytx.models.base import Model
from fuzzytx.serialization import archive


def load(path: StrPath) -> Model:
    """Load a model file that `Model.save` or the command line wrote.

    Args:
        path: The model file, or "-" for standard input.
    """
    source = ByteSource(path)
    try:
        model = archive.read_model(source.open_seekable())
        if not isinstance(model, Model):
            raise TypeError(f"the root of a model file must be a Model; got {type(model).__name__}")
        model.check_consistency()
    except archive.UnreadableModelError as error:
        raise source.make_error(error.message, error.hint) from error
    except Exception as error:
        raise source.make_error(
            "is truncated or corrupt.", "copy the model file again, or fit the model again."
        ) from error
    return model


def resolve_model(model: Model | StrPath) -> Model:
    """Return the `Model` that `model` refers to: a model itself, a file path, a fitted estimator or a `Result`."""
    if isinstance(model, str | os.PathLike):
        return load(model)
    for candidate in (model, getattr(model, "model_", None), getattr(model, "model", None)):
        if isinstance(candidate, Model):
            return candidate
    raise UsageError(
        f"the {type(model).__name__} passed as model holds no model.", "pass a model, its path, or a fitted estimator."
    )
