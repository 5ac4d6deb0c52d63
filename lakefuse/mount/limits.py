"""The kernel's own limits on this mount's connection."""

from contextlib import suppress
from pathlib import Path

from lakefuse.errors import MountError
from lakefuse.platform.mounts import lake_at

_LIMITS = {"max_background": 256, "congestion_threshold": 192}


def allow_many_reads(mountpoint: Path) -> None:
    """By default twelve reads that wait for the store hold up all the others, even of staged files.

    pyfuse3 cannot ask for more, so this uses the kernel's control files. A container seldom has them.
    """
    with suppress(OSError, MountError):
        mount = lake_at(mountpoint)
        for name, limit in _LIMITS.items():
            mount.control(name, limit)
