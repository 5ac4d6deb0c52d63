"""MinIO behind a proxy that fails on request."""

import errno
import math
import os

import pytest

from tests.support.faults.faulty_mounts import fails_with
from tests.support.faults.proxy import Fault
from tests.support.mounts import Repo, eventually

pytestmark = pytest.mark.slow

IMPATIENT = {"lakefuse.storage.remote.PATIENCE_SECONDS": 0.05}


@pytest.fixture
def proxy(faulty):
    return faulty[0]


@pytest.fixture
def connect(faulty, faulty_mounts):
    """A mount with a cold cache, which by default gives up on the store after two attempts."""

    def connect(constants=IMPATIENT):
        return faulty_mounts(store=faulty[1], constants=constants).repo()

    return connect


def messages(repo):
    return [commit["message"] for commit in repo.query("main", "log")["commits"]][-2::-1]


def test_passing_faults_go_unnoticed(proxy, connect, noise):
    silence = {"lakefuse.storage.remote.SILENCE_SECONDS": 1.0}
    writer, files = connect(silence), {}
    faults = [Fault.UNAVAILABLE, Fault.DROP, Fault.TRUNCATE, Fault.LOSE_REPLY, Fault.HANG]
    for fault in faults:
        for path in ("/packs/", "/journal/"):
            proxy.inject(fault, method="PUT", path=path)
        files[fault.name] = noise(400_000)
        writer.commit_files("main", files, fault.name)
    assert all(proxy.counts[fault] == 2 for fault in faults)
    for fault in (*faults, Fault.FLIP_BIT):
        proxy.inject(fault, method="GET", path="/packs/")
    reader = connect(silence)
    assert reader.files() == files
    assert messages(reader) == [fault.name for fault in faults]
    assert proxy.counts[Fault.FLIP_BIT] == 1


@pytest.mark.parametrize("fault", [Fault.DROP, Fault.HANG])
def test_cached_reads_and_staging_go_on_while_the_store_is_down(proxy, connect, noise, fault):
    files = {"warm": noise(100_000), "cold/file": noise(900_000)}
    writer = connect()
    writer.commit_files("main", {"warm": files["warm"]})
    writer.commit_files("main", files)
    repo = connect(
        IMPATIENT | {"lakefuse.storage.remote.SILENCE_SECONDS": 0.3} if fault is Fault.HANG else IMPATIENT
    )
    assert (repo / "@main/warm").read_bytes() == files["warm"]
    proxy.inject(fault, math.inf)

    with fails_with(errno.EIO):
        (repo / "@main/cold/file").read_bytes()
    assert (repo / "@main/warm").read_bytes() == files["warm"]
    repo.write("main", {"new/file": b"staged"})
    with open(repo / "@main/warm", "ab") as file:
        file.write(b"more")
        file.flush()
        os.fsync(file.fileno())
    (repo / "@main/warm").rename(repo / "@main/moved")
    assert repo.status() == {"moved": "added", "new/file": "added", "warm": "removed"}
    with fails_with(errno.EIO):
        repo.commit("main")
    assert repo.query("main", "result")["error"] == "store_unreachable"
    for unknown in (repo / "@elsewhere", repo.path.with_name("elsewhere")):
        with fails_with(errno.EIO):
            unknown.stat()

    proxy.up()
    repo.commit("main")
    expected = {"moved": files["warm"] + b"more", "new/file": b"staged", "cold/file": files["cold/file"]}
    assert connect().files() == expected


@pytest.mark.parametrize("known", ["nothing", "the branch", "the name"])
def test_a_store_error_is_never_read_as_absence(proxy, connect, noise, known):
    connect().commit_files("main", {"d/f": (content := noise(500_000))})
    repo = connect()
    if known != "nothing":
        (repo / ("@main" if known == "the branch" else "@main/d/f")).stat()
    proxy.inject(Fault.UNAVAILABLE, math.inf)
    try:
        with open(repo / "@main/d/f", "ab", buffering=0) as file:
            file.write(b"x\n")
        content += b"x\n"
    except OSError as error:
        assert error.errno == errno.EIO
    with fails_with(errno.EIO):
        (repo / "@main/d/f").read_bytes()
    proxy.up()
    assert repo.files() == {"d/f": content}


@pytest.mark.parametrize("then", ["wait", "retry", "kill"])
def test_a_commit_that_landed_unconfirmed_is_not_applied_twice(
    faulty, faulty_mounts, connect, monkeypatch, then
):
    proxy, store = faulty
    mount = faulty_mounts(
        store=store,
        constants=IMPATIENT,
        omitted=[] if then == "wait" else ["lakefuse.lake.background.BackgroundTasks._poll"],
    )
    repo = mount.repo()
    repo.write("main", {"a": "1"})
    # The write arrives, and from then on the network is down.
    proxy.inject(Fault.LOSE_REPLY, method="PUT", path="/journal/")
    admit = proxy._admit
    monkeypatch.setattr(
        proxy, "_admit", lambda *request: Fault.DROP if proxy.counts[Fault.LOSE_REPLY] else admit(*request)
    )
    with fails_with(errno.EIO):
        repo.commit("main", "Once")
    assert repo.query("main", "result")["error"] == "unconfirmed"
    repo.write("main", {"a": "2"})
    if then == "kill":
        mount.kill()
    proxy.counts.clear()
    if then == "kill":
        mount.start()
    if then != "retry":
        eventually(lambda: repo.status() == {"a": "modified"})
    repo.commit("main", "Next")
    other = connect()
    assert messages(other) == ["Once", "Next"]
    assert (other.files("main~1"), other.files()) == ({"a": b"1"}, {"a": b"2"})


def test_staged_changes_outlast_an_unmount_during_an_outage(faulty, faulty_mounts):
    proxy, store = faulty
    mount = faulty_mounts(store=store, constants=IMPATIENT)
    mount.repo().commit_files("work", {"a": "1"})
    mount.repo().write("work", {"b": "2"})
    proxy.down()
    mount.unmount()
    status, said = mount.try_start()
    assert status == 1 and "cannot reach the store" in said
    proxy.up()
    assert mount.start().repo().files("work") == {"a": b"1", "b": b"2"}


def test_an_unplugged_directory_is_an_outage_and_not_an_empty_store(faulty_mounts):
    mount = faulty_mounts()
    repo, away = mount.repo(), mount.store.with_name("away")
    repo.commit_files("main", {"a": "1"})
    mount.store.rename(away)
    repo.write("main", {"b": "2"})
    with fails_with(errno.EIO):
        repo.commit("main")
    assert not mount.store.exists()
    away.rename(mount.store)
    repo.commit("main")
    assert Repo(faulty_mounts() / "hr").files() == {"a": b"1", "b": b"2"}


def test_a_lost_reply_and_then_a_garbled_one_still_commit_once(faulty, faulty_mounts):
    proxy, store = faulty
    repo = faulty_mounts(store=store, omitted=["lakefuse.lake.background.BackgroundTasks._poll"]).repo()
    proxy.inject(Fault.LOSE_REPLY, method="PUT", path="/journal/")
    admit = proxy._admit

    def garble_the_read_back(method, *request):
        if method == "GET" and proxy.counts[Fault.LOSE_REPLY] > proxy.counts[Fault.FLIP_BIT]:
            proxy.inject(Fault.FLIP_BIT)
        return admit(method, *request)

    proxy._admit = garble_the_read_back
    repo.commit("main", "Once", allow_empty=True)
    assert proxy.counts[Fault.FLIP_BIT] == 1 and messages(repo) == ["Once"]
