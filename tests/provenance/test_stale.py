"""What `stale` lists, and that `impact` and `provenance` agree with it."""

import json
import os
import shlex

import pytest

from lakefuse.provenance.queries.stale_answers import ChangedInput, Stale, StaleOutput, show_stale
from tests.format.test_released import ARCHIVES, unpack
from tests.provenance.test_jobs import Terminal
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import Mount
from tests.support.programs import require
from tests.support.provenance import JobRepo

pytestmark = pytest.mark.slow


def because(repo, path, ref="main"):
    [output] = repo.mount.call("stale", f"{repo.name}/@{ref}/{path}")["outputs"]
    return {one["path"]: one["change"] for one in output["because"]}


@pytest.mark.parametrize("commits", ["", "before", "before and after"])
def test_a_change_makes_stale_what_lies_downstream_and_nothing_else(job_repo, commits):
    for script in ("echo 1 > in", "sort in > one", "cat one b > two", "cat b > apart"):
        job_repo.sh(script)
    if "before" in commits:
        job_repo.commit("main")
    assert job_repo.stale() == {}
    job_repo.sh("echo 2 > in")
    if "after" in commits:
        job_repo.commit("main")
    assert job_repo.stale() == {"one": "stale", "two": "stale"}
    assert (because(job_repo, "one"), because(job_repo, "two")) == ({"in": "modified"}, {"one": "stale"})
    assert job_repo.impact("b") == {"two": True, "apart": False}
    assert [job_repo.provenance(name)["state"] for name in ("one", "two", "apart")] == [
        "stale",
        "stale",
        None,
    ]
    job_repo.sh("echo 1 > in")
    assert job_repo.stale() == {}


def test_every_spelling_gives_the_same_answer(job_repo):
    job_repo.sh("cat a > out")
    assert lakefuse("stale", job_repo.main, "--check").stdout == "nothing is stale\n"
    job_repo.sh("echo 2 > a")
    answer = lakefuse_json("stale", job_repo.main)
    [output] = answer["outputs"]
    assert (output["path"], output["state"]) == ("out", "stale")
    assert output["because"] == [{"repo": job_repo.name, "path": "a", "change": "modified"}]
    assert json.loads(os.getxattr(job_repo.main / "out", "user.lakefuse.stale.json")) == answer
    checked = lakefuse("stale", job_repo.main, "--check", check=False)
    assert (checked.returncode, checked.stdout) == (1, "stale  out\n         a has changed\n")
    assert (job_repo.main / ".lakefuse/stale").read_text() == checked.stdout
    assert "there is no absent" in lakefuse("stale", job_repo.main / "absent", check=False).stderr


@pytest.mark.parametrize(
    ("step", "change", "expected"),
    [
        ("cat in/* > out", "echo 3 > in/z", {"in/z": "added"}),
        ("exec dash -c 'cat in/* > out; true'", "echo 3 > in/z", {"in/z": "added"}),
        ("cat in/* | sort | uniq > out", "echo 3 > in/z", {"in/z": "added"}),
        ("cat a | cut -c1 > out", "echo 2 > a", {"a": "modified"}),
        ("find in > out", "mv in/x in/z", {"in/x": "removed", "in/z": "added"}),
        ("find in > out", "echo 3 > in/x", None),
        ("ls > listed; mv listed out; cp a later", "true", None),
        ("sort latest > out", "ln -sfn b latest", {"latest": "modified"}),
        ("sort < latest > out; true", "ln -sfn b latest", {"latest": "modified"}),
        ("cat in/x > out", "mv in moved; ln -s moved in", None),
        ("cat a | sort | uniq | tee out", "echo 2 > a", {"a": "modified"}),
        ("x=$(cat a); sh -c 'echo $0 > out' $x; true", "echo 2 > a", {"a": "modified"}),
        ("paste <(cat a) <(cat b) > out", "rm a", {"a": "removed"}),
        ("cat a > tmp; sort tmp > out; rm tmp", "echo 2 > a", {"a": "modified"}),
        ("cat a > tmp; sort tmp > out; cat b > tmp", "true", None),
        ("gzip a; mv a.gz out", "true", None),
        (
            "python -c \"t = open('a').read(); open('out', 'w').write(t); open('a', 'a').write(t)\"",
            "true",
            None,
        ),
        ("python -c \"import json; open('out', 'w').write(open('a').read())\"", "touch new", None),
        (
            "python -c \"import glob; print(glob.glob('*'), file=open('out', 'w'))\"",
            "touch z",
            {"z": "added"},
        ),
    ],
)
def test_what_counts_as_an_input(job_repo, step, change, expected):
    job_repo.sh("mkdir in; echo 1 > in/x; echo 2 > in/y; ln -s a latest")
    job_repo.commit("main")
    job_repo.sh(step)
    assert "out" not in job_repo.stale()
    job_repo.commit("main")
    job_repo.sh(change)
    assert job_repo.stale().get("out") == (expected and "stale")
    if expected:
        assert because(job_repo, "out") == expected


@pytest.mark.parametrize(
    "script",
    [
        "cp a one; cp b two; true",
        "cat a | sort > one; cat b | sort > two",
        "exec dash -c 'sort < a > one; sort < b > two; true'",
        "exec dash -c 'cat a* > one; cat b > two; true'",
    ],
)
def test_another_step_of_a_script_gives_only_maybe(job_repo, script):
    job_repo.sh(script)
    job_repo.sh("cat two > three")
    job_repo.commit("main")
    job_repo.sh("echo 2 > a")
    assert job_repo.stale() == {"one": "stale", "two": "maybe"}
    assert job_repo.impact("a") == {"one": True, "two": False, "three": False}
    assert not any(one["stale"] for one in job_repo.provenance("two")["inputs"])


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_it_says_why_a_file_that_a_script_wrote_itself_is_stale(job_repo, shell):
    script = "cp a one; echo done > note; sh -c 'echo done > apart'; cat a | sort > piped; true"
    job_repo.sh(f"exec {shell} -c {shlex.quote(script)}")
    job_repo.sh("echo 2 > a")
    assert lakefuse("stale", job_repo.main).stdout.splitlines() == [
        "stale  note",
        "         a has changed, and the script that wrote this had run a command that read it",
        "stale  one",
        "stale  piped",
        "         both of these: a has changed",
        "maybe  apart",
        "         a has changed, but may not have gone into it",
    ]


@pytest.mark.parametrize("shell", ["/bin/sh", "/bin/bash", "/usr/bin/env bash"])
def test_a_script_that_is_run_by_its_own_name(job_repo, shell):
    lines = f"#!{shell}", "cat a* | sort | uniq -c > one", "sort < c > two", "cat b > three"
    job_repo.sh(f"printf '%s\\n' {shlex.join(lines)} > build.sh; chmod +x build.sh")
    job_repo.sh("./build.sh")
    job_repo.sh("echo 2 > a; echo 2 > c")
    assert job_repo.stale() == {"one": "stale", "two": "stale", "three": "maybe"}


def test_make(job_repo):
    require("make")
    job_repo.sh(
        r"printf 'all: one two\none: a\n\tcat a > one\ntwo: b\n\tsort b > t && mv t two\n' > Makefile"
    )
    job_repo.sh("make")
    job_repo.commit("main")
    job_repo.sh("touch README; echo 2 > a")
    assert job_repo.stale() == {"one": "stale", "two": "maybe"}
    job_repo.sh("make")
    assert job_repo.stale() == {"two": "maybe"}
    job_repo.sh("echo >> Makefile")
    assert job_repo.stale() == {"one": "stale", "two": "stale"}


def test_a_script_that_edits_its_settings_between_two_runs(job_repo):
    job_repo.sh("cat a b > first; sed -i s/a/z/ a; cat a b > second; true")
    job_repo.commit("main")
    assert job_repo.stale() == {"first": "stale"}
    job_repo.sh("echo 2 > b")
    assert job_repo.stale() == {"first": "stale", "second": "stale", "a": "maybe"}


def test_an_edited_output_still_depends_on_what_made_it(job_repo):
    job_repo.sh("cat a > out")
    job_repo.commit("main")
    job_repo.sh("sed -i s/a/z/ out")
    assert job_repo.stale() == {}
    job_repo.sh("echo 2 > a")
    assert because(job_repo, "out") == {"a": "modified"}


def test_mending_data_after_looking_at_its_report_makes_no_cycle(job_repo):
    job_repo.sh("cat a > report")
    job_repo.python("open('report').read(); text = open('a').read(); open('a', 'w').write(text * 2)")
    assert job_repo.stale() == {"report": "stale"}
    job_repo.sh("cat a > report")
    assert job_repo.stale() == {}


def test_a_module_counts_though_python_reads_only_its_cache(job_repo):
    job_repo.sh("echo 'X = 1' > helper.py; echo 'import helper; print(helper.X)' > step.py")
    for name in ("one", "two"):
        job_repo.sh(f"python step.py > {name}", env={"PYTHONDONTWRITEBYTECODE": ""})
    assert (job_repo.main / "__pycache__").exists()
    assert job_repo.stale() == {}
    job_repo.sh("echo 'X = 22' > helper.py")
    assert job_repo.stale() == {"one": "stale", "two": "stale"}


def test_a_script_outside_the_lake(job_repo, tmp_path):
    (script := tmp_path / "step.sh").write_text("sleep 0.05; cat a > out; sleep 0.05\n")
    job_repo.sh(f"sleep 0.05; sh {script}; true")
    job_repo.commit("main")
    assert job_repo.stale() == {}
    script.write_text("cat b > out\n")
    assert because(job_repo, "out") == {str(script): "modified"}


def test_each_read_is_judged_where_it_was_made(job_repo):
    other = JobRepo(job_repo.mount)
    other.act("main", "tag", "v1")
    job_repo.sh("cat a > own")
    job_repo.sh(f"cat {other.main}/a > follows")
    job_repo.sh(f"cat {other}/@v1/a {other}/@{other.first}/a > pinned")
    job_repo.commit("main")
    (job_repo / "@fix").mkdir()
    job_repo.sh("echo 2 > a", ref="fix")
    assert (job_repo.stale(), job_repo.stale(ref="fix")) == ({}, {"own": "stale"})
    other.sh("echo 2 > a")
    assert job_repo.stale() == {"follows": "stale"}


def test_a_new_record_for_the_same_bytes_is_committed_once_and_merged(job_repo):
    job_repo.sh("head -c1 a > out")
    job_repo.sh("cat out > later")
    job_repo.commit("main")
    (job_repo / "@fix").mkdir()
    job_repo.sh("echo another > a", ref="fix")
    changed = job_repo.commit("fix")
    job_repo.sh("head -c1 a > out", ref="fix")
    renewed = job_repo.commit("fix", if_changed=True)
    assert renewed != changed
    assert lakefuse_json("diff", job_repo / f"@{changed}", job_repo / "@fix")["changes"] == []
    assert job_repo.blame("fix", "out") == job_repo.blame("main", "out")
    job_repo.sh("head -c1 a > out", ref="fix")
    assert job_repo.commit("fix", if_changed=True) == renewed

    job_repo.sh("chmod +x out")
    job_repo.commit("main")
    job_repo.merge("fix")
    assert job_repo.stale() == {}
    lakefuse("stale", f"lakefuse://{job_repo.name}/@main", "--store", job_repo.mount.store, "--check")
    assert job_repo.mount.call("impact", f"{job_repo.name}/@main/a")["outputs"][0]["commit"] == renewed


def test_a_twin_of_a_deleted_input_feeds_nothing(job_repo):
    job_repo.sh("echo same > us; echo same > eu")
    job_repo.commit("main")
    job_repo.sh("cat us > out")
    job_repo.sh("rm us")
    job_repo.commit("main")
    assert (job_repo.impact("eu"), job_repo.impact("us")) == ({}, {"out": True})


def test_typed_patterns_count_and_completion_does_not(job_repo):
    job_repo.sh("mkdir in; echo 1 > in/first; echo 2 > in/second")
    terminal = Terminal(job_repo.main, "bash --norc --noprofile")
    try:
        terminal.type("cat in/* > all", "cat in/fi\t > one", "cat in/* | sort > piped", "cat in/second > two")
    finally:
        terminal.child.close(force=True)
    assert job_repo.text("one") == "1\n"
    job_repo.sh("echo 3 > in/third")
    assert job_repo.stale() == {"all": "stale", "piped": "stale"}


def test_a_notebook(job_repo, tmp_path):
    job_repo.python(
        """
import subprocess
from jupyter_client.manager import start_new_kernel
manager, kernel = start_new_kernel(kernel_name='python3', startup_timeout=100)
first, second = "open('one', 'w').write(open('a').read())", "open('two', 'w').write(open('b').read())"
try:
    for cell in (first, "!sh -c 'echo 2 > a'", first, second):
        assert kernel.execute_interactive(cell, timeout=60)['content']['status'] == 'ok'
finally:
    manager.shutdown_kernel(now=True)
""",
        env={name: str(tmp_path) for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR")},
    )
    assert job_repo.stale() == {}
    job_repo.sh("echo 3 > a")
    assert job_repo.stale() == {"one": "stale", "two": "maybe"}


def test_an_ignored_input_is_judged_where_it_lies(job_repo):
    job_repo.sh("echo 'local*' > .lakefuseignore; echo 1 > local.env; mkdir local; touch local/x")
    job_repo.sh("cat local.env local/* > out")
    job_repo.commit("main")
    (job_repo / "@other").mkdir()
    assert job_repo.stale() == job_repo.stale("other") == {}
    job_repo.sh("echo 2 > local.env")
    assert because(job_repo, "out") == {"local.env": "modified"}


def test_a_destination_is_no_input(job_repo, tmp_path):
    require("rsync")
    job_repo.python("import os; os.mkdir('table'); os.listdir('table'); open('table/0', 'w').write('0')")
    for name in ("one", "two"):
        (tmp_path / name).write_text(name)
        job_repo.sh(f"rsync -r --delete {tmp_path}/ copied")
    job_repo.sh("touch table/1 copied/three")
    assert job_repo.stale() == {}


def test_impact_and_provenance_know_of_listings_and_links(job_repo):
    job_repo.sh("mkdir img; touch img/x; ln -s a latest")
    job_repo.commit("main")
    job_repo.sh("find img > index")
    job_repo.sh("cat index latest > report")
    job_repo.commit("main")
    assert job_repo.impact("img") == {"index": False, "report": False}
    job_repo.sh("mv img/x img/y")
    assert job_repo.impact("img") == {"index": True, "report": True}
    assert job_repo.impact("latest") == {"report": True}
    lookups = job_repo.provenance("report", recursive=True)["lookups"]
    assert {(one["path"], one["kind"], one["stale"]) for one in lookups} == {
        ("img", "listing", True),
        ("latest", "symlink", False),
    }
    shown = lakefuse("provenance", job_repo.main / "index").stdout
    assert f"listed   {job_repo.name}: img  (has changed since)\nstate    stale" in shown


def test_records_of_the_first_release(tmp_path):
    mount = Mount(unpack(ARCHIVES[0], tmp_path), tmp_path / "store", (), {})
    try:
        repo = JobRepo(mount.start(), "hr")
        [read] = repo.provenance("sorted.txt")["inputs"]
        assert (repo.stale(), read["stale"]) == ({}, False)
        repo.sh("echo 9,z >> table.csv")
        assert because(repo, "sorted.txt") == {"table.csv": "modified"}
        assert repo.impact("table.csv")["sorted.txt"]
        assert repo.provenance("sorted.txt")["inputs"][0]["stale"]
    finally:
        mount.destroy()


def test_a_long_answer_is_folded_and_a_short_one_is_not():
    def shown(*counts):
        outputs = (
            StaleOutput(f"d{group}/{number}", "stale", (ChangedInput("r", f"in{group}", "modified"),), False)
            for group, count in enumerate(counts)
            for number in range(count)
        )
        return show_stale(Stale("r", tuple(outputs))).splitlines()

    assert shown(2000) == ["stale  d0/ (2,000 files)", "         in0 has changed"]
    assert len(shown(15, 1)) == 16 + 2
