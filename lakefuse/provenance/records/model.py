"""The stored form of provenance. docs/format.md describes it for other readers.

A tree entry's origin is a `Record`. It points into its commit's `RunTable`, which holds what the commit's
records share: the runs, and each job's list of inputs. A commit's own provenance is a `Manifest`.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TypeVar

import msgspec

from lakefuse.errors import Corrupt, UnsupportedFormat
from lakefuse.objects.model import Content, Tree

FORMAT = 1
BLOCK_LENGTH = 512
SAME_COMMIT = b""
"""Stands for the commit that holds the record, which cannot contain its own id."""

GetMeta = Callable[[bytes], bytes]
PutMeta = Callable[[bytes], bytes]
T = TypeVar("T")


class Gap(StrEnum):
    """Why a record may lack something. Stored as text, so that later versions can add reasons."""

    UNKNOWN_PROCESS = "unknown_process"
    RESTART = "daemon_restarted"
    FORGOTTEN = "reads_forgotten"
    UNCOMMITTED = "uncommitted_input"
    UNRECORDED = "not_recorded"
    DELETED = "input_deleted"
    COLLECTED = "input_collected"
    FAULT = "recording_failed"


class Obstacle(StrEnum):
    """Why a run's command cannot be replayed."""

    REDACTED = "redacted"
    NAMES_ONLY = "names_only"
    KERNEL = "notebook_kernel"
    TYPED = "typed"
    UNSEEN = "command_unseen"
    PIPELINE = "pipeline"
    NO_MOUNT = "no_mount"


class OutsideFile(msgspec.Struct, frozen=True, array_like=True):
    """A script or a declared input that lies outside the lake."""

    path: bytes
    hash: str
    """Empty if it changed after the command had started."""
    changed_ns: int = 0
    is_above_step: bool = False


class Code(msgspec.Struct, frozen=True, omit_defaults=True):
    script: bytes = b""
    script_hash: str = ""
    interpreter: bytes = b""
    lock_file: bytes = b""
    lock_hash: str = ""
    uncertain: bool = False
    """The checkout or the script changed between the process's start and the daemon's look at them."""


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """The smallest command around a run that is safe to run again. Processes are numbered as readers are."""

    root: int
    script: bytes = b""
    """Empty if that is the whole job."""
    directory: bytes = b""
    above: tuple[int, ...] = ()
    """The root's ancestors within the job."""
    above_job: tuple[int, ...] = ()
    declared: tuple[bytes, ...] = ()
    """What `run --input` named."""
    branch_paths: tuple[bytes, ...] = ()
    """Other paths than the branch's own by which a refreshed command knows it."""


class Run(msgspec.Struct, frozen=True, omit_defaults=True):
    """A process that wrote files. Times are nanoseconds since the epoch."""

    id: bytes
    command: tuple[bytes, ...] = ()
    user: str = ""
    host: str = ""
    directory: bytes = b""
    started: int = 0
    ended: int = 0
    code_version: str | None = None
    code_dirty: bool | None = None
    job: bytes = b""
    script: bytes = b""
    """The whole job as a shell command."""
    script_directory: bytes = b""
    obstacle: str = ""
    mountpoint: bytes = b""
    step: Step | None = None
    code: Code | None = None
    outside: tuple[OutsideFile, ...] = ()

    @property
    def step_id(self) -> bytes:
        return self.job + self.step.root.to_bytes(8) if self.step else self.job_id

    @property
    def job_id(self) -> bytes:
        return self.job or self.id

    def unit(self, whole: bool) -> bytes:
        """The id of what a replay runs: the whole job, or else the step."""
        return self.job_id if whole else self.step_id


class Span(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A stretch of one list of reads: a place in `RunTable.lists`, or a ledger's id while staged."""

    list: int
    start: int
    stop: int


class Reach(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Which of a job's reads count for one writer. `recording.scopes` explains the numbers."""

    sources: tuple[int, ...]
    """A read with one of these scopes reached the writer."""
    job: int
    """Any other read with this scope is another step's."""


class Part(msgspec.Struct, frozen=True, array_like=True):
    """What one run put into a file."""

    run: int
    spans: tuple[Span, ...]
    writers: tuple[int, ...] = ()
    """An input whose `reader` is one of these was read by the writing process itself."""
    ref: str = ""
    """The ref through which it wrote."""
    reach: Reach | None = None
    lookups: tuple[Span, ...] = ()
    """Stretches of `RunTable.lookups`."""
    moved_by: tuple[int, ...] = ()
    """The process that last renamed the file, and its ancestors."""


class Derivation(msgspec.Struct, frozen=True, array_like=True):
    parts: tuple[Part, ...]
    gaps: tuple[str, ...] = ()
    previous: bytes = b""
    """The record of the committed version that these parts added to."""


class Input(msgspec.Struct, frozen=True, array_like=True, gc=False):
    repo: str
    commit: bytes | None
    """None if these bytes had not been committed."""
    path: bytes
    content: Content | None = None
    origin: bytes = b""
    """The input's own record, in its own repo."""
    ref: str = ""
    """The ref through which it was read."""
    reader: int = 0
    derivation: Derivation | None = None
    """Takes the place of `origin` for bytes that no earlier commit holds. It shares the run table."""
    opened_as: bytes = b""
    """The path by which it was read, if a rename has made that differ from `path`."""
    scopes: tuple[int, ...] | None = None
    staged_key: bytes = b""
    """Names bytes that were still staged, and too many to be given a content id."""


class Listing(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The names of a stored tree, with some more and some fewer."""

    tree: Tree
    added: tuple[bytes, ...]
    removed: tuple[bytes, ...]


class Lookup(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A directory that was listed, or else a symlink that was followed."""

    repo: str
    ref: str
    path: bytes
    reader: int = 0
    scopes: tuple[int, ...] = ()
    target: bytes = b""
    listing: Listing | None = None
    expanded: int = 0
    """The shell that looked it up to spell out a command, whose words therefore hold only the result."""
    may_be_import: bool = False
    """Python may have listed it only to look for modules."""
    prefix: bytes = b""
    """Only the names that begin with it were listed."""
    commit: bytes = b""
    """The ref's commit at the time."""


class RewrittenPath(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A path that a job wrote or removed, after reading it or listing a directory."""

    repo: str
    path: bytes
    scopes: tuple[int, ...]


class Record(msgspec.Struct, frozen=True, tag="record", tag_field="kind"):
    format: int
    run_table: bytes = msgspec.field(name="sheet")
    derivation: Derivation = msgspec.field(name="making")


class RunTable(msgspec.Struct, frozen=True, tag="sheet", tag_field="kind"):
    format: int
    runs: tuple[Run, ...]
    lists: tuple[tuple[bytes, ...], ...]
    """Each list is the ids of its blocks, and each block but the last has `BLOCK_LENGTH` inputs."""
    base: bytes = b""
    """The commit that the files were staged on. The one that holds this run table comes after it."""
    directories: tuple[tuple[bytes, bytes], ...] = ()
    """New directories that hold outputs, each with the job that made it."""
    lookups: tuple[tuple[bytes, ...], ...] = ()
    """As `lists`, with blocks of `Lookup`."""
    rewrites: tuple[RewrittenPath, ...] = ()


class Output(msgspec.Struct, frozen=True, array_like=True):
    path: bytes
    content: Content | None
    origin: bytes


class Manifest(msgspec.Struct, frozen=True, tag="manifest", tag_field="kind"):
    format: int
    outputs: tuple[bytes, ...]
    """The ids of blocks of `Output`."""
    commits: tuple[tuple[str, bytes], ...]
    run_table: bytes = msgspec.field(default=b"", name="sheet")
    run: Run | None = None
    """For a pipeline's commit: the job as a whole."""
    shared_tables: tuple[bytes, ...] = ()
    """The run tables of the files that came from shared changes."""


class _Header(msgspec.Struct):
    format: int = FORMAT


encode = msgspec.msgpack.encode


def decode(data: bytes, kind: type[T]) -> T:
    try:
        if isinstance(kind, type) and issubclass(kind, Record | RunTable | Manifest):
            found = msgspec.msgpack.decode(data, type=_Header).format
            if found > FORMAT:
                raise UnsupportedFormat(f"this provenance record has format {found}, newer than {FORMAT}")
        return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise Corrupt(f"a provenance record cannot be read: {error}") from error


def put_blocks(put_meta: PutMeta, items: Sequence[Input] | Sequence[Output]) -> tuple[bytes, ...]:
    """Cut at fixed places, so that a list which has grown since an earlier commit shares its blocks."""
    return tuple(put_meta(encode(items[at : at + BLOCK_LENGTH])) for at in range(0, len(items), BLOCK_LENGTH))
