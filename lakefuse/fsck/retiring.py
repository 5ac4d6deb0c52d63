"""Taking a faulty pack out of a repo, once other packs hold what it has lost."""

from collections.abc import Iterator
from contextlib import suppress

from lakefuse.errors import Corrupt
from lakefuse.fsck.checking import FsckFindings
from lakefuse.history import events
from lakefuse.history.publish import append_with_packs
from lakefuse.history.repo import Repo
from lakefuse.objects.packs import Pack, decode_index, decode_object


def retire_packs(repo: Repo, who: str, found: FsckFindings) -> Iterator[str]:
    """The check must have read all data, or the other copies might be damaged too."""
    expected = found.entries
    for pack in found.needless_packs:
        key = repo.objects.locator.key(pack.id)
        if _retire(repo, who, pack, repo.storage.get_if_present(key) or b"", expected):
            expected += 1
            repo.storage.delete(key)
            yield f"removed {key}, whose content is in other packs"


def _retire(repo: Repo, who: str, pack: Pack, data: bytes, checked_entries: int) -> bool:
    try:
        placed = decode_index(pack, data[pack.index_start : pack.size])
    except Corrupt:
        placed = []
    # A writer that knows such a pack from its own index may have counted on it since the check.
    is_risky = not placed and len(data) == pack.size

    def decide(_: int) -> list[events.Event] | None:
        has_moved = is_risky and len(repo.journal.entries) > checked_entries
        return (
            None if has_moved or pack.id not in repo.state.packs.live else [events.PacksRemoved((pack.id,))]
        )

    with repo.writer() as writer:
        for one, offset, length in placed:
            with suppress(Corrupt):
                decode_object(data[offset : offset + length], one, pack.kind)
                writer.put_stored(pack.kind, one, data[offset : offset + length])
        return append_with_packs(repo, who, writer, decide)
