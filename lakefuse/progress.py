"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is, and the total if that is known. It may raise, to interrupt."""


def no_progress(step: str, done: int, total: int | None) -> None:
    pass
