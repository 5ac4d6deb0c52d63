"""Lay a source's listing over a stored tree, changing only the entries that differ."""

import os
import stat
import time
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from lakefuse.caller import Caller
from lakefuse.errors import AccessDenied, Busy
from lakefuse.imports.listing import Folder, ListedDirectories, Skipped
from lakefuse.names import join_path, show_path
from lakefuse.objects import trees
from lakefuse.objects.model import EMPTY_TREE, Content, Entry, Source, Tree, Writer, is_directory, tree_of
from lakefuse.storage import Listed

_Edits = dict[bytes, Entry | None]
_OTHERS = 0o077


class EarlyTrees:
    """The files of each folder of a bucket as a tree, built while the server prepares the next page."""

    def __init__(self, writer: Writer, url: bytes, caller: Caller) -> None:
        self._writer = writer
        self._url = url
        self._caller = caller
        self.by_key: dict[bytes, Tree] = {}

    def add(self, batch: ListedDirectories) -> None:
        uid, gid, mode = self._caller.uid, self._caller.gid, stat.S_IFREG | 0o644
        for folder, files in batch.items():
            key = os.fsencode(folder)
            url, edits = self._url + key, {}
            for text, listed in files.items():
                name = os.fsencode(text)
                content = Content.imported(Source(url + name, listed.version), listed.size)
                edits[name] = Entry(name, mode, content, listed.mtime_ns, uid, gid)
            self.by_key[key] = trees.update(self._writer, self.by_key.get(key, EMPTY_TREE), edits)


@dataclass
class Importer:
    """One pass. Each `key` is relative to the source, and ends in a slash if it is a folder's."""

    writer: Writer
    url: bytes
    """The source, with a final slash."""
    destination: bytes
    caller: Caller
    admits: Callable[[Entry, int], bool] | None
    """Whether a directory's mode gives the caller these rights. None where modes do not bind them."""
    copies: Mapping[str, Content] = field(default_factory=dict)
    """By listed key, where the bytes were brought in."""
    unread: Container[str] = ()
    """The copies that were found at the destination. Nothing else keeps their content from collection."""
    was_copied: Callable[[bytes, Content], bool] = lambda key, content: False
    """Whether an earlier import copied these bytes from that key."""
    early: Mapping[bytes, Tree] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    skipped: list[Skipped] = field(default_factory=list)
    now: int = field(default_factory=time.time_ns)

    def beneath(self, directory: Entry, missing: list[bytes], root: Folder) -> Entry:
        """`directory` with the import in it, below the directories `missing`, which are made."""
        if not missing:
            return self._fill(directory, root, b"", is_exposed=False)
        made = self._new_directory(directory, missing[0], 0o755 if missing[1:] else root.mode)
        return self._edited(directory, b"", {made.name: self.beneath(made, missing[1:], root)}, {})

    def _new_directory(self, parent: Entry, name: bytes, mode: int) -> Entry:
        mode |= stat.S_IFDIR | parent.mode & stat.S_ISGID
        return Entry(name, mode, EMPTY_TREE, self.now, self.caller.uid, self._group_in(parent))

    def _group_in(self, directory: Entry) -> int:
        return directory.gid if directory.mode & stat.S_ISGID else self.caller.gid

    def _fill(self, directory: Entry, folder: Folder, key: bytes, is_exposed: bool) -> Entry:
        """`is_exposed` says that a private folder's content lands in a directory that others can enter."""
        is_exposed = (is_exposed or not folder.mode & _OTHERS) and bool(directory.mode & _OTHERS)
        present = {entry.name: entry for entry in trees.entries(self.writer, tree_of(directory))}
        edits: _Edits = {}
        if not present and (tree := self._early_tree(directory, folder, key)):
            directory = replace(directory, data=tree, mtime_ns=self.now)
            self.counts["added"] += tree.count
        else:
            self._fill_files(directory, folder, key, is_exposed, present, edits)
        for text, below in folder.folders.items():
            name = os.fsencode(text)
            old = present.get(name)
            if old is None or not is_directory(old):
                if old is not None and self._without_imported(old, key + name) is not None:
                    self._skip(key + name + b"/", "a file from elsewhere is in its place")
                    continue
                old = self._new_directory(directory, name, below.mode & (0o700 if is_exposed else 0o777))
            edits[name] = self._fill(old, below, key + name + b"/", is_exposed)
        for name, old in present.items():
            text = os.fsdecode(name)
            if text not in folder.files and text not in folder.folders and text not in folder.unreadable:
                edits[name] = self._without_imported(old, key + name)
        return self._edited(directory, key, edits, present)

    def _early_tree(self, directory: Entry, folder: Folder, key: bytes) -> Tree | None:
        """If it is what `_fill_files` would make of an empty directory. Files may since have been skipped."""
        tree = self.early.get(key)
        if tree is None or tree.count != len(folder.files) or self._group_in(directory) != self.caller.gid:
            return None
        return tree if self.admits is None or self.admits(directory, os.W_OK | os.X_OK) else None

    def _fill_files(
        self,
        directory: Entry,
        folder: Folder,
        key: bytes,
        is_exposed: bool,
        present: dict[bytes, Entry],
        edits: _Edits,
    ) -> None:
        uid, gid, url = self.caller.uid, self._group_in(directory), self.url + key
        mask, added = 0o700 if is_exposed else 0o777, 0
        for text, listed in folder.files.items():
            name = os.fsencode(text)
            content = self._content(url + name, listed)
            mode = stat.S_IFREG | folder.modes.get(text, 0o644) & mask
            new = Entry(name, mode, content, listed.mtime_ns, uid, gid)
            old = present.get(name)
            if listed.key in self.unread and (old is None or old.data != content):
                where = show_path(join_path(self.destination, key + name))
                raise Busy(f"{where} changed during the import", hint="import again")
            if old is not None and is_directory(old):
                if tree_of(old).count and self._without_imported(old, key + name, dry_run=True) is not None:
                    self._skip(key + name, "a directory with files from elsewhere is in its place")
                    continue
                self._without_imported(old, key + name)
                old = None
            if old is None:
                added += 1
                edits[name] = new
            elif old.data == content:
                self.counts["unchanged"] += 1
            else:
                self.counts["modified"] += 1
                edits[name] = self._overwritten(old, new)
        self.counts["added"] += added

    def _content(self, url: bytes, listed: Listed) -> Content:
        return self.copies.get(listed.key) or Content.imported(Source(url, listed.version), listed.size)

    def _overwritten(self, old: Entry, new: Entry) -> Entry:
        """As with `cp`, the file keeps its attributes, unless they would open a private source to others."""
        is_own = self.admits is None or old.uid == new.uid
        if stat.S_ISREG(old.mode) and is_own and new.mode & _OTHERS:
            return replace(old, data=new.data, mtime_ns=new.mtime_ns, origin=b"")
        return new

    def _without_imported(self, entry: Entry, key: bytes, *, dry_run: bool = False) -> Entry | None:
        """What is left of an entry once the files that were imported from this very key have gone."""
        if isinstance(entry.data, Content) and self._came_from(key, entry.data):
            self.counts["removed"] += not dry_run
            return None
        if not tree_of(entry).count:
            return entry
        present = {one.name: one for one in trees.entries(self.writer, tree_of(entry))}
        edits = {
            name: self._without_imported(one, key + b"/" + name, dry_run=dry_run)
            for name, one in present.items()
        }
        left = self._edited(entry, key + b"/", edits, present)
        return left if tree_of(left).count else None

    def _came_from(self, key: bytes, content: Content) -> bool:
        return content.source.url == self.url + key if content.source else self.was_copied(key, content)

    def _edited(self, directory: Entry, key: bytes, edits: _Edits, present: dict[bytes, Entry]) -> Entry:
        if present:
            edits = {name: new for name, new in edits.items() if new != present.get(name)}
        if not edits:
            return directory
        if self.admits is not None and not self._may_edit(self.admits, directory, edits, present):
            where = show_path(join_path(self.destination, key).rstrip(b"/"))
            raise AccessDenied(
                f"{self.caller.login} has no permission to write {where}", hint="import to another directory"
            )
        tree = trees.update(self.writer, tree_of(directory), edits)
        return replace(directory, data=tree, mtime_ns=self.now)

    def _may_edit(
        self,
        admits: Callable[[Entry, int], bool],
        directory: Entry,
        edits: _Edits,
        present: dict[bytes, Entry],
    ) -> bool:
        """What the kernel would ask of someone who removed and made these names."""
        names = [
            name
            for name, new in edits.items()
            if not is_directory(new) or not is_directory(present.get(name))
        ]
        is_sticky = directory.mode & stat.S_ISVTX and directory.uid != self.caller.uid
        if is_sticky and any(name in present and present[name].uid != self.caller.uid for name in names):
            return False
        return admits(directory, os.X_OK | (os.W_OK if names else 0))

    def _skip(self, key: bytes, reason: str) -> None:
        self.skipped.append(Skipped(os.fsdecode(key), reason))
