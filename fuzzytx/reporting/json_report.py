"""A `Result` as strict JSON, with no NaN or infinity, written incrementally."""

import json
from collections.abc import Iterable, Sequence
from typing import IO, Any

from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.io.writer import iter_json_rows
from fuzzytx.result.result import Result


def write_json_report(result: Result, notices: Sequence[str], file: IO[bytes]) -> None:
    """Write the tables, one row per line, and then the summary, which a streamed result has only at its end."""

    def write_text(text: str) -> None:
        file.write(text.encode(errors="replace"))

    def write_table(name: str, batches: Iterable[Any]) -> None:
        write_text(f"\n{_serialize_value(name)}: [")
        separator = "\n"
        for batch in filter(len, batches):
            write_text(separator + ",\n".join(iter_json_rows(batch)))
            separator = ",\n"
        write_text("]")

    write_text(f'{{"command": {_serialize_value(result.command)},\n"tables": {{')
    write_table(next(iter(result.tables)), result.iter_batches())
    # A stream adds its other tables when it ends, so they are listed only now.
    for name, table in list(result.tables.items())[1:]:
        write_text(",")
        write_table(name, [table])
    write_text(
        f'}},\n"headline": {_serialize_value(result.headline)},\n"notices": {_serialize_value(notices)},\n'
        f'"summary": {_serialize_value(result.summary)}}}\n'
    )


def _serialize_value(value: object) -> str:
    return json.dumps(to_json_value(value), ensure_ascii=False, allow_nan=False)
