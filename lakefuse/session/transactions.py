"""Many writers, on any machines, whose files become one commit or nothing."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self, cast

from lakefuse.errors import Busy, InvalidValue, LakeError
from lakefuse.fs.draft_file import open_drafts
from lakefuse.lake import transactions
from lakefuse.lake.commits import require_message
from lakefuse.lake.requests import CommitRequest
from lakefuse.names import path_to_json
from lakefuse.operations.table import table
from lakefuse.session.locating import is_own_mount
from lakefuse.session.path import LakePath
from lakefuse.session.places import Place, call
from lakefuse.session.urls import Direct


def _direct(place: Place) -> Direct:
    """A mount's branch is reached past the mount, with this process's own credentials."""
    if isinstance(place.session, Direct):
        return place.session
    daemon = call(place, "daemon")
    # Our credentials must not go to a server that another user chose.
    if not is_own_mount(place):
        raise InvalidValue(
            "a transaction writes to the store itself, and this is another user's mount",
            hint="use lakefuse.ref with a lakefuse:// path, and the store's credentials",
        )
    return Direct(daemon["store"], daemon["endpoint_url"])


class Transaction(LakePath):
    """It is the directory to write under. When its `with` ends, `commit` has the id of the commit."""

    def __init__(self, branch: Place, message: str, metadata: Mapping[str, str], author: str | None) -> None:
        self.commit: str | None = None
        self._branch = branch
        self._pid = os.getpid()
        fields = {"message": message, "metadata": dict(metadata), "author": author or "", "if_changed": True}
        self._request = cast(CommitRequest, table()["commit"].parse(fields))
        require_message(self._request)  # Now, and not once the whole load has been written.
        session = _direct(branch)
        lake, caller = session.files.lake, session.files.caller
        begun = transactions.begin(lake, lake.repo(branch.repo), branch.ref, caller)
        super().__init__(Place(session, branch.repo, begun.ref))

    def __reduce__(self) -> tuple[Any, ...]:
        return LakePath, (self.place,)

    def __enter__(self) -> Self:
        return self

    def _require_closed_files(self) -> None:
        """The commit would lack them. To close them here could store half of one, such as a Parquet file."""
        if names := [path_to_json(os.fsencode(name)) for name in open_drafts(self.place.ref)]:
            raise Busy(
                f"{names[0]} is still open, so the transaction committed nothing",
                hint="close every file before the transaction's block ends",
                open_files=names,
            )

    def __exit__(self, failure: object, *_: object) -> None:
        if self._pid != os.getpid():
            return  # A forked child that exits leaves the block too, and is only one of the writers.
        lake, caller = self._files.lake, self._files.caller
        repo = lake.repo(self.place.repo)
        try:
            if failure is None:
                self._require_closed_files()
                landed = transactions.commit(lake, repo, self.place.ref, caller, self._request).commit
                self.commit = landed.hex if landed else None
                with suppress(LakeError):
                    call(self._branch, "head")
        finally:
            if self.commit is None:
                # What stays is collected in time, and must not hide why the transaction failed.
                with suppress(LakeError):
                    transactions.abort(lake, repo, self.place.ref)
