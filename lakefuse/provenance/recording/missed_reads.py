"""Signs that data may have reached a process by a way that the mount came too late to see."""

from collections.abc import Mapping, Sequence

from lakefuse.provenance.code.programs import SHELLS
from lakefuse.provenance.recording.pipes import with_upstream
from lakefuse.provenance.recording.process_tree import Process, ProcessState


def lost_its_parent(process: Process) -> bool:
    """True of a fork that was adopted before it was met. Its memory may hold what its parent read.

    A shell's background command stays in the shell's group, and so needs no parent to be placed.
    """
    job = process.job
    if job.has_read or job.key < 0 or process.program in SHELLS:
        return False
    for member in (process, *process.ancestors()):
        if member.job is not job or not member.facts.forked:
            return False
        # The adopter may have the same name, as when Python is a container's first process.
        if member.parent is not None and member.parent.view.argv != member.view.argv:
            return member.parent.job is not job
    return False


def lost_a_stage(process: Process, siblings: Sequence[ProcessState], known: Mapping[int, Process]) -> bool:
    """True if what is piped into it may come from another job's reads, through a stage that has exited.

    `siblings` are its parent's children, oldest first. One that has not been waited for is still among
    them, but its pipes are gone, so the order in which they were started is all there is to go by.
    """
    parent = process.parent
    if parent is None or set(process.input_pipes) <= set(parent.input_pipes):
        return False
    pids = [facts.pid for facts, _ in siblings]
    earlier = siblings[: pids.index(process.facts.pid)] if process.facts.pid in pids else ()
    has_exited = False
    for facts, view in reversed(earlier):
        stage = known.get(facts.pid)
        if stage is not None and stage.job is not process.job and stage.job.has_read:
            unjoined = set(stage.output_pipes) - set(parent.output_pipes) - with_upstream(process.input_pipes)
            return has_exited and stage.job is not parent.job and bool(unjoined)
        if not any(view.streams):
            has_exited = True
        elif not all(link.startswith(b"pipe:") for link in view.streams[:2]):
            break
    return False
