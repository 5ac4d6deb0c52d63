"""Shared writes below any door, and ways to step in between a lake and its store."""

import os
from contextlib import contextmanager

from lakefuse.caller import Caller
from lakefuse.lake import transactions
from lakefuse.lake.requests import CommitRequest
from lakefuse.lake.shared_writes import SharedWrite


def writing(repo, ref, caller=None):
    """`repo` is a `LakeRepo`."""
    lake = repo.path.lake.opened
    return SharedWrite(lake, lake.repo(repo.path.name), ref, caller or Caller.current())


def edit(repo, ref, change, **options):
    with writing(repo, ref) as write:
        return write.apply(change, **options)


def put(repo, ref, files, caller=None):
    """Share `{path: text, bytes, or None to remove}` in one step."""
    with writing(repo, ref, caller) as write:
        entries = {
            os.fsencode(path): data
            if data is None
            else write.file(data.encode() if isinstance(data, str) else data)
            for path, data in files.items()
        }
        write.apply(
            lambda draft: [
                draft.put(path, one) if one else draft.remove(path) for path, one in entries.items()
            ]
        )


def status(repo, ref):
    return {one["path"]: (one["change"], one["shared"]) for one in repo.query(ref, "status")["changes"]}


def begin(repo, branch="main", **options):
    lake = repo.path.lake.opened
    return transactions.begin(lake, lake.repo(repo.path.name), branch, Caller.current(), **options)


def finish(repo, ref, **fields):
    lake = repo.path.lake.opened
    request = CommitRequest(message="Load", **fields)
    return transactions.commit(lake, lake.repo(repo.path.name), ref, Caller.current(), request)


def storage_of(repo):
    return repo.path.lake.opened.store.storage


def keys(repo, part):
    return sorted(item.key for item in storage_of(repo).list() if part in item.key)


@contextmanager
def interrupted(repo, method, part, *, before=None, after=None):
    """Run something just before or after the lake's next such request for a key that holds `part`."""
    storage = storage_of(repo)
    real, due = getattr(storage, method), [True]

    def request(key, *arguments, **options):
        is_it = part in key and due and due.pop()
        if is_it and before:
            before()
        answer = real(key, *arguments, **options)
        if is_it and after:
            after()
        return answer

    setattr(storage, method, request)
    try:
        yield
    finally:
        delattr(storage, method)
    assert not due, f"there was no {method} of {part}"
