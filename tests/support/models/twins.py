"""A branch beside a plain directory. Each random operation is done to both, and must end the same way."""

import errno
import os
import shutil
import stat
from dataclasses import dataclass

from tests.support.disks import EXCHANGE, NO_REPLACE, Disk, items


def within(path, directory):
    return not directory or path == directory or path.startswith(directory + "/")


@dataclass
class Held:
    plain: int
    tested: object
    writes: bool
    is_stale: bool = False


class Twins:
    def __init__(self, directory, tested):
        directory.mkdir()
        self.plain = Disk(directory)
        self.tested = tested
        self.held = []

    def check(self):
        expected, found = self.plain.scan(), self.tested.scan()
        assert items(found) == items(expected)
        assert linked(found) == linked(expected)
        for path, one in found.items():
            below = [other for other in found if os.path.dirname(other) == path]
            subdirectories = sum(found[other].item.is_directory for other in below)
            assert one.links == (2 + subdirectories if one.item.is_directory else expected[path].links), path
        for held in self.held:
            assert self.tested.read(held.tested) == self.plain.read(held.plain)
        return found

    def open_for_writing(self):
        inodes = {self.plain.inode(held.plain) for held in self.held if held.writes}
        return {path for path, one in self.plain.scan().items() if one.inode in inodes}

    def close_all(self):
        while self.held:
            self._close(self.held.pop())

    def _close(self, held):
        self.plain.close(held.plain)
        self.tested.close(held.tested)

    def become(self, wanted, untouched):
        """Make the plain directory hold `wanted`. Only beyond `untouched` may files be new ones."""
        before, found = self.plain.scan(), self.tested.scan()
        assert items(found) == wanted
        for group in linked(found):
            assert len({before[path].inode for path in group}) == 1
        for group in linked(before):
            assert len({found[path].inode for path in group & untouched}) <= 1
        shutil.rmtree(self.plain.root)
        self.plain.root.mkdir()
        first = {}
        for path, one in sorted(found.items()):
            if first.setdefault(one.inode, path) == path:
                self._make(path, one.item)
            else:
                self.plain.link(first[one.inode], path)
        for held in self.held:
            paths = {path for path, one in before.items() if one.inode == self.plain.inode(held.plain)}
            if path := first.get(self.tested.inode(held.tested)):
                assert self.plain.read(held.plain) == wanted[path].data
                self.plain.close(held.plain)
                held.plain = self.plain.open(path, os.O_RDWR)
            else:
                assert not paths & untouched
                held.is_stale |= bool(paths)

    def _make(self, path, item):
        if stat.S_ISLNK(item.mode):
            self.plain.symlink(path, item.data)
            return
        if stat.S_ISREG(item.mode):
            (self.plain.root / path).write_bytes(item.data)
        else:
            (self.plain.mkdir if item.is_directory else self.plain.mkfifo)(path)
        self.plain.chmod(path, stat.S_IMODE(item.mode))
        for name, value in item.xattrs:
            self.plain.set_xattr(path, name, value)

    def _both(self, operation, *arguments):
        try:
            expected = getattr(self.plain, operation)(*arguments)
        except OSError as refusal:
            if isinstance(self.tested, Disk):
                assert _errno_of(getattr(self.tested, operation), *arguments) == refusal.errno
            return None
        return expected, getattr(self.tested, operation)(*arguments)

    def change(self, random):
        paths = sorted(str(path.relative_to(self.plain.root)) for path in self.plain.root.rglob("*"))
        directories = ["", *(path for path in paths if (self.plain.root / path).is_dir())]
        new = os.path.join(random.choice(directories), random.choice("abc"))
        old = random.choice(paths) if paths and random.random() < 0.95 else new
        match random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0]:
            case "create":
                self._open(random, new, os.O_RDWR | os.O_CREAT | random.choice([0, os.O_TRUNC, os.O_EXCL]))
            case "open":
                self._open(random, old, random.choice([os.O_RDONLY, os.O_RDWR, os.O_RDWR]))
            case "use" if self.held:
                self._use(random, self.held.pop(random.randrange(len(self.held))))
            case "truncate":
                self._both("truncate", old, _size(random))
            case "mkdir" | "mkfifo" as operation:
                self._both(operation, new)
            case "symlink":
                self._both("symlink", new, b"nowhere/%d" % random.randrange(2))
            case "link":
                self._both("link", old, new)
            case "unlink" | "rmdir" as operation:
                self._both(operation, old)
            case "remove_tree":
                for path in reversed([path for path in paths if within(path, old)]):
                    self._both("rmdir" if path in directories else "unlink", path)
            case "rename":
                target = random.choice([new, new, *paths[:1], *paths[-1:]])
                self._both("rename", old, target, random.choice([0, 0, NO_REPLACE, EXCHANGE]))
            case "chmod":
                self._both("chmod", old, random.choice([0o700, 0o750, 0o1777]))
            case "touch":
                time_ns = random.randrange(-(10**18), 4 * 10**18)
                assert not self._both("touch", old, time_ns) or self.tested.scan()[old].mtime_ns == time_ns
            case "xattr":
                self._both(
                    "set_xattr", old, f"user.{random.choice('xy')}", random.choice([None, b"", b"\0v"])
                )

    def _open(self, random, path, flags):
        full = self.plain.root / path
        if not (full.is_fifo() or full.is_dir()) and (opened := self._both("open", path, flags)):
            self._use(random, Held(*opened, writes=bool(flags & os.O_ACCMODE)))

    def _use(self, random, held):
        self.held.append(held)
        for _ in range(random.randrange(3) * held.writes):
            data = random.choice([b"same", random.randbytes(_size(random) + 1)])
            operation, *arguments = random.choice(
                [("write", 0, data), ("write", _size(random), data), ("resize", _size(random))]
            )
            if held.is_stale:
                assert _errno_of(getattr(self.tested, operation), held.tested, *arguments) == errno.ESTALE
            else:
                getattr(self.plain, operation)(held.plain, *arguments)
                getattr(self.tested, operation)(held.tested, *arguments)
        if len(self.held) > 3 or random.random() < 0.75:
            self._close(self.held.pop())


_WEIGHTS = {
    "create": 20, "open": 12, "use": 10, "truncate": 3, "mkdir": 12, "mkfifo": 1, "symlink": 2, "link": 6,
    "unlink": 6, "rmdir": 2, "remove_tree": 2, "rename": 14, "chmod": 3, "touch": 3, "xattr": 3,
}  # fmt: skip


def _size(random):
    return random.randrange(random.choices([5, 100, 10_000, 600_000], [10, 10, 6, 1])[0])


def _errno_of(operation, *arguments):
    try:
        operation(*arguments)
    except Exception as error:
        return error.errno
    return None


def linked(found):
    """The groups of paths that name one file."""
    groups = {}
    for path, one in found.items():
        groups.setdefault(one.inode, set()).add(path)
    return {frozenset(group) for group in groups.values() if len(group) > 1}
