"""Retention rules, and what `usage` and `gc` say of the bytes that stay."""

import os
import random
from pathlib import Path

import pytest

from lakefuse import integrity
from lakefuse.errors import Busy
from lakefuse.gc import collection, leases
from lakefuse.history import events
from lakefuse.policy.settings import InvalidSettings, parse_settings
from lakefuse.staging.scratch import Scratch
from tests.support import sharing
from tests.support.erasing import at_each_change, holding, outcome
from tests.support.mounts import eventually

GONE = "content_collected"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(collection, "SETTLE_SECONDS", 0)


def rule(limits, paths="daily/**"):
    return f'[[retain]]\npaths = "{paths}"\n{limits}\n'


def rewrite(repo, noise, count, path="daily/t", branch="main"):
    """Returns each new version's commit and bytes."""
    return [(repo.commit_files(branch, {path: data}), data) for data in (noise() for _ in range(count))]


def kept(repo, versions, path="daily/t"):
    found = [outcome(repo / f"@{commit}/{path}") for commit, _ in versions]
    assert all(one in (data, GONE) for one, (_, data) in zip(found, versions, strict=True))
    return [number for number, one in enumerate(found) if one != GONE]


def gc(repo, grace="0", **arguments):
    return repo.call("gc", grace=grace, **arguments)


def test_the_latest_versions_stay_and_the_others_are_marked(lakes, lake, lake_repo, noise, tmp_path):
    lake_repo.configure(rule("versions = 2"))
    others, versions = rewrite(lake_repo, noise, 3, "other"), rewrite(lake_repo, noise, 5)
    lake_repo.act(versions[1][0], "tag", "v1")
    anchor, everything = f"file:{tmp_path}/anchor", integrity.Unmounted(str(lake.store), None, "hr", b"")
    integrity.anchor(everything, anchor)
    assert gc(lake_repo, dry_run=True)["bytes_freed"] == 2 * 5001 and holding(versions[0][1], lake.store)
    assert gc(lake_repo)["bytes_freed"] == 2 * 5001
    fresh = lakes().repo()
    assert (kept(fresh, versions), kept(fresh, others, "other")) == ([1, 3, 4], [0, 1, 2])
    marks = ["expired", None, "expired", None, None]
    assert [one.get("removed") for one in fresh.call("log", "@main/daily/t")["commits"]] == marks[::-1]
    assert [one["removed"] for one in fresh.call("lineage", "@main/daily/t")["versions"]] == marks
    checked, verified = fresh.call("fsck", read_data=True), integrity.verify(everything, anchor)
    assert checked["ok"] and len(checked["collected"]) == 2
    assert (verified.verdict, verified.expired_versions, verified.expired_bytes) == ("verified", 2, 10_000)
    assert fresh.attempt("main", "rollback", versions[0][0])["error"] == GONE


def test_a_rule_excuses_no_gap_at_a_path_that_it_does_not_cover(
    lake, lake_repo, noise, tmp_path, monkeypatch
):
    lake_repo.configure(rule("versions = 1"))
    rewrite(lake_repo, noise, 2, "other")
    anchor, everything = f"file:{tmp_path}/anchor", integrity.Unmounted(str(lake.store), None, "hr", b"")
    integrity.anchor(everything, anchor)
    monkeypatch.setattr(
        collection, "expired", lambda *_: type("All", (), {"__contains__": lambda *_: True})()
    )
    assert gc(lake_repo)["bytes_freed"]
    assert integrity.verify(everything, anchor).verdict == "tampered"


def test_days_count_from_when_a_version_was_replaced(lake_repo, noise, later):
    lake_repo.configure(rule("days = 30"))
    versions = rewrite(lake_repo, noise, 2)
    later(days=100)
    versions += rewrite(lake_repo, noise, 1)
    later(days=129)
    gc(lake_repo, "14d")
    assert kept(lake_repo, versions) == [1, 2]
    later(days=131)
    gc(lake_repo, "14d")
    assert kept(lake_repo, versions) == [2]


@pytest.mark.parametrize(
    "settings", [rule("days = 1\nversions = 2"), rule("days = 1") + rule("versions = 2", "**")]
)
def test_a_version_stays_while_any_limit_keeps_it(lake_repo, noise, later, settings):
    lake_repo.configure(settings)
    versions = rewrite(lake_repo, noise, 3)
    gc(lake_repo)
    assert kept(lake_repo, versions) == [0, 1, 2]
    later(days=2)
    gc(lake_repo)
    assert kept(lake_repo, versions) == [1, 2]


def test_a_new_or_stricter_rule_waits_out_the_grace(lake_repo, noise, later):
    versions = rewrite(lake_repo, noise, 4)
    for day, count, before in ((100, 3, [0, 1, 2, 3]), (200, 1, [1, 2, 3])):
        later(days=day)
        lake_repo.configure(rule(f"versions = {count}"))
        later(days=day + 13)
        gc(lake_repo, "14d")
        assert kept(lake_repo, versions) == before
        later(days=day + 15)
        gc(lake_repo, "14d")
        assert len(kept(lake_repo, versions)) == count


def test_a_deleted_branch_loses_no_more_versions_within_the_grace(lake_repo, noise, later):
    lake_repo.configure(rule("versions = 2"))
    [(_, data)] = archived = rewrite(lake_repo, noise, 1, "archive", "work")
    lake_repo.commit_files("work", {"archive": None, "daily/t": data})
    versions = rewrite(lake_repo, noise, 3, branch="work")
    later(days=100)
    lake_repo.call("delete_branch", "@work", force=True)
    gc(lake_repo, "14d")
    assert (kept(lake_repo, versions), kept(lake_repo, archived, "archive")) == ([1, 2], [0])


def test_a_rule_that_is_withdrawn_during_a_collection_takes_nothing(lakes, lake_repo, noise):
    lake_repo.configure(rule("versions = 1"))
    versions, admin = rewrite(lake_repo, noise, 2), lakes().repo()
    with (
        pytest.raises(Busy),
        sharing.interrupted(lake_repo, "put", "/packs/", before=lambda: admin.configure("")),
    ):
        gc(lake_repo)
    assert kept(lakes().repo(), versions) == [0, 1]


def test_a_merge_base_stays_so_that_rows_can_be_merged(lake_repo):
    lake_repo.configure(rule("versions = 1"))
    first = lake_repo.commit_files("main", {"daily/t.csv": "id,a,b\n1,0,0\n"})
    lake_repo.commit_files("main", {"daily/t.csv": "id,a,b\n1,1,1\n"})
    lake_repo.commit_files("work", {"daily/t.csv": "id,a,b\n1,2,1\n"})
    lake_repo.commit_files("main", {"daily/t.csv": "id,a,b\n1,1,3\n"})
    gc(lake_repo)
    assert outcome(lake_repo / f"@{first}/daily/t.csv") == GONE
    lake_repo.merge("work", rows=True, key=["id"])
    assert lake_repo.files() == {"daily/t.csv": b"id,a,b\n1,2,3\n"}


def test_only_the_inputs_of_files_at_a_ref_outlast_the_rule(shared_store, noise, derive):
    one, versions = shared_store.machine(), [noise() for _ in range(4)]
    one.repo()
    one.run("config", settings=rule("versions = 1", "f"))
    commits = [one.commit("main", {"f": data}) for data in versions]
    derive(one, "models", "main", noise(), "hr", commits[0])
    derive(one, "models", "main", noise(), "hr", commits[1])
    [done] = one.gc().repos
    assert [bool(shared_store.holding(data)) for data in versions] == [False, True, False, True]
    assert (done.held.provenance, done.read_by) == (5001, ["models"])


def test_a_table_that_is_made_from_its_last_version_expires(shared_store, noise, derive):
    one, versions = shared_store.machine(), [noise() for _ in range(4)]
    commit = one.commit("main", {"f": versions[0]})
    one.run("config", settings=rule("versions = 1", "f"))
    for data in versions[1:]:
        commit = derive(one, "hr", "main", data, "hr", commit)
    one.gc()
    assert [bool(shared_store.holding(data)) for data in versions] == [False, False, True, True]


@pytest.mark.slow
def test_what_a_staged_change_rests_on_stays_while_its_machine_is_away(lakes, lake_repo, noise):
    [(_, data)] = versions = rewrite(lake_repo, noise, 1)
    away = lakes(running=True)
    with (away / "hr/@main/daily/t").open("ab") as file:
        file.write(b"more")
    lake_repo.configure(rule("versions = 1"))
    eventually(lambda: sharing.keys(lake_repo, "/leases/"))
    away.close()
    versions += rewrite(lake_repo, noise, 2)
    gc(lake_repo)
    assert kept(lake_repo, versions) == [0, 2]
    assert (away.start() / "hr/@main/daily/t").read_bytes() == data + b"more"


def follower(lake):
    """Gives a function that does once what a mount's background tasks do for its leases."""
    opened, state = lake.opened, lake.opened.state
    keeper = leases.LeaseKeeper(
        opened.store, opened.staging, state.marker.id, state.leases, state.new_identity
    )

    def follow(*_):
        lake.repo().head()
        keeper.renew_if_due(opened.watcher)

    return follow


@pytest.mark.parametrize("is_shared", [False, True], ids=["committed", "shared"])
def test_a_mount_with_much_staged_leases_a_version_as_soon_as_it_is_replaced(
    lakes, lake_repo, noise, monkeypatch, is_shared
):
    monkeypatch.setattr(leases, "_PAUSE", 3600)  # As after reading very many staged files.
    lake_repo.configure(rule("versions = 1"))
    busy, data = lakes(), noise()
    follow = follower(busy)

    def write(data):
        (sharing.put if is_shared else type(lake_repo).commit_files)(lake_repo, "main", {"daily/t": data})

    busy.repo().write("main", {"own": "1"})
    for version in (noise(), noise(), data):
        write(version)
        follow()
    with (busy / "hr/@main/daily/t").open("ab") as file:
        file.write(b"more")
    write(noise())
    monkeypatch.setattr(collection.Collector, "_wait_for_leases", follow)
    gc(lake_repo)
    assert holding(data, busy.store)


def test_a_commit_does_not_make_a_mount_read_all_that_it_has_staged(lakes, lake_repo, noise, monkeypatch):
    monkeypatch.setattr(leases, "_PAUSE", 3600)
    lake_repo.configure(rule("versions = 1"))
    busy, walks, walk = lakes(), [], leases.visit_staged
    busy.repo().write("main", {f"own/{number}": "" for number in range(1100)})
    (follow := follower(busy))()
    monkeypatch.setattr(leases, "visit_staged", lambda one, *rest: (walks.append(one), walk(one, *rest)))
    # The second edit rests on neither the present base nor the one on which the first clashed.
    versions = {path: noise() for path in ("daily/a", "daily/b")}
    for path, data in versions.items():
        lake_repo.commit_files("main", {path: data})
        busy.repo().head()
        with (busy / "hr/@main" / path).open("ab") as file:
            file.write(b"more")
        lake_repo.commit_files("main", {path: noise()})
        busy.repo().head()
    follow()
    assert walks == []
    gc(lake_repo)
    assert all(holding(data, busy.store) for data in versions.values())
    busy.repo().act("main", "reset", ".")
    rewrite(lake_repo, noise, 1)
    follow()
    assert not sharing.keys(lake_repo, "/leases/")


@pytest.mark.parametrize("is_shared", [False, True], ids=["committed", "shared"])
def test_the_copy_that_a_refresh_runs_in_keeps_what_it_shows(lakes, lake_repo, noise, monkeypatch, is_shared):
    monkeypatch.setattr(leases, "_PAUSE", 3600)
    lake_repo.configure(rule("versions = 1"))
    write, data = sharing.put if is_shared else type(lake_repo).commit_files, noise(300_000)
    write(lake_repo, "main", {"daily/t": data})
    opened = (busy := lakes()).opened
    (follow := follower(busy))()
    name = opened.staging.add_scratch(Scratch(opened.branch(opened.repo("hr"), "main"), os.getpid()))
    write(lake_repo, "main", {"daily/t": noise()})
    monkeypatch.setattr(collection.Collector, "_wait_for_leases", follow)
    gc(lake_repo)
    assert outcome(busy / f"hr/@{name}/daily/t") == data
    opened.staging.drop_scratch(name)
    rewrite(lake_repo, noise, 1)
    gc(lake_repo)
    assert not holding(data, busy.store)


def test_a_rule_bars_old_writers_and_the_first_expiry_old_readers(lake, lake_repo, noise):
    assert any("feature retain" in text for text in lake_repo.configure(rule("days = 1"))["warnings"])
    lake_repo.configure(rule("versions = 1"))
    for _ in range(3):
        rewrite(lake_repo, noise, 1)
        gc(lake_repo)
    recorded = [event for entry in lake.opened.repo("hr").journal.entries for event in entry.events]
    required = [event for event in recorded if isinstance(event, events.Required)]
    assert required == [events.Required((), ("retain",), ("retain",)), events.Required(*[("expiry",)] * 3)]


@pytest.mark.parametrize(
    "limits",
    [
        "",
        "days = -1",
        'days = "30"',
        "days = nan",
        "days = true",
        "versions = 0",
        "versions = 1.5",
        "day = 3",
    ],
)
def test_a_mistake_in_a_rule_names_its_key(limits):
    with pytest.raises(InvalidSettings, match=f"'{limits.partition(' ')[0] or 'days'}' in .*retain"):
        parse_settings(rule(limits))


def test_usage_divides_the_stored_bytes(shared_store, noise, derive):
    one = shared_store.machine()
    one.branch("tagged", one.commit("main", {"a": noise(1000)}), is_tag=True)
    one.commit("main", {"a": noise(2000)})
    one.commit("main", {"a": noise(4000)})
    derive(one, "models", "main", noise(), "hr", one.abandon({"f": noise(8000), "junk": noise(16000)}))
    found = one.run("usage")
    sizes = (
        found.held.other_refs,
        found.held.history,
        found.held.heads,
        found.held.provenance,
        found.held.garbage,
    )
    assert sizes == (1001, 2001, 4001, 8001, 16001)  # A stored chunk has one byte of its own.
    packs = Path(shared_store.url, "repos", one.repo().id, "packs")
    assert found.stored_bytes == sum(path.stat().st_size for path in packs.iterdir())
    assert found.stored_bytes == sum(sizes) + found.metadata_bytes
    assert "7.8 KiB for provenance (read by models)" in one.gc().plain()
    assert one.run("usage").held.garbage == 0


def test_usage_is_exact_where_segments_cover_the_packs(shared_store, noise):
    one = shared_store.machine()
    for number in range(40):
        one.commit("main", {"changing": noise(1000), **({f"f{number}": noise(3000)} if number % 2 else {})})
    one.repo().write_checkpoints()
    assert shared_store.keys("/segments/")
    held = shared_store.machine().run("usage").held
    assert (held.heads, held.history, held.garbage) == (1001 + 20 * 3001, 39 * 1001, 0)


class Model:
    """Branches that are forked but never merged, as lists of whole snapshots."""

    PATHS = ("daily/a", "daily/b", "plain")

    def __init__(self, repo, seed):
        self.random, self.repo = random.Random(seed), repo
        self.lines, self.tags, self.written = {"main": [(repo.head(), {})]}, [], []

    def step(self, name):
        branch, choice = self.random.choice(list(self.lines)), self.random.random()
        line = self.lines[branch]
        if choice < 0.75:
            path, files = self.random.choice(self.PATHS), line[-1][1]
            data = (
                self.random.choice(self.written)
                if self.written and choice < 0.1
                else self.random.randbytes(300)
            )
            self.written.append(data)
            change = {path: None if choice > 0.67 and path in files else data}
            files = {path: data for path, data in (files | change).items() if data}
            line.append((self.repo.commit_files(branch, change, allow_empty=True), files))
        elif choice < 0.85:
            self.repo.act(branch, "branch", name)
            self.lines[name] = line[:]
        else:
            commit, files = self.random.choice(line)
            if self.repo.attempt(commit, "tag", name)["ok"]:
                self.tags.append(files)

    @property
    def committed(self):
        return {data for line in self.lines.values() for _, files in line for data in files.values()}

    def needed(self, count):
        lines = list(self.lines.values())
        bases = [[one for one in a if one in b][-1][1] for a in lines for b in lines]
        found = {data for files in (*self.tags, *bases) for data in files.values()}
        for line in lines:
            for path in self.PATHS:
                held = [files.get(path) for _, files in line]
                versions = [data for before, data in zip([None, *held], held, strict=False) if data != before]
                found.update(versions[-count:] if path != "plain" else versions)
        return found - {None}

    def readable(self, repo):
        snapshots = {commit: files for line in self.lines.values() for commit, files in line}
        found = (
            (outcome(repo / f"@{commit}/{path}"), data)
            for commit, files in snapshots.items()
            for path, data in files.items()
        )
        return {data for read, data in found if read == data}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_histories_keep_what_the_model_keeps_while_others_write(lakes, seed):
    writer, collector, count = lakes().repo(), lakes(), 1 + seed % 2
    writer.configure(rule(f"versions = {count}"))
    model = Model(writer, seed)
    while len(model.written) < 15 or len(model.committed - model.needed(count)) < 4:
        model.step(f"early{model.random.random()}")
    with at_each_change(collector, lambda number: number < 6 and model.step(f"late{number}")):
        assert gc(collector.repo())["bytes_freed"]
    assert model.needed(count) <= model.readable(lakes().repo())
    gc(collector.repo())
    assert model.needed(count) == model.readable(lakes().repo())
    assert writer.call("fsck", read_data=True)["ok"]
