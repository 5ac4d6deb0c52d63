"""Splitting a job into runs, and finding those that need not run again."""

import math
from functools import cache
from itertools import product

import msgspec

from lakefuse.errors import ContentCollected, Corrupt, InvalidValue, NotFound
from lakefuse.gc.presence import is_collected
from lakefuse.globs import Glob
from lakefuse.history import refs
from lakefuse.history.diff import diff
from lakefuse.history.store import Store
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, hasher
from lakefuse.pipelines.matching import JobCannotRun, matches
from lakefuse.pipelines.messages import RunOrder
from lakefuse.pipelines.records import Match, OtherRead, RunRecord, read_runs
from lakefuse.pipelines.schedule import PipelineJob

MAX_RUNS = 100_000

_run_key = hasher("pipeline run")


def orders_of(store: Store, job: PipelineJob) -> list[RunOrder]:
    """One for each combination of the inputs' matches. Its key covers all that the run is given."""
    choices = []
    for source in job.version.inputs:
        repo = store.repo_by_id(source.node.repo)
        if repo.deleted:
            raise JobCannotRun(f"its input {source.name} is the repo {repo.name}, which has been deleted")
        found = matches(repo.objects, Glob(source.glob), job.inputs[source.name].root).items()
        choices.append([(Match(source.name, path), repo.id, entry.identity) for path, entry in found])
    if (count := math.prod(map(len, choices))) > MAX_RUNS:
        raise JobCannotRun(f"its globs make {count:,} runs, and the limit is {MAX_RUNS:,}; match directories")
    code = job.pipeline.repo.state.commits[job.version.code].root.fingerprint
    shared = _run_key(msgspec.msgpack.encode((job.version.command, code)))
    return [
        RunOrder(_run_key(shared + msgspec.msgpack.encode(chosen)), tuple(one[0] for one in chosen))
        for chosen in product(*choices)
    ]


def last_runs(job: PipelineJob) -> dict[bytes, RunRecord]:
    """Those of the last job that succeeded. Their outputs are in the head, unless a purge has taken them."""
    done = (ending.note for ending in reversed(job.pipeline.endings) if ending.note.commit)
    last, repo = next(done, None), job.pipeline.repo

    def is_purged(run: RunRecord) -> bool:
        return is_collected(repo, repo.branch("main").head.root, Entry(b"", 0, run.output or EMPTY_TREE))

    runs = read_runs(repo, last) if last else ()
    return {run.key: run for run in runs if not (repo.state.purges and is_purged(run))}


def orders_to_run(store: Store, job: PipelineJob) -> list[RunOrder]:
    @cache
    def root_of(repo_id: str, ref: str) -> Entry | None:
        repo = store.repo_by_id(repo_id)
        repo.refresh()
        try:
            return None if repo.deleted else refs.resolve(repo, ref).root
        except (NotFound, InvalidValue):
            return None

    @cache
    def has_same_names(repo_id: str, ref: str, commit: bytes) -> bool:
        """Listings, missing files and symlinks go unrecorded, yet they decide which files a run opens."""
        repo = store.repo_by_id(repo_id)
        then = repo.state.commits.get(commit)
        return then is not None and all(
            old and new and isinstance(old.data, Content) and isinstance(new.data, Content)
            for _, old, new in diff(repo.objects, then.root, root_of(repo_id, ref))
        )

    @cache
    def is_unchanged(read: OtherRead) -> bool:
        if read.commit is None or (root := root_of(read.repo, read.ref)) is None:
            return False
        try:
            entry = trees.find(store.repo_by_id(read.repo).objects, root, read.path)
            is_same = entry is not None and entry.fingerprint == read.content
            return is_same and has_same_names(read.repo, read.ref, read.commit)
        except (Corrupt, ContentCollected):
            return False

    last = last_runs(job)
    return [
        order
        for order in orders_of(store, job)
        if order.key not in last or not all(map(is_unchanged, last[order.key].others))
    ]
