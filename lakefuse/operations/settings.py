"""Reading and replacing a repo's settings."""

import grp
import os
import pwd
import stat
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec

from lakefuse.globs import Glob
from lakefuse.history import events
from lakefuse.history.diff import walk
from lakefuse.history.repo import Repo
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.policy.settings import Settings, parse_settings

_PATHS_SEARCHED = 10_000


class ConfigArguments(Arguments, frozen=True, kw_only=True):
    settings: str | None = None
    """The TOML that replaces them."""


class Config(msgspec.Struct):
    settings: str
    changed: bool = False
    warnings: list[str] = []


@operation("config", "command", ConfigArguments)
def config(call: Call, arguments: ConfigArguments) -> Config:
    repo, text = call.repo, arguments.settings
    repo.refresh()
    if text is None:
        return Config(repo.state.settings)
    require_admin = partial(call.lake.guard.require_admin, repo, call.caller, "change its settings")
    require_admin()
    settings = parse_settings(text)

    def decide(_: int) -> list[events.Event]:
        require_admin()  # Another mount may have removed this admin meanwhile.
        if text == repo.state.settings:
            return []
        new = tuple(sorted(settings.features - repo.state.requirements.named))
        return [*([events.Required(write=new, collect=new)] if new else []), events.Configured(text)]

    warnings = _warnings(repo, settings, call.lake.options.allow_hooks)
    changed = repo.append(call.caller.committer, decide) is not None
    if changed and settings == Settings():
        warnings.append("these settings are empty, so nothing is protected, checked or hidden")
    return Config(text, changed, warnings)


def _warnings(repo: Repo, settings: Settings, allow_hooks: bool) -> list[str]:
    """What looks wrong from here, but may be right on another machine or another day."""
    found = [f"this machine has no {name!r}" for name in sorted(settings.principals) if not _exists(name)]
    ruled = dict.fromkeys(glob for rule in settings.access.rules for glob in rule.paths)
    retained = dict.fromkeys(glob for rule in settings.retain for glob in rule.paths)
    nothing = "covers nothing on main yet"
    if_unused = [
        *((glob, f"the rule for {glob.text!r} {nothing}") for glob in ruled),
        *(
            (glob, f"the check {check.name!r} has the path {glob.text!r}, which {nothing}")
            for check in settings.checks
            for glob in check.paths or ()
        ),
        *((glob, f"the table at {glob.text!r} is not on main yet") for glob, _ in settings.tables),
        *((glob, f"the retention rule for {glob.text!r} {nothing}") for glob in retained),
    ]
    found += [warning for glob, warning in if_unused if _is_unused(repo, glob)]
    branches = [os.fsencode(name) for name, ref in list(repo.state.refs.items()) if not ref.is_tag]
    named = (*settings.protected, *(glob for check in settings.checks for glob in check.branches or ()))
    found += [
        f"no branch matches {glob.text!r} yet"
        for glob in dict.fromkeys(named)
        if not any(map(glob.matches, branches))
    ]
    found += [
        f"the branch {name} has a name that protected_tags keeps for tags"
        for name in map(os.fsdecode, branches)
        if settings.protects_tag(name)
    ]
    if not settings.protected and settings.protected_tags:
        found.append("no branch is protected, so no protected tag can be made")
    if not settings.protected and settings.separate_merger:
        found.append("no branch is protected, so separate_merger binds nobody")
    found += [
        f"from now on, versions of lakefuse that lack the feature {feature} cannot write to {repo.name}"
        for feature in sorted(settings.features - repo.state.requirements.named)
    ]
    if settings.access and _is_open_to_all(repo.storage.url):
        found.append(f"anyone can read {repo.storage.url} and so get past the access rules: chmod it to 700")
    if not allow_hooks:
        found += [
            f"this mount lacks --allow-hooks, so the check {check.name!r} refuses whatever it guards here"
            for check in settings.checks
            if check.command or check.url
        ]
    return found


def _is_unused(repo: Repo, glob: Glob) -> bool:
    """A misspelt path guards nothing, and nothing else would say so."""
    main = repo.branch("main").head.root
    paths = (path for path, _ in walk(repo.objects, main, enter=glob.may_match_below))
    is_used = any(map(glob.covers, islice(paths, _PATHS_SEARCHED)))
    return not is_used and next(paths, None) is None


def _is_open_to_all(store: str) -> bool:
    way = Path(store), *Path(store).parents
    return store.startswith("/") and all(directory.stat().st_mode & stat.S_IXOTH for directory in way)


def _exists(principal: str) -> bool:
    kind, _, name = principal.partition(":")
    try:
        return name.isdecimal() or bool(pwd.getpwnam(name) if kind == "user" else grp.getgrnam(name))
    except KeyError:
        return False
