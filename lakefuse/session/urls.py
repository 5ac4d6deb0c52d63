"""`lakefuse://` paths: a session on a store, with no mount."""

import base64
import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from lakefuse.errors import InvalidValue, MountError
from lakefuse.names import check_name, split_path
from lakefuse.progress import Progress
from lakefuse.session.places import Place

if TYPE_CHECKING:
    from lakefuse.fs.shared import SharedFiles
    from lakefuse.lake.options import Options
    from lakefuse.session.in_process import InProcess

SCHEME = "lakefuse://"
_TRANSACTION = re.compile(r"(\.tx-[0-9a-f]+)~([\w-]+)")


def is_url(path: object) -> bool:
    return isinstance(path, str) and path.startswith("lakefuse:")


@dataclass(frozen=True)
class Direct:
    """It holds only settings, so it pickles. Each process opens the lake when it first needs to."""

    store: str
    endpoint_url: str | None = None
    allow_hooks: bool = False
    allow_sources: tuple[str, ...] = ()

    @staticmethod
    def of(store: str | os.PathLike[str] | None = None, **settings: Any) -> "Direct":
        from lakefuse.lake.options import default_store
        from lakefuse.storage import canonical_url

        named = store if store is not None else os.environ.get("LAKEFUSE_STORE") or default_store()
        settings["allow_sources"] = tuple(map(canonical_url, settings.get("allow_sources", ())))
        return Direct(canonical_url(named), **settings)

    @property
    def options(self) -> "Options":
        from lakefuse.lake.options import Options

        return Options(**vars(self))

    @property
    def files(self) -> "SharedFiles":
        return cast("SharedFiles", _opened(self).files)

    @property
    def mountpoint(self) -> Path:
        raise MountError(
            f"this needs a mount, and cannot use a {SCHEME} path",
            hint=f"run `lakefuse mount {self.store} MOUNTPOINT`, and give the path there",
        )

    def show(self, place: Place) -> str:
        """A transaction's URL carries its store, so that it works anywhere with no other setting."""
        if place.ref.startswith(".tx-"):
            address = base64.urlsafe_b64encode(json.dumps([self.store, self.endpoint_url]).encode())
            place = place._replace(ref=f"{place.ref}~{address.decode().rstrip('=')}")
        return SCHEME + os.fsdecode(place.below_top)

    def locate(self, url: str) -> Place:
        if not url.startswith(SCHEME):
            raise InvalidValue(f"{url} is not a lakefuse URL", hint=f"write {SCHEME}REPO/@REF/PATH")
        place = Place.of(self, url.removeprefix(SCHEME))
        place = place._replace(path=b"/".join(split_path(place.path)))
        if (found := _TRANSACTION.fullmatch(place.ref)) is None:
            return place
        try:
            store, endpoint_url = json.loads(base64.urlsafe_b64decode(found[2] + "=="))
        except (ValueError, TypeError):
            raise InvalidValue(f"{url} is not a whole transaction's URL", hint="use str(tx)") from None
        return place._replace(session=replace(self, store=store, endpoint_url=endpoint_url), ref=found[1])

    def resolve(self, place: Place) -> Place:
        return Place.of(self, self.files.resolve(place.below_top))

    def exchange(self, request: bytes, progress: Progress | None) -> dict[str, Any]:
        return _opened(self).exchange(request, progress)

    def mkdir(self, place: Place, mode: int = 0o755, *, exist_ok: bool = False) -> None:
        """Only making a repo starts a lake in an empty store, so that a misspelt store makes nothing."""
        if place.repo and not place.ref:
            from lakefuse.history.store import read_format
            from lakefuse.storage import open_storage

            check_name(place.repo, "repo")
            read_format(open_storage(self.store, endpoint_url=self.endpoint_url), create=True)
        self.files.mkdir(place.below_top, mode, parents=exist_ok)


def _opened(session: Direct) -> "InProcess":
    from lakefuse.session.in_process import of_this_process

    return of_this_process(session.options)


flags: dict[str, Any] = {}
"""The settings that the command line gave, for `Direct.of`."""
