"""Who is asking: the Unix identity behind a request."""

import grp
import os
import pwd
import socket
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Caller:
    """A user, and the process that acts for them if it is known. Make one for each request."""

    uid: int
    gid: int
    pid: int = 0

    @classmethod
    def current(cls) -> "Caller":
        return cls(os.geteuid(), os.getegid(), os.getpid())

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
        held = self._process_groups()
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

    def _process_groups(self) -> list[int] | None:
        if not self.pid:
            return None
        try:
            with open(f"/proc/{self.pid}/status", "rb") as status:
                lines = status.read().split(b"\n")
        except OSError:
            return None
        fields = {name: value for name, _, value in (line.partition(b":") for line in lines)}
        # The pid may have passed to another user's process since the request was made.
        if b"%d" % self.uid not in fields.get(b"Uid", b"").split() or b"Groups" not in fields:
            return None
        return [int(gid) for gid in fields[b"Groups"].split()]
