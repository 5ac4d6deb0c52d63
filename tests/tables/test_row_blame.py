import random

import pytest

from lakefuse.session import locate
from lakefuse.session.tables import blame_row, log_row
from tests.support.commands import lakefuse, lakefuse_json


@pytest.mark.slow
def test_an_auditor_sees_each_value_and_who_promoted_it(repo):
    first = repo.commit_files("main", {"s.csv": "id,name,pay\n1,Ada,10\n2,Bob,20\n"}, "Hire")
    rise = repo.commit_files(
        "rise", {"s.csv": "id,name,pay\n1,Ada,11\n2,Bob,20\n"}, "Raise", author="alice", metadata={"t": "7"}
    )
    merge = repo.merge("rise", message="Approve", author="carol")
    repo.commit_files("main", {"s.csv": "pay;id;name\r\n20;2;Bob\r\n11;1;Ada\r\n"}, "Sort")
    name = repo.commit_files("main", {"s.csv": "id,name,pay\n1,Ada L,11\n"}, "Rename, and dismiss")
    row = repo / "@main/s.csv", "--row", "id=1"

    blamed = lakefuse_json("blame", *row, "--column", "pay")
    assert set(blamed) >= set(repo.blame("main", "s.csv"))
    assert (blamed["commit"], blamed["author"], blamed["staged"]) == (rise, "alice", False)
    assert (blamed["merged_by"], blamed["merge"]["author"]) == (merge, "carol")
    log = lakefuse_json("log", *row, "--column", "pay")["commits"]
    assert [(one["commit"], one["change"], one["old"], one["new"], one["merged_by"]) for one in log] == [
        (rise, "modified", "10", "11", merge),
        (first, "added", None, "10", None),
    ]
    assert [one["commit"] for one in lakefuse_json("log", *row, "--meta", "t=7")["commits"]] == [rise]
    lines = lakefuse("log", *row, "-n", 2).stdout.splitlines()
    assert [line[:8] for line in lines[:3:2]] == [name[:8], rise[:8]]
    assert lines[1::2] == ["  name: Ada -> Ada L", "  pay: 10 -> 11"]
    assert lines[4].startswith(f"  merged by {merge[:8]}")
    assert lines[4].endswith(f"carol (committed by {blamed['committer']}) Approve")
    removed = blame_row(locate(row[0]), {"id": "2"})
    assert (removed.commit, removed.change, removed.old["name"], removed.new) == (
        name,
        "removed",
        "Bob",
        None,
    )


def test_staged_changes_are_flagged_only_in_the_cell_that_has_them(lake_repo):
    commit = lake_repo.commit_files("main", {"s.csv": "id,a,b\n1,x,y\n"})
    lake_repo.write("main", {"s.csv": "id,a,b\n1,x,z\n"})
    place = (lake_repo / "@main/s.csv").place
    found = [blame_row(place, {"id": "1"}, column) for column in "ab"]
    assert [(one.commit, one.new, one.staged) for one in found] == [(commit, "x", False), (commit, "y", True)]
    lake_repo.write("main", {"s.csv": None})
    assert blame_row(place, {"id": "1"}, "a").staged


@pytest.mark.slow
def test_a_link_is_followed_and_mistakes_are_named(repo):
    repo.write("main", {"s.csv": "id,v\n1,x\n", "twice.csv": "id,v\n1,x\n1,y\n", "gone.csv": "id,v\n1,x\n"})
    (repo / "@main/latest.csv").symlink_to("s.csv")
    repo.commit("main")
    change = repo.commit_files("main", {"s.csv": "id,v\n1,y\n", "gone.csv": None})
    repo.write("main", {"new.csv": "id,v\n1,x\n"})
    for name in ("latest.csv", "gone.csv"):
        assert blame_row(locate(repo / "@main" / name), {"id": "1"}).commit == change
    for name, row, message in [
        ("s.csv", "id=9", "has a row with id='9'"),
        ("gone.csv", "id=9", "has a row with id='9'"),
        ("s.csv", "Id=1", "did you mean 'id'"),
        ("twice.csv", "id=1", "more than one row"),
        ("new.csv", "id=1", "commit it first"),
        ("", "id=1", "needs the path of a table"),
    ]:
        done = lakefuse("blame", repo / "@main" / name, "--row", row, check=False)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_the_graph_leaves_out_commits_that_do_not_bear_on_the_table(lake_repo):
    lake_repo.commit_files("main", {"s.csv": "id,v\n1,x\n"})
    for number in range(3):
        lake_repo.commit_files(f"b{number}", {"other": str(number)})
        lake_repo.merge(f"b{number}")
    assert len(lake_repo.call("path_graph", "@main/s.csv")["steps"]) == 2


class Model:
    """Each branch's cells, each with the edits that made it. It knows nothing of the commit graph.

    A partition belongs to one branch, so merges never conflict, and no value is ever written twice.
    """

    def __init__(self, repo, chance):
        self.repo, self.chance = repo, chance
        self.owned = {"main": "1 2", "left": "3 4", "right": "5 6"}
        self.cells = {"main": {}}
        self.edit("main", [(key, column) for key in "123456" for column in "ab"])
        for branch in ("left", "right"):
            (repo / f"@{branch}").mkdir()
            self.cells[branch] = dict(self.cells["main"])

    def edit(self, branch, chosen):
        cells = self.cells[branch]
        values = {cell: edits[0][2] for cell, edits in cells.items()}
        new = {cell: f"v{self.chance.getrandbits(48)}" for cell in chosen}
        owners = [owner for owner, keys in self.owned.items() if owner == branch or not cells]
        files = {f"t/owner={owner}/p.csv": self._shuffled(owner, values | new) for owner in owners}
        commit = self.repo.commit_files(branch, {**files, f"{branch}.txt": str(self.chance.random())})
        for cell, value in new.items():
            cells[cell] = [(commit, values.get(cell), value, None), *cells.get(cell, [])]

    def _shuffled(self, owner, values):
        columns = self.chance.sample(["id", "a", "b"], 3)
        keys = self.chance.sample(self.owned[owner].split(), 2)
        rows = [[values.get((key, column), key) for column in columns] for key in keys]
        return "".join(",".join(row) + "\n" for row in [columns, *rows])

    def merge(self, source, into):
        merge = self.repo.merge(source, into)
        for cell, edits in self.cells[into].items():
            arriving = self.cells[source][cell][: -len(edits)]
            self.cells[into][cell] = [(*edit[:3], merge) for edit in arriving] + edits

    def step(self):
        branch, other = self.chance.sample(list(self.owned), 2)
        cell = self.chance.choice(self.owned[branch].split()), self.chance.choice("ab")
        self.edit(branch, [cell] if self.chance.random() < 0.8 else [])
        if self.chance.random() < 0.6:
            self.merge(branch, other)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_cells_are_followed_through_reordering_and_criss_cross_merges(lake_repo, seed):
    model = Model(lake_repo, random.Random(seed))
    for _ in range(16):
        model.step()
    busiest = sorted(model.cells["main"].items(), key=lambda item: -len(item[1]))[:4]
    assert any(edit[3] for _, edits in busiest for edit in edits)
    place = (lake_repo / "@main/t").place
    for (key, column), edits in busiest:
        found = log_row(place, {"id": key}, column).commits
        assert [(one.commit, one.old, one.new, one.merged_by) for one in found] == edits
        assert blame_row(place, {"id": key}, column).commit == edits[0][0]


def test_a_row_is_followed_into_another_partition(lake_repo):
    first = lake_repo.commit_files("main", {"t/d=a/p.csv": "id,v\n1,x\n2,y\n"})
    move = lake_repo.commit_files("main", {"t/d=a/p.csv": "id,v\n2,y\n", "t/d=b/p.csv": "id,v\n1,x\n"})
    place = (lake_repo / "@main/t").place
    assert blame_row(place, {"id": "1"}, "v").commit == first
    moved = blame_row(place, {"id": "1"}, "d")
    assert (moved.commit, moved.old, moved.new) == (move, "a", "b")


def test_a_row_is_followed_through_renames(lake_repo):
    """`git blame` follows a whole file too."""
    first = lake_repo.commit_files("main", {"raw/a.csv": "id,v\n1,x\n2,y\n", "raw/0.csv": "id,v\n1,q\n"})
    both = "id,v\n1,z\n2,y\n"
    edit = lake_repo.commit_files("main", {"raw/a.csv": both, "raw/0.csv": both})
    (lake_repo / "@move").mkdir()
    (lake_repo / "@move/raw").rename(lake_repo / "@move/clean")
    lake_repo.commit("move")
    late = lake_repo.commit_files("move", {"clean/a.csv": "id,v\n1,z\n2,w\n"})
    lake_repo.commit_files("main", {"other": "1"})
    merge = lake_repo.merge("move")
    (lake_repo / "@main/clean/a.csv").rename(lake_repo / "@main/b.csv")
    lake_repo.commit_files("main", {"raw/a.csv": "id,v\n1,unrelated\n"})
    place = (lake_repo / "@main/b.csv").place
    found = log_row(place, {"id": "1"}, "v")
    assert [(one.commit, one.old, one.new) for one in found.commits] == [(edit, "x", "z"), (first, None, "x")]
    assert found.notes == ["b.csv was renamed, and is followed into clean/a.csv, raw/a.csv"]
    blamed = blame_row(place, {"id": "2"})
    assert (blamed.commit, blamed.merged_by, blamed.path) == (late, merge, "b.csv")

    gone = lake_repo.commit_files("main", {"b.csv": None})
    (lake_repo / "@main/raw/a.csv").rename(lake_repo / "@main/b.csv")
    back = lake_repo.commit("main")
    assert [one.commit for one in log_row(place, {"id": "1"}).commits][:2] == [back, gone]
