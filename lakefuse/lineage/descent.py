"""Which commits are versions of a dataset, and which versions each descends from.

The answer is that of `git log --all --simplify-merges -- PATH`: a merge that only carries a version to
another branch is not a version, and one that joins two lines of the dataset is.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from lakefuse.lineage.labels import Labeller
from lakefuse.lineage.model import Activity


@dataclass(frozen=True, eq=False)
class DescentNode:
    index: int
    label: str
    parents: tuple["DescentNode", ...] = field(repr=False)
    activity: Activity
    state: Hashable | None


class Descent:
    """Follows one dataset through a repo's commits, which must be given in recorded order."""

    def __init__(self) -> None:
        self._labeller = Labeller()
        self._current: dict[Hashable, DescentNode] = {}
        self._count = 0

    def version_at(self, commit: Hashable) -> DescentNode | None:
        """The version that a commit holds, which an earlier commit may have made."""
        return self._current.get(commit)

    def add(
        self, commit: Hashable, parents: Sequence[Hashable], state: Hashable | None
    ) -> DescentNode | None:
        """Take in a commit, and return the version that it made, if any.

        `state` differs exactly when the dataset does, and is None where the dataset does not exist.
        """
        inherited = list(dict.fromkeys(self._current[p] for p in parents if p in self._current))
        lines = [a for a in inherited if not any(_descends(b, a) for b in inherited if b is not a)]
        if not lines and state is None:
            return None
        if len(lines) == 1 and lines[0].state == state:
            self._current[commit] = lines[0]
            return None
        label = self._labeller.add([line.label for line in lines])
        node = DescentNode(self._count, label, tuple(lines), _activity(lines, state, len(parents) > 1), state)
        self._current[commit] = node
        self._count += 1
        return node


def _activity(lines: Sequence[DescentNode], state: Hashable | None, merge: bool) -> Activity:
    existed = any(line.state is not None for line in lines)
    if existed and state is None:
        return Activity.DELETED
    if not existed and state is not None:
        return Activity.REGISTERED
    return Activity.MERGED if merge else Activity.UPDATED


def _descends(node: DescentNode, ancestor: DescentNode) -> bool:
    line = ancestor.label.partition(".")[0] + "."
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        if node.index < ancestor.index:
            continue
        # A line is an unbroken chain of first parents, so reaching it settles the matter.
        if node.label.startswith(line):
            return True
        pending.extend(parent for parent in node.parents if parent not in seen)
        seen.update(node.parents)
    return False
