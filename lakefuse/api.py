"""The Python API: a ref as an object, over the same operations as the command line."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from lakefuse.errors import InvalidValue, LakeError
from lakefuse.names import path_from_json, path_to_json
from lakefuse.session import Place, call, locate
from lakefuse.session.locating import path_within

_Path = str | os.PathLike[str]
_Side = Literal["source", "dest"]


@dataclass(frozen=True)
class Commit:
    commit: str
    parents: tuple[str, ...]
    author: str
    committer: str
    time: datetime
    message: str
    metadata: dict[str, str]


@dataclass(frozen=True)
class Blame:
    """The commit's fields are None for a path that has never been committed."""

    commit: str | None
    parents: tuple[str, ...]
    author: str | None
    committer: str | None
    time: datetime | None
    message: str | None
    metadata: dict[str, str]
    path: str
    staged: bool


@dataclass(frozen=True)
class Change:
    path: str
    change: Literal["added", "modified", "removed"]


@dataclass(frozen=True)
class Result:
    """An action that succeeded. One that fails raises a `LakeError`."""

    message: str
    commit: str
    open_files: tuple[str, ...]


_Commitish = Commit | Blame | Result | _Path
"""A `Ref`, its name or its directory, or an answer that names a commit."""


def _text(path: str) -> str:
    """A path from JSON, spelled as `os` and `pathlib` spell it."""
    return os.fsdecode(path_from_json(path)) or "."


def _commit_fields(found: dict[str, Any]) -> dict[str, Any]:
    fields = {name: found[name] for name in ("commit", "author", "committer", "message", "metadata")}
    time = found["time"] and datetime.fromisoformat(found["time"])
    return {**fields, "parents": tuple(found["parents"]), "time": time}


def _changes(found: dict[str, Any]) -> list[Change]:
    return [Change(_text(one["path"]), one["change"]) for one in found["changes"]]


def ref(path: _Path) -> "Ref":
    """The branch, tag or commit whose directory is `path`, such as `/mnt/hr/@main`."""
    place = locate(path)
    place.ref_within(place)
    call(place, "head")
    return Ref(place)


class Ref:
    """Get one from `lakefuse.ref`. Paths given to its methods are relative to it, or lie in it."""

    def __init__(self, place: Place) -> None:
        self._place = place

    @property
    def path(self) -> Path:
        return self._place.location

    @property
    def name(self) -> str:
        return self._place.ref

    @property
    def head(self) -> str:
        """The commit's id, after catching up with the store."""
        return str(call(self._place, "head")["head"])

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, below: _Path) -> Path:
        return self.path / below

    def __repr__(self) -> str:
        return f"lakefuse.ref({str(self.path)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and self._place == other._place

    def __hash__(self) -> int:
        return hash(self._place)

    def _at(self, path: _Path) -> Place:
        if not os.path.isabs(path):
            return self._place._replace(path=path_within(self._place, path))
        if (place := locate(path)).whole_ref != self._place:
            raise InvalidValue(f"{path} is not in {self.path}", hint="give a path relative to the ref")
        return place

    def _name_of(self, other: _Commitish) -> str:
        if isinstance(other, Ref):
            return other._place.ref_within(self._place)
        if isinstance(other, Commit | Blame | Result) and other.commit:
            return other.commit
        if isinstance(other, str) and "/" not in other:
            return other.removeprefix("@")
        if isinstance(other, str | os.PathLike):
            return locate(other).ref_within(self._place)
        raise InvalidValue(f"{other!r} names no commit", hint="give a ref, its name or its directory")

    def _sibling(self, name: str) -> "Ref":
        return Ref(self._place._replace(ref=name.removeprefix("@")))

    def _act(
        self, action: str, path: _Path = ".", expect: _Commitish | None = None, **fields: object
    ) -> Result:
        fields["expect"] = None if expect is None else self._name_of(expect)
        try:
            found = call(self._at(path), action, {key: one for key, one in fields.items() if one is not None})
        except LakeError as error:
            if isinstance(conflicts := error.details.get("conflicts"), list):
                error.details["conflicts"] = list(map(_text, conflicts))
            raise
        return Result(found["message"], found["commit"], tuple(map(_text, found["open_files"])))

    def branch(self, name: str, *, with_staged: bool = False) -> "Ref":
        self._act("branch", name=name, with_staged=with_staged)
        return self._sibling(name)

    def tag(self, name: str) -> "Ref":
        self._act("tag", name=name)
        return self._sibling(name)

    def pin(self) -> "Ref":
        """A read-only ref at the present commit, without staged changes."""
        return self._sibling(self.head)

    def delete(self, *, force: bool = False) -> None:
        """Delete this branch or tag."""
        kinds = {one["name"]: one["kind"] for one in call(self._place, "refs")["refs"]}
        self._act(f"delete_{kinds.get(self.name, 'branch')}", force=force)

    def commit(
        self, message: str, *, path: _Path = ".", metadata: Mapping[str, str] | None = None,
        author: str | None = None, allow_empty: bool = False, if_changed: bool = False,
        expect: _Commitish | None = None,
    ) -> Result:  # fmt: skip
        return self._act(
            "commit", path, message=message, metadata=dict(metadata or {}), author=author,
            allow_empty=allow_empty, if_changed=if_changed, expect=expect,
        )  # fmt: skip

    def merge(
        self, source: _Commitish, message: str | None = None, *,
        metadata: Mapping[str, str] | None = None, author: str | None = None, strategy: _Side | None = None,
        resolve: Mapping[str, _Side] | None = None, expect: _Commitish | None = None,
    ) -> Result:  # fmt: skip
        sides = {path_to_json(path_within(self._place, path)): side for path, side in (resolve or {}).items()}
        return self._act(
            "merge", source=self._name_of(source), message=message, metadata=dict(metadata or {}),
            author=author, strategy=strategy, resolve=sides, expect=expect,
        )  # fmt: skip

    def revert(
        self, commit: _Commitish, message: str | None = None, *, parent: int = 1,
        metadata: Mapping[str, str] | None = None, author: str | None = None,
        expect: _Commitish | None = None,
    ) -> Result:  # fmt: skip
        return self._act(
            "revert", commit=self._name_of(commit), message=message, parent=parent,
            metadata=dict(metadata or {}), author=author, expect=expect,
        )  # fmt: skip

    def rollback(
        self, to: _Commitish, message: str | None = None, *,
        metadata: Mapping[str, str] | None = None, author: str | None = None,
        expect: _Commitish | None = None,
    ) -> Result:  # fmt: skip
        return self._act(
            "rollback", to=self._name_of(to), message=message, metadata=dict(metadata or {}), author=author,
            expect=expect,
        )  # fmt: skip

    def reset(self, path: _Path = ".") -> None:
        """Discard staged changes."""
        if path == "":
            raise InvalidValue("the path to reset is empty", hint='give "." for the whole branch')
        call(self._at(path), "reset", {"path": "."})

    def status(self, path: _Path = ".") -> list[Change]:
        return _changes(call(self._at(path), "status"))

    def diff(self, new: _Commitish, path: _Path = ".") -> list[Change]:
        """What changes on the way from this ref to `new`."""
        old = self._at(path)
        arguments = {"repo": old.repo, "ref": old.ref, "path": path_to_json(old.path)}
        return _changes(call(old._replace(ref=self._name_of(new)), "diff", arguments))

    def log(
        self, path: _Path = ".", *, limit: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> list[Commit]:
        found = call(self._at(path), "log", {"limit": limit, "metadata": dict(metadata or {})})
        return [Commit(**_commit_fields(one)) for one in found["commits"]]

    def blame(self, path: _Path = ".") -> Blame:
        found = call(self._at(path), "blame")
        return Blame(**_commit_fields(found), path=_text(found["path"]), staged=found["staged"])

    def content_id(self, path: _Path = ".") -> str:
        return str(call(self._at(path), "content_id")["content_id"])

    def provenance(self, path: _Path = ".") -> dict[str, Any]:
        """What `lakefuse provenance --json` prints."""
        return dict(call(self._at(path), "provenance"))

    def lineage(self, path: _Path = ".") -> dict[str, Any]:
        """What `lakefuse lineage --json` prints."""
        return dict(call(self._at(path), "lineage"))
