"""SQL text: quoted identifiers, literals, and a builder that arranges dependent expressions in CTEs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fuzzytx.core.arrays import IntArray
from fuzzytx.sql.dialects import Dialect

_ALIAS_PATTERN = re.compile(r"\bfx_v\d+\b")
_QUOTED_PATTERN = re.compile(r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+\"""")
# Up to this many keys, a lookup is a CASE expression. For more, a join is faster.
_MAX_CASE_BRANCH_COUNT = 100
# A flat sum parses to a tree as deep as it is long, and databases limit that depth.
_MAX_FLAT_SUM_LENGTH = 50


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted identifier, without NUL characters."""
    return '"' + name.replace('"', '""').replace("\0", "") + '"'


def format_literal(value: object) -> str:
    """Return `value` as a literal. A float always gets an exponent, without which DuckDB types it as DECIMAL."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "") + "'"
    if isinstance(value, float):
        text = repr(float(value))
        if "e" not in text:
            text += "e0"
        return f"({text})" if text.startswith("-") else text
    return str(value).upper()


def format_values_clause(rows: Sequence[Sequence[object]]) -> str:
    """Return `rows` as a VALUES clause."""
    return "VALUES " + ",\n".join(f"({', '.join(map(format_literal, row))})" for row in rows)


def format_sum(terms: Sequence[str]) -> str:
    """Return the parenthesized sum of `terms`. A long one is split into a balanced tree."""
    if len(terms) <= _MAX_FLAT_SUM_LENGTH:
        return f"({' + '.join(terms)})"
    middle = len(terms) // 2
    return f"({format_sum(terms[:middle])} + {format_sum(terms[middle:])})"


def select_by_index(index: str, choices: Sequence[str], first_index: int = 0) -> str:
    """Return SQL for `choices[index - first_index]`, as a binary search in nested CASE expressions."""
    if len(choices) == 1:
        return choices[0]
    middle = len(choices) // 2
    lower = select_by_index(index, choices[:middle], first_index)
    upper = select_by_index(index, choices[middle:], first_index + middle)
    return f"CASE WHEN {index} < {first_index + middle} THEN {lower} ELSE {upper} END"


def pack_integers(integers: IntArray, width: int) -> str:
    """Concatenate `integers` into one string, each zero-padded to `width` characters."""
    return (f"%0{width}d" * integers.size) % tuple(integers.ravel().tolist())


class _ExpressionNode(NamedTuple):
    """An expression, and the index of the first CTE in which all its dependencies are available."""

    depth: int
    expression: str


class ExpressionGraph:
    """Named per-row expressions that may refer to each other. Each is computed once, in the earliest possible CTE."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._nodes: dict[str, _ExpressionNode] = {}
        self._lookup_ctes: dict[str, str] = {}
        self._lookup_joins = ""

    def add_expression(self, expression: str) -> str:
        """Register `expression` and return its alias. It may use source columns or earlier aliases, but not both."""
        alias = f"fx_v{len(self._nodes)}"
        depth = 1 + max((self._nodes[dependency].depth for dependency in _find_aliases([expression])), default=-1)
        self._nodes[alias] = _ExpressionNode(depth, expression)
        return alias

    def add_lookup(self, key: str, codes: Mapping[str, int] | Mapping[float, int]) -> str:
        """Return SQL for the entry of `codes` at the expression `key`, or NULL. It is valid only in the outputs."""
        if len(codes) <= _MAX_CASE_BRANCH_COUNT:
            branches = "".join(f"\n    WHEN {format_literal(text)} THEN {code}" for text, code in codes.items())
            return f"CASE {key}{branches} END"
        table = f"fx_codes{len(self._lookup_ctes)}"
        self._lookup_ctes[f"{table}(spelling, code) AS MATERIALIZED"] = format_values_clause(list(codes.items()))
        self._lookup_joins += f"\nLEFT JOIN {table} ON {table}.spelling = {key}"
        return f"{table}.code"

    def build_ctes(self, source: str, outputs: Mapping[str, str], output_name: str) -> dict[str, str]:
        """Return the CTEs from the table `source` to `output_name`, whose columns are `outputs` by alias.

        They are built backward from the outputs, so that each selects only the aliases that later ones need.
        """
        live_aliases = _find_aliases([*outputs.values(), self._lookup_joins])
        columns = [f"{expression} AS {alias}" for alias, expression in outputs.items()]
        queries: list[str] = []
        for depth in range(max(node.depth for node in self._nodes.values()), -1, -1):
            joins = "" if queries else self._lookup_joins
            queries.append("SELECT " + ",\n  ".join(columns) + f"\nFROM fx_step{depth}{joins}")
            live_nodes = {alias: node for alias, node in self._nodes.items() if alias in live_aliases}
            definitions = {alias: node.expression for alias, node in live_nodes.items() if node.depth == depth}
            columns = [f"{definitions[alias]} AS {alias}" if alias in definitions else alias for alias in live_nodes]
            live_aliases = (live_aliases - definitions.keys()) | _find_aliases(definitions.values())
        queries.append("SELECT " + ",\n  ".join(columns) + f"\nFROM {source}")
        names = [*(f"fx_step{depth}" for depth in range(len(queries) - 1)), output_name]
        fence = self.dialect.optimization_fence
        return self._lookup_ctes | {
            f"{name} AS": query + fence for name, query in zip(names, reversed(queries), strict=True)
        }


def _find_aliases(expressions: Iterable[str]) -> set[str]:
    """Return the aliases that `expressions` refer to, ignoring string literals and quoted identifiers."""
    return {
        alias for expression in expressions for alias in _ALIAS_PATTERN.findall(_QUOTED_PATTERN.sub("", expression))
    }
