"""A whole store: its format, and the journal that maps repo names to ids."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import msgspec

from lakefuse.blocking import before_waiting
from lakefuse.errors import Corrupt, MountError, NameTaken, NotFound, ReadOnly, UnsupportedFormat
from lakefuse.history import events
from lakefuse.history.events import Access, Commit, JournalEntry
from lakefuse.history.journal import Journal
from lakefuse.history.repo import Repo
from lakefuse.history.seen import Seen
from lakefuse.history.state import Requirements
from lakefuse.names import check_name, login_of
from lakefuse.objects.model import EMPTY_ROOT
from lakefuse.objects.store import Local
from lakefuse.storage.base import MissingKey, Storage
from lakefuse.storage.probe import require_conditional_writes

FORMAT_KEY = "lakefuse.json"
FORMAT_VERSION = 1
DEFAULT_CACHE_SIZE = 10 << 30


class Format(msgspec.Struct, frozen=True):
    version: int
    lake: str = ""
    requires: dict[str, tuple[str, ...]] = {}


def read_format(storage: Storage, *, create: bool = False) -> Format:
    """Read the store's format marker. With `create`, an empty store becomes a lake."""
    try:
        found = msgspec.json.decode(storage.get(FORMAT_KEY), type=Format)
    except MissingKey:
        _create_format(storage, create)
        return read_format(storage)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Corrupt(
            f"{FORMAT_KEY} in {storage.url} is damaged: {error}", hint="restore that file"
        ) from None
    if found.version != FORMAT_VERSION:
        raise UnsupportedFormat(
            f"{storage.url} has format version {found.version}, "
            f"and this lakefuse reads version {FORMAT_VERSION}"
        )
    return found


def any_key(storage: Storage) -> str | None:
    """None if the store is empty, but for what a test of it may have left."""
    return next((item.key for item in storage.list() if not item.key.startswith("probes/")), None)


def _create_format(storage: Storage, create: bool) -> None:
    if (key := any_key(storage)) is not None:
        # Another mount may have created the lake just now.
        if storage.get_if_present(FORMAT_KEY) is None:
            raise MountError(
                f"{storage.url} is not a lake: it holds {key!r} but no {FORMAT_KEY}",
                hint="use an empty directory or prefix; `lakefuse import` brings existing data in",
            )
    elif create:
        require_conditional_writes(storage)
        marker = Format(FORMAT_VERSION, os.urandom(16).hex(), {"read": (), "write": (), "collect": ()})
        storage.create(FORMAT_KEY, msgspec.json.encode(marker) + b"\n")
    else:
        raise MountError(f"{storage.url} is not a lake: it is empty", hint="check the address")


@contextmanager
def temporary_store(storage: Storage, cache_size: int) -> Iterator["Store"]:
    """For reading. Its cache starts empty, and lasts as long as the block."""
    with (
        TemporaryDirectory(prefix="lakefuse-") as directory,
        Store(storage, Path(directory), cache_size=cache_size, read_only=True) as store,
    ):
        yield store


def _first_events(who: str, access: Access, time_ns: int) -> list[events.Event]:
    commit = Commit(EMPTY_ROOT, (), login_of(who), who, time_ns, "Create the repo")
    return [
        events.AccessChanged("", access),
        events.Committed("main", msgspec.msgpack.encode(commit), "create"),
    ]


class Store:
    """`directory` is for the index and the cache. Nothing in it is needed to read the store again."""

    def __init__(
        self,
        storage: Storage,
        directory: Path,
        *,
        cache_size: int = DEFAULT_CACHE_SIZE,
        cache: Path | None = None,
        read_only: bool = False,
        create: bool = False,
        accept: Callable[[str], object] = lambda lake_id: None,
        place: str = "lakefuse://",
    ) -> None:
        """`accept` gets the lake's id before anything is written to `directory`, and raises to refuse it.

        `place` is what commands call this lake, for hints.
        """
        marker = read_format(storage, create=create and not read_only)
        accept(marker.lake)
        if not read_only:
            storage.read_clock()
        self.id = marker.lake
        self.storage = storage
        self.read_only = read_only
        self.requirements = Requirements()
        self.requirements.add(
            events.Required(*(marker.requires.get(one, ()) for one in ("read", "write", "collect")))
        )
        self.names: dict[str, str] = {}
        """The id of each live repo."""
        self.ids: dict[str, str] = {}
        """The name of each repo ever created."""
        self.deleted: dict[str, JournalEntry] = {}
        """The entry that deleted each, by id."""
        self.opened: dict[str, Repo] = {}
        self._opening: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._probed = False
        self.local = Local(directory, cache_size, cache)
        self._seen_directory, self._place = directory / "seen", place
        self._seen: dict[str, Seen] = {}
        self.journal = Journal(storage, "", self.local.requests, self._apply, self.seen("lake", ""))
        try:
            self.journal.load()
        except BaseException:
            self.local.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for repo in list(self.opened.values()):
            repo.write_checkpoints()
        self.local.close()

    def _apply(self, entry: JournalEntry) -> None:
        for event in entry.events:
            match event:
                case events.RepoCreated():
                    self.ids[event.repo] = event.name
                    self.names[event.name] = event.repo
                    self.deleted.pop(event.repo, None)  # It may have been lost, and brought back.
                case events.RepoDeleted():
                    self.deleted[event.repo] = entry
                    self.names.pop(self.ids.get(event.repo, ""), None)
                    if repo := self.opened.get(event.repo):
                        repo.deleted = True
                case events.Required():
                    self.requirements.add(event)

    def seen(self, repo_id: str, name: str) -> Seen:
        if repo_id not in self._seen:
            self._seen.setdefault(repo_id, Seen(self._seen_directory / repo_id, name, self._place))
        return self._seen[repo_id]

    def refresh(self) -> None:
        self.journal.refresh()

    def require_write_support(self) -> None:
        if self.read_only:
            raise ReadOnly("this mount is read-only", hint="mount without --read-only")
        self.requirements.check("write")

    def require_writable(self) -> None:
        self.require_write_support()
        if not self._probed:
            require_conditional_writes(self.storage)
            self._probed = True

    def repo_id(self, name: str) -> str:
        if name not in self.names:
            self.refresh()
        if (found := self.names.get(name)) is None:
            raise NotFound(f"there is no repo {name!r}", hint="check the name; `lakefuse mkdir` makes a repo")
        return found

    def repo(self, name: str) -> Repo:
        return self.repo_by_id(self.repo_id(name))

    def repo_by_id(self, repo_id: str) -> Repo:
        """Deleted repos open too, since provenance may still name them."""
        if repo := self.opened.get(repo_id):
            return repo
        before_waiting(lambda: self.repo_by_id(repo_id))
        with self._opening[repo_id]:
            if repo_id not in self.ids:
                self.refresh()
            if repo_id not in self.ids:
                raise NotFound(f"there is no repo with the id {repo_id}")
            if repo_id not in self.opened:
                repo = self.unopened(repo_id, self.ids[repo_id])
                repo.journal.load()
                if not repo.state.order:
                    raise Corrupt(f"the journal of {repo.name} is missing from the store")
                self.opened[repo_id] = repo
                repo.deleted = repo_id in self.deleted
            return self.opened[repo_id]

    def unopened(self, repo_id: str, name: str) -> Repo:
        """A repo whose journal has not been read."""
        return Repo(self.storage, self.local, repo_id, name, self.require_writable, self.seen(repo_id, name))

    def open_lost(self, repo_id: str) -> None:
        """Show a repo that the store no longer names as a deleted one, for the sake of its staged changes."""
        self.journal.note_loss()
        repo = self.unopened(repo_id, self.seen(repo_id, "lost").entry.repo)
        with suppress(Corrupt):
            repo.journal.load()
        first = _first_events("lakefuse", Access(0o700, os.geteuid(), os.getegid()), 0)
        self.deleted[repo_id] = entry = JournalEntry(1, b"", b"", 0, "", tuple(first))
        if not repo.state.order:
            repo.state.apply(entry)
        repo.deleted, self.opened[repo_id] = True, repo

    def reload(self) -> None:
        """Read the list of repos again, after the store has gone back."""
        self.seen("lake", "").forget()
        journal = Journal(self.storage, "", self.local.requests, self._apply, self.seen("lake", ""))
        self.names, self.ids, self.deleted, self.journal = {}, {}, {}, journal
        journal.load()
        for repo in list(self.opened.values()):
            if repo.id not in self.ids:
                self.deleted[repo.id] = JournalEntry(1, b"", b"", 0, "", ())
            repo.deleted = repo.id in self.deleted

    def create_repo(
        self, name: str, who: str, access: Access, *more: events.Event, repo_id: str = ""
    ) -> Repo:
        """`more` goes into the repo's first entry. Its journal is written first, so a name is never empty.

        `repo_id` is that of a repo which the store has lost, in whole or only from its list.
        """
        check_name(name, "repo")
        repo = self.unopened(repo_id or os.urandom(16).hex(), name)
        if repo_id:
            repo.journal.load()

        def first_entry(time_ns: int) -> list[events.Event]:
            return [] if repo.state.order else [*_first_events(who, access, time_ns), *more]

        def claim_name(_: int) -> list[events.Event]:
            if name in self.names:
                raise NameTaken(f"there is a repo {name!r} already")
            return [events.RepoCreated(name, repo.id)]

        with self.journal.checked(self.refresh):
            claim_name(0)
            repo.append(who, first_entry)
            self.journal.append(who, claim_name)
        return self.opened.setdefault(repo.id, repo)

    def delete_repo(self, repo_id: str, who: str) -> None:
        """Free the name. The data stays until it is collected."""
        self.require_writable()
        self.journal.append(who, lambda _: [] if repo_id in self.deleted else [events.RepoDeleted(repo_id)])
