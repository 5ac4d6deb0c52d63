"""Tables in a stored tree, which is read with no mount."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from lakefuse.objects.model import Content, Entry
from lakefuse.tables.source import Blocks, Table, TablePart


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
