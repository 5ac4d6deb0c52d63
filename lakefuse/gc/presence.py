"""Keeping collected content out of refs: each head is whole, though its ancestors need not be."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice

from lakefuse.errors import ContentCollected
from lakefuse.history.diff import diff
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.objects import trees
from lakefuse.objects.chunks import parts
from lakefuse.objects.locator import Location
from lakefuse.objects.model import Content, Entry, Reader, Tree, is_stored
from lakefuse.objects.packs import Kind, Pack
from lakefuse.objects.writer import PackWriter

_NAMED = 5

_Data = Content | Tree


def require_content(repo: Repo, commit: Recorded) -> None:
    """Call it while deciding the entry. A collector that lands later then sees the new ref."""
    if any(ref.head is commit for ref in list(repo.state.refs.values())):
        return
    if is_collected(repo, repo.branch("main").head.root, commit.root):
        raise ContentCollected(
            f"garbage collection has removed files of {commit.hex[:8]}",
            hint=f"copy what is left of them out of {repo.name}/@{commit.hex[:8]}",
        )


def collected_paths(repo: Repo, writer: PackWriter, head: Entry, root: Entry) -> list[bytes]:
    """The first few files that `root` would bring to `head` without all their content.

    The answer holds until the journal records another collection.
    """
    if not repo.state.packs.removed:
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
        for chunk in _new_chunks(repo.objects, whole, entry) if packs.removed else ():
            if not is_held(locator.find(chunk, Kind.DATA)):
                # The search stopped at another writer's pack, which may never land.
                locator.learn_chunks(sys.maxsize)
                if not is_held(locator.known(chunk, Kind.DATA)):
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


def _new_chunks(reader: Reader, old: Entry | None, new: Entry | None) -> Iterator[bytes]:
    """Both sides descend in step, so that a moved directory or an edited file costs only what differs."""
    before, after = _stored([old] if old else []), _stored([new] if new else [])
    seen: set[_Data] = set()
    while after:
        before, after = before - after, after - before - seen
        seen.update(before, after)
        yield from (data.id for data in after if isinstance(data, Content) and not data.height)
        after = _below(reader, after)
        before = _below(reader, before) if after else set()


def _stored(entries: Iterable[Entry]) -> set[_Data]:
    return {entry.data for entry in entries if is_stored(entry.data)}


def _below(reader: Reader, level: set[_Data]) -> set[_Data]:
    found: set[_Data] = set()
    for data in level:
        if isinstance(data, Tree):
            node = trees.load_node(reader, data)
            found.update(_stored(node.entries), (child.tree for child in node.children))
        elif data.height:
            found.update(parts(reader, data))
    return found
