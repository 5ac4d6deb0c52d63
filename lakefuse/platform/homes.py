"""Where a user's data, state and cache go by default."""

import os
from pathlib import Path


def home(variable: str, fallback: str, *, only_absolute: bool = False) -> Path:
    given = os.environ.get(variable, "")
    is_usable = os.path.isabs(given) if only_absolute else bool(given)
    return Path(given if is_usable else Path.home() / fallback, "lakefuse")


def data_home(*, only_absolute: bool = False) -> Path:
    return home("XDG_DATA_HOME", ".local/share", only_absolute=only_absolute)
