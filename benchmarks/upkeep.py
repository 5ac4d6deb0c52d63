"""What `gc` and `fsck` cost with many commits, and with many chunks."""

import os
import stat
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.support import large_repos
from benchmarks.support.harness import Bench, Row, requests_made
from benchmarks.support.large_repos import NAME, content_of, path_of
from benchmarks.support.memory import peak_during
from lakefuse.history import events
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.repo import Repo
from lakefuse.objects import trees
from lakefuse.objects.model import Content, Entry, Writer, chunk_id, tree_of
from lakefuse.objects.packs import Kind, encode_object
from tests.support.mounts import Mount
from tests.support.servers import Store

_FILES = 10_000
_CHUNKS_IN_A_FILE = 250


def _processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _start_branch(repo: Repo, name: str) -> None:
    main = repo.branch("main")
    repo.append("bench@bench", lambda _: [events.RefCreated(name, main.head.id, main.access)])


def _delete_branch(repo: Repo, name: str) -> None:
    repo.append("bench@bench", lambda _: [events.RefDeleted(name)])


def _write_commits(bench: Bench, store: Store, count: int) -> None:
    """Each commit changes one file. One in a hundred is on a branch that is then deleted."""
    with large_repos.new_repo(bench, store) as repo:
        large_repos.fill(repo, _FILES, "nested")
        for number in range(count):
            change = [(path_of(1 + number * 97 % (_FILES - 1), "nested"), b"version %d" % number)]
            if number % 100:
                large_repos.commit(repo, change, "Change")
            else:
                _start_branch(repo, "trial")
                large_repos.commit(repo, change, "Try", "trial")
                _delete_branch(repo, "trial")


def _collect_commits(bench: Bench, store: Store, count: int) -> list[Row]:
    with bench.mount(store) as mount:
        requests, spent = requests_made(mount), _processor_seconds(mount.pid)
        done = mount.call("gc", NAME, grace="0")
        requests, spent = requests_made(mount) - requests, _processor_seconds(mount.pid) - spent
        assert done["ok"] and done["repos"][0]["chunks_removed"] == len(range(0, count, 100))
        assert (mount / NAME / "@main" / path_of(0, "nested")).read_bytes() == content_of(0)
    return [
        Row.under("Requests of a first `gc` of 15,000 commits, on a new mount", requests, 4200, ""),
        Row.under("Its processor time", spent, 5.1),
    ]


def _file_of_tiny_chunks(writer: Writer, number: int) -> Entry:
    """Ten million chunks of the usual size would be more than a terabyte."""
    chunks = [b"%d %d" % (number, at) for at in range(_CHUNKS_IN_A_FILE)]
    items = [(chunk_id(data), len(data)) for data in chunks]
    for (one, _), data in zip(items, chunks, strict=True):
        writer.put_stored(Kind.DATA, one, encode_object(data))
    content = Content(writer.put_meta(msgspec.msgpack.encode(items)), sum(map(len, chunks)), 1)
    return Entry(b"%07d" % number, stat.S_IFREG | 0o644, content)


def _commit_files(repo: Repo, branch: str, numbers: range) -> None:
    head = repo.branch(branch).head
    with repo.writer() as writer:
        entries = [_file_of_tiny_chunks(writer, number) for number in numbers]
        tree = trees.update(writer, tree_of(head.root), {entry.name: entry for entry in entries})
        new = NewCommit("commit", replace(head.root, data=tree), (head,), "bench", "bench@bench", "Add")
        assert publish(repo, branch, new, writer)


def _many_chunks(bench: Bench) -> list[Row]:
    """Ten million stay. Half a million more are garbage."""
    store, files = bench.minio.fresh_store(), bench.scaled(10_000_000) // _CHUNKS_IN_A_FILE
    with large_repos.new_repo(bench, store) as repo:
        _commit_files(repo, "main", range(files))
        repo.write_checkpoints()
        _start_branch(repo, "trial")
        _commit_files(repo, "trial", range(files, files + files // 20))
        _delete_branch(repo, "trial")
    rows, answers = [], []

    def ask(mount: Mount, operation: str, arguments: dict[str, str]) -> None:
        answers.append(mount.call(operation, NAME, **arguments))

    for operation, arguments in (("gc", {"grace": "0"}), ("fsck", {})):
        with bench.mount(store) as mount:
            peak = peak_during(mount.pid, partial(ask, mount, operation, arguments))
        rows.append(Row.under(f"Memory during `{operation}` of ten million chunks", peak, 500 << 20, "B"))
    collected, checked = answers
    assert collected["repos"][0]["chunks_removed"] == files // 20 * _CHUNKS_IN_A_FILE
    assert checked["ok"] and len(checked["collected"]) == files // 20
    return rows


def run(bench: Bench) -> list[Row]:
    store, count = bench.minio.fresh_store(), bench.scaled(15_000)
    _write_commits(bench, store, count)
    return _collect_commits(bench, store, count) + _many_chunks(bench)
