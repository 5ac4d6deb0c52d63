"""Three levels, in both directions, and the exports."""

import json
import re

import jsonschema
import pytest
import referencing

from tests.support.commands import lakefuse, lakefuse_json
from tests.support.programs import shared_data
from tests.support.provenance import Lab


@pytest.fixture
def chain(lab):
    """In `lab`, a and b make clean/ab, and c makes clean/c. In another repo, clean/ab and d make report."""
    lab.sh("mkdir clean; exec sort a b -o clean/ab")
    lab.sh("exec cp c clean/c")
    lab.cleaned = lab.commit("main")
    reports = Lab(lab.mount)
    reports.sh(f"exec sort {lab.main}/clean/ab d -o report")
    reports.reported = reports.commit("main")
    return reports


def files(found):
    return {(one["repo"], one["path"]) for one in found}


def test_a_directory_a_commit_and_a_repo(lab, chain):
    assert lab.inputs("clean").keys() == {"a", "b", "c"}
    assert len(lab.provenance("clean")["runs"]) == 2

    commit = chain.query("main", "provenance")
    assert (commit["level"], commit["commit"]) == ("commit", chain.reported)
    assert files(commit["inputs"]) == {(lab.name, "clean/ab"), (chain.name, "d")}
    assert {one["commit"] for one in commit["commits"]} == {lab.cleaned, chain.first}
    assert chain.provenance("", ref="main~1")["inputs"] == []

    assert lab.mount.call("provenance", chain.name)["repos"] == [lab.name]
    assert lab.mount.call("provenance", lab.name)["repos"] == []
    assert lab.mount.call("impact", lab.name)["repos"] == [chain.name]
    assert lab.mount.call("impact", chain.name)["repos"] == []


def test_recursive_reaches_raw_data_and_prints_a_tree(lab, chain):
    answer = lakefuse_json("provenance", chain.main / "report", "--recursive")
    assert {one["path"]: one["depth"] for one in answer["inputs"]} == {"clean/ab": 1, "d": 1, "a": 2, "b": 2}
    tree = lakefuse("provenance", chain.main / "report", "--recursive").stdout.splitlines()
    assert tree[:6] == [
        f"{chain.name}: report at {chain.reported[:12]}",
        f"└── $ sort {lab.main}/clean/ab d -o report",
        f"    ├── {lab.name}/@{lab.cleaned[:12]}/clean/ab",
        "    │   └── $ sort a b -o clean/ab",
        f"    │       ├── {lab.name}/@{lab.first[:12]}/a",
        f"    │       │   └── $ {tree[5].partition('$ ')[2]}",
    ]


def test_recursive_passes_through_files_of_one_commit(lab):
    lab.sh("cat a > one")
    lab.sh("cat one > two")
    lab.sh("cat two > three")
    lab.commit("main")
    assert lab.inputs("three").keys() == {"two"}
    assert {one["path"] for one in lab.provenance("three", recursive=True)["inputs"]} == {"two", "one", "a"}
    assert lab.impact("a") == {"one": False, "two": False, "three": False}
    assert lab.impact("two") == {"three": False}


def test_impact_follows_outputs_across_repos_and_marks_stale_ones(lab, chain):
    outputs = lakefuse_json("impact", lab.main / "a")["outputs"]
    assert {(one["repo"], one["commit"], one["path"], one["stale"]) for one in outputs} == {
        (lab.name, lab.cleaned, "clean/ab", False),
        (chain.name, chain.reported, "report", False),
    }
    assert lab.impact("clean") == {"report": False}
    assert lab.impact("d") == {}
    assert lab.impact("", ref=lab.first).keys() == {"clean/ab", "clean/c", "report"}
    assert lab.impact("").keys() == {"report"}

    lab.sh("echo mended > b")
    lab.commit("main")
    assert lab.impact("a") == lab.impact("b") == {"clean/ab": True, "report": True}
    assert lab.impact("c") == {"clean/c": False}
    assert lab.impact("b", ref="main~0") == {}
    assert {one["path"]: one["stale"] for one in lab.provenance("clean/ab")["inputs"]} == {
        "a": False,
        "b": True,
    }
    steps = lakefuse_json("provenance", chain / "@main/report", "--recursive")["steps"]
    stale = {one["path"] for step in steps for one in step["outputs"] if one["stale"]}
    assert stale == {"clean/ab", "report"}
    assert "clean/ab  (stale)" in lakefuse("impact", lab.main / "b").stdout


def test_impact_includes_staged_outputs_and_outlives_its_input(lab):
    lab.sh("cat a > out")
    assert [one["commit"] for one in lab.mount.call("impact", f"{lab.name}/@main/a")["outputs"]] == [None]
    lab.sh("rm a")
    lab.commit("main")
    assert lab.impact("a") == {"out": True}


def test_impact_follows_a_renamed_input(lab):
    lab.sh("cat a > out")
    lab.commit("main")
    lab.sh("mv a renamed")
    lab.commit("main")
    assert lab.impact("renamed").keys() == {"out"}


def test_impact_finds_an_output_that_was_committed_before_its_input(lab):
    other = Lab(lab.mount)
    lab.sh("echo 1 > in")
    other.sh(f"cat {lab.main}/in > out")
    other.commit("main")
    lab.commit("main")
    assert lab.impact("in").keys() == {"out"}


def test_records_pass_through_a_merge_and_go_stale_with_main(lab):
    (lab / "@work").mkdir()
    lab.sh("cat a > out", ref="work")
    made = lab.commit("work")
    lab.sh("echo 1 > unrelated")
    lab.commit("main")
    lab.merge("work")
    assert lab.provenance("out") == lab.provenance("out", ref="work")
    assert lab.provenance("out")["commit"] == made
    assert lab.inputs("").keys() == {"a"}
    lab.sh("echo mended > a")
    lab.commit("main")
    assert lab.impact("a") == {"out": True}


def test_an_old_commit_and_a_rollback_have_the_old_record(lab):
    lab.sh("cat a > out")
    first = lab.commit("main")
    lab.sh("cat b > out")
    lab.commit("main")
    assert lab.inputs("out", ref=first).keys() == {"a"}
    lab.act("main", "rollback", first)
    assert lab.inputs("out").keys() == {"a"}


@pytest.mark.parametrize("name", ["provenance", "impact", "rerun"])
def test_bad_paths_are_explained(lab, name):
    for path, cause in [(lab.main / "absent", "there is no absent"), (lab.mount, "needs a path in a repo")]:
        refused = lakefuse(name, path, check=False)
        assert (refused.returncode, cause in refused.stderr) == (1, True), refused.stderr


def test_graphviz(lab, chain):
    lab.sh("""exec cp a 'quote"d\\'""")
    dot = lakefuse("impact", lab.main / "a", "--format", "dot").stdout
    labels = dict(re.findall(r'(\w+) \[.*label="((?:[^"\\]|\\.)*)"', dot))
    names = {node: re.split(r"(?<!\\)\\n|(?<=\\\\)\\n", label)[0] for node, label in labels.items()}
    edges = {(names[tail], names[head]) for tail, head in re.findall(r"(\w+) -> (\w+)", dot)}
    reporting, copying = f"sort {lab.main}/clean/ab d -o report"[:79], r"""cp a 'quote\"d\\'"""
    assert {(tail[:79], head[:79]) for tail, head in edges} == {
        (f"{lab.name}/a", "sort a b -o clean/ab"),
        ("sort a b -o clean/ab", f"{lab.name}/clean/ab"),
        (f"{lab.name}/clean/ab", reporting),
        (reporting, f"{chain.name}/report"),
        (f"{lab.name}/a", copying),
        (copying, rf"{lab.name}/quote\"d\\"),
    }


def test_openlineage_events_are_valid(lab, chain):
    schemas = [json.loads(path.read_text()) for path in shared_data("openlineage").rglob("*.json")]
    registry = referencing.Registry().with_contents((schema["$id"], schema) for schema in schemas)

    def check(value, url):
        formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
        jsonschema.Draft202012Validator({"$ref": url}, registry=registry, format_checker=formats).validate(
            value
        )

    lab.sh("cat a > staged")
    upstream = lakefuse("provenance", chain.main / "report", "--recursive", "--format", "openlineage").stdout
    events = [json.loads(line) for line in upstream.splitlines()]
    for event in events + lakefuse_json("impact", lab, "--format", "openlineage"):
        check(event, event["schemaURL"])
        check(event, event["schemaURL"].partition("#")[0])
        for holder in (event["run"], *event["inputs"], *event["outputs"]):
            for facet in holder["facets"].values():
                check(facet, facet["_schemaURL"])
    made_from = {one["name"]: {i["name"] for i in e["inputs"]} for e in events for one in e["outputs"]}
    assert made_from[f"{chain.name}/report"] == {f"{lab.name}/clean/ab", f"{chain.name}/d"}
    assert made_from[f"{lab.name}/clean/ab"] == {f"{lab.name}/a", f"{lab.name}/b"}


def test_a_loop_of_many_programs_is_one_step(lab):
    lab.sh("mkdir in; for n in {1..40}; do echo $n > in/$n; done")
    lab.commit("main")
    lab.sh("mkdir out; for n in {1..40}; do cp in/$n out/$n; done")
    lab.commit("main")
    assert lab.inputs("out") == {f"in/{n}": "process" for n in range(1, 41)}
    assert lab.inputs("out/2") == {"in/1": "job", "in/2": "process"}
    for steps in (
        lab.provenance("out", steps=True)["steps"],
        lab.mount.call("impact", f"{lab.name}/@main/in", steps=True)["steps"],
    ):
        assert [(len(step["runs"]), len(step["inputs"]), len(step["outputs"])) for step in steps] == [
            (40,) * 3
        ]


def test_an_input_that_is_gone_makes_the_record_incomplete(lab):
    other = Lab(lab.mount)
    lab.sh(f"cat {other.main}/a > out")
    lab.commit("main")
    lakefuse("repo", "delete", other, "--yes")
    assert lab.reasons("out") == {"input_deleted"}
    assert [one["repo"] for one in lab.provenance("out", recursive=True)["inputs"]] == [other.name]
    assert "has been deleted" in lakefuse("rerun", lab.main / "out", "--yes", check=False).stderr


def test_collection_keeps_what_a_record_in_another_repo_names(lab):
    other = Lab(lab.mount)
    (other / "@gone").mkdir()
    other.sh("echo only here > in", ref="gone")
    other.commit("gone")
    lab.sh(f"cat {other}/@gone/in > out")
    lab.commit("main")
    lakefuse("branch", "--delete", "--force", other / "@gone")
    lakefuse("gc", other, "--grace", "0")
    assert lab.inputs("out").keys() == {"in"}
    assert lakefuse_json("rerun", lab.main / "out", "--yes")["identical"]


def test_an_input_that_was_collected_before_any_record_named_it(lab):
    other = Lab(lab.mount)
    (other / "@gone").mkdir()
    other.sh("echo soon collected > in", ref="gone")
    other.commit("gone")
    lab.sh(f"""
        text=$(cat {other}/@gone/in)
        lakefuse branch --delete --force {other}/@gone
        lakefuse gc {other} --grace 0
        echo $text > out
    """)
    assert lab.reasons("out") == {"input_collected"}
    assert "garbage collection" in lakefuse("rerun", lab.main / "out", "--yes", check=False).stderr
