"""`mfad`: a table model of more rows than memory holds."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from fuzzytx.api.decorator import implement_command
from fuzzytx.core.partition import Basis
from fuzzytx.exceptions import UsageError
from fuzzytx.io import names
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.dataset import DatasetFile, list_dataset_files
from fuzzytx.io.options import ReadOptions
from fuzzytx.messages import format_option, suggest_choice
from fuzzytx.models.base import Model
from fuzzytx.options.command import build_from_options
from fuzzytx.options.option import ColumnNames, NodeCounts
from fuzzytx.options.shared import READ_OPTIONS
from fuzzytx.options.table_commands import MFAD
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.training_data import ColumnRoles, select_candidate_columns
from fuzzytx.result.result import Result
from fuzzytx.streaming.cluster import connect_to_cluster
from fuzzytx.streaming.fit_boosted import fit_boosted_model
from fuzzytx.streaming.fit_grid import fit_grid_model
from fuzzytx.tabular.fit_options import FitOptions
lazy from fuzzytx.streaming.update import update_model


@implement_command(MFAD)
def mfad(
    paths: StrPath | Sequence[StrPath],
    target: str | None = None,
    *,
    inputs: ColumnNames = None,
    ignore: ColumnNames = None,
    categorical: ColumnNames = None,
    text: ColumnNames = None,
    weight: str | None = None,
    positive: Label | None = None,
    method: str = "exact",
    max_order: int | None = None,
    nodes: NodeCounts = None,
    basis: Basis | None = None,
    degree: int | None = None,
    subsets: int | None = None,
    alpha: float | None = None,
    folds: int | None = None,
    min_score: float | None = None,
    min_auc: float | None = None,
    update: Model | StrPath | None = None,
    all_new: bool = False,
    force: bool = False,
    scheduler: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    **reading: Any,
) -> Result:
    """Fit one grid, or the default table model, to files, globs or directories, a block at a time.

    With `update`, a model or its path, return that model with the files' rows added; nothing is saved until its `save`
    is called. If the rows are rejected, `ok` is false and the model is unchanged. An option that starts with a method's
    name is for that method only.

    Args:
        paths: Files, globs or directories, or "-" for standard input.
        **reading: The reader's options, as for `read_table`: `sep`, `decimal`, `na` and the others.
    """
    keywords = locals()
    if target is None and update is None:
        raise UsageError(f"`mfad` requires {format_option('target')}, or a model in {format_option('update')}.")
    read_option_names = [option.name for option in READ_OPTIONS]
    for name in reading:
        if name not in read_option_names:
            raise UsageError(f"`mfad` has no option {name!r}.", suggest_choice(name, [*keywords, *read_option_names]))
    files = list_dataset_files(paths, ReadOptions(**reading))
    if scheduler:
        _check_regular_files(files)
    roles = build_from_options(ColumnRoles, keywords | {"target": "" if target is None else target})
    options = build_from_options(FitOptions, keywords)
    with connect_to_cluster(scheduler) as workers:
        if workers:
            for file in files:
                file.make_path_absolute()
        if update is not None:
            return update_model(
                update, files, roles, workers, all_new=all_new, force=force, min_score=min_score, seed=seed
            )
        roles, candidates = _resolve_columns(files, roles)
        if method == "boosted":
            return fit_boosted_model(files, roles, sorted(candidates, key=names.to_natural_sort_key), workers, options)
        return fit_grid_model(files, roles, candidates, workers, options, subsets)


def _check_regular_files(files: Sequence[DatasetFile]) -> None:
    """Reject standard input and pipes, which have no fingerprint, and which a worker could not open."""
    for file in files:
        if not file.compute_fingerprints()[0]:
            file.open_reader()  # A missing file raises its own error.
            raise UsageError(
                "workers cannot read standard input or a pipe.", "save the table where the workers can read it."
            )


def _resolve_columns(files: Sequence[DatasetFile], roles: ColumnRoles) -> tuple[ColumnRoles, list[str]]:
    """Return `roles` with the target and the weight as the files spell them, and the columns that may be inputs."""
    available = files[0].get_column_names()
    target_name = names.match_column(roles.target, available)
    weight_columns = names.match_columns(roles.weight and [roles.weight], available)
    # pandas saves an index only in those files where it does not count from zero.
    index_columns = getattr(files[0].open_reader().format, "row_labels", ())
    reserved = [target_name, *weight_columns, *index_columns]
    candidates = select_candidate_columns(available, roles.inputs, roles.ignore, reserved)
    candidates = [name for name in candidates if name not in weight_columns]
    if target_name in weight_columns:
        raise UsageError(f"{target_name!r} is the target, so it cannot be the weight too.")
    if target_name in candidates or not candidates:
        raise UsageError(f"`mfad` needs inputs other than the target {target_name!r}.")
    for file in files:
        file.select_columns([*candidates, *weight_columns, target_name], {})  # Raises if the file lacks one.
    return dataclasses.replace(roles, target=target_name, weight=next(iter(weight_columns), None)), candidates
