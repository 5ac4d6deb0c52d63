"""The kernel's table of mounts, and its controls for the connection behind a FUSE mount."""

import errno
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lakefuse.errors import MountError
from lakefuse.platform import linux

DEVICE = "/dev/fuse"


class Mount(NamedTuple):
    id: int
    device: int
    root: bytes
    """The directory of the file system that shows at `point`. Only a bind mount has another than "/"."""
    point: bytes
    kind: bytes
    owner: int | None
    """Who made a FUSE mount."""

    @property
    def is_lake(self) -> bool:
        return self.kind == b"fuse.lakefuse"

    def control(self, name: str, value: int) -> None:
        """Set one of the connection's control files. A container seldom has them."""
        Path(f"/sys/fs/fuse/connections/{os.minor(self.device)}/{name}").write_text(str(value))

    def abort(self) -> None:
        """Fail every request, waiting or still to come. That also frees a killed daemon's last thread."""
        with suppress(OSError):
            return self.control("abort", 1)
        try:
            linux.force_unmount(self.point)
        except OSError as error:
            # A forced unmount aborts first, even where it is then refused.
            if error.errno != errno.EBUSY:
                raise MountError(
                    f"the daemon of {os.fsdecode(self.point)} does not answer, and you may not disconnect it",
                    hint="as root, run `umount -f` on the mount point",
                ) from None


def mounts() -> list[Mount]:
    """Oldest first. A system with no /proc has no lake mounted, and gives none."""
    try:
        return [_parse(line) for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n") if line]
    except FileNotFoundError:
        return []


def renumbering_devices() -> set[int]:
    """Those that store no inode numbers, so that a file gets another whenever the kernel has forgotten it."""
    return {one.device for one in mounts() if one.kind in (b"exfat", b"vfat", b"msdos", b"fuseblk")}


def lake_at(path: Path) -> Mount:
    """The mount that `path` leads to now, if several are stacked there. It sends the daemon no request."""
    handle = os.open(path, os.O_PATH)
    try:
        (mount_id,) = re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{handle}").read_text())
    finally:
        os.close(handle)
    for mount in mounts():
        if mount.id == int(mount_id) and mount.is_lake:
            return mount
    raise MountError(f"the lake at {path} has just been unmounted")


def allow_many_reads(path: Path) -> None:
    """By default twelve reads that wait for the store hold up all others. pyfuse3 cannot ask for more."""
    with suppress(OSError, MountError):
        mount = lake_at(path)
        mount.control("max_background", 256)
        mount.control("congestion_threshold", 192)


def fuse_descriptors(pid: int | str = "self") -> list[int]:
    """Those through which a process serves mounts."""
    found = []
    with suppress(OSError):
        for descriptor in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(descriptor) == DEVICE:
                    found.append(int(descriptor.name))
    return found


def may_serve(pid: int, mount: Mount) -> bool:
    """A daemon in another PID namespace gives a number that means a stranger here."""
    with suppress(OSError):
        return os.stat(f"/proc/{pid}").st_uid == mount.owner and bool(fuse_descriptors(pid))
    return False


def _parse(line: bytes) -> Mount:
    row = line.split(b" ")
    major, minor = map(int, row[2].split(b":"))
    kind = row[row.index(b"-", 6) + 1]
    owner = re.search(rb",user_id=(\d+)", row[-1])
    root, point = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), one) for one in row[3:5])
    return Mount(int(row[0]), os.makedev(major, minor), root, point, kind, int(owner[1]) if owner else None)
