"""Users' text as pages show it. Escaping is Jinja's job."""

import json
import os
import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from markupsafe import Markup

from lakefuse.names import clipped, credit, path_from_json, shortened, show_path, show_text, title_of
from lakefuse.tables.results import Value, spelled
from lakefuse.units import counted, format_size

_UNSEEN = re.compile("\0[89a-f][0-9a-f]|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BUTTON = re.compile(r"::lake(?:fs|fuse)::(.+)::[^:]+\[url:ui\]")
_OPENERS = {"a", "an", "both", "it", "its", "no", "none", "only", "some", "the", "there", "this", "you"}
_HEADLINE = 160
_COMPARED = 240
_TITLE = 32


def visible(value: object) -> object:
    """Spells out characters that would vanish or reorder their neighbours. Every value passes through it."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return _UNSEEN.sub(lambda found: show_text(found[0]), value)


def web_address(value: str) -> str | None:
    """The value, if all of it is an http(s) URL."""
    if not value.isprintable() or " " in value or not re.match(r"https?://", value, re.IGNORECASE):
        return None
    try:
        return value if urlsplit(value).hostname else None
    except ValueError:
        return None


class Button(NamedTuple):
    name: str
    url: str


def buttons(metadata: dict[str, str]) -> list[Button]:
    named = ((_BUTTON.fullmatch(key), web_address(value)) for key, value in metadata.items())
    return [Button(key[1], url) for key, url in named if key and url]


def headline(message: str) -> str:
    return clipped(show_text(title_of(message)), _HEADLINE)


def contrasted(value: Value, other: Value = None) -> Value:
    """A compared value, which never looks like the other. Of a long one, the part where they diverge."""
    if not value:
        return value
    if len(value) <= _COMPARED:
        return spelled(value)
    shared = sum(takewhile(bool, map(eq, value, other or "")))
    start = max(shared - _COMPARED // 4, 0)
    end = start + _COMPARED
    return spelled("…" * bool(start) + value[start:end] + "…" * (end < len(value)))


def base_name(path: bytes | str) -> str:
    return show_path((path_from_json(path) if isinstance(path, str) else path).rpartition(b"/")[2])


def command_title(command: Sequence[str]) -> str:
    """For a box in a graph. Of a shell with `-c`, it is the script."""
    words = [os.path.basename(word) for word in command[:1]] + list(map(_brief, command[1:]))
    is_shell = "-c" in words[1:-1] and (words[0].endswith("sh") or words[1] == "-c")
    return clipped(show_text(" ".join(words[words.index("-c") + 1 :] if is_shell else words)), _TITLE)


def _brief(argument: str) -> str:
    """Only a long absolute path loses its directories. A slash elsewhere may be in a script or a pattern."""
    is_path = len(argument) > 20 and re.fullmatch(r"(/[\w.@=~+-]+)+", argument)
    return f"…/{os.path.basename(argument)}" if is_path else argument


def diff_lines(hunks: str) -> list[str]:
    """Carriage returns are shown only where some lines lack them, since they may then be the change."""
    lines = hunks.removesuffix("\n").split("\n")
    is_uniform = all(line.endswith("\r") for line in lines if line[:1] in "+- ")
    return [line.removesuffix("\r") for line in lines] if is_uniform else lines


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def sentence(text: str) -> str:
    """A message as the start of a paragraph. A name in first place keeps its case."""
    first, space, rest = text.partition(" ")
    return f"{first.capitalize() if first in _OPENERS else first}{space}{rest}."


FILTERS: dict[str, Callable[..., Any]] = {
    "as_json": as_json,
    "base_name": base_name,
    "buttons": buttons,
    "contrasted": contrasted,
    "counted": counted,
    "credit": lambda commit: show_text(credit(commit.author, commit.committer)),
    "diff_lines": diff_lines,
    "headline": headline,
    "line": show_text,
    "number": "{:,}".format,
    "path": show_path,
    "sentence": sentence,
    "shortened": shortened,
    "size": format_size,
    "web_address": web_address,
}
