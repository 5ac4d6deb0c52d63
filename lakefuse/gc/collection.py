"""One run of garbage collection: for each repo, tidy, mark and sweep."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from lakefuse.gc.leases import Lease, Needs
from lakefuse.gc.marking import Marks, Repos, Scope
from lakefuse.gc.retention import expired
from lakefuse.gc.shared import remove_transactions, tidy_logs
from lakefuse.gc.sweeping import Collected, HonouredLease, Sweep
from lakefuse.gc.usage import Held, held_bytes
from lakefuse.history import events
from lakefuse.history.purges import EXPIRY
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.objects.model import Content
from lakefuse.objects.packs import Kind, Pack
from lakefuse.progress import Progress
from lakefuse.units import format_time

SETTLE_SECONDS = 2.5
"""In this time a running mount notices that a ref was deleted, and brings its lease up to date."""
UPLOAD_PATIENCE_NS = 3600 * 10**9
"""Whatever the grace, a pack that no entry names is taken for part of a commit under way for this long."""

_MOST_MEASURED = 256
"""Of the packs whose index is read only to say what holds their bytes."""


class Collector:
    """One run, over any of a store's repos."""

    def __init__(
        self,
        store: Store,
        who: str,
        grace: float,
        own: tuple[Callable[[str, str, Lease], bool], Callable[[], Mapping[str, Needs]]],
        finish_erasures: Callable[[Repo, str, Progress], None],
        progress: Progress,
        *,
        dry_run: bool = False,
    ) -> None:
        store.requirements.check("collect")
        if not dry_run:
            store.require_writable()
        store.journal.check_store()
        store.journal.require_no_gap()
        self._store = store
        self._grace_ns = int(grace * 10**9)
        cutoff_ns = store.storage.now_ns() - self._grace_ns
        self._scope = Scope(Repos(store), cutoff_ns, *own, progress, not dry_run, self._expired)
        self._who = who
        self._finish_erasures = finish_erasures
        self._dry_run = dry_run

    def collect(self, repo_id: str) -> Collected:
        repo = self._scope.repos.get(repo_id)
        abandoned = self._tidy_shared(repo) if repo.state.is_shared and not self._dry_run else set()
        self._wait_for_leases(repo)
        # Listed before the journal is read again, so that a pack which lands meanwhile is no orphan.
        listed = repo.listed_packs()
        listed.update({one: listed[one]._replace(mtime_ns=0) for one in abandoned & listed.keys()})
        marks = Marks(self._scope, repo)
        marks.update()
        if not self._dry_run and listed.keys() & repo.state.packs.removed & repo.state.packs.purged:
            self._finish_erasures(repo, self._who, self._scope.progress)
        done = Collected(repo.name, repo.id, repo.id in self._store.deleted)
        done.leases = [
            HonouredLease(lease.host, holder, format_time(lease.expires_ns))
            for holder, lease in sorted(marks.leases.items())
        ]
        sweep = Sweep(repo, self._who, marks, done, self._scope.progress, self._dry_run)
        abandoned_before = min(self._scope.cutoff_ns, repo.storage.now_ns() - UPLOAD_PATIENCE_NS)
        sweep.remove_unrecorded(listed, abandoned_before)
        done.held, done.read_by = held_bytes(repo, marks, _MOST_MEASURED), marks.readers
        unrecorded = done.bytes_freed
        sweep.repack(self._old_packs(repo), listed)
        done.held.garbage = max(done.held.garbage - (done.bytes_freed - unrecorded), 0)
        if not self._dry_run:
            repo.write_checkpoints()
            repo.objects.locator.segments.remove_superseded()
            if self._scope.is_gone(repo.id):
                for claim in list(repo.storage.list(f"{repo.prefix}claims/")):
                    repo.storage.delete(claim.key)
            if in_use := self._store.opened.get(repo.id):
                in_use.refresh()
        return done

    def measure(self, repo_id: str) -> tuple[int, Held, list[str]]:
        """The bytes of all its packs, what holds their content, and the repos that have read from it."""
        repo = self._scope.repos.get(repo_id)
        listed, marks = repo.listed_packs(), Marks(self._scope, repo)
        marks.update()
        held, packs = held_bytes(repo, marks), repo.state.packs
        unrecorded = {one: item.size for one, item in listed.items() if one not in packs.live}
        shared = sum(size for one, size in unrecorded.items() if one in marks.shared_packs)
        held.other_refs += shared
        held.garbage += sum(unrecorded.values()) - shared
        return sum(pack.size for pack in packs.live.values()) + sum(unrecorded.values()), held, marks.readers

    def _expired(self, repo: Repo) -> set[Content]:
        if not repo.state.has_retention:
            return set()
        found = expired(repo, self._scope.cutoff_ns, self._scope.cutoff_ns + self._grace_ns)
        if found and not self._dry_run:
            required = events.Required((EXPIRY,), (EXPIRY,), (EXPIRY,))
            repo.append(self._who, lambda _: [] if EXPIRY in repo.state.requirements.named else [required])
        return found

    def _tidy_shared(self, repo: Repo) -> set[bytes]:
        """Returns the packs of the transactions that it has removed."""
        now, gone = repo.storage.now_ns(), self._scope.is_gone(repo.id)
        abandoned = remove_transactions(repo, now - (0 if gone else max(self._grace_ns, UPLOAD_PATIENCE_NS)))
        tidy_logs(repo, self._who, gone)
        if not self._grace_ns:
            # Or the packs that have just come into the journal would be too young for this run.
            latest = max(self._scope.cutoff_ns, repo.journal.entries[-1].time_ns)
            self._scope = replace(self._scope, cutoff_ns=latest)
        return abandoned

    def _wait_for_leases(self, repo: Repo) -> None:
        """Wait, if the grace is so short that a deletion from a moment ago already counts."""
        ends = [at.time_ns for moves in repo.state.moves.values() for at, head in moves if head is None]
        if deletion := self._store.deleted.get(repo.id):
            ends.append(deletion.time_ns)
        ends += (summaries[-1][0].time_ns for summaries in repo.state.logs.values())
        if repo.state.has_retention:
            # There a commit or a new rule takes content away, as elsewhere only a deletion does.
            ends += (one.time_ns for one in repo.journal.entries if any(map(_can_expire_content, one.events)))
        latest = max((at for at in ends if at <= self._scope.cutoff_ns), default=0)
        time.sleep(min(max((latest - repo.storage.now_ns()) / 10**9 + SETTLE_SECONDS, 0), SETTLE_SECONDS))

    def _old_packs(self, repo: Repo) -> list[Pack]:
        """Data packs from before the grace period. Repacking does not make content young again."""
        gone, cutoff_ns = self._scope.is_gone(repo.id), self._scope.cutoff_ns
        entries = (
            one for one in repo.journal.entries if gone or one.time_ns <= cutoff_ns or one.removed_packs
        )
        found = (pack for entry in entries for pack in entry.added_packs)
        return [pack for pack in found if pack.kind is Kind.DATA and pack.id in repo.state.packs.live]


def _can_expire_content(event: events.Event) -> bool:
    return isinstance(event, events.Committed | events.Configured)
