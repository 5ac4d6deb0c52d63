"""Reads that fail under a run, and what can be seen of a job before it ends."""

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse
from tests.support.mounts import eventually
from tests.support.pipelines import gate

pytestmark = pytest.mark.slow

COUNT = 'cat "$LAKEFUSE_IN"/a/{} | wc -l > "$LAKEFUSE_OUT/lines"'
"""It exits 0 whatever becomes of `cat`."""


def test_a_run_that_could_not_read_fails_with_the_cause_whatever_its_status(lake, mounts, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/far").write_text("1\n2\n")
    source = mounts(env={"XDG_DATA_HOME": str(tmp_path / "elsewhere")}).repo("source")
    lakefuse("import", tmp_path / "outside", source / "@main")
    source.commit_files("main", {"near": "1\n"})
    lake.apply("careless", COUNT.format("far"), {"a": "source"})
    lake.apply("careful", 'cat "$LAKEFUSE_IN/a/far"', {"a": "source"})
    lake.apply("spared", f"{gate('go')}; {COUNT.format('near')}", {"a": "source"})
    lake.start_worker("--processes", "3")
    eventually(lambda: lake.states("careless") == lake.states("careful") == ["failed"], 60)
    with pytest.raises(OSError, match="Input/output error"):
        (lake.mount / f"source/@{source.head()}/far").read_text()
    lake.open_gate("go")
    flushed = lake.flush("source/@main")
    assert lake.outputs(flushed) == {"spared": {"lines": "1\n"}}
    for failed in flushed["failed"]:
        assert "could not read source/far" in failed["reason"] and "--allow-source" in failed["reason"]
    assert {one["pipeline"]: one["exit_code"] for one in flushed["failed"]} == {
        "careful": 1,
        "careless": None,
    }


def test_an_outage_under_a_run_is_shown_and_repeats_only_that_run(lake, mounts):
    source = mounts().repo("source")
    source.commit_files("main", {"first": "", "second/n": "1\n2\n"})
    (packs,) = lake.mount.store.glob("repos/*/packs")
    command = f'ls "$LAKEFUSE_IN/a" >> "$NOTES"; test -e "$LAKEFUSE_IN/a/first" && exit; {gate("go")}'
    lake.apply("count", f"{command}; {COUNT.format('*/n')}", {"a": {"repo": "source", "glob": "/*"}})
    lake.start_worker("--processes", "1")
    eventually(lambda: len(lake.notes()) == 2, 60)
    packs.rename(packs.with_name("away"))
    packs.touch()
    lake.open_gate("go")
    assert "could not read source/second" in eventually(lambda: lake.jobs("count")[0]["reason"], 60)
    with pytest.raises(LakeError, match=r"for count; count: it had to start again: .*Not a directory"):
        lake.flush("source/@main", timeout=0)
    packs.unlink()
    packs.with_name("away").rename(packs)
    assert lake.outputs(lake.flush("source/@main")) == {"count": {"lines": "2\n"}}
    assert lake.notes().count("first") == 1
    assert (lake.jobs("count")[0]["attempts"], lake.jobs("count")[0]["reason"]) == (1, None)


def test_another_machine_reads_the_log_of_a_run_that_is_under_way(lake, mounts):
    lake.mount.repo("source").commit_files("main", {"f": "1"})
    lake.apply("slow", f"echo begun; {gate('go')}; echo over", {"a": {"repo": "source", "glob": "/*"}})
    lake.start_worker()
    there = mounts()
    eventually(lambda: there.call("pipeline_logs", name="slow")["runs"], 60)
    assert lakefuse("pipeline", "logs", there, "slow").stdout.endswith("== a/f (running)\nbegun\n")
    lake.open_gate("go")
    lake.flush("source/@main")
    assert [run["log"] for run in there.call("pipeline_logs", name="slow")["runs"]] == ["begun\nover\n"]
    eventually(lambda: not list(lake.mount.store.glob("repos/*/claims/*")))
