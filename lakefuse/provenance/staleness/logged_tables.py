"""A write to a Delta, Iceberg or Hudi table only adds files, but is an edit: it extends the log."""

import re
from collections.abc import Iterator

from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import tree_of
from lakefuse.provenance.staleness.views import View

_HUDI_COMMIT = re.compile(rb"[\d_]+\.(delta|replace)?commit")
_VERSIONS = {
    b"_delta_log": re.compile(rb"\d{20}\.json"),
    b"metadata": re.compile(rb"(v\d+|\d{5,}-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?"),
    b".hoodie": _HUDI_COMMIT,
    b".hoodie/timeline": _HUDI_COMMIT,
}


def is_version_at_top(path: bytes) -> bool:
    log, _, name = path.rpartition(b"/")
    return log in _VERSIONS and bool(_VERSIONS[log].fullmatch(name))


def table_around(view: View, directory: bytes) -> bytes:
    """Empty if there is none. The top of a ref never counts, since it holds scripts and inputs too."""
    while directory and not any(table_versions(view, directory)):
        directory = directory.rpartition(b"/")[0]
    return directory


def table_versions(view: View, table: bytes) -> Iterator[bytes]:
    """The path of each version's entry in the log."""
    for name, version in _VERSIONS.items():
        log, entry = view.find(join_path(table, name), follow=False)
        names = (one.name for one in trees.entries(view.reader, tree_of(entry))) if entry else ()
        yield from (join_path(log, one) for one in names if version.fullmatch(one))
