"""Real engines: DuckDB, Spark and a notebook kernel."""

import pytest

from tests.support.commands import lakefuse
from tests.support.programs import require

pytestmark = pytest.mark.slow


@pytest.fixture
def tables(job_repo):
    job_repo.sh(r"""
        mkdir staff
        printf 'id,team\n1,x\n2,y\n' > staff/one.csv
        printf 'id,team\n3,x\n' > staff/two.csv
        printf 'id,pay\n1,10\n2,20\n3,30\n' > pay.csv
    """)
    job_repo.commit("main")
    return {"staff/one.csv", "staff/two.csv", "pay.csv"}


def test_duckdb(job_repo, tables):
    job_repo.python("""
import duckdb
duckdb.sql("COPY (FROM 'staff/*.csv' JOIN 'pay.csv' USING (id)) TO 'out' (FORMAT parquet, PARTITION_BY team)")
""")
    job_repo.commit("main")
    assert job_repo.inputs("out") == job_repo.inputs("out/team=x") == dict.fromkeys(tables, "process")


def test_spark(job_repo, tables, tmp_path):
    require("java")
    job_repo.python(
        f"""
from pyspark.sql import SparkSession
spark = (
    SparkSession.builder.master('local[2]').config('spark.ui.enabled', False)
    .config('spark.driver.bindAddress', '127.0.0.1').config('spark.driver.host', '127.0.0.1')
    .config('spark.sql.shuffle.partitions', 1).config('spark.sql.warehouse.dir', '{tmp_path}')
    .config('spark.local.dir', '{tmp_path}').getOrCreate()
)
staff = spark.read.csv('staff', 'id int, team string', header=True)
pay = spark.read.csv('pay.csv', 'id int, pay int', header=True)
staff.join(pay, 'id').write.partitionBy('team').parquet('out')
spark.stop()
""",
        env={"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:-UsePerfData"},
        timeout=250,
    )
    job_repo.commit("main")
    assert job_repo.inputs("out/team=x").keys() == job_repo.inputs("out/team=y").keys() == tables
    assert job_repo.impact("pay.csv").keys() >= {
        str(path.relative_to(job_repo.main)) for path in job_repo.main.glob("out/*/*.parquet")
    }


def test_two_notebook_kernels_of_one_server(job_repo, tmp_path):
    job_repo.python(
        """
from jupyter_client.manager import start_new_kernel
kernels = [start_new_kernel(kernel_name='python3', startup_timeout=100) for _ in range(2)]
(_, first), (_, second) = kernels
try:
    for client, cell in [
        (first, "text = open('a').read()"),
        (second, "text = open('b').read()"),
        (first, "lines = !cat c"),
        (first, "open('one', 'w').write(text + lines[0])"),
        (second, "open('two', 'w').write(text)"),
    ]:
        assert client.execute_interactive(cell, timeout=60)['content']['status'] == 'ok'
finally:
    for manager, _ in kernels:
        manager.shutdown_kernel(now=True)
""",
        env={name: str(tmp_path) for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR")},
    )
    assert job_repo.inputs("one") == {"a": "process", "c": "job"}
    assert job_repo.inputs("two") == {"b": "process"}
    refused = lakefuse("rerun", job_repo.main / "two", "--yes", check=False)
    assert (refused.returncode, "notebook kernel" in refused.stderr) == (1, True)
