"""Long work on a workspace, done in short turns of its lock so that requests get in between."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from lakefuse.blocking import run_locked
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.workspace import ChangedNodes, Workspace

T = TypeVar("T")

TURN_SECONDS = 0.002
_PAUSE_SECONDS = 0.0001
"""Locks are not fair, so a thread that waits must be given the time to wake."""


class Turns:
    """With `saves`, each turn logs what it has changed."""

    def __init__(self, workspace: Workspace, *, saves: bool = False) -> None:
        self.workspace = workspace
        self._saves = saves
        self._ends = time.monotonic() + TURN_SECONDS

    def run(self, step: Callable[[], T]) -> T:
        def turn() -> T:
            result = step()
            if self._saves:
                self.workspace.save()
            return result

        if time.monotonic() >= self._ends:
            time.sleep(_PAUSE_SECONDS)
            self._ends = time.monotonic() + TURN_SECONDS
        return run_locked(self.workspace.lock, turn)

    def drain(self, waiting: deque[T], step: Callable[[T], object]) -> None:
        """Run `step` for each item, under the lock. It may add more."""

        def some() -> None:
            while waiting:
                step(waiting[0])
                waiting.popleft()
                if time.monotonic() >= self._ends:
                    return

        while waiting:
            self.run(some)


@contextmanager
def observing(workspace: Workspace) -> Iterator[ChangedNodes]:
    changed: ChangedNodes = defaultdict(set)
    with workspace.lock:
        workspace.observers[id(changed)] = changed
    try:
        yield changed
    finally:
        with workspace.lock:
            del workspace.observers[id(changed)]


def visit_staged(
    workspace: Workspace, visit: Callable[[Node], object], find_top: Callable[[], Node | None] | None = None
) -> None:
    """Visit the top, which is the root by default, and the staged nodes below it, parents first.

    A last turn finds the top again, and visits again whatever has changed or moved meanwhile. So the last
    visits of the nodes that are there in that turn show them all as they are at one moment.
    """
    entered: set[Node] = set()
    waiting: deque[Node] = deque()

    def start() -> None:
        waiting.extend(filter(None, [find_top() if find_top else workspace.root]))

    def step(node: Node) -> None:
        visit(node)
        if isinstance(node, Directory):
            entered.add(node)
            waiting.extend(filter(None, node.overlay.values()))

    def catch_up() -> None:
        top = find_top() if find_top else workspace.root
        waiting.clear()
        if top is not None and top is not first:
            waiting.append(top)
        for node, names in changed.items():
            if isinstance(node, Directory):
                if node in entered:
                    visit(node)
                    waiting.extend(filter(None, map(node.overlay.get, names)))
            elif node is top or any(parent in entered for parent, _ in node.links):
                visit(node)
        while waiting:
            step(waiting.popleft())

    with observing(workspace) as changed:
        turns = Turns(workspace)
        turns.run(start)
        first = waiting[0] if waiting else None
        turns.drain(waiting, step)
        turns.run(catch_up)
