"""The options that override the reader's format detection."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option

_SEPARATOR_ALIASES = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """Validated overrides for what the reader would otherwise infer, or reject as ambiguous.

    The fields are the keywords of `read_table`, which documents them. After construction, `sep` is a single character
    or None, and `na` is a tuple of stripped strings.
    """

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    na: Sequence[str] = ()
    no_header: bool = False
    sheet: str | None = None
    header_row: int | None = None
    keep_rows: bool = False

    def __post_init__(self) -> None:
        if self.sep is not None:
            separator = _SEPARATOR_ALIASES.get(self.sep.lower(), self.sep)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise UsageError(
                    f"{format_option('sep')} must be `tab`, `space` or one ASCII character "
                    f"other than a quote or a line break; got {self.sep!r}."
                )
            object.__setattr__(self, "sep", separator)
        if self.header_row is not None and self.header_row < 1:
            raise UsageError(f"{format_option('header_row')} must be a line number, at least 1; got {self.header_row}.")
        if self.header_row is not None and self.no_header:
            raise UsageError(
                f"{format_option('header_row')} cannot be combined with {format_option('no_header', True)}."
            )
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{format_option('decimal')} must be '.' or ','; got {self.decimal!r}.")
        if self.date_format is not None and "%" not in self.date_format:
            raise UsageError(
                f"{format_option('date_format')} must be a strptime format such as %d/%m/%Y; got {self.date_format!r}."
            )
        try:
            # `encode` also rejects the codecs that are not text encodings, such as base64.
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise UsageError(
                f"{format_option('encoding')} must be a known text encoding; got {self.encoding!r}.",
                "try utf-8, utf-16 or cp1252.",
            ) from None
        na_markers = [self.na] if isinstance(self.na, str | int | float) else self.na
        object.__setattr__(self, "na", tuple(str(marker).strip() for marker in na_markers))
