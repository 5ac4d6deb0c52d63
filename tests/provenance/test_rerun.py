"""`lakefuse rerun`: the recorded command, on the recorded inputs, into a new branch."""

import json
import subprocess

import pytest

from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.programs import unavailable
from tests.support.provenance import Lab


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        unavailable("this user cannot have a mount namespace")


def rerun(path, *flags, **options):
    return lakefuse_json("rerun", path, "--yes", *flags, process_group=0, **options)


def refusal(path, *flags):
    answer = rerun(path, *flags, check=False)
    assert answer["ok"] is False
    return answer["error"], answer["message"]


def test_it_sees_the_recorded_inputs_after_they_have_changed(lab):
    other = Lab(lab.mount)
    lab.sh(f"mkdir parts; cat [ab] {other.main}/c | sort -r > parts/out")
    lab.commit("main")
    for repo in (lab, other):
        repo.sh("echo changed | tee a c; rm b")
        repo.commit("main")
    head = lab.head()

    answer = rerun(lab.main / "parts/out")
    assert (answer["identical"], answer["changes"]) == (True, [])
    assert lab.text("parts/out", answer["branch"]) == "c\nb\na\n"
    assert (lab.head(), lab.status(), lab.status(answer["branch"])) == (head, {}, {})
    assert lab.inputs("parts/out", answer["branch"]).keys() == {"a", "b", "c"}
    assert sorted(path.name for path in other.path.iterdir()) == ["@main", "history"]

    mended = rerun(lab.main / "parts/out", "--command", "mkdir parts; cat a b > parts/out; echo > new")
    assert mended["identical"] is False
    assert mended["changes"] == [
        {"path": "new", "change": "added"},
        {"path": "parts/out", "change": "modified"},
    ]
    assert lab.text("parts/out", mended["branch"]) == "a\nb\n"
    assert "a rerun made this" in refusal(lab / f"@{mended['branch']}/new")[1]


def test_an_output_that_differs_or_is_missing_is_reported(lab, tmp_path):
    lab.sh(f"date +%N > clock; cp a same; if mkdir {tmp_path}/once; then cp b once; fi")
    assert rerun(lab.main / "same")["changes"] == [
        {"path": "clock", "change": "modified"},
        {"path": "once", "change": "removed"},
    ]


def test_inputs_and_directories_that_were_staged_by_other_jobs(lab):
    lab.sh("mkdir in results; echo 1 > in/x; mv a in/y")
    lab.sh("exec sort in/* -o results/out")
    lab.sh("echo later > in/z")
    lab.commit("main")
    answer = rerun(lab.main / "results")
    assert answer["identical"]
    assert lab.text("results/out", answer["branch"]) == "1\na\n"


def test_a_job_that_rewrites_appends_and_has_temporary_files(lab):
    lab.sh("sed -i s/a/aa/ a; cat a b > tmp; cat tmp >> c; rm tmp")
    lab.commit("main")
    answer = rerun(lab.main)
    assert answer["identical"]
    assert lab.text("c", answer["branch"]) == "c\naa\nb\n"


def test_a_script_outside_the_lake_with_absolute_paths(lab, tmp_path):
    (lab / "@work").mkdir()
    (tmp_path / "report.py").write_text(
        f"print('noise'); open('{lab}/@work/out', 'w').write(open('{lab.main}/a').read())"
    )
    sh("exec python report.py", cwd=tmp_path)
    lab.commit("work")
    lab.merge("work")
    (lab / "@work").rmdir()
    assert rerun(lab.main / "out")["identical"]


def test_a_step_that_commits_acts_on_the_new_branch(lab):
    lab.sh("lakefuse run -- sh -c 'cat a > out; lakefuse commit -m Made'")
    head = lab.head()
    answer = rerun(lab.main / "out")
    assert answer["identical"]
    assert (lab.head(), lab.blame(answer["branch"], "out")["message"]) == (head, "Made")


def test_it_shows_the_command_and_asks(lab):
    lab.sh("exec cp a out")
    for reply in ("", "n\n"):
        declined = lakefuse("rerun", lab.main / "out", input=reply, check=False)
        assert (declined.returncode, "cp a out" in declined.stderr) == (1, True)
    assert sorted(path.name for path in lab.path.iterdir()) == ["@main", "history"]
    assert "are identical" in lakefuse("rerun", lab.main / "out", input="y\n").stdout


def test_a_failing_command_fails_the_rerun_and_cannot_write_to_inputs(lab):
    other = Lab(lab.mount)
    lab.sh(f"exec cp {other.main}/a out")
    assert refusal(lab.main / "out", "--command", f"echo > {other.main}/a")[0] == "rerun_failed"
    assert other.status() == {}


def test_it_says_why_it_cannot_replay(lab):
    lab.sh("exec sh -c 'cat a > secret' --password hunter2")
    lab.sh("echo 1 > tmp")
    lab.sh("cat tmp > lost; rm tmp")
    lab.commit("main")
    assert "redacted" in refusal(lab.main / "secret")[1]
    assert rerun(lab.main / "secret", "--command", "cp a secret")["identical"]
    assert "tmp had not been committed" in refusal(lab.main / "lost")[1]


def test_without_a_mount_namespace(lab):
    lab.sh("exec cp a out")
    script = f"""
        echo 0 > /proc/sys/user/max_mnt_namespaces
        lakefuse rerun {lab.main}/out --yes --json
    """
    # The limit belongs to a user namespace of the test's own.
    refused = sh(f"unshare -Ur sh -ec '{script}'", check=False)
    assert json.loads(refused.stdout)["error"] == "no_namespace"
    assert sorted(path.name for path in lab.path.iterdir()) == ["@main", "history"]


def test_a_command_that_ran_in_a_ref_which_it_did_not_read(lab):
    other = Lab(lab.mount)
    other.sh(f"exec cp {lab.main}/a {lab.main}/out")
    other.sh(f"mkdir staged; cd staged; lakefuse run -- cp {lab.main}/b {lab.main}/below")
    assert rerun(lab.main / "out")["identical"]
    assert rerun(lab.main / "below")["identical"]


def test_a_step_is_replayed_with_what_was_piped_into_it(lab):
    lab.sh("cat b a | lakefuse run -- sort -o out")
    assert lab.provenance("out")["runs"][0]["job_command"] == "cat b a | sort -o out"
    assert rerun(lab.main / "out")["identical"]


def test_a_script_that_reruns_its_own_output_does_not_do_so_for_ever(lab):
    assert "part of a rerun" in lab.sh("cp a out; lakefuse rerun out --yes", check=False).stderr
    assert sorted(path.name for path in lab.path.iterdir()) == ["@main", "@rerun-1", "history"]


def test_an_input_that_is_committed_after_its_output(lab):
    other = Lab(lab.mount)
    other.sh("cat a > late")
    other.sh("echo 1 > changed")
    lab.sh(f"exec cp {other.main}/late out")
    lab.sh(f"exec cp {other.main}/changed lost")
    lab.commit("main")
    assert lab.reasons("out") == {"uncommitted_input"}
    other.sh("echo 2 > changed")
    commit = other.commit("main")
    other.sh("rm late")
    other.commit("main")
    assert [(one["path"], one["commit"]) for one in lab.provenance("out")["inputs"]] == [("late", commit)]
    assert (lab.reasons("out"), lab.reasons("lost")) == (set(), {"uncommitted_input"})
    assert other.impact("a").keys() == {"late", "out"}
    assert rerun(lab.main / "out")["identical"]


def test_it_cannot_act_on_the_branch_in_which_the_command_ran(lab):
    (lab / "@work").mkdir()
    lab.sh("lakefuse run -- cp ../@work/a ../@work/out")
    lab.sh("echo precious > staged")
    head = lab.head()
    command = (
        "echo > ../@work/out; lakefuse commit ../@work -m B; lakefuse reset .; lakefuse merge ../@work ."
    )
    assert refusal(lab / "@work/out", "--command", command)[0] == "rerun_failed"
    assert (lab.head(), lab.text("staged")) == (head, "precious\n")
