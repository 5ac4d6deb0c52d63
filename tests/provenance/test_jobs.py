"""Jobs side by side never mix, and a job's relatives count for it."""

import itertools
import os
import shlex
import signal
import subprocess

import pexpect
import pytest

from tests.support.commands import BIN, environment, lakefuse
from tests.support.mounts import eventually
from tests.support.programs import unavailable
from tests.support.provenance import paused


class Terminal:
    def __init__(self, directory, shell):
        self._numbers = itertools.count()
        self.child = pexpect.spawn(
            shell,
            cwd=str(directory),
            env=environment(PS1="", TERM="dumb", HISTFILE=""),
            echo=False,
            timeout=60,
        )
        self.child.delaybeforesend = None
        self.child.delayafterclose = 0.01

    def type(self, *lines):
        for line in lines:
            number = next(self._numbers)
            self.child.sendline(f"{line}\necho done-$(({number}))")
            self.child.expect(f"done-{number}\r")


@pytest.fixture(params=["bash --norc --noprofile", "dash -i"], ids=["bash", "dash"])
def terminal(request, job_repo):
    opened = Terminal(job_repo.main, request.param)
    yield opened
    opened.child.close(force=True)


@pytest.mark.slow
def test_commands_typed_one_after_another(job_repo, terminal):
    terminal.type(
        "cat d",
        "cat a > one",
        "cat b c | sort > two",
        "sort < c > three",
        "cp d four",
        "echo typed > five",
        "grep absent b > six",
        "for name in a b; do cat $name; done > seven",
        "cat a >> five",
    )
    found = {
        name: set(job_repo.inputs(name)) for name in ("one", "two", "three", "four", "five", "six", "seven")
    }
    assert found == {
        "one": {"a"},
        "two": {"b", "c"},
        "three": {"c"},
        "four": {"d"},
        "five": {"a"},
        "six": {"b"},
        "seven": {"a", "b"},
    }
    assert [run["command"] for run in job_repo.provenance("one")["runs"]] == [["cat", "a"]]
    assert [run["command"] for run in job_repo.provenance("two")["runs"]] == [["sort"]]


@pytest.mark.slow
def test_a_typed_pipeline_whose_stages_take_groups_of_their_own(job_repo, terminal):
    terminal.type(
        "cat a | timeout 5 tee one",
        "cat b | timeout 5 sort | timeout 5 tee two",
        "timeout 5 cat c | setsid -w tee three",
        "cat d | sort | uniq | setsid -w sh -c 'sleep 1.2; cat > four'",
        "cat a | timeout 9 sh -c 'cat b > /dev/null; sleep 1.6; cat > five'",
    )
    found = {name: set(job_repo.inputs(name)) for name in ("one", "two", "three", "four", "five")}
    assert found == {"one": {"a"}, "two": {"b"}, "three": {"c"}, "four": {"d"}, "five": {"a", "b"}}


def test_background_jobs_of_one_terminal(job_repo, terminal, tmp_path):
    gate = tmp_path / "gate"
    waiting = f"until [ -e {gate} ]; do sleep 0.02; done"
    terminal.type(
        f"sh -c 'cat a; touch {tmp_path}/a; {waiting}; echo > one' &",
        f"sh -c 'cat b; touch {tmp_path}/b; {waiting}; echo > two' &",
    )
    eventually(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists())
    terminal.type("cat c > three", f"touch {gate}", "wait")
    assert [set(job_repo.inputs(name)) for name in ("one", "two", "three")] == [{"a"}, {"b"}, {"c"}]


@pytest.mark.slow
def test_a_typed_pipeline_can_be_run_again(job_repo, terminal):
    terminal.type("cat b a | sort > out")
    [run] = job_repo.provenance("out")["runs"]
    assert run["job_command"] == f"cat b a | sort > {shlex.quote(str(job_repo.main / 'out'))}"
    terminal.type("echo changed > a")
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        unavailable("this user cannot have a mount namespace")
    assert "are identical" in lakefuse("rerun", job_repo.main / "out", "--yes").stdout
    assert "typed at a prompt" in lakefuse("rerun", job_repo.main / "a", "--yes", check=False).stderr


def test_jobs_that_one_parent_starts_in_groups_of_their_own(job_repo):
    jobs = {
        name: subprocess.Popen(
            ["sh", "-c", f"cat {name}; read go; echo > out-{name}"],
            cwd=job_repo.main, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0,
        )
        for name in "abcd"
    }  # fmt: skip
    for job in jobs.values():
        job.stdout.readline()
    for job in jobs.values():
        job.communicate(b"\n", timeout=60)
    assert {name: set(job_repo.inputs(f"out-{name}")) for name in jobs} == {name: {name} for name in jobs}


def test_jobs_that_share_a_log_do_not_meet(job_repo):
    job_repo.sh("(timeout 5 cp a one; timeout 5 cp b two) | cat")
    assert (job_repo.inputs("one"), job_repo.inputs("two")) == ({"a": "process"}, {"b": "process"})


def test_a_script_is_one_job(job_repo):
    job_repo.sh("cp a one; cp b two; true")
    assert job_repo.inputs("one") == {"a": "process"}
    assert job_repo.inputs("two") == {"a": "job", "b": "process"}


@pytest.mark.slow
def test_a_parent_knows_what_its_ended_jobs_read(job_repo):
    job_repo.sh("text=$(timeout 5 cat a); sleep 1.6; echo $text > out")
    assert job_repo.inputs("out") == {"a": "job"}


@pytest.mark.slow
def test_run_separates_the_steps_of_a_script(job_repo):
    job_repo.sh("""
        cat d > /dev/null
        lakefuse run -- cp a one
        lakefuse run -- sh -c 'setsid -w cat b > /dev/null; setsid -w cp c two'
        lakefuse run -- cat c > three
        lakefuse run -- sort < b > four
    """)
    assert job_repo.inputs("one") == {"a": "process"}
    assert job_repo.inputs("two") == {"b": "job", "c": "process"}
    assert job_repo.inputs("three") == {"c": "process"}
    assert job_repo.inputs("four") == {"b": "process"}


@pytest.mark.slow
def test_what_a_step_prints_is_not_lost_to_its_script(job_repo):
    job_repo.sh("lakefuse run -- cat a | sort > one")
    job_repo.sh("cat b | lakefuse run -- tee two")
    assert job_repo.inputs("one").keys() == {"a"}
    assert job_repo.inputs("two").keys() == {"b"}


@pytest.mark.slow
def test_run_ends_as_its_command_does():
    assert lakefuse("run", "--", "sh", "-c", "echo $0; exit 3", "--json", check=False).stdout == "--json\n"
    told = lakefuse("run", "--json", "--", "sh", "-c", "exit 3", check=False)
    assert (told.returncode, told.stdout) == (3, '{"exit_code": 3}\n')
    missing = lakefuse("run", "--", "no-such-program", check=False)
    assert (missing.returncode, "no-such-program" in missing.stderr) == (127, True)
    with subprocess.Popen(
        [BIN / "lakefuse", "run", "sh", "-c", "echo; exec sleep 60"], stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        os.kill(job.pid, signal.SIGTERM)
    assert job.returncode == -signal.SIGTERM


def test_what_a_terminal_has_read_into_its_variables_counts(job_repo, terminal):
    terminal.type("read -r x < a", "y=$(cat b)", "echo $x $y > one", "sh -c 'echo $0 > two' $x")
    assert job_repo.inputs("one").keys() == job_repo.inputs("two").keys() == {"a", "b"}


@pytest.mark.slow
def test_typed_groups_and_process_substitution(job_repo):
    terminal = Terminal(job_repo.main, "bash --norc --noprofile")
    try:
        terminal.type(
            "paste <(cat a) <(sort b) > one",
            "{ cat c; cat d; } > two",
            "(cat a; cat c) | tee >(cat > three) > /dev/null; wait $!",
            "python -c \"open('four', 'w').write(open('d').read())\"",
            "lakefuse run -- sort < b > five",
            "time cat a | xargs echo > six",
            "tee >(cat > seven) < c > /dev/null; wait $!",
            "sort < <(cat d) > eight",
            'mapfile lines < <(cat b); echo "${lines[@]}" > nine',
        )
    finally:
        terminal.child.close(force=True)
    eventually(lambda: job_repo.text("three") == "a\nc\n")
    found = [set(job_repo.inputs(name)) for name in ("one", "two", "three", "four", "five", "six")]
    assert found == [{"a", "b"}, {"c", "d"}, {"a", "c"}, {"d"}, {"b"}, {"a"}]
    assert [set(job_repo.inputs(name)) for name in ("seven", "eight", "nine")] == [{"c"}, {"d"}, {"b"}]


def test_run_does_not_split_a_pipelines_job(job_repo):
    job_repo.sh("cat a > /dev/null; lakefuse run -- cp b out", env={"LAKEFUSE_OUT": str(job_repo.main)})
    assert job_repo.inputs("out").keys() == {"a", "b"}


def test_a_reader_that_follows_a_growing_file(job_repo):
    job_repo.sh("echo first > log")
    job_repo.commit("main")
    with paused("exec 3< log; echo; read go; cat <&3 > out", job_repo.main) as follower:
        job_repo.sh("cat a >> log")
        follower.communicate(b"\n")
    commit = job_repo.commit("main")
    assert job_repo.text("out") == "first\na\n"
    assert ("log", commit) in {(one["path"], one["commit"]) for one in job_repo.provenance("out")["inputs"]}


def test_a_reader_that_follows_a_file_whose_writer_outlasts_a_commit(job_repo):
    with paused(
        "exec 3> log; echo first >&3; echo; read go; cat a >&3; echo; read end", job_repo.main
    ) as writer:
        job_repo.commit("main")
        with paused("exec 3< log; echo; read go; cat <&3 > out", job_repo.main) as follower:
            writer.stdin.write(b"\n")
            writer.stdin.flush()
            writer.stdout.readline()
            follower.communicate(b"\n")
        commit = job_repo.commit("main")
    assert job_repo.text("out") == "first\na\n"
    assert ("log", commit) in {(one["path"], one["commit"]) for one in job_repo.provenance("out")["inputs"]}


@pytest.mark.parametrize("again", ["", "os.fork() and os._exit(0)"], ids=["forked once", "forked twice"])
def test_a_fork_that_leaves_its_group_and_outlives_its_parent(job_repo, again):
    job_repo.python(f"""
import os, time
text, first = open('a').read(), os.getpid()
if not os.fork():
    os.setsid()
    {again}
    while os.path.exists(f'/proc/{{first}}/fd/0'):
        time.sleep(0.01)
    time.sleep(0.1)
    open('out', 'w').write(text)
""")
    assert job_repo.reasons("out") == {"unknown_process"}


def test_a_chain_of_jobs_whose_middle_stage_came_and_went_unseen(job_repo):
    pipe, stages = subprocess.DEVNULL, []
    for command in (["cat", "a"], ["sort"], ["tee", "out"]):
        stages.append(
            subprocess.Popen(command, cwd=job_repo.main, stdin=pipe, stdout=subprocess.PIPE, process_group=0)
        )
        os.waitid(os.P_PID, stages[-1].pid, os.WEXITED | os.WNOWAIT)
        pipe = stages[-1].stdout
    for stage in stages:
        stage.communicate()
    assert (job_repo.text("out"), job_repo.reasons("out")) == ("a\n", {"unknown_process"})

    job_repo.sh("cat a")
    job_repo.sh("tee fed", input="unrelated")
    assert job_repo.inputs("fed") == {}


def test_a_fork_that_leaves_its_group_while_its_parent_waits(job_repo):
    job_repo.python("""
import os
text = open('a').read()
if os.fork():
    os.wait()
else:
    os.setsid()
    open('out', 'w').write(text)
""")
    assert job_repo.inputs("out") == {"a": "job"}
