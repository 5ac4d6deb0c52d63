"""What a row merge keeps of a file: bytes, places, dialect, encoding, line ends and types."""

import datetime
import gzip
import io
from decimal import Decimal
from functools import partial

import duckdb
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import astuple

from lakefuse.tables import ReadOptions, TableError
from tests.support.samples.row_merges import merge_files


@pytest.fixture
def merge(tmp_path):
    """Of one file's base, dest and source. Gives its bytes, or the clashes if there are any left."""

    def merge(*versions, name="t.csv", **options):
        data = [one.encode() if isinstance(one, str) else one for one in versions]
        files, clashes = merge_files(
            tmp_path, *({name: one} if one is not None else {} for one in data), **options
        )
        return list(map(astuple, clashes)) if clashes and not options.get("side") else files[name]

    return merge


TEXTS = {
    "odd quotes, blank lines and no last line end": (
        'id,a,b\n"1",x,"y"\n\n2,"x",y\n,,\n3,x,y',
        'id,a,b\n"1",x,"y"\n\n2,"D",y\n,,\n3,x,y',
        'id,a,b\n1,x,y\n2,x,"S"\n3,x,y\n4,"new",y\n',
        'id,a,b\n"1",x,"y"\n\n2,"D","S"\n,,\n3,x,y\n4,"new",y',
    ),
    "new rows keep their neighbours, and dest's come first": (
        "id,a\n1,x\n5,x\n",
        "id,a\n0,d\n1,x\n5,x\n8,d\n",
        "id,a\n1,x\n2,s\n3,s\n5,x\n9,s\n",
        "id,a\n0,d\n1,x\n2,s\n3,s\n5,x\n8,d\n9,s\n",
    ),
    "the source was saved by Excel in Europe": (
        "id,a,b\n1,x,y\n2,x,y\n",
        "id,a,b\n1,D,y\n2,x,y\n",
        '\ufeffid;a;b\r\n2;x;y\r\n1;x;1,5\r\n3;"a;b";y\r\n',
        'id,a,b\n1,D,"1,5"\n2,x,y\n3,a;b,y\n',
    ),
    "a mark, a title and CRLF": (
        "\ufeffStaff\r\n\r\nid,a,b\r\n1,x,y\r\n2,x,y\r\n",
        "\ufeffStaff\r\n\r\nid,a,b\r\n1,D,y\r\n2,x,y\r\n",
        "Staff in May\n\nid,a,b\n1,x,S\n",
        "\ufeffStaff in May\r\n\r\nid,a,b\r\n1,D,S\r\n",
    ),
    "line breaks in cells": (
        'id,a,b\n1,"x\n2,y",y\n2,5" disc,y\n',
        'id,a,b\n1,"x\n2,y",D\n2,5" disc,y\n',
        'id,a,b\n1,"x\n\n",y\n2,5" disc,S\n',
        'id,a,b\n1,"x\n\n",D\n2,5" disc,S\n',
    ),
    "each side adds a column": (
        "id,a\n1,x\n",
        "id,a,d\n1,x,D\n2,x,D\n",
        '"id","s","a"\n1,"S",x\n3,S,x\n',
        'id,"s",a,d\n1,"S",x,D\n2,,x,D\n3,S,x,\n',
    ),
    "a dropped column, and a new row": (
        "id,a,b\n1,x,y\n",
        "id,a,b\n1,D,y\n2,x,y\n",
        "id,a\n1,x\n",
        "id,a\n1,D\n2,x\n",
    ),
    "both sides made the file": (None, "id,a\n1,x\n2,d\n", "id,a\n1,x\n3,s\n", "id,a\n1,x\n2,d\n3,s\n"),
    "a row with no key": (
        "id,a,b\n1,x,y\n,sum,1\n",
        "id,a,b\n1,D,y\n,sum,1\n",
        "id,a,b\n1,x,y\n,sum,2\n",
        "id,a,b\n1,D,y\n,sum,2\n",
    ),
    "R's header has no cell above the row names": (
        '"id","a"\n"r1",1,"x"\n"r2",2,"x"\n',
        '"id","a"\n"r1",1,"D"\n"r2",2,"x"\n',
        '"id","a","s"\n"r1",1,"x",NA\n"r2",2,"x",5\n',
        '"id","a","s"\n"r1",1,"D",NA\n"r2",2,"x",5\n',
    ),
    "mixed line ends, and no last one": (
        "id,a\r\n1,x\n2,x\r\n3,abc\n4,x",
        "id,a\r\n1,x\n2,D\r\n3,abc\n4,x",
        "id,a\r\n1,S\n2,x\r\n3,abc\n",
        "id,a\r\n1,S\n2,D\r\n3,abc",
    ),
    "Spark's first escaped quote": (
        "id,a\n1,x\n",
        "id,a\n1,D\n",
        'id,a\n1,x\n2,"12\\" disc"\n',
        'id,a\n1,D\n2,"12\\" disc"\n',
    ),
    "Spark's last escaped quote goes": (
        'id,a,b\n1,"a,\\\\b",y\n2,"\\"",y\n',
        'id,a,b\n1,"a,\\\\b",D\n2,"\\"",y\n',
        'id,a,b\n1,"a,\\\\b",y\n3,x,y\n',
        'id,a,b\n1,"a,\\\\b",D\n3,x,y\n',
    ),
    "Spark's quote comes to a file that doubles them": (
        'id,a\n1,"a""b"\n',
        'id,a\n0,D\n1,"a""b"\n',
        'id,a\n1,"a\\"b"\n2,"c\\"d"\n',
        'id,a\n0,D\n1,"a""b"\n2,"c""d"\n',
    ),
    "the last stray quote goes from a file that never quotes": (
        'id\ta\tb\n1\t"x"\ty\n2\t"Open\ty\n',
        'id\ta\tb\n1\t"x"\tD\n2\t"Open\ty\n',
        'id\ta\tb\n1\t"x"\ty\n3\tx\ty\n',
        'id\ta\tb\n1\t"x"\tD\n3\tx\ty\n',
    ),
    "a stray quote comes to a file that quotes": (
        'id\ta\n1\t"x\ty"\n',
        'id\ta\n0\tD\n1\t"x\ty"\n',
        'id\ta\n2\t"Open\n',
        'id\ta\n0\tD\n2\t"""Open"\n',
    ),
    "the source's sep= line and padded title are its dialect": (
        "Staff\nid,a,b\n1,x,y\n",
        "Staff\nid,a,b\n1,D,y\n",
        "sep=;\nStaff;;\nid;a;b\n1;x;S\n",
        "Staff\nid,a,b\n1,D,S\n",
    ),
    "a row of groups from the source takes dest's dialect and width": (
        "id,a,b\n1,x,y\n",
        "id,a,b,d\n1,x,y,D\n",
        "Who;Pay, gross;\nid;a;b\n1;x;S\n",
        'Who,"Pay, gross",,\nid,a,b,d\n1,x,S,D\n',
    ),
    "a row of groups widens with the header": (
        "Who,Pay,\nid,a,b\n1,x,y\n",
        "Who,Pay,\nid,a,b\n1,D,y\n",
        "Who,Pay,,\nid,a,b,s\n1,x,y,S\n",
        "Who,Pay,,\nid,a,b,s\n1,D,y,S\n",
    ),
    "dest's sep= line stays": (
        "sep=;\nid;a;b\n1;x;y\n",
        "sep=;\nid;a;b\n1;D;y\n",
        "Staff\nid;a;b\n1;x;S\n",
        "sep=;\nStaff\nid;a;b\n1;D;S\n",
    ),
    "pandas' row numbers do not clash": (
        ",id,a\n0,11,x\n1,12,x\n2,13,x\n",
        ",id,a\n0,11,x\n1,12,D\n",
        ",id,a\n0,12,x\n1,13,x\n",
        ",id,a\n0,12,D\n",
    ),
    "old Mac line ends": ("id,a\r1,x\r2,x\r", "id,a\r1,D\r2,x\r", "id,a\r1,x\r2,S\r", "id,a\r1,D\r2,S\r"),
}


@pytest.mark.parametrize("case", TEXTS)
@pytest.mark.slow
def test_the_bytes_of_a_merged_csv(merge, case):
    *versions, wanted = TEXTS[case]
    assert merge(*versions).decode() == wanted


@pytest.mark.parametrize(
    ("encoding", "mark"), [("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff"), ("cp1252", "")]
)
def test_it_keeps_the_encoding_of_dest(merge, encoding, mark):
    def saved(text):
        return (mark + text).encode(encoding)

    merged = merge(saved("id,a\n1,é\n2,x\n"), saved("id,a\n1,éé\n2,x\n"), "id,a\n1,é\n2,€\n")
    assert merged == saved("id,a\n1,éé\n2,€\n")


@pytest.mark.parametrize(("encoding", "wanted"), [("cp1251", "cp1251"), ("utf-16", "utf-8")])
def test_a_file_that_is_all_ascii_takes_the_encoding_of_its_new_rows(merge, encoding, wanted):
    merged = merge("id,a\n1,x\n", "id,a\n1,D\n", "id,a\n1,x\n2,Москва\n".encode(encoding))
    assert merged == "id,a\n1,D\n2,Москва\n".encode(wanted)


def test_a_declared_encoding_and_escape_are_kept(merge):
    texts = 'id,a,b\n1,"ж\\"",y\n', 'id,a,b\n1,"ж\\"",Д\n', 'id,a,b\n1,"ж\\",",y\n', 'id,a,b\n1,"ж\\",",Д\n'
    *versions, wanted = (text.encode("cp1251") for text in texts)
    assert merge(*versions, options=ReadOptions(encoding="cp1251", escape="\\")) == wanted


def test_gzip_stays_gzip(merge):
    versions = (gzip.compress(text) for text in (b"id,a\n1,x\n", b"id,a\n1,D\n", b"id,a\n1,x\n2,S\n"))
    assert gzip.decompress(merge(*versions, name="t.csv.gz")) == b"id,a\n1,D\n2,S\n"


def test_json_members_keep_their_spelling_and_their_types(merge):
    merged = merge(
        '{"id": 1, "n": 1.50, "z": "1", "o": {"b": 1, "a": [2]}}\n{ "id":2 }\n{"id":3,"z":"3","gone":1}\n',
        '{"id": 1, "n": 1.50, "z": "1", "o": {"b": 2, "a": [2]}}\n{ "id":2 }\n'
        '{"id":3,"z":"3","gone":1,"d":1}\n',
        '{"z":1,"o":{"a":[2],"b":1},"n":1.5,"id":1}\n{"id":2}\n{"id":3,"z":"\\u00e9"}\n',
        name="t.jsonl",
    )
    assert merged.decode().splitlines() == [
        '{"id": 1, "n": 1.50, "z":1, "o": {"b": 2, "a": [2]}}',
        '{ "id":2 }',
        '{"id":3,"z":"\\u00e9","d":1}',
    ]


CLASHES = {
    "two values": (
        "id,a,b\n1,D,d\n",
        "id,a,b\n1,S,y\n",
        ("a", "x", "S", "D"),
        "id,a,b\n1,S,d\n",
        "id,a,b\n1,D,d\n",
    ),
    "a delete": ("id,a,b\n", "id,a,b\n1,S,y\n", ("a", "x", "S", None), "id,a,b\n1,S,y\n", "id,a,b\n"),
    "a dropped column": (
        "id,a,b\n1,D,y\n",
        "id,b\n1,s\n",
        ("a", "x", None, "D"),
        "id,b\n1,s\n",
        "id,a,b\n1,D,s\n",
    ),
}


@pytest.mark.parametrize("case", CLASHES)
@pytest.mark.slow
def test_a_side_settles_only_the_cells_that_clash(merge, case):
    dest, source, clash, *settled = CLASHES[case]
    versions = "id,a,b\n1,x,y\n", dest, source
    assert merge(*versions) == [({"id": "1"}, *clash)]
    assert [merge(*versions, side=side).decode() for side in ("source", "dest")] == settled


def test_a_new_row_does_not_lose_its_value_to_a_renamed_column(merge):
    assert merge("id,a\n1,x\n", "id,a\n1,x\n2,D\n", "id,b\n1,x\n") == [({"id": "2"}, "a", None, None, "D")]


@pytest.mark.parametrize(
    ("versions", "words"),
    [
        (("id,a\n1,x\n1,y\n", "id,a\n1,x\n", "id,a\n1,y\n"), "not unique: base repeats id=1"),
        (("id,a\n1,x\n", "id,a\n1,y\n", "id,a\n1,x\n2,x\n2,x\n"), "not unique: source repeats id=2"),
        (("id,a\n1,x\n", "id,a\n1,y\n", "key,a\n1,x\n"), "has no column 'id'"),
        (("id,a\n1,x\n", "id,a\n1,y\n", "id,a\n1,x,x\n"), "line 2"),
        ((b"id,a\n1,\xe9\n", b"id,a\n1,\xe8\n", "id,a\n1,é\n2,ж\n"), "cp1252, which has no 'ж'"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_merged_is_refused_whatever_the_side(merge, versions, words):
    with pytest.raises(TableError, match=words):
        merge(*versions, side="source")


def parquet(table, **options):
    pq.write_table(
        pa.Table.from_pandas(table) if isinstance(table, pandas.DataFrame) else table,
        data := io.BytesIO(),
        **options,
    )
    return data.getvalue()


def test_parquet_keeps_its_types_metadata_and_compression(merge):
    schema = pa.schema(
        [
            pa.field("id", pa.uint16(), nullable=False),
            ("at", pa.timestamp("ms", "Europe/Oslo")),
            ("price", pa.decimal128(9, 2)),
            ("tags", pa.list_(pa.string())),
            ("kind", pa.dictionary(pa.int8(), pa.string())),
            ("score", pa.float32()),
            ("blob", pa.binary()),
        ],
        {"owner": "sales"},
    )
    noon = datetime.datetime(2026, 1, 1, 12, tzinfo=datetime.UTC)
    row = {
        "at": noon,
        "price": Decimal("1.50"),
        "tags": [],
        "kind": "a",
        "score": float("nan"),
        "blob": b"\xff",
    }

    def version(*rows):
        return parquet(pa.Table.from_pylist([row | one for one in rows], schema), compression="zstd")

    ours, theirs = {"price": Decimal("2.25"), "kind": "d"}, {"tags": [None], "blob": b"\xfe"}
    merged = merge(
        version({"id": 1}, {"id": 2}, {"id": 3}),
        version({"id": 1, **ours}, {"id": 3}),
        version({"id": 1, **theirs}, {"id": 2}, {"id": 4, "kind": "s"}, {"id": 3}),
        name="t.parquet",
    )
    wanted = version({"id": 1, **ours, **theirs}, {"id": 4, "kind": "s"}, {"id": 3})
    got, wanted = (pq.ParquetFile(io.BytesIO(data)) for data in (merged, wanted))
    assert got.schema_arrow.equals(wanted.schema_arrow, check_metadata=True)
    assert str(got.read().to_pylist()) == str(wanted.read().to_pylist())
    assert got.metadata.row_group(0).column(0).compression == "ZSTD"


def test_parquet_has_dictionaries_where_dest_has_them(merge):
    def version(a, b):
        return parquet(pa.table({"id": [1], "a": [a], "b": [b]}), use_dictionary=["b"])

    merged = merge(version("x", "y"), version("D", "y"), version("x", "S"), name="t.parquet")
    group = pq.read_metadata(pa.BufferReader(merged)).row_group(0)
    assert [group.column(at).has_dictionary_page for at in range(3)] == [False, False, True]
    assert pq.read_table(pa.BufferReader(merged)).to_pylist() == [{"id": 1, "a": "D", "b": "S"}]


def test_pandas_reads_what_both_of_its_users_meant(merge):
    base = pandas.DataFrame({"id": [1, 2, 3, 4], "n": [10, 20, 30, 40], "s": list("abcd")})
    dest, source = base[base.id != 2].assign(n=[11, 30, 40]), base.assign(n=[10, 20, None, 40.5])
    merged = merge(*map(parquet, (base, dest, source)), name="t.parquet")
    wanted = pandas.DataFrame({"id": [1, 3, 4], "n": [11, None, 40.5], "s": list("acd")})
    pandas.testing.assert_frame_equal(pandas.read_parquet(io.BytesIO(merged)), wanted)


def test_an_index_that_pandas_stored_as_a_range_is_a_key(merge):
    def frame(years, values):
        return pandas.DataFrame({"n": values}, index=pandas.Index(years, name="year"))

    versions = (
        frame(range(2020, 2023), [0, 1, 2]),
        frame(range(2021, 2023), [1, 2]),
        frame(range(2020, 2024), [0, 1, 5, 3]),
    )
    merged = merge(*map(parquet, versions), name="t.parquet", key=["year"])
    pandas.testing.assert_frame_equal(
        pandas.read_parquet(io.BytesIO(merged)), frame([2021, 2022, 2023], [1, 5, 3])
    )


def column(values, kind=None, other="x", **options):
    rows = len(values)
    return parquet(pa.table({"id": range(rows), "v": pa.array(values, kind), "w": [other] * rows}), **options)


def ordered(values, categories):
    return pa.array(pandas.Categorical(values, categories, ordered=True))


DAY = datetime.datetime(2026, 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "edited", "retyped"),
    [
        ([1.5], [1234567.891], pa.array([1.5], pa.float32())),
        ([1], [1, 5], [True]),
        ([DAY], [DAY, DAY.replace(hour=5)], [DAY.date()]),
        ([{"a": 1, "b": 1}], [{"a": 1, "b": 2}], [{"a": 1}]),
        (ordered(["a"], ["a", "b"]), ordered(["a", "b"], ["a", "b"]), ordered(["a"], ["a", "c"])),
    ],
    ids=["float", "boolean", "date", "struct", "category"],
)
def test_a_value_that_a_new_type_would_change_is_refused(merge, base, edited, retyped):
    for dest, source, side in ((edited, retyped, "dest"), (retyped, edited, "source")):
        with pytest.raises(TableError, match="'v' does not fit its type"):
            merge(column(base), column(dest), column(source), name="t.parquet", side=side)


@pytest.mark.slow
def test_a_value_that_reads_the_same_in_a_new_type_is_converted(merge):
    versions = column([0.1, 1 / 3]), column([0.7, 1 / 3], other="D"), column([0.1, 1 / 3], pa.float32())
    merged, wanted = merge(*versions, name="t.parquet"), column([0.7, 1 / 3], pa.float32(), other="D")
    assert pq.read_table(io.BytesIO(merged)) == pq.read_table(io.BytesIO(wanted))


def with_attributes(frame):
    frame.attrs = {"unit": "kg"}
    return frame


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.assign(n=pandas.array([2**60 + 1, None], "Int64")),
        lambda frame: frame.assign(at=frame["at"].dt.tz_convert("Europe/Oslo")),
        lambda frame: frame.assign(size=pandas.Categorical(["S", "M"], ["S", "M", "L"], ordered=True)),
        lambda frame: frame.set_index("id"),
        lambda frame: with_attributes(frame.copy()),
    ],
    ids=["dtype", "zone", "order", "index", "attributes"],
)
def test_what_only_the_source_changed_of_a_frames_description_is_kept(merge, change):
    sizes = pandas.Categorical(["S", "L"], ["S", "L"], ordered=True)
    base = pandas.DataFrame({"id": [1, 5], "n": [2**60 + 1, 2], "at": DAY, "size": sizes, "w": "x"})
    base["at"] = base["at"].dt.tz_localize("UTC")
    dest = base.assign(w=["D", "x"])
    merged = merge(*map(parquet, (base, dest, change(base))), name="t.parquet")
    got, wanted = pandas.read_parquet(io.BytesIO(merged)), change(dest)
    pandas.testing.assert_frame_equal(got, wanted, check_exact=True)
    assert got.attrs == wanted.attrs


def test_polars_reads_a_value_that_the_source_added_to_an_enum(merge):
    def version(values, other):
        frame = polars.DataFrame({"id": [1, 2], "v": values, "w": other}).cast({"v": polars.Enum(values)})
        frame.write_parquet(data := io.BytesIO())
        return data.getvalue()

    merged = merge(
        version(["a", "b"], "x"), version(["a", "b"], "D"), version(["a", "c"], "x"), name="t.parquet"
    )
    assert polars.read_parquet(merged).rows() == [(1, "a", "D"), (2, "c", "D")]


@pytest.mark.slow
def test_parquet_that_would_not_be_written_back_exactly_is_refused(merge, tmp_path):
    def interval(other):
        path = tmp_path / "interval.parquet"
        duckdb.connect().sql(f"SELECT 1 AS id, INTERVAL 1 MONTH AS v, '{other}' AS w").write_parquet(
            str(path)
        )
        return path.read_bytes()

    def int96(nanoseconds, unit="ns"):
        return partial(column, [nanoseconds], pa.timestamp(unit), use_deprecated_int96_timestamps=True)

    wide = partial(column, [10**45], pa.decimal256(50, 0))
    for version, words in ((interval, "an interval"), (wide, "38 digits"), (int96(1001), "a microsecond")):
        with pytest.raises(TableError, match=words):
            merge(*map(version, "xxS"), name="t.parquet")
    last = datetime.datetime(9999, 12, 31)
    merged = merge(*map(int96(last, "us"), "xxS"), name="t.parquet")
    table = pq.read_table(io.BytesIO(merged), coerce_int96_timestamp_unit="us")
    assert table.to_pylist() == [{"id": 0, "v": last, "w": "S"}]


def test_a_time_of_day_stays_in_utc(merge):
    versions = (column([datetime.time(1)], other=other, write_time_adjusted_to_utc=True) for other in "xxS")
    footer = pq.read_metadata(io.BytesIO(merge(*versions, name="t.parquet")))
    assert "isAdjustedToUTC=true" in str(footer.schema.column(1).logical_type)


def test_a_merge_is_refused_if_its_title_would_be_read_as_the_header(merge):
    with pytest.raises(TableError, match="would be taken for the header"):
        merge("id,a,b\n1,x,y\n", "id,a\n1,x\n", "Who,Pay,\nid,a,b\n1,S,y\n")
