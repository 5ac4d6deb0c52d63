"""One job for each consistent set of inputs, in order."""

import errno

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import Repo, eventually
from tests.support.pipelines import gate

COPY = 'cat "$LAKEFUSE_IN"/*/n > "$LAKEFUSE_OUT/n"'

REVENUE = """
for file in "$LAKEFUSE_IN"/sales/*.csv; do
    awk -F, 'NR > 1 { sum += $2 } END { print sum }' "$file" > "$LAKEFUSE_OUT/$(basename "$file" .csv)"
done
"""
MARGIN = """
cost=$(awk -F, 'FNR > 1 { sum += $3 } END { print sum }' "$LAKEFUSE_IN"/sales/*.csv)
awk -v cost="$cost" '{ sum += $1 } END { print sum - cost }' "$LAKEFUSE_IN"/revenue/* > "$LAKEFUSE_OUT/all"
"""


@pytest.mark.slow
def test_the_sales_example_from_the_command_line(lake):
    mount, sales = lake.mount, lake.mount.repo("sales")
    first = sales.commit_files("main", {"10.csv": "id,price,cost\n1,10,4\n2,20,5\n"})
    glob = {"sales": {"repo": "sales", "glob": "/*.csv"}}
    file = lake.file("revenue", "sh revenue.sh", glob, {"revenue.sh": REVENUE})
    applied = lakefuse_json("pipeline", "apply", mount, file)
    assert applied["change"] == "created"
    assert lake.files("revenue", applied["code_version"]) == {"revenue.sh": REVENUE}
    (lake.directory / "revenue.sh").unlink()
    lake.apply("margin", "sh m.sh", {"sales": "sales", "revenue": "revenue"}, {"m.sh": MARGIN})
    second = sales.commit_files("main", {"11.csv": "id,price,cost\n3,100,1\n"})

    idle = lakefuse("flush", sales / "@main", check=False)
    assert idle.returncode == 1 and "no worker is running" in idle.stderr
    assert lake.states("revenue") == ["queued", "queued"]

    old = lake.run(f"sales/@{first}")
    assert lake.outputs(old) == {"revenue": {"10": "30\n"}, "margin": {"all": "21\n"}}
    assert lake.states("margin") == ["done", "waiting"]
    new = lake.run("sales/@main")
    assert new["failed"] == []
    assert lake.outputs(new) == {"revenue": {"10": "30\n", "11": "100\n"}, "margin": {"all": "120\n"}}
    assert lake.files("margin") == {"all": "120\n"}
    revenue, margin = (one["commit"] for one in new["commits"])
    assert lakefuse("flush", sales / "@main").stdout == f"revenue/@{revenue}\nmargin/@{margin}\n"
    assert lake.flush("sales/@main~1") == old
    assert lake.flush(f"revenue/@{revenue}")["commits"] == [{"repo": "margin", "commit": margin}]
    assert "(1 ran, 1 reused)" in lakefuse("pipeline", "list", mount).stdout

    made = lakefuse_json("provenance", mount / "revenue/@main/11")
    assert [(one["repo"], one["commit"], one["path"]) for one in made["inputs"]] == [
        ("sales", second, "11.csv")
    ]
    assert made["complete"] and made["runs"][0]["code_version"] == applied["code_version"]
    whole = lakefuse_json("provenance", mount / "margin/@main")
    assert {(one["repo"], one["commit"]) for one in whole["commits"]} == {
        ("sales", second),
        ("revenue", revenue),
    }
    impact = lakefuse_json("impact", sales / "@main/11.csv")["outputs"]
    assert {(one["repo"], one["path"]) for one in impact} >= {("revenue", "11"), ("margin", "all")}

    for branch in ("main", "code"):
        with pytest.raises(OSError) as refused:
            (mount / f"revenue/@{branch}/mine").write_text("x")
        assert refused.value.errno == errno.EROFS
    assert lakefuse("fsck", mount / "revenue", "--read-data").returncode == 0


@pytest.mark.slow
def test_a_diamond_stays_consistent_while_one_side_lags(lake):
    source = lake.mount.repo("source")
    source.commit_files("main", {"n": "0\n"})
    lake.apply("slow", f"{gate('go')}; {COPY}", {"a": "source"})
    lake.apply("fast", COPY, {"a": "source"})
    lake.apply("join", COPY, {"a": "source", "b": "slow", "c": "fast"})
    lake.start_worker("--processes", "3")
    for number in range(1, 6):
        source.commit_files("main", {"n": f"{number}\n"})
    eventually(lambda: lake.states("fast") == ["done"] * 6, 60)
    assert lake.states("slow") == ["running"] + ["queued"] * 5
    impatient = lakefuse("flush", source / "@main", "--timeout", "1", check=False)
    assert impatient.returncode == 1
    assert impatient.stderr.startswith("waiting for join, slow (0 of 12 jobs have ended)\nerror: timed out")
    lake.open_gate("go")
    lake.flush("source/@main")
    assert lake.history("join") == [{"n": f"{number}\n" * 3} for number in range(6)]


@pytest.mark.slow
def test_two_sources_are_taken_in_the_order_of_their_commits(lake):
    a, b = lake.mount.repo("a"), lake.mount.repo("b")
    before = a.commit_files("main", {"n": "early"})
    a0, b0 = a.commit_files("main", {"n": "a0"}), b.commit_files("main", {"n": "b0"})
    lake.apply("x", f"{gate('go')}; {COPY}", {"a": "a"})
    lake.apply("y", COPY, {"b": "b"})
    lake.apply("z", COPY, {"x": "x", "y": "y"})
    a1, b1 = a.commit_files("main", {"n": "a1"}), b.commit_files("main", {"n": "b1"})
    side = a.commit_files("side", {"n": "a2"})
    assert lake.flush("a/@side") == {"commits": [], "failed": [], "skipped": []}
    a.merge("side")
    lake.start_worker("--processes", "2")
    eventually(lambda: lake.states("y") == ["done", "done"], 60)
    lake.open_gate("go")

    def flushed(*commits):
        return {repo: files["n"] for repo, files in lake.outputs(lake.flush(*commits)).items()}

    assert flushed("a/@main") == {"x": "a2", "z": "a2b1"}
    assert [files["n"] for files in lake.history("z")] == ["a0b0", "a1b0", "a1b1", "a2b1"]
    assert flushed(f"a/@{a1}", f"b/@{b0}") == {"x": "a1", "y": "b0", "z": "a1b0"}
    assert flushed(f"a/@{a0}") == {"x": "a0", "z": "a0b0"}
    for refs, message in [
        ((f"a/@{a0}", f"b/@{b1}"), "z has no job on .* together"),
        ((f"a/@{a0}", f"a/@{a1}"), "no job sees two"),
        ((f"a/@{before}",), "older than the pipeline x"),
        ((f"a/@{side}",), "never the head of main"),
    ]:
        with pytest.raises(LakeError, match=message):
            lake.flush(*refs)


@pytest.mark.slow
def test_changed_code_runs_on_the_same_data_and_flows_downstream(lake):
    lake.mount.repo("source").commit_files("main", {"n": "1"})
    script = 'echo ran >> "$NOTES"; echo {} | cat "$LAKEFUSE_IN/a/n" - > "$LAKEFUSE_OUT/n"'
    first = lake.apply("up", "sh lib/run.sh", {"a": "source"}, {"lib/run.sh": script.format("old")})
    lake.apply("down", COPY, {"a": "up"})
    lake.start_worker()
    assert lake.outputs(lake.flush("source/@main"))["down"] == {"n": "1old\n"}

    again = lake.apply("up", "sh lib/run.sh", {"a": "source"}, {"lib/run.sh": script.format("old")})
    assert again == {**first, "change": "unchanged"}
    second = lake.apply("up", "sh lib/run.sh", {"a": "source"}, {"lib/run.sh": script.format("new")})
    assert second["change"] == "updated"
    assert lake.outputs(lake.flush("source/@main"))["down"] == {"n": "1new\n"}
    assert [job["code_version"] for job in lake.jobs("up")] == [first["code_version"], second["code_version"]]

    # An unchanged output is a commit too.
    Repo(lake.mount / "source").commit("main", allow_empty=True)
    lake.flush("source/@main")
    assert lake.history("down") == [{"n": "1old\n"}, {"n": "1new\n"}, {"n": "1new\n"}]
    assert lake.notes() == ["ran", "ran"]

    lake.mount.repo("more").commit_files("main", {"n": "+"})
    lake.apply("up", COPY, {"a": "source", "b": "more"})
    assert lake.outputs(lake.flush("more/@main")) == {"up": {"n": "1+"}, "down": {"n": "1+"}}


@pytest.mark.slow
def test_a_branch_made_again_at_an_older_commit_does_not_take_the_output_back(lake):
    source = lake.mount.repo("source")
    source.commit_files("main", {"n": "0"})
    source.write("feed", {})
    lake.apply("copy", COPY, {"a": {"repo": "source", "branch": "feed"}})
    source.commit_files("feed", {"n": "1"})
    lakefuse("branch", "--delete", "--force", source / "@feed")
    source.write("feed", {})
    feed = {"a": {"repo": "source", "branch": "feed"}}
    assert lake.apply("copy", COPY, feed)["change"] == "unchanged"
    with pytest.raises(LakeError, match=r"inputs\.a\.branch: feed was made again at an older commit"):
        lake.apply("late", COPY, feed)
    assert not (lake.mount / "late").exists()
    source.commit_files("feed", {"n": "2"})
    lake.run("source/@feed")
    assert lake.history("copy") == [{"n": "0"}, {"n": "1"}, {"n": "2"}]


@pytest.mark.slow
def test_a_deleted_repo_stops_only_the_pipelines_below_it(lake):
    for name in ("source", "other"):
        lake.mount.repo(name).commit_files("main", {"n": name})
    lake.apply("up", COPY, {"a": "source"})
    lake.apply("down", COPY, {"a": "source", "b": "up"})
    lake.apply("aside", COPY, {"a": "other"})
    lake.run("source/@main")
    lakefuse("repo", "delete", lake.mount / "up", "--yes")
    lakefuse("gc", lake.mount, "--grace", "0")
    lake.mount.remount(empty_state=True)
    lake.mount.repo("source").commit_files("main", {"n": "new"})
    with pytest.raises(LakeError, match="depends on the deleted repo up"):
        lake.flush("source/@main")
    lake.apply("down", COPY, {"a": "source"})
    flushed = lake.run("source/@main", "other/@main")
    assert lake.outputs(flushed) == {"aside": {"n": "other"}, "down": {"n": "new"}}


@pytest.mark.slow
def test_a_new_repo_of_the_same_name_is_read_only_once_the_pipeline_is_applied_again(lake):
    lake.mount.repo("source").commit_files("main", {"n": "old"})
    lake.apply("copy", COPY, {"a": "source"})
    lake.mount.call("delete_repo", "source")
    lake.mount.repo("source").commit_files("main", {"n": "new"})
    with pytest.raises(LakeError, match="copy reads an earlier repo named source"):
        lake.flush("source/@main")
    assert "copy <- source/@main [deleted]" in lakefuse("pipeline", "list", lake.mount).stdout
    lake.apply("copy", COPY, {"a": "source"})
    assert lake.outputs(lake.run("source/@main")) == {"copy": {"n": "new"}}


@pytest.mark.slow
def test_deleting_frees_the_repo_and_applying_again_starts_from_the_heads(lake):
    mount, source = lake.mount, lake.mount.repo("source")
    source.commit_files("main", {"n": "0"})
    lake.apply("up", COPY, {"a": "source"})
    lake.apply("down", COPY, {"a": "up"})
    lake.start_worker()
    lake.flush("source/@main")
    refused = lakefuse("pipeline", "delete", mount, "up", check=False)
    assert refused.returncode == 1 and "down would go on reading up" in refused.stderr
    lakefuse("pipeline", "delete", mount, "down")
    mount.call("pipeline_delete", name="up")
    assert mount.call("pipeline_list")["pipelines"] == []
    Repo(mount / "down").commit_files("main", {"mine": "x"})

    source.commit_files("main", {"n": "1"})
    source.commit_files("main", {"n": "2"})
    assert lake.apply("up", COPY, {"a": "source"})["change"] == "created"
    assert lake.outputs(lake.flush("source/@main")) == {"up": {"n": "2"}}
    assert lake.history("up") == [{"n": "0"}, {"n": "2"}]
    with pytest.raises(LakeError, match="name: the repo down exists"):
        lake.apply("down", COPY, {"a": "up"})
