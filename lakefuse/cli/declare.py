"""What every command has: an example in its help, `--json`, and one way to report failure."""

import csv
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any, TypeVar

import click

from lakefuse.cli.output import fail
from lakefuse.errors import ContentCollected, FileError, InvalidValue, LakeError, NoSpace, NotFound
from lakefuse.session import Place, call, find_mount, locate, urls

F = TypeVar("F", bound=Callable[..., Any])


class _UntouchedPath(click.Path):
    """Completes file names. Click would also `stat` them, and so wait for ever on a mount that hangs."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return value


PATH = _UntouchedPath()

_REFUSALS = {
    errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENOTEMPTY, errno.EINVAL, errno.EPERM,
    errno.ELOOP, errno.ENAMETOOLONG,
}  # fmt: skip


_TAKE_NO_URL = {
    "check-store", "demo", "gateway", "get", "mirror", "mount", "refresh", "rerun", "run", "unmount",
    "verify", "worker",
}  # fmt: skip
all_option = click.option(
    "--all", "everything", is_flag=True, help="List every file, and fold none into its directory."
)
endpoint_option = click.option("--endpoint-url", metavar="URL", help="The server, for a store such as MinIO.")
hooks_option = click.option("--allow-hooks", is_flag=True, help="Run checks that are commands or URLs.")
source_option = click.option(
    "--allow-source", "allow_sources", metavar="URL", multiple=True, help="Read files imported from here."
)


def _url_options() -> list[click.Option]:
    def option(*names: str, help: str, **more: Any) -> click.Option:
        return click.Option(names, help=help, expose_value=False, callback=keep, **more)

    def keep(_: click.Context, parameter: click.Parameter, value: object) -> None:
        urls.flags[str(parameter.name)] = value

    return [
        option("--store", metavar="STORE", help="The store of lakefuse:// paths. Default: $LAKEFUSE_STORE."),
        option("--endpoint-url", metavar="URL", help="Its server, for a store such as MinIO."),
        option("--allow-hooks", is_flag=True, help="With lakefuse://, run checks that are commands or URLs."),
        option(
            "--allow-source", "allow_sources", metavar="URL", multiple=True,
            help="With lakefuse://, read files imported from here.",
        ),
    ]  # fmt: skip


def _as_for_a_url(error: OSError, cause: str) -> LakeError | None:
    """An ordinary refusal in a mount. The kernel does not say that it is a repo or a ref which is missing."""
    if not isinstance(error.filename, str | bytes) or error.errno not in _REFUSALS:
        return None
    with suppress(LakeError):
        if place := find_mount(error.filename):
            try:
                if error.errno == errno.ENOENT:
                    call(place.whole_ref, "head")
            except NotFound as missing:
                return missing
            refusal = FileError(error.errno)
            refusal.message = cause
            return refusal
    return None


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        ctx.call_on_close(urls.flags.clear)
        try:
            return super().invoke(ctx)
        except LakeError as error:
            if isinstance(error, OSError) and error.filename and error.code == FileError.code:
                error.message = f"{error.filename}: {error.message}"
            fail(self._explained(error, ctx), as_json=ctx.params["as_json"])
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = error.strerror or str(error)
            if isinstance(error.filename, str | bytes):
                cause = f"{os.fsdecode(error.filename)}: {cause}"
            kind = NoSpace if error.errno == NoSpace.errno else LakeError
            failure = _as_for_a_url(error, cause) or kind(cause)
            failure = self._explained(failure, ctx) if error.errno == errno.EIO else failure
            fail(failure, as_json=ctx.params["as_json"])

    def _explained(self, error: LakeError, ctx: click.Context) -> LakeError:
        """Through a mount, content that has gone is a bare I/O error. So ask about the command's paths."""
        if error.errno != errno.EIO or error.code not in (LakeError.code, FileError.code):
            return error
        given = (ctx.params.get(str(one.name)) for one in self.params if one.type is PATH)
        for path in (one for one in given if isinstance(one, str) and not urls.is_url(one)):
            try:
                if (place := find_mount(path)) and place.ref:
                    call(place, "browse", {"limit": 0, "require_content": True})
            except (LakeError, OSError) as cause:
                if isinstance(cause, ContentCollected):
                    return cause
        return error


def example(text: str) -> str:
    """The end of a command's help. Click leaves a paragraph unwrapped after a backspace."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in text.splitlines())


def command(name: str, shown: str, **settings: Any) -> Callable[[Callable[..., Any]], click.Command]:
    """Declare a command, with `shown` as its example. The function takes `as_json`."""

    def declare(function: Callable[..., Any]) -> click.Command:
        made = click.command(name, cls=Command, epilog=example(shown), **settings)(function)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON."))
        made.params += [] if name in _TAKE_NO_URL else _url_options()
        return made

    return declare


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, in the order of the help."""
    return lambda function: reduce(lambda inner, option: option(inner), reversed(options), function)


def place_or_here(path: str | None) -> Place:
    """No path means the whole ref that the current directory is in."""
    return locate(".").whole_ref if path is None else locate(path)


def parsed_by(parse: Callable[[str], object]) -> Callable[[click.Context, click.Parameter, str], object]:
    """An option's callback, which makes a bad value a usage error."""

    def callback(_: click.Context, __: click.Parameter, text: str) -> object:
        try:
            return parse(text)
        except InvalidValue as error:
            raise click.BadParameter(str(error)) from None

    return callback


def pairs(*names: str, metavar: str, help: str, last_equals: bool = False) -> Callable[[F], F]:
    """A repeatable KEY=VALUE option, which arrives as a dict."""

    def parse(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
        found: dict[str, str] = {}
        for pair in given:
            key, equals, value = pair.rpartition("=") if last_equals else pair.partition("=")
            if not key or not equals:
                raise click.BadParameter(f"{pair!r} is not {metavar}")
            if found.setdefault(key, value) != value:
                raise click.BadParameter(f"{key!r} is given twice, with different values")
        return found

    return click.option(*names, metavar=metavar, help=help, multiple=True, callback=parse)


def key_option(help: str) -> Callable[[F], F]:
    """`--key`, which arrives as a list of columns."""

    def parse(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
        try:
            lists = [next(csv.reader([text], skipinitialspace=True, strict=True)) for text in given]
        except csv.Error:
            lists = [[]]
        if not all(names and all(names) for names in lists):
            raise click.BadParameter(
                "give column names between commas, and double-quote a name that holds one"
            )
        return [name for names in lists for name in names]

    return click.option("--key", metavar="COL[,COL]", multiple=True, callback=parse, help=help)
