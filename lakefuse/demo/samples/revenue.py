"""Total each month's prices."""

import csv
import os
from pathlib import Path

for month in Path(os.environ["LAKEFUSE_IN"], "sales").glob("*.csv"):
    total = sum(int(sale["price"]) for sale in csv.DictReader(month.read_text().splitlines()))
    Path(os.environ["LAKEFUSE_OUT"], month.name).write_text(f"month,revenue\n{month.stem},{total}\n")
