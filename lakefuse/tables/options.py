"""What a user has declared about a table, in a repo's settings or with flags."""

import codecs
from typing import Literal

from msgspec import Struct, structs

from lakefuse.errors import InvalidValue

_TAB_SPELLINGS = ("\\t", "tab")


class ReadOptions(Struct, frozen=True):
    """Whatever is None is worked out from the file."""

    encoding: str | None = None
    """Of a file that is in none of Unicode's encodings."""
    delimiter: str | None = None
    quote: str | None = None
    """Empty if no character quotes a cell."""
    escape: str | None = None
    """Empty if a quote inside a cell is written twice."""

    @staticmethod
    def parse(
        encoding: str | None = None,
        delimiter: str | None = None,
        quote: str | None = None,
        escape: str | None = None,
    ) -> "ReadOptions":
        """From what a user typed. A refusal has the option's name as its `key`."""
        if encoding is not None:
            try:
                "".encode(encoding)
                encoding = codecs.lookup(encoding).name
            except (LookupError, ValueError):
                hint = "give one of Python's names, such as cp1251, latin-1 or shift_jis"
                raise InvalidValue(f"{encoding!r} is not an encoding", hint=hint, key="encoding") from None
        delimiter = "\t" if delimiter in _TAB_SPELLINGS else delimiter
        escape = "" if escape == (quote or '"') else escape
        taken = "\r\n\0"
        for key, value in (("quote", quote), ("delimiter", delimiter), ("escape", escape)):
            if value is not None and (len(value) > 1 or (key == "delimiter" and not value)):
                raise InvalidValue(f"the {key} must be one character, which {value!r} is not", key=key)
            if value and (value in taken or value == " " != delimiter):
                raise InvalidValue(f"{value!r} cannot be the {key}, as it has another meaning", key=key)
            taken += value or '"' * (key == "quote" and value is None)
        return ReadOptions(encoding, delimiter, quote, escape)

    def over(self, other: "ReadOptions") -> "ReadOptions":
        """These options, with the other's where these say nothing."""
        pairs = zip(structs.astuple(self), structs.astuple(other), strict=True)
        return ReadOptions(*(theirs if ours is None else ours for ours, theirs in pairs))


class TableSettings(Struct, frozen=True):
    """One `[[table]]`."""

    key: tuple[str, ...] = ()
    merge: Literal["rows"] | None = None
    options: ReadOptions = ReadOptions()
