"""What every new commit goes through: the caller's rights, the repo's checks, and the race for the head."""

import logging
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from lakefuse.caller import Caller
from lakefuse.errors import BranchMoved, ContentCollected, LakeError, UnknownRef
from lakefuse.gc.presence import collected_paths
from lakefuse.history.diff import diff
from lakefuse.history.publish import NewCommit, PacksCollected, publish
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import settings_of
from lakefuse.lake.lake import Lake
from lakefuse.names import path_to_json, show_path
from lakefuse.objects.model import Entry
from lakefuse.objects.writer import PackWriter
from lakefuse.policy.checks import Proposal, run_checks
from lakefuse.progress import Progress
from lakefuse.staging.workspace import Workspace

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = 300.0
_REWRITES = 5

"""Takes what is being done, how much of it is, and the total if that is known.

It raises when the caller has left, so nothing may call it once the change can no longer be given up.
"""


def no_progress(step: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True)
class Outcome:
    message: str
    commit: Recorded | None = None
    open_files: tuple[bytes, ...] = ()


def conflict(
    kind: type[LakeError], lake: Lake, repo: Repo, caller: Caller, text: str, paths: Iterable[bytes]
) -> LakeError:
    """An error whose `text` has a {} for the paths. It names only those that the caller may read."""
    rules = lake.guard.rules(repo, caller.uid)
    every = sorted(set(paths))
    shown = [path for path in every if not rules or rules.may_read(caller, path)]
    names = [show_path(path) for path in shown[:5]]
    if more := len(every) - len(names):
        names.append(f"{more} {'more' if names else 'restricted'} path{'s' * (more > 1)}")
    return kind(text.replace("{}", ", ".join(names), 1), conflicts=[path_to_json(path) for path in shown])


@contextmanager
def acting_on(lake: Lake, workspace: Workspace, caller: Caller) -> Iterator[None]:
    """Start from the store's present state, and show the outcome whatever it is."""
    repo = workspace.repo
    repo.require_writable()
    with workspace.acting:
        repo.refresh()
        lake.catch_up(workspace)
        ref = repo.state.refs.get(workspace.name)
        if ref is None or ref.is_tag or workspace.root.stale:
            raise UnknownRef(
                f"the branch {workspace.name} has been deleted",
                hint="`lakefuse branch --with-staged` moves what is staged here to a new branch",
            )
        lake.guard.require_mode(workspace.access, caller, os.W_OK, f"@{workspace.name}")
        try:
            yield
        finally:
            with outcome_stands(f"show the new state of {workspace.name} yet"):
                lake.catch_up(workspace)  # Or the next poll does.


@contextmanager
def outcome_stands(step: str) -> Iterator[None]:
    """For work after the journal entry. To report its failure would say that nothing had changed."""
    try:
        yield
    except (LakeError, OSError) as error:
        log.warning("could not %s: %s", step, error)
    except Exception:
        log.exception("could not %s", step)


def expected_head(lake: Lake, repo: Repo, branch: str, expect: str | None) -> Callable[[Recorded], None]:
    """A test for the head, which raises unless it is the commit that `expect` names now."""
    try:
        wanted = None if expect is None else lake.resolve(repo, expect.strip().removeprefix("@"))
    except UnknownRef:
        raise BranchMoved(f"{branch} is not at {expect}, which is no commit of {repo.name}") from None

    def check(head: Recorded) -> None:
        if wanted is not None and head is not wanted:
            raise BranchMoved(f"{branch} is at {head.hex[:8]}, not at the expected {wanted.hex[:8]}")

    return check


def with_writer(repo: Repo, write: Callable[[PackWriter], T]) -> T:
    """Write again from the start if a collector removed what the writer counted on."""
    for _ in range(_REWRITES):
        try:
            with repo.writer() as writer:
                return write(writer)
        except PacksCollected:
            continue
    raise PacksCollected("garbage collection kept removing content that this commit was about to use")


def require_uncollected(
    lake: Lake, repo: Repo, caller: Caller, writer: PackWriter, head: Recorded, root: Entry, hint: str
) -> None:
    """Call it while proposing: `land` asks again after any collection."""
    if paths := collected_paths(repo, writer, head.root, root):
        text = "garbage collection has removed content of {}"
        error = conflict(ContentCollected, lake, repo, caller, text, paths)
        error.hint = hint
        raise error


def pass_checks(
    lake: Lake, branch: str, caller: Caller, new: NewCommit, writer: PackWriter, repo: Repo, on: str
) -> tuple[str, ...]:
    """Run the checks that guard this kind of action, and return the names of those that passed."""
    old = new.parents[0]

    def shown(root: Entry) -> AbstractContextManager[Path]:
        writer.flush()
        return lake.expose(repo, root, lake.access_to(repo, branch, old))

    proposal = Proposal(
        on, repo.name, branch, caller, new.message, new.metadata,
        changes=lambda: ((change.path, change.kind) for change in diff(writer, old.root, new.root)),
        before=lambda: shown(old.root), after=lambda: shown(new.root),
    )  # fmt: skip
    return run_checks(settings_of(repo), proposal, lake.options.allow_hooks)


def land(
    workspace: Workspace,
    writer: PackWriter,
    propose: Callable[[Recorded], NewCommit | None],
    progress: Progress,
    announce: Callable[[bytes], None] = lambda commit_id: None,
) -> Recorded | None:
    """Publish what `propose` makes of the head. It is asked again if the head or the policy moves first."""
    repo, branch = workspace.repo, workspace.name
    deadline = time.monotonic() + _PATIENCE

    def policy() -> object:
        return repo.state.settings, repo.state.reserved.get(branch), len(repo.state.packs.removed)

    def confirm(commit_id: bytes) -> tuple[()] | None:
        if policy() != judged_under:
            return None
        announce(commit_id)
        return ()

    losses = 0
    while losses < 3 or time.monotonic() < deadline:
        judged_under = policy()
        new = propose(repo.branch(branch).head)
        if new is None:
            return None
        writer.flush()
        progress("landing", 0, None)  # The last moment at which an interrupted client stops it.
        if recorded := publish(repo, branch, new, writer, confirm):
            return recorded
        time.sleep(random.uniform(0, 0.005 * min(losses, 20)))
        losses += 1
        repo.refresh()
    raise BranchMoved(f"{branch} kept moving while this was about to land", hint="try again")


def checked(
    lake: Lake, workspace: Workspace, caller: Caller, new: NewCommit, writer: PackWriter, on: str
) -> NewCommit:
    return replace(new, checks=pass_checks(lake, workspace.name, caller, new, writer, workspace.repo, on))
