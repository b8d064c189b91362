"""Checks that a database can tell a query's column names apart. It would otherwise read or rename one silently."""

from collections.abc import Iterable, Sequence

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.sql.dialects import Dialect


def check_distinct_names(used_names: Iterable[str], all_names: Sequence[str], dialect: Dialect) -> None:
    """Raise if the database takes one of `used_names` for a different one of `all_names`."""
    names_by_identifier: dict[str, set[str]] = {}
    for name in all_names:
        names_by_identifier.setdefault(_normalize_name(name, dialect), set()).add(name)
    for name in used_names:
        if conflicts := names_by_identifier[_normalize_name(name, dialect)] - {name}:
            subject = f"the column names {name!r} and {min(conflicts)!r}"
            if dialect.has_case_sensitive_identifiers:
                raise UsageError(
                    f"{subject} are equal in their first {dialect.max_identifier_bytes} bytes, "
                    "which is all that the database keeps.",
                    "shorten them and train again.",
                )
            raise UsageError(
                f"{subject} differ only in case, which DuckDB and SQLite ignore.",
                f"rename the column or class and train again, or use {format_option('dialect', 'postgres')}.",
            )


def check_name_lengths(names: Iterable[str], dialect: Dialect) -> None:
    """Raise if the database would truncate one of the output columns' `names`."""
    for name in names:
        byte_count = len(name.encode())
        if dialect.max_identifier_bytes is not None and byte_count > dialect.max_identifier_bytes:
            raise UsageError(
                f"an output column's name must have at most {dialect.max_identifier_bytes} bytes in this database; "
                f"got {name!r}, which has {byte_count}.",
                "shorten the class label and train again.",
            )


def _normalize_name(name: str, dialect: Dialect) -> str:
    """Return the identifier that the database resolves `name` to."""
    encoded = name.encode()[: dialect.max_identifier_bytes]
    return (encoded if dialect.has_case_sensitive_identifiers else encoded.lower()).decode(errors="ignore")
