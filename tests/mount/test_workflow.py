"""The main workflow from a shell, with nothing but everyday tools."""

import csv
import json
import os

import pytest

from tests.support.commands import sh
from tests.support.programs import CHECKOUT, require, shared_data

WORKFLOW = r"""
mkdir hr hr/@ingest1 hr/@ingest2 hr/@transformation
cp "$DATA/Employees.csv" hr/@ingest1/
cp "$DATA/Salaries.csv" hr/@ingest2/
echo '{"message": "Ingest employees", "metadata": {"source": "hr"}}' > hr/@ingest1/.lakefuse/commit
setfattr -n user.lakefuse.commit -v '{"message": "Ingest salaries", "metadata": {"source": "pay"}}' \
    hr/@ingest2
echo ingest1 > hr/@transformation/.lakefuse/merge
setfattr -n user.lakefuse.merge -v ingest2 hr/@transformation
cd hr/@transformation
python - <<'PY'
import csv, os
salaries = {row["id"]: row for row in csv.DictReader(open("Salaries.csv"))}
for row in csv.DictReader(open("Employees.csv")):
    row |= salaries[row["id"]]
    os.makedirs(f"partitioned_data/department={row['department']}", exist_ok=True)
    with open(f"partitioned_data/department={row['department']}/part-0.csv", "a") as part:
        csv.writer(part).writerow([row["id"], row["salary"]])
PY
echo "Repartitioned by departments" > .lakefuse/commit
test -z "$(ls ../@main)"
setfattr -n user.lakefuse.merge -v transformation ../@main
"""


def blame(path):
    return json.loads(sh(f"getfattr --only-values -n user.lakefuse.blame.json '{path}'").stdout)


def answers(mount):
    main = mount / "hr/@main"
    engineering = main / "partitioned_data/department=Engineering"
    made = blame(engineering)
    with open(engineering / "part-0.csv") as part:
        salaries = [int(salary) for _, salary in csv.reader(part)]
    return {
        "made": made,
        "ingested": blame(main / "Employees.csv"),
        "before": sorted(os.listdir(mount / f"hr/@{made['parents'][0]}")),
        "history": sh(f"ls '{mount}/hr/history/main'").stdout.split(),
        "salaries": salaries,
    }


def run_workflow(mount, data):
    require("setfattr")
    sh(f'cd "{mount}"' + WORKFLOW, env={"DATA": str(data)})
    return answers(mount)


@pytest.mark.slow
def test_the_public_samples_give_their_known_total(mount):
    salaries = run_workflow(mount, shared_data("lakefs-samples"))["salaries"]
    assert (len(salaries), sum(salaries)) == (8, 595_000)


@pytest.mark.slow
def test_the_main_workflow_on_each_backend(mounts, any_store):
    samples = CHECKOUT / "lakefuse/demo/samples"
    found = run_workflow(mounts(store=any_store), samples)
    assert found["made"]["message"] == "Repartitioned by departments"
    assert (found["ingested"]["message"], found["ingested"]["metadata"]) == (
        "Ingest employees",
        {"source": "hr"},
    )
    assert found["before"] == ["Employees.csv", "Salaries.csv"]
    assert [name.split("_", 3)[3] for name in found["history"]] == [
        "create-the-repo",
        "ingest-employees",
        "ingest-salaries",
        "merge-ingest1-into-transformation",
        "merge-ingest2-into-transformation",
        "repartitioned-by-departments",
        "merge-transformation-into-main",
    ]
    # Every fifth employee is an engineer.
    lines = (samples / "Salaries.csv").read_text().splitlines()[1::5]
    assert found["salaries"] == [int(line.split(",")[1]) for line in lines]
    assert answers(mounts(store=any_store)) == found
