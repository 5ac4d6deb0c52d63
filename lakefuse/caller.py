"""Who is asking: a name with groups. A Unix user is one, and the user of a gateway key another."""

import grp
import os
import pwd
import socket
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from lakefuse.platform.processes import supplementary_groups


def _number(name: str) -> int:
    """In a range that neither accounts nor containers are given."""
    return 0x7000_0000 + zlib.crc32(name.encode()) % 0x0FFE_0000


def _group_number(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        return _number(name)


@dataclass
class Caller:
    """A user, and the process that acts for them if it is known. Make one for each request."""

    uid: int
    gid: int
    pid: int = 0
    is_unix: bool = True

    @classmethod
    def current(cls) -> "Caller":
        return cls(os.geteuid(), os.getegid(), os.getpid())

    @classmethod
    def named(cls, user: str, groups: Iterable[str] = ()) -> "Caller":
        """Someone with no account here. The numbers follow from the names, so this is never an owner."""
        uid, gids = _number(user), {group: _group_number(group) for group in groups}
        caller = cls(uid, next(iter(gids.values()), uid), is_unix=False)
        caller.account, caller.login, caller.groups = None, user, frozenset([caller.gid, *gids.values()])
        caller.principals = frozenset([f"user:{user}", f"user:{uid}", *(f"group:{name}" for name in gids)])
        return caller

    @cached_property
    def account(self) -> pwd.struct_passwd | None:
        """Containers often run as a uid that the user database does not know."""
        try:
            return pwd.getpwuid(self.uid)
        except KeyError:
            return None

    @cached_property
    def login(self) -> str:
        return self.account.pw_name if self.account else str(self.uid)

    @cached_property
    def committer(self) -> str:
        return f"{self.login}@{socket.gethostname()}"

    @cached_property
    def groups(self) -> frozenset[int]:
        """The primary and supplementary gids. A process's own set wins, as it does in the kernel."""
        held = supplementary_groups(self.pid, self.uid) if self.pid else None
        if held is None:
            held = os.getgrouplist(self.login, self.gid) if self.account else []
        return frozenset([self.gid, *held])

    @cached_property
    def principals(self) -> frozenset[str]:
        """Every `user:` and `group:` name, and number, by which settings can refer to this caller."""
        names = {f"user:{self.uid}", f"user:{self.login}"}
        for gid in self.groups:
            names.add(f"group:{gid}")
            try:
                names.add(f"group:{grp.getgrgid(gid).gr_name}")
            except KeyError:
                continue
        return frozenset(names)
