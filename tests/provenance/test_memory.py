"""What is kept for a job goes when the job has ended, and what is kept for a file when it is committed."""

import gc
import os
import subprocess
from collections import Counter

import pytest

from lakefuse.caller import Caller
from lakefuse.history.events import Access
from lakefuse.lake import commits
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.lake.requests import CommitRequest
from lakefuse.provenance.recording.ledger import Ledger, ReadList
from lakefuse.provenance.recording.pipes import Pipe
from lakefuse.provenance.recording.process_tree import Job, Process
from lakefuse.provenance.recording.recorder import Recorder
from lakefuse.provenance.recording.runs import WritingProcess
from lakefuse.staging import posix


@pytest.fixture
def no_cycle_collection():
    """The daemon looks for cycles only rarely."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def alive():
    kinds = (Job, Process, ReadList, Pipe, WritingProcess)
    return Counter(type(one).__name__ for one in gc.get_objects() if type(one) in kinds)


@pytest.mark.slow
def test_ended_jobs_are_forgotten(tmp_path, no_cycle_collection):
    with Lake(Options(str(tmp_path / "store"), state=tmp_path / "state")) as lake:
        recorder = lake.watcher = Recorder(lake.store, lake.staging, b"/nowhere")
        branch = lake.branch(lake.store.create_repo("hr", "me", Access(0o755, 0, 0)), "main")
        ledger = Ledger(lake.staging.shared.database)
        before = alive()

        def use(name, flags, pid):
            recorder.before_request(pid)
            with branch.lock:
                node = branch.find(name) or posix.create(branch.root, name, 0o100644, 0, 0)
                recorder.released(recorder.opened(node, flags, bool(flags), pid, os.getuid()))
                branch.save()

        for number in range(20):
            script = "timeout 60 sh -c 'echo $$; exec cat' | cat"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(["sh", "-c", script], cwd="/", process_group=0, **pipes) as job:
                pid = int(job.stdout.readline())
                use(b"in", os.O_RDONLY, pid)
                use(b"out-%d" % number, os.O_WRONLY, pid)
        assert (alive() - before)["Job"] == 40

        for _ in range(3):
            recorder.tick()
        assert alive() == before
        recorder.sweep()
        recorder.sweep()
        assert len(list(ledger.scan(b""))) >= 40

        commits.commit(lake, branch, Caller.current(), CommitRequest(message="Add"))
        recorder.sweep()
        recorder.sweep()
        assert list(ledger.scan(b"")) == []
