"""The points at which provenance learns what programs do. This base class records nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from lakefuse.history.state import Recorded
from lakefuse.objects.model import Writer
from lakefuse.staging.nodes import Node
from lakefuse.staging.snapshot import StagedFile
from lakefuse.staging.workspace import Workspace


@dataclass(frozen=True)
class Origins:
    """A commit's own provenance: the id of its record, and the repo and commit ids that it was made from."""

    record: bytes = b""
    inputs: tuple[tuple[str, bytes], ...] = ()


class Watcher:
    """The two `before_` calls may wait, as `lakefuse.blocking` describes, so make them with no lock held.

    The next seven come under the workspace's lock. To keep something with a file, set
    `node.own_extra().notes` and call `node.workspace.stage(node)`.
    """

    def before_request(self, pid: int) -> None:
        """Comes ahead of each call below that takes a `pid`, and before its request changes anything."""

    def before_write(self, token: object) -> None:
        """Comes ahead of `wrote`, and before the bytes change."""

    def opened(self, node: Node, flags: int, created: bool, pid: int, uid: int) -> object | None:
        """A regular file was opened, and any `O_TRUNC` is still to come. The result is the token below."""
        return None

    def wrote(self, token: object) -> None:
        """Its bytes were written or truncated through this open file."""

    def released(self, token: object) -> None:
        """The last descriptor was closed. This comes before the closing process's next request."""

    def truncated(self, node: Node, size: int, pid: int, uid: int) -> None:
        """A file is about to be truncated by its path."""

    def made_directory(self, node: Node, pid: int) -> None:
        """A directory was created."""

    def looked_up(self, node: Node, pid: int) -> None:
        """A directory is about to be listed, or a symlink read. Alone of these, it may raise `WouldBlock`."""

    def unlinking(self, node: Node, pid: int, *, is_moved: bool = False) -> None:
        """It is about to be removed, replaced or renamed."""

    def tick(self) -> None:
        """About twice a second, on a thread, with no lock held."""

    def originate(self, workspace: Workspace, files: Sequence[StagedFile], writer: Writer) -> Origins:
        """Set each file's `origin` for a commit. It may be called again, and the commit may yet fail."""
        return Origins()

    def committed(self, workspace: Workspace, files: Sequence[StagedFile], commit: Recorded) -> None:
        """That commit has landed. A crash can lose this call."""

    def needed_commits(self) -> set[tuple[str, bytes]]:
        """Repo and commit ids that staged records name, and that collection must therefore keep."""
        return set()

    def close(self) -> None:
        pass
