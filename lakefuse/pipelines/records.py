"""The stored form of pipelines: notes in a journal, and what they name. Add fields, change none."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, cast

import msgspec

from lakefuse.errors import UnsupportedFormat
from lakefuse.history.events import Noted
from lakefuse.history.repo import Repo
from lakefuse.names import join_path, show_path
from lakefuse.objects.model import Tree, Writer, decoder
from lakefuse.objects.packs import Kind

TOPIC = "pipeline"
FORMAT = 1
CODE_BRANCH = "code"
JOB_ACTION = "pipeline"
APPLY_ACTION = "apply"


class PipelineBranch(NamedTuple):
    """A branch that pipelines read or write."""

    repo: str
    branch: str


Basis = tuple[tuple[PipelineBranch, int], ...]
"""For a pipeline and all that is upstream of it, in order: the journal entry that gave it its state."""


class PipelineInput(msgspec.Struct, frozen=True):
    name: str
    node: PipelineBranch
    glob: str


class _Note(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    format: int = FORMAT


class Defined(_Note, frozen=True, tag="defined"):
    """A version of the pipeline."""

    command: str
    inputs: tuple[PipelineInput, ...]
    code: bytes
    """A commit on the branch `code`."""
    start: Basis
    """What was upstream when it was applied."""


class Limited(_Note, frozen=True, tag="limited"):
    timeout: float | None = None
    retries: int = 0


class Failure(msgspec.Struct, frozen=True):
    reason: str
    exit_code: int | None = None
    """None where the command is not what failed."""
    log: bytes = b""


class Finished(_Note, frozen=True, tag="finished"):
    number: int
    basis: Basis
    commit: bytes | None
    failure: Failure | None
    runs: tuple[bytes, ...]
    """The ids of blocks of `RunRecord`."""
    ran: int
    reused: int
    attempts: int
    started: int


class Retried(_Note, frozen=True, tag="retried"):
    count: int
    """How many of the last finished jobs no longer count."""


class Deleted(_Note, frozen=True, tag="deleted"):
    pass


class ListedPipeline(_Note, frozen=True, tag="listed"):
    """In the lake's own journal, so that a worker need not open every repo to find the pipelines."""

    repo: str


Note = Defined | Limited | Finished | Retried | Deleted | ListedPipeline


class Match(msgspec.Struct, frozen=True, array_like=True):
    input: str
    path: bytes


def describe(matches: Sequence[Match]) -> str:
    return " + ".join(show_path(join_path(one.input.encode(), one.path).rstrip(b"/")) for one in matches)


class OtherRead(msgspec.Struct, frozen=True, array_like=True):
    """A file that a run read outside its matches."""

    repo: str
    ref: str
    path: bytes
    commit: bytes | None
    content: bytes | None
    """Both are None if it had not been committed."""


class RunRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    key: bytes
    matches: tuple[Match, ...]
    job: int
    """The number of the job that ran it."""
    output: Tree | None = None
    failure: Failure | None = None
    log: bytes = b""
    others: tuple[OtherRead, ...] = ()


class _Header(msgspec.Struct):
    format: int


def noted(note: Note, summary: str) -> Noted:
    return Noted(TOPIC, msgspec.msgpack.encode(note), summary)


_decode_header = decoder(_Header, "a pipeline's record")
_decode_note = decoder(cast(type[Note], Note), "a pipeline's record")
_decode_runs = decoder(list[RunRecord], "a pipeline's record")


def decode_note(body: bytes) -> Note:
    if (found := _decode_header(body).format) > FORMAT:
        raise UnsupportedFormat(f"a pipeline's record has format {found}, newer than {FORMAT}")
    return _decode_note(body)


def write_runs(writer: Writer, runs: Iterable[RunRecord]) -> tuple[bytes, ...]:
    """Keys decide the blocks, so that a job which changes a few runs shares the rest with the one before."""
    ordered = sorted(runs, key=lambda run: run.key)
    shift = 16 - min((len(ordered) // 128).bit_length(), 16)
    blocks = groupby(ordered, lambda run: int.from_bytes(run.key[:2]) >> shift)
    return tuple(writer.put_meta(msgspec.msgpack.encode(list(block))) for _, block in blocks)


def read_runs(repo: Repo, finished: Finished) -> Iterator[RunRecord]:
    for block in finished.runs:
        yield from _decode_runs(repo.objects.read(block, Kind.META))


def read_log(repo: Repo, log: bytes) -> str:
    return bytes(repo.objects.read(log, Kind.META)).decode(errors="replace") if log else ""
