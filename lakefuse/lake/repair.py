"""`fsck --repair`: mend a journal, accept a store that has gone back, and rescue what was staged on it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from lakefuse.caller import Caller
from lakefuse.errors import Corrupt, LakeError
from lakefuse.fsck.checking import FsckFindings
from lakefuse.fsck.recovery import recover_commits
from lakefuse.fsck.repair import JournalRepair
from lakefuse.fsck.retiring import retire_packs
from lakefuse.fsck.shared import skip_lost_batches
from lakefuse.history import refs
from lakefuse.history.events import Access, RefCreated, RepoCreated
from lakefuse.history.journal import Journal
from lakefuse.history.metadata import damaged_copies
from lakefuse.history.repo import Repo, repo_prefix
from lakefuse.history.seen import StoreWentBack
from lakefuse.history.store import Store
from lakefuse.lake.guard import write_refusal
from lakefuse.lake.lake import Lake
from lakefuse.mirror.restoring import RepoRestore
from lakefuse.names import show_path
from lakefuse.objects.remains import Remains
from lakefuse.objects.segments import Segments
from lakefuse.staging.rescue import PARTIAL, Rescue
from lakefuse.staging.workspace import Workspace


def loss_of(journal: Journal) -> LakeError | None:
    """It asks the store."""
    try:
        journal.check_store()
    except StoreWentBack as loss:
        return loss
    return None


def repo_loss(lake: Lake, repo_id: str) -> LakeError | None:
    with suppress(Corrupt):
        repo = lake.store.repo_by_id(repo_id)
        for workspace in _workspaces(lake, repo_id):
            lake.branch(repo, workspace.name)  # Its base may be all that tells.
        return loss_of(repo.journal)
    return None


def _workspaces(lake: Lake, repo_id: str) -> list[Workspace]:
    return [one for one in list(lake.staging.branches.values()) if one.repo_id == repo_id]


def repair_lake(lake: Lake, caller: Caller) -> Iterator[str]:
    """Mend the list of repos. One that it has lost comes back if it was set aside, or has staged changes."""
    store = lake.store
    store.require_writable()
    mending = JournalRepair(store.storage, "", store.local.requests)
    yield from mending.run()
    if loss_of(store.journal):
        store.reload()
        yield "accepted the store's list of repos as it is now"
    store.refresh()
    events = (event for entry in mending.set_aside() for event in entry.events)
    wanted = {event.repo: event.name for event in events if isinstance(event, RepoCreated)}
    for workspace in list(lake.staging.branches.values()):
        if workspace.root.staged and workspace.repo_id not in store.ids:
            wanted[workspace.repo_id] = store.opened[workspace.repo_id].name
    for repo_id, name in wanted.items():
        if repo_id not in store.ids:
            name = f"{name[:40]}-{repo_id[:8]}" if name in store.names else name
            yield f"made the repo {name} again"
            yield from _bring_back(lake, caller, repo_id, name)


def _bring_back(lake: Lake, caller: Caller, repo_id: str, name: str) -> Iterator[str]:
    store = lake.store
    store.seen(repo_id, name).forget()
    old = store.opened.pop(repo_id, None)
    access = old.state.access if old else Access(0o700, caller.uid, caller.gid)
    store.create_repo(name, caller.committer, access, repo_id=repo_id).journal.note_loss()
    yield from repair_repo(lake, caller, repo_id)


def repair_and_check(
    lake: Lake, caller: Caller, repo_id: str, backup: Store | None, check: Callable[[bool], FsckFindings],
    read_data: bool,
) -> tuple[list[str], FsckFindings]:  # fmt: skip
    """What was done, and what is left. `check` takes whether to read all data."""
    store, done = lake.store, list[str]()
    restore = backup and RepoRestore(store, backup, repo_id)
    found = None
    if restore:
        # This comes first, since the repair gives up whatever is still missing.
        done += restore.journal()
        found = check(read_data)
        while restored := list(restore.keys(found)):
            done, found = done + restored, check(read_data)
    repaired = list(repair_repo(lake, caller, repo_id))
    found = check(read_data) if repaired or found is None else found
    done += repaired
    with suppress(Corrupt):
        repo, count = store.repo_by_id(repo_id), len(done)
        while restore and (supplied := list(restore.objects(repo, caller.committer, found))):
            done, found = done + supplied, check(False)
        found = check(read_data) if len(done) > count else found
        done += retire_packs(repo, caller.committer, found) if read_data else ()
    return done, found


def repair_repo(lake: Lake, caller: Caller, repo_id: str) -> Iterator[str]:
    """What it cannot mend, it leaves for the check that follows to report."""
    store, prefix = lake.store, repo_prefix(repo_id)
    mending = JournalRepair(store.storage, prefix, store.local.requests)
    yield from mending.run()
    for key in Segments(store.storage, prefix).damaged():
        store.storage.delete(key)
        yield f"removed the damaged segment {key}"
    for key in damaged_copies(store.storage, prefix):
        store.storage.delete(key)
        yield f"removed the damaged copy {key}"
    with suppress(Corrupt):
        if repo_loss(lake, repo_id):
            yield from _accept(lake, caller, repo_id)
        repo = store.repo_by_id(repo_id)
        repo.refresh()
        yield from recover_commits(repo, caller, mending.set_aside())
        for key in skip_lost_batches(repo, caller.committer):
            yield f"gave up the shared changes in {key}, which cannot be read"
        lake.show_changes(repo)


def _accept(lake: Lake, caller: Caller, repo_id: str) -> list[str]:
    """Read the repo again, as the store has it now, and move every branch here onto that."""
    store, old = lake.store, lake.store.repo_by_id(repo_id)
    repo = store.unopened(repo_id, old.name)
    repo.journal.load()
    remains, workspaces = Remains(repo.objects), _workspaces(lake, repo_id)
    done = [f"accepted {repo.name} as the store has it now"]
    with ExitStack() as actions:
        for workspace in workspaces:
            actions.enter_context(workspace.acting)
        store.opened[repo_id] = repo
        for workspace in workspaces:
            workspace.repo = repo
            rescue = Rescue(workspace, remains, is_final=True)
            rescue.run()
            done += _describe(lake, workspace, rescue)
        lake.staging.sync()
        # Only now, or a commit could take a file whose content is gone.
        repo.journal.accept()
        for workspace in workspaces:
            _keep_branch(lake, caller, repo, workspace)
            lake.catch_up(workspace)
    old.deleted = True
    lake.show_changes(old)
    return done


def _describe(lake: Lake, workspace: Workspace, rescue: Rescue) -> Iterator[str]:
    branch = f"{workspace.repo.name}/@{workspace.name}"
    if lake.has_staged_content(workspace):
        yield f"kept the staged changes of {branch}: look at `lakefuse status` before you commit them"
    for path in rescue.partial:
        yield (
            f"renamed {branch}/{show_path(path)} to end in {PARTIAL.decode()}: "
            "it has zeros where the store has lost its bytes"
        )
    for path in rescue.lost:
        yield f"dropped {branch}/{show_path(path)}: none of its bytes are here, and the store has lost them"


def _keep_branch(lake: Lake, caller: Caller, repo: Repo, workspace: Workspace) -> None:
    """Make a branch again that this history never had, if something is staged on it."""
    name = workspace.name
    if name not in repo.state.moves and not write_refusal(repo, name) and lake.has_staged_content(workspace):
        refs.create_ref(repo, caller.committer, RefCreated(name, workspace.base, workspace.access))
