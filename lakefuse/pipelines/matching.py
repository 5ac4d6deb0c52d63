"""What an input's glob matches in a commit. Like the shell's, it goes through symlinks to directories."""

import os
from collections.abc import Iterator

from lakefuse.errors import InvalidValue
from lakefuse.globs import Glob
from lakefuse.history.diff import walk
from lakefuse.names import MAX_LINKS, join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import Entry, Reader, Tree


class JobCannotRun(InvalidValue):
    """A job fails, and no command is at fault."""

    code = "cannot_run"


def matches(reader: Reader, glob: Glob, root: Entry) -> dict[bytes, Entry]:
    """By the path that the glob spells. A directory that matches is one match, with all that it holds."""

    def below(glob: Glob, top: Entry, spelled: bytes) -> Iterator[tuple[bytes, Entry]]:
        for path, entry in walk(
            reader, top, enter=lambda one: not glob.matches(one) and glob.may_match_below(one)
        ):
            if glob.matches(path):
                yield join_path(spelled, path), entry
            elif isinstance(entry.data, bytes) and (rests := glob.beyond_link(path)):
                link = join_path(spelled, path)
                try:
                    found = resolve(reader, root, link + b"/.")
                except JobCannotRun:
                    # A wildcard may only have come upon a link to a file.
                    if os.fsdecode(entry.name) in glob.text.split("/"):
                        raise
                    continue
                for rest in rests:
                    yield from below(rest, found[1], link) if found else ()

    return dict(below(glob, root, b""))


def resolve(reader: Reader, root: Entry, path: bytes) -> tuple[bytes, Entry] | None:
    """Where a path really lies, and what is there. Its last name is not followed."""
    waiting, links = path.split(b"/")[::-1], 0
    passed = [root]
    while waiting:
        name = waiting.pop()
        if not isinstance(passed[-1].data, Tree) or links > MAX_LINKS:
            return None
        if name in (b"", b"."):
            continue
        entry = None if name == b".." else trees.find(reader, passed[-1], name)
        target = entry.data if entry and waiting and isinstance(entry.data, bytes) else b""
        if target.startswith(b"/") or (name == b".." and len(passed) == 1):
            link = show_path(path.removesuffix(b"/."))
            raise JobCannotRun(
                f"its glob goes through {link}, a symlink that leads out of the input's commit"
            )
        if target:
            waiting += target.split(b"/")[::-1]
            links += 1
        elif name == b"..":
            passed.pop()
        elif entry is None:
            return None
        else:
            passed.append(entry)
    return b"/".join(entry.name for entry in passed[1:]), passed[-1]
