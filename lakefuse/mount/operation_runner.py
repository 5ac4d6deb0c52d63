"""Running operations for the mount's callers, so that the kernel shows the outcome when they return."""

import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lakefuse.errors import LakeError
from lakefuse.lake.lake import Lake
from lakefuse.mount.invalidation import Invalidator
from lakefuse.operations.call import Call
from lakefuse.operations.results import Results
from lakefuse.operations.table import Operation, table


class OperationRunner:
    def __init__(self, lake: Lake, kernel: Invalidator) -> None:
        self.lake = lake
        self.kernel = kernel
        self.results = Results()
        self.operations = table()
        self.show_repos: Callable[[], None] = lambda: None
        self.closing = threading.Event()
        self.running: set[threading.Thread] = set()
        """Clients' calls, which outlive the requests that started them."""

    def spelled(self, name: str) -> tuple[Operation, bool] | None:
        """The action or query that a control file or an xattr names, and whether JSON is wanted."""
        bare = name.removesuffix(".json")
        found = self.operations.get(bare)
        if found is None or found.kind == "command" or (found.kind == "action" and bare != name):
            return None
        return found, bare != name

    def run(self, call: Call, operation: Operation, arguments: Callable[[], object]) -> Any:
        """`arguments` parses them, so that a malformed value is an action's result too."""
        try:
            if operation.kind == "action":
                return self.results.run(call, lambda: operation.run(call, arguments()))
            return operation.run(call, arguments())
        except Exception as error:
            # Its frames hold staged files on disk, and on its way to the loop it joins a reference cycle.
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            self._show(call)

    def _show(self, call: Call) -> None:
        store = self.lake.store
        for repo in list(store.opened.values()):
            if repo.name == call.repo_name:
                # The outcome stands whatever happens here, and the next poll tries again.
                with suppress(LakeError):
                    self.lake.show_changes(repo)
        self.show_repos()
        self.kernel.settle()
