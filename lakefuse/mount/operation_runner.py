"""Running operations for the mount's callers, so that the kernel shows the outcome when they return."""

import threading
from collections.abc import Callable

from lakefuse.lake.lake import Lake
from lakefuse.mount.invalidation import Invalidator
from lakefuse.operations.call import Call
from lakefuse.operations.runner import Runner


class OperationRunner(Runner):
    def __init__(self, lake: Lake, kernel: Invalidator) -> None:
        super().__init__(lake)
        self.kernel = kernel
        self.show_repos: Callable[[], None] = lambda: None
        self.closing = threading.Event()
        self.running: set[threading.Thread] = set()
        """Clients' calls, which outlive the requests that started them."""

    def _show(self, call: Call) -> None:
        super()._show(call)
        self.show_repos()
        self.kernel.settle()
