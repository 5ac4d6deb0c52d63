"""Pipelines on a mount that several users share."""

from tests.support.commands import lakefuse
from tests.support.pipelines import Lake
from tests.support.programs import unavailable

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


def test_an_unprivileged_user_gets_read_only_inputs_and_keeps_their_identity(public_mounts, users):
    mount, user = public_mounts("--allow-other"), users()
    mount.repo("source").commit_files("main", {"d/f": "1"})
    if user.sh("unshare -Urm true", check=False).returncode:
        unavailable("this machine has no unprivileged user namespaces")
    done = user.python(f"""
from pathlib import Path
from lakefuse.pipelines.batches import _launched
command = 'id -u; cat "$LAKEFUSE_IN/a/d/f"; touch "$LAKEFUSE_IN/a/new"'
with _launched(Path.home(), command, [(b"{mount}/source/@main~0/d", b"a/d")], True, [], Path()) as process:
    print(process.stdout.read(100).decode(), Path("log").read_text())
""")
    assert done.stdout.startswith(f"exit 1 {user.uid}\n1") and "Read-only file system" in done.stdout
