"""A pipeline's file, and the code that it names."""

import os
import re
import stat
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from lakefuse.errors import InvalidValue
from lakefuse.globs import Glob
from lakefuse.names import CONTROL_DIRECTORY, check_name, split_path
from lakefuse.units import parse_duration

S = TypeVar("S", bound=msgspec.Struct)

MAX_CODE_BYTES = 32 << 20
_MAX_FILE_BYTES = 100_000
"""The command is one argument of `sh`, and Linux allows an argument 128 KiB."""
_INPUT_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_NOT_CODE = {"__pycache__", ".git"}


class InvalidPipeline(InvalidValue):
    code = "invalid_pipeline"


def mistake(field: str, problem: str, hint: str = "") -> InvalidPipeline:
    return InvalidPipeline(f"{field}: {problem}", hint=hint, field=field)


class InputSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    repo: str
    branch: str = "main"
    glob: str = "/"


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    command: str
    inputs: dict[str, InputSpec]
    code: tuple[str, ...] = ()
    timeout: str | float | None = None
    retries: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 0

    @property
    def seconds(self) -> float | None:
        return parse_duration(self.timeout) if isinstance(self.timeout, str) else self.timeout


class CodeFile(msgspec.Struct, frozen=True):
    path: bytes
    data: bytes
    executable: bool


def parse_spec(text: str) -> Spec:
    try:
        document = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise InvalidPipeline(f"the pipeline is not valid TOML: {error}") from None
    inputs = document.get("inputs")
    for name, table in inputs.items() if isinstance(inputs, dict) else ():
        _convert(table, InputSpec, f"inputs.{name}")
    spec = _convert(document, Spec, "")
    _check(spec)
    return spec


def _convert(table: object, kind: type[S], place: str) -> S:
    hint = f"the fields here are: {', '.join(kind.__struct_fields__)}"
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        if found := re.fullmatch(r"Object (missing|contains) \w+ field `(.*)`", problem, re.DOTALL):
            problem, field = "it is missing" if found[1] == "missing" else "there is no such field", found[2]
        field = ".".join(filter(None, [place, field.removesuffix("`")]))
        raise mistake(field, problem[0].lower() + problem[1:], hint) from None


def _check(spec: Spec) -> None:
    field = "name"
    try:
        check_name(spec.name, "repo")
        field = "command"
        if not spec.command.strip() or "\0" in spec.command:
            raise InvalidValue("it is blank or holds a NUL", hint="give a command for sh")
        field = "timeout"
        if spec.seconds is not None and not 0 < spec.seconds < float("inf"):
            raise InvalidValue("it must be above zero", hint="leave it out for no limit")
        field = "inputs"
        if not spec.inputs:
            raise InvalidValue("a pipeline needs at least one", hint='add [inputs.NAME] with repo = "REPO"')
        for name, one in spec.inputs.items():
            field = f"inputs.{name}"
            if not _INPUT_NAME.fullmatch(name):
                raise InvalidValue("this cannot name an input", hint="use letters, digits, _, - and .")
            field += ".glob"
            Glob(one.glob)
        field = "code"
        for path in spec.code:
            if not path or "\0" in path or path.startswith("/") or ".." in path.split("/"):
                raise InvalidValue(
                    f"{path!r} is not below the pipeline's file", hint="give a relative path without '..'"
                )
    except InvalidValue as error:
        raise mistake(field, error.message, error.hint) from None


def read_pipeline(file: Path) -> Mapping[str, object]:
    """The arguments of the operation `pipeline_apply`. It runs in the client, with the user's own rights."""
    with open(file, "rb") as source:
        data = source.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise InvalidPipeline(f"{file} is too large for a pipeline", hint="put a long command in its code")
    try:
        text = data.decode()
    except UnicodeError:
        raise InvalidPipeline(f"{file} is not UTF-8", hint="save the pipeline's TOML file as UTF-8") from None
    code: dict[bytes, CodeFile] = {}
    room = MAX_CODE_BYTES
    for name in parse_spec(text).code:
        try:
            for path in _files(file.parent, Path(name)):
                with open(file.parent / path, "rb") as source:
                    content, mode = source.read(room + 1), os.fstat(source.fileno()).st_mode
                if (room := room - len(content)) < 0:
                    raise mistake("code", "it is larger than 32 MiB", "commit data to a repo, as an input")
                code[bytes(path)] = CodeFile(bytes(path), content, bool(mode & stat.S_IXUSR))
        except OSError as error:
            problem = f"cannot read {error.filename or name}: {error.strerror}"
            raise mistake("code", problem, "paths are relative to the pipeline's file") from None
    return {"text": text, "code": msgspec.to_builtins(list(code.values()))}


def _files(base: Path, path: Path) -> Iterator[Path]:
    mode = (base / path).stat().st_mode
    if stat.S_ISREG(mode):
        yield path
    elif stat.S_ISDIR(mode):
        for name in sorted(set(os.listdir(base / path)) - _NOT_CODE):
            yield from _files(base, path / name)
    else:
        raise mistake("code", f"{path} is neither a file nor a directory")


def code_path(file: CodeFile) -> bytes:
    names = split_path(file.path)
    if not names or names[0] == CONTROL_DIRECTORY:
        raise mistake("code", f"no file can be named {file.path!r}")
    return b"/".join(names)
