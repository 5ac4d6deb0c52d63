"""How long the web page takes over a directory of 100,000 files and a history of 10,000 commits."""

import statistics
import time
from collections import defaultdict

from benchmarks import large_repos
from benchmarks.harness import Bench, Row, quiesce
from benchmarks.large_repos import NAME, path_of
from tests.support.web import serving


def run(bench: Bench) -> list[Row]:
    """Each round has a new mount and a new server, so the first page also pays for opening the repo."""
    store, files, commits = bench.minio.fresh_store(), bench.scaled(100_000), bench.scaled(10_000)
    with large_repos.new_repo(bench, store) as repo:
        large_repos.fill(repo, files, "flat")
        for number in range(commits):
            large_repos.commit(repo, [(f"log/{number % 100}.txt", b"%d" % number)], f"Change {number}.")
    pages = {
        "a directory of 100,000 files": (f"/files/{NAME}/@main/top", "0000000.txt"),
        "its last page": (f"/files/{NAME}/@main/top?offset={files - 100}", path_of(files - 1, "flat")[4:]),
        "a history of 10,000 commits": (f"/history/{NAME}", f"Change {commits - 1}."),
        "its oldest page": (f"/history/{NAME}?offset={commits - 40}", "Change 0."),
        "the commit that added those files": (f"/commit/{NAME}/@main~{commits}", path_of(0, "flat")),
    }
    taken = defaultdict(list)
    for _ in range(bench.rounds):
        with bench.mount(store) as mount, serving(mount) as site:
            quiesce()
            for work, (path, expected) in pages.items():
                started = time.perf_counter()
                answer = site.get(path)
                taken[work].append(time.perf_counter() - started)
                assert expected in answer.text, answer.text
    return [Row.under(f"Web page: {work}", statistics.median(times), 1) for work, times in taken.items()]
