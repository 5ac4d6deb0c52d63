import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.commands import sh
from tests.support.faults.faulty_mounts import faulty_mounts, launcher
from tests.support.mounts import eventually, require_fuse
from tests.support.programs import require, unavailable
from tests.support.users import FIRST_UID, public, public_programs, users

__all__ = ["faulty_mounts", "launcher", "public", "public_programs", "users"]

# The copies of other mounts go first, since each would keep its daemon from ending.
SET_UP = """
findmnt -rn -t fuse.lakefuse -o TARGET | while read -r point; do
    umount -cinl "$(printf %b "$point")" || :
done
mount -n -t tmpfs -o mode=755 none /run
mknod -m 666 /run/fuse c 10 229
mount -n --bind /run/fuse /dev/fuse
: > /run/fuse.conf
mount -n --bind /run/fuse.conf /etc/fuse.conf
cp /etc/passwd /run/passwd
for uid in $(seq $FIRST_UID $((FIRST_UID + 9))); do
    echo "user$uid:x:$uid:$uid::/:/bin/sh"
done >> /run/passwd
mount -n --bind /run/passwd /etc/passwd
echo ready
exec cat
"""


class Machine:
    """A private mount namespace, whose /run, /dev/fuse, /etc/fuse.conf and /etc/passwd are its own."""

    def __init__(self, pid):
        self._pid = pid
        self._enter = [require("nsenter"), f"--target={pid}", "--mount"]

    def sh(self, script, user=None, **options):
        if user is None:
            return sh(
                f'exec {" ".join(self._enter)} bash -euo pipefail -c "$SCRIPT"',
                env={"SCRIPT": script},
                **options,
            )
        become = [f"--setuid={user.uid}", f"--setgid={user.uid}"]
        bash = ["bash", "-euo", "pipefail", "-c", f"cd; {script}"]
        return user.run(*self._enter, *become, *bash, user=None, group=None, extra_groups=None, **options)

    def end_processes(self):
        """Only this test can have started a process in its namespace."""
        own = os.readlink(f"/proc/{self._pid}/ns/mnt")
        assert own != os.readlink("/proc/self/ns/mnt")

        def kill_the_rest():
            killed = 0
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError):
                    if os.readlink(process / "ns/mnt") == own:
                        os.kill(int(process.name), signal.SIGKILL)
                        killed += 1
            return killed

        # The open handle keeps the namespace's number from passing to another test's.
        with open(f"/proc/{self._pid}/ns/mnt"):
            eventually(lambda: not kill_the_rest())


@pytest.fixture
def machine(public):
    """It asks for `public` so that its daemons have ended before their files there are removed."""
    require_fuse()
    command = [
        require("unshare"),
        "--mount",
        "--propagation=private",
        "sh",
        "-ec",
        f"FIRST_UID={FIRST_UID}{SET_UP}",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            unavailable("cannot set up a mount namespace")
        made = Machine(holder.pid)
        yield made
        made.end_processes()
