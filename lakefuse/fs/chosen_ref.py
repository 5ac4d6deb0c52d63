"""`REPO/@`: a symlink to the ref that the calling process names in $LAKEFUSE_REF."""

import os
import stat

from lakefuse.blocking import on_a_thread
from lakefuse.caller import Caller
from lakefuse.fs.ref_variable import chosen_ref
from lakefuse.fs.virtual import Virtual
from lakefuse.history.events import Access


class ChosenRef(Virtual):
    kind = stat.S_IFLNK

    def __init__(self, repo: Virtual) -> None:
        super().__init__(f"chosen {repo.id}", Access(0o777, repo.access.uid, repo.access.gid), repo.time_ns)

    @property
    def size(self) -> int:
        """The kernel keeps one size for all callers. The links in /proc give 0 for the same reason."""
        return 0

    def target(self, caller: Caller) -> bytes:
        on_a_thread()  # Reading an environment waits for a lock that its process may hold.
        return b"@" + os.fsencode(chosen_ref(caller.pid))
