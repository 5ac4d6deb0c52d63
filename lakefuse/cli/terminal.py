"""What the terminal can show."""

import os
import shutil
import sys


def terminal_width() -> int | None:
    """None for a pipe or a file, which get whole lines unless $COLUMNS is set."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or "COLUMNS" in os.environ else None


def is_coloured() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
