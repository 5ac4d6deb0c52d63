"""Landing a commit on a branch: packs first, then one journal entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from lakefuse.history import events, filters
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded, decode_commit
from lakefuse.objects.model import Entry
from lakefuse.objects.writer import PackWriter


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
    squashed: bytes = b""


def append_with_packs(
    repo: Repo, who: str, writer: PackWriter, decide: Callable[[int], Sequence[events.Event] | None]
) -> bool:
    """As `Repo.append`, in an entry that also adds the writer's packs. `decide` gives None to give up."""
    flushed = dict.fromkeys(writer.flush())

    def with_packs(time_ns: int) -> list[events.Event]:
        writer.require_packs()
        more = decide(time_ns)
        # Another entry may have added one that the writer borrowed.
        packs = tuple(pack for pack in flushed if pack.id not in repo.state.packs.live)
        return [] if more is None else [*([events.PacksAdded(packs)] if packs else []), *more]

    return repo.append(who, with_packs) is not None


def publish(
    repo: Repo,
    branch: str,
    new: NewCommit,
    writer: PackWriter,
    confirm: Callable[[bytes], Sequence[events.Event] | None] = lambda commit_id: (),
    is_ready: Callable[[], bool] = lambda: True,
) -> Recorded | None:
    """Record the commit, or return None if the branch has moved on from its first parent.

    `confirm` gets the commit's id before each attempt, and sees the state on which it would land. It
    returns more events for the same entry, or None to give up. `PacksCollected` means that a collector
    removed something that the writer counted on: write it all again, with a new writer.
    `is_ready` may give up too. It is asked once, after the slow work, and may wait for the store.
    """
    head = new.parents[0]
    touched, opaque = filters.summarise(writer, head.root, new.root)
    if not is_ready():
        return None
    identifier = b""

    def decide(time_ns: int) -> list[events.Event] | None:
        nonlocal identifier
        if repo.branch(branch).head is not head:
            return None
        parents = tuple(parent.id for parent in new.parents)
        commit = events.Commit(
            new.root, parents, new.author, new.committer, time_ns, new.message,
            dict(sorted(new.metadata.items())), new.checks, new.provenance, new.inputs, new.squashed,
        )  # fmt: skip
        stored = msgspec.msgpack.encode(commit)
        decode_commit(stored)  # Nothing could take an unreadable commit back.
        identifier = events.commit_id(stored)
        more = confirm(identifier)
        return (
            None if more is None else [events.Committed(branch, stored, new.action, touched, opaque), *more]
        )

    return repo.state.commits[identifier] if append_with_packs(repo, new.committer, writer, decide) else None
