"""Formatting of the lists, counts and option names in errors, notices and reports."""

import difflib
import re
from collections.abc import Callable, Iterable

type OptionFormatter = Callable[[str, object], str]


def format_keyword(keyword: str, value: object = None) -> str:
    """Spell an option as a Python caller writes it: `max_order`, `ignore=...` or `method='grid'`."""
    if value is None:
        return keyword
    return f"{keyword}={'...' if value is ... else repr(value)}"


_option_formatter: OptionFormatter = format_keyword


def get_option_formatter() -> OptionFormatter:
    """Return the function that `format_option` calls."""
    return _option_formatter


def set_option_formatter(formatter: OptionFormatter) -> None:
    """Spell every option in this process with `formatter`. The command line installs one that spells flags."""
    global _option_formatter
    _option_formatter = formatter


def format_option(keyword: str, value: object = None) -> str:
    """Spell an option for the interface in use: a keyword in Python, and a flag on the command line.

    Call it when the message is built, never at import time.

    Args:
        keyword: The option's Python name.
        value: A value to show with it; True for a switch; `...` in a hint that asks the user to supply one.
    """
    return _option_formatter(keyword, value)


def expand_option_names(template: str, formatter: OptionFormatter = format_option) -> str:
    """Replace each `{keyword}` and `{keyword=value}` in `template`, a text that is fixed at import time."""
    return re.sub(r"\{(\w+)(?:=(\w+))?\}", lambda match: formatter(match[1], match[2]), template)


def format_list(names: Iterable[object], max_count: int = 8) -> str:
    """Join `names` with commas. Those after the first `max_count` are only counted."""
    texts = [str(name) for name in names]
    remainder = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + remainder


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun: `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 or noun.endswith('s') else 's'}"


def suggest_choice(name: str, choices: Iterable[str]) -> str:
    """Return a hint with the choice closest to a misspelled `name`, or with all the `choices` if none is close."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(name.lower(), choices_by_lowercase, n=1):
        return f"did you mean {choices_by_lowercase[matches[0]]!r}?"
    return f"choose from {format_list(choices_by_lowercase.values(), 20)}."


def format_install_hint(extra: str) -> str:
    """Return the hint for an optional dependency that the packaging extra `extra` installs."""
    return f'install the extra: pip install ".[{extra}]" in the fuzzytx source directory.'
