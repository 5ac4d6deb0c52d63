"""Pipelines on a mount that several users share."""

import pytest

from tests.service.conftest import machine
from tests.support.commands import lakefuse
from tests.support.pipelines import Lake
from tests.support.programs import unavailable

pytestmark = pytest.mark.slow

__all__ = ["machine"]

COPY = 'cat "$LAKEFUSE_IN"/a/secret | tee "$LAKEFUSE_OUT/copy"'


def test_only_admins_apply_and_only_the_owner_runs(public_mounts, public, users):
    mount = public_mounts("--allow-other")
    admin, other = users(), users()
    source = mount.repo("source")
    source.commit_files("main", {"secret": "swordfish"})
    (public / "settings.toml").write_text(
        f'admins = ["user:{admin.uid}"]\n[[access]]\npaths = "secret"\nread = ["user:{admin.uid}"]\n'
    )
    lakefuse("config", source, public / "settings.toml")
    mount.repo("taken")

    def refused(user, *arguments):
        done = user.lakefuse(*arguments, "--json", check=False)
        return done.returncode == 1 and '"access_denied"' in done.stdout

    with Lake(mount, public / "pipelines") as lake:
        file = lake.file("copy", COPY, {"a": "source"})
        assert refused(other, "pipeline", "apply", mount, file)
        assert refused(admin, "pipeline", "apply", mount, lake.file("taken", COPY, {"a": "source"}))
        admin.lakefuse("pipeline", "apply", mount, file)
        lake.apply("broken", f"{COPY}; exit 3", {"a": "source"})
        assert refused(admin, "worker", mount)
        assert refused(other, "flush", source / "@main", "--run")
        lake.run("source/@main", check=False)

    assert admin.sh(f"cat {mount}/copy/@main/copy").stdout == "swordfish"
    assert "swordfish" in admin.lakefuse("pipeline", "logs", mount, "copy").stdout
    assert "Permission denied" in other.sh(f"cat {mount}/copy/@main/copy", check=False).stderr
    for action in ("logs", "retry", "delete"):
        assert refused(other, "pipeline", action, mount, "broken")
    (mount / "broken").chmod(0o755)
    listed = other.lakefuse_json("pipeline", "list", mount)["pipelines"]
    assert [(one["name"], one["command"], one["state"]) for one in listed] == [("broken", None, "failed")]
    flushed = other.lakefuse_json("flush", source / "@main", check=False)
    assert flushed["commits"] == []
    assert [(one["pipeline"], one["exit_code"], one["log"]) for one in flushed["failed"]] == [
        ("broken", 3, "")
    ]


def test_an_ordinary_user_runs_pipelines_even_on_an_admins_private_repos(machine, public, users):
    owner, admin = users(), users()
    if owner.sh("unshare -Urm true", check=False).returncode:
        unavailable("this machine has no unprivileged user namespaces")
    machine.sh("echo user_allow_other > /run/fuse.conf")
    (public / "settings.toml").write_text(
        f'admins = ["user:{admin.uid}"]\n[[access]]\npaths = "secret"\nread = ["user:{admin.uid}"]\n'
    )
    mount = owner.home / "lake"
    machine.sh(
        f"""
        mkdir lake; lakefuse mount lake --allow-other; chmod 777 lake; mkdir lake/source
        echo swordfish > lake/source/@main/secret; echo Add > lake/source/@main/.lakefuse/commit
        lakefuse config lake/source {public}/settings.toml
        """,
        owner,
    )
    script = """
        { cat "$LAKEFUSE_IN/a/secret"; id -u; touch "$LAKEFUSE_IN/a/new" 2>&1 | grep -o Read-only; } \\
            > "$LAKEFUSE_OUT/secret"
        mkdir -m 500 "$LAKEFUSE_OUT/frozen"
    """
    files = Lake(None, public / "pipelines")
    for name, source in (("first", "source"), ("second", "first")):
        file = files.file(name, "sh run.sh", {"a": source}, {"run.sh": script})
        machine.sh(f"lakefuse pipeline apply {mount} {file}", admin)
    machine.sh("lakefuse flush lake/source/@main --run; rmdir state/lakefuse/*/runs", owner)
    done = machine.sh(
        f"cd {mount}/second/@main; stat -c %a ../; cat secret; lakefuse provenance secret --recursive",
        admin,
    )
    assert done.stdout.startswith("700\nswordfish\n" + f"{owner.uid}\nRead-only\n" * 2)
    assert "first/@" in done.stdout and "source/@" in done.stdout
