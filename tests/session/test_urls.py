"""Commands and the Python API on `lakefuse://` paths."""

import json
import os
import pickle
import shutil

import fsspec
import pytest

import lakefuse
from tests.support.commands import lakefuse_json, sh
from tests.support.programs import CHECKOUT
from tests.support.systems import NO_LINUX, python
from tests.support.urls import WORK, command, command_json

SAMPLES = CHECKOUT / "lakefuse/demo/samples"
ENGINEERING = "partitioned_data/department=Engineering"

FROM_THE_SHELL = f"""
hr=lakefuse://hr
lakefuse mkdir $hr $hr/@ingest1 $hr/@ingest2 $hr/@transformation
lakefuse cp {SAMPLES}/Employees.csv $hr/@ingest1
lakefuse commit $hr/@ingest1 -m "Ingesting employees IDs" --meta source=Employees.csv
lakefuse cp {SAMPLES}/Salaries.csv $hr/@ingest2
lakefuse commit $hr/@ingest2 -m "Ingesting Salaries"
lakefuse merge $hr/@ingest1 $hr/@transformation
lakefuse merge $hr/@ingest2 $hr/@transformation
python {SAMPLES}/repartition.py $hr/@transformation
lakefuse commit $hr/@transformation -m "Repartitioned by departments"
lakefuse merge $hr/@transformation $hr/@main
lakefuse blame $hr/@main/{ENGINEERING} --json > blame.json
"""

FROM_PYTHON = f"""
import importlib.util, json, fsspec, pandas, lakefuse
fsspec.filesystem("lakefuse").mkdir("hr")
main = lakefuse.ref("lakefuse://hr/@main")
transformation = main.branch("transformation")
for name, file, message, metadata in (
    ("ingest1", "Employees.csv", "Ingesting employees IDs", {{"source": "Employees.csv"}}),
    ("ingest2", "Salaries.csv", "Ingesting Salaries", {{}}),
):
    branch = main.branch(name)
    (branch / file).write_text(open("{SAMPLES}/" + file).read())
    branch.commit(message, metadata=metadata)
    transformation.merge(branch)
employees, salaries = (pandas.read_csv(str(transformation / f)) for f in ("Employees.csv", "Salaries.csv"))
for department, rows in employees.merge(salaries, on="id").groupby("department"):
    rows.to_csv(str(transformation / f"partitioned_data/department={{department}}/part-0.csv"))
transformation.commit("Repartitioned by departments")
main.merge(transformation)
json.dump({{"commit": main.blame("{ENGINEERING}").commit}}, open("blame.json", "w"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "script"), [(sh, FROM_THE_SHELL), (python, FROM_PYTHON)], ids=["sh", "python"]
)
def test_the_walk_through_needs_no_fuse_and_a_mount_agrees(run, script, mounts, tmp_path):
    run(script, env={**NO_LINUX, "LAKEFUSE_STORE": str(tmp_path / "store")}, cwd=tmp_path)
    main = mounts() / "hr/@main"
    blame = lakefuse_json("blame", main / ENGINEERING)
    assert blame["message"] == "Repartitioned by departments"
    assert json.loads((tmp_path / "blame.json").read_text()).items() <= blame.items()
    assert lakefuse_json("blame", main / "Employees.csv")["metadata"] == {"source": "Employees.csv"}
    inputs = lakefuse_json("provenance", main / ENGINEERING / "part-0.csv")["inputs"]
    assert sorted(one["path"] for one in inputs) == ["Employees.csv", "Salaries.csv"]


@pytest.mark.slow
def test_each_command_answers_as_through_a_mount(work, mounts, tmp_path):
    for salary in (1, 2):
        (work / "t.csv").write_text(f"id,salary\n1,{salary}\n2,5\n")
        work.commit(f"Salary {salary}")
    mount = mounts()
    command("anchor", f"{WORK}/t.csv")
    for line in (
        *(
            f"{query} TOP/hr/@work/t.csv"
            for query in ["log", "blame", "content_id", "provenance", "impact", "lineage", "ls"]
        ),
        *(f"{query} TOP/hr" for query in ("audit", "config", "fsck", "gc --dry-run")),
        "head TOP/hr/@work",
        "status TOP/hr/@work",
        "verify TOP/hr/@work/t.csv",
        "diff TOP/hr/@main TOP/hr/@work",
        "blame TOP/hr/@work/t.csv --row id=1 --column salary",
        "compare TOP/hr/@work~1/t.csv TOP/hr/@work/t.csv",
        "pipeline list TOP/",
    ):
        through_mount = command(*line.replace("TOP", str(mount)).split(), "--json").stdout
        through_url = command(*line.replace("TOP", "lakefuse:/").split(), "--json").stdout
        assert through_url.replace("lakefuse:/", str(mount)) == through_mount.replace(
            "lakefuse:/", str(mount)
        )


@pytest.mark.slow
def test_each_refusal_is_the_same_through_a_mount(work, mounts, tmp_path):
    (tmp_path / "local/d").mkdir(parents=True)
    (tmp_path / "local/d/a").write_text("a")
    (tmp_path / "local/link").symlink_to("d")
    command("cp", "-r", tmp_path / "local", WORK)
    work.commit("Add a")
    work.tag("v1")
    (work.branch("load") / "b").write_text("b")
    (tmp_path / "settings").write_text('protected = ["main"]')
    command("config", "lakefuse://hr", tmp_path / "settings")
    mount = str(mounts())
    for line, code in {
        "ls TOP/rh": "not_found",
        "cat TOP/hr/@wrok/d/a": "unknown_ref",
        "cat TOP/hr/@work/d": "file_error",
        "cp -r LOCAL TOP/rh/@main/x": "not_found",
        "cp -r LOCAL TOP/hr/@wrok": "unknown_ref",
        "cp LOCAL/d/a TOP/hr/@main": "protected_branch",
        "cp -r TOP/hr/@work/d TOP/hr/@work/link": "invalid_value",
        "mv TOP/hr/@v1/d/a TOP/hr/@work/copied": "read_only",
        "mv TOP/hr/@work TOP/hr/@new": "invalid_value",
        "rm -r TOP/hr/@v1/d": "read_only",
        "rm -r TOP/hr/@load": "staged_changes",
        "mkdir TOP/hr/@a:b": "invalid_name",
        "mkdir -p TOP/hr/@wrok/d": "unknown_ref",
        "compare TOP/hr/@work/t.csv TOP/hr/@v1/t.csv": "not_found",
        "blame TOP/hr/@work/link/a": None,
    }.items():
        words = [*line.replace("LOCAL", str(tmp_path / "local")).split(), "--json"]
        through_url, through_mount = (
            command(*(one.replace("TOP", top) for one in words), status=int(bool(code))).stdout.replace(
                top, ""
            )
            for top in ("lakefuse:/", mount)
        )
        assert (through_url, json.loads(through_url).get("error")) == (through_mount, code)
    assert sorted(os.listdir(f"{mount}/hr")) == ["@load", "@main", "@v1", "@work", "history"]
    assert command_json("status", f"{mount}/hr/@work")["changes"] == []


def test_a_refs_methods_take_urls_and_its_store_overrides_the_environment(work, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEFUSE_STORE", str(tmp_path / "another"))
    work = pickle.loads(pickle.dumps(lakefuse.ref(WORK, store=tmp_path / "store")))
    assert lakefuse.ref(work) == lakefuse.ref(work.path) == work
    for name in ("a", "b", "c"):
        (work / name).write_text(name)
    work.commit("Add a", path=f"{WORK}/a")
    work.reset(work / "b")
    assert [change.path for change in work.status()] == ["c"]
    with pytest.raises(lakefuse.StagedChanges):
        lakefuse.ref("lakefuse://hr/@main", store=tmp_path / "store").merge(WORK)
    assert work.diff("lakefuse://hr/@main")[0].path == "a"
    assert command_json("head", WORK, "--store", tmp_path / "store")["head"] == work.head
    assert "another" in command("head", WORK, status=1).stderr
    assert not (tmp_path / "another").exists()


def test_a_path_behaves_as_pathlibs(work, tmp_path):
    def use(top):
        (top / "d/e").mkdir(parents=True)
        (top / "d/a.txt").write_text("one\n")
        with (top / "d/a.txt").open("a") as file:
            file.write("two\n")
        with (top / "d/a.txt").open("r+b") as file:
            file.write(b"ONE")
        moved = (top / "d/a.txt").rename(top / "d/e/b.txt")
        (top / "c.txt").write_bytes(b"")
        (top / "gone").unlink(missing_ok=True)
        with moved.open("br") as file:
            yield file.read()
        yield moved.read_text(), moved.stat().st_size, moved.parent.name, moved.with_suffix(".x").name
        for pattern in ("*", "**/*.txt", "d/*/b.*"):
            yield sorted(str(path.relative_to(top)) for path in top.glob(pattern))
        for step in ((top / "d").rmdir, (top / "d").mkdir, (top / "d").unlink, lambda: moved.open("x")):
            with pytest.raises(OSError) as raised:
                step()
            yield raised.value.errno

    (tmp_path / "disk").mkdir()
    assert list(use(work.path)) == list(use(tmp_path / "disk"))
    assert str(work / "d" / "e") == f"{WORK}/d/e"


@pytest.mark.parametrize("mode", ["w", "wb"])
def test_a_with_that_fails_stages_nothing(work, mode):
    with pytest.raises(KeyError), (work / "a").open(mode) as file:
        file.write("half" if mode == "w" else b"half")
        raise KeyError
    assert work.status() == []


@pytest.mark.parametrize("mode", ["r+", "a"])
def test_a_file_that_is_opened_and_not_written_undoes_no_write(work, mode):
    (work / "a").write_text("old")
    with (work / "a").open(mode):
        (work / "a").write_text("new")
    assert (work / "a").read_text() == "new"


def test_a_transaction_refuses_at_once_what_its_commit_would(work):
    for message, metadata in ((" ", {}), ("Load", {"rows": 1}), ("Load", {"": "a"})):
        with pytest.raises(lakefuse.LakeError, match=r"needs a message|bad value for commit"):
            work.transaction(message, metadata=metadata)


@pytest.mark.parametrize(("through_fsspec", "mode"), [(False, "w"), (False, "a"), (True, "w"), (True, "a")])
def test_a_transaction_commits_nothing_if_a_file_in_it_is_still_open(work, through_fsspec, mode):
    before = work.head
    with pytest.raises(lakefuse.LakeError, match="d/late is still open") as refusal:  # noqa: SIM117
        with work.transaction("Load") as tx:
            (tx / "whole").write_text("1")
            (path := tx / "d/late").write_text("1")
            file = fsspec.filesystem("lakefuse").open(str(path), mode) if through_fsspec else path.open(mode)
            file.write("2")
    assert (refusal.value.code, refusal.value.details["open_files"]) == ("busy", ["d/late"])
    assert (work.head, tx.commit) == (before, None)
    with pytest.raises(OSError, match="has ended"):
        file.close()


def test_files_that_a_transaction_would_not_lose_do_not_stop_it(work):
    with (work / "outside").open("w"), work.transaction("Load") as tx:
        (tx / "a").write_text("1")
        read = (tx / "a").open("rb")
        cycle = [(tx / "forgotten").open("wb")]
        cycle[0].write(b"2")
        cycle.append(cycle)
        del cycle
    read.close()
    assert {path.name: path.read_text() for path in work.pin().path.iterdir()} == {"a": "1", "forgotten": "2"}


@pytest.mark.slow
def test_a_transaction_outlives_a_forked_writer_and_shows_what_it_replaced(work):
    (work / "a").write_text("old")
    work.commit("Add a")
    program = f"""
import lakefuse, os, sys
with lakefuse.ref("{WORK}").transaction("Replace a") as tx:
    assert (tx / "a").is_file()
    if not os.fork():
        (tx / "a").write_text("new")
        sys.exit()
    os.wait()
    print((tx / "a").read_text())
"""
    assert python(program).stdout == "new\n"
    assert (work.pin() / "a").read_text() == "new"


@pytest.mark.slow
def test_a_transaction_is_one_commit_or_nothing(work, monkeypatch):
    (work / "staged").write_text("not the transaction's")
    with pytest.raises(KeyError), work.transaction("Fails") as failed:
        (failed / "a").write_text("a")
        raise KeyError
    monkeypatch.delenv("LAKEFUSE_STORE")
    with work.transaction("Two writers") as tx:
        (tx / "d/ours").write_text("1")
        python("import fsspec, sys; fsspec.filesystem('lakefuse').pipe(sys.argv[1], b'2')", tx / "d/theirs")
    assert (work.head, work.log()[0].message, len(work.log())) == (tx.commit, "Two writers", 2)
    assert sorted(path.name for path in work.pin().path.rglob("*")) == ["d", "ours", "theirs"]
    for ended in (failed, tx):
        with pytest.raises(OSError):
            (ended / "late").write_text("3")


@pytest.mark.slow
def test_an_import_outlasts_the_process_and_its_source_must_be_allowed(work, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "source")
    read = f"XDG_DATA_HOME=$PWD/another-user lakefuse cat {WORK}/in/Salaries.csv"
    done = sh(f"lakefuse import source {WORK}/in >&2; ! {read}; {read} --allow-source source", cwd=tmp_path)
    assert done.stdout == (SAMPLES / "Salaries.csv").read_text()


def test_a_command_check_needs_leave_and_then_sees_the_files(work, tmp_path):
    (tmp_path / "settings").write_text('[[check]]\nname = "good"\non = "commit"\ncommand = "grep -q good a"')
    command("config", "lakefuse://hr", tmp_path / "settings")
    (work / "a").write_text("bad")
    assert "--allow-hooks" in command("commit", WORK, "-m", "A", status=1).stderr
    assert command_json("commit", WORK, "-m", "A", "--allow-hooks", status=1)["error"] == "check_refused"
    (work / "a").write_text("good")
    command("commit", WORK, "-m", "A", "--allow-hooks")


def test_get_writes_a_file_to_standard_output(work, tmp_path):
    (work / "d/a").write_bytes(b"\0\xff" * 10)
    work.commit("Add a")
    assert command("get", tmp_path / "store", "hr/@work/d/a", "-").stdout_bytes == b"\0\xff" * 10
    assert "not a file" in command("get", tmp_path / "store", "hr/@work/d", "-", status=1).stderr
