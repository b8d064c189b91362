"""What `dependency`, `classify` and `rules` share to train with or without related tables."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import pandas as pd

from fuzzytx.io import writer
from fuzzytx.options.command import build_from_options
from fuzzytx.options.related import RelatedOptions
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.result.result import Result
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.pipeline import enable_feature_learning, train_on_table
lazy from fuzzytx.related.training import train_with_related


def train_table_command(
    command: str, table: pd.DataFrame, target_type: Literal["number", "class"], keywords: Mapping[str, Any]
) -> Result:
    """Run the table pipeline with the `keywords` of `command`."""
    options = build_from_options(FitOptions, keywords)
    if build_from_options(RelatedOptions, keywords).has_tables:
        # The scores are written only once the aggregates have been removed from them.
        options = dataclasses.replace(options, scores=bool(options.scores))
    roles = enable_feature_learning(build_from_options(ColumnRoles, keywords), options)
    return train_with_any_related(
        table, roles, keywords, lambda joined, roles: train_on_table(command, joined, target_type, roles, options)
    )


def train_with_any_related(
    table: pd.DataFrame,
    roles: ColumnRoles,
    keywords: Mapping[str, Any],
    train: Callable[[pd.DataFrame, ColumnRoles], Result],
) -> Result:
    """Return `train` of `table`, joined with the aggregates of any related tables in `keywords`."""
    options = build_from_options(RelatedOptions, keywords)
    if not options.has_tables:
        return train(table, roles)
    return write_requested_tables(keywords, functools.partial(train_with_related, table, roles, options, train))


def write_requested_tables(keywords: Mapping[str, Any], run: Callable[[], Result]) -> Result:
    """Return `run()`, after writing its `scores` and `features` to any paths that `keywords` has for them."""
    paths = {name: path for name in ("scores", "features") if isinstance(path := keywords.get(name), str | os.PathLike)}
    for path in paths.values():
        writer.infer_output_format(path)  # A bad extension must fail before the work.
    result = run()
    for name, path in paths.items():
        if build_table := getattr(result, name):
            writer.write_table(build_table(), path)
    return result
