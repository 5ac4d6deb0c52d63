"""Records for outputs whose inputs are known without watching, as a pipeline's are."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from msgspec.structs import replace

from lakefuse.objects.model import Content
from lakefuse.provenance.records.model import (
    FORMAT,
    Derivation,
    Input,
    Manifest,
    Obstacle,
    Output,
    Part,
    PutMeta,
    Record,
    Run,
    RunTable,
    Span,
    encode,
    put_blocks,
)


def write_run(put_meta: PutMeta, run: Run, inputs: Sequence[Input], gaps: Sequence[str] = ()) -> bytes:
    """Returns the origin for each of the run's outputs. An input with `reader` 0 is shown `via` process."""
    if not run.script and not run.obstacle:
        run = replace(run, obstacle=Obstacle.PIPELINE)
    run_table = put_meta(encode(RunTable(FORMAT, (run,), (put_blocks(put_meta, inputs),))))
    part = Part(0, (Span(0, 0, len(inputs)),), writers=(0,))
    return put_meta(encode(Record(FORMAT, run_table, Derivation((part,), tuple(gaps)))))


def write_manifest(
    put_meta: PutMeta,
    outputs: Iterable[tuple[bytes, Content, bytes]],
    commits: Iterable[tuple[str, bytes]],
    run: Run | None = None,
) -> bytes:
    """Returns a commit's provenance, given each output's path, content and origin, and the input commits."""
    blocks = put_blocks(put_meta, [Output(*output) for output in sorted(outputs, key=itemgetter(0))])
    return put_meta(encode(Manifest(FORMAT, blocks, tuple(sorted(set(commits))), run=run)))
