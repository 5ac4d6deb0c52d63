"""A commit takes the workspace's lock in short turns, and writers get in between."""

import os
from random import Random

import pytest

from lakefuse.caller import Caller
from lakefuse.history.diff import walk
from lakefuse.lake import commits
from lakefuse.lake.lake import Lake
from lakefuse.lake.requests import CommitRequest
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content
from lakefuse.staging import settling, snapshot, turns
from tests.support.disks import Disk, Unmounted


def commit(lake, workspace):
    request = CommitRequest(message="Add", allow_empty=True)
    return commits.commit(lake, workspace, Caller.current(), request).commit


def files_of(disk):
    return {path: one.item.data for path, one in disk.scan().items() if not one.item.is_directory}


def change(random, disks):
    """One random change, made alike on each disk. The first is a plain directory."""
    found = disks[0].scan()
    directories = ["", *(path for path, one in found.items() if one.item.is_directory)]
    files = sorted(found.keys() - directories)
    new = os.path.join(random.choice(sorted(directories)), f"{random.getrandbits(40):x}")
    new += random.choice(["", "", ".tmp"])
    old, data = random.choice(sorted(found) or [new]), random.randbytes(5)
    kind = random.choice(["create", "create", "mkdir", "rename", "rename", "append", "unlink", "link"])
    for disk in disks:
        if kind == "mkdir":
            disk.mkdir(new)
        elif kind == "rename" and old in found and not new.startswith(old):
            disk.rename(old, new, 0)
        elif kind == "unlink" and old in files:
            disk.unlink(old)
        elif kind == "unlink" and old in found and not any(one.startswith(old + "/") for one in found):
            disk.rmdir(old)
        elif kind == "link" and old in files:
            disk.link(old, new)
        else:
            # A commit ends hard links, so only a file with one name is changed in place.
            is_old = kind == "append" and old in files and found[old].links == 1
            handle = disk.open(old if is_old else new, os.O_RDWR | os.O_CREAT)
            disk.write(handle, len(disk.read(handle)), data)
            disk.close(handle)


@pytest.fixture
def shortest_turns(monkeypatch):
    monkeypatch.setattr(turns, "TURN_SECONDS", 0)
    monkeypatch.setattr(settling, "_PART_FILES", 2)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_EXAMPLES", 6))))
@pytest.mark.slow
def test_a_commit_is_of_one_moment_whatever_happens_between_its_turns(
    seed, lake, workspace, tmp_path, monkeypatch, shortest_turns
):
    (tmp_path / "plain").mkdir()
    random, disks, moments = Random(seed), [Disk(tmp_path / "plain"), Unmounted(workspace)], []
    run, objects, committed = turns.Turns.run, workspace.repo.objects, {}
    for disk in disks if seed % 2 else ():
        disk.write(handle := disk.open(".lakefuseignore", os.O_RDWR | os.O_CREAT), 0, b"*.tmp\n")
        disk.close(handle)

    def run_after_a_change(self, step):
        if random.random() < 0.15 and not workspace.lock._is_owned():
            change(random, disks)
        if step.__name__ == "catch_up":
            moments.append(files_of(disks[0]))
        return run(self, step)

    monkeypatch.setattr(turns.Turns, "run", run_after_a_change)
    for _ in range(2):
        for _ in range(15):
            change(random, disks)
        moments.clear()
        stored = walk(objects, commit(lake, workspace).root)
        was_tracked, committed = set(committed.values()), {
            path.decode(): b"".join(FileReader(objects, entry.data))
            for path, entry in stored
            if isinstance(entry.data, Content)
        }  # fmt: skip
        moment = moments[-1]
        left_out = {path for path in moment if ".tmp" in path} if ".lakefuseignore" in moment else set()
        assert committed.items() <= moment.items()
        assert moment.keys() - committed.keys() == left_out or (
            was_tracked and moment.keys() - left_out <= committed.keys()
        )
        assert files_of(disks[1]) == files_of(disks[0])
    monkeypatch.setattr(turns.Turns, "run", run)
    lake.close()
    with Lake(lake.options) as again:
        workspace = again.branch(again.store.repo("r"), "main")
        assert files_of(Unmounted(workspace)) == files_of(disks[0])
        commit(again, workspace)
        assert not snapshot.take(workspace).changes()


def stage_files(workspace, count):
    disk = Unmounted(workspace)
    disk.mkdir("d")
    for number in range(count):
        disk.write(handle := disk.open(f"d/{number}", os.O_RDWR), 0, b"%d" % number)
        disk.close(handle)
    return files_of(disk)


def test_no_turn_of_a_commit_grows_with_the_number_of_files(lake, workspace, monkeypatch, shortest_turns):
    stage_files(workspace, 300)
    batches, write = [], workspace.shared.database.write
    visits, visit, run = [0], snapshot.Snapshot._visit, turns.Turns.run
    monkeypatch.setattr(
        workspace.shared.database, "write", lambda batch: batches.append(batch) or write(batch)
    )
    monkeypatch.setattr(turns.Turns, "run", lambda *call: visits.append(0) or run(*call))
    monkeypatch.setattr(
        snapshot.Snapshot, "_visit", lambda *call: visits.append(visits.pop() + 1) or visit(*call)
    )
    commit(lake, workspace)
    assert (max(visits), sum(visits), workspace.root.staged) == (1, 302, False)
    # Only the last has more, as it drops each part of the intent.
    assert max(map(len, batches[:-1])) <= 3


@pytest.mark.parametrize("turn", range(1, 10, 2))
def test_a_death_between_two_turns_is_finished_by_the_next_mount(
    turn, lake, workspace, monkeypatch, shortest_turns
):
    files, left, run = stage_files(workspace, 7), iter(range(turn)), turns.Turns.run

    def run_or_die(self, step):
        if workspace.intended and next(left, None) is None:
            raise KeyboardInterrupt
        return run(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(turns.Turns, "run", run_or_die)
        commit(lake, workspace)
    lake.close()
    with Lake(lake.options) as again:
        workspace = again.branch(again.store.repo("r"), "main")
        assert (files_of(Unmounted(workspace)), workspace.root.staged) == (files, False)
        assert not list(workspace.shared.database.scan(b"i"))
