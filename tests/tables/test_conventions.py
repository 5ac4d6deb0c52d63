"""Files as pandas, polars, Spark and R write them, read as those programs mean them."""

import datetime
import random
import zipfile

import openpyxl
import pandas
import polars
import pytest

from lakefuse import tables
from lakefuse.errors import InvalidValue
from lakefuse.tables import CellChange, ReadOptions, RowChange, Summary, Table, TableSettings

# What `DataFrameWriter.csv` of Spark 4 wrote for these values.
SPARK = {
    'a 12" disc': r'"a 12\" disc"',
    "C:\\dir": r"C:\dir",
    "C:\\a,b\\": r'"C:\\a,b\\"',
    'x\\"y': r'"x\\\"y"',
    "": '""',
    '"q"': r'"\"q\""',
    "l1\nl2": '"l1\nl2"',
    '"open': r'"\"open"',
    "end\\": "end\\",
}


def declared(path, **options):
    return Table.at(path).declared(TableSettings(options=ReadOptions.parse(**options)))


def test_sparks_backslashes_are_escapes_only_within_quotes(write, find_rows):
    path = write("part-0.csv", "k,v\n" + "".join(f"k,{cell}\n" for cell in SPARK.values()))
    assert tables.preview(path).rows == find_rows(path, {"k": "k"}) == tuple(("k", one) for one in SPARK)


def test_a_backslash_before_a_closing_quote_is_text_where_only_that_fits(write):
    page = tables.preview(write("a.csv", 'id,v\n1,"C:\\a,b\\"\n2,x\n'))
    assert (page.rows[0], page.notes) == (("1", "C:\\a,b\\"), ())


def test_where_both_readings_of_a_backslash_fit_the_flag_is_named(write):
    path = write("a.csv", 'id,v\n1,"a,\\\\"\n')
    page = tables.preview(path)
    assert page.rows == (("1", "a,\\\\"),)
    assert "--escape" in page.notes[0]
    for escape, value in (("\\", "a,\\"), ("", "a,\\\\")):
        page = tables.preview(declared(path, escape=escape))
        assert (page.rows, page.notes) == ((("1", value),), ())


@pytest.mark.parametrize(
    "values", [['"Open', "b", 'Vinyl 12"'], ['"Open', "b", "c"], ['"Hi" she said', "b", "c"]]
)
@pytest.mark.slow
def test_quotes_in_a_tsv_that_has_no_quoting_are_text(write, values):
    path = write("a.tsv", "id\tv\n" + "".join(f"{id}\t{value}\n" for id, value in enumerate(values)))
    page = tables.preview(path)
    assert [row[1] for row in page.rows] == values
    assert "--quote" in page.notes[0]
    assert tables.shape(path).rows == 3
    assert tables.shape(declared(path, quote="")).notes == ()


def test_lines_that_a_csv_joins_are_noted_if_each_could_be_a_row(write):
    path = write("a.csv", 'id,v\n1,"Open\n2,b\n3,Vinyl 12"\n')
    shape = tables.shape(path)
    assert shape.rows == 1
    assert "--quote ''" in shape.notes[0]
    assert tables.shape(declared(path, quote="")).rows == 3
    assert tables.shape(declared(path, quote='"')).notes == ()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
@pytest.mark.slow
def test_random_text_from_pandas_and_polars_is_read_back(tmp_path, find_rows, seed, name, delimiter):
    chance = random.Random(seed)
    pieces = ["a", "é", '"', "\\", ",", "\t", "\n", " ", "'"]
    rows = [("k", *("".join(chance.choices(pieces, k=chance.randrange(5))) for _ in "ab")) for _ in range(40)]
    path, columns = tmp_path / name, ["k", "a", "b"]
    pandas.DataFrame(rows, columns=columns).to_csv(path, sep=delimiter, index=False)
    assert find_rows(path, {"k": "k"}) == tuple(rows)
    polars.DataFrame(rows, columns, orient="row").write_csv(path, separator=delimiter)
    assert find_rows(path, {"k": "k"}) == tuple(rows)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"","v","n"\n"x","12"" disc",1\n"y","b",2\n', {}),
        ('"v"\t"n"\n"x"\t"12\\" disc"\t1\n"y"\t"b"\t2\n', {}),
        ('v\tn\nx\t12" disc\t1\ny\tb\t2\n', {}),
        ('"v" "n"\n"x" "12\\" disc" 1\n"y" "b" 2\n', {"delimiter": " "}),
        ("\x01v\x01n\nx\x01'12\" disc'\x011\ny\x01b\x012\n", {"delimiter": "\x01", "quote": "'"}),
    ],
)
@pytest.mark.slow
def test_row_names_and_declared_dialects(write, text, options):
    table = declared(write("a.txt", text), **options)
    page = tables.preview(table)
    assert (page.columns, page.rows) == (("(unnamed)", "v", "n"), (("x", '12" disc', "1"), ("y", "b", "2")))
    assert tables.shape(table).rows == 2


def test_a_doubled_backslash_within_quotes_may_be_sparks(write):
    assert "--escape" in tables.shape(write("a.csv", 'id,v\n1,"a,\\\\b"\n')).notes[0]
    assert not tables.shape(write("b.csv", 'id,v,w\n1,\\\\host,"a,b"\n')).notes


def test_a_file_with_no_header_is_noted(write):
    assert "looks like data" in tables.shape(write("part-0.csv", "1,Ada\n2,Bob\n")).notes[0]


@pytest.mark.parametrize("header", ["id,\ufeffv", 'id,\ufeff"v"', "\ufeff\ufeffid,v"])
def test_a_byte_order_mark_is_no_part_of_a_name(write, header):
    old, new = write("a.csv", "id,v\n1,a\n"), write("b.csv", f"{header}\n1,a\n")
    assert tables.compare(old, new) == tables.Comparison(("id",), Summary())


@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r", "shift_jis"])
def test_a_declared_encoding_serves_the_old_file_and_spares_its_successor(write, encoding):
    text = "id,город\n1,Москва\n2,Омск\n"
    files = write("a.csv", text.encode(encoding)), write("b.csv", text)
    assert tables.compare(*(declared(one, encoding=encoding) for one in files)) == tables.Comparison(
        ("id",), Summary()
    )


def test_an_accent_far_down_decides_the_encoding(write, find_rows):
    path = write("a.csv", ("id,v\n" + "1,abcdefghijklmnopqrstuvwxyz\n" * 50_000 + "2,é\n").encode("cp1252"))
    assert find_rows(path, {"id": "2"}) == (("2", "é"),)


@pytest.mark.parametrize(
    "options",
    [{"encoding": "hex"}, {"encoding": "no"}, {"delimiter": ""}, {"delimiter": '"'}, {"quote": "ab"}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidValue) as refused:
        ReadOptions.parse(**options)
    assert [refused.value.details["key"]] == list(options)


def test_a_workbook_that_misstates_its_extent_is_read(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "v"], [1, "a"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx") as sound, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as odd:
        for name in sound.namelist():
            odd.writestr(name, sound.read(name).replace(b'ref="A1:B2"', b'ref="A0:B2"'))
    assert b"A0:B2" in (tmp_path / "b.xlsx").read_bytes()
    assert tables.preview(tmp_path / "b.xlsx").rows == (("1", "a"),)


@pytest.fixture
def compare_frames(tmp_path):
    def compare_frames(old, new):
        old.to_parquet(tmp_path / "old.parquet")
        new.to_parquet(tmp_path / "new.parquet")
        return tables.compare(tmp_path / "old.parquet", tmp_path / "new.parquet")

    return compare_frames


@pytest.mark.parametrize("index", [lambda years: pandas.RangeIndex(years[0], years[-1] + 1), pandas.Index])
@pytest.mark.slow
def test_a_named_index_is_a_column_even_where_pandas_stores_none(compare_frames, tmp_path, index):
    old, new = (
        pandas.DataFrame({"v": [5, 5, 5]}, index([first, first + 1, first + 2]).rename("year"))
        for first in (2020, 2021)
    )
    found = compare_frames(old, new)
    assert found.rows == (RowChange({"year": "2023"}, "added"), RowChange({"year": "2020"}, "removed"))
    new.to_csv(tmp_path / "new.csv")
    assert tables.compare(tmp_path / "new.csv", tmp_path / "new.parquet").summary.identical


def test_the_row_numbers_that_a_filter_leaves_are_no_column(compare_frames):
    frame = pandas.DataFrame({"id": [1, 2, 3, 4], "v": list("abcd")})
    assert compare_frames(frame, frame[frame.id != 2]).summary == Summary(rows_removed=1)


def test_an_unnamed_index_of_labels_is_kept(compare_frames):
    old, new = (pandas.DataFrame({"v": [5, 5]}, list(labels)) for labels in ("ab", "ac"))
    assert compare_frames(old, new).summary == Summary(rows_added=1, rows_removed=1)


def test_a_duration_counts_with_its_unit(compare_frames, tmp_path):
    def frame(counts, unit):
        return pandas.DataFrame({"id": [1, 2], "v": pandas.Series(counts, dtype=f"timedelta64[{unit}]")})

    found = compare_frames(frame([10, 2], "s"), frame([10_000, 2], "ms"))
    assert (found.columns, found.cells) == ((), (CellChange({"id": "2"}, "v", "2 s", "0.002 s"),))
    polars.DataFrame({"v": [datetime.timedelta(days=-1)]}).write_parquet(tmp_path / "p.parquet")
    assert tables.preview(tmp_path / "p.parquet").rows == (("-86400 s",),)


@pytest.mark.parametrize("frequency", "DMQY")
def test_a_period_is_spelled_as_pandas_spells_it(tmp_path, frequency):
    periods = pandas.PeriodIndex(["1969-05-02", "2024-11-30"], freq=frequency)
    pandas.DataFrame({"v": periods}).to_parquet(tmp_path / "a.parquet")
    assert tables.preview(tmp_path / "a.parquet").rows == tuple((str(one),) for one in periods)
