"""Carrying out a purge in one repo. Every step can be taken again, so a second run finishes the first."""

from operator import attrgetter

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import Busy
from lakefuse.gc.presence import unheld
from lakefuse.gc.shared import tidy_logs
from lakefuse.history import events
from lakefuse.history.purges import PURGE, Purge
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.objects.model import Content
from lakefuse.progress import Progress
from lakefuse.purge.erasure import Erasure, StoredPacks
from lakefuse.purge.plan import PurgePlan, bytes_of
from lakefuse.purge.removal import Removal
from lakefuse.purge.sharers import Sharers
from lakefuse.purge.survey import Survey
from lakefuse.units import counted

_ROUNDS = 30


class RepoPurge:
    def __init__(self, plan: PurgePlan, repo: Repo, caller: Caller, reason: str, progress: Progress) -> None:
        self.stored = StoredPacks(repo)
        self.erasure = Erasure(repo, caller.committer, self.stored, progress)
        self.repo = repo
        self._plan = plan
        self._survey = plan.surveys[repo.id]
        self._caller = caller
        self._reason = reason

    def record(self) -> None:
        """Say who and why before anything goes."""
        plan, repo = self._plan, self.repo
        own = [file for file in plan.found if file.repo is repo]
        contents, count = bytes_of(own), len({(file.path, file.entry.fingerprint) for file in own})
        files = tuple(Content(one.id, one.size, one.height) for one in sorted(contents, key=attrgetter("id")))
        body = msgspec.msgpack.encode(Purge(plan.subject.id, plan.path, self._reason, files))
        # Every user of the repo can read the audit trail, so it names no path.
        note = events.Noted(PURGE, body, f"purged {counted(count, 'file version')}: {self._reason}")
        required = events.Required((PURGE,), (PURGE,), (PURGE,))
        repo.append(
            self._caller.committer,
            lambda _: [note] if PURGE in repo.state.requirements.named else [required, note],
        )

    def _summarise(self) -> None:
        """Small shared files ride in their batches. After this they lie in packs alone."""
        if self.repo.state.is_shared:
            tidy_logs(self.repo, self._caller.committer, False)
        self.stored.refresh()

    def run(self) -> None:
        plan, repo, survey = self._plan, self.repo, self._survey
        self._summarise()
        # Whatever no other file turns out to need goes too, since nobody can tell whose it is.
        chunks = plan.chunks | self.stored.uploaded_with(plan.chunks)
        sharers = plan.sharers[repo.id] if chunks == plan.chunks else Sharers(survey, plan.contents, chunks)
        asked = plan.path if repo is plan.subject else b""
        removal = Removal(survey, self._caller, self._reason, plan.contents, sharers.paths, asked)

        def may_go(erased: set[bytes]) -> bool:
            sharers.catch_up()
            return erased.isdisjoint(sharers.needed) and removal.is_complete()

        for _ in range(_ROUNDS):
            replaced = self.stored.replaced()
            survey.refresh()
            sharers.look()
            left_by_others = _needed(survey, self.stored.chunks_in(replaced) - chunks)
            self.erasure.delete_replaced(replaced, sharers.needed | left_by_others)
            has_changed = removal.clear_branches(sharers.catch_up)
            has_changed |= removal.end_transactions(chunks - sharers.needed)
            self._summarise()
            sharers.catch_up()
            has_changed |= self.erasure.replace_packs(chunks - sharers.needed, may_go)
            if not (has_changed or self.stored.replaced() or removal.remove_parts(chunks - sharers.needed)):
                repo.write_checkpoints()
                return
        raise Busy(
            f"other writers kept bringing the purged bytes back to {repo.name}",
            hint="stop them, then run the purge again",
        )


def finish_erasures(repo: Repo, who: str, progress: Progress) -> None:
    """Delete the packs that a purge has replaced. It may have died before it saw a late write."""
    stored, survey = StoredPacks(repo), Survey(repo, progress)
    stored.refresh()
    replaced = stored.replaced()
    survey.refresh()
    needed = _needed(survey, stored.chunks_in(replaced))
    Erasure(repo, who, stored, progress).delete_replaced(replaced, needed)


def _needed(survey: Survey, chunks: set[bytes]) -> set[bytes]:
    """Those that no pack in the journal has, and that a file needs which no purge has taken."""
    repo = survey.repo
    if not (erased := unheld(repo, chunks)):
        return set()
    sharers = Sharers(survey, {file for _, purge in repo.state.purges for file in purge.files}, erased)
    sharers.look()
    return sharers.needed


def announce(store: Store, who: str, repos: list[Repo]) -> None:
    """In the lake's journal, which every machine reads, whichever repos it has open."""
    note = events.Noted(PURGE, msgspec.msgpack.encode([repo.id for repo in repos]), "")
    store.journal.append(who, lambda _: [note])
