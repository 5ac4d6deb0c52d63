"""Every backend tells the store's time, whatever this machine's clock says."""

import time

import pytest

YEAR = 365 * 86400 * 10**9


@pytest.mark.parametrize("error", [YEAR, -YEAR])
def test_the_time_is_the_stores(any_store, monkeypatch, error):
    storage, true_time = any_store.open(), time.time_ns
    storage.put("a", b"")
    storage.read_clock()
    monkeypatch.setattr(time, "time_ns", lambda: true_time() + error)
    assert storage.now_ns() == pytest.approx(true_time(), abs=5 * 10**9)


def test_a_right_clock_gives_the_fraction_of_a_second(any_store):
    storage = any_store.open()
    storage.put("a", b"")
    storage.read_clock()
    before, now, after = time.time_ns(), storage.now_ns(), time.time_ns()
    assert storage.knows_time and before <= now <= after
