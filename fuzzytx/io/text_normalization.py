"""The normalization of padding and Unicode form that categories and series keys share."""

import unicodedata


def normalize_text(text: str) -> str:
    """Return `text` in NFC, without surrounding whitespace, and with ASCII forms of wide characters and spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", "".join(map(normalize_width, text))).strip("\u200b\ufeff")
    return text.strip(" \t\r\n\0")


def normalize_width(character: str) -> str:
    """Return the normal form of a full-width or half-width `character` or of a space, and any other unchanged."""
    # NFKC is limited to these, since it also turns superscripts and fractions into digits.
    is_variant = "\uff01" <= character <= "\uffee" or character.isspace()
    return unicodedata.normalize("NFKC", character) if is_variant else character
