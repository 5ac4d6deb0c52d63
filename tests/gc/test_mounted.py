"""The commands, and leases, on real mounts."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lakefuse import session
from tests.support.commands import lakefuse, lakefuse_json, sh
from tests.support.mounts import Repo, eventually
from tests.support.pipelines import Lake
from tests.support.provenance import require_namespaces


def lease_files(mount):
    return list(Path(mount.store).glob("repos/*/leases/*"))


def force_delete(branch):
    session.call(session.locate(branch), "delete_branch", {"force": True})


@pytest.mark.slow
def test_gc_fsck_and_stats_from_the_command_line(mounts, noise, on_disk):
    mount, kept, junk = mounts("--provenance", "off"), noise(), noise(300_000)
    repo = mount.repo()
    first = repo.commit_files("main", {"in/kept": kept})
    repo.write("work", {"junk": junk})
    stats = lakefuse_json("stats", mount)
    assert stats["staged_bytes"] == len(junk)
    assert stats["store"]["put"] > 0 and stats["store"]["bytes_written"] > len(kept)
    assert 0 < stats["cache"]["bytes"] < stats["cache"]["limit"] == 10 << 30
    assert "staged    293.0 KiB" in lakefuse("stats", mount).stdout
    gone = repo.commit("work")
    force_delete(repo / "@work")

    freed, kept_for = lakefuse("gc", repo).stdout.splitlines()
    assert freed == "hr: nothing to free" and "293.0 KiB that a ref showed within the grace" in kept_for
    assert "would free 293.0 KiB" in lakefuse("gc", repo, "--grace", "0", "--dry-run").stdout
    assert on_disk(mount, junk)
    assert lakefuse_json("gc", repo, "--grace", "0s")["bytes_freed"] >= len(junk)
    assert not on_disk(mount, junk)
    with pytest.raises(OSError, match="Input/output error"):
        (repo / f"@{gone}/junk").read_bytes()
    assert mount.call("log", f"hr/@{gone}")["commits"][0]["commit"] == gone
    assert "1 file version was collected" in lakefuse("fsck", repo, "--read-data").stdout
    assert lakefuse("gc", repo, "--grace", "soon", check=False).returncode == 2
    assert "is not a repo" in lakefuse("gc", repo / "@main", check=False).stderr

    on_disk(mount, kept)[0].unlink()
    done = lakefuse("fsck", repo, check=False)
    assert done.returncode == 1
    assert f"in/kept, from commit {first[:8]}" in done.stdout and gone in done.stdout

    mount.unmount()
    next(Path(mount.store).glob("repos/*/journal/000000000002")).write_bytes(b"rot")
    mount.start().expects_errors = True
    done = lakefuse("fsck", repo, check=False)
    assert done.returncode == 1
    assert "journal entry 2 does not match its hash" in done.stdout
    lakefuse("repo", "delete", repo, "--yes")
    assert os.listdir(mount) == []


@pytest.mark.slow
def test_repo_delete_asks_frees_the_name_and_leaves_the_data_to_gc(mounts, noise, on_disk):
    mount, other, data = mounts("--provenance", "off"), mounts("--read-only"), noise()
    repo = mount.repo()
    repo.commit_files("main", {"a": data})
    repo.write("work", {"staged": "1"})
    eventually(lambda: os.listdir(other) == ["hr"])
    for refused in (
        lakefuse("repo", "delete", repo, check=False),
        lakefuse("repo", "delete", other / "hr", "--yes", check=False),
        lakefuse("gc", other / "hr", check=False),
    ):
        assert refused.returncode == 1
    declined = lakefuse("repo", "delete", repo, "--json", check=False, input="n\n")
    assert declined.returncode == 1 and '"declined"' in declined.stdout
    assert lakefuse_json("gc", other / "hr", "--dry-run")["ok"]
    assert repo.files() == {"a": data}

    assert "Delete hr" in lakefuse("repo", "delete", repo, input="y\n").stderr
    assert not repo.path.exists()
    eventually(lambda: os.listdir(other) == [])
    assert mount.call("stats")["staged_bytes"] == 0
    assert mount.repo().files() == {}
    repo.commit_files("main", {"b": "new"})
    lakefuse("gc", mount)
    assert on_disk(mount, data)
    assert "hr (deleted): freed" in lakefuse("gc", mount, "--grace", "0").stdout
    assert not on_disk(mount, data)
    assert mount.remount(empty_state=True).repo().files() == {"b": b"new"}


@pytest.mark.slow
def test_an_unmounted_machine_keeps_what_its_staged_changes_rest_on(mounts, noise, on_disk):
    away, here, data = mounts("--provenance", "off"), mounts(), noise(500_000)
    repo = away.repo()
    repo.commit_files("work", {"log": data})
    sh(f"printf more >> {repo}/@work/log")
    away.unmount()
    force_delete(here / "hr/@work")

    assert "keeping what staged changes on" in lakefuse("gc", here / "hr", "--grace", "0").stdout

    away.start()
    away.call("branch", "hr/@work", name="rescued", with_staged=True)
    committed = repo.commit("rescued")
    eventually(lambda: not lease_files(away))
    assert Repo(here / "hr").head("rescued") == committed
    assert Repo(here / "hr").files("rescued") == {"log": data + b"more"}
    force_delete(here / "hr/@rescued")
    here.unmount()
    away.call("gc", "hr", grace="0")
    assert not on_disk(away, data)


@pytest.mark.slow
def test_a_running_machine_leases_in_time(mounts, noise):
    writer, here, data = mounts(), mounts(), noise()
    repo = writer.repo()
    repo.commit_files("work", {"a": data})
    (repo / "@work/a").rename(repo / "@work/b")
    force_delete(here / "hr/@work")
    assert here.call("gc", "hr", grace="0")["bytes_freed"] == 0


@pytest.mark.slow
def test_a_step_of_refresh_can_read_a_version_that_expires_while_it_runs(mounts, tmp_path, noise):
    require_namespaces()
    repo, other, busy, data = mounts().repo(), mounts(), tmp_path / "busy", noise(300_000)
    other.call("config", "hr", settings='[[retain]]\npaths = "big"\nversions = 1')
    repo.commit_files("main", {"a": "a", "big": "old"})
    wait = f"touch {busy}; timeout 60 sh -c 'while [ -e {busy} ]; do sleep 0.01; done'"
    sh(f"grep -q a a || {{ {wait}; }}; cat a big > x", cwd=repo / "@main")
    repo.commit_files("main", {"a": "z"})
    eventually(lambda: Repo(other / "hr").head() == repo.head() and not lease_files(other), seconds=30)
    other.repo().commit_files("main", {"big": data})
    with ThreadPoolExecutor() as threads:
        refresh = threads.submit(lakefuse, "refresh", repo / "@main", "--yes", check=False, process_group=0)
        try:
            eventually(busy.exists, seconds=30)
            other.repo().commit_files("main", {"big": "new"})
            eventually(lambda: lease_files(other), seconds=20)
            other.call("gc", "hr", grace="0")
        finally:
            busy.unlink(missing_ok=True)
    assert "ran 1 step" in refresh.result().stdout
    assert (repo / "@main/x").read_bytes() == b"z" + data


@pytest.mark.slow
def test_work_that_rests_on_main_needs_no_lease(mount, repo):
    repo.commit_files("main", {"in/a": "1", "in/b": "2"})
    repo.write("work", {"new": "3"})
    sh(f"cd {repo}/@work; mv in out; echo more >> out/a; chmod +x out/b; cat ../@main/in/a > copy")
    mount.unmount()
    assert lease_files(mount) == []


@pytest.mark.slow
def test_a_staged_import_outlasts_its_hold(mount, repo, shared_store, tmp_path, noise, later):
    (source := tmp_path / "source").mkdir()
    (source / "a").write_bytes(data := noise())
    lakefuse("import", source, repo / "@main/in", "--copy")
    mount.unmount()
    later(days=30)
    assert shared_store.machine().run("gc").bytes_freed == 0
    mount.start()
    repo.commit("main")
    assert shared_store.files("main") == {"in/a": data}


@pytest.mark.slow
def test_an_input_stays_while_a_staged_or_committed_record_in_another_repo_names_it(mounts, noise, on_disk):
    mount, collector, read, unread = mounts(), mounts(), noise(), noise()
    sales, report = mount.repo("sales"), mount.repo("report")
    commit = sales.commit_files("x", {"in": read, "unread": unread})
    sh(f"sha256sum {sales}/@x/in > {report}/@main/out")
    force_delete(sales / "@x")
    collector.call("gc", "sales", grace="0")
    assert on_disk(mount, read)

    report.commit("main")
    mount.unmount()
    collector.call("gc", "sales", grace="0")
    assert not on_disk(mount, unread)
    assert (collector / f"sales/@{commit}/in").read_bytes() == read
    assert collector.call("fsck", "report", read_data=True)["ok"]


@pytest.mark.slow
def test_an_input_that_was_committed_after_its_output_stays(mount, shared_store, noise):
    sales, report, collector = mount.repo("sales"), mount.repo("report"), shared_store.machine()
    late = {"small": noise(), "large": noise(900_000)}
    sales.write("x", {**late, "never": noise(900_000)})
    sh(f"sha256sum {sales}/@x/* > {report}/@main/out")
    report.commit("main")
    commit = sales.commit_files("x", {"never": None, "unread": (unread := noise())})
    mount.unmount()
    collector.delete("x", "sales")

    assert collector.gc("sales").ok

    assert not shared_store.holding(unread)
    mount.remount(empty_state=True)
    assert {name: (sales / f"@{commit}" / name).read_bytes() for name in late} == late


@pytest.mark.slow
def test_a_pipeline_keeps_what_its_next_jobs_read_of_a_deleted_branch(mount, tmp_path, noise, on_disk):
    sales, rates, tables = mount.repo("sales"), mount.repo("rates"), [noise(), noise()]
    sales.commit_files("main", {"day": "1"})
    rates.commit_files("draft", {"table": tables[0], "unread": "1"})
    lake = Lake(mount, tmp_path / "pipelines")
    inputs = {"sales": "sales", "rates": {"repo": "rates", "branch": "draft"}}
    lake.apply("report", 'cd "$LAKEFUSE_IN"; cat sales/day rates/table > "$LAKEFUSE_OUT/out"', inputs)
    rates.commit_files("draft", {"table": tables[1], "unread": (unread := noise())})
    force_delete(rates / "@draft")

    mount.call("gc", "rates", grace="0")
    lake.run("sales/@main")
    report = Repo(mount / "report")
    assert [report.files(ref)["out"] for ref in ("main~1", "main")] == [b"1" + one for one in tables]
    mount.call("gc", "rates", grace="0")
    assert on_disk(mount, unread)

    declined = lakefuse("repo", "delete", rates, check=False, input="n\n").stderr
    assert declined.index("warning: the pipeline report reads rates") < declined.index("Delete rates")
    assert "deletes the pipeline" in mount.call("delete_repo", "report", dry_run=True)["warnings"][0]
    lakefuse("pipeline", "delete", mount, "report")
    assert mount.call("delete_repo", "rates", dry_run=True)["warnings"] == []
    mount.call("gc", "rates", grace="0")
    assert not on_disk(mount, unread)


@pytest.mark.slow
@pytest.mark.parametrize("any_store", ["local", "minio"], indirect=True)
def test_collectors_run_without_a_grace_while_a_mount_reuses_garbage(mounts, any_store, noise):
    writer, collector = (mounts("--provenance", "off", store=any_store) for _ in range(2))
    repo, pool, expected = writer.repo(), [noise(60_000) for _ in range(48)], {}
    repo.commit_files("old", {f"f{number}": data for number, data in enumerate(pool)})
    force_delete(repo / "@old")
    outcomes = []
    threads = [
        threading.Thread(target=lambda one=one: outcomes.append(one.call("gc", "hr", grace="0")))
        for one in (writer, collector)
    ]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        name = f"f{len(expected)}"
        expected[name] = pool[len(expected) // 8 % len(pool)]
        repo.commit_files("main", {name: expected[name]})
    assert [outcome["ok"] for outcome in outcomes] == [True, True]
    assert collector.remount(empty_state=True).repo().files() == expected
    assert collector.call("fsck", "hr", read_data=True)["ok"]


@pytest.mark.slow
def test_a_daemon_killed_while_it_collects_loses_nothing(mounts, shared_store, noise):
    one, kept = shared_store.machine(), {f"f{number}": noise(200_000) for number in range(12)}
    junk = [noise() for _ in kept]
    for name, data in zip(kept, junk, strict=True):
        one.commit("old", {name: kept[name], "junk": data})
    one.commit("main", kept)
    one.delete("old")
    mount = mounts("--provenance", "off")
    # Once as its first upload appears, and once as its entry does.
    for part in ("packs", "journal"):
        directory = Path(shared_store.url, one.repo().prefix, part)
        before = set(directory.glob("[0-9a-f]*"))
        with ThreadPoolExecutor(1) as pool:
            collecting = pool.submit(mount.call, "gc", "hr", grace="0")
            while not set(directory.glob("[0-9a-f]*")) - before and not collecting.done():
                time.sleep(0.0005)
            mount.kill()
        assert set(directory.glob("[0-9a-f]*")) - before, collecting.result()
        assert shared_store.files("main") == kept
        assert one.fsck().ok
        mount.start()
    assert mount.call("gc", "hr", grace="0")["ok"]
    assert not any(map(shared_store.holding, junk))
    assert mount.repo().files() == kept


@pytest.mark.slow
def test_other_users_neither_collect_nor_learn_restricted_names(public_mounts, users, noise, on_disk):
    mount, admin, clerk, data = public_mounts("--allow-other"), users(), users(), noise()
    repo = mount.repo()
    repo.write("main", {"open/a": data, "secret/bonus": data, "private/diary": data})
    (repo / "@main/private").chmod(0o700)
    repo.commit("main")
    settings = mount.path.parent / "settings.toml"
    settings.write_text(
        f'admins = ["user:{admin.uid}"]\n[[access]]\npaths = "secret/**"\nread = ["user:{admin.uid}"]\n'
    )
    lakefuse("config", repo, settings)
    for command in (["gc", repo], ["gc", repo, "--dry-run"], ["repo", "delete", repo, "--yes"]):
        assert "only the mount's owner and the repo's admins" in clerk.lakefuse(*command, check=False).stderr
    assert admin.lakefuse("gc", mount, check=False).returncode == 1
    admin.lakefuse("gc", repo)

    on_disk(mount, data)[0].unlink()
    done = clerk.lakefuse("fsck", repo, "--json", check=False)
    assert done.returncode == 1
    assert "bonus" not in done.stdout and "diary" not in done.stdout
    assert [found["path"] for found in json.loads(done.stdout)["damaged"]] == ["open/a"]
    assert len(mount.call("fsck", "hr")["damaged"]) == 3
    admin.lakefuse("repo", "delete", repo, "--yes")
