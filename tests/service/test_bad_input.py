"""Each refusal names the cause and the cure, and leaves nothing mounted."""

import errno
import json
import os
import sys

import pytest

from lakefuse import session
from tests.support.commands import BIN, lakefuse, lakefuse_json, sh
from tests.support.faults.faulty_mounts import fails_with
from tests.support.programs import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def point(tmp_path, faulty_mounts):
    path = tmp_path / "point"
    path.mkdir()
    yield path
    if session.find_mount(path):
        lakefuse("unmount", path)


@pytest.fixture
def refusal(launcher, point):
    def refusal(*arguments, command="mount", **plan):
        status, said = launcher(command, *arguments, check=False, **plan)
        assert status == 1 and said.startswith("error: ") and "\nhint: " in said, said
        assert session.find_mount(point) is None
        return said

    return refusal


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_bad_mount_points(refusal, faulty_mounts, point, tmp_path):
    store, mount = tmp_path / "new", faulty_mounts()
    (point / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    assert "does not exist" in refusal(store, tmp_path / "absent")
    assert "is not empty: it holds 'file'" in refusal(store, point)
    assert "Not a directory" in refusal(store, point / "file")
    assert "symbolic links" in refusal(store, tmp_path / "loop")
    assert "already mounted" in refusal(store, mount)
    assert "inside a mounted lake" in refusal(store, mount.repo())
    (point / "file").unlink()
    assert "lies in the mount point" in refusal(point / "store", point)
    assert "lies in the mount point" in refusal(store, point, "--state", point / "state")
    assert "lies in the store" in refusal(store, point, "--state", store / "state")
    assert "is not UTF-8" in refusal(tmp_path / "\udcff", point)
    assert not store.exists() and mount.repo().files() == {}


def test_bad_state_directories(refusal, faulty_mounts, point, tmp_path):
    mount, other = faulty_mounts(), faulty_mounts(store=tmp_path / "other")
    mount.repo().write("main", {"a": "1"})
    hasty = {"lakefuse.lake.state_directory._PATIENCE": 0}
    said = refusal(mount.store, point, "--state", mount.state, constants=hasty)
    assert f"in use by another mount, whose daemon is process {mount.pid}" in said
    mount.unmount()
    for store in (other.store, tmp_path / "new"):
        said = refusal(store, point, "--state", mount.state)
        assert f"made for another store, which was at {mount.store}" in said
    assert not (tmp_path / "new").exists()
    assert "is not a state directory" in refusal(mount.store, point, "--state", other.store)
    assert "cannot use" in refusal(mount.store, point, "--state", other.store / "lakefuse.json")

    marker = mount.state / "state.json"
    kept = json.loads(marker.read_text())
    for text, said in [
        (json.dumps(kept | {"version": 2}), "upgrade lakefuse"),
        (json.dumps(kept | {"requires": ["teleport"]}), "needs the feature teleport"),
        ("{", "is damaged"),
    ]:
        marker.write_text(text)
        assert said in refusal(mount.store, point, "--state", mount.state)
    marker.write_text(json.dumps(kept))
    database = mount.state / "staging/data.mdb"
    sound = database.read_bytes()
    database.write_bytes(bytes(len(sound)))
    assert "the staging database is damaged" in refusal(mount.store, point, "--state", mount.state)
    database.write_bytes(sound)

    mount.store = mount.store.rename(tmp_path / "moved")
    assert mount.start().repo().files() == {"a": b"1"}


def test_directories_that_are_not_lakes(refusal, point, tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    assert "is not a lake: it is empty" in refusal(store, point, "--read-only")
    (store / "thesis.tex").write_text("mine")
    assert "is not a lake: it holds 'thesis.tex'" in refusal(store, point)
    assert "in the way" in refusal(store / "thesis.tex", point)
    assert contents(store) == {store / "thesis.tex": b"mine"}
    for marker, said in [
        ('{"version": 2}', "has format version 2"),
        ('{"version": 1, "lake": "a", "requires": {"read": ["teleport"]}}', "teleport"),
        ("", "is damaged"),
    ]:
        (store / "lakefuse.json").write_text(marker)
        assert said in refusal(store, point)
    assert "not a kind of store" in refusal("ftp://host/lake", point)


def test_buckets_that_cannot_be_used(refusal, point, minio_store):
    assert "there is no bucket 'absent'" in refusal("s3://absent/lake", point)
    for wrong in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        said = refusal(minio_store.url, point, env={wrong: "wrong-value"})
        assert "rejects the credentials" in said and "wrong-value" not in said
    assert "found no credentials" in refusal(minio_store.url, point, env={"AWS_PROFILE": "absent"})
    hasty = {"lakefuse.storage.remote.PATIENCE_SECONDS": 0}
    nobody = f"http://127.0.0.1:{free_port()}"
    assert "cannot reach" in refusal(minio_store.url, point, "--endpoint-url", nobody, constants=hasty)
    assert "not a server's address" in refusal(minio_store.url, point, "--endpoint-url", "minio")
    assert not list(minio_store.open().list())


def test_a_server_that_ignores_conditional_writes_is_only_read(refusal, point, faulty_mounts, garage_store):
    assert "ignores conditional writes" in refusal(garage_store.url, point)
    storage, original = garage_store.open(), faulty_mounts()
    assert not list(storage.list())

    original.repo().commit_files("main", {"a": "1"})
    for path, data in contents(original.store).items():
        storage.put(str(path.relative_to(original.store)), data)
    before = {item.key for item in storage.list()}
    repo = faulty_mounts(store=garage_store).repo()
    with fails_with(errno.EIO):
        repo.commit_files("main", {"b": "2"})
    assert repo.query("main", "result")["error"] == "unsafe_store"
    assert repo.files() == {"a": b"1", "b": b"2"} and {item.key for item in storage.list()} == before


@pytest.mark.parametrize(
    ("module", "store", "extra"),
    [("azure", "az://bucket/lake", "azure"), ("google", "gs://bucket/lake", "gcs")],
)
def test_a_missing_extra_gets_the_install_command(point, module, store, extra):
    code = f"import sys; sys.modules['{module}'] = None; from lakefuse.cli.main import main; main()"
    refused = sh(f'{sys.executable} -c "{code}" mount {store} {point}', check=False)
    assert refused.returncode == 1 and f"pip install '.[{extra}]'" in refused.stderr


def test_wrong_usage(launcher, point):
    for arguments in ([], [""], ["a", "b", point], [point, "s3://bucket"], [point, "--cache-size", "lots"]):
        assert launcher("mount", *arguments, check=False)[0] == 2
    assert session.find_mount(point) is None


def test_bad_unmounts_leave_the_mount_working(refusal, faulty_mounts, point):
    mount = faulty_mounts()
    repo = mount.repo()
    assert "no lake is mounted" in refusal(point, command="unmount")
    assert "no lake is mounted" in refusal(point / "absent", command="unmount")
    assert f"hint: give {mount}\n" in refusal(repo, command="unmount")
    with open(repo / "@main/a", "w") as file:
        assert "is busy" in refusal(mount, command="unmount")
        file.write("1")
    assert repo.files() == {"a": b"1"}
    mount.kill()
    mount.unmount()
    assert os.listdir(mount) == []


def test_odd_ways_to_name_and_start_a_mount(faulty_mounts, tmp_path):
    point, store = tmp_path / "a b,c\\é", tmp_path / "st, öre"
    point.mkdir()
    (tmp_path / "link").symlink_to(point.name)
    try:
        made = lakefuse_json("mount", store.name, "link/", cwd=tmp_path)
        assert made["state"].startswith(os.environ["XDG_STATE_HOME"])
        (point / "hr").mkdir()
        assert lakefuse_json("unmount", "./link/.", cwd=tmp_path) == {"ok": True}
        sh(f'{BIN}/lakefuse mount "$STORE" link <&- 2>&-', cwd=tmp_path, env={"STORE": store.name})
        assert os.listdir(point) == ["hr"]
    finally:
        lakefuse("unmount", point, check=False)
