"""Makes each step start again at every point where it could wait, as if nothing were ever cached.

Its first attempt stops at the first such point, its second at the second, and so on until one gets through.
"""

import pkgutil
import sys
from dataclasses import dataclass

from lakefuse.blocking import before_waiting

WAIT_POINTS = [
    "lakefuse.objects.store.Objects.load",
    "lakefuse.objects.store.Objects.cached",
    "lakefuse.objects.imported.ImportedFiles.block",
    "lakefuse.history.store.Store.repo_by_id",
    "lakefuse.lake.lake.Lake.branch",
    "lakefuse.staging.snapshot.StagedFile.identify",
    "lakefuse.fs.locking.Reading.__enter__",
    "lakefuse.provenance.recording.recorder.Recorder.before_request",
    "lakefuse.provenance.recording.recorder.Recorder.before_write",
]
_RESTARTERS = {"run_locked", "handler.<locals>.guarded"}
"""The functions that catch `WouldBlock`. One call of the outermost is one step."""


@dataclass
class _Step:
    reached: int = 0
    allowed: int = 0


def force_restarts(set_attribute, on_restart):
    steps = {}

    def wait_point():
        frame, step = sys._getframe(), None
        while frame := frame.f_back:
            if frame.f_code.co_qualname in _RESTARTERS and "lakefuse." in frame.f_globals["__name__"]:
                step = frame
        counts = steps.setdefault(step, _Step())

        def next_attempt():
            counts.reached, counts.allowed = 0, counts.allowed + 1
            on_restart()

        if counts.reached >= counts.allowed:
            before_waiting(next_attempt)
        counts.reached += 1

    def preceded(real):
        def call(*arguments, **options):
            wait_point()
            return real(*arguments, **options)

        return call

    for name in WAIT_POINTS:
        owner, _, attribute = name.rpartition(".")
        owner = pkgutil.resolve_name(owner)
        set_attribute(owner, attribute, preceded(getattr(owner, attribute)))
