"""Seeded random edits on two sides, against a plain model of the cells."""

import csv
import io
import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.models.random_trees import seeds
from tests.support.samples.row_merges import merge_files

VALUES = ["a", "b", "é", "007", "two words", "x,y", 'a "b"', "line\nbreak", "tab\there"]
PARTS = ["p=1", "p=2", "p=3"]


def edited(chance, table, partitioned):
    """A table is its columns, and its rows by key. Keys and values are few, so that the sides often meet."""
    columns, rows = list(table[0]), {key: dict(row) for key, row in table[1].items()}
    for _ in range(chance.randint(1, 4)):
        roll, key = chance.random(), str(chance.randrange(14))
        if roll < 0.07 and len(columns) > 2:
            columns.remove(name := chance.choice(columns))
            rows = {key: {one: row[one] for one in row if one != name} for key, row in rows.items()}
        elif roll < 0.14 and (name := chance.choice("de")) not in columns:
            columns.append(name)
            rows = {key: {**row, name: chance.choice(VALUES[:2])} for key, row in rows.items()}
        elif key not in rows:
            rows[key] = {name: chance.choice(VALUES[:2]) for name in columns}
            rows[key] |= {"p": chance.choice("123")} if partitioned else {}
        elif roll < 0.35:
            del rows[key]
        elif roll < 0.5 and partitioned:
            rows[key]["p"] = chance.choice("123")
        else:
            rows[key][chance.choice(columns)] = chance.choice(VALUES)
    return columns, rows


def expected(base, dest, source, side, has_header):
    """The merged rows, and the (key, column) of each cell that clashes."""
    sides, clashes, merged = {"dest": dest, "source": source}, set(), {}
    keeper = {
        name: one
        for name in base[0]
        for one in sides
        if has_header and name in sides[one][0] and not all(name in other[0] for other in sides.values())
    }
    for key in base[1] | dest[1] | source[1]:
        old, rows = base[1].get(key), {one: table[1][key] for one, table in sides.items() if key in table[1]}
        if old is not None and len(rows) < 2:
            for one, row in rows.items():
                names = row if has_header else row | old
                edits = {(key, name) for name in names if row.get(name) != old.get(name)}
                clashes |= edits
                if edits and side == one:
                    merged[key] = dict(row)
            continue
        merged[key] = {}
        for name in {name for row in rows.values() for name in row}:
            before = (old or {}).get(name)
            values = {one: row.get(name) for one, row in rows.items() if name in row or not has_header}
            changed = {value for value in values.values() if value != before}
            if name in keeper:
                dropper = source if keeper[name] == "dest" else dest
                if changed and (old or set(dropper[0]) - set(base[0])):
                    clashes.add((key, name))
            elif len(changed) > 1:
                clashes.add((key, name))
                changed = {values.get(side)}
            merged[key][name] = changed.pop() if changed else before
    gone = {name for name, one in keeper.items() if one != side or all(name != hit for _, hit in clashes)}
    rows = {
        key: {name: row[name] for name in row if row[name] and name not in gone}
        for key, row in merged.items()
    }
    return rows, clashes


def encode(suffix, columns, rows):
    columns, records = ["id", *columns], [{"id": key, **row} for key, row in rows.items()]
    if suffix == "jsonl":
        return "".join(json.dumps({name: row[name] for name in columns}) + "\n" for row in records).encode()
    if suffix == "parquet":
        schema = pa.schema((name, pa.string()) for name in columns)
        pq.write_table(pa.Table.from_pylist(records, schema), data := io.BytesIO())
        return data.getvalue()
    writer = csv.writer(text := io.StringIO(), dialect="excel" if suffix == "csv" else "excel-tab")
    writer.writerows([columns, *([row[name] for name in columns] for row in records)])
    return text.getvalue().encode()


def decode(suffix, data):
    if suffix == "jsonl":
        return list(map(json.loads, data.splitlines()))
    if suffix == "parquet":
        return pq.read_table(io.BytesIO(data)).to_pylist()
    lines = io.StringIO(data.decode(), newline="")
    return list(csv.DictReader(lines, dialect="excel" if suffix == "csv" else "excel-tab"))


def as_files(chance, suffix, table, partitioned):
    columns, rows = table
    if not partitioned:
        return {f"t.{suffix}": encode(suffix, columns, rows)}
    name = f"part-{chance.randrange(2)}.{suffix}"  # Spark names its files anew on each run.
    groups = {part: {key: row for key, row in rows.items() if row["p"] == part[2:]} for part in PARTS}
    return {f"{part}/{name}": encode(suffix, columns, own) for part, own in groups.items() if own}


@pytest.mark.slow
@pytest.mark.parametrize("partitioned", [False, True], ids=["file", "partitions"])
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_a_merge_gives_the_cells_of_the_model(suffix, partitioned, tmp_path):
    seen = Counter()
    for seed in seeds(14):
        chance = random.Random(f"{suffix} {partitioned} {seed}")
        rows = {str(key): {name: chance.choice(VALUES) for name in "abc"} for key in range(10)}
        base = (
            list("abc"),
            {key: row | ({"p": chance.choice("12")} if partitioned else {}) for key, row in rows.items()},
        )
        tables = [base, edited(chance, base, partitioned), edited(chance, base, partitioned)]
        versions = [as_files(chance, suffix, table, partitioned) for table in tables]
        side = chance.choice(["source", "dest"])
        wanted, clashes = expected(*tables, side, has_header=suffix != "jsonl")

        files, found = merge_files(tmp_path, *versions, side=None)
        assert {(clash.key["id"], clash.column) for clash in found} == clashes, seed
        if clashes:
            files, _ = merge_files(tmp_path, *versions, side=side)
        got = [
            {**row, "p": name[2] if partitioned else None}
            for name, data in files.items()
            for row in decode(suffix, data)
        ]
        assert len(got) == len(wanted), seed
        assert {row.pop("id"): {name: row[name] for name in row if row[name]} for row in got} == wanted, seed
        seen[bool(clashes)] += 1
    assert seen[True] and seen[False]
