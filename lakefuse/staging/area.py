"""All that is staged on this machine, and its upkeep."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import lmdb
from msgspec import DecodeError

from lakefuse.errors import Corrupt, NoSpace
from lakefuse.objects.loose import LooseObjects
from lakefuse.platform.disk import sync_path
from lakefuse.staging import records
from lakefuse.staging.database import Database, KeyUpdates
from lakefuse.staging.layers import BackingFiles, Layer
from lakefuse.staging.recovery import Recovery
from lakefuse.staging.scratch import SCRATCH_PREFIX, Scratch
from lakefuse.staging.turns import visit_staged
from lakefuse.staging.workspace import StagingContext, Workspace


class StagingArea:
    def __init__(self, directory: Path, loose: LooseObjects) -> None:
        try:
            self.shared = StagingContext(Database(directory), BackingFiles(directory / "files"))
            recovered = Recovery(self.shared, loose).run()
        except (
            lmdb.InvalidError,
            lmdb.CorruptedError,
            lmdb.PageNotFoundError,
            DecodeError,
            KeyError,
        ) as error:
            raise Corrupt(
                f"the staging database is damaged: {error!r}",
                hint="keep this state directory, as staging/files holds the staged bytes, "
                "and mount with another",
            ) from error
        self.branches: dict[tuple[str, str], Workspace] = {(one.repo_id, one.name): one for one in recovered}
        """By repo id and branch."""
        self.scratches: dict[str, Scratch] = {}
        """By the ref under which each shows."""
        self._sweeping = threading.Lock()

    def sync(self, layers: tuple[Layer, ...] = ()) -> None:
        """Make these layers, and every change logged so far, survive power loss."""
        for layer in layers:
            layer.sync()
        if layers:
            sync_path(self.shared.files.directory)
        self.shared.database.sync()

    def workspaces(self) -> list[Workspace]:
        """Private copies first, since a step's files move from its copy to the branch."""
        return [*list(self.scratches.values()), *list(self.branches.values())]

    def add_scratch(self, scratch: Scratch) -> str:
        name = SCRATCH_PREFIX + os.urandom(16).hex()
        self.scratches[name] = scratch
        return name

    def drop_scratch(self, name: str) -> None:
        if scratch := self.scratches.pop(name, None):
            scratch.end()

    def sweep(self) -> None:
        """Delete unused backing files, once the log that stopped naming them is on disk."""
        for name, scratch in list(self.scratches.items()):
            if scratch.is_abandoned():
                self.drop_scratch(name)
        files = self.shared.files
        with self._sweeping:
            unused = [files.unused.popleft() for _ in range(len(files.unused))]
            # The old bytes of a replaced file may go only once the new ones are on disk.
            replacing = self.shared.replacing
            if successors := {replacing.popleft() for _ in range(len(replacing))}:
                self.sync(tuple(layer for node in successors for layer in node.layers))
            if not unused:
                return
            try:
                self._save_all()
            except NoSpace:
                files.unused.extend(unused)
                raise
            self.shared.database.sync()
            extents: KeyUpdates = {}
            for backing_id, starts in unused:
                with suppress(FileNotFoundError):
                    os.unlink(files.path(backing_id))
                extents.update(
                    (records.EXTENT + backing_id + records.number(start), None) for start in starts
                )
            if extents:
                self.shared.database.write(extents)

    def _save_all(self) -> None:
        for workspace in list(self.branches.values()):
            with workspace.lock:
                workspace.save()

    def staged_bytes(self) -> int:
        """The disk space that staged bytes take."""
        layers: set[Layer] = set()
        for workspace in list(self.branches.values()):
            visit_staged(workspace, lambda node: layers.update(node.layers))
        total = 0
        for layer in layers:
            with suppress(FileNotFoundError):
                found = os.stat(layer.backing.path)
                total += min(found.st_size, found.st_blocks * 512)
        return total

    def close(self) -> None:
        with suppress(NoSpace):
            self._save_all()
            self.sweep()
            self.shared.database.fold()
        self.shared.database.close()
