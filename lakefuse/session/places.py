"""A place in a lake, and the session that reaches it."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

from lakefuse.errors import InvalidValue
from lakefuse.fs.info import Info
from lakefuse.fs.ref_variable import chosen_ref
from lakefuse.names import path_to_json
from lakefuse.progress import Progress

T = TypeVar("T")
AnyPath = str | bytes | os.PathLike[str]


class FileAccess(Protocol):
    """As `lakefuse.fs.files.Files`. A failure is an `OSError` or a `LakeError`, and has an `errno`."""

    def stat(self, path: bytes, *, follow: bool = True) -> Info: ...

    def exists(self, path: bytes, *, follow: bool = True) -> bool: ...

    def list(self, path: bytes) -> Iterator[Info]: ...

    def list_known(self, path: bytes) -> Iterator[Info]: ...

    def readlink(self, path: bytes) -> bytes: ...

    def open(self, path: bytes, mode: str = "rb") -> BinaryIO: ...


class Session(Protocol):
    @property
    def files(self) -> FileAccess: ...

    @property
    def mountpoint(self) -> Path:
        """It raises where there is none."""

    def show(self, place: "Place") -> str: ...

    def resolve(self, place: "Place") -> "Place": ...

    def exchange(self, request: bytes, progress: Progress | None) -> dict[str, Any]:
        """Run the operation that this JSON asks for."""


class Place(NamedTuple):
    """Each part is empty where the path ends before it. `ref` has no "@"."""

    session: Session
    repo: str = ""
    ref: str = ""
    path: bytes = b""

    @staticmethod
    def of(session: Session, below: AnyPath) -> "Place":
        """From a path below the lake's top, such as `hr/@main/staff.csv`."""
        names = [name for name in os.fsencode(below).split(b"/") if name]
        repo, ref = (os.fsdecode(one) for one in (*names, b"", b"")[:2])
        if ref == "@":
            ref += chosen_ref(os.getpid())
        if ref and not ref.startswith("@"):
            raise InvalidValue(
                f"{os.path.join(str(Place(session)), os.fsdecode(below))} is not in a ref",
                hint=f"refs start with @: {repo}/@main",
            )
        return Place(session, repo, ref[1:], b"/".join(names[2:]))

    @property
    def below_top(self) -> bytes:
        ref = self.ref and f"@{self.ref}"
        return b"/".join(filter(None, (os.fsencode(self.repo), os.fsencode(ref), self.path)))

    def __str__(self) -> str:
        return self.session.show(self)

    @property
    def mountpoint(self) -> Path:
        return self.session.mountpoint

    def require_mount(self) -> "Place":
        _ = self.mountpoint
        return self

    @property
    def location(self) -> Path:
        return self.mountpoint / os.fsdecode(self.below_top)

    @property
    def whole_ref(self) -> "Place":
        return self._replace(path=b"")

    @property
    def as_old_side(self) -> dict[str, str]:
        """The arguments of a `diff` from here."""
        return {"repo": self.repo, "ref": self.ref, "path": path_to_json(self.path)}

    def ref_within(self, other: "Place") -> str:
        """This ref's name, for an action on `other`."""
        if not self.ref or self.path:
            raise InvalidValue(f"{self} is not a ref", hint="end the path with REPO/@REF")
        if self[:2] != other[:2]:
            raise InvalidValue(
                f"{self} and {other} are not in the same repo of one lake",
                hint="copy files between repos with cp",
            )
        return self.ref

    def stat(self, *, follow: bool = True) -> Info:
        return self.session.files.stat(self.below_top, follow=follow)

    def exists(self) -> bool:
        return self.session.files.exists(self.below_top)

    def list(self) -> Iterator[Info]:
        return self.session.files.list(self.below_top)

    def open(self) -> BinaryIO:
        return self.session.files.open(self.below_top)

    def resolved(self) -> "Place":
        """With its symlinks followed."""
        return self.session.resolve(self)


class Reply(NamedTuple):
    value: Any
    text: str
    """The plain form, if it was asked for."""


def call(
    place: Place, name: str, arguments: Mapping[str, object] | None = None, progress: Progress | None = None
) -> Any:
    return request(place, name, arguments, progress).value


def ask(answer: type[T], place: Place, name: str, message: object = None, /, **arguments: object) -> T:
    """`call` with a typed answer. The arguments are keywords, or the fields of the struct `message`."""
    import msgspec

    return msgspec.convert(call(place, name, msgspec.to_builtins(message or arguments)), answer)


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
    answer = place.session.exchange(sent, progress)
    return Reply(answer["value"], answer["text"])


def merge_base(old: Place, new: Place) -> Place:
    """The path of `old`, in the last commit that the two refs have in common."""
    found = call(new.whole_ref, "merge_base", {"other": old.whole_ref.ref_within(new)})
    return old._replace(ref=found["commit"])
