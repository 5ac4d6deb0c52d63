"""What a file, a directory, a commit or a repo was made from, and what was made from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from lakefuse.errors import AccessDenied
from lakefuse.history import log as history
from lakefuse.history.diff import diff, walk
from lakefuse.history.state import Recorded
from lakefuse.lake.staleness import preview, staleness_in
from lakefuse.names import is_within
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_ROOT, Content, is_directory
from lakefuse.objects.writer import ScratchWriter
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.provenance.queries.answers import Impact, Level, Provenance
from lakefuse.provenance.queries.downstream import Downstream
from lakefuse.provenance.queries.query_context import FileVersion, Made, QueryContext
from lakefuse.provenance.queries.rendering import show_impact, show_provenance
from lakefuse.provenance.queries.upstream import Upstream
from lakefuse.provenance.recording.locating import staged_files
from lakefuse.provenance.records.model import Input, Lookup, Output
from lakefuse.provenance.rerun.replay import Replay, ReplayPlanner
from lakefuse.provenance.staleness.graph import File
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import View
from lakefuse.staging import snapshot


class ImpactArguments(Arguments, frozen=True, kw_only=True):
    steps: bool = False


class ProvenanceArguments(ImpactArguments, frozen=True, kw_only=True):
    recursive: bool = False


class ReplayArguments(Arguments, frozen=True, kw_only=True):
    stored_command: bool = True


@operation("provenance", "query", ProvenanceArguments, show_provenance)
def provenance(call: Call, arguments: ProvenanceArguments) -> Provenance:
    context, level = _begin(call)
    staleness = staleness_in(call.lake, call.caller, context)
    upstream = Upstream(staleness, arguments.recursive)
    commit, subjects = _subjects(call, context, level)
    view = view_for(call, staleness) if call.ref else None

    def file_of(version: FileVersion, made: Made | None) -> File | None:
        if view is None:
            return made and staleness.in_use(version, made, context.branches_with(version))
        return made and staleness.version(view, version, made)

    upstream.follow((*subject, file_of(*subject)) for subject in subjects)
    for one in list(call.repo.state.order) if level == "repo" else [call.commit] if level == "commit" else []:
        upstream.add_commits(_declared_inputs(call, context, one))
    subject = FileVersion(call.repo.id, commit, call.path, None)
    return upstream.answer(level, subject, arguments.steps or arguments.recursive)


@operation("impact", "command", ImpactArguments, show_impact)
def impact(call: Call, arguments: ImpactArguments) -> Impact:
    context, level = _begin(call)
    call.lake.store.refresh()
    staleness = staleness_in(call.lake, call.caller, context)
    staged = [
        (repo_id, name, view.staged)
        for (repo_id, name), workspace in list(call.lake.staging.branches.items())
        if workspace.root.staged and (view := staleness.branch(repo_id, name))
    ]
    downstream = Downstream(staleness, (call.repo.id, call.ref), staged)

    def is_looked_up(lookup: Lookup) -> bool:
        if not context.may_read_path(lookup.repo, lookup.commit or None, lookup.path, lookup.ref):
            return False
        return level == "repo" or (level != "commit" and lookup.commit in context.history(call.commit))

    downstream.follow(call.repo.id, call.path, _sought(call, context, level), is_looked_up)
    return downstream.answer(level, call.repo.id, call.path, arguments.steps)


@operation("replay_plan", "command", ReplayArguments)
def replay(call: Call, arguments: ReplayArguments) -> Replay:
    """Only plans. `lakefuse rerun` does the rest through the mount, with its caller's own rights."""
    base = call.commit
    context, level = _begin(call)
    staged = preview(call.lake, context, staged_files(call.workspace)) if call.workspace else []
    # A staged file must share its run table with the job's other outputs, wherever they lie on the branch.
    whole = {output.path: context.made(call.repo.id, output.origin) for output in staged}
    subjects = (
        made if version.commit else whole.get(version.path, made)
        for version, made in _subjects(call, context, level)[1]
    )
    planner = ReplayPlanner(context, call.repo.id, base, staged, call.may_read)
    return planner.plan(filter(None, subjects), stored_command=arguments.stored_command)


def staleness_for(call: Call, supposed: View | None = None) -> Staleness:
    return staleness_in(call.lake, call.caller, QueryContext(call.lake.store, readable_by(call)), supposed)


def view_for(call: Call, staleness: Staleness) -> View:
    """A tag or a commit is judged on the branch that stands there, or else on the one that it was made on."""
    repo = call.repo
    if call.workspace is not None:
        return staleness.view(repo.id, call.workspace.name)
    commit = call.commit
    heads = sorted(ref.name for ref in list(repo.state.refs.values()) if ref.head is commit)
    names = [*(name for name in heads if name == commit.event.branch), *heads, commit.event.branch, "main"]
    views = filter(None, (staleness.branch(repo.id, name) for name in names))
    return next(views, View(repo.id, call.ref, repo.objects, commit.root))


def _begin(call: Call) -> tuple[QueryContext, Level]:
    context = QueryContext(call.lake.store, readable_by(call))
    if not call.ref:
        return context, "repo"
    call.require_sight(of_content=True)
    if not call.path:
        return context, "commit"
    return context, "directory" if is_directory(call.entry_at(call.path)) else "file"


def readable_by(asker: Call) -> Callable[[FileVersion, str], bool]:
    lake = asker.lake
    if asker.is_owner:
        return lambda version, ref: True

    @cache
    def call_at(repo_id: str, ref: str) -> Call:
        return Call(lake, asker.caller, lake.store.ids[repo_id], ref)

    @cache
    def may_read(version: FileVersion, ref: str) -> bool:
        if version.repo not in lake.store.ids:
            lake.store.refresh()
        if version.repo in lake.store.deleted:
            return False
        if version.commit is None and ref not in lake.branch_names(lake.store.repo_by_id(version.repo)):
            ref = "main"
        call = call_at(version.repo, version.commit.hex() if version.commit else ref)
        try:
            return call.may_read(version.path)
        except AccessDenied:
            return False

    return may_read


def _subjects(
    call: Call, context: QueryContext, level: Level
) -> tuple[bytes | None, list[tuple[FileVersion, Made | None]]]:
    """The commit that the answer is about, unless it is staged, and the files in question."""
    repo = call.repo
    found: list[tuple[bytes | None, Output]]
    if level == "repo":
        commit = None
        commits = list(repo.state.order)
        found = [(one.id, output) for one in commits for output in context.outputs(repo.id, one)]
    elif level == "commit":
        commit = call.commit.id
        outputs = [*_changed(call, call.commit), *context.outputs(repo.id, call.commit)]
        found = [(commit, output) for output in dict.fromkeys(outputs)]
    else:
        commit, found = _files(call, context)
    subjects = []
    for holder, output in found:
        version = FileVersion(repo.id, holder, output.path, output.content)
        if call.may_read(output.path) if call.ref else context.may_read(version, ""):
            subjects.append((version, context.made(repo.id, output.origin)))
    return commit, subjects


def _changed(call: Call, commit: Recorded) -> Iterator[Output]:
    """For a merge, these are the files that it brought."""
    before = commit.parents[0].root if commit.parents else EMPTY_ROOT
    for change in diff(call.repo.objects, before, commit.root):
        if change.new is not None and isinstance(change.new.data, Content):
            yield Output(change.path, change.new.data, change.new.origin)


def _declared_inputs(call: Call, context: QueryContext, commit: Recorded) -> list[tuple[str, bytes]]:
    """A pipeline's commit names its input commits even where it wrote nothing."""
    if not commit.commit.provenance or not context.may_read_path(call.repo.id, commit.id, b""):
        return []
    manifest = context.records(call.repo.id).manifest(commit.commit.provenance)
    named = () if manifest.run_table else manifest.commits
    return [(repo, read) for repo, read in named if context.may_read_path(repo, read, b"")]


def _files(call: Call, context: QueryContext) -> tuple[bytes | None, list[tuple[bytes | None, Output]]]:
    """The files at or below the path, each with a commit that holds it unless it is staged."""
    writer = ScratchWriter(call.repo.objects)
    staged: dict[bytes, Output] = {}
    if call.workspace is not None and call.workspace.has_staged:
        taken = snapshot.take(call.workspace, call.path)
        staged = {output.path: output for output in preview(call.lake, context, taken.files)}
        base, old, new = call.repo.state.commits[taken.base], taken.old, taken.build(writer)
    else:
        base = call.commit
        old = new = trees.find(writer, base.root, call.path)
    if new is None:
        raise call.not_found()
    changed = staged.keys() | {change.path for change in diff(writer, old, new, call.path)}
    blamed = history.blame(call.repo.objects, base, call.path)
    commit = blamed.id if blamed else None
    return None if changed else commit, [
        (None if path in changed else commit, staged.get(path) or Output(path, entry.data, entry.origin))
        for path, entry in walk(writer, new, call.path)
        if isinstance(entry.data, Content)
    ]


def _sought(call: Call, context: QueryContext, level: Level) -> Callable[[FileVersion, Input], bool]:
    """Which of the repo's inputs count as the thing that was asked about."""
    if level == "repo":
        return lambda version, found: context.may_read(version, found.ref)
    head, repo = call.commit, call.repo
    if level == "commit":
        written = {(output.path, output.content) for output in _changed(call, head)}
        return lambda version, _: (
            (version.commit == head.id or (version.path, version.content) in written)
            and call.may_read(version.path)
        )

    # A file that has been removed still has consequences.
    is_gone = call.entry_at(call.path) is None and history.blame(repo.objects, head, call.path) is not None
    now = [] if is_gone else [output for _, output in _files(call, context)[1] if call.may_read(output.path)]
    by_path = {(output.path, output.content) for output in now}
    by_record = defaultdict(list)
    for output in now:
        by_record[output.origin, output.content].append(output.path)

    def was_renamed(version: FileVersion, found: Input) -> bool:
        """One process can write the same bytes twice, so the two paths must not have held them together."""
        paths = by_record.get((found.origin, version.content)) if found.origin else None
        then = repo.state.commits.get(version.commit or b"")
        if not paths or then is None or context.content_at(repo.id, head, version.path) is not None:
            return False
        return any(context.content_at(repo.id, then, path) != version.content for path in paths)

    @cache
    def was_held(path: bytes) -> set[Content | None]:
        return {context.content_at(repo.id, one, path) for one in history.log(repo.objects, head, path)}

    def is_sought(version: FileVersion, found: Input) -> bool:
        if not is_within(version.path, call.path):
            return was_renamed(version, found)
        if not call.may_read(version.path):
            return False
        if version.content is not None and (version.path, version.content) in by_path:
            return True
        if call.workspace is None:
            return False
        if version.commit is None:
            return found.ref == call.ref
        return version.commit in context.history(head) or version.content in was_held(version.path)

    return is_sought
