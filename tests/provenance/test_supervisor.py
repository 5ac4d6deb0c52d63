import os
import signal
import subprocess

from lakefuse.provenance.recording import supervisor


def start(script, **options):
    return subprocess.Popen(
        supervisor.command(["sh", "-c", script]), stdout=subprocess.PIPE, text=True, **options
    )


def test_streams_and_exit_status_pass_through():
    job = start("cat; exit 7", stdin=subprocess.PIPE)
    assert job.communicate("hello")[0] == "hello"
    assert job.returncode == 7


def test_a_signal_reaches_the_command_and_ends_the_job_the_same_way():
    with start("echo ready; exec sleep 60") as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait() == -signal.SIGTERM


def test_a_missing_program_is_reported_as_a_shell_does():
    done = subprocess.run(supervisor.command(["no-such-program"]), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        127,
        "error: cannot run no-such-program: No such file or directory\n",
    )


def test_an_orphan_stays_a_descendant_without_holding_up_the_job():
    job = start("setsid sleep 60 >/dev/null & echo $! $PPID")
    orphan, adopter = map(int, job.communicate()[0].split())
    try:
        with open(f"/proc/{orphan}/stat") as stat:
            assert int(stat.read().rpartition(") ")[2].split()[1]) == adopter
    finally:
        os.kill(orphan, signal.SIGKILL)
