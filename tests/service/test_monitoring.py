"""`watch`, `stats --prometheus` and the log."""

import json
import logging
import subprocess
from contextlib import contextmanager, suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lakefuse.caller import Caller
from lakefuse.errors import LakeError
from tests.support.commands import BIN, lakefuse
from tests.support.lakes import LakeRepo
from tests.support.urls import command


@contextmanager
def watching(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "lakefuse", "watch", *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_watch_prints_each_entry_once_and_resumes_with_nothing_missed(mount, repo, lakes):
    other = lakes().repo()
    with watching(repo) as first:
        assert "after entry 1" in first.stderr.readline()
        other.commit_files("main", {"a": "1"}, "Two\u2028lines\nand more")
        repo.act("main", "tag", "v1")
        lines = [first.stdout.readline() for _ in range(2)]
        first.stdout.close()
        assert first.wait(30) == 0
    other.commit_files("work", {"a": "2"})
    after = json.loads(lines[-1])["sequence"]
    with watching("lakefuse://hr", "--store", mount.store, "--after", after) as second:
        lines += [second.stdout.readline() for _ in range(2)]
        other.merge("work")
        lines.append(second.stdout.readline())
        assert list(map(json.loads, lines)) == mount.call("audit", "hr")["entries"][1:]
        lakefuse("repo", "delete", repo, "--yes")
        assert second.wait(30) == 1 and "hr" in second.stderr.read()


def test_watch_refuses_a_place_in_the_journal_that_does_not_exist(lake_repo):
    with pytest.raises(LakeError, match="ends at entry 1, before 2"):
        lake_repo.call("watch", after=2)
    assert [one["action"] for one in lake_repo.call("watch", after=0)["entries"]] == ["create"]
    with pytest.raises(LakeError, match="deleted"):
        lake_repo.call("watch", after=0, repo_id="another")


@pytest.mark.slow
def test_the_metrics_and_the_log_tell_what_a_mount_did(mount, repo):
    repo.commit_files("main", {"a": "1"}, "First")
    mount.call("config", "hr", settings='protected = ["main"]')
    repo.write("work", {"staged": "12345"})
    for attempt in (lambda: repo.commit("main"), (repo / "@main/new\nline").touch, (repo / "@main").rmdir):
        with pytest.raises(OSError):
            attempt()
    (mount.store / "repos" / mount.call("watch", "hr")["repo_id"] / "journal" / f"{5:012d}").mkdir()
    mount.expects_errors = True
    with suppress(LakeError):
        mount.call("head", "hr/@main")

    before = mount.call("stats")
    families = text_string_to_metric_families(command("stats", mount, "--prometheus").stdout)
    after = mount.call("stats")
    samples = [sample for family in families for sample in family.samples]
    assert {sample.labels.pop("mount") for sample in samples} == {str(mount)}
    values = {
        (one.name.removeprefix("lakefuse_"), *sorted(one.labels.values())): one.value for one in samples
    }
    assert before["store"]["get"] <= values["store_requests_total", "get"] <= after["store"]["get"]
    assert values["store_errors_total", "get"] > 0 == values["store_errors_total", "put"]
    assert values["store_request_duration_seconds_bucket", "+Inf", "put"] >= 4
    assert values["store_request_duration_seconds_sum", "put"] > 0
    assert (values["staged_bytes",], values["cache_limit_bytes",]) == (after["staged_bytes"], 10 << 30)
    assert values["actions_total", "commit", "done"] == values["actions_total", "commit", "refused"] == 1

    lines = [line.partition(" INFO ")[2] for line in mount.log.splitlines() if " by " in line]
    assert [line.partition(f" by {Caller.current().login}")[0] for line in lines] == [
        "done mkdir hr", "done commit hr/@main", "done config hr", "done mkdir hr/@work",
        "refused commit hr/@main", "refused create hr/@main/new\\nline", "refused rmdir hr/@main",
    ]  # fmt: skip
    assert lines[4].endswith("protected_branch: main of hr is protected")


def test_a_query_is_logged_only_if_it_is_denied(lake, lake_repo, caplog):
    lake_repo.commit_files("main", {"secret": "1"})
    lake_repo.configure('[[access]]\npaths = "secret"\nread = []')
    guest = LakeRepo(lake.as_user(Caller.named("guest")) / "hr")
    with caplog.at_level(logging.INFO, "lakefuse"):
        for path in ("", "absent", "secret"):
            with suppress(LakeError):
                guest.call("log", f"@main/{path}")
        guest.call("config")
    assert caplog.messages == [
        "refused log hr/@main/secret by guest: access_denied: guest may not read secret"
    ]
