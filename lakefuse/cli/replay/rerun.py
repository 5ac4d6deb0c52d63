"""The steps of `lakefuse rerun`. All go through the mount, so they have only their caller's rights."""

import os
import shutil
from contextlib import nullcontext
from itertools import count

import msgspec
from msgspec.structs import replace

from lakefuse.cli.output import say
from lakefuse.cli.replay import launching
from lakefuse.cli.replay.recorded_code import RecordedCode
from lakefuse.errors import AccessDenied, LakeError, NameTaken, NotFound
from lakefuse.names import is_within, path_from_json, show_text, split_path
from lakefuse.platform import namespace
from lakefuse.platform.namespace import Bind, Layout
from lakefuse.provenance.queries.answers import RunAnswer
from lakefuse.provenance.queries.rendering import show_version
from lakefuse.provenance.records.instructions import Instructions
from lakefuse.provenance.rerun.commands import CannotReplay, ReplayCommand, shown
from lakefuse.provenance.rerun.replay import RefView, Replay
from lakefuse.session import Place, ask, call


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
    def __init__(self, place: Place, text: str | None, *, recorded_code: bool) -> None:
        launching.require_outside_a_replay()
        self._place = place
        self._mountpoint = os.fsencode(place.mountpoint)
        self._replay = ask(Replay, place, "replay_plan", stored_command=text is None)
        self._branches: list[Place] = []
        commands = [self._moved_here(command) for command in self._replay.commands]
        if text is not None:
            directory = commands[-1].directory
            if not directory or not self._can_enter(directory):
                directory = os.getcwdb()
            told = Instructions(directory=directory)
            commands = [replace(commands[-1], script=os.fsencode(text), instructions=told)]
        self._commands = commands
        self._code = RecordedCode(commands) if recorded_code else None
        for command in commands:
            if not self._can_enter(command.directory):
                raise CannotReplay(
                    f"the command ran in {shown(command.directory)}, which is not on this machine",
                    hint="put the code there, or give a command with --command",
                )
        namespace.check()

    def _moved_here(self, command: ReplayCommand) -> ReplayCommand:
        """Where the recorded mount point does not exist, this one takes its place in the command."""
        old, new = command.mountpoint, self._mountpoint
        return command if os.path.isdir(old) else replace(command.with_paths({old: new}), mountpoint=new)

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
            say(f"command  {command.text}\n  in     {shown(command.directory)}")
            if version := show_version(RunAnswer.of(command.code)):
                fate = "that commit is checked out for it" if self._code else "it runs as it is now"
                say(f"  code   was at {version}; {fate}")
        for view in self._replay.views:
            say(show_text(f"data     {view.repo}/@{view.ref} as it was at {view.commit[:12]}"))
        for reason in self._replay.reasons:
            say(f"warning: the record may lack inputs: {reason.message}")

    def run(self) -> RerunVerdict:
        launching.unwind_on_signals()
        try:
            with self._code.checked_out() if self._code else nullcontext(()) as covers:
                return self._run(covers)
        except BaseException:
            for branch in self._branches:
                _remove(branch)
            raise

    def _run(self, covers: tuple[tuple[bytes, bytes], ...]) -> RerunVerdict:
        places = [(view, self._prepare(view)) for view in self._replay.views]
        written, target = next(
            pair for pair in places if pair[0].writable and pair[0].repo == self._place.repo
        )
        start = call(target, "head")["head"]
        binds = [Bind(b".lakefuse", b".lakefuse", writable=True)]
        for view, place in places:
            names = [view.ref, *[""] * (view.ref == written.ref)]
            binds += [
                Bind(_below(place.repo, place.ref), _below(view.repo, name), view.writable) for name in names
            ]
        for command in self._commands:
            binds += self._way_to(command.directory, binds)
        for command in self._commands:
            self._execute(command, Layout(self._mountpoints(), tuple(binds), covers), written.ref)
        about = show_text(str(self._place.location.relative_to(self._place.mountpoint)))
        request = {"message": f"Rerun {about}", "metadata": {"rerun_of": about}, "if_changed": True}
        commit = call(target, "commit", request)["commit"]
        changes = self._compare(target, start)
        return RerunVerdict(not changes, changes, target.repo, target.ref, commit)

    def _prepare(self, view: RefView) -> Place:
        """A ref that shows the recorded inputs: their commit if that will do, or else a new branch."""
        pinned = Place(self._place.session, view.repo, view.commit)
        top = _below(view.repo, view.ref)
        inside = (self._in_lake(command.directory) or b"" for command in self._commands)
        # A directory in which a command only ran is in no record, and may be in no commit.
        entered = [path[len(top) + 1 :] for path in inside if is_within(path, top)]
        is_there = all(pinned._replace(path=path).location.is_dir() for path in entered)
        if not view.writable and not view.restored and is_there:
            return pinned
        for number in count(1):
            branch = pinned._replace(ref=f"rerun-{number}")
            try:
                call(pinned, "branch", {"name": branch.ref})
                self._branches.append(branch)
                break
            except NameTaken:
                continue
        for directory in (*view.directories, *entered):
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

    def _execute(self, command: ReplayCommand, layout: Layout, ref: str) -> None:
        path = b"%s/%s" % (command.mountpoint, _below(self._place.repo, ref))
        told = replace(
            command.instructions, is_rerun=True, code_of=self._code.of(command) if self._code else None,
            branch_paths=(*command.instructions.branch_paths, path),
        )  # fmt: skip
        process = launching.start(replace(command, instructions=told), layout, {"LAKEFUSE_REF": ref})
        try:
            status = process.wait()
        except BaseException:
            launching.stop([process])
            raise
        if status:
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            raise RerunFailed(
                f"the command {how}", hint="its messages are above; what it wrote has been discarded"
            )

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


def _remove(branch: Place) -> None:
    """Only an admin may force it, so anyone else must first empty it."""
    try:
        try:
            call(branch, "delete_branch", {"force": True})
        except AccessDenied:
            call(branch, "reset", {"path": "."})
            call(branch, "delete_branch")
    except LakeError as error:
        say(show_text(f"warning: {branch} is left: {error.message}"))
