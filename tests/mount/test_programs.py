"""Real programs, unchanged, on a branch."""

import errno
import os
import sys
from contextlib import suppress

import pytest

from lakefuse.errors import NothingToCommit
from tests.support.commands import sh
from tests.support.disks import Disk
from tests.support.programs import require

SPARK_JOB = """
import sys
from pyspark.sql import SparkSession

branch, scratch = sys.argv[1:]
spark = SparkSession.builder.master("local[1]").config(map={
    "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "1", "spark.local.dir": scratch,
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}).getOrCreate()
employees, salaries = (spark.read.csv(f"{branch}/{n}.csv", header=True) for n in ("Employees", "Salaries"))
joined = employees.join(salaries, "id")
for message, rows in (("All", joined), ("Without sales", joined.where("department != 'Sales'"))):
    rows.write.mode("overwrite").partitionBy("department").parquet(f"{branch}/partitioned_data")
    with open(f"{branch}/.lakefuse/commit", "w") as control:
        control.write(message)
print(spark.read.parquet(f"{branch}~1/partitioned_data").count())
"""


def totals(directory):
    import pandas

    frame = pandas.read_parquet(directory).astype({"salary": int, "department": str})
    return frame.groupby("department")["salary"].sum().to_dict()


@pytest.mark.slow
def test_spark_joins_partitions_and_overwrites(own_repo, main, tmp_path):
    require("java")
    own_repo.commit_files("main", {
        "Employees.csv": "id,department\n1,Engineering\n2,Sales\n3,Engineering\n",
        "Salaries.csv": "id,salary\n1,100\n2,20\n3,3\n",
    })  # fmt: skip
    (tmp_path / "job.py").write_text(SPARK_JOB)
    env = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    said = sh(f"python job.py '{main}' '{tmp_path}'", cwd=tmp_path, env=env, timeout=250)
    assert said.stdout.split()[-1] == "3"
    assert totals(own_repo / "@main~1/partitioned_data") == {"Engineering": 103, "Sales": 20}
    assert totals(main / "partitioned_data") == {"Engineering": 103}
    assert sorted(os.listdir(main / "partitioned_data")) == [
        "._SUCCESS.crc",
        "_SUCCESS",
        "department=Engineering",
    ]
    assert own_repo.status() == {}


def test_pandas_and_pyarrow_read_back_what_they_wrote(own_repo, main):
    import pandas
    import pyarrow
    import pyarrow.feather

    frame = pandas.DataFrame({"salary": range(30_000), "department": ["a", "b", "c"] * 10_000})
    frame.to_csv(main / "f.csv", index=False)
    frame.to_parquet(main / "parts", partition_cols=["department"])
    frame.to_feather(main / "f.arrow", compression="uncompressed")
    commit = own_repo.commit("main")
    for ref in (main, own_repo / f"@{commit}"):
        assert pandas.read_csv(ref / "f.csv").equals(frame)
        assert totals(ref / "parts") == {"a": 149_985_000, "b": 149_995_000, "c": 150_005_000}
        with pyarrow.memory_map(str(ref / "f.arrow")) as mapped:
            assert pyarrow.feather.read_table(mapped).to_pandas().equals(frame)


def test_duckdb_keeps_a_database_and_writes_partitions(own_repo, main):
    import duckdb

    with duckdb.connect(main / "db") as database:
        database.execute("create table t as select range as n, range % 2 as odd from range(100000)")
        database.execute(f"copy t to '{main}/parts' (format parquet, partition_by odd)")
    first = own_repo.commit("main")
    with duckdb.connect(main / "db") as database:
        database.execute("delete from t where odd = 1")
    second = own_repo.commit("main")
    for commit, count in ((first, 100_000), (second, 50_000)):
        with duckdb.connect(own_repo / f"@{commit}/db", read_only=True) as database:
            assert database.sql("select count(*) from t").fetchall() == [(count,)]
    query = f"select sum(n) from '{main}/parts/*/*.parquet' where odd = 1"
    assert duckdb.connect().sql(query).fetchall() == [(2_500_000_000,)]


def picture(root):
    return {path: (one.item, one.mtime_ns) for path, one in Disk(root).scan().items()}


@pytest.fixture
def source(tmp_path):
    require("setfattr")
    sh(
        """mkdir -p source/d/empty source/closed; cd source; seq 100000 > d/big; : > none; echo x > closed/f
        truncate -s 3M sparse; echo end >> sparse; ln -s d/big link; ln d/big hard; chmod 751 none
        setfattr -n user.a -v 1 none; setfattr -n user.b -v 2 d; chmod 555 closed; chmod 750 .
        touch -h -d '2001-02-03 04:05:06.123456789' link d/big d/empty closed d .""",
        cwd=tmp_path,
    )
    return tmp_path / "source"


@pytest.mark.parametrize(
    "command",
    [
        'cp -a "$FROM/." "$TO"',
        'rsync -aHXS --delete "$FROM/" "$TO"',
        'tar -C "$FROM" --posix --xattrs -Sc . | tar -C "$TO" --xattrs -xp',
    ],
    ids=lambda command: command.split()[0],
)
def test_a_copy_into_a_branch_and_out_of_a_commit_is_exact(command, own_repo, main, source, tmp_path):
    require(command.split()[0])
    assert sh(command, env={"FROM": str(source), "TO": str(main)}).stderr == ""
    assert picture(main) == picture(source)
    assert (main / "hard").samefile(main / "d/big")
    assert (main.stat().st_mode, main.stat().st_mtime_ns) == (
        source.stat().st_mode,
        source.stat().st_mtime_ns,
    )
    commit = own_repo.commit("main")
    (tmp_path / "out").mkdir()
    assert sh(command, env={"FROM": str(own_repo / f"@{commit}"), "TO": str(tmp_path / "out")}).stderr == ""
    assert picture(tmp_path / "out") == picture(source)


def test_rsync_finds_nothing_to_do_after_a_commit(own_repo, main, source):
    require("rsync")
    sh(f"rsync -aX '{source}/' '{main}'")
    own_repo.commit("main")
    (own_repo / "@fork").mkdir(0o750)
    assert sh(f"rsync -aXi --delete '{source}/' '{own_repo}/@fork'").stdout == ""


def test_mv_copies_between_branches_and_repos(shared_mount, own_repo, main, source):
    other = shared_mount.repo("moved-to")
    (own_repo / "@work").mkdir()
    sh(f"cp -a '{source}' '{main}/s'; chmod u+w '{main}/s/closed'")
    before = picture(main / "s")
    sh(f"mv @main/s @work/; mv @work/s '{other}/@main/'", cwd=own_repo.path)
    assert picture(other / "@main/s") == before
    assert os.listdir(main) == os.listdir(own_repo / "@work") == []


def test_python_gets_the_errno_of_an_action_that_runs_once(own_repo, main):
    with pytest.raises(OSError) as refused:
        (main / ".lakefuse/commit").write_text("Nothing")
    assert refused.value.errno == NothingToCommit.errno != errno.EINVAL
    with suppress(OSError), open(main / ".lakefuse/commit", "wb") as control:
        control.write(b"Nothing yet")
        with suppress(OSError):
            control.flush()
        (main / "a").write_text("1")
    assert own_repo.status() == {"a": "added"}


@pytest.mark.parametrize(
    ("copy", "status"),
    [("cp -a", 1), ("rsync -aA", 23), ("cp -dR --preserve=timestamps,ownership", 0), ("rsync -a", 0)],
)
@pytest.mark.slow
def test_a_copy_is_told_that_its_acl_is_not_kept_unless_it_asks_for_none(main, tmp_path, copy, status):
    require("setfacl"), require("rsync")
    sh("mkdir d; echo 1 > d/a; chmod 750 d/a; setfacl -m u:4242:r d/a; touch -d @1000 d/a", cwd=tmp_path)
    assert sh(f"{copy} d {main}/", cwd=tmp_path, check=False).returncode == status
    assert ((main / "d/a").read_text(), (main / "d/a").stat().st_mtime) == ("1\n", 1000)
    assert status or (main / "d/a").stat().st_mode & 0o777 == 0o750
