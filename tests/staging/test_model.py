"""The branch model with no mount, which is fast, and can look at the nodes after each step."""

import itertools
import shutil
import threading
from random import Random

import msgspec
import pytest
from hypothesis.stateful import invariant, rule

from lakefuse.blocking import before_waiting
from lakefuse.caller import Caller
from lakefuse.gc.leases import LeaseKeeper
from lakefuse.history.events import Access
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.lake.uploads.offloading import Offloading
from lakefuse.objects.store import Objects
from lakefuse.operations.call import Call
from lakefuse.operations.table import table
from lakefuse.staging import records
from lakefuse.staging.nodes import Directory
from tests.support.disks import Unmounted
from tests.support.models.branch_model import BranchModel, run_model, seeds


class UnmountedModel(BranchModel):
    def __init__(self, directory, fetched):
        self.directory = directory
        self.fetched = fetched
        self.lake = self.open("state")
        self.lake.store.create_repo("r", "me@here", Access(0o755, 0, 0))
        super().__init__(self.open("elsewhere"), "r")

    def open(self, state):
        return Lake(Options(str(self.directory / "store"), state=self.directory / state))

    def disk(self, ref):
        return Unmounted(self.lake.view(self.lake.store.repo("r"), ref))

    def call(self, operation, scope="", /, **arguments):
        found = table()[operation]
        call = Call(self.lake, Caller.current(), "r", self.branch, scope.encode())
        return msgspec.to_builtins(found.run(call, found.parse(arguments)))

    def restart(self, *, killed, empty_state):
        state = self.directory / "state"
        if killed:
            shutil.copytree(state / "staging", self.directory / "at-death")
        self.lake.close()
        if killed:
            shutil.rmtree(state / "staging")
            (self.directory / "at-death").rename(state / "staging")
        if empty_state:
            shutil.rmtree(state)
        self.lake = self.open("state")

    def teardown(self):
        super().teardown()
        self.lake.close()
        self.elsewhere.close()
        shutil.rmtree(self.directory)

    def change(self, random, most=6):
        found = super().change(random, most)
        self.fetched.clear()
        for node in list(self.lake.staging.shared.inodes.values()):
            if random.random() < 0.5:
                node.workspace.release(node)
        return found

    @rule(seed=seeds)
    def tidy(self, seed):
        self.change(Random(seed))
        self.lake.staging.sweep()
        self.lake.staging.shared.database.fold()

    @rule(seed=seeds)
    def offload(self, seed):
        self.change(Random(seed))
        lake, state = self.lake, self.lake.state
        leases = LeaseKeeper(lake.store, lake.staging, state.marker.id, state.leases, state.new_identity)
        Offloading(lake, leases, threading.Event()).run(1)

    @invariant()
    def the_database_holds_just_the_staged_nodes(self):
        workspace = self.twins.tested.workspace
        staged = set(workspace.staged_nodes())
        known = self.lake.staging.shared.inodes.values()
        assert staged == {node for node in known if node.workspace is workspace and node.staged}
        workspace.save()
        stored = workspace.shared.database.scan(records.NODE + workspace.key)
        assert {key[-8:] for key, _ in stored} == {records.number(node.id) for node in staged}
        for node in staged:
            for name, child in node.overlay.items() if isinstance(node, Directory) else ():
                assert child is not None or workspace.committed(node, name) is not None


@pytest.mark.slow
def test_a_workspace_behaves_like_a_plain_directory(tmp_path, monkeypatch):
    fetched, load = set(), Objects.load

    def load_after_a_wait(self, object_id, decode):
        # As with a cold cache, each step must be able to start again wherever it reads.
        if object_id not in fetched:
            before_waiting(lambda: fetched.add(object_id))
        return load(self, object_id, decode)

    monkeypatch.setattr(Objects, "load", load_after_a_wait)
    monkeypatch.setattr("os.fsync", lambda fd: None)
    monkeypatch.setattr("os.fdatasync", lambda fd: None)
    monkeypatch.setattr("lakefuse.lake.uploads.offloading._READER_PATIENCE", 0)
    numbers = itertools.count()
    run_model(lambda: UnmountedModel(tmp_path / str(next(numbers)), fetched), examples=25, steps=30)
