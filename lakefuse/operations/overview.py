"""What a mount and its repos hold, for clients that would otherwise list directories to find out."""

import os

import msgspec

from lakefuse.history.state import RefState
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.units import format_time


class Deletion(msgspec.Struct):
    who: str
    time: str


class Daemon(msgspec.Struct):
    pid: int
    store: str
    lake: str
    endpoint_url: str | None
    repos: list[str]
    deleted: dict[str, Deletion] = {}
    """By name, the latest. A new repo may have taken the name since."""


@operation("daemon", "command", Arguments)
def daemon(call: Call, _: Arguments) -> Daemon:
    store = call.lake.store
    deleted = {
        store.ids[repo]: Deletion(entry.who, format_time(entry.time_ns))
        for repo, entry in list(store.deleted.items())
        if repo in store.ids
    }
    return Daemon(
        os.getpid(), store.storage.url, store.id, call.lake.options.endpoint_url, sorted(store.names), deleted
    )


class RefSummary(msgspec.Struct):
    name: str
    kind: str
    head: str

    @staticmethod
    def of(ref: RefState) -> "RefSummary":
        return RefSummary(ref.name, "tag" if ref.is_tag else "branch", ref.head.hex)


class Refs(msgspec.Struct):
    repo_id: str
    refs: list[RefSummary]


@operation("refs", "command", Arguments)
def refs(call: Call, _: Arguments) -> Refs:
    call.require_repo_readable()
    known = sorted(call.repo.state.refs.values(), key=lambda ref: ref.name)
    return Refs(call.repo.id, list(map(RefSummary.of, known)))
