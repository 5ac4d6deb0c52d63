"""A session on a lake that is open in this process."""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from lakefuse.caller import Caller
from lakefuse.errors import MountError, as_lake_error
from lakefuse.fs.files import Files
from lakefuse.fs.shared import SharedFiles
from lakefuse.lake.lake import Lake
from lakefuse.lake.options import Options
from lakefuse.lake.process_lakes import process_lake
from lakefuse.operations.control import OperationControls
from lakefuse.operations.runner import Runner
from lakefuse.progress import Progress, no_progress
from lakefuse.session.places import AnyPath, Place


class InProcess:
    def __init__(self, lake: Lake, caller: Caller | None = None, files: type[Files] = Files) -> None:
        self.lake = lake
        self._runner = Runner(lake)
        self.files = files(lake, caller, OperationControls(self._runner))

    @property
    def mountpoint(self) -> Path:
        raise MountError("this needs a mount, and not a lakefuse:// path", hint="see `lakefuse mount`")

    def show(self, place: Place) -> str:
        return f"lakefuse://{os.fsdecode(place.below_top)}"

    def place(self, below: AnyPath = "") -> Place:
        return Place.of(self, below)

    def resolve(self, place: Place) -> Place:
        return self.place(self.files.resolve(place.below_top))

    def exchange(self, request: bytes, progress: Progress | None) -> dict[str, Any]:
        try:
            return dict(json.loads(self._runner.answer(request, self.files.caller, progress or no_progress)))
        except Exception as error:
            raise as_lake_error(error) from None


@lru_cache(maxsize=16)
def _shared(lake: Lake) -> InProcess:
    return InProcess(lake, files=SharedFiles)


def of_this_process(options: Options) -> InProcess:
    """Ask for it at each use, since a forked child needs its own."""
    return _shared(process_lake(options))
