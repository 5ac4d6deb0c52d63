"""Gathering what a proof says of a result."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from lakefuse.errors import Corrupt, NotFound
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.names import path_to_json, show_path
from lakefuse.objects.model import Entry, is_directory
from lakefuse.progress import Progress
from lakefuse.proof.ancestry import Ancestry
from lakefuse.proof.arrivals import arrivals
from lakefuse.proof.statement import ABSENCES, Statement, Story, StoryCommit, StoryFile, StoryStep, Subject
from lakefuse.provenance.queries.answers import Reason
from lakefuse.provenance.queries.query_context import FileVersion, QueryContext
from lakefuse.units import counted, format_time

_OUTSIDE = Reason(
    "outside_the_lake", "reads outside the lake are recorded only for scripts and for declared inputs"
)


def gather(
    context: QueryContext, repo: Repo, ref: str, commit: Recorded, entries: Sequence[tuple[bytes, Entry]],
    who: str, progress: Progress,
) -> Statement:  # fmt: skip
    """`entries` are the result and all that is below it. The statement has no anchor yet."""
    path, top = entries[0]
    ancestry = Ancestry(context, repo.id, commit.id, entries)
    if not ancestry.results:
        raise NotFound(f"{show_path(path)} holds no file to attest", hint="check the path")
    versions = list(dict.fromkeys([*ancestry.results, *ancestry.inputs]))
    came = dict(_arrivals(context, versions))
    files = []
    for at, one in enumerate(versions):
        is_result = at < len(ancestry.results)
        digest = (ancestry.sha256(one, progress), None) if is_result else ancestry.read_input(one, progress)
        name, read_at, where, content_id = context.names(one)
        size, ids = one.content.size if one.content else None, tuple(c.hex for c in came.get(one, ()))
        files.append(StoryFile(name, where, read_at, content_id, size, *digest, ids))
    places = {one: at for at, one in enumerate(versions)}.__getitem__
    steps = (
        StoryStep(step.answers(), tuple(map(places, step.inputs)), tuple(map(places, step.outputs)))
        for step in ancestry.steps
    )
    commits = {one: version.repo for version, those in came.items() for one in those}
    story = Story(
        repo.name, ref, path_to_json(path), commit.hex, is_directory(top), len(ancestry.results),
        tuple(files), tuple(steps), tuple(_commit(context.name(held), one) for one, held in commits.items()),
        tuple(_gaps(ancestry, files)), who, format_time(repo.storage.now_ns()),
    )  # fmt: skip
    subjects = [Subject(one.path, {"sha256": one.sha256 or ""}) for one in files[: story.results]]
    subjects += [link_subject(here, entry.data) for here, entry in entries if isinstance(entry.data, bytes)]
    return Statement(subject=tuple(subjects), predicate=story)


def link_subject(path: bytes, target: bytes) -> Subject:
    digest = {"sha256": hashlib.sha256(target).hexdigest()}
    return Subject(path_to_json(path), digest, {"symlink": path_to_json(target)})


def _arrivals(
    context: QueryContext, versions: Sequence[FileVersion]
) -> Iterator[tuple[FileVersion, list[Recorded]]]:
    read: dict[tuple[str, bytes], dict[bytes, FileVersion]] = defaultdict(dict)
    for one in versions:
        if one.commit is not None:
            read[one.repo, one.commit][one.path] = one
    for (repo_id, commit), by_path in read.items():

        def may_read(source: Recorded, path: bytes, repo_id: str = repo_id) -> bool:
            return context.may_read_path(repo_id, source.id, path)

        with suppress(*[Corrupt] * context.is_deleted(repo_id)):
            repo = context.repo(repo_id)
            if head := repo.state.commits.get(commit):
                for path, commits in arrivals(repo, head, by_path, may_read).items():
                    yield by_path[path], commits


def _commit(repo: str, recorded: Recorded) -> StoryCommit:
    commit, event = recorded.commit, recorded.event
    return StoryCommit(
        repo, recorded.hex, recorded.sequence, event.action, event.branch, commit.author, commit.committer,
        format_time(commit.time_ns), commit.message, commit.metadata, commit.checks,
    )  # fmt: skip


def _gaps(ancestry: Ancestry, files: Sequence[StoryFile]) -> Iterator[Reason]:
    yield from ancestry.gaps
    for absence, count in Counter(one.absent for one in files if one.absent).items():
        yield Reason(
            f"input_{absence}", f"there is no SHA-256 of {counted(count, 'input')}: {ABSENCES[absence]}"
        )
    runs = [run for step in ancestry.steps for run in step.runs.values()]
    if any(run.code_dirty or (run.code and run.code.uncertain) for run in runs):
        yield Reason("code_changed", "some code differed from its git commit, or changed as it ran")
    yield _OUTSIDE
