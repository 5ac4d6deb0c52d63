"""The places outside the store that a mount may read, and pinned reads from them.

The daemon reads with its owner's rights, and anyone who can write to the store can name any address
in a commit. So the list of places is kept on this machine, and never in the store.
"""

import hashlib
import os
import threading
from collections.abc import Iterable
from typing import NamedTuple

from lakefuse.errors import AccessDenied, InvalidValue, LakeError, SourceChanged
from lakefuse.platform.homes import data_home
from lakefuse.storage import Storage, canonical_url, open_storage


class SourceNotAllowed(LakeError):
    code = "source_not_allowed"


class SourceLocation(NamedTuple):
    """Where to list an import's source: at `prefix` in `storage`, leaving out the keys in `excluded`."""

    url: str
    storage: Storage
    prefix: str
    excluded: frozenset[str]


class Sources:
    """Safe to share between threads."""

    def __init__(
        self,
        store: str,
        *,
        allowed: Iterable[str] = (),
        endpoint_url: str | None = None,
        state: str | os.PathLike[str] | None = None,
        mountpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        """Make it before mounting, since it resolves these paths."""
        self._store = canonical_url(store)
        self._endpoint_url = endpoint_url
        self._own = [self._store, *(canonical_url(path) for path in (state, mountpoint) if path)]
        self._shared = frozenset(map(canonical_url, allowed))
        self._remembered: frozenset[str] = frozenset()
        self._storages: dict[str, Storage] = {}
        self._lock = threading.Lock()
        self._directory = data_home() / "allowed-sources" / _digest(self._store)

    def place_for(self, url: str, *, is_owner: bool) -> SourceLocation:
        """Where an import of `url` may read.

        Other users get only the places of `--allow-source`. If the owner's imports counted too, a user
        could import such a source again, to a path that no access rule covers.
        """
        if "://" not in url and not os.path.isabs(url):
            raise InvalidValue(f"{url!r} is a relative path", hint="give the source's full path")
        source = canonical_url(url)
        if self._is_own(source):
            raise InvalidValue(f"{source} is part of this lake", hint="within a lake, use cp or a branch")
        root = source if is_owner else _outermost(self._shared, source)
        if root is None:
            raise AccessDenied(
                "only the mount's owner may import from there",
                hint="copy the files in with cp, or ask the owner to mount with --allow-source",
            )
        prefix = _key(root, source)
        excluded = frozenset(_key(root, own) for own in self._own if _contains(source, own))
        return SourceLocation(source, self._storage(root), prefix and f"{prefix}/", excluded)

    def remember(self, source: str) -> None:
        """Let this user's mounts of this lake serve `source` from now on."""
        open_storage(self._directory).put(_digest(source), os.fsencode(source) + b"\n")

    def read(self, url: str, version: str, size: int, start: int, length: int) -> bytes:
        """A range of the object of `size` bytes that `url` held at `version`, or else an error."""
        root = _outermost(self._shared | self._remembered, url)
        if root is None:
            self._remembered = self._load()
            root = _outermost(self._remembered, url)
        if root is None or not {"", ".", ".."}.isdisjoint(_key(root, url).split("/")) or self._is_own(url):
            raise SourceNotAllowed(
                f"{url} lies outside the places that this mount may read",
                hint="if you trust it, mount with --allow-source and its bucket or directory",
            )
        length = min(length, size - start)
        if length <= 0:
            return b""
        data = self._storage(root).get(_key(root, url), start, length, version=version)
        if len(data) != length:
            raise SourceChanged(f"{url} no longer has the size that it was imported with")
        return data

    def _is_own(self, url: str) -> bool:
        """Packs and staged files hold every path's content, whatever the access rules say."""
        return any(_contains(own, url) for own in self._own)

    def _load(self) -> frozenset[str]:
        kept = open_storage(self._directory)
        return frozenset(os.fsdecode(kept.get(file.key)).removesuffix("\n") for file in kept.list()) - {""}

    def _storage(self, root: str) -> Storage:
        with self._lock:
            if root not in self._storages:
                # The endpoint is for the store's cloud. With a local store, it can only be for sources.
                same_cloud = self._store.startswith(("/", root.partition("/")[0]))
                storage = open_storage(root, endpoint_url=self._endpoint_url if same_cloud else None)
                if storage.url != root:
                    raise SourceChanged(f"{root} has become a symbolic link since it was allowed")
                self._storages[root] = storage
            return self._storages[root]


def _contains(root: str, url: str) -> bool:
    return url == root or url.startswith(root.removesuffix("/") + "/")


def _outermost(roots: Iterable[str], url: str) -> str | None:
    """Below a root no symbolic link is followed, so the outermost one is the safest to read through."""
    return min((root for root in roots if _contains(root, url)), key=len, default=None)


def _key(root: str, url: str) -> str:
    return url[len(root.removesuffix("/")) + 1 :]


def _digest(url: str) -> str:
    return hashlib.sha256(os.fsencode(url)).hexdigest()[:32]
