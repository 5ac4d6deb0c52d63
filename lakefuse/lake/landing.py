"""What every new commit goes through: the caller's rights, the repo's checks, and the race for the head."""

import logging
import os
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import BranchMoved, LakeError, StagedChanges, UnknownRef
from lakefuse.gc.presence import cause_of_gap, collected_paths
from lakefuse.history.diff import diff
from lakefuse.history.events import Event
from lakefuse.history.merge import Merge
from lakefuse.history.mtimes import dated
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.history.times import require_right_clock
from lakefuse.lake.guard import settings_of
from lakefuse.lake.lake import Lake
from lakefuse.lake.requests import NewCommitRequest
from lakefuse.names import path_to_json, show_path
from lakefuse.objects.model import Entry
from lakefuse.objects.store import Objects
from lakefuse.objects.writer import PacksCollected, PackWriter
from lakefuse.policy.checks import Proposal, run_checks
from lakefuse.progress import Progress
from lakefuse.sharing.log import SharedLog, SharedView
from lakefuse.staging import transitions
from lakefuse.staging.workspace import Workspace

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE = 300.0
_LEAST_REWRITES, _MOST_REWRITES = 5, 50


@dataclass(frozen=True)
class Outcome:
    message: str
    commit: Recorded | None = None
    open_files: tuple[bytes, ...] = ()
    changes: list[dict[str, str]] | None = None
    """What a dry run would change, as JSON has it."""
    warnings: tuple[str, ...] = ()


def conflict(
    kind: type[LakeError], lake: Lake, repo: Repo, caller: Caller, text: str, paths: Iterable[bytes],
    hint: str = "",
) -> LakeError:  # fmt: skip
    """An error whose `text` has a {} for the paths. It names only those that the caller may read."""
    every = sorted(set(paths))
    shown = [path for path in every if lake.guard.may_read(repo, caller, path)]
    names = [show_path(path) for path in shown[:5]]
    if more := len(every) - len(names):
        names.append(f"{more} {'more' if names else 'restricted'} path{'s' * (more > 1)}")
    message = text.replace("{}", ", ".join(names), 1)
    return kind(message, hint=hint or None, conflicts=[path_to_json(path) for path in shown])


def require_uncollected(
    lake: Lake, repo: Repo, caller: Caller, writer: PackWriter, old: Entry, new: Entry, hint: str
) -> None:
    if paths := collected_paths(repo, writer, old, new):
        kind, cause = cause_of_gap(repo, old, new)
        raise conflict(kind, lake, repo, caller, f"{cause} has removed content of {{}}", paths, hint)


@contextmanager
def acting_on(lake: Lake, workspace: Workspace, caller: Caller) -> Iterator[None]:
    """Start from the store's present state, and show the outcome whatever it is."""
    repo = workspace.repo
    repo.require_writable()
    with workspace.acting, repo.journal.checked(lake.sharing.log(repo, workspace.name).refresh):
        require_right_clock(repo.storage)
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


def with_writer(repo: Repo, write: Callable[[PackWriter], T]) -> T:
    """Write again from the start if a collector removed what the writer counted on.

    A quick write gets more tries, since on a busy branch it can lose many in a row.
    """
    deadline = time.monotonic() + _PATIENCE
    for tries in range(1, _MOST_REWRITES + 1):
        try:
            with repo.writer() as writer:
                return write(writer)
        except PacksCollected:
            if tries >= _LEAST_REWRITES and time.monotonic() > deadline:
                break
    raise PacksCollected("garbage collection kept removing content that this commit was about to use")


def pass_checks(
    lake: Lake, branch: str, caller: Caller, new: NewCommit, writer: PackWriter, repo: Repo, on: str
) -> tuple[str, ...]:
    """Run the checks that guard this kind of action, and return the names of those that passed."""
    old = new.parents[0]

    def objects() -> Objects:
        writer.flush()
        return repo.objects

    proposal = Proposal(
        on, repo.name, branch, caller, new.message, new.metadata,
        changes=lambda: ((change.path, change.kind) for change in diff(writer, old.root, new.root)),
        before=old.root, after=new.root, objects=objects,
        expose=lambda root: lake.expose(repo, root, lake.access_to(repo, branch, old)),
    )  # fmt: skip
    return run_checks(settings_of(repo), proposal, lake.options.allow_hooks)


@dataclass
class Landing(ABC):
    """One new commit on a branch: prepare it on the head, validate it, and publish it.

    If the head or the repo's policy moves first, all three steps are taken again. Use it inside `acting_on`.
    """

    lake: Lake
    workspace: Workspace
    caller: Caller
    request: NewCommitRequest
    progress: Progress
    shared: SharedView = field(init=False)
    """The head that it is prepared on, with the branch's shared changes."""
    remaining: Entry = field(init=False)
    """The same once it has landed."""

    @property
    def log(self) -> SharedLog:
        return self.lake.sharing.log(self.repo, self.workspace.name)

    @property
    def repo(self) -> Repo:
        return self.workspace.repo

    def store(self, writer: PackWriter) -> None:
        """Write what does not depend on the head."""
        return

    @abstractmethod
    def prepare(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        """The commit that should follow `head`, or None if there is nothing to do."""

    def still_shared(self, new: NewCommit, writer: PackWriter) -> Entry:
        """The new commit's tree with the shared changes that stay staged."""
        merge = Merge(writer)
        root = merge.roots(self.shared.head.root, new.root, self.shared.root)
        if merge.conflicts:
            text = f"{self.workspace.name} has shared changes in the way: {{}}"
            raise self.conflict(StagedChanges, text, merge.conflicts, "commit them, or `reset --shared`")
        return root

    @abstractmethod
    def validate(self, new: NewCommit, writer: PackWriter) -> NewCommit:
        """Raise if it may not land, and otherwise return it with the checks that it passed."""

    def confirm(self, commit_id: bytes) -> Sequence[Event] | None:
        """Just before each attempt at the journal. See `history.publish`."""
        return ()

    def validated(self, writer: PackWriter) -> NewCommit | None:
        """Every step but publishing."""
        self.shared = self.log.view()
        self.expected_head()
        new = self.prepare(self.shared.head, writer)
        if new is None:
            return None
        self.remaining = self.still_shared(new, writer)
        self.shared.store(writer)
        return self.validate(new, writer)

    def land(self) -> Recorded | None:
        return with_writer(self.repo, self._land)

    def _land(self, writer: PackWriter) -> Recorded | None:
        self.store(writer)
        deadline, losses = time.monotonic() + _PATIENCE, 0
        while losses < 3 or time.monotonic() < deadline:
            policy = self._policy()
            new = self.validated(writer)
            if new is None:
                return None
            if recorded := self._publish(new, writer, policy):
                return recorded
            time.sleep(random.uniform(0, 0.005 * min(losses, 20)))
            losses += 1
            self.log.refresh()
        raise BranchMoved(f"{self.workspace.name} kept moving while this was about to land", hint="try again")

    def _policy(self) -> object:
        state = self.repo.state
        return state.settings, state.reserved.get(self.workspace.name), len(state.packs.removed)

    def _publish(self, new: NewCommit, writer: PackWriter, policy: object) -> Recorded | None:
        shared, summary = self.shared, None
        if new.action != "commit":
            # As late as can be, since whatever was built until now was built from the old files.
            now, is_all = self.repo.storage.now_ns(), self.remaining == new.root
            new = replace(new, root=dated(writer, shared.head.root, new.root, now))
            self.remaining = new.root if is_all else dated(writer, shared.root, self.remaining, now)
        if shared.batches or (shared.summary and shared.summary.root):
            summary = self.log.summary_of(
                shared, writer, None if self.remaining == new.root else self.remaining
            )

        def confirm(commit_id: bytes) -> Sequence[Event] | None:
            if self._policy() != policy or not self.log.is_as_in(shared):
                return None
            more = self.confirm(commit_id)
            if more is None or summary is None:
                return more
            return [*more, msgspec.structs.replace(summary, base=commit_id).as_event()]

        writer.flush()
        self.progress("landing", 0, None)  # The last moment at which an interrupted client stops it.
        bar = partial(self.log.bar_for, shared, writer, self.remaining)
        return publish(self.repo, self.workspace.name, new, writer, confirm, bar)

    @cached_property
    def _expected(self) -> Recorded | None:
        expect = self.request.expect
        try:
            return None if expect is None else self.lake.resolve(self.repo, expect.strip().removeprefix("@"))
        except UnknownRef:
            raise BranchMoved(
                f"{self.workspace.name} is not at {expect}, which is no commit of {self.repo.name}"
            ) from None

    def expected_head(self) -> Recorded:
        """The branch's head, which must be the commit that the request's `expect` named at first."""
        wanted, branch = self._expected, self.workspace.name
        head = self.repo.branch(branch).head
        if wanted is not None and head is not wanted:
            raise BranchMoved(f"{branch} is at {head.hex[:8]}, not at the expected {wanted.hex[:8]}")
        return head

    def new_commit(
        self, action: str, root: Entry, parents: tuple[Recorded, ...], message: str = ""
    ) -> NewCommit:
        """`message` is for a request that has none."""
        request, caller = self.request, self.caller
        message = request.message if request.message.strip() else message
        author = request.author or caller.login
        return NewCommit(action, root, parents, author, caller.committer, message, request.metadata)

    def conflict(self, kind: type[LakeError], text: str, paths: Iterable[bytes], hint: str = "") -> LakeError:
        return conflict(kind, self.lake, self.repo, self.caller, text, paths, hint)

    def require_writes(self, new: NewCommit, writer: PackWriter) -> None:
        paths = (change.path for change in diff(writer, new.parents[0].root, new.root))
        self.lake.guard.require_writes(self.repo, self.caller, paths)

    def require_uncollected(self, new: NewCommit, writer: PackWriter, hint: str) -> None:
        require_uncollected(self.lake, self.repo, self.caller, writer, new.parents[0].root, new.root, hint)

    def require_clear_way(self, writer: PackWriter) -> None:
        workspace = self.workspace
        if workspace.root.staged:
            writer.flush()
            self.lake.catch_up(workspace)
            if paths := transitions.in_the_way(workspace, self.remaining):
                text = f"{workspace.name} has staged changes or open files in the way: {{}}"
                raise self.conflict(StagedChanges, text, paths)

    def checked(self, new: NewCommit, writer: PackWriter, on: str) -> NewCommit:
        passed = pass_checks(self.lake, self.workspace.name, self.caller, new, writer, self.repo, on)
        return replace(new, checks=passed)
