import csv
import gzip
import io
import json
import os
import random
import threading

import pytest

from lakefuse import tables
from lakefuse.errors import NotFound
from tests.support.programs import shared_data

pytestmark = pytest.mark.slow

CLEAN = 'id,name,pay\n1,Zoë,"1,5"\n2,"two\nlines",€7\n3,"say ""hi""",\n'
ROWS = (("1", "Zoë", "1,5"), ("2", "two\nlines", "€7"), ("3", 'say "hi"', ""))
SEMICOLONS = 'id;name;pay\n1;Zoë;1,5\n2;"two\nlines";€7\n3;"say ""hi""";\n'

SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "mark before a quote": CLEAN.replace("id", '"id"').encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace('5"\n', '5"\r\n'),
    "no final newline": CLEAN[:-1],
    "blank rows": "\n" + CLEAN.replace('5"\n', '5"\n\n  \n,,\n') + ",,\n\n",
    "title": "Staff\n" + CLEAN,
    "padded title": "Staff,,\n,,\n" + CLEAN,
    "title with a comma": "Staff, December\n\n" + CLEAN,
    "comments": "# Exported: today\n# By: hr, payroll\n" + CLEAN,
    "everything": ("Staff, by id\n\n" + SEMICOLONS).replace("\n", "\r\n").encode("cp1252"),
    "spaces after commas": 'id, name, pay\n1, Zoë, "1,5"\n2, "two\nlines", €7\n3, "say ""hi""", \n',
    "trailing delimiters": 'id,name,pay,\n1,Zoë,"1,5",\n2,"two\nlines",€7,\n3,"say ""hi""",,\n',
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(write, way):
    saved = write("saved.csv", SAVED[way])
    result = tables.compare(write("clean.csv", CLEAN), saved, key=["id"])
    assert result.summary.identical
    page = tables.preview(saved)
    assert page.columns == ("id", "name", "pay")
    assert tuple(tuple(cell.replace("\r", "") for cell in row) for row in page.rows) == ROWS


def test_what_is_skipped_is_said(write):
    notes = tables.shape(write("a.csv", "Staff\nid,v\n1,é\n,\n".encode("cp1252"))).notes
    assert len(notes) == 3
    assert "Windows-1252" in notes[0]
    assert "line 2" in notes[1]
    assert "1 blank row" in notes[2]


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        (",value\n0,a\n1,b\n", ("(unnamed)", "value"), 2),
        (",a,b\n\nx,p,q\n", ("(unnamed)", "a", "b"), 1),
        ("id,v\n\n1,a\n", ("id", "v"), 1),
        ("#,name\na,b\n#c,d\n", ("#", "name"), 2),
        ("tags\na\nb;c\nd\ne\n", ("tags",), 4),
        ('name\n"Smith, John"\n"Doe, Jane"\n', ("name",), 2),
        ("People\nland,2019,2020\nAW,1,2\n", ("land", "2019", "2020"), 1),
        ("Who,,Pay\nid,name,net\n1,Ada,5\n", ("id", "name", "net"), 1),
        ("a;b\n1,5;2,5\n", ("a", "b"), 1),
        ('"two\nlines",b\n1,2\n', ("two\nlines", "b"), 1),
        ("a,b\r1,2\r", ("a", "b"), 1),
        ("a,b\n1," + "x" * 3_000_000 + "\n", ("a", "b"), 1),
    ],
    ids=range(12),
)
def test_the_header_is_not_mistaken(write, text, columns, rows):
    shape = tables.shape(write("a.csv", text))
    assert (tuple(column.name for column in shape.columns), shape.rows) == (columns, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"1\n",2\n3,4,5\n', "line 4: the row has 3 cells, but the header has 2"),
        ("a,b\n1,2\n3", "line 3: the row has 1 cell,"),
        ("a,b\nx,y,z\np,q,r\n", "line 2: the row has 3 cells"),
        ("id\n1,a\n2,b\n", "line 2: the row has 2 cells"),
        ("name\nAda\nSmith, John\nBob\nCy\n", "line 3: the row has 2 cells"),
        ("a,b\n" + "1,2\n" * 50_000 + "3\n", "line 50002: the row has 1 cell"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote is never closed"),
        ('a,b\n1,"x" "y"\n', "line 2: text follows the closing quote"),
        ("a,b\n1,é\n".encode() + b"2,\xe9\n", "line 3: bytes that are not UTF-8"),
        (b"a,b\n1,\x81\n", "line 2: bytes that are not UTF-8 or Windows-1252"),
        ("a,b\n1,2\n".encode("utf-16")[:-1], "line 2: bytes that are not UTF-16"),
        (gzip.compress(b"a,b\n1,2\n")[:-6], "damaged or cut short"),
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (random.Random(1).randbytes(3000), "binary data"),
    ],
    ids=range(15),
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(write, content, message):
    with pytest.raises(tables.TableError) as refusal:
        tables.shape(write("bad.csv", content))
    assert "bad.csv" in refusal.value.message
    assert message in refusal.value.message


def test_prose_is_not_a_table(write):
    with pytest.raises(tables.NotATable, match=r"notes\.txt is not a table"):
        tables.shape(write("notes.txt", "Some words\nand more\n"))


def test_a_missing_file_is_not_found(tmp_path):
    with pytest.raises(NotFound, match=r"absent\.csv"):
        tables.shape(tmp_path / "absent.csv")


@pytest.mark.parametrize("name", ["v[0].csv", "*.csv", 'it\'s "a".CSV', b"\xff.csv", "a\nb.csv", "x=1/~.csv"])
def test_any_file_name_works(write, find_rows, name):
    write("v0.csv", "other\n1\n")
    assert find_rows(os.fsencode(write(name, CLEAN)), {"id": "1"}) == ROWS[:1]


def test_a_pipe_is_read_once(tmp_path):
    pipe = tmp_path / "63"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert tables.shape(pipe).rows == 3


def test_random_text_is_read_as_pythons_csv_module_reads_it(write, find_rows):
    chance = random.Random(0)
    cells = [
        "",
        "a",
        " ",
        '"a"',
        '""',
        ' "a"',
        '"a" ',
        'a"b',
        '"a""b"',
        '"a\r\n,"',
        '"',
        "\\",
        "\\N",
        '\t"a"',
    ]
    for _ in range(60):
        text = "k,a,b\n" + "".join(f"k,{','.join(chance.choices(cells, k=2))}\n" for _ in range(2))
        path = write("a.csv", text)
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), strict=True))[1:]
        except csv.Error:
            rows = None
        if rows and all(len(row) == 3 for row in rows):
            assert find_rows(path, {"k": "k"}) == tuple(map(tuple, rows)), text
        else:
            with pytest.raises(tables.MalformedTable):
                tables.shape(path)


def test_csv_spectrum(find_rows):
    folder = shared_data("csv-spectrum")
    paths = sorted(folder.glob("csvs*/*.csv"))
    assert len(paths) == 14
    for path in paths:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_text())
        if path.name == "newlines_crlf.csv" and b"\r" not in path.read_bytes():
            continue  # This copy has lost the carriage returns that its JSON expects.
        page = tables.preview(path)
        assert [dict(zip(page.columns, row, strict=True)) for row in page.rows] == expected, path
        first = page.columns[0]
        assert find_rows(path, {first: expected[-1][first]}) == page.rows[-1:], path


@pytest.mark.parametrize(
    ("text", "columns", "is_noted"),
    [
        ("name;price, EUR\nAda;1,5\n", ("name", "price, EUR"), True),
        ("last, first;price, EUR\nL, Ada;1,5\n", ("last, first", "price, EUR"), True),
        ("id,a|b\n1,x|y\n", ("id", "a|b"), True),
        ('id,"a;b;c"\n1,"x;y;z"\n', ("id", "a;b;c"), False),
        ("id,tags\n1,x|y\n", ("id", "tags"), False),
    ],
)
def test_a_note_tells_when_two_delimiters_fit(write, text, columns, is_noted):
    page = tables.preview(write("a.csv", text))
    assert page.columns == columns
    assert ["both fit as the delimiter" in note for note in page.notes] == [True] * is_noted
