"""No machine's clock decides what happens to another's data."""

import os
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from lakefuse.gc import collection
from lakefuse.history.journal import decode_unlinked
from lakefuse.pipelines import claims
from lakefuse.storage import Storage

YEAR = 365 * 86400 * 10**9
DATA = os.urandom(5000)


@pytest.fixture
def clock(monkeypatch):
    """Within it, this machine's clock is wrong. With `trusted`, so is every time that it writes."""
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    true_time = time.time_ns

    @contextmanager
    def wrong_by(error, trusted=False):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: true_time() + error)
            if trusted:  # As the first release did.
                patch.setattr(Storage, "now_ns", lambda _: time.time_ns())
            yield

    return wrong_by


def abandon(repo):
    (repo / "@x").mkdir()
    repo.commit_files("x", {"f": DATA})
    repo.call("delete_branch", "@x", force=True)


def is_now(text):
    return abs(datetime.fromisoformat(text) - datetime.now(UTC)) < timedelta(minutes=1)


def test_a_collector_whose_clock_is_ahead_keeps_the_grace(lakes, clock):
    abandon(lakes().repo())
    with clock(YEAR):
        collector = lakes().repo()
        assert collector.call("gc", dry_run=True)["bytes_freed"] == collector.call("gc")["bytes_freed"] == 0
        assert collector.call("gc", grace="0")["bytes_freed"] >= len(DATA)
    assert all(is_now(entry["time"]) for entry in collector.call("audit")["entries"])


@pytest.mark.parametrize("trusted", [False, True])
def test_a_deletion_by_a_clock_that_is_behind_gets_its_grace(lakes, clock, trusted):
    with clock(-YEAR, trusted):
        abandon(lakes().repo())
    assert lakes().repo().call("gc")["bytes_freed"] == 0


@pytest.mark.parametrize(("writer", "collector"), [(0, YEAR), (-YEAR, 0)])
def test_a_lease_runs_by_the_stores_clock(lakes, clock, writer, collector):
    with clock(writer, trusted=bool(writer)):
        away = lakes(running=True)
        (away.repo() / "@x").mkdir()
        away.repo().commit_files("x", {"f": DATA})
        (away / "hr/@x/f").rename(away / "hr/@x/g")
        away.close()
    with clock(collector):
        repo = lakes().repo()
        repo.call("delete_branch", "@x", force=True)
        assert len(repo.call("gc", grace="0")["repos"][0]["leases"]) == 1
    assert (away.reopen() / "hr/@x/g").read_bytes() == DATA


@pytest.mark.parametrize(("worker", "observer"), [(0, YEAR), (-YEAR, 0)])
def test_a_worker_lives_by_the_stores_clock(lakes, clock, worker, observer):
    with clock(worker):
        claims.renew(lakes().opened.store.storage, "a" * 32, os.getpid())
    with clock(observer):
        assert claims.live_workers(lakes().opened.store.storage) == 1


def test_a_commit_from_a_clock_that_is_ahead_is_refused_and_reading_goes_on(lakes, clock):
    lakes().repo().commit_files("main", {"a": "1"})
    with clock(5 * YEAR):
        repo = lakes().repo()
        repo.write("main", {"b": "2"})
        result = repo.attempt("main", "commit", "Add b")
        assert result["error"] == "wrong_clock" and "this machine's clock is ahead" in result["message"]
        assert repo.files() == {"a": b"1", "b": b"2"}
    repo.commit("main", "Add b")
    assert is_now(repo.blame("main", "b")["time"])


@pytest.mark.parametrize("store_was_wrong_too", [False, True])
def test_a_repo_whose_time_has_run_ahead_gets_true_times_again(lakes, clock, tmp_path, store_was_wrong_too):
    lakes().repo().commit_files("main", {"a": "1"})
    with clock(5 * YEAR, trusted=True):
        wrong = lakes().repo()
        wrong.commit_files("main", {"a": "2"})
        abandon(wrong)
    slots = sorted(Path(tmp_path, "store").glob("repos/*/journal/*"))
    for slot in slots[2:] if store_was_wrong_too else ():
        os.utime(slot, ns=(0, time.time_ns() + 5 * YEAR))

    repo = lakes().repo()
    between = datetime.now(UTC).isoformat()
    assert repo.files(f"main@{between}") == {"a": b"2"}
    repo.commit_files("main", {"a": "3"})
    assert is_now(repo.blame("main", "a")["time"])
    other = lakes().repo()
    assert other.files(f"main@{datetime.now(UTC).isoformat()}") == {"a": b"3"}
    assert all(is_now(entry["time"]) for entry in other.call("audit")["entries"])
    assert other.call("gc")["bytes_freed"] == 0
    assert other.call("gc", grace="0")["bytes_freed"] >= len(DATA)
    stored = [
        decode_unlinked(slot.read_bytes(), int(slot.name)).time_ns
        for slot in sorted(slots[0].parent.iterdir())
    ]
    assert stored == sorted(set(stored))
