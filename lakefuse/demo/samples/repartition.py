"""Join employees with their salaries, and write one partition for each department."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

if sys.argv[1].startswith("lakefuse://"):
    import lakefuse

    branch = lakefuse.ref(sys.argv[1]).path
else:
    branch = Path(sys.argv[1])
with (branch / "Salaries.csv").open() as file:
    salaries = {row["id"]: row["salary"] for row in csv.DictReader(file)}
departments = defaultdict(list)
with (branch / "Employees.csv").open() as file:
    for row in csv.DictReader(file):
        departments[row.pop("department")].append({**row, "salary": salaries[row["id"]]})
for department, rows in departments.items():
    partition = branch / f"partitioned_data/department={department}"
    partition.mkdir(parents=True, exist_ok=True)
    with (partition / "part-0.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
