"""A table with a log merges as one value, unless both sides only appended to a Delta table."""

import json

import pyarrow as pa
import pytest

import lakefuse


def ref(repo, name="main"):
    return lakefuse.Ref((repo / f"@{name}").place)


@pytest.mark.parametrize("top", ["", "data/t/"])
@pytest.mark.parametrize("log", ["_delta_log/{}.json", ".hoodie/{}.commit", "metadata/{}-ab.metadata.json"])
def test_files_of_two_sides_are_never_mixed(lake_repo, log, top):
    lake_repo.commit_files("main", {top + log.format(0): "0", top + "a.parquet": "a"})
    lake_repo.commit_files("work", {top + log.format(1): "1", top + "b.parquet": "b"})
    lake_repo.commit_files("main", {top + log.format(2): "2", top + "c.parquet": "c"})
    table = top.rstrip("/") or "."
    for_cells = {"rows": True, "strategy": "source"}
    for more in ({}, {"rows": True}, for_cells, {"resolve": {top + "b.parquet": "source"}}):
        assert lake_repo.attempt("main", "merge", {"source": "work", **more})["conflicts"] == [table]
    with pytest.raises(lakefuse.LakeError, match="revert the whole table"):
        ref(lake_repo).revert("main", paths=top + "c.parquet")
    lake_repo.merge("work", resolve={table: "source"})
    assert lake_repo.files() == lake_repo.files("work")


def test_a_table_that_one_side_removed_does_not_come_back_in_part(lake_repo):
    lake_repo.commit_files("main", {"t/_delta_log/0.json": "0", "t/a.parquet": "a"})
    lake_repo.commit_files("work", {"t/_delta_log/1.json": "1", "t/b.parquet": "b"})
    (lake_repo / "@main/t").remove(recursive=True)
    lake_repo.commit("main")
    assert lake_repo.attempt("main", "merge", "work")["conflicts"] == ["t"]


def test_a_commit_that_clashes_inside_a_table_names_the_whole_table(lakes, lake_repo):
    lake_repo.commit_files("main", {"t/_delta_log/0.json": "0"})
    there = lakes().repo()
    there.write("main", {"t/_delta_log/1.json": "append", "t/_delta_log/2.json": "compact"})
    lake_repo.commit_files("main", {"t/_delta_log/1.json": "delete"})
    assert there.attempt("main", "commit", "Mine")["conflicts"] == ["t"]


class Delta:
    """The table t of a repo, which deltalake reads and changes in a copy on disk."""

    def __init__(self, repo, directory):
        self.library = pytest.importorskip("deltalake")
        self.repo, self.directories = repo, (directory / str(number) for number in range(1000))

    def copy(self, branch):
        self.repo.write(branch, {})
        root = next(self.directories)
        for name, data in self.repo.files(branch).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
        return root

    def change(self, branch, *steps):
        """A step is a list of ids to append, or a function of the table."""
        root = self.copy(branch)
        for step in steps:
            if callable(step):
                step(self.library.DeltaTable(root / "t"))
            else:
                self.library.write_deltalake(root / "t", pa.table({"id": step}), mode="append")
        files = {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
        self.repo.commit_files(branch, files)

    def ids(self, branch="main", version=None):
        table = self.library.DeltaTable(self.copy(branch) / "t", version)
        return sorted(
            pa.table(self.library.QueryBuilder().register("t", table).execute("select id from t").read_all())[
                "id"
            ].to_pylist()
        )


@pytest.fixture
def delta(lake_repo, tmp_path):
    table = Delta(lake_repo, tmp_path)
    table.change("main", [1, 2])
    return table


@pytest.mark.slow
@pytest.mark.parametrize("rows", [False, True])
def test_choosing_a_side_gives_that_sides_rows(lake_repo, delta, rows):
    delta.change("dev", [10], lambda table: table.optimize.compact())
    delta.change("main", lambda table: table.delete("id = 1"))
    assert lake_repo.attempt("main", "merge", {"source": "dev", "rows": rows})["conflicts"] == ["t"]
    assert "--rows" not in lake_repo.attempt("main", "merge", "dev")["message"]
    lake_repo.merge("dev", rows=rows, resolve={"t": "dest"})
    assert delta.ids() == [2]


@pytest.mark.slow
def test_appends_of_both_sides_follow_each_other_in_the_log(lake_repo, delta):
    def checkpoint(table):
        table.create_checkpoint()

    delta.change("dev", [10], [11], checkpoint)
    delta.change("main", [3], checkpoint)
    assert lake_repo.attempt("main", "merge", "dev")["conflicts"] == ["t"]
    with pytest.raises(lakefuse.LakeError, match="t: both sides only appended to it, so --rows"):
        ref(lake_repo).merge("dev")
    assert (
        "t: merged by rows" in lake_repo.attempt("main", "merge", {"source": "dev", "rows": True})["message"]
    )
    assert [delta.ids(version=number)[2:] for number in (1, 2, 3)] == [[3], [3, 10], [3, 10, 11]]

    # The commits that have been renumbered do not arrive twice, in either direction.
    delta.change("dev", [12])
    delta.change("main", [4])
    lake_repo.merge("dev", rows=True)
    delta.change("dev", [13])
    lake_repo.merge("main", "dev", rows=True)
    assert (delta.ids(), delta.ids("dev")) == ([1, 2, 3, 4, 10, 11, 12], [1, 2, 3, 4, 10, 11, 12, 13])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["upsert", "overwrite"])
def test_a_write_that_would_have_met_the_other_sides_rows_is_no_append(lake_repo, delta, way):
    """Done in turn, the two writes leave id 5 once."""

    def write(table):
        rows = pa.table({"id": [5]})
        if way == "upsert":
            table.merge(rows, "s.id = t.id", "s", "t").when_not_matched_insert_all().execute()
        else:
            delta.library.write_deltalake(table, rows, mode="overwrite", predicate="id = 5")

    delta.change("dev", write)
    delta.change("main", write)
    assert lake_repo.attempt("main", "merge", {"source": "dev", "rows": True})["conflicts"] == ["t"]


def version(number, path, **info):
    actions = {"commitInfo": info}, {"add": {"path": path}}
    return {f"t/_delta_log/{number:020}.json": "\n".join(map(json.dumps, actions))}


@pytest.mark.parametrize("is_blind", [False, True])
def test_spark_says_whether_an_append_read_the_table(lake_repo, is_blind):
    lake_repo.commit_files("main", version(0, "a"))
    lake_repo.commit_files("dev", version(1, "b", operation="WRITE", isBlindAppend=is_blind))
    lake_repo.commit_files("main", version(1, "c"))
    assert lake_repo.attempt("main", "merge", {"source": "dev", "rows": True})["ok"] == is_blind


def test_reverting_a_cleanup_of_the_log_does_not_append_its_commits_again(lake_repo):
    lake_repo.commit_files("main", version(5, "deleted since") | version(6, "b"))
    cleanup = lake_repo.commit_files("main", dict.fromkeys(version(5, "")))
    lake_repo.commit_files("main", version(7, "c"))
    assert lake_repo.attempt("main", "revert", {"commit": cleanup, "rows": True})["conflicts"] == ["t"]


@pytest.mark.slow
def test_taking_one_sides_iceberg_catalog_warns(lake_repo, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db")
    for name, branch in zip("abc", ("main", "dev", "main"), strict=True):
        catalog.create_namespace(name)
        lake_repo.commit_files(branch, {"c.db": (tmp_path / "c.db").read_bytes(), "other.db": name})
    catalog.engine.dispose()
    for more in ({}, {"strategy": "source"}):
        said = lake_repo.attempt("main", "merge", {"source": "dev", **more})["message"]
        assert [line.partition(",")[0] for line in said.splitlines()[1:]] == [
            "c.db: it is an Iceberg catalog"
        ]
