"""What a lake does unasked: follow the store, keep staging tidy, and lease what staging rests on."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from lakefuse.errors import LakeError
from lakefuse.gc.leases import LeaseKeeper
from lakefuse.history.following import POLL_SECONDS, Follower
from lakefuse.history.repo import Repo
from lakefuse.lake.lake import Lake
from lakefuse.lake.uploads.offloading import Offloading
from lakefuse.staging.workspace import Workspace

log = logging.getLogger(__name__)

_FOLD_BYTES = 1 << 20
_FOLD_SECONDS = 5.0


class BackgroundTasks:
    """Each task has its own thread, so that one waiting for the store holds up no other."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._follower = lake.follower = Follower(lake.store, self._steps)
        self._folded = time.monotonic()
        self.every(POLL_SECONDS, "following the store", self._poll)
        self.every(0.1, "posting notices", self._follower.post_if_due)
        self.every(0.5, "tidying staging", self._tidy_staging)
        self.every(0.5, "writing checkpoints", self._checkpoint)
        self.every(0.5, "storing transactions' parts", lake.sharing.flush)
        self.every(0.5, "dropping purged bytes", lake.forgetter.catch_up)
        self.every(30, "freeing what was read ahead", lake.store.local.ahead.clear_if_idle)
        self.every(0.5, "watching jobs", lambda: lake.watcher.tick())
        self._leases: LeaseKeeper | None = None
        if lake.state.marker is not None and not (lake.options.read_only or lake.options.is_temporary):
            identity = lake.state.marker.id, lake.state.leases, lake.state.new_identity
            leases = self._leases = LeaseKeeper(lake.store, lake.staging, *identity)
            self.every(0.5, "renewing leases", lambda: leases.renew_if_due(lake.watcher))
            lake.room.offload = Offloading(lake, leases, self._stopping).run
            lake.staging.shared.on_filled = lake.uploads.note_filled
            self.every(0.5, "keeping room free", lake.room.keep_free)
            self.every(0.5, "deleting unused uploads", lake.uploads.tidy)

    def every(self, seconds: float, name: str, task: Callable[[], object]) -> None:
        """Repeat `task` until `stop`. A failure is logged when it first appears, and tried again."""

        def repeat() -> None:
            last_failure = ""
            while not self._stopping.wait(seconds):
                try:
                    task()
                    last_failure = ""
                except Exception as error:
                    if str(error).startswith("cannot schedule new futures"):
                        return  # Python ends its thread pools before `atexit` can close the lake.
                    if str(error) != last_failure and not self._stopping.is_set():
                        expected = isinstance(error, LakeError | OSError)
                        level = logging.WARNING if expected else logging.ERROR
                        log.log(level, "%s failed: %s", name, error, exc_info=not expected)
                    last_failure = str(error)

        self._threads.append(threading.Thread(target=repeat, name=name, daemon=True))
        self._threads[-1].start()

    def _poll(self) -> None:
        self._follower.poll({one.repo_id for one in self._lake.staging.workspaces() if one.root.staged})

    def _steps(self, repo: Repo) -> list[Callable[[], object]]:
        branches = (self._lake.staging.branches.get((repo.id, name)) for name in list(repo.state.summaries))
        logs = (partial(self._follow_log, one) for one in branches if one and one.is_current)
        return [partial(self._follow, repo), *logs]

    def _follow(self, repo: Repo) -> None:
        if not repo.deleted:
            repo.refresh()
        self._lake.show_changes(repo)

    def _follow_log(self, workspace: Workspace) -> None:
        if not workspace.repo.deleted:
            self._lake.sharing.log(workspace.repo, workspace.name).read_new()
            self._lake.catch_up(workspace, 0)

    def _tidy_staging(self) -> None:
        staging = self._lake.staging
        staging.sweep()
        unfolded = staging.shared.database.unfolded
        if unfolded > _FOLD_BYTES or (unfolded and time.monotonic() - self._folded > _FOLD_SECONDS):
            self._folded = time.monotonic()
            staging.shared.database.fold()

    def _checkpoint(self) -> None:
        for repo in list(self._lake.store.opened.values()):
            repo.write_checkpoints()

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + 15
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        self._lake.follower = None
        self._follower.close()
        # While a task still waits for the store, one more request would only wait too.
        if any(thread.is_alive() for thread in self._threads):
            return
        with suppress(LakeError):
            self._follower.post()
        if self._leases is not None:
            try:
                self._leases.renew(self._lake.watcher)
            except (LakeError, OSError) as error:
                log.warning("could not lease what the staged changes rest on: %s", error)
