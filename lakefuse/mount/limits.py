"""The kernel's own limits on this mount's connection."""

import os
import re
from contextlib import suppress
from pathlib import Path

_CONNECTIONS = Path("/sys/fs/fuse/connections")
_LIMITS = {"max_background": 256, "congestion_threshold": 192}


def allow_many_reads(mountpoint: Path) -> None:
    """By default twelve reads that wait for the store hold up all the others, even of staged files.

    pyfuse3 cannot ask for more, so this uses the kernel's control files. A container seldom has them.
    """
    spelled = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], bytes(mountpoint))
    with suppress(OSError):
        rows = [line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n") if line]
        ours = [row[2] for row in rows if row[4] == spelled and b"fuse.lakefuse" in row[6:]]
        for device in ours[-1:]:
            for name, limit in _LIMITS.items():
                (_CONNECTIONS / os.fsdecode(device.partition(b":")[2]) / name).write_text(str(limit))
