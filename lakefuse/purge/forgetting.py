"""Dropping purged bytes from this machine: its cache, its descriptions, and the kernel's pages."""

import shutil
import threading
from contextlib import suppress
from pathlib import Path

from lakefuse.errors import Corrupt, UnsupportedFormat
from lakefuse.history.events import Noted
from lakefuse.history.purges import PURGE
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.objects.model import Content, decoder
from lakefuse.staging.workspace import StagingContext

_decode_repos = decoder(list[str], "a purge in the lake's journal")


class Forgetter:
    def __init__(self, store: Store, staging: StagingContext, state: Path, cache: Path) -> None:
        self._store = store
        self._staging = staging
        self._descriptions = state / "descriptions"
        self._mark = cache / f"purges.{store.id}"
        """Holds the nonce of the last purge's entry in the lake's journal, once this cache has heeded it."""
        self._read = 0
        self._heeded: dict[Repo, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def catch_up(self) -> None:
        """With what the journals said when they were last read. Unless that is a purge, it costs nothing."""
        with self._lock:
            entries, store = self._store.journal.entries[:], self._store
            announced = [
                (entry.nonce, _decode_repos(event.body))
                for entry in entries[self._read :]
                for event in entry.events
                if isinstance(event, Noted) and event.topic == PURGE
            ]
            nonces, marked = [nonce for nonce, _ in announced], self._marked() if announced else b""
            # Another process may have heeded it for a shared cache, but not for this one's memory.
            news = announced[nonces.index(marked) + 1 :] if marked in nonces and not self._read else announced
            # A mirror may hold only some of the repos.
            for repo_id in {repo_id for _, repos in news for repo_id in repos if repo_id in store.ids}:
                with suppress(Corrupt, UnsupportedFormat):
                    repo = store.repo_by_id(repo_id)
                    repo.refresh()
                    self._heeded.pop(repo, None)  # A read that was under way may have been cached since.
            for repo in list(store.opened.values()):
                purged = len(repo.state.purges), len(repo.state.packs.purged)
                if purged != self._heeded.get(repo, (0, 0)):
                    self._forget(repo)
                    self._heeded[repo] = purged
            if news:
                shutil.rmtree(self._descriptions, ignore_errors=True)
                with suppress(OSError):
                    self._mark.write_bytes(nonces[-1])
            self._read = len(entries)

    def _marked(self) -> bytes:
        with suppress(OSError):
            return self._mark.read_bytes()
        return b""

    def _forget(self, repo: Repo) -> None:
        packs, local = repo.state.packs, self._store.local
        # A pack that gc rewrote earlier held the same bytes. An imported file's blocks go by its id.
        local.cache.drop(lambda owner: owner in packs.removed or owner[:32] in packs.purged_files)
        local.ahead.clear()
        for node in list(self._staging.inodes.values()):
            data = node.entry.data
            if node.lookups and isinstance(data, Content) and data.id in packs.purged_files:
                self._staging.kernel.content_changed(node.id)
