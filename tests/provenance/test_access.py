"""Answers and reruns on a shared mount give away nothing that the mount itself would refuse."""

import json

import pytest

from tests.support.commands import lakefuse
from tests.support.mounts import Mounts
from tests.support.provenance import JobRepo
from tests.support.users import Users, public_directory

pytestmark = pytest.mark.slow

PAYROLL = 62001


@pytest.fixture(scope="module")
def repos_and_users(public_programs):
    """`open/report` is made from `open/a`, and from `pay/classified`, which only payroll may read."""
    with public_directory() as directory, Mounts(directory) as mounts:
        mount, users = mounts("--allow-other"), Users(directory, public_programs)
        pay, reports = JobRepo(mount, "pay"), JobRepo(mount, "open")
        pay.sh("echo 1 > classified; echo 2 > by-mode; chmod 600 by-mode")
        pay.commit("main")
        pay.sh(f"exec cp {reports.main}/b classified-copy")
        pay.commit("main")
        reports.sh(f"exec sort a {pay.main}/classified -o report")
        reports.sh(f"exec sort {pay.main}/by-mode -o second")
        reports.sh("exec sort b -o third")
        reports.commit("main")
        (directory / "rules.toml").write_text(
            f'[[access]]\npaths = "classified*"\nread = ["group:{PAYROLL}"]\n'
        )
        lakefuse("config", pay, directory / "rules.toml")
        reports.path.chmod(0o777)
        reports.main.chmod(0o777)
        yield pay, reports, users(), users(groups=[PAYROLL])


def test_hidden_inputs_are_counted_and_never_named(repos_and_users):
    _, reports, outsider, insider = repos_and_users
    seen = insider.lakefuse_json("provenance", reports.main / "report")
    assert ({one["path"] for one in seen["inputs"]}, seen["complete"]) == ({"a", "classified"}, True)

    answer = outsider.lakefuse_json("provenance", reports.main / "report", "--recursive")
    assert ([one["path"] for one in answer["inputs"]], answer["hidden"]) == (["a"], 1)
    assert [reason["code"] for reason in answer["reasons"]] == ["hidden"]
    said = outsider.sh(f"""
        lakefuse provenance {reports} --format openlineage
        lakefuse impact {reports.main}/a --format dot
        cat {reports.main}/.lakefuse/provenance.json
    """).stdout
    assert "sort" in said
    assert "classified" not in said + json.dumps(answer)
    assert "by-mode" not in said


def test_hidden_outputs_and_subjects(repos_and_users):
    pay, reports, outsider, _ = repos_and_users
    answer = outsider.lakefuse_json("impact", reports.main / "b")
    assert ([one["path"] for one in answer["outputs"]], answer["hidden"]) == (["third"], 1)
    for name in ("provenance", "impact"):
        assert outsider.lakefuse_json(name, pay.main / "classified", check=False)["error"] == "access_denied"
    assert outsider.lakefuse_json("impact", pay)["outputs"] == []


def test_rerun_has_only_its_callers_rights(repos_and_users):
    _, reports, outsider, insider = repos_and_users
    refused = outsider.lakefuse("rerun", reports.main / "report", "--yes", check=False)
    assert (refused.returncode, "access rules hide" in refused.stderr) == (1, True)
    assert "classified" not in refused.stderr
    if insider.run("unshare", "-Urm", "true", check=False).returncode:
        pytest.skip("other users cannot have a mount namespace")
    answer = insider.lakefuse_json("rerun", reports.main / "report", "--yes")
    assert answer["identical"]
    assert (reports / f"@{answer['branch']}/report").stat().st_uid == insider.uid


def test_git_is_asked_with_the_writers_rights(repos_and_users):
    _, reports, outsider, _ = repos_and_users
    git = "git -c user.name=A -c user.email=a@example.com"
    version = outsider.sh(
        f"git init -q code; cd code; {git} commit -q --allow-empty -m A; git rev-parse HEAD"
    )
    outsider.sh(f"cd code; exec cp {reports.main}/a {reports.main}/own")
    assert reports.provenance("own")["runs"][0]["code_version"] == version.stdout.strip()
    outsider.sh(f"cd code; chmod 0 .git; exec cp {reports.main}/a {reports.main}/barred")
    assert reports.provenance("barred")["runs"][0]["code_version"] is None


def test_refresh_has_only_its_callers_rights(repos_and_users):
    _, reports, outsider, insider = repos_and_users
    (fix := reports / "@fix").mkdir()
    reports.sh("echo z > a; chmod 777 .", "fix")
    refused = outsider.lakefuse("refresh", fix, "--dry-run", check=False)
    assert (refused.returncode, "access rules hide" in refused.stdout) == (1, True)
    assert "classified" not in refused.stdout + refused.stderr
    if insider.run("unshare", "-Urm", "true", check=False).returncode:
        pytest.skip("other users cannot have a mount namespace")
    fix.chmod(0o755)
    assert insider.lakefuse("refresh", fix / "report", "--yes", check=False).returncode == 1
    assert reports.text("report", "fix") == "1\na\n"
    fix.chmod(0o777)
    insider.lakefuse("refresh", fix / "report", "--yes")
    assert (reports.text("report", "fix"), (fix / "report").stat().st_uid) == ("1\nz\n", insider.uid)
