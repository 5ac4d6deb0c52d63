"""What a client needs of the lake to sign a proof, or to check a result's inputs. Keys stay with it."""

from lakefuse.errors import AccessDenied, InvalidValue, StagedChanges
from lakefuse.history.diff import walk
from lakefuse.names import show_path
from lakefuse.objects import trees
from lakefuse.operations.call import Call
from lakefuse.operations.provenance import readable_by
from lakefuse.operations.table import Arguments, operation
from lakefuse.proof.inputs import InputEvidence, examine_inputs
from lakefuse.proof.statement import Statement
from lakefuse.proof.story import gather
from lakefuse.provenance.queries.query_context import QueryContext
from lakefuse.sharing.transaction import REF_PREFIX
from lakefuse.staging import snapshot


@operation("statement", "command", Arguments)
def statement(call: Call, _: Arguments) -> Statement:
    repo, name = call.repo, show_path(call.path)
    if call.ref.startswith(REF_PREFIX):
        raise InvalidValue("a transaction's files are not committed yet", hint="attest them on the branch")
    repo.refresh()
    if call.workspace is not None:
        call.lake.refresh(call.workspace)
    call.require_sight(of_content=True)
    commit = call.commit
    top = trees.find(repo.objects, commit.root, call.path)
    if top is None and call.entry_at(call.path) is None:
        raise call.not_found()
    if top is None or (call.workspace and snapshot.take(call.workspace, call.path).has_changes()):
        raise StagedChanges(
            f"{name} has staged changes, and a proof covers only what is committed",
            hint=f"commit them, or attest it at @{call.ref}~0",
        )
    entries = list(walk(repo.objects, top, call.path))
    if not all(call.may_read(path) for path, _ in entries):
        raise AccessDenied(f"{call.caller.login} may not read all of {name}", hint="ask the repo's admins")
    context = QueryContext(call.lake.store, readable_by(call))
    return gather(context, repo, call.ref, commit, entries, call.caller.committer, call.progress)


@operation("input_evidence", "command", Arguments)
def input_evidence(call: Call, _: Arguments) -> InputEvidence:
    """Read the store afresh for a client that cannot."""
    call.require_sight(of_content=True)
    storage = call.lake.store.storage
    return examine_inputs(storage, call.repo_name, call.ref, call.path, call.progress, readable_by(call))
