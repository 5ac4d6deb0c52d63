"""What differs by system or interpreter stays in `platform/`."""

import ast
import re
from pathlib import Path

import pytest

import lakefuse
from tests.support.no_linux.absent import ABSENT

PACKAGE = Path(lakefuse.__file__).parent
LACKED_BY_SOME_PYTHONS = {
    "os.copy_file_range",
    "os.memfd_create",
    "os.pidfd_open",
    "signal.pidfd_send_signal",
}
"""conda-forge's and uv's are built against an old C library."""
LINUX_ONLY = {f"{module}.{name}" for module, names in ABSENT.items() for name in names.split()}


def uses(file):
    """Each imported module, `module.name` and string in a file."""
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Attribute(value=ast.Name(id=module), attr=name):
                yield f"{module}.{name}"
            case ast.ImportFrom(module=module, names=names):
                yield from (module, *(f"{module}.{one.name}" for one in names))
            case ast.Import(names=names):
                yield from (one.name for one in names)
            case ast.Constant(value=bytes() as text):
                yield text.decode("latin-1")
            case ast.Constant(value=str() as text):
                yield text


@pytest.mark.slow
def test_only_platform_makes_calls_that_differ_by_system():
    # On macOS, fsync does not survive power loss.
    theirs = {*LINUX_ONLY, "os.fsync", "ctypes", "sys.platform"}
    assert [
        f"{file.relative_to(PACKAGE)}: {use}"
        for file in PACKAGE.rglob("*.py")
        for use in uses(file)
        if use in LACKED_BY_SOME_PYTHONS
        or (file.parent != PACKAGE / "platform" and (use in theirs or re.match(r"/(proc|sys)(/|$)", use)))
    ] == []
