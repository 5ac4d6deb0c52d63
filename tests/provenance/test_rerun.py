"""`lakefuse rerun`: the recorded command, on the recorded inputs, into a new branch."""

import json

import pytest

from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.programs import require
from tests.support.provenance import JobRepo, require_namespaces

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    require_namespaces()


def rerun(path, *flags, **options):
    return lakefuse_json("rerun", path, "--yes", *flags, process_group=0, **options)


def refusal(path, *flags):
    answer = rerun(path, *flags, check=False)
    assert answer["ok"] is False
    return answer["error"], answer["message"]


def test_it_sees_the_recorded_inputs_after_they_have_changed(job_repo):
    other = JobRepo(job_repo.mount)
    job_repo.sh(f"mkdir parts; cat [ab] {other.main}/c | sort -r > parts/out")
    job_repo.commit("main")
    for repo in (job_repo, other):
        repo.sh("echo changed | tee a c; rm b")
        repo.commit("main")
    head = job_repo.head()

    answer = rerun(job_repo.main / "parts/out")
    assert (answer["identical"], answer["changes"]) == (True, [])
    assert job_repo.text("parts/out", answer["branch"]) == "c\nb\na\n"
    assert (job_repo.head(), job_repo.status(), job_repo.status(answer["branch"])) == (head, {}, {})
    assert job_repo.inputs("parts/out", answer["branch"]).keys() == {"a", "b", "c"}
    assert sorted(path.name for path in other.path.iterdir()) == ["@main", "history"]

    mended = rerun(job_repo.main / "parts/out", "--command", "mkdir parts; cat a b > parts/out; echo > new")
    assert mended["identical"] is False
    assert mended["changes"] == [
        {"path": "new", "change": "added"},
        {"path": "parts/out", "change": "modified"},
    ]
    assert job_repo.text("parts/out", mended["branch"]) == "a\nb\n"
    assert "a rerun made this" in refusal(job_repo / f"@{mended['branch']}/new")[1]


def test_an_output_that_differs_or_is_missing_is_reported(job_repo, tmp_path):
    job_repo.sh(f"date +%N > clock; cp a same; if mkdir {tmp_path}/once; then cp b once; fi")
    assert rerun(job_repo.main / "same")["changes"] == [
        {"path": "clock", "change": "modified"},
        {"path": "once", "change": "removed"},
    ]


def test_inputs_and_directories_that_were_staged_by_other_jobs(job_repo):
    job_repo.sh("mkdir in results; echo 1 > in/x; mv a in/y")
    job_repo.sh("exec sort in/* -o results/out")
    job_repo.sh("echo later > in/z")
    job_repo.commit("main")
    answer = rerun(job_repo.main / "results")
    assert answer["identical"]
    assert job_repo.text("results/out", answer["branch"]) == "1\na\n"


def test_a_job_that_rewrites_appends_and_has_temporary_files(job_repo):
    job_repo.sh("sed -i s/a/aa/ a; cat a b > tmp; cat tmp >> c; rm tmp")
    job_repo.commit("main")
    answer = rerun(job_repo.main)
    assert answer["identical"]
    assert job_repo.text("c", answer["branch"]) == "c\naa\nb\n"


def test_a_script_outside_the_lake_with_absolute_paths(job_repo, tmp_path):
    (job_repo / "@work").mkdir()
    (tmp_path / "report.py").write_text(
        f"print('noise'); open('{job_repo}/@work/out', 'w').write(open('{job_repo.main}/a').read())"
    )
    sh("exec python report.py", cwd=tmp_path)
    job_repo.commit("work")
    job_repo.merge("work")
    (job_repo / "@work").rmdir()
    assert rerun(job_repo.main / "out")["identical"]


def test_a_step_that_commits_acts_on_the_new_branch(job_repo):
    job_repo.sh("lakefuse run -- sh -c 'cat a > out; lakefuse commit -m Made'")
    head = job_repo.head()
    answer = rerun(job_repo.main / "out")
    assert answer["identical"]
    assert (job_repo.head(), job_repo.blame(answer["branch"], "out")["message"]) == (head, "Made")


def test_it_shows_the_command_and_asks(job_repo):
    job_repo.sh("exec cp a out")
    for reply in ("", "n\n"):
        declined = lakefuse("rerun", job_repo.main / "out", input=reply, check=False)
        assert (declined.returncode, "cp a out" in declined.stderr) == (1, True)
    assert sorted(path.name for path in job_repo.path.iterdir()) == ["@main", "history"]
    assert "are identical" in lakefuse("rerun", job_repo.main / "out", input="y\n").stdout


def test_a_failing_command_fails_the_rerun_and_cannot_write_to_inputs(job_repo):
    other = JobRepo(job_repo.mount)
    job_repo.sh(f"exec cp {other.main}/a out")
    assert refusal(job_repo.main / "out", "--command", f"echo > {other.main}/a")[0] == "rerun_failed"
    assert other.status() == {}


def test_it_says_why_it_cannot_replay(job_repo):
    job_repo.sh("exec sh -c 'cat a > secret' --password hunter2")
    job_repo.sh("echo 1 > tmp")
    job_repo.sh("cat tmp > lost; rm tmp")
    job_repo.commit("main")
    assert "redacted" in refusal(job_repo.main / "secret")[1]
    assert rerun(job_repo.main / "secret", "--command", "cp a secret")["identical"]
    assert "tmp had not been committed" in refusal(job_repo.main / "lost")[1]


def test_without_a_mount_namespace(job_repo):
    job_repo.sh("exec cp a out")
    script = f"""
        echo 0 > /proc/sys/user/max_mnt_namespaces
        lakefuse rerun {job_repo.main}/out --yes --json
    """
    # The limit belongs to a user namespace of the test's own.
    refused = sh(f"unshare -Ur sh -ec '{script}'", check=False)
    assert json.loads(refused.stdout)["error"] == "no_namespace"
    assert sorted(path.name for path in job_repo.path.iterdir()) == ["@main", "history"]


def test_a_command_that_ran_in_a_ref_which_it_did_not_read(job_repo):
    other = JobRepo(job_repo.mount)
    other.sh(f"exec cp {job_repo.main}/a {job_repo.main}/out")
    other.sh(f"mkdir staged; cd staged; lakefuse run -- cp {job_repo.main}/b {job_repo.main}/below")
    assert rerun(job_repo.main / "out")["identical"]
    assert rerun(job_repo.main / "below")["identical"]


def test_a_step_is_replayed_with_what_was_piped_into_it(job_repo):
    job_repo.sh("cat b a | lakefuse run -- sort -o out")
    assert job_repo.provenance("out")["runs"][0]["job_command"] == "cat b a | sort -o out"
    assert rerun(job_repo.main / "out")["identical"]


def test_a_script_that_reruns_its_own_output_does_not_do_so_for_ever(job_repo):
    assert "part of a rerun" in job_repo.sh("cp a out; lakefuse rerun out --yes", check=False).stderr
    assert sorted(path.name for path in job_repo.path.iterdir()) == ["@main", "history"]


def test_an_input_that_is_committed_after_its_output(job_repo):
    other = JobRepo(job_repo.mount)
    other.sh("cat a > late")
    other.sh("echo 1 > changed")
    job_repo.sh(f"exec cp {other.main}/late out")
    job_repo.sh(f"exec cp {other.main}/changed lost")
    job_repo.commit("main")
    assert job_repo.reasons("out") == {"uncommitted_input"}
    other.sh("echo 2 > changed")
    commit = other.commit("main")
    other.sh("rm late")
    other.commit("main")
    assert [(one["path"], one["commit"]) for one in job_repo.provenance("out")["inputs"]] == [
        ("late", commit)
    ]
    assert (job_repo.reasons("out"), job_repo.reasons("lost")) == (set(), {"uncommitted_input"})
    assert other.impact("a").keys() == {"late", "out"}
    assert rerun(job_repo.main / "out")["identical"]


def test_it_cannot_act_on_the_branch_in_which_the_command_ran(job_repo):
    (job_repo / "@work").mkdir()
    job_repo.sh("lakefuse run -- cp ../@work/a ../@work/out")
    job_repo.sh("echo precious > staged")
    head = job_repo.head()
    command = (
        "echo > ../@work/out; lakefuse commit ../@work -m B; lakefuse reset .; lakefuse merge ../@work ."
    )
    assert refusal(job_repo / "@work/out", "--command", command)[0] == "rerun_failed"
    assert (job_repo.head(), job_repo.text("staged")) == (head, "precious\n")


def test_one_model_of_a_sweep_that_makes_branches(job_repo, tmp_path):
    (tmp_path / "train.py").write_text("open('model', 'w').write(open('params').read() + open('a').read())")
    job_repo.sh("echo rate=0 > params")
    job_repo.commit("main")
    job_repo.sh(f"""
        for rate in 1 2 3; do
            mkdir ../@try-$rate
            cd ../@try-$rate
            sed -i s/0/$rate/ params
            python {tmp_path}/train.py
            echo "Try $rate" > .lakefuse/commit
        done
    """)
    before = {path.name for path in job_repo.path.iterdir()}
    assert refusal(job_repo / "@try-2/model", "--command", "echo > model; exit 3")[0] == "rerun_failed"
    assert {path.name for path in job_repo.path.iterdir()} == before

    done = lakefuse("rerun", job_repo / "@try-2/model", "--yes", process_group=0)
    assert f"command  python {tmp_path}/train.py\n" in done.stderr and "are identical" in done.stdout
    assert {path.name for path in job_repo.path.iterdir()} == {*before, "@rerun-1"}
    assert job_repo.text("model", "rerun-1") == "rate=2\na\n"


@pytest.mark.parametrize(
    ("lines", "step"),
    [
        ("cp b other\ncp a out", "cp a out"),
        ("cp b other\ncat a | sort -o out", "cat a | sort -o out"),
        (
            "printf 'out: a\\n\\tcp a tmp && mv tmp out\\n' > {tmp}/rules\nmake -j2 -sf {tmp}/rules",
            "/bin/sh -c 'cp a tmp && mv tmp out'",
        ),
        ("export SUFFIX=x\npython -c \"import os; open('out', 'w').write(os.environ['SUFFIX'])\"", None),
        ("sort -o out <<END\n2\n1\nEND", None),
        ("for name in a b; do cat $name; done > out", None),
        ("cp a tmp\ncp tmp out\nrm tmp", None),
        ("cp a {tmp}/x\ncp {tmp}/x out\nrm {tmp}/x", None),
    ],
    ids=["command", "pipe", "recipe", "variable", "here-document", "loop", "temporary", "outside"],
)
def test_the_step_is_the_smallest_command_that_is_safe(job_repo, tmp_path, lines, step):
    if "make " in lines:
        require("make")
    (script := tmp_path / "build.sh").write_text(lines.format(tmp=tmp_path) + "\ntrue\n")
    job_repo.sh(f"exec bash {script}")
    done = lakefuse("rerun", job_repo.main / "out", "--yes", process_group=0)
    assert f"command  {step or f'bash {script}'}\n" in done.stderr and "are identical" in done.stdout


def test_a_step_that_ran_in_an_empty_directory(job_repo):
    job_repo.sh("mkdir work")
    sh("exec cp ../b ../out", cwd=job_repo.main / "work")
    job_repo.commit("main")
    assert rerun(job_repo.main / "out")["identical"]


def test_the_branch_is_named_in_the_environment(job_repo):
    job_repo.sh("exec cp a out")
    answer = rerun(job_repo.main / "out", "--command", f"echo $LAKEFUSE_REF > {job_repo}/@/out")
    assert job_repo.text("out", answer["branch"]) == "main\n"
