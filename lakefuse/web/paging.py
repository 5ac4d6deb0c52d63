"""Long lists, a page at a time. The address says where the page starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flask import request

from lakefuse.errors import InvalidValue

T = TypeVar("T", covariant=True)

SIZE = 50


def number(name: str) -> int:
    """A whole number from the address, or 0 where it is absent."""
    text = request.args.get(name) or "0"
    if not (text.isascii() and text.isdigit() and len(text) <= 15):
        raise InvalidValue(f"{name} must be a whole number, not {text[:40]!r}", hint="mend the address")
    return int(text)


def offset() -> int:
    return number("offset")


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: Sequence[T]
    offset: int
    more: bool
    total: int | None = None
    size: int = SIZE
    argument: str = "offset"
    """The name that the offset has in the address."""

    @property
    def last(self) -> int | None:
        """Where the last page starts, if that is known."""
        return None if self.total is None else max(self.total - 1, 0) // self.size * self.size


def page_of(everything: Sequence[T], argument: str = "offset", size: int = SIZE) -> Page[T]:
    start, total = number(argument), len(everything)
    return Page(everything[start : start + size], start, start + size < total, total, size, argument)


def part_of(rows: Sequence[T], total: int) -> Page[T]:
    """For rows that were asked for by offset and limit."""
    return Page(rows, offset(), offset() + SIZE < total, total)
