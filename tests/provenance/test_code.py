"""What is recorded of the code, and running the recorded code again."""

import hashlib
import sys
from pathlib import Path

import pytest

from lakefuse.platform.procfs import ProcessView
from lakefuse.provenance.code import programs
from lakefuse.provenance.code.checkout import Checkout, CodeVersion
from tests.support.commands import BIN, lakefuse, lakefuse_json, sh
from tests.support.provenance import paused, require_namespaces

pytestmark = pytest.mark.slow

GIT = "git -c user.name=A -c user.email=a@example.com"
TRAIN = "import sys, model\nopen(sys.argv[2], 'w').write(model.NAME + open(sys.argv[1]).read())\n"


def sha256(path):
    return f"sha256:{hashlib.sha256(Path(path).read_bytes()).hexdigest()}"


def commit(code):
    return sh(f"git add .; {GIT} commit -qm Change; git rev-parse HEAD", cwd=code).stdout.strip()


@pytest.fixture
def code(tmp_path):
    """A checkout whose train.py copies a file, after a name that it imports."""
    code = tmp_path / "code"
    sh(f"git init -q {code}")
    files = {
        "train.py": TRAIN,
        "model.py": "NAME = 'one '",
        "uv.lock": "1",
        ".gitignore": "__pycache__\nlocal/",
    }
    for name, text in files.items():
        (code / name).write_text(text)
    return code


def run_of(repo, path, ref="main"):
    return repo.provenance(path, ref)["runs"][0]


def test_the_script_the_interpreter_and_its_lock_file(job_repo, code):
    version = commit(code)
    job_repo.sh(f"exec python {code}/train.py a out")
    run = run_of(job_repo, "out")
    assert (run["code_version"], run["code_dirty"], run["code_uncertain"]) == (version, False, False)
    assert run["script"] == {"path": f"{code}/train.py", "hash": sha256(code / "train.py")}
    assert run["lock_file"] == {"path": f"{code}/uv.lock", "hash": sha256(code / "uv.lock")}
    assert run["interpreter"] == str(BIN / "python") and Path(sys.executable).parent == BIN
    assert "import sys" not in str(job_repo.provenance("out"))


def test_a_script_in_the_lake_and_an_untracked_one(job_repo, code):
    version = commit(code)
    (code / "new.py").write_text(TRAIN)
    job_repo.sh(f"exec python {code}/new.py a untracked")
    run = run_of(job_repo, "untracked")
    assert (run["code_version"], run["code_dirty"]) == (version, True)

    job_repo.sh(f"cp {code}/train.py {code}/model.py .; python train.py a inside")
    assert run_of(job_repo, "inside")["script"]["hash"] == sha256(code / "train.py")


@pytest.mark.parametrize("change", ["commit", "edit", "undo"])
def test_code_that_changed_before_the_first_write_is_never_called_clean(job_repo, code, change):
    (code / "train.py").write_text(slow := "print(flush=True); input()\n" + TRAIN)
    first = commit(code)
    if change == "undo":
        (code / "model.py").write_text("NAME = 'uncommitted '")
    with paused(f"exec python train.py {job_repo.main}/a {job_repo.main}/out", cwd=code) as job:
        sh("sleep 0.05; git checkout -q model.py", cwd=code)
        if change != "undo":
            (code / "train.py").write_text(slow + "# Later\n")
        if change == "commit":
            commit(code)
        job.communicate(b"\n")
    run = run_of(job_repo, "out")
    assert (run["code_version"], run["code_dirty"], run["code_uncertain"]) == (first, None, True)
    assert run["script"]["hash"] == (sha256(code / "train.py") if change == "undo" else None)
    assert "uncertain" in lakefuse("provenance", job_repo.main / "out").stdout


def test_the_reflog_names_the_commit_of_the_start():
    second = 1_000_000_000
    checkout = Checkout(CodeVersion("c", False), 0, 30 * second, ((30, "c"), (20, "b"), (10, "a")))
    found = [checkout.version_at(time * second) for time in (5, 15, 25, 35)]
    assert [(one.commit, one.uncertain) for one in found] == [
        (None, True),
        ("a", True),
        ("b", True),
        ("c", False),
    ]


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ("python3.11 -u -W ignore train.py x.py", "/w/train.py"),
        ("python -m pkg.train", "/w/pkg/train.py"),
        ("python -uc pass x.py", None),
        ("bash -euo pipefail ../build.sh", "/build.sh"),
        ("bash -ec build.sh", None),
        ("R --no-echo --file=/c/fit.R", "/c/fit.R"),
        ("make -j2 -f rules.mk all", "/w/rules.mk"),
        ("cp a.py b.py", None),
        ("/env/bin/python /env/bin/torchrun --standalone train.py", "/w/train.py"),
        ("/env/bin/python /env/bin/lakefuse cp a b", None),
    ],
)
def test_which_word_is_the_script(line, script):
    found = programs.script_paths(ProcessView(tuple(line.encode().split()), b"/w"))
    assert found[:1] == ((script.encode(),) if script else ())


def test_rerun_with_the_recorded_code(job_repo, code):
    require_namespaces()
    (code / "local").mkdir()
    (code / "local/suffix").write_text("!")
    (code / "train.py").write_text(
        TRAIN + f"import os; sys.exit(os.system('cat {code}/local/suffix >> out') != 0)\n"
    )
    first = commit(code)
    job_repo.sh(f"exec python {code}/train.py a out")
    job_repo.commit("main")
    (code / "model.py").write_text("NAME = 'second '")
    commit(code)
    (code / "model.py").write_text("NAME = 'uncommitted '")

    def state():
        return sorted(code.parent.iterdir()), sh(
            "git status -s; git worktree list; git branch", cwd=code
        ).stdout

    def rerun(*flags, **options):
        return lakefuse_json("rerun", job_repo.main / "out", "--yes", *flags, process_group=0, **options)

    before = state()
    recorded, current = rerun("--code", "recorded"), rerun("--code", "current")
    assert (recorded["identical"], job_repo.text("out", recorded["branch"])) == (True, "one a\n!")
    assert (current["identical"], job_repo.text("out", current["branch"])) == (False, "uncommitted a\n!")
    run = run_of(job_repo, "out", recorded["branch"])
    assert (run["code_version"], run["code_dirty"]) == (first, False)

    refs = sorted(job_repo.path.iterdir())
    (code / "local/suffix").unlink()
    assert rerun("--code", "recorded", check=False)["error"] == "rerun_failed"
    assert (state(), sorted(job_repo.path.iterdir())) == (before, refs)


def test_recorded_code_that_no_commit_holds_is_refused(job_repo, code):
    commit(code)
    (code / "train.py").write_text(TRAIN + "# Not committed\n")
    job_repo.sh(f"exec python {code}/train.py a dirty")
    job_repo.sh("exec cp a plain")
    for path, words in (("dirty", "changes that are not in the git commit"), ("plain", "no git commit")):
        assert (
            words in lakefuse("rerun", job_repo.main / path, "-y", "--code", "recorded", check=False).stderr
        )
    assert sorted(path.name for path in job_repo.path.iterdir()) == ["@main", "history"]


def test_declared_inputs(job_repo, tmp_path):
    (rates := tmp_path / "rates.csv").write_text("1")
    job_repo.sh("mkdir d2; cp c d d2")
    job_repo.commit("main")
    done = job_repo.sh(f"lakefuse run --json --input b --input d2 --input {rates} -- cp a out")
    assert done.stdout == '{"exit_code": 0}\n'
    assert job_repo.inputs("out").keys() == {"a", "b", "d2/c", "d2/d"}
    run = run_of(job_repo, "out")
    assert (run["job_command"], run["outside_inputs"]) == (
        "cp a out",
        [{"path": str(rates), "hash": sha256(rates)}],
    )
    refused = job_repo.sh("lakefuse run --input absent -- cp a never", check=False)
    assert (refused.returncode, "'absent' does not exist" in refused.stderr) == (1, True)
    assert "never" not in job_repo.status()


def test_a_program_with_no_mount_records_its_code_as_it_started(lake_repo, lake, code):
    script = code / "write.py"
    script.write_text(
        "import lakefuse, os, sys, time\ntime.sleep(0.05)\nos.system(sys.argv[2])\n"
        "(lakefuse.ref('lakefuse://hr/@main') / sys.argv[1]).write_text('1')\n"
    )
    first = commit(code)
    for name, meanwhile in (("calm", "true"), ("late", f"{GIT} commit -q --allow-empty -m Later")):
        sh(f"exec python write.py {name} '{meanwhile}'", cwd=code, env={"LAKEFUSE_STORE": str(lake.store)})
    lake_repo.commit("main")
    calm, late = (lake_repo.call("provenance", f"@main/{name}")["runs"][0] for name in ("calm", "late"))
    assert (calm["code_version"], calm["code_dirty"], calm["script"]["hash"]) == (
        first,
        False,
        sha256(script),
    )
    assert (late["code_version"], late["code_dirty"], late["code_uncertain"]) == (first, None, True)
