"""Provenance for a program that uses the lake with no mount, and so tells of its own reads."""

import os
import socket
import sys
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.history.repo import Repo
from lakefuse.objects import trees
from lakefuse.objects.loose import Loose
from lakefuse.objects.model import Content, Entry, Writer, is_directory, meta_id
from lakefuse.objects.packs import Kind
from lakefuse.provenance.code.inspection import with_own_code
from lakefuse.provenance.recording.direct_lookups import DirectLookups
from lakefuse.provenance.recording.process_tree import is_kernel_command
from lakefuse.provenance.recording.redaction import redact
from lakefuse.provenance.records.model import (
    BLOCK_LENGTH,
    FORMAT,
    Derivation,
    Gap,
    Input,
    Lookup,
    Manifest,
    Obstacle,
    Output,
    Part,
    Reach,
    Record,
    Run,
    RunTable,
    Span,
    encode,
    put_blocks,
)
from lakefuse.provenance.records.reading import Records
from lakefuse.provenance.staleness.reach import WHOLE_JOB
from lakefuse.staging.nodes import Node
from lakefuse.staging.watcher import Watcher
from lakefuse.staging.workspace import Workspace

_MOST_READS = 1_000_000
_SAME_RECORD_NS = 10 * 10**9
"""Files that are written within this time, with nothing read between them, share one record."""

Commits = frozenset[tuple[str, bytes]]


class DirectJob:
    """Each file that it writes is taken to be made from all that it has read and listed so far."""

    def __init__(self, user: str, command: Sequence[str], directory: bytes = b"") -> None:
        self._user, self._command, self._directory = user, command, directory
        self._started = time.time_ns()
        self._lock = threading.Lock()
        self._read: set[tuple[str, str, bytes, bytes]] = set()
        self._unsure: list[tuple[Repo, bytes, bool, Input]] = []
        self._inputs: list[Input] = []
        self._commits: Commits = frozenset()
        self._lookups = DirectLookups()
        self._is_kernel = is_kernel_command(tuple(map(os.fsencode, command)))
        self._cell = 1
        """The scope of what it reads now. A kernel's first read after a write is taken to begin a cell."""
        self._has_written = False
        self._blocks: dict[tuple[int, int, int], Loose] = {}
        self._last: tuple[object, bytes, list[Loose]] = None, b"", []
        self.stored: dict[tuple[str, str], set[bytes]] = {}
        """By repo id and ref, the objects of its records that have been written there."""

    def read(self, workspace: Workspace, path: bytes, entry: Entry) -> None:
        """It never waits."""
        if not isinstance(entry.data, Content):
            return
        repo, ref, base = workspace.repo_id, workspace.ref, workspace.base
        key = repo, ref, path, entry.data.id
        with self._lock:
            scopes = self._scopes()
            if key not in self._read and not self._is_full:
                self._read.add(key)
                self._lookups.note_read(repo, path)
                found = Input(repo, base, path, entry.data, entry.origin, ref, scopes=scopes)
                self._unsure.append((workspace.repo, base, workspace.has_staged, found))

    def look_up(self, node: Node, prefix: bytes = b"") -> None:
        """A listing, of the names with that prefix, or a symlink. Hold the workspace's lock. It may wait."""
        with self._lock:
            self._lookups.note(node, prefix, self._scopes())

    def will_change(self, repo: Repo, path: bytes, entry: Entry | None) -> None:
        with self._lock:
            self._lookups.note_change(repo.id, path if is_directory(entry) else os.path.dirname(path))

    @property
    def _is_full(self) -> bool:
        return len(self._inputs) + len(self._unsure) >= _MOST_READS

    def _scopes(self) -> tuple[int, int]:
        if self._is_kernel and self._has_written:
            self._cell, self._has_written = self._cell + 1, False
            self._read.clear()
        return WHOLE_JOB, self._cell

    @cached_property
    def _run(self) -> Run:
        run = Run(
            os.urandom(8), tuple(map(os.fsencode, redact(self._command))), self._user, socket.gethostname(),
            self._directory, self._started, job=os.urandom(8), obstacle=Obstacle.NO_MOUNT,
        )  # fmt: skip
        return with_own_code(run, list(map(os.fsencode, self._command))) if self._directory else run

    def record(self, repo: Repo, branch: str, base: bytes) -> tuple[bytes, list[Loose], Commits]:
        """The origin for a file that is written now, the objects of that record, and the commits read."""

        def put(value: object) -> Loose:
            data = encode(value)
            return repo.objects.local.loose.add(meta_id(data), Kind.META, data)

        with self._lock:
            self._resolve_reads()
            self._has_written = True
            now = time.time_ns()
            kinds: list[Sequence[Input | Lookup]] = [self._inputs, self._lookups.settled()]
            state = repo.id, branch, base, *map(len, kinds), self._cell, now // _SAME_RECORD_NS
            if state != self._last[0]:
                self._commits |= self._lookups.commits
                cuts = [_cut(len(reads)) for reads in kinds]
                self._blocks = {
                    (kind, start, end): self._blocks.get((kind, start, end)) or put(kinds[kind][start:end])
                    for kind, lists in enumerate(cuts)
                    for start, end in chain(*lists)
                }
                inputs, lookups = (
                    tuple(tuple(self._blocks[kind, *one].id for one in blocks) for blocks in lists)
                    for kind, lists in enumerate(cuts)
                )
                run = replace(self._run, ended=now)
                table = put(RunTable(FORMAT, (run,), inputs, base, lookups=lookups))
                reach = Reach((self._cell,), WHOLE_JOB)
                part = Part(0, _spans(cuts[0]), (0,), branch, reach, _spans(cuts[1]))
                gaps = (Gap.FORGOTTEN,) if self._is_full or self._lookups.is_full else ()
                record = put(Record(FORMAT, table.id, Derivation((part,), gaps)))
                self._last = state, record.id, [*self._blocks.values(), table, record]
            return self._last[1], self._last[2], self._commits

    def _resolve_reads(self) -> None:
        """A file that was read beside staged changes may or may not be in the commit beneath them."""
        resolved = []
        for repo, base, was_staged, found in self._unsure:
            entry = (
                trees.find(repo.objects, repo.state.commits[base].root, found.path) if was_staged else None
            )
            is_committed = not was_staged or (entry is not None and entry.data == found.content)
            resolved.append(found if is_committed else replace(found, commit=None))
        self._commits |= {(repo.id, base) for repo, base, _, _ in self._unsure}
        self._inputs += resolved
        self._unsure = []


def _cut(count: int) -> list[list[tuple[int, int]]]:
    """Lists of blocks, each as its start and end. Only a few small ones change as the reads grow."""
    start = count - count % BLOCK_LENGTH
    lists = [[(at, at + BLOCK_LENGTH) for at in range(0, start, BLOCK_LENGTH)]] if start else []
    while start < count:
        end = start + (1 << (count - start).bit_length() - 1)
        lists.append([(start, end)])
        start = end
    return lists


def _spans(lists: list[list[tuple[int, int]]]) -> tuple[Span, ...]:
    return tuple(Span(at, 0, blocks[-1][1] - blocks[0][0]) for at, blocks in enumerate(lists))


def extend_manifest(
    writer: Writer, own: bytes, shared: list[Output], commits: tuple[tuple[str, bytes], ...]
) -> bytes:
    """A commit's provenance, given that of the committer's `own` files, if any, and the shared files."""
    records = Records(lambda object_id: writer.load(object_id, bytes))
    manifest = records.manifest(own) if own else Manifest(FORMAT, (), ())
    outputs = sorted([*records.outputs(manifest), *shared], key=lambda output: output.path)
    blocks = put_blocks(writer.put_meta, outputs)
    tables = tuple(sorted({records.record(output.origin).run_table for output in shared}))
    return writer.put_meta(encode(replace(manifest, outputs=blocks, commits=commits, shared_tables=tables)))


class OwnReads(Watcher):
    """Tells this process's job of the files that it opens."""

    def __init__(self) -> None:
        try:
            directory = os.getcwdb()
        except OSError:
            directory = b""
        self.job = DirectJob(Caller.current().login, sys.orig_argv, directory)

    def opened(self, node: Node, flags: int, created: bool, pid: int, uid: int) -> None:
        if flags & os.O_ACCMODE != os.O_WRONLY and node.workspace.base and not node.layers:
            self.job.read(node.workspace, node.path(), node.entry)
