"""What a mount and its repos hold, for clients that would otherwise list directories to find out."""

import os

import msgspec

from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation


class Daemon(msgspec.Struct):
    pid: int
    store: str
    lake: str
    endpoint_url: str | None
    repos: list[str]


@operation("daemon", "command", Arguments)
def daemon(call: Call, _: Arguments) -> Daemon:
    store = call.lake.store
    return Daemon(
        os.getpid(), store.storage.url, store.id, call.lake.options.endpoint_url, sorted(store.names)
    )


class RefInfo(msgspec.Struct):
    name: str
    kind: str
    head: str


class Refs(msgspec.Struct):
    repo_id: str
    refs: list[RefInfo]


@operation("refs", "command", Arguments)
def refs(call: Call, _: Arguments) -> Refs:
    call.lake.guard.require_mode(call.repo.state.access, call.caller, os.R_OK, call.repo.name)
    known = sorted(call.repo.state.refs.values(), key=lambda ref: ref.name)
    return Refs(
        call.repo.id, [RefInfo(ref.name, "tag" if ref.is_tag else "branch", ref.head.hex) for ref in known]
    )
