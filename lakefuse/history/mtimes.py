"""Dating the files that a merge replaces. `make` rebuilds only what is older than its inputs."""

from msgspec.structs import replace

from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Writer, is_directory, tree_of


def is_replaced(old: Entry | None, new: Entry | None) -> bool:
    """Whether a file or a symlink has other content under the same name."""
    if old is None or new is None or is_directory(old) or is_directory(new):
        return False
    return old.fingerprint != new.fingerprint


def dated(writer: Writer, old: Entry, new: Entry, now_ns: int) -> Entry:
    """`new`, with `now_ns` on each file whose content differs from `old`'s. An added file keeps its time."""
    if is_replaced(old, new):
        return replace(new, mtime_ns=now_ns)
    if is_directory(old) != is_directory(new):
        return new
    if not is_directory(new):
        # The same content may have been dated by an earlier merge, since when nothing was built.
        return replace(new, mtime_ns=max(old.mtime_ns, new.mtime_ns))
    edits: dict[bytes, Entry | None] = {}
    for name, before, after in trees.differences(writer, tree_of(old), tree_of(new)):
        if before and after and (entry := dated(writer, before, after, now_ns)) != after:
            edits[name] = entry
    return replace(new, data=trees.update(writer, tree_of(new), edits))
