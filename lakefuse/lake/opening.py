"""Opening a working lake: one that records provenance, anchors, follows the store and tidies up."""

import os
from contextlib import ExitStack, suppress

from lakefuse.anchors.address import open_anchor
from lakefuse.anchors.automatic import AutoAnchor, parse_dataset
from lakefuse.lake.background import BackgroundTasks
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.lake.state_directory import STEPS
from lakefuse.provenance.recording.direct import OwnReads
from lakefuse.provenance.recording.recorder import Recorder


class RunningLake(Lake):
    background: BackgroundTasks


def open_lake(options: Options) -> RunningLake:
    """Close it, or use it in a `with`. A bare `Lake` records nothing, and does nothing unasked."""
    datasets = [parse_dataset(text) for text in options.auto_anchor]
    anchor = open_anchor() if datasets else None
    with ExitStack() as on_failure:
        lake = on_failure.enter_context(RunningLake(options))
        if not options.is_temporary:
            with suppress(OSError):  # Mounting is the way out of a full disk.
                lake.state.require(STEPS)
            mountpoint = os.fsencode(options.mountpoint or "lakefuse:")
            lake.watcher = Recorder(lake.store, lake.staging, mountpoint, options.provenance)
        elif options.provenance != "off":
            lake.watcher = reads = OwnReads()
            lake.job = reads.job
        if anchor is not None:
            lake.auto_anchor = AutoAnchor(lake.store, anchor, datasets)
            lake.callback(lake.auto_anchor.stop)
        lake.background = BackgroundTasks(lake)
        lake.callback(lake.background.stop)
        on_failure.pop_all()
    return lake
