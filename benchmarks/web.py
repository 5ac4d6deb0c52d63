"""How long the web page takes over a directory of 100,000 files and a history of 10,000 commits."""

import statistics
import time
from collections import defaultdict

from benchmarks.support import large_repos
from benchmarks.support.harness import Bench, Row, quiesce
from benchmarks.support.large_repos import NAME, path_of
from tests.support.mounts import Repo
from tests.support.servers import Store
from tests.support.web import serving


def _table(changed: str) -> bytes:
    return "".join(["id,v\n", f"0,{changed}\n", *(f"{n},{n % 7}\n" for n in range(1, 1000))]).encode()


def run(bench: Bench) -> list[Row]:
    files, commits = bench.scaled(100_000), bench.scaled(10_000)
    return _measure(bench, _filled_store(bench, files, commits), files, commits)


def _filled_store(bench: Bench, files: int, commits: int) -> Store:
    store = bench.minio.fresh_store()
    with large_repos.new_repo(bench, store) as repo:
        large_repos.commit(repo, [("t.csv", _table("old")), ("metrics.json", b'{"acc": 0.5}')], "Seed")
        large_repos.fill(repo, files, "flat")
        for number in range(commits):
            large_repos.commit(repo, [(f"log/{number % 100}.txt", b"%d" % number)], f"Change {number}.")
    with bench.mount(store) as mount:
        (hosted := Repo(mount / NAME)).act(f"main~{commits}", "branch", "fix")
        edits = {"t.csv": _table("new"), "metrics.json": '{"acc": 0.75}', path_of(0, "flat"): "edited\n"}
        hosted.commit_files("fix", edits, "Fix.")
    return store


def _measure(bench: Bench, store: Store, files: int, commits: int) -> list[Row]:
    """Each round has a new mount and a new server, so the first page also pays for opening the repo.

    A page may go out while a slow part is still being worked out. That part's arrival has a row of its own.
    """
    last = path_of(files - 1, "flat")[4:]
    pages = {
        "a directory of 100,000 files": (f"/files/{NAME}/@main/top", "0000000.txt"),
        "its last page": (f"/files/{NAME}/@main/top?offset={files - 100}", last),
        "a search of its names": (f"/files/{NAME}/@main/top?q={last[2:]}", last),
        "the directory above it": (f"/files/{NAME}/@main", "metrics.json"),
        "a history of 10,000 commits": (f"/history/{NAME}", f"Change {commits - 1}."),
        "its oldest page": (f"/history/{NAME}?offset={commits - 40}", "Change 0."),
        "a search of its commits": (f"/history/{NAME}?q=change+0.", "Change 0."),
        "the commit that added those files": (f"/commit/{NAME}/@main~{commits}", path_of(0, "flat")),
        "the branches": (f"/refs/{NAME}", f"1 ahead, {commits:,} behind"),
        "the review of a branch 10,000 commits behind": (f"/review/{NAME}/@fix", "Ready to merge"),
        "metrics across branches": (f"/metrics/{NAME}/@main/metrics.json", "+0.25"),
        "the blame of a cell": (f"/cell/{NAME}/@main/t.csv?row=1&column=2", "Seed"),
        "a file's lineage": (f"/lineage/{NAME}/@main/t.csv", "1,000 rows"),
        "the repo's provenance": (f"/provenance/{NAME}", "This covers every commit"),
        "what is out of date": (f"/stale/{NAME}", "Nothing is out of date"),
        "where the space goes": (f"/space/{NAME}", f"{NAME} stores"),
    }
    taken, whole, deferred = defaultdict(list), defaultdict(list), set()
    for _ in range(bench.rounds):
        with bench.mount(store) as mount, serving(mount) as site:
            quiesce()
            for work, (path, expected) in pages.items():
                started = time.perf_counter()
                first = site.get(path)
                taken[work].append(time.perf_counter() - started)
                answer = site.whole(first)
                whole[work].append(time.perf_counter() - started)
                deferred |= {work} if answer is not first else set()
                assert expected in answer.text, answer.text
    rows = []
    for work in pages:
        name, first_time = f"Web page: {work}", statistics.median(taken[work])
        rows.append(Row.under(name, first_time, 1))
        if work in deferred:
            whole_time = statistics.median(whole[work])
            rows.append(Row(f"{name}, with its slow part", whole_time, "without it", first_time, None))
    return rows
