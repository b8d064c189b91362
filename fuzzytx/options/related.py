"""The options that join related tables to the main one, for `dependency`, `classify`, `rules` and `predict`."""

import datetime
import os
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any

from fuzzytx.options.option import ColumnNames, Option
from fuzzytx.options.shared import require_option

type RelatedTables = Mapping[str, Any] | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
"""A DataFrame, a path or a list of paths for each name; or only paths, whose stems are the names."""
type AsOf = str | datetime.date | float | None

LATEST = "latest"
"""The value of `as_of` that puts the cutoff just after the last related row."""

RELATED = Option(
    "related",
    "texts",
    "Columns",
    "FILE",
    "A table with any number of rows for each row of the main one: a file, glob or directory. "
    "Its name is the file's stem, or NAME in NAME=FILE.",
)
_KEY = Option("key", "texts", "Columns", "COL", "The column that joins the related tables, or MAIN=RELATED.")
AS_OF = Option(
    "as_of",
    "text",
    "Columns",
    "WHEN",
    "Only related rows before this time count: a column of the main table, a date, a number, or latest.",
)
_RELATED_TIME = Option(
    "related_time",
    "texts",
    "Columns",
    "A,B",
    "The event times, looked up in each related table; dates or numbers. Default: a table's only date column.",
)
_FEATURES = Option("features", "path", "Output", "FILE", "Write the aggregates, a row for each row of the main table.")

TRAINING_OPTIONS = (
    replace(RELATED, requires=("target",)),
    *require_option("related", _KEY, AS_OF, _RELATED_TIME, _FEATURES),
)
PREDICTION_AS_OF = replace(AS_OF, help=f"{AS_OF.help} Default: the column of training, or else latest.")
PREDICTION_OPTIONS = (
    RELATED,
    replace(
        _KEY,
        help="The column that joins the related tables and the outcomes, or MAIN=RELATED. Default: as in training.",
        requires=("related", "outcomes"),
    ),
    *require_option(
        "related",
        PREDICTION_AS_OF,
        replace(_RELATED_TIME, help="The event times, looked up in each related table. Default: as in training."),
        _FEATURES,
    ),
)


@dataclass(frozen=True, kw_only=True)
class RelatedOptions:
    """The options of the same names."""

    related: RelatedTables = None
    key: ColumnNames = None
    as_of: AsOf = None
    related_time: ColumnNames = None
    features: str | os.PathLike[str] | bool | None = None

    @property
    def has_tables(self) -> bool:
        """Whether `related` is set."""
        return RELATED.is_set(self.related)
