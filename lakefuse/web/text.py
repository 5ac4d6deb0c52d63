"""Users' text as pages show it. Escaping is Jinja's job."""

import os
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from markupsafe import Markup

from lakefuse.client import Place
from lakefuse.names import path_from_json, show_path, show_text
from lakefuse.units import format_size

_UNSEEN = re.compile("\0[89a-f][0-9a-f]|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BUTTON = re.compile(r"::lake(?:fs|fuse)::(.+)::[^:]+\[url:ui\]")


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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def base_name(path: bytes | str) -> str:
    return show_path((path_from_json(path) if isinstance(path, str) else path).rpartition(b"/")[2])


def shell_word(place: Place) -> str:
    """The place as an argument for bash."""
    text = str(place.location)
    if text.isprintable():
        return shlex.quote(text)
    spelled = (
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(spelled)}'"


FILTERS: dict[str, Callable[..., Any]] = {
    "base_name": base_name,
    "buttons": buttons,
    "counted": counted,
    "headline": lambda message: shortened(show_text(message.strip().partition("\n")[0]), 160),
    "line": show_text,
    "number": "{:,}".format,
    "path": show_path,
    "shell_word": shell_word,
    "shortened": shortened,
    "size": format_size,
    "web_address": web_address,
}
