"""The Python API, on a real mount."""

import errno
import os
import pickle
from datetime import UTC

import pandas
import pytest

import lakefuse

pytest_plugins = ["tests.support.shared"]


@pytest.fixture
def main(hr):
    return lakefuse.ref(hr / "@main")


def commit(ref, name, text, **options):
    (ref / name).write_text(text)
    return ref.commit(f"Write {text}", **options)


@pytest.mark.slow
def test_a_notebook_session(main):
    frame = pandas.DataFrame({"id": [1, 2]})
    work = main.branch("work")
    frame.to_parquet(work.path / "staff.parquet")
    assert work.status() == main.diff(work) == [lakefuse.Change("staff.parquet", "added")]
    made = work.commit("Add staff", metadata={"source": "hr-export"})
    assert main.merge(work).commit == main.head
    blame = main.blame("staff.parquet")
    assert (blame.commit, blame.message, blame.metadata) == (
        made.commit,
        "Add staff",
        {"source": "hr-export"},
    )
    assert (blame.time.tzinfo, blame.staged) == (UTC, False)
    assert [one.commit for one in main.log("staff.parquet", limit=1)] == [made.commit]
    assert main.log(metadata={"source": "hr-export"}) == main.log(main / "staff.parquet")

    frozen = main.pin()
    tag = frozen.tag("model-1")
    commit(main, "staff.parquet", "replaced")
    assert pandas.read_parquet(tag / "staff.parquet").equals(frame)
    assert (
        frozen.content_id("staff.parquet")
        == work.content_id("staff.parquet")
        != main.content_id("staff.parquet")
    )
    assert [one["label"] for one in main.lineage("staff.parquet")["versions"]] == ["A.1", "A.2"]
    assert work.provenance("staff.parquet")["commit"] == made.commit
    assert pickle.loads(pickle.dumps(frozen)) == frozen == lakefuse.ref(frozen)
    tag.delete()
    work.delete()
    assert sorted(os.listdir(main.path.parent)) == ["@main", "history"]


def test_a_commit_can_be_named_in_every_way_that_the_api_gives_one(main):
    first = commit(main, "a", "1")
    pinned = main.pin()
    for name in (
        first,
        main.log()[0],
        main.blame("a"),
        pinned,
        pinned.path,
        str(pinned.path),
        first.commit[:7],
    ):
        last = commit(main, "a", "2")
        main.rollback(name, expect=last)
        assert (main / "a").read_text() == "1"
    main.revert(main.log(limit=1)[0], "Undo", author="Ann")
    assert ((main / "a").read_text(), main.blame("a").author) == ("2", "Ann")


def test_a_conflict_raises_with_its_paths_and_can_be_resolved(main):
    name, work = os.fsdecode(b"caf\xe9"), main.branch("work")
    for ref in (main, work):
        commit(ref, "b", ref.name)
        commit(ref, name, ref.name)
    with pytest.raises(lakefuse.MergeConflict) as raised:
        main.merge("work")
    assert (raised.value.code, raised.value.errno) == ("merge_conflict", errno.EBUSY)
    assert raised.value.details["conflicts"] == ["b", name]
    main.merge(work, strategy="dest", resolve={work / name: "source"})
    assert ((main / "b").read_text(), (main / name).read_text()) == ("main", "work")
    assert main.blame(name).path == name


def test_partial_commit_reset_and_with_staged(main):
    for name in "abc":
        (main / name).write_text(name)
    with open(main / "a", "a"):
        assert main.commit("Only a", path="a").open_files == ("a",)
    assert main.blame("b").commit is None
    main.reset("b")
    aside = main.branch("aside", with_staged=True)
    assert (main.status(), aside.status()) == ([], [lakefuse.Change("c", "added")])
    with pytest.raises(lakefuse.StagedChanges):
        aside.delete()
    aside.delete(force=True)


def test_mistakes_raise_lake_errors(main, shared_mount, tmp_path):
    stranger = lakefuse.ref(shared_mount.repo("stranger") / "@main")
    mistakes = {
        "not_in_lake": [lambda: lakefuse.ref(tmp_path)],
        "unknown_ref": [lambda: lakefuse.ref(main.path.with_name("@absent"))],
        "not_found": [lambda: main.blame("absent")],
        "nothing_to_commit": [lambda: main.commit("m")],
        "read_only": [lambda: main.pin().commit("m")],
        "name_taken": [lambda: main.branch("main")],
        "invalid_name": [lambda: main.blame("../@main"), lambda: main.tag("a b")],
        "invalid_value": [
            lambda: lakefuse.ref(main.path.parent),
            lambda: main.merge(stranger),
            lambda: main.merge(None),
            lambda: main.blame(stranger / "a"),
            lambda: main.commit("m", metadata={"rows": 40}),
            lambda: main.commit(b"m"),
            lambda: main.log(limit=-1),
        ],
    }
    for code, calls in mistakes.items():
        for call in calls:
            with pytest.raises(lakefuse.LakeError) as raised:
                call()
            assert raised.value.code == code and raised.value.hint
            assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert len(main.log()) == 1


def test_only_what_all_names_is_offered():
    assert dir(lakefuse) == sorted(lakefuse.__all__)
    assert all(getattr(lakefuse, name).__name__ == name for name in lakefuse.__all__)
