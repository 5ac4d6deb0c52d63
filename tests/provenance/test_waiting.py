"""A process about which /proc is slow to answer holds up no request but its own."""

import shutil
import subprocess

import pytest

from tests.support.commands import sh
from tests.support.mounts import eventually

# The daemon loads this at its start. /proc stalls on a process named "slow" until the gate exists.
STALL = """
import os, sys, time
if "mount" in sys.orig_argv or any("daemon" in word for word in sys.orig_argv):
    from lakefuse.platform import procfs

    here, facts, read_within = os.path.dirname(__file__), procfs.facts, procfs.read_within

    def stalling(pid):
        if procfs.name_of(pid) == b"slow":
            open(here + "/stalled", "w").close()
            while not os.path.exists(here + "/gate"):
                time.sleep(0.01)
        return facts(pid)

    procfs.facts = stalling
    procfs.read_within = lambda seconds, *others: read_within(60, *others)
"""


@pytest.mark.slow
def test_other_jobs_go_on_while_proc_stalls_on_one(mounts, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STALL)
    (tmp_path / "slow").symlink_to(shutil.which("cp"))
    mount = mounts(env={"PYTHONPATH": str(tmp_path)})
    (mount / "hr").mkdir()
    main = mount / "hr/@main"
    # The kernel itself holds a directory's other creates up, so the slow job has a directory of its own.
    sh("mkdir apart; echo a > apart/a; echo b > b", cwd=main)
    with subprocess.Popen([tmp_path / "slow", "a", "late"], cwd=main / "apart", process_group=0) as slow:
        try:
            eventually((tmp_path / "stalled").exists)
            # With a pipe on either side, the mount would ask about its siblings too.
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            subprocess.run(["cp", "b", "early"], cwd=main, process_group=0, check=True, timeout=30, **quiet)
            assert slow.poll() is None
        finally:
            (tmp_path / "gate").touch()
    for output, read in (("apart/late", "apart/a"), ("early", "b")):
        answer = mount.call("provenance", f"hr/@main/{output}")
        assert [(one["path"], one["via"]) for one in answer["inputs"]] == [(read, "process")]
        assert [reason["code"] for reason in answer["reasons"]] == ["uncommitted_input"]
