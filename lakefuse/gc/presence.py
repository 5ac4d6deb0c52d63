"""Keeping collected content out of refs: each branch's head is whole, though its ancestors need not be."""

import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from lakefuse.errors import ContentCollected, ContentPurged
from lakefuse.history import graph
from lakefuse.history.diff import diff
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.objects import trees
from lakefuse.objects.chunks import parts
from lakefuse.objects.locator import Location
from lakefuse.objects.model import EMPTY_ROOT, Content, Entry, Reader, Tree, is_stored
from lakefuse.objects.packs import Kind, Pack
from lakefuse.objects.writer import PackWriter

_NAMED = 5

_Data = Content | Tree

Removal = Literal["purged", "expired", "collected"]


def require_content(repo: Repo, commit: Recorded) -> None:
    """Call it while deciding the entry. A collector that lands later then sees the new ref."""
    if any(ref.head is commit and is_whole(repo, ref.is_tag) for ref in list(repo.state.refs.values())):
        return
    main = repo.branch("main").head.root
    if is_collected(repo, main, commit.root):
        kind, cause = cause_of_gap(repo, main, commit.root)
        raise kind(
            f"{cause} has removed files of {commit.hex[:8]}",
            hint=f"copy what is left of them out of {repo.name}/@{commit.hex[:8]}",
        )


def is_whole(repo: Repo, is_tag: bool) -> bool:
    """Whether a ref is sure to have all its content. A purge can change no tag, so it leaves gaps in them."""
    return not (is_tag and repo.state.purges)


def cause_of_gap(repo: Repo, whole: Entry | None, entry: Entry | None) -> tuple[type[ContentCollected], str]:
    """For what `is_collected`: the error, and the subject of its sentence."""
    is_purged = repo.state.purges and Removals(repo, b"").has_purged(whole, entry)
    return (ContentPurged, "a purge") if is_purged else (ContentCollected, "garbage collection")


class Removals:
    """Why versions of one path cannot be read, for one request. It asks the store nothing about each.

    A version is compared with the last one that lacked nothing, so going through a log costs its changes.
    """

    def __init__(self, repo: Repo, path: bytes) -> None:
        self._repo = repo
        self._path = path
        self._whole: dict[bool, Entry | None] = {}
        self._learnt: set[Kind] = set()

    def of(self, commit: Recorded) -> Removal | None:
        repo = self._repo
        if not repo.state.packs.may_lack_content:
            return None
        entry = trees.find(repo.objects, commit.root, self._path)
        for is_purge in (True, False) if repo.state.purges else (False,):
            if is_purge not in self._whole:
                self._whole[is_purge] = trees.find(repo.objects, repo.branch("main").head.root, self._path)
            if (self.has_purged if is_purge else self._has_gap)(self._whole[is_purge], entry):
                return "purged" if is_purge else "expired" if commit in self._expiring else "collected"
            self._whole[is_purge] = entry or self._whole[is_purge]
        return None

    @cached_property
    def _expiring(self) -> set[Recorded]:
        state = self._repo.state
        heads = [ref.head for ref in list(state.refs.values()) if state.has_retention]
        return set(graph.walk(heads))

    def has_purged(self, whole: Entry | None, entry: Entry | None) -> bool:
        purged = self._repo.state.packs.purged_files
        files = (one for one in _new_content(self._repo.objects, whole, entry) if one.id in purged)
        return any(one.source or self._has_gap(None, replace(EMPTY_ROOT, data=one)) for one in files)

    def _has_gap(self, whole: Entry | None, entry: Entry | None) -> bool:
        objects = self._repo.objects
        chunks = (one.id for one in _new_content(objects, whole, entry) if not one.height)
        removed = (one for one in chunks if self._is_in(Kind.COLLECTED, one))
        return any(
            objects.local.loose.get(one) is None and not self._is_in(Kind.DATA, one) for one in removed
        )

    def _is_in(self, kind: Kind, chunk: bytes) -> bool:
        locator = self._repo.objects.locator
        if kind not in self._learnt:
            self._learnt.add(kind)
            if kind is Kind.DATA:
                locator.learn_chunks(sys.maxsize)
            else:
                locator.learn_removed()
        return bool(locator.known(chunk, kind))


def removal_error(repo: Repo, commit: Recorded, path: bytes, what: str) -> ContentCollected:
    """For a version that `is_collected`. `what` names it in the message."""
    removal = Removals(repo, path).of(commit) or "collected"
    if removal == "purged":
        return ContentPurged(f"the content of {what} was purged", removed=removal)
    if removal == "expired":
        hint = "a retention rule let `lakefuse gc` free it; `lakefuse config` shows the rules"
        return ContentCollected(f"the content of {what} has expired", hint=hint, removed=removal)
    return ContentCollected(f"the content of {what} was collected", removed=removal)


def collected_paths(repo: Repo, writer: PackWriter, head: Entry, root: Entry) -> list[bytes]:
    """The first few files that `root` would bring to `head` without all their content.

    The answer holds until the journal records another collection.
    """
    if not repo.state.packs.may_lack_content:
        return []
    own = writer.flush()

    writer.require_packs()  # What the writer itself counted on, it can write again.
    if not is_collected(repo, head, root, own):
        return []
    writer.require_packs()  # The search has read the journal again.
    changes = diff(repo.objects, head, root)
    return list(islice((one.path for one in changes if is_collected(repo, one.old, one.new, own)), _NAMED))


def is_collected(repo: Repo, whole: Entry | None, entry: Entry | None, own: Iterable[Pack] = ()) -> bool:
    """Whether any of `entry` is gone. What it shares with `whole` is not looked at.

    `own` are packs that the journal does not name yet, but will along with `entry`.
    """
    packs, locator, arriving = repo.state.packs, repo.objects.locator, {pack.id for pack in own}

    def is_held(places: list[Location]) -> bool:
        return any(place.pack.id in packs.live or place.pack.id in arriving for place in places)

    try:
        for one in _new_content(repo.objects, whole, entry) if packs.may_lack_content else ():
            if one.source and one.id in packs.purged_files:
                return True
            if is_stored(one) and not one.height and not is_held(locator.find(one.id, Kind.DATA)):
                # The search stopped at another writer's pack, which may never land.
                locator.learn_chunks(sys.maxsize)
                if not is_held(locator.known(one.id, Kind.DATA)):
                    return True
    except ContentCollected:
        return True
    return False


def unheld(repo: Repo, chunks: set[bytes]) -> set[bytes]:
    """Those of which no pack that the journal names has a copy."""
    locator, live = repo.objects.locator, repo.state.packs.live
    if chunks:
        locator.learn_chunks(sys.maxsize)
    return {
        one for one in chunks if not any(place.pack.id in live for place in locator.known(one, Kind.DATA))
    }


def _new_content(reader: Reader, old: Entry | None, new: Entry | None) -> Iterator[Content]:
    """Files, lists and chunks. Both sides descend in step, so a move or an edit costs only what differs."""
    before, after = _stored([old] if old else []), _stored([new] if new else [])
    seen: set[_Data] = set()
    while after:
        before, after = before - after, after - before - seen
        seen.update(before, after)
        yield from (data for data in after if isinstance(data, Content))
        after = _below(reader, after)
        before = _below(reader, before) if after else set()


def _stored(entries: Iterable[Entry]) -> set[_Data]:
    return {data for one in entries if isinstance(data := one.data, Content) or is_stored(data)}


def _below(reader: Reader, level: set[_Data]) -> set[_Data]:
    found: set[_Data] = set()
    for data in level:
        if isinstance(data, Tree):
            node = trees.load_node(reader, data)
            found.update(_stored(node.entries), (child.tree for child in node.children))
        elif data.height:
            found.update(parts(reader, data))
    return found
