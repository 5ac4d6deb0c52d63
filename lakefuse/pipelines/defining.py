"""Applying, retrying and deleting a pipeline. Each is one entry in its repo's journal."""

import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, Busy, NameTaken, NotFound
from lakefuse.history import events
from lakefuse.history.events import Access
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.lake.guard import settings_of
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import with_writer
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import EMPTY_ROOT, Entry, Tree, Writer, tree_of
from lakefuse.objects.writer import PackWriter
from lakefuse.pipelines import records
from lakefuse.pipelines.planner import listed_repos, planner_of
from lakefuse.pipelines.records import (
    CODE_BRANCH,
    Basis,
    Defined,
    Limited,
    PipelineBranch,
    PipelineInput,
    noted,
)
from lakefuse.pipelines.schedule import Schedule
from lakefuse.pipelines.spec import CodeFile, Spec, code_path, mistake
from lakefuse.pipelines.timeline import Timeline
from lakefuse.sharing.draft import TreeDraft


def apply(lake: Lake, caller: Caller, spec: Spec, code: Sequence[CodeFile]) -> tuple[str, Defined]:
    """Returns "created", "updated" or "unchanged", and the version that is now in force."""
    store = lake.store
    store.require_writable()
    store.refresh()
    files = [(code_path(file), file) for file in code]
    repos = {name: _input_repo(lake, caller, spec, name) for name in sorted(spec.inputs)}
    sources = tuple(
        PipelineInput(name, PipelineBranch(repo.id, spec.inputs[name].branch), spec.inputs[name].glob)
        for name, repo in repos.items()
    )
    _require_real_heads(planner_of(store).schedule(refresh=True, also=repos.values()), spec.name, sources)
    repo = _output_repo(lake, caller, spec, sources)
    listing = noted(records.ListedPipeline(repo.id), f"listed the pipeline {spec.name}")
    store.journal.append(caller.committer, lambda _: [] if repo.id in listed_repos(store) else [listing])
    limits = Limited(spec.seconds, spec.retries)

    def attempt(writer: PackWriter) -> tuple[str, Defined] | None:
        schedule = planner_of(store).schedule(refresh=True, also=[repo, *repos.values()])
        timeline = schedule.timelines[repo.id]
        start, old = _start(schedule, timeline.main, sources), timeline.version
        root = replace(EMPTY_ROOT, data=_code_tree(writer, files, repo.state.access))
        if old is None:
            _require_unused(lake, repo)
            if CODE_BRANCH not in repo.state.refs:
                created = events.RefCreated(CODE_BRANCH, repo.state.order[0].id, repo.state.access)
                repo.append(caller.committer, lambda _: [] if CODE_BRANCH in repo.state.refs else [created])
                return None
        elif (old.command, old.inputs) == (spec.command, sources) and (
            repo.state.commits[old.code].root.fingerprint == root.fingerprint
        ):
            return _change_limits(caller, timeline, limits), old
        version = Defined(spec.command, sources, b"", start)

        def confirm(commit_id: bytes) -> list[events.Event] | None:
            if len(repo.journal.entries) != timeline.length:
                return None
            holder = f"the pipeline {spec.name}"
            return [
                *(events.Reserved(branch, holder) for branch in ("main", CODE_BRANCH) if old is None),
                noted(replace(version, code=commit_id), f"applied {holder}"),
                noted(limits, _describe(limits)),
            ]

        new = NewCommit(
            records.APPLY_ACTION, root, (repo.branch(CODE_BRANCH).head,), caller.login, caller.committer,
            f"Apply the pipeline {spec.name}", {"command": spec.command},
        )  # fmt: skip
        made = publish(repo, CODE_BRANCH, new, writer, confirm)
        return ("updated" if old else "created", replace(version, code=made.id)) if made else None

    while not (outcome := with_writer(repo, attempt)):
        pass
    lake.show_changes(repo)
    return outcome


def _input_repo(lake: Lake, caller: Caller, spec: Spec, name: str) -> Repo:
    wanted = spec.inputs[name]
    if wanted.repo == spec.name:
        raise mistake(f"inputs.{name}.repo", f"it makes a cycle: {spec.name} would read its own repo")
    try:
        repo = lake.store.repo(wanted.repo)
    except NotFound as error:
        hint = "create it, or apply the pipeline of that name first"
        raise mistake(f"inputs.{name}.repo", error.message, hint) from None
    repo.refresh()
    lake.guard.require_admin(repo, caller, f"apply a pipeline that reads {repo.name}")
    try:
        repo.branch(wanted.branch)
    except NotFound as error:
        raise mistake(f"inputs.{name}.branch", error.message, error.hint) from None
    return repo


def _output_repo(lake: Lake, caller: Caller, spec: Spec, sources: Sequence[PipelineInput]) -> Repo:
    store = lake.store
    if spec.name not in store.names:
        mode = 0o755 if all(_is_public(store, source.node) for source in sources) else 0o700
        # Whoever applies it must be able to change and delete it later.
        settings = f'admins = ["user:{caller.uid}"]\n'
        more = [] if lake.guard.is_owner(caller.uid) else [events.Configured(settings)]
        with suppress(NameTaken):
            return store.create_repo(spec.name, caller.committer, Access(mode, caller.uid, caller.gid), *more)
    repo = store.repo(spec.name)
    repo.refresh()
    if not lake.guard.is_admin(repo, caller):
        raise AccessDenied(
            f"only the mount's owner and the admins of {repo.name} may apply a pipeline of that name",
            hint="ask one of them, or choose another name",
        )
    return repo


def _is_public(store: Store, node: PipelineBranch) -> bool:
    """Output that is made from restricted data starts out private."""
    repo = store.repo_by_id(node.repo)
    modes = (repo.state.access.mode, repo.branch(node.branch).access.mode)
    is_restricted = any(rule.read is not None for rule in settings_of(repo).access.rules)
    return all(mode & os.X_OK for mode in modes) and not is_restricted


def _start(schedule: Schedule, own: PipelineBranch, sources: Sequence[PipelineInput]) -> Basis:
    heads = schedule.heads()
    for source in sources:
        if own in dict(schedule.project([source.node], heads)):
            reader, made = (schedule.store.ids[node.repo] for node in (source.node, own))
            problem = f"it makes a cycle: {made} would read {reader}, which is made from {made}"
            raise mistake(f"inputs.{source.name}.repo", problem, "remove one of those inputs")
    return schedule.project([source.node for source in sources], heads)


def _require_real_heads(schedule: Schedule, name: str, sources: Sequence[PipelineInput]) -> None:
    """Pipelines do not follow a branch back, so a new reader would start from the commit that it left."""
    heads, pipeline = schedule.heads(), schedule.pipelines.get(name)
    followed = dict(schedule.project([pipeline.main] if pipeline else [], heads))
    for source in sources:
        node, repo = source.node, schedule.timelines[source.node.repo].repo
        commit = schedule.state_of(node, heads[node]).commit
        if node not in followed and commit and commit.number > repo.branch(node.branch).head.number:
            raise mistake(
                f"inputs.{source.name}.branch",
                f"{node.branch} was made again at an older commit, and pipelines never go back",
                f"commit to {repo.name}/@{node.branch} first; `lakefuse commit --allow-empty` will do",
            )


def _require_unused(lake: Lake, repo: Repo) -> None:
    """Refuse a repo in which a pipeline would replace someone's files."""
    for branch, action in (("main", records.JOB_ACTION), (CODE_BRANCH, records.APPLY_ACTION)):
        ref, workspace = repo.state.refs.get(branch), lake.branch(repo, branch)
        in_use = ref is not None and (ref.is_tag or (ref.head.parents and ref.head.event.action != action))
        if workspace is not None and not in_use:
            lake.refresh(workspace)
            in_use = lake.has_staged_content(workspace) or lake.sharing.log(repo, branch).view().has_changes
        if in_use:
            problem = f"the repo {repo.name} exists, and its {branch} holds what no pipeline made"
            raise mistake("name", problem, "choose another name")


def _code_tree(writer: Writer, files: Sequence[tuple[bytes, CodeFile]], owner: Access) -> Tree:
    draft = TreeDraft(writer, EMPTY_ROOT, EMPTY_ROOT)
    for path, file in files:
        mode, content = stat.S_IFREG | (0o755 if file.executable else 0o644), write_bytes(writer, file.data)
        draft.put(path, Entry(b"", mode, content, time.time_ns(), owner.uid, owner.gid))
    return tree_of(draft.root)


def _describe(limits: Limited) -> str:
    timeout = "no timeout" if limits.timeout is None else f"a timeout of {limits.timeout:g}s"
    return f"gave jobs {timeout} and {limits.retries} retries"


def _change_limits(caller: Caller, pipeline: Timeline, limits: Limited) -> str:
    if limits == pipeline.limits:
        return "unchanged"
    repo = pipeline.repo
    repo.append(caller.committer, lambda _: [noted(limits, _describe(limits)), *_retrying(Timeline(repo))])
    return "updated"


def _failed_last(pipeline: Timeline) -> int:
    """Only these can run again: an earlier one would take the output back to older inputs or code."""
    current = [(pipeline.main, state.sequence) for state in pipeline.versions[-1:]]
    failed = takewhile(
        lambda ending: ending.note.failure and current[0] in ending.note.basis, reversed(pipeline.endings)
    )
    return len(list(failed))


def _retrying(pipeline: Timeline) -> list[events.Event]:
    count = _failed_last(pipeline)
    return [noted(records.Retried(count), f"queued {count} failed jobs again")] if count else []


def retry(caller: Caller, repo: Repo) -> int:
    """Returns how many jobs were queued again."""
    count = 0

    def decide(_: int) -> list[events.Event]:
        nonlocal count
        pipeline = Timeline(repo)
        count = _failed_last(pipeline)
        return _retrying(pipeline)

    repo.append(caller.committer, decide)
    return count


def delete(lake: Lake, caller: Caller, schedule: Schedule, pipeline: Timeline) -> None:
    """The repo stays, as an ordinary one."""
    repo = pipeline.repo
    readers = [
        name
        for name, other in schedule.pipelines.items()
        if other.version and any(source.node == pipeline.main for source in other.version.inputs)
    ]
    if readers:
        raise Busy(
            f"{', '.join(readers)} would go on reading {repo.name}, which would no longer follow its inputs",
            hint="delete the pipelines downstream first",
        )
    freed = [events.Reserved(branch, "") for branch in ("main", CODE_BRANCH)]
    note = noted(records.Deleted(), f"deleted the pipeline {repo.name}")
    repo.append(caller.committer, lambda _: [*freed, note] if repo.state.reserved.get("main") else [])
    lake.show_changes(repo)
