"""What an input's glob matches in a commit. Like the shell's, it goes through symlinks to directories."""

import os
from collections.abc import Iterator

from lakefuse.errors import InvalidValue
from lakefuse.globs import Glob
from lakefuse.history.diff import walk
from lakefuse.history.links import LeadsOut, resolve
from lakefuse.names import join_path, show_path
from lakefuse.objects.model import Entry, Reader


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
                except LeadsOut:
                    # A wildcard may only have come upon a link to a file.
                    if os.fsdecode(entry.name) in glob.text.split("/"):
                        problem = f"{show_path(link)}, a symlink that leads out of the input's commit"
                        raise JobCannotRun(f"its glob goes through {problem}") from None
                    continue
                for rest in rests:
                    yield from below(rest, found[1], link) if found else ()

    return dict(below(glob, root, b""))
