"""The options that supply exogenous information, and the reader for the tables that they name."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import frames, names
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.reader import TableReader
from fuzzytx.messages import format_option
from fuzzytx.options.option import ColumnNames
from fuzzytx.preprocessing import training_data
from fuzzytx.timeseries.regular_series import RegularSeries

TableSource = pd.DataFrame | StrPath

_MAIN_TABLE_OPTIONS = ("date_format", "decimal", "encoding", "header_row", "sheet")
_PLAIN_FILE_HINT = "save it as a CSV file in UTF-8, with one header row, dates such as 2024-03-31 and decimal points."


@dataclass(frozen=True)
class ExogenousOptions:
    """Information about the series besides their values. The first five fields are the public keywords.

    Attributes:
        known: The covariates: columns whose future values are known.
        future: A table of the covariates' future values.
        holidays: The ISO 3166 code of the region whose public holidays apply.
        events: A table of named dates.
        exclude: The time ranges to treat as missing, each written FROM..TO.
        use_exogenous_features: Whether the method can use exogenous features at all.
        measure_key: With several targets, the key column that names the target of each series.
        is_aggregated: Whether several rows may share a time.
    """

    known: ColumnNames = None
    future: TableSource | None = None
    holidays: str | None = None
    events: TableSource | None = None
    exclude: str | Sequence[str] | None = None
    use_exogenous_features: bool = True
    measure_key: str | None = None
    is_aggregated: bool = False


def read_exogenous_table(source: TableSource, series: RegularSeries, is_verbatim: bool = False) -> pd.DataFrame:
    """Return `source` as a table. A file is read with the parsing metadata of `series`.

    Its keys are left as they were typed, and so are all its columns if `is_verbatim`.
    """
    if isinstance(source, str | os.PathLike):
        with replace_reader_hints():
            reader = TableReader(source)
            key_columns = filter(None, (names.find_column(name, reader.column_names) for name in series.keys.columns))
            verbatim_columns = reader.column_names if is_verbatim else key_columns
            source = reader.select_columns(
                None, dict.fromkeys(verbatim_columns, "typed"), series.parsing_metadata
            ).read()
    return frames.insert_index_columns(training_data.validate_table(source))


@contextmanager
def replace_reader_hints() -> Iterator[None]:
    """Replace the hint of an error if it names a reading option, since those apply only to the main table."""
    try:
        yield
    except FuzzytxError as error:
        if any(format_option(name) in (error.hint or "") for name in _MAIN_TABLE_OPTIONS):
            raise FuzzytxError(error.message, _PLAIN_FILE_HINT) from None
        raise
