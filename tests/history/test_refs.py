"""Ref expressions: what real clocks and hashes seldom produce, and any text at all."""

from datetime import UTC, datetime
from itertools import count

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lakefuse.errors import AmbiguousRef, InvalidName, NameTaken, UnknownRef
from lakefuse.history import events, refs
from lakefuse.objects.model import EMPTY_ROOT

ACCESS = events.Access(0o755, 0, 0)


def commit_bytes(repo, message):
    parents = (repo.branch("main").head.id,)
    return msgspec.msgpack.encode(events.Commit(EMPTY_ROOT, parents, "ann", "ann@host", 1, message))


def record(repo, *stored):
    repo.append("ann@host", lambda _: [events.Committed("main", one, "commit") for one in stored])
    return repo.branch("main").head


def name(repo, text):
    refs.create_ref(repo, "ann@host", events.RefCreated(text, repo.state.order[0].id, ACCESS))


def test_a_prefix_of_two_commits_is_ambiguous(bare):
    seen = {}
    for number in count():
        stored = commit_bytes(bare, str(number))
        prefix = events.commit_id(stored).hex()[:7]
        if seen.setdefault(prefix, stored) is not stored:
            break
    head = record(bare, seen[prefix], stored)
    with pytest.raises(AmbiguousRef, match="more digits"):
        refs.resolve(bare, prefix)
    assert refs.resolve(bare, head.hex[:20]) is head


def test_an_older_name_wins_over_a_commit_and_a_newer_is_refused(bare):
    stored = commit_bytes(bare, "m")
    digits = events.commit_id(stored).hex()
    name(bare, digits[:7])
    head = record(bare, stored)
    assert (refs.resolve(bare, digits[:7]), refs.resolve(bare, digits[:8])) == (bare.state.order[0], head)
    with pytest.raises(NameTaken):
        name(bare, digits[:8].upper())


def test_a_bare_date_is_the_end_of_that_day(open_store, monkeypatch):
    def set_clock(text, of_store=True):
        moment = int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * 10**9
        monkeypatch.setattr("time.time_ns", lambda: moment)
        if of_store:
            monkeypatch.setattr("lakefuse.storage.Storage.now_ns", lambda _: moment)

    set_clock("2020-03-01T12:00")
    repo = open_store().create_repo("hr", "ann@host", ACCESS)
    name(repo, "work")
    set_clock("2020-03-02T23:59:59")
    late = record(repo, commit_bytes(repo, "late"))
    set_clock("2020-03-03T00:00")
    record(repo, commit_bytes(repo, "next day"))
    refs.delete_ref(repo, "ann@host", "work", lambda ref: None)
    set_clock("2020-03-01T13:00", of_store=False)  # A machine whose clock is behind.
    behind = record(repo, commit_bytes(repo, "behind"))
    set_clock("2020-03-04T12:00")

    assert (
        refs.resolve(repo, "main@2020-03-01") is refs.resolve(repo, "work@2020-03-02") is repo.state.order[0]
    )
    assert refs.resolve(repo, "main@2020-03-02") is refs.resolve(repo, "main@20200302") is late
    assert refs.resolve(repo, "main@2020-03-03") is behind
    for absent in ("main@2020-02-29", "main@2020-03-04", "work@2020-03-03"):
        with pytest.raises(UnknownRef):
            refs.resolve(repo, absent)


PIECES = ["main", "@", "~", "^", "0", "1", "9" * 9, "2020-03-01", "0001-01-01", "9999-12-31", "T", "00:00"]
PIECES += [
    "23:59:60",
    "24:00",
    "Z",
    "+23:59",
    "-23:59",
    ".",
    "W01",
    "abcdef0",
    "٣",
    "\n",
    "\udcff",
    "~" * 300,
]


@pytest.mark.slow
def test_any_text_names_a_commit_or_gets_a_clean_error(bare):
    record(bare, commit_bytes(bare, "m"))

    @settings(max_examples=1000, derandomize=True, database=None, deadline=None)
    @given(
        st.sampled_from(["", "main", "main@"]),
        st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6),
    )
    def check(start, pieces):
        try:
            refs.needs_refresh(bare, text := start + "".join(pieces))
            assert refs.resolve(bare, text) in bare.state.order
        except (InvalidName, UnknownRef) as error:
            assert error.hint and str(error).isprintable() and len(str(error)) < 1000

    check()


@pytest.mark.parametrize("path", ["/mnt/hr/@main", "../@main", "main/a.csv"])
def test_a_path_is_not_mistaken_for_a_time_or_a_name(bare, path):
    assert not refs.needs_refresh(bare, path)
    with pytest.raises(InvalidName, match="is a path"):
        refs.resolve(bare, path)
