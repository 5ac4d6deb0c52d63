"""Running an operation in the daemon, through the private file `MOUNTPOINT/.lakefuse/call`.

The request is written as JSON, and the first read starts it. Lines of JSON come back: progress, then
an answer or an error. The kernel tells the daemon who is calling, so there is nothing to authenticate.
"""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lakefuse.errors import InvalidValue, LakeError, MountError
from lakefuse.names import path_to_json
from lakefuse.progress import Progress
from lakefuse.session.places import Place


class Reply(NamedTuple):
    value: Any
    text: str
    """The plain form, if it was asked for."""


def call(
    place: Place, name: str, arguments: Mapping[str, object] | None = None, progress: Progress | None = None
) -> Any:
    return request(place, name, arguments, progress).value


def request(
    place: Place,
    name: str,
    arguments: Mapping[str, object] | None = None,
    progress: Progress | None = None,
    *,
    plain: bool = False,
) -> Reply:
    fields = {"operation": name, "repo": place.repo, "ref": place.ref, "path": path_to_json(place.path)}
    try:
        body = json.dumps({**fields, "arguments": dict(arguments or {}), "plain": plain}, ensure_ascii=False)
        sent = body.encode()
    except UnicodeError:
        raise InvalidValue(f"a name or text for {name} is not UTF-8", hint="re-encode it") from None
    except TypeError as error:
        raise InvalidValue(f"bad value for {name}: {error}", hint="give text") from None
    for line in _exchange(place, sent):
        message = json.loads(line)
        if "error" in message:
            raise _rebuilt(message)
        if "value" in message:
            return Reply(message["value"], message["text"])
        if progress is not None:
            progress(*message["progress"])
    raise MountError("the mount gave no answer", hint="see its log")


def _exchange(place: Place, body: bytes) -> Iterator[bytes]:
    try:
        with open(place.mountpoint / ".lakefuse/call", "r+b", buffering=0) as channel:
            while body:
                body = body[channel.write(body) :]
            parts: list[bytes] = []
            while data := channel.read(1 << 20):
                *ended, rest = data.split(b"\n")
                for end in ended:
                    if line := b"".join([*parts, end]):
                        yield line
                    parts = []
                parts.append(rest)
    except OSError as error:
        if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
            raise MountError(
                f"the daemon of {place.mountpoint} has stopped",
                hint="run `lakefuse mount` again; `lakefuse audit` then shows whether an action landed",
            ) from None
        raise MountError(
            f"cannot reach the mount at {place.mountpoint}: {os.strerror(error.errno or errno.EIO)}",
            hint="another user's mount admits you only if it has --allow-other",
        ) from None


def _kinds(kind: type[LakeError]) -> Iterator[type[LakeError]]:
    yield kind
    for below in kind.__subclasses__():
        yield from _kinds(below)


def _rebuilt(message: dict[str, Any]) -> LakeError:
    """The daemon's error, as the nearest class that this process knows."""
    known = {kind.__name__: kind for kind in _kinds(LakeError)}
    kind = next((known[name] for name in message["classes"] if name in known), LakeError)
    error = kind.__new__(kind)
    LakeError.__init__(error, message["message"], hint=message["hint"], **message["details"])
    error.code, error.errno = message["error"], message["errno"]
    return error
