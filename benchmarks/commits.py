"""Committing, beside git, Git LFS and DVC. They write to the local disk, and lakefuse to MinIO."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.files import Timings, beside_peers, medians
from benchmarks.support import peers
from benchmarks.support.harness import Bench, Row, quiesce, seconds
from benchmarks.support.workloads import LargeFile, SmallFiles
from tests.support.disks import size_of

MANY = "Commit 10,000 staged files"
EDIT = "Change 1 KiB inside 256 MiB and commit"
GROWTH = "What that adds to the store"

_QUIET = {
    "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull, "DVC_NO_ANALYTICS": "1",
    **{f"GIT_{role}_{part}": "bench" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
}  # fmt: skip
_GIT = "git init -q && git config gc.auto 0"
_TOOLS = {
    "git": (_GIT, "git add {} && git commit -qm Add"),
    "Git LFS": (
        f"{_GIT} && git lfs install --local && git lfs track '*.bin' && git add .gitattributes",
        "git add {} && git commit -qm Add",
    ),
    "DVC": (
        f"{_GIT} && dvc init -q && dvc config core.check_update false && dvc config core.analytics false",
        "dvc add -q {0} && git add {0}.dvc .gitignore && git commit -qm Add",
    ),
}


def _edit(root: Path, large: LargeFile) -> bytes:
    patch = os.urandom(1024)
    with open(root / "large.bin", "r+b") as file:
        file.seek(len(large.data) // 2)
        file.write(patch)
    return patch


def _with_lakefuse(bench: Bench, small: SmallFiles, large: LargeFile) -> Timings:
    store = bench.minio.fresh_store()

    def stored() -> int:
        return sum(item.size for item in store.open().list())

    with bench.mount(store) as mount:
        repo = mount.repo()
        small.create(repo / "@main")
        quiesce()
        yield MANY, seconds(lambda: repo.commit("main"))
        large.write(repo / "@main")
        repo.commit("main")
        before, patches = stored(), []
        quiesce()
        yield EDIT, seconds(lambda: (patches.append(_edit(repo / "@main", large)), repo.commit("main")))
        yield GROWTH, stored() - before
    with bench.mount(store) as mount:
        small.read(mount / "hr/@main")
        half = len(large.data) // 2
        assert (mount / "hr/@main/large.bin").read_bytes() == b"".join(
            [large.data[:half], patches[0], large.data[half + 1024 :]]
        )


@contextmanager
def _checkout(bench: Bench, tool: str) -> Iterator[tuple[Path, partial]]:
    with bench.scratch() as directory:
        path = f"{Path(peers.program('dvc')).parent}:{os.environ['PATH']}"
        env = {**os.environ, **_QUIET, "PATH": path, "DVC_SITE_CACHE_DIR": str(directory / "site")}
        (root := directory / "checkout").mkdir()
        shell = partial(subprocess.run, shell=True, cwd=root, env=env, check=True, capture_output=True)
        shell(_TOOLS[tool][0])
        yield root, shell


def _with_peer(bench: Bench, tool: str, small: SmallFiles, large: LargeFile) -> Timings:
    commit = _TOOLS[tool][1].format
    with _checkout(bench, tool) as (root, shell):
        small.create(root)
        quiesce()
        yield MANY, seconds(lambda: shell(commit("small")))
    if tool == "git":
        return
    with _checkout(bench, tool) as (root, shell):
        large.write(root)
        shell(commit("large.bin"))
        before = size_of(root)
        quiesce()
        yield EDIT, seconds(lambda: (_edit(root, large), shell(commit("large.bin"))))
        yield GROWTH, size_of(root) - before


def run(bench: Bench) -> list[Row]:
    small, large = SmallFiles(bench.scaled(10_000)), LargeFile(bench.scaled(256))
    systems = {"lakefuse": partial(_with_lakefuse, bench, small, large)}
    systems.update({tool: partial(_with_peer, bench, tool, small, large) for tool in _TOOLS})
    found = medians(bench.rounds, systems)
    growth = found[GROWTH]
    return [
        beside_peers(MANY, found[MANY], tuple(_TOOLS), 1.5),
        beside_peers(EDIT, found[EDIT], tuple(_TOOLS), 10),
        Row(GROWTH, growth.pop("lakefuse"), "", 1 << 20, 1, "B", growth),
    ]
