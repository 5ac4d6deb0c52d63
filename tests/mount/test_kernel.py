"""Living with the kernel: its caches, its forgetting, and requests that come at the same time."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from lakefuse.errors import NothingToCommit
from tests.support.commands import sh
from tests.support.mounts import eventually

pytestmark = pytest.mark.slow

PROBED = {"PYTHONPATH": str(Path(__file__).with_name("probe"))}


def test_a_merge_shows_at_once_though_every_invalidation_fails(mounts):
    mount = mounts(env=PROBED)
    repo = mount.repo()
    repo.commit_files("main", {"f": "1"})
    repo.commit_files("work", {"f": "grown", "new": "2"})
    assert repo.files() == {"f": b"1"}
    assert not (repo / "@main/new").exists()
    mount.call("probe", break_invalidation=True)
    repo.merge("work")
    assert repo.files() == {"f": b"grown", "new": b"2"}
    assert (repo / "@main/f").stat().st_size == 5
    assert repo.files(repo.commit_files("main", {"f": None})) == {"new": b"2"}


def test_a_reader_keeps_its_version_and_a_shell_its_directory(own_repo, main):
    own_repo.commit_files("main", {"d/f": "old"})
    own_repo.commit_files("work", {"d/f": "newer"})
    said = sh("exec 3<f; echo work > ../.lakefuse/merge; cat - f <&3; stat -c %s f; pwd -P", cwd=main / "d")
    assert said.stdout == f"oldnewer5\n{main}/d\n"


def test_a_writer_learns_that_its_file_was_reset(own_repo, main):
    own_repo.commit_files("main", {"f": "committed"})
    with open(main / "f", "wb", buffering=0) as file:
        file.write(b"staged")
        own_repo.act("main", "reset", "f")
        with pytest.raises(OSError) as raised:
            file.write(b"more")
    assert (raised.value.errno, own_repo.files()) == (errno.ESTALE, {"f": b"committed"})


def test_nodes_and_staged_bytes_go_when_nothing_needs_them(mounts):
    mount = mounts(env=PROBED)
    repo = mount.repo()
    files = {f"{number % 10}/{number}": b"%d" % number for number in range(200)}
    repo.commit_files("main", files)
    repo.write("main", {"gone": "1"})
    repo.write("main", {"gone": None})
    commit = repo.commit_files("main", {"0/0": "0"}, allow_empty=True)
    assert repo.files() == repo.files(commit) == repo.files("main~1") == files
    repo.write("main", {"0/0": "0"})
    with pytest.raises(OSError, match="No data"):
        repo.commit("main")
    with pytest.raises(NothingToCommit):
        mount.call("commit", "hr/@main", message="The same again")
    repo.act("main", "reset", ".")
    assert repo.files() == files
    numbers = [(repo / "@main" / path).stat().st_ino for path in files]
    assert mount.call("probe")["nodes"] > 600
    mount.call("probe", evict="hr")
    eventually(lambda: mount.call("probe")["nodes"] == 1)
    eventually(lambda: not os.listdir(mount.state / "staging/files"))
    assert [(repo / "@main" / path).stat().st_ino for path in files] == numbers


def test_reads_that_wait_for_the_store_hold_up_nothing_else(mounts):
    # Without the kernel's control files, a mount is left with a limit of twelve reads at a time.
    readers = 40 if os.path.ismount("/sys/fs/fuse/connections") else 8
    files = {f"cold/{number}": Random(number).randbytes(50_000) for number in range(readers)}
    writer = mounts().repo()
    writer.commit_files("main", {"warm": "cached"})
    writer.commit_files("main", files)
    mount = mounts(env=PROBED)
    main = mount / "hr/@main"
    assert (main / "warm").read_text() == "cached"
    opened = [(mount / "hr/@main" / path).open("rb") for path in files]
    mount.call("probe", stall=True)
    with ThreadPoolExecutor(readers) as pool:
        reads = [pool.submit(file.read) for file in opened]
        try:
            eventually(lambda: mount.call("probe")["waiting"] >= readers)
            script = (
                "echo staged > cold/new; dd if=cold/new iflag=nocache count=0; cat cold/new ../@main~0/warm"
            )
            assert (
                sh(f"{script}; ls cold | wc -l", cwd=main, timeout=60).stdout
                == f"staged\ncached{readers + 1}\n"
            )
            assert not any(read.done() for read in reads)
        finally:
            mount.call("probe", stall=False)
    assert [read.result() for read in reads] == list(files.values())
    for file in opened:
        file.close()


def test_writers_lose_nothing_to_commits_and_merges_beside_them(own_repo, main):
    done = threading.Event()

    def write(name):
        random, expected, number = Random(name), {}, 0
        (main / name).mkdir()
        with open(main / name / "log", "ab", buffering=0) as log:
            while not done.is_set():
                number += 1
                log.write(b"%d\n" % number)
                path, data = f"{name}/{random.randrange(5)}", random.randbytes(random.randrange(70_000))
                (main / name / "part").write_bytes(data + b"cut")
                os.truncate(main / name / "part", len(data))
                os.rename(main / name / "part", main / path)
                expected[path] = data
                assert (main / path).read_bytes() == data
                assert len(os.listdir(main / name)) == len(expected) + 1
        return expected | {f"{name}/log": b"".join(b"%d\n" % (line + 1) for line in range(number))}

    def read():
        while not done.is_set():
            assert len(set((main / "merged").read_bytes())) == 1

    own_repo.commit_files("main", {"merged": "0"})
    (own_repo / "@work").mkdir()
    with ThreadPoolExecutor(3) as pool:
        writers, reader = [pool.submit(write, name) for name in "ab"], pool.submit(read)
        try:
            for turn in range(1, 1 + int(os.environ.get("MODEL_EXAMPLES", 12))):
                own_repo.commit_files("work", {"merged": bytes([turn % 256]) * turn * 999})
                own_repo.merge("work")
                assert "merged" not in own_repo.status()
                own_repo.commit("main", if_changed=True)
        finally:
            done.set()
    reader.result()
    expected = writers[0].result() | writers[1].result() | own_repo.files("work")
    assert own_repo.files(own_repo.commit("main", if_changed=True)) == expected
