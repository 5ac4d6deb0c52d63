"""Names and paths: which are allowed, and how their bytes are written as text."""

import re
from collections.abc import Iterator

from lakefuse.errors import InvalidName

CONTROL_DIRECTORY = b".lakefuse"
MAX_FILE_NAME = 255
MAX_REF_NAME = 200
MAX_LINKS = 40
"""How many symlinks one path may lead through, as in Linux."""

_RESERVED = re.compile(r"[\s/\\~^@:?*\[\]{}]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_ESCAPED = re.compile("\0([89a-fA-F][0-9a-fA-F])")


def check_name(name: str, kind: str) -> str:
    """Return `name` if a repo, branch or tag may have it."""
    if not name or name[0] in ".-" or _RESERVED.search(name) or not name.isprintable():
        raise InvalidName(
            f"{name!r} cannot name a {kind}",
            hint="leave out spaces and / \\ ~ ^ @ : ? * [ ] { }, and do not start with . or -",
        )
    if len(name.encode()) > MAX_REF_NAME:
        raise InvalidName(f"a {kind}'s name is limited to {MAX_REF_NAME} bytes", hint="choose a shorter one")
    return name


def is_file_name(name: bytes) -> bool:
    return 0 < len(name) <= MAX_FILE_NAME and 47 not in name and 0 not in name and name not in (b".", b"..")


def split_path(path: bytes) -> list[bytes]:
    """The names along a path within a ref. The root, spelled empty or as a dot, has none."""
    names = [name for name in path.split(b"/") if name not in (b"", b".")]
    if not all(map(is_file_name, names)):
        raise InvalidName(
            f"{show_path(path)} is not a path within a ref", hint="give it from the ref's root, without '..'"
        )
    return names


def join_path(directory: bytes, name: bytes) -> bytes:
    return directory + b"/" + name if directory else name


def parents(path: bytes) -> Iterator[bytes]:
    """The directories above a path, nearest first, without the root."""
    while path := path.rpartition(b"/")[0]:
        yield path


def is_within(path: bytes, directory: bytes) -> bool:
    return not directory or path == directory or path.startswith(directory + b"/")


def path_to_json(path: bytes) -> str:
    """Bytes that are not UTF-8 become U+0000 and two hex digits, which no real name contains."""
    text = path.decode(errors="surrogateescape")
    return _UNDECODED.sub(lambda found: f"\0{ord(found[0]) - 0xDC00:02x}", text) or "."


def path_from_json(text: str) -> bytes:
    raw = _ESCAPED.sub(lambda found: chr(0xDC00 + int(found[1], 16)), text).encode(errors="surrogateescape")
    return b"/".join(split_path(raw))


def show_path(path: bytes) -> str:
    return show_text(path_to_json(path))


def show_text(text: str) -> str:
    """One line that is safe for a terminal: control characters are spelled out."""
    if text.isprintable():
        return text
    text = _ESCAPED.sub(r"\\x\1", text)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, length: int) -> str:
    """Cut in the middle, since names and commands tend to differ at their ends."""
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"


def clipped(text: str, length: int | None) -> str:
    """Cut at the end."""
    return text if length is None or len(text) <= length else f"{text[: length - 1]}…"


def title_of(message: str) -> str:
    return message.strip().partition("\n")[0]


def login_of(committer: str) -> str:
    return committer.rpartition("@")[0] or committer


def credit(author: str, committer: str) -> str:
    """The author is whatever was typed, so it stands alone only where it is the committer."""
    return author if author in (committer, login_of(committer)) else f"{author} (committed by {committer})"
