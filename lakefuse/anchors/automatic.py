"""Anchoring datasets in the background as they change. Nothing waits for it, so no commit can either."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from typing import Literal

import msgspec

from lakefuse.anchors.anchoring import Tampered, anchor_dataset
from lakefuse.anchors.base import Anchor
from lakefuse.errors import InvalidValue, LakeError, NotFound
from lakefuse.history.repo import Repo
from lakefuse.history.store import Store
from lakefuse.lineage.model import Evidence
from lakefuse.lineage.tracing import Family, Member, family_tree, taggings
from lakefuse.names import check_name, path_to_json, show_text, split_path

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
LONGEST_PAUSE = 60.0
LAST_ATTEMPT_SECONDS = 10.0


class AnchoringState(msgspec.Struct, frozen=True):
    state: Literal["waiting", "anchored", "could_not_check", "tampered"] = "waiting"
    anchored_versions: int = 0
    message: str = ""


def parse_dataset(text: str) -> tuple[str, bytes]:
    """REPO/PATH, or REPO alone for the whole repo."""
    repo, _, path = text.partition("/")
    if not repo or path.startswith("@"):
        raise InvalidValue(
            f"{text!r} does not name a dataset",
            hint="write REPO/PATH, with no mount point and no ref: a dataset spans every branch",
        )
    return check_name(repo, "repo"), b"/".join(split_path(os.fsencode(path)))


class AutoAnchor:
    """The anchor is the mount owner's, and is the only one that the daemon ever reaches."""

    def __init__(self, store: Store, anchor: Anchor, datasets: Sequence[tuple[str, bytes]]) -> None:
        self._watches = [_WatchedDataset(store, anchor, repo, path) for repo, path in dict.fromkeys(datasets)]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="auto-anchor", daemon=True)
        self._thread.start()

    def progress(self) -> dict[str, AnchoringState]:
        return {watch.name: watch.progress for watch in self._watches}

    def stop(self) -> None:
        """Make one last attempt, for a while. What is left is anchored by the next mount."""
        self._stopping.set()
        self._thread.join(LAST_ATTEMPT_SECONDS)

    def _run(self) -> None:
        last = False
        while not last:
            last = self._stopping.wait(POLL_SECONDS)
            for watch in self._watches:
                if last or time.monotonic() >= watch.due:
                    watch.attempt()


class _WatchedDataset:
    def __init__(self, store: Store, anchor: Anchor, repo: str, path: bytes) -> None:
        self.name = f"{repo}/{path_to_json(path)}" if path else repo
        self.progress = AnchoringState()
        self.due = 0.0
        self._store = store
        self._anchor = anchor
        self._repo = repo
        self._path = path
        self._families: dict[str, Family] = {}
        self._anchored: tuple[str, int, set[tuple[str, bytes]]] | None = None
        self._pause = POLL_SECONDS

    def attempt(self) -> None:
        try:
            self._anchor_if_changed()
        except NotFound:
            self.progress = AnchoringState(message="it has no committed version yet")
        except LakeError as error:
            self._failed("tampered" if isinstance(error, Tampered) else "could_not_check", error.message)
        except Exception:
            log.exception("anchoring %s failed", show_text(self.name))
            self._failed("could_not_check", "an unexpected error, which is in the mount's log")
        else:
            self._pause = POLL_SECONDS

    def _anchor_if_changed(self) -> None:
        repo = self._store.repo(self._repo)
        count = len(self._members(repo))
        if not count:
            raise NotFound("no version")
        tags = {(ref.name, ref.head.id) for ref in list(repo.state.refs.values()) if ref.is_tag}
        if self._anchored != (repo.id, count, tags):
            path = path_to_json(self._path)
            receipt = anchor_dataset(self._anchor, self._repo, path, self._evidence, only_new_versions=True)
            self._anchored = repo.id, receipt.anchored_versions, tags
        self.progress = AnchoringState("anchored", self._anchored[1])

    def _members(self, repo: Repo) -> list[Member]:
        if repo.id not in self._families:
            self._families = {repo.id: Family(repo.objects, self._path)}
        return self._families[repo.id].catch_up(repo.state.order)

    def _evidence(self) -> Evidence:
        """What this mount has seen, each entry checked as it came. Reading it all again would add nothing."""
        repo = self._store.repo(self._repo)
        repo.refresh()
        members = self._members(repo)
        journal = tuple(digest.hex() for digest in repo.journal.hashes())
        tree = family_tree(repo.name, repo.id, self._path, members)
        tags = taggings(repo.journal.entries[: len(journal)])
        return Evidence(self._store.storage.url, tree, journal, tags=tags)

    def _failed(self, state: Literal["could_not_check", "tampered"], message: str) -> None:
        if message != self.progress.message:
            log.warning("could not anchor %s, and will try again: %s", show_text(self.name), message)
        self.progress = AnchoringState(state, self.progress.anchored_versions, message)
        self.due = time.monotonic() + self._pause
        self._pause = min(self._pause * 2, LONGEST_PAUSE)
