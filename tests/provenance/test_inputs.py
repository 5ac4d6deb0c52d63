"""No input that a job read through the mount is missing."""

import json
import os
import pwd
import socket

import pytest

from tests.support.provenance import JobRepo


@pytest.mark.slow
def test_a_plain_command_is_recorded_while_staged_and_once_committed(job_repo):
    job_repo.sh("exec sort b a -o out")
    assert job_repo.provenance("out")["commit"] is None
    assert job_repo.inputs("out") == {"a": "process", "b": "process"}

    commit = job_repo.commit("main")
    answer = json.loads(os.getxattr(job_repo.main / "out", "user.lakefuse.provenance.json"))
    assert (answer["path"], answer["commit"], answer["complete"]) == ("out", commit, True)
    assert {(one["repo"], one["commit"], one["path"], one["content_id"]) for one in answer["inputs"]} == {
        (
            job_repo.name,
            job_repo.first,
            name,
            os.getxattr(job_repo.main / name, "user.lakefuse.content_id").decode(),
        )
        for name in "ab"
    }
    [run] = answer["runs"]
    assert run["command"] == ["sort", "b", "a", "-o", "out"]
    assert (run["user"], run["host"]) == (pwd.getpwuid(os.getuid()).pw_name, socket.gethostname())
    assert run["directory"] == str(job_repo.main)
    assert run["started"] <= run["ended"] <= job_repo.blame("main", "out")["time"][:19] + "Z"
    plain = os.getxattr(job_repo.main / "out", "user.lakefuse.provenance").decode()
    assert "sort b a -o out" in plain
    assert f"{job_repo.name}/@{job_repo.first[:12]}/a" in plain


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("cat a b | sort > out", {"a": "job", "b": "job"}),
        ("cat a > out; true", {"a": "process"}),
        ("sort < a > out; true", {"a": "process"}),
        ("exec dash -c 'sort < a > out; true'", {"a": "process"}),
        ("cp a out; true", {"a": "process"}),
        ("grep absent a > out || true", {"a": None}),
        ('x=$(cat a); echo "$x" > out', {"a": "job"}),
        ("paste <(cat a) <(cat b) > out", {"a": "job", "b": "job"}),
        ("(cat a; cat b) > out", {"a": None, "b": None}),
        ("while read -r line; do echo $line; done < a > out", {"a": "process"}),
        ("cat a | timeout 5 tee out", {"a": "job"}),
        ("timeout 5 cat a | timeout 5 sort | timeout 5 tee out", {"a": "job"}),
        ("timeout 5 cat a > out", {"a": "process"}),
        ("setsid -w cat a > /dev/null; echo 1 > out", {"a": "job"}),
        ("echo a b | xargs -P2 -n1 cat > out", {"a": None, "b": None}),
        ("ln -s a link; cat link > out; true", {"a": "process"}),
        ("ls -l > /dev/null; stat a > out", {}),
        ("cat a > out; cat b > /dev/null", {"a": "process"}),
    ],
)
@pytest.mark.slow
def test_shell_forms(job_repo, script, expected):
    job_repo.sh(script)
    found = job_repo.inputs("out")
    assert found.keys() == expected.keys()
    assert {path: found[path] for path, via in expected.items() if via} == {
        path: via for path, via in expected.items() if via
    }


@pytest.mark.parametrize(
    ("reading", "via"),
    [
        ("list(ThreadPoolExecutor(2).map(Path.read_text, files))", "process"),
        ("get_context('fork').Pool(2).map(Path.read_text, files)", "job"),
        ("get_context('spawn').Pool(2).map(Path.read_text, files)", "job"),
        ("get_context('forkserver').Pool(2).map(Path.read_text, files)", "job"),
        ("[check_output(['cat', *files], text=True, start_new_session=True)]", "job"),
        ("[mmap(os.open(f, os.O_RDONLY), 0, prot=PROT_READ)[:].decode() for f in files]", "process"),
    ],
)
@pytest.mark.slow
def test_threads_pools_subprocesses_and_mmap(job_repo, reading, via):
    job_repo.python(f"""
import os
from concurrent.futures import ThreadPoolExecutor
from mmap import PROT_READ, mmap
from multiprocessing import get_context
from pathlib import Path
from subprocess import check_output
files = [Path('a'), Path('b')]
Path('out').write_text(''.join({reading}))
""")
    assert job_repo.text("out") == "a\nb\n"
    assert job_repo.inputs("out") == {"a": via, "b": via}


def test_workers_that_write_know_what_their_parent_read(job_repo):
    job_repo.python("""
from multiprocessing import get_context
from pathlib import Path
text = Path('a').read_text()
get_context('fork').Pool(2).starmap(Path.write_text, [(Path('one'), text), (Path('two'), text)])
""")
    assert job_repo.inputs("one") == job_repo.inputs("two") == {"a": "job"}


def test_a_write_through_mmap_counts_reads_up_to_it(job_repo):
    job_repo.python("""
import mmap
with open('out', 'w+b') as file:
    file.truncate(2)
    mapped = mmap.mmap(file.fileno(), 2)
mapped[:] = open('a', 'rb').read()
mapped.close()
""")
    assert job_repo.text("out") == "a\n"
    assert job_repo.inputs("out") == {"a": "process"}


def test_reads_served_by_the_page_cache(job_repo):
    for name in ("one", "two", "three"):
        job_repo.sh(f"exec cp a {name}")
        assert job_repo.inputs(name) == {"a": "process"}


@pytest.mark.parametrize(
    "script",
    [
        "exec sed -i s/a/z/ a",
        "exec sort a -o a",
        """exec python -c 'f = open("a", "r+"); text = f.read(); f.seek(0); f.write(text.upper() * 2)'""",
    ],
)
def test_a_file_that_is_read_and_rewritten_names_its_earlier_version(job_repo, script):
    job_repo.sh(script)
    job_repo.commit("main", allow_empty=True)
    answer = job_repo.provenance("a", recursive=True)
    assert [(one["path"], one["commit"]) for one in answer["inputs"]] == [("a", job_repo.first)]
    assert answer["complete"]


def test_rename_chmod_and_touch_keep_the_record(job_repo):
    job_repo.sh("cat a > .tmp; mv .tmp out")
    job_repo.sh("cat b > /dev/null; mkdir dir; mv out dir/out; chmod 600 dir/out; touch dir/out")
    assert job_repo.inputs("dir/out").keys() == {"a"}
    job_repo.commit("main")
    job_repo.sh("cat c > /dev/null; mv dir moved; touch moved/out")
    assert job_repo.inputs("moved/out").keys() == {"a"}
    job_repo.commit("main")
    assert job_repo.inputs("moved/out").keys() == {"a"}


def test_appending_adds_to_the_record_and_truncating_starts_anew(job_repo):
    job_repo.sh("cat a > out")
    job_repo.sh("cat b >> out")
    job_repo.commit("main")
    job_repo.sh("cat c >> out")
    assert job_repo.inputs("out").keys() == {"a", "b", "c"}
    job_repo.commit("main")
    assert job_repo.inputs("out").keys() == {"a", "b", "c"}
    assert len(job_repo.provenance("out")["runs"]) == 3
    job_repo.sh("cat d > out")
    assert job_repo.inputs("out").keys() == {"d"}


def test_a_log_that_many_jobs_append_to_keeps_them_all(job_repo):
    job_repo.sh("cat a > log")
    for _ in range(20):
        job_repo.sh("cat b >> log")
    job_repo.commit("main")
    assert job_repo.inputs("log").keys() == {"a", "b"}
    assert len(job_repo.provenance("log")["runs"]) == 21


def test_an_intermediate_that_was_never_committed_passes_its_inputs_on(job_repo):
    job_repo.sh("cat a b > first")
    job_repo.sh("cat first c > second; rm first")
    job_repo.sh("cat second > out; rm second")
    job_repo.commit("main")
    found = {one["path"]: one["commit"] for one in job_repo.provenance("out")["inputs"]}
    assert found == {
        "first": None,
        "second": None,
        "a": job_repo.first,
        "b": job_repo.first,
        "c": job_repo.first,
    }
    assert job_repo.reasons("out") == {"uncommitted_input"}
    assert job_repo.impact("a").keys() == {"out"}


def test_a_staged_input_is_named_by_the_commit_that_takes_it(job_repo):
    job_repo.sh("echo 1 > early; echo 2 > together")
    job_repo.sh("cat early together > out")
    assert job_repo.reasons("out") == {"uncommitted_input"}
    early = job_repo.mount.call("commit", f"{job_repo.name}/@main/early", message="Early")["commit"]
    together = job_repo.commit("main")
    answer = job_repo.provenance("out")
    assert {one["path"]: one["commit"] for one in answer["inputs"]} == {"early": early, "together": together}
    assert answer["complete"]


def test_an_input_that_changed_before_its_commit_is_not_passed_off_as_committed(job_repo):
    job_repo.sh("echo 1 > in")
    job_repo.sh("cat in > out")
    job_repo.sh("echo 2 > in")
    job_repo.commit("main")
    assert [(one["path"], one["commit"]) for one in job_repo.provenance("out")["inputs"]] == [("in", None)]
    assert job_repo.reasons("out") == {"uncommitted_input"}


def test_an_input_under_a_staged_rename_is_named_where_its_commit_has_it(job_repo):
    job_repo.sh("mkdir dir; echo 1 > dir/x")
    holder = job_repo.commit("main")
    job_repo.sh("mv dir other; mv a renamed")
    job_repo.sh("cat other/x renamed > out")
    job_repo.commit("main")
    assert {one["path"]: one["commit"] for one in job_repo.provenance("out")["inputs"]} == {
        "dir/x": holder,
        "a": holder,
    }


def test_inputs_from_other_repos_tags_and_old_commits(job_repo):
    other = JobRepo(job_repo.mount)
    other.act("main", "tag", "v1")
    other.sh("echo new > a")
    second = other.commit("main")
    job_repo.sh(f"cat {other}/@main/a {other}/@v1/a {other}/@main~1/b > out")
    job_repo.commit("main")
    assert {(one["repo"], one["commit"], one["path"]) for one in job_repo.provenance("out")["inputs"]} == {
        (other.name, second, "a"),
        (other.name, other.first, "a"),
        (other.name, other.first, "b"),
    }


def test_a_program_that_lies_in_the_lake_is_an_input(job_repo):
    job_repo.sh("printf '#!/bin/sh\\ncat a > out\\n' > make.sh; chmod +x make.sh")
    job_repo.commit("main")
    job_repo.sh("exec ./make.sh")
    assert job_repo.inputs("out").keys() == {"make.sh", "a"}


def test_names_that_are_not_text(job_repo):
    job_repo.sh(r"echo 1 > $'in\xff\e[2J'")
    job_repo.commit("main")
    job_repo.sh("exec cp in* out")
    assert job_repo.inputs("out") == {"in\0ff\x1b[2J": "process"}
    assert b"\x1b" not in os.getxattr(job_repo.main / "out", "user.lakefuse.provenance")
