"""What `refresh` adds to a step, against running the same commands by hand."""

import subprocess
from collections.abc import Callable

from benchmarks.support.harness import Bench, Row, seconds
from tests.support.commands import lakefuse_json
from tests.support.servers import Store

_STEPS = 10


def run(bench: Bench) -> list[Row]:
    with bench.scratch() as store, bench.mount(Store(str(store), {})) as mount:
        repo = mount.repo()
        branch = repo / "@main"
        others = {f"other/{number}": "x" for number in range(bench.scaled(2000))}
        repo.commit_files("main", {"0": "first", **others})

        def by_hand() -> None:
            for number in range(_STEPS):
                subprocess.run(["cp", str(number), str(number + 1)], cwd=branch, process_group=0, check=True)

        def refresh() -> None:
            assert len(lakefuse_json("refresh", branch, "--yes", process_group=0)["ran"]) == _STEPS

        def after(changed: list[str], work: Callable[[], None]) -> float:
            repo.write("main", dict.fromkeys(changed, repo.head()))
            taken = seconds(work)
            repo.commit("main")
            return taken

        def added(changed: list[str]) -> float:
            return bench.median(lambda: -after(changed, by_hand) + after(changed, refresh)) / _STEPS

        work = f"Added to each of a chain of {_STEPS} steps, start-up included, beside {len(others):,}"
        return [
            Row.under(f"{work} committed files", added(["0"]), 0.2),
            Row.under(f"{work} staged files", added(["0", *others]), 0.2),
        ]
