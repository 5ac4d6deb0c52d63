"""Take each month's costs from its revenue. Both inputs come from one commit of sales."""

import csv
import os
from pathlib import Path


def total(path: Path, column: str) -> int:
    return sum(int(row[column]) for row in csv.DictReader(path.read_text().splitlines()))


inputs = Path(os.environ["LAKEFUSE_IN"])
with open(Path(os.environ["LAKEFUSE_OUT"], "margin.csv"), "w") as output:
    print("month,margin", file=output)
    for month in sorted((inputs / "sales").glob("*.csv")):
        margin = total(inputs / "revenue" / month.name, "revenue") - total(month, "cost")
        print(f"{month.stem},{margin}", file=output)
