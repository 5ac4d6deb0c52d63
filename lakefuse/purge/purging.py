"""Carrying out a purge. Every step can be taken again, so a second run finishes the first."""

from collections.abc import Callable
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
from lakefuse.purge.matches import Matches
from lakefuse.purge.plan import PurgePlan, bytes_of
from lakefuse.purge.removal import FileRemover
from lakefuse.purge.survey import Survey
from lakefuse.units import counted

_ROUNDS = 30


def _kept_coming_back(repo: Repo) -> Busy:
    return Busy(
        f"other writers kept bringing the purged bytes back to {repo.name}",
        hint="stop them, then run the purge again",
    )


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
        self._summarise()  # A version that reaches the journal after this entry counts as written again.
        own = [file for file in plan.found if file.repo is repo]
        contents, count = bytes_of(own), len({file.version for file in own})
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

    def run(self) -> Callable[[], None]:
        """Returns the last step, which deletes what is left of transactions that held the bytes."""
        plan, repo, survey = self._plan, self.repo, self._survey
        self.stored.refresh()
        # Whatever no other file turns out to need goes too, since nobody can tell whose it is.
        matches = plan.matches[repo.id]
        matches.catch_up()
        arrivals = {file.sequence for file in matches.copies}
        chunks = plan.chunks | matches.pieces | self.stored.uploaded_with(plan.chunks, arrivals)
        matches = matches if chunks == plan.chunks else Matches(survey, plan.contents, chunks)
        remover = FileRemover(survey, self._caller, self._reason, plan.contents, matches.paths)

        def may_go(erased: set[bytes]) -> bool:
            matches.catch_up()
            return erased.isdisjoint(matches.needed) and remover.is_complete()

        for _ in range(_ROUNDS):
            replaced = self.stored.replaced()
            survey.refresh()
            matches.look()
            left_by_others = _needed(survey, self.stored.chunks_in(replaced) - chunks)
            self.erasure.delete_replaced(replaced, matches.needed | left_by_others)
            has_changed = remover.clear_branches(matches.catch_up)
            has_changed |= remover.end_transactions(chunks - matches.needed)
            self._summarise()
            self.stored.refresh()
            matches.catch_up()
            has_changed |= self.erasure.replace_packs(chunks - matches.needed, may_go)
            if not (has_changed or self.stored.replaced()):
                repo.write_checkpoints()
                return lambda: remover.delete_parts(chunks - matches.needed)
        raise _kept_coming_back(repo)


def carry_out(
    store: Store, plan: PurgePlan, is_admin: Callable[[Repo], bool], caller: Caller, reason: str,
    progress: Progress,
) -> list[RepoPurge]:  # fmt: skip
    """In each repo that has the bytes, or comes to have them meanwhile, if the caller administers it."""
    done: list[RepoPurge] = []
    last_steps: list[Callable[[], None]] = []
    repos = list(filter(is_admin, dict.fromkeys([plan.subject, *(file.repo for file in plan.found)])))
    for _ in range(_ROUNDS):
        for repo in repos:
            repo.state.requirements.check("write")
        purges = [RepoPurge(plan, repo, caller, reason, progress) for repo in repos]
        for one in purges:
            one.record()
        last_steps += [one.run() for one in purges]
        done += purges
        _announce(store, caller.committer, repos)
        if not (repos := list(filter(is_admin, plan.look_again()))):
            # Until now, the parts in the first repo may be all that tells a second run what is meant.
            for step in reversed(last_steps):
                step()
            return done
    raise _kept_coming_back(repos[0])


def finish_erasures(repo: Repo, who: str, progress: Progress) -> None:
    """Delete the packs that a purge has replaced. It may have died before it saw a late write."""
    stored, survey = StoredPacks(repo), Survey(repo, progress)
    stored.refresh()
    replaced = stored.replaced()
    survey.refresh()
    needed = _needed(survey, stored.chunks_in(replaced))
    Erasure(repo, who, stored, progress).delete_replaced(replaced, needed)


def _needed(survey: Survey, chunks: set[bytes]) -> set[bytes]:
    """Those that no pack in the journal has, and that a file needs which no purge has taken since."""
    if not (erased := unheld(survey.repo, chunks)):
        return set()
    matches = Matches(survey, set(), erased)
    matches.look()
    return matches.needed


def _announce(store: Store, who: str, repos: list[Repo]) -> None:
    """In the lake's journal, which every machine reads, whichever repos it has open."""
    note = events.Noted(PURGE, msgspec.msgpack.encode([repo.id for repo in repos]), "")
    store.journal.append(who, lambda _: [note])
