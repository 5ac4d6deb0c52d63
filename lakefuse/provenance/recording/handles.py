"""Open files, and which lists of reads count for those that are being written."""

from collections.abc import Iterator
from dataclasses import dataclass

from lakefuse.platform import procfs
from lakefuse.provenance.recording.drafts import DraftPart, merged_spans
from lakefuse.provenance.recording.ledger import OpenedFile, ReadList, staged_key
from lakefuse.provenance.recording.process_tree import Job, Process
from lakefuse.provenance.recording.runs import WritingProcess
from lakefuse.provenance.recording.scopes import reach_of
from lakefuse.provenance.records.model import Gap, Span
from lakefuse.staging.nodes import Node


def source_of(node: Node) -> OpenedFile:
    workspace = node.workspace
    repo, ref = workspace.repo_id, workspace.name
    if node.layers:
        key = staged_key(node.layers, node.version)
        return OpenedFile(repo, ref, workspace.base, node.path(), None, b"", False, key, node.extra.notes)
    base, path = workspace.base, node.committed_path()
    if not base:
        # A tree that is shown to a check has no commit, and its records may never land.
        return OpenedFile(repo, ref, None, path, node.content, b"")
    if not workspace.has_staged and node.parent is not None:
        return OpenedFile(repo, ref, base, path, node.content, node.entry.origin)
    renamed = b"" if (shown := node.path()) == path else shown
    return OpenedFile(repo, ref, base, path, node.content, node.entry.origin, True, opened_as=renamed)


@dataclass(slots=True, eq=False)
class Handle:
    """One open file. `source` is set if it can be read, and `writer` if it can be written."""

    node: Node
    process: Process | None
    source: OpenedFile | None = None
    held: ReadList | None = None
    """Where the read waits, if an interactive shell opened it, until it is known whose it is."""
    redirection: int = 0
    """The scope of that read, if a script's shell opened it."""
    handed_on: bool = False
    replaces: bool = False
    """Its job has read the bytes that it is about to change."""
    writer: WritingProcess | None = None
    sharing: "SharedOutput | None" = None
    changed: bool = False
    """It has created, truncated or written the file."""
    written: bool = False
    layer: bytes = b""
    """The layer that took its last write. Each commit seals the file's top layer."""
    unrecorded: bool = False
    """When it was opened, the file had bytes of which there is no record."""
    before: bytes = b""
    """The file's notes without this handle's part."""
    notes: bytes = b""
    stamp: tuple[int, int, str] | None = None
    """When `notes` were made: by the jobs' clock, by the time, and for which ref."""

    def lies_at(self, location: bytes) -> bool:
        """`location` is below the mount point. Its ref is ignored, since a rerun gives refs other names."""
        repo, _, path = (*location.split(b"/", 2), b"", b"")[:3]
        return path == self.node.path() and repo == self.node.workspace.repo.name.encode()

    def is_of(self, job: Job) -> bool:
        return self.process is not None and self.process.job is job

    def shared(self) -> "SharedOutput":
        if self.sharing is None:
            self.sharing = SharedOutput()
        return self.sharing

    def lists(self) -> Iterator[tuple[ReadList, int]]:
        """Each list that counts for this output, and from which position."""
        sharing = self.sharing
        if self.process is not None:
            job = self.process.job
            if sharing is not None and sharing.step:
                yield job.reads, sharing.opened_at
            else:
                yield job.reads, 0
                yield from ((reads, 0) for reads in job.relatives_lists())
        if sharing is not None:
            yield from sharing.typed_commands.items()
            for receiver in sharing.receivers:
                yield from ((reads, 0) for reads in (receiver.reads, *receiver.relatives_lists()))

    def part(self, writer: WritingProcess, now: int) -> DraftPart:
        gaps: set[str] = {Gap.UNKNOWN_PROCESS} if self.process is None else set()
        spans = []
        for reads, start in self.lists():
            gaps |= reads.gaps
            if reads.length > start:
                reads.save()
                spans.append(Span(reads.id, start, reads.length))
        writers = self.sharing.writers if self.sharing else []
        own = (writer.process.number,) if writer.process else ()
        ref = self.node.workspace.name
        reach = reach_of(writer.process) if writer.process else None
        return DraftPart(
            writer.run, merged_spans(spans), tuple(writers) or own, ref, tuple(sorted(gaps)), now, reach
        )


class SharedOutput:
    """For an output that is open in a shell, or has been passed to another process."""

    def __init__(self) -> None:
        self.receivers: set[Job] = set()
        """Jobs that have it as a standard stream."""
        self.typed_commands: dict[ReadList, int] = {}
        """The lists of commands typed while it was open, and their lengths before that."""
        self.writers: list[int] = []
        self.step = 0
        """While it stands for `lakefuse run ... > file`: that command's pid. Earlier reads do not count."""
        self.opened_at = 0

    def end_step_if_over(self) -> bool:
        """A write after the step has ended comes from the script, which knows all that it has read."""
        over = bool(self.step) and procfs.group_of(self.step) < 0
        if over:
            self.step = 0
        return over
