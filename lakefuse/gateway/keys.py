"""Access keys, and the user for whom each acts."""

import os
import secrets
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from lakefuse.caller import Caller
from lakefuse.errors import InvalidValue

_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]+\Z")]


@dataclass(frozen=True)
class Key:
    id: str
    secret: str = field(repr=False)
    caller: Caller


class _Declared(msgspec.Struct, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9._@+-]+\Z")]
    secret: _Text
    user: _Text
    groups: list[_Text] = []


class _KeyFile(msgspec.Struct, forbid_unknown_fields=True):
    key: Annotated[list[_Declared], msgspec.Meta(min_length=1)]


def new_key() -> Key:
    """One for the calling user, which lasts as long as this process."""
    return Key("LAKE" + secrets.token_hex(8).upper(), secrets.token_hex(20), Caller.current())


def read_keys(path: Path) -> dict[str, Key]:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_mode & 0o077:
            raise InvalidValue(f"other users can open {path}, which holds secrets", hint="chmod 600 it")
        try:
            declared = msgspec.convert(tomllib.loads(file.read().decode("utf-8-sig")), _KeyFile).key
        except (ValueError, msgspec.ValidationError) as error:
            raise InvalidValue(
                f"{path} is not a file of keys: {error}",
                hint="write TOML in UTF-8, with an id, a secret and a user under each [[key]]",
            ) from None
    keys: dict[str, Key] = {}
    for one in declared:
        if one.id in keys:
            raise InvalidValue(f"{path} has two keys with the id {one.id}", hint="give each its own")
        keys[one.id] = Key(one.id, one.secret, Caller.named(one.user, one.groups))
    return keys
