"""A dataset's family tree: described, by label, in canonical form, and as the store itself has it."""

import hashlib
import math
import threading
import time
from contextlib import closing, suppress
from functools import lru_cache, partial
from typing import Annotated

import msgspec
from msgspec.structs import asdict, replace

from lakefuse.errors import Corrupt, NotFound, StoreError
from lakefuse.gc.presence import Removals, is_collected, removal_error
from lakefuse.history.repo import Repo
from lakefuse.lineage.canonical import canonical
from lakefuse.lineage.descriptions import Descriptions
from lakefuse.lineage.examination import examine
from lakefuse.lineage.listing import DescribedVersion, Lineage
from lakefuse.lineage.model import Evidence
from lakefuse.lineage.remarks import Remark, listed
from lakefuse.lineage.tracing import Family, Member, family_tree
from lakefuse.names import path_to_json, show_path
from lakefuse.operations.call import Call
from lakefuse.operations.lineage.visibility import Visibility
from lakefuse.operations.table import Arguments, operation

_examining = threading.Lock()


@lru_cache(maxsize=16)
def _family(repo: Repo, path: bytes) -> Family:
    return Family(repo.objects, path)


def _members(call: Call) -> list[Member]:
    """Empty for a dataset that is only staged."""
    if call.ref:
        call.require_sight()
    repo = call.repo
    with suppress(StoreError):
        repo.refresh()
    members = _family(repo, call.path).catch_up(repo.state.order)
    if not members and not (call.ref and call.entry_at(call.path)):
        raise NotFound(
            f"no branch of {call.repo.name} has ever had {show_path(call.path)}", hint="check the path"
        )
    return members


class LineageArguments(Arguments, frozen=True, kw_only=True):
    search: str = ""
    wait: Annotated[float, msgspec.Meta(ge=0)] | None = 30
    """Seconds after which no more descriptions are started. A reader of an xattr cannot interrupt them."""


@operation("lineage", "query", LineageArguments, Lineage.plain)
def lineage(call: Call, arguments: LineageArguments) -> Lineage:
    visibility = Visibility(call)
    members = list(filter(visibility.may_list, _members(call)))
    deadline = time.monotonic() + (math.inf if arguments.wait is None else arguments.wait)
    versions: list[DescribedVersion] = []

    def tick() -> None:
        call.progress("describing versions", len(versions), len(members))

    cache, removals = call.lake.state.path / "descriptions", Removals(call.repo, call.path)
    with closing(Descriptions(call.lake.store, call.repo, call.path, cache, tick)) as descriptions:
        # If time runs out, the latest versions are the ones that a reader sees first.
        for member in reversed(members):
            if not visibility.may_describe(member):
                remarks: list[Remark] | None = [Remark("not described: you may not read all of it")]
            elif (remarks := descriptions.cached(member)) is None and time.monotonic() < deadline:
                remarks = descriptions.describe(member)
            removed = removals.of(member.commit)
            versions.append(replace(_described(member, remarks, visibility), removed=removed))
    found = [version for version in reversed(versions) if version.matches(arguments.search)]
    return Lineage(call.repo.name, path_to_json(call.path), found, sum(not one.described for one in versions))


def _described(member: Member, remarks: list[Remark] | None, visibility: Visibility) -> DescribedVersion:
    version = member.version if visibility.may_read(member) else replace(member.version, content_id=None)
    fields = asdict(version)
    if remarks is None:
        return DescribedVersion(**fields, description="not described yet: ask again", described=False)
    text = "; ".join(remark.shown(partial(visibility.may_name, member)) for remark in remarks)
    kinds = dict.fromkeys(remark.kind for remark in remarks if remark.kind)
    details = tuple(detail for remark in remarks for detail in remark.details)
    return DescribedVersion(**fields, description=text, kinds=tuple(kinds), details=details)


class VersionsArguments(Arguments, frozen=True, kw_only=True):
    labels: list[str]


class CommitIds(msgspec.Struct):
    commits: list[str]


@operation("versions", "command", VersionsArguments)
def versions(call: Call, arguments: VersionsArguments) -> CommitIds:
    """The commit at which each of these versions can be read."""
    known = {member.version.label: member for member in filter(Visibility(call).may_list, _members(call))}
    name, commits = show_path(call.path), []
    for label in arguments.labels:
        # A capital V is the letter of a line.
        member = known.get(label.upper() if label[1:2] == "." else label.removeprefix("v").upper())
        if member is None:
            hint = f"it has {listed(list(known))}; see `lakefuse lineage`" if known else "commit it first"
            raise NotFound(f"{name} has no version {label!r}", hint=hint)
        if member.entry is None:
            raise NotFound(f"version {member.version.label} of {name} is its deletion", hint="choose another")
        # Through the mount, collected content is a bare I/O error.
        if is_collected(call.repo, None, member.entry):
            what = f"version {member.version.label} of {name}"
            raise removal_error(call.repo, member.commit, call.path, what)
        commits.append(member.commit.hex)
    return CommitIds(commits)


class Canonical(msgspec.Struct):
    canonical: str
    sha256: str


@operation("canonical", "command", Arguments)
def canonical_form(call: Call, _: Arguments) -> Canonical:
    members = _members(call)
    Visibility(call).require_all(members)
    form = canonical(family_tree(call.repo.name, call.repo.id, call.path, members))
    return Canonical(form.decode(), hashlib.sha256(form).hexdigest())


class EvidenceArguments(Arguments, frozen=True, kw_only=True):
    read_content: bool


@operation("evidence", "command", EvidenceArguments)
def evidence(call: Call, arguments: EvidenceArguments) -> Evidence:
    """Read the store afresh for a client that cannot. The client keeps its anchor to itself."""
    while not _examining.acquire(timeout=0.25):
        call.progress("waiting for another check", 0, None)
    try:
        found = examine(
            call.lake.store.storage, call.repo_name, call.path,
            read_content=arguments.read_content, progress=call.progress,
        )  # fmt: skip
    finally:
        _examining.release()
    if call.is_owner or not found.tree.repo_id:
        return found
    try:
        repo = call.repo
        # A journal that was rewritten does not follow from what this mount has read.
        with suppress(Corrupt):
            repo.refresh()
        Visibility(call).require_all(_family(repo, call.path).catch_up(repo.state.order))
    except Corrupt:
        if found.damage is None:
            raise
        # The rules cannot be applied, so the caller learns of the damage alone.
        return replace(found, tree=replace(found.tree, versions=()), withheld=True)
    return found
