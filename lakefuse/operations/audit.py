"""The journal, told for people: who moved or deleted which ref, changed settings, or collected."""

import os
from collections.abc import Iterable, Iterator

import msgspec

from lakefuse.errors import InvalidValue, NotFound
from lakefuse.history import events
from lakefuse.history.events import JournalEntry
from lakefuse.history.purges import ERASURE
from lakefuse.names import show_text
from lakefuse.operations.call import Call
from lakefuse.operations.queries import Count
from lakefuse.operations.table import Arguments, operation
from lakefuse.units import format_time


class AuditEntry(msgspec.Struct, gc=False):
    sequence: int
    time: str
    who: str
    action: str
    ref: str | None
    old: str | None
    new: str | None
    summary: str


class Audit(msgspec.Struct):
    entries: list[AuditEntry]

    def plain(self) -> str:
        return "\n".join(
            show_text(f"{one.sequence:>6} {one.time[:19]}Z {one.who} {one.summary}") for one in self.entries
        )


def audit_entries(call: Call, entries: Iterable[JournalEntry]) -> Iterator[AuditEntry]:
    """`entries` start at the journal's first."""
    heads: dict[str, str] = {}
    tags: set[str] = set()
    for entry in entries:
        for event in entry.events:
            if described := _describe(call, entry, event, heads, tags):
                action, summary, ref, new = described
                old = heads.pop(ref, None)
                if new:
                    heads[ref] = new
                time = format_time(entry.time_ns)
                yield AuditEntry(entry.sequence, time, entry.who, action, ref or None, old, new, summary)


def _describe(
    call: Call, entry: JournalEntry, event: events.Event, heads: dict[str, str], tags: set[str]
) -> tuple[str, str, str, str | None] | None:
    """The action, its summary, the ref that it concerns, and that ref's commit afterwards."""
    match event:
        case events.Committed(action=action, branch=branch):
            made = call.repo.state.commits[events.commit_id(event.commit)]
            access = call.lake.access_to(call.repo, branch, made)
            title = f": {made.title}" if call.lake.guard.admits(access, call.caller, os.X_OK) else ""
            return action, f"{action} {made.hex[:8]} on {branch}{title}", branch, made.hex
        case events.RefCreated(name=name):
            kind = "tag" if event.is_tag else "branch"
            (tags.add if event.is_tag else tags.discard)(name)
            return kind, f"created the {kind} {name} at {event.commit.hex()[:8]}", name, event.commit.hex()
        case events.RefDeleted(name=name):
            kind = "tag" if name in tags else "branch"
            return f"delete_{kind}", f"deleted the {kind} {name}, at {heads[name][:8]}", name, None
        case events.AccessChanged(name=name, access=access) if entry.sequence > 1:
            text = f"set {name or 'the repo'} to mode {access.mode:o}, owner {access.uid}:{access.gid}"
            return "access", text, name, heads.get(name)
        case events.Reserved(branch=branch):
            text = f"reserved {branch} for {event.holder}" if event.holder else f"freed {branch}"
            return "reserve", text, branch, heads.get(branch)
        case events.PacksRemoved() if not _is_erasure(entry):
            return "gc", f"collected garbage: removed {len(event.packs)} packs", "", None
        case events.Configured():
            return "config", "changed the settings", "", None
        case events.Required() if event.write:
            return "require", f"writing here now takes the feature {', '.join(event.write)}", "", None
        case events.Noted() if event.summary:
            return event.topic, event.summary, "", None
    return None


def _is_erasure(entry: JournalEntry) -> bool:
    return any(isinstance(event, events.Noted) and event.topic == ERASURE for event in entry.events)


@operation("audit", "command", Arguments, Audit.plain)
def audit(call: Call, _: Arguments) -> Audit:
    call.require_repo_readable()
    call.repo.refresh()
    return Audit(list(audit_entries(call, list(call.repo.journal.entries))))


class WatchArguments(Arguments, frozen=True, kw_only=True):
    after: Count | None = None
    """None is the journal's end."""
    repo_id: str = ""
    refresh: bool = True
    """Without it, the answer is what the lake has heard by following the store."""


class LaterEntries(Audit):
    sequence: int
    repo_id: str


@operation("watch", "command", WatchArguments)
def watch(call: Call, arguments: WatchArguments) -> LaterEntries:
    """It does not wait, so that a watcher never keeps its mount busy."""
    repo, after = call.repo, arguments.after
    call.require_repo_readable()
    if repo.deleted or arguments.repo_id not in ("", repo.id):
        raise NotFound(f"the repo {repo.name} has been deleted", hint="its journal has ended")
    if arguments.refresh:
        repo.refresh()
        repo.journal.check_store()
    last = len(repo.journal.entries)
    if after is not None and after > last:
        raise InvalidValue(
            f"the journal of {repo.name} ends at entry {last}, before {after}",
            hint="check the repo; it may also have been made again, or restored from a backup",
        )
    entries = audit_entries(call, repo.journal.entries[:last]) if after not in (None, last) else ()
    return LaterEntries([one for one in entries if one.sequence > (after or 0)], last, repo.id)
