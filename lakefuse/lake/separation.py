"""The setting `separate_merger`: nobody brings their own work into a protected branch."""

from collections.abc import Iterator

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied
from lakefuse.history import graph
from lakefuse.history.refs import sources
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lake.guard import settings_of
from lakefuse.names import login_of
from lakefuse.objects.packs import Kind
from lakefuse.provenance.records.reading import Records


def require_separate_merger(
    repo: Repo, branch: str, caller: Caller, source: Recorded, base: Recorded
) -> None:
    """Refuse a caller who had a hand in a commit that `source` reaches and `base` does not."""
    settings = settings_of(repo)
    if not (settings.separate_merger and settings.protects(branch)):
        return
    records = Records(lambda object_id: bytes(repo.objects.read(object_id, Kind.META)))
    for commit in _brought(repo, source, base):
        if login_of(commit.commit.committer) == caller.login:
            part = "committed"
        elif caller.login in _writers(records, commit):
            part = "wrote files of"
        else:
            continue
        raise AccessDenied(
            f"{branch} needs a separate merger, and {caller.login} {part} {commit.hex[:8]}",
            hint="ask someone who committed or wrote none of it",
        )


def _brought(repo: Repo, source: Recorded, base: Recorded) -> Iterator[Recorded]:
    held = set(graph.walk([base]))
    reached = graph.walk([source], lambda commit: () if commit in held else sources(repo, commit))
    return (commit for commit in reached if commit not in held)


def _writers(records: Records, commit: Recorded) -> Iterator[str]:
    """One person can commit what another staged, and only provenance knows that."""
    if commit.event.action == "cherry_pick":
        yield commit.commit.author  # Nothing else is kept of the commit that was picked.
    if commit.commit.provenance:
        manifest = records.manifest(commit.commit.provenance)
        for table in filter(None, (manifest.run_table, *manifest.shared_tables)):
            yield from (run.user for run in records.run_table(table).runs)
