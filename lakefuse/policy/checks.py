"""Run a repo's checks on a commit or merge that has not landed yet.

The directories that a command sees may be served by the daemon that runs this code, so only child processes
may touch them: a thread that waited on its own mount could hold what the mount needs in order to answer.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import CheckRefused, LakeError
from lakefuse.history.diff import walk
from lakefuse.names import path_to_json
from lakefuse.objects import trees
from lakefuse.objects.model import Entry
from lakefuse.objects.store import Objects
from lakefuse.policy.hooks import CheckCannotRun, post, run_command
from lakefuse.policy.settings import Check, Settings
from lakefuse.tables.source import log_format

ChangedPath = tuple[bytes, str]
_PAYLOAD_VERSION = 1


@dataclass(frozen=True)
class Proposal:
    action: str
    """Either "commit" or "merge"."""
    repo: str
    branch: str
    caller: Caller
    message: str
    metadata: dict[str, str]
    changes: Callable[[], Iterable[ChangedPath]]
    """Each path with "added", "modified" or "removed"."""
    before: Entry
    """The root of the branch's head."""
    after: Entry
    """The proposed root."""
    objects: Callable[[], Objects]
    """Makes both trees readable."""
    expose: Callable[[Entry], AbstractContextManager[Path]]
    """Shows a root as a read-only directory, for a command."""


def run_checks(settings: Settings, proposal: Proposal, allow_hooks: bool) -> tuple[str, ...]:
    """The names of the checks that applied and passed. The first that does not raises `CheckRefused`."""
    passed = []
    with ExitStack() as views:
        runner = _CheckRunner(settings, proposal, allow_hooks, views)
        for check in settings.checks:
            if check.guards(proposal.action, proposal.branch) and runner.run(check):
                passed.append(check.name)
    return tuple(passed)


class _CheckRunner:
    """One pass over one proposal. Whatever costs something is made once, and only if a check needs it."""

    def __init__(self, settings: Settings, proposal: Proposal, allow_hooks: bool, views: ExitStack) -> None:
        self._settings = settings
        self._access = settings.access
        self._proposal = proposal
        self._caller = proposal.caller
        self._is_owner = proposal.caller.uid == os.geteuid()
        self._allow_hooks = allow_hooks
        self._directory = cache(lambda root: views.enter_context(proposal.expose(root)))

    @cached_property
    def _changes(self) -> list[ChangedPath]:
        return list(self._proposal.changes())

    def run(self, check: Check) -> bool:
        """False if the check is about paths that did not change."""
        if check.paths is not None and not self._changes_for(check):
            return False
        if (check.command or check.url) and not self._allow_hooks:
            hint = "use a mount that was started with --allow-hooks, or give that with a lakefuse:// path"
            raise self._refusal(check, "it is a hook, and this mount runs none", hint)
        self._check_metadata(check)
        try:
            if check.reads_tables:
                self._check_tables(check)
            if check.command:
                self._check_command(check, check.command)
            if check.url:
                self._check_url(check, check.url)
        except CheckCannotRun as error:
            raise self._refusal(check, f"it could not run: {error.message}", error.hint) from error
        return True

    def _changes_for(self, check: Check) -> list[ChangedPath]:
        globs = check.paths
        if globs is None:
            return self._changes
        judged_by = self._data_file if check.reads_tables else lambda path: path
        return [
            (path, change)
            for path, change in self._changes
            if any(glob.covers(one) for one in {path, judged_by(path)} for glob in globs)
        ]

    def _data_file(self, path: bytes) -> bytes:
        """For an entry in a table's log, one of its data files: a log alone can bring rows back."""
        log = os.path.dirname(path)
        table = os.path.dirname(log)
        if not log_format(os.fsdecode(path[len(table) :].lstrip(b"/"))):
            return path
        objects = self._proposal.objects()
        entry = trees.find(objects, self._proposal.after, table)
        below = walk(objects, entry, table, enter=lambda directory: directory != log) if entry else ()
        return next((file for file, _ in below if file.endswith(b".parquet")), path)

    def _check_metadata(self, check: Check) -> None:
        missing = [key for key in check.metadata if not self._proposal.metadata.get(key, "").strip()]
        if missing:
            flags = " ".join(f"--meta {key}=VALUE" for key in missing)
            raise self._refusal(check, f"its metadata lacks {', '.join(missing)}", f"add {flags}")

    def _check_tables(self, check: Check) -> None:
        from lakefuse.policy import table_checks

        proposal, objects = self._proposal, self._proposal.objects()
        targets = table_checks.targets(check, self._changes_for(check), objects, proposal.after)
        for target in targets if not self._is_owner else ():
            may_read = self._access.may_read_below if target.changed_inside else self._access.may_read
            if not all(may_read(self._caller, path) for path in (target.path, target.earlier)):
                raise _hidden_from_caller()
        if not targets:
            return
        user = None if self._is_owner else self._caller
        try:
            found = table_checks.problems(
                self._settings, check, targets, objects, proposal.before, proposal.after, user
            )
        except LakeError as error:
            raise CheckCannotRun(error.message.replace("\n", " "), hint=error.hint) from error
        if found:
            raise self._refusal(check, found, "correct the data, then try again")

    def _check_command(self, check: Check, command: str) -> None:
        if not self._may_read_changes(check):
            raise _hidden_from_caller()
        proposal = self._proposal
        proposal.objects()
        variables = {
            "LAKEFUSE_ACTION": proposal.action,
            "LAKEFUSE_REPO": proposal.repo,
            "LAKEFUSE_BRANCH": proposal.branch,
            "LAKEFUSE_BEFORE": str(self._directory(proposal.before)),
            "LAKEFUSE_AFTER": str(self._directory(proposal.after)),
        }
        directory, payload = self._directory(proposal.after), self._payload(check)
        if directory.name.startswith("@"):
            variables["LAKEFUSE_REF"] = directory.name[1:]
        status, output = run_command(command, directory, self._caller, variables, payload, check.timeout)
        if status:
            ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise self._refusal(check, f"its command {ending}", output=output)

    def _check_url(self, check: Check, url: str) -> None:
        status, answer = post(url, self._payload(check), check.timeout)
        if not 200 <= status < 300:
            # The service has rights of its own, and may quote what the caller must not see.
            shown = answer if self._may_read_changes(check) else ""
            raise self._refusal(check, f"its url answered {status}", output=shown)

    def _may_read_changes(self, check: Check) -> bool:
        changes = self._changes_for(check)
        return self._is_owner or all(self._access.may_read(self._caller, path) for path, _ in changes)

    def _payload(self, check: Check) -> bytes:
        proposal = self._proposal
        changes = [
            {"path": path_to_json(path), "change": change} for path, change in self._changes_for(check)
        ]
        return msgspec.json.encode(
            {
                "version": _PAYLOAD_VERSION,
                "check": check.name,
                "action": proposal.action,
                "repo": proposal.repo,
                "branch": proposal.branch,
                "committer": self._caller.committer,
                "message": proposal.message,
                "metadata": proposal.metadata,
                "changes": changes,
            }
        )

    def _refusal(self, check: Check, cause: str, hint: str = "", output: str = "") -> CheckRefused:
        message = f"the check {check.name!r} refused this {self._proposal.action}: {cause}"
        return CheckRefused(f"{message}: {output}" if output else message, hint=hint, check=check.name)


def _hidden_from_caller() -> CheckCannotRun:
    return CheckCannotRun(
        "it reads data that an access rule hides from you", hint="ask someone who may read it"
    )
