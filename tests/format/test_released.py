"""What each released format wrote opens whole."""

import hashlib
import json
import os
import stat
import tarfile
from pathlib import Path

import pytest

from lakefuse.history import events
from tests.format import second_reader
from tests.format.write_sample import COMMITTED, SETTINGS, SPARSE_SIZE, STAGED
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import Repo

ARCHIVES = sorted(Path(__file__).parent.glob("version-*.tar.xz"))


def unpack(archive, directory):
    with tarfile.open(archive) as packed:
        # Debian 12 has Python 3.11.2, which came before filters.
        packed.extraction_filter = getattr(tarfile, "data_filter", None)
        packed.extractall(directory)
    return directory


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def sample(request, tmp_path):
    return unpack(request.param, tmp_path)


def shows(directory, files):
    return {name: (directory / name).read_bytes() for name in files} == files


def test_committed_data_and_its_history(sample, mounted):
    recorded = json.loads((sample / "recorded.json").read_text())
    repo = Repo(mounted.remount(empty_state=True) / "hr")
    main = repo / "@main"
    assert shows(main, COMMITTED)
    assert (os.readlink(main / "link"), os.getxattr(main / "noise.bin", "user.unit")) == (
        "table.csv",
        b"metres",
    )
    assert (os.listdir(main / "hollow"), (main / "hollow").stat().st_mode) == ([], 0o40700)
    text = (main / "text.txt").stat()
    assert (text.st_mtime, text.st_uid, text.st_gid) == (1000000000.5, 7, 8)
    with open(main / "sparse", "rb") as sparse:
        sparse.seek(SPARSE_SIZE - 2)
        assert sparse.read() == b"\0\0end\n"
    assert (main / "imported/outside.txt").stat().st_size == len("outside")
    assert sorted(os.listdir(mounted)) == ["copies", "hr", "sales"]
    assert sorted(os.listdir(repo)) == ["@first", "@main", "@side", "@work", "history"]
    assert stat.S_IMODE((repo / "@side").stat().st_mode) == 0o750
    assert os.listdir(repo / "history/main") == recorded["history"]
    assert lakefuse_json("content_id", main)["content_id"] == recorded["content_id"]
    start = repo.blame("main", "noise.bin")
    assert (start["message"], start["author"], start["metadata"]) == (
        "Start",
        "someone",
        {"source": "sample"},
    )
    assert lakefuse("config", repo).stdout == SETTINGS
    assert [one["path"] for one in lakefuse_json("provenance", main / "sorted.txt")["inputs"]] == [
        "table.csv"
    ]
    checked = lakefuse_json("fsck", repo, "--read-data")
    assert checked["collected"] == [{"path": "table.csv", "commit": recorded["collected"]}]


def test_labels_and_the_anchored_hash(sample, mounted):
    anchored = json.loads((sample / "recorded.json").read_text())["anchored_hash"]
    table = mounted / "hr/@main/table.csv"
    versions = lakefuse_json("lineage", table)["versions"]
    assert [(one["label"], one["parents"], one["message"]) for one in versions] == [
        ("A.1", [], "Start"),
        ("A.2", ["A.1"], "Change a value"),
        ("B.1", ["A.1"], "Add a row"),
        ("A.3", ["A.2", "B.1"], "Merge side into main"),
        ("A.4", ["A.3"], "Doomed"),
    ]
    assert hashlib.sha256(lakefuse("lineage", table, "--canonical").stdout.encode()).hexdigest() == anchored
    verdict = lakefuse_json("verify", table, "--with", f"file:{sample}/anchors.jsonl", "--strict")
    assert (verdict["verdict"], verdict["computed_hash"]) == ("verified", anchored)


def test_staged_changes_show_and_commit(mounted):
    repo = Repo(mounted / "hr")
    work, files = repo / "@work", {**STAGED, "copied/outside.txt": b"outside"}
    assert shows(work, files)
    assert (work / "pipe").is_fifo() and (work / "new.txt").samefile(work / "linked.txt")
    repo.commit("work")
    mounted.remount(empty_state=True)
    assert shows(work, files)
    assert not (work / "empty").exists() and not (work / "many").exists()
    assert (os.readlink(work / "alias"), (work / "counter").stat().st_mode) == ("new.txt", 0o100600)
    assert [one["path"] for one in lakefuse_json("provenance", work / "made.csv")["inputs"]] == ["table.csv"]


def test_its_pipeline_carries_on(mounted):
    Repo(mounted / "sales").commit_files("main", {"c.csv": "c"})
    lakefuse("flush", mounted / "sales/@main", "--run")
    assert Repo(mounted / "copies").files() == {"a.csv": b"a", "b.csv": b"b", "c.csv": b"c"}


def test_the_format_page_is_enough_to_read_each_sample(sample):
    lake = second_reader.Lake(sample / "store")
    repo = lake.repos["hr"]
    files = {os.fsdecode(path): entry[2] for path, entry in repo.walk("main") if stat.S_ISREG(entry[1])}
    sizes = {name: sum(map(len, repo.chunks(data))) for name, data in files.items()}
    assert {name: b"".join(repo.chunks(files[name])) for name in COMMITTED} == COMMITTED
    assert sizes["sparse"] == SPARSE_SIZE + 4
    assert lake.seen == {
        *(event.__struct_config__.tag for event in events.Event.__args__),
        *(f"{kind} {number}" for kind in ("pack of kind", "file of height") for number in (0, 1, 2)),
        *("node of level 0", "node of level 1", "plain object", "compressed object"),
        *("imported file", "bundle", "segment"),
    }
