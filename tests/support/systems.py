"""Variables and options that make a child process, and its own children, seem to run on another system.

lakefuse("get", "hr/@main", out, env=NO_LINUX)
python("import lakefuse; ...", env=NO_LINUX)
"""

import resource
import sys
from pathlib import Path

from tests.support.commands import _run

NO_LINUX = {"PYTHONPATH": str(Path(__file__).with_name("no_linux"))}
"""As on macOS: no pyfuse3, no /proc, and none of Linux's own calls."""


def limit_addresses():
    """A `preexec_fn` that does what `ulimit -v 4194304` does."""
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


def python(program, *arguments, check=True, env=None, **options):
    return _run([sys.executable, "-c", program, *map(str, arguments)], check, env, options)
