"""Bringing back the commits that a repair set aside. Their writers were told that they had succeeded."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import Corrupt
from lakefuse.history import events
from lakefuse.history.events import Access, Commit, JournalEntry
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.repo import Repo
from lakefuse.history.state import decode_commit
from lakefuse.names import title_of
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_TREE, Entry, Tree, Writer, tree_of
from lakefuse.objects.remains import Remains

_TOPIC = "repair"


def recover_commits(repo: Repo, caller: Caller, entries: Sequence[JournalEntry]) -> Iterator[str]:
    """Give what is left of each to a new branch, and say so.

    The branch starts at the repo's first commit, so that merging it never removes a file that was lost.
    """
    recovered = {body for _, body in repo.state.notes.get(_TOPIC, [])} | repo.state.commits.keys()
    waiting = [
        event
        for entry in entries
        for event in entry.events
        if isinstance(event, events.Committed) and events.commit_id(event.commit) not in recovered
    ]
    if not waiting:
        return
    _record_packs(repo, caller, entries)
    salvage = _Salvage(Remains(repo.objects))
    branches: dict[str, str] = {}
    for event in waiting:
        if event.branch not in branches:
            branches[event.branch] = _new_branch(repo, caller, event.branch)
        old_id, commit = events.commit_id(event.commit), decode_commit(event.commit)
        is_whole = _commit_again(repo, branches[event.branch], old_id, commit, salvage)
        title = title_of(commit.message)
        lacking = "" if is_whole else ", without the files whose content the store has lost"
        yield f'recovered {old_id.hex()[:8]} "{title}" on the branch {branches[event.branch]}{lacking}'


def _record_packs(repo: Repo, caller: Caller, entries: Sequence[JournalEntry]) -> None:
    sizes = {pack_id: item.size for pack_id, item in repo.listed_packs().items()}
    stored = {pack for entry in entries for pack in entry.added_packs if sizes.get(pack.id) == pack.size}

    def decide(_: int) -> list[events.Event]:
        known = repo.state.packs.live.keys() | repo.state.packs.removed
        packs = [pack for pack in stored if pack.id not in known]
        return [events.PacksAdded(tuple(packs))] if packs else []

    repo.append(caller.committer, decide)


def _new_branch(repo: Repo, caller: Caller, branch: str) -> str:
    """It is as private as the branch that it stands for."""
    refs, stem = repo.state.refs, f"recovered-{branch[:40]}"
    name = next(one for number in count(1) if (one := f"{stem}-{number}" if number > 1 else stem) not in refs)
    access = refs[branch].access if branch in refs else Access(0o700, caller.uid, caller.gid)
    created = events.RefCreated(name, repo.state.order[0].id, access)
    repo.append(caller.committer, lambda _: [] if name in refs else [created])
    return name


def _commit_again(repo: Repo, branch: str, old_id: bytes, old: Commit, salvage: "_Salvage") -> bool:
    """Returns whether all its files were left."""
    note = events.Noted(_TOPIC, old_id, f"recovered the commit {old_id.hex()[:8]}, which lay past a gap")
    metadata = {**old.metadata, "recovered_from": old_id.hex()}
    with repo.writer() as writer:
        root = replace(old.root, data=salvage.tree(writer, tree_of(old.root)))
        while True:
            parents = (repo.branch(branch).head,)
            new = NewCommit("commit", root, parents, old.author, old.committer, old.message, metadata)
            if publish(repo, branch, new, writer, lambda _: [note]):
                return salvage.remains.is_whole(old.root.data)


class _Salvage:
    def __init__(self, remains: Remains) -> None:
        self.remains = remains
        self._trees: dict[Tree, Tree] = {}

    def tree(self, writer: Writer, tree: Tree) -> Tree:
        """The files that the store has whole. Their provenance may be lost, so they get none."""
        if tree not in self._trees:
            kept: dict[bytes, Entry | None] = {}
            for entry in self._entries(tree):
                if isinstance(entry.data, Tree):
                    below = self.tree(writer, entry.data)
                    kept[entry.name] = (
                        replace(entry, data=below) if below.count or not entry.data.count else None
                    )
                elif self.remains.is_whole(entry.data):
                    kept[entry.name] = replace(entry, origin=b"")
            self._trees[tree] = trees.update(writer, EMPTY_TREE, kept)
        return self._trees[tree]

    def _entries(self, tree: Tree) -> Iterator[Entry]:
        with suppress(Corrupt):
            node = trees.load_node(self.remains, tree)
            yield from node.entries
            for child in node.children:
                yield from self._entries(child.tree)
