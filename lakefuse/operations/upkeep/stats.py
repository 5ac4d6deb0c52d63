"""What a mount holds on local disk, and what it has asked of the store."""

import msgspec

from lakefuse.anchors.automatic import AnchoringState
from lakefuse.fs import action_log
from lakefuse.names import show_text
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.storage.base import LATENCY_BOUNDS, REQUESTS
from lakefuse.units import counted, format_size


class CacheUse(msgspec.Struct):
    bytes: int
    limit: int
    hits: int
    misses: int


class StoreUse(msgspec.Struct):
    get: int
    put: int
    list: int
    delete: int
    bytes_read: int
    bytes_written: int


class Latency(msgspec.Struct):
    buckets: dict[str, int]
    """By each bucket's upper end in seconds, how many requests fell in that bucket alone."""
    seconds: float


class Stats(msgspec.Struct):
    """Counts run from the start of the mount."""

    cache: CacheUse
    staged_bytes: int
    store: StoreUse
    auto_anchor: dict[str, AnchoringState]
    errors: dict[str, int]
    retries: int
    latency: dict[str, Latency]
    actions: dict[str, dict[str, int]]

    def plain(self) -> str:
        cache, store = self.cache, self.store
        lines = [
            f"cache     {format_size(cache.bytes)} of {format_size(cache.limit)}, "
            f"{cache.hits:,} hits, {cache.misses:,} misses",
            f"staged    {format_size(self.staged_bytes)}",
            f"requests  {store.get:,} get, {store.put:,} put, {store.list:,} list, {store.delete:,} delete",
            f"errors    {sum(self.errors.values()):,} failed, {self.retries:,} retried",
            f"traffic   {format_size(store.bytes_read)} read, {format_size(store.bytes_written)} written",
        ]
        for dataset, progress in self.auto_anchor.items():
            detail = progress.message or counted(progress.anchored_versions, "version")
            lines.append(f"anchor    {dataset}: {progress.state.replace('_', ' ')}, {detail}")
        return "\n".join(map(show_text, lines))


@operation("stats", "command", Arguments, Stats.plain)
def stats(call: Call, _: Arguments) -> Stats:
    lake = call.lake
    cache, counts = lake.store.local.cache, lake.store.storage.counts
    # The anchored datasets are paths, which access rules may hide from other users.
    anchoring = lake.auto_anchor if call.is_owner else None
    timings, buckets = lake.store.storage.timings.copy(), [*enumerate([*map(str, LATENCY_BOUNDS), "+Inf"])]
    actions: dict[str, dict[str, int]] = {}
    for (action, outcome), count in sorted(action_log.counts.items()):
        actions.setdefault(action, {})[outcome] = count
    return Stats(
        CacheUse(cache.size, cache.limit, cache.hits, cache.misses),
        lake.staging.staged_bytes(),
        StoreUse(*(counts[field] for field in StoreUse.__struct_fields__)),
        anchoring.progress() if anchoring else {},
        {kind: timings[kind, "errors"] for kind in REQUESTS},
        counts["retry"],
        {k: Latency({end: timings[k, at] for at, end in buckets}, timings[k, "ns"] / 1e9) for k in REQUESTS},
        actions,
    )
