"""Our errors as the `OSError` that a mount would give, for code that expects files."""

from functools import cache
from typing import Any

from lakefuse.errors import LakeError


@cache
def _both(ours: type[LakeError], theirs: type[OSError]) -> type[LakeError]:
    def reduce(error: OSError) -> object:
        return OSError, (error.errno, error.strerror, error.filename)

    return type(theirs.__name__, (ours, theirs), {"__str__": OSError.__str__, "__reduce__": reduce})


def as_os_error(error: LakeError, filename: str | None = None) -> LakeError:
    """It is both: such as a `FileNotFoundError`, and a `NotFound` with its code and hint."""
    bases: Any = type(error), type(OSError(error.errno, ""))
    kind = type(error) if isinstance(error, OSError) else _both(*bases)
    found = kind.__new__(kind)
    plain = error.strerror if isinstance(error, OSError) else str(error)
    OSError.__init__(found, error.errno, plain, *filter(None, [filename]))
    vars(found).update(vars(error))
    return found


class OsErrors:
    """Within this, a `LakeError` becomes an `OSError` too."""

    def __init__(self, filename: object = None) -> None:
        self._filename = filename

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        if isinstance(error, LakeError):
            name = None if self._filename is None else str(self._filename)
            raise as_os_error(error, name).with_traceback(error.__traceback__) from None
