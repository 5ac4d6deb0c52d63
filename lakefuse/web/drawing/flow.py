"""Provenance as a graph small enough to read: files fold into their directory, and like steps into one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lakefuse.provenance.queries.answers import FileAnswer, StepAnswer

MOST_FILES = 6
"""Of one repo at one stage, before they fold."""
MOST_COMMANDS = 40
MOST_LINKS = 200

Identity = tuple[str, str, str | None]
Names = tuple[str, ...]


@dataclass(eq=False)
class DataBox:
    """A file, several of its versions, or a directory that stands for several files."""

    repo: str
    path: str
    files: list[FileAnswer] = field(default_factory=list)
    stale: int = 0
    """How many of them were made from something that has changed since."""
    changed: int = 0
    """How many were read, and are different now."""

    @property
    def is_folded(self) -> bool:
        return any(file.path != self.path for file in self.files)


@dataclass(eq=False)
class CommandBox:
    steps: list[StepAnswer] = field(default_factory=list)


FlowNode = DataBox | CommandBox


@dataclass(frozen=True)
class Flow:
    nodes: list[FlowNode]
    links: dict[tuple[FlowNode, FlowNode], bool]
    """True where only a relative of the writing process read the input."""
    left_out: int
    """Steps that did not fit."""


def flow_of(steps: Sequence[StepAnswer], subject: tuple[str, str]) -> Flow:
    """The file `subject`, a repo and a path, is never folded. Earlier steps win where not all fit."""
    data = _data_nodes(steps, subject)
    commands: dict[tuple[frozenset[DataBox], frozenset[DataBox]], CommandBox] = {}
    nodes: dict[FlowNode, None] = {}
    links: dict[tuple[FlowNode, FlowNode], bool] = {}
    left_out = 0
    for step in steps:
        inputs, outputs = ([data[one.identity()] for one in side] for side in (step.inputs, step.outputs))
        ends = frozenset(inputs), frozenset(outputs)
        if ends not in commands and (len(commands) >= MOST_COMMANDS or len(links) >= MOST_LINKS):
            left_out += 1
            continue
        command = commands.setdefault(ends, CommandBox())
        command.steps.append(step)
        nodes.update(dict.fromkeys([*inputs, command, *outputs]))
        for source, file in zip(inputs, step.inputs, strict=True):
            links[source, command] = links.get((source, command), True) and file.via == "job"
        links.update({(command, target): False for target in outputs})
    return Flow(list(nodes), links, left_out)


def _data_nodes(steps: Sequence[StepAnswer], subject: tuple[str, str]) -> dict[Identity, DataBox]:
    files = {file.identity(): file for step in steps for file in (*step.inputs, *step.outputs)}
    stale = {file.identity() for step in steps for file in step.outputs if file.stale}
    changed = {file.identity() for step in steps for file in step.inputs if file.stale}
    stages, groups = _stages(steps), defaultdict(list)
    for identity in files:
        groups[identity[0], stages.get(identity, 0), identity[:2] == subject].append(identity)
    found = {}
    for (repo, _, _), members in groups.items():
        for names, inside in _folded(members):
            node = DataBox(repo, "/".join(names) or ".", [files[one] for one in inside])
            node.stale, node.changed = len(stale.intersection(inside)), len(changed.intersection(inside))
            found.update(dict.fromkeys(inside, node))
    return found


def _stages(steps: Sequence[StepAnswer]) -> dict[Identity, int]:
    """How many steps lie behind each output. Folding files of different stages would draw false cycles."""
    made = {file.identity() for step in steps for file in step.outputs}
    needs = [{file.identity() for file in step.inputs} & made for step in steps]
    readers = defaultdict(list)
    for number, needed in enumerate(needs):
        for identity in needed:
            readers[identity].append(number)
    stages: dict[Identity, int] = {}
    ready = [(number, 1) for number, needed in enumerate(needs) if not needed]
    for number, stage in ready:
        for identity in {one for file in steps[number].outputs if (one := file.identity()) not in stages}:
            stages[identity] = stage
            for reader in readers[identity]:
                needs[reader].remove(identity)
                if not needs[reader]:
                    ready.append((reader, stage + 1))
    return {identity: stages.get(identity, -1) for identity in made}


def _folded(members: Iterable[Identity]) -> list[tuple[Names, list[Identity]]]:
    """Folds each file's versions first, then the deepest directories, until few nodes are left."""
    nodes = [(tuple(one[1].split("/")), [one]) for one in members]
    for depth in reversed(range(max(len(names) for names, _ in nodes) + 1)):
        if len(nodes) <= MOST_FILES:
            break
        siblings = defaultdict(list)
        for node in nodes:
            siblings[node[0][:depth]].append(node)
        nodes = [
            (directory, [one for _, inside in held for one in inside]) if held[1:] else held[0]
            for directory, held in siblings.items()
        ]
    return nodes
