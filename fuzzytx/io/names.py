"""Column names: deduplication, sorting, and matching that ignores case, whitespace and Unicode form."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.messages import format_list, suggest_choice

# Larger than the column limit, so that matching against the widest table does not evict its own entries.
_NAME_CACHE_SIZE = 1 << 16


def deduplicate_names(raw_names: Iterable[str], notices: list[str]) -> list[str]:
    """Return unique names: an empty name becomes c1, c2, ... by position, and a duplicate gets _2, _3, ...

    A message for each renamed duplicate is appended to `notices`.
    """
    base_names = [name or f"c{position}" for position, name in enumerate(raw_names, 1)]
    reserved_names = set(base_names)
    unique_names: dict[str, None] = {}
    for name in base_names:
        candidate = name
        suffix = 1
        while candidate in unique_names or (suffix > 1 and candidate in reserved_names):
            suffix += 1
            candidate = f"{name}_{suffix}"
        if suffix > 1:
            notices.append(f"another column is named {name!r} too, so the later one is {candidate!r}.")
        unique_names[candidate] = None
    return list(unique_names)


def match_column(requested: object, column_names: Sequence[str]) -> str:
    """Return the column that matches `requested`, as `find_column` does, or raise FuzzytxError with a suggestion."""
    name = find_column(requested, column_names)
    if name is None:
        raise FuzzytxError(f"there is no column {str(requested)!r}.", suggest_choice(str(requested), column_names))
    return name


def find_column(requested: object, column_names: Sequence[str]) -> str | None:
    """Return the column that equals `requested`, exactly or else after normalization, or None.

    Raises:
        FuzzytxError: No column matches exactly, and several match after normalization.
    """
    if str(requested) in column_names:
        return str(requested)
    key = _normalize_name(str(requested))
    matches = [name for name in column_names if _normalize_name(name) == key]
    if len(matches) > 1:
        raise FuzzytxError(
            f"{requested!r} is ambiguous: it matches the columns {format_list(map(repr, matches))}.",
            "pass the exact name.",
        )
    return matches[0] if matches else None


def match_columns(requested: str | Iterable[object] | None, column_names: Sequence[str]) -> list[str]:
    """Return the distinct columns that match `requested`, in order.

    An entry may be a comma-separated list. The longest run of its parts that names a column is matched first, so that
    names may contain commas.
    """
    if requested is None:
        return []
    matches = []
    for entry in [requested] if isinstance(requested, str) else requested:
        parts = str(entry).split(",")
        while parts:
            part_count = next(
                (count for count in range(len(parts), 1, -1) if find_column(",".join(parts[:count]), column_names)), 1
            )
            matches.append(match_column(",".join(parts[:part_count]), column_names))
            del parts[:part_count]
    return list(dict.fromkeys(matches))


@functools.lru_cache(maxsize=_NAME_CACHE_SIZE)
def _normalize_name(name: str) -> str:
    # NumPy writes its header as a comment, so a # before the first name may or may not be part of it.
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removeprefix("# ")


def prefix_conflicting_names(new_names: Sequence[str], existing_names: Sequence[str]) -> list[str]:
    """Return `new_names`, each prefixed with `fuzzytx_` until it matches none of `existing_names`, ignoring case."""
    reserved_names = {name.casefold() for name in existing_names}
    prefixed_names = []
    for name in new_names:
        while name.casefold() in reserved_names:
            name = f"fuzzytx_{name}"
        prefixed_names.append(name)
    return prefixed_names


def to_natural_sort_key(name: str) -> list[object]:
    """Return a case-insensitive sort key that orders x2 before x10."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", name.casefold())]
