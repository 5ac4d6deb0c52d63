"""Run the real command, and shell scripts that use it."""

import json
import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
TIMEOUT = 120


def environment(**more):
    return {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", **more}


def _run(command, check, env, options):
    options = {"text": True, "errors": "surrogateescape", "timeout": TIMEOUT, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(command, capture_output=True, env=environment(**env or {}), **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, f"exit {done.returncode}: {done.stdout}{done.stderr}"
    return done


def lakefuse(*arguments, check=True, env=None, programs=BIN, **options):
    return _run([programs / "lakefuse", *map(_text, arguments)], check, env, options)


def lakefuse_json(*arguments, **options):
    return json.loads(lakefuse(*arguments, "--json", **options).stdout)


def sh(script, *, check=True, env=None, **options):
    """A bash script that stops at its first failure. It is a job of its own, as a typed command is."""
    options.setdefault("process_group", 0)
    return _run(["bash", "-euo", "pipefail", "-c", script], check, env, options)


def _text(argument):
    return os.fsdecode(argument) if isinstance(argument, bytes | os.PathLike) else str(argument)
