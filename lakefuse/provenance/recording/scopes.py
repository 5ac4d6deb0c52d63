"""Which reads can have reached which writers.

A read carries scopes, and an output lists the scopes that it draws on. The read reached the writer if they
share one. A process's number is a scope of all that it and its descendants read, and a pipe's number of all
that was read by those who write to it. Minus a process's number is a scope of what it can pass on to the
commands that it starts.
"""

from lakefuse.provenance.code.programs import SHELLS
from lakefuse.provenance.recording.pipes import with_upstream
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.recording.terminals import names_a_substitution
from lakefuse.provenance.records.model import Reach

BUILD_TOOLS = frozenset([b"make", b"gmake", b"ninja", b"snakemake"])
_EDITORS = frozenset(
    [b"vi", b"vim", b"vim.basic", b"vim.tiny", b"nvim", b"emacs", b"nano", b"code", b"gedit", b"kate",
     b"soffice.bin", b"jupyter-lab", b"jupyter-noteboo", b"jupyter-server"]
)  # fmt: skip
"""They save what a person typed, whatever else they have open."""


def process_chain(process: Process) -> list[Process]:
    """The process and the ancestors that work with it. What runs a terminal or a kernel does not."""
    chain = [process]
    for above in process.ancestors():
        last = chain[-1]
        is_host = above.job is not last.job and above.is_older_than_mount and above.program not in SHELLS
        if is_host or last.facts.interactive or last.is_kernel or above.facts.name in _EDITORS:
            break
        chain.append(above)
    return chain


def scopes_of(process: Process) -> tuple[int, ...]:
    """For a read that it makes now."""
    if process.scopes is not None:
        return process.scopes
    chain = process_chain(process)
    top = chain[-1]
    top.begin_cell_if_due()
    scopes = {top.number, *(member.scope for member in chain)}
    scopes.update(pipe.number for pipe in process.output_pipes)
    scopes.update(-member.parent.scope for member in chain if member.is_captured and member.parent)
    # It reads the files of every rule, to see which are due.
    if process.program != b"snakemake":
        scopes.add(-process.scope)
    found = () if process.facts.name in _EDITORS else tuple(sorted(scopes))
    process.scopes = None if top.is_kernel else found
    return found


def reach_of(writer: Process) -> Reach:
    chain = process_chain(writer)
    sources = {writer.scope, *(pipe.number for pipe in with_upstream(writer.input_pipes))}
    for member in chain:
        sources.update([-member.scope, *member.redirections, *_earlier_stages(member)])
    # The commands of one recipe are one step.
    recipes = (one for one in chain if one.parent and one.parent.program in BUILD_TOOLS)
    sources.add(next(recipes, writer).scope)
    return Reach(tuple(sorted(sources)), chain[-1].number)


def _earlier_stages(process: Process) -> list[int]:
    """A stage that opens no file is never seen, so the order of a shell's children stands in for it."""
    stages = process.parent.stages if process.parent else {}
    own, found = stages.get(process.facts.pid), []
    takes_many = names_a_substitution(process.view)
    reads_a_pipe = takes_many or (own is not None and own.reads_a_pipe)
    for pid in sorted((pid for pid in stages if pid < process.facts.pid), reverse=True):
        if not reads_a_pipe or not stages[pid].output_pipe:
            break
        found.append(stages[pid].output_pipe)
        reads_a_pipe = takes_many or stages[pid].reads_a_pipe
    return found
