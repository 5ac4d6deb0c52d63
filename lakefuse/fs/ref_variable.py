"""The ref that a process names in $LAKEFUSE_REF, for which `REPO/@` stands."""

import os

from lakefuse.errors import AccessDenied, UnknownRef
from lakefuse.platform.processes import starting_environment


def chosen_ref(pid: int) -> str:
    """A mistake never gives `main`, since the process may be about to write."""
    variables = starting_environment(pid)
    if variables is None:
        raise AccessDenied(
            "REPO/@ stands for $LAKEFUSE_REF, and this process's environment cannot be read",
            hint="name the ref, as in REPO/@main",
        )
    given = os.fsdecode(variables.get(b"LAKEFUSE_REF", b"main"))
    if not (name := given.removeprefix("@")) or "/" in name:
        raise UnknownRef(f"$LAKEFUSE_REF is {given!r}, which is no ref", hint="give a name, such as main")
    return name
