"""The calls on paths again, with each change kept in the store as a shared staged change."""

import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TypeVar, cast

from msgspec.structs import replace

from lakefuse.blocking import run_locked
from lakefuse.caller import Caller
from lakefuse.errors import FileError, InvalidValue, NotFound
from lakefuse.fs import copies
from lakefuse.fs.draft_file import DraftFile
from lakefuse.fs.files import AnyPath, Files, ResolvedPath
from lakefuse.fs.info import Info
from lakefuse.fs.locking import Reading
from lakefuse.fs.virtual import Controls, Inode, Virtual
from lakefuse.history.repo import Repo
from lakefuse.lake.lake import Lake
from lakefuse.lake.shared_writes import SharedWrite
from lakefuse.names import CONTROL_DIRECTORY, split_path
from lakefuse.objects.chunks import Readable
from lakefuse.objects.model import Entry, is_directory, tree_of
from lakefuse.provenance.recording.direct import DirectJob
from lakefuse.sharing.batches import Payload
from lakefuse.sharing.draft import TreeDraft
from lakefuse.sharing.transaction import REF_PREFIX
from lakefuse.staging.nodes import Directory, Node
from lakefuse.staging.posix import RenameMode
from lakefuse.staging.workspace import Workspace

T = TypeVar("T")

_TRANSACTION = f"@{REF_PREFIX}".encode()


class Target(NamedTuple):
    """A path in a ref, with its symlinks followed, and what is there for now."""

    workspace: Workspace
    path: bytes
    entry: Entry | None

    @property
    def ref(self) -> tuple[str, str]:
        return self.workspace.repo_id, self.workspace.name


def require_absent(entry: Entry | None) -> None:
    if entry is not None:
        raise FileError(errno.EEXIST)


def _existing(draft: TreeDraft, path: bytes) -> Entry:
    if (entry := draft.find(path)) is None:
        raise FileError(errno.ENOENT)
    return entry


def _drafted(
    ref: str, write: SharedWrite, path: bytes, old: Entry | None, *, is_exclusive: bool
) -> DraftFile:
    if is_directory(old):
        raise FileError(errno.EISDIR)
    mode, xattrs = (stat.S_IMODE(old.mode), old.xattrs) if old else (0o644, ())

    def share(content: Readable) -> None:
        def edit(draft: TreeDraft) -> None:
            if is_exclusive:
                require_absent(draft.find(path))
            draft.put(path, entry)

        with write:
            entry = write.file(content, mode=mode, xattrs=xattrs)
            write.apply(edit, conditional=is_exclusive)

    return DraftFile(ref, os.fsdecode(path), share)


class SharedFiles(Files):
    """A change is durable when its call returns, and makes the directories that it needs."""

    looks_again = True
    """Ask the store for other writers' changes before a listing, and before saying that a path is missing."""

    def __init__(
        self,
        lake: Lake,
        caller: Caller | None = None,
        controls: Controls | None = None,
        job: DirectJob | None = None,
    ) -> None:
        super().__init__(lake, caller, controls)
        self.job = job
        self._last_look = b"", 0.0
        """The transaction whose parts were last listed for a read, and when."""

    def catch_up(self, path: AnyPath) -> None:
        """Take in what the store now has for the ref that a path is in, or for the list that it names."""
        names = [os.fsdecode(name) for name in os.fsencode(path).split(b"/") if name]
        with suppress(NotFound):
            if not names:
                self.lake.store.refresh()
            elif len(names) > 1 and names[1].startswith("@"):
                self.lake.refresh(self.lake.view(self.lake.repo(names[0]), names[1][1:]))
            else:
                self.lake.repo(names[0]).refresh()

    def _at(self, path: AnyPath, step: Callable[[ResolvedPath], T], *, follow: bool = True) -> T:
        try:
            return super()._at(path, step, follow=follow)
        except FileError as error:
            if error.errno != errno.ENOENT or not self.looks_again:
                raise
        self.catch_up(path)
        return super()._at(path, step, follow=follow)

    def list(self, path: AnyPath, after: AnyPath = b"") -> Iterator[Info]:
        if self.looks_again:
            self.catch_up(path)
        return super().list(path, after)

    def _note_lookup(self, node: Inode, prefix: bytes = b"") -> None:
        if (job := self.job or self.lake.job) and isinstance(node, Node) and node.workspace.base:
            run_locked(node.workspace.lock, partial(job.look_up, node, prefix))

    def target(self, path: AnyPath, *, follow: bool = True, unnames: bool = False) -> Target | None:
        """Where a change would go, if the caller may make it. None for a path that is in no ref's tree.

        The change is to the file that is there, or to a new one. With `unnames` it is to the directory.
        """

        def judge(at: ResolvedPath) -> Target | None:
            node, parent = at.node, at.parent
            holder = parent if node is None or unnames else node
            if isinstance(holder, Virtual) or isinstance(node, Virtual):
                if at.missing > 1:
                    raise at.absence
                return None
            with Reading(holder.workspace) as workspace:
                if not workspace.name.startswith(REF_PREFIX):
                    workspace.require_writable()
                if unnames and at.missing <= 1:
                    self._permissions.change_name(cast(Directory, parent), at.name, self.caller)
                else:
                    wanted = os.W_OK | (os.X_OK if isinstance(holder, Directory) else 0)
                    self._permissions.require_mode(holder, wanted, self.caller)
                return Target(workspace, b"/".join(at.names[2:]), node.entry if node else None)

        return self._toward(path, judge, follow=follow)

    def in_ref(self, path: AnyPath, *, follow: bool = True, unnames: bool = False) -> Target:
        if (target := self.target(path, follow=follow, unnames=unnames)) is None:
            self.stat(os.path.dirname(os.fsencode(path)))
            raise FileError(errno.EPERM)
        return target

    def writing(self, target: Target) -> SharedWrite:
        return self._writing(target.workspace.repo, target.workspace.name, target.path, target.entry)

    def _writing(self, repo: Repo, ref: str, path: bytes, entry: Entry | None) -> SharedWrite:
        if job := self.job or self.lake.job:
            job.will_change(repo, path, entry)
        return SharedWrite(self.lake, repo, ref, self.caller, self.job)

    @contextmanager
    def changing(self, path: AnyPath) -> Iterator[tuple[SharedWrite, bytes]]:
        """For a change that no other call makes: the write, and the path from the ref's root."""
        target = self.in_ref(path)
        with self.writing(target) as write:
            yield write, target.path

    def _apply(self, target: Target, edit: Callable[[TreeDraft], None]) -> None:
        with self.writing(target) as write:
            write.apply(edit, conditional=True)

    def _in_transaction(self, path: AnyPath) -> tuple[SharedWrite, bytes, Entry | None] | None:
        """A short cut for an owner: to show a transaction's tree after each file is most of the cost."""
        repo_name, ref, inner = (*os.fsencode(path).split(b"/", 2), b"", b"")[:3]
        if not ref.startswith(_TRANSACTION) or not self.lake.guard.is_owner(self.caller.uid):
            return None
        repo, name, names = self.lake.repo(os.fsdecode(repo_name)), os.fsdecode(ref[1:]), split_path(inner)
        way = self.lake.sharing.transaction(repo, name).write(
            lambda draft: [draft.peek(b"/".join(names[:end])) for end in range(len(names) + 1)], Payload()
        )
        if any(entry and isinstance(entry.data, bytes) for entry in way) or names[:1] == [CONTROL_DIRECTORY]:
            return None
        return self._writing(repo, name, inner, way[-1]), inner, way[-1]

    def _follow_transaction(self, path: bytes) -> None:
        """Nothing polls one, so a reader would never see that another process has replaced a file."""
        ref, now = (*path.split(b"/", 2), b"")[1], time.monotonic()
        if ref.startswith(_TRANSACTION) and (ref != self._last_look[0] or now > self._last_look[1] + 1):
            self.catch_up(path)
            self._last_look = ref, now

    def open(self, path: AnyPath, mode: str = "rb") -> BinaryIO:
        if (kind := mode.strip("bt+")) not in ("r", "w", "a", "x"):
            raise InvalidValue(f"{mode!r} is not a mode to open a file in", hint="give r, w, a or x")
        mode = kind + "+" * ("+" in mode)
        if mode == "r":
            self._follow_transaction(os.fsencode(path))
            return super().open(path, mode)
        if kind != "w":
            self.catch_up(path)
        if (found := self._in_transaction(path)) is None:
            if (target := self.target(path, follow=kind != "x")) is None:
                return super().open(path, mode)
            found = self.writing(target), target.path, target.entry
        if (old := found[2]) is not None and kind == "x":
            raise FileError(errno.EEXIST)
        ref = os.fsdecode(path).partition("@")[2].partition("/")[0]
        file = _drafted(ref, *found, is_exclusive=kind == "x")
        if kind == "r" or (kind == "a" and old is not None):
            try:
                with super().open(path) as earlier:
                    shutil.copyfileobj(earlier, file, 4 << 20)
            except BaseException:
                file.discard()
                raise
            file.seek(0, os.SEEK_END if kind == "a" else os.SEEK_SET)
            file.is_untouched = True
        file.appends = kind == "a"
        return cast(BinaryIO, file)

    def _make_parents(self, path: AnyPath) -> None:
        pass

    def _make(self, path: AnyPath, mode: int, target: bytes = b"") -> None:
        if self._toward(path, lambda at: at.node is not None, follow=False):
            raise FileError(errno.EEXIST)
        if (place := self.target(path, follow=False)) is None:
            return super()._make(path, mode, target)

        def edit(draft: TreeDraft) -> None:
            require_absent(draft.find(place.path))
            if stat.S_ISDIR(mode):
                draft.make_directory(place.path, stat.S_IMODE(mode))
            else:
                draft.put(
                    place.path, Entry(b"", mode, target, time.time_ns(), self.caller.uid, self.caller.gid)
                )

        return self._apply(place, edit)

    def remove(self, path: AnyPath, *, recursive: bool = False) -> None:
        """A repo or a branch is never emptied for its removal: it goes only where `rmdir` would let it."""
        kind = self.stat(path, follow=False).kind
        if (target := self.target(path, follow=False, unnames=True)) is None:
            return super().remove(path)
        if recursive and kind == "directory" and not self.lake.guard.is_owner(self.caller.uid):
            return super().remove(path, recursive=True)  # Each directory's mode has its say.

        def edit(draft: TreeDraft) -> None:
            if tree_of(_existing(draft, target.path)).count and not recursive:
                raise FileError(errno.ENOTEMPTY)
            draft.remove(target.path)

        return self._apply(target, edit)

    def rename(self, old: AnyPath, new: AnyPath, flags: int = 0) -> None:
        self.stat(old, follow=False)
        source, target = (self.in_ref(path, follow=False, unnames=True) for path in (old, new))
        if source.ref != target.ref:
            raise FileError(errno.EXDEV)
        if flags & ~RenameMode.NO_REPLACE:
            raise FileError(errno.EINVAL)
        relocate = partial(self._permissions.relocate, old=source.path, new=target.path, caller=self.caller)
        self._at(old, lambda at: relocate(cast(Node, at.existing)), follow=False)

        def edit(draft: TreeDraft) -> None:
            if flags:
                require_absent(draft.find(target.path))
            draft.move(source.path, target.path)

        self._apply(source, edit)

    def copy(self, old: AnyPath, new: AnyPath, *, delete: bool = False) -> None:
        """Make `new` a copy of a file, a link or a directory in any ref of its repo. No content moves."""
        self.catch_up(old)
        source, target = self.source(old, follow=False), self.in_ref(new)
        if is_directory(source.entry) and not self.lake.guard.is_owner(self.caller.uid):
            raise FileError(errno.EPERM)  # It would be copied without a look at each file.
        if source.workspace.repo is not target.workspace.repo:
            raise FileError(errno.EXDEV)
        if source.ref == target.ref and is_directory(source.entry):
            copies.require_apart(source.path, target.path)

        def edit(draft: TreeDraft) -> None:
            entry = borrowed or _existing(draft, source.path)
            entry, found = replace(entry, uid=self.caller.uid, gid=self.caller.gid), draft.find(target.path)
            copies.apply(draft, [*copies.edits(draft.objects, target.path, found, entry, delete=delete)])

        with self.writing(target) as write:
            borrowed = None if source.ref == target.ref else write.borrow(source.workspace, source.path)
            write.apply(edit, conditional=True)

    def source(self, path: AnyPath, *, follow: bool) -> Target:
        """What is stored at a path, if the caller may read it."""

        def judge(at: ResolvedPath) -> Target:
            if not isinstance(node := at.existing, Node):
                raise FileError(errno.EXDEV)
            with Reading(node.workspace):
                self._permissions.use(node, os.R_OK, self.caller)
            return Target(node.workspace, b"/".join(at.names[2:]), node.entry)

        return self._at(path, judge, follow=follow)

    def set_attributes(self, path: AnyPath, **attributes: Any) -> None:
        raise FileError(errno.EOPNOTSUPP)  # The base class would stage it on this machine alone.

    def set_xattr(self, path: AnyPath, name: AnyPath, value: bytes | None) -> None:
        raise FileError(errno.EOPNOTSUPP)
