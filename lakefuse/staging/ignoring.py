"""`.lakefuseignore`, which keeps new files out of `status` and of commits."""

import stat
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import lru_cache

from lakefuse.errors import InvalidValue
from lakefuse.objects.files import FileReader
from lakefuse.staging.layers import Layered
from lakefuse.staging.workspace import Workspace

FILE_NAME = b".lakefuseignore"
MAX_SIZE = 1 << 20

Matcher = Callable[[bytes, bool], bool]
"""Takes a path, and whether it is a directory's."""


def ignored(workspace: Workspace) -> Matcher:
    """What the branch's patterns match, as the file is now. Call it under the lock: it may wait."""
    node = workspace.child(workspace.root, FILE_NAME)
    if node is None or not stat.S_ISREG(node.entry.mode):
        return matches_nothing
    if node.size > MAX_SIZE:
        raise InvalidValue(f".lakefuseignore is larger than {MAX_SIZE} bytes", hint="use fewer patterns")
    objects = workspace.repo.objects
    committed = FileReader(objects, node.content)
    text = (Layered(objects, committed, node.layers) if node.layers else committed).read(0, node.size)
    return _compile(bytes(text))


def matches_nothing(path: bytes, is_directory: bool) -> bool:
    return False


@lru_cache(maxsize=8)
def _compile(text: bytes) -> Matcher:
    import gitmatch

    if b"\0" in text:
        raise InvalidValue(".lakefuseignore holds NUL bytes, as UTF-16 does", hint="save it as UTF-8")
    patterns = gitmatch.compile(text.removeprefix(BOM_UTF8).splitlines())
    return lambda path, is_directory: bool(path and patterns.match(path, is_directory))
