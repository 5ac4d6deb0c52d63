"""Access rules on a shared mount, with real unprivileged users. No mode here refuses anything."""

import json
import os
import re

import pytest

from lakefuse.operations.table import table
from tests.support.mounts import eventually
from tests.support.users import FIRST_UID

SALES, SUPPORT = 70001, 70002
THEIRS, OURS = "staff/team=sales/covert.csv", "staff/team=support/part.csv"
RULES = f"""
[[access]]
paths = ["staff/team=sales/**", "top.csv"]
read = ["group:{SALES}"]
write = ["user:{FIRST_UID}"]

[[access]]
paths = "staff/team=support/**"
read = ["group:{SUPPORT}"]
write = ["group:{SUPPORT}"]
"""


@pytest.fixture
def mount(public_mounts, public):
    (public / "store").mkdir(0o700)
    return public_mounts("--allow-other")


@pytest.fixture
def alice(users):
    return users([SALES])


@pytest.fixture
def bob(users, alice):
    return users([SUPPORT])


@pytest.fixture
def repo(mount, configure):
    """Everything is in the kernel's cache by the time that the rules arrive."""
    repo = mount.repo()
    previous = os.umask(0)
    try:
        for pay in (1, 2):
            secret = f"id,pay\nhush,{pay}\n"
            repo.commit_files(
                "main", {THEIRS: secret, "top.csv": secret, OURS: f"id,pay\n7,{pay}\n", "open": "1"}
            )
    finally:
        os.umask(previous)
    os.setxattr(repo / "@main/top.csv", "user.note", b"hush")
    os.symlink("hush", repo / "@main/staff/team=sales/link")
    repo.commit("main")
    for directory in (repo.path, repo / "@main"):
        directory.chmod(0o777)
    repo.act("main", "tag", "v1")
    for ref in ("main", "v1", repo.head()):
        repo.files(ref)
    configure(mount, RULES)
    return repo


def assert_denied(user, directory, *scripts):
    for script in scripts:
        done = user.sh(f"cd {directory}; {script}", check=False)
        assert done.returncode, script
        assert "Permission denied" in done.stderr, script
        assert "hush" not in done.stdout, script


@pytest.mark.slow
def test_each_department_reads_its_own_partition_on_every_ref(repo, alice, bob):
    (repo / "@work").mkdir()
    link = max(os.listdir(repo / "history/main"))
    for ref in ("@main", "@work", "@v1", "@main~1", f"@{repo.head()}", f"history/main/{link}"):
        assert (
            alice.sh(f"cd {repo}/{ref}; ls -lR > /dev/null; cat {THEIRS} top.csv").stdout.count("hush") == 2
        )
        assert_denied(
            bob, repo / ref, f"cat {THEIRS}", "cat top.csv", "stat top.csv", "ls staff/team=sales",
            "cat staff/team=sales/absent", "readlink -v staff/team=sales/link",
            "getfattr -n user.note top.csv",
        )  # fmt: skip
        assert bob.sh(f"cd {repo}/{ref}; find . -type f | sort; cat open").stdout == f"./open\n./{OURS}\n1"
        assert_denied(alice, repo / ref, f"cat {OURS}")
    assert (repo / "@main" / OURS).read_text() == "id,pay\n7,2\n"


@pytest.mark.slow
def test_the_kernels_cache_does_not_give_away_a_files_size(repo, bob):
    ask = f"stat --cached=always -c %s {repo}/@main/top.csv"
    eventually(lambda: bob.sh(ask, check=False).returncode)
    (repo / "@main/top.csv").read_bytes()
    assert_denied(bob, repo, ask)


@pytest.mark.slow
def test_a_rule_from_another_mount_binds_this_one(public_mounts, repo, bob, configure):
    bob.sh(f"cat {repo}/@main/open")
    configure(public_mounts(), '[[access]]\npaths = "open"\nread = []')
    repo.head()
    assert_denied(bob, repo / "@main", "cat open", "stat open")


@pytest.mark.slow
def test_writes_renames_and_links_keep_to_the_rules(repo, alice, bob, users):
    main = repo / "@main"
    assert_denied(
        bob, main, "echo 1 >> top.csv", "truncate -s 0 top.csv", "rm -f top.csv", "mv top.csv mine",
        "ln top.csv mine", f"ln {THEIRS} mine", "mv staff mine", "mv staff/team=sales mine",
        "mv -T open top.csv", "touch staff/team=sales/new", "ln -s top.csv way; cat way",
    )  # fmt: skip
    assert_denied(users([SALES]), main, f"echo 1 >> {THEIRS}", f"rm -f {THEIRS}", "touch top.csv")
    # Not even a writer may give the content new readers by renaming it.
    assert_denied(alice, main, "mv top.csv mine", "ln top.csv mine", "mv staff/team=sales mine")
    alice.sh(f"cd {main}; mv top.csv staff/team=sales/; echo 3,3 >> {THEIRS}")
    assert repo.status().keys() == {"way", "top.csv", "staff/team=sales/top.csv", THEIRS}


@pytest.mark.slow
def test_a_replaced_file_cannot_be_opened_through_a_bare_handle(repo, bob):
    held = os.open(repo / "@main/top.csv", os.O_PATH)
    (repo / "@main/top.csv").unlink()
    done = bob.run("cat", f"/proc/self/fd/{held}", pass_fds=[held], check=False)
    os.close(held)
    assert (done.stdout, "Permission denied" in done.stderr) == ("", True)


@pytest.mark.slow
def test_actions_change_only_what_the_caller_may_write(repo, alice, bob):
    main = repo / "@main"
    alice.sh(f"echo 3,3 >> {main}/{THEIRS}")
    bob.sh(f"echo 3,3 >> {main}/{OURS}")
    assert_denied(bob, main, "echo m > .lakefuse/commit", "echo . > .lakefuse/reset")
    assert "covert" not in bob.sh(f"cat {main}/.lakefuse/result").stdout
    bob.lakefuse("commit", main / "staff/team=support", "-m", "Ours")
    alice.lakefuse("commit", main, "-m", "Theirs")
    repo.commit_files("work", {THEIRS: "id,pay\n"})
    assert_denied(
        bob,
        main,
        "echo main > .lakefuse/revert",
        "echo v1 > .lakefuse/rollback",
        "echo work > .lakefuse/merge",
    )
    assert repo.blame("main", THEIRS)["message"] == "Theirs"


@pytest.mark.slow
def test_queries_tell_nothing_of_hidden_paths(repo, bob):
    main = repo / "@main"
    repo.write("main", {THEIRS: "id,pay\nhush,3\n", OURS: "id,pay\n7,3\n"})
    only_ours = [{"path": OURS, "change": "modified"}]
    assert THEIRS in repo.status()
    assert bob.sh(f"cat {main}/.lakefuse/status").stdout.split() == ["modified", OURS]
    assert bob.lakefuse_json("diff", repo / "@main~2", main)["changes"] == only_ours
    assert (
        bob.lakefuse_json("compare", repo / "@main~2" / OURS, main / OURS)["summary"]["values_changed"] == 1
    )
    for name in ("log", "blame", "status", "content_id", "provenance", "lineage"):
        assert_denied(bob, main, f"getfattr -n user.lakefuse.{name} top.csv")


_EVERY_OPERATION = """
import json, sys
from lakefuse import session
from lakefuse.errors import LakeError
names, paths = json.load(sys.stdin)
for name in names:
    for path in paths:
        try:
            print(json.dumps([name, path, True, session.call(session.locate(path), name)]))
        except LakeError as error:
            print(json.dumps([name, path, False, [error.code, error.message, error.hint]]))
"""


@pytest.mark.slow
def test_no_operation_in_the_table_tells_of_a_hidden_path(repo, alice, bob):
    """It covers operations that are yet to be written, if they can do without arguments."""
    main = repo / "@main"
    alice.sh(f"cd {main}; cat staff/team=sales/*.csv > staff/team=sales/covert-copy.csv; echo 3,3 >> top.csv")
    alice.sh(f"cd {main}; cat staff/team=sales/*.csv | wc -l > count; lakefuse commit -m Count")
    alice.sh(f"echo hush,4 >> {main}/{THEIRS}")
    hidden = [f"{repo}/{ref}/{path}" for ref in ("@main", "@v1") for path in ("top.csv", "staff/team=sales")]
    around = [repo.path.parent, repo, main, main / "staff", main / "count", repo / "@main~1", repo / "@v1"]
    asked = json.dumps([sorted(table()), [*hidden, *map(str, around)]])
    before = repo.files(), repo.head()
    answers = list(map(json.loads, bob.python(_EVERY_OPERATION, input=asked).stdout.splitlines()))
    assert [one for one in answers if re.search("hush|covert|unexpected", json.dumps(one[3]))] == []
    # These are about the mount, the repo or the ref, whichever path in it is given.
    pathless = {"audit", "config", "daemon", "fsck", "head", "pipeline_list", "refs", "stats"}
    pathless |= {"require_writable", "standings", "table_settings", "usage", "watch"}
    assert {name for name, path, succeeded, _ in answers if succeeded and path in hidden} <= pathless
    assert {"status", "provenance", "impact", "lineage"} <= {one[0] for one in answers if one[2]}
    assert (repo.files(), repo.head()) == before


@pytest.mark.slow
def test_commands_that_read_content_keep_to_the_rules(mount, repo, alice, bob):
    main, old = repo / "@main", repo / "@main~2"
    alice.sh(f"cd {main}; cat staff/team=sales/*.csv | wc -l > count; lakefuse commit -m Count")
    assert THEIRS in alice.lakefuse("provenance", main / "count").stdout
    assert bob.lakefuse_json("provenance", main / "count")["complete"] is False
    (bob.home / "copy.toml").write_text(
        'name = "copy"\ncommand = "cp -r $LAKEFUSE_IN/hr/. $LAKEFUSE_OUT"\n[inputs.hr]\nrepo = "hr"\n'
    )
    mount.path.chmod(0o777)
    for command, is_refused in [
        (["compare", old / "top.csv", main / "top.csv"], True),
        (["compare", main / "top.csv", "--versions", "A.1", "A.2"], True),
        (["compare", repo / "@main~3/staff", main / "staff"], None),
        (["blame", main / "top.csv", "--row", "pay=2"], True),
        (["log", main / "staff", "--row", "pay=2"], None),
        (["lineage", main / "staff"], False),
        (["lineage", main / "staff", "--canonical"], True),
        (["anchor", main / "staff"], True),
        (["provenance", repo, "--format", "openlineage"], False),
        (["provenance", main / "count", "--recursive", "--format", "dot"], False),
        (["rerun", main / "count", "--yes"], True),
        (["rerun", main / "count", "--command", "grep -r , . >&2"], True),
        (["pipeline", "apply", mount, "copy.toml"], True),
    ]:
        done = bob.lakefuse(*command, check=False)
        assert not re.search("hush|covert", done.stdout + done.stderr), command
        assert is_refused in (None, done.returncode == 1), (command, done.stdout, done.stderr)
