"""Row merges on a branch: when they happen, what they report, and what history says afterwards."""

import pytest

import lakefuse
from lakefuse.caller import Caller
from lakefuse.session.tables import blame_row
from tests.support.commands import lakefuse as command
from tests.support.commands import lakefuse_json, sh

BASE = "id,name,pay\n1,Ada,10\n2,Bob,20\n"


def ref(repo, name="main"):
    return lakefuse.Ref((repo / f"@{name}").place)


def diverge(repo, base, source, dest):
    """Returns the commits of work and of main."""
    repo.commit_files("main", base)
    return repo.commit_files("work", source), repo.commit_files("main", dest)


@pytest.fixture
def commits(lake_repo):
    source, dest = BASE.replace("10", "11") + "3,Cy,30\n", BASE.replace("Ada", "Ada L")
    return diverge(lake_repo, {"s.csv": BASE}, {"s.csv": source}, {"s.csv": dest})


MERGED = b"id,name,pay\n1,Ada L,11\n2,Bob,20\n3,Cy,30\n"


def test_it_happens_only_when_asked_for_and_never_guesses_a_key(lake_repo, commits):
    assert "--rows" in lake_repo.attempt("main", "merge", "work")["hint"]
    for more in ({}, {"strategy": "source"}):
        result = lake_repo.attempt("main", "merge", {"source": "work", "rows": True, **more})
        assert (result["conflicts"], "it has no key" in result["message"]) == (["s.csv"], True)
    lake_repo.configure('[[table]]\npaths = "*.csv"\nkey = ["id"]')
    assert lake_repo.attempt("main", "merge", "work")["conflicts"] == ["s.csv"]
    lake_repo.configure('[[table]]\npaths = "*.csv"\nkey = ["id"]\nmerge = "rows"')
    lake_repo.merge("work")
    assert lake_repo.files() == {"s.csv": MERGED}


def test_each_cell_is_blamed_on_the_commit_of_its_own_side(lake_repo, commits):
    merge = ref(lake_repo).merge("work", rows=True, key="id").commit
    place = (lake_repo / "@main/s.csv").place
    found = [blame_row(place, {"id": "1"}, column) for column in ("pay", "name")]
    assert [(one.commit, one.merged_by) for one in found] == [(commits[0], merge), (commits[1], None)]


@pytest.mark.slow
def test_a_cherry_pick_and_a_revert_merge_rows_too(lake_repo, commits):
    main = ref(lake_repo)
    main.cherry_pick("work", rows=True, key=["id"])
    assert lake_repo.files() == {"s.csv": MERGED}
    main.revert(commits[1], rows=True, key=["id"])
    assert lake_repo.files() == lake_repo.files("work")


@pytest.mark.slow
def test_cells_that_clash_are_listed_and_a_side_settles_only_those(lake_repo):
    source, dest = "id,name,pay\n1,Ada L,11\n2,Bob,20\n", "id,name,pay\n1,Ada,12\n"
    diverge(lake_repo, {"s.csv": BASE}, {"s.csv": source}, {"s.csv": dest})
    request = {"source": "work", "rows": True, "key": ["id"]}
    result = lake_repo.attempt("main", "merge", request)
    cell = {"path": "s.csv", "key": {"id": "1"}, "column": "pay", "base": "10", "source": "11", "dest": "12"}
    assert (result["errno"], result["conflicts"], result["cell_conflicts"]) == ("EBUSY", ["s.csv"], [cell])
    assert "s.csv: id=1: pay was 10; source has 11, dest has 12" in result["message"]
    lake_repo.act("main", "merge", {**request, "resolve": {"s.csv": "dest"}})
    assert lake_repo.files() == {"s.csv": b"id,name,pay\n1,Ada L,12\n"}


@pytest.mark.slow
def test_a_table_with_a_repeated_key_is_taken_whole_only_by_name(lake_repo):
    diverge(lake_repo, {"s.csv": BASE}, {"s.csv": BASE + "1,Al,5\n"}, {"s.csv": BASE + "3,Cy,30\n"})
    main = ref(lake_repo)
    with pytest.raises(lakefuse.MergeConflict, match=r"the source's s\.csv repeats id=1"):
        main.merge("work", rows=True, key="id", strategy="source")
    assert "taken whole from source" in main.merge("work", key="id", resolve={"s.csv": "source"}).message
    assert lake_repo.files() == lake_repo.files("work")


@pytest.mark.parametrize("name", ["s.xlsx", "s.csv.zst", "t/part-0.orc"])
def test_a_table_in_a_format_that_does_not_merge_is_taken_whole_only_by_name(lake_repo, name):
    diverge(lake_repo, {name: "base"}, {name: "source"}, {name: "dest"})
    main = ref(lake_repo)
    with pytest.raises(lakefuse.MergeConflict, match=f"{name}: not merged by rows, since only CSV"):
        main.merge("work", rows=True, strategy="source")
    said = main.merge("work", rows=True, resolve={name: "source"}).message
    assert said.count(f"{name}: taken whole from source") == 1
    assert lake_repo.files() == {name: b"source"}


def test_a_merge_by_rows_names_all_else_that_a_strategy_took_whole(lake_repo):
    source, dest = {"a.txt": "source", "s.csv": None}, {"a.txt": "dest", "s.csv": BASE + "3,Cy,30\n"}
    diverge(lake_repo, {"a.txt": "base", "s.csv": BASE}, source, dest)
    main = ref(lake_repo)
    assert "whole" not in main.merge("work", strategy="source", dry_run=True).message
    assert main.merge("work", rows=True, strategy="source").message.splitlines()[1:] == [
        f"{name}: taken whole from source, without the other side's changes" for name in source
    ]


@pytest.mark.slow
def test_checks_judge_the_merged_rows(lake_repo):
    diverge(lake_repo, {"s.csv": BASE}, {"s.csv": BASE + "3,Cy,30\n"}, {"s.csv": BASE + "4,Cy,40\n"})
    lake_repo.configure('[[check]]\npaths = "*.csv"\nunique = ["name"]')
    with pytest.raises(lakefuse.CheckRefused, match="not unique"):
        ref(lake_repo).merge("work", rows=True, key="id", dry_run=True)


def test_no_value_is_shown_to_a_merger_who_may_not_read_the_table(lake, lake_repo):
    diverge(lake_repo, {"s.csv": BASE}, {"s.csv": BASE + "3,Secret,1\n"}, {"s.csv": BASE + "3,Cy,1\n"})
    (lake_repo / "@main").chmod(0o777)
    (lake_repo / "@work/s.csv").chmod(0o600)
    lake_repo.commit("work")
    result = (
        lake.as_user(Caller.named("bob", []))
        .repo()
        .attempt("main", "merge", {"source": "work", "key": ["id"]})
    )
    assert "you may not read" in result["message"] and "Secret" not in str(result)


def test_bases_that_disagree_on_a_table_give_no_base_for_its_rows(lake_repo, commits):
    lake_repo.merge(commits[0], strategy="dest")
    lake_repo.merge(commits[1], "work", strategy="dest")
    with pytest.raises(lakefuse.MergeConflict, match="several common ancestors"):
        ref(lake_repo).merge("work", rows=True, key="id")


@pytest.mark.slow
def test_two_rewrites_by_spark_do_not_double_the_rows(lake_repo):
    def output(run, east, west):
        files = {f"t/side=e/part-{run}.csv": east, f"t/side=w/part-{run}.csv": west}
        checksums = {path.replace("part-", ".part-") + ".crc": run for path in files}
        return {**files, **checksums, "t/_SUCCESS": run}

    base = output("0", "id,v\n1,a\n2,a\n", "id,v\n3,a\n")
    gone = dict.fromkeys(base)
    source = gone | output("s", "id,v\n1,a\n", "id,v\n3,a\n2,a\n") | {"t/README": "notes"}
    diverge(lake_repo, base, source, gone | output("d", "id,v\n1,a\n2,D\n", "id,v\n3,a\n"))
    lake_repo.merge("work", rows=True, key=["id"])
    assert lake_repo.files() == {
        "t/side=e/part-d.csv": b"id,v\n1,a\n",
        "t/side=w/part-d.csv": b"id,v\n3,a\n",
        "t/side=w/.part-d.csv.crc": b"d",
        "t/side=w/part-s.csv": b"id,v\n2,D\n",
        "t/_SUCCESS": b"d",
        "t/README": b"notes",
    }


@pytest.mark.slow
def test_two_rewrites_are_never_doubled_in_silence(lake_repo):
    def output(run, text):
        return {"t/p=1/part-0.json": None, f"t/p=1/part-{run}.json": text}

    source, dest = output("s", '{"id":1,"v":"a"}\n{"id":2}\n'), output("d", '{"id":1,"v":"D"}\n')
    diverge(lake_repo, {"t/p=1/part-0.json": '{"id":1,"v":"a"}\n'}, source, dest)
    main = ref(lake_repo)
    assert "t: both sides replaced its files" in main.merge("work", dry_run=True).message
    for asked in ({"rows": True, "strategy": "source"}, {"key": "ID"}):
        with pytest.raises(lakefuse.MergeConflict, match="t: not merged by rows, since both sides replaced"):
            main.merge("work", **asked)
    main.merge("work", key="id")
    assert sorted(b"".join(lake_repo.files().values()).split()) == [b'{"id":1,"v":"D"}', b'{"id":2}']


def test_sides_that_drop_one_partition_and_add_one_each_need_no_key(lake_repo):
    source, dest = ({"t/p=1/part-0.csv": None, f"t/p={number}/part-0.csv": BASE} for number in (2, 3))
    diverge(lake_repo, {"t/p=1/part-0.csv": BASE}, source, dest)
    assert "replaced" not in ref(lake_repo).merge("work", rows=True).message
    assert sorted(lake_repo.files()) == ["t/p=2/part-0.csv", "t/p=3/part-0.csv"]


@pytest.mark.slow
def test_an_empty_file_is_a_table_only_as_json_lines(lake_repo):
    base = {"a.jsonl": '{"id":1}\n', "s.csv": BASE}
    source, dest = {"a.jsonl": '{"id":2}\n', "s.csv": ""}, {"a.jsonl": "", "s.csv": BASE + "3,Cy,30\n"}
    diverge(lake_repo, base, source, dest)
    said = ref(lake_repo).merge("work", key="id", resolve={"s.csv": "dest"}).message
    assert "the source's s.csv is empty" in said
    assert lake_repo.files() == {"a.jsonl": b'{"id":2}\n', "s.csv": dest["s.csv"].encode()}


@pytest.mark.slow
def test_a_reading_that_was_guessed_is_named(lake_repo):
    source = (BASE + "3,Яна,30\n").encode("cp1251")
    diverge(lake_repo, {"s.csv": BASE}, {"s.csv": source}, {"s.csv": BASE.replace("Ada", "Zoë")})
    said = ref(lake_repo).merge("work", key="id", dry_run=True).message
    assert "the source's s.csv is not UTF-8, and was read as Windows-1252" in said and "[[table]]" in said


@pytest.mark.slow
def test_a_title_is_kept_without_a_note_whatever_it_says(lake_repo):
    sides = BASE, BASE + "3,Cy,30\n", BASE.replace("Ada", "Al")
    diverge(lake_repo, *({"s.csv": "Pay -- interns left out\n\n" + text} for text in sides))
    assert ref(lake_repo).merge("work", key="id").message.splitlines()[1:] == ["s.csv: merged by rows"]


@pytest.mark.slow
def test_a_partition_that_neither_side_changed_is_not_read_if_the_key_names_it(lake_repo):
    base = {"t/day=1/0.csv": 'id,v\n1,"broken', "t/day=2/0.csv": "id,v\n1,a\n"}
    source = {"t/day=2/0.csv": "id,v\n1,a\n2,s\n", "t/day=3/0.csv": "id,v\n1,s\n"}
    diverge(lake_repo, base, source, {"t/day=2/0.csv": "id,v\n1,d\n"})
    lake_repo.merge("work", rows=True, key=["day", "id"])
    wanted = base | source | {"t/day=2/0.csv": "id,v\n1,d\n2,s\n"}
    assert lake_repo.files() == {path: text.encode() for path, text in wanted.items()}


@pytest.mark.slow
def test_the_command_merges_rows_and_provenance_keeps_both_sides_inputs(mount, repo):
    repo.commit_files("main", {"s.csv": BASE, "hired": "3,Cy,30\n", "moved": "4,Di,40\n"})
    for branch, name in (("work", "hired"), ("main", "moved")):
        repo.write(branch, {})
        sh(f"cat {name} >> s.csv", cwd=repo / f"@{branch}")
        repo.commit(branch)
    said = command("merge", repo / "@work", repo / "@main", "--rows", "--key", "id", "--squash").stdout
    assert said.splitlines()[1] == "s.csv: merged by rows"
    (repo / "@work").rmdir()
    command("gc", repo, "--grace", "0")
    mount.remount(empty_state=True)
    assert repo.files()["s.csv"].decode() == BASE + "4,Di,40\n3,Cy,30\n"
    inputs = lakefuse_json("provenance", repo / "@main/s.csv")["inputs"]
    assert {one["path"] for one in inputs} >= {"hired", "moved"}
    assert lakefuse_json("fsck", repo, "--read-data")["ok"]


@pytest.mark.slow
def test_provenance_keeps_both_sides_inputs_when_the_pieces_have_new_names(mount, repo):
    inputs = {"left": "/Bob/d", "renamed": "s/Ada/Ada L/"}
    repo.commit_files("main", {"t/part-0.csv": BASE, **inputs})
    for branch, name in (("work", "left"), ("main", "renamed")):
        repo.write(branch, {})
        sh(f"sed -f {name} t/part-0.csv > t/part-{branch}.csv && rm t/part-0.csv", cwd=repo / f"@{branch}")
        repo.commit(branch)
    repo.merge("work", rows=True, key=["id"])
    assert repo.files()["t/part-main.csv"] == b"id,name,pay\n1,Ada L,10\n"
    found = lakefuse_json("provenance", repo / "@main/t/part-main.csv")["inputs"]
    assert {one["path"] for one in found} >= set(inputs)
