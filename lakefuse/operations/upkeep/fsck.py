"""Checking a repo, and telling each caller as much of the outcome as they may see."""

import re
from collections.abc import Callable
from functools import cache
from operator import methodcaller

import msgspec
from msgspec.structs import replace

from lakefuse.errors import AccessDenied, InvalidValue, LakeError
from lakefuse.fsck.checking import FsckFindings, PathVersion, check
from lakefuse.history.repo import repo_prefix
from lakefuse.history.store import Store
from lakefuse.lake.repair import loss_of, repair_and_check, repair_lake, repo_loss
from lakefuse.mirror.mirroring import opened
from lakefuse.mirror.restoring import restore_lake
from lakefuse.names import path_to_json, show_text
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.pipelines.planner import planner_of
from lakefuse.storage import open_storage
from lakefuse.units import counted


class FsckRequest(Arguments, frozen=True, kw_only=True):
    read_data: bool = False
    repair: bool = False
    from_store: str | None = None
    """A mirror to restore from."""
    from_endpoint_url: str | None = None
    from_profile: str | None = None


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
    if request.from_store is not None and not request.repair:
        raise InvalidValue("--from goes with --repair", hint="add --repair")
    if request.repair and not call.is_owner:
        raise AccessDenied("only the mount's owner may repair a store", hint="ask them")
    if request.from_store is None:
        return _fsck(call, request, None)
    endpoint_url = request.from_endpoint_url or call.lake.options.endpoint_url
    with opened(
        open_storage(request.from_store, endpoint_url=endpoint_url, profile=request.from_profile)
    ) as backup:
        return _fsck(call, replace(request, read_data=True), backup)


def _fsck(call: Call, request: FsckRequest, backup: Store | None) -> Checked | CheckedLake:
    lake = call.lake
    repaired = list(restore_lake(lake.store, backup)) if backup else []
    repaired += repair_lake(lake, call.caller) if request.repair else ()
    if call.repo_name:
        return _check_repo(call, request, backup, repaired)
    if not request.repair:
        raise InvalidValue("fsck needs a repo", hint="add the repo's name to the path")
    calls = (Call(lake, call.caller, name, progress=call.progress) for name in sorted(lake.store.names))
    repos = [_check_repo(one, request, backup, []) for one in calls]
    return CheckedLake(all(one.ok for one in repos), repaired, repos)


def _check_repo(call: Call, request: FsckRequest, backup: Store | None, repaired: list[str]) -> Checked:
    lake = call.lake
    # Others' rights are recorded in the journal, so only the owner can check a repo that does not open.
    repo_id = lake.store.repo_id(call.repo_name) if call.is_owner else call.repo.id

    def checked(read_data: bool) -> FsckFindings:
        return check(lake.store, repo_id, call.progress, read_data=read_data)

    if request.repair:
        done, found = repair_and_check(lake, call.caller, repo_id, backup, checked, request.read_data)
        repaired += done
        planner_of.cache_clear()  # It holds the repos as they were.
    else:
        found = checked(request.read_data)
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
    at = cache(call.at)

    def may_see(version: PathVersion) -> bool:
        try:
            return at(version.commit.hex()).may_see(version.path)
        except LakeError:
            return False  # The damage hides the modes that would tell.

    return may_see
