"""A repo's settings, read from the TOML that `lakefuse config` stores."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from urllib.parse import urlsplit

from lakefuse.caller import Caller
from lakefuse.errors import InvalidValue
from lakefuse.globs import Glob
from lakefuse.history.purges import RETAIN
from lakefuse.history.state import PROTECTED_TAGS
from lakefuse.policy.access import AccessRule, AccessRules, Principals
from lakefuse.storage import is_web_address
from lakefuse.tables.options import ReadOptions, TableSettings

MAX_SETTINGS_BYTES = 1 << 20
DEFAULT_TIMEOUT = 300.0

_PLAIN_KEYS = ("protected", "protected_tags", "mergers", "separate_merger", "admins")
_ACTIONS = ("commit", "merge")
_KINDS = ("metadata", "schema", "unique", "not_null", "command", "url")
_READ_OPTIONS = ("encoding", "delimiter", "quote", "escape")
_PRINCIPAL = re.compile(r"(user|group):[^\s:,*]([^:,*\n]*[^\s:,*])?")
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s|m|h)")
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_LONGEST_TIMEOUT = 24 * 3600


class InvalidSettings(InvalidValue):
    code = "invalid_settings"


@dataclass(frozen=True)
class Check:
    """One `[[check]]`. It passes when every condition that it sets holds."""

    name: str
    on: frozenset[str] = frozenset(_ACTIONS)
    branches: tuple[Glob, ...] | None = None
    paths: tuple[Glob, ...] | None = None
    metadata: tuple[str, ...] = ()
    schema: bool = False
    unique: tuple[str, ...] = ()
    not_null: tuple[str, ...] = ()
    command: str | None = None
    url: str | None = None
    timeout: float = DEFAULT_TIMEOUT

    @property
    def reads_tables(self) -> bool:
        return bool(self.schema or self.unique or self.not_null)

    def guards(self, action: str, branch: str) -> bool:
        return action in self.on and (self.branches is None or _names_branch(self.branches, branch))


@dataclass(frozen=True)
class RetainRule:
    """One `[[retain]]`. A version stays while either limit keeps it."""

    paths: tuple[Glob, ...]
    days: float | None
    versions: int | None

    def covers(self, path: bytes) -> bool:
        return any(glob.covers(path) for glob in self.paths)


@dataclass(frozen=True)
class Settings:
    protected: tuple[Glob, ...] = ()
    mergers: Principals | None = None
    admins: Principals = frozenset()
    checks: tuple[Check, ...] = ()
    access: AccessRules = field(default_factory=AccessRules)
    tables: tuple[tuple[Glob, TableSettings], ...] = ()
    protected_tags: tuple[Glob, ...] = ()
    separate_merger: bool = False
    retain: tuple[RetainRule, ...] = ()

    @property
    def features(self) -> set[str]:
        """What the repo must require, since a version that lacks it would act without reading these."""
        uses = {PROTECTED_TAGS: self.protected_tags, RETAIN: self.retain}
        return {feature for feature, is_used in uses.items() if is_used}

    def table_at(self, path: bytes) -> TableSettings:
        """The first `[[table]]` that names the path or a directory around it."""
        return next((table for glob, table in self.tables if glob.covers(path)), TableSettings())

    def protects(self, branch: str) -> bool:
        return _names_branch(self.protected, branch)

    def protects_tag(self, name: str) -> bool:
        return _names_branch(self.protected_tags, name)

    def may_merge(self, caller: Caller) -> bool:
        """Whether the caller may change a protected branch by merge, revert or rollback."""
        return self.mergers is None or bool(self.mergers & caller.principals)

    def is_admin(self, caller: Caller) -> bool:
        return bool(self.admins & caller.principals)

    @property
    def principals(self) -> Principals:
        """Everyone who is named anywhere."""
        granted = (names or () for rule in self.access.rules for names in (rule.read, rule.write))
        return self.admins.union(self.mergers or (), *granted)


def _names_branch(globs: tuple[Glob, ...], branch: str) -> bool:
    return any(glob.matches(branch.encode("utf-8", "surrogateescape")) for glob in globs)


def too_large() -> InvalidSettings:
    return InvalidSettings("the settings are larger than 1 MiB", hint="is this the right file?")


def parse_settings(text: str) -> Settings:
    """Any mistake refuses the whole text: a key that was ignored would be a guard that is not there."""
    if len(text) > MAX_SETTINGS_BYTES:
        raise too_large()
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except RecursionError:
        raise InvalidSettings("the settings are nested too deeply to be read") from None
    except ValueError as error:
        last_line = f"at line {len(text.splitlines())}, the end of the file"
        cause = str(error).replace("at end of document", last_line)
        raise InvalidSettings(f"the settings are not valid TOML: {cause}") from None
    top = _Section(document, "", (*_PLAIN_KEYS, "check", "access", "table", "retain"))
    check_keys = ("name", "on", "branches", "paths", "timeout", *_KINDS)
    checks: dict[str, Check] = {}
    for table in top.tables("check", check_keys):
        check = _check(table, len(checks) + 1)
        if checks.setdefault(check.name, check) is not check:
            raise table.mistake("name", f"is {check.name!r}, which an earlier check has")
    return Settings(
        protected=top.branches("protected", may_be_empty=True) or (),
        mergers=top.principals("mergers"),
        admins=top.principals("admins") or frozenset(),
        checks=tuple(checks.values()),
        access=AccessRules(map(_rule, top.tables("access", ("paths", "read", "write")))),
        tables=tuple(chain(*map(_declared, top.tables("table", ("paths", "key", "merge", *_READ_OPTIONS))))),
        protected_tags=top.branches("protected_tags", may_be_empty=True) or (),
        separate_merger=top.flag("separate_merger"),
        retain=tuple(map(_retain_rule, top.tables("retain", ("paths", "days", "versions")))),
    )


def _check(table: "_Section", number: int) -> Check:
    kinds = [kind for kind in _KINDS if kind in table.values]
    if not kinds:
        raise InvalidSettings(f"{table.place} checks nothing", hint=f"give it one of: {', '.join(_KINDS)}")
    actions = table.texts("on") or _ACTIONS
    for action in actions:
        if action not in _ACTIONS:
            raise table.mistake("on", f"is {action!r}", 'write "commit", or "merge", which covers revert')
    schema = table.text("schema")
    if schema not in (None, "compatible"):
        raise table.mistake("schema", f"is {schema!r}", 'the only value is "compatible"')
    return Check(
        name=table.text("name") or f"{'+'.join(kinds)}-{number}",
        on=frozenset(actions),
        branches=table.branches("branches"),
        paths=table.globs("paths"),
        metadata=table.texts("metadata") or (),
        schema=schema is not None,
        unique=table.texts("unique") or (),
        not_null=table.texts("not_null") or (),
        command=table.text("command"),
        url=table.url("url"),
        timeout=table.seconds("timeout") or DEFAULT_TIMEOUT,
    )


def _rule(table: "_Section") -> AccessRule:
    read, write, paths = table.principals("read"), table.principals("write"), table.paths()
    if read is None and write is None:
        raise table.mistake("read", "is missing, and so is 'write'", "write read = [] to let nobody read")
    return AccessRule(paths, read, write or frozenset())


def _retain_rule(table: "_Section") -> RetainRule:
    paths, days, versions = table.paths(), table.values.get("days"), table.values.get("versions")
    if days is None and versions is None:
        raise table.mistake("days", "is missing, and so is 'versions'", "write days = 30, or versions = 5")
    if isinstance(days, bool) or not (days is None or (isinstance(days, int | float) and 0 <= days <= 1e5)):
        raise table.mistake("days", f"is {days!r}", "write a number of days, without quotes, such as 30")
    if isinstance(versions, bool) or not (versions is None or (isinstance(versions, int) and versions > 0)):
        raise table.mistake("versions", f"is {versions!r}", "write a whole number from 1, without quotes")
    return RetainRule(paths, days, versions)


def _declared(table: "_Section") -> list[tuple[Glob, TableSettings]]:
    key, merge = table.texts("key") or (), table.text("merge")
    paths = table.paths('write the likes of paths = "reference/*.csv"')
    if merge not in (None, "rows"):
        raise table.mistake("merge", f"is {merge!r}", 'the only value is "rows"')
    if merge and not key:
        raise table.mistake("key", "is missing, and rows cannot be merged without one", 'write key = ["id"]')
    # These may well be blank, as a tab is.
    options = {name: table.values[name] for name in _READ_OPTIONS if name in table.values}
    texts = {name: value if isinstance(value, str) else table.text(name) for name, value in options.items()}
    try:
        settings = TableSettings(key, "rows" if merge else None, ReadOptions.parse(**texts))
    except InvalidValue as error:
        raise table.mistake(str(error.details["key"]), f"is wrong: {error.message}", error.hint) from None
    return [(glob, settings) for glob in paths]


class _Section:
    """One TOML table. Each reader returns None for a key that is absent, and names the key in a refusal."""

    def __init__(self, values: dict[str, object], place: str, known: tuple[str, ...]) -> None:
        self.values = values
        self.place = place
        for key in values:
            if key in known:
                continue
            if place and key in _PLAIN_KEYS:
                hint = "move it above the first [[check]], [[access]], [[table]] or [[retain]]"
            elif close := difflib.get_close_matches(key.lower(), known, n=1):
                hint = f"did you mean {close[0]!r}?"
            else:
                hint = f"the keys here are: {', '.join(known)}"
            raise self.mistake(key, "is not a setting", hint)

    def mistake(self, key: str, problem: str, hint: str | None = None) -> InvalidSettings:
        where = f" in {self.place}" if self.place else ""
        return InvalidSettings(f"the key {key!r}{where} {problem}", hint=hint, key=key)

    def tables(self, key: str, known: tuple[str, ...]) -> Iterator["_Section"]:
        tables = self.values.get(key, [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise self.mistake(key, "must be a list of tables", f"start each one with [[{key}]]")
        for number, table in enumerate(tables, 1):
            yield _Section(table, f"[[{key}]] number {number}", known)

    def text(self, key: str) -> str | None:
        return self._as_text(key, self.values[key]) if key in self.values else None

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.values.get(key, False), bool):
            raise self.mistake(key, f"has {value!r}", "write true or false, without quotes")
        return value

    def texts(self, key: str, *, may_be_empty: bool = False) -> tuple[str, ...] | None:
        """A list of strings, or one string standing for a list of one."""
        if key not in self.values:
            return None
        value = self.values[key]
        items = value if isinstance(value, list) else [value]
        if not items and not may_be_empty:
            raise self.mistake(key, "is an empty list", "give it a value, or leave the key out")
        return tuple(dict.fromkeys(self._as_text(key, item) for item in items))

    def globs(self, key: str, *, may_be_empty: bool = False) -> tuple[Glob, ...] | None:
        texts = self.texts(key, may_be_empty=may_be_empty)
        if texts is None:
            return None
        for text in texts:
            if text != text.strip():
                raise self.mistake(key, f"has a space at an end of {text!r}", "write [ ] to match one")
        try:
            return tuple(map(Glob, texts))
        except InvalidValue as error:
            raise self.mistake(key, f"is wrong: {error.message}", error.hint) from None

    def paths(self, hint: str = 'write paths = "**" for the whole repo') -> tuple[Glob, ...]:
        """For a section that must have them."""
        if (globs := self.globs("paths")) is None:
            raise self.mistake("paths", "is missing", hint)
        return globs

    def branches(self, key: str, *, may_be_empty: bool = False) -> tuple[Glob, ...] | None:
        globs = self.globs(key, may_be_empty=may_be_empty)
        for glob in globs or ():
            if re.search(r"[@/,~:\s]", glob.text) or not glob.text.isprintable():
                hint = 'list names without the @, as in ["main", "release-*"]'
                raise self.mistake(key, f"has {glob.text!r}, which cannot match a branch or a tag", hint)
        return globs

    def principals(self, key: str) -> Principals | None:
        names = self.texts(key, may_be_empty=True)
        for name in names or ():
            if not _PRINCIPAL.fullmatch(name):
                raise self.mistake(
                    key, f"has {name!r}", 'write "user:NAME" or "group:NAME", or their numbers'
                )
        return None if names is None else frozenset(names)

    def url(self, key: str) -> str | None:
        url = self.text(key)
        if url is None:
            return None
        if not is_web_address(url) or not re.fullmatch(r"[!-~]+", url):
            raise self.mistake(key, "is not an http:// or https:// address", "percent-encode odd characters")
        if urlsplit(url).username is not None:
            raise self.mistake(key, "holds a login", "every user of the repo can read its settings")
        return url

    def seconds(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is None:
            return None
        if isinstance(value, str) and (found := _DURATION.fullmatch(value)):
            value = float(found[1]) * _SECONDS[found[2]]
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= _LONGEST_TIMEOUT:
            raise self.mistake(key, "is not a duration of up to a day", 'write "30s", "10m" or "1h"')
        return float(value)

    def _as_text(self, key: str, value: object) -> str:
        if not isinstance(value, str):
            raise self.mistake(key, f"has {value!r} where text belongs", "write one value, in quotes")
        if not value.strip() or "\0" in value:
            raise self.mistake(key, "has blank or unprintable text")
        return value
