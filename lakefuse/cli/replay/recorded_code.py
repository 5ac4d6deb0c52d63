"""`rerun --code recorded`: the recorded git commit, checked out beside the user's checkout.

The command sees it at the checkout's own path. The user's checkout and its git directory are only read.
"""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from lakefuse.provenance.records.model import Code, Run
from lakefuse.provenance.rerun.commands import CannotReplay, ReplayCommand, shown
from lakefuse.session import find_mount

_OR_CURRENT = "`--code current` runs the code as it is now"


class RecordedCode:
    def __init__(self, commands: Sequence[ReplayCommand]) -> None:
        versions = {command.code.code_version for command in commands}
        commit = versions.pop()
        if versions or commit is None or not commit.isalnum():
            which = "several git commits were" if versions else "no git commit was"
            raise CannotReplay(f"{which} recorded for this", hint=_OR_CURRENT)
        self._commit = commit
        self._codes = [command.code.code or Code() for command in commands]
        places = [os.path.dirname(code.script) for code in self._codes] + [one.directory for one in commands]
        tops = (_top(place) for place in places if place and not find_mount(place))
        top = next((top for top in tops if top and _git(top, "cat-file", "-e", commit) is not None), None)
        if top is None:
            raise CannotReplay(
                f"no checkout around the command or its script has the git commit {commit[:12]}",
                hint=f"fetch it there; {_OR_CURRENT}",
            )
        self._top = top

    def of(self, command: ReplayCommand) -> Run:
        """What to record of the code. The lock file stays out: the packages are today's."""
        code = command.code.code or Code()
        is_untracked = bool(code.script) and not self._is_tracked(Path(os.fsdecode(code.script)))
        kept = Code(code.script, "" if is_untracked else code.script_hash, code.interpreter)
        return replace(command.code, code_dirty=is_untracked, code=kept)

    @contextmanager
    def checked_out(self) -> Iterator[tuple[tuple[bytes, bytes], ...]]:
        """Gives what to bind where."""
        beside = self._top.parent if os.access(self._top.parent, os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix=f".{self._top.name}-rerun-", dir=beside) as name:
            copy = Path(name)
            clone = "clone", "--shared", "--no-checkout", str(self._top), "."
            for words in (clone, ("checkout", self._commit)):
                if _git(copy, *words) is None:
                    raise CannotReplay(f"git could not check out {self._commit[:12]}", hint=_OR_CURRENT)
            covers = [*self._untracked(copy), (copy, self._top)]
            for code in self._codes:
                self._require_script(code, copy)
            yield tuple((bytes(source), bytes(target)) for source, target in covers)

    def _is_tracked(self, path: Path) -> bool:
        return path.is_relative_to(self._top) and (
            _git(self._top, "cat-file", "-e", f"{self._commit}:{path.relative_to(self._top)}") is not None
        )

    def _untracked(self, copy: Path) -> Iterator[tuple[Path, Path]]:
        """A virtual environment, local settings or the mount point may lie in the checkout, and must stay."""
        for name in (_git(self._top, "ls-files", "--others", "--directory", "-z") or "").split("\0")[:-1]:
            source, target = self._top / name, copy / name
            is_below_a_link = target.parent.resolve() != copy.resolve() / Path(name).parent
            if os.path.lexists(target) or source.name == "__pycache__" or is_below_a_link:
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink():
                target.symlink_to(os.readlink(source))
                continue
            target.mkdir() if source.is_dir() else target.touch()
            yield source, target

    def _require_script(self, code: Code, copy: Path) -> None:
        script = Path(os.fsdecode(code.script))
        if not code.script_hash or find_mount(script):
            return
        found = copy / script.relative_to(self._top) if self._is_tracked(script) else script
        digest = hashlib.sha256(found.read_bytes()).hexdigest() if found.is_file() else ""
        if code.script_hash != f"sha256:{digest}":
            raise CannotReplay(
                f"{shown(code.script)} ran with changes that are not in the git commit {self._commit[:12]}",
                hint=_OR_CURRENT,
            )


def _top(directory: bytes) -> Path | None:
    found = _git(Path(os.fsdecode(directory)), "rev-parse", "--show-toplevel")
    return Path(found.removesuffix("\n")) if found else None


def _git(directory: Path, *words: str) -> str | None:
    done = subprocess.run(["git", "-C", directory, *words], stdin=subprocess.DEVNULL, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout)
