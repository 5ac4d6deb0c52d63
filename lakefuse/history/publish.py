"""Landing a commit on a branch: packs first, then one journal entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from lakefuse.errors import Busy
from lakefuse.history import events, filters
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded, decode_commit
from lakefuse.objects.model import Entry
from lakefuse.objects.writer import PackWriter


class PacksCollected(Busy):
    code = "packs_collected"
    hint = "try again"


@dataclass(frozen=True)
class NewCommit:
    """All of a commit but its time. The first parent is the head that it must land on."""

    action: str
    root: Entry
    parents: tuple[Recorded, ...]
    author: str
    committer: str
    message: str
    metadata: dict[str, str] = field(default_factory=dict)
    checks: tuple[str, ...] = ()
    provenance: bytes = b""
    inputs: tuple[tuple[str, bytes], ...] = ()


def publish(
    repo: Repo,
    branch: str,
    new: NewCommit,
    writer: PackWriter,
    confirm: Callable[[bytes], Sequence[events.Event] | None] = lambda commit_id: (),
) -> Recorded | None:
    """Record the commit, or return None if the branch has moved on from its first parent.

    `confirm` gets the commit's id before each attempt, and sees the state on which it would land. It
    returns more events for the same entry, or None to give up. `PacksCollected` means that a collector
    removed something that the writer counted on: write it all again, with a new writer.
    """
    head = new.parents[0]
    touched, opaque = filters.summarise(writer, head.root, new.root)
    packs = tuple(writer.flush())
    identifier = b""

    def decide(time_ns: int) -> list[events.Event]:
        nonlocal identifier
        if repo.branch(branch).head is not head:
            return []
        if writer.has_lost_packs():
            raise PacksCollected("garbage collection removed content that this commit was about to use")
        parents = tuple(parent.id for parent in new.parents)
        commit = events.Commit(
            new.root, parents, new.author, new.committer, time_ns, new.message,
            dict(sorted(new.metadata.items())), new.checks, new.provenance, new.inputs,
        )  # fmt: skip
        stored = msgspec.msgpack.encode(commit)
        decode_commit(stored)  # Nothing could take an unreadable commit back.
        identifier = events.commit_id(stored)
        if (more := confirm(identifier)) is None:
            return []
        added = [events.PacksAdded(packs)] if packs else []
        return [*added, events.Committed(branch, stored, new.action, touched, opaque), *more]

    return repo.state.commits[identifier] if repo.append(new.committer, decide) else None
