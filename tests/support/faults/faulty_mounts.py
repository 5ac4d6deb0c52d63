"""Mounts that can be made to crash or stall (see launcher.py), and small disks to fill or switch off."""

import errno
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.commands import environment
from tests.support.mounts import Mount, Mounts
from tests.support.programs import CHECKOUT, require, unavailable


class Launcher:
    def __init__(self, process):
        self._process = process

    def __call__(self, *arguments, env=None, check=True, **plan):
        """The exit status and the output of a `lakefuse` command."""
        command = {"arguments": list(map(str, arguments)), "env": environment(**env or {}), **plan}
        print(json.dumps(command), file=self._process.stdin, flush=True)
        status, output = json.loads(self._process.stdout.readline())
        assert "Traceback" not in output and not (check and status), output
        return status, output


@pytest.fixture(scope="session")
def launcher():
    command = [sys.executable, "-m", "tests.support.faults.launcher"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=CHECKOUT, text=True, **pipes) as process:
        yield Launcher(process)
        process.kill()


class FaultyMount(Mount):
    def __init__(self, launcher, directory, store, flags, env, state, plan):
        super().__init__(directory, store, flags, env)
        self.state = state or self.state
        self._logs = {self.state / "log"}
        self._launcher = launcher
        self._trigger = directory / "trigger"
        self.plan = plan

    def try_start(self):
        arguments = "mount", self.store, self.path, "--state", self.state, *self.flags
        return self._launcher(*arguments, env=self.env, check=False, trigger=str(self._trigger), **self.plan)

    def start(self):
        status, output = self.try_start()
        assert not status, output
        self.pid = self.call("daemon")["pid"]
        return self

    def unmount(self):
        self._launcher("unmount", self.path)
        self.pid = None

    def arm(self, step):
        self._trigger.write_text(str(step))

    def disarm(self):
        """The name of the call at which the daemon died, or None if it had fewer steps to take."""
        said = self._trigger.read_text()
        self._trigger.unlink()
        return None if said.isdecimal() else said


class FaultyMounts(Mounts):
    def __init__(self, directory, launcher):
        super().__init__(directory)
        self._launcher = launcher

    def __call__(self, *flags, store=None, state=None, **plan):
        address = getattr(store, "url", store) or self.directory / "store"
        directory, env = self.directory / f"r{len(self.all)}", getattr(store, "env", {})
        self.all.append(FaultyMount(self._launcher, directory, address, flags, env, state, plan))
        return self.all[-1].start()


@pytest.fixture
def faulty_mounts(tmp_path, launcher):
    with FaultyMounts(tmp_path, launcher) as made:
        yield made


class Disk:
    """An ext4 file system in a file, which holds just what the kernel has written to the device."""

    def __init__(self, directory, megabytes):
        self.path, self._image = directory / "disk", directory / "disk.img"
        self.path.mkdir()
        with self._image.open("wb") as image:
            image.truncate(megabytes << 20)
        tuning = "lazy_itable_init=0,lazy_journal_init=0"
        command = [require("mkfs.ext4"), "-q", "-m0", "-b4096", "-E", tuning, self._image]
        subprocess.run(command, check=True, capture_output=True)
        self._attach()

    def __truediv__(self, below):
        return self.path / below

    def _attach(self):
        # With the usual 5 s, the journal would often save what the daemon forgot to sync.
        command = ["mount", "-o", "loop,commit=300", self._image, self.path]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            unavailable(f"cannot mount a loop device: {done.stderr}")

    def detach(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def cut_power(self):
        """Lose all that is only in the page cache. End whatever uses the disk first."""
        seen, again = None, self._image.read_bytes()
        while seen != again:  # The kernel may have been writing meanwhile.
            seen, again = again, self._image.read_bytes()
        self.detach()
        self._image.unlink()
        self._image.write_bytes(seen)
        self._attach()

    def fill(self):
        """Take every free block. Returns the file that holds them."""
        ballast = self / "ballast"
        with ballast.open("ab", buffering=0) as file:
            for size in (1 << 20, 4096, 4096):
                os.fsync(file.fileno())  # Blocks held back for delayed writes come free.
                with pytest.raises(OSError) as failure:
                    while True:
                        file.write(bytes(size))
                assert failure.value.errno == errno.ENOSPC
        return ballast


@contextmanager
def small_disk(directory, megabytes):
    if os.geteuid() != 0:
        unavailable("only root can mount a loop device")
    disk = Disk(directory, megabytes)
    try:
        yield disk
    finally:
        disk.detach()


@contextmanager
def fails_with(*numbers):
    with pytest.raises(OSError) as failure:
        yield
    assert failure.value.errno in numbers, failure.value
