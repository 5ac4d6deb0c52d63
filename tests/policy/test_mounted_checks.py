"""Each kind of check, behind real commits and merges."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse
from tests.support.mounts import eventually

pytestmark = pytest.mark.slow


def refusal(repo, ref, action, value):
    """The message of an action that a check refuses, and that must change nothing."""
    before = repo.head(ref), repo.status(ref), repo.files(ref)
    with pytest.raises((OSError, LakeError)) as failure:
        repo.act(ref, action, value)
    result = repo.query(ref, "result")
    assert (failure.value.errno, result["error"]) == (errno.ECANCELED, "check_refused"), result
    assert (repo.head(ref), repo.status(ref), repo.files(ref)) == before
    return result["message"]


def passed(repo, ref="main"):
    return repo.query(ref, "log")["commits"][0]["checks"]


@pytest.fixture
def hooked(mounts):
    return mounts("--allow-hooks", env={"AWS_SECRET_ACCESS_KEY": "hush", "LAKEFUSE_ETHEREUM_KEY": "hush"})


def test_table_checks_name_the_check_the_file_and_the_column_or_rows(lake, lake_repo):
    lake_repo.commit_files("main", {"t/staff.csv": "id,age\n1,30\n", "t/legacy.csv": "id,age\n1,\n1,\n"})
    lake_repo.configure(
        '[[check]]\nname = "tidy"\non = "merge"\nbranches = ["main"]\npaths = "**/*.csv"\n'
        'schema = "compatible"\nunique = ["id"]\nnot_null = ["age"]',
    )
    for table, cause in [
        ("id,age\n1,thirty\n", "column 'age' changed from"),
        ("id,years\n1,30\n", "column 'age' was dropped"),
        ("id,age\n1,30\n1,31\n", "column 'id' is not unique in row"),
        ("id,age\n1,30\n2,\n", "a value is missing in row 2"),
    ]:
        lake_repo.commit_files("work", {"t/staff.csv": table})
        message = refusal(lake_repo, "main", "merge", "work")
        assert message.startswith("the check 'tidy' refused this merge: t/staff.csv: ")
        assert cause in message

    # legacy.csv breaks the rules, but did not change.
    lake_repo.commit_files("work", {"t/staff.csv": "id,age,name\n1,30,Ada\n"})
    merged = lake_repo.merge("work")
    lake.reopen(empty_state=True)
    assert passed(lake_repo) == ["tidy"]
    assert "column 'name' was dropped" in refusal(lake_repo, "main", "revert", merged)


def test_a_partitioned_directory_is_checked_as_one_table(lake_repo):
    lake_repo.commit_files("main", {"staff/team=a/0.csv": "id\n1\n"})
    lake_repo.configure('[[check]]\npaths = "staff"\nunique = ["id"]')
    lake_repo.write("main", {"staff/team=b/0.csv": "id\n1\n"})
    assert "team=b/0.csv" in refusal(lake_repo, "main", "commit", "Add b")
    lake_repo.write("main", {"staff/team=b/0.csv": "id\n2\n"})
    (lake_repo / "@main").set_xattr("user.lakefuse.commit", b"Add b")
    assert passed(lake_repo) == ["unique-1"]


def test_metadata_can_be_required_and_no_file_switches_that_off(mount, repo, configure):
    configure(mount, '[[check]]\non = "commit"\nmetadata = ["ticket"]')
    repo.write("work", {"settings.toml": "", ".lakefuse.toml": ""})
    done = lakefuse("commit", repo / "@work", "-m", "Add", check=False)
    assert (done.returncode, done.stderr.splitlines()[1]) == (1, "hint: add --meta ticket=VALUE")
    repo.commit("work", metadata={"ticket": "7"})
    assert passed(repo, "work") == ["metadata-1"]


def test_a_command_sees_the_proposed_tree_read_only_and_no_secrets(hooked, configure, tmp_path):
    repo = hooked.repo()
    repo.commit_files("work", {"theirs": "1"})
    repo.commit_files("main", {"ours": "1"})
    script = f"cd {tmp_path}; cat > payload; env > env; ls $LAKEFUSE_BEFORE > before; cd - > /dev/null; "
    script += f"ls > {tmp_path}/after; ! touch new && ! grep . bad"
    configure(hooked, f'[[check]]\non = "merge"\ncommand = "{script}"')
    repo.merge("work")
    assert [(tmp_path / name).read_text() for name in ("before", "after")] == ["ours\n", "ours\ntheirs\n"]
    assert json.loads((tmp_path / "payload").read_text())["changes"] == [
        {"path": "theirs", "change": "added"}
    ]
    variables = dict(line.split("=", 1) for line in (tmp_path / "env").read_text().splitlines())
    assert "hush" not in variables.values()
    assert variables["LAKEFUSE_BRANCH"] == "main"
    eventually(lambda: not os.path.exists(variables["LAKEFUSE_AFTER"]))
    repo.commit_files("work", {"bad": "no good"})
    assert refusal(repo, "main", "merge", "work").endswith("no good")


def test_checks_run_again_when_the_branch_moves(mounts, hooked, configure, tmp_path):
    repo, elsewhere = hooked.repo(), mounts().repo()
    repo.commit_files("work", {"a": "1"})
    runs, go = tmp_path / "runs", tmp_path / "go"
    script = f"echo * >> {runs}; until [ -e {go} ]; do sleep 0.02; done; [ ! -e b ]"
    configure(hooked, f'[[check]]\non = "merge"\ncommand = "{script}"\ntimeout = 60')
    with ThreadPoolExecutor() as pool:
        merging = pool.submit(repo.merge, "work")
        eventually(runs.exists)
        moved = elsewhere.commit_files("main", {"b": "1"})
        go.touch()
        assert merging.exception().errno == errno.ECANCELED
    assert runs.read_text() == "a\na b\n"
    assert repo.head() == moved


def test_a_url_gets_a_json_post_and_its_status_decides(hooked, configure, service):
    repo = hooked.repo()
    url, received = service
    configure(hooked, f'[[check]]\npaths = "*.csv"\nurl = "{url}/422"')
    repo.write("main", {"a.csv": "1", "notes": "1"})
    assert "answered 422: too many rows" in refusal(repo, "main", "commit", "Add")
    configure(hooked, f'[[check]]\npaths = "*.csv"\nurl = "{url}/200"')
    repo.commit("main", "Add")
    sent = received[-1]
    assert [sent[key] for key in ("action", "repo", "branch", "message")] == ["commit", "hr", "main", "Add"]
    assert sent["changes"] == [{"path": "a.csv", "change": "added"}]

    configure(hooked, f'[[check]]\nurl = "{url}/slow"\ntimeout = "0.3s"')
    assert "timed out" in refusal(repo, "main", "commit", {"message": "Again", "allow_empty": True})


def test_a_check_that_cannot_run_refuses_the_action(mounts, hooked, configure, tmp_path):
    repo, plain = hooked.repo(), mounts().repo()
    repo.commit_files("work", {"a.parquet": "not a table"})
    for check, where, cause in [
        (f'command = "touch {tmp_path}/ran"', plain, "this mount runs none"),
        ('command = "no-such-program"', repo, "status 127"),
        ('command = "sleep 60"\ntimeout = 0.2', repo, "timed out after 0.2s"),
        ('unique = ["id"]', repo, "a.parquet"),
    ]:
        configure(hooked, f"[[check]]\n{check}")
        assert cause in refusal(where, "main", "merge", "work")
    assert not (tmp_path / "ran").exists()


def test_a_new_protected_name_brings_nothing_past_the_checks(hooked, configure):
    repo = hooked.repo()
    repo.commit_files("work", {"bad": "1"})
    configure(hooked, 'protected = ["release-*"]\n[[check]]\ncommand = "[ ! -e bad ]"')
    refusal(repo, "work", "branch", "release-1")
    repo.act("main", "branch", "release-2")
    # The kernel locks the repo's directory during mkdir, so a command could not reach the tree.
    with pytest.raises(OSError) as failure:
        (repo / "@release-3").mkdir()
    assert failure.value.errno == errno.ECANCELED
    assert sorted(os.listdir(repo)) == ["@main", "@release-2", "@work", "history"]
