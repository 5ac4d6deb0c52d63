"""The journal: races between machines, bundles, and damage of every kind."""

import random

import msgspec
import pytest

from lakefuse.errors import Corrupt, NotFound, UnsupportedFormat
from lakefuse.history import events
from lakefuse.history.journal import Unconfirmed, decode_entry
from lakefuse.history.publish import NewCommit, publish
from lakefuse.history.state import RepoState
from lakefuse.objects.model import EMPTY_ROOT, hasher
from lakefuse.storage.remote import Unreachable

ACCESS = events.Access(0o755, 0, 0)


def note(repo, text):
    return repo.append("ann@host", lambda _: [events.Noted("test", text.encode(), "")])


def notes(repo):
    return [body.decode() for _, body in repo.state.notes["test"]]


def commit(repo, root=EMPTY_ROOT):
    new = NewCommit("commit", root, (repo.branch("main").head,), "ann", "ann@host", "m", {"k": "v"})
    with repo.writer() as writer:
        return publish(repo, "main", new, writer)


def test_a_writer_that_is_behind_decides_again_on_the_new_state(bare, open_store):
    behind, seen = open_store().repo("hr"), []
    note(bare, "first")

    def decide(_):
        seen.append(notes(behind))
        return [events.Noted("test", b"second", "")]

    behind.append("bob@host", decide)
    bare.refresh()
    assert (seen, notes(bare)) == ([[], ["first"]], ["first", "second"])


def test_an_entry_that_seemed_to_lose_to_itself_is_not_written_again(bare, monkeypatch):
    create = bare.storage.create
    monkeypatch.setattr(bare.storage, "create", lambda key, data: create(key, data) and b"once" not in data)
    assert note(bare, "once").sequence == 2 and notes(bare) == ["once"]


def test_a_write_that_timed_out_is_not_said_to_have_failed(bare, monkeypatch):
    def time_out(key, data):
        raise Unreachable("it timed out")

    monkeypatch.setattr(bare.storage, "create", time_out)
    with pytest.raises(Unconfirmed):
        note(bare, "late")


def test_a_damaged_bundle_is_passed_over_but_a_missing_entry_is_not(bare, open_store, tmp_path):
    wanted = [str(number) for number in range(70)]
    for text in wanted:
        note(bare, text)
    bare.write_checkpoints()
    directory = tmp_path / "store" / bare.prefix
    bundles = sorted((directory / "bundles").iterdir())
    assert len(bundles) == 2 and notes(open_store().repo("hr")) == wanted
    data = bundles[1].read_bytes()
    bundles[1].unlink()
    bundles[1].write_bytes(data[:500] + bytes([data[500] ^ 1]) + data[501:])
    assert notes(open_store().repo("hr")) == wanted
    (directory / "journal/000000000068").unlink()
    with pytest.raises(Corrupt, match="entry 68 is missing"):
        open_store().repo("hr")


def test_what_could_not_be_read_back_is_never_written(bare, open_store):
    with pytest.raises(Corrupt):
        bare.append("ann@host", lambda _: [events.RefCreated("a/b", bare.state.order[0].id, ACCESS)])
    with pytest.raises(Corrupt):
        commit(bare, msgspec.structs.replace(EMPTY_ROOT, mtime_ns=2**63))
    assert len(open_store().repo("hr").journal.entries) == 1


def test_a_closed_repo_takes_no_entry_from_a_machine_that_has_not_heard(bare, open_store):
    behind = open_store().repo("hr")
    bare.append("ann@host", lambda _: [events.RepoDeleted(bare.id)])
    with pytest.raises(NotFound):
        commit(behind)


def sealed(body):
    return hasher("journal entry")(body) + body


def test_an_event_from_a_newer_version_is_refused_by_name(bare):
    entry = {
        **msgspec.to_builtins(bare.journal.entries[0], builtin_types=[bytes]),
        "events": [{"type": "warp"}],
    }
    with pytest.raises(UnsupportedFormat, match="warp"):
        decode_entry(sealed(msgspec.msgpack.encode(entry)), 1, bare.prefix.encode())


ODD = [
    None,
    True,
    -1,
    2**64 - 1,
    1.5,
    "",
    "..",
    "a/b",
    "\0",
    "main",
    "v1",
    b"",
    bytes(32),
    [],
    [[]],
    {},
    {"type": 1},
]


def mutated(chance, value):
    """The same structure with one part replaced, dropped or repeated, also inside an encoded commit."""
    if isinstance(value, bytes) and b"root" in value:
        return msgspec.msgpack.encode(mutated(chance, msgspec.msgpack.decode(value)))
    if not value or not isinstance(value, list | dict) or chance.random() < 0.05:
        return chance.choice(ODD)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    key = "events" if "events" in value and chance.random() < 0.8 else key
    copy, roll = value.copy(), chance.random()
    if roll < 0.1:
        del copy[key]
    elif roll < 0.2 and isinstance(copy, list):
        copy.append(copy[key])
    else:
        copy[key] = mutated(chance, copy[key])
    return copy


def damaged(chance, body):
    at = chance.randrange(len(body))
    claims = [b"\xdd\xff\xff\xff\xff", b"\xdf\xff\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\x91" * 100_000]
    return chance.choice(
        [body[:at], body[:at] + chance.choice([chance.randbytes(1), *claims]) + body[at + 1 :]]
    )


@pytest.mark.slow
def test_any_damage_to_an_entry_gives_a_clean_error_or_a_sound_state(bare):
    head = commit(bare)
    more = [
        events.RefCreated("v1", head.id, ACCESS, is_tag=True), events.RefCreated("work", head.id, ACCESS),
        events.AccessChanged("work", ACCESS), events.RefDeleted("work"), events.Reserved("main", "job"),
        events.Configured("x = 1"), events.Noted("t", b"b", "s"), events.PacksRemoved((bytes(16),)),
        events.Required(write=("later",)),
    ]  # fmt: skip
    bare.append("ann@host", lambda _: more)
    chance, entries, refused = random.Random(1), bare.journal.entries, 0
    for _ in range(6000):
        entry, state = chance.choice(entries), RepoState()
        for earlier in entries[: entry.sequence - 1]:
            state.apply(earlier)
        body = msgspec.msgpack.encode(entry)
        bad = chance.choice(
            [damaged(chance, body), msgspec.msgpack.encode(mutated(chance, msgspec.msgpack.decode(body)))]
        )
        if bad != body:
            with pytest.raises(Corrupt):
                decode_entry(sealed(body)[:32] + bad, entry.sequence, entry.previous)
        try:
            state.apply(decode_entry(sealed(bad), entry.sequence, entry.previous))
        except (Corrupt, UnsupportedFormat):
            refused += 1
            continue
        assert all(name and not {"/", "\0"} & set(name) for name in state.refs)
        assert all(parent.number < one.number for one in state.order for parent in one.parents)
    assert 3000 < refused < 6000
