"""Turning the bytes of users' files into text."""

import codecs
import json

LEGACY = "cp1252"
_ANY_BYTES = "latin-1"
_NOT_ASCII = bytes(range(0x80, 0x100))


def encoding_of(sample: bytes, legacy: str | None = None) -> str:
    """One of Unicode's encodings, or else `legacy`. The sample must not end within a UTF-8 character."""
    from bs4.dammit import UnicodeDammit

    unicode, legacy = json.detect_encoding(sample), legacy or LEGACY
    if unicode != "utf-8" or not sample:
        return unicode
    # Tried in order. The last keeps the library from guessing by statistics, which misjudges small files.
    found = UnicodeDammit(sample, [unicode, legacy, _ANY_BYTES]).original_encoding
    return unicode if found == unicode else legacy


def decode(data: bytes, legacy: str | None = None, *, is_cut: bool = False) -> str | None:
    """For showing. None for binary data. `is_cut` says that these are only the first bytes of a file."""
    encoding = encoding_of(data.rstrip(_NOT_ASCII) if is_cut else data, legacy)
    text = codecs.getincrementaldecoder(encoding)("backslashreplace").decode(data, final=not is_cut)
    return None if "\0" in text else text
