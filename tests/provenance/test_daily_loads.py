"""`stale` and `refresh` on tables that grow with each load."""

import shlex

import pytest

from tests.provenance.test_refresh import reasons, refresh
from tests.support.commands import lakefuse
from tests.support.provenance import JobRepo, require_namespaces

pytestmark = pytest.mark.slow

LOAD = """
import deltalake, os, pyarrow
deltalake.write_deltalake("t", pyarrow.table({"row": open("a").read().split()}), mode="append")
os._exit(0)
"""


@pytest.fixture
def loaded(mount):
    """The table t has been made from the file a."""
    pytest.importorskip("deltalake")
    require_namespaces()
    repo = JobRepo(mount)
    repo.python(LOAD)
    repo.commit("main")
    return repo


def rows(repo):
    program = 'import deltalake, os; print(*deltalake.DeltaTable("t").to_pyarrow_table()["row"], flush=True)'
    return sorted(repo.python(f"{program}; os._exit(0)").stdout.split())


def test_daily_appends_are_stale_only_until_the_next_and_are_never_replayed(loaded):
    for day in ("monday", "tuesday"):
        loaded.sh(f"echo {day} > a")
        loaded.python(LOAD)
        loaded.commit("main")
    after_loads = loaded.stale()
    loaded.sh("echo wednesday > a")
    assert "t/_delta_log/00000000000000000002.json" in loaded.stale()
    answer = refresh(loaded.main, status=1)
    assert all("writes to the table t" in reason for reason in reasons(answer).values())
    assert (answer["ran"], rows(loaded), after_loads) == ([], ["a", "monday", "tuesday"], {})


def test_a_first_write_is_repeated_only_while_it_is_the_whole_table(loaded):
    loaded.sh("echo mended > a")
    assert len(refresh(loaded.main)["ran"]) == 1
    assert rows(loaded) == ["mended"]
    loaded.python(LOAD.replace('"a"', '"b"'))
    assert loaded.stale() == {}
    loaded.sh("echo again > a")
    assert refresh(loaded.main, status=1)["ran"] == []
    assert rows(loaded) == ["b", "mended"]


def test_an_iceberg_table_is_judged_in_the_same_way(job_repo, tmp_path):
    pytest.importorskip("pyiceberg")
    load = f"""
import pyarrow
from pyiceberg.catalog.sql import SqlCatalog
catalog = SqlCatalog("c", uri="sqlite:///{tmp_path}/catalog.db", warehouse="file://{job_repo.path}/@")
catalog.create_namespace_if_not_exists("db")
rows = pyarrow.table(dict(row=open("a").read().split()))
if not catalog.table_exists("db.t"):
    catalog.create_table("db.t", rows.schema)
catalog.load_table("db.t").append(rows)
"""
    for day in ("monday", "tuesday"):
        job_repo.python(load)
        job_repo.commit("main")
        assert job_repo.stale() == {}
        job_repo.sh(f"echo {day} > a")
    answer = refresh(job_repo.main, "--dry-run", status=1)
    assert answer["ran"] == []
    assert {"writes to the table" in reason for reason in reasons(answer).values()} == {True}


def run_on_two_days(repo, command):
    """Then its input changes once more."""
    for day in ("monday", "tuesday"):
        repo.sh(f"echo {day} > a")
        repo.sh(command)
        repo.commit("main")
    repo.sh("echo wednesday > a")


def test_the_partitions_of_earlier_loads_are_not_removed(job_repo):
    require_namespaces()
    load = "mkdir -p t; cp a t/day=$(cat a); cp b t/_SUCCESS"
    run_on_two_days(job_repo, load)
    assert "left t/day=monday" in reasons(refresh(job_repo.main, status=1))["t/day=tuesday"]
    assert job_repo.sh("cat t/day=*").stdout == "monday\ntuesday\n"
    job_repo.sh("rm t/day=monday")
    assert "removed  t/day=tuesday" in lakefuse("refresh", job_repo.main, "--yes", process_group=0).stdout


def in_python(program):
    return f"python -c {shlex.quote(program)}"


INSERT = """
import {0}
db = {0}.connect("t.db")
db.execute("create table if not exists t (day text)")
db.execute("insert into t values (?)", [open("a").read()])
db.commit()
db.close()
"""
ZARR = """
import zarr
zarr.open_array("t", mode="a", shape=(0,), chunks=(1,), dtype="i4").append([len(open("a").read())])
"""
HUDI = "mkdir -p t/.hoodie/timeline; cp a t/data; cp a t/.hoodie/timeline/$(date +%s%N).commit"
LOADS = {
    "delta at the top": in_python(LOAD.replace('"t"', '"."')),
    "hudi": HUDI,
    "sqlite": in_python(INSERT.format("sqlite3")),
    "duckdb": in_python(INSERT.format("duckdb")),
    "zarr": in_python(ZARR),
    "log": "cat a >> t.csv; cp a last",
    "log replaced whole": "cat t.csv a > new || true; mv new t.csv; test -e first || cp a first",
    "empty marker": "mkdir -p t; cp a t/$(date +%s%N); : > t/_SUCCESS",
    "numbered parts": "mkdir -p t; cp a t/part-$(ls t | wc -l)",
}


@pytest.mark.parametrize("is_committed", [True, False])
@pytest.mark.parametrize("kind", LOADS)
def test_no_load_is_lost_or_doubled(job_repo, kind, is_committed):
    require_namespaces()
    if module := {"delta at the top": "deltalake", "zarr": "zarr", "duckdb": "duckdb"}.get(kind):
        pytest.importorskip(module)
    for day in ("monday", "tuesday"):
        job_repo.sh(f"echo {day} > a")
        job_repo.sh(LOADS[kind])
        if is_committed:
            job_repo.commit("main")
    for change in ("true", "echo wednesday > a"):
        job_repo.sh(change)
        before = contents(job_repo)
        lakefuse("refresh", job_repo.main, "--yes", check=False, process_group=0)
        assert contents(job_repo) == before
    assert job_repo.stale()


def contents(repo):
    return repo.sh("find . -type f | sort | xargs md5sum").stdout


def test_the_last_load_is_kept_when_only_it_is_asked_for(job_repo):
    require_namespaces()
    for day in ("monday", "tuesday"):
        job_repo.sh(f"echo {day} > a")
        job_repo.sh("mkdir -p t; cp a t/$(cat a); cp a marker")
        job_repo.commit("main")
    job_repo.sh("echo wednesday > a")
    assert "left t/monday" in reasons(refresh(job_repo.main / "marker", status=1))["marker"]
    assert job_repo.sh("cat t/*").stdout == "monday\ntuesday\n"


def test_a_build_that_ran_again_in_part_is_not_taken_for_a_load(job_repo):
    require_namespaces()
    build = "read word < a; test -e x || echo $word > x; echo $word > y"
    run_on_two_days(job_repo, build)
    refresh(job_repo.main)
    assert job_repo.sh("cat x y").stdout == "wednesday\nwednesday\n"
