"""Transactions: any number of processes write, and one commit takes it all, or nothing."""

from dataclasses import dataclass

from lakefuse.caller import Caller
from lakefuse.errors import CommitConflict, NothingToCommit, UnknownRef
from lakefuse.history.events import Event, Noted
from lakefuse.history.merge import Merge
from lakefuse.history.publish import NewCommit
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake import iceberg_paths
from lakefuse.lake.commits import require_message, with_records
from lakefuse.lake.lake import Lake
from lakefuse.lake.landing import Landing, Outcome, acting_on, outcome_stands
from lakefuse.lake.requests import CommitRequest
from lakefuse.lake.shared_writes import require_writable_branch
from lakefuse.objects.model import same
from lakefuse.objects.writer import PackWriter
from lakefuse.progress import Progress, no_progress
from lakefuse.sharing.log import SharedView, require_sharing
from lakefuse.sharing.transaction import OpenTransaction, TransactionEnded, transactions_directory

_TOPIC = "transaction"


def begin(
    lake: Lake, repo: Repo, branch: str, caller: Caller, note: bytes = b"", *, buffered: bool = True
) -> OpenTransaction:
    """If it is `buffered`, this process's own writes become durable a little after they return."""
    repo.refresh()
    require_writable_branch(lake, repo, branch, caller)
    repo.append(caller.committer, lambda _: require_sharing(repo))
    made = OpenTransaction.begin(repo, branch, caller.committer, note, buffered)
    lake.sharing.transactions[repo.id, made.ref] = made
    return made


def listed(repo: Repo) -> list[OpenTransaction]:
    """Those that can still be written, oldest first."""
    names = repo.storage.names(transactions_directory(repo), "([0-9a-f]{32})/(open|end)")
    ended = {name[1] for name in names if name[2] == "end"}
    found = (OpenTransaction.find(repo, name[1]) for name in names if name[1] not in ended)
    return sorted(filter(None, found), key=lambda one: one.time_ns)


def abort(lake: Lake, repo: Repo, ref: str) -> None:
    """It is no error if it has ended already."""
    repo.require_writable()
    try:
        transaction = lake.sharing.transaction(repo, ref)
    except TransactionEnded:
        return
    lake.sharing.forget(transaction)
    transaction.abandon()


def commit(
    lake: Lake, repo: Repo, ref: str, caller: Caller, request: CommitRequest, progress: Progress = no_progress
) -> Outcome:
    """After a failure it may be called again, from any process. It never lands twice."""
    require_message(request)
    repo.refresh()
    recorded = _commit_of(repo, ref)
    if recorded is None:
        transaction = lake.sharing.transaction(repo, ref)
        branch, workspace = transaction.branch, lake.branch(repo, transaction.branch)
        if workspace is None:
            raise UnknownRef(f"the branch {branch} has been deleted")
        written, clashes = transaction.end()
        landing = _TransactionCommit(lake, workspace, caller, request, progress, ref, written)
        if clashes:
            text = "writers in one transaction disagree on {}"
            raise landing.conflict(CommitConflict, text, clashes, "give each writer paths of its own")
        with acting_on(lake, workspace, caller):
            recorded = landing.land() or _commit_of(repo, ref)
        if recorded is None and not request.if_changed:
            raise NothingToCommit(f"the transaction changed nothing on {branch}")
        lake.sharing.forget(transaction)
        with outcome_stands("remove the parts of a transaction, which gc will do"):
            (transaction.remove if recorded else transaction.abandon)()
        if recorded is None:
            return Outcome(f"nothing to commit on {branch}", repo.branch(branch).head)
    warnings = iceberg_paths.warnings(repo, recorded)
    return Outcome(f"committed {recorded.hex[:8]} to {recorded.event.branch}", recorded, warnings=warnings)


def _commit_of(repo: Repo, ref: str) -> Recorded | None:
    with repo.journal.lock:
        for entry, body in reversed(repo.state.notes.get(_TOPIC, ())):
            if body == ref.encode():
                return next(one for one in reversed(repo.state.order) if one.sequence == entry.sequence)
    return None


@dataclass
class _TransactionCommit(Landing):
    request: CommitRequest
    ref: str
    written: SharedView

    def prepare(self, head: Recorded, writer: PackWriter) -> NewCommit | None:
        if _commit_of(self.repo, self.ref):
            return None
        require_writable_branch(self.lake, self.repo, self.workspace.name, self.caller)
        merge = Merge(writer)
        root = merge.roots(self.written.head.root, head.root, self.written.root)
        if merge.conflicts:
            text = f"{self.workspace.name} has moved since the transaction began, and also changed {{}}"
            raise self.conflict(CommitConflict, text, merge.conflicts, "run the transaction again")
        if same(root, head.root) and not self.request.allow_empty:
            return None
        self.written.store(writer)
        return with_records(self.new_commit("commit", root, (head,)), self.written.made(self.repo), writer)

    def validate(self, new: NewCommit, writer: PackWriter) -> NewCommit:
        self.require_writes(new, writer)
        self.require_uncollected(new, writer, "run the transaction again")
        self.require_clear_way(writer)
        return self.checked(new, writer, "commit")

    def confirm(self, commit_id: bytes) -> list[Event]:
        return [Noted(_TOPIC, self.ref.encode(), "")]
