"""Large repos, written straight to a store: filling them through a mount would take most of the run."""

import stat
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from msgspec.structs import replace

from benchmarks.support.harness import Bench
from lakefuse.history.events import Access
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store as OpenStore
from lakefuse.objects import trees
from lakefuse.objects.chunks import write_bytes
from lakefuse.objects.model import EMPTY_ROOT, Entry, Writer, tree_of
from lakefuse.storage import open_storage
from tests.support.servers import Store

NAME = "big"


def path_of(number: int, shape: str) -> str:
    """Nested directories hold 100 entries each."""
    below = f"{number // 10_000:03d}/{number // 100 % 100:02d}/" if shape == "nested" else ""
    return f"top/{below}{number:07d}.txt"


def content_of(number: int) -> bytes:
    return b"file %d\n" % number


@contextmanager
def new_repo(bench: Bench, store: Store) -> Iterator[Repo]:
    """It is built in memory and uploaded afterwards, since commits can only go one after another."""
    with bench.scratch() as directory, tempfile.TemporaryDirectory(dir="/dev/shm") as draft:
        local, remote = open_storage(draft), store.open()
        with OpenStore(local, directory, create=True) as opened:
            yield opened.create_repo(NAME, "bench@bench", Access(0o755, 0, 0))
        with ThreadPoolExecutor(8) as uploads:
            list(uploads.map(lambda item: remote.put(item.key, local.get(item.key)), local.list()))


def commit(repo: Repo, files: Iterable[tuple[str, bytes]], message: str, branch: str = "main") -> None:
    head = repo.branch(branch).head
    with repo.writer() as writer:
        root = _with_files(writer, head.root, [(path.encode(), data) for path, data in files])
        assert publish(
            repo, branch, NewCommit("commit", root, (head,), "bench", "bench@bench", message), writer
        )
    repo.write_checkpoints()


def _with_files(writer: Writer, directory: Entry, files: list[tuple[bytes, bytes]]) -> Entry:
    now, tree = time.time_ns(), tree_of(directory)
    edits, below = {}, defaultdict(list)
    for path, data in files:
        name, _, rest = path.partition(b"/")
        if rest:
            below[name].append((rest, data))
        else:
            edits[name] = Entry(name, stat.S_IFREG | 0o644, write_bytes(writer, data), now)
    for name, inside in below.items():
        old = trees.lookup(writer, tree, name) or replace(EMPTY_ROOT, name=name)
        edits[name] = _with_files(writer, old, inside)
    return replace(directory, data=trees.update(writer, tree, edits), mtime_ns=now)


def fill(repo: Repo, count: int, shape: str) -> None:
    commit(repo, ((path_of(number, shape), content_of(number)) for number in range(count)), "Fill")
