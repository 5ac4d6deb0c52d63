"""What a merge would do, for someone who may only read.

A dry run takes the right to merge, uploads packs and runs hooks. This joins the same trees in memory.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

import msgspec

from lakefuse.errors import AccessDenied, CheckRefused, MergeConflict
from lakefuse.history import graph
from lakefuse.history.diff import diff
from lakefuse.history.merge import Side, merge_base
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import reservation, settings_of
from lakefuse.lake.merges import Merging
from lakefuse.lake.requests import MergeRequest
from lakefuse.lake.separation import require_separate_merger
from lakefuse.names import show_path
from lakefuse.objects import trees
from lakefuse.objects.loose import Loose, LooseWriter
from lakefuse.objects.model import Entry, chunk_id, same
from lakefuse.objects.packs import Kind
from lakefuse.objects.store import Objects
from lakefuse.operations.browsing import has_changes
from lakefuse.operations.call import Call
from lakefuse.operations.commit_info import CommitInfo
from lakefuse.operations.stale import stale_with
from lakefuse.operations.table import Arguments, operation
from lakefuse.policy.checks import Proposal, run_checks
from lakefuse.provenance.queries.stale_answers import StaleOutput
from lakefuse.staging import snapshot
from lakefuse.tables.merging.results import CellClash

_COMMITS_LISTED = 10
_MOST_BYTES = 128 << 20
"""Of tables that were merged by rows. The rest is not kept, and so no check can read it."""


class SourceArguments(Arguments, frozen=True, kw_only=True):
    """The call names the branch to merge into."""

    source: str


class PreviewArguments(SourceArguments, frozen=True, kw_only=True):
    rows: bool = False
    key: tuple[str, ...] = ()
    resolve: dict[str, Side] = {}


class Commits(msgspec.Struct):
    count: int
    latest: list[CommitInfo]


class CellConflict(CellClash, frozen=True):
    path: str


class CheckPreview(msgspec.Struct):
    check: str
    state: Literal["passed", "failed", "not_run", "not_needed"]
    message: str = ""
    metadata: tuple[str, ...] = ()
    """The keys that the merge must be given."""


class Divergence(msgspec.Struct):
    source: str
    dest: str
    base: str
    ahead: Commits
    behind: Commits
    source_is_staged: bool


class MergePreview(msgspec.Struct):
    obstacles: list[str] = []
    """What else would keep the caller from merging."""
    refusal: str | None = None
    """Set if there are conflicts, including any that the caller may not see."""
    conflicts: list[str] = []
    cell_conflicts: list[CellConflict] = []
    notes: tuple[str, ...] = ()
    checks: list[CheckPreview] = []
    made_stale: list[StaleOutput] | None = None
    """None while there are conflicts."""


class _MemoryWriter(LooseWriter):
    """What it is given reads like any stored object, for as long as the writer lives."""

    def __init__(self, objects: Objects) -> None:
        super().__init__(objects, objects.local.loose, {})
        self._chunks: list[Loose] = []
        self.data_bytes = 0

    def put_chunk(self, data: bytes | memoryview) -> bytes:
        identifier = chunk_id(data)
        self.data_bytes += len(data)
        if self.data_bytes <= _MOST_BYTES:
            self._chunks.append(self._loose.add(identifier, Kind.DATA, bytes(data)))
        return identifier


def _source(call: Call, arguments: SourceArguments) -> Call:
    other = call.at(arguments.source)
    call.branch()
    call.require_sight()
    other.require_sight()
    return other


@operation("divergence", "command", SourceArguments)
def divergence(call: Call, arguments: SourceArguments) -> Divergence:
    call.repo.refresh()
    call.lake.show_changes(call.repo)
    other = _source(call, arguments)
    head, source = call.commit, other.commit
    ahead, behind = graph.ahead_and_behind(source, head)
    return Divergence(
        source.hex, head.hex, graph.merge_bases([head], [source])[-1].hex,
        _only_in(source, head, ahead), _only_in(head, source, behind), has_changes(other),
    )  # fmt: skip


@operation("merge_preview", "command", PreviewArguments)
def merge_preview(call: Call, arguments: PreviewArguments) -> MergePreview:
    head, source = call.commit, _source(call, arguments).commit
    request = MergeRequest(**msgspec.structs.asdict(arguments))
    merging = Merging(call.lake, call.branch(), call.caller, request, call.progress)
    preview, writer = MergePreview(), _MemoryWriter(call.repo.objects)
    text, root = "both sides changed {}", None
    try:
        root = merging.join(writer, merge_base(writer, [head], [source]), head.root, source.root, text)
    except MergeConflict as error:
        details: dict[str, Any] = error.details
        preview.refusal, preview.conflicts = error.message.partition("\n")[0], details["conflicts"]
        preview.cell_conflicts = msgspec.convert(details["cell_conflicts"], list[CellConflict])
    preview.notes, preview.obstacles = merging.notes, list(_obstacles(call, head, source, root or head.root))
    preview.checks = list(_verdicts(call, head.root, root, writer.data_bytes <= _MOST_BYTES))
    preview.made_stale = _made_stale(call, head.root, root) if root else None
    return preview


def _made_stale(call: Call, before: Entry, after: Entry) -> list[StaleOutput]:
    """Without those that are as bad on the branch already."""
    outputs = stale_with(call, call.repo.objects, after).outputs
    earlier = stale_with(call, call.repo.objects, before).outputs if outputs else ()
    known = {one.path: one.state for one in earlier}
    return [one for one in outputs if known.get(one.path) not in ("stale", one.state)]


def _only_in(one: Recorded, other: Recorded, count: int) -> Commits:
    """Children come before their parents, so a commit is known to be shared by the time that it is met."""

    def own() -> Iterator[Recorded]:
        shared = {other}
        for commit in graph.walk([one, other]):
            if commit in shared:
                shared.update(commit.parents)
            else:
                yield commit

    return Commits(count, list(map(CommitInfo.of, islice(own(), min(count, _COMMITS_LISTED)))))


def _obstacles(call: Call, head: Recorded, source: Recorded, root: Entry) -> Iterator[str]:
    repo, guard, settings = call.repo, call.lake.guard, settings_of(call.repo)
    if refusal := reservation(repo, call.ref):
        yield refusal.message
    try:
        guard.require_merger(repo, call.ref, call.caller)
        require_separate_merger(repo, call.ref, call.caller, source, head)
        guard.require_mode(call.access, call.caller, os.W_OK, f"@{call.ref}")
        if not (settings.protects(call.ref) and settings.mergers is not None):
            guard.require_writes(repo, call.caller, (one.path for one in diff(repo.objects, head.root, root)))
    except AccessDenied as error:
        yield f"{error.message}, so someone else has to merge it"
    staged = snapshot.take(call.branch()).changes() if call.branch().has_staged else []
    for path in (change.path for change in staged if call.may_see(change.path)):
        if not same(*(trees.find(repo.objects, side, path) for side in (head.root, root))):
            yield f"{call.ref} has staged changes in the way, such as {show_path(path)}"
            break


def _verdicts(call: Call, before: Entry, after: Entry | None, is_readable: bool) -> Iterator[CheckPreview]:
    """Each check on its own, so that one refusal hides no other. `after` is None if there are conflicts."""
    settings, objects = settings_of(call.repo), call.repo.objects
    for check in (one for one in settings.checks if one.guards("merge", call.ref)):
        if after is None:
            yield CheckPreview(check.name, "not_run", "it runs once the conflicts are settled")
            continue
        if check.reads_tables and not is_readable:
            why = "the merged tables are too large to preview"
            yield CheckPreview(check.name, "not_run", why, check.metadata)
            continue
        proposal = Proposal(
            "merge", call.repo.name, call.ref, call.caller, "", {},
            changes=lambda: ((change.path, change.kind) for change in diff(objects, before, after)),
            before=before, after=after, objects=lambda: objects,
            expose=lambda root: call.lake.expose(call.repo, root, call.access),
        )  # fmt: skip
        built_in = replace(check, command=None, url=None, metadata=())
        try:
            applies = run_checks(replace(settings, checks=(built_in,)), proposal, allow_hooks=False)
        except CheckRefused as error:
            why = error.message.partition("this merge: ")[2]
            yield CheckPreview(check.name, "failed", why, check.metadata)
            continue
        left = [f"it needs the metadata {', '.join(check.metadata)}"] * bool(check.metadata)
        left += ["it is a hook, which only a merge or its dry run starts"] * bool(check.command or check.url)
        if not applies:
            yield CheckPreview(check.name, "not_needed", "none of its paths would change")
        elif left:
            passed = ["its tables pass"] * check.reads_tables
            yield CheckPreview(check.name, "not_run", "; ".join(passed + left), check.metadata)
        else:
            yield CheckPreview(check.name, "passed")
