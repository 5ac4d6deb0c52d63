"""The commands that pages offer, quoted so that pasting one into a shell runs it and nothing else."""

import os
import shlex

from lakefuse.session import Place
from lakefuse.session.urls import Direct


def command_line(*words: Place | str) -> str:
    """With a `lakefuse://` path it names the store too, since the reader's shell may have another."""
    texts = ["lakefuse", *map(str, words)]
    session = next((word.session for word in words if isinstance(word, Place)), None)
    if isinstance(session, Direct):
        texts += ["--store", session.store]
        texts += ["--endpoint-url", session.endpoint_url] if session.endpoint_url else []
    return " ".join(map(_quoted, texts))


def in_a_mount(place: Place) -> Place | str:
    """For a command that takes no `lakefuse://` path."""
    if isinstance(place.session, Direct):
        return f"MOUNTPOINT/{os.fsdecode(place.below_top)}".removesuffix("/")
    return place


def _quoted(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"
