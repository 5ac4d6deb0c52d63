"""The fsspec file system, under fsspec's own tests and the libraries that people use it from."""

import errno
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.tests import abstract

import lakefuse
from tests.support.systems import python
from tests.support.urls import WORK, command

pytestmark = pytest.mark.slow

ROWS = {"id": [1, 2, 3, 4], "department": ["Sales", "R&D", "Sales", "R&D"], "salary": [10.5, 20, 30, 40]}


@pytest.fixture
def fs(work):
    return fsspec.filesystem("lakefuse")


class TestFsspecsOwn(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, work):
        return fsspec.filesystem("lakefuse")

    @pytest.fixture
    def fs_path(self):
        return "hr/@work"


def test_pandas_needs_only_the_url(work, tmp_path, monkeypatch):
    monkeypatch.delenv("LAKEFUSE_STORE")
    program = f"""
import pandas, sys
frame, options = pandas.DataFrame({ROWS}), {{"storage_options": {{"store": sys.argv[1]}}}}
frame.to_parquet("{WORK}/new/staff.parquet", **options)
frame.to_csv("{WORK}/staff.csv.gz", index=False, **options)
frame.to_excel("{WORK}/staff.xlsx", index=False, **options)
assert pandas.read_parquet("{WORK}/new/staff.parquet", **options).equals(frame)
assert pandas.read_csv("{WORK}/staff.csv.gz", **options).equals(frame)
assert pandas.read_excel("{WORK}/staff.xlsx", **options).equals(frame)
"""
    python(program, tmp_path / "store")
    assert [change.path for change in work.status()] == ["new/staff.parquet", "staff.csv.gz", "staff.xlsx"]


def test_pyarrow_writes_a_dataset_that_duckdb_and_dask_read(fs, work):
    import dask.dataframe
    import duckdb
    import pyarrow.dataset

    table, layout = pyarrow.table(ROWS), {"filesystem": fs, "format": "parquet"}
    pyarrow.dataset.write_dataset(
        table, "hr/@work/staff", partitioning=["department"], partitioning_flavor="hive", **layout
    )
    work.commit("Add staff")
    found = pyarrow.dataset.dataset("hr/@work~0/staff", partitioning="hive", **layout).to_table()
    assert found.sort_by("id").to_pydict() == ROWS
    with duckdb.connect() as sql:
        sql.register_filesystem(fs)
        totals = f"select department, sum(salary) total from '{WORK}/staff/*/*.parquet' group by 1"
        sql.sql(f"copy ({totals}) to '{WORK}/totals.parquet'")
        sql.sql(f"copy ({totals} order by 2) to '{WORK}/totals.parquet'")
    frame = dask.dataframe.read_parquet(f"{WORK}/totals.parquet")
    assert frame.compute().total.tolist() == [40.5, 60]
    with work.transaction("Repartition") as tx:
        dask.dataframe.read_parquet(f"{WORK}/staff").to_parquet(str(tx / "again"), overwrite=True)
    assert dask.dataframe.read_parquet(f"{WORK}~0/again").salary.sum().compute() == 100.5


def test_xarray_on_zarr_keeps_each_version(work):
    import numpy
    import xarray

    heat = xarray.Dataset({"t": (("day", "x"), numpy.arange(40.0).reshape(4, 10))}).chunk(day=1)
    heat.to_zarr(f"{WORK}/heat.zarr", consolidated=False)
    first = work.commit("Four days").commit
    heat.to_zarr(f"{WORK}/heat.zarr", append_dim="day", consolidated=False)
    assert xarray.open_zarr(f"{WORK}/heat.zarr", consolidated=False).t.sum().compute() == 2 * 780
    (heat + 1).to_zarr(f"{WORK}/heat.zarr", mode="w", consolidated=False)
    assert xarray.open_zarr(f"{WORK}/heat.zarr", consolidated=False).equals(heat + 1)
    assert xarray.open_zarr(f"lakefuse://hr/@{first}/heat.zarr", consolidated=False).equals(heat)


def _doubled(fs, name):
    fs.pipe_file(f"hr/@work/{name}.twice", fs.cat_file(f"hr/@work/{name}") * 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_in_threads_and_forked_children_whatever_their_environment(fs, monkeypatch):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: fs.pipe_file(f"hr/@work/{n}", b"%d" % n), range(40)))
    monkeypatch.delenv("LAKEFUSE_STORE")
    assert pickle.loads(pickle.dumps(fs)).cat_file("hr/@work/7") == b"7"
    unfinished = fs.open("hr/@work/unfinished", "wb")
    with multiprocessing.get_context("fork").Pool(2) as children:
        children.starmap(_doubled, [(fs, n) for n in range(6)])
    unfinished.discard()
    assert fs.cat("hr/@work/*.twice") == {f"hr/@work/{n}.twice": b"%d%d" % (n, n) for n in range(6)}
    assert len(fs.ls("hr/@work")) == 46


def test_a_file_left_open_at_exit_or_across_a_fork_says_so(fs, work):
    fs.pipe_file("hr/@work/a", b"1")
    program = f"""
import fsspec, os
reading, writing = fsspec.open("{WORK}/a").open(), fsspec.open("{WORK}/b", "w").open()
writing.write("half")
if not os.fork():
    for step in (reading.read, lambda: writing.buffer.write(b"the child's")):
        try:
            step()
        except OSError as error:
            os.write(1, error.strerror.encode())
    os._exit(0)
os.wait()
"""
    done = python(program)
    assert done.stdout.count("opened before a fork") == 2
    assert "b was never closed, so it was not saved" in done.stderr
    assert [change.path for change in work.status()] == ["a"]


@pytest.mark.parametrize("compression", [None, "gzip", "xz", "zip"])
@pytest.mark.parametrize(("mode", "data"), [("w", "whole"), ("wb", b"whole")])
def test_a_file_is_stored_whole_or_its_with_fails(fs, work, compression, mode, data):
    with fs.open(f"{WORK}/a", mode, compression=compression) as file:
        file.write(data)
    with pytest.raises(KeyError), fs.open(f"{WORK}/a", mode, compression=compression) as file:
        file.write(data[:2])
        raise KeyError
    with fs.open(f"{WORK}/a", mode.replace("w", "r"), compression=compression) as file:
        assert file.read() == data
    with pytest.raises(OSError, match="work"), fs.open(f"{WORK}/b", mode, compression=compression) as file:
        file.write(data)
        work.delete(force=True)


@pytest.mark.parametrize(
    ("old", "new", "options", "expected"),
    [
        ("d/*", "d/old/", {"recursive": True}, {"d/old/a": "d/a", "d/old/b": "d/b", "d/old/e/a": "d/e/a"}),
        ("d/*", "d/e/x/", {}, {"d/e/x/a": "d/a", "d/e/x/b": "d/b", "d/e/a": "d/e/a"}),
        ("d/*", "d/", {"recursive": True}, {"d/a": "d/a", "d/b": "d/b", "d/e/a": "d/e/a"}),
        ("d", "f", {"recursive": True, "maxdepth": 1}, {"f/a": "d/a", "f/b": "d/b", "d/e/a": "d/e/a"}),
        ("d/", "f", {"recursive": True}, {"f/a": "d/a", "f/b": "d/b", "f/e/a": "d/e/a"}),
    ],
)
def test_a_move_of_many_files_loses_none(fs, old, new, options, expected):
    fs.pipe({f"{WORK}/{name}": name.encode() for name in expected.values()})
    fs.mv(f"{WORK}/{old}", f"{WORK}/{new}", **options)
    assert {path.removeprefix("hr/@work/"): fs.read_text(path) for path in fs.find(WORK)} == expected
    assert all(fs.ls(path) for path in fs.find(WORK, withdirs=True))


def test_a_move_that_could_lose_a_file_is_refused(fs, work):
    a, b, other = paths = [f"hr/@work/{name}" for name in ("a", "b", "d/a")]
    fs.pipe({path: path.encode() for path in paths})
    with work.transaction("Takes nothing") as tx:
        for old, new in (([a, b], [b, a]), ([a, other], f"{WORK}/e/"), (a, str(tx / "a"))):
            with pytest.raises(OSError, match=r"twice|outside the transaction"):
                fs.mv(old, new)
    assert fs.cat(fs.find(WORK)) == {path: path.encode() for path in paths}


def test_a_recursive_copy_says_what_it_could_not_copy(fs, work):
    fs.pipe_file("hr/@work/a.csv", b"1")
    for old, new in (("hr/@work/*.csv", "hr/@wrok/d/"), (["hr/@work/absent"], ["hr/@work/b"])):
        with pytest.raises(FileNotFoundError):
            fs.cp(old, new, recursive=True)


def test_a_block_that_fails_or_cannot_be_undone_changes_nothing(fs, work):
    fs.pipe_file(path := "hr/@work/a", b"1")
    with pytest.raises(KeyError), fs.open(path, "r+") as file:
        file.truncate(0)
        raise KeyError
    for change in (fs.rm, fs.touch, lambda _: fs.pipe(path, b"2"), lambda _: fs.mv(path, f"{path}2")):
        with pytest.raises(OSError, match="transactions are not supported"), fs.transaction:
            change(path)
    assert fs.cat(fs.find(WORK)) == {path: b"1"}


def test_an_open_file_keeps_its_version(fs, work):
    fs.pipe_file("hr/@work/a", b"old" * 100_000)
    with fs.open("hr/@work/a") as file:
        assert file.read(3) == b"old"
        fs.pipe_file("hr/@work/a", b"new")
        work.commit("New")
        assert (file.read(), fs.cat_file("hr/@work/a")) == (b"old" * 99_999, b"new")


@pytest.mark.parametrize(
    ("url", "number", "words"),
    [
        ("lakefuse://hr/@v1/a", errno.EROFS, "@v1 is read-only"),
        ("lakefuse://hr/@main/a", errno.EROFS, "main of hr is protected"),
        ("lakefuse://hr/@wrok/d/a", errno.ENOENT, "wrok"),
        ("lakefuse://rh/@work/a", errno.ENOENT, "there is no repo 'rh'"),
        ("lakefuse://hr/work/a", errno.EINVAL, "refs start with @"),
        ("lakefuse://hr/@work/../@main/a", errno.EINVAL, "without '..'"),
    ],
)
def test_a_bad_write_gives_the_mounts_error_and_makes_nothing(fs, work, tmp_path, url, number, words):
    work.tag("v1")
    (tmp_path / "settings").write_text('protected = ["main"]')
    command("config", "lakefuse://hr", tmp_path / "settings")
    with pytest.raises(OSError, match=words) as raised, fsspec.open(url, "wb") as file:
        file.write(b"1")
    assert raised.value.errno == pickle.loads(pickle.dumps(raised.value)).errno == number
    assert isinstance(raised.value, lakefuse.LakeError)
    assert fs.find("", withdirs=True, maxdepth=2) == ["hr", "hr/@main", "hr/@v1", "hr/@work", "hr/history"]
    assert work.status() == []


def test_with_no_store_named_nothing_is_created(tmp_path):
    with pytest.raises(OSError, match="LAKEFUSE_STORE"):
        fsspec.filesystem("lakefuse").exists("hr/@main/a")
    assert not (tmp_path / "xdg-data").exists()


def test_an_outage_is_never_absence_and_stages_nothing(faulty, monkeypatch):
    proxy, store = faulty
    monkeypatch.setattr("lakefuse.storage.remote.PATIENCE_SECONDS", 0.2)
    command("mkdir", "lakefuse://hr", "--store", store.url)
    fs = fsspec.filesystem("lakefuse", store=store.url)
    file = fs.open("hr/@main/a", "wb")
    file.write(bytes(range(256)) * 4096)
    proxy.down()
    for step in (file.close, lambda: fs.exists("hr/@main/b"), lambda: fs.find("hr/@main")):
        with pytest.raises(OSError) as raised:
            step()
        assert raised.value.errno == errno.EIO
    proxy.up()
    assert lakefuse.ref("lakefuse://hr/@main", store=store.url).status() == []
