"""Three levels, in both directions, and the exports."""

import json
import re

import jsonschema
import pytest
import referencing

from tests.support.commands import lakefuse, lakefuse_json
from tests.support.programs import shared_data
from tests.support.provenance import JobRepo


@pytest.fixture
def report_repo(job_repo):
    """In `job_repo`, a and b make clean/ab, and c clean/c. In another repo, clean/ab and d make report."""
    job_repo.sh("mkdir clean; exec sort a b -o clean/ab")
    job_repo.sh("exec cp c clean/c")
    job_repo.cleaned = job_repo.commit("main")
    reports = JobRepo(job_repo.mount)
    reports.sh(f"exec sort {job_repo.main}/clean/ab d -o report")
    reports.reported = reports.commit("main")
    return reports


def files(found):
    return {(one["repo"], one["path"]) for one in found}


@pytest.mark.slow
def test_a_directory_a_commit_and_a_repo(job_repo, report_repo):
    assert job_repo.inputs("clean").keys() == {"a", "b", "c"}
    assert len(job_repo.provenance("clean")["runs"]) == 2

    commit = report_repo.query("main", "provenance")
    assert (commit["level"], commit["commit"]) == ("commit", report_repo.reported)
    assert files(commit["inputs"]) == {(job_repo.name, "clean/ab"), (report_repo.name, "d")}
    assert {one["commit"] for one in commit["commits"]} == {job_repo.cleaned, report_repo.first}
    assert report_repo.provenance("", ref="main~1")["inputs"] == []

    assert job_repo.mount.call("provenance", report_repo.name)["repos"] == [job_repo.name]
    assert job_repo.mount.call("provenance", job_repo.name)["repos"] == []
    assert job_repo.mount.call("impact", job_repo.name)["repos"] == [report_repo.name]
    assert job_repo.mount.call("impact", report_repo.name)["repos"] == []


def test_recursive_reaches_raw_data_and_prints_a_tree(job_repo, report_repo):
    answer = lakefuse_json("provenance", report_repo.main / "report", "--recursive")
    assert {one["path"]: one["depth"] for one in answer["inputs"]} == {"clean/ab": 1, "d": 1, "a": 2, "b": 2}
    tree = lakefuse("provenance", report_repo.main / "report", "--recursive").stdout.splitlines()
    assert tree[:6] == [
        f"{report_repo.name}: report at {report_repo.reported[:12]}",
        f"└── $ sort {job_repo.main}/clean/ab d -o report",
        f"    ├── {job_repo.name}/@{job_repo.cleaned[:12]}/clean/ab",
        "    │   └── $ sort a b -o clean/ab",
        f"    │       ├── {job_repo.name}/@{job_repo.first[:12]}/a",
        f"    │       │   └── $ {tree[5].partition('$ ')[2]}",
    ]


def test_recursive_passes_through_files_of_one_commit(job_repo):
    job_repo.sh("cat a > one")
    job_repo.sh("cat one > two")
    job_repo.sh("cat two > three")
    job_repo.commit("main")
    assert job_repo.inputs("three").keys() == {"two"}
    assert {one["path"] for one in job_repo.provenance("three", recursive=True)["inputs"]} == {
        "two",
        "one",
        "a",
    }
    assert job_repo.impact("a") == {"one": False, "two": False, "three": False}
    assert job_repo.impact("two") == {"three": False}


@pytest.mark.slow
def test_impact_follows_outputs_across_repos_and_marks_stale_ones(job_repo, report_repo):
    outputs = lakefuse_json("impact", job_repo.main / "a")["outputs"]
    assert {(one["repo"], one["commit"], one["path"], one["stale"]) for one in outputs} == {
        (job_repo.name, job_repo.cleaned, "clean/ab", False),
        (report_repo.name, report_repo.reported, "report", False),
    }
    assert job_repo.impact("clean") == {"report": False}
    assert job_repo.impact("d") == {}
    assert job_repo.impact("", ref=job_repo.first).keys() == {"clean/ab", "clean/c", "report"}
    assert job_repo.impact("").keys() == {"report"}

    job_repo.sh("echo mended > b")
    job_repo.commit("main")
    assert job_repo.impact("a") == job_repo.impact("b") == {"clean/ab": True, "report": True}
    assert job_repo.impact("c") == {"clean/c": False}
    assert job_repo.impact("b", ref="main~0") == {}
    assert {one["path"]: one["stale"] for one in job_repo.provenance("clean/ab")["inputs"]} == {
        "a": False,
        "b": True,
    }
    steps = lakefuse_json("provenance", report_repo / "@main/report", "--recursive")["steps"]
    stale = {one["path"] for step in steps for one in step["outputs"] if one["stale"]}
    assert stale == {"clean/ab", "report"}
    assert "clean/ab  (stale)" in lakefuse("impact", job_repo.main / "b").stdout


def test_impact_includes_staged_outputs_and_outlives_its_input(job_repo):
    job_repo.sh("cat a > out")
    assert [
        one["commit"] for one in job_repo.mount.call("impact", f"{job_repo.name}/@main/a")["outputs"]
    ] == [None]
    job_repo.sh("rm a")
    job_repo.commit("main")
    assert job_repo.impact("a") == {"out": True}


def test_impact_follows_a_renamed_input(job_repo):
    job_repo.sh("cat a > out")
    job_repo.commit("main")
    job_repo.sh("mv a renamed")
    job_repo.commit("main")
    assert job_repo.impact("renamed").keys() == {"out"}


def test_impact_finds_an_output_that_was_committed_before_its_input(job_repo):
    other = JobRepo(job_repo.mount)
    job_repo.sh("echo 1 > in")
    other.sh(f"cat {job_repo.main}/in > out")
    other.commit("main")
    job_repo.commit("main")
    assert job_repo.impact("in").keys() == {"out"}


def test_records_pass_through_a_merge_and_go_stale_with_main(job_repo):
    (job_repo / "@work").mkdir()
    job_repo.sh("cat a > out", ref="work")
    made = job_repo.commit("work")
    job_repo.sh("echo 1 > unrelated")
    job_repo.commit("main")
    job_repo.merge("work")
    assert job_repo.provenance("out") == job_repo.provenance("out", ref="work")
    assert job_repo.provenance("out")["commit"] == made
    assert job_repo.inputs("").keys() == {"a"}
    job_repo.sh("echo mended > a")
    job_repo.commit("main")
    assert job_repo.impact("a") == {"out": True}


def test_an_old_commit_and_a_rollback_have_the_old_record(job_repo):
    job_repo.sh("cat a > out")
    first = job_repo.commit("main")
    job_repo.sh("cat b > out")
    job_repo.commit("main")
    assert job_repo.inputs("out", ref=first).keys() == {"a"}
    job_repo.act("main", "rollback", first)
    assert job_repo.inputs("out").keys() == {"a"}


@pytest.mark.parametrize("name", ["provenance", "impact", "rerun"])
@pytest.mark.slow
def test_bad_paths_are_explained(job_repo, name):
    for path, cause in [
        (job_repo.main / "absent", "there is no absent"),
        (job_repo.mount, "needs a path in a repo"),
    ]:
        refused = lakefuse(name, path, check=False)
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr


def test_graphviz(job_repo, report_repo):
    job_repo.sh("""exec cp a 'quote"d\\'""")
    dot = lakefuse("impact", job_repo.main / "a", "--format", "dot").stdout
    labels = dict(re.findall(r'(\w+) \[.*label="((?:[^"\\]|\\.)*)"', dot))
    names = {node: re.split(r"(?<!\\)\\n|(?<=\\\\)\\n", label)[0] for node, label in labels.items()}
    edges = {(names[tail], names[head]) for tail, head in re.findall(r"(\w+) -> (\w+)", dot)}
    reporting, copying = f"sort {job_repo.main}/clean/ab d -o report"[:79], r"""cp a 'quote\"d\\'"""
    assert {(tail[:79], head[:79]) for tail, head in edges} == {
        (f"{job_repo.name}/a", "sort a b -o clean/ab"),
        ("sort a b -o clean/ab", f"{job_repo.name}/clean/ab"),
        (f"{job_repo.name}/clean/ab", reporting),
        (reporting, f"{report_repo.name}/report"),
        (f"{job_repo.name}/a", copying),
        (copying, rf"{job_repo.name}/quote\"d\\"),
    }


@pytest.mark.slow
def test_openlineage_events_are_valid(job_repo, report_repo):
    schemas = [json.loads(path.read_text()) for path in shared_data("openlineage").rglob("*.json")]
    registry = referencing.Registry().with_contents((schema["$id"], schema) for schema in schemas)

    def check(value, url):
        formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
        jsonschema.Draft202012Validator({"$ref": url}, registry=registry, format_checker=formats).validate(
            value
        )

    job_repo.sh("cat a > staged")
    upstream = lakefuse(
        "provenance", report_repo.main / "report", "--recursive", "--format", "openlineage"
    ).stdout
    events = [json.loads(line) for line in upstream.splitlines()]
    for event in events + lakefuse_json("impact", job_repo, "--format", "openlineage"):
        check(event, event["schemaURL"])
        check(event, event["schemaURL"].partition("#")[0])
        for holder in (event["run"], *event["inputs"], *event["outputs"]):
            for facet in holder["facets"].values():
                check(facet, facet["_schemaURL"])
    for start, end in zip(events[::2], events[1::2], strict=True):
        assert (start["eventType"], end["eventType"], start["run"]) == ("START", "COMPLETE", end["run"])
        assert start["eventTime"] <= end["eventTime"]
    made_from = {one["name"]: {i["name"] for i in e["inputs"]} for e in events for one in e["outputs"]}
    assert made_from[f"{report_repo.name}/report"] == {f"{job_repo.name}/clean/ab", f"{report_repo.name}/d"}
    assert made_from[f"{job_repo.name}/clean/ab"] == {f"{job_repo.name}/a", f"{job_repo.name}/b"}


def test_a_loop_of_many_programs_is_one_step(job_repo):
    job_repo.sh("mkdir in; for n in {1..40}; do echo $n > in/$n; done")
    job_repo.commit("main")
    job_repo.sh("mkdir out; for n in {1..40}; do cp in/$n out/$n; done")
    job_repo.commit("main")
    assert job_repo.inputs("out") == {f"in/{n}": "process" for n in range(1, 41)}
    assert job_repo.inputs("out/2") == {"in/1": "job", "in/2": "process"}
    for steps in (
        job_repo.provenance("out", steps=True)["steps"],
        job_repo.mount.call("impact", f"{job_repo.name}/@main/in", steps=True)["steps"],
    ):
        assert [(len(step["runs"]), len(step["inputs"]), len(step["outputs"])) for step in steps] == [
            (40,) * 3
        ]


@pytest.mark.slow
def test_an_input_that_is_gone_makes_the_record_incomplete(job_repo):
    other = JobRepo(job_repo.mount)
    job_repo.sh(f"cat {other.main}/a > out")
    job_repo.commit("main")
    lakefuse("repo", "delete", other, "--yes")
    assert job_repo.reasons("out") == {"input_deleted"}
    assert [one["repo"] for one in job_repo.provenance("out", recursive=True)["inputs"]] == [other.name]
    assert "has been deleted" in lakefuse("rerun", job_repo.main / "out", "--yes", check=False).stderr


@pytest.mark.slow
def test_collection_keeps_what_a_record_in_another_repo_names(job_repo):
    other = JobRepo(job_repo.mount)
    (other / "@gone").mkdir()
    other.sh("echo only here > in", ref="gone")
    other.commit("gone")
    job_repo.sh(f"cat {other}/@gone/in > out")
    job_repo.commit("main")
    lakefuse("branch", "--delete", "--force", other / "@gone")
    lakefuse("gc", other, "--grace", "0")
    assert job_repo.inputs("out").keys() == {"in"}
    assert lakefuse_json("rerun", job_repo.main / "out", "--yes")["identical"]


@pytest.mark.slow
def test_an_input_that_was_collected_before_any_record_named_it(job_repo):
    other = JobRepo(job_repo.mount)
    (other / "@gone").mkdir()
    other.sh("echo soon collected > in", ref="gone")
    other.commit("gone")
    job_repo.sh(f"""
        text=$(cat {other}/@gone/in)
        lakefuse branch --delete --force {other}/@gone
        lakefuse gc {other} --grace 0
        echo $text > out
    """)
    assert job_repo.reasons("out") == {"input_collected"}
    assert "garbage collection" in lakefuse("rerun", job_repo.main / "out", "--yes", check=False).stderr
