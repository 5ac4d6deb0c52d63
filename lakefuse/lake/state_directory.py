"""The directory that holds one machine's staged changes, index and cache for one lake."""

import logging
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from lakefuse.errors import Corrupt, MountError, NotFound, UnsupportedFormat
from lakefuse.gc.leases import Lease, was_written_here
from lakefuse.history.state import FEATURES
from lakefuse.history.store import FORMAT_KEY, Store
from lakefuse.lake.options import Options
from lakefuse.platform.disk import lock, sync_path
from lakefuse.storage import Storage

log = logging.getLogger(__name__)

STATE_VERSION = 1
STEPS = "steps"
"""Staged files' provenance may tell a job's steps apart. A version that cannot read that would drop it."""
_MARKER = "state.json"
_HARMLESS = {"lock", "log", "lost+found", f"{_MARKER}.new"}
_PATIENCE = 2.0
"""A daemon that was just unmounted may still be on its way out."""


class Marker(msgspec.Struct, frozen=True):
    version: int
    lake: str = ""
    store: str = ""
    id: str = ""
    """Tells this state directory from every other, as in leases."""
    requires: tuple[str, ...] = ()
    inodes: tuple[int, ...] = ()
    """Of the directory and its lock. A copy has others."""


def last_holder(path: Path) -> int | None:
    """The process that last locked a state directory."""
    try:
        return int((path / "lock").read_bytes())
    except (OSError, ValueError):
        return None


class StateDirectory:
    """Locked for as long as this object lives."""

    def __init__(self, path: Path, is_temporary: bool = False) -> None:
        self.path = path
        self._is_temporary = is_temporary
        self._marking = threading.Lock()
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            names = set(os.listdir(path))
            if _MARKER not in names and (strangers := names - _HARMLESS):
                raise MountError(
                    f"{path} is not a state directory: it holds {min(strangers)!r}",
                    hint="give --state a new or empty directory",
                )
            path.chmod(0o700)
            self._lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise MountError(
                f"cannot use {path} as the state directory: {error.strerror}",
                hint="choose another with --state",
            ) from None
        try:
            if not lock(self._lock, _PATIENCE):
                whose = f", whose daemon is process {holder}" if (holder := last_holder(path)) else ""
                raise MountError(
                    f"the state directory {path} is in use by another mount{whose}",
                    hint="unmount that one, or give this one its own with --state",
                )
            with suppress(OSError):  # The disk may be full.
                os.pwrite(self._lock, b"%10d\n" % os.getpid(), 0)
            self.marker = self._read_marker()
        except BaseException:
            self.close()
            raise

    def _read_marker(self) -> Marker | None:
        try:
            marker = msgspec.json.decode((self.path / _MARKER).read_bytes(), type=Marker)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Corrupt(f"{self.path / _MARKER} is damaged: {error}", hint="restore that file") from None
        if marker.version != STATE_VERSION:
            raise UnsupportedFormat(
                f"the state directory {self.path} has format version {marker.version}, "
                f"and this lakefuse reads version {STATE_VERSION}"
            )
        if missing := set(marker.requires) - FEATURES - {STEPS}:
            raise UnsupportedFormat(
                f"the state directory {self.path} needs the feature {', '.join(sorted(missing))}"
            )
        return marker

    def open_store(self, storage: Storage, options: Options) -> Store:
        if self.marker is not None:
            # A state directory that has been used never starts a lake: its store may only be unplugged.
            if storage.get_if_present(FORMAT_KEY) is None:
                raise self.made_for_another()
        elif options.allow_other and not options.read_only and storage.url.startswith("/"):
            # Or the mount's users could read the packs, whatever the rules say. The store reports a failure.
            with suppress(OSError):
                Path(storage.url).mkdir(0o700, parents=True)
        try:
            return Store(
                storage, self.path, cache_size=options.cache_size, cache=options.cache,
                read_only=options.read_only, create=not self._is_temporary,
                accept=lambda lake: self.claim(lake, storage.url), place=str(options.mountpoint or "lakefuse://"),
            )  # fmt: skip
        except MountError as error:
            if not self._is_temporary:
                raise
            hint = (
                "name the store with --store or $LAKEFUSE_STORE; `lakefuse mkdir lakefuse://REPO` starts one"
            )
            raise NotFound(error.message, hint=hint) from None

    def claim(self, lake: str, store: str) -> None:
        """Bind a new state directory to its lake, or check that an old one belongs to it."""
        inodes = self.path.stat().st_ino, os.fstat(self._lock).st_ino
        if self.marker is None:
            self._mark(Marker(STATE_VERSION, lake, store, os.urandom(16).hex(), (), inodes))
        assert self.marker is not None
        if self.marker.lake != lake:
            raise self.made_for_another()
        if self.marker.inodes not in ((), inodes):
            self.new_identity()
        if self.marker.inodes != inodes:
            self._change(inodes=inodes)

    @property
    def leases(self) -> Path:
        return self.path / "leases"

    def is_own_lease(self, repo_id: str, holder: str, lease: Lease) -> bool:
        is_own_id = self.marker is not None and holder == self.marker.id
        return is_own_id and was_written_here(self.leases, repo_id, lease)

    def new_identity(self) -> str:
        """For a copy. The leases under its old id are the original's, and stay as they are."""
        log.warning("%s is a copy of another state directory, so it takes an id of its own", self.path)
        for note in self.leases.glob("*"):
            note.unlink()
        self._change(id=(new := os.urandom(16).hex()))
        return new

    def _change(self, **fields: object) -> None:
        with self._marking:
            assert self.marker is not None
            self.marker = msgspec.structs.replace(self.marker, **fields)
            with suppress(OSError):  # On a full disk it holds for this mount.
                self._mark(self.marker)

    def require(self, feature: str) -> None:
        """Keep out versions that lack a feature, before staging comes to depend on it."""
        with self._marking:
            if self.marker is not None and feature not in self.marker.requires:
                self._mark(msgspec.structs.replace(self.marker, requires=(*self.marker.requires, feature)))

    def stop_requiring(self, feature: str) -> None:
        if self.marker is not None and feature in self.marker.requires:
            self._change(requires=tuple(one for one in self.marker.requires if one != feature))

    def _mark(self, marker: Marker) -> None:
        if not self._is_temporary:
            draft = self.path / f"{_MARKER}.new"
            draft.write_bytes(msgspec.json.encode(marker) + b"\n")
            sync_path(draft)
            draft.rename(self.path / _MARKER)
            # Its parents may be as new as it is, and an fsynced file is only as safe as the way to it.
            for directory in (self.path, *self.path.parents):
                with suppress(OSError):
                    sync_path(directory)
        self.marker = marker

    def made_for_another(self) -> MountError:
        assert self.marker is not None
        return MountError(
            f"the state directory {self.path} was made for another store, which was at {self.marker.store}",
            hint="choose another with --state, or delete this one if its staged changes are not needed",
        )

    def close(self) -> None:
        if self._is_temporary:
            shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)
