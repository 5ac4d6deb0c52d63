"""Declaring operations, and running one from any of its spellings."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec

from lakefuse import operations
from lakefuse.errors import InvalidValue
from lakefuse.names import path_to_json, split_path
from lakefuse.operations.call import Call

A = TypeVar("A")
R = TypeVar("R")
Kind = Literal["action", "query", "command"]

MAX_VALUE = 64 << 10
"""The most that an xattr can carry, and so the limit for every spelling of an action."""

_BUFFER = 1024
"""The buffers of shells and of stdio are multiples of this."""


class Arguments(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The base of an operation's arguments, and all that one without any needs."""


@dataclass(frozen=True)
class Operation:
    """Actions and queries are also control files and xattrs. Commands are for clients alone."""

    name: str
    kind: Kind
    arguments: type
    run: Callable[[Call, Any], Any]
    plain: Callable[[Any], str]
    value_field: str

    def parse_value(self, value: bytes) -> object:
        """The arguments that a control file's or an xattr's value spells."""
        self.check_size(len(value))
        if self.value_field == "path" and value.strip() and not value.lstrip().startswith(b"{"):
            return self.parse({"path": path_to_json(b"/".join(split_path(value.removesuffix(b"\n"))))})
        try:
            text = value.decode()
        except UnicodeDecodeError:
            raise InvalidValue(f"the value for {self.name} is not UTF-8", hint="re-encode it") from None
        if "\0" in text:
            raise InvalidValue(f"the value for {self.name} holds a NUL byte", hint="send plain text or JSON")
        if not text.lstrip().startswith("{"):
            return self.parse({self.value_field: text.removesuffix("\n")})
        try:
            return self.parse(msgspec.Raw(value))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InvalidValue(
                f"the value for {self.name} starts like JSON, but: {error}",
                hint="send one whole JSON object, in one write and on one line",
            ) from None

    def parse_write(self, data: bytes) -> object:
        """The same for a control file's first write, which may be only the first buffer of a long line."""
        if not len(data) % _BUFFER and not data.endswith(b"\n") and not data.lstrip().startswith(b"{"):
            raise InvalidValue(
                f"the value for {self.name} seems cut short by its writer, at {len(data)} bytes",
                hint=f"end it with a newline, or use the command; the limit is {MAX_VALUE} bytes",
            )
        return self.parse_value(data)

    def check_size(self, size: int) -> None:
        if size > MAX_VALUE:
            raise InvalidValue(
                f"the value for {self.name} has {size} bytes, and the limit is {MAX_VALUE}",
                hint="put long text in a file on the branch",
            )

    def parse(self, fields: object) -> object:
        try:
            # Decoded with no type, deep JSON would overflow the stack at the recursion limit that trees need.
            if isinstance(fields, msgspec.Raw):
                return msgspec.json.decode(fields, type=self.arguments)
            return msgspec.convert(fields, self.arguments)
        except (msgspec.ValidationError, UnicodeError) as error:
            known = ", ".join(getattr(self.arguments, "__struct_fields__", ())) or "none"
            raise InvalidValue(
                f"bad value for {self.name}: {error}", hint=f"its fields are: {known}"
            ) from None


_declared: dict[str, Operation] = {}


def operation(
    name: str, kind: Kind, arguments: type[A], plain: Callable[[R], str] = lambda _: "", value_field: str = ""
) -> Callable[[Callable[[Call, A], R]], Callable[[Call, A], R]]:
    """Declare an operation. It runs on a thread, and returns what msgspec can write as JSON.

    `plain` gives that as text, for an operation whose answer people read.
    """

    def declare(run: Callable[[Call, A], R]) -> Callable[[Call, A], R]:
        _declared[name] = Operation(name, kind, arguments, run, plain, value_field)
        return run

    return declare


@cache
def table() -> dict[str, Operation]:
    for module in pkgutil.walk_packages(operations.__path__, f"{operations.__name__}."):
        importlib.import_module(module.name)
    return _declared
