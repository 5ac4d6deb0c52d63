"""Limits that keep a small file from taking all of memory or disk. docs/reference.md states them."""

from lakefuse.tables.errors import TableTooLarge
from lakefuse.units import format_size

MAX_ROW_BYTES = 64 << 20
"""Text is counted as UTF-8."""
MAX_COLUMNS = 100_000
MAX_SHEET_CELLS = 32_000_000
"""From A1 to the last row and column with a value, all of which is held in memory."""
MAX_SHEET_BYTES = 2 << 30
MAX_EXPANSION = 500
FREE_EXPANSION_BYTES = 256 << 20
"""Up to this size, a file may expand by any factor."""
FREE_ROW_BYTES = 4096
"""Parquet stores a repeated text once. Only rows with more text than this count towards its expansion."""


def utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def row_too_long(label: str, line: int | None = None) -> TableTooLarge:
    place, hint = label, "keep so large a value in a file of its own"
    if line is not None:
        place, hint = f"{label}, line {line}", f"{hint}, or look for a quote that is never closed"
    return TableTooLarge(f"{place}: a row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB", hint=hint)


def require_columns(label: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise TableTooLarge(f"{label} has more than the limit of {MAX_COLUMNS:,} columns")


def require_expansion(label: str, expanded: int, compressed: int) -> None:
    if expanded > max(FREE_EXPANSION_BYTES, compressed * MAX_EXPANSION):
        raise TableTooLarge(
            f"{label} expands to over {format_size(expanded)}, past the limit of"
            f" {FREE_EXPANSION_BYTES >> 20} MiB or {MAX_EXPANSION} times its compressed size",
            hint="if the file is sound, store it without compression",
        )
