"""Real stores, changed in each way that `verify` must notice, and in some that it must allow."""

import random
import shutil
from contextlib import closing

import msgspec
import pytest

from lakefuse import integrity, session
from lakefuse.gc import collection
from lakefuse.history import events
from lakefuse.history.store import Store
from lakefuse.objects.packs import Kind
from lakefuse.storage import open_storage
from tests.support import forgery
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.lakes import OpenLake
from tests.support.machines import Machine

pytestmark = pytest.mark.slow

NOISE = random.Random(1).randbytes(600_000)
"""Many chunks, none of which compresses, so that a test can find their bytes in a pack."""


def build(lake):
    repo = lake.repo()
    for number, message in enumerate(("First", "Second", "Third")):
        content = NOISE[number * 200_000 :][:200_000]
        repo.commit_files("main", {"d/pay.bin": content}, message, author=f"author{number}")
    repo.commit_files("main", {"other": "1"}, "Unrelated")
    return repo


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    address = f"file:{directory}/anchors.jsonl"
    with closing(OpenLake(directory, directory / "store", False, {}).start()) as lake:
        repo = build(lake)
        for path in ("d/pay.bin", "d"):
            integrity.anchor((repo / "@main" / path).place, address)
    return lake.store, address


@pytest.fixture
def store(original, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEFUSE_ANCHOR", original[1])
    return shutil.copytree(original[0], tmp_path / "store")


def verify(store, path="d/pay.bin"):
    return integrity.verify(integrity.Unmounted(str(store), None, "hr", path.encode()))


def packs(store):
    return list((forgery.repo_directory(store) / "packs").iterdir())


def edit_content(store):
    forgery.replace_bytes(packs(store), NOISE[300_000:300_008], b"12345678")


def pack_holding(store, data=NOISE[300_000:300_008]):
    """By default, part of the second version."""
    return next(pack for pack in packs(store) if data in pack.read_bytes())


def pass_off_as_collected(store, *data):
    with Store(open_storage(store), store.parent / "scratch") as opened:
        repo = opened.repo("hr")
        pack = repo.state.packs.live[bytes.fromhex(pack_holding(store, *data).name)]
        with repo.writer() as writer:
            for placed in repo.objects.locator.contents(pack):
                writer.put_stored(Kind.COLLECTED, placed.id, b"")
            added = events.PacksAdded(tuple(writer.flush()))
        repo.append("mallory", lambda _: [added, events.PacksRemoved((pack.id,))])


TAMPERING = {
    "author": lambda store: forgery.replace_bytes(forgery.slots(store), b"author1", b"mallory"),
    "message": lambda store: forgery.replace_bytes(forgery.slots(store), b"Second", b"Honest"),
    "content": edit_content,
    "content removed": lambda store: pack_holding(store).unlink(),
    "live content passed off as collected": pass_off_as_collected,
    "entry removed": lambda store: forgery.slot_holding(store, "Second").unlink(),
    "rolled back": lambda store: forgery.roll_back(store, "Second"),
    "author, rehashed": lambda store: forgery.rewrite(store, "Second", author="mallory"),
    "time, rehashed": lambda store: forgery.rewrite(store, "Second", time_ns=10**18),
    "message, rehashed": lambda store: forgery.rewrite(store, "Second", message="Honest"),
    "metadata, rehashed": lambda store: forgery.rewrite(store, "Second", metadata={"approved": "yes"}),
    "version dropped, rehashed": lambda store: forgery.rewrite(store, "Second", drop=True),
    "version hidden from log": lambda store: forgery.rewrite(store, "Second", event={"touched": b""}),
}


@pytest.mark.parametrize("kind", TAMPERING)
def test_tampering_names_the_first_version_that_differs(store, kind):
    assert verify(store).verdict == "verified"
    TAMPERING[kind](store)
    for path in ("d/pay.bin", "d"):
        report = verify(store, path)
        assert (report.verdict, report.first_difference) == ("tampered", "A.2"), report
        assert "A.2" in report.message


def test_rehashing_alone_changes_nothing(store):
    forgery.rewrite(store, "No such message")
    assert verify(store).verdict == "verified"


def test_rollback_that_drops_no_version(store):
    forgery.roll_back(store, "Unrelated")
    report = verify(store)
    assert report.verdict == "tampered" and "rolled back" in report.message


def test_a_forged_bundle_beside_true_entries(store, tmp_path):
    forged = shutil.copytree(store, tmp_path / "forged")
    forgery.rewrite(forged, "Unrelated", author="mallory")
    entries = [slot.read_bytes() for slot in forgery.slots(forged)]
    bundles = forgery.repo_directory(store) / "bundles"
    bundles.mkdir()
    (bundles / f"{1:012d}-{len(entries)}").write_bytes(msgspec.msgpack.encode(entries))
    report = verify(store)
    assert report.verdict == "tampered" and "bundled copies" in report.message


def test_content_rewritten_by_lakefuse_itself(store, mounts):
    forgery.roll_back(store, "Second")
    repo = mounts(store=store).repo()
    repo.commit_files("main", {"d/pay.bin": "forged"}, "Second", author="author1")
    repo.commit_files("main", {"d/pay.bin": NOISE[400_000:]}, "Third", author="author2")
    done = lakefuse("verify", repo / "@main/d/pay.bin", check=False)
    assert done.returncode == 1
    assert done.stdout.startswith("tampered: the history was rewritten") and "is A.2" in done.stdout
    assert "fails verification" in lakefuse("anchor", repo / "@main/d/pay.bin", check=False).stderr


def test_the_cache_hides_nothing(store, mounts):
    repo = mounts(store=store).repo()
    old = repo / "@main~2/d/pay.bin"
    assert old.read_bytes() == NOISE[200_000:400_000]
    edit_content(store)
    assert old.read_bytes() == NOISE[200_000:400_000]
    assert lakefuse_json("verify", old, check=False)["verdict"] == "tampered"


def test_repo_that_does_not_open(store, mounts):
    TAMPERING["author"](store)
    mount = mounts(store=store)
    mount.expects_errors = True
    report = lakefuse_json("verify", mount / "hr/@main/d/pay.bin", check=False)
    assert (report["verdict"], report["first_difference"]) == ("tampered", "A.2")


def test_lake_that_does_not_mount(store):
    forgery.replace_bytes((store / "journal").iterdir(), b"\xa2hr", b"\xa2hq")
    done = lakefuse("verify", "hr/d/pay.bin", "--store", store, check=False)
    assert done.returncode == 1 and "list of repos is damaged" in done.stdout


def test_repo_replaced_by_a_lookalike(lake):
    integrity.anchor((build(lake) / "@main/d").place)
    lake.close()
    shutil.rmtree(lake.store)
    report = integrity.verify((build(lake.reopen(empty_state=True)) / "@main/d").place)
    assert report.verdict == "tampered" and "replaced by another" in report.message


def test_store_that_is_away_could_not_be_checked(store, tmp_path):
    shutil.rmtree(store)
    assert verify(store).verdict == "could_not_check"
    assert lakefuse("verify", tmp_path / "unmounted/hr/@main/d", check=False).returncode == 4


def test_collecting_a_deleted_branch_is_not_tampering(store, mounts, tmp_path):
    repo, address = mounts(store=store).repo(), f"file:{tmp_path}/mine.jsonl"
    secret = random.Random(2).randbytes(300_000)
    repo.commit_files("trial", {"d/pay.bin": NOISE[:200_000] + secret})
    place = session.locate(repo / "@main/d/pay.bin")
    receipt = integrity.anchor(place, address)
    session.call(session.locate(repo / "@trial"), "delete_branch", {"force": True})
    for _ in range(2):
        session.call(session.locate(repo), "gc", {"grace": "0"})
    assert not any(secret[-100:] in pack.read_bytes() for pack in packs(store))

    report = integrity.verify(place, address, strict=True)
    assert (report.verdict, report.computed_hash) == ("verified", receipt.anchored_hash)
    assert "has been collected" in report.message
    last = session.call(place, "lineage")["versions"][-1]
    assert (last["label"], last["branch"]) == ("A.4", "trial")
    refused = lakefuse("compare", place.location, "--versions", "A.1", "A.4", check=False)
    assert "the content of version A.4 of d/pay.bin was collected" in refused.stderr
    edit_content(store)
    assert integrity.verify(place, address).first_difference == "A.2"


@pytest.mark.parametrize("lost", ["rescued", "later"])
def test_a_collection_excuses_only_what_no_ref_reached_at_that_time(store, tmp_path, monkeypatch, lost):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    content = {name: random.Random(name).randbytes(5000) for name in ("gone", "rescued", "later")}
    one = Machine(str(store), tmp_path / "state")
    with one.lake:
        one.commit("trial", {"f": content["gone"]})
        tip = one.commit("trial", {"f": content["rescued"]})
        one.commit("main", {"keeps it for now": content["rescued"]})
        one.delete("trial")
        one.gc()
        one.branch("rescued", tip)
        one.commit("rescued", {"f": content["later"]})
    assert verify(store, "f").verdict == "not_anchored"
    pass_off_as_collected(store, content[lost])
    report = verify(store, "f")
    assert (report.verdict, report.first_difference) == ("tampered", "A.2" if lost == "rescued" else "A.3")
