"""The values of several JSON or YAML files, side by side."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from lakefuse.errors import InvalidValue, NotFound
from lakefuse.names import path_to_json
from lakefuse.session import documents
from lakefuse.session.places import Place
from lakefuse.text import decode


def side_by_side(places: Iterable[Place]) -> dict[str, Any]:
    rows: list[dict[str, Any]] = [
        {"repo": one.repo, "ref": one.ref, "path": path_to_json(one.path), "values": values_of(one, str(one))}
        for given in places
        for one in _expanded(given)
    ]
    return {"columns": list({key: None for row in rows for key in row["values"]}), "rows": rows}


def _expanded(place: Place) -> list[Place]:
    """No shell expands a pattern in a URL, or one that Python passes. A ref's name cannot hold one."""
    if not set(place.ref) & set("*?["):
        return [place]
    names = (one.name for one in Place(place.session, place.repo).list())
    matching = (place._replace(ref=name[1:]) for name in names if fnmatchcase(name, f"@{place.ref}"))
    if not (found := [one for one in matching if one.exists()]):
        raise NotFound(f"no file matches {place}", hint="check the pattern and the path")
    return found


def values_of(place: Place, name: str) -> dict[str, Any]:
    if not place.exists():
        raise NotFound(f"there is no {name}", hint="check the path")
    if (info := place.stat()).kind != "file" or not documents.is_document(os.fsdecode(place.path)):
        raise InvalidValue(f"{name} is not a JSON or YAML file", hint="give a .json, .yaml or .yml file")
    if info.size > documents.MAX_BYTES:
        raise InvalidValue(
            f"{name} is over the limit of {documents.MAX_BYTES >> 20} MiB", hint="see `compare`"
        )
    with place.open() as file:
        text = decode(file.read())
    if text is None:
        raise InvalidValue(f"{name} is not text")
    return documents.flat_values(name, text)
