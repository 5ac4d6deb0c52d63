"""exFAT stores no inode numbers, so a file has another each time that the drive is plugged in."""

import os
from contextlib import contextmanager

import pytest

from lakefuse.errors import SourceChanged
from lakefuse.storage.local import LocalStorage, version_of
from tests.support.commands import sh
from tests.support.programs import require, unavailable


@pytest.mark.slow
def test_an_import_from_exfat_outlives_unplugging(lake, tmp_path):
    require("mkfs.exfat"), require("mount.exfat-fuse")
    drive = tmp_path / "drive"
    sh("mkdir drive; truncate -s 8M image; mkfs.exfat image", cwd=tmp_path)

    @contextmanager
    def plugged_in():
        if sh("mount -t exfat-fuse -o loop image drive", cwd=tmp_path, check=False).returncode:
            unavailable("this user cannot mount a loop device")
        try:
            yield
        finally:
            sh("umount drive", cwd=tmp_path)

    with plugged_in():
        sh("echo 1 > a; echo 2 > b", cwd=drive)
    with plugged_in():
        released_pin, number = version_of((drive / "b").stat()), (drive / "b").stat().st_ino
        lake.repo().call("import", "@main", url=str(drive))
    with plugged_in():
        assert (drive / "a").stat().st_ino == number
        assert LocalStorage(str(drive)).get("b", version=released_pin) == b"2\n"
        assert lake.repo().files() == {"a": b"1\n", "b": b"2\n"}
        assert lake.repo().call("import", "@main", url=str(drive))["unchanged"] == 2
        os.utime(drive / "b", (10**9, 10**9))
        with pytest.raises(SourceChanged):
            LocalStorage(str(drive)).get("b", version=released_pin)
