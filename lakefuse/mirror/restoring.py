"""Taking from a mirror what a check has found damaged. Everything is held against its hash first."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from lakefuse.errors import Corrupt, InvalidValue
from lakefuse.fsck.checking import FsckFindings
from lakefuse.history.publish import append_with_packs
from lakefuse.history.repo import Repo, repo_prefix
from lakefuse.history.store import FORMAT_KEY, Store
from lakefuse.mirror.journals import JournalRestore
from lakefuse.mirror.repos import is_sound
from lakefuse.objects.packs import Kind, encode_object
from lakefuse.objects.remains import Remains
from lakefuse.sharing.batches import SharedBatch
from lakefuse.units import counted


def restore_lake(store: Store, backup: Store) -> Iterator[str]:
    """The format marker, and the list of repos."""
    if backup.id != store.id:
        raise InvalidValue(f"{backup.storage.url} holds another lake", hint="give a mirror of this one")
    store.require_writable()
    journal = JournalRestore(store.storage, "", store.local.requests)
    if count := journal.run(backup.journal.stored, store.seen("lake", "").entry):
        yield f"restored {counted(count, 'journal entry')} of the list of repos"


class RepoRestore:
    """Each step says what it did. One that did something may have brought more damage to light."""

    def __init__(self, store: Store, backup: Store, repo_id: str) -> None:
        self._store = store
        self._source = backup.storage
        self._copy = backup.unopened(repo_id, store.ids[repo_id])
        with suppress(Corrupt):  # The entries before its own damage are still of use.
            self._copy.journal.load()

    def journal(self) -> Iterator[str]:
        store, copy = self._store, self._copy
        if not copy.journal.entries:
            yield f"{self._source.url} has no copy of {copy.name}"
        journal = JournalRestore(store.storage, repo_prefix(copy.id), store.local.requests)
        if count := journal.run(copy.journal.stored, store.seen(copy.id, copy.name).entry):
            yield f"restored {counted(count, 'journal entry')}"

    def keys(self, found: FsckFindings) -> Iterator[str]:
        """Whole packs, batches of shared changes and the format marker."""
        for key, _ in found.objects:
            is_restorable = key in found.faulty_packs or key == FORMAT_KEY or "/shared/" in key
            data = self._source.get_if_present(key) if is_restorable else None
            if data is not None and self._is_sound(key, data, found):
                self._store.storage.put(key, data)
                yield f"restored {key}"

    def _is_sound(self, key: str, data: bytes, found: FsckFindings) -> bool:
        if key in found.faulty_packs:
            return is_sound(found.faulty_packs[key], data)
        with suppress(Corrupt):
            return key == FORMAT_KEY or bool(SharedBatch.decode(self._copy.objects, key, data))
        return False

    @cached_property
    def _remains(self) -> Remains:
        return Remains(self._copy.objects)

    def objects(self, repo: Repo, who: str, found: FsckFindings) -> Iterator[str]:
        """Those that the mirror has in other packs, as it does after a collection here."""
        # Without every list of removed chunks, one that was purged would pass for lost.
        if not found.absent or any(pack.kind is Kind.COLLECTED for pack in found.faulty_packs.values()):
            return
        count = 0
        with repo.writer() as writer:
            for object_id, kind in found.absent.items():
                with suppress(Corrupt):
                    writer.put_stored(kind, object_id, encode_object(self._remains.read(object_id, kind)))
                    count += 1

            def unless_purged(_: int) -> tuple[()] | None:
                since = repo.journal.entries[found.entries :]
                return (
                    None
                    if any(repo.state.packs.purged.intersection(one.removed_packs) for one in since)
                    else ()
                )

            if count and append_with_packs(repo, who, writer, unless_purged):
                yield f"stored {counted(count, 'object')} again, from other packs of the mirror"
