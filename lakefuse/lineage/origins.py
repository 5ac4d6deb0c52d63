"""Where a version came from, or went: a rename, a copy, or a recorded command."""

import os
import shlex
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from operator import eq

from lakefuse.history.diff import diff
from lakefuse.history.repo import Repo
from lakefuse.history.state import Recorded
from lakefuse.lineage.changes import MAX_FILES
from lakefuse.lineage.remarks import Remark, RemarkKind, RepoPath, listed
from lakefuse.names import clipped, is_within, join_path, show_path
from lakefuse.objects import packs, trees
from lakefuse.objects.model import EMPTY_CONTENT, EMPTY_ROOT, EMPTY_TREE, Entry, Reader, tree_of
from lakefuse.provenance.records.model import Input, Run
from lakefuse.provenance.records.reading import Coverage, Records

_COMMAND_LENGTH = 80


class DatasetOrigins:
    """What one commit says of one dataset's ties to others."""

    def __init__(self, repo: Repo, commit: Recorded, path: bytes, repo_name: Callable[[str], str]) -> None:
        self._repo = repo
        self._path = path
        self._repo_name = repo_name
        self._after = commit.root
        self._before = commit.parents[0].root if commit.parents else EMPTY_ROOT

    def departure(self, old: Entry) -> Remark | None:
        if target := self._likeliest(self._only_in(self._after, self._before, old)):
            return self._naming("renamed to", [(self._repo.id, target)], RemarkKind.RENAME, "renamed")
        return None

    def arrival(self, old: Entry | None, new: Entry) -> Remark | None:
        if old is not None and old.fingerprint == new.fingerprint:
            return None
        if source := self.renamed_from(new):
            return self._naming("renamed from", [(self._repo.id, source)], RemarkKind.RENAME, "renamed")
        runs, inputs = self._recorded(old, new)
        for place, found in inputs.items():
            if found.content == new.data and _is_distinctive(new):
                return self._naming("copied from", [place], RemarkKind.COPY, "copied")
        # Looking through the whole tree is worth it only when a dataset first appears.
        if old is None and (twin := next(self._only_in(self._before, EMPTY_ROOT, new), None)):
            return self._naming("copied from", [(self._repo.id, twin)], RemarkKind.COPY, "copied")
        if not inputs:
            return None
        commands = list(dict.fromkeys(_command(run) for run in runs if run.command))
        verb = f"made by {listed(commands)} from" if commands else "made from"
        return self._naming(verb, list(inputs), RemarkKind.TRANSFORMATION, "made from other datasets")

    def renamed_from(self, new: Entry) -> bytes | None:
        held = self._only_in(self._before, self._after, new)
        return self._likeliest(one for one in held if not trees.find(self._repo.objects, self._after, one))

    def _likeliest(self, paths: Iterator[bytes]) -> bytes | None:
        """Of equal files that moved together, the one whose path ends most like the dataset's."""
        ending = self._path.split(b"/")[::-1]
        return max(paths, key=lambda path: list(map(eq, path.split(b"/")[::-1], ending)), default=None)

    def _only_in(self, root: Entry, other: Entry, like: Entry) -> Iterator[bytes]:
        """Paths outside the dataset at which `root` holds what `like` does, and `other` does not."""
        if _is_distinctive(like):
            for path, entry, there in islice(_differing(self._repo.objects, root, other), MAX_FILES):
                apart = not is_within(path, self._path) and not is_within(self._path, path)
                if apart and _alike(entry, like) and not _alike(there, like):
                    yield path

    def _recorded(self, old: Entry | None, new: Entry) -> tuple[list[Run], dict[RepoPath, Input]]:
        """The runs that wrote this version's changed files, and what they read outside the dataset."""
        objects = self._repo.objects
        records, coverage = Records(lambda id: bytes(objects.read(id, packs.Kind.META))), Coverage()
        runs: dict[tuple[bytes, int], Run] = {}
        inputs: dict[RepoPath, Input] = {}
        for change in islice(diff(objects, old, new), MAX_FILES):
            if not change.new or change.new.origin in (b"", change.old and change.old.origin):
                continue
            record = records.record(change.new.origin)
            run_table, parts = record.run_table, record.derivation.parts
            runs.update({(run_table, part.run): records.run(run_table, part.run) for part in parts})
            for found in records.unvisited_inputs(run_table, parts, coverage):
                if found.repo != self._repo.id or not is_within(found.path, self._path):
                    inputs[found.repo, found.path] = found
        return list(runs.values()), inputs

    def _naming(self, verb: str, places: list[RepoPath], kind: RemarkKind, discreet: str) -> Remark:
        names = [
            show_path(path) if repo == self._repo.id else f"{self._repo_name(repo)}/{show_path(path)}"
            for repo, path in places
        ]
        return Remark(f"{verb} {listed(names)}", kind, tuple(places), discreet)


def _is_distinctive(entry: Entry) -> bool:
    """All empty files are alike, without being copies."""
    return entry.fingerprint not in (EMPTY_CONTENT.id, EMPTY_TREE.digest)


def _alike(entry: Entry | None, other: Entry) -> bool:
    return (
        entry is not None and type(entry.data) is type(other.data) and entry.fingerprint == other.fingerprint
    )


def _differing(
    reader: Reader, root: Entry, other: Entry
) -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
    """Unlike a diff, this gives directories too, and the shallowest first."""
    waiting = deque([(b"", tree_of(root), tree_of(other))])
    while waiting:
        directory, ours, theirs = waiting.popleft()
        for name, entry, there in trees.differences(reader, ours, theirs):
            yield join_path(directory, name), entry, there
            if tree_of(entry).count:
                waiting.append((join_path(directory, name), tree_of(entry), tree_of(there)))


def _command(run: Run) -> str:
    words = [os.path.basename(run.command[0]), *run.command[1:]]
    text = " ".join(shlex.join(word.decode(errors="backslashreplace") for word in words).split())
    return f"`{clipped(text, _COMMAND_LENGTH)}`"
