"""What `stat` and a listing say of a name."""

import stat
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from lakefuse.objects.model import Content


class Info(NamedTuple):
    name: str
    mode: int
    size: int
    mtime_ns: int
    uid: int
    gid: int
    content: "Content | None" = None
    """Of a file whose bytes are in the store. Through a mount it is not known."""
    xattrs: tuple[tuple[bytes, bytes], ...] = ()

    @property
    def content_id(self) -> str | None:
        return self.content.content_id if self.content else None

    @property
    def is_storable(self) -> bool:
        return stat.S_IFMT(self.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

    @property
    def kind(self) -> Literal["file", "directory", "symlink"]:
        return "directory" if stat.S_ISDIR(self.mode) else "symlink" if stat.S_ISLNK(self.mode) else "file"
