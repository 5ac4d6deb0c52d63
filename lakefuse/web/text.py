"""Users' text as pages show it. Escaping is Jinja's job."""

import os
import re
import shlex
from collections.abc import Callable
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from markupsafe import Markup

from lakefuse.names import path_from_json, show_path, show_text
from lakefuse.session import Place
from lakefuse.tables.results import Value, spelled
from lakefuse.units import counted, format_size

_UNSEEN = re.compile("\0[89a-f][0-9a-f]|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BUTTON = re.compile(r"::lake(?:fs|fuse)::(.+)::[^:]+\[url:ui\]")
_HEADLINE = 160
_COMPARED = 240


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


def shortened(text: str, length: int) -> str:
    """Cut in the middle, since names tend to differ at their ends."""
    if len(text) <= length:
        return text
    return f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"


def headline(message: str) -> str:
    title = show_text(message.strip().partition("\n")[0])
    return title if len(title) <= _HEADLINE else f"{title[: _HEADLINE - 1]}…"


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


def shell_word(place: Place) -> str:
    """The place as an argument for bash."""
    text = str(place)
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"


FILTERS: dict[str, Callable[..., Any]] = {
    "base_name": base_name,
    "buttons": buttons,
    "contrasted": contrasted,
    "counted": counted,
    "headline": headline,
    "line": show_text,
    "number": "{:,}".format,
    "path": show_path,
    "shell_word": shell_word,
    "shortened": shortened,
    "size": format_size,
    "web_address": web_address,
}
