"""The types of a related table's columns, inferred from chosen rows across all of its files.

`TableReader` infers them from every row of one file, where a row after the cutoff could change a column's type.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fuzzytx.events import log_warning
from fuzzytx.exceptions import FileError, FuzzytxError
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.notices import build_column_notices
from fuzzytx.io.parsing.parser import CellParser
from fuzzytx.io.parsing.statistics import ColumnParseSpec, ColumnType, ParseStatistics
from fuzzytx.io.parsing.type_inference import TypeInferrer
from fuzzytx.io.parsing.unit_inference import check_same_unit
from fuzzytx.related.sources import RawBlock, RelatedSource

# As in the reader: the rows that the initial specs come from, and a limit in case the specs do not converge.
_INITIAL_ROW_COUNT = 1000
_MAX_PASS_COUNT = 4


class BlockParser:
    """Parses some columns of a source's blocks.

    Args:
        source: The table.
        column_types: The required type of each column to parse, or None to infer it.
        training_metadata: How the table was written in training, by the names in `column_types`.

    Attributes:
        specs: The spec of each column. It is final after `run_passes`.
        statistics: The statistics of the blocks that the current pass has parsed.
    """

    def __init__(
        self,
        source: RelatedSource,
        column_types: Mapping[str, ColumnType | None],
        training_metadata: ParsingMetadata | None = None,
    ) -> None:
        self._source = source
        self._column_names = list(column_types)
        self.specs: dict[str, ColumnParseSpec] = {}
        self.statistics: dict[str, ParseStatistics] = defaultdict(ParseStatistics)
        metadata = (training_metadata or ParsingMetadata()).exclude_applied(source.applied_metadata)
        for name in metadata.units.keys() & column_types.keys():
            check_same_unit(name, metadata.units[name], source.applied_metadata.units.get(name))
        options = dataclasses.replace(source.options, na=list(dict.fromkeys([*metadata.na, *source.options.na])))
        declared = source.metadata
        known_formats = ParsingMetadata(date_formats=declared.date_formats) | metadata
        self._parser = CellParser(options, declared.decimal_mark, known_formats)
        self._inferrer = TypeInferrer(
            options=options,
            sampled_mark=declared.decimal_mark,
            is_point_ambiguous=declared.is_point_ambiguous,
            declared_types=declared.declared_types,
            declared_date_formats=declared.date_formats,
            forced_types={name: column_type for name, column_type in column_types.items() if column_type},
            training_metadata=metadata,
        )

    def parse_block(self, block: RawBlock) -> dict[str, Any]:
        """Return the parsed Arrow array of each column, and add the block to `statistics`."""
        columns = {}
        for name, spec in self.specs.items():
            columns[name], statistics = self._parser.parse_cells(
                block.cells[name], spec, lambda index: int(block.row_indices[index]) + 1
            )
            self.statistics[name].merge(statistics)
        return columns

    def run_passes[Output](self, blocks: Iterable[RawBlock], run_pass: Callable[[], Output]) -> Output:
        """Call `run_pass`, which parses every block once, until the specs agree with the statistics of all rows.

        Only the first of `blocks` is read here.
        """
        initial_statistics = {name: ParseStatistics() for name in self._column_names}
        for block in itertools.islice(blocks, 1):
            for name in self._column_names:
                cells = block.cells[name][:_INITIAL_ROW_COUNT]
                initial_statistics[name] = self._parser.parse_cells(cells, ColumnParseSpec("text"))[1]
        next_specs = self._inferrer.infer_initial_specs(initial_statistics)
        for _ in range(_MAX_PASS_COUNT):
            self.specs = next_specs
            self.statistics = {name: ParseStatistics() for name in self._column_names}
            output = run_pass()
            try:
                next_specs = self._inferrer.infer_final_specs(self.statistics)
            except FileError:
                raise
            except FuzzytxError as error:
                raise self._source.make_error(error.message, error.hint) from error
            if next_specs == self.specs:
                break
        return output

    def iter_parsed(self, blocks: Iterable[RawBlock]) -> Iterator[dict[str, Any]]:
        """Yield `parse_block` of each of `blocks`."""
        return map(self.parse_block, blocks)

    def build_metadata(self) -> ParsingMetadata:
        """Return the parsing decisions for a model to store."""
        encodings = {name: text for name, text in self._source.metadata.time_encodings.items() if name in self.specs}
        inferred_metadata = self._inferrer.build_metadata(self.specs, self.statistics)
        return self._source.applied_metadata | inferred_metadata | ParsingMetadata(time_encodings=encodings)

    def log_notices(self, column_names: Sequence[str]) -> None:
        """Log what parsing found doubtful in `column_names`."""
        specs = {name: self.specs[name] for name in column_names}
        for name, notice in build_column_notices(self._inferrer, specs, self.statistics, "data row").items():
            log_warning(f"{self._source.label}: column {name!r}: {notice}.")
