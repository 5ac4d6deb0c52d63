"""Who may read and write which paths of a repo, on every ref.

Rules grant. Where several cover a path, one that names the caller is enough; where none does, the
path is left to its mode.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lakefuse.caller import Caller
from lakefuse.globs import Glob, Remainder
from lakefuse.history.events import Access
from lakefuse.objects.model import Entry

Principals = frozenset[str]
_EVERYTHING: Remainder = ()


@dataclass(frozen=True)
class AccessRule:
    paths: tuple[Glob, ...]
    read: Principals | None
    """None where the rule says nothing about reading."""
    write: Principals


class _Grants:
    """One right, reading or writing, as all the rules give it."""

    def __init__(self, grants: Iterable[tuple[Glob, Principals]]) -> None:
        self._grants = tuple(grants)

    def holders(self, path: bytes) -> Principals | None:
        """None where no rule restricts the path."""
        return self.below(path).get(_EVERYTHING)

    def below(self, directory: bytes) -> dict[Remainder, Principals]:
        """The grants as they would be written if `directory` were the root."""
        grants: dict[Remainder, Principals] = {}
        for glob, principals in self._grants:
            for remainder in glob.remainders(directory):
                grants[remainder] = grants.get(remainder, frozenset()) | principals
        # A glob covers all that any longer glob with the same start does.
        return {
            remainder: principals.union(*(grants.get(remainder[:end], ()) for end in range(len(remainder))))
            for remainder, principals in grants.items()
        }

    def allow(self, caller: Caller, path: bytes) -> bool:
        holders = self.holders(path)
        return holders is None or bool(holders & caller.principals)

    def allow_below(self, caller: Caller, directory: bytes) -> bool:
        return all(holders & caller.principals for holders in self.below(directory).values())


class AccessRules:
    """Paths are relative to the ref, and b"" is its root. Exempting the mount's owner is the edge's job."""

    def __init__(self, rules: Iterable[AccessRule] = ()) -> None:
        self.rules = tuple(rules)
        self._read = _Grants(
            (glob, rule.read) for rule in self.rules if rule.read is not None for glob in rule.paths
        )
        self._write = _Grants((glob, rule.write) for rule in self.rules for glob in rule.paths)

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccessRules) and self.rules == other.rules

    def __hash__(self) -> int:
        return hash(self.rules)

    def may_read(self, caller: Caller, path: bytes) -> bool:
        return self._read.allow(caller, path)

    def may_write(self, caller: Caller, path: bytes) -> bool:
        return self._write.allow(caller, path)

    def may_read_below(self, caller: Caller, path: bytes) -> bool:
        """Whether the caller may read the directory and everything that could lie in it."""
        return self._read.allow_below(caller, path)

    def may_write_below(self, caller: Caller, path: bytes) -> bool:
        return self._write.allow_below(caller, path)

    def may_enter(self, caller: Caller, directory: bytes) -> bool:
        """Whether the directory is readable, or on the way to something that is granted to the caller."""
        grants = self._read.below(directory)
        return _EVERYTHING not in grants or any(holders & caller.principals for holders in grants.values())

    def may_move(
        self,
        caller: Caller,
        old: bytes,
        new: bytes,
        is_directory: bool,
        content: Callable[[], Iterable[bytes]] | None = None,
    ) -> bool:
        """Whether a rename or link is the caller's to make, and gives its content no new reader.

        A directory is judged by what could lie in it. If that refuses, `content` (every path in it,
        relative to it) is asked for, so that a rule such as `**/*.key` does not pin every directory.
        """
        if not self._may_move_entry(caller, old, new):
            return False
        if not is_directory or self._may_move_anything(caller, old, new):
            return True
        return content is not None and all(
            self._may_move_entry(caller, old + b"/" + path, new + b"/" + path) for path in content()
        )

    def _may_move_entry(self, caller: Caller, old: bytes, new: bytes) -> bool:
        if not (self.may_write(caller, old) and self.may_write(caller, new)):
            return False
        before, after = self._read.holders(old), self._read.holders(new)
        return before is None or (after is not None and after <= before)

    def _may_move_anything(self, caller: Caller, old: bytes, new: bytes) -> bool:
        if not (self.may_write_below(caller, old) and self.may_write_below(caller, new)):
            return False
        before, after = self._read.below(old), self._read.below(new)
        stays_restricted = _EVERYTHING in after or before.keys() <= after.keys()
        return stays_restricted and all(
            readers <= before[remainder]
            if remainder in before
            else all(readers <= earlier for earlier in before.values())
            for remainder, readers in after.items()
        )


def mode_admits(owned: Access | Entry, caller: Caller, wanted: int) -> bool:
    """The kernel's test of `os.R_OK`, `os.W_OK` and `os.X_OK`, for work on another user's behalf."""
    if wanted & os.W_OK and not caller.is_unix:
        # No mode was ever chosen with a key's user in mind. Only what is private to others keeps them out.
        wanted = wanted & ~os.W_OK | os.R_OK
    shift = 6 if owned.uid == caller.uid else 3 if owned.gid in caller.groups else 0
    return caller.uid == 0 or (owned.mode >> shift) & wanted == wanted
