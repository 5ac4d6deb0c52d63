import csv
import subprocess
import sys
import zipfile

import pytest

from tests.support.commands import lakefuse, lakefuse_json
from tests.support.demo import demo_lake
from tests.support.programs import CHECKOUT


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_the_demo_leaves_a_lake_to_explore(tmp_path):
    with demo_lake(tmp_path / "a demo") as (mountpoint, printed):
        main = mountpoint / "hr/@main"
        engineering = main / "partitioned_data/department=Engineering"
        assert lakefuse_json("blame", engineering)["message"] == "Repartitioned by departments"
        inputs = lakefuse_json("provenance", engineering / "part-0.csv")["inputs"]
        assert sorted(one["path"] for one in inputs) == ["Employees.csv", "Salaries.csv"]
        merged = rows(mountpoint / "hr/@transfer/Employees.csv")[0]
        assert (merged["age"], merged["department"]) == ("31", "Sales")
        months = sorted((tmp_path / "a demo/samples").glob("2026-*.csv"))
        margins = [sum(int(sale["price"]) - int(sale["cost"]) for sale in rows(month)) for month in months]
        assert [int(row["margin"]) for row in rows(mountpoint / "margin/@main/margin.csv")] == margins
        assert "4. python3 pets.py report" in printed and "running: python3 pets.py features" not in printed
        assert "$ ls mnt/hr/history/main\n00000001_" in printed
        assert "lakefuse ui mnt" in printed


def test_the_demo_leaves_a_used_directory_alone(tmp_path):
    (tmp_path / "mine").write_text("mine")
    refused = lakefuse("demo", tmp_path, check=False)
    assert (refused.returncode, "is not empty" in refused.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = f"import hatchling.build; hatchling.build.build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=CHECKOUT, check=True)
    files = (path for path in (CHECKOUT / "lakefuse").rglob("*") if path.is_file() and path.suffix != ".pyc")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {str(path.relative_to(CHECKOUT)) for path in files} <= set(wheel.namelist())
