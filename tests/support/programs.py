"""Find the outside programs and data that tests need."""

import os
import shutil
import socket
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


def find(name: str) -> str | None:
    """The program's path. The checkout's own copy wins, because its version is the tested one."""
    return shutil.which(name, path=str(CHECKOUT / ".tools" / "bin")) or shutil.which(name)


def unavailable(reason: str):
    """Skip the calling test, or fail it in CI, where a skip would hide a gap."""
    import pytest  # Benchmarks use this module too, and run without pytest.

    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(name: str) -> str:
    return find(name) or unavailable(f"{name} is not installed (`./dev tools` installs it)")


def shared_data(folder: str) -> Path:
    """A folder of outside data beside the checkout. It is no part of the project, so CI skips too."""
    import pytest

    path = CHECKOUT.parent / "shared" / "data" / folder
    if not path.is_dir():
        pytest.skip(f"{path} is absent")
    return path


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
