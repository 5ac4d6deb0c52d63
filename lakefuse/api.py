"""The Python API: a ref as an object, over the same operations as the command line."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, cast

from lakefuse.errors import InvalidValue, LakeError
from lakefuse.names import path_from_json, path_to_json
from lakefuse.session import Place, call, locate
from lakefuse.session.locating import path_within
from lakefuse.session.path import LakePath
from lakefuse.session.places import merge_base
from lakefuse.session.urls import Direct, is_url

if TYPE_CHECKING:
    from lakefuse.session.transactions import Transaction

_Path = str | os.PathLike[str] | LakePath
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
    removed: str | None = None
    """In the log of a path: "purged", "expired" or "collected", if its content there has gone."""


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
    shared: bool = field(default=False, compare=False)
    """In a status: it is kept in the store, and not on this machine."""


@dataclass(frozen=True)
class Result:
    """An action that succeeded. One that fails raises a `LakeError`."""

    message: str
    commit: str | None
    """None for a dry run that would make a commit."""
    open_files: tuple[str, ...]
    changes: tuple[Change, ...] = ()
    """What a dry run would change."""
    conflicts: tuple[str, ...] = ()
    """Always empty: conflicts raise `MergeConflict`, in whose `details` they are."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class RefInfo:
    """`ahead` and `behind` count commits, against main."""

    name: str
    kind: Literal["branch", "tag"]
    commit: str
    ahead: int
    behind: int
    staged: bool


_Commitish = Commit | Blame | Result | _Path
"""A `Ref`, its name or its directory, or an answer that names a commit."""


def _spelled(path: _Path) -> str:
    path = path.path if isinstance(path, Ref) else path
    return str(path) if isinstance(path, LakePath) else os.fsdecode(path)


def _text(path: str) -> str:
    """A path from JSON, spelled as `os` and `pathlib` spell it."""
    return os.fsdecode(path_from_json(path)) or "."


def _commit_fields(found: dict[str, Any]) -> dict[str, Any]:
    fields = {name: found[name] for name in ("commit", "author", "committer", "message", "metadata")}
    time = found["time"] and datetime.fromisoformat(found["time"])
    return {**fields, "parents": tuple(found["parents"]), "time": time}


def _changes(found: dict[str, Any]) -> list[Change]:
    return [Change(_text(one["path"]), one["change"], one.get("shared", False)) for one in found["changes"]]


def ref(
    path: _Path, *, store: str | os.PathLike[str] | None = None, endpoint_url: str | None = None,
    allow_hooks: bool = False, allow_sources: Sequence[str] = (),
) -> "Ref":  # fmt: skip
    """The branch, tag or commit at `path`, such as `/mnt/hr/@main` or `lakefuse://hr/@main`.

    The other arguments are for a URL. `store` overrides $LAKEFUSE_STORE.
    """
    if isinstance(known := path.path if isinstance(path, Ref) else path, LakePath) and store is None:
        place = known.place  # Its URL does not name its store.
    elif is_url(path := _spelled(path)):
        settings = {"endpoint_url": endpoint_url, "allow_hooks": allow_hooks, "allow_sources": allow_sources}
        place = Direct.of(store, **settings).locate(path)
    else:
        place = locate(path)
    place.ref_within(place)
    call(place, "head")
    return Ref(place)


def metrics(
    *paths: _Path, store: str | os.PathLike[str] | None = None, endpoint_url: str | None = None
) -> dict[str, Any]:
    """JSON or YAML files side by side, as `lakefuse metrics --json` prints them."""
    from lakefuse.session.metrics import side_by_side

    near = None if store is endpoint_url is None else Place(Direct.of(store, endpoint_url=endpoint_url))
    return side_by_side(
        path.place if isinstance(path, LakePath) else locate(_spelled(path), near) for path in paths
    )


class Ref:
    """Get one from `lakefuse.ref`. Paths given to its methods are relative to it, or lie in it."""

    def __init__(self, place: Place) -> None:
        self._place = place

    @property
    def path(self) -> Any:
        """A `pathlib.Path` in a mount, and for a URL an object with its everyday methods."""
        return LakePath(self._place) if isinstance(self._place.session, Direct) else self._place.location

    @property
    def name(self) -> str:
        return self._place.ref

    @property
    def head(self) -> str:
        """The commit's id, after catching up with the store."""
        return str(call(self._place, "head")["head"])

    def __fspath__(self) -> str:
        return str(self._place.location)

    def __str__(self) -> str:
        return str(self._place) if isinstance(self._place.session, Direct) else repr(self)

    def __truediv__(self, below: str | os.PathLike[str]) -> Any:
        return self.path / below

    def __repr__(self) -> str:
        return f"lakefuse.ref({str(self.path)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and self._place == other._place

    def __hash__(self) -> int:
        return hash(self._place)

    def _at(self, path: _Path) -> Place:
        if not (os.path.isabs(path := _spelled(path)) or is_url(path)):
            return self._place._replace(path=path_within(self._place, path))
        if (place := locate(path, self._place)).whole_ref != self._place:
            raise InvalidValue(f"{path} is not in {self.path}", hint="give a path relative to the ref")
        return place

    def _name_of(self, other: _Commitish) -> str:
        if isinstance(other, Ref):
            return other._place.ref_within(self._place)
        if isinstance(other, Commit | Blame | Result) and other.commit:
            return other.commit
        if isinstance(other, str) and "/" not in other:
            return other.removeprefix("@")
        if isinstance(other, str | os.PathLike | LakePath):
            return locate(_spelled(other), self._place).ref_within(self._place)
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
            for name in ("changes", "cell_conflicts"):
                for one in cast(list[dict[str, Any]], error.details.get(name, [])):
                    one["path"] = _text(one["path"])
            raise
        changes = tuple(_changes({"changes": [], **found}))
        open_files, warnings = tuple(map(_text, found["open_files"])), tuple(found.get("warnings", ()))
        return Result(found["message"], found["commit"], open_files, changes, warnings=warnings)

    def refs(self) -> list[RefInfo]:
        """The branches and tags of this ref's repo."""
        return [RefInfo(**one) for one in call(self._place, "standings")["refs"]]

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

    def _join(
        self, action: str, metadata: Mapping[str, str] | None, resolve: Mapping[str, _Side] | None,
        key: str | Sequence[str], expect: _Commitish | None, **fields: object,
    ) -> Result:  # fmt: skip
        fields["metadata"], fields["key"] = dict(metadata or {}), [key] if isinstance(key, str) else list(key)
        fields["resolve"] = {
            path_to_json(path_within(self._place, _spelled(path))): side
            for path, side in (resolve or {}).items()
        }
        # What was not given is not sent, since the mount may be of a release that lacks it.
        given = {name: one for name, one in fields.items() if one not in ([], {}) and one is not False}
        return self._act(action, ".", expect, **given)

    def transaction(
        self, message: str, *, metadata: Mapping[str, str] | None = None, author: str | None = None
    ) -> "Transaction":
        """For a `with`. What any process writes under it becomes one commit on this branch, or nothing."""
        from lakefuse.session.transactions import Transaction

        return Transaction(self._place, message, metadata or {}, author)

    def merge(
        self, source: _Commitish, message: str | None = None, *,
        metadata: Mapping[str, str] | None = None, author: str | None = None, strategy: _Side | None = None,
        resolve: Mapping[str, _Side] | None = None, expect: _Commitish | None = None,
        rows: bool = False, key: str | Sequence[str] = (), dry_run: bool = False, squash: bool = False,
    ) -> Result:  # fmt: skip
        return self._join(
            "merge", metadata, resolve, key, expect, source=self._name_of(source), message=message,
            author=author, strategy=strategy, rows=rows, dry_run=dry_run, squash=squash,
        )  # fmt: skip

    def cherry_pick(
        self, commit: _Commitish, message: str | None = None, *, parent: int = 1,
        metadata: Mapping[str, str] | None = None, author: str | None = None, strategy: _Side | None = None,
        resolve: Mapping[str, _Side] | None = None, expect: _Commitish | None = None,
        rows: bool = False, key: str | Sequence[str] = (), dry_run: bool = False,
    ) -> Result:  # fmt: skip
        return self._join(
            "cherry_pick", metadata, resolve, key, expect, commit=self._name_of(commit), message=message,
            parent=parent, author=author, strategy=strategy, rows=rows, dry_run=dry_run,
        )  # fmt: skip

    def revert(
        self, commit: _Commitish, message: str | None = None, *, parent: int = 1,
        metadata: Mapping[str, str] | None = None, author: str | None = None, strategy: _Side | None = None,
        resolve: Mapping[str, _Side] | None = None, expect: _Commitish | None = None,
        rows: bool = False, key: str | Sequence[str] = (), dry_run: bool = False,
        paths: _Path | Sequence[_Path] | None = None,
    ) -> Result:  # fmt: skip
        """With `paths`, undo only those."""
        paths = [paths] if isinstance(paths, str | os.PathLike | LakePath) else paths
        if paths is not None and not paths:
            raise InvalidValue("the list of paths to revert is empty", hint="leave it out to revert all")
        if "" in (paths or ()):
            raise InvalidValue("a path to revert is empty", hint='give "." for the whole commit')
        return self._join(
            "revert", metadata, resolve, key, expect, commit=self._name_of(commit), message=message,
            parent=parent, author=author, strategy=strategy, rows=rows, dry_run=dry_run,
            paths=[path_to_json(path_within(self._place, _spelled(path))) for path in paths or ()],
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

    def share(self, path: _Path = ".") -> Result:
        """Upload a mount's staged changes, so that every machine sees them."""
        return self._act("share", path)

    def reset(self, path: _Path = ".", *, shared: bool = False) -> None:
        """Discard staged changes. In a mount, shared ones go only with `shared`."""
        if path == "":
            raise InvalidValue("the path to reset is empty", hint='give "." for the whole branch')
        call(self._at(path), "reset", {"path": ".", **({"shared": True} if shared else {})})

    def status(self, path: _Path = ".") -> list[Change]:
        return _changes(call(self._at(path), "status"))

    def diff(self, new: _Commitish, path: _Path = ".", *, since_base: bool = False) -> list[Change]:
        """What changes on the way to `new`: from this ref or, with `since_base`, from where they parted."""
        old, other = self._sides(new, path, since_base)
        return _changes(call(other, "diff", old.as_old_side))

    def patch(self, new: _Commitish, path: _Path = ".", *, since_base: bool = False) -> list[dict[str, Any]]:
        """The change inside each file of `diff`: the `patches` of `lakefuse diff --patch --json`."""
        import msgspec

        from lakefuse.session.patches import patches

        old, other = self._sides(new, path, since_base)
        found = patches(old, other, call(other, "diff", old.as_old_side)["changes"])
        return [{**msgspec.to_builtins(one), "path": _text(one.path)} for one in found]

    def _sides(self, new: _Commitish, path: _Path, since_base: bool) -> tuple[Place, Place]:
        old = self._at(path)
        other = old._replace(ref=self._name_of(new))
        return merge_base(old, other) if since_base else old, other

    def log(
        self, path: _Path = ".", *, limit: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> list[Commit]:
        found = call(self._at(path), "log", {"limit": limit, "metadata": dict(metadata or {})})
        return [Commit(**_commit_fields(one), removed=one.get("removed")) for one in found["commits"]]

    def blame(self, path: _Path = ".") -> Blame:
        found = call(self._at(path), "blame")
        return Blame(**_commit_fields(found), path=_text(found["path"]), staged=found["staged"])

    def content_id(self, path: _Path = ".") -> str:
        return str(call(self._at(path), "content_id")["content_id"])

    def provenance(self, path: _Path = ".") -> dict[str, Any]:
        """What `lakefuse provenance --json` prints."""
        return dict(call(self._at(path), "provenance"))

    def stale(self, path: _Path = ".") -> dict[str, Any]:
        """What `lakefuse stale --json` prints."""
        return dict(call(self._at(path), "stale"))

    def lineage(self, path: _Path = ".") -> dict[str, Any]:
        """What `lakefuse lineage --json` prints."""
        return dict(call(self._at(path), "lineage"))
