"""How much a repo stores, and what holds it."""

import msgspec

from lakefuse.gc.usage import Held
from lakefuse.names import show_text
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.operations.upkeep.gc import collector_for
from lakefuse.units import format_size


class Usage(msgspec.Struct):
    repo: str
    stored_bytes: int
    held: Held
    metadata_bytes: int
    read_by: list[str]
    """The other repos whose provenance leads to this one."""

    def plain(self) -> str:
        held, readers = self.held, "".join(f" or of {name}" for name in self.read_by)
        rows = [
            ("heads", held.heads, "at the heads of branches"),
            ("other refs", held.other_refs, "in tags and staged changes, or given to pipelines"),
            ("history", held.history, "in older commits"),
            ("provenance", held.provenance, f"kept only as inputs, by the records of {self.repo}{readers}"),
            ("garbage", held.garbage, "for `lakefuse gc` to free, or uploaded ahead of a commit"),
            ("metadata", self.metadata_bytes, "trees, records and indexes"),
        ]
        lines = [f"{name:<11}{format_size(size):>11}  {text}" for name, size, text in rows]
        return "\n".join(map(show_text, [f"{self.repo} stores {format_size(self.stored_bytes)}", *lines]))


@operation("usage", "command", Arguments, Usage.plain)
def usage(call: Call, _: Arguments) -> Usage:
    call.require_repo_readable()
    call.lake.store.refresh()
    stored, held, readers = collector_for(call, 0, dry_run=True).measure(call.repo.id)
    return Usage(call.repo.name, stored, held, stored - sum(msgspec.structs.astuple(held)), readers)
