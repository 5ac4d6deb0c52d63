"""Failed jobs, timeouts and retries."""

import pytest

from lakefuse.errors import LakeError
from tests.support.commands import lakefuse, lakefuse_json
from tests.support.mounts import eventually
from tests.support.pipelines import is_running

COPY = 'cat "$LAKEFUSE_IN"/*/n > "$LAKEFUSE_OUT/n"'


@pytest.mark.slow
def test_a_failure_names_its_step_and_those_skipped_and_commits_nothing(lake):
    mount, source = lake.mount, lake.mount.repo("source")
    bad = source.commit_files("main", {"n": "bad"})
    picky = f'{COPY}; seq 100; printf "\\033[2Jno good\\n" >&2; ! grep -q bad "$LAKEFUSE_OUT/n" || exit 7'
    lake.apply("picky", picky, {"a": "source"})
    lake.apply("second", COPY, {"a": "picky"})
    lake.apply("third", COPY, {"a": "second", "b": "source"})
    lake.apply("aside", COPY, {"a": "source"})
    lake.start_worker()

    told = lakefuse("flush", source / "@main", check=False)
    assert told.returncode == 1
    assert "picky failed with exit code 7" in told.stderr
    assert "  | 100\n  | \\x1b[2Jno good\nskipped because of it: second, third" in told.stderr
    flushed = lakefuse_json("flush", source / "@main", check=False)
    (failed,) = flushed["failed"]
    assert (failed["pipeline"], failed["exit_code"], failed["skipped"]) == ("picky", 7, ["second", "third"])
    assert failed["log"] == "".join(f"{number}\n" for number in range(82, 101)) + "\x1b[2Jno good\n"
    assert lake.outputs(flushed) == {"aside": {"n": "bad"}}
    assert lake.history("picky") == lake.history("third") == []
    assert "\n1\n2\n" in lakefuse("pipeline", "logs", mount, "picky").stdout

    source.commit_files("main", {"n": "good"})
    assert lake.outputs(lake.flush("source/@main"))["third"] == {"n": "goodgood"}
    assert lake.states("picky") == ["failed", "done"]
    assert lake.states("third") == ["skipped", "done"]
    assert lake.flush(f"source/@{bad}") == flushed
    assert mount.call("pipeline_logs", name="picky", job=1)["runs"][0]["exit_code"] == 7
    with pytest.raises(LakeError, match="no failed job to retry"):
        mount.call("pipeline_retry", name="picky")
    with pytest.raises(LakeError, match="no job 3"):
        mount.call("pipeline_logs", name="picky", job=3)
    with pytest.raises(LakeError, match="no pipeline 'source'"):
        mount.call("pipeline_logs", name="source")


@pytest.mark.slow
def test_retries_repeat_only_the_runs_that_failed_and_retry_queues_jobs_again(lake):
    source = lake.mount.repo("source")
    source.commit_files("main", {"good": "0", "flaky": "3"})
    flaky = """
        name=$(ls "$LAKEFUSE_IN/a"); echo "$name" >> "$NOTES"; echo x >> "$LAKEFUSE_OUT/$name"
        [ "$(grep -c "$name" "$NOTES")" -ge "$(cat "$LAKEFUSE_IN"/a/*)" ]
    """
    lake.apply("flaky", flaky, {"a": {"repo": "source", "glob": "/*"}}, retries=2)
    lake.start_worker()
    assert lake.outputs(lake.flush("source/@main"))["flaky"] == {"good": "x\n", "flaky": "x\n"}
    assert sorted(lake.notes()) == ["flaky"] * 3 + ["good"]
    assert lake.jobs("flaky")[0]["attempts"] == 3

    other = lake.mount.repo("other")
    other.commit_files("main", {"n": "1"})
    lake.apply("gated", f'test -e "$GATES/fixed" && {COPY}', {"a": "other"})
    lake.apply("after", COPY, {"a": "gated"})
    other.commit_files("main", {"n": "2"})
    assert lake.flush("other/@main")["skipped"] == ["after"]
    lake.open_gate("fixed")
    assert "2 failed jobs" in lakefuse("pipeline", "retry", lake.mount, "gated").stdout
    assert lake.flush("other/@main")["failed"] == []
    assert lake.history("after") == [{"n": "1"}, {"n": "2"}]


@pytest.mark.slow
def test_a_timeout_ends_all_that_the_job_started_even_if_it_is_set_later(lake):
    lake.mount.repo("source").commit_files("main", {"n": "1"})
    command = (
        f'test -e "$GATES/quick" && exec {COPY}; echo begun; setsid sleep 600 & echo $! >> "$NOTES"; wait'
    )
    lake.apply("slow", command, {"a": "source"})
    lake.start_worker()
    (sleeper,) = eventually(lake.notes, 60)
    assert lake.apply("slow", command, {"a": "source"}, timeout="0.2s")["change"] == "updated"
    (failed,) = lake.flush("source/@main")["failed"]
    assert (failed["exit_code"], failed["log"]) == (124, "begun\nlakefuse: it timed out after 0.2s\n")
    assert not is_running(sleeper)

    lake.open_gate("quick")
    lake.apply("slow", command, {"a": "source"}, timeout="1h")
    assert lake.outputs(lake.flush("source/@main")) == {"slow": {"n": "1"}}


@pytest.mark.slow
def test_a_check_of_the_output_repo_fails_the_job(lake):
    source = lake.mount.repo("source")
    source.commit_files("main", {"t.csv": "id\n1\n1\n"})
    lake.apply("checked", 'cp "$LAKEFUSE_IN"/a/* "$LAKEFUSE_OUT"', {"a": "source"})
    (lake.directory / "settings.toml").write_text('[[check]]\non = "commit"\nunique = ["id"]\n')
    lakefuse("config", lake.mount / "checked", lake.directory / "settings.toml")
    (failed,) = lake.run("source/@main", check=False)["failed"]
    assert "t.csv" in failed["reason"] and failed["exit_code"] is None
    assert lake.history("checked") == []
