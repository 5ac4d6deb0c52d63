"""A session on a lake that is open in this process."""

import json
from pathlib import Path
from typing import Any

from lakefuse.caller import Caller
from lakefuse.errors import MountError, as_lake_error
from lakefuse.fs.files import Files
from lakefuse.lake.lake import Lake
from lakefuse.operations.control import OperationControls
from lakefuse.operations.runner import Runner
from lakefuse.progress import Progress, no_progress
from lakefuse.session.places import AnyPath, Place


class InProcess:
    prefix = "lakefuse://"

    def __init__(self, lake: Lake, caller: Caller | None = None) -> None:
        self.lake = lake
        self._runner = Runner(lake)
        self.files = Files(lake, caller, OperationControls(self._runner))

    @property
    def mountpoint(self) -> Path:
        raise MountError("this needs a mount, and not a lakefuse:// path", hint="see `lakefuse mount`")

    def place(self, below: AnyPath = "") -> Place:
        return Place.of(self, below)

    def resolve(self, place: Place) -> Place:
        return self.place(self.files.resolve(place.below_top))

    def exchange(self, request: bytes, progress: Progress | None) -> dict[str, Any]:
        try:
            return dict(json.loads(self._runner.answer(request, self.files.caller, progress or no_progress)))
        except Exception as error:
            raise as_lake_error(error) from None
