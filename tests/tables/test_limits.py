"""Long rows and files that expand: the right answer below each limit, and a quick refusal past it."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from lakefuse import tables
from lakefuse.errors import CheckRefused

pytestmark = pytest.mark.slow

MIB = 1 << 20
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20, 1536 << 20))
from lakefuse.cli.main import main
main()
"""


def compare(*arguments):
    command = [sys.executable, "-c", CAPPED, "compare", "--json", "--limit", "0", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def refusal(path):
    done = compare(path, path)
    assert done.returncode == 1, done.stderr[-500:]
    answer = json.loads(done.stdout)
    assert answer["error"] == "table_too_large"
    assert path.name in answer["message"]
    return answer["message"]


def gzipped(start, block, count, end=b""):
    """A gzip file may be several joined, so this takes no time to make."""
    return gzip.compress(start) + gzip.compress(block) * count + gzip.compress(end)


def workbook(path, row, strings=(b"<si><t>x</t></si>",)):
    """Has a header, and then these pieces of XML."""
    book, plain = openpyxl.Workbook(), io.BytesIO()
    book.active.append([1, 2])
    book.save(plain)
    with (
        zipfile.ZipFile(plain) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        start, end, rest = old.read("xl/worksheets/sheet1.xml").partition(b"</sheetData>")
        members = {name: [old.read(name)] for name in old.namelist()}
        members["xl/worksheets/sheet1.xml"] = [start, *row, end, rest]
        members["xl/sharedStrings.xml"] = [b"<sst>", *strings, b"</sst>"]
        for name, pieces in members.items():
            with new.open(name, "w") as member:
                member.writelines(pieces)
    return path


def test_a_last_row_just_below_the_limit_is_compared(write):
    old, new = write("old.csv", "id,v\n1,a\n"), write("new.csv", f"id,v\n1,a\n2,{'x' * 63 * MIB}\n")
    done = compare(old, new)
    assert json.loads(done.stdout).get("summary", {}).get("rows_added") == 1, done.stdout


def test_a_check_sees_a_long_last_row_or_refuses(lake_repo):
    lake_repo.configure('[[check]]\nunique = "id"')
    with pytest.raises(CheckRefused, match="'id' is not unique"):
        lake_repo.commit_files("main", {"a.csv": f"id,v\n1,a\n1,{'x' * 40 * MIB}\n"})
    with pytest.raises(CheckRefused, match="line 3: a row is longer than the limit of 64 MiB"):
        lake_repo.commit_files("main", {"a.csv": f"id,v\n1,a\n2,{'x' * 64 * MIB}\n"})


@pytest.mark.parametrize(
    ("name", "start", "block", "count", "limit"),
    [
        ("a.jsonl.gz", b'{"v":"', b"x" * MIB, 1000, "500 times"),
        ("a.jsonl.gz", b'{"v":"', b"x" * MIB, 100, "64 MiB"),
        ("a.csv.gz", b"a,b\n1,", "語".encode() * MIB, 22, "64 MiB"),
        ("a.csv.gz", b"a,b\n", b"1,2\n" * (MIB // 4), 4000, "500 times"),
        ("a.csv.gz", b'a,b\n1,"', (b"x" * 1023 + b"\n") * 1024, 100, "line 2: a row is longer"),
        ("a.csv.gz", b"a", b",a" * 200_000, 1, "100,000 columns"),
    ],
    ids=range(6),
)
def test_text_past_a_limit_is_refused(write, name, start, block, count, limit):
    assert limit in refusal(write(name, gzipped(start, block, count)))


def test_a_preview_of_a_file_that_expands_is_refused(write):
    with pytest.raises(tables.TableTooLarge):
        tables.preview(write("a.jsonl.gz", gzipped(b'{"v":"', b"x" * MIB, 1000)))


def test_a_workbook_past_a_limit_is_refused(tmp_path):
    path = tmp_path / "a.xlsx"
    huge = [b"x" * MIB] * 70
    inline = [b'<row r="2"><c r="A2" t="inlineStr"><is><t>', *huge, b"</t></is></c></row>"]
    assert "64 MiB" in refusal(workbook(path, inline))
    assert "64 MiB" in refusal(workbook(path, [], [b"<si><t>", *huge, b"</t></si>"]))
    far = [b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>']
    assert "32,000,000 cells" in refusal(workbook(path, far))
    repeats = [b'<row r="%d"><c r="A%d" t="s"><v>0</v></c></row>' % (row, row) for row in range(2, 5000)]
    assert "500 times" in refusal(workbook(path, repeats, [b"<si><t>", huge[0], b"</t></si>"]))


def test_a_far_cell_that_has_only_a_style_does_not_count(tmp_path):
    styled = [b'<row r="1048576"><c r="XFD1048576" s="0"/></row>']
    assert tables.shape(workbook(tmp_path / "a.xlsx", styled)).rows == 0


def test_parquet_past_a_limit_is_refused(tmp_path):
    path, cell = tmp_path / "a.parquet", "x" * 70 * MIB
    for rows, limit in ((1, "64 MiB"), (4, "500 times")):
        with pyarrow.parquet.ParquetWriter(
            path, pyarrow.schema({"v": "string"}), compression="zstd"
        ) as writer:
            for _ in range(rows):
                writer.write_table(pyarrow.table({"v": [cell]}))
        assert limit in refusal(path)
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 100_000, ["x" * 500_000])
    pyarrow.parquet.write_table(pyarrow.table({"v": repeated}), path, write_statistics=False)
    assert "500 times" in refusal(path)
