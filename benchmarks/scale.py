"""How costs grow from ten thousand files to a million, and with ten thousand commits."""

import statistics
import subprocess
import time
from collections import defaultdict
from functools import partial

from benchmarks.files import Timings, medians
from benchmarks.support import large_repos
from benchmarks.support.harness import Bench, Row, quiesce, seconds
from benchmarks.support.large_repos import NAME, content_of, path_of
from benchmarks.support.memory import peak_during
from tests.support.commands import lakefuse
from tests.support.mounts import Mount, Repo
from tests.support.servers import Store

_SIZES = {"10,000": 10_000, "100,000": 100_000, "1,000,000": 1_000_000}
_REPEATS = 5


def _everyday_work(bench: Bench, store: Store, count: int, shape: str) -> Timings:
    """Each repeat changes a file far from the last, so that its part of the tree must be fetched."""
    with bench.mount(store) as mount:
        repo = Repo(mount / NAME)
        quiesce()
        for repeat in range(_REPEATS):
            yield from _one_change(mount, repo, path_of(count * (2 * repeat + 1) // (2 * _REPEATS), shape))


def _one_change(mount: Mount, repo: Repo, path: str) -> Timings:
    branch = f"b{time.time_ns()}"
    yield "A branch", seconds(lambda: repo.act("main", "branch", branch))
    repo.commit_files("main", {"other": branch})
    repo.write(branch, {path: branch})
    answers = []
    yield "A status", seconds(lambda: answers.append(repo.status(branch)))
    yield "A one-file commit", seconds(lambda: repo.commit(branch))
    diff = partial(mount.call, "diff", f"{NAME}/@{branch}", repo=NAME, ref=f"{branch}~1")
    yield "A diff", seconds(lambda: answers.append(diff()["changes"]))
    yield "A merge", seconds(lambda: repo.merge(branch))
    top = repo / f"@{branch}/top"
    yield (
        "Renaming the top directory and committing",
        seconds(lambda: (top.rename(f"{top}2"), repo.commit(branch))),
    )
    assert answers == [{path: "modified"}, [{"path": path, "change": "modified"}]]
    assert (repo / f"@main/{path}").read_text() == (repo / f"@{branch}/top2{path[3:]}").read_text() == branch


def _growth(bench: Bench, shape: str, stores: dict[str, Store]) -> list[Row]:
    systems = {
        size: partial(_everyday_work, bench, store, bench.scaled(_SIZES[size]), shape)
        for size, store in stores.items()
    }
    return [
        Row(f"{work}, a million files, {shape}", each["1,000,000"], "10,000 files", each["10,000"], 2,
            others={"100,000 files": each["100,000"]})
        for work, each in medians(bench.rounds, systems).items()
    ]  # fmt: skip


def _find(bench: Bench, store: Store, shape: str) -> Row:
    with bench.mount(store) as mount:
        command = ["find", mount / f"{NAME}/@main/top", "-type", "f", "-printf", "."]
        found = []
        peak = peak_during(mount.pid, lambda: found.append(subprocess.check_output(command)))
    assert len(found[0]) == bench.scaled(1_000_000)
    return Row.under(f"Memory during `find` over a million files, {shape}", peak, 1 << 30, "B")


def _long_history(bench: Bench) -> list[Row]:
    store, count = bench.minio.fresh_store(), bench.scaled(1_000_000)
    with large_repos.new_repo(bench, store) as repo:
        large_repos.fill(repo, count, "nested")
        for number in range(bench.scaled(10_000)):
            large_repos.commit(repo, [(path_of(1 + number * 97, "nested"), b"version %d" % number)], "Change")
    taken, path = defaultdict(list), path_of(0, "nested")
    for _ in range(bench.rounds):
        quiesce()
        started = time.perf_counter()
        with bench.mount(store) as mount:
            repo = Repo(mount / NAME)
            assert (repo / f"@main/{path}").read_bytes() == content_of(0)
            taken["cold"].append(time.perf_counter() - started)
            for when in ("first", "again"):
                taken[when].append(seconds(partial(repo.blame, "main", path)))
            assert repo.blame("main", path)["message"] == "Fill"
            taken["status"] += [seconds(partial(lakefuse, "status", repo / "@main")) for _ in range(3)]
    cold, first, again, status = (
        statistics.median(taken[key]) for key in ("cold", "first", "again", "status")
    )
    return [
        Row.under("Mount and read a first byte, at a million files and 10,000 commits", cold, 2),
        Row.under("Blame a file last changed 10,000 commits ago", first, 1),
        Row.under("The same again", again, 0.01),
        Row.under("`lakefuse status` there, with the interpreter's start", status, 0.15),
    ]


def run(bench: Bench) -> list[Row]:
    rows = []
    for shape in ("nested", "flat"):
        stores = {size: bench.minio.fresh_store() for size in _SIZES}
        for size, store in stores.items():
            with large_repos.new_repo(bench, store) as repo:
                large_repos.fill(repo, bench.scaled(_SIZES[size]), shape)
        rows += [*_growth(bench, shape, stores), _find(bench, stores["1,000,000"], shape)]
    return rows + _long_history(bench)
