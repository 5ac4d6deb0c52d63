"""Mount from /etc/fstab. For type `fuse.lakefuse`, mount(8) runs `lakefuse STORE MOUNTPOINT -o OPTIONS`."""

import os
import pwd
from collections.abc import Sequence

from lakefuse.errors import InvalidValue

_FLAGS = {"ro": "--read-only", "read-only": "--read-only"} | {
    name: f"--{name}" for name in ("allow-other", "allow-hooks")
}
_VALUED = ("state", "cache-size", "endpoint-url", "allow-source", "provenance", "auto-anchor")
# For mount(8) or systemd, or about things that a lake never has: devices, setuid files and access times.
_IGNORED = {"rw", "defaults", "auto", "noauto", "nofail", "-netdev", "comment", "exec", "async"} | {
    "dev", "nodev", "suid", "nosuid", "atime", "noatime", "relatime", "nodiratime", "default-permissions",
}  # fmt: skip


def mount_arguments(arguments: Sequence[str]) -> list[str]:
    """The `lakefuse mount` command that an fstab line stands for. Also sets up its environment."""
    store, mountpoint, _, options = arguments
    # mount.fuse3 obeys `setuid=USER`, but leaves root's home in the environment.
    os.environ["HOME"] = pwd.getpwuid(os.geteuid()).pw_dir
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        os.environ.pop(name, None)
    command = ["mount"]
    for option in filter(None, options.split(",")):
        name, _, value = option.partition("=")
        name = name.replace("_", "-")
        if name == "env":
            variable, _, setting = value.partition("=")
            if variable:
                os.environ[variable] = setting
        elif name in _FLAGS and not value:
            command.append(_FLAGS[name])
        elif name in _VALUED:
            command.append(f"--{name}={value}")
        elif name not in _IGNORED and not name.startswith("x-"):
            raise InvalidValue(
                f"lakefuse has no mount option '{option}'",
                hint=f"it knows {', '.join([*_FLAGS, *_VALUED])}, env and setuid",
            )
    return [*command, "--", store, mountpoint]
