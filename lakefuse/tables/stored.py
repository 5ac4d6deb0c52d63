"""Tables in a stored tree, which is read with no mount."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Reader, tree_of
from lakefuse.tables.source import LOG_DIRECTORIES, Blocks, LogFormat, Table, TablePart, log_format

_NAMES_SEEN = 256


def stored_table(
    name: str, entries: Iterable[tuple[bytes, Entry]], read: Callable[[Content], Iterable[bytes]]
) -> Table:
    """`entries` are by path within the table, as `walk` gives them. A single file has the empty path."""
    parts = []
    for path, entry in entries:
        if isinstance(entry.data, Content):
            blocks = Blocks(partial(read, entry.data))
            if not path:
                return Table.file(name, blocks, entry.content_id)
            parts.append(TablePart(os.fsdecode(path), blocks, entry.content_id))
    return Table.of(name, parts)


def log_format_of(reader: Reader, directory: Entry | None) -> LogFormat | None:
    """Whether a directory is a Delta, Hudi or Iceberg table, at a cost that does not grow with it."""
    tree = tree_of(directory)
    for name, format in LOG_DIRECTORIES.items():
        if tree_of(trees.lookup(reader, tree, name.encode())).count:
            return format
    metadata = tree_of(trees.lookup(reader, tree, b"metadata"))
    # Iceberg numbers its versions 00001 or v1, and its many other files sort between those.
    for start in (b"", b"v"):
        for entry in islice(trees.entries(reader, metadata, start), _NAMES_SEEN):
            if log_format(f"metadata/{os.fsdecode(entry.name)}"):
                return "iceberg"
    return None
