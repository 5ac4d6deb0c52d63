"""Checking a repo, and telling each caller as much of the outcome as they may see."""

import re
from collections.abc import Callable
from functools import cache
from operator import methodcaller

import msgspec

from lakefuse.errors import AccessDenied, InvalidValue, LakeError
from lakefuse.fsck.checking import PathVersion, check
from lakefuse.history.repo import repo_prefix
from lakefuse.lake.repair import loss_of, repair_lake, repair_repo, repo_loss
from lakefuse.names import path_to_json, show_text
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.operations.upkeep.stored_records import CheckedRecords
from lakefuse.pipelines.planner import planner_of
from lakefuse.units import counted


class FsckRequest(Arguments, frozen=True, kw_only=True):
    read_data: bool = False
    repair: bool = False


class DamagedObject(msgspec.Struct):
    key: str
    problem: str


class CollectedPath(msgspec.Struct):
    path: str
    commit: str


class DamagedPath(CollectedPath):
    problem: str


class Checked(msgspec.Struct):
    ok: bool
    repo: str
    read_data: bool
    journal_entries: int
    commits: int
    packs: int
    objects: list[DamagedObject]
    damaged: list[DamagedPath]
    damaged_commits: list[str]
    damaged_refs: list[str]
    restricted: int
    """Damaged paths that the caller may not see."""
    collected: list[CollectedPath]
    repaired: list[str] = []
    purged: list[CollectedPath] = []

    def plain(self) -> str:
        lines = [*self.repaired, *(f"store   {one.key}: {one.problem}" for one in self.objects)]
        lines += [
            f"path    {one.path}, from commit {one.commit[:8]} on: {one.problem}" for one in self.damaged
        ]
        if self.restricted:
            lines.append(f"path    {self.restricted} that you may not see")
        lines += [f"commit  {commit}" for commit in self.damaged_commits]
        lines += [f"ref     {name}" for name in self.damaged_refs]
        depth = "with all their data" if self.read_data else "but not their file content (see --read-data)"
        commits = counted(self.commits, "commit")
        lines.append(f"{self.repo} is {'sound' if self.ok else 'damaged'}: checked {commits}, {depth}")
        for count, fate in ((len(self.collected), "collected on purpose"), (len(self.purged), "purged")):
            lines += [f"{count:,} file version{'s were' if count > 1 else ' was'} {fate}"] if count else []
        if any(re.search("(journal|bundles|segments)/.", one.key) for one in self.objects):
            lines.append("copy those keys back, or if the store has gone back, run `lakefuse fsck --repair`")
        return "\n".join(map(show_text, lines))


class CheckedLake(msgspec.Struct):
    ok: bool
    repaired: list[str]
    repos: list[Checked]

    def plain(self) -> str:
        return "\n".join([*map(show_text, self.repaired), *(one.plain() for one in self.repos)])


@operation("fsck", "command", FsckRequest, methodcaller("plain"))
def fsck(call: Call, request: FsckRequest) -> Checked | CheckedLake:
    lake, repaired = call.lake, []
    if request.repair:
        if not lake.guard.is_owner(call.caller.uid):
            raise AccessDenied("only the mount's owner may repair a store", hint="ask them")
        repaired = list(repair_lake(lake, call.caller))
    if call.repo_name:
        return _check_repo(call, request, repaired)
    if not request.repair:
        raise InvalidValue("fsck needs a repo", hint="give MOUNTPOINT/REPO")
    calls = (Call(lake, call.caller, name, progress=call.progress) for name in sorted(lake.store.names))
    repos = [_check_repo(one, request, []) for one in calls]
    return CheckedLake(all(one.ok for one in repos), repaired, repos)


def _check_repo(call: Call, request: FsckRequest, repaired: list[str]) -> Checked:
    lake = call.lake
    # Others' rights are recorded in the journal, so only the owner can check a repo that does not open.
    repo_id = lake.store.repo_id(call.repo_name) if lake.guard.is_owner(call.caller.uid) else call.repo.id
    if request.repair:
        repaired += repair_repo(lake, call.caller, repo_id)
        planner_of.cache_clear()  # It holds the repos as they were.
    found = check(lake.store, repo_id, CheckedRecords, call.progress, read_data=request.read_data)
    losses = {"": loss_of(lake.store.journal), repo_prefix(repo_id): repo_loss(lake, repo_id)}
    for prefix, loss in losses.items():
        if loss and not any(key.startswith(f"{prefix}journal/") for key, _ in found.objects):
            found.report(f"{prefix}journal/", str(loss))
    may_see = _visibility(call)
    damaged = list(filter(may_see, found.damaged))
    return Checked(
        not (found.objects or found.damaged or found.damaged_commits),
        call.repo_name, request.read_data, found.entries, found.commits, found.packs,
        [DamagedObject(*one) for one in found.objects],
        [DamagedPath(path_to_json(one.path), one.commit.hex(), one.problem) for one in damaged],
        [commit.hex() for commit in found.damaged_commits],
        found.damaged_refs,
        len(found.damaged) - len(damaged),
        [CollectedPath(path_to_json(one.path), one.commit.hex()) for one in filter(may_see, found.collected)],
        repaired,
        [CollectedPath(path_to_json(one.path), one.commit.hex()) for one in filter(may_see, found.purged)],
    )  # fmt: skip


def _visibility(call: Call) -> Callable[[PathVersion], bool]:
    @cache
    def at(commit: bytes) -> Call:
        return Call(call.lake, call.caller, call.repo_name, commit.hex())

    def may_see(version: PathVersion) -> bool:
        try:
            return at(version.commit).may_see(version.path)
        except LakeError:
            return False  # The damage hides the modes that would tell.

    return may_see
