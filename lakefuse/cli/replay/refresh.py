"""`lakefuse refresh`: show the plan, and run its steps, each in a private copy of the branch."""

import os
import select
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from lakefuse.cli.output import Declined, confirm, say
from lakefuse.cli.replay import launching
from lakefuse.errors import LakeError, MountError, NotFound
from lakefuse.folding import fold
from lakefuse.names import shortened, show_text
from lakefuse.platform import linux, namespace
from lakefuse.platform.namespace import Bind, CannotStart, Layout
from lakefuse.provenance.records.instructions import STEP_VARIABLE
from lakefuse.provenance.rerun.commands import Key, shown
from lakefuse.provenance.rerun.messages import Begun, Ended, PlannedStep, RefreshPlan, SkippedPath
from lakefuse.session import Mounted, Place, ask
from lakefuse.units import counted

_ROUNDS = 4
"""A step may write new files, and so put out of date what the plan did not foresee."""
_LISTED = 4
_COMMAND_LENGTH = 160


class Ran(msgspec.Struct, frozen=True):
    command: str
    outputs: tuple[str, ...]


class Failed(msgspec.Struct, frozen=True):
    command: str
    exit_code: int


class Refreshed(msgspec.Struct):
    ran: list[Ran] = []
    """In a dry run, what would be."""
    failed: list[Failed] = []
    skipped: list[SkippedPath] = []


@dataclass
class _Running:
    number: int
    step: PlannedStep
    scratch: str
    process: "subprocess.Popen[bytes]"
    started: float


class Refresh:
    def __init__(self, place: Place) -> None:
        launching.require_outside_a_replay()
        if not isinstance(place.session, Mounted):
            raise MountError(
                "refresh runs commands that read files, so it needs a mount, and not a lakefuse:// path",
                hint="see `lakefuse mount`; `lakefuse stale` works with none",
            )
        self.result = Refreshed()
        self._place, self._mountpoint = place, os.fsencode(place.mountpoint)
        self._plan = RefreshPlan((), ())
        self._labels: dict[int, str] = {}
        self._removed: list[str] = []
        self._running: dict[int, _Running] = {}
        self._finished_before: dict[Key, int] = {}
        """For each step that has been started, how many others had finished by then."""
        self._setbacks: dict[Key, str] = {}
        """What became of each step whose outputs stay as they were."""

    def dry_run(self) -> str:
        self._plan = ask(RefreshPlan, self._place, "refresh_plan")
        self.result.ran = [Ran(_command(step), step.outputs) for step in self._plan.steps]
        self.result.skipped = list(self._plan.skipped)
        lines = [*self._show(self._plan.steps), *_skips(self._plan.skipped)]
        return "\n".join(lines) or "nothing is out of date"

    def run(self, at_once: int, *, yes: bool) -> str:
        launching.unwind_on_signals()
        self._plan = ask(RefreshPlan, self._place, "refresh_plan", to_run=True)
        for round_number in range(_ROUNDS):
            if not (due := self._due()):
                break
            say("\n".join([*self._show(due), *_skips(() if round_number or yes else self._plan.skipped)]))
            if not round_number:
                namespace.check()
            try:
                if not yes:
                    confirm(f"Run {counted(len(due), 'step')}?", "nothing was run")
            except Declined:
                if not round_number:
                    raise
                break
            try:
                self._run_plan({step.key for step in due}, at_once)
            finally:
                self._stop()
            self._plan = ask(RefreshPlan, self._place, "refresh_plan")
        skipped = *self._left_over(), *self._plan.skipped, *self.result.skipped
        reasons = {one.path: one.reason for one in skipped}
        self.result.skipped = [SkippedPath(*pair) for pair in sorted(reasons.items())]
        return self._summary()

    def _blockers(self) -> list[PlannedStep | None]:
        """For each step of the plan, the one that holds it up, which may be itself."""
        found: list[PlannedStep | None] = []
        for step in self._plan.steps:
            earlier = next(filter(None, (found[number] for number in step.needs)), None)
            found.append(step if step.key in self._setbacks else earlier)
        return found

    def _due(self) -> list[PlannedStep]:
        others = len(self.result.ran) - 1
        return [
            step
            for step, blocker in zip(self._plan.steps, self._blockers(), strict=True)
            if blocker is None and self._finished_before.get(step.key, -2) < others
        ]

    def _left_over(self) -> Iterator[SkippedPath]:
        for step, blocker in zip(self._plan.steps, self._blockers(), strict=True):
            if blocker is None:
                reason = f"it is still out of date: {step.because}"
            else:
                reason = f"it depends on `{_command(blocker)}`, which {self._setbacks[blocker.key]}"
            if blocker is not step:
                yield from (SkippedPath(path, reason) for path in step.outdated)

    def _skip(self, number: int, reason: str) -> None:
        step = self._plan.steps[number]
        self._setbacks[step.key] = "was skipped"
        self.result.skipped += [SkippedPath(path, reason) for path in step.outdated]
        self._tell(number, "skipped")

    def _run_plan(self, due: set[Key], at_once: int) -> None:
        steps = self._plan.steps
        waiting = [number for number, step in enumerate(steps) if step.key in due]
        self._labels = {number: f"[{at}/{len(waiting)}]" for at, number in enumerate(waiting, 1)}
        while waiting or self._running:
            unfinished = {*waiting, *(one.number for one in self._running.values())}
            ready = next((n for n in waiting if unfinished.isdisjoint(steps[n].needs)), None)
            if ready is None or len(self._running) >= at_once:
                for descriptor in select.select(list(self._running), [], [])[0]:
                    self._end(descriptor)
                continue
            waiting.remove(ready)
            if self._setbacks and self._blockers()[ready]:
                self._tell(ready, "not run, as a step before it did not succeed")
            else:
                self._begin(ready)

    def _begin(self, number: int) -> None:
        planned = self._plan.steps[number]
        begun = ask(Begun, self._place, "refresh_begin", key=planned.key, outdated=planned.outdated)
        if begun.step is None:
            self._tell(number, "not needed, as its inputs came out the same")
            return
        self._tell(number, "running")
        self._finished_before[planned.key] = len(self.result.ran)
        variables = {"LAKEFUSE_REF": self._place.ref, STEP_VARIABLE: "1"}
        try:
            process = launching.start(begun.step.command, self._layout(begun.step, begun.scratch), variables)
        except (CannotStart, NotFound) as error:
            ask(Ended, self._place, "refresh_end", scratch=begun.scratch, keep=False)
            self._skip(number, error.message)
            return
        running = _Running(number, planned, begun.scratch, process, time.monotonic())
        self._running[linux.open_process(process.pid)] = running

    def _end(self, descriptor: int) -> None:
        running = self._running.pop(descriptor)
        os.close(descriptor)
        status, step = running.process.wait(), running.step
        try:
            ended = ask(Ended, self._place, "refresh_end", scratch=running.scratch, keep=not status)
        except LakeError as error:
            ended = Ended(refusal=f"what its command wrote could not be kept: {error.message}")
        if status:
            self._setbacks[step.key] = "failed"
            self.result.failed.append(Failed(_command(step), status if status > 0 else 128 - status))
            self._tell(running.number, f"failed with status {self.result.failed[-1].exit_code}")
        elif ended.refusal:
            self._skip(running.number, ended.refusal)
        else:
            self.result.ran.append(Ran(_command(step), ended.outputs))
            self._removed += ended.removed
            self._tell(running.number, f"done in {time.monotonic() - running.started:.1f} s")

    def _stop(self) -> None:
        """After an interruption. The daemon drops their copies when this process ends."""
        launching.stop([running.process for running in self._running.values()])
        for running in self._running.values():
            self._tell(running.number, "interrupted, so its old outputs stay")

    def _layout(self, step: PlannedStep, scratch: str) -> Layout:
        """The copy lies at each path by which the step knows its branch. All else is read-only."""
        place, own = self._place, os.fsencode(self._place.repo)
        known = [path.rsplit(b"/", 2) for path in step.command.instructions.branch_paths]
        copy = place._replace(ref=scratch, path=b"").below_top
        names = {b"@" + os.fsencode(place.ref), b"@", *(ref for *_, ref in known)}
        others = {*self._refs, *(os.fsencode(f"@{ref}") for repo, ref in step.refs if repo == place.repo)}
        binds = [
            Bind(b".lakefuse", b".lakefuse", writable=True),
            *(Bind(repo, repo, is_optional=True) for repo in self._repos if repo != own),
            *(Bind(own + b"/" + ref, own + b"/" + ref, is_optional=True) for ref in others - names),
            *(Bind(copy, own + b"/" + name, writable=True) for name in names),
        ]
        points = [self._mountpoint, step.command.mountpoint, *(point for point, *_ in known)]
        return Layout(tuple(filter(os.path.isdir, dict.fromkeys(points))), tuple(binds))

    @cached_property
    def _repos(self) -> list[bytes]:
        return os.listdir(self._mountpoint)

    @cached_property
    def _refs(self) -> list[bytes]:
        return os.listdir(os.path.join(self._mountpoint, os.fsencode(self._place.repo)))

    def _tell(self, number: int, news: str) -> None:
        say(f"{self._labels[number]} {news}: {_brief(_command(self._plan.steps[number]))}")

    def _show(self, steps: Sequence[PlannedStep]) -> list[str]:
        lines, branch = [], os.fsencode(self._place.whole_ref.location)
        for number, step in enumerate(steps, 1):
            lines.append(f"{number}. {_brief(_command(step))}")
            if len(step.command.text) > _COMMAND_LENGTH:
                lines.append("   note     the command is cut short here, and whole in `--dry-run --json`")
            if step.command.directory != branch:
                lines.append(f"   in       {shown(step.command.directory)}")
            lines.append(f"   makes    {', '.join(fold(step.outputs, _LISTED))}")
            lines.append(f"   because  {show_text(step.because)}")
        return lines

    def _summary(self) -> str:
        result, place = self.result, self._place
        lines = [f"failed   {_brief(one.command)} (status {one.exit_code})" for one in result.failed]
        lines += _skips(result.skipped)
        if self._removed:
            lines.append(f"removed  {', '.join(fold(self._removed, _LISTED))}: no longer written")
        if outputs := {path for step in result.ran for path in step.outputs}:
            done = f"ran {counted(len(result.ran), 'step')}, and staged {counted(len(outputs), 'file')}"
            lines.append(show_text(f"{done} on {place.repo}/@{place.ref}"))
        return "\n".join(lines) or "nothing is out of date"


def _command(step: PlannedStep) -> str:
    return step.command.script.decode(errors="backslashreplace")


def _brief(command: str) -> str:
    return shortened(show_text(command), _COMMAND_LENGTH)


def _skips(skipped: Sequence[SkippedPath]) -> list[str]:
    by_reason = defaultdict(list)
    for one in skipped:
        by_reason[one.reason].append(one.path)
    # A reason may quote a command.
    return [
        f"skipped  {', '.join(fold(paths, _LISTED))}: {shortened(show_text(why), 2 * _COMMAND_LENGTH)}"
        for why, paths in by_reason.items()
    ]
