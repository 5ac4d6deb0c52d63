"""No input that a job read through the mount is missing."""

import json
import os
import pwd
import socket

import pytest

from tests.support.provenance import Lab


def test_a_plain_command_is_recorded_while_staged_and_once_committed(lab):
    lab.sh("exec sort b a -o out")
    assert lab.provenance("out")["commit"] is None
    assert lab.inputs("out") == {"a": "process", "b": "process"}

    commit = lab.commit("main")
    answer = json.loads(os.getxattr(lab.main / "out", "user.lakefuse.provenance.json"))
    assert (answer["path"], answer["commit"], answer["complete"]) == ("out", commit, True)
    assert {(one["repo"], one["commit"], one["path"], one["content_id"]) for one in answer["inputs"]} == {
        (lab.name, lab.first, name, os.getxattr(lab.main / name, "user.lakefuse.content_id").decode())
        for name in "ab"
    }
    [run] = answer["runs"]
    assert run["command"] == ["sort", "b", "a", "-o", "out"]
    assert (run["user"], run["host"]) == (pwd.getpwuid(os.getuid()).pw_name, socket.gethostname())
    assert run["directory"] == str(lab.main)
    assert run["started"] <= run["ended"] <= lab.blame("main", "out")["time"][:19] + "Z"
    plain = os.getxattr(lab.main / "out", "user.lakefuse.provenance").decode()
    assert "sort b a -o out" in plain
    assert f"{lab.name}/@{lab.first[:12]}/a" in plain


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
def test_shell_forms(lab, script, expected):
    lab.sh(script)
    found = lab.inputs("out")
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
def test_threads_pools_subprocesses_and_mmap(lab, reading, via):
    lab.python(f"""
import os
from concurrent.futures import ThreadPoolExecutor
from mmap import PROT_READ, mmap
from multiprocessing import get_context
from pathlib import Path
from subprocess import check_output
files = [Path('a'), Path('b')]
Path('out').write_text(''.join({reading}))
""")
    assert lab.text("out") == "a\nb\n"
    assert lab.inputs("out") == {"a": via, "b": via}


def test_workers_that_write_know_what_their_parent_read(lab):
    lab.python("""
from multiprocessing import get_context
from pathlib import Path
text = Path('a').read_text()
get_context('fork').Pool(2).starmap(Path.write_text, [(Path('one'), text), (Path('two'), text)])
""")
    assert lab.inputs("one") == lab.inputs("two") == {"a": "job"}


def test_a_write_through_mmap_counts_reads_up_to_it(lab):
    lab.python("""
import mmap
with open('out', 'w+b') as file:
    file.truncate(2)
    mapped = mmap.mmap(file.fileno(), 2)
mapped[:] = open('a', 'rb').read()
mapped.close()
""")
    assert lab.text("out") == "a\n"
    assert lab.inputs("out") == {"a": "process"}


def test_reads_served_by_the_page_cache(lab):
    for name in ("one", "two", "three"):
        lab.sh(f"exec cp a {name}")
        assert lab.inputs(name) == {"a": "process"}


@pytest.mark.parametrize(
    "script",
    [
        "exec sed -i s/a/z/ a",
        "exec sort a -o a",
        """exec python -c 'f = open("a", "r+"); text = f.read(); f.seek(0); f.write(text.upper() * 2)'""",
    ],
)
def test_a_file_that_is_read_and_rewritten_names_its_earlier_version(lab, script):
    lab.sh(script)
    lab.commit("main", allow_empty=True)
    answer = lab.provenance("a", recursive=True)
    assert [(one["path"], one["commit"]) for one in answer["inputs"]] == [("a", lab.first)]
    assert answer["complete"]


def test_rename_chmod_and_touch_keep_the_record(lab):
    lab.sh("cat a > .tmp; mv .tmp out")
    lab.sh("cat b > /dev/null; mkdir dir; mv out dir/out; chmod 600 dir/out; touch dir/out")
    assert lab.inputs("dir/out").keys() == {"a"}
    lab.commit("main")
    lab.sh("cat c > /dev/null; mv dir moved; touch moved/out")
    assert lab.inputs("moved/out").keys() == {"a"}
    lab.commit("main")
    assert lab.inputs("moved/out").keys() == {"a"}


def test_appending_adds_to_the_record_and_truncating_starts_anew(lab):
    lab.sh("cat a > out")
    lab.sh("cat b >> out")
    lab.commit("main")
    lab.sh("cat c >> out")
    assert lab.inputs("out").keys() == {"a", "b", "c"}
    lab.commit("main")
    assert lab.inputs("out").keys() == {"a", "b", "c"}
    assert len(lab.provenance("out")["runs"]) == 3
    lab.sh("cat d > out")
    assert lab.inputs("out").keys() == {"d"}


def test_a_log_that_many_jobs_append_to_keeps_them_all(lab):
    lab.sh("cat a > log")
    for _ in range(20):
        lab.sh("cat b >> log")
    lab.commit("main")
    assert lab.inputs("log").keys() == {"a", "b"}
    assert len(lab.provenance("log")["runs"]) == 21


def test_an_intermediate_that_was_never_committed_passes_its_inputs_on(lab):
    lab.sh("cat a b > first")
    lab.sh("cat first c > second; rm first")
    lab.sh("cat second > out; rm second")
    lab.commit("main")
    found = {one["path"]: one["commit"] for one in lab.provenance("out")["inputs"]}
    assert found == {"first": None, "second": None, "a": lab.first, "b": lab.first, "c": lab.first}
    assert lab.reasons("out") == {"uncommitted_input"}
    assert lab.impact("a").keys() == {"out"}


def test_a_staged_input_is_named_by_the_commit_that_takes_it(lab):
    lab.sh("echo 1 > early; echo 2 > together")
    lab.sh("cat early together > out")
    assert lab.reasons("out") == {"uncommitted_input"}
    early = lab.mount.call("commit", f"{lab.name}/@main/early", message="Early")["commit"]
    together = lab.commit("main")
    answer = lab.provenance("out")
    assert {one["path"]: one["commit"] for one in answer["inputs"]} == {"early": early, "together": together}
    assert answer["complete"]


def test_an_input_that_changed_before_its_commit_is_not_passed_off_as_committed(lab):
    lab.sh("echo 1 > in")
    lab.sh("cat in > out")
    lab.sh("echo 2 > in")
    lab.commit("main")
    assert [(one["path"], one["commit"]) for one in lab.provenance("out")["inputs"]] == [("in", None)]
    assert lab.reasons("out") == {"uncommitted_input"}


def test_an_input_under_a_staged_rename_is_named_where_its_commit_has_it(lab):
    lab.sh("mkdir dir; echo 1 > dir/x")
    holder = lab.commit("main")
    lab.sh("mv dir other; mv a renamed")
    lab.sh("cat other/x renamed > out")
    lab.commit("main")
    assert {one["path"]: one["commit"] for one in lab.provenance("out")["inputs"]} == {
        "dir/x": holder,
        "a": holder,
    }


def test_inputs_from_other_repos_tags_and_old_commits(lab):
    other = Lab(lab.mount)
    other.act("main", "tag", "v1")
    other.sh("echo new > a")
    second = other.commit("main")
    lab.sh(f"cat {other}/@main/a {other}/@v1/a {other}/@main~1/b > out")
    lab.commit("main")
    assert {(one["repo"], one["commit"], one["path"]) for one in lab.provenance("out")["inputs"]} == {
        (other.name, second, "a"),
        (other.name, other.first, "a"),
        (other.name, other.first, "b"),
    }


def test_a_program_that_lies_in_the_lake_is_an_input(lab):
    lab.sh("printf '#!/bin/sh\\ncat a > out\\n' > make.sh; chmod +x make.sh")
    lab.commit("main")
    lab.sh("exec ./make.sh")
    assert lab.inputs("out").keys() == {"make.sh", "a"}


def test_names_that_are_not_text(lab):
    lab.sh(r"echo 1 > $'in\xff\e[2J'")
    lab.commit("main")
    lab.sh("exec cp in* out")
    assert lab.inputs("out") == {"in\0ff\x1b[2J": "process"}
    assert b"\x1b" not in os.getxattr(lab.main / "out", "user.lakefuse.provenance")
