"""What a mount holds on local disk, and what it has asked of the store."""

import msgspec

from lakefuse.lineage.anchors.automatic import Progress
from lakefuse.names import show_text
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.units import format_size

_REQUESTS = ("get", "put", "list", "delete")


class CacheUse(msgspec.Struct):
    bytes: int
    limit: int
    hits: int
    misses: int


class Stats(msgspec.Struct):
    """Counts run from the start of the mount."""

    cache: CacheUse
    staged_bytes: int
    requests: dict[str, int]
    bytes_read: int
    bytes_written: int
    auto_anchor: dict[str, Progress]

    def plain(self) -> str:
        cache = self.cache
        lines = [
            f"cache     {format_size(cache.bytes)} of {format_size(cache.limit)}, "
            f"{cache.hits:,} hits, {cache.misses:,} misses",
            f"staged    {format_size(self.staged_bytes)}",
            "requests  " + ", ".join(f"{count:,} {kind}" for kind, count in self.requests.items()),
            f"traffic   {format_size(self.bytes_read)} read, {format_size(self.bytes_written)} written",
        ]
        for dataset, progress in self.auto_anchor.items():
            detail = progress.message or f"{progress.anchored_versions} versions"
            lines.append(f"anchor    {dataset}: {progress.state.replace('_', ' ')}, {detail}")
        return "\n".join(map(show_text, lines))


@operation("stats", "command", Arguments, Stats.plain)
def stats(call: Call, _: Arguments) -> Stats:
    lake = call.lake
    cache, counts = lake.store.local.cache, lake.store.storage.counts
    # The anchored datasets are paths, which access rules may hide from other users.
    anchoring = lake.auto_anchor if lake.guard.is_owner(call.caller.uid) else None
    return Stats(
        CacheUse(cache.size, cache.limit, cache.hits, cache.misses),
        lake.staging.staged_bytes(),
        {kind: counts[kind] for kind in _REQUESTS},
        counts["bytes_read"],
        counts["bytes_written"],
        anchoring.progress() if anchoring else {},
    )
