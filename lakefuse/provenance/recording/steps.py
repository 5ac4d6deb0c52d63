"""A writer's step: the smallest command that made its output, and can be run again without its job."""

import posixpath
import re

from lakefuse.platform.procfs import ProcessView
from lakefuse.provenance.code import programs
from lakefuse.provenance.recording.process_tree import Process
from lakefuse.provenance.recording.terminals import names_a_substitution

_SET_BY_THE_WAY = frozenset(
    b"_ PWD OLDPWD SHLVL LC_CTYPE MAKEFLAGS MAKELEVEL MFLAGS MAKE_TERMOUT MAKE_TERMERR LAKEFUSE_REF".split()
)
"""Variables that shells, make and Python give their children unasked, and one that a replay sets itself."""
_LAUNCHERS = programs.SHELLS | programs.MAKE | {b"xargs", b"parallel", b"find", b"timeout", b"time"}
_SCRIPT_LIKE = re.compile(rb"\n|(?:^|[;&|({]\s*)(?:for|while|until)\s")


def step_of(writer: Process, root: Process, mountpoint: bytes) -> Process:
    """`root` is the job's first process, and the answer where nothing smaller is safe."""
    step = writer
    while step is not root and step.parent is not None:
        if _stands_alone(step, step.parent, root, mountpoint):
            break
        step = step.parent
    return step


def with_previous_stage(process: Process) -> list[ProcessView]:
    """The command, after the one that is piped into it. None of them, if that one is not known whole."""
    view, parent = process.first_view, process.parent
    pipes = [pipe for pipe in process.input_pipes if parent is None or pipe not in parent.input_pipes]
    if not pipes:
        return [view]
    if pipes[0].source is None:
        # A program that starts another often leaves it a pipe that carries nothing.
        return [] if parent is not None and parent.program in programs.SHELLS else [view]
    previous = pipes[0].source[1]
    return [] if previous.streams[0].startswith(b"pipe:") else [previous, view]


def is_whole(view: ProcessView) -> bool:
    """Whether its words say all that it was asked to do."""
    return bool(view.argv) and not (view.forked or view.cut_short or names_a_substitution(view))


def _stands_alone(process: Process, parent: Process, root: Process, mountpoint: bytes) -> bool:
    stages = with_previous_stage(process)
    if not stages or not all(map(is_whole, stages)) or _is_one_line(parent.first_view):
        return False
    # A here-document, or what the parent writes to it, is in no record.
    stdin = stages[0].streams[0]
    # `make -j` gives its recipes a pipe that carries nothing.
    is_unused = stdin in (b"/dev/null", root.first_view.streams[0]) or (
        parent.program in programs.MAKE and stdin != parent.view.streams[0]
    )
    if not programs.is_file(stdin) and not is_unused:
        return False
    # It would replace all of a file that it only added to.
    shared = set(process.first_view.streams[1:]) & set(parent.view.streams[1:])
    if any(link.startswith(mountpoint + b"/") for link in shared):
        return False
    if parent.program not in _LAUNCHERS and _is_worker(process.first_view):
        return False
    # Variables are never recorded, so those that the job set take the job.
    given = programs.variables(root.first_view)
    changed = (name for stage in stages for name, _ in programs.variables(stage).items() - given.items())
    return _SET_BY_THE_WAY.issuperset(changed)


def _is_one_line(view: ProcessView) -> bool:
    """A recipe, or `sh -c` with a line of commands. Several lines or a loop are a script, with steps."""
    text = programs.shell_text(view)
    return text is not None and not _SCRIPT_LIKE.search(text.replace(b"\\\n", b"").strip())


def _is_worker(view: ProcessView) -> bool:
    """As multiprocessing, joblib and Spark start them. They take their work from their parent."""
    if posixpath.basename(view.argv[0]) == b"java":
        return True
    return bool(programs.lock_names(view)) and (b"-m" in view.argv[:4] or not programs.script_paths(view))
