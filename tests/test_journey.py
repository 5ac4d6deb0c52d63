"""One piece of work that crosses every feature, shared by two machines through MinIO."""

import json
import os
import sys

import pytest

from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.programs import require
from tests.support.servers import BUCKET

pytestmark = pytest.mark.slow

EXPORTS = {
    "staff.csv": "id,team\n1,Sales\n2,sales\n3,Support\n4,support\n",
    "pay.csv": "id,salary\n1,100\n2,200\n3,300\n4,400\n",
}

SETTINGS = """
protected = ["main"]

[[check]]
name = "one row each"
on = "merge"
branches = ["main"]
paths = "payroll"
schema = "compatible"
unique = ["id"]
"""

CLEAN = """
import pandas

staff = pandas.read_csv("raw/staff.csv")
staff.assign(team=staff.team.str.lower()).to_parquet("staff.parquet", index=False)
"""

JOIN = """
import sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.master("local[1]").config(map={
    "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "1",
    "spark.local.dir": sys.argv[1], "spark.sql.warehouse.dir": sys.argv[1],
}).getOrCreate()
pay = spark.read.csv("raw/pay.csv", "id long, salary long", header=True)
spark.read.parquet("staff.parquet").join(pay, "id").write.partitionBy("team").parquet("payroll")
spark.stop()
"""

# It replaces Spark's file with its own, as a person mending one partition would.
RAISE = """
import pathlib, shutil, sys, pandas

sales = pathlib.Path("payroll/team=sales")
rows = pandas.read_parquet(sales)
rows.loc[rows.id == 1, "salary"] = 150
shutil.rmtree(sales)
sales.mkdir()
rows = rows.drop_duplicates("id") if sys.argv[1] == "once" else pandas.concat([rows, rows])
rows.to_parquet(sales / "part-0.parquet", index=False)
"""

PIPELINE = """
name = "totals"
command = "python total.py"
code = ["total.py"]

[inputs.hr]
repo = "hr"
glob = "/payroll/team=*"
"""

TOTAL = """
import os, pathlib, duckdb

for team in pathlib.Path(os.environ["LAKEFUSE_IN"], "hr/payroll").iterdir():
    (total,) = duckdb.execute("select sum(salary) from read_parquet(?)", [f"{team}/*.parquet"]).fetchone()
    pathlib.Path(os.environ["LAKEFUSE_OUT"], team.name.removeprefix("team=")).write_text(str(total))
"""

QUICK_LOCAL_JAVA = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",
}


def python(script, branch, argument=""):
    variables = {"SCRIPT": script, "ARGUMENT": str(argument), "PYSPARK_PYTHON": sys.executable}
    sh('python -c "$SCRIPT" "$ARGUMENT"', cwd=branch, env=variables | QUICK_LOCAL_JAVA, timeout=250)


def commit(branch, message):
    return lakefuse_json("commit", branch, "-m", message)["commit"]


def totals(mount):
    """What the pipeline makes of `main` as it is now."""
    (made,) = lakefuse_json("flush", mount / "hr/@main", "--run")["commits"]
    return {path.name: int(path.read_text()) for path in (mount / f"totals/@{made['commit']}").iterdir()}


def test_from_import_to_rollback(minio_server, minio_store, mounts, tmp_path):
    require("java")
    prefix = f"{minio_store.url.rpartition('/')[2]}-exports"
    source = f"s3://{BUCKET}/{prefix}"
    for name, text in EXPORTS.items():
        minio_server.s3_client().put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=text.encode())
    for name, text in {"settings.toml": SETTINGS, "totals.toml": PIPELINE, "total.py": TOTAL}.items():
        (tmp_path / name).write_text(text)
    here = mounts(store=minio_store)
    there = mounts(
        "--allow-source", source, store=minio_store, env={"XDG_DATA_HOME": str(tmp_path / "there")}
    )
    ours, theirs = here.repo("hr"), there / "hr"

    # One machine imports, and the other transforms.
    lakefuse("config", ours, tmp_path / "settings.toml")
    (ours / "@load").mkdir()
    lakefuse("import", source, ours / "@load/raw")
    imported = commit(ours / "@load", "Import the exports")
    lakefuse("branch", theirs / "@load", "build")
    python(CLEAN, theirs / "@build")
    commit(theirs / "@build", "Clean the teams")
    python(JOIN, theirs / "@build", tmp_path)
    joined = commit(theirs / "@build", "Join the pay")
    good = lakefuse_json("merge", ours / "@build", ours / "@main")["commit"]
    lakefuse("pipeline", "apply", here, tmp_path / "totals.toml")
    assert totals(there) == {"sales": 300, "support": 700}

    # A check stops a bad change, and passes the mended one.
    (ours / "@raise").mkdir()
    python(RAISE, ours / "@raise", "twice")
    commit(ours / "@raise", "Raise, with repeated rows")
    refused = lakefuse("merge", theirs / "@raise", theirs / "@main", "--json", check=False)
    assert (refused.returncode, json.loads(refused.stdout)["error"]) == (1, "check_refused")
    assert "one row each" in json.loads(refused.stdout)["message"]
    assert ours.head() == good
    lakefuse("branch", "--delete", "--force", ours / "@raise")
    (ours / "@raise").mkdir()
    python(RAISE, ours / "@raise", "once")
    raised = commit(ours / "@raise", "Raise")
    merged = lakefuse_json("merge", theirs / "@raise", theirs / "@main")["commit"]
    assert totals(here) == {"sales": 350, "support": 700}

    # Cells keep their history from Spark's files to pandas's.
    payroll = theirs / "@main/payroll"
    assert lakefuse_json("blame", payroll, "--row", "id=1", "--column", "salary")["commit"] == raised
    assert lakefuse_json("blame", payroll, "--row", "id=2", "--column", "salary")["commit"] == joined
    compared = lakefuse_json("compare", theirs / f"@{good}/payroll", payroll, "--key", "id")
    assert compared["cells"] == [{"key": {"id": "1"}, "column": "salary", "old": "100", "new": "150"}]

    # Provenance leads through the pipeline, pandas, Spark and pandas again, to the import.
    def raw_inputs():
        made = lakefuse_json("provenance", here / "totals/@main/sales", "--recursive")
        assert made["complete"], made["reasons"]
        return {entry["path"] for entry in made["inputs"] if entry["content_id"].startswith("import:")}

    assert raw_inputs() == {"raw/staff.csv", "raw/pay.csv"}
    affected = lakefuse_json("impact", ours / f"@{imported}/raw/pay.csv")["outputs"]
    assert {entry["path"] for entry in affected if entry["repo"] == "totals"} == {"sales", "support"}

    # Collection frees the refused change, and harms neither the anchor nor what is kept.
    anchor = f"file:{tmp_path / 'anchors'}"
    lakefuse("anchor", ours / "@main/payroll", "--to", anchor)
    assert lakefuse_json("gc", there, "--grace", "0")["bytes_freed"] > 0
    assert lakefuse_json("verify", payroll, "--with", anchor, "--strict")["verdict"] == "verified"
    assert lakefuse_json("fsck", ours, "--read-data")["ok"]
    assert raw_inputs() == {"raw/staff.csv", "raw/pay.csv"}

    # A rollback flows downstream, and a machine with nothing cached sees it all.
    lakefuse("rollback", ours / f"@{good}", ours / "@main", "--expect", merged)
    there.remount(empty_state=True)
    assert totals(there) == {"sales": 300, "support": 700}
    assert lakefuse_json("diff", theirs / f"@{good}", theirs / "@main")["changes"] == []
    assert (theirs / "@main/raw/pay.csv").read_text() == EXPORTS["pay.csv"]
    verified = lakefuse_json("verify", payroll, "--with", anchor)
    assert (verified["verdict"], bool(verified["unanchored_versions"])) == ("verified", True)
    assert os.listdir(theirs / "history/main") == os.listdir(ours / "history/main")
