"""An idle lake asks the store next to nothing, and still hears of every writer. Time is the test's own."""

from types import SimpleNamespace

import pytest

from lakefuse.errors import StoreError
from lakefuse.history import following
from lakefuse.lake.background import BackgroundTasks


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(following, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(BackgroundTasks, "every", lambda *_: None)
    return clock


class Reader:
    """A lake that has used every repo, and whose polls the test runs."""

    def __init__(self, lake, clock):
        self.lake, self.store, self._clock = lake, lake.opened.store, clock
        for name in self.store.names:
            (lake / name / "@main").names()

    def wait(self, seconds):
        """Returns how many requests that took."""
        before, end = self._requests(), self._clock.now + seconds
        while self._clock.now < end:
            self._clock.now += following.POLL_SECONDS
            self.lake.opened.background._poll()
        return self._requests() - before

    def _requests(self):
        return sum(self.store.storage.counts[kind] for kind in ("get", "put", "list", "delete"))

    def shown(self, name):
        """The commit that the branch shows, asked in a way that is no use of it."""
        return self.lake.opened.staging.branches[self.store.names[name], "main"].base.hex()


@pytest.fixture
def writer(lakes, clock):
    writer = lakes(running=True)
    for number in range(12):
        writer.repo(f"r{number}")
    writer.opened.follower.post()
    return writer


@pytest.fixture
def reader(lakes, writer, clock):
    reader = Reader(lakes(running=True), clock)
    reader.wait(following.IN_USE_SECONDS + 2)
    return reader


def test_idle_repos_leave_room_for_a_workers_heartbeat_in_two_requests_a_second(reader):
    assert reader.wait(120) / 120 < 1.8


def test_a_commit_shows_at_the_next_poll_and_only_its_repo_is_asked(reader, writer, lakes):
    other = lakes(running=True)
    heads = {
        name: one.repo(name).commit_files("main", {"a": "1"}) for one, name in [(writer, "r3"), (other, "r7")]
    }
    # The second overwrites what the first has written.
    for one in (writer, other):
        one.opened.follower.post()
    # The key, the listing, three slots of each journal, and perhaps a turn of the slow round.
    assert reader.wait(0.1) <= 9
    assert {name: reader.shown(name) for name in heads} == heads


def test_a_process_posts_its_notices_as_it_ends(reader, writer):
    head = writer.repo("r3").commit_files("main", {"a": "1"})
    writer.repo("new")
    writer.close()
    reader.wait(0.1)
    assert (reader.shown("r3"), "new" in reader.store.names) == (head, True)


def test_a_notice_outlasts_a_failure_to_follow_it(reader, writer, monkeypatch):
    head = writer.repo("r3").commit_files("main", {"a": "1"})
    writer.opened.follower.post()

    def fail(*_):
        raise StoreError("503")

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(reader.store.repo("r3"), "refresh", fail)
        reader.wait(0.1)
    reader.wait(0.1)
    assert reader.shown("r3") == head


def test_a_writer_that_posts_no_notice_is_found_by_the_slow_round(reader, lakes):
    silent = lakes()
    heads = {name: silent.repo(name).commit_files("main", {"a": "1"}) for name in ("r0", "r5", "r11")}
    reader.lake.opened.follower.awaited = [reader.store.names["r11"]]
    reader.wait(2 * (following.ROUND_SECONDS + 1))
    assert reader.shown("r11") == heads["r11"]
    reader.wait(2 * 13 * (following.ROUND_SECONDS + 1))
    assert {name: reader.shown(name) for name in heads} == heads


def test_an_idle_repo_catches_up_before_it_answers(reader, lakes):
    silent = lakes()
    heads = {name: silent.repo(name).commit_files("main", {"a": "1"}) for name in ("r1", "r2", "r3")}
    silent.repo("r3").act("main", "tag", "v1")
    silent.repo("new")
    assert "new" in (reader.lake / "").names()
    assert (reader.lake / "r1/@main/a").read_text() == "1"
    assert reader.lake.call("log", "r2/@main")["commits"][0]["commit"] == heads["r2"]
    assert "@v1" in (reader.lake / "r3").names()
    # Now it is in use, and is asked directly.
    head = silent.repo("r1").commit_files("main", {"a": "2"})
    reader.wait(0.1)
    assert reader.shown("r1") == head


def test_a_repo_with_staged_changes_never_falls_idle(reader, lakes):
    (reader.lake / "r1/@main/staged").write_text("1")
    reader.wait(2 * following.IN_USE_SECONDS)
    head = lakes().repo("r1").commit_files("main", {"a": "1"})
    reader.wait(0.1)
    assert reader.shown("r1") == head
