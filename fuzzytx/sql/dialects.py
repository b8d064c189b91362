"""The SQL fragments that differ between the supported databases."""

from typing import NamedTuple

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option, suggest_choice


class Dialect(NamedTuple):
    """A database's fragments. Templates are for `str.format`. The defaults work in both DuckDB and SQLite."""

    optimization_fence: str = "\nLIMIT 9223372036854775807"
    """Ends a CTE, so that the optimizer does not inline its expressions into every use."""
    is_text_template: str = "(typeof({0}) IN ('text', 'VARCHAR') OR typeof({0}) LIKE 'ENUM%')"
    """Whether the value {0} has a text or enumerated type."""
    is_integer_template: str = "typeof({0}) IN ('integer', 'BIGINT')"
    """Whether the value {0} is a 64-bit integer."""
    is_double_template: str = "typeof({0}) IN ('real', 'DOUBLE')"
    """Whether the value {0} is a 64-bit floating-point number."""
    is_non_ascii_template: str = "length(hex({0})) > 2 * length({0})"
    """Whether the text {0} has a character of several bytes."""
    is_clock_template: str = (
        "(typeof({0}) IN ('INTERVAL', 'TIME') "
        "AND CAST({0} AS TEXT) NOT LIKE '%month%' AND CAST({0} AS TEXT) NOT LIKE '%year%')"
    )
    """Whether the value {0} is a duration of fixed length that must be parsed from its text, for lack of a cast."""
    to_text_template: str = 'CAST({0} AS TEXT) COLLATE "binary"'
    """The value {0} as text that compares bytewise, whatever the column's collation. Dates are in ISO 8601."""
    to_double_template: str = "CAST({0} AS DOUBLE)"
    """The value {0}, of any type but text, as a double."""
    to_decimal_text_template: str = "CAST({0} AS TEXT)"
    """The number {0} in decimal digits, which unlike a double are exact for a long integer."""
    find_substring_template: str = "instr({0}, {1})"
    """The 1-based position of {1} in {0}, or 0 if it does not occur."""
    normalize_template: str | None = "nfc_normalize({0})"
    """The text {0} in NFC. None if the database cannot tokenize text. SQLite cannot run the default."""
    has_arrays: bool = False
    """Whether components are looked up in a constant array. Otherwise they are joined from a table."""
    has_case_sensitive_identifiers: bool = False
    """Whether quoted identifiers that differ only in the case of ASCII letters are distinct."""
    max_identifier_bytes: int | None = None
    """The length in UTF-8 to which identifiers are truncated, if any."""


def _build_postgres_type_test(*type_names: str) -> str:
    """Return a template for whether the value {0} has one of `type_names`. `coalesce` resolves a domain to its base."""
    types = ", ".join(f"CAST('{name}' AS REGTYPE)" for name in type_names)
    return f"pg_typeof(coalesce({{0}}, NULL)) IN ({types})"


# PostgreSQL type-checks every cast before it reads a row, and only a cast through text exists for all types.
# The text of money and of intervals depends on the session's settings, so it is cast back before it is used.
_POSTGRES_DECIMAL_TEXT = (
    f"CASE WHEN {_build_postgres_type_test('money')} "
    "THEN CAST(CAST(CAST(CAST({0} AS TEXT) AS MONEY) AS NUMERIC) AS TEXT) "
    f"WHEN {_build_postgres_type_test('interval', 'time')} "
    "THEN CAST(extract(epoch FROM CAST(CAST({0} AS TEXT) AS INTERVAL)) AS TEXT) "
    "ELSE CAST({0} AS TEXT) END"
)

DIALECTS = {
    "duckdb": Dialect(optimization_fence=""),
    "sqlite": Dialect(normalize_template=None),
    "postgres": Dialect(
        optimization_fence="\nOFFSET 0",
        # The categories of strings and of enumerations, which include extensions' types and domains.
        is_text_template=(
            "(CAST(pg_typeof({0}) AS OID) IN (SELECT oid FROM pg_catalog.pg_type WHERE typcategory IN ('S', 'E')))"
        ),
        is_integer_template=_build_postgres_type_test("bigint"),
        is_double_template=_build_postgres_type_test("double precision"),
        is_non_ascii_template="octet_length({0}) > length({0})",
        is_clock_template="FALSE",
        # A cast follows DateStyle, but JSON is always in ISO 8601.
        to_text_template=(
            f"CASE WHEN {_build_postgres_type_test('date', 'timestamp', 'timestamptz')} "
            "THEN replace(to_json({0}) #>> '{{}}', 'T', ' ') ELSE CAST({0} AS TEXT) END "
            'COLLATE "C"'
        ),
        to_double_template=(
            "CASE CAST({0} AS TEXT) WHEN 'true' THEN 1 WHEN 'false' THEN 0 "
            f"ELSE CAST({_POSTGRES_DECIMAL_TEXT} AS DOUBLE PRECISION) END"
        ),
        to_decimal_text_template=_POSTGRES_DECIMAL_TEXT,
        find_substring_template="strpos({0}, {1})",
        normalize_template="normalize({0}, NFC)",
        has_arrays=True,
        has_case_sensitive_identifiers=True,
        max_identifier_bytes=63,
    ),
}


def get_dialect(name: str | None) -> Dialect:
    """Return the dialect of the database `name`, or for None the one that DuckDB and SQLite share."""
    if name is None:
        return Dialect()
    if name not in DIALECTS:
        raise UsageError(
            f"{format_option('dialect')} must be a supported database; got {name!r}.", suggest_choice(name, DIALECTS)
        )
    return DIALECTS[name]
