"""What the staging database holds after a death, and after power loss has torn its log."""

import random
import shutil

import pytest

from lakefuse.staging.database import Database


@pytest.fixture
def database(tmp_path):
    opened = Database(tmp_path / "live")
    yield opened
    opened.close()


def found_after_death(tmp_path, damage=lambda directory: None):
    copy = shutil.copytree(tmp_path / "live", tmp_path / "copy")
    damage(copy)
    found = []
    for _ in range(2):
        recovered = Database(copy)
        found.append(dict(recovered.scan(b"k")))
        recovered.close()
    shutil.rmtree(copy)
    assert found[0] == found[1]
    return found[0]


def tear(marker):
    def damage(directory):
        for log in directory.glob("redo-*"):
            log.write_bytes(log.read_bytes().replace(marker, bytes(len(marker))))

    return damage


def test_every_answered_write_is_found_again(database, tmp_path):
    expected = {}
    for turn in range(7):
        # Each is shorter than the last, so that old frames lie beyond the new ones in a reused log.
        for number in range(7 - turn):
            database.write({b"k%d" % number: b"%d" % turn, b"k%d" % (number + 1): None})
            expected[b"k%d" % number] = b"%d" % turn
            expected.pop(b"k%d" % (number + 1), None)
        assert found_after_death(tmp_path) == dict(database.scan(b"k")) == expected
        database.fold()


def test_a_torn_batch_is_dropped_whole_with_all_that_follows(database, tmp_path):
    database.write({b"k1": b"kept"})
    database.write({b"k1": None, b"k2": b"torn"})
    database.write({b"k3": b"later"})
    assert found_after_death(tmp_path, tear(b"torn")) == {b"k1": b"kept"}


def test_a_fold_that_never_finished_keeps_both_logs_in_order(database, tmp_path, monkeypatch):
    database.write({b"k1": b"first"})
    database.write({b"k2": b"torn"})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(database, "_store", lambda *_: 1 / 0)
        database.fold()
    database.write({b"k1": b"second"})
    assert found_after_death(tmp_path) == {b"k1": b"second", b"k2": b"torn"}
    assert found_after_death(tmp_path, tear(b"torn")) == {b"k1": b"first"}


def test_any_damage_to_the_log_leaves_the_batches_before_it(database, tmp_path):
    chance, states = random.Random(1), [{}]
    for number in range(8):
        database.write(batch := {b"k%d" % chance.randrange(4): chance.randbytes(9), b"k9": b"%d" % number})
        states.append(states[-1] | batch)

    def damage(directory):
        for log in directory.glob("redo-*"):
            with log.open("r+b") as file:
                file.seek(chance.randrange(database.unfolded))
                file.write(chance.choice([b"\xff" * 4, bytes(8), chance.randbytes(chance.randrange(1, 40))]))
                if chance.random() < 0.2:
                    file.truncate()

    kept = {states.index(found_after_death(tmp_path, damage)) for _ in range(20)}
    assert len(kept) > 3


def test_a_large_fold_that_stops_between_its_parts_is_finished_from_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr("lakefuse.staging.database._KEYS_AT_ONCE", 2)
    database, batch = Database(tmp_path), {b"k%d" % number: b"v" for number in range(5)}
    database.write(batch)
    writes = iter([database._map.write])
    monkeypatch.setattr(database._map, "write", lambda change: next(writes)(change))
    with pytest.raises(StopIteration):
        database.fold()
    database.close()
    database = Database(tmp_path)
    assert dict(database.scan(b"k")) == batch
    database.close()
