"""The steps of `lakefuse rerun`. All go through the mount, so they have only their caller's rights."""

import os
import shutil
import sys
from itertools import count

import msgspec
from msgspec.structs import replace

from lakefuse.cli.output import say
from lakefuse.errors import LakeError, NameTaken, NotFound
from lakefuse.names import is_within, path_from_json, show_text, split_path
from lakefuse.platform import namespace
from lakefuse.platform.namespace import Bind, Plan
from lakefuse.provenance.recording import supervisor
from lakefuse.provenance.rerun.replay import CannotReplay, RefView, Replay, ReplayCommand
from lakefuse.session import Place, ask, call

_INSIDE = "LAKEFUSE_RERUN"


class RerunFailed(LakeError):
    code = "rerun_failed"


class RerunChange(msgspec.Struct, frozen=True):
    path: str
    change: str


class RerunVerdict(msgspec.Struct, frozen=True):
    identical: bool
    changes: list[RerunChange]
    repo: str
    branch: str
    commit: str

    def plain(self) -> str:
        word = "are identical" if self.identical else "differ"
        lines = [f"{change.change:<9}{show_text(change.path)}" for change in self.changes]
        return "\n".join([*lines, f"the outputs {word}; they are on {self.repo}/@{self.branch}"])


class Rerun:
    def __init__(self, place: Place, text: str | None) -> None:
        if _INSIDE in os.environ:
            raise CannotReplay(
                "this command is itself part of a rerun",
                hint="a script is one job; put `lakefuse run --` before the step that you want to run again",
            )
        self._place = place
        self._mountpoint = os.fsencode(place.mountpoint)
        self._replay = ask(Replay, place, "replay", stored_command=text is None)
        commands = [self._moved_here(command) for command in self._replay.commands]
        if text is not None:
            directory = commands[-1].directory
            if not directory or not self._can_enter(directory):
                directory = os.getcwdb()
            commands = [ReplayCommand(os.fsencode(text), directory, commands[-1].mountpoint, None, None)]
        self._commands = commands
        for command in commands:
            if not self._can_enter(command.directory):
                raise CannotReplay(
                    f"the command ran in {_shown(command.directory)}, which is not on this machine",
                    hint="put the code there, or give a command with --command",
                )
        namespace.check()

    def _moved_here(self, command: ReplayCommand) -> ReplayCommand:
        """Where the recorded mount point does not exist, this one takes its place in the command."""
        old, new = command.mountpoint, self._mountpoint
        if not old or os.path.isdir(old):
            return command
        inside = is_within(command.directory, old)
        return replace(
            command,
            script=command.script.replace(old + b"/", new + b"/"),
            directory=new + command.directory[len(old) :] if inside else command.directory,
            mountpoint=new,
        )

    def _mountpoints(self) -> tuple[bytes, ...]:
        recorded = (command.mountpoint for command in self._replay.commands)
        return tuple(dict.fromkeys([self._mountpoint, *filter(os.path.isdir, recorded)]))

    def _in_lake(self, directory: bytes) -> bytes | None:
        points = (point for point in self._mountpoints() if is_within(directory, point))
        return next((directory[len(point) + 1 :] for point in points), None)

    def _can_enter(self, directory: bytes) -> bool:
        return self._in_lake(directory) is not None or os.path.isdir(directory)

    def announce(self) -> None:
        for command in self._commands:
            say(f"command  {_shown(command.script)}\n  in     {_shown(command.directory)}")
            if command.code_version:
                dirty = ", with uncommitted changes" if command.code_dirty else ""
                say(f"  code   was at {show_text(command.code_version)}{dirty}; it runs as it is now")
        for view in self._replay.views:
            say(show_text(f"data     {view.repo}/@{view.ref} as it was at {view.commit[:12]}"))
        for reason in self._replay.reasons:
            say(f"warning: the record may lack inputs: {reason.message}")

    def run(self) -> RerunVerdict:
        places = [(view, self._prepare(view)) for view in self._replay.views]
        target = next(place for view, place in places if view.writable and view.repo == self._place.repo)
        start = call(target, "head")["head"]
        binds = [Bind(b".lakefuse", b".lakefuse", writable=True)]
        for view, place in places:
            binds.append(Bind(_below(place.repo, place.ref), _below(view.repo, view.ref), view.writable))
        for command in self._commands:
            binds += self._way_to(command.directory, binds)
        for command in self._commands:
            self._execute(command, binds, target)
        about = show_text(str(self._place.location.relative_to(self._place.mountpoint)))
        request = {"message": f"Rerun {about}", "metadata": {"rerun_of": about}, "if_changed": True}
        commit = call(target, "commit", request)["commit"]
        changes = self._compare(target, start)
        return RerunVerdict(not changes, changes, target.repo, target.ref, commit)

    def _prepare(self, view: RefView) -> Place:
        """A ref that shows the recorded inputs: their commit if that will do, or else a new branch."""
        pinned = Place(self._place.session, view.repo, view.commit)
        if not view.writable and not view.restored:
            return pinned
        for number in count(1):
            branch = pinned._replace(ref=f"rerun-{number}")
            try:
                call(pinned, "branch", {"name": branch.ref})
                break
            except NameTaken:
                continue
        for directory in view.directories:
            _make_directory(branch, directory)
        for file in view.restored:
            copy = branch._replace(path=file.path).location
            _make_directory(branch, os.path.dirname(file.path))
            copy.unlink(missing_ok=True)
            source = pinned._replace(ref=file.commit, path=file.source).location
            shutil.copy(source, copy)
        call(branch, "commit", {"message": "Restore the inputs for a rerun", "if_changed": True})
        return branch

    def _way_to(self, directory: bytes, binds: list[Bind]) -> list[Bind]:
        """A command may have run in a ref from which it read nothing.

        It gets that ref's commit. A read-only branch would not stop `lakefuse merge` or `lakefuse reset`.
        """
        inside = self._in_lake(directory)
        if not inside or any(bind.source and is_within(inside, bind.target) for bind in binds):
            return []
        repo, ref, path = (*inside.split(b"/", 2), b"", b"")[:3]
        place = Place(self._place.session, os.fsdecode(repo), os.fsdecode(ref[1:]), path)
        if ref.startswith(b"@") and place.location.is_dir():
            pinned = place._replace(ref=call(place.whole_ref, "head")["head"])
            if pinned.location.is_dir():
                return [Bind(_below(place.repo, pinned.ref), _below(place.repo, place.ref))]
        return [Bind(b"", inside)]

    def _execute(self, command: ReplayCommand, binds: list[Bind], target: Place) -> None:
        argv = supervisor.command(["sh", "-c", os.fsdecode(command.script)])
        plan = Plan(self._mountpoints(), tuple(binds), command.directory, tuple(map(os.fsencode, argv)))
        # Standard output is for the verdict.
        if status := namespace.run(plan, stdout=sys.stderr.fileno(), env={**os.environ, _INSIDE: "1"}):
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            raise RerunFailed(f"the command {how}", hint=f"what it wrote is staged in {target.location}")

    def _compare(self, target: Place, start: str) -> list[RerunChange]:
        recorded = self._replay.outputs
        written = call(target, "diff", {"repo": target.repo, "ref": start})["changes"]
        changes = []
        for path in sorted({*recorded, *(one["path"] for one in written if one["change"] != "removed")}):
            place = target._replace(path=path_from_json(path))
            if path not in recorded:
                if place.location.is_file() and not place.location.is_symlink():
                    changes.append(RerunChange(path, "added"))
                continue
            try:
                if call(place, "content_id")["content_id"] != recorded[path]:
                    changes.append(RerunChange(path, "modified"))
            except NotFound:
                changes.append(RerunChange(path, "removed"))
        return changes


def _make_directory(branch: Place, path: bytes) -> None:
    """A file or a symlink in the way is of an older state, and a symlink could lead out of the branch."""
    directory = branch.location
    for name in split_path(path):
        directory /= os.fsdecode(name)
        if directory.is_symlink() or directory.is_file():
            directory.unlink()
        directory.mkdir(exist_ok=True)


def _below(repo: str, ref: str) -> bytes:
    return os.fsencode(f"{repo}/@{ref}")


def _shown(raw: bytes) -> str:
    return show_text(raw.decode(errors="backslashreplace"))
