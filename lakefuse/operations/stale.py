"""Which outputs are out of date, and why."""

from collections.abc import Iterator
from itertools import islice

from lakefuse.names import path_to_json
from lakefuse.objects.model import Entry, Reader
from lakefuse.operations.call import Call
from lakefuse.operations.provenance import staleness_for, view_for
from lakefuse.operations.table import Arguments, operation
from lakefuse.provenance.queries.stale_answers import ChangedInput, Stale, StaleOutput, show_stale
from lakefuse.provenance.staleness.graph import Cause, File
from lakefuse.provenance.staleness.rules import Staleness
from lakefuse.provenance.staleness.views import View

_MOST_CAUSES = 100


@operation("stale", "query", Arguments, show_stale)
def stale(call: Call, arguments: Arguments) -> Stale:
    call.require_sight(of_content=True)
    if call.entry_at(call.path) is None:
        raise call.not_found()
    staleness = staleness_for(call)
    held = None if call.workspace else View(call.repo.id, call.ref, call.repo.objects, call.commit.root)
    return _listed(call, staleness, staleness.outdated(view_for(call, staleness), call.path, held))


def stale_with(call: Call, reader: Reader, root: Entry) -> Stale:
    """What would be out of date on the call's branch if it held that tree, such as the result of a merge."""
    view = View(call.repo.id, call.ref, reader, root)
    staleness = staleness_for(call, view)
    return _listed(call, staleness, staleness.outdated(view))


def _listed(call: Call, staleness: Staleness, files: list[File]) -> Stale:
    outputs = (_answer(staleness, file) for file in files if call.may_read(file.path))
    return Stale(call.repo.name, tuple(outputs))


def _answer(staleness: Staleness, file: File) -> StaleOutput:
    context, state = staleness.context, staleness.state(file)
    assert state is not None
    causes = list(islice(_distinct_causes(staleness, file), _MOST_CAUSES + 1))
    because = tuple(
        ChangedInput(repo and context.name(repo), path_to_json(path) if path else "", change, by_script)
        for repo, ref, path, change, *_, by_script in causes[:_MOST_CAUSES]
        if repo is None or context.may_read_path(repo, None, path, ref)
    )
    return StaleOutput(path_to_json(file.path), state, because, len(because) < len(causes))


def _distinct_causes(staleness: Staleness, file: File) -> Iterator[Cause]:
    """A temporary file that has gone is of no use to name, so its own causes take its place."""
    named, files = set(), [file]
    for one in files:
        for cause in staleness.causes(one):
            if cause.reaches != file.is_stale:
                break
            if cause.upstream and cause.upstream.is_gone:
                files += [cause.upstream] * (cause.upstream not in files)
            elif (cause.repo, cause.path) not in named:
                named.add((cause.repo, cause.path))
                yield cause
