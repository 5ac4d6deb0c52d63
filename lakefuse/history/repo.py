"""One repo: its journal, the state that follows from it, and its objects."""

import logging
import re
import threading
from collections.abc import Callable, Sequence

from lakefuse.errors import LakeError, NotFound, UnknownRef
from lakefuse.history.events import Event, JournalEntry
from lakefuse.history.journal import Journal
from lakefuse.history.metadata import ENTRIES, MetadataCopies
from lakefuse.history.seen import Seen
from lakefuse.history.state import RefState, RepoState
from lakefuse.objects.store import Local, Objects
from lakefuse.objects.writer import PackWriter
from lakefuse.storage.base import Listed, Storage

log = logging.getLogger(__name__)

_PACK_NAME = re.compile("[0-9a-f]{32}")


def repo_prefix(repo_id: str) -> str:
    return f"repos/{repo_id}/"


class Repo:
    def __init__(
        self, storage: Storage, local: Local, repo_id: str, name: str, require_writable: Callable[[], None],
        seen: Seen,
    ) -> None:  # fmt: skip
        self.id = repo_id
        self.name = name
        self.storage = storage
        self.prefix = repo_prefix(repo_id)
        self.deleted = False
        self.is_for_collector = False
        """Removing a repo bars writers, but not its collection."""
        self.state = RepoState()
        self.journal = Journal(storage, self.prefix, local.requests, self.state.apply, seen)
        self.objects = Objects(storage, self.prefix, self.state.packs, local, self.refresh)
        self.metadata = MetadataCopies(self.objects, self.prefix, self.journal.entries)
        self._copies_due: list[int] = []
        self._require_writable = require_writable
        self._checkpointing = threading.Lock()
        self._has_appended = False

    def refresh(self) -> None:
        self.journal.refresh()

    def branch(self, name: str) -> RefState:
        ref = self.state.refs.get(name)
        if ref is None or ref.is_tag:
            raise UnknownRef(f"{self.name} has no branch {name!r}")
        return ref

    def listed_packs(self) -> dict[bytes, Listed]:
        """The objects in the store that are named like packs, whatever the journal says of them."""
        directory = self.objects.locator.directory
        named = ((item.key[len(directory) :], item) for item in self.storage.list(directory))
        return {bytes.fromhex(name): item for name, item in named if _PACK_NAME.fullmatch(name)}

    def writer(self) -> PackWriter:
        self.require_writable()
        self.journal.check_store()
        return PackWriter(self.objects)

    def require_writable(self) -> None:
        self._require_writable()
        self.state.requirements.check("write")
        if self.deleted:
            raise NotFound(f"the repo {self.name} has been deleted")
        if self.state.is_closed and not self.is_for_collector:
            raise NotFound(f"the repo {self.name} is being removed", hint="rmdir finishes that")

    def append(self, who: str, decide: Callable[[int], Sequence[Event]]) -> JournalEntry | None:
        """See `Journal.append`. `decide` reads `state`, and raises to refuse."""

        def checked(time_ns: int) -> Sequence[Event]:
            self.require_writable()
            return decide(time_ns)

        entry = self.journal.append(who, checked)
        if entry is not None and entry.sequence % ENTRIES == 0:
            self._copies_due.append(entry.sequence - ENTRIES + 1)
        self._has_appended = True
        return entry

    def write_checkpoints(self) -> None:
        """Write the bundles, segments and copies that are due after this machine's entries."""
        with self._checkpointing:
            if not self._has_appended or self.deleted:
                return
            self._has_appended = False
            try:
                self.journal.write_bundles()
                self.objects.locator.extend_segments()
                while self._copies_due:
                    self.metadata.write(self._copies_due.pop())
            except LakeError as error:
                log.warning("could not write a checkpoint for %s: %s", self.name, error)
