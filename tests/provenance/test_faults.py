"""Trouble in recording never fails a read, and leaves the record incomplete instead of wrong."""

import errno
import os
import subprocess
import textwrap

import pytest

from tests.support.programs import unavailable
from tests.support.provenance import JobRepo

pytestmark = pytest.mark.slow

# The daemon loads this at its start. Each part fails while a file of its name is in the directory.
SABOTAGE = """
import os, sys
if "mount" in sys.orig_argv or any("daemon" in word for word in sys.orig_argv):
    from lakefuse.provenance.recording import compiler
    from lakefuse.provenance.recording import jobs
    from lakefuse.provenance.recording import tracker

    def break_while_told(holder, name):
        real = getattr(holder, name)

        def perhaps(*arguments):
            told = os.path.join(os.path.dirname(__file__), name)
            if os.path.exists(told):
                raise RuntimeError("told to fail")
            return real(*arguments)

        setattr(holder, name, perhaps)

    break_while_told(tracker, "source_of")
    break_while_told(tracker, "with_part")
    break_while_told(jobs.Jobs, "identify")
    break_while_told(compiler.Compiler, "resolve")
"""


def test_a_fault_in_recording(mounts, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(SABOTAGE))
    mount = mounts(env={"PYTHONPATH": str(tmp_path)})
    mount.expects_errors = True
    job_repo = JobRepo(mount)

    def broken(part, script):
        return f": > {tmp_path}/{part}; {script}; rm {tmp_path}/{part}"

    job_repo.sh("cat a > compiled")
    (tmp_path / "resolve").touch()
    job_repo.commit("main")
    (tmp_path / "resolve").unlink()

    job_repo.sh(broken("source_of", "text=$(cat a)") + "; echo $text > read")
    job_repo.sh(broken("with_part", "cat a > created"))
    job_repo.sh("cat b > appended")
    job_repo.sh(broken("with_part", "cat a >> appended"))
    job_repo.sh("cat a > sound")
    job_repo.sh(broken("identify", "text=$(cat a)") + "; echo $text > unplaced")
    job_repo.commit("main")
    for name in ("compiled", "read", "created", "appended", "unplaced"):
        assert job_repo.text(name).endswith("a\n")
        assert job_repo.reasons(name) == {"recording_failed"}, name
    assert job_repo.inputs("sound").keys() == {"a"}
    assert "told to fail" in mount.log


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=24m", "none", disk], capture_output=True
    ).returncode:
        unavailable("this user cannot mount a small disk")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_full_disk(small_disk, mounts):
    mount = mounts()
    job_repo = JobRepo(mount)
    # Long paths, so that the list of reads outgrows the room that the staging log has set aside.
    directory = "/".join(["d" * 250] * 14)
    job_repo.python(
        f"import os; os.makedirs('{directory}'); [open(f'{directory}/{{n}}', 'w') for n in range(2100)]"
    )
    job_repo.commit("main")
    mount.unmount()
    mount.state = small_disk / "state"
    mount.start()
    job_repo.sh(f"ls -l {directory} > /dev/null; cat a")

    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (small_disk / "filler").write_bytes(bytes(24 << 20))
    job_repo.sh(f"""
        (cd {directory}; timeout 60 cat *)
        sleep 1.6
        rm {small_disk}/filler
        echo 1 > out
    """)
    job_repo.commit("main")
    answer = job_repo.provenance("out")
    # The script's wait lets the mount try to hand the reads of `cat` to it while the disk is still full.
    assert job_repo.reasons("out") == ({"recording_failed"} if len(answer["inputs"]) < 2100 else set())
    job_repo.sh("cat b > later")
    assert job_repo.inputs("later").keys() == {"b"}
