"""Creating and deleting repos, branches and tags."""

import errno
import os
from collections.abc import Callable

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import Busy, CheckRefused, FileError, InvalidValue, ReadOnly, StagedChanges, UnknownRef
from lakefuse.gc.presence import require_content
from lakefuse.history import events, refs
from lakefuse.history.diff import diff
from lakefuse.history.events import Access
from lakefuse.history.publish import NewCommit
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded, RefState
from lakefuse.history.summary import SharedSummary
from lakefuse.lake.guard import require_unprotected, settings_of
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import Outcome, conflict, outcome_stands, pass_checks
from lakefuse.lake.separation import require_separate_merger
from lakefuse.names import check_name
from lakefuse.sharing.log import SharedView
from lakefuse.staging import snapshot, transitions
from lakefuse.staging.workspace import Workspace


class ProtectedTag(ReadOnly):
    code = "protected_tag"


def create_ref(
    lake: Lake, repo: Repo, caller: Caller, name: str, commit: Recorded, mode: int, *,
    is_tag: bool = False, may_run_commands: bool = False,
) -> Outcome:  # fmt: skip
    """Refresh the repo first. During mkdir its directory is locked, so no command could read a tree."""
    kind = "tag" if is_tag else "branch"
    check_name(name, kind)
    repo.require_writable()
    if name not in repo.state.refs and (deleted := lake.branch(repo, name)):
        lake.catch_up(deleted)
        if not deleted.root.stale:
            raise StagedChanges(
                f"a deleted branch {name} still has staged changes here",
                hint="choose another name, or reset them",
            )
    judged_under = repo.state.settings
    was_judged = not is_tag and name not in repo.state.refs and settings_of(repo).protects(name)
    if was_judged:
        _pass_as_merge(lake, repo, caller, name, commit, may_run_commands)

    def allow() -> None:
        require_content(repo, commit)
        if settings_of(repo).protects_tag(name):
            _require_fit_for_protected_tag(lake, repo, caller, name, commit, is_tag)
        is_guarded = not is_tag and settings_of(repo).protects(name)
        if is_guarded and (not was_judged or repo.state.settings != judged_under):
            raise Busy(f"the settings or refs of {repo.name} changed meanwhile", hint="try again")

    created = events.RefCreated(name, commit.id, Access(mode, caller.uid, caller.gid), is_tag)
    refs.create_ref(repo, caller.committer, created, allow)
    return Outcome(f"created the {kind} {name} at {commit.hex[:8]}", commit)


def _require_fit_for_protected_tag(
    lake: Lake, repo: Repo, caller: Caller, name: str, commit: Recorded, is_tag: bool
) -> None:
    if not is_tag:
        # In a path, a branch of this name would pass for the tag.
        raise ProtectedTag(f"the name {name} is kept for a protected tag", hint="choose another name")
    lake.guard.require_merger(repo, name, caller, is_tag=True)
    branches = (one.name for one in list(repo.state.refs.values()) if not one.is_tag)
    if not any(refs.was_head(repo, one, commit) for one in filter(settings_of(repo).protects, branches)):
        raise ProtectedTag(
            f"the tag {name} is protected, and no protected branch has been at {commit.hex[:8]}",
            hint="merge it into a protected branch, and tag that",
        )


def _pass_as_merge(
    lake: Lake, repo: Repo, caller: Caller, name: str, commit: Recorded, may_run_commands: bool
) -> None:
    """Or a new name under a protected glob would bring anything past the checks."""
    lake.guard.require_merger(repo, name, caller)
    main = repo.branch("main").head
    require_separate_merger(repo, name, caller, commit, main)
    for check in () if may_run_commands else settings_of(repo).checks:
        if check.command and check.guards("merge", name) and (check.paths is None or commit is not main):
            raise CheckRefused(
                f"{name} must pass a command check, which cannot run during mkdir",
                hint="use `lakefuse branch`",
            )
    as_merge = NewCommit(
        "merge", commit.root, (main,), caller.login, caller.committer,
        commit.commit.message, commit.commit.metadata,
    )  # fmt: skip
    with repo.writer() as writer:
        pass_checks(lake, name, caller, as_merge, writer, repo, "merge")


def branch_with_staged(lake: Lake, workspace: Workspace, caller: Caller, name: str) -> Outcome:
    """Move what is staged to a new branch, at the commit on which it was staged."""
    repo = workspace.repo
    lake.guard.require_mode(workspace.access, caller, os.W_OK, f"@{workspace.name}")

    def require_movable() -> None:
        """What a program wrote after the move would be in neither branch."""
        if paths := snapshot.take(workspace, with_ignored=True).open_files:
            text = "files are still open for writing: {}"
            raise conflict(Busy, lake, repo, caller, text, paths, "close them first")

    repo.require_writable()
    with workspace.acting:
        repo.refresh()
        if workspace.name in repo.state.summaries:
            # What moves may rest on shared content, which this branch's log alone would hold.
            lake.sharing.log(repo, workspace.name).summarised(caller.committer)
        lake.catch_up(workspace)
        if workspace.root.stale:
            raise UnknownRef(f"the branch {workspace.name} has been deleted")
        require_movable()
        lake.guard.require_writes(
            repo, caller, (change.path for change in snapshot.take(workspace).changes(own=True))
        )
        require_unprotected(repo, name)
        start = lake.resolve(repo, (workspace.made_on or workspace.base).hex())
        create_ref(lake, repo, caller, name, start, workspace.access.mode)
        target = lake.branch(repo, name)
        assert target is not None
        with target.acting:
            try:
                with workspace.lock:
                    require_movable()
                    transitions.move_staged(workspace, target)
            except Busy:
                delete_ref(lake, repo, caller, name, is_tag=False)
                raise
            transitions.follow(target, SharedView(start, start.root))
            transitions.forget_conflicts(target)
        if lake.options.mountpoint is None:
            _move_shared(lake, workspace, target, caller)
    lake.staging.sync()
    return Outcome(f"moved the staged changes to the new branch {name}, at {start.hex[:8]}", start)


def _move_shared(lake: Lake, source: Workspace, target: Workspace, caller: Caller) -> None:
    """With no mount, every change is a shared one. One journal entry takes them from here to there."""
    repo, log = source.repo, lake.sharing.log(source.repo, source.name)
    while not repo.deleted and source.name in repo.state.summaries and (view := log.view()).has_changes:
        lake.guard.require_writes(
            repo, caller, (one.path for one in diff(repo.objects, view.head.root, view.root))
        )
        with repo.writer() as writer:
            view.store(writer)
            moved = replace(log.summary_of(view, writer, view.root), branch=target.name, log=os.urandom(16))

            def start_log(moved: SharedSummary = moved) -> list[events.Event]:
                if repo.branch(target.name).name in repo.state.summaries:
                    raise Busy(f"somebody has written to {target.name} already", hint="choose another name")
                return [replace(moved, position=0, receipts=b"").as_event()]

            if log.record(caller.committer, view, writer, log.summary_of(view, writer, None), start_log):
                break
        log.refresh()
    lake.catch_up(source)
    lake.catch_up(target)


def delete_ref(
    lake: Lake, repo: Repo, caller: Caller, name: str, *, is_tag: bool, force: bool = False
) -> Outcome:
    kind = "tag" if is_tag else "branch"
    repo.require_writable()
    repo.refresh()
    if force:
        lake.guard.require_admin(repo, caller, "force a deletion")
    workspace = None if is_tag else lake.branch(repo, name)

    def allow(ref: RefState) -> None:
        if ref.is_tag != is_tag:
            raise InvalidValue(
                f"{name} is not a {kind}", hint="use the other of `branch --delete` and `tag --delete`"
            )
        if not is_tag:
            require_unprotected(repo, name)
        if is_tag and settings_of(repo).protects_tag(name):
            raise ProtectedTag(f"the tag {name} is protected, so it is never deleted", hint="make another")
        if name == "main":
            raise Busy("main cannot be deleted", hint="`lakefuse repo delete` removes the whole repo")
        if caller.uid != ref.access.uid and not lake.guard.is_admin(repo, caller):
            lake.guard.require_mode(ref.access, caller, os.W_OK, f"@{name}")
        if not is_tag and not force:
            refs.require_no_orphans(repo, ref)
        require_nothing_staged()

    def require_nothing_staged() -> None:
        if workspace is not None and not force and lake.has_staged_content(workspace):
            taken = snapshot.take(workspace)
            is_ignored = taken.ignored and not taken.has_changes(own=True)
            cure = "remove" if is_ignored else "commit or reset"
            raise StagedChanges(
                f"{name} has {'ignored files' if is_ignored else 'staged changes'}",
                hint=f"{cure} them, or use `lakefuse branch --delete --force`",
            )

    head = ref.head if (ref := repo.state.refs.get(name)) else None
    if workspace is None:
        refs.delete_ref(repo, caller.committer, name, allow)
    elif ref is not None and not ref.is_tag:
        _delete_branch(lake, repo, caller, name, allow, force)
    else:
        require_nothing_staged()
    with outcome_stands(f"show that {name} has gone yet"):
        if workspace is not None:
            with workspace.acting:
                (lake.drop if force else lake.catch_up)(workspace)
        lake.show_changes(repo)
    lake.staging.sync()
    return Outcome(f"deleted the {kind} {name}" + (f", which was at {head.hex[:8]}" if head else ""), head)


def _delete_branch(
    lake: Lake, repo: Repo, caller: Caller, name: str, allow: Callable[[RefState], None], force: bool
) -> None:
    log = lake.sharing.log(repo, name)

    def require_unshared(view: SharedView) -> None:
        allow(repo.branch(name))
        if not force and _has_shared_content(repo, view):
            raise StagedChanges(
                f"{name} has shared changes",
                hint="commit them, or use `lakefuse reset --shared` or `lakefuse branch --delete --force`",
            )

    def deletion(*_: object) -> list[events.Event]:
        allow(repo.branch(name))
        return [events.RefDeleted(name)]

    while True:
        view = log.barred(require_unshared)
        if view.summary is not None:
            is_deleted = log.summarise(caller.committer, view, deletion)
        else:
            is_deleted = bool(
                repo.append(caller.committer, lambda _: [] if name in repo.state.summaries else deletion())
            )
        if is_deleted:
            return


def _has_shared_content(repo: Repo, view: SharedView) -> bool:
    """Removals are no loss."""
    return any(change.new is not None for change in diff(repo.objects, view.head.root, view.root))


def remove_empty_repo(lake: Lake, repo: Repo, caller: Caller) -> None:
    lake.store.require_writable()
    repo.refresh()
    if caller.uid != repo.state.access.uid:
        lake.guard.require_admin(repo, caller, "remove this repo")

    def require_empty(view: SharedView | None = None) -> None:
        refusal = FileError(errno.ENOTEMPTY)
        refusal.hint = "`lakefuse repo delete` deletes a repo with all that it holds"
        if view is not None and _has_shared_content(repo, view):
            raise refusal
        workspaces = (lake.branch(repo, name) for name in lake.branch_names(repo))
        if len(repo.state.order) > 1 or any(one and lake.has_staged_content(one) for one in workspaces):
            raise refusal
        require_unprotected(repo, "main")

    def decide(_: int) -> list[events.Event]:
        require_empty()
        is_barred = repo.state.summaries == {name: view.summary for name, view in barred.items()}
        return [events.RepoDeleted(repo.id)] if is_barred else []

    # In its own journal first, so that another machine's commit lands before the test or not at all.
    while not repo.state.is_closed:
        barred = {
            name: lake.sharing.log(repo, name).barred(require_empty) for name in list(repo.state.summaries)
        }
        repo.append(caller.committer, decide)
    lake.store.delete_repo(repo.id, caller.committer)
    lake.show_changes(repo)


def change_access(lake: Lake, repo: Repo, caller: Caller, name: str, access: Access) -> None:
    """Of a branch's directory, or of the repo's where `name` is empty. Every mount sees it."""

    def decide(_: int) -> list[events.Event]:
        if name and name not in repo.state.refs:
            raise UnknownRef(f"{repo.name} has no branch {name!r}")
        now = repo.state.refs[name].access if name else repo.state.access
        return [] if now == access else [events.AccessChanged(name, access)]

    repo.append(caller.committer, decide)
    if workspace := name and lake.branch(repo, name):
        workspace.access = access
