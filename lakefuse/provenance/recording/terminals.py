"""Parts of a typed command that do not run in that command's process group."""

import time

from lakefuse.platform import procfs
from lakefuse.platform.procfs import Facts, ProcessView

# Where bash keeps the pipes of `<(...)` and `>(...)`, and where it reads those that are for itself.
_SUBSTITUTIONS = range(56, 64)
_OWN = range(10)
_WAIT_FOR_FORK = 0.2


def left_its_pipeline(facts: Facts, view: ProcessView, shell: Facts) -> bool:
    """True of a later stage of a typed command that, like `timeout`, has taken a group of its own."""
    return (
        facts.group == facts.pid
        and view.streams[0].startswith(b"pipe:")
        and shell.group != shell.foreground
        and 0 < shell.foreground < facts.pid
    )


def served_by(facts: Facts, view: ProcessView, shell: Facts) -> int:
    """The group of the command that this `<(...)` or `>(...)` is an argument of, or 0. It may block.

    bash runs them in its own group, so their reads would count for every later command. It starts
    them first, which is why this waits a moment for the command.
    """
    pipes = {link for link in view.streams[:2] if link.startswith(b"pipe:")}

    def holds(pid: int, descriptors: range) -> bool:
        return any(procfs.stream(pid, number) in pipes for number in descriptors)

    deadline = time.monotonic() + _WAIT_FOR_FORK
    while pipes and not holds(shell.pid, _OWN):
        may_come = holds(shell.pid, _SUBSTITUTIONS) and time.monotonic() < deadline
        for pid in procfs.children(shell.pid):
            command = procfs.facts(pid) if pid > facts.pid and holds(pid, _SUBSTITUTIONS) else None
            # Every command of a shell function inherits the pipe, whether it uses it or not.
            if command and command.group != shell.group and (command.forked or _uses(command, pipes)):
                return command.group
        if not may_come:
            break
        time.sleep(0.002)
    return 0


def is_captured(pipe: bytes, parent: int) -> bool:
    """Whether a shell is reading the pipe, as for `$(...)`. It may block.

    It also holds a pipeline's pipe until it has started the next stage, but does not sleep meanwhile.
    """
    deadline = time.monotonic() + _WAIT_FOR_FORK
    while True:
        has_settled = procfs.is_asleep(parent) or time.monotonic() > deadline
        holds = any(procfs.stream(parent, number) == pipe for number in _OWN[3:])
        if has_settled or not holds:
            return holds
        time.sleep(0.001)


def await_stages(shell: int, group: int) -> None:
    """Gives the stages of a typed pipeline a moment to start their programs. It may block.

    The later ones cannot end while an earlier one waits for the mount, but may before the last one writes.
    """

    def is_starting(pid: int) -> bool:
        stage = procfs.facts(pid)
        if stage is None or stage.group != group or procfs.is_asleep(pid):
            return False
        return stage.forked or (not procfs.view(stage).argv and bool(procfs.stream(pid, 0)))

    deadline = time.monotonic() + _WAIT_FOR_FORK
    while time.monotonic() < deadline:
        if procfs.is_asleep(shell) and not any(map(is_starting, procfs.children(shell))):
            return
        time.sleep(0.001)


def names_a_substitution(view: ProcessView) -> bool:
    return any(b"/dev/fd/" in word for word in view.argv)


def _uses(command: Facts, pipes: set[bytes]) -> bool:
    view = procfs.view(command)
    return names_a_substitution(view) or not pipes.isdisjoint(view.streams)
