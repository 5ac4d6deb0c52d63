"""Random graphs, with commits, new code and jobs in a random order. No glob matches, so nothing runs."""

import os
import random
import time
from collections import Counter
from itertools import pairwise

import pytest

from lakefuse.caller import Caller
from lakefuse.history.events import Access
from lakefuse.history.publish import NewCommit, publish
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.pipelines import assigning, defining
from lakefuse.pipelines.finishing import finish
from lakefuse.pipelines.flushing import downstream_jobs
from lakefuse.pipelines.messages import FlushTarget, JobReport, PinnedCommit, Poll
from lakefuse.pipelines.records import Failure
from lakefuse.pipelines.spec import InputSpec, Spec
from lakefuse.pipelines.timeline import turn_of

SOURCES = ["a", "b", "c"]
WORKER = "0" * 32


class World:
    def __init__(self, lake, chance):
        self.lake, self.store, self.chance = lake, lake.store, chance
        self.caller = Caller.current()
        self.inputs = {}
        self.claimed = []
        self.expected = Counter()
        for name in SOURCES:
            self.store.create_repo(name, "me@here", Access(0o755, 0, 0))

    def upstream(self, name):
        return {name}.union(*map(self.upstream, self.inputs.get(name, ())))

    def changed(self, name):
        self.expected.update(one for one in self.inputs if name in self.upstream(one))

    def commit(self, name):
        repo = self.store.repo(name)
        head = repo.branch("main").head
        with repo.writer() as writer:
            publish(repo, "main", NewCommit("commit", head.root, (head,), "me", "me@here", "Change"), writer)
        self.changed(name)

    def apply(self, name):
        earlier = [*SOURCES, *(one for one in self.inputs if one < name)]
        self.inputs[name] = self.chance.sample(earlier, self.chance.randint(1, 3))
        inputs = {one: InputSpec(one, glob="/none") for one in self.inputs[name]}
        defining.apply(self.lake, self.caller, Spec(name, f"echo {self.chance.random()}", inputs), ())
        self.changed(name)

    def work(self, fail=False):
        """Claim what is ready, and end one job. False if there was none."""
        busy = tuple(job.job_turn for job in self.claimed)
        self.claimed += assigning.poll(self.store, Poll(WORKER, os.getpid(), True, busy, None)).new
        if not self.claimed:
            return False
        job = self.claimed.pop(self.chance.randrange(len(self.claimed)))
        report = JobReport(
            job.job_turn, job.basis, job.spec.number, (), Failure("no") if fail else None, 1, 0
        )
        is_wanted = turn_of(self.store.repo_by_id(job.job_turn.repo_id)) == job.job_turn.turn
        assert bool(finish(self.lake, self.caller, report)) == is_wanted
        assert finish(self.lake, self.caller, report) is None
        return True

    def retry(self):
        return sum(defining.retry(self.caller, self.store.repo(name)) for name in self.inputs)

    def made_from(self, name, commit, found):
        """Follows the commits' own metadata, and fails where two ways lead to different commits."""
        assert found.setdefault(name, commit) is commit
        for key, value in commit.commit.metadata.items():
            if key.startswith("input."):
                self.made_from(key[6:], self.store.repo(key[6:]).state.commits[bytes.fromhex(value)], found)
        return found

    def outputs(self, name):
        return [one for one in self.store.repo(name).state.order if one.event.action == "pipeline"]


@pytest.mark.parametrize("trouble", ["none", "clocks", "failures"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_outputs_are_consistent_never_go_back_and_reach_the_heads(tmp_path, monkeypatch, seed, trouble):
    monkeypatch.setattr(assigning, "POLL_SECONDS", 0)
    chance, clock = random.Random(seed), time.time_ns
    with Lake(Options(str(tmp_path / "store"), state=tmp_path / "state")) as lake:
        world = World(lake, chance)
        for _ in range(40):
            roll = chance.random()
            if roll < 0.25:
                world.apply(f"p{chance.randint(0, min(len(world.inputs), 3))}")
            elif roll < 0.6:
                with monkeypatch.context() as patch:
                    skew = chance.randint(-(10**9), 10**9) if trouble == "clocks" else 0
                    patch.setattr(time, "time_ns", lambda skew=skew: clock() + skew)
                    world.commit(chance.choice(SOURCES))
            elif roll < 0.65:
                world.retry()
            else:
                world.work(fail=trouble == "failures" and chance.random() < 0.4)
        while world.work() or world.retry():
            pass

        heads = {name: lake.store.repo(name).branch("main").head for name in [*SOURCES, *world.inputs]}
        for name in world.inputs:
            sets = [world.made_from(name, commit, {}) for commit in world.outputs(name)]
            for old, new in pairwise(sets):
                assert all(old[one].number <= new[one].number for one in old.keys() & new.keys())
            assert sets[-1] == {one: heads[one] for one in world.upstream(name)}
            assert trouble != "none" or len(sets) == world.expected[name]

        target = FlushTarget(
            tuple(PinnedCommit(one, lake.store.names[one], heads[one].hex) for one in SOURCES), {}
        )
        jobs = downstream_jobs(assigning.schedule_for(lake.store, target, refresh=True), target)
        assert {job.name: job.commit for job in jobs} == {name: heads[name] for name in world.inputs}
