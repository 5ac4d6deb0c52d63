"""How refs stand to each other, for someone who is deciding what to merge."""

import os
from contextlib import suppress

import msgspec

from lakefuse.errors import UnknownRef
from lakefuse.history import graph
from lakefuse.history.state import RefState
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.staging import snapshot


class RefStanding(msgspec.Struct):
    name: str
    kind: str
    commit: str
    ahead: int
    """Commits that it has and main lacks."""
    behind: int
    staged: bool


class Standings(msgspec.Struct):
    refs: list[RefStanding]

    def plain(self) -> str:
        width = max(len(ref.name) for ref in self.refs)
        lines = []
        for ref in self.refs:
            counts = {"ahead": ref.ahead, "behind": ref.behind}
            notes = [f"{count:,} {word}" for word, count in counts.items() if count]
            notes += ["staged changes"] * ref.staged
            lines.append(f"{ref.name:<{width}}  {ref.kind:<6}  {ref.commit[:8]}  {', '.join(notes)}".rstrip())
        return "\n".join(lines)


class StandingsArguments(Arguments, frozen=True, kw_only=True):
    only: frozenset[str] | None = None


@operation("standings", "command", StandingsArguments, Standings.plain)
def standings(call: Call, arguments: StandingsArguments) -> Standings:
    repo, guard = call.repo, call.lake.guard
    call.require_repo_readable()
    repo.refresh()
    main = repo.branch("main").head

    def standing(ref: RefState) -> RefStanding:
        may_look = not ref.is_tag and guard.admits(ref.access, call.caller, os.R_OK | os.X_OK)
        workspace = call.lake.branch(repo, ref.name) if may_look else None
        if workspace:
            with suppress(UnknownRef):  # It has just been deleted.
                (call.lake.refresh if ref.name in repo.state.summaries else call.lake.show_latest)(workspace)
        staged = bool(workspace and workspace.has_staged and snapshot.take(workspace).has_changes())
        kind = "tag" if ref.is_tag else "branch"
        return RefStanding(ref.name, kind, ref.head.hex, *graph.ahead_and_behind(ref.head, main), staged)

    known = sorted(repo.state.refs.values(), key=lambda ref: (ref.name != "main", ref.is_tag, ref.name))
    return Standings([standing(ref) for ref in known if arguments.only is None or ref.name in arguments.only])


class MergeBaseArguments(Arguments, frozen=True, kw_only=True):
    other: str


class MergeBase(msgspec.Struct):
    commit: str


@operation("merge_base", "command", MergeBaseArguments)
def merge_base(call: Call, arguments: MergeBaseArguments) -> MergeBase:
    """Of several, the newest, which is the one that git's three dots take."""
    other = call.at(arguments.other)
    call.require_sight()
    other.require_sight()
    return MergeBase(graph.merge_bases([call.commit], [other.commit])[-1].hex)
