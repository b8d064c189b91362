"""The resolution of the options `key` and `related_time`, and the checks that a related table's keys match."""

from collections.abc import Mapping, Sequence

from scipy.special import bdtr

from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.io import names
from fuzzytx.messages import format_list, format_option
from fuzzytx.options.option import ColumnNames, to_list
from fuzzytx.related.history import History
from fuzzytx.related.sources import RelatedSource

# One side may well match little: few customers have complaints, and a sample of customers has few of all the orders.
# If both sides match less than the first share, the keys are taken to differ, and below the second they may.
_MIN_MATCHED_SHARE = 1 / 3
_MIN_UNSUSPECTED_SHARE = 1 / 2
# A few rows to predict may lack related rows by chance, so their shortfall must be at least this improbable.
_MAX_SHORTFALL_PROBABILITY = 1e-3


def parse_key(key: ColumnNames, main_columns: Sequence[str]) -> tuple[str, list[str]]:
    """Return the main table's key column, and the names to look for in each related table."""
    pairs = []
    for entry in map(str, to_list(key)):
        main_name, separator, related_name = entry.partition("=")
        is_pair = separator and not names.find_column(entry, main_columns)
        pairs.append((main_name, related_name) if is_pair else (entry, entry))
    main_names = names.match_columns([main_name for main_name, _ in pairs], main_columns)
    if len(main_names) > 1:
        raise UsageError(
            f"{format_option('key')} must name one column of the main table; got {format_list(map(repr, main_names))}.",
            "combine them into one column in every table.",
        )
    return main_names[0], [related_name for _, related_name in pairs]


def match_related_key(source: RelatedSource, related_names: Sequence[str], main_name: str) -> str:
    """Return the first of `related_names` that the table has, or else the column named as the main table's key."""
    column_names = source.metadata.column_names
    for name in [*related_names, *([main_name] if len(related_names) > 1 else [])]:
        if match := names.find_column(name, column_names):
            return match
    raise source.make_error(
        f"there is no key column {related_names[0]!r}; it has {format_list(column_names)}.",
        f"name its key with {format_option('key', f'{main_name}=COLUMN')}.",
    )


def list_time_names(related_time: ColumnNames, sources: Mapping[str, RelatedSource]) -> list[str]:
    """Return the names in the option `related_time`, each of which must be a column of some related table."""
    column_names = list(dict.fromkeys(name for source in sources.values() for name in source.metadata.column_names))
    time_names = []
    for entry in map(str, to_list(related_time)):
        for name in [entry] if entry in column_names else entry.split(","):
            if not any(names.find_column(name, source.metadata.column_names) for source in sources.values()):
                raise UsageError(
                    f"{format_option('related_time')} names {name!r}, which no related table has.",
                    f"choose from {format_list(column_names, 20)}.",
                )
            time_names.append(name)
    return time_names


def check_key_matches(history: History, training_coverage: float | None = None) -> None:
    """Raise if the keys mostly do not match. In prediction, they must also match far less than `training_coverage`."""
    counts = history.counts
    entity_count = history.keys.entity_count
    matched_entity_count = int(counts.is_matched.sum())
    related_share = counts.matched_count / counts.keyed_count if counts.keyed_count else 1.0
    main_share = matched_entity_count / max(1, entity_count)
    if max(related_share, main_share) >= _MIN_UNSUSPECTED_SHARE:
        return
    if training_coverage is not None:
        min_expected_share = training_coverage * _MIN_UNSUSPECTED_SHARE
        if bdtr(matched_entity_count, entity_count, min_expected_share) > _MAX_SHORTFALL_PROBABILITY:
            return
    source = history.table.source
    message = (
        f"the keys mostly do not match: {related_share:.0%} of its rows have a key of the main table, and "
        f"{main_share:.0%} of those keys have a row. It has {counts.unmatched_example!r} in {history.table.key!r}, "
        f"where {history.keys.column_name!r} has {history.keys.get_example()!r}."
    )
    if max(related_share, main_share) < _MIN_MATCHED_SHARE:
        raise source.make_error(
            message, f"check {format_option('key')}; if it is right, keep only the related rows of these entities."
        )
    log_warning(f"{source.label}: {message}")
