"""Row merges of files on disk, with no lake."""

import tempfile
from pathlib import Path

from lakefuse.tables import Table, TablePart
from lakefuse.tables.merging.merge import merge_rows


def merge_files(directory, base, dest, source, *, key=("id",), side=None, **fields):
    """Each version is `{name: bytes}`. Returns the merged version, and the cells that clashed."""
    scratch, tables = Path(tempfile.mkdtemp(dir=directory)), []
    for word, files in (("base", base), ("dest", dest), ("source", source)):
        parts = [TablePart(name, scratch / f"{word}-{at}") for at, name in enumerate(sorted(files))]
        for part in parts:
            part.content.write_bytes(files[part.name])
        tables.append(Table(word, tuple(parts), directory=True, **fields))
    merged = merge_rows(*tables, key, side, scratch)
    files = {name: data for name, data in dest.items() if name not in merged.removed}
    files |= {name: source[name] for name in merged.from_source}
    return files | {name: Path(path).read_bytes() for name, path in merged.written.items()}, merged.clashes
