"""Modes, owners, admins and mergers under --allow-other, with real unprivileged users."""

import os

import pytest

TEAM = 70001


@pytest.fixture
def mount(public_mounts):
    return public_mounts("--allow-other", "--allow-hooks")


def is_denied(user, script):
    done = user.sh(script, check=False)
    return done.returncode != 0 and ("Permission denied" in done.stderr or "not permitted" in done.stderr)


def error_of(user, *arguments, **options):
    return user.lakefuse_json(*arguments, check=False, **options).get("error")


@pytest.mark.slow
def test_a_private_mount_admits_nobody_else(public_mounts, users):
    repo, alice = public_mounts().repo(), users()
    assert is_denied(alice, f"ls {repo}")
    assert alice.lakefuse("log", repo / "@main", check=False).returncode == 1


@pytest.mark.slow
def test_modes_and_owners_are_enforced_and_the_state_is_private(mount, repo, users):
    alice, bob = users([TEAM]), users()
    repo.commit_files("main", {"team": "1", "closed/a": "1", "unlisted/a": "1"})
    os.chown(repo / "@main/team", 0, TEAM)
    for name, mode in (("team", 0o660), ("closed", 0o700), ("unlisted", 0o711)):
        (repo / "@main" / name).chmod(mode)
    repo.write("main", {"closed/b": "1", "unlisted/b": "1"})
    main = repo / "@main"
    assert alice.sh(f"echo 2 >> {main}/team; cat {main}/team {main}/unlisted/a").stdout == "12\n1"
    for script in ("cat team", "cat closed/a", "ls unlisted", "touch new", "rm team", "chmod 666 team"):
        assert is_denied(bob, f"cd {main}; {script}"), script
    assert is_denied(bob, f"mkdir {repo}/@mine")
    assert is_denied(bob, f"mkdir {mount}/mine")
    assert is_denied(bob, f"ls {mount.state}")
    seen = [change["path"] for change in bob.lakefuse_json("status", main)["changes"]]
    assert seen == ["closed", "team", "unlisted"]
    assert error_of(bob, "content_id", main / "team") == "access_denied"
    assert error_of(bob, "log", main / "closed/a") == "access_denied"


@pytest.mark.slow
def test_the_store_is_no_way_around_the_mount(mount, repo, users, configure):
    repo.commit_files("main", {"a": "1"})
    rules = '[[access]]\npaths = "a"\nread = []'
    assert configure(mount, rules)["warnings"] == []
    assert users().lakefuse("get", mount.store, "hr/@main/a", "a", check=False).returncode == 1
    mount.store.chmod(0o755)
    assert "anyone can read" in configure(mount, rules)["warnings"][0]


@pytest.mark.slow
def test_an_action_needs_write_permission_on_its_branch(mount, repo, users):
    alice, bob = users(), users()
    first = repo.commit_files("main", {"a": "1"})
    repo.path.chmod(0o1777)
    mine = repo / "@alice"
    alice.sh(f"mkdir {mine}; echo 1 > {mine}/b; echo Add > {mine}/.lakefuse/commit; echo 2 > {mine}/b")
    assert repo.blame("alice", "b")["committer"].startswith(f"{alice.uid}@")
    assert (mine / "b").stat().st_uid == alice.uid
    values = {"commit": "m", "reset": ".", "merge": "main", "revert": first, "rollback": "main"}
    for action, value in values.items():
        assert is_denied(bob, f"echo {value} > {mine}/.lakefuse/{action}"), action
    assert error_of(bob, "commit", mine, "-m", "m") == "access_denied"
    assert error_of(bob, "branch", "--delete", mine) == "access_denied"
    assert error_of(bob, "import", bob.home, mine) == "access_denied"
    assert repo.status("alice") == {"b": "modified"}

    alice.sh(f"chmod 700 {mine}")
    bob.sh(f"mkdir {repo}/@bob")
    private = repo.head("alice")
    assert is_denied(bob, f"cat {repo}/@alice~0/b")
    assert is_denied(bob, f"cat {repo}/@{private}/b")
    assert is_denied(bob, f"echo {private} > {repo}/@bob/.lakefuse/merge")


@pytest.mark.slow
def test_only_the_owner_and_admins_configure_collect_and_force(mount, repo, users, configure):
    alice, bob = users([TEAM]), users()
    repo.path.chmod(0o777)
    bob.sh(f"mkdir {repo}/@bob; echo 1 > {repo}/@bob/a")
    settings = f'admins = ["group:{TEAM}"]\n'
    configure(mount, settings)
    assert bob.lakefuse("config", repo).stdout == settings
    for user, error in ((bob, "access_denied"), (alice, None)):
        assert error_of(user, "gc", repo) == error
        assert error_of(user, "branch", "--delete", "--force", repo / "@bob") == error
        assert error_of(user, "config", repo, "-", input="") == error
    assert error_of(alice, "config", repo, "-", input=settings) == "access_denied"
    assert mount.call("audit", "hr")["entries"][-1]["who"].startswith(f"{alice.uid}@")
    assert error_of(bob, "repo", "delete", repo, "--yes") == "access_denied"


@pytest.mark.slow
def test_only_mergers_change_a_protected_branch(mount, repo, users, configure):
    alice, bob = users([TEAM]), users()
    first = repo.head()
    repo.commit_files("work", {"a": "1"})
    (repo / "@main").chmod(0o777)
    configure(mount, f'protected = ["main"]\nmergers = ["group:{TEAM}"]')
    assert is_denied(bob, f"echo work > {repo}/@main/.lakefuse/merge")
    alice.sh(f"echo work > {repo}/@main/.lakefuse/merge")
    assert is_denied(bob, f"echo main > {repo}/@main/.lakefuse/revert")
    assert is_denied(bob, f"echo {first} > {repo}/@main/.lakefuse/rollback")
    assert repo.files() == {"a": b"1"}


@pytest.mark.slow
def test_checks_have_the_rights_of_the_calling_user(mount, repo, users, configure):
    alice = users([TEAM])
    (repo / "@main").chmod(0o777)
    configure(mount, '[[check]]\nunique = ["id"]\ncommand = "id -u; id -G; false"')
    alice.sh(f"printf 'id\\n1\\n1\\n' > {repo}/@main/a.csv")
    commit = ("commit", repo / "@main", "-m", "Add")
    assert "a.csv: column 'id' is not unique" in alice.lakefuse(*commit, check=False).stderr
    alice.sh(f"printf 'id\\n1\\n' > {repo}/@main/a.csv")
    assert alice.lakefuse(*commit, check=False).stderr.endswith(f"{alice.uid}\n{alice.uid} {TEAM}\n")

    repo.write("main", {"secret.csv": "id\nhush\nhush\n"})
    (repo / "@main/secret.csv").chmod(0o600)
    refused = alice.lakefuse(*commit, check=False).stderr
    assert "refused this commit" in refused
    assert "hush" not in refused


@pytest.mark.slow
def test_an_import_lets_nobody_read_what_they_could_not(public_mounts, public, users, configure):
    alice = users()
    for name in (
        "open/a",
        "open/private",
        "open/closed/a",
        "owners/a",
        "owners-private/a",
        "owners-private/in/d/a",
    ):
        (public / name).parent.mkdir(parents=True, exist_ok=True)
        (public / name).write_text(name)
    for name, mode in (("open/private", 0o600), ("open/closed", 0o700), ("owners-private", 0o700)):
        (public / name).chmod(mode)
    (public / "open/link").symlink_to(public / "owners")
    mount = public_mounts("--allow-other", "--allow-source", public / "open")
    main = mount.repo() / "@main"
    main.chmod(0o777)
    mount.call("import", "hr/@main/owners", url=str(public / "owners"))
    mount.call("import", "hr/@main/owners/2", url=str(public / "owners-private"))
    mount.call("import", "hr/@main", url=str(public / "owners-private"))
    assert alice.sh(f"cat {main}/owners/a").stdout == "owners/a"
    assert is_denied(alice, f"cat {main}/owners/2/a")
    assert is_denied(alice, f"cat {main}/a")
    assert is_denied(alice, f"ls {main}/in")
    # Its own modes are open, but a directory above it is not.
    mount.call("import", "hr/@main/inner", url=str(public / "owners-private/in"))
    assert is_denied(alice, f"cat {main}/inner/d/a")

    configure(mount, '[[access]]\npaths = "guarded/**"\nwrite = []')
    for source, destination in [
        ("owners", "x"), ("open/link", "x"), ("open/closed", "x"), ("open", "owners"), ("open", "owners/x"),
        ("open", "guarded"),
    ]:  # fmt: skip
        assert error_of(alice, "import", public / source, main / destination) == "access_denied", destination
    for flags in (["--copy"], []):
        answer = alice.lakefuse_json("import", public / "open", main / "x", *flags)
        assert [one["key"] for one in answer["skipped"]] == ["closed", "link", "private"]
        assert alice.sh(f"cd {main}/x; ls; cat a").stdout == "a\nopen/a"
    assert (main / "x/a").stat().st_uid == alice.uid
