"""Keeps rclone from deleting a file by moving it to another of its own keys.

It HEADs both keys, finds the copy as good as done, and deletes the source. So no copy comes to be refused,
and only those two HEADs tell its DELETE from any other. A refusal forgets them: if it was mistaken, rclone's
own retry goes through, whereas the retry of a move asks about both keys again.
"""

from collections import deque
from functools import lru_cache

from lakefuse.fs.shared import Target
from lakefuse.gateway.errors import S3Error
from lakefuse.gateway.request import Request

_FILES_REMEMBERED = 4096


@lru_cache(_FILES_REMEMBERED)
def _of_file(user: str, ref: tuple[str, str], path: bytes) -> deque[tuple[str, bytes]]:
    return deque(maxlen=2)


def _last_keys(request: Request, file: Target) -> deque[tuple[str, bytes]]:
    if not request.headers.get("user-agent", "").startswith("rclone/"):
        return deque()
    return _of_file(request.files.caller.login, file.ref, file.path)


def note_head(request: Request, file: Target) -> None:
    _last_keys(request, file).append((request.bucket.name, request.key))


def require_no_self_move(request: Request, file: Target) -> None:
    if len(set(keys := _last_keys(request, file))) > 1:
        keys.clear()
        raise S3Error("InvalidRequest", "this would end a move between two keys of one file, and lose it")
