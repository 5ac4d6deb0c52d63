"""The lake that `lakefuse demo` leaves."""

from contextlib import contextmanager

from tests.support.commands import lakefuse
from tests.support.mounts import detach, require_fuse


@contextmanager
def demo_lake(directory):
    """Gives the mount point, and what the demo printed."""
    require_fuse()
    try:
        printed = lakefuse("demo", directory).stdout
        yield directory / "mnt", printed
    finally:
        if lakefuse("unmount", directory / "mnt", check=False).returncode:
            detach(directory / "mnt")
