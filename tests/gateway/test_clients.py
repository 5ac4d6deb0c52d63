"""Real clients, each doing what its users do."""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import deltalake
import polars
import pyarrow
import pyarrow.dataset
import pyarrow.fs
import pytest

from tests.support.commands import environment
from tests.support.programs import require

pytestmark = pytest.mark.slow

STAFF = pyarrow.table({"id": range(100), "team": ["a b", "c"] * 50})


@pytest.fixture
def options(gateway):
    return {name.lower(): gateway.env[name] for name in gateway.env if "METADATA" not in name} | {
        "aws_allow_http": "true"
    }


@pytest.fixture
def tree(tmp_path):
    chance = random.Random(3)
    files = {"empty": b"", "a b/é+&.csv": b"1", "a-b": b"2", "a/big": chance.randbytes(17 << 20)}
    for name, data in files.items():
        (tmp_path / "up" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "up" / name).write_bytes(data)
    return files


def program(name, tmp_path, env):
    def run(*arguments):
        command = [require(name), *arguments]
        variables = environment(HOME=str(tmp_path), **env)
        variables.pop("AWS_CA_BUNDLE", None)
        done = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return run


def test_pyarrow(gateway, bucket, owned):
    s3 = pyarrow.fs.S3FileSystem(
        access_key=gateway.key, secret_key=gateway.secret, region="us-east-1", endpoint_override=gateway.url
    )
    layout = {"format": "parquet", "filesystem": s3}
    pyarrow.dataset.write_dataset(
        STAFF, f"{bucket}/main/staff", partitioning=["team"], partitioning_flavor="hive", **layout
    )
    s3.move(f"{bucket}/main/staff/team=c/part-0.parquet", f"{bucket}/main/staff/team=c/moved.parquet")
    owned.commit("main")
    assert sorted(owned.files()) == ["staff/team=a%20b/part-0.parquet", "staff/team=c/moved.parquet"]
    read = pyarrow.dataset.dataset(f"{bucket}/main/staff", partitioning="hive", **layout)
    assert read.to_table().sort_by("id") == STAFF
    s3.delete_dir(f"{bucket}/main/staff")
    assert (
        s3.get_file_info(pyarrow.fs.FileSelector(f"{bucket}/main", recursive=True, allow_not_found=True))
        == []
    )


def test_polars(bucket, options):
    frame = polars.from_arrow(STAFF)
    frame.write_parquet(f"s3://{bucket}/main/staff/1.parquet", storage_options=options)
    assert (
        polars.scan_parquet(f"s3://{bucket}/main/staff/*.parquet", storage_options=options)
        .collect()
        .equals(frame)
    )


def test_delta_writers_race_through_two_gateways(bucket, options, gateways, store):
    table, other = f"s3://{bucket}/main/events", gateways(store)
    second = options | {name.lower(): value for name, value in other.env.items() if "METADATA" not in name}
    deltalake.write_deltalake(table, pyarrow.table({"id": [-1]}), storage_options=options)

    def append(writer):
        for number in range(writer, 10, 2):
            rows = pyarrow.table({"id": [number]})
            deltalake.write_deltalake(table, rows, mode="append", storage_options=(options, second)[writer])

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, range(2)))
    found = deltalake.DeltaTable(table, storage_options=options)
    assert found.version() == 10
    assert sorted(found.to_pyarrow_table(engine="datafusion")["id"].to_pylist()) == list(range(-1, 10))


@pytest.fixture
def rclone(gateway, tmp_path):
    remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": gateway.url, "UPLOAD_CUTOFF": "10M"}
    remote |= {"ACCESS_KEY_ID": gateway.key, "SECRET_ACCESS_KEY": gateway.secret}
    return program("rclone", tmp_path, {f"RCLONE_CONFIG_LAKE_{name}": one for name, one in remote.items()})


def test_rclone(rclone, bucket, owned, tree):
    rclone("sync", "up", f"lake:{bucket}/main/raw")
    said = rclone("check", "up", f"lake:{bucket}/main/raw")
    assert "4 matching files" in said and "could not be checked" not in said
    owned.commit("main")
    rclone("sync", "up", f"lake:{bucket}/main/raw")
    assert owned.status() == {}
    assert owned.files() == {f"raw/{name}": data for name, data in tree.items()}


def test_rclone_loses_no_file_by_a_move_to_another_of_its_keys(rclone, s3, bucket, owned):
    files = {f"d/{number}": b"%d" % number for number in range(20)}
    owned.write("main", files)
    (owned / "@main/link").symlink_to("d/1")
    owned.act("main", "share", ".")
    for line in ("moveto main/d/1 @main/d/1", "moveto main/d/1 main/link", "move @main/d main/d"):
        verb, *places = line.split()
        with pytest.raises(AssertionError, match="two keys of one file"):
            rclone(verb, *(f"lake:{bucket}/{place}" for place in places))
    assert s3.list_objects_v2(Bucket=bucket, Prefix="main/d/")["KeyCount"] == len(files)
    for ref in ("main", "@main"):
        rclone("lsl", f"lake:{bucket}/{ref}/d")
    rclone("delete", f"lake:{bucket}/main/d")
    assert s3.list_objects_v2(Bucket=bucket, Prefix="main/d/")["KeyCount"] == 0


def test_the_aws_command_line(gateway, bucket, owned, tree, tmp_path):
    aws = program("aws", tmp_path, gateway.env)
    aws("s3", "sync", "up", f"s3://{bucket}/main/raw")
    aws("s3", "mv", "--recursive", f"s3://{bucket}/main/raw", f"s3://{bucket}/main/moved")
    assert aws("s3", "ls", f"s3://{bucket}/main/").split() == ["PRE", "moved/"]
    (tmp_path / "message").write_text("Load\n")
    aws("s3", "cp", "message", f"s3://{bucket}/main/.lakefuse/commit")
    log = json.loads(aws("s3", "cp", f"s3://{bucket}/main/.lakefuse/log.json", "-"))
    assert (log["commits"][0]["message"], log["commits"][0]["commit"]) == ("Load", owned.head())
    assert owned.files() == {f"moved/{name}": data for name, data in tree.items()}
    aws("s3", "sync", f"s3://{bucket}/main/moved", "down")
    assert {name: (tmp_path / "down" / name).read_bytes() for name in tree} == tree
