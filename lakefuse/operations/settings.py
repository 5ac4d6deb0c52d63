"""Reading and replacing a repo's settings."""

import grp
import pwd

import msgspec

from lakefuse.history import events
from lakefuse.operations.call import Call
from lakefuse.operations.table import Arguments, operation
from lakefuse.policy.settings import Settings, parse_settings


class ConfigArguments(Arguments, frozen=True, kw_only=True):
    settings: str | None = None
    """The TOML that replaces them."""


class Config(msgspec.Struct):
    settings: str
    changed: bool = False
    warnings: list[str] = []

    def plain(self) -> str:
        return self.settings


@operation("config", "command", ConfigArguments, Config.plain)
def config(call: Call, arguments: ConfigArguments) -> Config:
    repo, text = call.repo, arguments.settings
    repo.refresh()
    if text is None:
        return Config(repo.state.settings)
    settings = parse_settings(text)

    def decide(_: int) -> list[events.Event]:
        # Here, so that an admin who has just been removed on another mount is refused.
        call.lake.guard.require_admin(repo, call.caller, "change its settings")
        return [] if text == repo.state.settings else [events.Configured(text)]

    changed = repo.append(call.caller.committer, decide) is not None
    return Config(text, changed, _warnings(settings, call.lake.options.allow_hooks))


def _warnings(settings: Settings, allow_hooks: bool) -> list[str]:
    """What looks wrong from here, but may be right on another machine."""
    found = [f"this machine has no {name!r}" for name in sorted(settings.principals) if not _exists(name)]
    if not allow_hooks:
        found += [
            f"this mount lacks --allow-hooks, so the check {check.name!r} refuses whatever it guards here"
            for check in settings.checks
            if check.command or check.url
        ]
    return found


def _exists(principal: str) -> bool:
    kind, _, name = principal.partition(":")
    try:
        return name.isdecimal() or bool(pwd.getpwnam(name) if kind == "user" else grp.getgrnam(name))
    except KeyError:
        return False
