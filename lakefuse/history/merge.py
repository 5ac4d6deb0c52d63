"""Three-way merging of trees, as git does it without rename detection or line merging."""

import os
import stat
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from msgspec.structs import replace

from lakefuse.history import graph
from lakefuse.history.state import Recorded
from lakefuse.names import join_path
from lakefuse.objects import trees
from lakefuse.objects.model import (
    EMPTY_ROOT,
    Content,
    Entry,
    Tree,
    Writer,
    Xattrs,
    is_directory,
    same,
    tree_of,
)

T = TypeVar("T")

Side = Literal["source", "dest"]
Chooser = Callable[[bytes], Side | None]

_ALSO_A_FILE = b"also a file"
"""Marks a directory in a merge of ancestors, of which another had a file there. It is never stored."""
_NO_REAL_MODE = 0o7001
_NO_REAL_ID = bytes(16)


class _Clash(Exception):
    pass


def _three_way(base: T, dest: T, source: T) -> T:
    if source in (base, dest):
        return dest
    if dest == base:
        return source
    raise _Clash


def _merge_xattrs(base: Xattrs, dest: Xattrs, source: Xattrs) -> Xattrs:
    sides = dict(base), dict(dest), dict(source)
    merged = ((name, _three_way(*(side.get(name) for side in sides))) for name in sorted(sides[1] | sides[2]))
    return tuple((name, value) for name, value in merged if value is not None)


def _merge_attributes(base: Entry | None, dest: Entry, source: Entry, holder: Entry) -> Entry:
    """`holder` with the mode, xattrs and owner that both sides' changes add up to."""
    mode = _three_way(base.mode if base else -1, dest.mode, source.mode)
    xattrs = _merge_xattrs(base.xattrs if base else (), dest.xattrs, source.xattrs)
    owner = source if base is not None and (base.uid, base.gid) == (dest.uid, dest.gid) else dest
    return replace(holder, mode=mode, xattrs=xattrs, uid=owner.uid, gid=owner.gid)


def _has_newer_record(base: Entry | None, dest: Entry, source: Entry) -> bool:
    """Of two records for the same bytes, the one that a side changed wins, or else the later."""
    before = base.origin if base else b""
    return source.origin != before and (dest.origin == before or source.mtime_ns > dest.mtime_ns)


class Merge:
    """Paths that both sides changed, and for which `choose` names no side, end up in `conflicts`."""

    def __init__(self, writer: Writer, choose: Chooser = lambda path: None) -> None:
        self.conflicts: list[bytes] = []
        self._writer = writer
        self._choose = choose

    def roots(self, base: Entry, dest: Entry, source: Entry) -> Entry:
        return self._entry(b"", base, dest, source) or EMPTY_ROOT

    def _entry(
        self, path: bytes, base: Entry | None, dest: Entry | None, source: Entry | None
    ) -> Entry | None:
        if source in (base, dest):
            return dest
        if dest == base:
            return source
        # A name is a file, a directory or neither. Each aspect merges alone, and only one may survive.
        sides = base, dest, source
        found = len(self.conflicts)
        directory = self._directory(path, *(side if is_directory(side) else None for side in sides))
        try:
            file = self._file(*map(_as_file, sides))
            if file is None or (directory is None and len(self.conflicts) == found):
                return file or directory
            return self._file_and_directory(file, directory)
        except _Clash:
            return self._settle(path, dest, source)

    def _file_and_directory(self, file: Entry, directory: Entry | None) -> Entry:
        raise _Clash

    def _settle(self, path: bytes, dest: Entry | None, source: Entry | None) -> Entry | None:
        side = self._choose(path)
        # A choice for the whole name also settles what lies below it.
        while self.conflicts and self.conflicts[-1].startswith(path + b"/") and side is not None:
            self.conflicts.pop()
        if side is None:
            self.conflicts.append(path)
            return dest or source
        return source if side == "source" else dest

    def _file(self, base: Entry | None, dest: Entry | None, source: Entry | None) -> Entry | None:
        if dest is None or source is None:
            if same(base, dest or source) or dest is source:
                return None
            if base is None:
                return dest or source
            raise _Clash
        before = (base.mode >> 12, base.fingerprint) if base else None
        ours, theirs = (dest.mode >> 12, dest.fingerprint), (source.mode >> 12, source.fingerprint)
        holder = dest if _three_way(before, ours, theirs) == ours else source
        if ours == theirs and _has_newer_record(base, dest, source):
            holder = replace(dest, origin=source.origin)
        if ours[0] != theirs[0] and not (same(base, dest) or same(base, source)):
            raise _Clash
        return _merge_attributes(base, dest, source, holder)

    def _directory(
        self, path: bytes, base: Entry | None, dest: Entry | None, source: Entry | None
    ) -> Entry | None:
        either = dest or source
        if either is None:
            return None
        tree = self._trees(path, tree_of(base), tree_of(dest), tree_of(source))
        if dest is None or source is None:
            if tree.count or base is None:
                return replace(either, data=tree)
            if (either.mode, either.xattrs) == (base.mode, base.xattrs):
                return None
            # One side removed it, and the other changed the directory itself.
            side = self._choose(path)
            if side is None:
                self.conflicts.append(path)
            return replace(either, data=tree) if (source if side == "source" else dest) else None
        if path and not tree.count and tree_of(dest).count and tree_of(source).count:
            return None  # Each side removed a part. Neither asked for an empty directory.
        holder = replace(dest, data=tree, mtime_ns=max(dest.mtime_ns, source.mtime_ns))
        try:
            return _merge_attributes(base, dest, source, holder)
        except _Clash:
            # Two sides that each made the directory, under different umasks, do not disagree on data.
            if base is None and dest.xattrs == source.xattrs:
                return holder
            return self._settle_attributes(path, holder, source)

    def _settle_attributes(self, path: bytes, holder: Entry, source: Entry) -> Entry:
        side = self._choose(path)
        if side is None:
            self.conflicts.append(path)
        return replace(holder, mode=source.mode, xattrs=source.xattrs) if side == "source" else holder

    def _trees(self, path: bytes, base: Tree, dest: Tree, source: Tree) -> Tree:
        if source in (base, dest):
            return dest
        if dest == base:
            return source
        edits = {}
        for name, before, theirs in trees.differences(self._writer, base, source):
            ours = trees.lookup(self._writer, dest, name)
            merged = self._entry(join_path(path, name), before, ours, theirs)
            if merged != ours:
                edits[name] = merged
        return trees.update(self._writer, dest, edits)


class _BaseMerge(Merge):
    """Merges common ancestors. Where they clash, the result equals neither, so later sides must agree."""

    def _file(self, base: Entry | None, dest: Entry | None, source: Entry | None) -> Entry | None:
        try:
            return super()._file(base, dest, source)
        except _Clash:
            if dest is None or source is None:
                return base
            return _unsettled_attributes(_unsettled_file(dest), dest, source)

    def _file_and_directory(self, file: Entry, directory: Entry | None) -> Entry:
        return replace(directory, origin=_ALSO_A_FILE) if directory else file

    def _settle_attributes(self, path: bytes, holder: Entry, source: Entry) -> Entry:
        return _unsettled_attributes(holder, holder, source)


def _unsettled_file(like: Entry) -> Entry:
    return Entry(like.name, stat.S_IFREG | _NO_REAL_MODE, Content(_NO_REAL_ID + os.urandom(16), 1))


def is_unsettled(entry: Entry) -> bool:
    """Whether it stands for a file on which several merge bases disagree. It has no bytes to read."""
    return isinstance(entry.data, Content) and entry.data.id.startswith(_NO_REAL_ID)


def _unsettled_attributes(holder: Entry, one: Entry, other: Entry) -> Entry:
    kind = stat.S_IFDIR if is_directory(holder) else stat.S_IFREG
    mode = one.mode if one.mode == other.mode and stat.S_IFMT(one.mode) == kind else kind | _NO_REAL_MODE
    differing = {name: os.urandom(16) for name, _ in set(one.xattrs) ^ set(other.xattrs)}
    return replace(holder, mode=mode, xattrs=tuple(sorted((dict(one.xattrs) | differing).items())))


def _as_file(entry: Entry | None) -> Entry | None:
    if entry is None or not is_directory(entry):
        return entry
    return _unsettled_file(entry) if entry.origin == _ALSO_A_FILE else None


def merge_base(writer: Writer, ours: Sequence[Recorded], theirs: Sequence[Recorded]) -> Entry:
    """The tree to merge against: the best common ancestor's, or a merge of several. Use a scratch writer."""
    bases = graph.merge_bases(ours, theirs)
    root = bases[0].root if bases else EMPTY_ROOT
    for at in range(1, len(bases)):
        root = _BaseMerge(writer).roots(merge_base(writer, bases[:at], [bases[at]]), root, bases[at].root)
    return root
