"""The journal, told for people: who moved or deleted which ref, changed settings, or collected."""

import os

import msgspec

from lakefuse.history import events
from lakefuse.history.events import JournalEntry
from lakefuse.names import show_text
from lakefuse.operations.call import Call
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


class _EntryFormatter:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._commits = call.repo.state.commits
        self._heads: dict[str, str] = {}
        self._tags: set[str] = set()

    def tell(self, entry: JournalEntry, event: events.Event) -> AuditEntry | None:
        def told(action: str, summary: str, ref: str | None = None, new: str | None = None) -> AuditEntry:
            old = self._heads.get(ref or "")
            if ref and new:
                self._heads[ref] = new
            return AuditEntry(
                entry.sequence, format_time(entry.time_ns), entry.who, action, ref, old, new, summary
            )

        match event:
            case events.Committed():
                made = self._commits[events.commit_id(event.commit)]
                access = self._call.lake.access_to(self._call.repo, event.branch, made)
                is_open = self._call.lake.guard.admits(access, self._call.caller, os.X_OK)
                return told(
                    event.action,
                    f"{event.action} {made.hex[:8]} on {event.branch}"
                    + (f": {made.title}" if is_open else ""),
                    event.branch,
                    made.hex,
                )
            case events.RefCreated():
                kind = "tag" if event.is_tag else "branch"
                (self._tags.add if event.is_tag else self._tags.discard)(event.name)
                return told(
                    kind,
                    f"created the {kind} {event.name} at {event.commit.hex()[:8]}",
                    event.name,
                    event.commit.hex(),
                )
            case events.RefDeleted():
                kind = "tag" if event.name in self._tags else "branch"
                found = told(
                    f"delete_{kind}",
                    f"deleted the {kind} {event.name}, at {self._heads[event.name][:8]}",
                    event.name,
                )
                del self._heads[event.name]
                return found
            case events.AccessChanged(name=name, access=access) if entry.sequence > 1:
                text = f"set {name or 'the repo'} to mode {access.mode:o}, owner {access.uid}:{access.gid}"
                return told("access", text, name or None, self._heads.get(name))
            case events.Reserved():
                text = (
                    f"reserved {event.branch} for {event.holder}" if event.holder else f"freed {event.branch}"
                )
                return told("reserve", text, event.branch, self._heads.get(event.branch))
            case events.PacksRemoved():
                return told("gc", f"collected garbage: removed {len(event.packs)} packs")
            case events.Configured():
                return told("config", "changed the settings")
            case events.Noted() if event.summary:
                return told(event.topic, event.summary)
        return None


@operation("audit", "command", Arguments, Audit.plain)
def audit(call: Call, _: Arguments) -> Audit:
    call.lake.guard.require_mode(call.repo.state.access, call.caller, os.R_OK, call.repo.name)
    call.repo.refresh()
    teller = _EntryFormatter(call)
    told = (teller.tell(entry, event) for entry in list(call.repo.journal.entries) for event in entry.events)
    return Audit([one for one in told if one is not None])
