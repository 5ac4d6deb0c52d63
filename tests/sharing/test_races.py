"""Writers on several machines, while others commit, reset and collect with no grace."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lakefuse.gc import collection
from lakefuse.sharing import appending
from tests.support.sharing import begin, edit, finish, put

pytestmark = pytest.mark.slow

WRITERS, ROUNDS = 3, 25


def content(writer, number):
    return random.Random(f"{writer} {number}").randbytes(400_000 if number % 5 == 0 else 300)


def test_nothing_that_was_answered_is_lost_and_nothing_lands_twice(lakes, monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(appending, "SUMMARY_WEIGHT", 8)
    done = threading.Event()
    repos = [lakes(running=True).repo() for _ in range(WRITERS + 4)]

    def write(writer):
        repo = repos[writer]
        for number in range(ROUNDS):
            put(
                repo,
                "main",
                {f"kept/{writer}/temporary": content(writer, number), f"scrap/{writer}": str(number)},
            )
            # Applied twice, or out of order, this would find no file, or leave one behind.
            old, new = (f"kept/{writer}/{name}".encode() for name in ("temporary", number))
            edit(repo, "main", lambda draft, old=old, new=new: draft.move(old, new))

    def repeat(work):
        count = 0
        while not done.wait(0.05):
            work(count)
            count += 1
        return count

    def transact(number):
        ref = begin(repos[-4]).ref
        put(repos[-4], ref, {f"loads/{number}": content("load", number)})
        finish(repos[-4], ref)

    others = [
        transact,
        lambda _: repos[-3].commit("main", if_changed=True),
        lambda _: repos[-2].attempt("main", "reset", {"path": "scrap", "shared": True}),
        lambda _: repos[-1].call("gc", grace="0"),
    ]
    with ThreadPoolExecutor(WRITERS + len(others)) as pool:
        running = [pool.submit(repeat, work) for work in others]
        try:
            list(pool.map(write, range(WRITERS)))
        finally:
            done.set()
        loads, *rounds = (one.result() for one in running)
    cold = lakes().repo()
    expected = {
        f"kept/{one}/{number}": content(one, number) for one in range(WRITERS) for number in range(ROUNDS)
    }
    expected |= {f"loads/{number}": content("load", number) for number in range(loads)}
    assert {path: data for path, data in cold.files().items() if not path.startswith("scrap/")} == expected
    assert min(rounds) > 1 and cold.call("fsck", read_data=True)["ok"]
